"""DeepSpeed's ZeRO: the network from the fp32 master weights that its ranks share out."""

import math
import posixpath
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from ckptd.errors import Corrupt, Truncated
from ckptd.formats.content.dtypes import BY_NAME
from ckptd.formats.content.sources import Computed
from ckptd.formats.content.splicing import sliced, spliced
from ckptd.formats.content.tensors import StateDict, Tensor, check_counts
from ckptd.formats.content.walk import entries, tensors_in
from ckptd.normalize.ranks import check_same_save

# No file states its own rank, so the name has to.
_RANK = re.compile(r"zero_pp_rank_(\d{1,9})_")
_FLAT_GROUPS = "fp32_flat_groups"
_PARTITIONS = "single_partition_of_fp32_groups"
_FRAGMENTS = "frozen_param_fragments"
_Files = dict[str, Any]


def is_model_state(content: Any) -> bool:
    return (
        isinstance(content, dict)
        and isinstance(content.get("module"), dict)
        and bool(content.get("param_shapes"))
        and "buffer_names" in content
    )


def is_stage_3(state: dict[str, Any]) -> bool:
    """Stage 3 leaves empty tensors in place of the parameters."""
    buffers = {name for _, name in entries(state.get("buffer_names")) if type(name) is str}
    return any(_is_hollow(each) and key not in buffers for key, each in state["module"].items())


def _is_hollow(value: Any) -> bool:
    return type(value) is Tensor and value.shape == (0,)


def joined(models: _Files, members: _Files) -> dict[str, Any]:
    """The first of one directory's model states, with the whole network as its `module`.

    Raises one of `limits.MALFORMED` where the layout is not one that is known.
    """
    name, state = next(iter(models.items()))
    if state.get("mp_world_size", 1) > 1:
        raise ValueError("it is divided among model-parallel ranks")
    optimizers = _optimizers_beside(name, members)
    if not optimizers:
        raise ValueError("its weights are in the optimizer files of all ranks")
    first = next(iter(optimizers.values()))
    counts = first["partition_count"]
    count = max(counts) if isinstance(counts, list) else counts
    is_even = counts in (count, [count] * len(_groups(state)))
    if first.get("ds_zero_partition_groups") or not is_even:
        raise ValueError("its experts are divided among ranks in a way of their own")
    optimizers = _all_ranks(optimizers, count)
    _check_optimizers_match(optimizers)
    if _FLAT_GROUPS in first:
        models = _all_ranks(models, count)
        _check_models_match(models)
        weights = dict(chain(_sliced_by_rank(state, optimizers), _frozen(state, models)))
    else:
        # In full precision the module has the masters' values already.
        masters = _flattened_by_group(state, optimizers)
        weights = {
            key: each for key, each in masters if each.dtype is not state["module"][key].dtype
        }
    return without_fragments(state) | {"module": _network(state, weights)}


def without_fragments(state: dict[str, Any]) -> dict[str, Any]:
    """They repeat or divide the frozen part of `module`, and are no network of their own."""
    return {key: value for key, value in state.items() if key != _FRAGMENTS}


def _optimizers_beside(name: str, members: _Files) -> _Files:
    found = {}
    for other, content in members.items():
        inner = content.get("optimizer_state_dict") if isinstance(content, dict) else None
        is_zero = isinstance(inner, dict) and (_FLAT_GROUPS in inner or _PARTITIONS in inner)
        if is_zero and posixpath.dirname(other) == posixpath.dirname(name):
            found[other] = inner
    return found


def _all_ranks(files: _Files, count: int) -> _Files:
    """In the order of their ranks."""
    check_counts(count)
    ranks = {int(match[1]): name for name in files if (match := _RANK.search(name))}
    if len(ranks) < len(files):
        raise ValueError("the names of its files do not give their ranks")
    for rank in range(count):
        if rank not in ranks:
            name = _RANK.sub(f"zero_pp_rank_{rank}_", next(iter(files)))
            raise Truncated(f"the shard {name} is missing")
    # A larger job may have left more files under the same tag. DeepSpeed does not read those.
    return {ranks[rank]: files[ranks[rank]] for rank in range(count)}


def _check_optimizers_match(optimizers: _Files) -> None:
    _check_equal(optimizers, "partition_count", "number of ranks")
    steps = {}
    for name, state in optimizers.items():
        inner = state.get("optimizer_state_dict") or state.get("base_optimizer_state")
        if isinstance(inner, dict):
            places = (*inner.get("state", {}).values(), *inner.get("param_groups", ()))
            steps[name] = next((each["step"] for each in places if "step" in each), None)
    check_same_save(steps, ("step",))


def _check_models_match(models: _Files) -> None:
    steps = {name: state.get("global_steps") for name, state in models.items()}
    check_same_save(steps, ("global_steps",))
    _check_equal(models, "param_shapes", "network")


def _check_equal(files: _Files, key: str, what: str) -> None:
    first = next(iter(files))
    for name, content in files.items():
        if content[key] != files[first][key]:
            raise Corrupt(f"the shard {name} does not fit: {first} has another {what}")


def _groups(state: dict[str, Any]) -> list[dict[str, Any]]:
    groups = state["param_shapes"]
    groups = groups if isinstance(groups, list) else [groups]
    check_counts(*(size for group in groups for shape in group.values() for size in shape))
    return groups


class _Flat:
    """Flat tensors in a row, handed out from the front."""

    def __init__(self, tensors: list[Tensor]) -> None:
        if any(isinstance(each.storage.source, Computed) for each in tensors):
            raise ValueError("its files are compressed or big-endian")
        self._rest = tensors[::-1]
        self.left = sum(size for (size,) in (each.shape for each in tensors))

    def take(self, count: int) -> list[Tensor]:
        taken: list[Tensor] = []
        self.left -= count
        while count or not taken:
            flat = self._rest.pop()
            size = min(count, flat.shape[0])
            taken.append(sliced(flat, (0,), (size,)))
            if size == count:
                self._rest.append(sliced(flat, (size,), (flat.shape[0] - size,)))
            count -= size
        return taken


def _whole(shape: Any, parts: list[Tensor]) -> Tensor:
    """Without the padding at the end."""
    return spliced(shape, _Flat(parts).take(math.prod(shape)))


def _sliced_by_rank(state: dict[str, Any], optimizers: _Files) -> Iterator[tuple[str, Tensor]]:
    """Stage 3: every rank has an equal slice of each parameter, and its slices lie in a row."""
    shapes = {key: shape for group in _groups(state) for key, shape in group.items()}
    sizes = {key: -(-math.prod(shape) // len(optimizers)) for key, shape in shapes.items()}
    flats = {name: _Flat(tensors_in(each[_FLAT_GROUPS])) for name, each in optimizers.items()}
    misfits = [name for name, flat in flats.items() if flat.left != sum(sizes.values())]
    if misfits:
        both = f"it has {flats[misfits[0]].left:,} weights instead of {sum(sizes.values()):,}"
        error = ValueError if len(misfits) == len(flats) else Corrupt
        raise error(f"the shard {misfits[0]} does not fit: {both}")
    for key, shape in shapes.items():
        parts = [part for flat in flats.values() for part in flat.take(sizes[key])]
        yield key, _whole(shape, parts)


def _frozen(state: dict[str, Any], models: _Files) -> Iterator[tuple[str, Tensor]]:
    for key, shape in (state.get("frozen_param_shapes") or {}).items():
        check_counts(*shape)
        parts = [each[_FRAGMENTS][key] for each in models.values()]
        if _is_hollow(state["module"].get(key)):
            if {part.shape for part in parts} != {(-(-math.prod(shape) // len(parts)),)}:
                raise ValueError(f"the pieces of {key} do not add up to its shape")
            yield key, _whole(shape, parts)


def _flattened_by_group(state: dict[str, Any], optimizers: _Files) -> Iterator[tuple[str, Tensor]]:
    """Stages 1 and 2: a group's parameters lie in a row, which is cut among the ranks."""
    paddings = next(iter(optimizers.values())).get("param_alignment_paddings")
    for index, group in enumerate(_groups(state)):
        flat = _Flat([each[_PARTITIONS][index] for each in optimizers.values()])
        gaps = paddings[index] if paddings else [0] * len(group)
        check_counts(*gaps)
        spare = flat.left - sum(map(math.prod, group.values())) - sum(gaps)
        if not 0 <= spare < 2 * len(optimizers):
            raise ValueError("its master weights do not add up to its parameters")
        for (key, shape), gap in zip(group.items(), gaps, strict=True):
            yield key, spliced(shape, flat.take(math.prod(shape)))
            flat.take(gap)


def _network(state: dict[str, Any], weights: dict[str, Tensor]) -> StateDict:
    """The module's own keys in their order, with the buffers as wide as the masters."""
    from ckptd.formats.values.derived import cast

    module, buffers = state["module"], set(state["buffer_names"])
    shared = dict(state.get("shared_params") or {})
    # A layer that is used twice is not in `shared_params`, but its keys have the same tensors.
    views = [module[key].view if key in module else key for key in weights]
    are_distinct = len(set(views)) == len(views)
    by_view = dict(zip(views, weights.values(), strict=True)) if are_distinct else {}
    network = StateDict.like(module, module)
    for key, value in module.items():
        if key in weights or shared.get(key) in weights:
            network[key] = weights.get(key) or weights[shared[key]]
        elif type(value) is not Tensor:
            continue
        elif key in buffers:
            is_narrow = value.dtype.is_float and value.dtype.size == 2
            network[key] = cast(value, BY_NAME["float32"], key) if is_narrow else value
        elif value.view in by_view:
            network[key] = by_view[value.view]
        elif _is_hollow(value):
            raise ValueError(f"no rank saved {key}")
    network.update(pair for pair in weights.items() if pair[0] not in module)
    return network
