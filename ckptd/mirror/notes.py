"""Keeping the mirror told of what changes after an upload: scores, pointers and pins."""

import os
import stat
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ckptd.discovery.pointers import pointed_to
from ckptd.mirror.contents import RemoteSave
from ckptd.mirror.local import Local
from ckptd.mirror.manifest import Notes, PointerFile, is_harmless, portable, seen_from
from ckptd.records import Pointer
from ckptd.store import codec

_LARGEST_POINTER = 1 << 16


def own_notes(local: Local) -> dict[str, Notes]:
    """What this machine has to say of each healthy save, by its record's id."""
    present = [record for record in local.records if record.place == "present"]
    members = {path for record in present for path in record.save.files}
    pointers = defaultdict(list)
    for pointer, record in pointed_to(local.pointers, present):
        with suppress(OSError):
            if is_harmless(file := _read(local.root, pointer, pointer.source in members)):
                pointers[record.id].append(file)
    return {
        record.id: Notes(portable(record), tuple(pointers[record.id]), local.setups.get(record.id))
        for record in local.records
        if record.status == "ok"
    }


def _read(root: Path, pointer: Pointer, is_a_save: bool) -> PointerFile:
    path = root / pointer.source
    found = path.lstat()
    if stat.S_ISLNK(found.st_mode) and pointer.exact:
        return PointerFile(pointer, "symlink", found.st_mtime_ns)
    if stat.S_ISREG(found.st_mode) and found.st_size <= _LARGEST_POINTER and not is_a_save:
        text = os.fsdecode(path.read_bytes())
        # It may have been rewritten since the scan.
        if pointer.target in text:
            return PointerFile(pointer, "text", found.st_mtime_ns, text)
    return PointerFile(pointer, "other", found.st_mtime_ns)


def changes(twins: Mapping[str, RemoteSave], local: Local, writer: str) -> dict[str, bytes | None]:
    """The notes and pins to write, by key. None is for one to delete."""
    records, own = local.records, own_notes(local)
    living = {record.series_key for record in records if record.place == "present"}
    # Where two records have one twin, the one that is there speaks.
    speakers = {
        save.id: (save, record)
        for record in sorted(records, key=lambda record: (record.is_there, record.order))
        if record.series_key in living and (save := twins.get(record.id))
    }
    found: dict[str, bytes | None] = {}
    for save, record in speakers.values():
        new = _updated(save, own[record.id], writer)
        old = replace(save.notes, record=portable(save.record))
        # As text too, since a NaN score equals nothing.
        if not save.pruned and new != old and codec.encoded(new) != codec.encoded(old):
            found[save.key("notes")] = codec.encoded(seen_from(save.home, new))
        # A machine takes back only a pin that it has had itself.
        had_pin = record.mirrored is not None and record.mirrored.pinned
        if record.pinned != save.record.pinned and (record.pinned or had_pin):
            found[save.key("pinned")] = b"" if record.pinned else None
    return found


def _updated(save: RemoteSave, own: Notes, writer: str) -> Notes:
    """A save's notes with what its local record adds. Pointers that have moved on stay noted."""
    old, new = portable(save.record), own.record
    setup = save.notes.setup
    # A machine that fetched the save may have seen too little of its series to describe it.
    if save.manifest.writer == writer:
        old, setup = replace(old, report=new.report or old.report), own.setup or setup
        if new.digest == old.digest and new.save.anchors == old.save.anchors:
            old = replace(old, save=replace(new.save, files=old.save.files, mtime=old.save.mtime))
    known = {(each.pointer.source, each.pointer.best): each for each in save.notes.pointers}
    for each in own.pointers:
        before = known.get(name := (each.pointer.source, each.pointer.best))
        known[name] = before if before and before.mtime_ns >= each.mtime_ns else each
    record = replace(old, score=new.score or old.score)
    return Notes(record, tuple(known.values()), setup)
