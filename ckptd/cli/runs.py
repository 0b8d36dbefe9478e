"""`ckptd runs`, and the ranking that `prune --keep-runs` prints."""

import shlex
import shutil
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import click

from ckptd.cli.grids import GAP, distinct, grid_lines, width_of
from ckptd.cli.output import json_option, place_argument, show, show_json, show_styled
from ckptd.commands.runs import Table, runs_in
from ckptd.filesystem.paths import common_parent, relative
from ckptd.sweeps.rows import Row
from ckptd.sweeps.standings import Standing
from ckptd.text import counted, duration_text, printable, size_text

_LONGEST_SETTING = 20
_SHORTEST_NAME = 16
_MOST_SETTINGS = 40
_DEFAULT_TERMINAL = (100, 24)


@click.command("runs")
@place_argument
@click.option("--sort", metavar="METRIC", help="Best first by this metric.")
@json_option
def runs_command(place: str, sort: str | None, as_json: bool) -> None:
    """Show one row for each run, best first, with the settings in which they differ.

    It reads headers and logs, and changes none of your files.

    \b
    Example:
      ckptd runs sweep --sort val_acc
    """
    table = runs_in(place, sort)
    if as_json:
        show_json(table.rows)
    elif table.rows:
        width = shutil.get_terminal_size(_DEFAULT_TERMINAL).columns
        show_styled([*_table_lines(table.rows, width), ""])
        for line in _what_could_be_freed(table, shlex.quote(place)):
            show(line)
    else:
        show(f"there is no checkpoint in {place}")


def _table_lines(rows: Sequence[Row], width: int) -> Iterator[str]:
    """Settings take the room that is left, those with the fewest gaps first."""
    now, metrics = time.time(), {row["metric"] for row in rows} - {None}
    above = common_parent([row["run"] for row in rows])
    position = "epoch" if all(row["epoch"] is not None for row in rows) else "step"
    first = {
        "run": [relative(row["run"], above) for row in rows],
        "state": [row["state"] for row in rows],
        position: [_position(row, position) for row in rows],
    }
    if len(metrics) > 1:
        first["metric"] = [row["metric"] or "" for row in rows]
    first[min(metrics) if len(metrics) == 1 else "score"] = [_text(row["score"]) for row in rows]
    last = {
        "saves": [str(row["checkpoints"]) for row in rows],
        "size": [size_text(row["size"]) for row in rows],
        "saved": [f"{duration_text(_rounded(now - row['saved']))} ago" for row in rows],
    }
    columns = [[name, *cells] for name, cells in (*first.items(), *last.items())]
    room = width + len(GAP) - sum(width_of(column) + len(GAP) for column in columns)
    settings = _setting_columns(rows)
    # A long name gives way to the first setting.
    needed = width_of(settings[0]) + len(GAP) if settings else 0
    longest = max(_SHORTEST_NAME, width_of(columns[0]) + min(0, room - needed))
    room += max(0, width_of(columns[0]) - longest)
    columns[0] = [_shortened(cell, longest) for cell in columns[0]]
    hidden = 0
    for column in settings:
        if width_of(column) + len(GAP) <= room:
            room -= width_of(column) + len(GAP)
            columns.insert(len(columns) - len(last), column)
        else:
            hidden += 1
    if above != ".":
        yield click.style(printable(f"{above}/"), bold=True)
    yield from grid_lines(list(zip(*columns, strict=True)), coloured=1)
    if hidden:
        yield f"--json shows {counted(hidden, 'more setting')}."


def _position(row: Row, field: str) -> str:
    if row[field] is None and row["epoch"] is not None:
        return f"epoch {row['epoch']}"
    return _text(row[field])


def _setting_columns(rows: Sequence[Row]) -> list[list[str]]:
    keys = [key for key, _ in Counter(k for row in rows for k in row["config"]).most_common()]
    found = {key: [_text(row["config"].get(key)) for row in rows] for key in keys[:_MOST_SETTINGS]}
    found = distinct(found)
    ends = Counter(key.rpartition(".")[2] for key in found)
    return [
        [_shortened(cell, _LONGEST_SETTING) for cell in (end if ends[end] == 1 else key, *cells)]
        for key, cells in found.items()
        if (end := key.rpartition(".")[2])
    ]


def _text(value: Any) -> str:
    return "" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)


def _rounded(seconds: float) -> float:
    unit = next((unit for unit in (86400, 3600, 60) if seconds >= unit), 1)
    return max(0, seconds // unit * unit)


def _shortened(text: str, width: int) -> str:
    """Names of runs tend to differ at one end or the other."""
    text, kept = printable(text), width - 1
    if width_of([text]) <= width:
        return text
    while width_of([short := f"{text[: kept // 2]}…{text[len(text) - (kept + 1) // 2 :]}"]) > width:
        kept -= 1
    return short


def _what_could_be_freed(table: Table, where: str) -> Iterator[str]:
    size = size_text(sum(row["size"] for row in table.rows))
    ways = {
        "--keep-runs 1": table.beaten,
        "--keep-last 1": table.spare,
        "--empty-trash": table.trash,
    }
    is_lean = not table.is_mirror and not any(ways.values())
    ending = " There is nothing that pruning would free." if is_lean else ""
    yield f"{counted(len(table.rows), 'run')}, {size}.{ending}"
    for option, freed in ways.items():
        if freed:
            yield f"`ckptd prune {where} {option}` would free about {size_text(freed)}."


def show_standings(tables: Sequence[Sequence[Standing]], *, on_stderr: bool) -> None:
    lines = list(_standing_lines(tables))
    click.echo("\n".join(lines), err=True) if on_stderr else show_styled(lines)


def _standing_lines(tables: Sequence[Sequence[Standing]]) -> Iterator[str]:
    for table in tables:
        result = table[0].summary.result if table[0].place else None
        better = "lower" if result and result.mode == "min" else "higher"
        rows = [["place", "run", f"{result.metric} ({better} is better)" if result else "", "fate"]]
        for summary, place, reason in table:
            score = summary.result.score if summary.result and result else None
            fate = f"stays: {reason}" if reason else "loses its checkpoints"
            rows.append([_text(place), summary.run, _text(score), fate])
        yield from grid_lines(rows if result else [row[1::2] for row in rows])
        yield ""
