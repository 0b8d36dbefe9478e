"""The summaries of runs in the catalog, and reading what a run's files say of it."""

import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ckptd.discovery.names import parse
from ckptd.discovery.scan import BURST, MTIME, stamps_in
from ckptd.engine.run import Run
from ckptd.engine.tree import Tree
from ckptd.filesystem.paths import basename, join, parent, within
from ckptd.findings import Config
from ckptd.normalize.config import is_config_file
from ckptd.normalize.endings import ENDED
from ckptd.records import Problem, Record
from ckptd.store import codec
from ckptd.sweeps.members import by_run
from ckptd.sweeps.states import states_of
from ckptd.sweeps.summaries import Setup, Summary, newest_of

_HIDDEN_CONFIGS = {".hydra": "config.yaml"}
_MOST_SOURCES = 12
_SUMMED = ("checkpoints", "size", "trash")
_NOT_OF_TRAINING = frozenset({"tokenizer", "generation", "preprocessor"})
_MARKER_WORDS = ENDED | {"train", "training", "run"}


class _Stored(Struct):
    runs: list[Summary] | None = None


def stored_summaries(tree: Tree) -> dict[str, list[Summary] | None]:
    """By scope. None is for a scope that an earlier version of ckptd recorded."""
    return tree.catalog.derived("usage", _decoded)


def _decoded(column: dict[str, Any]) -> dict[str, list[Summary] | None]:
    return {scope: codec.typed(body, _Stored).runs for scope, body in column.items()}


def all_summaries(tree: Tree, run: Run | None = None) -> list[Summary]:
    """Those of `run` are taken as they are now, and not as they were stored.

    An export may lie in a scope of its own. It then adds to the summary of its training.
    """
    runs: dict[str, Summary] = {}
    by_scope = stored_summaries(tree) | ({run.scope: run.summaries()} if run else {})
    found = [each for listed in by_scope.values() for each in listed or ()]
    # No file changes when the directory of a run that was pruned is deleted.
    found = [each for each in found if each.size or (tree.location.root / each.run).is_dir()]
    for each in sorted(found, key=lambda each: (not each.result, -each.checkpoints)):
        if main := runs.get(each.run):
            sums = {field: getattr(main, field) + getattr(each, field) for field in _SUMMED}
            ending = main.ending or ("likely" if each.saved >= main.saved else None)
            flags = {"is_pinned": main.is_pinned or each.is_pinned, "ending": ending}
            each = replace(main, saved=max(main.saved, each.saved), **sums, **flags)
        runs[each.run] = each
    return list(runs.values())


def without_finished(
    problems: Sequence[Problem], tree: Tree, now: float, run: Run | None = None
) -> list[Problem]:
    """A run that seemed to stall may have stopped where its siblings did."""
    if not any(problem.kind == "stalled" for problem in problems):
        return list(problems)
    states = states_of(all_summaries(tree, run), now)
    return [p for p in problems if p.kind != "stalled" or states.get(p.run or "") != "finished"]


def read_setups(run: Run, *, configs: bool) -> None:
    """Without `configs`, one that has changed is only marked as unread, which opens no file."""
    for name, records in by_run(run.all).items():
        if not (present := [record for record in records if record.place == "present"]):
            continue
        newest, setup = newest_of(present), run.setups.get(name, Setup())
        beside = _files_beside(run, name, newest)
        paths = list(_config_files(run, name, newest, beside))[:_MOST_SOURCES]
        sources = f"{zlib.crc32(ascii([_mark(run, newest, path) for path in paths]).encode()):x}"
        config = setup.config if sources == setup.sources else None
        if config is None and configs:
            config = _config_in(run, paths)
        run.setups[name] = Setup(
            config, sources, _is_final(run, newest, beside), _logged(run, newest)
        )


def _files_beside(run: Run, name: str, newest: Record) -> dict[str, float]:
    """With their mtimes."""
    listing = run.headers.listing
    folders = {path: listing[path] for path in (name, newest.save.run) if path in listing}
    return {path: stamp[MTIME] / 1e9 for path, stamp in sorted(stamps_in(folders).items())}


def _config_files(run: Run, name: str, newest: Record, beside: dict[str, float]) -> Iterator[str]:
    outlines = run.headers.outlines
    for path in dict.fromkeys((*newest.save.files, *beside)):
        outline = outlines.get(path)
        if not outline or outline.kind not in ("tensors", "text"):
            continue
        if outline.weights or outline.optimizer:
            yield from [path] if outline.config and path in newest.save.files else []
        elif is_config_file(basename(path)) and not parse(basename(path)).has(_NOT_OF_TRAINING):
            yield path
    folder = run.headers.listing.get(name)
    for hidden in folder.others.intersection(_HIDDEN_CONFIGS) if folder else ():
        yield join(name, f"{hidden}/{_HIDDEN_CONFIGS[hidden]}")


def _mark(run: Run, newest: Record, path: str) -> object:
    """Changes when the config in a file may have. Each new save has the same one in a new file."""
    if path in newest.save.files:
        return run.headers.outlines[path].config, newest.attempt
    with suppress(OSError):
        return os.lstat(run.root / path).st_mtime_ns
    return None


def _config_in(run: Run, paths: list[str]) -> Config:
    """Those that fewer people may read than the store are left out."""
    config = Config()
    for path in paths:
        if (not run.store or run.store.may_hold(path)) and not (run.root / path).is_symlink():
            for key, value in run.tree.reader.config(f"{run.root}/{path}").items():
                config.setdefault(key, value)
    return config


def _is_final(run: Run, newest: Record, beside: dict[str, float]) -> bool | None:
    """A file from before the newest save speaks of an earlier attempt."""
    saves = {path for record in run.all for path in record.save.files}
    notes = [
        p for p, mtime in beside.items() if p not in saves and mtime > newest.save.mtime - BURST
    ]
    outlines = (run.headers.outlines.get(path) for path in (*newest.save.files, *notes))
    said = [outline.is_final for outline in outlines if outline and outline.is_final is not None]
    for words in (set(parse(basename(path).lower()).words) for path in notes):
        said += [True] if words & ENDED and words <= _MARKER_WORDS else []
    return any(said) if said else None


def _logged(run: Run, newest: Record) -> float:
    """By the logs that were begun before the newest save, and so are not another run's."""
    home = parent(newest.save.run)
    logs = (log for path, log in run.state.logs.items() if within(path, home))
    own = (log for log in logs if log.started and log.started <= newest.save.mtime)
    return max((log.last.time or 0.0 for log in own if log.last), default=0.0)
