"""What ckptd has read of a trainer's own log, be it a TensorBoard event file or a table."""

from typing import NamedTuple

from msgspec import Struct

# Increase it whenever the same log can give other scores, so that it is read again.
LOG_VERSION = 1


class Logged(NamedTuple):
    """One value. `step` is the log's own axis, which some trainers count in epochs."""

    step: int
    value: float
    epoch: int | None = None
    time: float | None = None


class Log(Struct, omit_defaults=True):
    """The scores up to `offset`, by name. `stamp` is the file's when it was last read.

    `seam` is a checksum of some of the bytes that were read, which tells a file that grew from one
    that was written anew. `asked` are the names that were wanted whatever their words say, and
    `dense` those that were dropped for having a value at every training step. `last` has the
    highest step, epoch and time of any value, score or not, and `started` is the first time.
    """

    stamp: tuple[int, int, int, int]
    asked: list[str] = []
    is_log: bool = False
    offset: int = 0
    seam: int = 0
    columns: list[str] = []
    scores: dict[str, list[Logged]] = {}
    dense: list[str] = []
    started: float | None = None
    last: Logged | None = None
    version: int = 0
