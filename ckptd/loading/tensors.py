"""A checkpoint as real tensors, and into real models. The file is read by ckptd's own reader."""

import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import torch

from ckptd.conversion.examine import examine
from ckptd.conversion.saves import opened
from ckptd.conversion.statuses import label, naming, sentence
from ckptd.findings import Request
from ckptd.formats.content.mapping import Mapper
from ckptd.formats.content.tensors import Composite, Size, Storage, Symbol, Tensor
from ckptd.formats.content.walk import storages_in
from ckptd.formats.writers.sinks import MemorySink
from ckptd.loading.targets import fit

MapLocation = str | torch.device | Mapping[str, Any] | Callable[[Any, str], Any] | None


def load(request: Request, map_location: MapLocation = "cpu") -> dict[str, Any]:
    """The normalized dict. A damaged save raises, and a non-finite one warns."""
    with naming(request), opened(request) as save:
        content = save.normalized("")
        buffers = {each: _allocate(each.nbytes) for each in storages_in(content)}
        sink = MemorySink({storage: buffer.numpy().data for storage, buffer in buffers.items()})
        verdict, _ = examine(save, sink, buffers)
        if not save.copy:
            content["source"]["digest"] = verdict.digest
        loaded: dict[str, Any] = _Materializer(buffers, map_location).of(content)
    if verdict.status != "ok":
        warnings.warn(sentence(label(request), verdict.status, verdict.problem), stacklevel=3)
    return loaded


def load_into(
    request: Request, model: Any, optimizer: Any = None, *, strict: bool = True
) -> dict[str, Any]:
    """Load a module, wrapped or not, and its optimizer; or dicts of them, by the save's keys."""
    checkpoint = load(request)
    for note in fit(checkpoint, label(request), model, optimizer, strict):
        warnings.warn(note, stacklevel=3)
    return checkpoint


def _allocate(nbytes: int) -> torch.Tensor:
    return torch.empty(nbytes, dtype=torch.uint8, device="cpu")


class _Materializer(Mapper):
    def __init__(self, buffers: dict[Storage, torch.Tensor], map_location: MapLocation) -> None:
        super().__init__({})
        self._buffers, self._map_location = buffers, map_location
        self._storages: dict[Storage, torch.UntypedStorage] = {}

    def state_dict(self, metadata: Any) -> dict[Any, Any]:
        made: Any = OrderedDict()
        if metadata is not None:
            made._metadata = metadata
        return made  # type: ignore[no-any-return]

    def leaf(self, value: Any) -> Any:
        match value:
            case Tensor() | Composite():
                made = self._dense(value) if isinstance(value, Tensor) else self.of(value.call)
                if value.parameter:
                    return torch.nn.Parameter(made, value.requires_grad)
                return made.requires_grad_() if value.requires_grad else made
            case Storage():
                return self._typed(value)
            case Size():
                return torch.Size(value)
            case Symbol(name, args):
                # The name is one of the reader's own, never the file's.
                found: Any = reduce(getattr, name.split(".")[1:], torch)
                return found if args is None else found(*self.of(args))
        return value

    def _dense(self, tensor: Tensor) -> Any:
        view = tensor.offset, tensor.geometry.shape, tensor.geometry.stride
        if tensor.quantizer:
            rebuild: Any = torch._utils._rebuild_qtensor
            quantizer = self.of(tensor.quantizer)
            return rebuild(self._typed(tensor.storage), *view, quantizer, False, OrderedDict())
        storage: Any = self._untyped(tensor.storage)
        dtype = getattr(torch, tensor.dtype.name)
        made = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *view)
        made = made.conj() if "conj" in tensor.lazy else made
        return torch._neg_view(made) if "neg" in tensor.lazy else made

    def _typed(self, storage: Storage) -> Any:
        typed: Any = torch.storage.TypedStorage
        dtype = getattr(torch, storage.dtype.name)
        return typed(wrap_storage=self._untyped(storage), dtype=dtype, _internal=True)

    def _untyped(self, storage: Storage) -> torch.UntypedStorage:
        if storage not in self._storages:
            on_cpu = self._buffers[storage].untyped_storage()
            self._storages[storage] = _placed(on_cpu, storage.device, self._map_location)
        return self._storages[storage]


def _placed(storage: torch.UntypedStorage, saved_on: str, where: MapLocation) -> Any:
    """As `torch.load` does, except that what is not mapped stays on the CPU."""
    if callable(where):
        placed = where(storage, saved_on)
        return storage if placed is None else placed
    device = where.get(saved_on, where.get("cpu")) if isinstance(where, Mapping) else where
    if device is None or device == "cpu":
        return storage
    restore: Any = torch.serialization.default_restore_location
    return restore(storage, str(device))
