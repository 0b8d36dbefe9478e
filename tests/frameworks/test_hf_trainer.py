import os
import signal

import pytest
import torch
from safetensors.torch import load_file

from tests.frameworks.jobs import train
from tests.running import ckptd, daemon, wait_for

pytestmark = pytest.mark.frameworks


def steps_in(directory):
    return sorted(int(name.removeprefix("checkpoint-")) for name in os.listdir(directory))


def test_the_trainer_is_killed_pruned_resumes_and_loads_its_best_at_the_end(tmp_path):
    alone, watched = tmp_path / "alone", tmp_path / "watched"
    watched.mkdir()
    train("hf_job.py", alone, "--result", tmp_path / "expected.pt")

    with daemon(tmp_path / "log", watched, "--keep-last", 2):
        train("hf_job.py", watched, "--die-at", 28, status=-signal.SIGKILL)
        wait_for(lambda: not {4, 12, 16} & set(steps_in(watched)))
        resume = ckptd("latest", watched, "--original").stdout.strip()
        assert resume == str(watched / "checkpoint-24")
        train("hf_job.py", watched, "--resume", resume, "--result", tmp_path / "reached.pt")
        wait_for(lambda: steps_in(watched) == [8, 36, 40])

    last = [load_file(run / "checkpoint-40" / "model.safetensors") for run in (watched, alone)]
    torch.testing.assert_close(*last, rtol=0, atol=0)
    reached = torch.load(tmp_path / "reached.pt")
    torch.testing.assert_close(reached, torch.load(tmp_path / "expected.pt"), rtol=0, atol=0)
    for key, best in load_file(alone / "checkpoint-8" / "model.safetensors").items():
        assert reached[key].equal(best)
