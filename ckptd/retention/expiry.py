"""What time does: trash expires, and records that no decision needs any more are archived."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from ckptd.records import Policy, Record, Trashed, by_series
from ckptd.retention import copies
from ckptd.retention.broken import broken_until

_REMEMBERED = 4
# Of a long trash, a pass loads only this many entries.
LOADED_TRASH = 100


class OldTrash(NamedTuple):
    """The sums of the trash entries that are archived, and when the first of them went there."""

    entries: int = 0
    size: int = 0
    since: float = 0.0

    def plus(self, record: Record, sign: int = 1) -> "OldTrash":
        if not record.trashed:
            return self
        since = min(self.since, record.trashed.at) if self.entries else record.trashed.at
        return OldTrash(self.entries + sign, self.size + sign * record.save.size, since)

    def expires(self, policy: Policy) -> float:
        return self.since + policy.settings.trash_for if self.entries > 0 else math.inf


def _expiry(trashed: Trashed, policy: Policy) -> float:
    return trashed.at + max(policy.settings.trash_for, trashed.term)


def in_trash(records: Iterable[Record]) -> list[Record]:
    """The trash's entries: pruned saves, and what slimmed saves were before."""
    found = (entry for record in records for entry in (record, record.before_slimming))
    return [entry for entry in found if entry and entry.trashed]


def expired(records: Sequence[Record], policy: Policy, now: float) -> Iterator[Record]:
    """Of the saves that a trainer's new ones displaced, a series' trash holds only the last."""
    entries = [(entry.trashed, entry) for entry in in_trash(records) if entry.trashed]
    followed = set()
    for trashed, entry in sorted(entries, key=lambda e: (e[0].at, e[1].order), reverse=True):
        kind = entry.series_key, entry.slimmed_id is None
        is_surplus = trashed.rotated and kind in followed
        if trashed.rotated:
            followed.add(kind)
        if not trashed.moving and (is_surplus or now >= _expiry(trashed, policy)):
            yield entry


def _only_waiting_to_expire(records: Sequence[Record]) -> list[Record]:
    """Oldest first."""
    plain = [
        r for r in records if r.trashed and r.trashed == Trashed(r.trashed.at) and not r.slimmed
    ]
    return sorted(plain, key=lambda r: (r.trashed.at if r.trashed else 0.0, r.ordinal))


def still_needed(records: Sequence[Record]) -> set[str]:
    """The ids that later passes must see. The rest are archived, and loaded only when asked for."""
    old = {record.id for record in _only_waiting_to_expire(records)[:-LOADED_TRASH]}
    needed = {r.id for r in records if r.is_there or r.copy or r.pinned}
    needed.update(r.id for r in records if r.id not in old and in_trash([r]))
    needed.update(
        r.id for r in records if r.place == "pruned" and r.ordinal and not r.plotted and r.logged
    )
    for series in by_series(record for record in records if not record.retired).values():
        # The last few give the naming pattern, the cadence, and the next ordinal.
        needed.update(r.id for r in sorted(series, key=lambda r: r.ordinal)[-_REMEMBERED:])
        last_attempt = [list(found) for _, found in groupby(series, lambda r: r.attempt)][-1]
        needed.add(max(last_attempt, key=lambda record: record.position).id)
        needed.add(min(last_attempt, key=lambda record: record.save.mtime).id)
        # A healthy one beside a NaN one shows where that stretch ends.
        for pair in pairwise(record for record in series if record.status in ("ok", "nonfinite")):
            if pair[0].status != pair[1].status and any(r.model_nan and r.is_there for r in pair):
                needed.update(record.id for record in pair)
    return needed


def next_change(records: Sequence[Record], policy: Policy, now: float) -> float | None:
    """The next time at which the plan or the trash changes with no new file."""
    settings = policy.settings
    times = [_expiry(r.trashed, policy) for r in in_trash(records) if r.trashed]
    times += copies.changes(records, settings)
    times += [r.report.waits_until for r in records if r.report]
    for series in by_series(records).values() if settings.keep_broken is not None else ():
        times += [time for _, time in broken_until(series, settings)]
    if settings.keep_within:
        times += [r.save.mtime + settings.keep_within for r in records if r.is_there]
    return min((time for time in times if time > now), default=None)
