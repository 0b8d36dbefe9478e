"""Finds the networks, optimizers and other weights in one file's content."""

from itertools import islice
from typing import Any

from msgspec import Struct

from ckptd.formats.content.tensors import TENSOR_TYPES, Piece, StateDict, Tensor
from ckptd.formats.content.walk import KeyPath, entries, is_floats, path_text, tensors_in
from ckptd.normalize import words
from ckptd.normalize.words import tokens

_DEPTH = 8
# Enough keys to tell what a dict is, however large.
_SAMPLE = 64
_CONTAINERS = (dict, list, tuple)
_BRANCHES = (*_CONTAINERS, *TENSOR_TYPES)
Found = list[tuple[KeyPath, Any]]


class Survey(Struct):
    """`shadows` are averaged weights kept as something other than a state dict."""

    networks: Found = []
    optimizers: Found = []
    shadows: Found = []
    loose: Found = []


def survey(content: Any, model_key: str | None) -> Survey:
    surveyor = _Surveyor(model_key)
    surveyor.visit(content, ())
    return surveyor.found


class _Surveyor:
    def __init__(self, model_key: str | None) -> None:
        self.found = Survey()
        self._model_key = model_key
        self._seen: set[int] = set()
        self._networks: dict[int, Any] = {}

    def visit(self, value: Any, path: KeyPath) -> None:
        if isinstance(value, TENSOR_TYPES):
            self._note_loose(value, path)
        elif id(value) in self._networks:
            self.found.networks.append((path, self._networks[id(value)]))
        elif isinstance(value, _CONTAINERS) and id(value) not in self._seen and len(path) < _DEPTH:
            self._seen.add(id(value))
            self._visit_container(value, path)

    def _note_loose(self, tensor: Any, path: KeyPath) -> None:
        is_float = type(tensor) is Tensor and tensor.dtype.lane
        if is_float and (tensor.geometry.numel > 1 or tensor.parameter):
            names = frozenset().union(*map(tokens, path))
            if not names & words.NOT_WEIGHTS:
                found = self.found.shadows if names & words.EMA else self.found.loose
                found.append((path, tensor))

    def _note_averages_in(self, optimizer: Any, path: KeyPath) -> None:
        """NeMo's optimizer, or each one in a list, keeps the averaged weights under `ema`."""
        listed = islice(entries(optimizer), _SAMPLE)
        for at, each in ((path, optimizer), *(((*path, key), each) for key, each in listed)):
            if isinstance(each, dict) and isinstance(each.get("ema"), (list, tuple)):
                self.visit(each["ema"], (*at, "ema"))

    def _visit_container(self, value: Any, path: KeyPath) -> None:
        names = tokens(path[-1]) if path else frozenset()
        chosen = self._model_key is not None and path_text(path) == self._model_key
        if not chosen and is_optimizer(value, names):
            self.found.optimizers.append((path, value))
            self._note_averages_in(value, path)
            return
        if names & words.NOT_WEIGHTS and not (names & words.NETWORK or chosen):
            return
        if isinstance(value, dict) and value.keys() >= words.RANDOM_STATE_KEYS:
            return
        weights = _weights_of(value) if isinstance(value, dict) else {}
        named = chosen or (
            _names_a_network(names) and len(weights) == len(value) and _has_arrays(weights)
        )
        is_network = bool(weights) and (named or _reads_as_network(weights))
        if is_network and not chosen and _only_describes(weights, names):
            is_network = False
        before = len(self.found.networks)
        if not (is_network and weights is value) and not is_floats(value):
            for key, child in entries(value):
                if not (is_network and key in weights) and isinstance(child, _BRANCHES):
                    self.visit(child, (*path, key))
        if is_network and (len(self.found.networks) == before or len(weights) > len(value) / 2):
            self._networks[id(value)] = weights
            self.found.networks.insert(before, (path, weights))
        elif is_network:
            for key, tensor in weights.items():
                self._note_loose(tensor, (*path, key))


def _names_a_network(names: frozenset[str]) -> bool:
    return bool(names & words.NETWORK) or names >= {"state", "dict"}


def _only_describes(weights: dict[str, Any], names: frozenset[str]) -> bool:
    """Whether these are settings or scores that happen to be tensors."""
    if is_from_a_module(weights):
        return False
    sample = list(islice(weights.items(), _SAMPLE))
    if any(getattr(value, "parameter", False) for _, value in sample):
        return False
    if any("." in key and tokens(key.rpartition(".")[2]) & words.PARAMETER for key, _ in sample):
        return False
    if names & words.SETTINGS or (names & words.STATISTICS and not names & words.NETWORK):
        return True
    names = frozenset().union(*(tokens(key) for key, _ in sample))
    return bool(names & words.SCORE) and names <= words.STATISTICS


def is_from_a_module(weights: dict[str, Any]) -> bool:
    return bool(getattr(weights, "metadata", None) or getattr(weights, "from_module", False))


def _has_arrays(weights: dict[str, Any]) -> bool:
    """Scalars alone are a table of scores, such as Lightning's `best_k_models`."""
    return any(getattr(each, "shape", True) for each in weights.values())


def is_optimizer(value: Any, names: frozenset[str]) -> bool:
    if isinstance(value, dict) and ("param_groups" in value or _holds_moments(value)):
        return True
    if not names & words.OPTIMIZER:
        return False
    members = [child for _, child in entries(value)]
    if all(isinstance(child, dict) and "param_groups" in child for child in members):
        return False
    if names == {"opt"} and isinstance(value, dict):
        # It stands for options as well, whose tensors are not nested as an optimizer's are.
        value = [child for child in members if isinstance(child, _CONTAINERS)]
    return bool(tensors_in(value)) and not getattr(value, "metadata", None)


def _holds_moments(value: dict[Any, Any]) -> bool:
    """An optimizer's `state` alone, by parameter or flattened."""
    for key, child in islice(value.items(), 4):
        if type(child) is Tensor and isinstance(key, str):
            if key.rpartition(".")[2] in words.MOMENTS:
                return True
        elif type(key) is int and isinstance(child, dict) and words.MOMENTS & child.keys():
            return True
    return False


def _weights_of(value: dict[Any, Any]) -> dict[str, Any]:
    """The entries that a state dict could hold; the dict itself if that is all of them."""
    if set(map(type, value.values())) == {Tensor} and set(map(type, value)) == {str}:
        return value
    kept = {k: v for k, v in value.items() if type(k) is str and _is_weight(k, v)}
    if not any(isinstance(each, TENSOR_TYPES) for each in kept.values()):
        return {}
    return value if len(kept) == len(value) else StateDict.like(value, kept)


def _is_weight(key: str, value: Any) -> bool:
    if isinstance(value, TENSOR_TYPES) or key.endswith("_extra_state"):
        return True
    return "_packed_params" in key or ("." in key and not isinstance(value, (dict, list)))


def _reads_as_network(weights: dict[str, Any]) -> bool:
    if is_from_a_module(weights):
        return True
    sample = list(islice(weights.items(), _SAMPLE))
    flat_names = frozenset().union(*(tokens(key) for key, _ in sample if "." not in key))
    votes = sum(_is_parameter(key, value) for key, value in sample)
    return votes == len(sample) or (2 * votes >= len(sample) and not flat_names & words.DATA)


def _is_parameter(key: str, value: Any) -> bool:
    module, _, name = key.rpartition(".")
    if name.lower() in words.FILE_SUFFIXES:
        return False
    if key == words.SOFT_PROMPT:
        return True
    if tokens(name) & words.PARAMETER or getattr(value, "parameter", False):
        return True
    shaped = isinstance(value, Piece) or bool(getattr(value, "shape", ()))
    return bool(module) and shaped and name not in words.DATA
