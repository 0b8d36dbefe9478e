"""Networks that are saved in pieces: which can be put together, and why the others cannot."""

import posixpath
import re
from collections.abc import Collection, Mapping
from itertools import islice
from typing import Any

from msgspec import Struct

from ckptd.errors import Corrupt, Truncated
from ckptd.formats.content import limits
from ckptd.formats.content.tensors import Piece, StateDict, Tensor
from ckptd.formats.content.walk import KeyPath, key_text, storages_in
from ckptd.formats.pickles.converter import CLASS_KEY
from ckptd.normalize import offsets, shares, words, zero
from ckptd.normalize.ranks import Joiner

_RANK_COUNT = re.compile(r"(?i)[-_.]?(?<![a-z])(?:world_?size|of)[-_=]?\d+")
_LABELLED_RANK = re.compile(r"(?i)[-_.]?(?:(?<![a-z])(?:rank|shard|[tpdme]p|gpu)[-_=]?|__)\d+")
_NUMBER = re.compile(r"[-_.]?\d+")


class Hints(Struct, kw_only=True):
    """What the reader saw of a save, without which nothing is joined across ranks.

    `classes` are the names that its pickles use, and `metadata` is each safetensors file's.
    """

    classes: Collection[str] = ()
    metadata: Mapping[str, Mapping[str, str]] = {}
    alone: bool = False


class Whole(Struct):
    """Content that begins in `file`. `reason` says why its weights are only a share."""

    file: str
    content: Any
    joined: bool = False
    reason: str | None = None
    views: dict[Tensor, Tensor] = {}
    failures: dict[KeyPath, str] = {}

    def reason_under(self, path: KeyPath) -> str | None:
        return next((why for at, why in self.failures.items() if at[: len(path)] == path), None)


def merged(members: dict[str, Any], hints: Hints | None) -> dict[str, Whole]:
    """Each member's content, with the shards of one whole joined under its name.

    Raises for a shard that is missing or belongs to another save.
    """
    wholes = {name: Whole(name, content) for name, content in members.items()}
    if hints:
        _join_safetensors(wholes, hints)
        _join_ranks(wholes, hints)
    _join_zero(wholes, members if hints else {})
    if joined := [whole.content for whole in wholes.values() if whole.joined]:
        made, stored = (sum(s.nbytes for s in storages_in(each)) for each in (joined, members))
        limits.check_expansion(made, stored)
    if len(members) > 1:
        _join_by_index(wholes)
    return wholes


def _replace(wholes: dict[str, Whole], files: Collection[str], name: str, whole: Whole) -> None:
    for file in files:
        del wholes[file]
    wholes[whole.file if name in wholes else name] = whole


def _join_group(wholes: dict[str, Whole], name: str, files: dict[str, Any], alone: bool) -> None:
    joiner = Joiner(files, alone=alone)
    whole = Whole(next(iter(files)), joiner.whole(), joined=True)
    whole.views, whole.failures = joiner.views, joiner.failures
    _replace(wholes, files, name, whole)


def _in_rank_order(names: Collection[str]) -> list[str]:
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(12), name))


def _join_ranks(wholes: dict[str, Whole], hints: Hints) -> None:
    if shares.READERS.keys().isdisjoint(hints.classes):
        return
    groups: dict[str, dict[str, Any]] = {}
    for name in _in_rank_order(wholes):
        if shares.holds_a_share(wholes[name].content):
            groups.setdefault(_without_rank(name), {})[name] = wholes[name].content
    for name, files in groups.items():
        _join_group(wholes, name if len(files) > 1 else next(iter(files)), files, hints.alone)


def _without_rank(name: str) -> str:
    """Where no number is labelled as the rank, any may be."""
    name = _RANK_COUNT.sub("", name)
    bare = (_LABELLED_RANK if _LABELLED_RANK.search(name) else _NUMBER).sub("", name)
    return re.sub(r"(?<![^/])(?=\.)", "model", bare.lstrip("/_-"))


def _join_safetensors(wholes: dict[str, Whole], hints: Hints) -> None:
    groups: dict[str, dict[str, Any]] = {}
    for name in _in_rank_order(wholes.keys() & hints.metadata.keys()):
        tiles = offsets.tiles_in(name, wholes[name].content, hints.metadata[name])
        if tiles is not None and words.RANK_PREFIX.search(name):
            whole = words.RANK_PREFIX.sub("", words.SHARD_NAME.sub(r"\1\4", name))
            groups.setdefault(whole, {})[name] = tiles
        elif tiles and any(any(corner) for corner, _ in tiles.values()):
            wholes[name].reason = "it holds one rank's part of each tensor"
    for name, files in groups.items():
        if reason := offsets.why_ranks_may_be_missing(files):
            for file in files:
                wholes[file].reason = reason
        else:
            pieces = {file: offsets.as_pieces(tiles) for file, tiles in files.items()}
            _join_group(wholes, name, pieces, hints.alone)


def _join_zero(wholes: dict[str, Whole], members: dict[str, Any]) -> None:
    groups: dict[str, dict[str, Any]] = {}
    for name in _in_rank_order([n for n, w in wholes.items() if zero.is_model_state(w.content)]):
        groups.setdefault(posixpath.dirname(name), {})[name] = wholes[name].content
    for files in groups.values():
        first = next(iter(files))
        try:
            _replace(wholes, files, first, Whole(first, zero.joined(files, members), True))
        except limits.MALFORMED as error:
            reason = str(error) if type(error) is ValueError else "its ZeRO layout is unknown"
            for name, state in files.items():
                wholes[name].content = zero.without_fragments(state)
                wholes[name].reason = reason if zero.is_stage_3(state) else None


def _join_by_index(wholes: dict[str, Whole]) -> None:
    """Hugging Face shards, each of which has some of the tensors."""
    members = {name: whole.content for name, whole in wholes.items() if not whole.reason}
    sharded: set[str] = set()
    for whole, names in _groups(members).items():
        weights = StateDict()
        for name in names:
            if name not in wholes:
                raise Truncated(f"the shard {name} is missing")
            if not isinstance(wholes[name].content, dict):
                raise Corrupt(f"the shard {name} holds no weights")
            weights.update(wholes[name].content)
        if any(wholes[name].reason for name in names):
            continue
        for key in _weight_map(members.get(f"{whole}.index.json")):
            if key not in weights:
                raise Corrupt(f"{key} is in the index but in no shard")
        wholes[whole] = Whole(names[0], weights)
        sharded.update(names)
    for name in sharded:
        del wholes[name]


def _weight_map(index: Any) -> dict[str, str]:
    found = index.get("weight_map") if isinstance(index, dict) else None
    valid = isinstance(found, dict) and all(isinstance(name, str) for name in found.values())
    return found if valid and found else {}


def _groups(members: dict[str, Any]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for name, content in members.items():
        if name.endswith(".index.json") and (files := set(_weight_map(content).values())):
            paths = [posixpath.join(posixpath.dirname(name), file) for file in sorted(files)]
            whole = name.removesuffix(".index.json")
            if whole not in members:
                groups[whole] = paths
    for name in members:
        if (match := words.SHARD_NAME.fullmatch(name)) and match[1] + match[4] not in groups:
            stem, number, count, suffix = match.groups()
            first = 0 if f"{stem}-{0:0{len(number)}}-of-{count}{suffix}" in members else 1
            numbers = range(first, first + min(int(count), len(members) + 1))
            names = [f"{stem}-{n:0{len(number)}}-of-{count}{suffix}" for n in numbers]
            groups[stem + suffix] = names or [name]
    return groups


def reason_it_is_partial(
    name: str, whole: Whole, path: KeyPath, weights: dict[str, Any]
) -> str | None:
    """Why these weights are only a share of their network, if they are."""
    content = whole.content
    if whole.reason:
        return whole.reason
    # A shard is flat, whereas `ckpt-7-of-50.pt` may be a whole save at epoch 7.
    is_flat = isinstance(content, dict) and not any(
        isinstance(v, dict) for v in islice(content.values(), 64)
    )
    if (match := words.SHARD_NAME.fullmatch(name)) and int(match[3]) > 1 and is_flat:
        return f"it is shard {int(match[2])} of {int(match[3])}"
    if reason := _reason_in_pieces(weights, path, whole):
        return reason
    if whole.joined and any(key.endswith("flat_param") for key in weights):
        return "FSDP flattened its parameters, and saved neither their names nor their shapes"
    if not isinstance(content, dict):
        return None
    holders = [each for each in (content, content.get("args")) if isinstance(each, dict)]
    sizes = [holder.get(key) for holder in holders for key in words.PARALLEL_SIZES]
    if any(type(size) is int and size > 1 for size in sizes) and not whole.joined:
        return "it is divided among model-parallel ranks"
    if "ds_config" in content and weights is content.get("module"):
        if content.get("num_experts"):
            return "its experts are in files of their own"
        if not whole.joined and zero.is_stage_3(content):
            return "ZeRO stage 3 left its parameters empty"
    return None


def _reason_in_pieces(weights: dict[str, Any], path: KeyPath, whole: Whole) -> str | None:
    if Piece not in set(map(type, weights.values())):
        return None
    for key, value in weights.items():
        if type(value) is Piece and (kind := value.get(CLASS_KEY)) != words.SCRIPT_OBJECT:
            foreign = f"{key} is a {key_text(kind)}, which only its own library can make whole"
            return whole.reason_under(path) or foreign
    return None
