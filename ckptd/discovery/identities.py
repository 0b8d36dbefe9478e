"""What is the same under other inode numbers, and what is new under an old name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ckptd.discovery.scan import CTIME, INODE, SIZE, Stamp
from ckptd.discovery.scopes import family
from ckptd.records import Record, Save

# Identities are compared only while the store has its own, since a copy or a remount changes all.
STORE = ""


class Identity(NamedTuple):
    """Which directory it is. File systems reuse an inode number at once, but with a new birth."""

    inode: int
    birth: float | None


def renumbered(
    saves: Sequence[Save], records: Sequence[Record], *, was_copied: bool
) -> Iterator[Record]:
    """The records of files that only have other inodes now, with those.

    Another host or mount shows the same size and times. A tree that `was_copied` together with its
    store has new ctimes too.
    """
    stamps = {path: stamp for save in saves for path, stamp in save.files.items()}
    compared = slice(SIZE, CTIME if was_copied else None)

    def is_renumbered(old: Stamp, new: Stamp) -> bool:
        return old[INODE] != new[INODE] and old[compared] == new[compared]

    for record in (record for record in records if record.place == "present"):
        files = record.save.files
        if found := {p: stamps[p] for p, s in files.items() if is_renumbered(s, stamps.get(p, s))}:
            yield replace(record, save=replace(record.save, files=files | found))


def homes(records: Iterable[Record]) -> dict[str, list[Record]]:
    """Records by their run's directory, in which each save may replace `checkpoint/`."""
    found = defaultdict(list)
    for record in records:
        found[family(record.save.run)].append(record)
    return found


def retired(
    present: Sequence[Record],
    known: Sequence[Record],
    before: Mapping[str, Identity],
    now: Mapping[str, Identity],
) -> Iterator[Record]:
    """The known records of each run whose directory was made anew and holds none of them."""
    if STORE not in now or before.get(STORE) != now[STORE]:
        return
    earlier = homes(record for record in known if record.ordinal and not record.retired)
    for home, arrivals in homes(present).items():
        old, new = before.get(home), now.get(home)
        if not old or not new or old == new or any(record.ordinal for record in arrivals):
            continue
        # Some file systems hand out inode numbers afresh, so they need the counters' support.
        if old.birth != new.birth or (not new.birth and _starts_over(arrivals, earlier[home])):
            yield from map(as_retired, earlier[home])


def as_retired(record: Record) -> Record:
    return replace(record, retired=True, place="pruned" if record.place == "pruned" else "gone")


def _starts_over(arrivals: Sequence[Record], earlier: Sequence[Record]) -> bool:
    new, old = ([r.position for r in records if r.position] for records in (arrivals, earlier))
    return bool(new and old) and min(new) < max(old)
