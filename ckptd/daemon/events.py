"""File events, as hints of where to look. Any of this may fail, and rescans still find all."""

import os
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from watchdog import events
from watchdog.observers.api import BaseObserver

from ckptd.daemon.inotify import observer_without
from ckptd.discovery.ignored import ignored_as, is_skipped, is_temporary
from ckptd.discovery.scan import STORE_SUFFIX
from ckptd.filesystem.paths import parent

# The filter also narrows the kernel's mask, so that our own reads raise no events.
_WANTED: list[type[events.FileSystemEvent]] = [
    events.FileClosedEvent,
    events.FileCreatedEvent,
    events.FileMovedEvent,
    events.FileDeletedEvent,
    events.DirCreatedEvent,
    events.DirMovedEvent,
    events.DirDeletedEvent,
    events.EventsLostEvent,
]
# A new file is usually still being written, so the look waits this long, or until it is closed.
_WRITING_SECONDS = 0.25


def _was_linked(path: str | bytes) -> bool:
    """No closing follows a hard link, which renews the ctime alone."""
    with suppress(OSError):
        found = os.lstat(path)
        return found.st_ctime_ns != found.st_mtime_ns
    return False


class Events(events.FileSystemEventHandler):
    """Calls `changed` with a directory below the root, whether all below it may differ too, and
    how long the look at it may wait. `was_pruned` tells ckptd's own moves, which need no look.
    """

    def __init__(
        self,
        root: Path,
        changed: Callable[[str, bool, float], None],
        was_pruned: Callable[[str], bool] = lambda _: False,
        is_excluded: Callable[[str], bool] = lambda _: False,
    ) -> None:
        self._root, self._changed, self._was_pruned = root, changed, was_pruned
        self._is_excluded = is_excluded
        self._observer: BaseObserver | None = None
        self._inode: int | None = None

    def ensure_running(self) -> None:
        """Start, or start again after a thread died or the root was replaced. Raises OSError."""
        observer, inode = self._observer, self._root.stat().st_ino
        threads = [observer, *observer.emitters] if observer else []
        if len(threads) > 1 and inode == self._inode and all(each.is_alive() for each in threads):
            return
        self.stop()
        # A directory that is copied in quickly is met twice. It stays watched.
        warnings.filterwarnings("ignore", "Callback with id", RuntimeWarning, "watchdog")
        observer = observer_without(self._is_hidden)
        observer.schedule(self, str(self._root), recursive=True, event_filter=_WANTED)
        self._observer, self._inode = observer, inode
        observer.start()

    def _is_hidden(self, path: str) -> bool:
        relative = os.path.relpath(path, self._root)
        # The store is watched, so that a move to its trash is one event and delays no other.
        is_passed_over = is_skipped(os.path.basename(path)) and not path.endswith(STORE_SUFFIX)
        return relative != "." and (is_passed_over or self._is_excluded(relative))

    def stop(self) -> None:
        if self._observer:
            with suppress(OSError, RuntimeError):
                self._observer.stop()
            self._observer = None

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if isinstance(event, events.EventsLostEvent):
            self._changed(".", True, 0.0)
            return
        if f"{STORE_SUFFIX}/trash/" in os.fsdecode(event.dest_path):
            return
        is_creation = event.event_type == events.EVENT_TYPE_CREATED
        delay = _WRITING_SECONDS if is_creation and not _was_linked(event.src_path) else 0.0
        may_have_left = event.event_type in (events.EVENT_TYPE_DELETED, events.EVENT_TYPE_MOVED)
        for path in filter(None, (event.src_path, event.dest_path)):
            relative = os.path.relpath(os.fsdecode(path), self._root)
            *folders, name = relative.split("/")
            if relative != "." and any(map(is_temporary, (*folders, name))):
                continue
            if may_have_left and not event.dest_path and self._was_pruned(relative):
                continue
            if event.is_directory:
                self._changed(relative, True, delay)
            elif ignored_as(name) is None and not self._is_excluded(relative):
                self._changed(parent(relative), False, delay)
