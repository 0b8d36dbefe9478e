"""The operation `slim`: take the optimizer state out of older saves, through the gate."""

import time
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ckptd.engine import ctimes, gate, room
from ckptd.engine.run import Run, locked_run
from ckptd.engine.swap import Swap
from ckptd.engine.tree import Tree
from ckptd.engine.update import update
from ckptd.engine.verdicts import request_now
from ckptd.errors import StoresNest, WorkerError
from ckptd.filesystem.paths import parent, within
from ckptd.findings import Slimming
from ckptd.journal import say
from ckptd.records import Record, Slimmed, Trashed, by_series
from ckptd.retention import slimming
from ckptd.retention.origin import rotated_out
from ckptd.store import swaps
from ckptd.text import size_text

# Saves are slimmed in batches of about this long, between which others get their turn.
_BATCH_SECONDS = 2.0


def to_slim(run: Run) -> list[Record]:
    """The saves that lose their optimizer state and can, oldest first."""
    found = list(slimming.to_slim(run.all, run.policy.settings, run.plan()))
    if run.is_unlisted or not found:
        return []
    location, handouts = run.tree.location, run.handouts()
    newest = {key: series[-1] for key, series in by_series(run.present).items()}
    free = []
    for record in (r for r in found if not r.unslimmable and r.path not in handouts):
        if not within(record.save.anchors[0], location.top):
            continue
        members = _with_optimizer(run, record)
        touched = (*_directories(record, members), *newest[record.series_key].save.anchors)
        if cause := swaps.obstacle(location.root, members, touched):
            run.problems.append(slimming.stays_whole(record, cause))
        else:
            free.append(record)
    return gate.movable(run, free)


def _with_optimizer(run: Run, record: Record) -> list[str]:
    outlines = run.headers.outlines
    return [path for path in record.save.files if path in outlines and outlines[path].optimizer]


def _directories(record: Record, members: list[str]) -> set[str]:
    folders = set(map(parent, members))
    return {path for path in folders if any(within(path, each) for each in record.save.anchors)}


def estimate(run: Run, record: Record, destination: Path | None = None) -> Slimming | None:
    """What slimming a save comes to, or None if it stays whole. Only `destination` is written."""
    request = replace(request_now(run, record), destination=destination and str(destination))
    try:
        found = run.tree.reader.slim(request, record.save.size)
    except WorkerError as error:
        found = Slimming(problem=f"reading it failed: {error}")
    if found.problem and found.lasting:
        run.put(replace(record, unslimmable=found.problem))
    run.is_overtaken |= not found.lasting
    return None if found.problem else found


def slim(run: Run, *, term: float = 0.0, by_hand: bool = False, frees: bool = True) -> list[Record]:
    """Slim one batch, and return those that were. `run.has_more` says whether another is due.

    `frees` says that the originals are purged soon if space is short.
    """
    run.has_more = False
    if not (records := to_slim(run)):
        return []
    gate.clear_stage(run)  # Of what a kill may have left.
    try:
        batch = dict(_staged(run, records, frees))
        if not batch:
            return []
        # Writing may have taken long, and the whole saves that follow these must still be there.
        if not run.is_as_planned():
            update(run)
            batch = {record.id: batch[record.id] for record in to_slim(run) if record.id in batch}
        rotated = () if by_hand else {r.id for r in rotated_out(run.all, run.state.changed_by_hand)}
        done = gate.slim(run, list(_swaps(run, batch, term, rotated)))
    except OSError:
        with suppress(OSError):  # Else the next pass does it.
            gate.finish_moves(run)
            run.publish(answered=None)
        raise
    finally:
        gate.clear_stage(run)
    update(run)
    for record in () if by_hand else done:
        say(f"slimmed {record.path} to {size_text(record.save.size)}, original in the trash")
    return done


def _staged(run: Run, records: list[Record], frees: bool) -> Iterator[tuple[str, Slimming]]:
    """Until the trash expires the new files only take more space, so a short disk ends a batch."""
    deadline, has_begun = time.monotonic() + _BATCH_SECONDS, False
    for record in records:
        free, reserve = room.free_space(run.tree, afresh=has_begun), room.reserve(run.tree)
        is_short = free - record.save.size < reserve.wanted
        if has_begun and (is_short or time.monotonic() > deadline):
            run.has_more = True
            return
        if is_short:
            if not (found := estimate(run, record)):
                continue
            # Where the next saves do not fit as it is, slimming can only help them.
            kept = 0 if frees and free < reserve.next_saves else reserve.next_saves
            if found.written and _physical(run, free) - found.written < kept:
                run.problems.append(slimming.stays_whole(record, "there is no room to rewrite it"))
                continue
        with run.tolerating():
            if found := _written(run, record):
                has_begun = True
                yield record.id, found
        if run.failures:
            return


def _physical(run: Run, free: int) -> int:
    """A quota that is already exceeded is evidently not enforced, and slimming is the way back."""
    assert run.tree.store
    return free if free >= 0 else run.tree.store.free_space()


def _paths(run: Run, record: Record) -> dict[str, str]:
    """Each member's path, by its name in a request."""
    return dict(zip(request_now(run, record).files, record.save.files, strict=True))


def _written(run: Run, record: Record) -> Slimming | None:
    assert run.store
    stage, paths = run.trash.stage / record.id, _paths(run, record)
    for folder in {parent(name) for name in paths}:
        run.store.made(stage / folder)
    if not (found := estimate(run, record, stage)):
        return None
    for name in found.rewritten:
        if cause := swaps.make_alike(stage / name, run.root / paths[name]):
            run.put(replace(record, unslimmable=cause))
            return None
    return found


def _swaps(
    run: Run, batch: dict[str, Slimming], term: float, rotated: Container[str]
) -> Iterator[Swap]:
    outlines = run.headers.outlines
    for key, found in batch.items():
        record = run.records[key]
        paths = _paths(run, record)
        members = [paths[name] for name in (*found.removed, *found.rewritten)]
        slimmed = Slimmed(
            originals={path: record.save.files[path] for path in members},
            removed={paths[name]: outlines[paths[name]] for name in found.removed},
            digests={path: digest for path in members if (digest := outlines[path].digest)},
            directories={p: run.headers.listing[p].changed for p in _directories(record, members)},
            digest=record.digest,
            trashed=Trashed(run.now, "in", term, key in rotated),
        )
        staged = {paths[name]: run.trash.stage / key / name for name in found.rewritten}
        yield Swap(record, slimmed, staged, found.digest)


def keep_newest_run_newest(tree: Tree) -> None:
    """For trainers that resume from the newest ctime among all runs, as Ultralytics does."""
    if not (slimmed := dict(tree.slimmed_at)):
        return
    usages = tree.ledger.by_scope()
    newest = max(usages, key=lambda scope: usages[scope].saved)
    if others := [ctime for scope, ctime in slimmed.items() if scope != newest]:
        with suppress(StoresNest), locked_run(tree, newest) as run:
            update(run)
            ctimes.renew_newest(run, run.all, max(others))
            update(run)
            run.publish()
    for scope in (scope for scope in slimmed if tree.slimmed_at[scope] == slimmed[scope]):
        del tree.slimmed_at[scope]
