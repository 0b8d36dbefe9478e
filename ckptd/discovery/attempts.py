"""Placing new saves in their series: a continuation, a late delivery, or a restart."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from math import inf

from msgspec.structs import replace

from ckptd.discovery.scan import BURST, CTIME, newest_time
from ckptd.records import Record, Save

# A slow link copies a file within this many seconds, plus its size at this many bytes a second.
_COPY_SECONDS = 5.0
_COPY_SPEED = 1e6
# The gaps between the files of one copy differ by less than this factor.
_UNEVEN = 5


def dated(save: Save, earlier: Sequence[Record], now: float) -> Save:
    """The save with a time that can be believed, where its own was ahead of the clock.

    That is the time at which its files last changed. It keeps that one once the clock catches up.
    """
    for old in (record.save for record in earlier if record.save.stamped == save.mtime):
        return replace(save, mtime=old.mtime, stamped=old.stamped)
    if save.mtime <= now + BURST:
        return save
    return replace(save, mtime=min(save.mtime, newest_time(save.files, CTIME)), stamped=save.mtime)


def place(
    arrivals: Sequence[Record], known: Sequence[Record], last_attempt: int
) -> Iterator[Record]:
    """Give one series' new whole saves their attempts and ordinals.

    `known` are the series' earlier whole saves, and `last_attempt` is the highest attempt that
    this name pattern has had with any network.
    """
    if not known:
        first, arrivals = _by_repeat(arrivals) or _by_clock(arrivals)
        first = sorted(first, key=lambda r: (r.position, r.save.mtime))
        known = [
            replace(record, attempt=last_attempt + 1, ordinal=ordinal, first_sight=True)
            for ordinal, record in enumerate(first, 1)
        ]
        yield from known

    ordinal = max(record.ordinal for record in known)
    attempt = max(record.attempt for record in known)
    current = sorted((r for r in known if r.attempt == attempt), key=_in_time)
    top = max(current, key=lambda record: record.position)
    highest = max(record.position for record in known)
    waiting = sorted(arrivals, key=_in_time)
    shuffled = _shuffled(waiting)
    for record in waiting:
        ordinal += 1
        is_late = _share_a_clock(record, current[0]) and record.save.mtime < current[0].save.mtime
        if is_late and record.save.position:
            # It belongs to the attempt that was under way when it was written.
            begun = [r.attempt for r in known if r.save.mtime <= record.save.mtime]
            if begun or record.position <= highest:
                oldest = min(r.attempt for r in known)
                yield replace(record, attempt=max(begun, default=oldest), ordinal=ordinal)
                continue
        if _restarts(record, current, top, shuffled):
            attempt = last_attempt = max(attempt, last_attempt) + 1
            current, top = [], record
        record = replace(record, attempt=attempt, ordinal=ordinal)
        current.append(record)
        top = record if record.position >= top.position else top
        yield record


def _by_repeat(records: Sequence[Record]) -> tuple[Sequence[Record], Sequence[Record]] | None:
    """Splits where the saves went back, once, to write a position again under another name."""
    in_time = sorted(records, key=_in_time)
    falls = [i for i, (a, b) in enumerate(pairwise(in_time), 1) if b.position < a.position]
    if len(falls) != 1:
        return None
    before, after = in_time[: falls[0]], in_time[falls[0] :]
    return (before, after) if any(r.position == after[0].position for r in before) else None


def _by_clock(records: Sequence[Record]) -> tuple[Sequence[Record], Sequence[Record]]:
    """Splits off the saves that came after the last one from a clock that was ahead."""
    changed = {record.id: newest_time(record.save.files, CTIME) for record in records}
    last_ahead = max((changed[r.id] for r in records if r.save.stamped), default=inf)
    later = {r.id for r in records if not r.save.stamped and changed[r.id] >= last_ahead}
    return [r for r in records if r.id not in later], [r for r in records if r.id in later]


def _share_a_clock(one: Record, other: Record) -> bool:
    return bool(one.save.stamped) == bool(other.save.stamped)


def _in_time(record: Record) -> tuple[float, tuple[float, ...]]:
    return record.save.mtime, record.position


def _gap(earlier: Record, later: Record) -> float:
    return later.save.mtime - earlier.save.mtime


def _pace(earlier: Record, later: Record) -> float:
    """Seconds for each arrival. The records of those between the two may be archived."""
    return _gap(earlier, later) / max(1, later.ordinal - earlier.ordinal)


def _shuffled(in_time: Sequence[Record]) -> bool:
    """Whether positions fall more often than one restart explains, as they do in a copy."""
    return sum(b.position < a.position and _gap(a, b) < BURST for a, b in pairwise(in_time)) > 1


def _restarts(record: Record, current: list[Record], top: Record, shuffled: bool) -> bool:
    if not record.position or not top.position or record.position > top.position:
        return False
    if not record.save.position:
        return record.position < top.position
    if not _share_a_clock(record, top):
        return record.position < top.position or record.path == top.path
    if record.save.mtime <= top.save.mtime:
        return False
    if record.position == top.position:
        # Under another name it is the same epoch's next save; at once, another rank's write.
        return record.path == top.path and _gap(top, record) >= BURST
    if twins := [each for each in current if each.position == record.position]:
        return not any(record.save.digest == (each.save.digest or "") for each in twins)
    return not _is_copied(record, current, shuffled)


def _is_copied(record: Record, current: list[Record], shuffled: bool) -> bool:
    """Whether a lower position that the series never had is part of a copy, out of order.

    A trainer writes every position in turn. A copy skips some and comes back for them, and
    usually goes in the order of the names' text. Times only show which arrivals belong together.
    """
    gap = _gap(current[-1], record)
    if len(current) == 1:
        return gap < BURST
    if (shuffled and gap < BURST) or _is_still_shuffled(current, gap):
        return True

    pace = _pace(*current[-2:])
    quick = min(BURST, _COPY_SECONDS + record.save.size / _COPY_SPEED)
    keeps_pace = gap <= _UNEVEN * pace + 0.2
    by_text = keeps_pace and all(a.path < b.path for a, b in pairwise([*current[-3:], record]))
    if _skips(current, record):
        return by_text or max(gap, pace) < quick
    is_below_all = all(record.position < each.position for each in current)
    return is_below_all and by_text and max(gap, pace) < quick


def _is_still_shuffled(current: list[Record], gap: float) -> bool:
    """Whether a copy went out of order before, and no trainer has taken over since."""
    falls = [
        _gap(a, b)
        for a, b in pairwise(current)
        # A slow fall that nobody saw happen may as well have been a restart.
        if b.position < a.position and (not b.first_sight or _gap(a, b) < BURST)
    ]
    slow = _UNEVEN * max(falls, default=0) + _COPY_SECONDS
    trained = all(a.position < b.position and _gap(a, b) > slow for a, b in pairwise(current[-3:]))
    return bool(falls) and gap < max(BURST, slow) and not trained


def _skips(current: list[Record], record: Record) -> bool:
    """Whether the arrivals jumped over this position, with too few saves and at today's pace."""
    pairs = [(a, b) for a, b in pairwise(current) if a.position[-1:] < b.position[-1:]]
    spans = [b.position[-1] - a.position[-1] for a, b in pairs if a.position]
    if not spans or len(spans) < len(pairs):
        return False
    stride = min(spans) if len(spans) > 1 else min(spans[0], pairs[0][0].position[-1] or spans[0])
    pace = max(_gap(*pairs[spans.index(min(spans))]), _COPY_SECONDS)
    return any(
        a.position < record.position < b.position
        and _gap(current[-1], record) <= _UNEVEN * _pace(a, b) + _COPY_SECONDS
        and span / stride >= 1.5 * max(b.ordinal - a.ordinal, _gap(a, b) / pace, 1)
        for (a, b), span in zip(pairs, spans, strict=True)
    )


def in_order_of_time(records: Sequence[Record]) -> list[Record]:
    """Oldest first by mtime, with each burst in order of position.

    Those that were found with a time in the future could be of any age, and so come first.
    """
    undated = [record for record in records if record.first_sight and record.save.stamped]
    others = (record for record in records if not (record.first_sight and record.save.stamped))
    bursts: list[list[Record]] = []
    for record in sorted(others, key=_in_time):
        if not bursts or record.save.mtime - bursts[-1][0].save.mtime > BURST:
            bursts.append([])
        bursts[-1].append(record)
    return [r for burst in (undated, *bursts) for r in sorted(burst, key=lambda r: r.order)]
