"""An evaluator that is any program: it gets the copy's path, and ends its output with JSON."""

import json
import os
import subprocess
from contextlib import closing
from multiprocessing.connection import wait
from typing import Any

from ckptd.errors import EvaluatorError
from ckptd.evaluation.evaluator import ORIGINAL_VARIABLE, Evaluator, Results
from ckptd.normalize.metric_names import MAIN_LOSS
from ckptd.text import cause
from ckptd.workers.output import Output
from ckptd.workers.process import ending_text

TAIL_BYTES = 1 << 20
DETAIL_LINES = 40
POLL_SECONDS = 0.02


def check(evaluator: Evaluator) -> None:
    """A program cannot be tried without a checkpoint; that it exists is known from its version."""


def evaluate(evaluator: Evaluator, copy: str, run: str, original: str) -> Results:
    status, output, errors = _run(evaluator, copy, {"CKPTD_RUN": run, ORIGINAL_VARIABLE: original})
    details = "\n".join((output + errors).splitlines()[-DETAIL_LINES:])
    if status:
        last_words = "".join(f": {line[:200]}" for line in errors.strip().splitlines()[-1:])
        raise EvaluatorError(f"{evaluator.name} {ending_text(status)}{last_words}", details)
    try:
        return scores_in(output), {}
    except (ValueError, OverflowError) as error:
        raise EvaluatorError(f"{evaluator.name} {error}", details) from None


def scores_in(output: str) -> dict[str, float]:
    """The numbers in the JSON that ends the output. Progress lines may come before it."""
    text = "\n" + output.strip()
    start = text.rfind("\n{") if text.endswith("}") else text.rfind("\n")
    try:
        printed = json.loads(text[max(start, 0) :], parse_int=float)
    except ValueError:
        raise ValueError('did not end its output with JSON such as {"val_loss": 0.5}') from None
    named = printed if isinstance(printed, dict) else {MAIN_LOSS: printed}
    scores = {name: value for name, value in named.items() if isinstance(value, float)}
    if MAIN_LOSS in named.keys() - scores.keys():
        raise ValueError(
            f"printed {json.dumps(named[MAIN_LOSS])[:60]} as {MAIN_LOSS}, not a number"
        )
    if not scores:
        raise ValueError("printed JSON with no number in it")
    return scores


def _run(evaluator: Evaluator, copy: str, paths: dict[str, str]) -> tuple[int, str, str]:
    with (
        closing(Output(head=0, tail=TAIL_BYTES)) as output,
        closing(Output(head=0, tail=TAIL_BYTES)) as errors,
    ):
        try:
            with output.writer, errors.writer:
                program = subprocess.Popen(
                    [*evaluator.command, copy],
                    stdout=output.writer,
                    stderr=errors.writer,
                    env=os.environ | paths | {"CKPTD_DEVICE": evaluator.device},
                )
        except OSError as error:
            raise EvaluatorError(f"cannot run the evaluator {cause(error)}") from None
        return _follow(program, [output, errors]), output.text, errors.text


def _follow(program: subprocess.Popen[bytes], pipes: list[Any]) -> int:
    """Read until the program exits, as a helper that it leaves running holds the pipes open."""
    while pipes := [pipe for pipe in pipes if not pipe.ended]:
        wait(pipes, POLL_SECONDS)
        has_exited = program.poll() is not None
        for pipe in pipes:
            pipe.read()
        if has_exited:
            break
    return program.wait()
