import os
import signal

import pytest
import torch

from tests.frameworks.jobs import train
from tests.running import ckptd, daemon, wait_for

pytestmark = pytest.mark.frameworks


def test_lightning_is_killed_pruned_and_resumes_to_the_same_weights(tmp_path):
    alone, watched = tmp_path / "alone", tmp_path / "watched"
    watched.mkdir()
    train("lightning_job.py", alone)

    with daemon(tmp_path / "log", watched, "--keep-last", 2):
        train("lightning_job.py", watched, "--die-at", 6, status=-signal.SIGKILL)
        wait_for(lambda: not list(watched.glob("epoch=[0-3]-*")))
        resume = ckptd("latest", watched, "--original").stdout.strip()
        assert torch.load(resume)["epoch"] == 5
        train("lightning_job.py", watched, "--resume", resume)
        final = "epoch=11-step=48.ckpt"
        expected, reached = torch.load(alone / final), torch.load(watched / final)
        (callback,) = reached["callbacks"].values()
        best, torn = os.path.basename(callback["best_model_path"]), "epoch=6-step=28.ckpt"
        kept = {best, torn, "epoch=10-step=44.ckpt", final, "last.ckpt"}
        # Lightning saves epoch 6 again under another name, since the torn file has its own.
        wait_for(lambda: set(os.listdir(watched)) - {"epoch=6-step=28-v1.ckpt"} == kept)

    torch.testing.assert_close(reached["state_dict"], expected["state_dict"], rtol=0, atol=0)
    moments = [saved["optimizer_states"][0]["state"] for saved in (reached, expected)]
    torch.testing.assert_close(*moments, rtol=0, atol=0)
