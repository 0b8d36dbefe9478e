"""From a listing and its files' outlines to the saves that trainers wrote."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ckptd.discovery import words as table
from ckptd.discovery.cover import amount_in
from ckptd.discovery.directories import items_in
from ckptd.discovery.doubts import doubt, numbering
from ckptd.discovery.drafts import Draft, members_of
from ckptd.discovery.grouping import Group, Strand, groups_of
from ckptd.discovery.items import Item
from ckptd.discovery.names import parse
from ckptd.discovery.pointers import stated_in
from ckptd.discovery.roles import fingerprint, role_of, with_first_written
from ckptd.discovery.scan import Listing
from ckptd.discovery.streams import Position, streams_of
from ckptd.discovery.ties import still_tied, tied
from ckptd.discovery.trackers import Statements
from ckptd.discovery.wholeness import Past, judge
from ckptd.filesystem.paths import basename
from ckptd.findings import Outline
from ckptd.records import Save


class _Series(NamedTuple):
    leader: Strand
    network: str
    drafts: list[Draft]
    doubt: str | None  # Another series that is saved with it can lift this one.
    sweep_doubt: str
    by_counter: bool


def discover(
    listing: Listing,
    outlines: Mapping[str, Outline],
    patterns: Sequence[str] = (),
    known: Sequence[Save] = (),
) -> list[Save]:
    """`known` are saves that were whole before. Those that have left still show the pattern."""
    remembered = (anchor for save in known for anchor in save.anchors)
    counted = {save.anchors[0] for save in known if save.by_counter and not save.doubt}
    statements = Statements(listing, outlines)
    items = [i for i in items_in(listing, outlines, patterns) if i.path not in statements.markers]
    left = sorted(set(remembered) - {item.path for item in items})
    items += [Item(path, parse(basename(path)), remembered=True) for path in left]
    groups = groups_of(streams_of(items, patterns))

    ties: dict[tuple[Strand, Position], list[str]] = defaultdict(list)
    namesakes: dict[Strand, set[Strand]] = defaultdict(set)
    for *pair, position in tied(groups):
        for one, other in (pair, pair[::-1]):
            ties[one, position] += (item.path for item in other.stream.items[position])
            namesakes[one] |= {other} if one.subject == other.subject else set()

    past = Past(known, set(left))
    series = [each for group in groups for each in _series_of(group, past, statements, counted)]
    # One of several series that are saved together may have the evidence for all.
    certain = {each.leader for each in series if not each.doubt}
    series = [s._replace(doubt=None) if namesakes[s.leader] & certain else s for s in series]
    saves = [save for each in series for save in _saves(each, ties)]
    return still_tied(list(with_first_written(saves, known)), known)


def _scores_in_names(draft: Draft) -> dict[str, float]:
    """A metric named `val/loss` makes a directory of `epoch=3-val/loss=0.2.ckpt`."""
    item = draft.items[0]
    inner = (basename(file.path) for file in item.weights[:1] if item.is_directory)
    joined = [parse(f"{item.name.text}_{name}") for name in inner if parse(name).scores]
    return (joined[0] if joined else item.name).scores


def _drafts(group: Group) -> list[Draft]:
    drafts: dict[Position, list[Draft]] = defaultdict(list)
    for strand in group:
        is_log = strand.is_log_of(group[0])
        for position, items in strand.stream.items.items():
            # Ranks are one save, but one position saved twice with different scores is two.
            by_name = defaultdict(list)
            for item in (item for item in items if item.files):
                by_name[item.name.without_ranks if len(items) > 1 else ""].append(item)
            hosts = drafts[position].copy()
            for alike in by_name.values():
                if hosts:
                    draft = min(hosts, key=lambda host: abs(host.items[0].mtime - alike[0].mtime))
                elif strand is group[0] or strand.leads or strand.has_optimizer:
                    drafts[position].append(draft := Draft(position, [], []))
                else:
                    continue  # Notes and settings at a position with no checkpoint are left alone.
                draft.items += alike
                draft.logs |= {item.path for item in alike if is_log}
                draft.members += [m for i in alike for m in members_of(i, strand.stream)]
    return [draft for position in sorted(drafts) for draft in drafts[position]]


def _by_network(drafts: list[Draft]) -> dict[str, list[Draft]]:
    """Split by the main network's keys. A broken save goes with the whole one before it."""

    def network(draft: Draft) -> str:
        return next(file.outline.keys for file in draft.own if file.outline.weights)

    in_time = sorted(drafts, key=lambda draft: (draft.mtime, draft.position))
    current = next((network(draft) for draft in in_time if not draft.fault), "")
    series = defaultdict(list)
    for draft in in_time:
        current = current if draft.fault else network(draft)
        series[current].append(draft)
    return {key: sorted(found, key=lambda draft: draft.position) for key, found in series.items()}


def _series_of(
    group: Group, past: Past, statements: Statements, counted: set[str]
) -> Iterator[_Series]:
    judge(all_drafts := _drafts(group), group[0].stream, past, statements)
    for network, drafts in _by_network(all_drafts).items():
        whole = [draft for draft in drafts if not draft.fault]
        by_numbers = numbering(group[0], whole, counted)
        yield _Series(group[0], network, drafts, doubt(group[0], whole), *by_numbers)


def _saves(series: _Series, ties: Mapping[tuple[Strand, Position], list[str]]) -> Iterator[Save]:
    leader, stream = series.leader, series.leader.stream
    role = role_of(leader)
    steps = [draft.counts[1] for draft in series.drafts if not draft.fault]
    step_is_stuck = len(steps) > 1 and len(set(steps)) == 1 and not series.by_counter
    for draft in series.drafts:
        named = dict(zip(stream.fields, map(int, draft.position), strict=True))
        named = {} if series.by_counter and not draft.fault else named
        files, (epoch, step) = draft.files, draft.counts
        metrics = _scores_in_names(draft)
        for file in reversed(files):
            metrics |= file.outline.metrics
        yield Save(
            run=stream.directory,
            series=stream.template,
            network=series.network,
            anchors=tuple(item.path for item in draft.items if item.path not in draft.logs),
            files=draft.stamps,
            original=_original(draft, stream.directory),
            mtime=draft.mtime,
            essential=_essential(draft),
            position=draft.position,
            by_counter=series.by_counter,
            step=named.get("step", None if step_is_stuck else step),
            epoch=named.get("epoch", epoch),
            metrics=metrics,
            pointers=tuple(
                stated_in(files, 0 if epoch is None else named.get("epoch", epoch) - epoch)
            ),
            numbers={k: v for file in reversed(files) for k, v in file.outline.numbers.items()},
            digest=files[0].outline.digest if len(draft.stamps) == 1 else None,
            fingerprint=fingerprint(draft) if len(draft.stamps) > 1 else None,
            fault=draft.fault,
            doubt=series.sweep_doubt or series.doubt or draft.doubt,
            ties=tuple(sorted(ties.get((leader, draft.position), ()))),
            role=role,
            resumable=not draft.fault and draft.has_optimizer,
            holds=draft.holds,
            amount=None if draft.position else amount_in(draft.own),
            tuned=next((file.outline.tuned for file in files if file.outline.tuned), ""),
        )


def _essential(draft: Draft) -> tuple[str, ...]:
    if len(draft.members) == 1:
        return ()
    shards = (file for file in draft.files if file.path.endswith(table.DISTRIBUTED_SHARD))
    return tuple(file.path for file in (*draft.own, *shards))


def _original(draft: Draft, directory: str) -> str:
    """What the trainer resumes from: a directory that loads as a whole, else the main file."""
    names = [item.name.text for item in draft.items]
    loads_whole = not draft.position and any(
        name in table.BUNDLE_FILES or name.endswith(table.DISTRIBUTED_METADATA) or ".index." in name
        for name in names
    )
    return directory if loads_whole else draft.items[0].path
