"""Where one rank's piece of a tensor lies in the whole, as each kind of piece states it."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, product
from typing import Any, NamedTuple

from ckptd.formats.content.scalars import number
from ckptd.formats.content.splicing import sliced
from ckptd.formats.content.tensors import Tensor, check_counts, geometry
from ckptd.formats.content.walk import entries
from ckptd.formats.pickles.converter import CLASS_KEY
from ckptd.formats.readers.dcp import CHUNKS
from ckptd.formats.values.tiles import Tile

_MOST_TILES = 10_000
# The indices that a rank holds along one axis.
_Indices = list[range]


class Share(NamedTuple):
    """`shape` is the whole tensor's, if it is stated. `mesh` has the size of each dimension of the
    ranks, and `place` this rank's index along each.

    Torch has two ways to divide a tensor with the same placements, which differ where the shards
    are uneven. `readings` has the tiles under each way, or None where the piece does not fit it.
    """

    shape: tuple[int, ...] | None
    readings: list[list[Tile] | None]
    mesh: tuple[int, ...] = ()
    place: tuple[int, ...] = ()


def is_share(value: Any) -> bool:
    name = value.get(CLASS_KEY) if isinstance(value, dict) else None
    return type(name) is str and name in READERS


def holds_a_share(content: Any) -> bool:
    pending, seen = [content], {id(content)}
    for value in pending:
        if is_share(value):
            return True
        for _, child in entries(value):
            if isinstance(child, (dict, list, tuple)) and id(child) not in seen:
                seen.add(id(child))
                pending.append(child)
    return False


def share_of(piece: dict[str, Any]) -> Share:
    """Raises one of `limits.MALFORMED` for a form that is not known."""
    return READERS[piece[CLASS_KEY]](piece)


def _dense(value: Any) -> Tensor:
    if type(value) is not Tensor:
        raise ValueError("its pieces are not plain tensors")
    return value


def _chunks(piece: dict[str, Any]) -> Share:
    tiles = [(tuple(corner), _dense(tensor)) for corner, tensor in piece["chunks"]]
    return Share(piece["shape"] and geometry(tuple(piece["shape"])).shape, [tiles])


def _sharded_tensor(piece: dict[str, Any]) -> Share:
    shards, metadata, group = piece["state"][:3]
    tiles = [(tuple(each["metadata"]["shard_offsets"]), _dense(each["tensor"])) for each in shards]
    check_counts(ranks := group["local_world_size"], rank := group["local_rank"])
    return Share(geometry(tuple(metadata["size"])).shape, [tiles], (ranks,), (rank,))


def _dtensor(piece: dict[str, Any]) -> Share:
    spec, local = piece["_spec"], _dense(piece["_local_tensor"])
    shape, mesh = geometry(tuple(piece["shape"])).shape, _mesh_shape(spec["mesh"])
    place = spec["mesh"]["_coordinate_on_dim"]
    if place is None:
        return Share(shape, [[], []], mesh)  # This rank is no part of the mesh.
    check_counts(*mesh, *place)
    cuts = {}
    for index, (placement, count, rank) in enumerate(
        zip(spec["placements"], mesh, place, strict=True)
    ):
        kind = placement[CLASS_KEY].rpartition(".")[2]
        if kind in ("Shard", "_StridedShard"):
            axis = range(len(shape))[placement["dim"]]
            cuts[index] = _Cut(axis, count, rank, number(placement.get("split_factor")) or 1)
        elif kind != "Replicate":
            raise ValueError(f"its placement is {kind}")
    stated = [index for _, indices in spec.get("shard_order") or () for index in indices]
    in_order = [cuts[index] for index in (stated if len(stated) == len(cuts) else cuts)]
    # FSDP2 divides what tensor parallelism left it, and marks that order with a stride.
    nested = [cut for cut in in_order if cut.stride == 1]
    nested += [cut._replace(stride=1) for cut in reversed(in_order) if cut.stride > 1]
    readings = [_tiles(shape, local, in_order)]
    if nested != in_order and _strides_only_mark_the_order(in_order):
        readings.insert(0, _tiles(shape, local, nested))
    return Share(shape, [readings[0], readings[-1]], mesh, tuple(place))


def _mesh_shape(mesh: dict[str, Any]) -> tuple[int, ...]:
    """Torch kept a tensor of ranks at first, then a layout's sizes, and then its axes."""
    if "_layout" not in mesh:
        return _dense(mesh.get("mesh", mesh.get("_mesh"))).shape
    layout = mesh["_layout"]
    sizes = [axis["shape"] for axis in layout["axes"]] if "axes" in layout else layout["shape"]
    return tuple(map(_product, sizes if isinstance(sizes, (list, tuple)) else [sizes]))


def _product(sizes: Any) -> int:
    found = math.prod(map(_product, sizes)) if isinstance(sizes, tuple) else sizes
    check_counts(found)
    return int(found)


class _Cut(NamedTuple):
    """Rank `rank` of `ranks` takes its chunk of each of `stride` chunks along `axis`."""

    axis: int
    ranks: int
    rank: int
    stride: Any


def _strides_only_mark_the_order(cuts: list[_Cut]) -> bool:
    return all(
        cut.stride in (1, math.prod(c.ranks for c in cuts[at + 1 :] if c.axis == cut.axis))
        for at, cut in enumerate(cuts)
    )


def _tiles(shape: tuple[int, ...], local: Tensor, cuts: Sequence[_Cut]) -> list[Tile] | None:
    held = [[range(size)] for size in shape]
    for cut in cuts:
        if cut.stride * len(held[cut.axis]) > _MOST_TILES:
            raise ValueError("it is divided too finely")
        outer = (_chunk(held[cut.axis], cut.stride, index) for index in range(cut.stride))
        held[cut.axis] = [run for each in outer for run in _chunk(each, cut.ranks, cut.rank)]
    sizes = tuple(sum(map(len, runs)) for runs in held)
    if sizes != local.shape:
        return None if math.prod(sizes) or local.geometry.numel else []
    if math.prod(map(len, held)) > _MOST_TILES:
        raise ValueError("it is divided too finely")
    if all(len(runs) <= 1 for runs in held):
        return [(tuple(runs[0].start if runs else 0 for runs in held), local)]
    placed = [list(zip(accumulate(map(len, runs), initial=0), runs, strict=False)) for runs in held]
    return [
        (
            tuple(run.start for _, run in box),
            sliced(local, tuple(at for at, _ in box), [len(run) for _, run in box]),
        )
        for box in product(*placed)
    ]


def _chunk(runs: _Indices, count: int, index: int) -> _Indices:
    """As `torch.chunk` divides: the last chunks are short or empty."""
    size = -(-sum(map(len, runs)) // count)
    taken, first = [], size * index
    for run in runs:
        taken.append(run[max(0, first) : max(0, first + size)])
        first -= len(run)
    return [run for run in taken if run]


READERS: dict[str, Callable[[dict[str, Any]], Share]] = {
    "torch.distributed.tensor.DTensor": _dtensor,
    "torch.distributed.tensor._api.DTensor": _dtensor,
    "torch.distributed._tensor.api.DTensor": _dtensor,
    "torch.distributed._tensor.DTensor": _dtensor,
    "torch.distributed._shard.sharded_tensor.api.ShardedTensor": _sharded_tensor,
    CHUNKS: _chunks,
}
