"""The daemon: file events for promptness, scheduled rescans for truth, and a supervising loop."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from apscheduler.schedulers.background import BackgroundScheduler

from ckptd.config.settings import Settings
from ckptd.daemon import sd_notify
from ckptd.daemon.events import Events
from ckptd.daemon.watcher import Watcher
from ckptd.errors import CkptdError
from ckptd.journal import say
from ckptd.records import Problem
from ckptd.text import cause, counted, duration_text

_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_STOP_SECONDS = 3.0
_TICK_SECONDS = 1.0
_CLOCK_STEP = 2.0
# A scan that takes longer than this is hung, and systemd is left to restart the daemon.
_HUNG_SECONDS = 1800.0
_EVENTS_RETRY_SECONDS = 300.0


class _Root:
    """A watcher with its file events."""

    def __init__(self, directory: Path, settings: Settings) -> None:
        self.watcher = Watcher(directory, settings, live=True)
        self._events = Events(
            directory, self.watcher.changed, self.watcher.was_pruned, self.watcher.is_excluded
        )
        self._events_retry_at = 0.0
        self._lock = threading.Lock()
        self._stopped = False

    def start(self) -> None:
        self.watcher.start()
        self.poll(thorough=True)  # Events start first, so that nothing falls before the scan.
        if self.watcher.directory.is_dir():
            say(f"watching {self.watcher.directory}")
            return
        say(f"watching {self.watcher.directory}, which does not exist yet; waiting for it")
        threading.Thread(target=self._await_directory, daemon=True).start()

    def _await_directory(self) -> None:
        """No file event tells of it, and the next poll may be long in coming."""
        while not self._stopped and not os.path.isdir(self.watcher.directory):
            time.sleep(_TICK_SECONDS / 2)
        self.poll(thorough=True)

    def poll(self, *, thorough: bool = False) -> None:
        with self._lock:
            if not self._stopped and time.monotonic() >= self._events_retry_at:
                self._keep_events()
        self.watcher.rescan(thorough=thorough)

    def _keep_events(self) -> None:
        try:
            self._events.ensure_running()
            self.watcher.conditions.clear("events")
        except (FileNotFoundError, NotADirectoryError):
            self._events.stop()
        except OSError as error:
            self._events.stop()
            self._events_retry_at = time.monotonic() + _EVENTS_RETRY_SECONDS
            every = duration_text(self.watcher.settings.poll)
            lack = f"no file events from {self.watcher.directory} ({cause(error)})"
            message = f"{lack}; scanning every {every}"
            self.watcher.conditions.set(Problem("events", "notice", message))

    def stop(self, deadline: float) -> None:
        self._stopped = True
        self.watcher.stop(deadline)
        threading.Thread(target=self._events.stop, daemon=True).start()


class Service:
    def __init__(self, configured: Callable[[], dict[Path, Settings]]) -> None:
        self._configured = configured
        self._roots: dict[Path, _Root] = {}
        self._scheduler = BackgroundScheduler(
            timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True}
        )
        self._signals: list[int] = []
        self._signalled = threading.Event()

    def run(self, roots: dict[Path, Settings]) -> None:
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        for number in _SIGNALS:
            signal.signal(number, self._on_signal)
        try:
            self._apply(roots, strict=True)
            self._scheduler.start()
            sd_notify.notify("READY=1")
            self._supervise()
        finally:
            sd_notify.notify("STOPPING=1")
            if self._scheduler.running:
                self._scheduler.shutdown(wait=False)
            deadline = time.monotonic() + _STOP_SECONDS
            for root in self._roots.values():
                root.stop(deadline)

    def _on_signal(self, number: int, frame: object) -> None:
        self._signals.append(number)
        # From a thread, since the handler may have interrupted a holder of the event's lock.
        threading.Thread(target=self._signalled.set, daemon=True).start()

    def _supervise(self) -> None:
        tick = min(_TICK_SECONDS, sd_notify.watchdog_interval() or _TICK_SECONDS)
        offset = time.time() - time.monotonic()
        while True:
            watchers = [root.watcher for root in self._roots.values()]
            alive = all(each.queue.longest_running("scan") < _HUNG_SECONDS for each in watchers)
            sd_notify.notify(f"STATUS={_status_line(watchers)}", *["WATCHDOG=1"] * alive)
            self._signalled.wait(tick)
            self._signalled.clear()
            while self._signals:
                if self._signals.pop(0) != signal.SIGHUP:
                    return
                self._reload()
            # APScheduler follows the wall clock, and would sit out a step backwards.
            before, offset = offset, time.time() - time.monotonic()
            if abs(offset - before) > _CLOCK_STEP:
                for job in self._scheduler.get_jobs():
                    job.modify(next_run_time=datetime.now(UTC))

    def _reload(self) -> None:
        sd_notify.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            self._apply(self._configured(), strict=False)
            say("reloaded the config")
        except (CkptdError, OSError) as error:
            say(
                f"the config was not reloaded, and the old one stays: {cause(error)}", logging.ERROR
            )
        sd_notify.notify("READY=1")

    def _apply(self, wanted: dict[Path, Settings], *, strict: bool) -> None:
        """Everything new is built, and so checked, before anything old is stopped."""
        same = {d for d, root in self._roots.items() if wanted.get(d) == root.watcher.settings}
        new: dict[Path, _Root] = {}
        try:
            for directory in (directory for directory in wanted if directory not in same):
                new[directory] = _Root(directory, wanted[directory])
        except BaseException:
            for root in new.values():
                root.stop(time.monotonic())
            raise
        for directory in self._roots.keys() - same:
            with suppress(LookupError):
                self._scheduler.remove_job(ascii(directory))
            self._roots.pop(directory).stop(time.monotonic() + _STOP_SECONDS)
        self._roots |= new
        for directory, root in new.items():
            try:
                root.start()
            except CkptdError as error:
                if strict:
                    raise
                say(cause(error), logging.ERROR)  # Each rescan tries to take it again.
            seconds = root.watcher.settings.poll
            self._scheduler.add_job(root.poll, "interval", seconds=seconds, id=ascii(directory))


def _status_line(watchers: list[Watcher]) -> str:
    if problems := [problem for each in watchers for problem in each.conditions.problems]:
        return problems[0].message
    roots = watchers[0].directory if len(watchers) == 1 else counted(len(watchers), "root")
    line = f"watching {roots}"
    if waiting := sum(each.queue.backlog("score") for each in watchers):
        return f"{line}; {waiting} to evaluate"
    return line
