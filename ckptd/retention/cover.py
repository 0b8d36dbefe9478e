"""A save is displaced only by later ones that hold all that it does."""

from collections.abc import Sequence
from itertools import pairwise

from ckptd.records import Record
from ckptd.retention.reasons import Reason, Reasons, Why


def uncovered(healthy: Sequence[Record]) -> Reasons:
    """The newest save with each thing that later ones lack. `healthy` is a series, oldest first."""
    later: dict[str, int] = {}
    for record in reversed(healthy):
        # After a power cut a file may have its full length, and nothing but zeros for values.
        holds = record.save.holds | ({} if record.norm == 0 else {"weights that are not zero": 1})
        more = {name: n for name, n in holds.items() if n > later.get(name, 0)}
        if more and later:
            name = "optimizer state" if "optimizer state" in more else min(more)
            what = f"more {name}" if name in later else name
            yield record, Reason(Why.SAFETY, f"newest with {what}")
        later |= more


def last_of_other_runs(series: Sequence[Record]) -> Reasons:
    """Runs of a sweep may save into one directory, and none of them succeeds another."""
    stating = [r for r in series if r.save.tuned and r.save.position and r.ordinal]
    last = {record.save.tuned: record for record in stating if record.is_good}
    if len(last) > 1 and not _is_a_schedule(stating):
        for record in (record for record in last.values() if record is not stating[-1]):
            yield record, Reason(Why.SAFETY, f"newest with {record.save.tuned}")


def _is_a_schedule(saves: Sequence[Record]) -> bool:
    """Whether one run changes a setting all the time, as regular saves with their own show."""
    *regular, _ = saves  # The save at the end of training may fall anywhere.
    strides = [
        (b.save.position[-1] - a.save.position[-1]) / (b.ordinal - a.ordinal)
        for a, b in pairwise(regular)
        if a.attempt == b.attempt and a.ordinal < b.ordinal
    ]
    are_regular = len(strides) > 1 and len(set(strides)) == 1
    return are_regular and 2 * len({record.save.tuned for record in saves}) > len(saves) + 1
