"""`ckptd convert`."""

import gc

import click

from ckptd.cli import reading
from ckptd.cli.output import warn
from ckptd.cli.progress import Bar, with_progress
from ckptd.commands.named import request_for_path
from ckptd.conversion.export import convert
from ckptd.conversion.statuses import label, sentence


@click.command("convert")
@click.argument("source", metavar="SRC", type=reading.PATH)
@click.argument("destination", metavar="DEST", type=reading.PATH)
@click.option(
    "--layout",
    type=click.Choice(["normalized", "original", "weights", "pretrained"]),
    help="normalized (the default), the trainer's own structure, one bare state dict, "
    "or a directory for from_pretrained.",
)
@click.option("--part", metavar="KEY", help="model, ema, optimizer, or the trainer's own key.")
@click.option("--dtype", metavar="NAME", help="Cast the networks' floats, to bfloat16 for one.")
@reading.model_key_option
@reading.ignore_option
@reading.force_option
def convert_command(
    source: str,
    destination: str,
    layout: str | None,
    part: str | None,
    dtype: str | None,
    model_key: str | None,
    ignore: tuple[str, ...],
    force: bool,
) -> None:
    """Verify a checkpoint and write it so that it loads anywhere.

    SRC is a file, a checkpoint directory, or a run directory, which means its latest.
    A DEST that ends in .safetensors gets the weights in that format.

    \b
    Example:
      ckptd convert runs/vae model.safetensors --dtype bfloat16
    """
    # The process ends with the work, so collecting a large parse gains nothing.
    gc.disable()

    def work(bar: Bar) -> None:
        request = request_for_path(source).as_asked(model_key, ignore)
        verdict = convert(
            request,
            destination,
            layout=layout,
            part=part,
            model_key=model_key,
            dtype=dtype,
            force=force,
            progress=bar,
        )
        if verdict.status != "ok":
            warn(f"warning: {sentence(label(request), verdict.status, verdict.problem)}")
        for warning in verdict.warnings:
            warn(f"warning: {label(request)}: {warning}")

    with_progress(source, work)
