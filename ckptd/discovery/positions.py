"""Whether the numbers in a row of names are positions. What the saves hold decides.

A sweep is named just like a series: `warmup_steps_500/`, `checkpoint_2.pt`. Each save is compared
with the next, and the pairs vote.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from ckptd.discovery import words as table
from ckptd.discovery.counters import advances_with, could_be_epochs, counts_like
from ckptd.discovery.drafts import Draft
from ckptd.discovery.ignored import LOGS
from ckptd.discovery.items import File, Item
from ckptd.discovery.names import Kind, Name, parse
from ckptd.discovery.scan import BURST, SIZE
from ckptd.filesystem.paths import basename

# What a running job keeps in its own directory, and a save does not write.
_SIGNS_OF_A_RUN = frozenset({LOGS, "*.log", "*.out", "*.err", "*.wandb", ".hydra"})
_WRITTEN_BY_A_SAVE = table.FINISHED | table.MARKER | table.ONLY_RESULT
_FIELDS = ("epoch", "step")
_ONE_RUN = "one run"
_UNEVEN = 2
# A run that is worth keeping has taken more steps than this.
_FEWEST_UPDATES = 10
# The counters of fewer saves than this may rise by chance.
_ENOUGH_SAVES = 5


def has_logs(directory: Item) -> bool:
    return not directory.others.isdisjoint(_SIGNS_OF_A_RUN)


def why_separate_runs(saves: Iterable[Draft]) -> str | None:
    """What shows that these are the results of several runs, and not one run's saves."""
    row = _row(saves)
    if len(row) < 2:
        return None
    if 2 * sum(has_logs(save.items[0]) for save in row) > len(row) or _have_logs_by_content(row):
        return "each has its own logs"
    if len({save.counts for save in row}) == 1 and any(row[0].counts):
        row = [row[0], row[-1]]  # Neighbours could share an epoch where these two cannot.
    pairs = list(pairwise(row))
    rates = [_rates(*pair) for pair in pairs]
    # A counter keeps its rate after the names start again, where it is no longer in proportion.
    steady = {one for one, other in pairwise(rates) if one == other}
    steady |= {rate for rate, pair in zip(rates, pairs, strict=True) if _moves_along(*pair)}
    votes = Counter(
        _vote(a, b, rate in steady, len(row) == 2)
        for rate, (a, b) in zip(rates, pairs, strict=True)
    )
    for_one_run = votes.pop(_ONE_RUN, 0)
    del votes[None]
    return votes.most_common(1)[0][0] if votes and votes.total() >= for_one_run else None


def may_rise_by_chance(saves: Iterable[Draft], departed: int) -> bool:
    """Whether there are too few saves to tell a series from runs that stopped later and later.

    `departed` is the number of the series' saves that have been pruned or deleted.
    """
    row = _row(saves)
    pairs = [pair for pair in pairwise(row) if _counted(*pair)]
    if not pairs or len(row) + departed >= _ENOUGH_SAVES:
        return False
    numbers = [save.position[-1] for save in row]
    if any(counts_like(numbers, counts) for counts in zip(*(s.counts for s in row), strict=True)):
        return False
    if (departed or _labels(row[0])) and all(_moves_along(*pair) for pair in pairs):
        return False
    return all(_rates(*one) != _rates(*other) for one, other in pairwise(pairs))


def _row(saves: Iterable[Draft]) -> list[Draft]:
    return sorted({save.position: save for save in saves}.values(), key=lambda s: s.position)


def _labels(save: Draft) -> set[Kind]:
    """The counters that its name says it has."""
    return {number.kind for number in save.items[0].name.numbers}.intersection(_FIELDS)


def _updates(save: Draft) -> int:
    return max((file.outline.updates or 0 for file in save.files), default=0)


def _have_logs_by_content(row: list[Draft]) -> bool:
    """Whether most hold text that reads like a log, where no counter and no config says more."""
    logs = [[file for file in save.files if _may_be_a_log(file)] for save in row]
    if 2 * sum(map(bool, logs)) <= len(row) or _updates(row[0]) < _updates(row[-1]):
        return False
    if any(any(save.counts) or any(file.outline.config for file in save.files) for save in row):
        return False
    if not row[0].items[0].is_directory and "epoch" in _labels(row[0]):
        return False  # A list beside each epoch's file is that epoch's losses.
    # A trainer may put its history so far into each save.
    sizes = [sum(f.stamp[SIZE] for f in found if f.path.endswith(".json")) for found in logs]
    pairs = zip(pairwise(row), pairwise(sizes), strict=True)
    return not all(size[0] < size[1] and _keeps_up(*saves, *size) for saves, size in pairs)


def _may_be_a_log(file: File) -> bool:
    return file.outline.is_log and not parse(basename(file.path)).has(_WRITTEN_BY_A_SAVE)


def _rates(a: Draft, b: Draft) -> tuple[float, ...]:
    span = b.position[-1] - a.position[-1]
    return tuple((y - x) / span for x, y in _counted(a, b).values() if span)


def _counted(a: Draft, b: Draft) -> dict[str, tuple[int, int]]:
    """The counters that both have. One that stays at 0 is a placeholder."""
    both = zip(_FIELDS, a.counts, b.counts, strict=True)
    return {field: (x, y) for field, x, y in both if x is not None and y is not None and x + y}


def _moves_along(a: Draft, b: Draft) -> bool:
    return any(
        advances_with(numbers, counts) or could_be_epochs(counts, numbers)
        for numbers in zip(a.position, b.position, strict=True)
        for counts in _counted(a, b).values()
    )


def _vote(a: Draft, b: Draft, is_steady: bool, is_only_pair: bool) -> str | None:
    """`_ONE_RUN`, or a reason to take the two for separate runs, or None for no evidence."""
    if shared := _settings_named(a) & _settings_named(b):
        return f"the number is the setting {min(shared)}"
    setting, label = _setting_words(a.items[0].name, a.position[-1])
    if setting and label.endswith("s"):
        return f"{setting} {label} is a setting"

    counted = _counted(a, b)
    inside = [tuple(pair[side] for pair in counted.values()) for side in (0, 1)]
    rises = inside[0] < inside[1]
    if (rises and is_steady) or _moves_along(a, b):
        return _ONE_RUN
    if counted and inside[0] == inside[1]:
        field, (count, _) = counted.popitem()
        return f"they hold the same {field}, {count}"
    if counted and not (rises and _rise_is_enough(a, b, is_only_pair)):
        return "the counters inside do not follow the names"
    if setting:
        return f"{setting} {label} is a setting"
    configs = [{file.outline.config for file in save.files} - {""} for save in (a, b)]
    # A save that is still being written has only some of its configs.
    if configs[0] - configs[1] and configs[1] - configs[0]:
        return "their configs differ"
    return None if counted else _vote_by_updates(a, b)


def _vote_by_updates(a: Draft, b: Draft) -> str | None:
    """For a bare number and no counter. Adam counts its steps, though the trainer saves none."""
    first, second = _updates(a), _updates(b)
    if _labels(a) or min(first, second) < _FEWEST_UPDATES:
        return None
    if second <= first:
        return "their optimizers' step counts do not rise"
    return _ONE_RUN if _keeps_up(a, b, first, second) else None


def _rise_is_enough(a: Draft, b: Draft, is_only_pair: bool) -> bool:
    """An uneven rise may be chance, as when runs stop early at epochs 38, 41 and 45."""
    counted = _counted(a, b)
    if labelled := _labels(a):
        return labelled.isdisjoint(counted)  # Else the name claims to be that very counter.
    return not is_only_pair and any(_keeps_up(a, b, *counts) for counts in counted.values())


def _keeps_up(a: Draft, b: Draft, first: int, second: int) -> bool:
    """Whether a counter rises by something like the share that the name's number does."""
    share = (b.position[-1] - a.position[-1]) / (b.position[-1] + 1)
    return _UNEVEN * (second - first) >= share * second


def _settings_named(save: Draft) -> set[str]:
    inside = (setting for file in save.files for setting in file.outline.settings)
    return {key for key, value in (*inside, *save.items[0].settings) if value == save.position[-1]}


def _setting_words(name: Name, value: float) -> tuple[str, str]:
    """The two words before the number, if they read like `max_steps`."""
    for number in name.numbers if name.has(table.SETTING) else ():
        if number.value == value and number.kind in _FIELDS:
            before = parse(name.text[: number.start]).words[-2:]
            if len(before) == 2 and before[0] in table.SETTING:
                return before[0], before[1]
    return "", ""


def counters_overrule(saves: Sequence[Draft]) -> bool:
    """Whether the counters inside give another order than the names, and the times allow it.

    That is so where a resumed trainer numbers its files from 1 again, or reuses a few names.
    """
    if len({tuple(count is None for count in save.counts) for save in saves}) != 1:
        return False
    if len({save.counts[1] or save.counts[0] for save in saves}) < len(saves):
        return False
    pairs = list(pairwise(sorted(saves, key=lambda save: [n or 0 for n in save.counts])))
    return any(b.position < a.position for a, b in pairs) and all(
        b.mtime > a.mtime - BURST and (b.counts[1] or 0) >= (a.counts[1] or 0) for a, b in pairs
    )
