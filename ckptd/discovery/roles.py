"""Saves that are not simply the training's own progress: averages, exports, copies and the like."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from ckptd.discovery import words as table
from ckptd.discovery.drafts import Draft
from ckptd.discovery.grouping import Strand
from ckptd.discovery.names import parse
from ckptd.discovery.scan import SIZE
from ckptd.discovery.scopes import family
from ckptd.filesystem.paths import basename, parent
from ckptd.records import Role, Save

_BY_NAME: tuple[tuple[frozenset[str], Role], ...] = (
    (table.NOT_WEIGHTS, "tensors"),
    (table.AVERAGE, "average"),
    (table.EXPORT, "export"),
    (table.BEST | table.AVERAGED, "variant"),
)
_FOLDER_WORDS = table.GENERIC | table.MARKER | table.AVERAGE | table.EXPORT | table.EXPORT_FOLDER


def role_of(leader: Strand) -> Role | None:
    if all(file.outline.own for file in leader.files if file.outline.weights):
        return "converted"
    if not (leader.has_optimizer or any(item.has_network for item in leader.items)):
        return "tensors"
    name, folder = leader.items[0].name, basename(leader.stream.directory)
    folder_words = parse(folder).words if home_of(folder) == "." else ()
    # The `avg` of `avg_loss=0.3` names a score, and the `best` of `best_acc=0.9` the file.
    scores = {word for n in name.numbers if n.kind == "score" for word in n.label.split("_")}
    words = leader.words.union(folder_words) - (scores - table.BEST)
    words -= table.EXPORT if leader.has_optimizer else frozenset()
    if table.DUPLICATE.search(name.text) or table.COPY_FOLDER.intersection(folder_words):
        return "duplicate"
    return next((role for listed, role in _BY_NAME if words & listed), None)


def home_of(directory: str) -> str:
    """The run that a directory such as `final_model` or `backup` belongs to."""
    while (directory := family(directory)) != ".":
        name = parse(basename(directory))
        if not name.words or name.numbers or not _FOLDER_WORDS.issuperset(name.words):
            break
        directory = parent(directory)
    return directory


def with_first_written(saves: Sequence[Save], known: Sequence[Save]) -> Iterator[Save]:
    """Give each save the time at which another series had the same content, if that is earlier."""
    written: dict[str, dict[tuple[str, str], float]] = defaultdict(dict)
    for save in (*saves, *known):
        if content := _content(save):
            times, series = written[content], (save.run, save.series)
            times[series] = min(save.mtime, times.get(series, save.mtime))
    # The twin may have been pruned and forgotten.
    found = {(s.anchors[0], s.mtime): s.first_written for s in known if s.first_written}
    for save in saves:
        twins = written.get(_content(save), {}).items()
        earlier = [t for series, t in twins if series != (save.run, save.series) and t < save.mtime]
        first = min(earlier, default=found.get((save.anchors[0], save.mtime)))
        yield replace(save, first_written=first) if first else save


def _content(save: Save) -> str:
    return "" if save.fault else save.fingerprint or save.digest or ""


def fingerprint(draft: Draft) -> str | None:
    """None if the headers cannot tell. Safetensors have no digest, but an optimizer vouches."""
    files = draft.own
    vouched = any(file.outline.digest and file.outline.optimizer for file in files)
    if draft.fault or not (vouched or all(file.outline.digest for file in files)):
        return None
    parts = [file.outline.digest or str(file.stamp[SIZE]) for file in files]
    # One file with a config beside it is the twin of that file alone.
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:32] if parts[1:] else parts[0]
