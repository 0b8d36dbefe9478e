"""What a trainer says of the end of its training."""

from collections.abc import Iterator, Mapping
from typing import Any

from ckptd.normalize.metric_names import words as _table
from ckptd.normalize.progress import holders

LAST_STEP_KEYS = _table("""
    max_steps max_train_steps max_iter max_iters max_iterations max_update total_steps total_iter
    total_iters total_timesteps num_train_steps num_training_steps train_steps""")
LAST_EPOCH_KEYS = _table("""
    epochs max_epochs max_epoch num_epochs n_epochs num_train_epochs total_epochs nepochs nepoch""")
ENDED = _table("finished completed complete done success succeeded")
_FLAGS = _table("""
    finished is_finished training_finished completed training_complete training_completed
    training_done should_training_stop""")
_DEPTH = 3
_MOST_KEYS = 200


def is_final(content: Any, step: int | None) -> bool | None:
    """Whether the file says that training has ended, or that it has not. None if it is silent."""
    said = list(_statements(content, 0, set()))
    if step is not None:
        goals = (goal_in(holder, LAST_STEP_KEYS) for holder in holders(content))
        said += (step >= goal for goal in goals if goal)
    return any(said) if said else None


def goal_in(settings: Mapping[Any, Any], keys: frozenset[str]) -> float | None:
    """The step or epoch to train until. A scheduler's or a warm-up's is not that."""
    for key, value in settings.items():
        if type(value) in (int, float) and isinstance(key, str) and value > 0:
            section, _, name = key.lower().rpartition(".")
            if name in keys and "sched" not in section and "warm" not in section:
                return float(min(value, 1 << 63))
    return None


def _statements(value: Any, depth: int, seen: set[int]) -> Iterator[bool]:
    if not isinstance(value, dict) or len(value) > _MOST_KEYS or id(value) in seen:
        return
    seen.add(id(value))
    for key, each in value.items():
        has_ended = key in ("status", "state") and isinstance(each, str) and each.lower() in ENDED
        if type(each) is bool and key in _FLAGS:
            yield each
        elif has_ended or (key == "stopped_epoch" and type(each) is int and each > 0):
            yield True
        elif depth < _DEPTH:
            yield from _statements(each, depth + 1, seen)
