"""`ckptd demo`."""

import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from ckptd.demo import stage
from ckptd.errors import CkptdError
from ckptd.text import printable


@click.command("demo")
def demo_command() -> None:
    """Watch a small training job from start to end, in a temporary directory.

    The trainer only calls torch.save, and one of its saves is cut off. ckptd checks, converts,
    evaluates, plots and prunes. It takes under a minute and needs no network.

    \b
    Example:
      ckptd demo
    """
    home = Path(tempfile.mkdtemp(prefix="ckptd-demo-"))
    runs = home / "runs"
    click.echo(_typed("ckptd", *stage.watch_arguments(runs)) + " &")
    stage.play(runs, _narrate)
    for query in ("list", "best", "latest"):
        click.echo(f"\n{_typed('ckptd', query, str(runs))}")
        if subprocess.run([sys.executable, "-P", "-m", "ckptd", query, runs]).returncode:
            raise CkptdError(f"the demo's `ckptd {query}` failed")
    click.echo(f"\nOpen the curves:\n{_typed(_own_name(), 'tensorboard', str(runs))}")
    click.echo(f"Remove the demo's files:\n{_typed('rm', '-r', str(home))}")


def _narrate(speaker: str, line: str) -> None:
    click.echo(f"{speaker:>7} | {printable(line)}")


def _typed(*argv: str) -> str:
    return f"$ {printable(shlex.join(argv))}"


def _own_name() -> str:
    """`make demo` runs from a virtual environment that is not on PATH."""
    return "ckptd" if shutil.which("ckptd") else str(Path(sys.executable).with_name("ckptd"))
