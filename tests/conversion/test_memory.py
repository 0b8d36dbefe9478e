"""Memory stays flat: no command holds even one whole tensor of these."""

import weakref

import pytest
import torch

import ckptd
from benchmarks.harness import CKPTD, process
from ckptd.conversion import collector
from tests.formats.oracle import saved

TENSOR_BYTES = 100_000_000


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    weights = {"fc.weight": torch.rand(1000).repeat(TENSOR_BYTES // 4000, 1)}
    path = saved(tmp_path_factory.mktemp("large") / "large.pt", weights)
    yield path
    path.unlink()


@pytest.mark.parametrize(
    "command",
    [
        "convert {large} {out}.pth",
        "convert {large} {out}.safetensors --dtype bfloat16",
        "average {large} {large} {large} {large} --output {out}.pth",
        "diff {large} {large}",
    ],
)
def test_peak_memory_is_below_one_tensor(large, tmp_path, command):
    usage = process(CKPTD, *(w.format(large=large, out=tmp_path / "out") for w in command.split()))
    for output in tmp_path.iterdir():
        output.unlink()
    assert usage.memory < TENSOR_BYTES


def test_loaded_tensors_are_freed_without_the_collector(tmp_path):
    path = saved(tmp_path / "small.pt", {"fc.weight": torch.rand(2, 2)})
    with collector.paused():
        weight = weakref.ref(ckptd.load(path)["model"]["fc.weight"])
        assert weight() is None
