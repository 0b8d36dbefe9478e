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
    """Its numbers by name. A row with neither a step nor an epoch has none.

    Its text may say on which data it was measured, or name its `value`.
    """
    numbers = _floats(row)
    step, epoch = (_count(numbers.get(n)) if n else None for n in _counter_columns(tuple(numbers)))
    if (axis := epoch if step is None else step) is None:
        return []
    split = None
    for column, cell in row.items():
        if type(cell) is dict:
            numbers |= {f"{column}/{name}": value for name, value in _floats(cell).items()}
        elif type(cell) is not str:
            continue
        elif column.lower() in _SPLIT_COLUMNS and cell.lower() in table.DATA_SPLIT:
            split = cell.lower()
        elif column in _NAME_COLUMNS and "value" in numbers:
            numbers[cell] = numbers["value"]
    return [(with_split(split, name), Logged(axis, v, epoch)) for name, v in numbers.items()]


def _floats(row: Row) -> dict[str, float]:
    return {name: value for name, value in row.items() if type(value) is float}


@lru_cache(maxsize=1024)
def with_split(split: str | None, name: str) -> str:
    return name if not split or parse(name).has(table.DATA_SPLIT) else f"{split}/{name}"


@lru_cache(maxsize=64)
def _counter_columns(columns: tuple[str, ...]) -> tuple[str, str]:
    """The names of the step and of the epoch, or empty strings."""

    def first(known: frozenset[str]) -> str:
        rests = ((c, set(parse(c).words) - _FILLER) for c in columns if not c.endswith("time"))
        return next((column for column, rest in rests if len(rest) == 1 and rest <= known), "")

    return first(_STEP), first(table.EPOCH)


def _count(value: float | None) -> int | None:
    return int(value) if value is not None and 0 <= value < 1 << 63 else None
