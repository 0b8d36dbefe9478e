"""Telling the user what happened: one log line for each event, and each alert once."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ckptd.engine.run import Run
from ckptd.engine.summaries import without_finished
from ckptd.journal import say
from ckptd.records import Problem, Record, by_series
from ckptd.retention.ranking import rank
from ckptd.retention.reasons import Plan, Why, has_reason
from ckptd.text import counted, size_text

# Above this many events of one kind at once, one line sums them up.
_MANY = 10


def untold(run: Run, reasons: Plan) -> list[Problem]:
    """The problems and news that are due and have not been told. They count as told from now."""
    due = [problem for problem in run.state.problems if problem.after <= run.now]
    due = [*without_finished(due, run.tree, run.now, run), *_news(run, reasons)]
    told = set(run.state.announced)
    run.state.announced = sorted({problem.key for problem in due})
    return list({problem.key: problem for problem in due if problem.key not in told}.values())


def _news(run: Run, reasons: Plan) -> Iterable[Problem]:
    wanted = run.policy.settings.alert_on
    for series in by_series(run.all).values() if wanted else ():
        for record in (record for record in series if has_reason(record, reasons, Why.LATEST)):
            message = f"{record.path} is the new latest"
            yield Problem(f"latest {record.id}", "latest", message, record.save.run, record.path)
        if (ranking := rank(series, run.policy)) and ranking.usable:
            value, best = next(pair for pair in ranking.ranked if pair[1].is_usable)
            message = f"{best.path} is the new best, with {ranking.metric} {value:.6g}"
            yield Problem(f"best {best.id}", "best", message, best.save.run, best.path)


def log_arrivals(run: Run) -> None:
    new = [r for r in run.all if not r.logged and r.status in ("ok", "nonfinite")]
    for series in by_series(record for record in new if record.is_good).values():
        if len(series) > _MANY:
            say(f"{counted(len(series), 'checkpoint')} are good, up to {series[-1].path}")
            continue
        for record in series:
            begins = record.attempt > 1 and not any(
                other.logged and other.attempt == record.attempt
                for other in run.all
                if other.series_key == record.series_key
            )
            restart = (
                f"; it begins attempt {record.attempt}" if begins and record is series[0] else ""
            )
            say(f"{record.path} is good ({size_text(record.save.size)}){restart}")
    run.put(*(replace(record, logged=True) for record in new))


def log_pruned(records: Sequence[Record]) -> None:
    log_saves("pruned", records, " into the trash (kept by no rule)")


def log_saves(verb: str, records: Sequence[Record], where: str = "") -> None:
    for series in by_series(records).values():
        if len(series) > _MANY:
            size = size_text(sum(record.save.size for record in series))
            span = f"{series[0].path} to {series[-1].path}"
            say(f"{verb} {counted(len(series), 'checkpoint')} ({size}){where}: {span}")
        else:
            for record in series:
                say(f"{verb} {record.path}{where}")
