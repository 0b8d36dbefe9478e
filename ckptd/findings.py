"""What is asked of workers and what they find, as it crosses between processes."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

# Increase it whenever an outline says more than it did, so that stored ones are read again.
OUTLINE_VERSION = 3
# Increase it whenever a save that was refused may now be found good, so that it is checked again.
VERDICT_VERSION = 1
# The key of a pointer by which a save says that it is itself the best so far.
IS_BEST = "is_best"


# A trainer's settings by their dotted names.
Config = dict[str, bool | int | float | str]


class Monitor(NamedTuple):
    """A metric by which a trainer chooses its best, and which way, if it says."""

    metric: str
    mode: Literal["min", "max"] | None = None


SAMPLED_NAMES = 32


class Amount(Struct, frozen=True, array_like=True, gc=False):
    """The size of a file's weights. They are `hollow` if the tensors have lost their elements.

    `names` has a hash for each sort of tensor, by the end of its name and its shape. They are
    sorted, and only the lowest are kept, so that any two files sample the same sorts.
    """

    tensors: int
    elements: int
    names: tuple[int, ...]
    hollow: bool = False
    matrices: int = 0


class Outline(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one file holds, told from its headers alone.

    `kind` is "tensors" for any whole container that ckptd reads, even one with no tensor in it;
    "text" for JSON, YAML and short plain text; "truncated" (an empty file too), "corrupt" or
    "unsupported" for a container that cannot be used; "unreadable" after an I/O error; and
    "foreign" for anything else.

    `weights` is "network" for a recognised state dict or module, and "loose" for floating-point
    tensors outside any network, optimizer or RNG state. `keys` and `shapes` are digests of those
    weights' names, wrapper prefixes removed, and of their shapes.

    `parts` names the networks and averages beside the main one. `ranks` are the numbers of such
    files that it says make a whole save, and `replicas` its data-parallel ranks, or 0.
    `updates` is the optimizer's own count of its steps.

    `pointers` pairs each key that names a single best or last path with that path. A plain text
    file's only line has the key "".

    `config` is a digest of the trainer's config, and `settings` are those whose value is a number
    in the file's path. `tuned` spells out those that a sweep usually varies.

    `numbers` are the floats beside the `metrics` whose names do not say what they are.
    `listed` are the settings for which a config file has a list of whole numbers.

    `monitors` are what the trainer chooses its best by, and `is_final` is its word on whether
    training has ended. Text `is_log` if it is prose or a history, and not a set of named values.

    `digest` is the content digest that a check of this file alone would find, where the headers
    give it. `own` marks a normalized file or an export that ckptd wrote.
    """

    kind: Literal["tensors", "text", "truncated", "corrupt", "unsupported", "unreadable", "foreign"]
    problem: str | None = None
    weights: Literal["network", "loose"] | None = None
    keys: str = ""
    shapes: str = ""
    amount: Amount | None = None
    parts: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    replicas: int = 0
    optimizer: bool = False
    updates: int | None = None
    step: int | None = None
    epoch: int | None = None
    metrics: dict[str, float] = {}
    numbers: dict[str, float] = {}
    pointers: tuple[tuple[str, str], ...] = ()
    monitors: tuple[Monitor, ...] = ()
    is_final: bool | None = None
    has_histories: bool = False
    is_log: bool = False
    config: str = ""
    tuned: str = ""
    settings: tuple[tuple[str, int], ...] = ()
    listed: dict[str, tuple[int, ...]] = {}
    digest: str | None = None
    own: Literal["normalized", "export"] | None = None


class Request(Struct, frozen=True, kw_only=True):
    """One save to check, and to copy to `destination` in the same pass over its bytes.

    `files` maps each member's name within the save to its absolute path. `step`, `epoch` and
    `metrics` are final: they go into the copy as they are. With `only_if_outdated` the save is a
    normalized file, which is neither read nor copied if it would come out the same.
    """

    files: dict[str, str]
    step: int | None = None
    epoch: int | None = None
    metrics: dict[str, float] = {}
    model_key: str | None = None
    ignore_nonfinite: tuple[str, ...] = ()
    destination: str | None = None
    mode: int = 0o666
    only_if_outdated: bool = False

    def with_files(self, files: dict[str, str]) -> "Request":
        return replace(self, files=files)

    def as_asked(self, model_key: str | None, ignore: tuple[str, ...] = ()) -> "Request":
        """The options of a command, on top of what the tree's store recorded."""
        return replace(
            self,
            model_key=model_key or self.model_key,
            ignore_nonfinite=self.ignore_nonfinite + ignore,
        )


class Verdict(Struct, frozen=True, kw_only=True):
    """What a full read of a save found. Only an "ok" save is left at the destination.

    `digest` covers the content and not the file names, so that twins share it. `main_file` is the
    member that holds the main network. `model_nan` says that the network's own weights hold a NaN.
    """

    status: Literal[
        "ok", "nonfinite", "truncated", "corrupt", "unsupported", "changed", "unreadable"
    ]
    problem: str | None = None
    warnings: tuple[str, ...] = ()
    digest: str | None = None
    main_file: str | None = None
    norm: float | None = None
    nonfinite: int = 0
    model_nan: bool = False


class History(Struct, frozen=True):
    """One metric's values at rising steps, in arrays, since there may be millions."""

    steps: Sequence[int]
    values: "array[float]"

    @classmethod
    def of(cls, points: Mapping[int, float]) -> "History":
        """Steps that do not fit in 64 bits are left out."""
        steps = array("q", sorted(step for step in points if -(2**63) <= step < 2**63))
        return cls(steps, array("f", map(points.__getitem__, steps)))

    def points(self) -> Iterator[tuple[int, float]]:
        return zip(self.steps, self.values, strict=True)

    def part(self, start: int, end: int) -> "History":
        return History(self.steps[start:end], self.values[start:end])


class Slimming(Struct, frozen=True, kw_only=True):
    """A save without its optimizer state: the members that go, and those that are written anew.

    `written` and `freed` are bytes, and `digest` is that of the save as it will be. With a
    `problem` it stays whole, and `lasting` says that another try would end the same way.
    """

    removed: tuple[str, ...] = ()
    rewritten: tuple[str, ...] = ()
    written: int = 0
    freed: int = 0
    digest: str | None = None
    problem: str | None = None
    lasting: bool = True


class Recorded(Struct, frozen=True, kw_only=True):
    """What a trainer left in a file for plotting: histories, and its config."""

    histories: dict[str, History] = {}
    config: str | None = None


class Evaluation(Struct, frozen=True, kw_only=True):
    """An evaluator's result for one checkpoint: losses by name, and PNG images by name."""

    scores: dict[str, float] = {}
    images: dict[str, bytes] = {}

    @property
    def has_passed(self) -> bool:
        """Whether the evaluator returned None, as it does for a run that is not its own."""
        return not self.scores and not self.images
