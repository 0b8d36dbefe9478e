"""The plan: each checkpoint's reasons to stay. One that is there with none may go."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from ckptd.discovery.attempts import in_order_of_time
from ckptd.discovery.pointers import pointed_to, pointers_inside
from ckptd.filesystem.paths import basename
from ckptd.records import WHOLE, Pointer, Policy, Record, by_series
from ckptd.retention.best import best_reasons
from ckptd.retention.broken import broken_until
from ckptd.retention.cover import last_of_other_runs, uncovered
from ckptd.retention.mirroring import awaits_mirror, with_mirrors_rules
from ckptd.retention.reasons import Plan, Reason, Reasons, Why
from ckptd.retention.rules import RULES
from ckptd.retention.scores import is_waiting

HISTORY = 3


class Pointers(NamedTuple):
    """Those found in this scope's files, and in other scopes."""

    near: Sequence[Pointer] = ()
    far: Sequence[Pointer] = ()


def plan(records: Sequence[Record], policy: Policy, pointers: Pointers, now: float) -> Plan:
    reasons: Plan = defaultdict(list)

    def keep(found: Iterable[tuple[Record, Reason]]) -> None:
        for record, reason in found:
            if reason not in reasons[record.id]:
                reasons[record.id].append(reason)

    broken: set[str] = set()
    for series in by_series(records).values():
        broken.update(r.id for r, until in broken_until(series, policy.settings) if until <= now)
        keep(_by_rules(series, policy, now))
        keep(_always(series, policy, broken))
        keep(uncovered([record for record in series if record.is_good]))
        keep(last_of_other_runs(series))
    present = [record for record in records if record.place == "present"]
    keep(_pointed_to(present, set(reasons), pointers))
    if not policy.settings.prunes:
        keep(
            (record, Reason(Why.RULE, "no keep rule"))
            for record in present
            if record.id not in reasons and record.id not in broken
        )
    while found := list(_tied(present, reasons)):
        keep(found)
    if unmirrored := [record for record in present if awaits_mirror(record, policy)]:
        there = reasons
        if policy.settings.mirror_rules:
            there = plan(records, with_mirrors_rules(policy), pointers, now)
        reason = Reason(Why.UNMIRRORED, "not yet mirrored")
        keep((record, reason) for record in unmirrored if record.id in there)
    return dict(reasons)


def doomed(records: Iterable[Record], reasons: Plan) -> list[Record]:
    return [record for record in records if record.is_there and record.id not in reasons]


def _by_rules(series: list[Record], policy: Policy, now: float) -> Reasons:
    """By position, and also by time where the two disagree by more than a burst of copying."""
    settings = policy.settings
    numbered = bool(series[0].save.position)
    healthy = [record for record in series if record.is_good]
    if not numbered and not settings.prunes:
        recent = Reason(Why.SAFETY, "recent version")
        yield from ((record, recent) for record in healthy[-HISTORY:-1])
    in_time = in_order_of_time(healthy) if numbered else healthy
    for order in (healthy, in_time) if in_time != healthy else (healthy,):
        for rule in RULES:
            yield from ((r, Reason(Why.RULE, text)) for r, text in rule(order, settings, now))
        last = (Why.LATEST, "latest") if order is healthy else (Why.SAFETY, "newest by time")
        yield from ((record, Reason(*last)) for record in order[-1:])
    yield from best_reasons(series, policy)


def _always(series: list[Record], policy: Policy, broken: set[str]) -> Reasons:
    for record in series:
        if record.pinned and record.place != "pruned":
            yield record, Reason(Why.PINNED, "pinned")
        if is_waiting(record, policy):
            yield record, Reason(Why.WAITING, "waiting for evaluation")
    present = [record for record in series if record.place == "present"]
    expendable = _middle_of_nan_stretches(series)
    for record in present:
        if not record.save.position:
            yield record, Reason(Why.SAFETY, "no position in its name")
        if record.save.doubt:
            yield record, Reason(Why.SAFETY, record.save.doubt)
        if record.status != "ok" and record.id not in expendable and record.id not in broken:
            text = "not yet checked" if record.status == "unchecked" else record.status
            yield record, Reason(Why.SAFETY, text)

    whole = [record for record in present if record.status in WHOLE]
    if whole and all(record.rebuilt for record in whole):
        rebuilt = Reason(Why.SAFETY, "the catalog was rebuilt; until the next save")
        yield from ((record, rebuilt) for record in whole)
    if arrived := [record for record in whole if not (record.first_sight or record.rebuilt)]:
        last = max(arrived, key=lambda record: record.ordinal)
        # An old file that is copied in keeps its mtime. A time in the future proves no order.
        top = whole[-1]
        if last is not top and last.save.mtime >= min(top.save.mtime, top.arrival.at):
            yield last, Reason(Why.SAFETY, "most recently written")
    yield from _tops_of_earlier_attempts([record for record in series if record.is_good])


def _tops_of_earlier_attempts(healthy: list[Record]) -> Reasons:
    tops = [list(attempt)[-1] for _, attempt in groupby(healthy, lambda record: record.attempt)]
    for index, top in enumerate(tops[:-1]):
        if not any(_passes(later, top) for later in tops[index + 1 :]):
            yield top, Reason(Why.EARLIER_ATTEMPT, f"highest of attempt {top.attempt}")


def _passes(later: Record, top: Record) -> bool:
    """In every counter, since a smoke test's epochs are short."""
    if later.position == top.position:
        # Rerunning into one overwritten name reaches the same position each time.
        return not top.save.position
    counters = [
        *zip(later.position, top.position, strict=False),
        (later.save.step, top.save.step),
    ]
    return bool(later.position) and all(
        a >= b for a, b in counters if a is not None and b is not None
    )


def _middle_of_nan_stretches(series: list[Record]) -> set[str]:
    """A stretch's first shows how the run diverged, and its last what the trainer holds now."""
    if not any(record.is_good for record in series):
        return set()
    middle = set()
    follows_healthy = False
    judged = (r for r in series if r.status in WHOLE and not r.retired)
    for (_, is_nan), found in groupby(
        judged, lambda r: (r.attempt, r.model_nan and r.status != "ok")
    ):
        stretch = list(found)
        if not is_nan:
            follows_healthy = any(record.status == "ok" for record in stretch)
        elif follows_healthy:
            there = [record for record in stretch if record.place == "present"]
            middle |= {record.id for record in there[1:-1]}
    return middle


def _pointed_to(present: list[Record], kept: set[str], pointers: Pointers) -> Reasons:
    inside = [p for record in present if record.id in kept for p in pointers_inside(record.save)]
    for pointer, record in (
        *pointed_to([*pointers.near, *inside], present),
        *pointed_to(pointers.far, present, from_afar=True),
    ):
        if pointer.source in record.save.anchors:
            continue
        if pointer.best:
            yield record, Reason(Why.TRAINERS_BEST, "trainer's best")
        else:
            yield record, Reason(Why.SAFETY, f"named by {basename(pointer.source)}")


def _tied(present: list[Record], reasons: Plan) -> Reasons:
    kept = {a: record for record in present if record.id in reasons for a in record.save.anchors}
    for record in (record for record in present if record.id not in reasons):
        for anchor in (anchor for anchor in record.save.ties if anchor in kept):
            yield record, Reason(Why.TIED, f"saved with {basename(anchor)}")
