"""Streams: the items of one directory whose names differ only in position, rank or score."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from ckptd.discovery import words as table
from ckptd.discovery.counters import counts_like, in_proportion, is_progression, rises_with, stride
from ckptd.discovery.items import Item
from ckptd.discovery.names import match_pattern
from ckptd.discovery.scan import BURST
from ckptd.filesystem.paths import basename, parent

Position = tuple[float, ...]
Evidence = Literal["pattern", "word", "counter", "time", "pace", "none"]

_ORDER = ("epoch", "step", "time")
_TAKE_A_POSITION = ((table.PART - table.AVERAGED) | table.COUNT) - {"a", "b", "q"}
_LONGEST_EPOCH_STRIDE = 50


class Stream(Struct):
    """`fields` names the numbers of each position; a name without a position has none."""

    directory: str
    template: str
    fields: tuple[str, ...]
    evidence: Evidence
    label: str = ""
    items: dict[Position, list[Item]] = {}
    remembered: set[Position] = set()

    def add(self, position: Position, item: Item) -> None:
        if item.remembered:
            self.remembered.add(position)
        else:
            self.items.setdefault(position, []).append(item)

    @property
    def positions(self) -> set[Position]:
        return self.items.keys() | self.remembered


def streams_of(items: Iterable[Item], patterns: Sequence[str]) -> list[Stream]:
    alike, patterned = defaultdict(list), defaultdict(list)
    for item in items:
        if found := match_pattern(item.path, patterns):
            patterned[parent(item.path), found[0]].append(item)
        else:
            kinds = tuple(number.kind for number in item.name.numbers)
            alike[parent(item.path), item.name.skeleton, kinds].append(item)
    streams = [s for (_, pattern), group in patterned.items() for s in _by_pattern(group, pattern)]
    streams += [stream for group in alike.values() for stream in _by_guess(group)]
    return sorted((s for s in streams if s.items), key=lambda s: (s.directory, s.template))


def _by_pattern(group: list[Item], pattern: str) -> Iterator[Stream]:
    fields = tuple(field for field in _ORDER if f"{{{field}}}" in pattern)
    matches = [found[1] for item in group if (found := match_pattern(item.path, [pattern]))]
    positions = [tuple(int(match[field]) for field in fields) for match in matches]
    # A `*` that tells two files at one position apart tells their streams apart.
    wildcards_differ = len(set(positions)) < len(positions)
    streams: dict[str, Stream] = {}
    for item, match, position in zip(group, matches, positions, strict=True):
        template = pattern.rstrip("/")
        if wildcards_differ:
            named = match.re.groupindex.values()
            for index in (i for i in range(1, match.re.groups + 1) if i not in named):
                template = template.replace("*", match[index], 1)
        blank = Stream(parent(item.path), basename(template), fields, "pattern")
        streams.setdefault(template, blank).add(position, item)
    return iter(streams.values())


def _by_guess(group: list[Item]) -> Iterator[Stream]:
    numbers = group[0].name.numbers
    columns = [[item.name.numbers[slot].value for item in group] for slot in range(len(numbers))]
    slots, evidence = _position_slots(group, columns)
    fields = tuple(field for field in _ORDER if field in slots)
    ordered = [slots[field] for field in fields]
    replacements = {slot: f"{{{field}}}" for field, slot in slots.items()}
    for slot in range(len(numbers)):
        if slot not in replacements and _is_wildcard(group, slot, ordered):
            replacements[slot] = "*"

    streams: dict[str, Stream] = {}
    for row, item in enumerate(group):
        template = item.name.spelled(replacements)
        if template not in streams:
            label = numbers[ordered[-1]].label if ordered else ""
            streams[template] = Stream(parent(item.path), template, fields, evidence, label)
        streams[template].add(tuple(columns[slot][row] for slot in ordered), item)
    return iter(streams.values())


def _position_slots(
    group: list[Item], columns: list[list[float]]
) -> tuple[dict[str, int], Evidence]:
    """Which of the names' numbers are the position, by field."""
    name = group[0].name
    kinds = [number.kind for number in name.numbers]
    if not kinds or name.suffix == ".distcp":
        return {}, "none"
    slots: dict[str, int] = {k: slot for slot, k in enumerate(kinds) if k in ("step", "epoch")}
    evidence: Evidence = "word" if slots else "none"
    free = [slot for slot, kind in enumerate(kinds) if kind in ("free", "count")]

    progress = _out_of_a_total(group) if not slots and not free else None
    free += [] if progress is None else [progress]
    for field in ("step", "epoch"):
        inside = [item.counter(field) for item in group]
        matching = [slot for slot in free if counts_like(columns[slot], inside)]
        # A label may belong to a constant, as in `100epochs_ckpt_7`.
        if matching and not (field in slots and counts_like(columns[slots[field]], inside)):
            slots[field] = matching[-1]
            free.remove(matching[-1])
            evidence = "counter" if evidence == "none" else evidence
    if not slots and progress is not None:
        return {"epoch": progress}, "pace"
    if not slots and free:
        slots = _unlabelled(group, columns, free)
    elif set(slots) == {"epoch"}:
        for slot in free:
            follows = slot > slots["epoch"] and rises_with(columns[slots["epoch"]], columns[slot])
            if follows or name.numbers[slot].label in ("ba", "batch", "i"):
                slots["step"] = slot
    if not slots and "time" in kinds:
        return {"time": kinds.index("time")}, "time"
    return slots, evidence


def _out_of_a_total(group: list[Item]) -> int | None:
    """The N of `N_of_M`, if the files are one network at several moments and not its shards."""
    numbers, present = group[0].name.numbers, [item for item in group if item.files]
    pairs = enumerate(pairwise(numbers))
    slots = [s for s, (n, total) in pairs if total.label == "of" and n.label not in table.RANK]
    if not slots or len({file.outline.keys for item in present for file in item.weights}) != 1:
        return None
    times = sorted(item.mtime for item in present)
    bursts = 1 + sum(later - earlier > BURST for earlier, later in pairwise(times))
    counts = {(item.counter("step"), item.counter("epoch")) for item in present} - {(None, None)}
    moments = max(bursts, len(group) if len(counts) == len(present) else len(counts))
    # Shards that are being written again are of two moments at most, and are all there.
    return slots[0] if moments > 1 + (len(group) >= numbers[slots[0] + 1].value) else None


def _unlabelled(group: list[Item], columns: list[list[float]], free: list[int]) -> dict[str, int]:
    name = group[0].name

    def stands_alone(slot: int) -> bool:
        number = name.numbers[slot]
        glued = name.text[number.start - 1 : number.start].isalpha()
        return not glued or number.label in _TAKE_A_POSITION

    # Glued to an unknown word, as in `resnet18`, it takes one network saved twice with its
    # optimizer to show that the number is no part of the name.
    keys = [file.outline.keys for item in group if item.has_optimizer for file in item.weights]
    repeats = len(set(keys)) < len(keys) or any(item.remembered for item in group)
    candidates = [s for s in free if stands_alone(s) or (repeats and len(set(columns[s])) > 1)]
    if not candidates:
        return {}
    *earlier, last = candidates
    for epoch in earlier[-1:]:
        is_vouched_for = name.has(table.SAVE) or in_proportion(columns[epoch], columns[last])
        if is_vouched_for and rises_with(columns[epoch], columns[last]):
            return {"epoch": epoch, "step": last}
    slot = max(candidates, key=lambda s: (stands_alone(s), len(set(columns[s])) > 1, s))
    return {_field_of(group, columns[slot]): slot}


def _field_of(group: list[Item], numbers: list[float]) -> str:
    """Whether an unlabelled number that matches no counter inside is a step or an epoch."""
    steps = [(item.counter("step"), n) for item, n in zip(group, numbers, strict=True)]
    if any(step is not None and step > number + 1 for step, number in steps):
        return "epoch"
    if any(item.counter("epoch") is not None for item in group):
        return "step"
    return "step" if (stride(numbers) or numbers[0]) >= _LONGEST_EPOCH_STRIDE else "epoch"


def _is_wildcard(group: list[Item], slot: int, position: list[int]) -> bool:
    """Whether a number may differ within one stream. If not, it tells streams apart."""
    number = group[0].name.numbers[slot]
    if number.kind == "rank":
        return True
    if not position or number.kind in ("identity", "step", "epoch"):
        return False
    texts = [i.name.text[i.name.numbers[slot].start : i.name.numbers[slot].end] for i in group]
    places = [tuple(item.name.numbers[each].value for each in position) for item in group]
    repeats = 2 * len(set(texts)) <= len(texts)
    all_differ = len(set(texts)) == len(texts) > 2
    collides = len(set(places)) < len(places)
    follows = slot > position[0]
    if number.kind == "score":
        is_measured = follows or "_" in number.label or group[0].name.text[number.start - 1] == "="
        return not (repeats and (collides or not is_measured))
    if number.kind == "decimal":
        if follows:
            return not collides or all_differ
        return all_differ and all(len(set(text) - set("0.e-")) > 1 for text in texts)
    if number.kind == "tag":
        return follows and all_differ
    # A clock or a second counter goes up with the position. A date before it may be the run's.
    pairs = sorted(zip(places, (item.name.numbers[slot].value for item in group), strict=True))
    keeps_pace = all_differ and not collides and all(a[1] < b[1] for a, b in pairwise(pairs))
    ticks = number.kind == "time" and is_progression([place[-1] for place in places])
    return keeps_pace and (follows or ticks)
