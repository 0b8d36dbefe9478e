"""`ckptd prune`, `restore`, `pin`, `unpin` and `rollback`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import click

from ckptd.cli.options import RULES, GroupedHelp, setting_options
from ckptd.cli.output import PATH, json_option, show, show_json, show_styled, warn
from ckptd.cli.runs import show_standings
from ckptd.cli.tables import table_lines
from ckptd.commands import pins
from ckptd.commands.prune import prune
from ckptd.commands.rollback import rollback
from ckptd.commands.runs import KeepRuns
from ckptd.commands.whole_runs import restore_run, unpin_run
from ckptd.errors import CkptdError, NoCheckpoint
from ckptd.text import cause, counted, size_text

_KINDS = ("checkpoints", "optimizer state", "trash", "copies")

paths_argument = click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=PATH)


@click.command("prune", cls=GroupedHelp)
@click.argument("directory", metavar="DIR", type=PATH)
@setting_options(*RULES)
@click.option(
    "--keep-runs",
    metavar="N",
    type=click.IntRange(1),
    help="Of sibling runs, keep the best N, and prune all checkpoints of the rest.",
)
@click.option("--dry-run", is_flag=True, help="Show the plan and change nothing.")
@click.option(
    "--empty-trash",
    is_flag=True,
    help="Then delete for good the trash, and copies that are not needed.",
)
@json_option
def prune_command(
    directory: Path,
    given: dict[str, Any],
    keep_runs: int | None,
    dry_run: bool,
    empty_trash: bool,
    as_json: bool,
) -> None:
    """Move what no rule keeps into the trash, and say why the rest stays.

    \b
    Example:
      ckptd prune runs --keep-last 3 --dry-run
    """
    contest = KeepRuns(keep_runs, partial(show_standings, on_stderr=as_json)) if keep_runs else None
    parts = prune(directory, given, dry_run=dry_run, empty_trash=empty_trash, keep_runs=contest)
    checkpoints = [checkpoint for part in parts for checkpoint in part.checkpoints]
    for problem in (problem for part in parts for problem in part.problems):
        warn(problem)
    if as_json:
        show_json(checkpoints)
        return
    count = sum(checkpoint["status"] == "pruned" for checkpoint in checkpoints)
    if dry_run:
        checkpoints = [
            c | {"status": "would prune"} if c["status"] == "pruned" else c for c in checkpoints
        ]
    if checkpoints and (given or not keep_runs):  # Otherwise the ranking has said it all.
        show_styled([*table_lines(checkpoints, {}), ""])
    share = f"{count} of {counted(len(checkpoints), 'checkpoint')}"
    if slimmed := sum(part.slimmed for part in parts):
        share += f", and {'slim' if dry_run else 'slimmed'} {slimmed}"
    if dry_run:
        show(f"Would prune {share}.{' Would empty the trash.' * empty_trash} Nothing was changed.")
    elif (count or slimmed) and any(part.later.total() for part in parts):
        show(f"Pruned {share}. `ckptd restore {'RUN' if keep_runs else 'PATH'}` brings one back.")
    else:
        show(f"Pruned {share}.{' Emptied the trash.' * empty_trash}")
    frees = "would free" if dry_run else "frees"
    show(f"That {frees} {_by_kind((part.now for part in parts), 'now')}.")
    show(f"It {frees} {_by_kind((part.later for part in parts), 'once the trash expires')}.")


def _by_kind(parts: Iterable[Counter[str]], when: str) -> str:
    sizes = sum(parts, Counter())
    kinds = ", ".join(f"{kind} {size_text(sizes[kind])}" for kind in _KINDS if sizes[kind])
    return f"{size_text(sizes.total())} {when}: {kinds}" if sizes else f"nothing {when}"


def _for_each(paths: Sequence[Path], act: Callable[[Path], str]) -> None:
    """One wrong path does not stop the others."""
    status = 0
    for path in paths:
        try:
            show(act(path))
        except (CkptdError, OSError) as error:
            warn(cause(error))
            status = 1
    sys.exit(status)


@click.command("restore")
@paths_argument
@click.option("--mirror", metavar="URL", help="Fetch from this mirror what the trash lacks.")
def restore_command(paths: tuple[Path, ...], mirror: str | None) -> None:
    """Bring pruned or slimmed checkpoints back from the trash, and pin them.

    PATH is where the trainer wrote it. The rest of its save comes back too. A run's directory
    brings back all of the run that the trash or the mirror holds.

    \b
    Example:
      ckptd restore runs/vae/weights_1.pth
    """
    restored: set[str] = set()

    def act(path: Path) -> str:
        if str(path.resolve()) in restored:
            return f"{path} came back with the rest of its save"
        count = restore_run(path)
        files = pins.restore(path, mirror) if count is None or mirror else []
        if files and (not mirror or any(map(path.resolve().is_relative_to, files))):
            restored.update(files)
            return f"restored and pinned {', '.join(files)}"
        if not (count := (count or 0) + len(files)):
            places = "the trash and the mirror hold" if mirror else "the trash holds"
            raise NoCheckpoint(f"{places} nothing that can go back to {path}")
        return f"restored and pinned {counted(count, 'checkpoint')} in {path}"

    _for_each(paths, act)


@click.command("pin")
@paths_argument
def pin_command(paths: tuple[Path, ...]) -> None:
    """Keep checkpoints whatever the rules say.

    \b
    Example:
      ckptd pin runs/vae/weights_3.pth
    """
    _for_each(paths, lambda path: f"pinned {pins.pin(path)}")


@click.command("unpin")
@paths_argument
def unpin_command(paths: tuple[Path, ...]) -> None:
    """Leave pinned checkpoints, or all those of a run, to the rules again.

    \b
    Example:
      ckptd unpin runs/vae/weights_3.pth
    """

    def act(path: Path) -> str:
        if (count := unpin_run(path)) is not None:
            return f"unpinned {counted(count, 'checkpoint')} in {path}"
        return f"unpinned {path}" if pins.unpin(path) else f"{path} was not pinned"

    _for_each(paths, act)


@click.command("rollback")
@click.argument("run", metavar="RUN", type=PATH)
@click.option("--to", metavar="PATH", type=PATH, help="Go back to this one, not the latest good.")
def rollback_command(run: Path, to: Path | None) -> None:
    """Trash the saves after the latest good one, for trainers that resume from the newest file.

    \b
    Example:
      ckptd rollback runs/vae --to runs/vae/weights_4.pth
    """
    trashed, notes = rollback(run, to)
    for path in trashed:
        show(f"moved {path} to the trash")
    if not trashed:
        show("nothing was moved to the trash")
    for note in notes:
        warn(note)
