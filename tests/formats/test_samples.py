"""Files from GPUs, frameworks and other projects' test suites."""

import hashlib
import json

import torch
from torch import nn

from ckptd.conversion.export import convert
from tests.formats.oracle import assert_same, raw_bytes, request, verdict_on
from tests.running import SHARED, needs_shared

pytestmark = needs_shared
GPU = SHARED / "samples" / "gpu"


def described(value, path=""):
    if isinstance(value, torch.Tensor):
        digest = hashlib.sha256(raw_bytes(value)).hexdigest()
        yield path, [str(value.dtype).removeprefix("torch."), list(value.shape), digest]
    elif isinstance(value, (dict, list, tuple)):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from described(child, f"{path}/{key}")


def test_every_sample_has_its_expected_tensors_under_original(tmp_path):
    listings = list((SHARED / "samples").glob("*/expected.json"))
    assert len(listings) == 2
    for listing in listings:
        for name, expected in json.loads(listing.read_text()).items():
            convert(request(listing.parent / name), tmp_path / "out.pth", force=True)
            found = dict(described(torch.load(tmp_path / "out.pth")["original"]))
            assert {path: found.get(path) for path in expected} == expected, name


def test_data_parallel_sample_loads_strictly_into_the_unwrapped_model(tmp_path):
    convert(request(GPU / "data_parallel.pth"), tmp_path / "out.pth")
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 3))
    model.load_state_dict(torch.load(tmp_path / "out.pth")["model"], strict=True)
    saved = torch.load(GPU / "data_parallel.pth", map_location="cpu")["model_state_dict"]
    assert_same(model[0].weight.data, saved["module.0.weight"])


def test_only_the_damaged_samples_are_refused():
    verdicts = {path.name: verdict_on(path).status for path in GPU.glob("*.pt*")}
    assert {name: status for name, status in verdicts.items() if status != "ok"} == {
        "fp16_overflow_nan.pth": "nonfinite",
        "save_raised_midway.pth.broken": "truncated",
    }
