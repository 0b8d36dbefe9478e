"""Which saves go when `--keep-runs` has found that their run has lost."""

from collections.abc import Mapping

from msgspec.structs import replace

from ckptd.discovery.pointers import pointed_to
from ckptd.discovery.words import BUNDLE_FILES
from ckptd.engine import gate
from ckptd.engine.run import Run
from ckptd.filesystem.paths import basename, within
from ckptd.records import Problem, Record
from ckptd.retention.reasons import Why, has_reason
from ckptd.sweeps.members import by_run
from ckptd.sweeps.summaries import Summary

_UNDERSTOOD = ("ok", "nonfinite", "corrupt", "incomplete")


def saves_of_losers(run: Run, losers: Mapping[str, Summary]) -> list[Record]:
    """`losers` are as they were ranked. One that has changed since then stays."""
    going: list[Record] = []
    current = {summary.run: summary for summary in run.summaries()} if losers else {}
    for name, records in by_run(run.all).items():
        if not (was := losers.get(name)) or not (now := current.get(name)) or run.is_unlisted:
            continue
        if now.is_pinned or now.saved > was.saved or now.result not in (None, was.result):
            message = f"{name} changed while the runs were ranked, so it stays"
            run.problems.append(Problem(f"changed {name}", "notice", message, name))
            continue
        present = [record for record in records if record.place == "present"]
        needed = _needed_elsewhere(run, name, present)
        lost = (r for r in present if r.id not in needed and r.status in _UNDERSTOOD)
        going += map(_without_configs, lost)
    return gate.movable(run, sorted(going, key=lambda record: (record.series_key, record.order)))


def _without_configs(record: Record) -> Record:
    """A model that was exported into the run's own directory shares these files with the run."""
    save = record.save
    configs = {path for path in save.anchors[1:] if basename(path) in BUNDLE_FILES}
    anchors = tuple(path for path in save.anchors if path not in configs)
    files = {path: stamp for path, stamp in save.files.items() if path not in configs}
    return replace(record, save=replace(save, anchors=anchors, files=files))


def _needed_elsewhere(run: Run, name: str, present: list[Record]) -> set[str]:
    """What a file outside the run points to, and what has yet to reach the mirror."""
    plan = run.plan()
    near = [pointer for pointer in run.headers.pointers if not within(pointer.source, name)]
    found = pointed_to([*near, *run.far_pointers], present, from_afar=True)
    unmirrored = (record for record in present if has_reason(record, plan, Why.UNMIRRORED))
    return {record.id for _, record in found} | {record.id for record in unmirrored}
