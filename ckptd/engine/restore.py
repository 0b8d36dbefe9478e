"""The operation `restore`: move a save out of the trash, back to where the trainer wrote it."""

import os

from msgspec.structs import replace

from ckptd.engine.ctimes import keep_newest_newest, restamped
from ckptd.engine.run import Run
from ckptd.errors import CkptdError, NoCheckpoint
from ckptd.records import Record, Trashed
from ckptd.store import pin_marks, swaps


def restore(run: Run, record: Record, *, pinned: bool = True) -> None:
    """The intent is stored first, so that the next pass can finish what a kill cuts short."""
    assert record.trashed
    if closed := run.trash.closed_directory(record):
        raise CkptdError(f"{record.path} stays in the trash, as you may not write to {closed}")
    leaving = Trashed(record.trashed.at, "out")
    record = replace(record, place="present", pinned=pinned, trashed=leaving)
    if pinned and run.store:
        pin_marks.mark(run.store, run.scope, record)
    run.trash.write_manifest(record)
    run.put(record)
    run.commit()
    move_back(run, record)


def restore_if_free(run: Run, record: Record, *, pinned: bool = True) -> list[str]:
    """Returns the anchors that came back, which is none if one of its names is taken."""
    anchors = run.trash.anchors_of(record) if record.trashed else []
    if not anchors or any(os.path.lexists(run.root / path) for path in record.save.anchors):
        return []
    restore(run, record, pinned=pinned)
    return anchors


def move_back(run: Run, record: Record) -> None:
    assert record.trashed
    had_left = bool(run.trash.anchors_of(record))
    if run.trash.move_out(record):
        # A name was taken meanwhile, so the trash keeps what it could not give back.
        run.put(replace(record, place="pruned", trashed=replace(record.trashed, moving=None)))
    else:
        back = replace(record, place="present", trashed=None)
        run.put(restamped(run, back) if had_left else back)
        if back.pinned:
            run.publish(answered=None)
        run.trash.forget(back)
    if had_left or record.trashed.moving == "out":
        keep_newest_newest(run, [record])


def make_whole(run: Run, record: Record, *, pin: bool = True) -> None:
    """Undo a slimming, if there was one. The pin keeps the save whole."""
    if not record.slimmed or not record.is_slim or record.place != "present":
        return
    entry = record.before_slimming
    if not entry or not entry.trashed or run.trash.anchors_of(entry) != list(entry.save.anchors):
        state = "was slimmed, and its optimizer state is no longer in the trash"
        raise NoCheckpoint(f"{run.root / record.path} {state}")
    if taken := [
        path for path in entry.save.files if not swaps.has_its_place(run.root, entry, path)
    ]:
        state = f"has changed and is not overwritten; the original is in {run.trash.folder(entry)}"
        raise CkptdError(f"{run.root / taken[0]} {state}")
    if closed := run.trash.closed_directory(entry):
        raise CkptdError(f"{record.path} stays slimmed, as you may not write to {closed}")
    leaving = replace(record.slimmed, trashed=replace(entry.trashed, moving="out"))
    run.put(record := replace(record, pinned=record.pinned or pin, slimmed=leaving))
    run.publish(answered=None)
    put_originals_back(run, record)


def put_originals_back(run: Run, record: Record) -> None:
    """This also undoes a slimming that was cut short, which the next pass then does again."""
    entry, slimmed = record.before_slimming, record.slimmed
    assert entry and slimmed and slimmed.trashed
    if swaps.swap_back(run.trash, run.root, entry):
        # The trainer has written there meanwhile, so the trash keeps what it could not give back.
        run.put(replace(record, slimmed=replace(slimmed, trashed=Trashed(slimmed.trashed.at))))
        return
    swaps.restore_times(run.root, slimmed.directories)
    save = replace(record.save, files=record.save.files | slimmed.originals)
    copy = record.copy if record.digest == slimmed.digest else None
    whole = replace(record, save=save, digest=slimmed.digest, copy=copy, slimmed=None)
    run.trash.forget(entry)
    keep_newest_newest(run, [whole])
    run.put(restamped(run, whole))
