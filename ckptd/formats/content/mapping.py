"""A copy of nested plain data with its leaves replaced. What was shared or cyclic stays so."""

from collections.abc import Callable, Mapping
from typing import Any

from ckptd.formats.content.tensors import Bundle, Piece, StateDict, Tensor

_SCALARS = frozenset({type(None), bool, int, float, str, bytes})


class Mapper:
    def __init__(self, leaf: Callable[[Any], Any]) -> None:
        self._leaf = leaf
        self._done: dict[int, tuple[Any, Any]] = {}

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
        return self._remember(value, kind(map(self.of, value)) if is_plain else self._leaf(value))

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
    return Mapper(lambda leaf: changes.get(leaf, leaf) if type(leaf) is Tensor else leaf).of(root)
