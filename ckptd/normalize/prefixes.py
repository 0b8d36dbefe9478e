"""Removes what DataParallel, `torch.compile`, FSDP and their like add to a network's keys."""

from collections.abc import Mapping
from typing import NamedTuple

from ckptd.normalize.words import WRAPPER_SEGMENTS

_PARALLEL = "module."


class Renaming(NamedTuple):
    """`names` maps each key to its new name, and is empty if nothing is renamed."""

    names: Mapping[str, str] = {}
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


def module_name(module: str, change: Renaming) -> str | None:
    """A module's name in `_metadata` after the change; None for a wrapper that is gone."""
    prefix = _PARALLEL * change.removed.count(_PARALLEL)
    path = _without_segments(f"{module}.") if module and change.names else f"{module}."
    return path.removeprefix(prefix).removesuffix(".") if path.startswith(prefix) else None
