"""`watch --once`: one complete pass, evaluation included."""

import time
from collections.abc import Mapping
from pathlib import Path

from ckptd.config.settings import Settings
from ckptd.daemon.watcher import Watcher

_ALERT_SECONDS = 20.0


def run_once(roots: Mapping[Path, Settings]) -> bool:
    """True if ckptd could do all of its own work."""
    return finish([Watcher(root, settings, live=False) for root, settings in roots.items()])


def finish(watchers: list[Watcher]) -> bool:
    grace = 0.0
    try:
        for watcher in watchers:
            watcher.start()
        for watcher in watchers:
            watcher.rescan(thorough=True)
        for watcher in watchers:
            _wait_for(watcher)
            watcher.queue_upkeep()  # The last one may have overlapped a pass.
            _wait_for(watcher)
        grace = _ALERT_SECONDS
    finally:
        deadline = time.monotonic() + max(grace, 2.0)
        for watcher in watchers:
            watcher.stop(deadline)
    return not any(watcher.has_failed for watcher in watchers)


def _wait_for(watcher: Watcher) -> None:
    while not watcher.queue.wait_until_idle(60):
        pass
