"""A scope's records and state: loaded from the catalog, changed in memory, and committed."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ckptd.discovery.identities import Identity
from ckptd.engine.headers import Headers
from ckptd.engine.tree import Tree
from ckptd.errors import CatalogLost
from ckptd.logs import Log
from ckptd.records import Problem, Record, Trashed
from ckptd.retention.expiry import OldTrash, still_needed
from ckptd.retention.rollback import Rollback
from ckptd.store import codec
from ckptd.store.catalog import Row
from ckptd.store.location import inside
from ckptd.store.store import Store
from ckptd.store.trash import Trash


class State(Struct, omit_defaults=True):
    """What a scope remembers beside its records.

    `reading` is the settings that its verdicts were reached under, and `policy` those of its last
    prune. `changed_by_hand` is when these or a pin last changed. `plotted` has the stamps of the
    other files that are in its curves.

    `identities` are those of its runs' directories when they last held a save, and
    `rolled_back` has each run's last rollback to a named save.
    """

    reading: tuple[str | None, tuple[str, ...]] = (None, ())
    verdict_version: int = 0
    policy: str = ""
    changed_by_hand: float = 0.0
    followed_until: float = 0.0
    old_trash: OldTrash = OldTrash()
    plotted: dict[str, tuple[int, int, int, int]] = {}
    problems: list[Problem] = []
    announced: list[str] = []
    identities: dict[str, Identity] = {}
    logs: dict[str, Log] = {}
    rolled_back: dict[str, Rollback] = {}


class StoredRun:
    """With `only`, just that record is loaded, which is enough for a commit but not for a plan.

    `store` is None if nothing may be written.
    """

    def __init__(self, tree: Tree, scope: str, only: str | None = None) -> None:
        self.tree, self.scope, self.root = tree, scope, tree.location.root
        self.policy, self.store = tree.policy_for(scope), tree.writable
        self.headers = Headers(tree, scope)
        with (catalog := tree.catalog).transaction():
            state = catalog.value("state", scope)
            bodies = catalog.record(scope, only) if only else catalog.records(scope)
        self.is_known = state is not None
        self.state = codec.typed(state or {}, State)
        self._stored: dict[str, tuple[Record, bool]] = {}
        self._records: dict[str, Record] = {}
        self.unloaded_trash = self.state.old_trash
        self.recall(bodies, archived=False)
        self.is_rebuilt = not self.is_known and not only and self._seed()
        if tree.store and not only:
            self._take_up_manifests()
        self._forget_missing_copies()

    @cached_property
    def trash(self) -> Trash:
        """Without a store it is empty."""
        return Trash(self.tree.store or Store(inside(self.root)), self.scope)

    @property
    def now(self) -> float:
        return self.tree.clock()

    @property
    def records(self) -> Mapping[str, Record]:
        return self._records

    @property
    def all(self) -> list[Record]:
        return list(self.records.values())

    @property
    def present(self) -> list[Record]:
        return [record for record in self.records.values() if record.place == "present"]

    def put(self, *records: Record) -> None:
        self._records.update((record.id, record) for record in records)

    def recall(self, bodies: Iterable[Any], *, archived: bool) -> None:
        for record in (codec.typed(body, Record) for body in bodies):
            if self.store and not codec.is_confined(record):
                raise CatalogLost("the catalog holds a path that leaves its tree")
            if record.id not in self._stored:
                self.put(record)
                self._stored[record.id] = record, archived
                if archived:
                    self.unloaded_trash = self.unloaded_trash.plus(record, -1)

    def is_stored(self, record: Record) -> bool:
        return record.id in self._stored

    def recall_history(self) -> None:
        """Also load the records that no decision needs any more."""
        self.recall(self.tree.catalog.records(self.scope, archived=True), archived=True)

    def recall_trash(self) -> None:
        """Also load the older part of a long trash, which a pass does without."""
        if self.unloaded_trash.entries:
            self.recall(self.tree.catalog.archived_trash(self.scope), archived=True)
            self.unloaded_trash = OldTrash()

    def _seed(self) -> bool:
        """Take the pins and the best from the backup. True if the catalog was lost."""
        backup = self.tree.store.backup(self.scope) if self.tree.store else None
        if backup is None:
            return False
        self.put(*(replace(record, rebuilt=True) for record in backup))
        settings = self.policy.settings
        self.state.reading = settings.model_key, settings.ignore_nonfinite
        return True

    def _take_up_manifests(self) -> None:
        """A manifest that the catalog does not know is of a move that a kill cut short."""
        if sum(1 for _ in self._unknown_manifests()) == self.unloaded_trash.entries:
            return
        self.recall_trash()
        for record in self.trash.manifests(self._unknown_manifests()):
            trashed = record.trashed or Trashed(self.now)
            self.recall(self.tree.catalog.record(self.scope, record.id), archived=True)
            self.put(replace(record, trashed=replace(trashed, moving=trashed.moving or "in")))

    def _unknown_manifests(self) -> Iterator[str]:
        known = {record.id for record in self.all if record.trashed}
        return (each for each in self.trash.manifest_ids() if each not in known)

    def copy_of(self, record: Record) -> Path | None:
        if not record.copy:
            return None
        return (self.tree.store.path if self.tree.store else Path()) / record.copy.path

    def _forget_missing_copies(self) -> None:
        for record in self.all:
            if record.copy and (copy := self.copy_of(record)):
                try:
                    is_whole = os.stat(copy).st_size == record.copy.size
                except (FileNotFoundError, NotADirectoryError, PermissionError):
                    is_whole = False
                if not is_whole:
                    self.put(replace(record, copy=None))

    def commit(self, **columns: Any) -> None:
        """Store what has changed. Answers count as stale until the next `publish`."""
        needed = still_needed(self.all)
        stored = {key: (record, key not in needed) for key, record in self.records.items()}
        rows: list[tuple[str, Row | None]] = [
            (key, Row(record.save.anchors[0], archived, codec.plain(record)))
            for key, (record, archived) in stored.items()
            if self._stored.get(key) != (record, archived)
        ]
        rows += [(key, None) for key in self._stored.keys() - stored.keys()]
        old = (record for record, archived in stored.values() if archived)
        self.state.old_trash = reduce(OldTrash.plus, old, self.unloaded_trash)
        outlines = self.headers.changes()
        outdated = {"answered": None, "settled": None} if rows or outlines else {}
        columns = outdated | {"state": codec.as_stored(self.state)} | columns
        self.tree.catalog.commit(self.scope, columns, rows, outlines, known=self.is_known)
        self._stored, self.is_known = stored, True
