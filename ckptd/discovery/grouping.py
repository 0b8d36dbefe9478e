"""Which streams make up the same saves: G with D, weights with their optimizer and state files."""

import re
from collections import defaultdict

from ckptd.discovery import words as table
from ckptd.discovery.drafts import numbers_a_rank
from ckptd.discovery.items import BROKEN, Item
from ckptd.discovery.names import Name, parse
from ckptd.discovery.scan import ONE_SAVE, SIZE
from ckptd.discovery.scopes import family, is_labelled
from ckptd.discovery.streams import Position, Stream
from ckptd.filesystem.paths import basename, relative

_PART_WORDS = table.PART | table.RANK | table.STEP | table.EPOCH
_STATE_WORDS = table.TRAINING_STATE | {"state", "states"}


class Strand:
    """A stream, with what its name and content say about its part in a save."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.family = family(stream.directory)
        self.items = items = [item for found in stream.items.values() for item in found]
        self.files = [file for item in items for file in item.files]
        self.name = name = parse(re.sub(r"\{\w+\}|\*", "_", stream.template))
        folders = relative(stream.directory, self.family).split("/")
        self.words = {*name.words, *(word for folder in folders for word in parse(folder).words)}
        self.roles = frozenset(self.words & table.NETWORK_ROLE)
        # What is left of the name tells one experiment from another in a shared directory.
        self.subject = (
            tuple(word for word in name.words if word not in _PART_WORDS),
            tuple(n.value for n in name.numbers if n.label not in table.AVERAGED),
            bool(stream.fields),
        )
        self.networks = {file.outline.keys for file in self.files if file.outline.weights}
        self.has_optimizer = any(item.has_optimizer for item in items)
        self.leads = any(item.has_network or self._holds_loose_weights(item) for item in items)

    def _holds_loose_weights(self, item: Item) -> bool:
        """Bare tensors count as weights only where the name or an optimizer vouches for them."""
        if not item.weights:
            return False
        if self.stream.evidence == "pattern" or item.has_optimizer:
            return True
        if self.is_result or self.words & table.TRAINING_STATE:
            return False
        return is_labelled(item.name) or bool(self.words & (table.GENERIC | table.MARKER))

    @property
    def is_result(self) -> bool:
        labels = {number.label for number in self.items[0].name.numbers if number.kind == "count"}
        folder = parse(basename(self.stream.directory))
        return self.name.has(table.RESULT - labels) or folder.has(table.ONLY_RESULT)

    @property
    def rank(self) -> tuple[bool, ...]:
        """Sorts the stream of the main network first."""
        lesser_role = bool(self.roles) and not self.roles & table.MAIN_ROLE
        averaged, mirror = bool(self.words & table.AVERAGED), "b" in self.roles
        return averaged, lesser_role, mirror, not self.has_optimizer, self.items[0].is_directory

    def is_log_of(self, leader: "Strand") -> bool:
        """Whether it is scores under a name of their own, as `metrics_epoch_3.json` is."""
        if self.name.suffix not in table.STATE_SUFFIXES or not self.stream.fields:
            return False
        has_scores = any(file.outline.metrics for file in self.files)
        return has_scores and not leader.words.issuperset(self.subject[0])

    def mtime(self, position: Position) -> float:
        return max(item.mtime for item in self.stream.items[position])

    def shared(self, other: "Strand") -> set[Position]:
        return self.stream.items.keys() & other.stream.items.keys()


Group = list[Strand]


def groups_of(streams: list[Stream]) -> list[Group]:
    """Each group is one series' strands, the main network's first."""
    strands = sorted(map(Strand, streams), key=lambda strand: (strand.rank, strand.stream.template))
    by_subject: dict[object, list[Group]] = defaultdict(list)
    by_family: dict[str, list[Group]] = defaultdict(list)
    numbered_in: dict[str, list[Group]] = defaultdict(list)

    def begin_group(strand: Strand) -> None:
        by_subject[strand.family, strand.subject].append(group := [strand])
        by_family[strand.family].append(group)
        if strand.stream.fields:
            numbered_in[strand.family].append(group)

    for strand in (strand for strand in strands if strand.leads):
        peers = by_subject[strand.family, strand.subject]
        if group := next((g for g in peers if _is_another_network(strand, g)), None):
            group.append(strand)
        else:
            begin_group(strand)

    for strand in (strand for strand in strands if not strand.leads):
        peers, numbered = by_subject[strand.family, strand.subject], numbered_in[strand.family]
        hosts = [group for group in peers if _accompanies(strand, group, named_alike=True)]
        if not hosts and strand.stream.fields and not strand.subject[1]:
            hosts = [group for group in numbered if _accompanies(strand, group, named_alike=False)]
            hosts = hosts if len(hosts) == 1 else []
        if not hosts and not strand.stream.fields:
            hosts = _completed_by(strand.stream, by_family[strand.family])
        if hosts:
            max(hosts, key=lambda group: _closeness(strand, group[0])).append(strand)
        elif _is_a_failed_save(strand) and not _is_shared_state(strand, numbered):
            begin_group(strand)
    return [group for groups in by_family.values() for group in groups]


def _closeness(strand: Strand, leader: Strand) -> tuple[bool, bool, int]:
    same_words = strand.name.words == leader.name.words
    return same_words, not leader.has_optimizer, len(strand.shared(leader))


def _is_another_network(strand: Strand, group: Group) -> bool:
    if _is_another_rank(strand.stream, group[0].stream):
        return True
    if any(strand.roles == member.roles for member in group):
        return False
    if not strand.stream.fields:
        is_beside = strand.stream.directory == group[0].stream.directory
        return is_beside or (bool(strand.roles) and not _trained_apart(strand, group[0]))
    shared = strand.shared(group[0])
    together = sum(abs(strand.mtime(at) - group[0].mtime(at)) <= ONE_SAVE for at in shared)
    return 2 * together >= max(len(shared), 1)


def _trained_apart(strand: Strand, leader: Strand) -> bool:
    """As `teacher/last.pt` and `student/last.pt` may be. A generator is never trained alone."""
    is_apart = abs(strand.mtime(()) - leader.mtime(())) > ONE_SAVE
    both_resume = strand.has_optimizer and leader.has_optimizer
    return is_apart and both_resume and not leader.roles & table.MAIN_ROLE


def _is_another_rank(one: Stream, other: Stream) -> bool:
    """As `mp_rank_01/step=5.ckpt` is beside `mp_rank_00/step=5.ckpt`."""
    folders = basename(one.directory), basename(other.directory)
    return one.template == other.template and all(map(numbers_a_rank, folders))


def _accompanies(strand: Strand, group: Group, *, named_alike: bool) -> bool:
    """Whether a stream with no weights is part of these saves."""
    leader = group[0]
    if len(strand.stream.fields) != len(leader.stream.fields) or strand.name.has(table.RESULT):
        return False
    kinds = {file.outline.kind for file in strand.files}
    if not strand.stream.fields:
        if strand.stream.directory != leader.stream.directory or leader.items[0].is_directory:
            return False
        is_state = strand.has_optimizer or bool(strand.words & table.TRAINING_STATE)
        return is_state and not leader.has_optimizer and bool(kinds - {"text", "foreign"})
    if strand.has_optimizer:
        return named_alike or bool(strand.shared(leader))
    if strand.name.suffix in table.STATE_SUFFIXES:
        return _is_at_every_position(strand, leader)
    if not named_alike or not kinds - {"text", "foreign"}:
        return False
    is_a_part = strand.words & _STATE_WORDS or (kinds.issubset(BROKEN) and strand.roles)
    return bool(is_a_part) or strand.name.words == leader.name.words


def _is_at_every_position(strand: Strand, leader: Strand) -> bool:
    """A few may be missing, or one crash between two writes would part all saves from theirs."""
    have = strand.stream.positions & leader.stream.positions
    recent = sorted(leader.stream.items, key=leader.mtime)[-2:]
    missing = leader.stream.positions - have - {recent[-1]}
    if not missing:
        return bool(have)
    return len(have) > len(missing) and (len(have) > 2 or not have.isdisjoint(recent))


def _completed_by(stream: Stream, groups: list[Group]) -> list[Group]:
    """The Hugging Face or distributed checkpoints beside a file, of which it is a part."""
    name = stream.template
    mains = tuple(main for main, others in table.RANK_FILES.items() if name.endswith(others))
    is_bundled = name.endswith(".index.json") or name in table.BUNDLE_FILES
    return [
        group
        for group in (groups if mains or is_bundled else ())
        if (main := group[0].stream).directory == stream.directory and not main.fields
        if main.template.endswith(mains)
        or (is_bundled and group[0].items[0].name.text.startswith(table.BUNDLE_WEIGHTS))
    ]


def _is_shared_state(strand: Strand, numbered: list[Group]) -> bool:
    """One overwritten optimizer beside numbered weights, as torchtune's `recipe_state.pt` is."""
    if strand.stream.fields or not strand.has_optimizer:
        return False
    return any(not any(each.has_optimizer for each in group) for group in numbered)


def _is_a_failed_save(strand: Strand) -> bool:
    """Whether a stream in which no weights were found still has to be shown."""
    if strand.is_result and not strand.has_optimizer:
        return False
    if strand.name.has(table.MARKER) and all(f.outline.kind == "text" for f in strand.files):
        return False  # A pointer file.
    for item in strand.items:
        for file in item.files:
            named = parse(basename(file.path)).suffix in table.CHECKPOINT_SUFFIXES
            if not (file.stamp[SIZE] or named or item.is_directory or _is_plain(item.name)):
                continue  # A marker such as `step_10.done`.
            if file.outline.kind in BROKEN and strand.name.suffix not in table.STATE_SUFFIXES:
                if named or is_labelled(item.name) or strand.stream.evidence == "pattern":
                    return True
            elif (
                file.outline.optimizer
                or (named and file.outline.kind != "tensors")
                or (item.is_directory and file.path.endswith(table.DISTRIBUTED_SHARD))
            ):
                return True
    # A checkpoint directory that has only its config so far.
    return any(i.is_directory and i.files and i.name.has(table.SAVE) for i in strand.items)


def _is_plain(name: Name) -> bool:
    """Whether nothing in the name says that it is other than a checkpoint."""
    return not name.has(table.FINISHED) and name.suffix[1:] not in table.FINISHED | {"txt"}
