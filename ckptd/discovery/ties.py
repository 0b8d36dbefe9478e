"""Saves of two series that may be one save, so that neither goes without the other."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

from msgspec.structs import replace

from ckptd.discovery.grouping import Group, Strand
from ckptd.discovery.scan import ONE_SAVE
from ckptd.discovery.streams import Position
from ckptd.records import Save


def tied(groups: list[Group]) -> Iterator[tuple[Strand, Strand, Position]]:
    at = defaultdict(list)
    for leader in (group[0] for group in groups if group[0].stream.fields):
        for position in leader.stream.items:
            at[leader.family, leader.subject[1], position].append((leader.mtime(position), leader))
    go_together = cache(_go_together)
    for (*_, position), saved in at.items():
        saved.sort(key=lambda pair: pair[0])
        for index, (time, one) in enumerate(saved, 1):
            end = bisect_right(saved, time + ONE_SAVE, key=lambda pair: pair[0])
            yield from ((one, b, position) for _, b in saved[index:end] if go_together(one, b))


def _go_together(one: Strand, other: Strand) -> bool:
    """Whether they are named alike, or are different networks that are always saved together."""
    if one.subject == other.subject:
        return True
    if not one.networks.isdisjoint(other.networks):
        return False
    return len(one.stream.items.keys() ^ other.stream.items.keys()) <= 1 or _interleaved(one, other)


def _interleaved(one: Strand, other: Strand) -> bool:
    """Whether each shared position's two files are closer in time than any two of one series."""
    apart = max(abs(one.mtime(p) - other.mtime(p)) for p in one.shared(other))
    times = [sorted(map(strand.mtime, strand.stream.items)) for strand in (one, other)]
    return all(later - earlier > apart for each in times for earlier, later in pairwise(each))


def still_tied(saves: list[Save], known: Sequence[Save]) -> list[Save]:
    """What was once one save stays together, though a new file makes the names read otherwise."""
    present = {anchor for save in saves for anchor in save.anchors}
    fellows: dict[str, set[str]] = defaultdict(set)
    for save in (save for save in known if len(save.anchors) > 1 or save.ties):
        together = present.intersection((*save.anchors, *save.ties))
        for anchor in together:
            fellows[anchor] |= together

    def with_fellows(save: Save) -> Save:
        others = {other for anchor in save.anchors for other in fellows.get(anchor, ())}
        ties = tuple(sorted(others.union(save.ties).difference(save.anchors)))
        return save if ties == save.ties else replace(save, ties=ties)

    return list(map(with_fellows, saves)) if fellows else saves
