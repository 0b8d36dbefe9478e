"""The files to read for a path that the user names. A single file needs no engine."""

import os
from pathlib import Path

from ckptd.commands.recorded import as_recorded
from ckptd.conversion.jobs import outline
from ckptd.discovery.lone import describe
from ckptd.errors import NoCheckpoint
from ckptd.findings import Request


def request_for_path(named: str | os.PathLike[str]) -> Request:
    """A file stands for itself alone, and a run's directory for its latest."""
    path = os.fspath(named)
    if os.path.isdir(path):
        from ckptd.commands.sources import request_for_directory

        return request_for_directory(Path(path))
    if not os.path.exists(path):
        raise NoCheckpoint(f"{path} does not exist{_instead(Path(path))}")
    name = os.path.basename(path)
    step, epoch, metrics = describe(name, outline(path, alone=True))
    return as_recorded(Request(files={name: path}, step=step, epoch=epoch, metrics=metrics), path)


def _instead(path: Path) -> str:
    from difflib import get_close_matches

    names = [each.name for each in path.parent.glob("[!.]*")]
    close = get_close_matches(path.name, names, cutoff=0.3)
    return f"; {path.parent} has {', '.join(close)}" if close else ""
