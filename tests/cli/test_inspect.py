import math

import torch

from tests.formats.oracle import checkpoint, flip_bit_of, saved
from tests.running import ckptd, ckptd_json


def test_shows_parts_position_metrics_config_and_health(tmp_path, monkeypatch):
    content = checkpoint(epoch=3, val_loss=0.25, best_loss=math.inf, config={"net": {"width": 6}})
    content["model"] = {f"module.{key}": value for key, value in content["model"].items()}
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
    path = saved(tmp_path / "last.pt", content)
    shown = ckptd("inspect", path).stdout
    for fact in (
        "position  epoch 3",
        "health    ok",
        "model: 69 parameters in 9 tensors, 280 B, float32/int64 on cuda:1, saved under module.",
        "val_loss = 0.25",
        "net.width = 6",
    ):
        assert fact in shown
    found = ckptd_json("inspect", path)
    assert [part["role"] for part in found["parts"]] == ["model", "optimizer"]
    assert found["metrics"] == {"val_loss": 0.25, "best_loss": None}


def test_damaged_file_is_still_described(tmp_path):
    content = checkpoint()
    path = flip_bit_of(saved(tmp_path / "a.pt", content), content["model"]["0.weight"])
    shown = ckptd("inspect", path, status=1).stdout
    assert "corrupt: checksum mismatch in model/0.weight" in shown
    assert "69 parameters" in shown
