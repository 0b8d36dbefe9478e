"""`ckptd inspect`."""

import sys
from collections.abc import Iterator

import click
import msgspec

from ckptd.cli import reading
from ckptd.cli.output import json_option, show, show_json
from ckptd.cli.progress import with_progress
from ckptd.commands.named import request_for_path
from ckptd.conversion.inspection import Inspection, PartSummary, inspect
from ckptd.conversion.statuses import word
from ckptd.text import counted, size_text

_MOST_ROWS = 40


@click.command("inspect")
@click.argument("path", type=reading.PATH)
@reading.model_key_option
@reading.ignore_option
@json_option
def inspect_command(
    path: str, model_key: str | None, ignore: tuple[str, ...], as_json: bool
) -> None:
    """Show what a checkpoint holds, and its health.

    \b
    Example:
      ckptd inspect runs/vae/weights_5.pth
    """
    found = with_progress(
        path, lambda bar: inspect(request_for_path(path).as_asked(model_key, ignore), bar)
    )
    if as_json:
        show_json(msgspec.to_builtins(found))
    else:
        for heading, rows in _sections(found):
            shown = rows[:_MOST_ROWS]
            if len(rows) > len(shown):
                shown.append(f"and {len(rows) - len(shown):,} more; --json has all")
            for index, row in enumerate(shown):
                show(f"{'' if index else heading:<10}{row}")
    sys.exit(1 if found.status == "corrupt" else 0)


def _sections(found: Inspection) -> Iterator[tuple[str, list[str]]]:
    counters = {"step": found.step, "epoch": found.epoch}
    position = ", ".join(f"{name} {n}" for name, n in counters.items() if n is not None)
    health = word(found.status) + f": {found.problem}" * bool(found.problem)
    yield "files", [f"{name}  {size_text(size)}" for name, size in found.files.items()]
    yield "format", [", ".join(found.formats) + ", normalized by ckptd" * found.normalized]
    yield "position", [position or "not recorded"]
    yield "health", [health, *found.warnings]
    yield "norm", [] if found.norm is None else [f"{found.norm:.6g}"]
    yield "parts", [_part(part) for part in found.parts]
    yield "metrics", [f"{name} = {value:.6g}" for name, value in found.metrics.items()]
    yield "config", [f"{name} = {text}" if name else text for name, text in found.config.items()]
    yield "inert", found.inert


def _part(part: PartSummary) -> str:
    name = part.role if part.key in ("", part.role) else f"{part.key} ({part.role})"
    noun = "value" if "optimizer" in part.role or not part.key else "parameter"
    facts = [
        f"{counted(part.parameters, noun)} in {counted(part.tensors, 'tensor')}",
        size_text(part.bytes),
        *([f"{'/'.join(part.dtypes)} on {', '.join(part.devices)}"] if part.dtypes else []),
        *([f"saved under {''.join(part.removed_prefixes)}"] if part.removed_prefixes else []),
    ]
    return f"{name}: {', '.join(facts)}"
