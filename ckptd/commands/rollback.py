"""`rollback`: trashing the saves after a good one."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ckptd.commands.access import OpenTree, modify
from ckptd.commands.inventory import below_top
from ckptd.commands.pins import at_path
from ckptd.engine.rollback import roll_back
from ckptd.engine.run import Run
from ckptd.engine.verify import verify_new
from ckptd.errors import NoCheckpoint, UsageError
from ckptd.records import Record
from ckptd.retention import rollback as rolling


class RolledBack(NamedTuple):
    trashed: list[str]
    notes: list[str]


def rollback(run_path: Path, to: Path | None) -> RolledBack:
    if to is None:
        return modify(run_path, lambda opened: opened.with_run(_only_scope(opened), _roll_back))
    if not Path(os.path.realpath(to)).is_relative_to(os.path.realpath(run_path)):
        raise UsageError(f"{to} is not in {run_path}")
    return at_path(to, _roll_back)


def _only_scope(opened: OpenTree) -> str:
    location = opened.tree.location
    runs = {
        s
        for s in opened.scopes
        if opened.with_run(s, lambda v: any(r.is_there for r in below_top(v, v.all)))
    }
    if (own := location.scope_of(location.top)) in runs or len(runs) == 1:
        return own if own in runs else min(runs)
    if not runs:
        raise NoCheckpoint(f"there is no checkpoint in {location.directory}")
    raise UsageError(
        f"{location.directory} holds several runs; name one, such as {location.root / min(runs)}"
    )


def _target(run: Run, named: list[Record]) -> Record:
    for record in (run.records.get(each.id) for each in named):
        if record and record.place == "present" and record.is_good and record.save.position:
            return record
    raise NoCheckpoint(f"{run.root / named[-1].path} is not a good numbered checkpoint in place")


def _roll_back(run: Run, named: list[Record] | None = None) -> RolledBack:
    verify_new(run, copy=False)
    target, records = _target(run, named) if named else None, below_top(run, run.all)
    if not target and not any(record.is_good for record in records):
        raise NoCheckpoint(f"{run.tree.location.directory} has no good checkpoint to go back to")
    later = rolling.after(target, run.all) if target else list(rolling.after_latest_good(records))
    trashed, notes = roll_back(run, later, target)
    run.raise_failure()
    notes += [f"{run.root / r.path} is pinned, so it stays" for r in later if r.pinned]
    notes += [problem.message for problem in run.problems]
    return RolledBack(
        [str(run.root / r.path) for r in trashed], [*notes, *_newer_names(run, later)]
    )


def _newer_names(run: Run, later: list[Record]) -> Iterator[str]:
    """Overwritten names are never moved, though a trainer may resume from them."""
    runs = {record.save.run for record in later}
    since = min((record.save.mtime for record in later), default=float("inf"))
    for record in (r for r in below_top(run, run.present) if not r.save.position):
        is_newer = record.save.run in runs and record.save.mtime >= since
        if is_newer or not record.is_good or rolling.is_undone(record, run.state.rolled_back):
            advice = "so it stays; do not resume from it"
            yield f"{run.root / record.path} has no position in its name, {advice}"
