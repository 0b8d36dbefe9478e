"""`--keep-optimizer`: which kept saves lose their optimizer state."""

from collections.abc import Iterator, Sequence

from ckptd.config.settings import Settings
from ckptd.discovery.attempts import in_order_of_time
from ckptd.filesystem.paths import join
from ckptd.records import Policy, Problem, Record, by_series
from ckptd.retention.reasons import Plan, Why

# These keep a save for its weights. With any other reason, such as a pin, a doubt or a pointer
# to resume from, it stays whole.
_FOR_ITS_WEIGHTS = {Why.RULE, Why.BEST, Why.PERHAPS_BEST, Why.TRAINERS_BEST, Why.UNRANKED, Why.TIED}


def to_slim(records: Sequence[Record], settings: Settings, reasons: Plan) -> Iterator[Record]:
    """Only numbered saves, since a trainer may write to any other name again at any moment."""
    if not (count := settings.keep_optimizer):
        return
    for series in by_series(records).values():
        resumable = [r for r in series if r.is_good and r.save.position and r.save.resumable]
        newest = {r.id for r in resumable[-count:] + in_order_of_time(resumable)[-count:]}
        for record in resumable:
            kinds = {reason.kind for reason in reasons.get(record.id, ())}
            if record.id not in newest and kinds and kinds <= _FOR_ITS_WEIGHTS:
                yield record


def stays_whole(record: Record, cause: str) -> Problem:
    """Told once for each series."""
    name = join(record.save.run, record.save.series)
    message = f"{record.path} keeps its optimizer state: {cause}"
    return Problem(f"whole {name}", "notice", message, record.save.run, record.path)


def unslimmable(series: Sequence[Record], policy: Policy) -> Problem | None:
    for record in reversed(series) if policy.settings.keep_optimizer else ():
        if record.unslimmable and record.place == "present":
            return stays_whole(record, record.unslimmable)
    return None
