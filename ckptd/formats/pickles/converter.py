"""The walk over what a pickle described, which makers call back into for an object's parts."""

from collections.abc import Callable, Iterable
from typing import Any

from ckptd.errors import Corrupt
from ckptd.formats.content import limits
from ckptd.formats.content.tensors import StateDict, Storage, Tensor
from ckptd.formats.content.walk import is_floats, key_text, name_of
from ckptd.formats.pickles.unpickle import Builder, Instance, Unpickler, state_of

CLASS_KEY = "__class__"
_ATOMS = frozenset({type(None), bool, int, float, str, bytes, bytearray, Tensor, Storage})


class Converter:
    """One pickle's conversion. What was shared or cyclic in it stays so."""

    def __init__(self, unpickler: Unpickler) -> None:
        self.unpickler = unpickler
        self.inert: set[str] = set()
        self._done: dict[int, tuple[Any, Any]] = {}
        self._depth = 0
        self._budget = limits.FREE_ITEMS + 8 * unpickler.size

    def whole(self, raw: Any) -> Any:
        content = self.of(raw)
        if self.unpickler.strays:
            name = name_of(content, self.unpickler.strays[0]) or "a tensor"
            raise Corrupt(f"{name} points outside its storage")
        return content

    def of(self, raw: Any) -> Any:
        if type(raw) in _ATOMS:
            return raw
        if id(raw) in self._done:
            return self._done[id(raw)][1]
        self._depth += 1
        if self._depth > limits.NESTING:
            raise limits.too_deep()
        if isinstance(raw, dict):
            made = self._dict(raw)
        elif isinstance(raw, Instance):
            made = self._instance(raw)
        elif isinstance(raw, (type, Builder)):
            made = self._name(raw.name)  # type: ignore[union-attr]
        else:
            made = self._collection(raw)
        self._depth -= 1
        return self.remember(raw, made)

    def remember(self, raw: Any, made: Any) -> Any:
        # Holding `raw` keeps its id from being reused.
        self._done[id(raw)] = raw, made
        return made

    def spend(self, items: int) -> None:
        """Account for copies, which a small pickle can ask for without end."""
        self._budget -= items
        if self._budget < 0:
            raise limits.too_expanded()

    def fill(self, target: dict[Any, Any], pairs: Iterable[tuple[Any, Any]]) -> Any:
        for key, value in pairs:
            self.spend(1)
            target[self.key(key, target)] = self.of(value)
        return target

    def key(self, raw: Any, taken: Any = ()) -> Any:
        if type(raw) in _ATOMS and type(raw) is not bytearray:
            return raw
        made = self.of(raw)
        if type(made) in (tuple, set):
            self.spend(len(made))
            return tuple(self.key(item) for item in made)
        if not isinstance(made, (dict, list, bytearray)):
            return made
        args = ", ".join(key_text(arg)[:100] for arg in getattr(raw, "args", ())[:8])
        name = f"{getattr(raw, 'name', 'object')}({args})"
        return f"{name} #{len(taken)}" if name in taken else name

    def _dict(self, raw: dict[Any, Any]) -> Any:
        simple = _ATOMS.issuperset(map(type, raw.values())) and _ATOMS.issuperset(map(type, raw))
        made = self.remember(raw, raw if simple else type(raw)())
        if isinstance(raw, StateDict) and raw.metadata is not None:
            made.metadata = self.of(raw.metadata)
        return made if simple else self.fill(made, raw.items())

    def _collection(self, raw: Any) -> Any:
        if is_floats(raw):
            return raw
        if type(raw) is list:
            made = self.remember(raw, [])
            made.extend(map(self.of, raw))
            return made
        if type(raw) is tuple:
            return tuple(map(self.of, raw))
        if type(raw) is frozenset:
            self.inert.add("builtins.frozenset")
        return set(map(self.key, raw))

    def _name(self, name: str) -> Any:
        raise NotImplementedError

    def _instance(self, raw: Instance) -> Any:
        raise NotImplementedError

    def attributes(self, raw: Instance, into: dict[Any, Any] | None = None) -> Any:
        """An object of an unknown class. A subclass of dict, list or tuple becomes its base."""
        self.inert.add(raw.name)
        state = state_of(raw)
        if raw.entries and not raw.args:
            made = self.fill(self.remember(raw, StateDict()), raw.entries.items())
            made.metadata = self.of(state.get("_metadata"))
            public = (pair for pair in state.items() if key_text(pair[0])[:1] != "_")
            return self.fill(made, (pair for pair in public if pair[0] not in raw.entries))
        if raw.items and not state:
            return self.of(raw.items)
        if len(raw.args) > 1 and not (raw.called or state or raw.entries):
            return self.of(raw.args)
        made = self.remember(raw, {} if into is None else into)
        made[CLASS_KEY] = raw.name
        extras = {"args": raw.args, "items": raw.items, "entries": raw.entries}
        self.fill(made, ((key, value) for key, value in extras.items() if value))
        return self.fill(made, state.items())


# A maker returns NotImplemented for a form that it does not know.
Maker = Callable[[Converter, Instance], Any]
