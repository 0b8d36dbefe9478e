"""The scores that a checkpoint has: the evaluator's, and those that the trainer recorded."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from ckptd.discovery import words as table
from ckptd.discovery.names import parse
from ckptd.filesystem.paths import basename
from ckptd.normalize.metric_names import NAMELESS, is_record_score, standing
from ckptd.records import Policy, Record

# What trainers write for a score before they have one.
PLACEHOLDERS = (0.0, -1.0)
_CONSTANT = 3

# One metric's values with their records, in the order of saving.
Column = list[tuple[float, Record]]


def scores(record: Record, policy: Policy) -> dict[str, float]:
    """Those of the current evaluator version, so that old and new are never compared."""
    current = record.score is not None and record.score.evaluator == policy.evaluator
    return record.score.values if record.score and current else {}


def is_waiting(record: Record, policy: Policy) -> bool:
    """Whether the evaluator has yet to score it. One that failed still waits."""
    if not policy.evaluating or record.ordinal % policy.settings.eval_every or not record.is_usable:
        return False
    score = record.score
    return score is None or score.evaluator != policy.evaluator or score.error is not None


def recorded(record: Record) -> dict[str, float]:
    """What the trainer wrote in the save's content, its name or the logs."""
    own = record.save.metrics
    logged = record.report.scores if record.report else {}
    return own | {name: value for name, value in logged.items() if name not in own}


def evaluated_columns(series: Sequence[Record], policy: Policy) -> dict[str, Column]:
    return _columns([(scores(record, policy), record) for record in series])


def recorded_columns(series: Sequence[Record]) -> dict[str, Column]:
    """The metrics that measure something. A constant is a placeholder, or a setting."""
    others = _columns([(record.save.numbers, record) for record in series])
    # A score rises and falls, but its best so far does not.
    columns = {n: c for n, c in others.items() if _rises_and_falls(c) != is_record_score(n)}
    columns |= _columns([(_unlabelled(record) | recorded(record), record) for record in series])
    found = {}
    for name, column in columns.items():
        values = {value for value, _ in column}
        is_constant = len(values) == 1 and len(column) >= _CONSTANT
        if not is_constant and not values.issubset(PLACEHOLDERS):
            found[name] = column
    return found


def _rises_and_falls(column: Column) -> bool:
    """As a score does. A schedule or a clock goes one way in each attempt."""
    moves = (
        (one.attempt, a < b)
        for (a, one), (b, other) in pairwise(column)
        if a != b and one.attempt == other.attempt
    )
    return any(one[0] == other[0] and one != other for one, other in pairwise(moves))


def other_column(series: Sequence[Record], name: str) -> Column:
    """The values that a metric from a log has under the other reading of the log's counter."""
    reports = ((r.report, r) for r in series if r.report and name not in r.save.metrics)
    return _columns([(report.other_scores, r) for report, r in reports]).get(name, [])


def earlier_column(series: Sequence[Record], measured: Column) -> Column:
    """A best so far as it would be if each save was written before its own validation.

    Such a trainer's first save, and only that, has no value yet.
    """
    if not measured or len(series) < 2 or measured[0][1] is not series[1]:
        return []
    before = {record.id: earlier for earlier, record in pairwise(series)}
    return [(value, before[record.id]) for value, record in measured]


def _columns(rows: Sequence[tuple[dict[str, float], Record]]) -> dict[str, Column]:
    columns = defaultdict(list)
    for metrics, record in rows:
        for name, value in metrics.items():
            if math.isfinite(value):
                columns[name].append((value, record))
    return columns


def _unlabelled(record: Record) -> dict[str, float]:
    """Decimals in the name that change from save to save, with no known word before them.

    A bare `loss` ranks nothing, but one that is negative there may have been negated to rank by.
    """
    if "*" not in record.save.series:
        return {}
    fixed = {n.value for n in parse(record.save.series).numbers if n.kind == "decimal"}
    numbers = parse(basename(record.save.anchors[0])).numbers
    found: dict[str, float] = {}
    for number in (n for n in numbers if n.kind == "decimal" and n.value not in fixed):
        name = NAMELESS if number.label in ("", *table.GENERIC) else number.label
        found[f"{name} {len(found) + 1}" if name in found else name] = number.value
    for number in (n for n in numbers if n.kind == "score" and n.value < 0):
        found |= {NAMELESS: number.value} if standing(number.label) is None else {}
    return found
