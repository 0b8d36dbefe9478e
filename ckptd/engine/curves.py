"""What goes into the curves: recorded metrics and histories, weight health, losses and configs."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from ckptd.discovery.names import parse
from ckptd.discovery.scan import MTIME, setup_file, stamps_in
from ckptd.engine.run import Run
from ckptd.filesystem.paths import basename, join, parent
from ckptd.normalize.secrets import without_secrets
from ckptd.records import Policy, Record
from ckptd.reporting.curves import Curves, Point
from ckptd.retention.scores import recorded, scores
from ckptd.text import printable

LONGEST_SETUP = 64_000


def _curve(run_path: str, name: str) -> str:
    stem = re.sub(r"\{\w+\}|\*", "N", name.removesuffix(parse(name).suffix))
    return printable(join(run_path, stem.strip(".") or "checkpoints"))


def curve_of(record: Record) -> str:
    """One curve for each series and attempt."""
    curve = _curve(record.save.run, record.save.series)
    return curve if record.attempt == 1 else f"{curve}-attempt{record.attempt}"


def _points(record: Record, policy: Policy) -> Iterator[Point]:
    values = {f"recorded/{name}": value for name, value in recorded(record).items()}
    values |= {f"loss/{name}": value for name, value in scores(record, policy).items()}
    values["weights/nonfinite"] = record.nonfinite
    if record.norm is not None and not record.model_nan:
        values["weights/norm"] = record.norm
    for tag, value in values.items():
        yield Point(tag, record.point, float(value), record.save.mtime)


def add(run: Run, curves: Curves, curve: str, points: list[Point]) -> None:
    assert run.store
    curves.add(curve, points, run.store.mode)


def plot(run: Run, curves: Curves) -> None:
    """Points are upserted and only then marked, so that a kill neither loses nor repeats one."""
    pending = defaultdict(list)
    for record in sorted(run.all, key=lambda record: record.order):
        if record.ordinal and not record.plotted and record.status in ("ok", "nonfinite"):
            pending[curve_of(record)].append(record)
    begun = {curve_of(record) for record in run.all if record.plotted} if pending else set()
    for curve, records in pending.items():
        extra = list(_recorded(run, records[-1], with_config=curve not in begun))
        # A history has its own axis, which the per-checkpoint value must not be mixed into.
        histories = {point.tag for point in extra}
        own = [p for r in records for p in _points(r, run.policy) if p.tag not in histories]
        add(run, curves, curve, own + extra)
        run.put(*(replace(record, plotted=True) for record in records))
    _plot_history_files(run, curves)


def _recorded(run: Run, record: Record, *, with_config: bool) -> Iterator[Point]:
    moment = record.save.mtime
    outlines = {
        p: run.headers.outlines.get(p) for p in record.save.files if record.place == "present"
    }
    texts = []
    for path, outline in outlines.items():
        may_hold_config = outline and (outline.weights or basename(path) == "config.json")
        if outline and (outline.has_histories or (with_config and may_hold_config)):
            found = run.tree.reader.recorded(f"{run.root}/{path}")
            yield from (Point(f"recorded/{n}", 0, h, moment) for n, h in found.histories.items())
            texts += [found.config] if found.config and with_config else []
    if with_config and (setup := setup_of(run, record.save.run)):
        texts.append(setup)
    if texts:
        # Indented, so that TensorBoard's Markdown shows it as it is.
        lines = "\n\n".join(dict.fromkeys(texts)).splitlines()
        yield Point("config", 0, "\n".join(f"    {printable(line)}" for line in lines), moment)


def setup_of(run: Run, run_path: str) -> str | None:
    """The text in which the trainer described a run, unless the store is open to more readers."""
    if not (path := setup_file(run.headers.listing, run_path)):
        return None
    if run.store and not run.store.may_hold(path):
        return None
    with suppress(OSError), open(run.root / path, encoding="utf-8-sig", errors="replace") as file:
        return without_secrets(file.read(LONGEST_SETUP).strip()) or None
    return None


def _plot_history_files(run: Run, curves: Curves) -> None:
    """Files of losses that belong to no checkpoint get a curve of their own."""
    found = [path for path, outline in run.headers.outlines.items() if outline.has_histories]
    members = {path for save in run.headers.saves for path in save.files} if found else set()
    stamps = stamps_in(run.headers.listing) if found else {}
    current = {path: stamps[path] for path in found if path not in members and path in stamps}
    for path, stamp in current.items():
        if run.state.plotted.get(path) != stamp:
            histories = run.tree.reader.recorded(f"{run.root}/{path}").histories
            points = [
                Point(f"recorded/{name}", 0, history, stamp[MTIME] / 1e9)
                for name, history in histories.items()
            ]
            if run.store:
                run.store.admit([path])
                add(run, curves, _curve(parent(path), basename(path)), points)
    run.state.plotted = current
