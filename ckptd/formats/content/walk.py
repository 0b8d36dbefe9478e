"""Finding and naming the tensors in nested plain data, cycles and shared parts included."""

from collections.abc import Iterable, Iterator
from typing import Any

from ckptd.formats.content.tensors import Composite, Storage, Symbol, Tensor

KeyPath = tuple[Any, ...]
_BRANCHES = (dict, list, tuple, set, Composite, Symbol)


def entries(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, (list, tuple, set)) else ()


def is_floats(value: Any) -> bool:
    """A list of plain floats, such as a loss history, which a walk need not take item by item."""
    starts_so = type(value) is list and bool(value) and type(value[0]) is float
    return starts_so and set(map(type, value)) == {float}


def path_text(path: KeyPath) -> str:
    return "/".join(map(key_text, path)) or "the tensor"


def key_text(key: Any) -> str:
    if isinstance(key, (str, float)) or key is None:
        return str(key)
    # Python refuses to print a huge int, and a tuple can hold a huge structure.
    return str(key) if isinstance(key, int) and key.bit_length() < 256 else type(key).__name__


def tensors_in(root: Any) -> list[Tensor]:
    """The tensors that hold values: a sparse tensor's values, say, but not its indices."""
    found: list[Tensor] = []
    pending, seen = [(root,)], set()
    while pending:
        branch = pending.pop()
        for value in branch.values() if isinstance(branch, dict) else branch:
            if type(value) is Tensor:
                found.append(value)
            elif type(value) is Composite:
                found += [value.values] if value.values else []
            elif isinstance(value, (dict, list, tuple)) and id(value) not in seen:
                seen.add(id(value))
                pending += [] if is_floats(value) else [value]  # type: ignore[list-item]
    return found


def named_leaves(root: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Tensor | Storage]]:
    """Every tensor and bare storage in order, the parts of a composite under its own path."""
    pending, seen = [(path, root, False)], set()
    while pending:
        path, value, inside = pending.pop()
        if isinstance(value, (Tensor, Storage)):
            yield path, value
            if isinstance(value, Tensor) and value.quantizer:
                pending.append((path, value.quantizer, True))
        elif isinstance(value, _BRANCHES) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, Composite):
                value, inside = value.call.args, True
            children = [(path if inside else (*path, k), v, inside) for k, v in entries(value)]
            pending += reversed(children)


def storages_in(root: Any) -> list[Storage]:
    """Every storage that the data refers to, even from a key or from `_metadata`."""
    found: dict[Storage, None] = {}
    pending: list[Iterable[Any]] = [(root,)]
    seen = set()
    for branch in pending:
        for value in branch:
            if type(value) is Tensor:
                found[value.storage] = None
                pending += [value.quantizer] if value.quantizer else []
            elif type(value) is Storage:
                found[value] = None
            elif isinstance(value, _BRANCHES) and id(value) not in seen:
                seen.add(id(value))
                pending += _children(value)
    return list(found)


def _children(value: Any) -> list[Iterable[Any]]:
    if isinstance(value, dict):
        return [value, value.values(), (getattr(value, "metadata", None),)]
    if isinstance(value, (Composite, Symbol)):
        return [(value.call if isinstance(value, Composite) else value).args or ()]
    return [] if is_floats(value) else [value]


def name_of(root: Any, target: Tensor | Storage) -> str | None:
    for path, leaf in named_leaves(root):
        is_tied = type(leaf) is Tensor and type(target) is Tensor and leaf.view == target.view
        if is_tied or getattr(leaf, "storage", leaf) is target:
            return path_text(path)
    return None
