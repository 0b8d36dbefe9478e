"""From a listing and its files' outlines to the saves that trainers wrote."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ckptd.discovery import words as table
from ckptd.discovery.doubts import doubt
from ckptd.discovery.grouping import Group, Strand, groups_of, tied
from ckptd.discovery.items import Item, counter, items_in
from ckptd.discovery.names import Name, parse
from ckptd.discovery.scan import MTIME, Listing
from ckptd.discovery.streams import Position, streams_of
from ckptd.discovery.wholeness import Draft, judge, members_of
from ckptd.findings import Outline
from ckptd.paths import basename
from ckptd.records import Save

_SECONDARY = table.BEST | table.AVERAGED | table.NOT_WEIGHTS


def discover(
    listing: Listing,
    outlines: Mapping[str, Outline],
    patterns: Sequence[str] = (),
    remembered: Iterable[str] = (),
) -> list[Save]:
    """`remembered` are the anchors of saves that have left, whose names still show the pattern."""
    items = list(items_in(listing, outlines, patterns))
    left = sorted(set(remembered) - {item.path for item in items})
    items += [Item(path, parse(basename(path)), remembered=True) for path in left]
    groups = groups_of(streams_of(items, patterns))

    ties: dict[tuple[Strand, Position], list[str]] = defaultdict(list)
    partners: dict[Strand, set[Strand]] = defaultdict(set)
    for one, other, position in tied(groups):
        partners[one].add(other)
        partners[other].add(one)
        ties[one, position].append(other.stream.items[position][0].path)
        ties[other, position].append(one.stream.items[position][0].path)
    return [save for group in groups for save in _saves(group, ties, [*partners[group[0]]])]


def scores_in(name: Name) -> dict[str, float]:
    return {number.label: number.value for number in name.numbers if number.kind == "score"}


def _drafts(group: Group) -> list[Draft]:
    drafts: dict[Position, Draft] = {}
    for strand in group:
        for position, items in strand.stream.items.items():
            # Notes and settings at a position with no checkpoint are left alone.
            if position not in drafts and strand is not group[0] and not _can_begin(strand):
                continue
            draft = drafts.setdefault(position, Draft(position, [], []))
            draft.items += items
            draft.members += [m for i in items for m in members_of(i, strand.stream.template)]
    return [drafts[position] for position in sorted(drafts) if drafts[position].members]


def _can_begin(strand: Strand) -> bool:
    return strand.leads or strand.has_optimizer


def _by_network(drafts: list[Draft]) -> dict[str, list[Draft]]:
    """Split by the main network's keys. A broken save goes with the whole one before it."""

    def network(draft: Draft) -> str:
        return next(file.outline.keys for file in draft.files if file.outline.weights)

    in_time = sorted(drafts, key=lambda draft: (draft.mtime or float("inf"), draft.position))
    current = next((network(draft) for draft in in_time if not draft.fault), "")
    series = defaultdict(list)
    for draft in in_time:
        current = current if draft.fault else network(draft)
        series[current].append(draft)
    return {key: sorted(found, key=lambda draft: draft.position) for key, found in series.items()}


def _saves(
    group: Group, ties: Mapping[tuple[Strand, Position], list[str]], partners: list[Strand]
) -> Iterator[Save]:
    leader, stream = group[0], group[0].stream
    recognised = leader.has_optimizer or any(item.has_network for item in leader.items)
    secondary = not recognised or bool(leader.words & _SECONDARY)
    all_drafts = _drafts(group)
    judge(all_drafts)
    for network, drafts in _by_network(all_drafts).items():
        whole = [draft for draft in drafts if not draft.fault]
        doubted = doubt(leader, whole, partners)
        steps = [counter(draft.files, "step") for draft in whole]
        step_is_stuck = len(steps) > 1 and len(set(steps)) == 1
        for draft in drafts:
            named = dict(zip(stream.fields, map(int, draft.position), strict=True))
            files = draft.files
            main = [file for file in files if file.outline.weights or file.outline.optimizer]
            metrics = scores_in(draft.items[0].name)
            for file in reversed(files):
                metrics |= file.outline.metrics
            yield Save(
                run=stream.directory,
                series=stream.template,
                network=network,
                anchors=tuple(item.path for item in draft.items),
                files={file.path: file.stamp for file in files},
                original=_original(draft, stream.directory),
                mtime=max(file.stamp[MTIME] for file in main or files) / 1e9,
                essential=tuple(file.path for file in main) if len(files) > 1 else (),
                position=draft.position,
                step=named.get("step", None if step_is_stuck else counter(files, "step")),
                epoch=named.get("epoch", counter(files, "epoch")),
                metrics=metrics,
                pointers=tuple(p for file in files for p in file.outline.pointers if p[0]),
                digest=files[0].outline.digest if len(files) == 1 else None,
                fault=draft.fault,
                hold=doubted or draft.hold,
                ties=tuple(ties.get((leader, draft.position), ())),
                secondary=secondary,
            )


def _original(draft: Draft, directory: str) -> str:
    """What the trainer resumes from: a directory that loads as a whole, else the main file."""
    names = [item.name.text for item in draft.items]
    loads_whole = not draft.position and any(
        name in table.BUNDLE_FILES or name == table.DISTRIBUTED_METADATA or ".index." in name
        for name in names
    )
    return directory if loads_whole else draft.items[0].path
