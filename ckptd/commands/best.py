"""Choosing the best from each series' answer. Pure, and light to import."""

from collections.abc import Callable, Sequence
from typing import Any

from ckptd.normalize.metric_names import is_of_training
from ckptd.retention.leaders import leader_of

Answer = dict[str, Any]


def best_among(
    answers: Sequence[Answer], recency: Callable[[Answer], tuple[Any, ...]]
) -> tuple[dict[str, Any], str | None]:
    """The entry, and what was assumed or left out. Only scores of one name are compared."""
    ranked = [answer for answer in answers if "metric" in answer]
    named = [answer for answer in answers if "best" in answer and "metric" not in answer]
    if named and all(answer.get("is_guess") for answer in ranked):
        held_out = [answer for answer in named if not is_of_training(answer["series"])]
        return max(held_out or named, key=lambda answer: recency(answer)[1])["best"], None
    chosen = leader_of(
        ranked, recency, lambda a: (not a["best"]["in_place"], not a["best"]["numbered"])
    )
    notes = [chosen.get("doubt")]
    if left_out := sum(answer["metric"] != chosen["metric"] for answer in ranked):
        name = chosen["metric"][0]
        notes.append(f"{left_out} series with other scores than {name} were not compared")
    return chosen["best"], "; ".join(filter(None, notes)) or None
