"""The table of runs, best first."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ckptd.errors import UsageError
from ckptd.filesystem.paths import within
from ckptd.normalize.metric_names import direction
from ckptd.sweeps.differences import differing
from ckptd.sweeps.states import siblings, states_of
from ckptd.sweeps.summaries import Result, Summary

Row = dict[str, Any]


def rows_of(
    summaries: Sequence[Summary], now: float, sort: str | None = None, top: str = "."
) -> list[Row]:
    """One row for each run in `top`, as `--json` shows it. The commonest metric comes first."""
    states = states_of(summaries, now)
    shown = [each for each in summaries if within(each.run, top)]
    results = _by_metric(shown, sort) if sort else _results(shown)
    configs = differing(siblings(shown))
    counts = Counter(kind_of(result) for result in results.values() if result)

    def place(each: Summary) -> tuple[Any, ...]:
        if not (result := results[each.run]):
            return 0, each.run
        return -counts[kind_of(result)], kind_of(result), badness(result), each.run

    return [
        {
            "run": each.run,
            "state": states[each.run],
            "step": each.step,
            "epoch": each.epoch,
            "metric": (result := results[each.run]) and result.metric,
            "score": result and result.score,
            "config": configs[each.run],
            "checkpoints": each.checkpoints,
            "size": each.size,
            "saved": each.saved,
        }
        for each in sorted(shown, key=place)
    ]


def kind_of(result: Result) -> tuple[str, str, str]:
    """Only scores of one kind can be compared."""
    return result.metric, result.evaluator or "", result.mode


def badness(result: Result) -> float:
    return result.score if result.mode == "min" else -result.score


def _results(summaries: Sequence[Summary]) -> dict[str, Result | None]:
    """A run that lost its saves under another `--best-by` goes by the metric of those that stay."""
    results = {each.run: each.result for each in summaries}
    usual = Counter(each.result.metric for each in summaries if each.result and each.checkpoints)
    for metric, _ in usual.most_common(1):
        emptied = [each for each in summaries if not each.checkpoints and metric in each.ranges]
        if odd := [each.run for each in emptied if each.result and each.result.metric not in usual]:
            alike = _by_metric(summaries, metric)
            results |= {run: alike[run] for run in odd}
    return results


def _by_metric(summaries: Sequence[Summary], metric: str) -> dict[str, Result | None]:
    names = sorted({name for each in summaries for name in each.ranges})
    if summaries and metric not in names:
        raise UsageError(f"no run has {metric}; they have {', '.join(names) or 'no metric'}")
    own = {
        each.run: each.result for each in summaries if each.result and each.result.metric == metric
    }
    modes = Counter(result.mode for result in own.values())
    mode = modes.most_common(1)[0][0] if modes else direction(metric) or "min"

    def best(each: Summary) -> Result:
        if (result := own.get(each.run)) and result.mode == mode:
            return Result(metric, None, mode, result.score, True)
        return Result(metric, None, mode, each.ranges[metric][mode == "max"], True)

    return {each.run: best(each) if metric in each.ranges else None for each in summaries}
