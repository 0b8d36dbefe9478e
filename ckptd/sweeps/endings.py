"""Whether a run's own files show that its training has ended."""

from collections.abc import Sequence
from typing import Literal

from ckptd.discovery.names import parse
from ckptd.discovery.scan import BURST
from ckptd.findings import Config
from ckptd.normalize.endings import LAST_EPOCH_KEYS, LAST_STEP_KEYS, goal_in
from ckptd.records import Record

# A "likely" end counts once the run has stopped saving, and "no" is the trainer's own word.
Ending = Literal["yes", "likely", "no"]


def ending_of(
    records: Sequence[Record], newest: Record, is_final: bool | None, config: Config
) -> Ending | None:
    later = [r for r in records if r.ordinal and r.save.mtime >= newest.save.mtime]
    if is_final or any(_is_named_final(record) for record in later):
        return "yes"
    if any(_is_export(record, newest) for record in later):
        return "likely"
    if is_final is False:
        return "no"
    steps, epochs = goal_in(config, LAST_STEP_KEYS), goal_in(config, LAST_EPOCH_KEYS)
    left = [
        (goal - reached, all(getattr(record.save, field) != 1 for record in records))
        for field, goal in (("step", steps), ("epoch", epochs))
        if goal and (reached := getattr(newest.save, field)) is not None
    ]
    if any(count <= 0 for count, _ in left):
        return "yes"
    from_zero = any(0 in (record.save.step, record.save.epoch) for record in records)
    # A counter that began at 0 ends one short of its goal.
    return "likely" if any(n == 1 and (from_zero or never_1) for n, never_1 in left) else None


def _is_named_final(record: Record) -> bool:
    names = record.path.split("/")[-2:]
    return not record.save.position and any("final" in parse(name).words for name in names)


def _is_export(record: Record, newest: Record) -> bool:
    """Weights that were written once, after the last save, and not as the best so far."""
    if record is newest or record.save.position or record.ordinal > 1 or record.save.resumable:
        return False
    return record.save.role in ("export", "average") or (
        record.save.role is None and record.save.mtime > newest.save.mtime - BURST
    )
