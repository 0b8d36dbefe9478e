import pytest
import torch
from torch import nn

from ckptd.normalize.prefixes import renaming
from tests.formats.oracle import assert_same, network, round_trip, verdict_on


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        (["module.a.weight", "module.submodule.weight"], ["a.weight", "submodule.weight"]),
        (["module.a", "b"], ["module.a", "b"]),
        (["submodule.a", "submodule.b"], ["submodule.a", "submodule.b"]),
        (["module.a.module.b", "module.c"], ["a.module.b", "c"]),
        (["_orig_mod.module.a", "_orig_mod.module.b"], ["a", "b"]),
        (["module._orig_mod.a"], ["a"]),
        (["layers.0._orig_mod.w.weight", "head"], ["layers.0.w.weight", "head"]),
        (["_fsdp_wrapped_module.a._checkpoint_wrapped_module.b"], ["a.b"]),
        (["my_orig_mod.a"], ["my_orig_mod.a"]),
    ],
)
def test_only_wrappers_are_removed(keys, names):
    change = renaming(keys)
    assert [change.names.get(key, key) for key in keys] == names


def test_wrapped_model_gives_the_plain_ones_state_dict_and_metadata(tmp_path):
    model = network()
    wrapped = nn.ModuleDict({"_orig_mod": nn.DataParallel(model)})
    copy = round_trip(tmp_path, wrapped.state_dict())
    assert_same(copy["model"], model.state_dict())
    assert_same(copy["original"], wrapped.state_dict())
    assert copy["source"]["renamed"] == {"model": ["_orig_mod.", "module."]}


def test_clash_renames_nothing_and_is_reported(tmp_path):
    weights = {"layers.0._orig_mod.w.weight": torch.ones(2), "layers.0.w.weight": torch.zeros(2)}
    assert_same(round_trip(tmp_path, weights)["model"], weights)
    (warning,) = verdict_on(tmp_path / "saved.pth").warnings
    assert "would both be named layers.0.w.weight" in warning
