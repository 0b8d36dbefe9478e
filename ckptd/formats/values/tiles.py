"""One tensor from the boxes that tile it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from msgspec.structs import replace

from ckptd.formats.content import limits
from ckptd.formats.content.sources import CHUNK, Computed
from ckptd.formats.content.splicing import Corner, sliced, spliced
from ckptd.formats.content.tensors import Tensor, check_counts, geometry, whole_tensor

# Some elements of a tensor, and the index of the first of them.
Tile = tuple[Corner, Tensor]

_BLOCK = 8 * CHUNK
_MOST_CUT_AXES = 8


def cover_exactly(shape: Sequence[int], tiles: Sequence[Tile]) -> bool:
    """Whether every element is in one tile, and in no other.

    A box is a sum of the regions beyond its corners, with alternating signs. The tiles add up to
    the whole exactly if all their corners cancel against those of the whole.
    """
    boxes = [(corner, tile.shape, 1) for corner, tile in tiles if tile.geometry.numel]
    for corner, size, _ in boxes:
        check_counts(*corner)
        if not len(corner) == len(size) == len(shape):
            return False
    cut = [a for a, n in enumerate(shape) if any((c[a], size[a]) != (0, n) for c, size, _ in boxes)]
    if len(cut) > _MOST_CUT_AXES:
        raise ValueError("it is divided along too many dimensions")
    if math.prod(shape):
        boxes.append(((0,) * len(shape), tuple(shape), -1))
    weights: Counter[Corner] = Counter()
    for corner, size, sign in boxes:
        for far in product((0, 1), repeat=len(cut)):
            point = tuple(corner[a] + size[a] * step for a, step in zip(cut, far, strict=True))
            weights[point] += sign * (-1) ** sum(far)
    return not any(weights.values())


def assembled(shape: tuple[int, ...], tiles: Sequence[Tile]) -> Tensor:
    """The tiles must cover the shape exactly. No data is read until the result's is."""
    first = tiles[0][1]
    tiles = sorted((each for each in tiles if each[1].geometry.numel), key=lambda each: each[0])
    if not tiles:
        return replace(first, geometry=geometry(shape))
    if len(tiles) == 1:
        return tiles[0][1]
    parts, dtype = [tile for _, tile in tiles], first.dtype
    if any(part.dtype is not dtype or part.lazy or part.quantizer for part in parts):
        raise ValueError("its shards differ in dtype, or are quantized")
    layout = geometry(shape)
    stored = sum(storage.nbytes for storage in {part.storage for part in parts})
    limits.check_expansion(layout.numel * dtype.size, stored)
    if all(_is_one_run(part, layout.stride) for part in parts):
        return spliced(shape, parts)
    source = Computed(layout.numel * dtype.size, lambda: _blocks(shape, tiles))
    whole = whole_tensor(source, 0, dtype, layout)
    whole.storage.device = first.storage.device
    return whole


def _is_one_run(tile: Tensor, stride_of_whole: tuple[int, ...]) -> bool:
    return tile.geometry.contiguous and geometry(tile.shape, stride_of_whole).contiguous


def _blocks(shape: tuple[int, ...], tiles: Sequence[Tile], axis: int = 0) -> Iterator[Any]:
    """A few megabytes at a time, however long a row is. Axes before `axis` have one element."""
    row_bytes = math.prod(shape[axis + 1 :]) * tiles[0][1].dtype.size
    step = max(1, _BLOCK // row_bytes)
    for top in range(0, shape[axis], step):
        bottom = min(shape[axis], top + step)
        band = []
        for corner, tile in tiles:
            first, last = max(top, corner[axis]), min(bottom, corner[axis] + tile.shape[axis])
            if first < last:
                start = _with((0,) * len(shape), axis, first - corner[axis])
                part = sliced(tile, start, _with(tile.shape, axis, last - first))
                band.append((_with(corner, axis, first - top), part))
        if row_bytes > _BLOCK:
            yield from _blocks(_with(shape, axis, 1), band, axis + 1)
        else:
            yield _pasted(_with(shape, axis, bottom - top), band)


def _with(values: tuple[int, ...], axis: int, value: int) -> tuple[int, ...]:
    return (*values[:axis], value, *values[axis + 1 :])


def _pasted(shape: tuple[int, ...], tiles: Sequence[Tile]) -> Any:
    # An outline builds these tensors and never reads them, so it does without NumPy.
    import numpy as np

    from ckptd.formats.values.elements import stored_blocks

    block = np.empty(shape, f"V{tiles[0][1].dtype.size}")
    for corner, tile in tiles:
        place = tuple(slice(at, at + n) for at, n in zip(corner, tile.shape, strict=True))
        data = np.concatenate(list(stored_blocks(tile)))
        block[place] = data.view(block.dtype).reshape(tile.shape)
    return block.reshape(-1).view(np.uint8)
