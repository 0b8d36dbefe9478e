"""Carrying out the plan: into the trash, out of it again, and out of existence."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from ckptd.daemon.ingest import ingest
from ckptd.daemon.visit import Visit
from ckptd.discovery.scan import CTIME, stamp_of, without
from ckptd.paths import within
from ckptd.records import Problem, Record, Trashed
from ckptd.retention.aging import expired
from ckptd.retention.plan import doomed, is_past_the_rules
from ckptd.store import codec
from ckptd.store.trash import obstacle

# Some file systems keep times in whole seconds.
_COARSEST_TICK = 2.5


def to_prune(visit: Visit, *, holds: bool = True) -> list[Record]:
    """The trainer's saves that nothing keeps and that can be renamed, oldest first."""
    if visit.is_blind or not visit.policy.settings.prunes:
        return []
    top = visit.tree.site.top
    found = [
        record
        for record in doomed(visit.all, visit.plan(holds=holds))
        if record.place == "present" and all(within(anchor, top) for anchor in record.save.anchors)
    ]
    return movable(visit, sorted(found, key=lambda record: (record.series_key, record.order)))


def movable(visit: Visit, records: Sequence[Record]) -> list[Record]:
    site = visit.tree.site
    device = (site.store or site.root).stat().st_dev if records else 0
    free = []
    for record in records:
        causes = (obstacle(device, site.root, anchor) for anchor in record.save.anchors)
        if cause := next(filter(None, causes), None):
            visit.update(replace(record, bulk=True))
            run = record.save.run
            message = f"{record.path} {cause}, so nothing like it in {run} is pruned"
            visit.problems.append(
                Problem(f"stuck {run} {cause}", "problem", message, run, record.path)
            )
        else:
            free.append(record)
    return free


def prune(visit: Visit) -> list[Record]:
    """The daemon's prune. Returns what went to the trash."""
    _mark_bulk(visit)
    if not (victims := to_prune(visit)):
        return []
    # Reading may have taken long, and the saves that fill the rules must still be there.
    if visit.tree.site.key(visit.scope, visit.tree.site.scan(visit.scope)) != visit.key:
        ingest(visit)
        victims = to_prune(visit)
    return trash(visit, victims)


def _mark_bulk(visit: Visit) -> None:
    """Mark what stays in the trash for the whole term, since no new save is what displaces it.

    That is what a first sight or changed settings take, even if only once it has been checked
    and scored, and what the rules had let go of while something else held it.
    """
    policy = visit.policy
    settings = f"{codec.plain(policy.settings)} {policy.holds} {policy.evaluator}"
    in_use = {repr(r.series_key) for r in visit.all if r.ordinal and r.is_there and not r.retired}
    new = {key for key in in_use if visit.state.rules.get(key) != settings}
    visit.state.rules = dict.fromkeys(in_use, settings)
    if not policy.settings.prunes:
        return
    if new:
        checked = [replace(r, status="ok") if r.status == "unchecked" else r for r in visit.all]
        reasons = visit.plan(holds=False, records=checked)
        found = (r for r in visit.all if repr(r.series_key) in new and r.place == "present")
        visit.update(
            *(replace(r, bulk=True) for r in found if not r.bulk and is_past_the_rules(r, reasons))
        )
    reasons = visit.plan()
    held = [r for r in visit.all if r.place == "present" and not r.bulk and r.id in reasons]
    visit.update(*(replace(r, bulk=True) for r in held if is_past_the_rules(r, reasons)))


def trash(visit: Visit, records: Sequence[Record]) -> list[Record]:
    """The intent is committed first, so that a kill cannot leave half of a save for good."""
    if not records:
        return []
    visit.update(*(replace(r, place="pruned", trashed=Trashed(visit.now, "in")) for r in records))
    visit.publish(answered=None)
    _move(visit)
    return [visit.records[record.id] for record in records if visit.records[record.id].trashed]


def finish_moves(visit: Visit) -> None:
    """Complete the moves that a kill cut short. A prune that had not begun is planned anew."""
    for record in visit.all:
        if (
            record.trashed
            and record.trashed.moving == "in"
            and visit.trash
            and not visit.trash.holds(record)
        ):
            purge(visit, [record])
            visit.update(replace(record, place="present", trashed=None))
    _move(visit)


def _move(visit: Visit) -> None:
    moving = [r for r in visit.all if r.trashed and r.trashed.moving]
    if not moving or not visit.store:
        return
    came_back = [r for r in moving if (_move_in if r.place == "pruned" else _move_out)(visit, r)]
    gone = [r for r in moving if visit.records[r.id].place == "pruned"]
    visit.look.listing = without(visit.look.listing, [a for r in gone for a in r.save.anchors])
    for run in {record.save.run for record in came_back}:
        _keep_newest_newest(visit, run)


def _move_in(visit: Visit, record: Record) -> bool:
    """True if files had to come back, because the rest of their save could not follow."""
    assert visit.trash and record.trashed
    pruned = replace(record, trashed=Trashed(record.trashed.at))
    try:
        if visit.trash.move_in(pruned) or visit.trash.holds(record):
            visit.update(pruned)
            return False
    except OSError as error:
        visit.note(error)
    returned = bool(visit.trash.holds(record))
    _move_out(visit, record)
    return returned


def _move_out(visit: Visit, record: Record) -> bool:
    assert visit.trash and record.trashed
    held = visit.trash.holds(record)
    if visit.trash.move_out(record):
        # A name was taken meanwhile, so the trash keeps what it could not give back.
        visit.update(replace(record, place="pruned", trashed=Trashed(record.trashed.at)))
        return True
    record = replace(record, place="present", trashed=None)
    visit.update(_restamped(visit, record) if held else record)
    if record.pinned and visit.store:
        visit.publish(answered=None)
    visit.trash.purge(record)
    return True


def _restamped(visit: Visit, record: Record) -> Record:
    """Take note of ctimes that ckptd itself changed, so that the files are not read again."""
    files = dict(record.save.files)
    for path, before in files.items():
        with suppress(OSError):
            after = stamp_of(os.lstat(visit.tree.site.root / path))
            files[path] = after if after[:3] == before[:3] else before
    return replace(record, save=replace(record.save, files=files))


def _keep_newest_newest(visit: Visit, run: str) -> None:
    """The one touch that ckptd allows itself, for trainers that resume from the newest ctime."""
    present = [r for r in visit.all if r.place == "present" and r.save.run == run]
    root = visit.tree.site.root

    def ctime(record: Record) -> int:
        with suppress(OSError):
            return max(os.lstat(root / anchor).st_ctime_ns for anchor in record.save.anchors)
        return max(stamp[CTIME] for stamp in record.save.files.values())

    if len(present) < 2:
        return
    newest = max(present, key=lambda record: (record.save.mtime, record.order))
    to_beat = max(ctime(record) for record in present if record is not newest)
    deadline = time.monotonic() + _COARSEST_TICK
    while ctime(newest) <= to_beat and time.monotonic() < deadline:
        with suppress(OSError):
            for path in (root / anchor for anchor in newest.save.anchors):
                path.chmod(path.stat().st_mode)
        time.sleep(0.005)
    visit.update(_restamped(visit, newest))


def bring_back(visit: Visit, record: Record, *, pinned: bool = True) -> None:
    """Restore a save from the trash."""
    assert visit.trash and record.trashed
    leaving = Trashed(record.trashed.at, "out")
    record = replace(record, place="present", pinned=pinned, bulk=False, trashed=leaving)
    visit.trash.write_manifest(record)
    visit.update(record)
    visit.commit()
    finish_moves(visit)


def purge(visit: Visit, records: Sequence[Record]) -> None:
    for record in records if visit.store and visit.trash else ():
        assert visit.trash
        visit.trash.purge(record)
        visit.update(replace(record, trashed=None))


def purge_expired(visit: Visit) -> None:
    purge(visit, list(expired(visit.all, visit.policy, visit.now)))
