"""Averaged weights that were not saved as a state dict, matched to the network that they follow."""

from collections.abc import Iterator, Sequence
from typing import Any

from ckptd.formats.content.tensors import StateDict, Tensor
from ckptd.formats.content.walk import entries, key_text
from ckptd.normalize import words
from ckptd.normalize.words import tokens

_Weights = dict[str, Any]
_MOST_TRIED = 16


def _is_parameter(key: str, value: Any) -> bool:
    """A state dict does not say. These surely are, and any other entry may be a buffer."""
    named = not tokens(key.rpartition(".")[2]).isdisjoint(("weight", "bias"))
    return named and type(value) is Tensor and value.dtype.is_float


def _with(weights: _Weights, averages: _Weights) -> StateDict:
    """Buffers are not averaged, so they are the network's own. Ties stay."""
    by_view = {weights[key].view: average for key, average in averages.items()}
    tied = {k: by_view.get(v.view, v) for k, v in weights.items() if type(v) is Tensor}
    return StateDict.like(weights, {**weights, **tied, **averages})


def _untied(weights: _Weights) -> _Weights:
    """As `parameters()` gives them: a tied tensor once, under its first name."""
    first: dict[object, str] = {}
    tensors = {key: each for key, each in weights.items() if type(each) is Tensor}
    return {key: each for key, each in tensors.items() if first.setdefault(each.view, key) == key}


def as_list(container: Any) -> list[Tensor]:
    """The tensors of a list, or of a dict whose keys end in 0, 1, 2 and so on. Else none."""
    found = list(entries(container))
    is_row = all(
        type(each) is Tensor and key_text(key).rpartition(".")[2] == str(index)
        for index, (key, each) in enumerate(found)
    )
    return [each for _, each in found] if is_row else []


def from_list(weights: _Weights, shadows: Sequence[Tensor]) -> StateDict | None:
    """The network with a nameless list's values, if that lines up with it in just one way."""
    parameters = {
        key: each
        for key, each in _untied(weights).items()
        if each.dtype.lane and not key.rpartition(".")[2].startswith("running_")
    }
    for named in (list(weights.items()), list(parameters.items())):
        keys = _lined_up(named, shadows)
        if keys and keys[::-1] == _lined_up(named[::-1], shadows[::-1]):
            return _with(weights, dict(zip(keys, shadows, strict=True)))
    return None


def _lined_up(named: list[tuple[str, Any]], shadows: Sequence[Tensor]) -> list[str] | None:
    """The first keys whose shapes are those of the list, passing over no parameter."""
    keys: list[str] = []
    for key, value in named:
        fits = len(keys) < len(shadows) and type(value) is Tensor
        if fits and value.shape == shadows[len(keys)].shape:
            keys.append(key)
        elif _is_parameter(key, value):
            return None
    return keys if len(keys) == len(shadows) else None


def split_inline(weights: _Weights) -> tuple[StateDict, StateDict] | None:
    """The network and its average, if the state dict holds both.

    The average's keys are the network's, with their dots kept, replaced or dropped, and a marker
    at one end, or else they are numbered. It may have a few scalars of its own. With the marker
    in front it may follow one submodule alone; at the end, that is a codebook's own average.
    """
    names = "\n".join(weights).lower()
    for end in (0, -1) if any(word in names for word in words.EMA) else ():
        marked = {
            key: each for key, each in weights.items() if tokens(key.split(".")[end]) & words.EMA
        }
        live = StateDict.like(weights, (pair for pair in weights.items() if pair[0] not in marked))
        are_tensors = {type(each) for each in marked.values()} == {Tensor}
        if are_tensors and (average := _average_among(marked, live, of_submodule=end == 0)):
            return live, average
    return None


def _average_among(
    marked: dict[str, Tensor], live: _Weights, *, of_submodule: bool
) -> StateDict | None:
    views = {each.view for each in live.values() if type(each) is Tensor}
    spelled = {_bare(key): each for key, each in marked.items() if each.view not in views}
    modules = list(dict.fromkeys(key.partition(".")[0] + "." for key in live if "." in key))
    for averages in _matches(live, spelled, modules[:_MOST_TRIED] if of_submodule else []):
        used = {each.view for each in averages.values()}
        if all(each.view in used or each.geometry.numel == 1 for each in spelled.values()):
            return _with(live, averages)
    row = as_list({key: each for key, each in marked.items() if each.shape or key[-1].isdigit()})
    return from_list(live, row) if row else None


def _bare(key: str) -> str:
    return key.replace(".", "").replace("_", "")


def _matches(live: _Weights, spelled: dict[str, Tensor], modules: list[str]) -> Iterator[_Weights]:
    """Each way in which every parameter of the network, or of a submodule, has its average."""
    for prefix in ("", *modules):
        inside = {key: each for key, each in live.items() if key.startswith(prefix)}
        needed = [key for key, each in _untied(inside).items() if _is_parameter(key, each)]
        if not needed:
            continue
        first = _bare(needed[0].removeprefix(prefix))
        markers = [name.rpartition(first) for name in sorted(spelled, key=len) if first in name]
        for before, _, after in markers[:_MOST_TRIED]:
            found = {
                key: average
                for key, each in inside.items()
                if (average := spelled.get(before + _bare(key.removeprefix(prefix)) + after))
                and type(each) is Tensor
                and average.shape == each.shape
            }
            if found.keys() >= set(needed):
                yield found
