"""The pass over one scope: a checkpoint's whole way from file to curve to trash."""

import time
from typing import NamedTuple

from ckptd.engine import gate
from ckptd.engine.copies import make_copies, thin_copies
from ckptd.engine.curves import plot
from ckptd.engine.messages import log_arrivals, log_pruned, untold
from ckptd.engine.problems import next_look, problems_in
from ckptd.engine.prune import prune
from ckptd.engine.renewal import renew_copies
from ckptd.engine.run import Run
from ckptd.engine.scores import share_scores
from ckptd.engine.slimming import slim
from ckptd.engine.summaries import read_setups
from ckptd.engine.update import update
from ckptd.engine.verify import verify_new
from ckptd.records import Problem, Record
from ckptd.reporting.curves import Curves
from ckptd.retention.expiry import next_change
from ckptd.retention.reasons import Plan, Why, has_reason
from ckptd.retention.scores import is_waiting
from ckptd.sweeps.states import stalls

# A long backlog is checked in slices, between which queries and other runs get their turn.
_SLICE_SECONDS = 2.0
_SLICES_OVERHEAD = 10
# Where reading was slow, so are pruning and copying, and `latest` should not wait for them.
_SLOW_SECONDS = 0.5
_RETRY_SECONDS = 5.0
_STUCK_SECONDS = 60.0


class Outcome(NamedTuple):
    """`due` is when the scope needs another pass though no file changes."""

    due: float | None
    waiting: list[Record]
    latest: set[str]
    news: list[Problem]
    failures: list[OSError]


def run_pass(run: Run, curves: Curves) -> Outcome:
    started, worked = time.monotonic(), time.thread_time()
    update(run)
    seconds = max(_SLICE_SECONDS, _SLICES_OVERHEAD * (time.monotonic() - started))
    verify_new(run, copy=True, seconds=seconds)
    share_scores(run)
    read_setups(run, configs=True)
    log_arrivals(run)
    waited_for_reading = (time.monotonic() - started) - (time.thread_time() - worked)
    if waited_for_reading > _SLOW_SECONDS:
        with run.tolerating():
            run.publish()
    with run.tolerating():
        plot(run, curves)
    with run.tolerating():
        log_pruned(prune(run))
    slim(run)
    gate.purge_expired(run)
    renew_copies(run)
    has_copies = make_copies(run)
    thin_copies(run)
    return _conclude(run, has_copies)


def note_problems(run: Run) -> Plan:
    """Note the scope's problems, for `status`."""
    reasons = run.plan()
    found = [*problems_in(run.all, run.policy, reasons), *stalls(run.summaries(), run.now)]
    unique = {
        problem.key: problem for problem in reversed(found + run.headers.problems + run.problems)
    }
    run.state.problems = list(unique.values())[::-1]
    return reasons


def inspect_run(run: Run) -> None:
    """Find the problems that a pass would, without pruning."""
    verify_new(run, copy=False)
    run.problems += [p for p in run.state.problems if p.key.startswith("stuck")]
    note_problems(run)


def _conclude(run: Run, has_copies: bool) -> Outcome:
    news = untold(run, note_problems(run))
    now, records = run.now, run.all
    times = next_look(records, run.state.problems, now)
    times += filter(None, [next_change(records, run.policy, run.planned_at)])
    if run.unloaded_trash.entries:
        times.append(run.unloaded_trash.expires(run.policy))
    is_stuck = any(problem.kind != "notice" for problem in run.problems)
    if is_stuck or not has_copies:
        times.append(now + _STUCK_SECONDS)
    times += [min(until.values())] if (until := run.handouts().until) else []
    if run.failures or run.is_unlisted or run.is_overtaken:
        times.append(now + _RETRY_SECONDS)
    elif run.has_more or any(r.status == "unchecked" and r.place == "present" for r in records):
        times.append(now)
    waiting = [record for record in records if is_waiting(record, run.policy)]
    retries = any(record.awaits_retry for record in records)
    unfinished = bool(waiting or retries or not has_copies or run.failures or is_stuck)
    due = min(times, default=None)
    reasons = run.publish(settled=run.key, due=due, unfinished=unfinished)
    latest = {record.id for record in waiting if has_reason(record, reasons, Why.LATEST)}
    return Outcome(due, waiting, latest, news, run.failures)
