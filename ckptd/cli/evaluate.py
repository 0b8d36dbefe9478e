"""`ckptd evaluate`: try an evaluator on one checkpoint, in the foreground."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from ckptd.cli.options import setting_options
from ckptd.cli.output import json_option, show_json
from ckptd.commands.access import as_one_save
from ckptd.commands.latest import Question, answer
from ckptd.commands.named import request_for_path
from ckptd.commands.sources import run_of
from ckptd.config.settings import Settings
from ckptd.errors import EvaluatorError, NothingSaved, UsageError
from ckptd.evaluation.trial import evaluate_once
from ckptd.filesystem import durable
from ckptd.findings import Evaluation
from ckptd.text import printable, size_text


@click.command("evaluate")
@click.argument("path", type=click.Path(path_type=Path))
@setting_options(
    "eval",
    "eval_command",
    "eval_python",
    "eval_device",
    "eval_timeout",
    "best_by",
    "model_key",
    "ignore_nonfinite",
)
@click.option(
    "--images",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the sample images there.",
)
@json_option
def evaluate_command(path: Path, given: dict[str, Any], images: Path | None, as_json: bool) -> None:
    """Evaluate one checkpoint as `watch` would, and record nothing.

    \b
    Example:
      ckptd evaluate runs/vae/weights_3.pth --eval eval.py
    """
    settings = Settings(**given)
    if not settings.evaluates:
        raise UsageError("name an evaluator with --eval FILE.py or --eval-command COMMAND")
    request = request_for_path(path)
    try:
        evaluation = evaluate_once(request, path, run_of(path), _original_of(path), settings)
    except EvaluatorError as error:
        for line in error.details.splitlines():
            click.echo(printable(line), err=True)
        raise
    if images:
        _write_images(evaluation, images)
    if as_json:
        show_json({"metrics": evaluation.scores, "images": list(evaluation.images)})
    elif evaluation.has_passed:
        click.echo("the evaluator returned None, so this run is not its own")
    else:
        click.echo(_table_text(evaluation))
    if unusable := [name for name, score in evaluation.scores.items() if math.isnan(score)]:
        raise EvaluatorError(f"{path}: the evaluator returned NaN for {', '.join(unusable)}")


def _original_of(path: Path) -> Path:
    if not path.is_dir() or as_one_save(path.resolve()):
        return path
    with suppress(NothingSaved):
        return Path(answer(path, Question("latest", "either")).checkpoint["original"] or path)
    return path


def _write_images(evaluation: Evaluation, directory: Path) -> None:
    durable.make_directory(directory.absolute())
    for name, png in evaluation.images.items():
        durable.write_bytes(directory / f"{quote(printable(name), safe=' ')}.png", png)


def _table_text(evaluation: Evaluation) -> str:
    rows = [(printable(name), f"{score:.6g}") for name, score in evaluation.scores.items()]
    rows += [
        (printable(name), f"image, {size_text(len(png))}")
        for name, png in evaluation.images.items()
    ]
    width = max((len(name) for name, _ in rows), default=0)
    return "\n".join(f"{name:{width}}  {value}" for name, value in rows)
