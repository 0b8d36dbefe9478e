"""The things that may be checkpoints: single files, and directories that one save wrote."""

from collections.abc import Sequence

from msgspec import Struct

from ckptd.discovery.names import Name
from ckptd.discovery.scan import MTIME, Stamp
from ckptd.findings import Outline

BROKEN = ("truncated", "corrupt", "unsupported", "unreadable")


class File(Struct, frozen=True, gc=False):
    path: str
    stamp: Stamp
    outline: Outline

    @property
    def mtime(self) -> float:
        return self.stamp[MTIME] / 1e9


class Item(Struct, frozen=True, gc=False):
    """An entry of a directory. One with no files is a remembered name, or an empty directory.

    `settings` are those that its name spells out, and that a config beside it has a list for.
    """

    path: str
    name: Name
    files: tuple[File, ...] = ()
    is_directory: bool = False
    remembered: bool = False
    others: frozenset[str] = frozenset()
    settings: tuple[tuple[str, int], ...] = ()

    @property
    def weights(self) -> list[File]:
        return [file for file in self.files if file.outline.weights]

    @property
    def has_network(self) -> bool:
        return any(file.outline.weights == "network" for file in self.files)

    @property
    def has_optimizer(self) -> bool:
        return any(file.outline.optimizer for file in self.files)

    @property
    def mtime(self) -> float:
        return max((file.mtime for file in self.files), default=0)

    def counter(self, field: str) -> int | None:
        return counter(self.files, field)


def counter(files: Sequence[File], field: str) -> int | None:
    """The step or epoch inside. A state file's word counts for more than an RNG file's."""
    found = [file for file in files if getattr(file.outline, field) is not None]
    if len(found) > 1:
        found.sort(key=lambda file: (not file.outline.weights, file.outline.kind != "text"))
    return getattr(found[0].outline, field) if found else None
