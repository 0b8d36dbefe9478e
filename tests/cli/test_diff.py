import pytest
import torch

from tests.formats.oracle import checkpoint, saved
from tests.running import ckptd, ckptd_json


def test_keys_config_and_movement(tmp_path):
    mask, sparse = torch.tensor([0, -torch.inf]), torch.eye(2).to_sparse()
    same = {"frozen.weight": torch.ones(300_000), "attn.mask": mask, "graph.edges": sparse}
    old = same | {
        k: torch.ones(4) for k in ("a.weight", "b.weight", "c.bias", "d.bias", "gone.bias")
    }
    new = same | {
        "a.weight": torch.full((4,), 1.5),
        "b.weight": torch.full((4,), 3.0),
        "c.bias": torch.ones(5),
        "d.bias": torch.ones(4).half(),
        "new.bias": torch.ones(1),
    }
    a = saved(tmp_path / "a.pt", {"model": old, "config": {"lr": 0.1, "depth": 2}})
    wrapped = {f"module.{key}": value for key, value in new.items()}
    b = saved(tmp_path / "b.pt", {"net": wrapped, "config": {"lr": 0.2, "depth": 2, "amp": True}})
    assert ckptd_json("diff", a, b) == {
        "added": ["new.bias"],
        "missing": ["gone.bias"],
        "reshaped": {"c.bias": ["[4]", "[5]"]},
        "retyped": {"d.bias": ["float32", "float16"]},
        "config": {"lr": ["0.1", "0.2"], "amp": [None, "True"]},
        "moved": [
            {"key": "b.weight", "distance": 4, "relative": 2, "largest": 2},
            {"key": "a.weight", "distance": 1, "relative": pytest.approx(0.5), "largest": 0.5},
        ],
        "unchanged": [*same, "d.bias"],
    }
    shown = ckptd("diff", a, b, "--top", 1).stdout
    assert "200%  b.weight" in shown
    assert "a.weight" not in shown
    assert "lr: 0.1 -> 0.2" in shown


def test_identical_and_damaged_files(tmp_path):
    a, b = saved(tmp_path / "a.pt", checkpoint()), saved(tmp_path / "b.pt", checkpoint(), True)
    assert "identical" in ckptd("diff", a, b).stdout
    b.write_bytes(b.read_bytes()[:-5])
    assert ckptd("diff", a, b, status=1).stderr.startswith(f"ckptd: {b} is truncated")


@pytest.mark.filterwarnings("ignore")
def test_quantized_layers_shadows_and_tensors_outside_the_network_are_compared(tmp_path):
    def content():
        layers = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(torch.nn.Linear(4, 4)))
        ema = {"shadow_params": [torch.rand(3)]}
        return {"model": layers.state_dict(), "ema": ema, "latents": torch.rand(3)}

    moved = ckptd_json("diff", *(saved(tmp_path / name, content()) for name in "ab"))["moved"]
    packed = "0._packed_params._packed_params"
    expected = {f"{packed}/0", f"{packed}/1", "ema/shadow_params/0", "latents"}
    assert {each["key"] for each in moved} == expected
