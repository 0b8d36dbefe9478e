"""`average`: the mean of several saves' weights, as a normalized file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ckptd.conversion import digests
from ckptd.conversion.destinations import check_destination
from ckptd.conversion.output import TorchFile, bare_weights, is_safetensors, write_again
from ckptd.conversion.saves import OpenSave
from ckptd.conversion.statuses import label, sentence
from ckptd.conversion.together import check_unchanged, opened_together, verified
from ckptd.errors import BadCheckpoint, Mismatch, UsageError
from ckptd.filesystem import durable
from ckptd.findings import Request
from ckptd.formats.content.tensors import TENSOR_TYPES, StateDict, Tensor
from ckptd.formats.values import derived
from ckptd.formats.values.elements import value_type
from ckptd.formats.writers.fused import Progress
from ckptd.normalize import layout
from ckptd.normalize.parts import Part, Parts


def average(
    requests: Sequence[Request],
    destination: str | os.PathLike[str],
    *,
    force: bool = False,
    progress: Progress | None = None,
) -> None:
    if not requests:
        raise UsageError("there is nothing to average")
    path = Path(destination)
    with opened_together(_oldest_first(requests)) as saves:
        check_destination(destination, [each for save in saves for each in save.paths], force)
        parts = _averaged_parts(saves)
        content = _normalized(saves, parts, [_healthy_digest(save, progress) for save in saves])
        if is_safetensors(path) and not parts.model:
            names = saves[-1].network_names()
            raise UsageError(
                f"{path} can hold one network; choose it from {names} with --model-key"
            )
        with durable.replacing(path) as descriptor:
            if is_safetensors(path):
                output = bare_weights(descriptor, path, content["model"], {})
            else:
                output = TorchFile(descriptor, content)
            write_again(output, progress)
            check_unchanged(saves)


def _oldest_first(requests: Sequence[Request]) -> list[Request]:
    """By position if all have one, and else as they were given."""
    for counter in ("step", "epoch"):
        if all(getattr(request, counter) is not None for request in requests):
            return sorted(requests, key=lambda request: getattr(request, counter))
    return list(requests)


def _healthy_digest(save: OpenSave, progress: Progress | None) -> str:
    verdict = verified(save, progress)
    if verdict.status != "ok":
        raise BadCheckpoint(sentence(label(save.request), verdict.status, verdict.problem))
    return verdict.digest or ""


def _averaged_parts(saves: list[OpenSave]) -> Parts:
    """The main network, which must match throughout, and every other that all the saves have."""
    newest = saves[-1].parts
    made = Parts()
    ties: dict[tuple[object, ...], Tensor] = {}
    for save in saves:
        if not any(not part.partial for part in save.parts.networks):
            reason = "".join(f": {part.partial}" for part in save.parts.networks[:1])
            raise Mismatch(f"{label(save.request)} holds no whole network to average{reason}")
    for part in newest.networks:
        group = [_counterpart(save.parts, part, part is newest.model) for save in saves]
        present = [each for each in group if each and not each.partial]
        if len(present) < len(saves):
            if part is newest.model or newest.model is None:
                lacking = saves[next(i for i, each in enumerate(group) if each not in present)]
                raise Mismatch(f"{label(lacking.request)} has no network to match {part.key}")
            continue
        mean = Part(part.key, part.member, part.path, _mean_weights(saves, present, ties))
        made.networks.append(mean)
        made.model = mean if part is newest.model else made.model
        made.ema = mean if part is newest.ema else made.ema
    return made


def _counterpart(parts: Parts, part: Part, is_main: bool) -> Part | None:
    if is_main and parts.model:
        return parts.model
    return next((each for each in parts.networks if each.key == part.key), None)


def _mean_weights(
    saves: list[OpenSave], group: list[Part], ties: dict[tuple[object, ...], Tensor]
) -> StateDict:
    newest = group[-1].value
    for save, part in zip(saves, group, strict=True):
        if difference := _difference(part.value, newest):
            names = f"{label(save.request)} and {label(saves[-1].request)}"
            raise Mismatch(f"{names} have different architectures: {difference}")
    made = StateDict.like(newest, newest)
    for key, last in newest.items():
        if _is_averaged(key, last):
            tensors = [part.value[key] for part in group]
            views = tuple(tensor.view for tensor in tensors)
            made[key] = ties[views] = ties.get(views) or derived.mean(tensors)
    return made


def _difference(weights: dict[str, Any], newest: dict[str, Any]) -> str | None:
    for key in sorted(weights.keys() ^ newest.keys()):
        return f"only the {'first' if key in weights else 'second'} has {key}"
    for key, value in weights.items():
        if _kind(value) != _kind(newest[key]):
            return f"{key} is {_kind(value)} in the first and {_kind(newest[key])} in the second"
    return None


def _kind(value: Any) -> str:
    if type(value) is not Tensor:
        return "no dense tensor"
    return f"{'float' if value.dtype.is_float else value.dtype.name}{list(value.shape)}"


def _is_averaged(key: str, value: Any) -> bool:
    dense = type(value) is Tensor and value_type(value.dtype) is not None
    if not dense and (isinstance(value, TENSOR_TYPES) or "_packed_params" in key):
        raise Mismatch(f"{key} cannot be averaged: it is sparse, quantized or has no data")
    return dense and value.dtype.lane is not None


def _normalized(saves: list[OpenSave], parts: Parts, found: list[str]) -> dict[str, Any]:
    newest = saves[-1]
    weights = {part.key: part.value for part in parts.networks}
    return layout.normalized(
        parts,
        step=newest.request.step,
        epoch=newest.request.epoch,
        metrics={},
        config=newest.config,
        original=parts.networks[0].value if len(weights) == 1 else weights,
        source={
            "files": {name: size for save in saves for name, size in save.sizes().items()},
            "digest": digests.of_lines(found),
            "averaged": [os.path.basename(label(save.request)) for save in saves],
        },
    )
