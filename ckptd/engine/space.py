"""When space is short, the trainers' next saves come first."""

import time
from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from ckptd.engine import gate, prune, room
from ckptd.engine.copies import drop_copies, needs_of
from ckptd.engine.run import Run, locked_run
from ckptd.engine.tree import Tree
from ckptd.engine.update import update
from ckptd.errors import StoresNest
from ckptd.journal import say
from ckptd.records import Policy, Problem, Record
from ckptd.retention import copies
from ckptd.retention.copies import Need
from ckptd.retention.expiry import in_trash
from ckptd.store import codec
from ckptd.text import size_text

# Frees about as many bytes as it is asked to in one run, and says how many.
Step = Callable[[Run, int], int]
# A scope, the most that can be freed in it, and how.
Chance = tuple[str, int, Step]

_WAY_OUT = "ckptd removes no file that a rule keeps, so keep fewer or make room"
_LOSSES = {
    Need.HISTORY: "earlier versions that had only their copy",
    Need.IN_USE: "copies that may be in use",
    Need.BEST: "the only copy of the best checkpoint",
}


def shortage(tree: Tree) -> Problem | None:
    if not tree.store:
        return None
    totals, reserve, free = tree.ledger.totals(), room.reserve(tree), tree.store.free_space()

    def exceeds_the_quota(found: room.Quota) -> bool:
        return found.used - totals.droppable - totals.trash + totals.next_saves > found.size

    if (quota := room.quota(tree)) and exceeds_the_quota(quota):
        quota = room.quota(tree, afresh=True)
    if quota and exceeds_the_quota(quota):
        kept = size_text(quota.used - totals.droppable - totals.trash)
        message = (
            f"{quota.directory} does not fit its quota of {size_text(quota.size)}: the files that"
            f" are kept take {kept}, and the next saves {size_text(totals.next_saves)}. {_WAY_OUT}"
        )
        return Problem("disk", "disk_low", message)
    is_short = free + totals.cache < reserve.wanted
    if not is_short and time.monotonic() >= tree.full_until:
        return None
    cause = f"{size_text(free)} is free" if is_short else "a write was refused"
    if reserve.next_saves > reserve.largest:
        cause += f", and the next saves take {size_text(reserve.next_saves)}"
    else:
        cause += f", and a save takes {size_text(reserve.largest)}"
    message = f"the disk of {tree.location.directory} is nearly full: {cause}. {_WAY_OUT}"
    return Problem("disk", "disk_low", message)


def relieve(tree: Tree, *, refused: bool) -> None:
    """Free space in order of least harm, and only as much as is needed.

    After a `refused` write the free space may say nothing, as under a quota.
    """
    reserve, totals = room.reserve(tree), tree.ledger.totals()
    spare = totals.copies if tree.policy_for(tree.location.top).settings.keep_copies else 0
    if not refused and room.free_space(tree) >= max(reserve.wanted, spare):
        return
    free = room.free_space(tree, afresh=True)
    needed = reserve.wanted if refused and free >= reserve.wanted else reserve.wanted - free
    # Spare copies take at most half of the space that would otherwise be free.
    freed = _free(tree, _copies(tree, Need.SPARE), max(needed, (spare - free + 1) // 2))
    freed += _free(tree, _in_order_of_harm(tree), needed - freed)
    # These go only if a save would fail otherwise, and not for the margin.
    _free(tree, _copies(tree, Need.IN_USE, Need.BEST), reserve.next_saves - free - freed)


def _in_order_of_harm(tree: Tree) -> Iterator[Chance]:
    yield from _copies(tree, Need.LATEST, Need.BACKUP)
    yield from _trash_by_age(tree)
    yield from _copies(tree, Need.HISTORY)
    yield from ((scope, 0, _release_unscored) for scope, u in tree.usages().items() if u.waiting)
    yield from ((s, 0, _release_unmirrored) for s, u in tree.usages().items() if u.unmirrored)


def _free(tree: Tree, chances: Iterator[Chance], needed: int) -> int:
    freed = 0
    while freed < needed and (chance := next(chances, None)):
        scope, most, step = chance
        try:
            with locked_run(tree, scope, wait=False) as run:
                update(run)
                if most := step(run, needed - freed):
                    run.publish(due=run.now, unfinished=True)
        except (OSError, StoresNest):
            # A busy scope is left for the next round, and a commit may itself find no space.
            # Either way, nothing more valuable goes in its place.
            pass
        freed += most
    return freed


def _enough(records: list[Record], needed: int) -> Iterator[Record]:
    for record in sorted(records, key=lambda record: record.save.mtime):
        if needed <= 0:
            return
        needed -= record.save.size
        yield record


def _copies(tree: Tree, *needs: Need) -> Iterator[Chance]:
    for need in needs:
        sizes = {scope: u.by_need[need] for scope, u in tree.usages().items() if u.by_need}
        if need == Need.IN_USE:  # Usage does not know which paths were printed.
            sizes = {scope: u.copies_up_to(need) for scope, u in tree.usages().items()}
        for scope in sorted(filter(sizes.get, sizes), key=lambda scope: -sizes[scope]):
            yield scope, sizes[scope], partial(_drop_copies, need)


def _drop_copies(need: Need, run: Run, needed: int) -> int:
    grouped = copies.by_need(run.all, needs_of(run))
    found = [record for each, records in grouped.items() if each <= need for record in records]
    paths = {record.copy.path for record in _enough(found, needed) if record.copy}
    if freed := drop_copies(run, [r for r in found if r.copy and r.copy.path in paths]):
        what = _LOSSES.get(need, "copies that can be made again")
        say(f"space is short: dropped {what} in {run.scope} ({size_text(freed)})")
    return freed


def _trashed_at(entry: Record) -> tuple[float, float]:
    return entry.trashed.at if entry.trashed else 0.0, entry.save.mtime


def _trash_by_age(tree: Tree) -> Iterator[Chance]:
    entries = [
        (_trashed_at(entry), scope, entry.save.size)
        for scope, usage in tree.usages().items()
        if usage.trash
        for archived in [codec.typed(tree.catalog.archived_trash(scope), list[Record])]
        for entry in in_trash(tree.stored_records(scope) + archived)
    ]
    yield from ((scope, size, _purge_oldest) for _, scope, size in sorted(entries))


def _purge_oldest(run: Run, needed: int) -> int:
    run.recall_trash()
    if not (entries := [e for e in in_trash(run.all) if e.trashed and not e.trashed.moving]):
        return 0
    gate.purge(run, [oldest := min(entries, key=_trashed_at)])
    say(f"space is short: purged {oldest.path} from the trash")
    return oldest.save.size


def _release_unscored(run: Run, needed: int) -> int:
    return _release(run, needed, replace(run.policy, evaluating=False), "evaluated")


def _release_unmirrored(run: Run, needed: int) -> int:
    settings = replace(run.policy.settings, mirror=None)
    policy = replace(run.policy, settings=settings, evaluating=False)
    return _release(run, needed, policy, "mirrored")


def _release(run: Run, needed: int, policy: Policy, awaited: str) -> int:
    """Delete what stays only until it has been evaluated or mirrored."""
    victims = prune.to_prune(run, run.plan_for(run.all, policy))
    trashed = gate.trash(run, list(_enough(victims, needed)))
    gate.purge(run, trashed)
    for record in trashed:
        say(f"space is short: removed {record.path} before it was {awaited}")
    return sum(record.save.size for record in trashed)
