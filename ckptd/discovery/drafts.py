"""The files at one position, before they are judged to be a whole save or not."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import Struct

from ckptd.discovery import words as table
from ckptd.discovery.items import File, Item, counter
from ckptd.discovery.names import parse
from ckptd.discovery.scan import Stamp
from ckptd.discovery.streams import Position, Stream
from ckptd.filesystem.paths import basename, relative

Fault = tuple[str, str]  # An outline's kind or "incomplete", and the cause.


class Member(Struct, frozen=True, gc=False):
    kind: str  # Its name with positions and ranks masked, alike from save to save.
    file: File


@dataclass
class Draft:
    """The cached properties are asked for only once `members` and `additions` are settled."""

    position: Position
    items: list[Item]
    members: list[Member]
    fault: Fault | None = None
    doubt: str | None = None
    additions: frozenset[str] = frozenset()  # Kinds of member that someone added later.
    holds: dict[str, int] = field(default_factory=dict)
    logs: frozenset[str] = frozenset()  # Members that speak of it, but stay when it is pruned.

    @cached_property
    def files(self) -> list[File]:
        return [member.file for member in self.members]

    @cached_property
    def stamps(self) -> dict[str, Stamp]:
        return {file.path: file.stamp for file in self.files if file.path not in self.logs}

    @property
    def is_several(self) -> bool:
        return len(self.members) > 1 or self.items[0].is_directory

    @property
    def is_one_file(self) -> bool:
        """Whether it is a single file, with no rank in its name."""
        return not self.is_several and "*" not in self.members[0].kind

    @cached_property
    def own(self) -> list[File]:
        """The files of weights and optimizers that the trainer wrote."""
        found = (m.file for m in self.members if m.kind not in self.additions)
        return [file for file in found if file.outline.weights or file.outline.optimizer]

    @cached_property
    def mtime(self) -> float:
        return max(file.mtime for file in self.own or self.files)

    @cached_property
    def counts(self) -> tuple[int | None, int | None]:
        """The epoch and the step inside."""
        return counter(self.files, "epoch"), counter(self.files, "step")

    @property
    def has_optimizer(self) -> bool:
        return any(member.file.outline.optimizer for member in self.members)

    @cached_property
    def networks(self) -> set[str]:
        return {file.outline.keys for file in self.own if self.has_weights(file)}

    def has_weights(self, file: File) -> bool:
        """Weights with no elements are no weights, unless other ranks' files hold the values."""
        outline = file.outline
        if not outline.amount or not outline.amount.hollow:
            return bool(outline.weights)
        if outline.replicas:
            return self.has_optimizer
        return bool(outline.amount.elements) and numbers_a_rank(basename(file.path))


def numbers_a_rank(name: str) -> bool:
    return any(n.kind == "rank" and n.label in table.PROCESS for n in parse(name).numbers)


def members_of(item: Item, stream: Stream) -> list[Member]:
    if item.is_directory:
        return [Member(_masked(relative(file.path, item.path)), file) for file in item.files]
    folder = basename(stream.directory)
    kind = f"{_masked(folder)}/{stream.template}" if numbers_a_rank(folder) else stream.template
    return [Member(kind, file) for file in item.files]


def _masked(name: str) -> str:
    return re.sub(r"[0-9]+", "*", name)
