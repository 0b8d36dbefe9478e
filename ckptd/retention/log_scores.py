"""Tying the values in a trainer's logs to the saves of one series, by step, epoch or time. Pure."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ckptd.discovery.scan import BURST, CTIME, MTIME, newest_time
from ckptd.logs import Log, Logged
from ckptd.normalize.metric_names import BARE, standing
from ckptd.records import Record

# How long a save waits for a log that has scored earlier saves, and for one that has scored none.
_WAIT = 86400.0
_FIRST_WAIT = 600.0
# A value and a save belong together if they are this much closer than two values are.
_CLOSER = 3
# A bare `accuracy` that is logged more often than this is that of the training batches.
_MOST_PER_SAVE = 25


class _Value(NamedTuple):
    """`written` is its log's mtime, and `superseded` when a later log took that one's place."""

    logged: Logged
    written: float
    superseded: float


_Ties = dict[str, _Value]
_Axis = Callable[[Logged], int | None]


class Tied(NamedTuple):
    """Values by the id of their record, and those of a second reading that may be the true one."""

    scores: dict[str, float]
    others: dict[str, float]


def scores_in_logs(series: Sequence[Record], logs: Mapping[str, Log]) -> dict[str, Tied]:
    values: dict[str, list[_Value]] = defaultdict(list)
    for log in logs.values():
        times = _written(log), _superseded(log, logs)
        for name, found in log.scores.items():
            values[name] += (_Value(logged, *times) for logged in found)
    saves = max(record.ordinal for record in series)
    return {
        name: Tied(*map(_numbers, _tied(series, found)))
        for name, found in values.items()
        if standing(name) != BARE or len(found) <= _MOST_PER_SAVE * saves
    }


def _numbers(ties: _Ties) -> dict[str, float]:
    return {key: value.logged.value for key, value in ties.items()}


def waits_until(record: Record, logs: Mapping[str, Log], has_scores: bool) -> float:
    """The time until which a save that has no score may still get one. It is 0 if none will come.

    Writers flush in order, so a log that has gone on past a save holds all that it has on it.
    """
    saved = record.save.mtime
    live = [log for log in logs.values() if log.is_log and saved < _superseded(log, logs)]
    scoring = [log for log in live if log.scores] if has_scores else live
    newest = max(scoring or live, key=lambda log: log.stamp[MTIME], default=None)
    if newest is None or _has_passed(newest, record):
        return 0.0
    if has_scores:
        return newest_time(record.save.files, CTIME) + _WAIT
    return saved + _FIRST_WAIT


def _has_passed(log: Log, record: Record) -> bool:
    last, save = log.last, record.save
    if last is None or (last.time or _written(log) + BURST) < save.mtime:
        return False
    if save.epoch is not None and last.epoch is not None and last.epoch > save.epoch + 1:
        return True
    return last.step > (save.step if save.step is not None else (save.epoch or 0) + 1)


def _written(log: Log) -> float:
    return log.stamp[MTIME] / 1e9


def _superseded(log: Log, logs: Mapping[str, Log]) -> float:
    """The time from which saves belong to a log that was begun after this one had ended."""
    ended = _written(log)
    later = [other.started for other in logs.values() if other.started and other.started > ended]
    return max(min(later, default=math.inf), ended + BURST)


def _tied(series: Sequence[Record], values: list[_Value]) -> tuple[_Ties, _Ties]:
    """Try each thing that the log's axis may count, and take the first that fits the series."""
    by_time = _by_time(series, values)
    enough = min(len(series), len({value.logged.step for value in values})) / 2
    if len(by_time) < max(2, enough):
        by_time = {}

    def readings(counters: dict[str, int], axis: _Axis) -> tuple[_Ties, _Ties]:
        """Trainers count from 0 or from 1, and not always alike in names and logs."""
        found = {shift: _by_counter(series, counters, values, axis, shift) for shift in (0, -1, 1)}
        in_time = {s: sum(by_time.get(key) is v for key, v in found[s].items()) for s in found}
        shift = max(found, key=lambda shift: (in_time[shift], len(found[shift])))
        # An extra value or save at 0 may be from before training, or show where counting begins.
        other = (0 in counters.values()) - any(axis(value.logged) == 0 for value in values)
        is_settled = in_time[shift] or other in (0, -shift)
        if is_settled or (shift and _ends_agree(series, found[shift], shift)):
            return found[shift], {}
        return found[shift], found[0 if shift else other]

    steps = {r.id: r.save.step for r in series if r.save.step is not None}
    by_step = readings(steps, lambda logged: logged.step)
    if len(by_step[0]) >= enough:
        return by_step
    epochs = {r.id: r.save.epoch for r in series if r.save.epoch is not None}
    if any(value.logged.epoch is not None for value in values):
        by_epoch = readings(epochs, lambda logged: logged.epoch)
        fits = _keep_pace(by_epoch[0], steps)
    else:
        by_epoch = readings(epochs, lambda logged: logged.step)
        fits = _counts_epochs(by_epoch[0], by_time, epochs, values)
    if fits and len(by_epoch[0]) >= max(1, min(enough, len(by_time))):
        return by_epoch
    return by_step if by_step[0] else (by_time, {})


def _ends_agree(series: Sequence[Record], ties: _Ties, shift: int) -> bool:
    """Whether the log has the newest save's value, and not just one that is about to be matched.

    If the counters did agree, the log would be a whole interval behind that save, or ahead of it.
    """
    if len(series) < 2 or not (value := ties.get(series[-1].id)):
        return False
    interval = series[-1].save.mtime - series[-2].save.mtime
    lead = shift * (value.written - series[-1].save.mtime)
    return _CLOSER * lead <= interval or (shift > 0 and lead > _CLOSER * interval)


def _keep_pace(ties: _Ties, steps: dict[str, int]) -> bool:
    """False for saves in the middle of an epoch, whose weights the epoch's score is not of."""
    pairs = [(value.logged, steps[key]) for key, value in ties.items() if steps.get(key)]
    ratios = [(logged.step + 1) / step for logged, step in pairs if logged.step != logged.epoch]
    counts_own_batches = len({logged.step for logged, _ in pairs}) == 1
    return not ratios or counts_own_batches or max(ratios) < 1.01 * min(ratios)


def _counts_epochs(
    ties: _Ties, by_time: _Ties, epochs: dict[str, int], values: list[_Value]
) -> bool:
    """False for an axis of steps, whose first few numbers only happen to equal the epochs."""
    if by_time and any(by_time.get(key) is value for key, value in ties.items()):
        return True
    reach = max(value.logged.step for value in values)
    return reach <= 2 * max(epochs.values(), default=0) + 2 or (
        not by_time and len(ties) == len(epochs) and len(values) > reach / 2
    )


def _by_counter(
    series: Sequence[Record],
    counters: dict[str, int],
    values: list[_Value],
    axis: _Axis,
    shift: int,
) -> _Ties:
    at = defaultdict(list)
    for value in values:
        at[axis(value.logged)].append(value)
    sharing = Counter((r.attempt, counters[r.id]) for r in series if r.id in counters)
    ties = {}
    for record in (r for r in series if r.id in counters):
        found = at.get(counters[record.id] + shift, [])
        found = [value for value in found if record.save.mtime < value.superseded]
        is_alone = sharing[record.attempt, counters[record.id]] == 1
        if is_alone and len({value.logged.step for value in found}) == 1:
            ties[record.id] = min(reversed(found), key=lambda value: _distance(value, record))
    return ties


def _distance(value: _Value, record: Record) -> tuple[bool, float]:
    """Chooses among attempts. A table's rows have no time, but it is written after its saves."""
    if value.logged.time is not None:
        return False, abs(value.logged.time - record.save.mtime)
    after = value.written - record.save.mtime
    return after < -BURST, abs(after)


def _by_time(series: Sequence[Record], values: list[_Value]) -> _Ties:
    timed = sorted((v for v in values if v.logged.time), key=lambda v: v.logged.time or 0)
    times = [-math.inf, *(value.logged.time or 0 for value in timed), math.inf]
    claims = defaultdict(list)
    for record in series if len(timed) > 1 else ():
        saved = record.save.mtime
        after = bisect_left(times, saved)
        index = min((after - 1, after), key=lambda index: abs(times[index] - saved))
        gap = min(times[index] - times[index - 1], times[index + 1] - times[index])
        if _CLOSER * abs(times[index] - saved) < gap:
            claims[index].append(record.id)
    return {ids[0]: timed[index - 1] for index, ids in claims.items() if len(ids) == 1}
