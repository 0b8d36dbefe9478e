"""The `ckptd` command: finds each subcommand late, and turns errors into one line."""

import gc
import sys
import time
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

import click

from ckptd.conversion.meter import meter
from ckptd.errors import CkptdError
from ckptd.text import cause, printable

if TYPE_CHECKING:
    from ckptd.cli.progress import Bar

# Each command's module and summary, under its heading in --help. A module is imported only when its
# command runs, which keeps `latest` quick.
_TOPICS = {
    "Look": {
        "list": ("listing", "Show each checkpoint, its health and why it is kept."),
        "runs": ("runs", "Compare runs, best first."),
        "status": ("status", "Show the daemon, the disk and any problem."),
        "tensorboard": ("tensorboard", "Serve the curves."),
    },
    "Watch": {
        "watch": ("watch", "Check, evaluate, mirror and prune each new checkpoint."),
        "service": ("service", "Keep `watch` running under systemd."),
        "evaluate": ("evaluate", "Try an evaluator on one checkpoint."),
        "demo": ("demo", "Watch a small training job from start to end."),
    },
    "Resume": {
        "latest": ("queries", "Print the path of the newest good checkpoint."),
        "best": ("queries", "Print the path of the checkpoint with the best score."),
        "rollback": ("upkeep", "Move the saves after the latest good one to the trash."),
    },
    "Free disk": {
        "prune": ("upkeep", "Move what no rule keeps to the trash."),
        "restore": ("upkeep", "Bring a checkpoint back from the trash or the mirror."),
        "pin": ("upkeep", "Keep a checkpoint whatever the rules say."),
        "unpin": ("upkeep", "Leave a pinned checkpoint to the rules again."),
    },
    "Use a checkpoint": {
        "inspect": ("inspect", "Show what it holds."),
        "verify": ("verify", "Read it in full, and say whether it is damaged."),
        "convert": ("convert", "Write it so that it loads anywhere."),
        "diff": ("diff", "Compare it with another."),
        "average": ("average", "Average its weights with those of others."),
    },
}
MODULE_OF = {name: module for topic in _TOPICS.values() for name, (module, _) in topic.items()}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULE_OF)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULE_OF:
            return None
        module = import_module(f"ckptd.cli.{MODULE_OF[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, MODULE_OF))
        for heading, topic in _TOPICS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), text) for name, (_, text) in topic.items()])


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ckptd")
def ckptd() -> None:
    """Look after PyTorch checkpoints: check, evaluate, mirror and prune them.

    \b
    Example:
      ckptd watch runs --keep-last 3
    """


def _bar(since: float, description: str) -> "Bar":
    from ckptd.cli.progress import Bar

    return Bar(description, since)


def main() -> None:
    meter.set(partial(_bar, time.monotonic()))
    try:
        ckptd(prog_name="ckptd")
    except (CkptdError, OSError) as error:
        click.echo(f"ckptd: {printable(cause(error))}", err=True)
        sys.exit(error.exit_status if isinstance(error, CkptdError) else 1)
    finally:
        gc.freeze()  # Or Python walks every object several times more as it exits.
