"""What stays for being the best of its series, for perhaps being so, or for lack of a ranking."""

from collections.abc import Sequence
from typing import NamedTuple

from ckptd.discovery import words as table
from ckptd.discovery.names import parse
from ckptd.filesystem.paths import basename, join
from ckptd.normalize.metric_names import PLATEAU
from ckptd.records import Policy, Problem, Record
from ckptd.retention.leaders import Facts
from ckptd.retention.ranking import Ranking, competes, rank
from ckptd.retention.reasons import Plan, Reason, Reasons, Why, has_reason


class Best(NamedTuple):
    """A series' best, and the facts by which it is compared with those of other series."""

    record: Record
    facts: Facts


def best_of(series: Sequence[Record], policy: Policy, plan: Plan) -> Best | None:
    """The trainer's own choice counts for more than a score of unknown meaning."""
    named = [r for r in series if r.is_there and competes(r) and is_trainers_best(r, plan)]
    ranking = rank(series, policy)
    # Where several saves are all named best, their scores have to tell them apart.
    beats_ranking = not ranking or (ranking.is_guess and len(named) == 1)
    if named and not policy.settings.best_by and beats_ranking:
        return Best(named[-1], {})
    if not ranking:
        return None
    return Best(ranking.ranked[0][1], facts_of(ranking))


def facts_of(ranking: Ranking) -> Facts:
    metric = [ranking.metric, ranking.evaluator, ranking.mode]
    flags = {"doubt": ranking.doubt, "is_chosen": ranking.is_chosen, "is_guess": ranking.is_guess}
    return {"metric": metric, "value": ranking.ranked[0][0]} | {k: v for k, v in flags.items() if v}


def is_trainers_best(record: Record, plan: Plan) -> bool:
    if record.report and record.report.is_chosen:
        return True
    is_named = record.save.secondary and parse(basename(record.path)).has(table.BEST)
    return is_named or has_reason(record, plan, Why.TRAINERS_BEST)


def best_reasons(series: Sequence[Record], policy: Policy) -> Reasons:
    settings = policy.settings
    count = settings.keep_best or 1
    ranking = rank(series, policy)
    ranked = {record.id for _, record in ranking.ranked} if ranking else set()
    rest = [record for record in series if record.is_good and record.id not in ranked]
    if not ranking or ranking.is_guess:
        yield from _by_scheduler(series)
    if ranking:
        yield from _top(ranking, count)
        if ranking.evaluator:
            return
        # A metric that the trainer took up later says nothing of the saves before it.
        if (other := rank(rest, policy)) and other.is_guess <= ranking.is_guess:
            yield from _top(other, count)
    for record in (r for r in rest if r.report and r.report.waits_until):
        yield record, Reason(Why.WAITING, "waiting for its score in the log")
    mostly_unranked = not ranking or len(rest) > max(2, 2 * len(ranked))
    if mostly_unranked and series[0].save.position and (settings.keep_best or settings.best_by):
        yield from ((record, Reason(Why.UNRANKED, "nothing to rank it by")) for record in rest)


def _by_scheduler(series: Sequence[Record]) -> Reasons:
    """The first save with the scheduler's best value, and the save before it.

    Some trainers, Lightning among them, give the scheduler a score only after they have saved.
    """
    saves = [record for record in series if not record.retired]
    seen = [(r.save.numbers[PLATEAU], n) for n, r in enumerate(saves) if PLATEAU in r.save.numbers]
    if seen:
        _, first = min(seen)
        reason = Reason(Why.PERHAPS_BEST, "perhaps the best, by its scheduler")
        yield from ((r, reason) for r in saves[max(first - 1, 0) : first + 1] if r.is_good)


def _top(ranking: Ranking, count: int) -> Reasons:
    best = "best" if count == 1 else f"best {count}"
    kept: set[str] = set()
    for index, (words, column) in enumerate(((ranking.metric, ranking.ranked), *ranking.rivals)):
        kind = Why.PERHAPS_BEST if index else Why.BEST
        ranked = [record for _, record in column if record.is_usable]
        # A best that survives only as a copy does not stand in for a file of the trainer's.
        there = [record for record in ranked if record.is_there]
        for records, text in ((ranked, words), (there, f"{words} of those in place")):
            for record in (record for record in records[:count] if record.id not in kept):
                kept.add(record.id)
                yield record, Reason(kind, f"{best} {text}")


def unranked(series: Sequence[Record], policy: Policy, plan: Plan) -> Problem | None:
    """The notice for a series that is under a keep rule, though nothing says which is its best."""
    good = [record for record in series if record.is_good and record.save.position]
    if not policy.settings.prunes or not good or good[-1].ordinal < 2:
        return None
    if good[-1].save.doubt or any(has_reason(record, plan, Why.WAITING) for record in series):
        return None
    run, name = good[-1].save.run, join(good[-1].save.run, good[-1].save.series)
    wanted = policy.settings.best_by or "a validation metric"
    if any(has_reason(record, plan, Why.UNRANKED) for record in good):
        fate = "is not pruned"
    elif not any(has_reason(record, plan, Why.BEST, Why.TRAINERS_BEST) for record in series):
        fate = "is pruned without keeping a best"
    else:
        return None
    message = (
        f"{name} {fate}: nothing ranks it by {wanted}. Use `ckptd watch --eval`, or name a recorded"
        " metric with --best-by and --best-mode"
    )
    return Problem(f"unranked {name}", "notice", message, run)
