"""Moving a file renews its ctime, and some trainers resume from the newest ctime.

So after a restore or a slimming the newest saves get their ctime renewed too, by setting the mode
that they already have.
"""

import os
import time
from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from ckptd.discovery.scan import stamp_of
from ckptd.engine.run import Run
from ckptd.records import Record, by_series

# Some file systems keep times in whole seconds.
_COARSEST_TICK = 2.5


def restamped(run: Run, record: Record) -> Record:
    """Take note of ctimes that ckptd itself changed, so that the files are not read again."""
    files = dict(record.save.files)
    for path, before in files.items():
        with suppress(OSError):
            after = stamp_of(os.lstat(run.root / path))
            files[path] = after if after[:3] == before[:3] else before
    return replace(record, save=replace(record.save, files=files))


def ctime_of(run: Run, records: Iterable[Record]) -> int:
    found = [0]
    for path in {path for record in records for path in _paths(record)}:
        with suppress(OSError):
            found.append(os.lstat(run.root / path).st_ctime_ns)
    return max(found)


def _paths(record: Record) -> set[str]:
    return {*record.save.anchors, *record.save.files}


def keep_newest_newest(run: Run, moved: list[Record]) -> None:
    """Each series has its own newest, since a trainer may look at one pattern of names only."""
    for folder in {record.save.run for record in moved}:
        own = [record for record in moved if record.save.run == folder]
        oldest = min(record.save.mtime for record in own)
        later = [r for r in run.all if r.save.run == folder and r.save.mtime >= oldest]
        renew_newest(run, later, ctime_of(run, own), spared={record.id for record in own})


def renew_newest(
    run: Run, records: Iterable[Record], to_beat: int, spared: Iterable[str] = ()
) -> None:
    """Touch the newest of each series, in the order in which they were written."""

    def written(record: Record) -> tuple[float, object]:
        return record.save.mtime, record.order

    series = by_series(record for record in records if record.place == "present").values()
    newest = sorted((max(each, key=written) for each in series), key=written)
    if len(newest) == 1 and newest[0].id in spared:
        return
    for record in newest:
        deadline = time.monotonic() + _COARSEST_TICK
        with suppress(FileNotFoundError, PermissionError):
            while _earliest_ctime(run, record) <= to_beat and time.monotonic() < deadline:
                time.sleep(0.005)
                for path in (run.root / path for path in _paths(record)):
                    path.chmod(path.stat().st_mode)
        to_beat = max(to_beat, ctime_of(run, [record]))
        run.put(restamped(run, record))


def _earliest_ctime(run: Run, record: Record) -> int:
    return min(os.lstat(run.root / path).st_ctime_ns for path in _paths(record))
