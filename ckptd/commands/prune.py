"""`prune`: one explained prune, or the plan for one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ckptd.commands.access import OpenTree
from ckptd.commands.inventory import below_top
from ckptd.commands.runs import KeepRuns, losers_in
from ckptd.commands.stored_answer import absolute, location_of
from ckptd.config.settings import Settings
from ckptd.engine import gate
from ckptd.engine.answers import described
from ckptd.engine.copies import drop_by_hand
from ckptd.engine.headers import record_pointers
from ckptd.engine.losers import saves_of_losers
from ckptd.engine.prune import to_prune_by_hand
from ckptd.engine.run import Run
from ckptd.engine.slimming import estimate, slim, to_slim
from ckptd.errors import StoreError, UsageError
from ckptd.filesystem.durable import is_disk_full
from ckptd.records import Record, by_series
from ckptd.retention import copies
from ckptd.retention.best import unranked
from ckptd.retention.expiry import expired, in_trash
from ckptd.retention.reasons import Plan
from ckptd.retention.slimming import unslimmable
from ckptd.store import codec
from ckptd.sweeps.summaries import Summary
from ckptd.text import cause

# Enough for the catalog and the manifests of a first prune.
_ROOM = 512 << 10


class Pruned(NamedTuple):
    """`checkpoints` are as `--json` shows them.

    `now` and `later` are the bytes freed by kind: at once, and when the trash expires.
    """

    checkpoints: list[dict[str, Any]]
    now: Counter[str]
    later: Counter[str]
    slimmed: int = 0
    problems: Sequence[str] = ()


def prune(
    directory: Path,
    rules: Mapping[str, Any],
    *,
    dry_run: bool,
    empty_trash: bool,
    keep_runs: KeepRuns | None = None,
) -> list[Pruned]:
    """One prune under `rules` alone, of the tree as `watch` last read it."""
    if keep_runs and (empty_trash or rules.get("trash_for") == 0):
        option = "--empty-trash" if empty_trash else "--trash-for 0"
        raise UsageError(
            f"--keep-runs and {option} cannot both be given, as that could not be undone;"
            " nothing was changed"
        )
    if not (prunes := Settings(**rules).changes_files or keep_runs) and not empty_trash:
        raise UsageError("prune needs a keep rule, such as --keep-last 3; nothing was changed")
    stored, term = codec.as_stored(dict(rules)), rules.get("trash_for", 0.0)
    parts = list(_make_room(directory, stored)) if empty_trash and not dry_run else []
    try:
        opened = _opened(directory, stored, writes=not dry_run)
        if prunes and (refusal := opened.tree.refusal_to_prune):
            raise StoreError(refusal)
        losers = losers_in(opened, keep_runs) if keep_runs else {}
        return parts + list(
            opened.each(lambda run: _prune(run, losers, dry_run, empty_trash, term))
        )
    except (OSError, StoreError) as error:
        if is_disk_full(error) and not empty_trash:
            advice = "with --empty-trash, pruning needs no free space, and cannot be undone"
            raise StoreError(f"{cause(error)}; {advice}") from None
        raise


def _opened(directory: Path, rules: dict[str, Any], *, writes: bool) -> OpenTree:
    location = location_of(directory)._replace(rules=rules)
    opened = OpenTree(location, "modify" if writes else "read")
    if (tree := opened.tree).location.top != ".":
        # A pointer to this run may lie anywhere in the tree.
        stale = [scope for scope, key, known in tree.survey(".") if known.answered != key]
        record_pointers(tree, stale, always=True)
    return opened


def _make_room(directory: Path, rules: dict[str, Any]) -> Iterator[Pruned]:
    """On a full disk even a move to the trash fails, so the first few are deleted in place."""
    if _has_room(directory):
        return
    runs = list(_opened(directory, rules, writes=False).each(lambda run: run))
    trashed = ((run, entry) for run in runs for entry in _trash_of(run))
    for run, record in chain(trashed, ((v, r) for v in runs for r in to_prune_by_hand(v))):
        freed = Counter({"trash" if record.trashed else "checkpoints": _own_bytes(run, record)})
        shown = [] if record.trashed else [_shown(run, record, {}, is_pruned=True)]
        if gate.delete_without_writing(run, record):
            yield Pruned(shown, freed, Counter())
        if _has_room(directory):
            return


def _has_room(directory: Path) -> bool:
    try:
        if store := OpenTree(location_of(directory), "modify").tree.writable:
            store.try_writing(_ROOM)
    except (OSError, StoreError) as error:
        if not is_disk_full(error):
            raise
        return False
    return True


def _shown(run: Run, record: Record, reasons: Plan, *, is_pruned: bool) -> dict[str, Any]:
    shown = absolute(run.tree.location, described(record, run.policy, reasons))
    return shown | {"status": "pruned"} if is_pruned else shown


def _prune(
    run: Run, losers: Mapping[str, Summary], dry_run: bool, empty_trash: bool, term: float
) -> Pruned:
    now, later = _clear_trash(run, empty_trash)  # First, as pruning needs a little space itself.
    copies_before = copies.size_of(run.all)
    victims, reasons = to_prune_by_hand(run), run.plan()
    lost = {record.id: record for record in saves_of_losers(run, losers)}
    victims = [record for record in victims if record.id not in lost] + list(lost.values())
    reasons = {key: found for key, found in reasons.items() if key not in lost}
    in_question = by_series(below_top(run, run.all)).values()
    run.problems += filter(None, (unranked(each, run.policy, reasons) for each in in_question))
    freed = {record.id: _own_bytes(run, record) for record in victims}
    if lost:  # A tree that is watched with no trash gets one for this.
        term = run.policy.settings.trash_for or Settings().trash_for
    if not dry_run:
        victims = gate.trash(run, victims, term=term)
    gone = {record.id for record in victims}
    is_final = empty_trash or not (term or run.policy.settings.trash_for)
    if is_final:
        gate.purge(run, victims)
    slimmed = _would_slim(run, gone) if dry_run else _slim(run, term, is_final)
    (now if is_final else later).update(
        {"checkpoints": sum(freed[key] for key in gone), "optimizer state": sum(slimmed.values())}
    )
    drop_by_hand(run, gone | slimmed.keys(), everything=empty_trash)
    now["copies"] = copies_before - copies.size_of(run.all)
    run.raise_failure()

    shown = [r for r in below_top(run, run.all) if r.place == "present" or r.id in gone]
    checkpoints = [
        _shown(run, record, reasons, is_pruned=record.id in gone)
        | ({"slimmed": True} if record.id in slimmed else {})
        for series in by_series(shown).values()
        for record in series
    ]
    run.problems += filter(None, (unslimmable(s, run.policy) for s in by_series(shown).values()))
    problems = list({problem.key: problem.message for problem in run.problems}.values())
    return Pruned(checkpoints, now, later, len(slimmed), problems)


def _trash_of(run: Run) -> list[Record]:
    """Without originals whose exchange was cut short, since they have to go back."""
    entries = below_top(run, in_trash(run.all))
    return [e for e in entries if not (e.slimmed_id and e.trashed and e.trashed.moving)]


def _clear_trash(run: Run, empty_trash: bool) -> tuple[Counter[str], Counter[str]]:
    """The bytes that leave the trash now, and those that stay. A dry run purges nothing."""
    entries = _trash_of(run)
    going = entries if empty_trash else below_top(run, list(expired(run.all, run.policy, run.now)))
    now, whole = (sum(_own_bytes(run, entry) for entry in each) for each in (going, entries))
    gate.purge(run, going)
    return Counter(trash=now), Counter(trash=whole - now)


def _would_slim(run: Run, gone: set[str]) -> dict[str, int]:
    found = ((r.id, estimate(run, r)) for r in to_slim(run) if r.id not in gone)
    return {key: each.freed for key, each in found if each}


def _slim(run: Run, term: float, is_final: bool) -> dict[str, int]:
    """By id, the bytes that each save has lost."""
    before = dict(run.records)
    freed: dict[str, int] = {}
    while True:
        done = slim(run, term=term, by_hand=True, frees=is_final)
        freed |= {r.id: before.get(r.id, r).save.size - r.save.size for r in done}
        if is_final:
            gate.purge(run, in_trash(done))
        if not (done and run.has_more):
            return freed


def _own_bytes(run: Run, record: Record) -> int:
    """Removing a file that has another hard link frees nothing."""
    if record.trashed:
        paths = [run.trash.path_of(record, path) for path in record.save.files]
    else:
        paths = [run.root / path for path in record.save.files]
    return sum(s.st_size for path in paths if path.exists() and (s := path.stat()).st_nlink == 1)
