"""The curves of a store. Their event files are the only record, so they outlive the catalog."""

import errno
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from ckptd.findings import History
from ckptd.reporting.curve_file import EARLIEST_STEP, CurveFile
from ckptd.reporting.events import Damaged, Entry, Point, Scalars, entry_of
from ckptd.text import printable

__all__ = ["Curves", "Point"]

REMEMBERED_CURVES = 256
REMEMBERED_ENTRIES = 400_000


class Curves:
    """The one writer of a TensorBoard log directory."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        self._recent: dict[Path, tuple[CurveFile, int]] = {}

    def add(self, curve: str, points: Iterable[Point], mode: int = 0o666) -> None:
        """Insert or replace points by (tag, step), durably. The file is never wider than `mode`.

        With no points it only repairs what a killed writer left. A step that TensorBoard's
        64 bits cannot hold is left out.
        """
        if Path(curve).is_absolute() or ".." in Path(curve).parts:
            raise ValueError(f"{curve} is not a name within the log directory")
        directory = self._directory / curve
        entries = list(_entries(points))
        with self._lock:
            file = self._take(directory)
            try:
                file.upsert(entries, mode & 0o666 | 0o600)
            except Damaged:
                raise OSError(errno.EIO, "an event file is damaged", str(directory)) from None
            self._remember(directory, file)

    def _take(self, directory: Path) -> CurveFile:
        """Forget the file while it is written, so that after a failure it is read again."""
        file, _ = self._recent.pop(directory, (None, 0))
        return file if file and file.is_current() else CurveFile(directory, self._directory.parent)

    def _remember(self, directory: Path, file: CurveFile) -> None:
        while (
            len(self._recent) >= REMEMBERED_CURVES
            or sum(entries for _, entries in self._recent.values()) > REMEMBERED_ENTRIES
        ):
            del self._recent[next(iter(self._recent))]
        self._recent[directory] = (file, file.entry_count)


def _entries(points: Iterable[Point]) -> Iterator[Entry | Scalars]:
    """Of the single points at one step of a tag, only the last counts."""
    latest = {
        (point.tag, point.step, at if isinstance(point.value, History) else None): point
        for at, point in enumerate(points)
        if EARLIEST_STEP <= point.step < -EARLIEST_STEP
    }
    for point in latest.values():
        value = point.value
        if isinstance(value, bytes | str):
            yield entry_of(point, value)
            continue
        history = value if isinstance(value, History) else History.of({point.step: value})
        if history.steps:
            yield Scalars(printable(point.tag), history, point.wall_time)
