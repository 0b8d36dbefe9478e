"""What the mirror is told of a scope on this machine."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ckptd.filesystem import durable
from ckptd.filesystem.paths import within
from ckptd.mirror.keys import name_for
from ckptd.mirror.manifest import moved_pointer, path_from
from ckptd.records import Pointer, Policy, Record
from ckptd.store.store import Store
from ckptd.sweeps.summaries import Setup

_WRITER_FILE = "mirror-writer"


class Writer(NamedTuple):
    """A store that uploads, and the time at which it first did."""

    id: str
    since: float


class Local(NamedTuple):
    """A directory's records and pointers. Paths start at `root`, which the URL stands for.

    `policy` has the mirror's keep rules, and `mode` is that of files which describe these saves.
    `setups` has each run's, by the id of its newest record.
    """

    root: Path
    directory: str
    records: Sequence[Record] = ()
    pointers: Sequence[Pointer] = ()
    policy: Policy = Policy()
    mode: int = 0o600
    setups: Mapping[str, Setup] = {}


def below(top: str, records: Sequence[Record]) -> list[Record]:
    """Those that lie in a directory, with paths that start there."""
    inside = [r for r in records if all(within(a, top) and a != top for a in r.save.anchors)]
    if top == ".":
        return inside
    return [replace(record, save=record.save.moved(partial(path_from, top))) for record in inside]


def pointers_below(top: str, pointers: Sequence[Pointer]) -> list[Pointer]:
    inside = (pointer for pointer in pointers if within(pointer.source, top))
    return [moved_pointer(pointer, partial(path_from, top)) for pointer in inside]


def facts_of(local: Local) -> str:
    """A hash of all on this machine that a round depends on. With the same, none is needed."""
    records = [
        (r.id, r.pinned, r.save, r.score, r.report, r.attempt) for r in local.records if r.is_good
    ]
    return name_for(sorted(records), local.pointers, local.policy, local.setups)


def known_writer(store: Path) -> Writer | None:
    """A copy of a store has another inode, and so is another writer."""
    try:
        with open(store / _WRITER_FILE, "rb") as file:
            found = os.fstat(file.fileno())
            return Writer(name_for(file.read(), found.st_ino), found.st_mtime)
    except (FileNotFoundError, PermissionError):
        return None


def writer_of(store: Store) -> Writer:
    while not (writer := known_writer(store.path)):
        durable.write_bytes(store.path / _WRITER_FILE, os.urandom(16).hex().encode(), store.mode)
    return writer
