"""Which saves have a normalized copy: as a cache, or as the only trace of a save."""

from collections.abc import Callable, Container, Iterator, Sequence
from enum import IntEnum

from msgspec.structs import replace

from ckptd.config.settings import Settings
from ckptd.discovery.scan import CTIME, newest_time
from ckptd.records import Policy, Record, by_series
from ckptd.retention.best import is_trainers_best
from ckptd.retention.reasons import Plan, Why, has_reason
from ckptd.retention.reserve import live_until

# A caller who was just given a path needs time to open it.
LINGER = 60.0
# So that a trainer which saves many times a second does not fill the store with them.
MOST_LINGERING = 20
_DAY = 86400.0
_QUESTIONS = ("latest", "best")

# A copy's path, with "latest" or "best" if that command has printed it.
Asked = Container[tuple[str, str]]


class Need(IntEnum):
    """What a copy is for. When space is short they go in this order, but for the last kind."""

    SPARE = 0  # Only --keep-copies asks for it.
    LATEST = 1
    BACKUP = 2  # Its file is there, but the trainer may delete or overwrite it.
    HISTORY = 3  # From here on, something is lost with the copy.
    IN_USE = 4
    BEST = 5
    PROMISED = 6  # A pinned version, or the last good one of an overwritten name.


def newest(records: Sequence[Record], fit: Callable[[Record], bool]) -> list[Record]:
    """Those that fit, from new to old, with every series' very last coming first."""
    tails = [[r for r in reversed(series) if fit(r)] for series in by_series(records).values()]
    ranked = [(depth, r) for tail in tails for depth, r in enumerate(tail)]
    return [r for _, r in sorted(ranked, key=lambda pair: (pair[0], -pair[1].save.mtime))]


def needs(
    records: Sequence[Record], policy: Policy, plan: Plan, now: float, asked: Asked = ()
) -> dict[str, Need]:
    """By id, the records that keep their copy or should get one."""
    settings = policy.settings
    found: dict[str, Need] = {}
    quiet, duplicates = quiet_from(records, settings), _duplicates(records, settings)
    for series in by_series(records).values():
        is_active = now < quiet[series[0].save.run]
        at_risk = _overwritable(series, settings, now) + _deletable(series, policy, plan, now)
        backups = [record for record in at_risk if record.id not in duplicates]
        only = [r for r in series if r.copy and r.place in ("replaced", "gone")]
        for record, need in (
            *_caches(series, settings, plan, is_active),
            *((record, Need.BACKUP) for record in backups if settings.keep_copies != 0),
            *_only_copies(only, plan, duplicates),
            *_pins(series, settings),
            *((record, Need.IN_USE) for record in _in_use(series, plan, asked, now)),
        ):
            found[record.id] = max(need, found.get(record.id, need))
    return found


def on_arrival(record: Record, newer: int, settings: Settings, now: float) -> Need | None:
    """A guess made before the plan, so that one reading can both verify a save and copy it.

    `newer` counts the good saves that follow it in its series.
    """
    if settings.keep_copies is not None:
        is_wanted = newer < settings.keep_copies
    elif record.save.position:
        is_wanted = not newer and now < record.save.mtime + settings.trash_for
    else:
        is_wanted = now < _final_from([record], settings)
    return (Need.SPARE if newer else Need.LATEST) if is_wanted else None


def quiet_from(records: Sequence[Record], settings: Settings) -> dict[str, float]:
    """For each run, the time from which its latest saves need no copy."""
    times: dict[str, float] = {}
    for record in records:
        run = record.save.run
        times[run] = max(times.get(run, 0.0), record.save.mtime + settings.trash_for)
    return times


def _caches(
    series: list[Record], settings: Settings, plan: Plan, is_active: bool
) -> Iterator[tuple[Record, Need]]:
    good = [record for record in series if record.is_good]
    if count := settings.keep_copies:
        best = [record for record in good if has_reason(record, plan, Why.BEST)]
        yield from ((record, Need.SPARE) for record in good[-count:] + best)
    if good and (is_active if count is None else count):
        yield good[-1], Need.LATEST


def _duplicates(records: Sequence[Record], settings: Settings) -> set[str]:
    """Versions of a name such as `last.ckpt` that a numbered file repeats, and so preserves."""
    if settings.keep_copies is not None:
        return set()
    # Pruned files count too: if no keep rule wants the numbered file, none wants its content.
    whole = (r for r in records if r.status == "ok" and r.place != "gone")
    numbered = {r.digest_as_saved for r in whole if r.save.position}
    return {r.id for r in records if not r.save.position and r.digest and r.digest in numbered}


def _overwritable(series: list[Record], settings: Settings, now: float) -> list[Record]:
    """The save whose name the trainer may write again. Some trainers' one name has a number."""
    if not (present := [r for r in series if r.is_good and r.place == "present"]):
        return []
    namesakes = [r for r in series if not r.save.position or r.path == present[-1].path]
    is_alone = len(series) == 1 and now < _final_from(series, settings)
    return present[-1:] if len(namesakes) > 1 or is_alone else []


def _deletable(series: list[Record], policy: Policy, plan: Plan, now: float) -> list[Record]:
    """The best, where the trainer's own rotation may delete it."""
    settings = policy.settings
    present = [r for r in series if r.is_good and r.place == "present" and r.save.position]
    gone = [record for record in series if record.place == "gone"]
    if not present or (settings.prunes and not gone):
        return []  # ckptd does the rotating.
    # The best of a run that ended long before ckptd came is in no danger.
    is_recent = now < max(live_until(series), _changed_at(present[-1]) + _DAY)
    best = [r for r in present if has_reason(r, plan, Why.BEST) and (r.copy or is_recent)]
    if not settings.keep_best and any(r.copy and has_reason(r, plan, Why.BEST) for r in gone):
        return []  # The real best is safe, and these are only the best of those in place.
    if policy.evaluator or settings.best_by:
        return best
    # A trainer spares its own best. But with no metric, Lightning calls each new save the best.
    return [r for r in best if r is present[-1] or not is_trainers_best(r, plan)]


def _changed_at(record: Record) -> float:
    """A run that was copied in to be resumed has old mtimes and new ctimes."""
    return max(record.save.mtime, newest_time(record.save.files, CTIME))


def _final_from(series: Sequence[Record], settings: Settings) -> float:
    """When a name that has been written once is no longer expected to be overwritten."""
    return max(live_until(series), _changed_at(series[-1]) + settings.trash_for)


def _only_copies(
    records: list[Record], plan: Plan, duplicates: set[str]
) -> Iterator[tuple[Record, Need]]:
    for record in records:
        if has_reason(record, plan, Why.PINNED, Why.LATEST):
            yield record, Need.PROMISED
        elif record.id in duplicates:
            continue
        elif has_reason(record, plan, Why.BEST):
            yield record, Need.BEST
        elif record.id in plan and (record.is_there or has_reason(record, plan, Why.WAITING)):
            yield record, Need.HISTORY


def _pins(series: list[Record], settings: Settings) -> Iterator[tuple[Record, Need]]:
    for record in (record for record in series if record.pinned and record.is_good):
        if not record.save.position:
            yield record, Need.PROMISED
        elif settings.keep_copies != 0:
            yield record, Need.BACKUP


def _in_use(series: list[Record], plan: Plan, asked: Asked, now: float) -> Iterator[Record]:
    lingering = []
    for record, copy in ((record, record.copy) for record in series if record.copy):
        is_lent = copy.lent and has_reason(record, plan, Why.WAITING)
        if is_lent or _is_still_the_answer(record, plan, asked):
            yield record
        elif copy.until > now:
            lingering.append((copy.until, record))
    lingering.sort(key=lambda pair: pair[0], reverse=True)
    yield from (record for _, record in lingering[:MOST_LINGERING])


def _questions(record: Record, asked: Asked) -> list[str]:
    return [which for which in _QUESTIONS if record.copy and (record.copy.path, which) in asked]


def _is_still_the_answer(record: Record, plan: Plan, asked: Asked) -> bool:
    questions = _questions(record, asked)
    if "latest" in questions and has_reason(record, plan, Why.LATEST):
        return True
    return "best" in questions and (
        has_reason(record, plan, Why.BEST) or (record.is_good and is_trainers_best(record, plan))
    )


def superseded(records: Sequence[Record], plan: Plan, now: float, asked: Asked) -> list[Record]:
    """The records whose copy was printed and is the answer no more, with its last minute set."""
    printed = [(r, r.copy) for r in records if r.copy and _questions(r, asked)]
    answers = {copy.path for record, copy in printed if _is_still_the_answer(record, plan, asked)}
    return [
        replace(record, copy=replace(copy, until=now + LINGER))
        for record, copy in printed
        if copy.path not in answers
    ]


def changes(records: Sequence[Record], settings: Settings) -> Iterator[float]:
    """The times at which a copy may stop being needed."""
    quiet = quiet_from(records, settings)
    for record in records:
        if record.copy:
            yield from (record.copy.until, quiet[record.save.run], _final_from([record], settings))


def left_behind(records: Sequence[Record]) -> list[Record]:
    """The records with a copy in runs that have no file any more, pinned ones aside."""
    there = {record.save.run for record in records if record.place == "present"}
    return [r for r in records if r.copy and r.save.run not in there and not r.pinned]


def size_of(records: Sequence[Record]) -> int:
    """Twins share a copy."""
    return sum({record.copy.path: record.copy.size for record in records if record.copy}.values())


def by_need(records: Sequence[Record], found: dict[str, Need]) -> dict[Need, list[Record]]:
    """The records that have a copy. One that twins share counts for the greater of their needs."""
    copied = [(record, record.copy.path) for record in records if record.copy]
    greatest: dict[str, Need] = {}
    for record, path in copied:
        greatest[path] = max(found.get(record.id, Need.SPARE), greatest.get(path, Need.SPARE))
    grouped: dict[Need, list[Record]] = {}
    for record, path in copied:
        grouped.setdefault(greatest[path], []).append(record)
    return grouped
