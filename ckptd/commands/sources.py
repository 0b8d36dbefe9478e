"""From a path that the user names to the files to read."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ckptd.commands.access import OpenTree, as_one_save, query
from ckptd.commands.latest import Question, answer
from ckptd.commands.recorded import as_recorded
from ckptd.commands.stored_answer import location_of
from ckptd.config.settings import Settings
from ckptd.discovery.ignored import ignored_as
from ckptd.discovery.scan import SIZE
from ckptd.discovery.words import BUNDLE_WEIGHTS
from ckptd.engine.readers import Reader
from ckptd.engine.run import Run
from ckptd.engine.tree import Tree
from ckptd.engine.verdicts import request_for, request_now
from ckptd.engine.verify import verify_new
from ckptd.errors import NoCheckpoint, NothingSaved, Truncated
from ckptd.filesystem.paths import within
from ckptd.findings import Request
from ckptd.records import Record, Save
from ckptd.retention.ranking import rank


def request_for_directory(directory: Path) -> Request:
    """A checkpoint directory's files, or those of a run's latest."""
    directory = Path(os.path.realpath(directory))
    if save := as_one_save(directory):
        if lack := _lack(save):
            raise Truncated(f"{directory} is incomplete: {lack}")
        return _request_for_one_save(save, directory)
    try:
        found = answer(directory, Question("latest", "either")).checkpoint
    except NothingSaved:
        # A model hub's cache holds only links. They are followed because the user named it.
        links = [p for p in sorted(directory.glob("[!.]*")) if p.is_symlink() and p.is_file()]
        if not any(path.name.startswith(BUNDLE_WEIGHTS) for path in links):
            raise
        return Request(files={p.name: str(p) for p in links if ignored_as(p.name) is None})
    return request_for_checkpoint(found | {"path": found["path"] if found["overwritten"] else None})


def _request_for_one_save(save: Save, directory: Path) -> Request:
    return as_recorded(request_for(save, directory.parent, Settings()), directory)


def run_of(path: Path) -> Path:
    """The run that holds a file, a checkpoint directory, or another directory's latest."""
    path = Path(os.path.realpath(path))
    if not path.is_dir() or as_one_save(path):
        return path.parent
    latest = answer(path, Question("latest", "either")).checkpoint
    return Path(location_of(path).root, latest["run"])


def request_for_checkpoint(checkpoint: dict[str, Any]) -> Request:
    """Its copy if that is still there, since the trainer may have overwritten its files."""
    files, original = checkpoint["files"], checkpoint["original"]
    if checkpoint["path"] and os.path.exists(checkpoint["path"]):
        files = [original := checkpoint["path"]]
    elif checkpoint["overwritten"] or checkpoint["status"] in ("pruned", "gone"):
        raise NoCheckpoint(
            f"{original or files[0]} is no longer there, and neither is a copy of it"
        )
    base = original if original not in files else os.path.commonpath([*map(os.path.dirname, files)])
    request = Request(
        files={os.path.relpath(path, base): path for path in files},
        step=checkpoint["step"],
        epoch=checkpoint["epoch"],
        metrics={
            name: value for name, value in checkpoint["recorded"].items() if value is not None
        },
    )
    return as_recorded(request, checkpoint["files"][0])


def select(run_path: Path, last: int | None, best: int | None) -> list[Request]:
    """The last or best few of the series that the run's latest or best is in, oldest first."""
    found = answer(run_path, Question("best" if best else "latest", "either")).checkpoint
    count = best or last or 1

    def in_scope(run: Run) -> list[Request]:
        verify_new(run, copy=False)
        first = os.path.relpath(found["files"][0], run.root)
        mine = [r for r in run.all if r.is_usable and next(iter(r.save.files)) == first]
        key = max(mine, key=lambda record: record.order).series_key if mine else None
        series = sorted((r for r in run.all if r.series_key == key), key=lambda r: r.order)
        chosen = [record for record in series if record.is_good][-count:]
        if best:
            ranking = rank(series, run.policy)
            chosen = ranking.usable[:count] if ranking else []
        if not chosen:
            raise NoCheckpoint(f"{run_path} has no scores to choose the best by")
        return [_readable(run, r) for r in sorted(chosen, key=lambda record: record.order)]

    def gather(opened: OpenTree) -> list[Request]:
        return opened.with_run(opened.tree.location.scope_of(found["run"]), in_scope)

    return query(location_of(run_path), gather)


def _readable(run: Run, record: Record) -> Request:
    request = request_now(run, record)
    if record.place != "present" and (copy := run.copy_of(record)):
        return request.with_files({copy.name: str(copy)})
    return request


def saves_under(directory: Path) -> Iterator[tuple[Request, str | None]]:
    """Each save, with the member that it lacks if any, and each other file of tensors."""
    directory = Path(os.path.realpath(directory))
    if save := as_one_save(directory):
        yield _request_for_one_save(save, directory), _lack(save)
        return
    tree = Tree(location := location_of(directory), Reader(), writes=False)
    for scope in sorted(scope for scope, _, _ in tree.survey()):
        run = tree.with_repair(partial(Run, tree, scope))
        headers, settings = run.headers, run.policy.settings
        headers.take(location.scan(scope), [record for record in run.all if record.slimmed])
        for save in (save for save in headers.saves if within(save.anchors[0], location.top)):
            yield request_for(save, location.root, settings), _lack(save)
        members = {path for save in headers.saves for path in save.files}
        for path, outline in sorted(headers.outlines.items()):
            if outline.weights and path not in members and within(path, location.top):
                yield Request(files={os.path.basename(path): f"{location.root}/{path}"}), None


def _lack(save: Save) -> str | None:
    """A fault that reading the files would not show. A reader passes over an empty member."""
    kind, cause = save.fault or (None, None)
    has_empty_member = len(save.files) > 1 and 0 in (s[SIZE] for s in save.files.values())
    return cause if kind == "incomplete" or (kind == "truncated" and has_empty_member) else None
