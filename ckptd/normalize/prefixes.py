"""Removes what DataParallel, `torch.compile`, FSDP and their like add to a network's keys."""

from typing import Any

from msgspec import Struct

from ckptd.formats.tensors import StateDict
from ckptd.normalize.words import WRAPPER_SEGMENTS

_PARALLEL = "module."


class Renaming(Struct, frozen=True):
    """`names` maps each key to its new name, and is empty if nothing is renamed."""

    names: dict[str, str] = {}
    removed: tuple[str, ...] = ()
    clash: str | None = None


def renaming(keys: list[str]) -> Renaming:
    joined = "\n".join(keys)
    names, removed = keys, []
    if any(segment in joined for segment in WRAPPER_SEGMENTS):
        present = {part for key in keys for part in key.split(".")[:-1]}
        removed = [f"{segment}." for segment in WRAPPER_SEGMENTS if segment in present]
        names = [_without_segments(key) for key in keys]
    while names and all(name.startswith(_PARALLEL) for name in names):
        names = [name.removeprefix(_PARALLEL) for name in names]
        removed.append(_PARALLEL)
    if not removed:
        return Renaming()
    owners: dict[str, str] = {}
    for key, name in zip(keys, names, strict=True):
        if owners.setdefault(name, key) != key:
            return Renaming(clash=f"{owners[name]} and {key} would both be named {name}")
    return Renaming(dict(zip(keys, names, strict=True)), tuple(removed))


def _without_segments(key: str) -> str:
    *modules, name = key.split(".")
    return ".".join([*(part for part in modules if part not in WRAPPER_SEGMENTS), name])


def renamed(weights: dict[str, Any], change: Renaming) -> dict[str, Any]:
    if not change.names:
        return weights
    made = StateDict(zip(change.names.values(), weights.values(), strict=True))
    metadata = getattr(weights, "metadata", None)
    if isinstance(metadata, dict):
        # A wrapper's entry comes before the wrapped module's, which therefore replaces it.
        names = ((module_name(m, change), each) for m, each in metadata.items() if type(m) is str)
        made.metadata = StateDict(pair for pair in names if pair[0] is not None)
    return made


def module_name(module: str, change: Renaming) -> str | None:
    """A module's name in `_metadata` after the change; None for a wrapper that is gone."""
    prefix = _PARALLEL * change.removed.count(_PARALLEL)
    path = _without_segments(f"{module}.") if module and change.names else f"{module}."
    return path.removeprefix(prefix).removesuffix(".") if path.startswith(prefix) else None
