"""The operation `rollback`: trash later saves, and point the trainer at the one before them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ckptd.discovery.pointers import pointed_to
from ckptd.discovery.repointing import in_text, repointed
from ckptd.discovery.scopes import family
from ckptd.engine import gate
from ckptd.engine.restore import make_whole
from ckptd.engine.run import Run
from ckptd.engine.update import update
from ckptd.errors import CkptdError
from ckptd.filesystem import durable
from ckptd.records import Pointer, Record, by_series
from ckptd.retention.rollback import Rollback


def roll_back(
    run: Run, later: Sequence[Record], to: Record | None
) -> tuple[list[Record], list[str]]:
    """Returns what went to the trash, and what else the user should know. `to` is a named save.

    The pointers move first, so that a kill leaves none that leads nowhere.
    """
    if to:
        run.state.rolled_back[family(to.save.run)] = Rollback(to.save.mtime, run.now)
    going = {record.id for record in later}
    staying = (record for record in run.present if record.is_good and record.id not in going)
    targets = {key: series[-1] for key, series in by_series(staying).items()}
    notes = list(dict.fromkeys(_move_pointers(run, later, targets)))
    free = gate.movable(run, [record for record in later if not record.pinned])
    trashed = gate.trash(run, free, even_if_handed_out=True)
    for key in sorted(targets.keys() & {record.series_key for record in trashed}):
        try:
            make_whole(run, run.records[targets[key].id], pin=False)
        except CkptdError as error:
            notes.append(f"{error}, so training cannot resume from it as it was")
    update(run)
    return trashed, notes


def _move_pointers(
    run: Run, later: Sequence[Record], targets: Mapping[tuple[str, str, str], Record]
) -> Iterator[str]:
    for pointer, old in pointed_to(run.headers.pointers, later):
        path, new = run.root / pointer.source, targets.get(old.series_key)
        outline = run.headers.outlines.get(pointer.source)
        if not new or (outline and outline.kind != "text"):
            continue
        if pointer.best:
            yield f"{path} still names {old.path} as the best"
        elif _rewrite(path, pointer, old, new):
            yield f"{path} now points to {new.path}"


def _rewrite(path: Path, pointer: Pointer, old: Record, new: Record) -> bool:
    is_link = path.is_symlink()
    before = os.readlink(path) if is_link else os.fsdecode(path.read_bytes())
    target = before if is_link else pointer.target
    after = in_text(before, target, repointed(target, old.save, new.save) or target)
    if after != before and is_link:
        durable.write_link(path, after)
    elif after != before:
        found = path.stat()
        with durable.replacing(path, found.st_mode & 0o777) as descriptor:
            durable.write_all(descriptor, os.fsencode(after), 0)
            with suppress(OSError):  # The trainer must be able to write it again, whoever we are.
                os.fchmod(descriptor, found.st_mode & 0o777)
                os.fchown(descriptor, -1 if os.geteuid() else found.st_uid, found.st_gid)
    return after != before
