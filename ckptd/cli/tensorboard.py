"""`ckptd tensorboard`: serve a tree's curves."""

import os
import sys
from pathlib import Path

import click

from ckptd import api

# TensorBoard otherwise thins each curve to 1,000 points and 10 images.
SAMPLES = "scalars=100000,images=100"


@click.command("tensorboard")
@click.argument("directory", metavar="[DIR]", default=".", type=click.Path(path_type=Path))
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: the first free from 6006.")
def tensorboard_command(directory: Path, host: str, port: int | None) -> None:
    """Serve the curves in TensorBoard, which has no login: hence this machine only, by default.

    \b
    Example:
      ckptd tensorboard runs --port 6006
    """
    options = [f"--logdir={api.tensorboard_directory(directory)}", f"--host={host}"]
    options += [] if port is None else [f"--port={port}"]
    # -P keeps the current directory, which may be a watched tree, off the import path.
    program = [sys.executable, "-P", "-m", "tensorboard.main"]
    os.execv(sys.executable, [*program, f"--samples_per_plugin={SAMPLES}", *options])
