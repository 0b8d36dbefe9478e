"""Telling a directory that one save wrote from a run that only has a number in its name."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from ckptd.discovery import words as table
from ckptd.discovery.counters import evenly_spaced, rise, stride
from ckptd.discovery.drafts import Draft, Member
from ckptd.discovery.ignored import LOGS
from ckptd.discovery.items import File, Item
from ckptd.discovery.names import Name, match_pattern, parse
from ckptd.discovery.positions import has_logs, why_separate_runs
from ckptd.discovery.scan import Listing
from ckptd.discovery.scopes import is_labelled, is_numbered_plainly, may_be_checkpoint
from ckptd.filesystem.paths import basename, join, parent, relative
from ckptd.findings import Outline

_PLAIN_WORDS = table.GENERIC | table.STEP | table.EPOCH
_MANY_STEPS = 10_000


def _subtree(top: str, children: Mapping[str, list[str]]) -> list[str]:
    return [top, *(below for child in children[top] for below in _subtree(child, children))]


def items_in(
    listing: Listing, outlines: Mapping[str, Outline], patterns: Sequence[str]
) -> Iterator[Item]:
    """Each checkpoint directory, and each file that is in none."""
    children = defaultdict(list)
    for path in sorted(listing):
        if path != ".":
            children[parent(path)].append(path)

    def files_of(directory: str) -> list[File]:
        stamps = sorted(listing[directory].files.items())
        paths = [(join(directory, name), stamp) for name, stamp in stamps]
        return [File(path, stamp, outlines[path]) for path, stamp in paths if path in outlines]

    def whole(directory: str) -> Item:
        folders = _subtree(directory, children)
        files = tuple(file for folder in folders for file in files_of(folder))
        others = {kind for folder in folders for kind in listing[folder].others}
        others |= {"links" for folder in folders if listing[folder].links}
        others |= {LOGS for folder in folders if basename(folder) in table.LOG_DIRECTORIES}
        others |= {"an unreadable directory" for folder in folders if listing[folder].error}
        return Item(directory, parse(basename(directory)), files, True, others=frozenset(others))

    pending = [path for path in listing if path == "." or parent(path) not in listing]
    while pending:
        directory = pending.pop()
        files = files_of(directory)
        lists = {key: values for file in files for key, values in file.outline.listed.items()}
        for file in files:
            yield _with_settings(Item(file.path, parse(basename(file.path)), (file,)), lists)
        named = (child for child in children[directory] if may_be_checkpoint(child, patterns))
        candidates = [_with_settings(whole(child), lists) for child in named]
        checkpoints = {item.path: item for item in _one_save_each(candidates, patterns)}
        yield from checkpoints.values()
        pending += [child for child in children[directory] if child not in checkpoints]


def _with_settings(item: Item, lists: Mapping[str, Sequence[int]]) -> Item:
    """`lr_step: [10, 20]` explains `lr_step_10`. A list of `steps` may say when to save."""
    found = tuple(
        (key, value)
        for key, values in lists.items()
        if (words := set(parse(key).words)) <= set(item.name.words) and words - _PLAIN_WORDS
        for value in values
    )
    return replace(item, settings=found) if found else item


def _one_save_each(candidates: list[Item], patterns: Sequence[str]) -> Iterator[Item]:
    alike = defaultdict(list)
    for item in candidates:
        if match_pattern(item.path, patterns):
            yield item
        elif not _is_a_run(item):
            alike[item.name.skeleton].append(item)
    for group in alike.values():
        name = group[0].name
        says_save = is_labelled(name) or not name.numbers or name.has(table.MARKER)
        if (says_save or _numbers_count(group)) and not _is_a_sweep(group):
            yield from group


def _is_a_sweep(group: list[Item]) -> bool:
    """Whether these directories are separate runs.

    Those named only `checkpoint` or `step` whose counters rise stay saves. They are then judged
    whole or not, and the doubt keeps them from being pruned.
    """
    name = group[0].name
    slots = [s for s, n in enumerate(name.numbers) if n.kind in ("step", "epoch", "free")]
    row = [
        Draft(tuple(i.name.numbers[s].value for s in slots), [i], [Member("", f) for f in i.files])
        for i in group
        if i.weights
    ]
    row.sort(key=lambda save: save.position)
    is_plain = _PLAIN_WORDS.issuperset(name.words)
    return (
        not (is_plain and rise([save.counts for save in row]))
        and why_separate_runs(row) is not None
    )


def _numbers_count(group: list[Item]) -> bool:
    """Whether bare numbers are positions, and not a sweep's indices, seeds or job ids."""
    numbers = [item.name.numbers[-1].value for item in group]
    name = group[0].name
    is_indexed_from_zero = min(numbers) == 0 and not table.GENERIC.issuperset(name.words)
    is_spelled_out = len(name.text) >= 5 and not is_indexed_from_zero
    is_vouched_for = is_spelled_out or parse(basename(parent(group[0].path))).has(table.GENERIC)
    if stride(numbers) <= 1 and min(numbers) < 10 and not is_vouched_for:
        return False
    in_order = sorted(group, key=lambda item: item.name.numbers[-1].value)
    inside = [(item.counter("step"), item.counter("epoch")) for item in in_order]
    for counts in zip(*inside, strict=True):
        offsets = {n - c for n, c in zip(sorted(numbers), counts, strict=True) if c is not None}
        if len(offsets) == 1 and offsets <= {-1, 0, 1}:
            return True
    # Job numbers and clock times may be evenly spaced too, but they do not start near 0.
    starts_low = len(numbers) > 3 and 2 * min(numbers) < max(numbers) >= _MANY_STEPS
    is_round = all(number % 10 == 0 for number in numbers)
    is_regular = is_numbered_plainly(name) and (is_round or starts_low) and evenly_spaced(numbers)
    return len(group) > 2 and is_regular and rise(inside) is not False


def _is_a_run(directory: Item) -> bool:
    """Whether it has logs, a best beside a last, or positions of its own inside."""
    name = directory.name
    says_save = name.has(table.SAVE | table.STEP) and is_labelled(name)
    if has_logs(directory) and not says_save:
        return True
    inner: dict[tuple[str, str], list[tuple[Name, File]]] = defaultdict(list)
    for file in directory.weights:
        above = "."
        for part in map(parse, relative(file.path, directory.path).split("/")):
            if part.has(table.MARKER) and not name.has(table.MARKER):
                return True
            inner[above, part.skeleton].append((part, file))
            above = join(above, part.text)
    return any(_has_own_positions(found, name, says_save) for found in inner.values())


def _has_own_positions(found: list[tuple[Name, File]], outer: Name, says_save: bool) -> bool:
    """`found` are entries of one directory whose names differ only in their numbers."""
    own = {number.value for number in outer.numbers}
    first, file = found[0]
    for slot, number in enumerate(first.numbers):
        values = {name.numbers[slot].value for name, _ in found}
        if number.kind in ("step", "epoch") and not values <= own:
            # DeepSpeed's own directory within a trainer's counts its steps differently.
            is_folder = basename(file.path) != first.text
            if len(values) > 1 or not (says_save and is_folder):
                return True
        elif number.kind == "free" and not values <= own:
            # `model_1` and `model_2` are a save's second and third networks.
            are_indices = (
                max(values) <= len(values) and len({f.outline.step for _, f in found}) == 1
            )
            one_epoch = len({each.outline.epoch for _, each in found}) == 1
            is_saved_here = number.label in table.SAVE and not says_save
            if is_saved_here or (
                not (are_indices and one_epoch) and (len(values) > 1 or number.label in table.SAVE)
            ):
                return True
    return False
