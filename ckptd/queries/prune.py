"""`prune`: one explained prune, or the plan for one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from ckptd.daemon import moves, pruning
from ckptd.daemon.ingest import check_new, ingest
from ckptd.daemon.looking import look_ahead
from ckptd.daemon.summary import described
from ckptd.daemon.visit import Visit
from ckptd.errors import UsageError
from ckptd.queries.answering import absolute, site_of
from ckptd.queries.listing import below_top
from ckptd.queries.opening import Opened
from ckptd.records import Record, by_series
from ckptd.settings import Settings
from ckptd.store import codec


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
    return list(
        opened.each(lambda visit: _prune(visit, dry_run, empty_trash, rules.get("trash_for", 0.0)))
    )


def _prune(visit: Visit, dry_run: bool, empty_trash: bool, term: float) -> Pruned:
    in_trash = [record for record in below_top(visit, visit.all) if record.trashed]
    if empty_trash and not dry_run:
        moves.purge(visit, in_trash)  # First, as pruning needs a little space itself.
    check_new(visit, copy=False)
    if not visit.is_rebuilt:
        visit.update(*(replace(record, rebuilt=False) for record in visit.all))
    ingest(visit)
    reasons, victims = visit.plan(), pruning.to_prune(visit)
    freed = {record.id: _own_bytes(visit, record) for record in victims}
    if not dry_run:
        victims = moves.trash(visit, [replace(record, bulk=True) for record in victims], term)
    gone = {record.id for record in victims}
    shown = [r for r in below_top(visit, visit.all) if r.place == "present" or r.id in gone]
    checkpoints = [
        absolute(visit.tree.site, described(record, visit.policy, reasons))
        | ({"status": "pruned"} if record.id in gone else {})
        for series in by_series(shown).values()
        for record in series
    ]
    if not dry_run:
        moves.purge(visit, victims) if empty_trash else moves.purge_expired(visit)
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
