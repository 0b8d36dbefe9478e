import pytest
import torch

from tests.formats.oracle import saved
from tests.running import ckptd


@pytest.fixture
def run(tmp_path):
    for step, loss in ((1, 0.1), (2, 0.2), (4, 0.9), (8, 0.8), (16, torch.nan)):
        weights = {"fc.weight": torch.full((2,), step + 0 * loss)}
        saved(tmp_path / "run" / f"step_{step}.pt", {"model": weights, "val_loss": loss})
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("choice", "mean"), [(". --last 2", 6), (". --best 2", 1.5), ("step_1.pt step_8.pt", 4.5)]
)
def test_chosen_checkpoints_are_averaged(run, choice, mean):
    ckptd("average", *choice.split(), "--output", "../mean.pth", cwd=run)
    assert torch.load(run.parent / "mean.pth")["model"]["fc.weight"].tolist() == [mean] * 2


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("step_1.pt step_16.pt -o ../mean.pth", 1, "step_16.pt is non-finite"),
        ("step_1.pt step_2.pt -o step_2.pt --force", 2, "step_2.pt is an input"),
        (". -o ../mean.pth", 2, "--last N or --best N"),
    ],
)
def test_bad_request_gets_one_line(run, arguments, status, message):
    (line,) = ckptd("average", *arguments.split(), cwd=run, status=status).stderr.splitlines()
    assert message in line
    assert not (run.parent / "mean.pth").exists()
