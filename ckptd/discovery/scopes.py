"""Which directories are looked at together.

A scope is a directory with whatever below it may belong to the same saves: `models/` beside
`training_states/`, and `checkpoint-500/`. It is the unit of scanning, locking and planning.
Names alone decide it, so that a file event maps to its scope with no I/O.
"""

import re
from collections.abc import Sequence

from ckptd.discovery import words as table
from ckptd.discovery.names import Name, match_pattern, parse
from ckptd.filesystem.paths import basename, parent

_PART_WORDS = table.PART - {"a", "b"}
_SAVE_WORDS = table.SAVE | table.MARKER | table.MODEL
_SAVE_LETTERS = re.compile("|".join(_SAVE_WORDS | table.RESULT | {"step", "ep", "iter"}), re.I)
_PADDED_WIDTH = 5
_ROUND = 100


def holds_parts(name: str) -> bool:
    """Whether a directory's name only says which part of a save it holds."""
    parsed = parse(name)
    only_ranks = all(number.kind == "rank" for number in parsed.numbers)
    allowed = _PART_WORDS | table.RANK if parsed.numbers else _PART_WORDS
    return bool(parsed.words) and only_ranks and allowed.issuperset(parsed.words)


def family(directory: str) -> str:
    """The directory above any that only name a part."""
    while directory != "." and holds_parts(basename(directory)):
        directory = parent(directory)
    return directory


def is_labelled(name: Name) -> bool:
    """Whether the name itself says that one of its numbers is a position."""
    return any(
        number.kind in ("step", "epoch")
        or (number.kind in ("free", "time") and number.label in table.SAVE)
        for number in name.numbers
    )


def is_numbered_plainly(name: Name) -> bool:
    """As in `500`, `model_500` and `mylora-000012`."""
    free = [number for number in name.numbers if number.kind == "free"]
    if len(free) == len(name.numbers) == 1 and table.PART.issuperset(name.words):
        return True
    return any(n.end - n.start >= _PADDED_WIDTH and name.text[n.start] == "0" for n in free)


def _ends_round(name: Name) -> bool:
    return any(n.kind == "free" and n.value and n.value % _ROUND == 0 for n in name.numbers[-1:])


def may_be_checkpoint(directory: str, patterns: Sequence[str]) -> bool:
    name = parse(basename(directory))
    if is_labelled(name) or name.suffix == ".ckpt" or match_pattern(directory, patterns):
        return True
    if _ends_round(name) or is_numbered_plainly(name):
        return True
    marked = name.has(table.MARKER) and (table.PART | table.MARKER).issuperset(name.words)
    return marked or name.words[-1:] == ("state",)


def is_named_like_a_save(path: str, *, is_one_of_many: bool) -> bool:
    """The file's name decides, or else the nearest directory that is named a save or a result."""
    for depth, part in enumerate(reversed(path.split("/"))):
        if is_one_of_many and not _SAVE_LETTERS.search(part):
            continue  # In a data set, round numbers come up by counting.
        name = parse(part)
        if name.has(table.ONLY_RESULT) and not name.has(table.SAVE):
            return False
        if is_labelled(name) or name.has(table.HOLDS_SAVES if depth else _SAVE_WORDS):
            return True
        is_round = _ends_round(parse(part.rpartition(".")[0]))
        if not (depth or is_one_of_many) and (is_round or name.suffix in table.MODEL_SUFFIXES):
            return True
    return False


def scope_of(directory: str, patterns: Sequence[str]) -> str:
    outside = step = directory
    while step != ".":
        if may_be_checkpoint(step, patterns):
            outside = parent(step)
        step = parent(step)
    return family(outside)
