import os

import torch

from tests.running import ckptd, ckptd_json
from tests.system.observing import curve


def test_the_demo_does_the_whole_job_and_leaves_the_current_directory_clean(tmp_path):
    (here := tmp_path / "here").mkdir()
    shown = ckptd("demo", cwd=here, env={**os.environ, "TMPDIR": str(tmp_path)}).stdout
    (runs,) = tmp_path.glob("ckptd-demo-*/runs")
    assert os.listdir(here) == []

    latest = ckptd("latest", runs).stdout.strip()
    assert latest in shown.splitlines()
    assert torch.load(latest)["epoch"] == 12
    assert f"tensorboard {runs}" in shown
    losses = dict(curve(runs, "loss/val_loss"))
    assert list(losses) == [1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12]
    whole = {each["epoch"]: each["status"] == "ok" for each in ckptd_json("list", runs)}
    assert whole == {min(losses, key=losses.get): True, 6: False, 11: True, 12: True}
