"""Which run each save belongs to."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from ckptd.discovery import words as table
from ckptd.discovery.names import parse
from ckptd.discovery.roles import home_of
from ckptd.filesystem.paths import basename, parent, within
from ckptd.records import Record, Save

# A directory with one of these words holds saves of the run around it, whatever they are.
_OF_SAVES = table.SAVE | table.BEST | table.LAST | table.COPY_FOLDER
# A directory of only these words usually does, but it may be a run.
_PLAIN = (table.GENERIC | table.MODEL | {"train", "training"}) - table.PART_OR_RUN


def by_run(records: Iterable[Record]) -> dict[str, list[Record]]:
    """A run includes its `checkpoints/`, `ema/` and `final/`, unless they hold a training."""
    saves = [
        (record, _folders(record.save))
        for record in records
        if not record.retired and record.save.role != "tensors"
    ]
    trainings = _apart({folders[0] for record, folders in saves if _is_of_a_training(record)})
    runs = defaultdict(list)
    for record, folders in saves:
        own = (each for each in folders if each in trainings or basename(each) in table.PART_OR_RUN)
        runs[next(own, folders[-1])].append(record)
    return runs


def _is_of_a_training(record: Record) -> bool:
    """One of a series that has training state or scores, and is not saved along with another."""
    save = record.save
    is_series = bool(save.position) and record.ordinal > 1
    return is_series and not save.ties and bool(save.resumable or save.metrics)


def _apart(trainings: set[str]) -> set[str]:
    """Those that lie in no other. One with a plain name also needs another beside it."""
    apart = {
        folder
        for folder in trainings
        if trainings.isdisjoint(above for above in _candidates(folder) if above != folder)
    }
    sweeps = {parent(folder) for folder in apart if not _is_plain(folder)}
    return {folder for folder in apart if parent(folder) in sweeps}


def _folders(save: Save) -> list[str]:
    *inner, home = _candidates(save.run)
    return [*(each for each in inner if all(within(a, each) for a in save.anchors)), home]


@lru_cache(maxsize=4096)
def _candidates(directory: str) -> list[str]:
    """What could be the run of the saves in a directory: the likeliest first, and its home last."""
    home, found = home_of(directory), []
    while directory != home:
        found += [] if parse(basename(directory)).has(_OF_SAVES) else [directory]
        directory = parent(directory)
    return [*sorted(found, key=_is_plain), home]


def _is_plain(folder: str) -> bool:
    return _PLAIN.issuperset(parse(basename(folder)).words)
