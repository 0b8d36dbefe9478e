"""The scores that a trainer recorded: for this checkpoint, and as histories."""

import math
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from ckptd.filesystem.paths import basename
from ckptd.findings import History
from ckptd.formats.content.scalars import number
from ckptd.formats.content.tensors import Tensor
from ckptd.formats.content.walk import is_floats
from ckptd.normalize import words
from ckptd.normalize.metric_names import PLATEAU, is_held_out, is_record_score
from ckptd.normalize.progress import counters, holders
from ckptd.normalize.words import spellings, tokens

_Scores = Iterator[tuple[str, Any]]
# A larger dict is a table of results, or a state dict.
_MOST_SCORES = 200
_MOST_OTHERS = 8
_LONGEST_NAME = 100
_TRAINERS_LOG = "log_history"
_DECIMAL = re.compile(r"\s*(-?\d{0,20}\.\d{1,20}(?:e[-+]?\d{1,3})?) ?%?\s*", re.I)
_EPOCH_IN_NAME = re.compile(r"epoch=(\d{1,9})")


def metrics(content: Any, step: int | None, epoch: int | None) -> dict[str, float]:
    found: dict[str, float] = {}
    for holder in holders(content):
        logged = ((name, raw) for name, at, raw in _logged(holder, step) if at == step)
        sources = (_flat(holder, epoch), _monitored(holder, epoch), logged)
        for name, raw in chain(*sources, _last_of_each_epoch(holder, epoch)):
            if name not in found and (value := number(_unquoted(raw))) is not None:
                found[name] = float(value)
    return found


def _unquoted(value: Any) -> Any:
    """Some trainers store a score as they print it: "0.913" or "91.3%"."""
    match = _DECIMAL.fullmatch(value) if type(value) is str else None
    return float(match[1]) if match else value


def other_numbers(content: Any) -> dict[str, float]:
    """Floats such as `kappa` and `max_acc`. Only their course can show which are scores."""
    found = (
        (name[:_LONGEST_NAME], value)
        for holder in holders(content)
        for name, value in holder.items()
        if type(value) is float and math.isfinite(value) and not _is_score(name, value)
        if _may_be_score(name, so_far=True)
    )
    return dict(chain(islice(found, _MOST_OTHERS), islice(_plateaus(content), 1)))


def _plateaus(content: Any) -> _Scores:
    for holder in holders(content):
        for value in (holder, *holder.values()):
            for state in value[:_MOST_OTHERS] if type(value) is list else (value,):
                is_plateau = isinstance(state, dict) and "num_bad_epochs" in state
                if is_plateau and type(best := state.get("best")) is float and math.isfinite(best):
                    yield PLATEAU, -best if state.get("mode") == "max" else best


def _may_be_score(name: Any, *, so_far: bool = False) -> bool:
    if not isinstance(name, str):
        return False
    names = tokens(name)
    # "val_loss_epoch" is Lightning's name for an epoch's mean, and "best_epoch" is no score.
    noise = words.NOT_A_SCORE - {"epoch", "step"} if _has_score_word(name) else words.NOT_A_SCORE
    counts = "best" in names and bool(names & words.POSITION)
    is_record = names & words.RECORD and "best" not in names
    return not (names & noise or counts or (is_record and not (so_far and is_record_score(name))))


def _has_score_word(name: str) -> bool:
    return bool(spellings(name) & words.SCORE - {"per"}) or name.lower().endswith("per")


def _is_score(name: Any, value: Any) -> bool:
    if not isinstance(name, str) or (type(value) is Tensor and "." in name):
        return False
    held_out = type(value) is float and tokens(name) & (words.HELD_OUT | {"best"})
    return bool(_has_score_word(name) or held_out) and _may_be_score(name)


def _flat(holder: dict[Any, Any], epoch: int | None) -> _Scores:
    for key, value in holder.items():
        if type(value) is Tensor and value.geometry.numel != 1:
            continue
        if not isinstance(value, dict):
            if _is_score(key, _unquoted(value)):
                yield key, value
        elif _is_score_group(key):
            names = tokens(key)
            prefix = "".join(f"{word}_" for word in sorted(names & (words.HELD_OUT | {"best"})))
            yield from _group(value.get(epoch, value.get(str(epoch), value)), prefix)


def _is_score_group(key: Any) -> bool:
    names = tokens(key) - {"dict"}
    held_out = bool(names) and names <= words.HELD_OUT
    return held_out or bool(names & (words.SCORE_GROUPS | {"loss"}) and "state" not in names)


def _group(group: Any, prefix: str, depth: int = 0) -> _Scores:
    if not isinstance(group, dict) or len(group) > _MOST_SCORES:
        return
    for name, value in group.items():
        if isinstance(value, dict):
            if not depth and tokens(name) & (words.HELD_OUT | {"train"}):
                yield from _group(value, f"{prefix}{name}/", 1)
        elif _may_be_score(name) and not (type(value) is Tensor and "." in name):
            qualified = tokens(name) >= tokens(prefix)
            yield (name if qualified else prefix + name), value


def _monitored(holder: dict[Any, Any], epoch: int | None) -> _Scores:
    """Lightning's ModelCheckpoint."""
    callbacks = holder.get("callbacks")
    for state in callbacks.values() if isinstance(callbacks, dict) else ():
        named = isinstance(state, dict) and isinstance(state.get("monitor"), str)
        if named and not _is_stale(state.get("best_k_models"), epoch):
            yield state["monitor"], state.get("current_score")


def _is_stale(top: Any, epoch: int | None) -> bool:
    """`current_score` is only updated by a save that makes the top k, so last.ckpt's may be old."""
    names = (basename(path) for path in top if type(path) is str) if type(top) is dict else ()
    epochs = [int(match[1]) for name in names if (match := _EPOCH_IN_NAME.search(name))]
    return bool(epochs) and epoch is not None and epoch not in epochs


def _last_of_each_epoch(holder: dict[Any, Any], epoch: int | None) -> _Scores:
    """A list such as `val_losses` that has one value for each epoch so far ends with this one's."""
    for name, values in _series(holder, epoch) if epoch is not None else ():
        if len(values) - (epoch or 0) in (0, 1) and is_held_out(name):
            yield name, values[-1]


def _logged(holder: dict[Any, Any], step: int | None = None) -> Iterator[tuple[str, int, Any]]:
    """The Hugging Face Trainer's scores with their steps: all, or those at one step."""
    log = holder.get(_TRAINERS_LOG)
    for entry in log if isinstance(log, list) else ():
        at = entry.get("step") if isinstance(entry, dict) else None
        if type(at) is int and step in (None, at):
            names = (name for name in entry if _may_be_score(name) and "norm" not in tokens(name))
            yield from ((name, at, entry[name]) for name in names)


def histories(content: Any) -> dict[str, History]:
    found: dict[str, History] = {}
    logged: dict[str, dict[int, float]] = {}
    for holder in holders(content):
        for name, values in _series(holder):
            numbers: Any = values if is_floats(values) else map(number, values)
            with suppress(TypeError):  # An item is no number.
                found.setdefault(name, History(range(len(values)), array("f", numbers)))
        for name, step, raw in _logged(holder):
            if (value := number(raw)) is not None:
                logged.setdefault(name, {})[step] = value
    return found | {name: History.of(points) for name, points in logged.items()}


def has_histories(content: Any) -> bool:
    return any(any(_logged(holder)) or any(_series(holder)) for holder in holders(content))


def _series(holder: dict[Any, Any], epoch: int = 0) -> _Scores:
    only_lists = all(isinstance(value, list) for value in holder.values())
    for key, value in holder.items():
        if not isinstance(value, (list, dict)):
            continue
        grouped = bool(tokens(key) & (words.SCORE_GROUPS | {"history", "hist", "log"}))
        if _is_series(value):
            if _may_be_score(key) and (only_lists or grouped or _has_score_word(key)):
                yield key, value
        elif grouped:
            inner = _group(value if key == _TRAINERS_LOG else _as_columns(value, epoch), "")
            yield from ((name, values) for name, values in inner if _is_series(values))


def _as_columns(history: Any, epoch: int) -> Any:
    """A list with one dict for each epoch becomes a dict of lists, if it has reached this one."""
    is_rows = type(history) is list and history and all(type(row) is dict for row in history)
    if not is_rows or (last := counters(history[-1])[1]) is None or last < epoch:
        return history
    return {name: [row.get(name) for row in history] for name in islice(history[-1], _MOST_SCORES)}


def _is_series(values: Any) -> bool:
    if not isinstance(values, list) or not values:
        return False
    last = values[-1]
    return type(last) is float or (type(last) is Tensor and last.geometry.numel == 1)
