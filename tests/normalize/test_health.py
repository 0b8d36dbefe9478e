from math import inf, nan

import pytest
import torch

from tests.formats.oracle import checkpoint, converted, saved, verdict_on


def judged(tmp_path, content, **options):
    return verdict_on(saved(tmp_path / "a.pt", content), **options)


@pytest.mark.parametrize(
    ("key", "values", "problem"),
    [
        ("fc.bias", [1, nan, nan], "2 NaN in fc.bias"),
        ("fc.weight", [1, -inf], "1 Inf in fc.weight"),
        ("rnn.weight_hh_l0", [inf, inf], "2 Inf in rnn.weight_hh_l0"),
        ("bn.running_var", [1, inf], "1 Inf in bn.running_var"),
        ("attn.mask", [0, -inf], None),
        ("weight_quant.observer.min_val", [inf, inf], None),
        ("fc.weight", [3e38, -3e38], None),
    ],
)
def test_which_values_mean_divergence(tmp_path, key, values, problem):
    verdict = judged(tmp_path, {key: torch.tensor(values, dtype=torch.float32)})
    assert (verdict.status, verdict.problem) == ("nonfinite" if problem else "ok", problem)


@pytest.mark.parametrize("length", [7, 300_001])
@pytest.mark.parametrize(
    "dtype",
    [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e5m2, torch.cfloat],
)
def test_every_float_type_is_weighed_and_searched(tmp_path, dtype, length):
    values = (torch.randn(length) * torch.logspace(-7, 1, length)).to(dtype)
    wide = values if dtype.is_complex else values.double()
    assert judged(tmp_path, {"a.weight": values}).norm == pytest.approx(wide.norm().item(), 1e-4)
    for bad in (nan, inf, -inf):
        values[-1] = bad
        state = {"state": {0: {"exp_avg": values}}, "param_groups": []}
        assert judged(tmp_path, {"a.weight": values}).nonfinite == 1
        assert judged(tmp_path, state).nonfinite == 1


@pytest.mark.parametrize("rows", [4, 2000])
def test_only_the_elements_that_a_tensor_covers_count(tmp_path, rows):
    buffer = torch.rand(rows, 300)
    buffer[0, 1::2] = nan
    views = {"a.weight": buffer[1:3], "b.weight": buffer[:, ::2], "c.weight": buffer.t()[::4]}
    verdict = judged(tmp_path, views)
    assert verdict.status == "ok"
    expected = torch.cat([view.flatten() for view in views.values()]).double().norm()
    assert verdict.norm == pytest.approx(expected.item(), 1e-5)
    assert judged(tmp_path, {"a.weight": buffer[:, 1:5]}).problem == "2 NaN in a.weight"


def test_sparse_values_are_searched(tmp_path):
    weights = {"a.weight": torch.tensor([0, nan]).to_sparse()}
    assert judged(tmp_path, weights).problem == "1 NaN in a.weight"


def test_bad_optimizer_state_is_not_a_nan_model(tmp_path):
    content = checkpoint(best_loss=torch.tensor(inf), loss=nan)
    assert judged(tmp_path, content).status == "ok"
    content["optimizer"]["state"][1]["exp_avg_sq"][0] = -inf
    verdict = judged(tmp_path, content, destination=str(tmp_path / "copy.pth"))
    assert (verdict.problem, verdict.model_nan) == ("1 Inf in optimizer/state/1/exp_avg_sq", False)
    assert not (tmp_path / "copy.pth").exists()
    content["model"]["0.bias"][0] = nan
    assert judged(tmp_path, content).model_nan


@pytest.mark.parametrize("as_list", [False, True])
def test_bad_average_beside_a_good_model_is_a_warning(tmp_path, as_list):
    bad = torch.tensor([nan, 1])
    content = checkpoint(ema={"shadow_params": [bad]} if as_list else {"0.weight": bad})
    verdict = judged(tmp_path, content)
    assert verdict.status == "ok"
    assert "1 NaN in ema/" in verdict.warnings[0]
    assert "nan" in str(converted(tmp_path / "a.pt")["original"]["ema"])


def test_bad_average_counts_when_it_is_the_only_network(tmp_path):
    content = {"model": None, "ema": {"0.weight": torch.tensor([nan, 1])}}
    assert judged(tmp_path, content).status == "nonfinite"


@pytest.mark.parametrize("glob", ["*.cache", "head.cache", "module.head.*", "model/head.cache"])
def test_exempt_tensors(tmp_path, glob):
    content = {"model": {"module.head.cache": torch.tensor([nan]), "module.w": torch.ones(1)}}
    assert judged(tmp_path, content, ignore_nonfinite=(glob,)).status == "ok"
    assert judged(tmp_path, content, ignore_nonfinite=("other",)).status == "nonfinite"


@pytest.mark.parametrize("size", [1, 9])
def test_a_parameter_beside_the_networks_is_judged_and_a_plain_tensor_is_not(tmp_path, size):
    values = torch.full((size,), nan)
    assert judged(tmp_path, checkpoint(codes=values)).status == "ok"
    verdict = judged(tmp_path, checkpoint(codes=torch.nn.Parameter(values)))
    assert (verdict.status, verdict.problem) == ("nonfinite", f"{size} NaN in codes")
