"""Why a checkpoint stays. Code decides by a reason's kind, and only people read its text."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

from ckptd.records import Record


class Why(Enum):
    RULE = auto()
    LATEST = auto()
    BEST = auto()
    PERHAPS_BEST = auto()
    TRAINERS_BEST = auto()
    PINNED = auto()
    WAITING = auto()
    UNMIRRORED = auto()
    EARLIER_ATTEMPT = auto()
    UNRANKED = auto()
    TIED = auto()
    SAFETY = auto()  # Any other reason: it may be needed, and whole.


class Reason(NamedTuple):
    kind: Why
    text: str


Reasons = Iterator[tuple[Record, Reason]]
# Each kept record's reasons, by its id.
Plan = dict[str, list[Reason]]


def has_reason(record: Record, plan: Plan, *kinds: Why) -> bool:
    return any(reason.kind in kinds for reason in plan.get(record.id, ()))
