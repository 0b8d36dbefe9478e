"""What a save holds, and what it lacks of the saves before it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from ckptd.discovery import words as table
from ckptd.discovery.damage import stated_ranks
from ckptd.discovery.drafts import Draft, Member
from ckptd.discovery.items import File
from ckptd.discovery.names import parse
from ckptd.filesystem.paths import basename
from ckptd.findings import SAMPLED_NAMES, Amount
from ckptd.normalize.words import RANK_PREFIX, SHARD_NAME

OPTIMIZER = "optimizer state"
_USED_OPTIMIZER = "an optimizer that has taken steps"
ALL_OF_AN_OPTIMIZER = frozenset({OPTIMIZER, _USED_OPTIMIZER})
_WEIGHTS = "weights"
_INDEX = "an index of shards"


class Lack(NamedTuple):
    """What a save is missing. It is `weak` if only one save ever had that, perhaps as an extra."""

    cause: str
    weak: bool = False


def holdings(draft: Draft) -> dict[str, int]:
    """Weights and optimizers by content and other files by name, each with its count of files.

    Files that say how many of them there are count as one, since a job may change its size.
    """
    stated = {file.path for files, _ in stated_ranks(draft) for file in files}
    units = defaultdict(set)
    for member in draft.members:
        file = member.file
        shard = SHARD_NAME.fullmatch(file.path)
        is_counted = (file.outline.weights or file.outline.optimizer) and file.path not in stated
        unit = (shard[1] if shard else file.path) if is_counted else plain_kind(member.kind)
        for name in _held_by(member, draft):
            units[name].add(unit)
    others = {kind: 1 for item in draft.items for kind in item.others}
    # By powers of two, since some networks grow and shrink a little as they train.
    size = {"elements": amount.elements.bit_length()} if (amount := amount_in(draft.own)) else {}
    used = {_USED_OPTIMIZER: 1} if any(file.outline.updates for file in draft.files) else {}
    return others | size | used | {name: len(found) for name, found in units.items()}


def _held_by(member: Member, draft: Draft) -> list[str]:
    outline = member.file.outline
    held = [OPTIMIZER] if outline.optimizer else []
    if draft.has_weights(member.file):
        held += [_weights_named(member.kind), *outline.parts]
    return held or [_INDEX if member.kind.endswith(".index.json") else plain_kind(member.kind)]


@lru_cache(maxsize=256)
def _weights_named(kind: str) -> str:
    words = {word for name in kind.split("/") for word in parse(name).words}
    return " ".join([*sorted(words & (table.NETWORK_ROLE | table.AVERAGED)), _WEIGHTS])


def plain_kind(kind: str) -> str:
    """One rank writes `rng_state.pth`, where several write `rng_state_0.pth` and so on."""
    return re.sub(r"[-_]\*(?=\.\w+\Z)", "", kind) if "*" in kind else kind


def lack(draft: Draft, before: Sequence[Draft], departed: Mapping[str, int] | None) -> Lack | None:
    """`before` are the last two whole saves, and `departed` is what the last to leave held."""
    if not before:
        return None
    comparable = [each for each in before if _is_alike(draft, each)]
    standards: list[Mapping[str, int]] = [each.holds for each in comparable]
    if len(comparable) == 1 and departed:
        standards.append(departed)
    found = _missing_members(draft, comparable[-1], standards) if comparable else None
    return found or _lost_weights(draft, before[-1])


def _is_alike(one: Draft, other: Draft) -> bool:
    """Whether both hold the same network, even if it is divided into other files."""
    if one.networks & other.networks:
        return True
    mine, theirs = amount_in(one.own), amount_in(other.own)
    return mine is not None and mine == theirs


def _missing_members(
    draft: Draft, last: Draft, standards: Sequence[Mapping[str, int]]
) -> Lack | None:
    """What this save lacks of all that the `standards` held, if a whole file is missing with it.

    A file that only holds less, such as a last one without its optimizer, is whole.
    """
    usual = {name: min(each.get(name, 0) for each in standards) for name in last.holds}
    short = {name for name, count in usual.items() if draft.holds.get(name, 0) < count}
    if not any(SHARD_NAME.fullmatch(file.path) for file in draft.files if short):
        short.discard(_INDEX)
    if 0 < _elements_across_ranks(last) <= _elements_across_ranks(draft):
        # The job has fewer ranks now, and each holds more.
        divided = (member for member in last.members if RANK_PREFIX.search(member.file.path))
        short -= {name for member in divided for name in _held_by(member, last)}
    if not short:
        return None

    def sort_of(member: Member, of: Draft) -> tuple[str, bool, bool]:
        # Every file may be without its optimizer, but not only some of them.
        has_optimizer = member.file.outline.optimizer and draft.has_optimizer
        return member.kind, of.has_weights(member.file), has_optimizer

    def counted(of: Draft) -> Counter[tuple[str, bool, bool]]:
        """A file with an optimizer also stands in for one of its name without."""
        sorts = (sort_of(member, of) for member in of.members)
        return Counter(each for sort in sorts for each in {sort, (sort[0], sort[1], False)})

    have, had = counted(draft), counted(last)
    is_lone = len(standards) == 1
    absent = {kind for item in last.items for kind in item.others if _marks_the_end(kind)} & short
    missing = []
    for member in (member for member in last.members if member.kind not in last.additions):
        key = sort_of(member, last)
        if have[key] >= had[key] or short.isdisjoint(_held_by(member, last)):
            continue
        if have[key]:
            name = _spelled(member.kind, draft)
            return Lack(f"it has {have[key]} of the {had[key]} files {name} that the last save has")
        if _is_needed(member, is_lone):
            missing.append(member)
    if absent or not _ended_without_state(draft, [member.file for member in missing]):
        absent |= {_spelled(member.kind, draft) for member in missing}
    return Lack(f"it lacks {', '.join(sorted(absent))}", weak=is_lone) if absent else None


def _ended_without_state(draft: Draft, missing: list[File]) -> bool:
    """Whether the trainer left out its optimizer and still marked the save as done.

    Its other files prove nothing, since a copy brings them in any order.
    """
    if draft.has_optimizer or not any(file.outline.optimizer for file in missing):
        return False
    if any(file.outline.weights == "network" for file in missing):
        return False
    return any(_marks_the_end(kind) for item in draft.items for kind in item.others)


def _elements_across_ranks(draft: Draft) -> int:
    amounts = (file.outline.amount for file in draft.files if RANK_PREFIX.search(file.path))
    return sum(amount.elements for amount in amounts if amount)


def _marks_the_end(name: str) -> bool:
    return name.lstrip(".").lower() in table.FINISHED


def _is_needed(member: Member, is_lone: bool) -> bool:
    """With only one save to go by, a member is needed if training plainly depends on it."""
    outline, name = member.file.outline, parse(basename(member.kind))
    if not is_lone:
        return bool(outline.weights) or not name.has(table.RESULT)
    if outline.weights or outline.optimizer:
        return outline.optimizer or _weights_named(member.kind).split()[0] in table.NETWORK_ROLE
    is_marker = name.has(table.FINISHED) or _marks_the_end(name.suffix)
    return is_marker or name.has(table.RESUMING) or member.kind.endswith(".index.json")


def _spelled(kind: str, draft: Draft) -> str:
    return re.sub(r"\{\w+\}", f"{draft.position[-1]:.0f}" if draft.position else "", kind)


def _lost_weights(draft: Draft, last: Draft) -> Lack | None:
    if draft.position <= last.position:
        return None  # A new experiment may have a smaller network.
    kinds = {member.kind for member in draft.members}
    counterparts = [m.file for m in last.members if m.kind in kinds and m.file.outline.weights]
    files = [file for file in draft.own if file.outline.weights]
    now, before = amount_in(files), amount_in(counterparts or last.own)
    if not now or not before:
        return None
    # A narrower network is healthy, but one rank's flat share of it is not.
    is_flattened = now.matrices < before.matrices and 2 * now.elements <= before.elements
    if is_flattened and draft.networks == last.networks and len(files) == len(counterparts) == 1:
        return Lack(f"its weights have {now.elements} elements, down from {before.elements}")
    return Lack(cause) if (cause := lost_tensors(now, before)) else None


def lost_tensors(now: Amount, before: Amount) -> str | None:
    """Whether only a small part of the same network is left, as opposed to another network."""
    if 2 * now.tensors >= before.tensors:
        return None
    is_sampled = len(before.names) == SAMPLED_NAMES
    names = {name for name in now.names if not is_sampled or name <= before.names[-1]}
    if not names.issubset(before.names) or not names:
        return None
    return f"it has only {now.tensors} of the {before.tensors} tensors of the save before"


def amount_in(files: Iterable[File]) -> Amount | None:
    """The weights of several files together. Those with the same keys count once."""
    by_keys = {file.outline.keys: file.outline.amount for file in files}
    amounts = list(filter(None, by_keys.values()))
    if len(amounts) < 2:
        return amounts[0] if amounts else None
    return Amount(
        tensors=sum(each.tensors for each in amounts),
        elements=sum(each.elements for each in amounts),
        matrices=sum(each.matrices for each in amounts),
        names=tuple(sorted({name for each in amounts for name in each.names})[:SAMPLED_NAMES]),
    )
