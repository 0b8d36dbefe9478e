"""The things that may be checkpoints: single files, and directories that one save wrote."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from ckptd.discovery import words as table
from ckptd.discovery.counters import counts_like, evenly_spaced
from ckptd.discovery.names import Name, match_pattern, parse
from ckptd.discovery.scan import MTIME, Listing, Stamp
from ckptd.discovery.scopes import is_labelled, may_be_checkpoint
from ckptd.findings import Outline
from ckptd.paths import basename, join, parent, relative

BROKEN = ("truncated", "corrupt", "unsupported", "unreadable")


class File(Struct, frozen=True, gc=False):
    path: str
    stamp: Stamp
    outline: Outline


class Item(Struct, frozen=True, gc=False):
    """An entry of a directory. One with no files is a remembered name, or an empty directory."""

    path: str
    name: Name
    files: tuple[File, ...] = ()
    is_directory: bool = False
    remembered: bool = False
    others: frozenset[str] = frozenset()

    @property
    def weights(self) -> list[File]:
        return [file for file in self.files if file.outline.weights]

    @property
    def has_network(self) -> bool:
        return any(file.outline.weights == "network" for file in self.files)

    @property
    def has_optimizer(self) -> bool:
        return any(file.outline.optimizer for file in self.files)

    @property
    def mtime(self) -> float:
        return max((file.stamp[MTIME] for file in self.files), default=0) / 1e9

    def counter(self, field: str) -> int | None:
        return counter(self.files, field)


def counter(files: Sequence[File], field: str) -> int | None:
    """The step or epoch inside. A state file's word counts for more than an RNG file's."""
    found = [file for file in files if getattr(file.outline, field) is not None]
    if not found:
        return None
    chosen = min(found, key=lambda f: (not f.outline.weights, f.outline.kind != "text"))
    value: int = getattr(chosen.outline, field)
    return value


def items_in(
    listing: Listing, outlines: Mapping[str, Outline], patterns: Sequence[str]
) -> Iterator[Item]:
    children = defaultdict(list)
    for path in sorted(listing):
        if path != ".":
            children[parent(path)].append(path)

    def files_of(directory: str) -> list[File]:
        stamps = sorted(listing[directory].files.items())
        paths = [(join(directory, name), stamp) for name, stamp in stamps]
        return [File(path, stamp, outlines[path]) for path, stamp in paths if path in outlines]

    def subtree(directory: str) -> list[str]:
        return [directory, *(below for child in children[directory] for below in subtree(child))]

    def whole(directory: str) -> Item:
        folders = subtree(directory)
        files = tuple(file for folder in folders for file in files_of(folder))
        others = {kind for folder in folders for kind in listing[folder].others}
        others |= {"links" for folder in folders if listing[folder].links}
        others |= {"an unreadable directory" for folder in folders if listing[folder].error}
        return Item(directory, parse(basename(directory)), files, True, others=frozenset(others))

    pending = [path for path in listing if path == "." or parent(path) not in listing]
    while pending:
        directory = pending.pop()
        for file in files_of(directory):
            yield Item(file.path, parse(basename(file.path)), (file,))
        candidates = [whole(c) for c in children[directory] if may_be_checkpoint(c, patterns)]
        checkpoints = {item.path: item for item in _one_save_each(candidates, patterns)}
        yield from checkpoints.values()
        pending += [child for child in children[directory] if child not in checkpoints]


def _one_save_each(candidates: list[Item], patterns: Sequence[str]) -> Iterator[Item]:
    """The directories that are checkpoints. The others are runs, as a sweep's `1/` and `2/`."""
    alike = defaultdict(list)
    for item in candidates:
        if match_pattern(item.path, patterns):
            yield item
        elif not _is_a_run(item):
            alike[item.name.skeleton].append(item)
    for group in alike.values():
        name = group[0].name
        if is_labelled(name) or not name.numbers or name.has(table.MARKER) or _numbers_count(group):
            yield from group


def _numbers_count(group: list[Item]) -> bool:
    numbers = [item.name.numbers[-1].value for item in group]
    if len(group) > 2 and evenly_spaced(numbers):
        return True
    return any(counts_like(numbers, [i.counter(f) for i in group]) for f in ("step", "epoch"))


def _is_a_run(directory: Item) -> bool:
    """Whether what is inside has positions of its own, or is a best beside a last."""
    own = {number.value for number in directory.name.numbers}
    seen = set()
    for file in directory.weights:
        *folders, last = names = [parse(n) for n in relative(file.path, directory.path).split("/")]
        for name in names:
            if is_labelled(name) and own.isdisjoint(number.value for number in name.numbers):
                return True
            if name.has(table.MARKER) and not directory.name.has(table.MARKER):
                return True
        if any(number.kind == "free" for number in last.numbers):
            kind = (tuple(folder.text for folder in folders), last.skeleton, file.outline.keys)
            if kind in seen:
                return True
            seen.add(kind)
    return False
