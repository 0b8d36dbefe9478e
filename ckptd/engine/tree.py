"""A tree as one process works on it: its store, its catalog, its reader and its clock."""

import logging
import time
import weakref
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from ckptd.discovery.scan import Listing, digest
from ckptd.engine.readers import Reader
from ckptd.engine.usage import Ledger, Usage
from ckptd.errors import CatalogLost, StoreError
from ckptd.filesystem.paths import within
from ckptd.journal import say
from ckptd.records import Policy, Record
from ckptd.store import codec, trust
from ckptd.store.bookmarks import Bookmark, left_behind, orphaned
from ckptd.store.catalog import Catalog, Freshness
from ckptd.store.location import Location, beside, has_records, inside, root_of
from ckptd.store.store import Store

T = TypeVar("T")


def _bookmarks_in(column: dict[str, Any]) -> list[Bookmark]:
    return [each for body in column.values() for each in codec.typed(body, list[Bookmark])]


class Tree:
    """Unless it `writes`, the catalog is a scratch one in memory and nothing on disk changes."""

    clock = staticmethod(time.time)

    def __init__(self, location: Location, reader: Reader, *, writes: bool) -> None:
        self.location = location
        self.reader = reader
        self.store = Store(location.store) if location.store else None
        self.writes = writes and self.store is not None
        self.nested: set[Path] = set()
        # What the gate has moved away, so that the file event for it causes no further pass.
        self.own_moves: dict[str, bool] = {}
        # By scope, the newest ctime that slimming has left there.
        self.slimmed_at: dict[str, int] = {}
        # A write was refused for lack of space; spare copies wait until this monotonic time.
        self.full_until = 0.0
        if self.store and self.writes and not self.store.is_writable:
            raise StoreError(
                f"{self.store.path} is not writable for you. Its owner's `ckptd watch` shares it"
                f" with a group that may write to {location.root} and read all its checkpoints"
            )
        self.catalog = self._open_catalog()
        # Without a reference cycle, the catalog is closed as soon as a command is done with it.
        tree = weakref.proxy(self)
        self.ledger = Ledger(lambda: tree.catalog.column("usage"), lambda: tree.clock())

    def _open_catalog(self) -> Catalog:
        if not self.store:
            return Catalog(None)
        if self.writes:
            return self.store.catalog
        try:
            return self.store.catalog.in_memory()
        except (CatalogLost, OSError):
            return self.store.blank_catalog()

    @cached_property
    def refusal_to_prune(self) -> str | None:
        return trust.refusal(self.location.root, self.location.store if self.writes else None)

    @property
    def writable(self) -> Store | None:
        return self.store if self.writes else None

    def policy_for(self, scope: str) -> Policy:
        return codec.typed(self.location.policy_for(scope), Policy)

    def inner_stores(self) -> list[Path]:
        """The other stores below the root that scans have met so far."""
        own = self.location.store or inside(self.location.root), beside(self.location.root)
        return [path for path in sorted(self.nested.copy()) if path not in own and path.exists()]

    def unadopted(self) -> list[Path]:
        return list(filter(has_records, self.inner_stores()))

    def bookmarks(self, scope: str) -> list[Bookmark]:
        # In this order, since adoption fills the catalog before it removes a store.
        found = [*self._left_behind, *orphaned(self.location.root, scope)]
        return found + self.catalog.derived("heirlooms", _bookmarks_in)

    @cached_property
    def _left_behind(self) -> list[Bookmark]:
        return list(left_behind(self.location.root, self.location.store))

    def with_repair(self, work: Callable[[], T]) -> T:
        """Do the work, and do it again on a rebuilt catalog if this one proves to be lost."""
        for distrust in (False, True):
            try:
                return work()
            except CatalogLost as error:
                if not self.store:
                    raise
                if not self.writes:
                    self.catalog = self.store.blank_catalog()
                elif self.store.repair(distrust=distrust) and self.catalog.freshness():
                    say(f"{error}; rebuilding it from the files", logging.WARNING)
        return work()

    def freshness(self) -> dict[str, Freshness]:
        return self.with_repair(lambda: self.catalog.freshness())

    def stored_records(self, scope: str) -> list[Record]:
        """As the last pass left them. No lock is taken, so no pass has to wait."""
        return codec.typed(self.catalog.records(scope), list[Record])

    def usages(self) -> dict[str, Usage]:
        """Of the scopes below the directory that was asked about."""
        found = self.with_repair(self.ledger.by_scope)
        return {scope: usage for scope, usage in found.items() if self.location.covers(scope)}

    def _note_stores(self, scope: str, listing: Listing) -> None:
        location = self.location
        inner = location.inner_stores(listing)
        self.nested.update(
            path for path in inner if root_of(path).is_relative_to(location.directory)
        )
        if within(location.top, scope):  # Those of the scopes below show in a listing above them.
            self.nested.update(location.rivals(scope, listing))

    def survey(self, top: str | None = None) -> Iterator[tuple[str, str, Freshness]]:
        """Each scope that has files or once had, with its key and what the catalog has of it."""
        known = self.freshness()
        for scope, listing in self.location.survey(top):
            self._note_stores(scope, listing)
            if scope in known or digest(listing):
                yield scope, self.location.key(scope, listing), known.pop(scope, Freshness())
        for scope in (scope for scope in known if self.location.covers(scope, top)):
            yield scope, self.location.key(scope, self.location.scan(scope)), known[scope]
