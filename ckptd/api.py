"""The Python interface. Each call imports what it needs, torch above all, only when made."""

import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ckptd.checkpoint import Checkpoint
from ckptd.conversion import collector
from ckptd.errors import NoCheckpoint, UsageError
from ckptd.run_row import RunRow

if TYPE_CHECKING:
    from ckptd.findings import Request
    from ckptd.loading.tensors import MapLocation

StrPath = str | os.PathLike[str]
Source = Checkpoint | StrPath


def latest(
    dir: StrPath = ".",
    *,
    series: str | None = None,
    wait: float = 0.0,
    mirror: StrPath | None = None,
    original: bool = False,
) -> Checkpoint:
    """The newest good checkpoint, waiting up to `wait` seconds for one. Raises NoCheckpoint.

    With `original`, it is the newest that the trainer can resume from. With `mirror`, a newer one
    there is fetched into `dir` first.
    """
    from ckptd.commands.latest import Question, answer

    question = Question("latest", "original" if original else "copy", series)
    url = None if mirror is None else os.fspath(mirror)
    return Checkpoint(**answer(Path(dir), question, wait, url).checkpoint)


def best(
    dir: StrPath = ".",
    *,
    series: str | None = None,
    best_by: str | None = None,
    best_mode: Literal["min", "max"] | None = None,
    mirror: StrPath | None = None,
) -> Checkpoint:
    """The good checkpoint with the best score. Raises NoCheckpoint."""
    from ckptd.commands.latest import Question, answer

    if best_mode not in (None, "min", "max"):
        raise UsageError(f'best_mode must be "min" or "max", not {best_mode!r}')
    question = Question("best", series=series, best_by=best_by, best_mode=best_mode)
    url = None if mirror is None else os.fspath(mirror)
    return Checkpoint(**answer(Path(dir), question, mirror=url).checkpoint)


def checkpoints(dir: StrPath = ".", *, all: bool = False) -> list[Checkpoint]:
    """Every checkpoint, good or not, oldest first. `all` adds the pruned and the deleted."""
    from ckptd.commands.inventory import inventory

    return [Checkpoint(**each) for each in inventory(os.fspath(dir), everything=all).checkpoints]


def runs(dir: StrPath = ".", *, sort: str | None = None) -> list[RunRow]:
    """One row for each run, best first. `sort` names another metric to go by."""
    from ckptd.commands.runs import runs_in

    return [RunRow(**row) for row in runs_in(os.fspath(dir), sort).rows]


def follow(
    dir: StrPath = ".", *, existing: bool = False, timeout: float | None = None
) -> Iterator[Checkpoint]:
    """Each good checkpoint saved after this call, in order; with `existing`, earlier ones first.

    It ends once `timeout` seconds pass with nothing new.
    """
    from ckptd.commands.follow import Follower

    follower = Follower(Path(dir).absolute(), existing=existing)
    return (Checkpoint(**each) for each in follower.checkpoints(timeout))


def load(source: Source, map_location: "MapLocation" = "cpu") -> dict[str, Any]:
    """The normalized dict of a checkpoint, a file, or a directory's latest. No code in it runs."""
    from ckptd.loading import tensors as loading

    with collector.paused():
        return loading.load(_request(source), map_location)


def load_into(
    source: Source, model: Any, optimizer: Any = None, *, strict: bool = True
) -> dict[str, Any]:
    """Load into a model and optimizer, wrapped or not, or into dicts of them."""
    from ckptd.loading import tensors as loading

    return loading.load_into(_request(source), model, optimizer, strict=strict)


def convert(
    source: Source,
    destination: StrPath,
    *,
    layout: str | None = None,
    part: str | None = None,
    dtype: str | None = None,
    force: bool = False,
) -> None:
    """As `ckptd convert`. A non-finite checkpoint is converted with a warning."""
    import warnings

    from ckptd.conversion import export
    from ckptd.conversion.statuses import label, sentence

    request = _request(source)
    verdict = export.convert(
        request, os.fspath(destination), layout=layout, part=part, dtype=dtype, force=force
    )
    if verdict.status != "ok":
        warnings.warn(sentence(label(request), verdict.status, verdict.problem), stacklevel=2)


def _request(source: Source) -> "Request":
    if isinstance(source, Checkpoint):
        from ckptd.commands.sources import request_for_checkpoint

        return request_for_checkpoint(asdict(source))
    from ckptd.commands.named import request_for_path

    return request_for_path(source)


def tensorboard_directory(directory: Path) -> Path:
    from ckptd.commands.stored_answer import location_of

    location = location_of(directory)
    if not location.store or not (curves := location.store / "tensorboard").is_dir():
        raise NoCheckpoint(f"{directory} has no curves yet; `ckptd watch {directory}` writes them")
    return curves / location.top if (curves / location.top).is_dir() else curves
