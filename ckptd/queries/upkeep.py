"""The commands that change a tree by hand: prune, restore, pin, unpin and rollback."""

import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from ckptd.daemon import pruning
from ckptd.daemon.ingest import check_new, ingest
from ckptd.daemon.looking import look_ahead
from ckptd.daemon.summary import described
from ckptd.daemon.visit import Visit
from ckptd.errors import CkptdError, NoCheckpoint, UsageError
from ckptd.paths import parent, within
from ckptd.queries.answering import absolute, site_of
from ckptd.queries.listing import below_top
from ckptd.queries.opening import Opened, as_one_save
from ckptd.queries.verifying import with_copy
from ckptd.records import Record, by_series
from ckptd.retention import rollback as rolling
from ckptd.settings import Settings
from ckptd.store import codec

T = TypeVar("T")
_DEEPEST_MEMBER = 4


class Pruned(NamedTuple):
    """`checkpoints` are as `--json` shows them, and the sizes are in bytes."""

    checkpoints: list[dict[str, Any]]
    freed: int
    purged: int
    problems: list[str]


def prune(
    directory: Path, rules: Mapping[str, Any], *, dry_run: bool, empty_trash: bool
) -> list[Pruned]:
    """One prune under `rules` alone, of the tree as `watch` last read it."""
    if not Settings(**rules).prunes and not empty_trash:
        raise UsageError("prune needs a keep rule, such as --keep-last 3; nothing was changed")
    site = site_of(directory)._replace(rules=codec.as_stored(dict(rules)))
    opened = Opened(site, writes=False) if dry_run else Opened(site, creates=True, insists=True)
    if site.top != ".":
        # A pointer to this run may lie anywhere in the tree.
        tree = opened.tree
        look_ahead(
            tree,
            [scope for scope, key, known in tree.survey(".") if known.answered != key],
            always=True,
        )
    return list(opened.each(lambda visit: _prune(visit, dry_run, empty_trash)))


def _prune(visit: Visit, dry_run: bool, empty_trash: bool) -> Pruned:
    in_trash = [record for record in below_top(visit, visit.all) if record.trashed]
    if empty_trash and not dry_run:
        pruning.purge(visit, in_trash)  # First, as pruning needs a little space itself.
    check_new(visit, copy=False)
    if not visit.is_rebuilt:
        visit.update(*(replace(record, rebuilt=False) for record in visit.all))
    ingest(visit)
    reasons, victims = visit.plan(), pruning.to_prune(visit)
    freed = {record.id: _own_bytes(visit, record) for record in victims}
    if not dry_run:
        victims = pruning.trash(visit, [replace(record, bulk=True) for record in victims])
    gone = {record.id for record in victims}
    shown = [r for r in below_top(visit, visit.all) if r.place == "present" or r.id in gone]
    checkpoints = [
        absolute(visit.tree.site, described(record, visit.policy, reasons))
        | ({"status": "pruned"} if record.id in gone else {})
        for series in by_series(shown).values()
        for record in series
    ]
    if not dry_run:
        pruning.purge(visit, victims) if empty_trash else pruning.purge_expired(visit)
    if visit.failures:
        visit.publish()
        raise visit.failures[0]
    purged = sum(record.save.size for record in in_trash + victims) if empty_trash else 0
    problems = list({problem.key: problem.message for problem in visit.problems}.values())
    return Pruned(checkpoints, sum(freed[key] for key in gone), purged, problems)


def _own_bytes(visit: Visit, record: Record) -> int:
    """Removing a file that has another hard link frees nothing."""
    paths = (visit.tree.site.root / path for path in record.save.files)
    return sum(s.st_size for path in paths if path.exists() and (s := path.stat()).st_nlink == 1)


def _at(path: Path, work: Callable[[Visit, list[Record]], T], *, follow: bool = True) -> T:
    """Do some work on the records that have had `path`, oldest first."""
    if follow or path.name in ("", ".."):
        path = Path(os.path.realpath(path))
    path = Path(os.path.realpath(path.parent)) / path.name
    # A store must not be made inside the checkpoint that holds the path.
    holders = (each.parent for each in path.parents[:_DEEPEST_MEMBER] if as_one_save(each))
    directory = next(holders, path.parent)
    if not directory.exists():
        directory = directory.parent
    opened = Opened(site_of(directory), creates=True, insists=True)
    site = opened.tree.site
    inner = str(path.relative_to(site.root))

    def find(visit: Visit) -> T:
        visit.recall(visit.tree.catalog.archived_at(visit.scope, [inner]), archived=True)
        found = [r for r in visit.all if any(within(inner, anchor) for anchor in r.save.anchors)]
        found = found or [record for record in visit.all if record.path == inner]
        if not found:
            cause = "is not a checkpoint that ckptd knows" if path.exists() else "does not exist"
            raise NoCheckpoint(
                f"{path} {cause}; `ckptd list --all {directory}` shows what is there"
            )
        return work(visit, sorted(found, key=lambda record: record.order))

    return opened.visit(site.scope_of(parent(inner)), find)


def pin(path: Path) -> str:
    def work(visit: Visit, records: list[Record]) -> str:
        kept = [record for record in records if record.place == "present" or record.is_usable]
        if not kept:
            state = "in the trash; `ckptd restore` pins it" if records[-1].trashed else "gone"
            raise NoCheckpoint(f"{path} is {state}")
        chosen = max(kept, key=lambda record: (record.place == "present", record.order))
        visit.update(chosen := replace(chosen, pinned=True))
        visit.publish()
        # An overwritten name's pinned version lives on only in its copy.
        if not chosen.save.position and not chosen.save.fault:
            with_copy(visit, chosen)
        return chosen.path

    return _at(path, work)


def unpin(path: Path) -> bool:
    """False if it was not pinned."""

    def work(visit: Visit, records: list[Record]) -> bool:
        visit.update(*(replace(record, pinned=False) for record in records))
        return any(record.pinned for record in records)

    return _at(path, work)


def restore(path: Path) -> list[str]:
    """Returns what came back."""

    def work(visit: Visit, records: list[Record]) -> list[str]:
        root = visit.tree.site.root
        if not (trashed := [record for record in records if record.trashed]) or not visit.trash:
            state = "was never pruned" if records[-1].is_there else "is no longer in the trash"
            raise NoCheckpoint(f"{path} {state}")
        record = trashed[-1]
        if taken := [anchor for anchor in record.save.anchors if os.path.lexists(root / anchor)]:
            kept = visit.trash.folder(record)
            raise CkptdError(
                f"{root / taken[0]} exists and is not overwritten; the pruned one is in {kept}"
            )
        if not (held := visit.trash.holds(record)):
            raise NoCheckpoint(f"{path} is no longer in the trash")
        pruning.bring_back(visit, record)
        for tied in [r for r in visit.all if r.trashed and r.save.anchors[0] in record.save.ties]:
            if not any(os.path.lexists(root / anchor) for anchor in tied.save.anchors):
                held += visit.trash.holds(tied)
                pruning.bring_back(visit, tied, pinned=False)
        ingest(visit)
        return [str(root / anchor) for anchor in held]

    return _at(path, work, follow=False)


class RolledBack(NamedTuple):
    trashed: list[str]
    notes: list[str]


def rollback(run: Path, to: Path | None) -> RolledBack:
    if to is None:
        opened = Opened(site_of(run), creates=True, insists=True)
        return opened.visit(_only_scope(opened), lambda visit: _roll_back(visit, None))
    if not Path(os.path.realpath(to)).is_relative_to(os.path.realpath(run)):
        raise UsageError(f"{to} is not in {run}")
    return _at(to, _roll_back)


def _only_scope(opened: Opened) -> str:
    site = opened.tree.site
    runs = {
        s
        for s in opened.scopes
        if opened.visit(s, lambda v: any(r.is_there for r in below_top(v, v.all)))
    }
    if (own := site.scope_of(site.top)) in runs or len(runs) == 1:
        return own if own in runs else min(runs)
    if not runs:
        raise NoCheckpoint(f"there is no checkpoint in {site.directory}")
    raise UsageError(
        f"{site.directory} holds several runs; name one, such as {site.root / min(runs)}"
    )


def _roll_back(visit: Visit, at_path: list[Record] | None) -> RolledBack:
    check_new(visit, copy=False)
    root, records = visit.tree.site.root, visit.all
    if at_path is None:
        records = below_top(visit, records)
        if not any(record.is_good for record in records):
            raise NoCheckpoint(f"{visit.tree.site.directory} has no good checkpoint to go back to")
        later = list(rolling.after_latest_good(records))
    else:
        target = visit.records.get(max(at_path, key=lambda r: (r.place == "present", r.order)).id)
        if (
            not target
            or target.place != "present"
            or not target.is_good
            or not target.save.position
        ):
            raise NoCheckpoint(
                f"{root / at_path[-1].path} is not a good numbered checkpoint in place"
            )
        later = rolling.after(target, records)
    free = pruning.movable(visit, [replace(r, bulk=True) for r in later if not r.pinned])
    trashed = pruning.trash(visit, free)
    if visit.failures:
        visit.publish()
        raise visit.failures[0]
    notes = [f"{root / r.path} is pinned, so it stays" for r in later if r.pinned]
    notes += [problem.message for problem in visit.problems]
    return RolledBack([str(root / r.path) for r in trashed], [*notes, *_newer_names(visit, later)])


def _newer_names(visit: Visit, later: list[Record]) -> Iterator[str]:
    """Overwritten names are never moved, though a trainer may resume from them."""
    root, runs = visit.tree.site.root, {record.save.run for record in later}
    since = min((record.save.mtime for record in later), default=float("inf"))
    for record in below_top(visit, visit.all):
        is_newer = record.save.run in runs and record.save.mtime >= since
        if (
            record.place == "present"
            and not record.save.position
            and (is_newer or not record.is_good)
        ):
            advice = "so it stays; do not resume from it"
            yield f"{root / record.path} has no position in its name, {advice}"
