import os

import pytest

from tests.evaluation.material import save_step, write_evaluator
from tests.running import ckptd, ckptd_json


@pytest.fixture
def run(tmp_path):
    save_step(tmp_path / "run", 100, 3)
    return tmp_path / "run"


def command(output):
    return ["--eval-command", f"sh -c 'echo \"$0\"' '{output}'"]


def test_scores_and_images_are_shown_and_nothing_is_left_behind(run, tmp_path):
    changes = "def samples(model, batch): return {'../a\\x1b': batch}"
    write_evaluator(tmp_path / "eval.py", changes)
    (tmp_path / "tmp").mkdir()
    done = ckptd(
        *("evaluate", "run/step_100.pt", "--eval", "eval.py", "--images", "out"),
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
    )
    rows = [line.split()[:2] for line in done.stdout.splitlines()]
    assert rows == [["val_loss", "9"], ["../a\\x1b", "image,"]]
    files = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {"eval.py", "run/step_100.pt", "out/..%2Fa%5Cx1b.png"}


def test_a_failure_shows_its_traceback_and_ends_with_one_line(run, tmp_path):
    file = write_evaluator(tmp_path / "eval.py", "def loss(model, batch): return 1 / 0")
    done = ckptd("evaluate", run / "step_100.pt", "--eval", file, status=1)
    *traceback, last = done.stderr.splitlines()
    assert last == f"ckptd: {file}: loss failed at line 12: ZeroDivisionError: division by zero"
    assert any("return 1 / 0" in line for line in traceback)
    assert done.stdout == ""


def test_nan_is_a_failure_and_strict_json(run):
    result = ckptd_json("evaluate", run / "step_100.pt", *command("NaN"), status=1)
    assert result == {"metrics": {"val_loss": None}, "images": []}


@pytest.mark.parametrize("path", ["run/step_100.pt", "run", "."])
def test_the_evaluator_is_told_the_run_however_the_checkpoint_is_named(run, path):
    (run / "answer").write_text("5")
    options = ["--eval-command", """sh -c 'cat "$CKPTD_RUN/answer"'"""]
    assert ckptd_json("evaluate", path, *options, cwd=run.parent)["metrics"] == {"val_loss": 5}


def test_a_bad_checkpoint_is_not_evaluated(run):
    save_step(run, 200, float("nan"))
    done = ckptd("evaluate", run / "step_200.pt", *command(1), status=1)
    assert "step_200.pt is nonfinite" in done.stderr
    assert done.stdout == ""


def test_an_evaluator_must_be_named(run):
    assert "--eval FILE.py" in ckptd("evaluate", run / "step_100.pt", status=2).stderr
