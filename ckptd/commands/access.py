"""Opening a tree for a command, and bringing its catalog up to date with the files."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

from ckptd.commands.stored_answer import all_answers, location_of, refuse_an_outage
from ckptd.discovery.scan import Folder, Listing, View, scan
from ckptd.discovery.scopes import may_be_checkpoint
from ckptd.engine.headers import Headers, record_pointers
from ckptd.engine.readers import Reader
from ckptd.engine.relocation import placement
from ckptd.engine.run import Run, locked_run
from ckptd.engine.tree import Tree
from ckptd.engine.update import update
from ckptd.errors import StoreError, StoresNest
from ckptd.normalize.words import RANK_PREFIX
from ckptd.records import Save
from ckptd.store import locks, sharing
from ckptd.store.location import Location, locate
from ckptd.store.store import Store

T = TypeVar("T")
# "read" changes nothing on disk. "refresh" writes to a store that is the user's own, and "create"
# also makes one if there are checkpoints. "modify" must write, and fails where they only read.
Access = Literal["read", "refresh", "create", "modify"]

_DAEMON_SECONDS = 3.0
_CACHED_SECONDS = 1.2
_TRIES = 4


class OpenTree:
    """A tree, with the scopes below its top and those of them whose answers are stale."""

    def __init__(self, location: Location, access: Access) -> None:
        self._open(location, access)

    def _open(self, location: Location, access: Access) -> None:
        modifies, creates = access == "modify", access in ("create", "modify")
        is_own = access != "read" and location.store is not None and Store(location.store).is_own
        self.tree = Tree(location, Reader(), writes=modifies or is_own)
        if self.tree.store:
            self.tree.store.may_shut_out = modifies
        self.scopes: list[str] = []
        self.stale: list[str] = []
        self.awaiting_pass: list[str] = []
        if location.is_empty:
            refuse_an_outage(
                location, self.tree.with_repair(lambda: all_answers(self.tree.catalog))
            )
        has_saves = self._survey()
        # A query leaves the stores below as they are, as their daemons may be running.
        self.has_inner_stores = bool(self.tree.unadopted())
        if self.has_inner_stores and not modifies:
            self._read_only()
        elif creates and not location.store and (has_saves or self.has_inner_stores):
            if (later := _after_the_daemon(location)).store:
                self._open(later, access)
                return
            # All who work in this tree would have to use the store, and might not be able to.
            if modifies or sharing.sole_owner(location.root, self.scopes) == os.geteuid():
                self.tree = placement.with_store(self.tree)
        if inner := self.tree.unadopted():
            is_watched = locks.watcher_of(location.directory) is not None
            for path in inner:
                placement.relocate(self.tree, path, leave_copies=is_watched)
            self._survey()
            self.tree.nested.clear()

    def _survey(self) -> bool:
        found = list(self.tree.survey())
        self.scopes = [scope for scope, _, _ in found]
        self.stale = [scope for scope, key, known in found if known.answered != key]
        now = self.tree.clock()
        self.awaiting_pass = [s for s, key, known in found if known.needs_pass(key, now, True)]
        return record_pointers(self.tree, self.stale)

    def _read_only(self) -> None:
        if self.tree.writes:
            nested = self.tree.nested
            self.tree = Tree(self.tree.location, self.tree.reader, writes=False)
            self.tree.nested = nested

    def with_run(self, scope: str, work: Callable[[Run], T], *, all_trash: bool = True) -> T:
        """Do some work on a scope's records, once they match its files, and publish the result."""

        def whole() -> T:
            with locked_run(self.tree, scope) as run:
                update(run)
                if all_trash:
                    run.recall_trash()
                result = work(run)
                run.publish()
                return result

        return self.tree.with_repair(whole)

    def each(self, work: Callable[[Run], T]) -> Iterator[T]:
        return (self.with_run(scope, work) for scope in sorted(self.scopes))


def _after_the_daemon(location: Location) -> Location:
    """A daemon above makes its store at the first checkpoint, and would take one here away."""
    deadline = time.monotonic() + _DAEMON_SECONDS
    if daemon := locks.watcher_of(location.directory.parent):
        while not locate(daemon.root).store and time.monotonic() < deadline:
            time.sleep(_DAEMON_SECONDS / 100)
    return locate(location.directory)._replace(rules=location.rules)


def modify(directory: Path, work: Callable[[OpenTree], T]) -> T:
    """Change one scope, and start over if another process has changed which store serves it.

    Also if a network file system showed what another host has just replaced.
    """
    for _ in range(_TRIES - 1):
        location = location_of(directory)
        try:
            return work(OpenTree(location, "modify"))
        except (OSError, StoreError) as error:
            if isinstance(error, OSError) and error.errno in (errno.ESTALE, errno.EIO):
                time.sleep(_CACHED_SECONDS)
            elif (
                not isinstance(error, StoresNest) and location_of(directory).store == location.store
            ):
                raise
    return work(OpenTree(location_of(directory), "modify"))


def query(location: Location, work: Callable[[OpenTree], T], *, creates: bool = False) -> T:
    """A query that cannot write, be it to a full disk, answers from memory."""
    with suppress(OSError, StoreError):
        return work(OpenTree(location, "create" if creates else "refresh"))
    return work(OpenTree(locate(location.directory), "read"))


def as_one_save(directory: Path) -> Save | None:
    """The save, if the directory itself is one, such as `checkpoint-500`."""
    if not may_be_checkpoint(directory.name, ()):
        return None
    listing, _ = scan(str(directory.parent), directory.name, View(), whole=True)
    save = _save_at(directory, {".": Folder({}, {}, set())} | listing)
    if save and any(map(RANK_PREFIX.search, save.files)):
        # These files do not say how many there are, so only the saves before can show a lack.
        return _save_at(directory, scan(str(directory.parent), ".", View())[0]) or save
    return save


def _save_at(directory: Path, listing: Listing) -> Save | None:
    headers = Headers(Tree(Location(directory.parent, ".", None, {}), Reader(), writes=False), ".")
    headers.take(listing)
    return next((save for save in headers.saves if save.anchors == (directory.name,)), None)
