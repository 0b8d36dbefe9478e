"""The work that the daemon hands to its readers. A bad file gives a result, never an error."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from ckptd.conversion import outlines, recent
from ckptd.conversion.saves import opened, parts_of
from ckptd.conversion.statuses import status_of
from ckptd.errors import BadCheckpoint, Foreign
from ckptd.filesystem import durable
from ckptd.findings import Outline, Recorded, Request, Verdict
from ckptd.formats.content.document import Document
from ckptd.formats.readers.dcp import SHARD_SUFFIX
from ckptd.normalize.progress import counters

if TYPE_CHECKING:
    from ckptd.formats.writers.fused import Progress


class _NotKept(Exception):
    """Carries a verdict out of `durable.replacing`, which then drops the file."""


def outline(path: str, model_key: str | None = None, *, alone: bool = False) -> Outline:
    try:
        if path.endswith(SHARD_SUFFIX):
            return outlines.outline_of_shard(path)
        with recent.borrowed(path) as document:
            if document.format == "archive":
                _check_is_one_save(document, model_key)
            return outlines.outline_of(path, document, model_key, alone=alone)
    except Foreign as error:
        return Outline(kind="foreign", problem=str(error))
    except BadCheckpoint as error:
        status = status_of(error)
        return Outline(kind="truncated" if status == "changed" else status, problem=str(error))


def _check_is_one_save(archive: Document, model_key: str | None) -> None:
    """A data set or a backup of a whole run may wrap torch files too."""
    networks = parts_of({"": archive.content}, model_key).networks
    whole = {(part.member, tuple(part.value)) for part in networks if not part.partial}
    alike = {(re.sub(r"\d+", "", member), keys) for member, keys in whole}
    positions = {counters(archive.content[member]) for member, _ in whole} - {(None, None)}
    if not networks or len(alike) < len(whole) or len(positions) > 1:
        raise Foreign(f"it is an archive of {'several checkpoints' if networks else 'data'}")


def check(request: Request, progress: "Progress | None" = None) -> Verdict:
    """Read a save in full. Only a failure to write the copy raises, as OSError."""
    # These load NumPy, which a process that only outlines can do without.
    from ckptd.conversion.examine import examine
    from ckptd.conversion.output import write_normalized

    try:
        with opened(request) as save:
            if request.only_if_outdated and not save.is_outdated:
                return Verdict(status="ok")
            if request.destination is None:
                return examine(save, progress=progress)[0]
            with durable.replacing(Path(request.destination), request.mode) as descriptor:
                verdict = write_normalized(save, save.normalized, descriptor, progress)
                if verdict.status != "ok":
                    raise _NotKept
            return verdict
    except _NotKept:
        return verdict
    except BadCheckpoint as error:
        return Verdict(status=status_of(error), problem=str(error))


def recorded(path: str) -> Recorded:
    try:
        with recent.borrowed(path) as document:
            return outlines.recorded_in(path, document)
    except BadCheckpoint:
        return Recorded()


def rebuild_original(copy: str, destination: str) -> None:
    """Write the trainer's own file or directory again, or raise if it would not be faithful."""
    from ckptd.conversion.originals import rebuild

    rebuild(copy, Path(destination))
