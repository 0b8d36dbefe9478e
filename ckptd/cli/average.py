"""`ckptd average`."""

import os
from pathlib import Path

import click

from ckptd.cli import reading
from ckptd.cli.output import show, warn
from ckptd.cli.progress import Bar, with_progress
from ckptd.commands.named import request_for_path
from ckptd.conversion.averages import average
from ckptd.conversion.statuses import label
from ckptd.errors import UsageError
from ckptd.findings import Request
from ckptd.text import counted

_COUNT = click.IntRange(min=1)


@click.command("average")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=reading.PATH)
@click.option("-o", "--output", required=True, type=reading.PATH, help="The file to write.")
@click.option("--last", type=_COUNT, metavar="N", help="The newest N good checkpoints of a run.")
@click.option("--best", type=_COUNT, metavar="N", help="The best N checkpoints of a run.")
@reading.model_key_option
@reading.ignore_option
@reading.force_option
def average_command(
    paths: tuple[str, ...],
    output: str,
    last: int | None,
    best: int | None,
    model_key: str | None,
    ignore: tuple[str, ...],
    force: bool,
) -> None:
    """Write the mean of several checkpoints' weights as a normalized file.

    Integer buffers come from the newest. The result has no optimizer state.

    \b
    Example:
      ckptd average runs/vae --last 3 --output averaged.pth
    """

    def work(bar: Bar) -> list[Request]:
        requests = [r.as_asked(model_key, ignore) for r in _chosen(paths, last, best)]
        average(requests, output, force=force, progress=bar)
        return requests

    requests = with_progress(output, work)
    if len(requests) < (last or best or 0):
        warn(f"warning: {paths[0]} has only {counted(len(requests), 'checkpoint')} to average")
    names = ", ".join(os.path.basename(label(request)) for request in requests)
    show(f"{output} is the mean of {names}")


def _chosen(paths: tuple[str, ...], last: int | None, best: int | None) -> list[Request]:
    if last and best:
        raise UsageError("--last and --best cannot both be given; choose one")
    if last or best:
        if len(paths) > 1 or os.path.isfile(paths[0]):
            raise UsageError("--last and --best choose from one run; name only its directory")
        from ckptd.commands.sources import select

        return select(Path(paths[0]), last, best)
    if len(paths) == 1 and os.path.isdir(paths[0]):
        raise UsageError(f"say which checkpoints of {paths[0]} to average: --last N or --best N")
    return [request_for_path(path) for path in paths]
