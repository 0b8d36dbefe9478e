"""The restricted unpickler: no name in a pickle is ever imported, and none is ever called."""

import io
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, Self

from ckptd.formats.content import limits
from ckptd.formats.content.document import Document
from ckptd.formats.content.dtypes import BY_STORAGE, DType
from ckptd.formats.content.sources import Memory, Source
from ckptd.formats.content.tensors import StateDict, Storage, Tensor, geometry

FindStorage = Callable[[str, DType, int, str], Storage]
_PYTHON_2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


class Instance:
    """What a pickle asked of a class or function, written down instead of done.

    Each name gets a subclass of its own, because the NEWOBJ opcode insists on a real class.
    """

    name = "object"
    storage_dtype: DType | None = None
    state: Any = None
    called = False
    args: tuple[Any, ...]
    items: list[Any]
    entries: dict[Any, Any]

    def __new__(cls, /, *args: Any, **keywords: Any) -> Self:
        self = super().__new__(cls)
        self.args, self.items, self.entries = args, [], keywords
        return self

    def __init__(self, /, *args: Any, **keywords: Any) -> None:
        self.called = True

    def __call__(self, *args: Any) -> "Instance":
        return Instance(self, *args)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, item: Any) -> None:
        self.items.append(item)

    add = append


def state_of(raw: Instance) -> dict[Any, Any]:
    """An object's attributes, those in slots included."""
    state = raw.state
    if state is None or isinstance(state, dict):
        return state or {}
    if type(state) is tuple and len(state) == 2 and isinstance(state[1], dict):
        attributes, slots = state
        if attributes is None or isinstance(attributes, dict):
            return {**(attributes or {}), **slots}
    return {"state": state}


class Builder(partial[Any]):
    """One of our own functions under a pickle's name for it, sealed against the BUILD opcode."""

    name: str

    def __setstate__(self, state: object) -> NoReturn:
        raise pickle.UnpicklingError("state is set on a function")


class StorageView(Instance):
    """A slice of a storage, as torch saved it before 0.4: the storage and an offset."""


class _Restricted(pickle.Unpickler):
    """Kept apart from its owner, whom builders in the memo refer to: the collector cannot see
    into a C unpickler's memo, so a cycle through it would never be freed."""

    def __init__(self, data: bytes, owner: "Unpickler") -> None:
        # Without a `peek` method the C unpickler makes one Python call per opcode.
        stream = io.BufferedReader(io.BytesIO(data), min(len(data) + 1, 1 << 17))
        super().__init__(stream, encoding="latin1")
        self._owner = owner
        self.persistent_load = owner.storage  # type: ignore[method-assign]

    def find_class(self, module: str, name: str, /) -> Any:
        return self._owner.stand_in(module, name)


class Unpickler:
    """Loads a screened pickle. `strays` gathers the tensors that point outside their storage."""

    def __init__(
        self,
        data: bytes,
        read_legacy: Callable[[Source], Document],
        find_storage: FindStorage | None = None,
    ) -> None:
        self._data = data
        self.size = len(data)
        self.strays: list[Tensor] = []
        self.storages: dict[str, Storage] = {}
        self._read_legacy = read_legacy
        self._find_storage = find_storage
        self._classes: dict[str, type[Instance]] = {}
        self._tensors = self._unpacked = 0

    def load(self) -> Any:
        return _Restricted(self._data, self).load()

    def stand_in(self, module: str, name: str) -> Any:
        full_name = f"{_PYTHON_2_MODULES.get(module, module)}.{name}"
        if full_name not in _BUILT_AT_ONCE:
            return self._class(full_name)
        builder = Builder(_BUILT_AT_ONCE[full_name], self)
        builder.name = full_name
        return builder

    def _class(self, name: str) -> type[Instance]:
        name = name[:500]
        if name not in self._classes:
            if len(self._classes) >= limits.CLASSES:
                raise limits.past("class count", limits.CLASSES, "classes")
            dtype = BY_STORAGE.get(name.rpartition(".")[2])
            self._classes[name] = type("Inert", (Instance,), {"name": name, "storage_dtype": dtype})
        return self._classes[name]

    def storage(self, saved: Any) -> Any:
        view = None
        if len(saved) != 5:
            # The legacy format also notes each module class's source, and views of storages.
            if saved[0] == "module" and isinstance(saved[1], type):
                return saved[1]
            *saved, view = saved
        kind, storage_class, key, device, count = saved
        dtype = storage_class.storage_dtype
        well_typed = type(key) is type(device) is str and type(count) is int and count >= 0
        if kind != "storage" or not (well_typed and dtype and self._find_storage):
            raise pickle.UnpicklingError("unknown persistent id")
        storage = self.storages.get(key)
        if storage is None:
            storage = self.storages[key] = self._find_storage(key, dtype, count, device)
        elif storage.dtype is not dtype and not storage.nbytes:
            # torch lets empty tensors of different types share one key.
            storage = Storage(storage.source, 0, 0, dtype, device)
        return StorageView(storage, view[1]) if view else storage

    def tensor(
        self,
        storage: Any,
        offset: Any,
        shape: Any,
        stride: Any,
        requires_grad: Any = False,
        hooks: Any = None,
        lazy: Any = None,
        *,
        dtype: DType | None = None,
    ) -> Tensor:
        if type(storage) is StorageView:
            storage, offset = storage.args[0], offset + storage.args[1]
        if type(storage) is not Storage or type(offset) is not int or not 0 <= offset < 1 << 62:
            raise pickle.UnpicklingError("a tensor has no storage or no offset")
        dtype = dtype or storage.dtype
        layout = geometry(shape, stride)
        tensor = Tensor(storage, dtype, offset, layout, requires_grad is True and bool(dtype.lane))
        if lazy:
            possible = ("conj", "neg") if dtype.name.startswith("complex") else ("neg",)
            tensor.lazy = tuple(flag for flag in possible if lazy.get(flag))
        if (offset + layout.span) * dtype.size > storage.nbytes * dtype.packed and layout.span:
            self.strays.append(tensor)
        self._tensors += 1
        if self._tensors > limits.TENSORS:
            limits.check_tensor_count(self._tensors)
        return tensor

    def _ordered_dict(self, *pairs: Any) -> Any:
        return self._class("collections.OrderedDict")(*pairs) if pairs else StateDict()

    def _attribute(self, owner: Any, name: Any, *default: Any) -> Any:
        """Nested classes and enum members are saved as `getattr` calls."""
        if isinstance(owner, type) and issubclass(owner, Instance) and type(name) is str:
            return self._class(f"{owner.name}.{name}")
        return self._class("builtins.getattr")(name)

    def _reconstruct(self, cls: Any, base: Any, value: Any) -> Instance:
        """How protocols 0 and 1 make an object."""
        instance = self._new(cls)
        if type(value) is dict:
            instance.entries = value
        elif type(value) is list:
            instance.items = value
        elif value is not None:
            instance.args = value if type(value) is tuple else (value,)
        return instance

    def _new(self, cls: Any, *args: Any) -> Instance:
        if not issubclass(cls, Instance):
            raise pickle.UnpicklingError("an object has no class")
        instance: Instance = Instance.__new__(cls, *args)
        return instance

    def _storage_from_bytes(self, data: Any) -> Any:
        """Outside `torch.save`, a storage pickles itself as a whole legacy file."""
        if isinstance(data, Instance):
            data = data.args[0].encode("latin1")
        self._unpacked += len(data)
        if self._unpacked > self.size:
            raise limits.too_expanded()
        storage = self._read_legacy(Memory(data)).content
        if type(storage) is not Storage:
            raise pickle.UnpicklingError("a storage holds something else")
        return storage

    def _class_by_value(self, metaclass: Any, name: Any, *definition: Any) -> type[Instance]:
        return self._class(name if type(name) is str else "object")


# The rest waits for `plain`. These are either very frequent, or needed by later opcodes.
_BUILT_AT_ONCE: dict[str, Callable[..., Any]] = {
    "torch._utils._rebuild_tensor_v2": Unpickler.tensor,
    "collections.OrderedDict": Unpickler._ordered_dict,
    "torch.storage._load_from_bytes": Unpickler._storage_from_bytes,
    "builtins.getattr": Unpickler._attribute,
    "copyreg._reconstructor": Unpickler._reconstruct,
    "copyreg.__newobj__": Unpickler._new,
    "dill._dill._create_type": Unpickler._class_by_value,
    "cloudpickle.cloudpickle._make_skeleton_class": Unpickler._class_by_value,
}
