"""How many examples each batch of a pass holds. One batch alone often cannot tell."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Sized
from itertools import islice
from typing import Any, NamedTuple

from torch.nn.utils.rnn import PackedSequence
from torch.utils.data import DataLoader, IterableDataset

_DEPTH = 5
# Enough members of a list to see what it is.
_SAMPLE = 8

Path = tuple[object, ...]


class Length(NamedTuple):
    """A tensor's leading dimensions, or a list's length. `ragged` members differ in size."""

    path: Path
    dimensions: tuple[int, ...]
    is_list: bool = False
    ragged: bool = False


def lengths_in(value: Any, path: Path = ()) -> list[Length]:
    if isinstance(value, PackedSequence):
        return [Length(path, (int(value.batch_sizes[0]),))]
    if hasattr(type(value), "shape"):
        shape = (value.size(0),) if getattr(value, "is_nested", False) else value.shape
        return [Length(path, tuple(shape[:2]))] if isinstance(shape, tuple) and shape else []
    members = dict(_members(value)) if len(path) < _DEPTH else {}
    inside = [lengths_in(member, (*path, key)) for key, member in members.items()]
    found = [length for lengths in inside for length in lengths]
    if not isinstance(value, list | tuple):
        return found
    are_alike = len({_kind(member) for member in members.values()}) == 1
    differ = len({tuple(length.dimensions for length in lengths) for lengths in inside}) > 1
    stacked = len({length.dimensions[0] for length in found if not length.is_list}) == 1
    is_a_pair = not path and len(value) == 2
    return [
        Length(path, (len(value),), True, are_alike and differ and not stacked and not is_a_pair),
        *found,
    ]


def _members(value: Any) -> Iterator[tuple[object, Any]]:
    if isinstance(value, list | tuple):
        return islice(enumerate(value), _SAMPLE)
    if isinstance(value, Mapping):
        return iter(value.items())
    return iter(() if callable(value) else getattr(value, "__dict__", {}).items())


def _kind(value: Any) -> object:
    keys = tuple(value) if isinstance(value, Mapping) else None
    return type(value), keys, getattr(value, "dtype", None), getattr(value, "ndim", None)


def stated_by(data: Any) -> Iterator[int]:
    """Each batch's size, if it is a DataLoader that knows them."""
    if not isinstance(data, DataLoader) or isinstance(data.dataset, IterableDataset):
        return
    if (size := data.batch_size) and isinstance(data.sampler, Sized):
        total = len(data.sampler)
        yield from (min(size, total - start) for start in range(0, total, size))


def sizes_of(batches: Sequence[list[Length]], stated: Sequence[int | None]) -> list[int]:
    """The loader's word, unless its batches contradict it, as when a collate drops examples."""
    borne_out = [
        size
        for size, lengths in zip(stated, batches, strict=True)
        if size and any(size in length.dimensions for length in lengths)
    ]
    if len(borne_out) == len(batches):
        return borne_out
    unstacked = _lists_of_examples(batches)
    return [_usual(lengths, unstacked) for lengths in batches]


def _lists_of_examples(batches: Sequence[list[Length]]) -> set[Path]:
    """A list of a batch's fields has the same length in every batch, and its tensors agree."""
    seen = defaultdict(set)
    lists = [length for lengths in batches for length in lengths if length.is_list]
    for length in lists:
        seen[length.path].add(length.dimensions)
    return {length.path for length in lists if length.ragged or len(seen[length.path]) > 1}


def _usual(lengths: list[Length], unstacked: set[Path]) -> int:
    outside = [
        length
        for length in lengths
        if not any(length.path[:end] in unstacked for end in range(len(length.path)))
    ]
    telling = [length for length in outside if not length.is_list or length.path in unstacked]
    votes = Counter(length.dimensions[0] for length in telling)
    return votes.most_common(1)[0][0] if votes else 1
