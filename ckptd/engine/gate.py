"""The one gate through which anything is destroyed: saves, the trash, copies and stores."""

import os
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ckptd.discovery.scan import are_unchanged, scan, stamps_in, without
from ckptd.engine import ctimes
from ckptd.engine.restore import move_back, put_originals_back
from ckptd.engine.run import Run
from ckptd.engine.swap import Swap
from ckptd.filesystem import user_cache
from ckptd.filesystem.paths import within
from ckptd.records import Copy, Problem, Record, Trashed
from ckptd.retention.expiry import expired
from ckptd.store import handouts, swaps
from ckptd.store.removal import remove
from ckptd.store.trash import obstacle

_CACHE_SECONDS = 86400


def movable(run: Run, records: Sequence[Record]) -> list[Record]:
    """Those that can be renamed into the trash. The others are noted as problems."""
    location = run.tree.location
    if records and (refusal := run.tree.refusal_to_prune):
        run.problems.append(Problem("stuck file system", "problem", refusal))
        return []
    device = (location.store or location.root).stat().st_dev if records else 0
    free = []
    for record in records:
        causes = (obstacle(device, location.root, anchor) for anchor in record.save.anchors)
        if cause := next(filter(None, causes), None):
            path, folder = record.path, record.save.run
            message = f"{path} {cause}, so nothing like it in {folder} is pruned"
            run.problems.append(
                Problem(f"stuck {folder} {cause}", "problem", message, folder, path)
            )
        else:
            free.append(record)
    return free


def trash(
    run: Run,
    records: Sequence[Record],
    *,
    term: float = 0.0,
    rotated: Container[str] = (),
    even_if_handed_out: bool = False,
) -> list[Record]:
    """Move saves to the trash, and return those that went.

    Each one's manifest is written first, so that a kill cannot leave half of a save for good.
    """
    going = [
        replace(r, place="pruned", trashed=Trashed(run.now, "in", term, r.id in rotated))
        for r in records
    ]
    if not going:
        return []
    if not all(map(run.is_stored, records)):
        run.publish()  # Otherwise, after a kill, the saves that stay would look like new ones.
    run.put(*going)
    _move_in(run, going, even_if_handed_out)
    gone = [run.records[record.id] for record in going if run.records[record.id].trashed]
    purge(run, _earlier_twins(run, gone))
    return gone


def slim(run: Run, batch: Sequence[Swap]) -> list[Record]:
    """Move optimizer state to the trash, and return the saves that lost it.

    The intent is stored first, and the result before anything can purge the originals. After a
    kill or an error in between, `finish_moves` puts the originals back.
    """
    assert run.store
    done = []
    purge(run, [entry for swap in batch if (entry := swap.record.before_slimming)])
    run.put(*(replace(swap.record, slimmed=swap.slimmed) for swap in batch))
    run.publish(answered=None)
    for swap in batch:
        record, slimmed = swap.record, swap.slimmed
        entry = run.records[record.id].before_slimming
        assert entry
        run.trash.make_folders(entry)
        with handouts.paused(run.store.path):
            if record.path in run.handouts() or not _is_unchanged(run, record, record.save.anchors):
                run.is_overtaken = True
                run.trash.forget(entry)
                run.put(replace(record, slimmed=None))
                continue
            swaps.swap_in(run.trash, run.root, entry, swap.staged)
        swaps.restore_times(run.root, slimmed.directories)
        done.append(swap.done(run.root, keeps_copy=is_in_use(run, record.copy)))
    ctimes.keep_newest_newest(run, done)
    run.put(*done)
    run.tree.slimmed_at[run.scope] = ctimes.ctime_of(run, (r for r in run.all if r.is_there))
    run.publish(answered=None)
    return done


def is_in_use(run: Run, copy: Copy | None) -> bool:
    if not copy or not run.store:
        return False
    return copy.until > run.now or bool(handouts.asked_for(run.store.path, [copy.path]))


def clear_stage(run: Run) -> None:
    if run.store:
        remove(run.trash.stage)


def finish_moves(run: Run) -> None:
    """Complete the moves that a kill cut short. A prune that had not begun is planned anew."""
    for record in run.all if run.tree.store else ():
        entry = record.before_slimming
        if run.store and entry and entry.trashed and entry.trashed.moving:
            put_originals_back(run, record)
            record = run.records[record.id]
        if not record.trashed or not record.trashed.moving:
            continue
        if record.trashed.moving == "in" and not run.trash.anchors_of(record):
            purge(run, [record])
            run.put(replace(record, place="present", trashed=None))
        elif run.store and record.place == "pruned":
            _move_in(run, [record], True)
        elif run.store:
            move_back(run, record)


def _move_in(run: Run, records: Sequence[Record], even_if_handed_out: bool) -> None:
    """If part of a save has changed or cannot be moved, the rest of it comes back."""
    gone: list[str] = []
    for record in records:
        assert record.trashed
        pruned = replace(record, trashed=replace(record.trashed, moving=None))
        moved = run.trash.anchors_of(record)
        left = [anchor for anchor in record.save.anchors if anchor not in moved]
        with run.tolerating():
            run.trash.prepare(pruned)
            with handouts.paused(run.tree.location.store):
                is_free = even_if_handed_out or record.path not in run.handouts()
                if may_go := is_free and _is_unchanged(run, record, left):
                    run.tree.own_moves.update(dict.fromkeys(left, True))
                    run.trash.move_in(record, left)
            if may_go or moved:
                run.put(pruned)
                gone += record.save.anchors
                continue
            run.is_overtaken = True
        move_back(run, record)
    run.headers.listing = without(run.headers.listing, gone)


def _is_unchanged(run: Run, record: Record, anchors: Sequence[str]) -> bool:
    """Whether these are still what the plan was made for; a directory, entry by entry."""
    location, planned = run.tree.location, run.headers.listing
    for anchor in anchors:
        files = {path: stamp for path, stamp in record.save.files.items() if within(path, anchor)}
        if not are_unchanged(str(location.root), files):
            return False
        if anchor not in files:
            found, _ = scan(str(location.root), anchor, location.view_for(run.scope), whole=True)
            # After a kill there is no listing, and the record's own files have to do.
            is_same = all(planned.get(path) == found[path] for path in found)
            if not (is_same if planned else stamps_in(found).keys() == files.keys()):
                return False
    return True


def _earlier_twins(run: Run, gone: Sequence[Record]) -> list[Record]:
    """A repeated `rsync` brings pruned saves back each time, and the trash needs them once."""
    newest = {(r.save.anchors, r.digest): r for r in gone if r.trashed and not r.trashed.rotated}
    return [
        old
        for old in run.all
        if old.trashed
        and old.digest
        and (new := newest.get((old.save.anchors, old.digest), old)).id != old.id
        and new.trashed
        and new.trashed.term >= old.trashed.term
        and run.trash.has_twice(old, new)
    ]


def purge(run: Run, records: Sequence[Record]) -> None:
    """Delete saves from the trash, for good."""
    for record in records if run.store else ():
        _delete_from_trash(run, record)
        kept = run.records[record.slimmed_id or record.id]
        if record.slimmed_id and kept.slimmed:
            run.put(replace(kept, slimmed=replace(kept.slimmed, trashed=None)))
        else:
            run.put(replace(kept, trashed=None))


def purge_expired(run: Run) -> None:
    if run.now >= run.unloaded_trash.expires(run.policy):
        run.recall_trash()
    purge(run, list(expired(run.all, run.policy, run.now)))


def _delete_from_trash(run: Run, record: Record) -> None:
    remove(run.trash.folder(record))  # The files go first, which needs no free space.
    run.trash.forget(record)


def delete_without_writing(run: Run, record: Record) -> bool:
    """For a disk so full that not even a move to the trash works. False if the save stays.

    No lock can be made there, so the pins are read once more: the plan may have taken long.
    """
    if record.trashed:
        _delete_from_trash(run, record)
        return True
    backup = run.tree.store and run.tree.store.backup(run.scope)
    if any(each.pinned and each.path == record.path for each in backup or ()):
        return False
    if not _is_unchanged(run, record, record.save.anchors):
        return False
    for anchor in record.save.anchors:
        remove(run.root / anchor)
    return True


def sweep_copies(run: Run) -> None:
    """Delete the copies that no record has. An overwritten version goes with its copy."""
    run.put(*(replace(r, place="pruned") for r in run.all if r.place == "replaced" and not r.copy))
    if run.store:
        needed = {copy for record in run.all if (copy := run.copy_of(record))}
        for path in run.store.strays(run.scope, needed):
            with suppress(PermissionError):  # An original that another member rebuilt is theirs.
                remove_copy(run, path)


def remove_copy(run: Run, path: Path) -> None:
    """Unless its path has just been printed. No record may name it any more."""
    assert run.store
    with handouts.paused(run.store.path):
        if str(path.with_suffix(".pth").relative_to(run.store.path)) not in run.handouts():
            remove(path)


def swept_cache() -> Path:
    """The user's own folder for copies, without what nobody has asked for in a day."""
    home = user_cache.folder_anywhere("copies")
    for path in home.iterdir():
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _CACHE_SECONDS:
                remove(path)
    return home


def remove_merged_store(store: Path, *, leave_copies: bool) -> None:
    """`leave_copies` is for someone who may be about to open one by its old path."""
    if not leave_copies or not any(store.glob("copies/*/*")):
        remove(store)
        return
    for name in set(os.listdir(store)) - {"copies", ".gitignore"}:
        remove(store / name)
