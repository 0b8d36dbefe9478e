"""A run under its lock: its scan, its plan, and the answers that it publishes."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from ckptd.discovery.scan import Listing, Stamp, is_as_listed
from ckptd.engine.answers import answers_of
from ckptd.engine.backup import irreplaceable_records
from ckptd.engine.far_pointers import far_pointers
from ckptd.engine.stored_run import StoredRun
from ckptd.engine.tree import Tree
from ckptd.engine.usage import usage_of
from ckptd.errors import StoresNest
from ckptd.filesystem.durable import is_disk_full
from ckptd.records import Pointer, Policy, Problem, Record
from ckptd.retention import plan as planning
from ckptd.retention.plan import Pointers
from ckptd.retention.reasons import Plan
from ckptd.store import codec
from ckptd.store.bookmarks import bookmarks_of
from ckptd.store.handouts import Handouts
from ckptd.store.location import locate
from ckptd.sweeps.summaries import Setup, Summary, summaries_of

_ASKER = "`latest` or `best` in the last minute"
_FULL_SECONDS = 20.0


class Run(StoredRun):
    """A scope while the engine works on it. Only the engine's operations change its records."""

    _plan: Plan | None = None

    def __init__(self, tree: Tree, scope: str, only: str | None = None) -> None:
        super().__init__(tree, scope, only)
        self.log_stamps: dict[str, Stamp] = {}
        self.failures: list[OSError] = []
        self.problems: list[Problem] = []
        self.far_pointers: list[Pointer] = []
        self.planned_at = self.scanned_at = self.now
        self.is_unlisted = False  # A directory could not be listed.
        self.is_overtaken = False  # A file changed between the plan and its move.
        self.has_more = False  # Work was left for the next pass.
        self._summaries: tuple[object, list[Summary]] = None, []

    def put(self, *records: Record) -> None:
        for record in records:
            if self._plan is not None and _alters(self._plan, self._records.get(record.id), record):
                self._plan = None
            self._records[record.id] = record

    def put_instead(self, records: Iterable[Record]) -> None:
        """Replace all the records."""
        self._records, self._plan = {record.id: record for record in records}, None

    def scan(self) -> Listing:
        """Raises StoresNest while a store that has yet to be adopted may hold pins here."""
        self.scanned_at = self.now
        listing = self.tree.location.scan(self.scope)
        self._refuse_rivals(listing)
        return listing

    def _refuse_rivals(self, listing: Listing) -> None:
        if self.store and (rivals := self.tree.location.rivals(self.scope, listing)):
            self.tree.nested.update(rivals)
            raise StoresNest(f"{min(rivals)} has just appeared; try again")

    def plan(self) -> Plan:
        """Each record's reasons to stay. It is made again only after a change that bears on it."""
        if self._plan is None:
            self._plan = self.plan_for(self.all, self.policy)
        return self._plan

    def plan_for(self, records: list[Record], policy: Policy) -> Plan:
        self.far_pointers, self.planned_at = far_pointers(self.tree.catalog, self.scope), self.now
        near, far = self.headers.pointers, self.far_pointers
        plan = planning.plan(records, policy, Pointers(near, far), self.planned_at)
        unkept = planning.doomed(records, plan)
        if unkept and (handouts := self.handouts()).until:
            asked = [Pointer(_ASKER, r.path, exact=True) for r in unkept if r.path in handouts]
            if asked:
                return planning.plan(records, policy, Pointers(near + asked, far), self.planned_at)
        return plan

    def handouts(self) -> Handouts:
        return Handouts(self.tree.location.store, self.now)

    def is_as_planned(self) -> bool:
        """Whether what the plan rests on is unchanged, without a second scan.

        That is each directory's entries, the files that point somewhere, the saves that take the
        place of others, and the pointers of other scopes.
        """
        plan, listing = self.plan(), self.headers.listing
        self._refuse_rivals(listing)
        kept = [record for record in self.present if record.id in plan]
        paths = {path for record in kept for path in record.save.files}
        paths.update(self.headers.outlines.keys() - {p for r in self.all for p in r.save.files})
        is_same = is_as_listed(str(self.root), listing, paths)
        return is_same and far_pointers(self.tree.catalog, self.scope) == self.far_pointers

    @contextmanager
    def tolerating(self) -> Iterator[None]:
        """Note a failed write and go on, as what follows may be what frees the space."""
        try:
            yield
        except OSError as error:
            self.failures.append(error)
            if is_disk_full(error):
                self.tree.full_until = time.monotonic() + _FULL_SECONDS

    def raise_failure(self) -> None:
        """For a command, which stores what it did do before it reports the first failed write."""
        if self.failures:
            self.publish()
            raise self.failures[0]

    @property
    def key(self) -> str:
        return self.tree.location.key(self.scope, self.headers.listing, self.log_stamps)

    @cached_property
    def _summarized(self) -> dict[str, Summary]:
        listed = (self.tree.catalog.value("usage", self.scope) or {}).get("runs", [])
        return {summary.run: summary for summary in codec.typed(listed, list[Summary])}

    @cached_property
    def setups(self) -> dict[str, Setup]:
        return {name: summary.setup for name, summary in self._summarized.items()}

    def summaries(self) -> list[Summary]:
        """A run keeps the scores that it had before the last of its saves was pruned."""
        if (sources := (self.all, self.setups.copy())) != self._summaries[0]:
            found = summaries_of(self.all, self.policy, self.setups, self._summarized)
            self._summarized.update((summary.run, summary) for summary in found)
            self._summaries = sources, found
        return self._summaries[1]

    def publish(self, **columns: Any) -> Plan:
        """Commit, with the answers that queries read and the backup that outlives the catalog."""
        reasons = self.plan()
        problems, rollbacks = self.headers.problems, self.state.rolled_back
        answers = answers_of(self.scope, self.all, self.policy, reasons, problems, rollbacks)
        irreplaceable = irreplaceable_records(self.all, reasons)
        # Another user may be able to read more, and must not be given this user's answers.
        has_unreadable = any(o.kind == "unreadable" for o in self.headers.outlines.values())
        usage = usage_of(self.all, self.policy, reasons, self.now)
        usage.trash += self.unloaded_trash.size
        self.tree.ledger.note(self.scope, usage)
        # The summaries are stored with the usage, since `latest` never reads that column.
        summarized = codec.plain(usage) | {"runs": codec.plain(self.summaries())}
        published = {
            "heirlooms": codec.plain(bookmarks_of(irreplaceable, self.scope)) or None,
            "answered": None if self.is_unlisted or has_unreadable else self.key,
            "answers": answers or None,
            "usage": summarized if self.records else None,
            "pointers": codec.plain(self.headers.exported) or None,
        }
        if self.store and self.records:
            if not self.is_known:
                self.commit()  # A backup with no state in the catalog would read as a lost catalog.
            self.store.write_backup(self.scope, irreplaceable)
        self.commit(**published | columns)
        return reasons


def _alters(plan: Plan, old: Record | None, new: Record) -> bool:
    """False if the change is only bookkeeping, or is the plan itself being carried out."""
    if new.id not in plan and not new.is_there and not new.is_usable:
        return False
    if old is None:
        return True
    bookkept = replace(new, logged=old.logged, plotted=old.plotted, copy=old.copy)
    return bookkept != old or new.is_usable != old.is_usable


@contextmanager
def locked_run(
    tree: Tree, scope: str, *, wait: bool = True, only: str | None = None
) -> Iterator[Run]:
    """Lock a scope and load its records. Raises StoresNest if an outer store has taken over.

    The outer store is made before the inner one is merged into it, and the merge waits for these
    locks. So work that passes this check ends before the merge begins, and none of it is lost.
    """
    with tree.writable.locked(scope, wait=wait) if tree.writable else nullcontext():
        if tree.writable and locate(tree.location.directory).store != tree.location.store:
            raise StoresNest(f"{tree.location.store} has just been superseded; try again")
        yield Run(tree, scope, only)
