"""Which runs are siblings, and whether each is training, finished or stalled."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from ckptd.discovery.roles import home_of
from ckptd.filesystem.paths import basename, parent
from ckptd.records import Problem
from ckptd.sweeps.summaries import Summary
from ckptd.text import duration_text

State = Literal["training", "finished", "stalled"]

HOUR = 3600.0
_STALL_FACTOR = 3
_STALL_SLACK = 30.0
# After this much more silence, a stalled run is no longer a problem.
STALL_TERM = 86400.0
# Directories that a trainer makes by itself, below the one that the user chose for the run.
_AUTOMATIC = re.compile(r"version_\d+|\w*logs?|default|outputs?|runs")


def siblings(summaries: Iterable[Summary]) -> Iterable[list[Summary]]:
    """The runs of one directory. `lr_0.1/lightning_logs/version_0` counts as `lr_0.1` if alone."""
    summaries = list(summaries)
    below = Counter(summary.run for summary in summaries)
    for path in (summary.run for summary in summaries):
        while path != ".":
            below[path := parent(path)] += 1
    groups = defaultdict(list)
    for summary in summaries:
        path = summary.run
        while below[parent(path)] == 1 and _names_no_run(path):
            path = parent(path)
        groups[None if path == "." else parent(path)].append(summary)
    return groups.values()


def _names_no_run(path: str) -> bool:
    return bool(_AUTOMATIC.fullmatch(basename(path))) or home_of(path) != path


def _silence_allowed(summary: Summary) -> float:
    if summary.interval is None:
        return HOUR
    return max(_STALL_FACTOR * summary.interval, summary.interval + _STALL_SLACK)


def quiet_from(summary: Summary) -> float:
    """When a run stops counting as training. One that saves only its best still logs."""
    return max(summary.saved, summary.setup.logged) + _silence_allowed(summary)


def states_of(summaries: Sequence[Summary], now: float) -> dict[str, State]:
    states: dict[str, State] = {}
    for group in siblings(summaries):
        stopped = [each for each in group if each.ending == "yes" or now >= quiet_from(each)]
        usual = _usual_ends(stopped, "step"), _usual_ends(stopped, "epoch")
        states |= dict.fromkeys((each.run for each in group), "training")
        for each in stopped:
            as_others = each.ending != "no" and (each.step in usual[0] or each.epoch in usual[1])
            is_finished = each.ending in ("yes", "likely") or as_others
            states[each.run] = "finished" if is_finished else "stalled"
    return states


def _usual_ends(stopped: list[Summary], field: str) -> set[int]:
    """Where several runs stopped, unless most went further: those few may have died together."""
    counts = Counter(getattr(each, field) for each in stopped)
    ends, further = set(), 0
    for position in sorted(counts.keys() - {None}, reverse=True):
        if counts[position] > 1 and counts[position] >= further:
            ends.add(position)
        further += counts[position]
    return ends


def stalls(summaries: Iterable[Summary], now: float) -> Iterator[Problem]:
    """Each is a problem from its time `after`, unless the run has finished by then."""
    for each in summaries:
        due = each.saved + _silence_allowed(each)
        if each.was_seen_saving and each.ending not in ("yes", "likely") and now < due + STALL_TERM:
            message = (
                f"training in {each.run} has stalled or ended: it saved about every"
                f" {duration_text(each.interval or 0)}, and nothing has followed {each.path}"
            )
            key = f"stalled {each.run} {each.saved}"
            yield Problem(key, "stalled", message, each.run, each.path, after=due)
