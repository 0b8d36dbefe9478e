"""Telling a mirror's directory from what is in its place while its disk is not mounted."""

import os
from contextlib import suppress
from pathlib import Path

from ckptd.errors import MirrorError
from ckptd.filesystem import durable
from ckptd.mirror.keys import name_for
from ckptd.mirror.remote import FOLDER

_FSTAB = Path("/etc/fstab")
_FOR_MOUNTS = ("/mnt", "/media")


def mirror_around(directory: Path) -> Path | None:
    """The nearest directory at or above this one that has been used as a mirror."""
    return next((d for d in (directory, *directory.parents) if os.path.isdir(d / FOLDER)), None)


def is_unmounted(directory: Path) -> bool:
    """Whether it is an empty directory on which a disk is meant to be mounted."""
    with suppress(OSError):
        # It is listed first, because that makes an automounter mount it.
        with os.scandir(directory := directory.resolve()) as entries:
            if any(entries) or os.path.ismount(directory):
                return False
        if str(directory.parent) in _FOR_MOUNTS and not os.path.ismount(directory.parent):
            return True
        lines = os.fsdecode(_FSTAB.read_bytes()).splitlines()
        points = (each for line in lines for each in line.partition("#")[0].split()[1:2])
        return any(Path(each.replace("\\040", " ")) == directory for each in points)
    return False


def refuse_another_disk(url: str, store: Path) -> None:
    """A directory that the store has once seen as a mirror must still be one.

    If the very same directory has been emptied, no disk is missing, and the mirror begins again.
    """
    marker, identity = store / f"mirror-seen-{name_for(url)}", _identity(url)
    seen = marker.read_bytes() if marker.exists() else None
    if "://" not in url and mirror_around(Path(url)):
        with suppress(OSError):  # The mirror matters most when the disk here is full.
            if seen != identity:
                durable.write_bytes(marker, identity, store.stat().st_mode & 0o666, shared=True)
    elif seen is not None and (seen != identity or not identity):
        raise MirrorError(
            f"the mirror {url} is not the directory that it was; mount its disk, or to begin it"
            f" again, delete {marker}"
        )


def _identity(url: str) -> bytes:
    with suppress(OSError):
        found = os.stat(url)
        return f"{found.st_dev} {found.st_ino}".encode()
    return b""


def shares_disk(url: str, directory: Path) -> bool:
    if "://" in url or not directory.exists():
        return False
    nearest = next(filter(os.path.exists, (Path(url), *Path(url).parents)))
    return nearest.stat().st_dev == directory.stat().st_dev
