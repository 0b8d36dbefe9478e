"""Data sets beside the runs: rows of labels or samples, which need no record and no reading.

A file is left out only as one of very many whose names differ by a number alone, so that a
checkpoint or a pointer file among them stands out. A torch file must also show that it is no save.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from ckptd.discovery import words as table
from ckptd.discovery.names import match_pattern, parse
from ckptd.discovery.scopes import holds_parts, may_be_checkpoint
from ckptd.filesystem.paths import basename, join, parent
from ckptd.normalize import words as inside

MANY = 100

_NUMBER_OR_HASH = re.compile(r"[0-9a-f][0-9a-f-]{15,}|[0-9]+")
_LABELS, _ANNOTATIONS, _SAMPLES = (".txt",), tuple(table.STATE_SUFFIXES), (".pt", ".pth")
# Under such a name, even a bare tensor may be weights or a save's training state.
_VOUCHING = (
    table.GENERIC | table.MARKER | table.STEP | table.EPOCH | table.RANK | table.AVERAGED
) | ((table.NETWORK_ROLE | table.TRAINING_STATE) - table.DATA_SPLIT)
_KEYS_OF_A_SAVE = (
    inside.NETWORK | inside.FILLER | inside.PARAMETER | inside.OPTIMIZER | {"exp", "momentum"}
)
_HEAD_BYTES = 4096
_FIRST_PICKLE = re.compile(rb"(?s)PK\x03\x04.{26,300}?/data\.pkl.*?\x80\x02(.*?)\.PK\x07\x08")
_STRING = re.compile(rb"(?s)X(?=(..)\x00\x00)")
_MODULE = re.compile(rb"_metadata|_parameter|torch\.nn|__torch__")
# After this many that may be saves, the row is a series and the rest is not opened.
_MOST_SAVES = 20


def data_files(
    directory: str, descriptor: int, names: Sequence[str], patterns: Sequence[str]
) -> set[str]:
    """Those of a directory's files that are a data set's. `descriptor` is the open directory."""
    if len(names) < MANY or _is_in_a_save(directory, patterns):
        return set()
    skeletons = _NUMBER_OR_HASH.sub("0", "/".join(names)).split("/")
    rows: dict[str, list[str]] = {s: [] for s, count in Counter(skeletons).items() if count >= MANY}
    for name, skeleton in zip(names, skeletons, strict=True):
        if skeleton in rows:
            rows[skeleton].append(name)

    found: set[str] = set()
    annotations: list[str] = []
    for skeleton, row in rows.items():
        if match_pattern(join(directory, min(row)), patterns):
            continue
        if skeleton.endswith(_LABELS) and not parse(skeleton).has(table.MARKER | table.SAVE):
            found.update(row)
        elif skeleton.endswith(_SAMPLES) and not _is_vouched_for(directory, skeleton):
            found.update(_samples(descriptor, sorted(row)))
        elif skeleton.endswith(_ANNOTATIONS) and not _is_vouched_for(directory, skeleton):
            annotations += row
    # Beside anything that may be a save, they may be the saves' scores.
    if annotations and all(n in found or n.endswith(_LABELS + _ANNOTATIONS) for n in names):
        found.update(annotations)
    return found


def _is_in_a_save(directory: str, patterns: Sequence[str]) -> bool:
    while directory != ".":
        name = parse(basename(directory))
        is_result = name.has(table.RESULT) and not name.has(table.GENERIC)
        if match_pattern(directory, patterns) or (
            may_be_checkpoint(directory, ()) and not is_result
        ):
            return True
        directory = parent(directory)
    return False


def _is_vouched_for(directory: str, skeleton: str) -> bool:
    name, folder = parse(skeleton), basename(directory)
    is_part = holds_parts(folder) and parse(folder).has(_VOUCHING)
    return (is_part or name.has(_VOUCHING)) and not name.has(table.ONLY_RESULT)


def _samples(descriptor: int, names: Sequence[str]) -> Iterator[str]:
    doubtful = 0
    for count, name in enumerate(names, 1):
        if _holds_no_save(_head(descriptor, name)):
            yield name
        elif (doubtful := doubtful + 1) == count == _MOST_SAVES:
            return


def _head(directory: int, name: str) -> bytes:
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
        try:
            return os.read(descriptor, _HEAD_BYTES)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def _holds_no_save(head: bytes) -> bool:
    """Whether the file's whole pickle is here, and names no module, parameter or optimizer."""
    if not (found := _FIRST_PICKLE.match(head)) or _MODULE.search(pickle := found[1]):
        return False
    return not any(
        _is_key_of_a_save(pickle[(start := mark.end() + 4) : start + mark[1][0] + 256 * mark[1][1]])
        for mark in _STRING.finditer(pickle)
    )


@lru_cache(maxsize=1024)
def _is_key_of_a_save(text: bytes) -> bool:
    return not _KEYS_OF_A_SAVE.isdisjoint(inside.tokens(text.decode(errors="replace")))
