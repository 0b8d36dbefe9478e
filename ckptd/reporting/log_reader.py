"""Reading the scores in a trainer's event file or table, from where the last read ended."""

import csv
import json
import math
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import BinaryIO

from msgspec.structs import replace

from ckptd.discovery import words as table
from ckptd.discovery.log_files import is_event_file, may_be_json_lines
from ckptd.discovery.names import parse
from ckptd.discovery.scan import INODE, SIZE, Stamp
from ckptd.logs import LOG_VERSION, Log, Logged
from ckptd.normalize.metric_names import is_logged_score, spelled_alike
from ckptd.reporting.events import Damaged, read_scalars
from ckptd.reporting.log_rows import Row, has_counter, values_in, with_split

_SEAM = 512
_MOST_NAMES = 64
_MOST_VALUES = 20_000
_LONGEST_LINE = 1 << 16
_MOST_HEADER_LINES = 3
_SPLIT_FILLER = table.SCORE | {"logs", "log"}

_Values = Iterator[tuple[str, Logged]]


def read_log(path: str, stamp: Stamp, asked: Sequence[str], earlier: Log | None) -> Log:
    """`asked` are names that count as scores whatever their words say."""
    if earlier and (earlier.asked, earlier.version) != (list(asked), LOG_VERSION):
        earlier = None
    if earlier and earlier.stamp[SIZE:] == stamp[SIZE:]:
        return earlier
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            if earlier and _has_only_grown(file, earlier, stamp):
                scores = {name: list(values) for name, values in earlier.scores.items()}
                log = replace(earlier, stamp=stamp, scores=scores, dense=list(earlier.dense))
            else:
                log = Log(stamp, list(asked), version=LOG_VERSION)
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
        name = with_split(min(splits, default=None), tag)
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
    if not has_counter(log.columns):
        return
    log.is_log, before = True, [""]
    while line := file.readline(_LONGEST_LINE):
        cells = _cells(line)
        if line.endswith(b"\n"):
            log.offset += len(line)
        elif len(cells) < len(log.columns) or len(cells[-1]) < len(before[-1]) or before == [""]:
            return  # The row is still being written.
        row = dict(zip(log.columns, map(_number_or_text, cells), strict=False))
        if len(cells) <= len(log.columns) and (values := values_in(row)):
            before = cells
            yield from values


def _in_json_lines(file: BinaryIO, log: Log) -> _Values:
    """One object a line, of which those with a step or an epoch count."""
    for count, line in enumerate(iter(partial(file.readline, _LONGEST_LINE), b"")):
        is_unfinished = not line.endswith(b"\n") and len(line) < _LONGEST_LINE
        if is_unfinished or (count > _MOST_HEADER_LINES and not log.is_log):
            return
        yield from (values := values_in(_row_in(line)))
        if values or log.is_log:
            log.is_log, log.offset = True, file.tell()


def _row_in(line: bytes) -> Row:
    try:
        row = json.loads(line, parse_int=float)
    except (ValueError, RecursionError):
        return {}
    return row if isinstance(row, dict) else {}


def _cells(line: bytes) -> list[str]:
    text = line.decode(errors="replace").rstrip("\r\n")
    try:
        cells = next(csv.reader([text], delimiter=max(",;\t", key=text.count)))
    except csv.Error:
        return [""]
    return [cell.strip() for cell in cells] or [""]


def _number_or_text(cell: str) -> float | str:
    try:
        return float(cell)
    except ValueError:
        return cell
