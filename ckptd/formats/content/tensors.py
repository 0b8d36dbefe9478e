"""What stands in for torch's objects: descriptions of tensors, with their data left on disk."""

import math
import pickle
import struct
from collections.abc import Iterable
from functools import lru_cache
from operator import attrgetter
from typing import Any, NoReturn

from msgspec import Struct

from ckptd.errors import Corrupt
from ckptd.formats.content.dtypes import UNTYPED, DType
from ckptd.formats.content.sources import Bytes, Source

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_MAX_DIMENSIONS = 64


class Sealed(Struct, eq=False):
    """A record that a pickle can hold but not alter."""

    def __setstate__(self, state: object) -> NoReturn:
        raise pickle.UnpicklingError("state is set on a tensor")


class Storage(Sealed):
    """A run of bytes in a source. While `behind_header`, `offset` is that of a zip record's
    header: finding the data costs one read per record, which an outline does without."""

    source: Source
    offset: int
    nbytes: int
    dtype: DType = UNTYPED
    device: str = "cpu"
    crc: int | None = None
    behind_header: bool = False

    def start(self) -> int:
        if self.behind_header:
            self.step_over_header(self.source.read(self.offset, _LOCAL_HEADER.size), 0)
        return self.offset

    def step_over_header(self, data: Bytes, at: int) -> None:
        """Find the data, given bytes that hold the record's header at `at`."""
        signature, name_length, extra_length = _LOCAL_HEADER.unpack_from(data, at)
        start = self.offset + _LOCAL_HEADER.size + name_length + extra_length
        if signature != b"PK\3\4" or start + self.nbytes > self.source.size:
            raise DamagedStorage("damaged record header", self)
        self.offset, self.behind_header = start, False

    def read(self, offset: int, length: int) -> bytes:
        return self.source.read(self.start() + offset, length)


def in_source_order(storages: Iterable[Storage]) -> list[Storage]:
    ordered = sorted(storages, key=attrgetter("offset"))
    sources = dict.fromkeys(map(attrgetter("source"), ordered))
    if len(sources) > 1:
        rank = {source: index for index, source in enumerate(sources)}
        ordered.sort(key=lambda storage: rank[storage.source])
    return ordered


class DamagedStorage(Corrupt):
    """Damage found where only the storage is known; a caller names its tensor."""

    def __init__(self, problem: str, storage: Storage) -> None:
        super().__init__(problem)
        self.storage = storage


class Geometry(Struct, frozen=True, eq=False):
    """`span` counts the elements from the first to the last; `dense` says all are covered."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    numel: int
    span: int
    dense: bool
    contiguous: bool


def check_counts(*counts: Any) -> None:
    if not all(type(count) is int and 0 <= count < 1 << 63 for count in counts):
        raise ValueError("a size, stride or offset is not a count")


@lru_cache(maxsize=4096)
def geometry(shape: tuple[int, ...], stride: tuple[int, ...] | None = None) -> Geometry:
    if len(shape) > _MAX_DIMENSIONS:
        raise ValueError("a tensor has too many dimensions")
    check_counts(*shape)
    if stride is None:
        stride = tuple(math.prod(n or 1 for n in shape[axis + 1 :]) for axis in range(len(shape)))
    numel = math.prod(shape)
    check_counts(math.prod(n or 1 for n in shape), *stride)
    axes = [(step, size) for step, size in zip(stride, shape, strict=True) if size > 1]
    span = 1 + sum(step * (size - 1) for step, size in axes) if numel else 0
    dense = not numel or _gapless(sorted(axis for axis in axes if axis[0]))
    contiguous = not numel or _gapless(axes[::-1])
    return Geometry(tuple(shape), tuple(stride), numel, span, dense, contiguous)


def _gapless(axes: list[tuple[int, int]]) -> bool:
    expected = 1
    for step, size in axes:
        if step != expected:
            return False
        expected *= size
    return True


class Tensor(Sealed):
    """`lazy` holds "conj" or "neg" where torch has yet to apply them to the stored values."""

    storage: Storage
    dtype: DType
    offset: int
    geometry: Geometry
    requires_grad: bool = False
    lazy: tuple[str, ...] = ()
    quantizer: tuple[Any, ...] | None = None
    parameter: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.geometry.shape

    @property
    def nbytes(self) -> int:
        return self.geometry.numel * self.dtype.size

    @property
    def view(self) -> tuple[object, ...]:
        """Equal for tensors that are tied."""
        return self.storage, self.dtype, self.offset, self.shape, self.geometry.stride, self.lazy


def whole_tensor(source: Source, offset: int, dtype: DType, layout: Geometry) -> Tensor:
    stored_as = dtype if dtype.storage else UNTYPED
    return Tensor(Storage(source, offset, layout.numel * dtype.size, stored_as), dtype, 0, layout)


class Symbol(Struct, frozen=True):
    """One of torch's own names, such as `torch.float32`; with `args`, a call to it."""

    name: str
    args: tuple[Any, ...] | None = None


class Composite(Sealed):
    """A sparse, nested or meta tensor: torch's call that rebuilds it, and its stored values."""

    layout: str
    call: Symbol
    dtype: DType
    shape: tuple[int, ...]
    values: Tensor | None
    requires_grad: bool = False
    parameter: bool = False


class Size(tuple[int, ...]):
    """A `torch.Size`."""


class StateDict(dict[Any, Any]):
    """An OrderedDict, with the `_metadata` that torch hangs on a state dict."""

    metadata: Any = None
    from_module = False

    @classmethod
    def like(cls, model: Any, entries: Any) -> "StateDict":
        """These entries, with the `_metadata` of `model` if it has any."""
        made = cls(entries)
        made.metadata = getattr(model, "metadata", None)
        return made

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            self.metadata = state.get("_metadata")


class Piece(dict[Any, Any]):
    """The attributes of a sharded or packed tensor, which only its framework can make whole."""


class Bundle(dict[str, Any]):
    """The content of each file in an archive, by its name there."""


TENSOR_TYPES = (Tensor, Composite, Piece)
