"""The options that the commands on single checkpoints have in common."""

import click
import msgspec

from ckptd.findings import Request


def as_asked(request: Request, model_key: str | None, ignore: tuple[str, ...] = ()) -> Request:
    """The options of the command, on top of what the tree's store recorded."""
    return msgspec.structs.replace(
        request,
        model_key=model_key or request.model_key,
        ignore_nonfinite=request.ignore_nonfinite + ignore,
    )


model_key_option = click.option(
    "--model-key", metavar="KEY", help="The main network, where ckptd cannot tell."
)
ignore_option = click.option(
    "--ignore-nonfinite",
    "ignore",
    metavar="GLOB",
    multiple=True,
    help="Tensors that may hold NaN or Inf. Repeatable.",
)
force_option = click.option("--force", is_flag=True, help="Overwrite an existing output.")
PATH = click.Path(readable=False)
