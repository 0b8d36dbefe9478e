"""Making a run's normalized copies, and dropping those that are no longer needed."""

import errno
import os
import shutil
from collections.abc import Container, Sequence
from pathlib import Path

from msgspec.structs import replace

from ckptd.discovery.reconcile import with_verdict
from ckptd.engine import gate
from ckptd.engine.room import room_for
from ckptd.engine.run import Run
from ckptd.engine.tree import Tree
from ckptd.engine.verdicts import copy_at, verified
from ckptd.errors import CkptdError, NoCheckpoint
from ckptd.filesystem import durable, user_cache
from ckptd.filesystem.paths import basename, common_parent, relative, within
from ckptd.findings import Verdict
from ckptd.records import Record
from ckptd.retention import copies
from ckptd.retention.copies import Need
from ckptd.retention.plan import doomed
from ckptd.store import handouts, privacy
from ckptd.store.store import Store

_FOLLOWED_SECONDS = 1200.0
_ROOMY = 10  # Saves that fit.


def copied(run: Run, record: Record) -> Record:
    """The record, verified and with a copy if it is healthy. Every copy is made here.

    The copy goes to the store, or to the user's cache if the store may not be written. Raises
    OSError if that fails.
    """
    if not record.copy:
        record = _sharing_a_twins_copy(run, record)
    if record.copy:
        return record if record.status == "ok" else verified(run, record)
    if not (store := run.store):
        path = gate.swept_cache() / f"{record.id}-{run.tree.location.policy_key(run.scope)}.pth"
        if not path.exists():
            return verified(run, record, path)
        path.touch()
        return replace(record, status="ok", copy=copy_at(run, path))
    store.made((path := store.copy_path(run.scope, record)).parent)
    mode = privacy.audience(store.root, record.save.files, store.path.stat().st_gid) & store.mode
    record = verified(run, record, path, mode)
    # A format without checksums in its headers shows a twin only once it has been read.
    return _sharing_a_twins_copy(run, record) if record.copy else record


def _sharing_a_twins_copy(run: Run, record: Record) -> Record:
    """A twin has the same content, as `last.pth` and the newest numbered file often have."""
    if not run.store or not (digest := record.digest or record.save.digest):
        return record
    for twin in run.records.values():
        same_position = twin.content[1:] == record.content[1:] or not record.save.position
        is_twin = twin.id != record.id and twin.digest == digest and same_position
        if is_twin and twin.copy and not twin.copy.temporary and twin.status == "ok":
            record = replace(record, copy=replace(twin.copy, until=0.0, lent=False))
            # A hard link needs no reading. Any other twin could be damaged on its own.
            if list(twin.save.files.values()) != list(record.save.files.values()):
                return record
            known = Verdict(status="ok", digest=digest, norm=twin.norm, warnings=twin.warnings)
            return with_verdict(record, replace(known, nonfinite=twin.nonfinite), run.now)
    return record


def copied_if_possible(run: Run, record: Record, need: Need | None) -> Record:
    """With no need or no room for a copy it is only verified, so a full disk delays no verdict."""
    if need is not None:
        record = _sharing_a_twins_copy(run, record)
        with run.tolerating(), room_for(run.tree, record.save.size, need) as has_room:
            if has_room or record.copy:
                return copied(run, record)
    return record if record.status == "ok" else verified(run, record)


def lent(run: Run, record: Record) -> Record:
    """The record with a copy for the evaluator, if there is room. It stays until it is scored."""
    if record.copy:
        return replace(record, copy=replace(record.copy, lent=True))
    with room_for(run.tree, record.save.size, Need.IN_USE) as has_room:
        record = copied(run, record) if has_room else record
    return replace(record, copy=record.copy and replace(record.copy, lent=True, temporary=True))


def take_back(run: Run, record: Record, *, is_in_place: bool) -> None:
    """After an evaluation. A backlog's copies would pile up if they waited for the next pass."""
    if not (copy := record.copy) or not (path := run.copy_of(record)):
        return
    if copy.temporary and is_in_place and not gate.is_in_use(run, copy):
        run.put(replace(record, copy=None))
        gate.remove_copy(run, path)
    else:
        run.put(replace(record, copy=replace(copy, lent=False, temporary=False)))


def note_follower(run: Run) -> None:
    """Someone reads every save, so each gets its copy and keeps it for a minute."""
    if run.state.followed_until < run.now + _FOLLOWED_SECONDS / 2:
        run.state.followed_until = run.now + _FOLLOWED_SECONDS


def copy_on_demand(run: Run, record: Record) -> Record:
    """For someone who has asked for its path."""
    if (copy := run.copy_of(record)) and not os.access(copy, os.R_OK):
        record = replace(record, copy=None)
    if run.store and not record.copy and not record.pinned:
        _refuse_if_better_elsewhere(run.tree, run.store, record.save.size)
    record = copied(run, record)
    if record.copy:
        record = replace(record, copy=replace(record.copy, until=run.now + copies.LINGER))
    run.put(record)
    if run.store:
        thin_copies(run)
    return run.records[record.id]


def _refuse_if_better_elsewhere(tree: Tree, store: Store, size: int) -> None:
    """Rather than take the trainers' space, a query starts over with the user's cache."""
    with room_for(tree, size, Need.IN_USE) as has_room:
        if has_room:
            return
    cache = user_cache.folder_anywhere("copies")
    is_apart = cache.stat().st_dev != store.path.stat().st_dev
    if is_apart and shutil.disk_usage(cache).free > _ROOMY * size:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(store.path))


def needs_of(run: Run) -> dict[str, Need]:
    """This also begins the last minute of each copy that was printed and is the answer no more."""
    store, paths = run.tree.location.store, {r.copy.path for r in run.all if r.copy}
    asked = handouts.asked_for(store, paths) if store else set()
    for record in copies.superseded(run.all, run.plan(), run.now, asked):
        run.put(record)
        if run.store and record.copy:
            handouts.forget_questions(run.store.path, record.copy.path)
    return copies.needs(run.all, run.policy, run.plan(), run.now, asked)


def make_copies(run: Run) -> bool:
    """Copy what lacks its copy, such as an old checkpoint that proved best. True if all has one."""
    needs = copies.needs(run.all, run.policy, run.plan(), run.now)
    lacking = [record for record in run.present if record.id in needs and not record.copy]
    for record in sorted(lacking, key=lambda r: (needs[r.id], r.save.mtime), reverse=True):
        if not run.failures:
            run.put(copied_if_possible(run, record, min(needs[record.id], Need.BACKUP)))
    return all(run.records[record.id].copy for record in lacking)


def thin_copies(run: Run) -> None:
    run.put(
        *(replace(r, place="pruned") for r in doomed(run.all, run.plan()) if r.place == "replaced")
    )
    needs = needs_of(run) if any(record.copy for record in run.all) else {}
    drop_copies(run, [record for record in run.all if record.copy and record.id not in needs])


def drop_by_hand(run: Run, changed: Container[str], *, everything: bool) -> None:
    """The copies of saves that `prune` has `changed`, or `everything` that is only a cache.

    An overwritten name's history is left to `watch`, whose rules it was kept by.
    """
    needs = needs_of(run)
    if everything and "keep_copies" in (run.tree.location.rules or ()):
        needs = copies.needs(run.all, run.policy, run.plan(), run.now)  # Printed ones go too.
    found = [r for r in run.all if r.id in changed and needs.get(r.id, 0) < Need.IN_USE]
    if everything:
        found += [r for r in run.all if r.place in ("present", "pruned") and r.id not in needs]
        found += copies.left_behind(run.all)
    top, printed = run.tree.location.top, run.handouts()
    found = [r for r in found if r.copy and r.copy.path not in printed and within(r.path, top)]
    drop_copies(run, found)


def drop_copies(run: Run, records: Sequence[Record]) -> int:
    """Returns the bytes that no twin still uses."""
    before = copies.size_of(run.all)
    run.put(*(replace(run.records[record.id], copy=None) for record in records))
    gate.sweep_copies(run)
    return before - copies.size_of(run.all)


def rebuilt_original(run: Run, record: Record) -> Path | None:
    """The trainer's own format, made again from the copy of a save that was overwritten."""
    if not (copy := run.copy_of(record)):
        return None
    save = record.save
    several = len(save.files) > 1 and save.original in save.files
    name = "files" if several else basename(save.original)
    path = Store.rebuilt_original(copy if run.store else gate.swept_cache() / copy.name, name)
    if not path.exists():
        from ckptd.conversion.jobs import rebuild_original  # Late, like the jobs of a Reader.

        durable.make_directory(path.parent, 0o700)
        try:
            rebuild_original(str(copy), str(path))
        except CkptdError as error:
            state = "has been overwritten" if record.place == "replaced" else "is gone"
            raise NoCheckpoint(f"{record.path} {state}, and {error}") from None
    return path / relative(save.original, common_parent(save.anchors)) if several else path
