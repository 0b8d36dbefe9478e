"""The files that the ranks of a job wrote side by side, as the one file that they stand for."""

import math
import re
from itertools import count, islice, product
from typing import Any

from msgspec.structs import replace

from ckptd.errors import Corrupt, Truncated
from ckptd.formats.content import limits
from ckptd.formats.content.scalars import number
from ckptd.formats.content.splicing import Corner, sliced
from ckptd.formats.content.tensors import Piece, StateDict, Tensor
from ckptd.formats.content.walk import KeyPath, entries, path_text
from ckptd.formats.values.tiles import Tile, assembled, cover_exactly
from ckptd.normalize import words
from ckptd.normalize.shares import Share, is_share, share_of
from ckptd.normalize.words import tokens

# What each file has at one path.
_Values = dict[str, Any]
_COUNTERS = frozenset((*words.STEP_KEYS, *words.EPOCH_KEYS))
_DEPTH = 8
_NAMED = 4
_RANK = re.compile(r"\d+(?=[^/]*\Z)")


def check_same_save(values: _Values, path: KeyPath) -> None:
    """Raises Corrupt if these are counters that differ."""
    if path and path[-1] in _COUNTERS:
        counts = {file: n for file, value in values.items() if (n := number(value)) is not None}
        first = next(iter(counts), "")
        for file, own in counts.items():
            if own != counts[first] and not math.isnan(own):
                both = f"{path_text(path)} is {own:.12g} in it and {counts[first]:.12g} in {first}"
                raise Corrupt(f"the shard {file} is from another save: {both}")


class Joiner:
    """`files` are in the order of their ranks. What is not sharded comes from the first that has
    it. A file that stands `alone` is not blamed for the lack of the others.

    `views` gives, for a rank's piece, the view of the whole tensor that has the same values.
    `failures` says why a tensor could not be joined for certain; each file's piece stands for it.
    """

    def __init__(self, files: _Values, *, alone: bool) -> None:
        self._files, self._alone = files, alone
        self.views: dict[Tensor, Tensor] = {}
        self.failures: dict[KeyPath, str] = {}
        self._holders: dict[int, bool] = {}
        self._done: dict[tuple[object, ...], Any] = {}
        self._ties: dict[tuple[object, ...], Tensor] = {}
        self._shares: dict[str, dict[KeyPath, Share | str]] = {file: {} for file in files}
        for file, content in files.items():
            self._find_shares(content, (), self._shares[file])

    def whole(self) -> Any:
        return self._merged(self._files, ())

    def _find_shares(self, value: Any, path: KeyPath, found: dict[KeyPath, Share | str]) -> bool:
        if is_share(value):
            try:
                found[path] = share_of(value)
            except (*limits.MALFORMED, RecursionError) as error:
                found[path] = str(error) if type(error) is ValueError else "its form is unknown"
            return True
        if id(value) not in self._holders and len(path) < _DEPTH:
            self._holders[id(value)] = False
            inner = (pair for pair in entries(value) if isinstance(pair[1], (dict, list, tuple)))
            holds = [self._find_shares(child, (*path, key), found) for key, child in inner]
            self._holders[id(value)] = any(holds)
        return self._holders.get(id(value), False)

    def _merged(self, values: _Values, path: KeyPath) -> Any:
        first = next(iter(values.values()))
        shapes = {value.shape for value in values.values() if type(value) is Tensor}
        is_weight = len(shapes) > 1 and bool(tokens(path[-1]) & words.PARAMETER)
        if is_weight or any(map(is_share, values.values())):
            return self._tensor_or_pieces(values, path)
        if not any(self._holders.get(id(value)) for value in values.values()):
            check_same_save(values, path)
            return first
        key = tuple(map(id, values.values()))
        if key not in self._done:
            self._done[key] = first
            self._done[key] = self._container(values, path)
        return self._done[key]

    def _container(self, values: _Values, path: KeyPath) -> Any:
        first = next(iter(values.values()))
        children: dict[Any, _Values] = {}
        for file, value in values.items():
            for key, child in entries(value):
                children.setdefault(key, {})[file] = child
        made = StateDict((key, self._merged(each, (*path, key))) for key, each in children.items())
        if isinstance(first, StateDict):
            made.metadata, made.from_module = first.metadata, first.from_module
            return made
        return list(made.values()) if isinstance(first, (list, tuple)) else dict(made)

    def _tensor_or_pieces(self, values: _Values, path: KeyPath) -> Any:
        try:
            return self._tensor({file: self._share(file, path) for file in values}, path)
        except limits.MALFORMED as error:
            self.failures[path] = f"{path_text(path)} cannot be joined: {error}"
            return Piece(values)

    def _share(self, file: str, path: KeyPath) -> Share:
        share = self._shares[file].get(path, f"{file} does not say which part it holds")
        if isinstance(share, str):
            raise ValueError(share)
        return share

    def _tensor(self, shares: dict[str, Share], path: KeyPath) -> Tensor:
        name = path_text(path)
        _check_alike(shares, name)
        placed = _reading_that_fits(shares)
        distinct: dict[tuple[Corner, tuple[int, ...]], tuple[str, Tensor]] = {}
        for file, (corner, tile) in placed:
            other, twin = distinct.setdefault((corner, tile.shape), (file, tile))
            if _differ(tile, twin) and not self._hold_different_shards(file, other):
                raise ValueError(f"{other} and {file} hold different values for the same shard")
        tiles = [(corner, tile) for (corner, _), (_, tile) in distinct.items()]
        shape = next(iter(shares.values())).shape
        shape = _reach(tiles) if shape is None else shape
        if not (tiles and cover_exactly(shape, tiles)):
            if sum(tile.geometry.numel for _, tile in tiles) >= math.prod(shape):
                raise ValueError("its shards overlap")
            lack = _missing(shares)
            raise ValueError(lack) if self._alone else Truncated(f"{lack} for {name}")
        tie = (shape, *((corner, tile.view) for corner, tile in tiles))
        whole = self._ties[tie] = self._ties.get(tie) or assembled(shape, tiles)
        for corner, tile in tiles:
            if tile.geometry.numel and tile.shape != shape:
                view = sliced(whole, corner, tile.shape)
                self.views[tile] = replace(view, requires_grad=tile.requires_grad)
        return whole

    def _hold_different_shards(self, file: str, other: str) -> bool:
        """Such ranks each train their own copy of a replicated tensor, and the copies may drift.
        Ranks that hold the same shards throughout must agree."""
        mine, theirs = self._shares[file], self._shares[other]
        return any(
            _corners(mine[path]) != _corners(theirs[path]) for path in mine if path in theirs
        )


def _corners(share: Share | str) -> list[Corner]:
    return [] if isinstance(share, str) else [corner for corner, _ in share.readings[0] or ()]


def _check_alike(shares: dict[str, Share], name: str) -> None:
    def described(share: Share) -> str:
        ranks = f" on {'x'.join(map(str, share.mesh))} ranks" * bool(share.mesh)
        return f"{list(share.shape or ())}{ranks}"

    first, model = next(iter(shares.items()))
    # The stages of a pipeline each have a mesh, and may use one name for different tensors.
    is_one_mesh = not model.mesh or len(shares) <= math.prod(model.mesh)
    dtypes = {file: {t.dtype for _, t in share.readings[0] or ()} for file, share in shares.items()}
    for file, share in shares.items():
        if (share.shape, share.mesh) != (model.shape, model.mesh):
            both = f"{name} is {described(share)} in it and {described(model)} in {first}"
        elif len(dtypes[file] | dtypes[first]) > 1:
            both = f"{name} has another dtype in {first}"
        else:
            continue
        raise (Corrupt if is_one_mesh else ValueError)(f"the shard {file} does not fit: {both}")


def _reading_that_fits(shares: dict[str, Share]) -> list[tuple[str, Tile]]:
    for reading in zip(*(share.readings for share in shares.values()), strict=True):
        by_file = dict(zip(shares, reading, strict=True))
        if None not in reading:
            return [(file, tile) for file, tiles in by_file.items() for tile in tiles]
    misfit = next(file for file, tiles in by_file.items() if tiles is None)
    raise ValueError(f"its piece in {misfit} has not the shape that its placement gives")


def _differ(one: Tensor, other: Tensor) -> bool:
    """As far as the checksums that their files state can tell."""
    crcs = [each.storage.crc for each in (one, other) if each.nbytes == each.storage.nbytes]
    return len(crcs) == 2 and None not in crcs and crcs[0] != crcs[1]


def _reach(tiles: list[Tile]) -> tuple[int, ...]:
    tiles = [(corner, tile) for corner, tile in tiles if tile.geometry.numel] or tiles
    ends = [map(sum, zip(corner, tile.shape, strict=True)) for corner, tile in tiles]
    return tuple(map(max, zip(*ends, strict=True)))


def _missing(shares: dict[str, Share]) -> str:
    first, mesh = next((file, share.mesh) for file, share in shares.items())
    if not mesh:
        # Such files are numbered by rank, and do not say how many there are.
        found = {int(match[0]) for file in shares if (match := _RANK.search(file))}
        absent = next(rank for rank in count(int("shard-" in first)) if rank not in found)
        return f"the shard {_RANK.sub(lambda n: str(absent).zfill(len(n[0])), first, 1)} is missing"
    present = {share.place for share in shares.values()}
    places = product(*(range(min(size, len(present) + _NAMED)) for size in mesh))
    lacking = list(islice((place for place in places if place not in present), _NAMED + 1))
    if not lacking:
        raise ValueError("its shards leave gaps")
    ranks = [str(sum(at * math.prod(mesh[a + 1 :]) for a, at in enumerate(p))) for p in lacking]
    listed = ", ".join(ranks[:_NAMED]) + ", ..." * (len(ranks) > _NAMED)
    return f"the shard of rank {listed} of {math.prod(mesh)} is missing"
