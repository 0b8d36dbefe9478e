"""The options that the commands on single checkpoints have in common."""

import click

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
