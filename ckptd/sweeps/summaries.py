"""What a run's records come to, in a form that is small enough to keep for every run."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from ckptd.findings import Config
from ckptd.normalize.metric_names import Mode
from ckptd.records import Policy, Record, by_series
from ckptd.retention.best import facts_of
from ckptd.retention.leaders import leader_of
from ckptd.retention.ranking import Ranking, competes, rank
from ckptd.retention.scores import is_waiting, recorded, scores
from ckptd.sweeps.endings import Ending, ending_of
from ckptd.sweeps.members import by_run

_MOST_METRICS = 64
_RECENT = 4


class Setup(Struct, frozen=True, omit_defaults=True):
    """What a run's files say of it. `config` is None until it has been read from its `sources`.

    `is_final` is the trainer's own word on whether it has ended. `logged` is when it last logged.
    """

    config: Config | None = None
    sources: str = ""
    is_final: bool | None = None
    logged: float = 0.0


class Result(Struct, frozen=True, omit_defaults=True):
    """A run's best score. It `is_sure` if its meaning and its direction are well supported."""

    metric: str
    evaluator: str | None
    mode: Mode
    score: float
    is_sure: bool


class Summary(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`path`, `step`, `epoch` and `saved` are those of the newest save, even if that has left.

    `interval` is the longest recent time between two saves, and `was_seen_saving` says that they
    were not copied in. `ranges` has each metric's lowest and highest. Of its `size` in bytes,
    `trash` is in the trash, and `spare` is neither a latest nor a best.
    """

    run: str
    path: str
    step: int | None
    epoch: int | None
    saved: float
    interval: float | None = None
    was_seen_saving: bool = False
    ending: Ending | None = None
    result: Result | None = None
    ranges: dict[str, tuple[float, float]] = {}
    checkpoints: int = 0
    size: int = 0
    trash: int = 0
    spare: int = 0
    is_pinned: bool = False
    is_waiting: bool = False
    setup: Setup = Setup()


def newest_of(records: Sequence[Record]) -> Record:
    """The training's own newest save. An export's counters are missing, or those of its source."""
    tops = [([r for r in s if r.ordinal] or s)[-1] for s in by_series(records).values()]
    return max(tops, key=lambda r: (not r.save.secondary, bool(r.position), r.save.mtime))


def summaries_of(
    records: Iterable[Record],
    policy: Policy,
    setups: Mapping[str, Setup],
    earlier: Mapping[str, Summary],
) -> list[Summary]:
    """A run whose saves were all pruned keeps its `earlier` scores. A deleted one is left out."""
    found = []
    for run, inside in by_run(records).items():
        if any(r.place == "present" for r in inside) or newest_of(inside).place == "pruned":
            summary = _summary(run, inside, policy, setups.get(run, Setup()))
            if not summary.checkpoints and (before := earlier.get(run)):
                summary = replace(summary, result=before.result, ranges=before.ranges)
            found.append(summary)
    return found


def _summary(run: str, records: list[Record], policy: Policy, setup: Setup) -> Summary:
    present = [record for record in records if record.place == "present"]
    newest, all_series = newest_of(records), list(by_series(records).values())
    rankings = [rank(series, policy) for series in all_series]
    interval, was_seen_saving = _pace(all_series)
    trash = sum(record.save.size for record in records if record.trashed)
    copies = {record.copy.path: record.copy.size for record in records if record.copy}
    return Summary(
        run=run,
        path=newest.path,
        step=newest.save.step,
        epoch=newest.save.epoch,
        saved=max(record.save.mtime for record in records),
        interval=interval,
        was_seen_saving=was_seen_saving,
        ending=ending_of(records, newest, setup.is_final, setup.config or {}),
        result=_result([ranking for ranking in rankings if ranking]),
        ranges=_ranges(filter(competes, records), policy),
        checkpoints=len(present),
        size=sum(record.save.size for record in present) + sum(copies.values()) + trash,
        trash=trash,
        spare=sum(map(_spare, all_series, rankings)),
        is_pinned=any(record.pinned and record.place != "pruned" for record in records),
        is_waiting=any(is_waiting(record, policy) for record in records),
        setup=setup,
    )


def _pace(all_series: list[list[Record]]) -> tuple[float | None, bool]:
    """Judged by the series that saved last, of those that have saved three times in a row."""
    paces = []
    for series in all_series:
        recent = sorted((r for r in series if r.ordinal), key=lambda r: r.ordinal)[-_RECENT:]
        pairs = [(a, b) for a, b in pairwise(recent) if b.ordinal == a.ordinal + 1]
        if len(pairs) > 1 and not recent[-1].save.secondary:
            interval = max(0.0, *(b.save.mtime - a.save.mtime for a, b in pairs))
            was_seen = recent[-1].is_there and any(b.arrival.by_trainer for _, b in pairs)
            paces.append((recent[-1].save.mtime, interval, was_seen))
    return max(paces)[1:] if paces else (None, False)


def _result(rankings: list[Ranking]) -> Result | None:
    if not rankings:
        return None
    facts = [facts_of(ranking) | {"ranking": ranking} for ranking in rankings]
    leader = leader_of(facts, lambda each: (each["ranking"].ranked[0][1].save.mtime,), lambda _: ())
    best: Ranking = leader["ranking"]
    is_sure = best.is_backed and not best.is_guess
    return Result(best.metric, best.evaluator, best.mode, leader["value"], is_sure)


def _ranges(records: Iterable[Record], policy: Policy) -> dict[str, tuple[float, float]]:
    values = defaultdict(list)
    for record in records:
        for name, value in (recorded(record) | scores(record, policy)).items():
            if math.isfinite(value):
                values[name].append(value)
    return {name: (min(values[name]), max(values[name])) for name in list(values)[:_MOST_METRICS]}


def _spare(series: list[Record], ranking: Ranking | None) -> int:
    numbered = [r for r in series if r.place == "present" and r.save.position and competes(r)]
    best = ranking.ranked[0][1] if ranking else None
    return sum(r.save.size for r in numbered[:-1] if not (r is best or r.pinned or r.save.doubt))
