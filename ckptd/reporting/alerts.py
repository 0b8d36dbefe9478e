"""Alerts, delivered in the background to a command and to apprise URLs."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib.util import find_spec
from queue import SimpleQueue
from typing import Literal

from ckptd.config.settings import Settings
from ckptd.errors import UsageError
from ckptd.journal import log, say
from ckptd.reporting import notifier
from ckptd.text import cause, counted, duration_text, printable

Kind = Literal[
    "nonfinite",
    "corrupt",
    "stalled",
    "disk_low",
    "evaluator_failing",
    "mirror_failing",
    "outage",
    "latest",
    "best",
]
DELIVERY_SECONDS = 60.0
LONGEST_BACKLOG = 1000


@dataclass(frozen=True, slots=True)
class Event:
    kind: Kind
    root: str
    message: str
    run: str | None = None
    path: str | None = None


class Alerts:
    """Raises UsageError for a receiver that can never work."""

    def __init__(self, settings: Settings, timeout: float = DELIVERY_SECONDS) -> None:
        self._wanted_news = settings.alert_on
        self._receivers = [_apprise(url, timeout) for url in settings.notify]
        if settings.on_event:
            self._receivers.append(_command(settings.on_event, timeout))

    def send(self, event: Event) -> None:
        """Log the event's message and queue it for each receiver. Never blocks or raises."""
        is_news = event.kind in notifier.NEWS
        if is_news and event.kind not in self._wanted_news:
            return
        say(event.message, logging.INFO if is_news else logging.WARNING)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        line = json.dumps({**asdict(event), "host": os.uname().nodename, "time": now}, default=str)
        for receiver in self._receivers:
            receiver.post(f"{line}\n".encode())

    def close(self, seconds: float) -> None:
        """Wait at most `seconds` for what is queued, then stop any delivery under way."""
        deadline = time.monotonic() + seconds
        for receiver in self._receivers:
            receiver.close(deadline)


class _Receiver:
    """A program that is run once per alert, in order, from a thread of its own."""

    def __init__(
        self, name: str, argv: Sequence[str], environment: Mapping[str, str], timeout: float
    ) -> None:
        self._name, self._argv, self._timeout = printable(name), argv, timeout
        self._environment = {**os.environ, **environment}
        self._environment.pop("NOTIFY_SOCKET", None)
        self._queue: SimpleQueue[bytes | None] = SimpleQueue()
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="alerts", daemon=True)
        self._thread.start()

    def post(self, line: bytes) -> None:
        if self._queue.qsize() < LONGEST_BACKLOG:
            self._queue.put(line)
        else:
            log.warning("%s is too far behind, so it misses an alert", self._name)

    def close(self, deadline: float) -> None:
        self._queue.put(None)
        self._thread.join(max(0.0, deadline - time.monotonic()))
        with self._lock:
            self._closed = True
            if self._process is not None:
                _kill(self._process)
                undelivered = counted(self._queue.qsize(), "alert")
                log.warning("%s had not taken %s when ckptd stopped it", self._name, undelivered)

    def run(self, line: bytes) -> str | None:
        """Run the program on one line; the reason if that failed."""
        # Its output is dropped, since clients print their URL, secret and all, when they fail.
        with self._lock:
            if self._closed:
                return None
            process = self._process = subprocess.Popen(
                self._argv,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=self._environment,
                start_new_session=True,
            )
        try:
            process.communicate(line, self._timeout)
        except subprocess.TimeoutExpired:
            _kill(process)
            process.communicate()
            return f"it took over {duration_text(self._timeout)}"
        finally:
            with self._lock:
                self._process = None
        return f"exit status {process.returncode}" if process.returncode else None

    def _serve(self) -> None:
        while (line := self._queue.get()) is not None:
            try:
                failure = self.run(line)
            except OSError as error:
                failure = printable(cause(error))
            if failure and not self._closed:
                log.warning("%s did not take an alert: %s", self._name, failure)


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _command(argv: Sequence[str], timeout: float) -> _Receiver:
    if shutil.which(argv[0]) is None:
        raise UsageError(f"--on-event: {argv[0]} is not a program; check its path and its x bit")
    return _Receiver(f"--on-event {argv[0]}", argv, {}, timeout)


def _apprise(url: str, timeout: float) -> _Receiver:
    if find_spec("apprise") is None:
        raise UsageError("--notify needs apprise; run: pip install 'ckptd[notify]'")
    name = f"--notify {url.partition('://')[0][:20]}://..."
    # -P: the working directory may be a watched tree, from which nothing is ever imported.
    argv = (sys.executable, "-P", "-m", notifier.__name__)
    receiver = _Receiver(name, argv, {notifier.URL_VARIABLE: url}, timeout)
    if receiver.run(b"") == f"exit status {notifier.INVALID_URL}":
        receiver.close(0.0)
        raise UsageError(f"{name} is not a URL that apprise accepts; `apprise --details` has them")
    return receiver
