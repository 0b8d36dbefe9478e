"""Saves that a fetch has found damaged, so that a job's other ranks need not download them too."""

import os
import time
from contextlib import suppress
from pathlib import Path

from ckptd.filesystem import user_cache
from ckptd.mirror.contents import Contents, RemoteSave
from ckptd.mirror.keys import name_for

_SECONDS = 600


def _note_on(save: RemoteSave, contents: Contents) -> Path:
    """An object that has been repaired has another version, and so the save has no note."""
    versions = [contents.objects.get(key) for key in save.manifest.keys(save.home)]
    return user_cache.folder_anywhere("copies") / f"damaged-{name_for(save.id, versions)}"


def remember(save: RemoteSave, contents: Contents, damage: str) -> None:
    with suppress(OSError):
        _note_on(save, contents).write_bytes(os.fsencode(damage))


def recall(save: RemoteSave, contents: Contents) -> str | None:
    with suppress(OSError):
        if time.time() - (note := _note_on(save, contents)).stat().st_mtime < _SECONDS:
            return os.fsdecode(note.read_bytes())
    return None
