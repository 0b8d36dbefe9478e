"""Which of a series' checkpoints are the best, and by what. Every caller ranks with `rank`."""

from collections.abc import Iterator, Sequence
from itertools import dropwhile, groupby, pairwise
from typing import NamedTuple

from ckptd.normalize.metric_names import (
    MAIN_LOSS,
    UNKNOWN,
    Mode,
    direction,
    is_best_so_far,
    is_held_out,
    is_of_training,
    is_record_score,
    spelled_alike,
    standing,
)
from ckptd.records import Policy, Record
from ckptd.retention.direction import Direction, direction_of
from ckptd.retention.scores import (
    PLACEHOLDERS,
    Column,
    earlier_column,
    evaluated_columns,
    other_column,
    recorded_columns,
)

_MOST_RIVALS = 3


class Ranking(NamedTuple):
    """The best comes first. `evaluator` is None for a metric that the trainer recorded.

    `ranked` includes saves that are not yet checked, so that a query knows which to check. `doubt`
    says what was assumed. `rivals` are the rankings that would hold if that is wrong, each with
    the words for it. A ranking `is_chosen` if the user or the trainer chose its metric,
    and `is_backed` if its direction is certain or two witnesses agree on it.
    """

    metric: str
    evaluator: str | None
    mode: Mode
    ranked: Column
    doubt: str | None = None
    rivals: tuple[tuple[str, Column], ...] = ()
    is_chosen: bool = False
    is_backed: bool = True

    @property
    def is_guess(self) -> bool:
        """Whether the metric may not measure how good the network is at all."""
        is_unknown = (standing(self.metric) or 0) >= UNKNOWN
        return not self.is_chosen and (is_unknown or is_best_so_far(self.metric))

    @property
    def usable(self) -> list[Record]:
        return [record for _, record in self.ranked if record.is_usable]


class _Choice(NamedTuple):
    """Metrics that may be the one, the likeliest first, each with the trainer's mode for it."""

    metrics: list[tuple[str, Mode | None]]
    is_chosen: bool = False
    by_evaluator: bool = False


def rank(series: Sequence[Record], policy: Policy) -> Ranking | None:
    """Rank one series, or say None if there is nothing to rank it by.

    Give it all of the series' records, oldest first. Those that are gone still show the trend.
    """
    history = [r for r in series if not r.retired and r.status in ("ok", "unchecked")]
    evaluated, recorded = evaluated_columns(history, policy), recorded_columns(history)
    for choice in _choices(history, evaluated, recorded, policy):
        columns = evaluated if choice.by_evaluator else recorded
        found = (
            _by(name, mode, columns[name], history, choice, policy) for name, mode in choice.metrics
        )
        if rankings := [ranking for ranking in found if ranking.ranked][: 1 + _MOST_RIVALS]:
            first, *others = rankings
            rivals = [(other.metric, other.ranked) for other in others]
            rivals += [rival for ranking in rankings for rival in ranking.rivals]
            return first._replace(rivals=tuple(rivals))
    return None


def competes(record: Record) -> bool:
    return record.is_usable or (record.status == "unchecked" and record.place == "present")


def _choices(
    history: Sequence[Record],
    evaluated: dict[str, Column],
    recorded: dict[str, Column],
    policy: Policy,
) -> Iterator[_Choice]:
    """The metrics to rank by, in order of precedence."""
    wanted, mode = policy.settings.best_by, policy.settings.best_mode
    explaining = _explaining(history, recorded)
    monitored = _monitored(history, recorded, dict(explaining))
    if wanted:
        yield _Choice([(name, None) for name in _meant_by(wanted, evaluated)[:1]], True, True)
        stated = dict(explaining) | dict(monitored)
        yield _Choice([(name, stated.get(name)) for name in _meant_by(wanted, recorded)[:1]], True)
        return
    main = [MAIN_LOSS] if MAIN_LOSS in evaluated else []
    # An evaluator's bare `loss` is a validation loss, unlike a trainer's.
    bare = sorted((name for name in evaluated if standing(f"val {name}") == 0), key=len)
    for name in main + _known(evaluated, mode) + bare:
        yield _Choice([(name, None)], by_evaluator=True)
    usual = _known(recorded, mode)
    # --best-mode describes the metric that the user had in mind, or else the one in use.
    has_other_in_mind = bool(mode and usual and direction(usual[0]) == mode)
    if not has_other_in_mind or any(direction(name) in (None, mode) for name, _ in monitored):
        yield _Choice(monitored, True)
    if explaining:
        name, its_mode = explaining[0]
        # The very value that the trainer calls its best is no coincidence.
        is_stated = not _best_so_far(history).isdisjoint(value for value, _ in recorded[name])
        is_plain = (
            direction(name) == its_mode if name in usual else is_stated and not direction(name)
        )
        others = [] if is_plain else [(other, None) for other in usual[:1] if other != name]
        if not mode or its_mode == mode:
            yield _Choice(explaining + others, True)
    yield from (_Choice([(name, None)]) for name in usual)
    yield _Choice([(name, None) for name in _unknown(evaluated)], by_evaluator=True)
    # All of these are guesses, so a best so far does not cost a held-out score its own best.
    so_far = _records_so_far(recorded)
    unknown: list[tuple[str, Mode | None]] = [(name, None) for name in _unknown(recorded)]
    if named_best := [each for each in so_far if "best" in each[0].lower()]:
        yield _Choice(named_best + [each for each in unknown if is_held_out(each[0])])
    yield _Choice(unknown + so_far)


def _fitness(name: str, column: Column) -> tuple[bool, bool, bool, int, int, str]:
    """Sorts first what varies, then what the saves themselves hold, then by the name."""
    place = standing(name)
    is_flat = len(column) > 1 and len({value for value, _ in column}) == 1
    only_logged = not any(name in record.save.metrics for _, record in column)
    return place is None or place >= UNKNOWN, is_flat, only_logged, place or 0, len(name), name


def _known(columns: dict[str, Column], mode: Mode | None) -> list[str]:
    """The fittest first, but before all those that go the way that the user has said."""
    names = [n for n in columns if (place := standing(n)) is not None and place < UNKNOWN]
    return sorted(names, key=lambda n: (mode not in (None, direction(n)), _fitness(n, columns[n])))


def _unknown(columns: dict[str, Column]) -> list[str]:
    names = [name for name in columns if (standing(name) or 0) >= UNKNOWN]
    return sorted(names, key=lambda name: _fitness(name, columns[name]))


def _meant_by(stated: str, columns: dict[str, Column]) -> list[str]:
    """The metrics that a setting may name, the closest first."""
    alike = [name for name in columns if spelled_alike(stated, name)]
    return sorted(alike, key=lambda name: (name != stated, len(name), name))


def _records_so_far(columns: dict[str, Column]) -> list[tuple[str, Mode | None]]:
    """Values such as `best_acc`, with the way they move. The first save to have one achieved it."""
    found: list[tuple[str, Mode | None]] = []
    for name in sorted(filter(is_record_score, columns), key=len):
        pairs = pairwise(pair for pair in columns[name] if pair[0] not in PLACEHOLDERS)
        rises = {b > a for (a, _), (b, _) in pairs if a != b}
        found.append((name, "max" if rises == {True} else "min" if rises == {False} else None))
    return found


def _monitored(
    history: Sequence[Record], columns: dict[str, Column], explained: dict[str, Mode | None]
) -> list[tuple[str, Mode | None]]:
    """The recorded metrics that the trainer says it monitors, as of its newest save to say so."""
    stating = (r.report.monitors for r in reversed(history) if r.report and r.report.monitors)
    found = []
    for monitor in next(stating, ()):
        # The Trainer's `loss` is `eval_loss`, though it records a training `loss` as well.
        alike = _meant_by(monitor.metric, columns)
        alike.sort(key=lambda name: (name not in explained, not is_held_out(name)))
        found += [(name, monitor.mode or explained.get(name)) for name in alike[:1]]
    return found


def _best_so_far(history: Sequence[Record]) -> set[float]:
    newest = history[-1].save.metrics if history else {}
    return {value for name, value in newest.items() if is_best_so_far(name)} - set(PLACEHOLDERS)


def _explaining(
    history: Sequence[Record], columns: dict[str, Column]
) -> list[tuple[str, Mode | None]]:
    """The metrics by which the trainer's best pointer, or its best score so far, is the best."""
    chosen = {record.id for record in history if record.report and record.report.is_chosen}
    so_far = _best_so_far(history)
    found = []
    if any(is_record_score(name) and is_held_out(name) for name in columns):
        # Of a trainer's two bests, that on held-out data is the one that counts.
        columns = {name: column for name, column in columns.items() if not is_of_training(name)}
    for name, column in columns.items() if chosen or so_far else ():
        measured = [pair for pair in column if pair[0] not in PLACEHOLDERS]
        for mode, extreme in (("min", min), ("max", max)) if not is_best_so_far(name) else ():
            # The trainer may not have moved its pointer to the newest save yet.
            for lags, seen in enumerate((measured, measured[:-1])):
                values = {value for value, _ in seen}
                top = extreme(values) if len(values) > 1 else None
                by_pointer = any(value == top and r.id in chosen for value, r in seen)
                if top in so_far or by_pointer:
                    is_odd = direction(name) not in (None, mode) and max(values) > 0
                    weakness = top not in so_far, is_odd, lags
                    found.append((weakness, _fitness(name, column), name, mode))
                    break
    found.sort()
    strongest = [each for each in found if each[0] == found[0][0]]
    fit = [each for each in strongest if standing(each[2]) is not None]
    return [(name, "min" if mode == "min" else "max") for *_, name, mode in fit or strongest[:1]]


def _by(
    name: str,
    trainers: Mode | None,
    column: Column,
    history: Sequence[Record],
    choice: _Choice,
    policy: Policy,
) -> Ranking:
    evaluator = policy.evaluator if choice.by_evaluator else None
    literal, measured = (column, column) if evaluator else _readings(column)
    if known := policy.settings.best_mode or (direction(name) if evaluator else None):
        way = Direction(known)
    else:
        values = [value for value, _ in sorted(measured, key=lambda pair: pair[1].position)]
        way = direction_of(name, values, trainers, column[0][1].save.series)

    def ranked(column: Column, mode: Mode) -> Column:
        sign = 1 if mode == "min" else -1
        return sorted((p for p in column if competes(p[1])), key=lambda pair: sign * pair[0])

    likely, other = (measured, literal) if column[0][0] in PLACEHOLDERS else (literal, measured)
    rivals: list[tuple[str, Column]] = []
    if way.doubt:
        opposite: Mode = "min" if way.mode == "max" else "max"
        words = f"{name} if {'lower' if opposite == 'min' else 'higher'} is better"
        rivals.append((words, ranked(measured[::-1], opposite)))
    if len(other) != len(likely):
        words = f"{name} if 0 {'is a' if other is literal else 'is no'} score"
        rivals.append((words, ranked(other, way.mode)))
    if not evaluator and (shifted := other_column(history, name)):
        rivals.append((f"{name} if the log is off by one", ranked(shifted, way.mode)))
    doubt = way.doubt and f"{way.doubt}; --best-mode min or max settles it"
    if not evaluator and is_record_score(name) and (earlier := earlier_column(history, measured)):
        rivals.append((f"{name} if it saves before it validates", ranked(earlier, way.mode)))
        doubt = doubt or "assumed that the trainer validates before it saves"
    found = ranked(likely, way.mode)
    return Ranking(
        name, evaluator, way.mode, found, doubt, tuple(rivals), choice.is_chosen, way.is_backed
    )


def _readings(column: Column) -> tuple[Column, Column]:
    """With and without the values that may be placeholders.

    Those before an attempt's first score surely are. One later on is a score, unless it recurs.
    """
    literal = [
        pair
        for _, attempt in groupby(column, lambda pair: pair[1].attempt)
        for pair in dropwhile(lambda pair: pair[0] in PLACEHOLDERS, attempt)
    ]
    measured = [pair for pair in column if pair[0] not in PLACEHOLDERS]
    return literal, measured if len(column) - len(measured) > 1 else literal
