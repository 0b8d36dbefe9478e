"""From what `loss` returns for each batch to a checkpoint's scores. Pure."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ckptd.errors import EvaluatorError
from ckptd.normalize.metric_names import MAIN_LOSS, direction

WEIGHT = "weight"


def is_number(value: Any) -> bool:
    """Whether it is a Python or NumPy number, or a tensor or array of one element and no height."""
    shape = tuple(getattr(value, "shape", ()))
    return hasattr(value, "__float__") and not isinstance(value, str) and shape in ((), (1,))


def number(value: Any) -> float:
    return float(value.item() if hasattr(value, "item") else value)


def description(value: Any) -> str:
    if hasattr(value, "shape"):
        return f"a {type(value).__name__} of shape {tuple(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


class Means:
    """The mean of each named loss over batches, by weight."""

    def __init__(self, best_by: str | None) -> None:
        self._best_by = best_by
        self._batches: list[tuple[dict[str, float], float | None]] = []

    def add(self, returned: Any) -> None:
        losses = _named_numbers(returned)
        weight = losses.pop(WEIGHT, None)
        if weight is not None and not 0 <= weight < math.inf:
            raise EvaluatorError(f'loss returned a "weight" of {weight}; it must be 0 or more')
        self._batches.append((self._with_main_loss(losses), weight))

    def result(self, sizes: Sequence[int]) -> dict[str, float]:
        """A batch's size is its weight, unless `loss` returned one."""
        sums: defaultdict[str, float] = defaultdict(float)
        weights: defaultdict[str, float] = defaultdict(float)
        for (losses, given), size in zip(self._batches, sizes, strict=True):
            weight = size if given is None else given
            # The mean over no tokens is NaN, and counts for nothing.
            for name, value in losses.items() if weight else ():
                sums[name] += value * weight
                weights[name] += weight
        if not sums:
            raise EvaluatorError("every batch has a size or weight of 0, so there is no mean")
        return {name: total / weights[name] for name, total in sums.items()}

    def _with_main_loss(self, losses: dict[str, float]) -> dict[str, float]:
        if MAIN_LOSS in losses or self._best_by in losses:
            return losses
        if not losses:
            raise EvaluatorError("loss returned a dict with no loss in it")
        if len(losses) == 1:
            ((name, value),) = losses.items()
            # As a loss, an accuracy would make the worst checkpoint the best.
            return losses if direction(name) == "max" else {MAIN_LOSS: value, name: value}
        raise EvaluatorError(
            f"loss returned {', '.join(losses)} and no {MAIN_LOSS}; "
            f"add their total as {MAIN_LOSS}, or name one with --best-by"
        )


def _named_numbers(returned: Any) -> dict[str, float]:
    named = returned if isinstance(returned, Mapping) else {MAIN_LOSS: returned}
    for name, value in named.items():
        if not is_number(value):
            raise EvaluatorError(
                f"loss returned {description(value)} as {name}; it must be the batch's mean"
            )
    return {str(name): number(value) for name, value in named.items()}
