"""`status`: whether all is well in a tree."""

import time
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

from ckptd.commands.access import OpenTree, query
from ckptd.commands.stored_answer import location_of
from ckptd.engine import room, space
from ckptd.engine.passes import inspect_run
from ckptd.engine.readers import Reader
from ckptd.engine.relocation.placement import has_checkpoints
from ckptd.engine.stored_run import State
from ckptd.engine.summaries import without_finished
from ckptd.engine.tree import Tree
from ckptd.engine.usage import Totals, total
from ckptd.errors import Outage
from ckptd.filesystem.disk_use import DiskUse
from ckptd.filesystem.paths import within
from ckptd.records import Problem
from ckptd.store import codec, locks
from ckptd.store.location import Location, inside, place_for
from ckptd.store.store import Store
from ckptd.text import size_text


class _Survey(NamedTuple):
    """`behind` counts the runs that the daemon has yet to look at."""

    usage: Totals
    scopes: list[str]
    problems: list[Problem]
    behind: int = 0
    free: int | None = None
    quota: int | None = None


def report(directory: Path) -> dict[str, Any]:
    location = location_of(directory)
    tops = [
        top for top in location.policies if within(location.top, top) or within(top, location.top)
    ]
    store = Store(location.store) if location.store else None
    holders = (store.daemon(top) for top in tops) if store else ()
    local = locks.watcher_of(location.directory)
    daemon = next(filter(None, holders), local.name if local else None)
    problems = [problem for top in tops for problem in store.conditions(top)] if store else []
    try:
        survey = query(location, lambda opened: _survey(opened, beside_daemon=bool(daemon)))
        problems = [problem for problem in problems if problem.kind not in ("outage", "disk_low")]
        problems = [p for p in problems if p.run is None or within(p.run, location.top)]
        problems += survey.problems
    except Outage as error:
        survey = _Survey(Totals(), [], [])
        problems = [Problem("outage", "outage", str(error))]
    if not daemon:
        problems += _without_daemon(location, tops)
    path, usage = location.store or _future_store(location), survey.usage
    return {
        "directory": str(location.directory),
        "store": str(path),
        "has_store": store is not None,
        "tensorboard": str(Store(path).tensorboard),
        "running": daemon is not None,
        "daemon": daemon,
        "ok": all(problem.kind == "notice" for problem in problems),
        "checkpoints": usage.checkpoints,
        "mirror": _mirror(location, usage),
        "backlog": {"runs": survey.behind, "unchecked": usage.unchecked, "unscored": usage.waiting},
        "disk": {
            "checkpoints": usage.originals,
            **_parts_of(store, location, survey.scopes),
            "free": survey.free,
        },
        "quota": survey.quota,
        "problems": [_shown(location, problem) for problem in problems if problem.kind != "notice"],
        "notices": _said_once([problem for problem in problems if problem.kind == "notice"]),
    }


def _mirror(location: Location, usage: Totals) -> dict[str, Any] | None:
    if not (url := location.policy_for(location.top).get("settings", {}).get("mirror")):
        return None
    since = usage.unmirrored_since
    lag = max(0.0, time.time() - since) if since else 0.0
    return {"url": url, "waiting": usage.unmirrored, "size": usage.unmirrored_size, "lag": lag}


def _parts_of(store: Store | None, location: Location, scopes: list[str]) -> dict[str, int]:
    """Every byte of the store, as `du` counts it. "catalog" is all the rest of ckptd's own."""
    if not store:
        return dict.fromkeys(("copies", "trash", "curves", "catalog"), 0)
    use, parts = DiskUse(), {}
    folders = {"copies": store.path / "copies", "trash": store.path / "trash"}
    folders["curves"] = store.tensorboard
    if location.top == ".":
        parts = {name: use.of_files(folder) for name, folder in folders.items()}
    else:
        parts["copies"] = sum(use.of_files(store.copies(scope)) for scope in scopes)
        parts["trash"] = sum(use.of_files(store.trash(scope)) for scope in scopes)
        parts["curves"] = use.of_files(store.tensorboard / location.top)
        parts["other_runs"] = sum(map(use.of_files, folders.values()))
    return parts | {"catalog": use.of_files(store.path) + use.in_directories}


def _said_once(notices: list[Problem]) -> list[str]:
    """One line for the notices that say the same of several files."""
    alike = defaultdict(list)
    for notice in notices:
        alike[notice.message.removeprefix(f"{notice.path}: ")].append(notice)
    return [
        f"{first.path} and {len(rest)} more: {text}" if rest and first.path else first.message
        for text, (first, *rest) in alike.items()
    ]


def _future_store(location: Location) -> Path:
    crowded = not location.is_empty and has_checkpoints(Tree(location, Reader(), writes=False))
    return place_for(location.root, crowded) if crowded else inside(location.root)


def _shown(location: Location, problem: Problem) -> dict[str, Any]:
    return {
        "kind": problem.kind,
        "message": problem.message,
        "run": problem.run,
        "path": problem.path and str(location.root / problem.path),
        "details": problem.details,
    }


def _without_daemon(location: Location, tops: list[str]) -> list[Problem]:
    if not tops:
        message = f"nothing watches {location.directory}; start with `ckptd watch`"
    elif any(location.policies[top].get("live") for top in tops):
        message = f"the daemon that watched {location.directory} is not running"
    else:
        return []
    return [Problem("daemon", "problem", message)]


def _survey(opened: OpenTree, *, beside_daemon: bool) -> _Survey:
    """A daemon's word is taken, so that a glance never waits for a conversion."""
    if not beside_daemon or not opened.tree.store:
        for scope in opened.awaiting_pass:
            opened.with_run(scope, inspect_run)
    tree = opened.tree
    usage = total((usages := tree.usages()).values(), tree.clock())
    problems = tree.with_repair(lambda: _problems(tree))
    problems += filter(None, [space.shortage(tree)])
    if usage.left_behind:
        message = (
            f"pruned or deleted runs have left {size_text(usage.left_behind)} of copies;"
            " `ckptd prune --empty-trash` frees that"
        )
        problems.append(Problem("left behind", "notice", message))
    behind = len(opened.stale) if beside_daemon else 0
    free = max(0, room.free_space(tree)) if tree.store else None
    quota = room.quota(tree)
    return _Survey(usage, list(usages), problems, behind, free, quota.size if quota else None)


def _problems(tree: Tree) -> list[Problem]:
    location, now = tree.location, time.time()
    states = tree.catalog.column("state")
    due = [
        problem
        for scope in sorted(scope for scope in states if location.covers(scope))
        for problem in codec.typed(states[scope], State).problems
        if problem.after <= now and within(problem.path or problem.run or scope, location.top)
    ]
    return without_finished(due, tree, now)
