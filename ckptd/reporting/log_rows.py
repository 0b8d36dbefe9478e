"""What one row of a trainer's log says, be it a line of a table or a JSON object. Pure."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from ckptd.discovery import words as table
from ckptd.discovery.names import parse
from ckptd.logs import Logged
from ckptd.normalize.metric_names import TRAINING, words

_STEP = table.STEP | {"batch", "batches"}
_FILLER = TRAINING | words("global trainer total num n current time idx")
_NAME_COLUMNS = words("metric name tag key")
_SPLIT_COLUMNS = words("split phase mode stage set subset dataset type prefix")

Row = Mapping[str, object]


def has_counter(columns: Iterable[str]) -> bool:
    return any(_counter_columns(tuple(columns)))


def values_in(row: Row) -> list[tuple[str, Logged]]:
    """Its numbers by name. A row with neither a step nor an epoch has none."""
    numbers = _numbers(row)
    step, epoch = (_count(numbers.get(n)) if n else None for n in _counter_columns(tuple(numbers)))
    if (axis := epoch if step is None else step) is None:
        return []
    return [(name, Logged(axis, value, epoch)) for name, value in _named(numbers, row).items()]


def _numbers(row: Row) -> dict[str, float]:
    """`{"val": {"loss": 1.0}}` gives `val/loss`."""
    found = {name: value for name, value in row.items() if type(value) is float}
    for name, group in row.items():
        inner = group.items() if type(group) is dict else ()
        found.update((f"{name}/{key}", value) for key, value in inner if type(value) is float)
    return found


def _named(numbers: dict[str, float], row: Row) -> dict[str, float]:
    """A row's text may name its one `value`, or say on which data it was measured."""
    for column, text in row.items():
        if type(text) is str and column in _NAME_COLUMNS and "value" in numbers:
            numbers = {text: numbers["value"]}
    for column, text in row.items():
        if column.lower() in _SPLIT_COLUMNS and (split := str(text).lower()) in table.DATA_SPLIT:
            numbers = {with_split(split, name): value for name, value in numbers.items()}
    return numbers


@lru_cache(maxsize=1024)
def with_split(split: str, name: str) -> str:
    return name if parse(name).has(table.DATA_SPLIT) else f"{split}/{name}"


@lru_cache(maxsize=64)
def _counter_columns(columns: tuple[str, ...]) -> tuple[str, str]:
    """The names of the step and of the epoch, or empty strings."""

    def first(known: frozenset[str]) -> str:
        rests = ((c, set(parse(c).words) - _FILLER) for c in columns if not c.endswith("time"))
        return next((column for column, rest in rests if len(rest) == 1 and rest <= known), "")

    return first(_STEP), first(table.EPOCH)


def _count(value: float | None) -> int | None:
    return int(value) if value is not None and 0 <= value < 1 << 63 else None
