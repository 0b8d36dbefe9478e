"""What ckptd knows of a checkpoint. Paths are relative to the root of the store's tree."""

from collections.abc import Callable, Iterable
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from ckptd.config.settings import Settings
from ckptd.findings import Amount, Monitor, Outline

Status = Literal["unchecked", "ok", "incomplete", "corrupt", "nonfinite", "unsupported"]
WHOLE = ("unchecked", "ok", "nonfinite")
# "replaced" is an earlier version of an overwritten name, which lives on in its copy.
Place = Literal["present", "replaced", "pruned", "gone"]
# What a series is if not simply the training's own. A "variant" is named best or EMA, ckptd wrote
# a "converted" one, and "tensors" are no network.
Role = Literal["variant", "duplicate", "average", "export", "converted", "tensors"]
_WHOLE_SUFFIX = "whole"


class Save(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What one save wrote, as names and headers show it.

    `anchors` are the files and directories that stay or go together, and `files` has every file
    in them with its inode, size, mtime and ctime. Where there are several, `essential` are those
    of weights and optimizers, and `mtime` is theirs. `position` orders a series; it is empty for
    a name without one. `fault` is a flaw that shows without a full read: its kind and its cause.
    `doubt` is a reason never to prune it, and `ties` are other saves' anchors that it goes with.
    A `resumable` save is whole and holds training state as well as weights.
    One file has a `digest`, and several have a `fingerprint`, where the headers show the content.
    `by_counter` says that the step or epoch inside orders it, and not the `position` in its name.
    `stamped` is its files' own time where that lay in the future, and so is not its `mtime`.
    `holds` counts its files by what is in them, and `amount` measures an overwritten name's
    weights. A copy's content was `first_written` before its `mtime`. `tuned` are the settings
    in it that a sweep usually varies, and `numbers` its floats that may be metrics too.
    """

    run: str
    series: str
    network: str = ""
    anchors: tuple[str, ...]
    files: dict[str, tuple[int, int, int, int]]
    original: str
    mtime: float
    stamped: float | None = None
    essential: tuple[str, ...] = ()
    position: tuple[int | float, ...] = ()
    by_counter: bool = False
    step: int | None = None
    epoch: int | None = None
    metrics: dict[str, float] = {}
    numbers: dict[str, float] = {}
    pointers: tuple[tuple[str, str], ...] = ()
    digest: str | None = None
    fingerprint: str | None = None
    fault: tuple[str, str] | None = None
    doubt: str | None = field(default=None, name="hold")
    ties: tuple[str, ...] = ()
    role: Role | None = None
    resumable: bool = False
    holds: dict[str, int] = {}
    amount: Amount | None = None
    first_written: float | None = None
    tuned: str = ""

    @property
    def secondary(self) -> bool:
        return self.role is not None

    @property
    def size(self) -> int:
        return sum(stamp[1] for stamp in self.files.values())

    def moved(self, move: Callable[[str], str]) -> "Save":
        """The same save with every path changed."""
        return replace(
            self,
            run=move(self.run),
            original=move(self.original),
            anchors=tuple(map(move, self.anchors)),
            essential=tuple(map(move, self.essential)),
            ties=tuple(map(move, self.ties)),
            files={move(path): stamp for path, stamp in self.files.items()},
        )


class Score(Struct, frozen=True, omit_defaults=True, gc=False):
    """One evaluator version's losses, or why it gave none. It `passed` on another's network."""

    evaluator: str
    values: dict[str, float] = {}
    error: str | None = None
    details: str = ""
    passed: bool = False


class Report(Struct, frozen=True, omit_defaults=True, gc=False):
    """What the trainer reported on a save, apart from the metrics in it.

    `scores` come from its logs, and more may come until the time `waits_until`. It has the
    `other_scores` instead if the log's counter is off by one, where that cannot be ruled out. A
    save `is_chosen` while the trainer calls it the best.
    """

    scores: dict[str, float] = {}
    other_scores: dict[str, float] = {}
    waits_until: float = 0.0
    monitors: tuple[Monitor, ...] = ()
    is_chosen: bool = False


# Increase it whenever the same save can give another model, so that older copies are made again.
COPY_VERSION = 1


class Copy(Struct, frozen=True, omit_defaults=True, gc=False):
    """A normalized file, by its path in the store.

    It stays until the time `until` at least, and for as long as it is `lent` to the evaluator.
    A `temporary` one was made for that alone.
    """

    path: str
    size: int
    # Not stored as "until", which 0.1.0 set for every former latest, whether asked for or not.
    until: float = field(default=0.0, name="stays")
    lent: bool = False
    temporary: bool = False
    version: int = 0


class Trashed(Struct, frozen=True, omit_defaults=True, gc=False):
    """When a save went to the trash. `moving` is set while its files are on their way.

    `term` is a time there that was asked for by hand, which a daemon's own does not shorten.
    A `rotated` save made way for a trainer's new one, and stays only until newer ones follow it.
    """

    at: float
    moving: Literal["in", "out"] | None = None
    term: float = 0.0
    rotated: bool = False


class Slimmed(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a save was before it lost its optimizer state.

    `originals` are the members that went to the trash, and `removed` has the outlines of those
    among them that nothing replaced. `directories` has the mtimes of the save's own directories.
    `digests` are those of the members, and `digest` that of the whole save.
    """

    originals: dict[str, tuple[int, int, int, int]]
    removed: dict[str, Outline] = {}
    digests: dict[str, str] = {}
    directories: dict[str, int] = {}
    digest: str | None = None
    trashed: Trashed | None = None


class Arrival(Struct, frozen=True, omit_defaults=True, gc=False):
    """When a save was first seen whole, and whether a trainer had evidently just written it."""

    at: float = 0.0
    by_trainer: bool = False


class Mirrored(Struct, frozen=True, omit_defaults=True, gc=False):
    """What became of a save at the mirror `url`. One that is "skipped" was never wanted there.

    `pinned` says that the mirror knows of this machine's pin.
    """

    url: str
    state: Literal["there", "pruned", "skipped"]
    pinned: bool = False


class Record(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A checkpoint in the catalog.

    `ordinal` counts a series' saves in their order of arrival, from 1; it is 0 until one is whole.
    `first_sight` marks those that were already there when the series was found. `retired` marks
    an experiment that was deleted and begun again. `rebuilt` marks one
    that was found with the catalog lost. `unslimmable` says why it cannot lose its optimizer state.
    """

    id: str
    save: Save
    status: Status = "unchecked"
    problem: str | None = None
    warnings: tuple[str, ...] = ()
    digest: str | None = None
    norm: float | None = None
    nonfinite: int = 0
    model_nan: bool = False
    mixed: bool = False
    retry_at: float | None = None
    place: Place = "present"
    attempt: int = 1
    ordinal: int = 0
    first_sight: bool = False
    retired: bool = False
    rebuilt: bool = False
    arrival: Arrival = Arrival()
    pinned: bool = False
    logged: bool = False
    plotted: bool = False
    score: Score | None = None
    report: Report | None = None
    copy: Copy | None = None
    trashed: Trashed | None = None
    mirrored: Mirrored | None = None
    slimmed: Slimmed | None = None
    unslimmable: str | None = None

    @property
    def path(self) -> str:
        return self.save.original

    @property
    def awaits_retry(self) -> bool:
        """Whether it is judged again even if its files stay as they are."""
        return bool(self.retry_at or (self.save.fault and self.save.fault[0] == "unreadable"))

    @property
    def series_key(self) -> tuple[str, str, str]:
        """An overwritten name is one series, whichever network it holds."""
        return self.save.run, self.save.series, self.save.network if self.save.position else ""

    @property
    def position(self) -> tuple[float, ...]:
        """The position in the name, or the one inside where the name has none or a wrong one."""
        inside = self.save.step if self.save.step is not None else self.save.epoch
        if inside is None or (self.save.position and not self.save.by_counter):
            return self.save.position
        return (inside,)

    @property
    def order(self) -> tuple[int, tuple[float, ...], float]:
        """Sorts a series from oldest to newest."""
        return self.attempt, self.save.position and self.position, self.ordinal or float("inf")

    @property
    def point(self) -> int:
        """Where it lies on a curve."""
        known = (self.save.step, self.save.epoch, self.ordinal)
        return next(value for value in known if value is not None)

    @property
    def is_there(self) -> bool:
        return self.place in ("present", "replaced")

    @property
    def is_good(self) -> bool:
        return self.status == "ok" and self.is_there and not self.retired

    @property
    def is_usable(self) -> bool:
        """Healthy and still loadable, be it only from its copy."""
        survives = self.place == "gone" and self.copy is not None
        return self.status == "ok" and not self.retired and (self.is_there or survives)

    @property
    def is_slim(self) -> bool:
        return self.slimmed is not None and not self.save.resumable

    @property
    def digest_as_saved(self) -> str | None:
        return self.slimmed.digest if self.slimmed else self.digest

    @property
    def before_slimming(self) -> "Record | None":
        """The members that slimming moved to the trash, as an entry of their own there."""
        if not self.slimmed or not self.slimmed.trashed:
            return None
        files = self.slimmed.originals
        save = replace(self.save, anchors=tuple(files), files=files)
        return replace(self, id=self.id + _WHOLE_SUFFIX, save=save, trashed=self.slimmed.trashed)

    @property
    def slimmed_id(self) -> str | None:
        """For such an entry, the id of the save that it was part of."""
        return self.id.removesuffix(_WHOLE_SUFFIX) if self.id.endswith(_WHOLE_SUFFIX) else None

    @property
    def content(self) -> tuple[str | None, int | None, int | None]:
        return self.digest, self.save.step, self.save.epoch


class Pointer(Struct, frozen=True, gc=False):
    """A trainer's reference to a checkpoint, found in `source`.

    `target` is a path as the trainer wrote it, or a bare position. It is `exact` when it is known
    to be relative to the root.
    """

    source: str
    target: str
    best: bool = False
    exact: bool = False


def by_series(records: Iterable[Record]) -> dict[tuple[str, str, str], list[Record]]:
    """Each series' records, oldest first."""
    series: dict[tuple[str, str, str], list[Record]] = {}
    for record in sorted(records, key=lambda record: record.order):
        series.setdefault(record.series_key, []).append(record)
    return series


class Problem(Struct, frozen=True, omit_defaults=True):
    """Something to tell the user, once per `key` and not before the time `after`.

    `kind` is an alert's kind, "problem" for one that is only logged, or "notice" for one that
    leaves all well. `is_unread` marks a notice of files that may be saves.
    """

    key: str
    kind: str
    message: str
    run: str | None = None
    path: str | None = None
    details: str = ""
    after: float = 0.0
    is_unread: bool = False


class Policy(Struct, frozen=True, omit_defaults=True):
    """How `watch` reads a tree, recorded so that other commands see what it sees.

    `evaluator` is the version whose scores count, and `evaluating` says that it is still being run,
    so that unscored checkpoints wait for it. `live` tells a daemon from `--once`.
    """

    settings: Settings = Settings()
    evaluator: str | None = None
    evaluating: bool = field(default=False, name="holds")
    live: bool = False

    def with_evaluator(self, evaluator: str | None) -> "Policy":
        return Policy(self.settings, evaluator, self.evaluating, self.live)
