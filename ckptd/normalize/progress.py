"""How far training had come, as the content tells it."""

import math
from typing import Any

from ckptd.formats.content.scalars import number
from ckptd.formats.content.tensors import Bundle
from ckptd.normalize import words
from ckptd.normalize.words import tokens

_DEPTH = 3


def holders(content: Any) -> list[dict[Any, Any]]:
    """The dicts that hold the training loop's own variables, outermost first."""
    if isinstance(content, Bundle):
        return [holder for each in content.values() for holder in holders(each)]
    if not isinstance(content, dict) or "param_groups" in content:
        return []
    found = level = [content]
    seen = {id(content)}
    for _ in range(_DEPTH):
        inner = {
            id(value): value
            for holder in level
            for key, value in holder.items()
            if isinstance(value, dict) and id(value) not in seen and _is_holder(key, value)
        }
        seen.update(inner)
        level = list(inner.values())
        found = found + level
    return found


def _is_holder(key: Any, value: dict[Any, Any]) -> bool:
    names = tokens(key) - {"dict"}
    return bool(names) and names <= words.HOLDERS and "param_groups" not in value


def counters(content: Any, *, in_config: bool = False) -> tuple[int | None, int | None]:
    """The step and the epoch. In a config, `steps` is how many there are to be."""
    found = holders(content)
    if found and _is_random_state(content):
        return None, None  # Accelerate's `step` there counts gradient accumulation.
    steps = tuple(key for key in words.STEP_KEYS if not (in_config and key.endswith("s")))
    return _counter(found, steps), _counter(found, words.EPOCH_KEYS)


def _is_random_state(content: dict[Any, Any]) -> bool:
    random = sum(bool(tokens(key) & words.RANDOM) for key in content) if len(content) < 20 else 0
    return random > 1 and random == len(content) - 1


def _counter(found: list[dict[Any, Any]], keys: tuple[str, ...]) -> int | None:
    for holder in found:
        for key in keys:
            value = number(holder.get(key))
            if value is not None and math.isfinite(value):
                return int(value) if 0 <= value < 1 << 63 else None
    return None
