"""`convert`: a save in the layout that is asked for, with its floats cast if need be."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ckptd.conversion import originals, pretrained
from ckptd.conversion.destinations import check_destination
from ckptd.conversion.output import bare_weights, is_safetensors, write_normalized, write_verified
from ckptd.conversion.saves import OpenSave, opened
from ckptd.conversion.statuses import label, naming
from ckptd.errors import UsageError
from ckptd.filesystem import durable
from ckptd.findings import Request, Verdict
from ckptd.formats.content.dtypes import BY_NAME, DType
from ckptd.formats.content.mapping import replacing_tensors
from ckptd.formats.content.tensors import Storage, Tensor
from ckptd.formats.content.walk import named_leaves, path_text
from ckptd.formats.values import derived
from ckptd.formats.writers.fused import Progress
from ckptd.normalize.parts import Part, named_network, with_main

LAYOUTS = ("normalized", "original", "weights", "pretrained")
_FLOATS = ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")
_ALIASES = {
    **{"fp64": "float64", "fp32": "float32", "fp16": "float16", "bf16": "bfloat16"},
    **{"double": "float64", "float": "float32", "half": "float16"},
}


def convert(
    request: Request,
    destination: str | os.PathLike[str],
    *,
    layout: str | None = None,
    part: str | None = None,
    model_key: str | None = None,
    dtype: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Verdict:
    """Raises for a save that cannot be read. A non-finite one is written, and its verdict says so.

    Without a layout, a `part` or a `.safetensors` destination means "weights". `model_key` must
    be there, whereas the request's own may have been recorded for a tree of unlike runs.
    """
    path = Path(destination)
    layout, target = _layout(layout, part, path), _dtype(dtype)
    with naming(request), opened(request) as save:
        if model_key:
            _network(save, model_key, "--model-key")
        if layout == "original":
            return _original(save, destination, target, force, progress)
        if layout == "pretrained":
            network = _network(save, part) if part else _part(save, "model")
            weights = _caster([network], target)(network.value)
            return pretrained.write(save, network, weights, path, target, force, progress)
        check_destination(destination, save.paths, force)
        if layout == "weights":
            return _weights(save, path, part, target, progress)
        if part:
            save.parts = with_main(save.parts, _network(save, part).key)
        cast = _caster(save.parts.networks or save.parts.loose, target)
        with durable.replacing(path, request.mode) as descriptor:
            return write_normalized(
                save, lambda digest: cast(save.normalized(digest)), descriptor, progress
            )


def _layout(layout: str | None, part: str | None, path: Path) -> str:
    if layout not in (None, *LAYOUTS):
        raise UsageError(f"there is no layout {layout}, only {', '.join(LAYOUTS)}")
    if layout == "original" and part:
        raise UsageError("--layout original keeps every part; leave out --part")
    if layout == "pretrained" and is_safetensors(path):
        raise UsageError(f"--layout pretrained writes a directory; name one instead of {path}")
    if layout == "normalized" and is_safetensors(path):
        raise UsageError(f"{path} can hold only bare weights; name a .pth, or leave out --layout")
    return layout or ("weights" if part or is_safetensors(path) else "normalized")


def _dtype(name: str | None) -> DType | None:
    if name is None:
        return None
    short = str(name).removeprefix("torch.")
    short = _ALIASES.get(short, short)
    if short not in _FLOATS:
        raise UsageError(f"cannot cast to {name}, only to {', '.join(_FLOATS)}")
    return BY_NAME[short]


def _caster(parts: list[Part], dtype: DType | None) -> Callable[[Any], Any]:
    """Casts these parts' floating-point tensors wherever they stand, and keeps their ties."""
    if dtype is None:
        return lambda content: content
    storages: dict[tuple[object, ...], Storage] = {}
    casts: dict[Tensor, Tensor] = {}
    for part in parts:
        for path, tensor in named_leaves(part.value, part.path):
            if type(tensor) is Tensor and tensor.dtype.is_float and tensor.dtype is not dtype:
                made = derived.cast(tensor, dtype, path_text(path))
                storage = storages.setdefault(tensor.view, made.storage)
                casts[tensor] = replace(made, storage=storage)
    return lambda content: replacing_tensors(content, casts)


def _original(
    save: OpenSave,
    destination: str | os.PathLike[str],
    dtype: DType | None,
    force: bool,
    progress: Progress | None,
) -> Verdict:
    origin, path = originals.origin_of(save), Path(destination)
    if dtype and save.source("").get("joined"):
        raise UsageError("--layout original keeps the shards as they are; leave out --dtype")
    check_destination(destination, save.paths, force, origin.formats if origin.several else ())
    lost = [f"the result lacks {each}" for each in originals.losses(origin, save.original)]
    if is_safetensors(path):
        origin = replace(origin, formats=dict.fromkeys(origin.formats, "safetensors"))
        if origin.several:
            raise UsageError(f"this save has several files, so {path} would be a directory")
    elif not origin.several and path.suffix in (".pt", ".pth", ".bin", ".ckpt"):
        origin = replace(origin, formats=dict.fromkeys(origin.formats, "zip"))
    content = _caster(save.parts.networks or save.parts.loose, dtype)(save.original)
    verdict = originals.write_original(save, origin, content, path, progress, save.request.mode)
    return replace(verdict, warnings=(*verdict.warnings, *lost))


def _weights(
    save: OpenSave, path: Path, key: str | None, dtype: DType | None, progress: Progress | None
) -> Verdict:
    part = _part(save, key or "model")
    content = _caster([part], dtype)(part.value)
    metadata = {k: v for each in reversed(save.metadata.values()) for k, v in each.items()}
    metadata = {key: text for key, text in metadata.items() if not key.startswith("DCP_")}
    with durable.replacing(path, save.request.mode) as descriptor:
        verdict = write_verified(save, bare_weights(descriptor, path, content, metadata), progress)
    return replace(verdict, warnings=tuple(w for w in verdict.warnings if "--model-key" not in w))


def _offered(save: OpenSave) -> dict[str, Part]:
    parts = save.parts
    main = {"model": parts.model, "ema": parts.ema, "optimizer": parts.optimizer}
    own = {part.key: part for part in (*parts.networks, *parts.optimizers)}
    if not parts.networks and isinstance(save.original, dict):
        values = save.original.values()
        if values and all(type(value) is Tensor for value in values):
            main["model"] = Part("model", "", (), save.original)
    return own | {key: part for key, part in main.items() if part}


def _part(save: OpenSave, key: str, option: str = "--part") -> Part:
    offered = _offered(save)
    part = offered.get(key) or named_network(save.parts.networks, key)
    name = label(save.request)
    if part is None and key == "model":
        part = next((each for each in save.parts.networks if each.partial), None)
    if part is None:
        listed = f"choose {option} from {', '.join(list(offered)[:20])}"
        raise UsageError(f"{name} has no part {key}; {listed if offered else 'it has no weights'}")
    if part.partial:
        raise UsageError(f"{name} holds only a shard of {key}: {part.partial}")
    return part


def _network(save: OpenSave, key: str, option: str = "--part") -> Part:
    part = _part(save, key, option)
    if part not in save.parts.networks:
        raise UsageError(f"{key} is not a network; write it with --layout weights")
    return part
