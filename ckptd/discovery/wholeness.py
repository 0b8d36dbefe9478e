"""Whether each save is whole: by its own files, the saves before it, and the trainer."""

from collections.abc import Mapping, Sequence
from math import inf

from ckptd.discovery import cover
from ckptd.discovery.damage import damage
from ckptd.discovery.drafts import Draft
from ckptd.discovery.scan import EXCLUDED, ONE_SAVE, SIZE, Stamp
from ckptd.discovery.streams import Stream
from ckptd.discovery.trackers import Statements
from ckptd.records import Save

# This many saves in a row that hold the same are the trainer's new habit, not crashes.
_NEW_HABIT = 5
_SLOWEST_SAVE = 20e6  # Bytes a second.


class Past:
    """What is remembered of saves that were whole, which may since have been pruned or replaced.

    `held_data` has the paths that were not empty, and `departed` has what each series' last save
    to leave held.
    """

    def __init__(self, known: Sequence[Save], left: set[str]) -> None:
        whole = sorted((save for save in known if not save.fault), key=lambda save: save.mtime)
        self._accepted = {_sizes(save.files) for save in whole}
        self.held_data = {path for sizes in self._accepted for path, size in sizes if size}
        self.departed = {(s.run, s.series): s.holds for s in whole if left.issuperset(s.anchors)}

    def accepted(self, draft: Draft) -> bool:
        """Whether it was whole before. It stays so when the saves that it was judged by leave."""
        return _sizes(draft.stamps) in self._accepted


def _sizes(files: Mapping[str, Stamp]) -> frozenset[tuple[str, int]]:
    return frozenset((path, stamp[SIZE]) for path, stamp in files.items())


def judge(drafts: Sequence[Draft], stream: Stream, past: Past, statements: Statements) -> None:
    """Set each draft's additions, holdings, fault and doubt."""
    departed = past.departed.get((stream.directory, stream.template))
    _find_additions(drafts)
    whole: list[Draft] = []
    lacking: list[Draft] = []
    for draft in sorted(drafts, key=lambda each: (each.mtime, each.position)):
        if marker := next(statements.markers_of(draft), None):
            draft.fault = "incomplete", f"{marker} marks it as unfinished"
        else:
            draft.fault = damage(draft, _held_data(draft, whole[-1:], past))
        if draft.fault:
            continue
        draft.holds = cover.holdings(draft)
        lack = None if past.accepted(draft) else cover.lack(draft, whole[-2:], departed)
        draft.fault = lack and ("incomplete", lack.cause)
        alike = [each for each in lacking if _habit(each) == _habit(draft)]
        lacking = [*alike, draft] if lack else [draft]
        if not lack or len(lacking) >= (2 if lack.weak else _NEW_HABIT):
            for each in lacking:
                each.fault = None
            whole += lacking
            lacking = []
    for draft, cause in statements.untracked(whole):
        if not past.accepted(draft):
            draft.fault = "incomplete", cause
    _doubt_what_was_added([draft for draft in whole if not draft.fault])


def _habit(draft: Draft) -> tuple[set[str], int]:
    return draft.networks, len(draft.own)


def _held_data(draft: Draft, before: list[Draft], past: Past) -> set[str]:
    """The kinds and paths that were not empty before. Some ranks' files may be empty every time."""
    empty = [member for member in draft.members if not member.file.stamp[SIZE]]
    earlier = [member for each in before for member in each.members] if empty else []
    kinds = {m.kind for m in earlier} - {m.kind for m in earlier if not m.file.stamp[SIZE]}
    return kinds | past.held_data.intersection(member.file.path for member in empty)


def _find_additions(drafts: Sequence[Draft]) -> None:
    """A late member is an addition, unless some save had one of its kind in good time."""
    late = [(draft, _late_kinds(draft)) for draft in drafts]
    habitual = {m.kind for draft, kinds in late for m in draft.members if m.kind not in kinds}
    for draft, kinds in late:
        draft.additions = frozenset(kinds - habitual)


def _late_kinds(draft: Draft) -> set[str]:
    """Members written so long after a numbered save's first tensors that it had surely ended."""
    if len(draft.members) == 1 or not draft.position:
        return set()
    tensors = (file for file in draft.files if file.outline.weights or file.outline.optimizer)
    start = min((file.mtime for file in tensors), default=inf)
    end = start + ONE_SAVE + sum(file.stamp[SIZE] for file in draft.files) / _SLOWEST_SAVE
    return {m.kind for m in draft.members if m.file.mtime > end and not m.file.outline.optimizer}


def _doubt_what_was_added(whole: list[Draft]) -> None:
    """Keep each directory in which someone other than the trainer may have put something."""
    networks = {keys for draft in whole[-2:] for keys in draft.networks}

    def kinds(draft: Draft) -> set[str]:
        return {kind for item in draft.items for kind in item.others} | {
            cover.plain_kind(m.kind)
            for m in draft.members
            if not m.file.outline.optimizer and m.file.outline.keys not in networks
        }

    usual = set().union(*map(kinds, whole[-2:]))
    for draft in (draft for draft in whole if draft.items[0].is_directory):
        own = kinds(draft)
        if draft.additions:
            draft.doubt = f"{min(draft.additions)} was added to it later"
        elif EXCLUDED in own:
            draft.doubt = f"holds {EXCLUDED}"
        elif own - usual:
            draft.doubt = f"holds {min(own - usual)}, which the newest saves do not"
