"""Reading the scores in a trainer's event file or table, from where the last read ended."""

import csv
import json
import math
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import BinaryIO

from msgspec.structs import replace

from ckptd.discovery import words as table
from ckptd.discovery.log_files import is_event_file, may_be_json_lines
from ckptd.discovery.names import parse
from ckptd.discovery.scan import INODE, SIZE, Stamp
from ckptd.logs import Log, Logged
from ckptd.normalize.metric_names import is_logged_score, spelled_alike
from ckptd.reporting.events import Damaged, read_scalars

_SEAM = 512
_MOST_NAMES = 64
_MOST_VALUES = 20_000
_LONGEST_LINE = 1 << 16
_MOST_HEADER_LINES = 3
_STEP_COLUMNS = table.STEP | {"batch", "batches"}
_SPLIT_FILLER = table.SCORE | {"logs", "log"}
_COLUMN_FILLER = {"global", "trainer", "train", "total", "num", "n", "current", "time", "idx"}

_Values = Iterator[tuple[str, Logged]]


def read_log(path: str, stamp: Stamp, asked: Sequence[str], earlier: Log | None) -> Log:
    """`asked` are names that count as scores whatever their words say."""
    if earlier and earlier.asked != list(asked):
        earlier = None
    if earlier and earlier.stamp[SIZE:] == stamp[SIZE:]:
        return earlier
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if earlier and _has_only_grown(file, earlier, stamp):
                scores = {name: list(values) for name, values in earlier.scores.items()}
                log = replace(earlier, stamp=stamp, scores=scores, dense=list(earlier.dense))
            else:
                log = Log(stamp, list(asked))
            file.seek(log.offset)
            folder, name = path.split("/")[-2:]
            read = _in_json_lines if may_be_json_lines(name) else _in_table
            values = (_in_events if is_event_file(name) else read)(file, log)
            _collect(log, values, _namer(folder, asked))
            log.seam = _seam(file, log.offset)
    except OSError:
        return earlier or Log((0, 0, 0, 0), list(asked))
    return log


def _has_only_grown(file: BinaryIO, earlier: Log, stamp: Stamp) -> bool:
    is_longer = stamp[INODE] == earlier.stamp[INODE] and stamp[SIZE] > earlier.stamp[SIZE]
    return is_longer and _seam(file, earlier.offset) == earlier.seam


def _seam(file: BinaryIO, offset: int) -> int:
    length = min(offset, _SEAM)
    ends = (os.pread(file.fileno(), length, start) for start in (0, offset - length))
    return zlib.crc32(b"".join(ends))


def _namer(folder: str, asked: Sequence[str]) -> Callable[[str], str | None]:
    """Gives the name of a tag that is a score. A writer for each split has one folder for each."""
    words = set(parse(folder).words)
    splits = words & table.DATA_SPLIT if words - table.DATA_SPLIT <= _SPLIT_FILLER else set()

    @cache
    def name_of(tag: str) -> str | None:
        lacks_split = splits and not parse(tag).has(table.DATA_SPLIT)
        name = f"{min(splits)}/{tag}" if lacks_split else tag
        is_asked = any(spelled_alike(each, name) for each in asked)
        return name if is_asked or is_logged_score(name) else None

    return name_of


def _collect(log: Log, values: _Values, name_of: Callable[[str], str | None]) -> None:
    for tag, logged in values:
        log.last = logged
        if (name := name_of(tag)) is None or name in log.dense:
            continue
        if name in log.scores or len(log.scores) < _MOST_NAMES:
            log.scores.setdefault(name, []).append(logged)
            if len(log.scores[name]) > _MOST_VALUES:
                del log.scores[name]
                log.dense.append(name)


def _in_events(file: BinaryIO, log: Log) -> _Values:
    with suppress(Damaged):  # The rest of the last record has yet to be flushed.
        for end, step, time, scalars in read_scalars(file):
            log.is_log, log.offset = True, end
            log.started = log.started or time
            for tag, value in scalars:
                if tag in ("epoch", "train/epoch") and math.isfinite(value):
                    _add_epoch(log, step, int(value))
                yield tag, Logged(step, value, None, time)


def _add_epoch(log: Log, step: int, epoch: int) -> None:
    """Lightning logs the epoch as one more scalar, after the scores of the same step."""
    for values in log.scores.values():
        if values[-1].step == step and values[-1].epoch is None:
            values[-1] = values[-1]._replace(epoch=epoch)


def _in_table(file: BinaryIO, log: Log) -> _Values:
    if not log.columns:
        header = file.readline(_LONGEST_LINE)
        # An empty file may be a log whose writer has not flushed yet.
        log.is_log = not header
        if not header.endswith(b"\n"):
            return
        log.columns, log.offset = _cells(header.removeprefix(b"\xef\xbb\xbf")), file.tell()
    step_at, epoch_at = _counter_columns(tuple(log.columns))
    if step_at is None and epoch_at is None:
        return
    log.is_log, before = True, [""]
    while line := file.readline(_LONGEST_LINE):
        cells = _cells(line)
        if line.endswith(b"\n"):
            log.offset += len(line)
        elif len(cells) < len(log.columns) or len(cells[-1]) < len(before[-1]) or before == [""]:
            return  # The row is still being written.
        numbers = list(map(_number, cells))
        step, epoch = _count(numbers, step_at), _count(numbers, epoch_at)
        if (axis := epoch if step_at is None else step) is None or len(cells) > len(log.columns):
            continue
        before = cells
        row = zip(log.columns, numbers, strict=False)
        yield from ((name, Logged(axis, value, epoch)) for name, value in row if value is not None)


def _in_json_lines(file: BinaryIO, log: Log) -> _Values:
    """One object a line, of which those with a step or an epoch count."""
    for count, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), b"")):
        is_unfinished = not line.endswith(b"\n") and len(line) < _LONGEST_LINE
        if is_unfinished or (count > _MOST_HEADER_LINES and not log.is_log):
            return
        row = _numbers_in(line)
        step, epoch = (_count(list(row.values()), at) for at in _counter_columns(tuple(row)))
        if (axis := epoch if step is None else step) is not None:
            log.is_log = True
            yield from ((name, Logged(axis, value, epoch)) for name, value in row.items())
        if log.is_log:
            log.offset = file.tell()


def _numbers_in(line: bytes) -> dict[str, float]:
    try:
        row = json.loads(line, parse_int=float)
    except (ValueError, RecursionError):
        return {}
    pairs = row.items() if isinstance(row, dict) else ()
    return {name: value for name, value in pairs if type(value) is float}


def _cells(line: bytes) -> list[str]:
    text = line.decode(errors="replace").rstrip("\r\n")
    try:
        cells = next(csv.reader([text], delimiter=max(",;\t", key=text.count)))
    except csv.Error:
        return [""]
    return [cell.strip() for cell in cells] or [""]


@lru_cache(maxsize=64)
def _counter_columns(columns: tuple[str, ...]) -> tuple[int | None, int | None]:
    return _column(columns, _STEP_COLUMNS), _column(columns, table.EPOCH)


def _column(columns: Sequence[str], words: frozenset[str]) -> int | None:
    for index, column in enumerate(columns):
        rest = set(parse(column).words) - _COLUMN_FILLER
        if len(rest) == 1 and rest <= words and not column.endswith("time"):
            return index
    return None


def _number(cell: str) -> float | None:
    try:
        return float(cell) if cell else None
    except ValueError:
        return None


def _count(row: Sequence[float | None], index: int | None) -> int | None:
    value = row[index] if index is not None and index < len(row) else None
    return int(value) if value is not None and 0 <= value < 1 << 63 else None
