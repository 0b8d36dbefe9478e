"""Refuses to write over an input, or over anything else without being told to."""

import os
from collections.abc import Iterable
from pathlib import Path

from ckptd.errors import UsageError


def check_destination(
    destination: Path, inputs: Iterable[str], force: bool, members: Iterable[str] = ()
) -> None:
    """`members` are the names that will be written, if the destination is to be a directory."""
    targets = [destination / name for name in members] or [destination]
    protected = {_identity(path) for path in inputs} - {None}
    for target in {destination, *targets}:
        if _identity(target) in protected:
            raise UsageError(f"{target} is an input, which is never overwritten; name another")
    if not destination.parent.is_dir():
        raise UsageError(f"{destination.parent} is not a directory; create it first")
    for target in targets:
        if target.exists() and not target.is_file():
            kind = "a directory" if target.is_dir() else "not a regular file"
            raise UsageError(f"{target} is {kind}; name a file")
    if os.path.lexists(destination) and not force:
        raise UsageError(f"{destination} exists; add --force to overwrite it")


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
