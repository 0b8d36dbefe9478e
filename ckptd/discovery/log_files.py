"""Where a run's TensorBoard event files and tables of scores are. Light, for the sake of `best`."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from ckptd.discovery import words as table
from ckptd.discovery.ignored import is_temporary
from ckptd.discovery.large_directories import LargeDirectories
from ckptd.discovery.names import parse
from ckptd.discovery.scan import Listing, Stamp, is_excluded, stamp_of
from ckptd.discovery.scopes import family, holds_parts, may_be_checkpoint
from ckptd.normalize.metric_names import words

# Names of the directories that hold a project's logs, with one directory in them for each run.
_BESIDE = ("logs", "log", "runs", "tb", "tensorboard", "tb_logs", "lightning_logs")
_LOG_WORDS = table.DATA_SPLIT | words("""
    log logs logdir logging runs tb tblog tblogs tbx tensorboard tfboard board summary summaries
    events csv metrics vis""")
# What the scan calls the files that may be logs.
_KINDS = {"logs", "*.csv", "*.tsv"}
_DEPTH = 4
_MOST_DIRECTORIES = 200
_MOST_TABLES = 20
_DIGIT = re.compile(r"\d")
_JSON_LINES = re.compile(
    r"(?<![a-z])(?:logs?|logging|metrics|scalars|history|progress|stats|results?)\.(?:jsonl?|txt)\Z"
)
_SAVE_ENDINGS = tuple(table.CHECKPOINT_SUFFIXES)
_large: LargeDirectories[tuple[list[str], list[str]]] = LargeDirectories()


def is_event_file(name: str) -> bool:
    return "tfevents" in name


def may_be_json_lines(name: str) -> bool:
    return name.endswith((".jsonl", ".json", ".txt")) and bool(_JSON_LINES.search(name))


def _is_table(name: str) -> bool:
    return name.endswith((".csv", ".tsv")) or may_be_json_lines(name)


def log_files(
    root: str, scope: str, listing: Listing, exclude: Sequence[str] = ()
) -> dict[str, Stamp]:
    """The logs that may speak of a scope's saves, by their paths from the root.

    A path begins with `..` where the root is only the run's `checkpoints` directory.
    """
    if not any(folder.files for folder in listing.values()):
        return {}
    found: dict[str, Stamp] = {}
    pending = list(_starts(root, scope, listing))
    most = len(pending) + _MOST_DIRECTORIES
    for count, (directory, depth) in enumerate(pending):
        if count == most:
            break
        with suppress(OSError):
            place = f"{root}/{directory}"
            files, below = _large.get(place, os.stat(place), partial(_entries, place))
            if depth and _has_saves(files, below):
                continue  # It is another run, and the logs are its own.
            for name in _log_names(files):
                path = os.path.normpath(f"{directory}/{name}")
                if not is_excluded(root, path, exclude):
                    found[path] = stamp_of(os.lstat(f"{root}/{path}"))
            for name in sorted(below, reverse=True) if depth < _DEPTH else ():
                path = os.path.normpath(f"{directory}/{name}")
                if (depth or _may_hold_logs(name)) and not is_excluded(root, path, exclude):
                    pending.append((path, depth + 1))
    return found


def _starts(root: str, scope: str, listing: Listing) -> Iterator[tuple[str, int]]:
    """The run's own directories, at depth 0, and those of the same name in a `logs` nearby."""
    for path, folder in listing.items():
        if folder.others & _KINDS or family(path) == scope:
            yield path, 0
    if scope == ".":
        if holds_parts(os.path.basename(root)):
            yield "..", 0
        return
    above, name = os.path.split(scope)
    for place in (above, os.path.dirname(above)) if above else ("",):
        for logs in _BESIDE:
            path = os.path.join(place, logs, name)
            if path != scope and os.access(f"{root}/{path}", os.F_OK):
                yield path, 1


def _entries(directory: str) -> tuple[tuple[list[str], list[str]], int]:
    files, below, others = [], [], 0
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                name = entry.name
                if name.endswith(_SAVE_ENDINGS) or _is_table(name) or is_event_file(name):
                    files.append(name)
                else:
                    others += 1
            elif entry.is_dir(follow_symlinks=False) and not is_temporary(entry.name):
                below.append(entry.name)
    return (files, below), others


def _has_saves(files: list[str], below: list[str]) -> bool:
    return any(name.endswith(_SAVE_ENDINGS) for name in files) or any(
        parse(name).has(table.SAVE) or may_be_checkpoint(name, ()) for name in below
    )


def _log_names(files: list[str]) -> list[str]:
    """Of many tables, those with a number in the name are more likely each epoch's predictions."""
    tables = [name for name in files if _is_table(name) and name[0] != "."]
    tables.sort(key=lambda name: (bool(_DIGIT.search(name)), name))
    return [*filter(is_event_file, files), *tables[:_MOST_TABLES]]


def _may_hold_logs(name: str) -> bool:
    parsed = parse(name)
    return parsed.has(_LOG_WORDS) or any(number.kind == "time" for number in parsed.numbers)
