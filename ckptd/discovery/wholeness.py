"""Whether a save has all of its members, judged against the saves before it."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from ckptd.discovery import words as table
from ckptd.discovery.grouping import ONE_SAVE
from ckptd.discovery.items import BROKEN, File, Item
from ckptd.discovery.names import parse
from ckptd.discovery.scan import EXCLUDED, MTIME
from ckptd.discovery.streams import Position
from ckptd.paths import basename, relative

# This many saves in a row with the same members are the trainer's new habit, not crashes.
_NEW_HABIT = 3
_SHARD = re.compile(r"(.*)-([0-9]+)-of-([0-9]+)(\.\w+)")


class Member(Struct, frozen=True, gc=False):
    kind: str  # Its name with positions and ranks masked, alike from save to save.
    file: File


class Draft(Struct, gc=False):
    """The items at one position, before they are judged."""

    position: Position
    items: list[Item]
    members: list[Member]
    fault: tuple[str, str] | None = None  # An outline's kind or "incomplete", and the cause.
    hold: str | None = None

    @property
    def files(self) -> list[File]:
        return [member.file for member in self.members]

    @property
    def mtime(self) -> float:
        return max(item.mtime for item in self.items)

    @property
    def networks(self) -> set[str]:
        return {member.file.outline.keys for member in self.members if member.file.outline.weights}


def members_of(item: Item, template: str) -> list[Member]:
    if not item.is_directory:
        return [Member(template, file) for file in item.files]
    return [Member(re.sub(r"[0-9]+", "*", relative(f.path, item.path)), f) for f in item.files]


def judge(drafts: Sequence[Draft]) -> None:
    """Set each draft's fault and hold."""
    whole: list[Draft] = []
    lacking: list[Draft] = []
    for draft in sorted(drafts, key=lambda each: (each.mtime, each.position)):
        draft.fault = _damage(draft)
        if draft.fault:
            continue
        draft.fault = _lack(draft, whole[-2:])
        if not draft.fault:
            whole.append(draft)
            lacking = []
            continue
        lacking = [d for d in lacking if _required(d) == _required(draft)] + [draft]
        if len(lacking) == _NEW_HABIT:
            for each in lacking:
                each.fault = None
            whole, lacking = whole + lacking, []
    if any(len(draft.members) > 1 or draft.items[0].is_directory for draft in whole):
        _hold_what_newer_saves_lack(whole)


def _damage(draft: Draft) -> tuple[str, str] | None:
    several = len(draft.members) > 1 or draft.items[0].is_directory
    for file in draft.files:
        outline = file.outline
        named = parse(basename(file.path)).suffix in table.CHECKPOINT_SUFFIXES if several else True
        # An empty marker such as `_SUCCESS` is not a cut-off member.
        matters = named or file.path.endswith((".bin", ".json")) or not draft.items[0].is_directory
        prefix = f"{basename(file.path)}: " if several else ""
        if outline.kind in BROKEN and matters:
            return outline.kind, f"{prefix}{outline.problem}"
        if named and (outline.kind == "foreign" or (outline.kind == "text" and not several)):
            return "unsupported", f"{prefix}{outline.problem or 'it is not a checkpoint file'}"
    if not draft.networks:
        return "incomplete", "it has no weights"
    shards = Counter((m[1], m[3]) for f in draft.files if (m := _SHARD.fullmatch(f.path)))
    for (stem, total), count in shards.items():
        if count < int(total):
            return "incomplete", f"{basename(stem)} has {count} of {int(total)} shards"
    return None


def _required(draft: Draft) -> set[str]:
    """The members that the trainer wrote with the weights, as opposed to later additions."""
    if len(draft.members) == 1:
        return {draft.members[0].kind}
    saved = max(file.stamp[MTIME] for file in draft.files if file.outline.weights)
    return {
        member.kind
        for member in draft.members
        if member.file.outline.weights
        or member.file.outline.optimizer
        or (
            member.file.stamp[MTIME] - saved <= ONE_SAVE * 1e9
            and not parse(basename(member.kind)).has(table.RESULT)
        )
    }


def _lack(draft: Draft, before: list[Draft]) -> tuple[str, str] | None:
    comparable = [each for each in before if each.networks & draft.networks]
    if not comparable:
        return None
    shared = set.intersection(*map(_required, comparable))
    if missing := shared - {member.kind for member in draft.members}:
        number = f"{draft.position[-1]:.0f}" if draft.position else ""
        names = (re.sub(r"\{\w+\}", number, kind) for kind in sorted(missing))
        return "incomplete", f"it lacks {', '.join(names)}"
    if all(draft.networks < each.networks for each in comparable):
        return "incomplete", "it lacks some of the weights that earlier saves have"
    return None


def _hold_what_newer_saves_lack(whole: list[Draft]) -> None:
    """Keep the newest save that has each kind of member, and directories that gained files."""

    def kinds(draft: Draft) -> set[str]:
        return {m.kind for m in draft.members} | {k for item in draft.items for k in item.others}

    usual = set().union(*map(kinds, whole[-2:]))
    in_newer: set[str] = set()
    for draft in reversed(whole):
        own = kinds(draft)
        if EXCLUDED in own:
            draft.hold = f"holds {EXCLUDED}"
        elif draft.items[0].is_directory and own - usual:
            draft.hold = f"holds {min(own - usual)}, which the newest saves do not"
        elif in_newer and own - in_newer:
            draft.hold = f"newest with {min(own - in_newer)}"
        in_newer |= own
    if len(whole) > 1 and len(whole[-1].members) < len(whole[-2].members):
        whole[-2].hold = whole[-2].hold or "has more files than the newest save"
