"""Whether a directory holds only one part of each save, with the rest in directories beside it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ckptd.discovery import words as table
from ckptd.discovery.ignored import ignored_as
from ckptd.discovery.names import parse
from ckptd.discovery.scan import ONE_SAVE
from ckptd.discovery.scopes import holds_parts
from ckptd.filesystem.paths import basename

# A directory named `train` may be a dataset.
_MOST_ENTRIES = 2000


def has_parts_beside(directory: Path) -> bool:
    """As `models` has in `training_states`: files of one position that were written together."""
    if not holds_parts(directory.name):
        return False
    with suppress(OSError):
        for sibling in _part_folders(directory):
            if holds_only_state(sibling.name) and not os.listdir(sibling):
                return True  # The trainer has made it, and has yet to save.
            mine = dict(_positions(directory))
            if any(
                abs(mine[at] - time) <= ONE_SAVE for at, time in _positions(sibling) if at in mine
            ):
                return True
    return False


def holds_only_state(directory: str) -> bool:
    """Whether it is named for training state, as `optimizers` and `training_states` are."""
    return parse(basename(directory)).has(table.STATE_FOLDER)


def _part_folders(directory: Path) -> list[Path]:
    with os.scandir(directory.parent) as entries:
        names = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
    # `checkpoints` holds whole saves of its own.
    whole = table.GENERIC - table.STATE_FOLDER
    parts = (n for n in names if holds_parts(n) and not whole.issuperset(parse(n).words))
    return [directory.parent / name for name in parts if name != directory.name]


def _positions(directory: Path) -> Iterator[tuple[float, float]]:
    with os.scandir(directory) as entries:
        for entry in islice(entries, _MOST_ENTRIES):
            for number in parse(entry.name).numbers if ignored_as(entry.name) is None else ():
                if number.kind in ("step", "epoch", "free"):
                    yield number.value, entry.stat(follow_symlinks=False).st_mtime
