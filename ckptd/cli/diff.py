"""`ckptd diff`."""

from collections.abc import Iterator

import click
import msgspec

from ckptd.cli import reading
from ckptd.cli.output import json_option, show, show_json
from ckptd.cli.progress import Bar, with_progress
from ckptd.commands.named import request_for_path
from ckptd.conversion.differences import Change, Difference, Movement, diff


@click.command("diff")
@click.argument("first", metavar="A", type=reading.PATH)
@click.argument("second", metavar="B", type=reading.PATH)
@click.option(
    "--top",
    type=click.IntRange(min=1),
    metavar="N",
    default=20,
    show_default=True,
    help="Rows to show of each kind.",
)
@reading.model_key_option
@json_option
def diff_command(first: str, second: str, top: int, model_key: str | None, as_json: bool) -> None:
    """Compare two checkpoints: keys, config, and how far each tensor moved from A to B.

    \b
    Example:
      ckptd diff runs/vae/weights_1.pth runs/vae/weights_5.pth
    """

    def work(bar: Bar) -> Difference:
        a, b = (request_for_path(path).as_asked(model_key) for path in (first, second))
        return diff(a, b, bar)

    difference = with_progress("comparing", work)
    if as_json:
        show_json(msgspec.to_builtins(difference))
        return
    sections = {heading: rows for heading, rows in _sections(difference) if rows}
    if sections.keys() <= {"unchanged"}:
        show("The weights and the config are identical.")
        return
    for heading, rows in sections.items():
        show(f"{heading} ({len(rows):,})")
        for row in rows[:top]:
            show(f"  {row}")
        if len(rows) > top:
            show(f"  and {len(rows) - top:,} more")


def _sections(difference: Difference) -> Iterator[tuple[str, list[str]]]:
    yield "added in B", difference.added
    yield "missing from B", difference.missing
    yield "reshaped", _changes(difference.reshaped)
    yield "retyped", _changes(difference.retyped)
    yield "config", _changes(difference.config)
    yield "moved most", [_movement(each) for each in difference.moved]
    yield "unchanged", difference.unchanged


def _changes(changes: dict[str, Change]) -> list[str]:
    return [
        f"{key}: {' -> '.join('(absent)' if side is None else side for side in pair)}"
        for key, pair in changes.items()
    ]


def _movement(moved: Movement) -> str:
    if moved.distance is None:
        return f"{'differs':>10}  {moved.key}"
    amount = "from zero" if moved.relative is None else f"{100 * moved.relative:.3g}%"
    return f"{amount:>10}  {moved.key} (distance {moved.distance:.3g}, largest {moved.largest:.3g})"
