import os

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from ckptd.conversion.export import convert
from ckptd.errors import CkptdError, UsageError
from tests.formats.oracle import assert_same, checkpoint, network, request, saved


def exported(tmp_path, content, name="out.pth", **options):
    convert(request(saved(tmp_path / "a.pt", content)), tmp_path / name, force=True, **options)
    return (load_file if name.endswith(".safetensors") else torch.load)(tmp_path / name)


def test_layouts_and_parts(tmp_path):
    model, average = network(), network(1).state_dict()
    content = checkpoint() | {"model": nn.DataParallel(model).state_dict(), "shadow": average}
    assert_same(exported(tmp_path, content, layout="original"), content)
    assert_same(exported(tmp_path, content, layout="weights"), model.state_dict())
    assert_same(exported(tmp_path, content, part="ema"), average)
    assert_same(exported(tmp_path, content, part="optimizer"), content["optimizer"])
    assert_same(exported(tmp_path, content, layout="normalized", part="shadow")["model"], average)


def test_safetensors_has_tied_and_strided_tensors_whole(tmp_path):
    table = torch.rand(900, 700)
    weights = {
        "a.count": torch.arange(3, dtype=torch.int8),
        "embed.weight": table,
        "head.weight": table,
        "turned.weight": table.t(),
        "sparse_rows.weight": table[1::3, 5:],
        "one_long_row.weight": table.view(1, -1)[:, ::2],
        "conv.weight": torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "wide.bias": torch.rand(3).expand(2, 3),
        "lazy.bias": torch.randn(3, dtype=torch.cfloat).conj(),
        "empty.bias": torch.empty(0, 3),
    }
    found = exported(tmp_path, weights, "out.safetensors")
    assert found.keys() == weights.keys()
    for key, value in weights.items():
        assert torch.equal(found[key], value), key


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float64", "float8_e4m3fn"])
def test_cast_rounds_as_torch_does_and_leaves_the_rest(tmp_path, name):
    content = checkpoint()
    table = torch.randn(300_000) * torch.logspace(-9, 1, 300_000)
    content["model"] |= {"a.weight": table, "b.weight": table, "c.weight": table.bfloat16()}
    copy = exported(tmp_path, content, dtype=name)
    for key, value in content["model"].items():
        expected = value.to(getattr(torch, name)) if value.is_floating_point() else value
        assert_same(copy["model"][key], expected, key)
    assert copy["model"]["a.weight"].data_ptr() == copy["model"]["b.weight"].data_ptr()
    assert copy["original"]["model"] is copy["model"]
    assert_same(copy["optimizer"], content["optimizer"])


def test_cast_that_overflows_is_refused_but_a_mask_is_not(tmp_path):
    weights = {"attn.mask": torch.tensor([0, -torch.inf]), "fc.weight": torch.tensor([65504.0])}
    assert exported(tmp_path, weights, dtype="fp16")["model"]["attn.mask"][1] == -torch.inf
    weights["fc.weight"][0] = 70_000
    with pytest.raises(CkptdError, match=r"fc\.weight holds 70000, which overflows float16"):
        exported(tmp_path, weights, "half.safetensors", dtype="float16")
    assert sorted(os.listdir(tmp_path)) == ["a.pt", "out.pth"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"part": "teacher"}, "has no part teacher; choose --part from model, optimizer"),
        ({"dtype": "int8"}, "cannot cast to int8"),
        ({"layout": "original", "part": "model"}, "leave out --part"),
        ({"name": "out.safetensors", "part": "optimizer"}, "safetensors cannot hold state"),
    ],
)
def test_impossible_export_says_why(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        exported(tmp_path, checkpoint(), **options)
    assert os.listdir(tmp_path) == ["a.pt"]


def test_no_member_of_a_save_is_overwritten_by_its_own_export(tmp_path):
    content = checkpoint()
    files = [saved(tmp_path / "run" / name, content[name]) for name in content]
    with pytest.raises(UsageError, match="is an input"):
        convert(request(*files), tmp_path / "run", layout="original", force=True)
    saved(tmp_path / "out" / "unrelated.pt", 1)
    convert(request(*files), tmp_path / "out", layout="original", force=True)
    assert sorted(os.listdir(tmp_path / "out")) == ["model", "optimizer", "unrelated.pt"]
    assert sorted(os.listdir(tmp_path)) == ["out", "run"]
