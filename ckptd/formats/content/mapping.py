"""A copy of nested plain data with its leaves replaced. What was shared or cyclic stays so."""

from collections.abc import Mapping
from typing import Any

from ckptd.formats.content.tensors import Bundle, Piece, StateDict, Tensor

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})


class Mapper:
    """Replaces the tensors in `changes`. A subclass may remake any leaf, and state dicts."""

    def __init__(self, changes: Mapping[Tensor, Tensor]) -> None:
        self._changes = changes
        self._done: dict[int, tuple[Any, Any]] = {}

    def leaf(self, value: Any) -> Any:
        return self._changes.get(value, value) if type(value) is Tensor else value

    def state_dict(self, metadata: Any) -> dict[Any, Any]:
        made = StateDict()
        made.metadata = metadata
        return made

    def of(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if id(value) in self._done:
            return self._done[id(value)][1]
        if isinstance(value, dict):
            return self._dict(value)
        if kind is list:
            made = self._remember(value, [])
            made.extend(map(self.of, value))
            return made
        is_plain = kind is tuple or kind is set
        return self._remember(value, kind(map(self.of, value)) if is_plain else self.leaf(value))

    def _dict(self, value: dict[Any, Any]) -> Any:
        made = self._remember(value, {} if type(value) in (Piece, Bundle) else type(value)())
        if isinstance(value, StateDict):
            made = self._remember(value, self.state_dict(self.of(value.metadata)))
        for key, child in value.items():
            made[self.of(key)] = self.of(child)
        return made

    def _remember(self, value: Any, made: Any) -> Any:
        self._done[id(value)] = value, made
        return made


def replacing_tensors(root: Any, changes: Mapping[Tensor, Tensor]) -> Any:
    return Mapper(changes).of(root)
