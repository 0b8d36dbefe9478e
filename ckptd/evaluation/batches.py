"""Batches of any shape: their size, private copies of them on a device, and a cache of them."""

import io
import pickle
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence

_PLAIN = {int, float, bool, str, bytes, type(None), list, tuple, dict, set, pickle.PickleBuffer}
_MOVABLE = (torch.Tensor, PackedSequence)
_OVERHEAD_BYTES = 500  # What a tensor or a snapshot costs beyond its data.


class _Splitter(pickle.Pickler):
    """Pickles a batch's structure and sets its tensors aside, wherever in it they are."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.parts: dict[int, Any] = {}
        self.lengths: list[int] = []
        self.copyable = True

    def persistent_id(self, obj: Any) -> int | None:
        if type(obj) in _PLAIN:
            return None
        if isinstance(obj, PackedSequence):
            self.lengths.append(int(obj.batch_sizes[0]))
        elif not isinstance(obj, type):
            self.lengths += _leading_dimension(obj)
        if not isinstance(obj, (*_MOVABLE, type, FunctionType)):
            if _can_pickle(obj):
                return None
            self.copyable = False
        self.parts[id(obj)] = obj
        return id(obj)


class _Joiner(pickle.Unpickler):
    def __init__(self, structure: bytes, parts: Mapping[int, Any]) -> None:
        super().__init__(io.BytesIO(structure))
        self._parts = parts

    def persistent_load(self, pid: Any) -> Any:
        return self._parts[pid]


class Snapshot:
    """A batch as it was yielded. Whatever is done to a copy of it, the next copy is the same."""

    def __init__(self, batch: Any) -> None:
        structure = io.BytesIO()
        splitter = _Splitter(structure)
        splitter.dump(batch)
        self._structure, self._parts = structure.getvalue(), splitter.parts
        self.copyable = splitter.copyable
        self.size = _size(batch, splitter.lengths)

    @property
    def nbytes(self) -> int:
        tensors = [p.data for p in self._parts.values() if isinstance(p, _MOVABLE)]
        data = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        return len(self._structure) + data + _OVERHEAD_BYTES * (len(tensors) + 1)

    def copy(self, device: torch.device) -> Any:
        return _Joiner(self._structure, self._parts_on(device)).load()

    def detach(self) -> None:
        """Own the tensors, as a loader may reuse its buffers or hold a descriptor for each."""
        self._parts = self._parts_on(torch.device("cpu"))

    def _parts_on(self, device: torch.device) -> dict[int, Any]:
        return {key: _copied(part, device) for key, part in self._parts.items()}


class BatchCache:
    """Whole passes over the data, within a budget. The least recently used go first."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._passes: dict[Hashable, tuple[list[Snapshot], int]] = {}
        self._unfit: set[Hashable] = set()

    def batches(self, key: Hashable, load: Callable[[], Iterable[Snapshot]]) -> Iterable[Snapshot]:
        if key in self._passes:
            self._passes[key] = self._passes.pop(key)
            return self._passes[key][0]
        return load() if key in self._unfit else self._recorded(key, load())

    def _recorded(self, key: Hashable, snapshots: Iterable[Snapshot]) -> Iterator[Snapshot]:
        kept: list[Snapshot] = []
        used = 0
        for snapshot in snapshots:
            used += snapshot.nbytes
            if key not in self._unfit and snapshot.copyable and self._make_room(used):
                snapshot.detach()
                kept.append(snapshot)
            else:
                self._unfit.add(key)
                kept.clear()
            yield snapshot
        if kept:
            self._passes[key] = (kept, used)

    def _make_room(self, needed: int) -> bool:
        if needed > self._budget:
            return False
        while needed + sum(used for _, used in self._passes.values()) > self._budget:
            del self._passes[next(iter(self._passes))]
        return True


def _copied(part: Any, device: torch.device) -> Any:
    if isinstance(part, PackedSequence):  # Its batch sizes must stay on the CPU.
        return part._replace(data=part.data.clone()).to(device)  # type: ignore[arg-type]
    return part.to(device, copy=True) if isinstance(part, torch.Tensor) else part


def _leading_dimension(value: Any) -> list[int]:
    if not hasattr(type(value), "shape"):
        return []
    if getattr(value, "is_nested", False):
        return [value.size(0)]
    return list(value.shape[:1]) if isinstance(value.shape, tuple) else []


def _size(batch: Any, first_dimensions: list[int]) -> int:
    """The number of examples: the usual first dimension, unless they come as lists, unstacked."""
    columns = list(batch.values()) if isinstance(batch, Mapping) else batch
    if not isinstance(columns, list | tuple):
        columns = []
    lists = [column for column in columns if isinstance(column, list | tuple)]
    if not first_dimensions:
        return len(lists[0] if lists and not isinstance(batch, list) else columns or [batch])
    usual = Counter(first_dimensions).most_common()
    is_unstacked = len(usual) > 1 and len(lists) == len(columns) > 1 and _are_alike(lists)
    return len(lists[0]) if is_unstacked else usual[0][0]


def _are_alike(columns: Sequence[Sequence[Any]]) -> bool:
    is_uniform = all(len(set(map(type, column))) == 1 for column in columns)
    return is_uniform and len(set(map(len, columns))) == 1


def _can_pickle(value: Any) -> bool:
    try:
        value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    except (TypeError, NotImplementedError):
        return False
    return True
