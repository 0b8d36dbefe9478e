"""Long reads at the command line: a progress bar, and another try after a change."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Self, TypeVar

from ckptd.errors import Changed
from ckptd.text import printable

# The pass has its own threads. OpenBLAS's would only slow NumPy's import and fight with them.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

_Result = TypeVar("_Result")
_QUIET_SECONDS = 0.5
_READS = 3


class Bar:
    """A progress callback that draws on stderr, at a terminal, once the work proves long."""

    def __init__(self, description: str, since: float | None = None) -> None:
        self._description = printable(description)
        self._due = (since or time.monotonic()) + _QUIET_SECONDS if sys.stderr.isatty() else None
        self._lock = threading.Lock()
        self._display: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._display:
            self._display.stop()

    def __call__(self, done: int, total: int) -> None:
        if self._due is None or time.monotonic() < self._due:
            return
        with self._lock:
            self._display = self._display or self._start()
            self._display.update(self._display.task_ids[0], completed=done, total=total)

    def _start(self) -> Any:
        from rich import progress
        from rich.console import Console

        display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.DownloadColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
        )
        display.add_task(self._description)
        display.start()
        return display


def with_progress(description: str, work: Callable[[Bar], _Result]) -> _Result:
    """Run the work under a bar, and from the start again if a file changes meanwhile."""
    # As an exception, a scheduler's SIGTERM lets the half-written temp file be removed.
    previous = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        for _ in range(_READS - 1):
            try:
                with Bar(description) as bar:
                    return work(bar)
            except Changed:
                time.sleep(_QUIET_SECONDS)
        with Bar(description) as bar:
            return work(bar)
    finally:
        signal.signal(signal.SIGTERM, previous)
