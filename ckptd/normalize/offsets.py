"""The safetensors shards of torch.distributed.checkpoint, which state only where each piece starts.

Each rank writes `shard-RANK-NAME`. None gives a tensor's whole shape or the number of ranks.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from itertools import product
from typing import Any

from ckptd.errors import Truncated
from ckptd.formats.content import limits
from ckptd.formats.content.tensors import check_counts
from ckptd.formats.pickles.converter import CLASS_KEY
from ckptd.formats.readers.dcp import CHUNKS
from ckptd.formats.values.tiles import Tile
from ckptd.normalize import words

SHARDING_INFO = "DCP_SHARDING_INFO"
_MOST_SHAPES = 200
_Tiles = dict[str, Tile]
# The sizes of a tensor's pieces along one axis, in order.
_Cuts = tuple[int, ...]


def tiles_in(name: str, content: Any, metadata: Mapping[str, str]) -> _Tiles | None:
    """None if the file is no such shard."""
    if SHARDING_INFO not in metadata:
        return None
    with limits.parsing(f"the {SHARDING_INFO} of {name}"):
        stated = json.loads(metadata[SHARDING_INFO])
        tiles = {key: (tuple(stated[key]["saved_offsets"]), each) for key, each in content.items()}
        check_counts(*(at for corner, _ in tiles.values() for at in corner))
    return tiles


def as_pieces(tiles: _Tiles) -> dict[str, Any]:
    return {key: {CLASS_KEY: CHUNKS, "shape": None, "chunks": [t]} for key, t in tiles.items()}


def why_ranks_may_be_missing(files: Mapping[str, _Tiles]) -> str | None:
    """`files` are in the order of their ranks. Raises Truncated where one is surely missing."""
    ranks = {int(words.RANK_PREFIX.findall(file)[0]) for file in files}
    if len(ranks) == 1:
        return "it is one rank's file, and does not say how many there are"
    _check_numbering(files, ranks)
    by_key = defaultdict(list)
    for key, tile in (pair for tiles in files.values() for pair in tiles.items()):
        by_key[key].append(tile)
    if needed := _more_ranks_that_fit(by_key.values(), len(ranks)):
        return f"its tensors fit together with {needed} ranks, and it has the files of {len(ranks)}"
    return None


def _check_numbering(files: Collection[str], ranks: set[int]) -> None:
    """A rank may have no tensor for one of the files, but some rank has."""
    if absent := next((rank for rank in range(1, max(ranks)) if rank not in ranks), None):
        name = words.RANK_PREFIX.sub(f"shard-{absent:05}-", next(iter(files)))
        raise Truncated(f"the shard {name} is missing")
    if matches := [match for file in files if (match := words.SHARD_NAME.fullmatch(file))]:
        numbers, count = {int(match[2]) for match in matches}, int(matches[0][3])
        if absent := next((n for n in range(1, count + 1) if n not in numbers), None):
            raise Truncated(f"every rank's file {absent} of {count} is missing")


def _more_ranks_that_fit(tensors: Collection[list[Tile]], ranks: int) -> int | None:
    """A larger number of ranks, if the pieces suit it better than `ranks`, or either way."""
    # Replicas share out the writing, so the ranks are a multiple of a tensor's pieces.
    full = (len(tiles) for tiles in tensors if all(tile.geometry.numel for _, tile in tiles))
    if lacking := -ranks % max(full, default=1):
        return ranks + lacking
    # A tensor with three axes may be a stack of experts, whose number is no layer's output.
    divided = Counter(_cuts(t) for t in tensors if len(t) > 1 and len(t[0][1].shape) != 3)
    del divided[()]
    # With only a few rows for each rank, the short piece may come before the last one.
    if any(len(rows) == ranks <= rows[0] > rows[-1] > 0 for rows, *_ in divided):
        return None
    fits = _fits_by_ranks(dict(divided.most_common(_MOST_SHAPES)), ranks)
    own = fits.pop(ranks, (0, 0))
    # Among the many numbers beyond twice the ranks, one may fit just as well by chance.
    rivals = [n for n, fit in fits.items() if (fit >= own if n <= 2 * ranks else fit[0] > own[0])]
    return max(rivals, key=fits.__getitem__, default=None)


def _cuts(tiles: list[Tile]) -> tuple[_Cuts, ...]:
    """Of the rows, and of the columns if there are any."""
    placed = (zip(corner, tile.shape[:2], strict=False) for corner, tile in tiles)
    return tuple(tuple(n for _, n in sorted(set(axis))) for axis in zip(*placed, strict=False))


def _fits_by_ranks(divided: dict[tuple[_Cuts, ...], int], ranks: int) -> dict[int, tuple[int, int]]:
    """One layer's output is another's input, so a divided axis is as long as an undivided one.

    For each number of ranks, gives how many divided axes find such a match, and how many matches.
    """
    widths: Counter[int] = Counter()
    for axes, count in divided.items():
        widths.update({cuts[0]: count for cuts in axes if len(cuts) == 1})
    fits: dict[int, tuple[int, int]] = {}
    for axes, count in divided.items():
        for cuts, (width, uses) in product(axes, widths.items()):
            others = uses - ((width,) in axes)
            if others and len(cuts) > 1 and (n := _ranks_for(width, cuts, ranks)):
                matched, matches = fits.get(n, (0, 0))
                fits[n] = matched + count, matches + count * others
    return fits


def _ranks_for(length: int, cuts: _Cuts, ranks: int) -> int | None:
    """How many ranks make the axis this long. Their pieces are equal, but for a short last one."""
    if not 0 < sum(cuts) < length or min(cuts) < max(cuts):
        return ranks if length == sum(cuts) else None
    needed = -(-length * ranks // sum(cuts))
    return needed if -(-length * ranks // (needed * len(cuts))) == cuts[0] else None
