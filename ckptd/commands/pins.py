"""The commands that name a checkpoint by where the trainer wrote it: pin, unpin and restore."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from logging import WARNING
from pathlib import Path
from typing import TypeVar

from ckptd.commands.access import OpenTree, as_one_save, modify
from ckptd.engine import pins
from ckptd.engine.restore import make_whole, restore_if_free
from ckptd.engine.run import Run
from ckptd.engine.update import update
from ckptd.errors import CkptdError, NoCheckpoint
from ckptd.filesystem.paths import parent, within
from ckptd.journal import say
from ckptd.records import Record
from ckptd.store.location import locate

T = TypeVar("T")
_DEEPEST_MEMBER = 4


def at_path(path: Path, work: Callable[[Run, list[Record]], T], *, follow: bool = True) -> T:
    """Do some work on the records that have had `path`, oldest first."""
    if follow or path.name in ("", ".."):
        path = Path(os.path.realpath(path))
    path = Path(os.path.realpath(path.parent)) / path.name
    # A store must not be made inside the checkpoint that holds the path.
    holders = (each.parent for each in path.parents[:_DEEPEST_MEMBER] if as_one_save(each))
    directory = next(holders, path.parent)
    if not directory.exists():
        directory = directory.parent

    def find(inner: str, run: Run) -> T:
        run.recall(run.tree.catalog.archived_at(run.scope, [inner]), archived=True)
        found = [r for r in run.all if any(within(inner, anchor) for anchor in r.save.anchors)]
        found += [r for r in run.all if r.slimmed and inner in r.slimmed.removed and r not in found]
        found = found or [record for record in run.all if record.path == inner]
        if not found:
            cause = "is not a checkpoint that ckptd knows" if path.exists() else "does not exist"
            raise NoCheckpoint(
                f"{path} {cause}; `ckptd list --all {directory}` shows what is there"
            )
        return work(run, sorted(found, key=lambda record: record.order))

    def in_its_scope(opened: OpenTree) -> T:
        location = opened.tree.location
        inner = str(path.relative_to(location.root))
        return opened.with_run(location.scope_of(parent(inner)), partial(find, inner))

    return modify(directory, in_its_scope)


def pin(path: Path) -> str:
    def work(run: Run, records: list[Record]) -> str:
        kept = [record for record in records if record.place == "present" or record.is_usable]
        if not kept:
            state = "in the trash; `ckptd restore` pins it" if records[-1].trashed else "gone"
            raise NoCheckpoint(f"{path} is {state}")
        chosen = max(kept, key=lambda record: (record.place == "present", record.order))
        pins.pin(run, chosen)
        return chosen.path

    return at_path(path, work)


def unpin(path: Path) -> bool:
    """False if it was not pinned."""

    def work(run: Run, records: list[Record]) -> bool:
        pins.unpin(run, records)
        return any(record.pinned for record in records)

    return at_path(path, work)


def restore(path: Path, mirror: str | None = None) -> list[str]:
    """Returns what came back."""
    if mirror is not None:
        from ckptd.commands.mirror_restore import restore as fetch

        with suppress(NoCheckpoint):
            if locate(path.parent).store:  # Otherwise there is no trash, and none must be made.
                return restore(path)
        return fetch(path, mirror)

    def work(run: Run, records: list[Record]) -> list[str]:
        root = run.root
        if slim := [record for record in records if record.is_slim and record.place == "present"]:
            make_whole(run, slim[-1])
            update(run)
            return [str(root / anchor) for anchor in run.records[slim[-1].id].save.anchors]
        if not (trashed := [record for record in records if record.trashed]):
            state = "was never pruned" if records[-1].is_there else "is no longer in the trash"
            if records[-1].place == "gone":
                state = "was deleted by something other than ckptd, so the trash does not have it"
            raise NoCheckpoint(f"{path} {state}")
        record = trashed[-1]
        if taken := [anchor for anchor in record.save.anchors if os.path.lexists(root / anchor)]:
            kept = run.trash.folder(record)
            raise CkptdError(
                f"{root / taken[0]} exists and is not overwritten; the pruned one is in {kept}"
            )
        if not (back := restore_if_free(run, record)):
            raise NoCheckpoint(f"{path} is no longer in the trash")
        for tied in [r for r in run.all if r.trashed and r.save.anchors[0] in record.save.ties]:
            back += restore_if_free(run, tied, pinned=False)
        try:
            make_whole(run, run.records[record.id])
        except CkptdError as error:
            say(str(error), WARNING)
        update(run)
        return [str(root / anchor) for anchor in back]

    return at_path(path, work, follow=False)
