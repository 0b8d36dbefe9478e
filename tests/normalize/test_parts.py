"""Which network is the model, and which optimizer and average are its own."""

import pytest
import torch
from torch.optim.swa_utils import AveragedModel

from ckptd.conversion.jobs import outline
from tests.formats.oracle import assert_same, converted, network, round_trip, saved, verdict_on


def net(width=3):
    return {"fc.weight": torch.rand(width, 2), "fc.bias": torch.rand(width)}


def opt(width=3):
    return {"state": {0: {"exp_avg": torch.rand(width, 2)}}, "param_groups": [{"params": [0]}]}


def made(keys):
    return {key: opt() if "opt" in key.lower() else net() for key in keys.split()}


@pytest.mark.parametrize(
    ("keys", "model", "optimizer", "ema"),
    [
        ("model_state_dict optimizer_state_dict", "model_state_dict", "optimizer_state_dict", None),
        ("model model_d optim optim_d", "model", "optim", None),
        (
            "disc_state_dict gen_state_dict opt_d_state opt_g_state",
            "gen_state_dict",
            "opt_g_state",
            None,
        ),
        ("netD netG optimizerD optimizerG", "netG", "optimizerG", None),
        ("d g g_ema d_optim g_optim", "g", "g_optim", "g_ema"),
        ("generator critic gen_opt critic_opt", "generator", "gen_opt", None),
        ("state_dict state_dict_ema optimizer", "state_dict", "optimizer", "state_dict_ema"),
        ("teacher student optimizer", "student", "optimizer", None),
        ("ema optimizer", "ema", "optimizer", "ema"),
        ("model criterion optimizer optimizer_center", "model", "optimizer", None),
        ("model optim_d", "model", None, None),
        ("actor critic actor_optimizer critic_optimizer", None, None, None),
        ("encoder decoder optimizer", None, None, None),
        ("netG_A netG_B netD_A", None, None, None),
        ("model1 model2", None, None, None),
        ("model generator optim", "model", "optim", None),
        ("state_dict anchor_generator", "state_dict", None, None),
        ("model generator discriminator", "generator", None, None),
        ("encoder best_encoder", "encoder", None, None),
        ("G D D_ema", "G", None, None),
    ],
)
def test_main_parts(tmp_path, keys, model, optimizer, ema):
    copy = round_trip(tmp_path, made(keys))
    expected = {"model": model, "optimizer": optimizer, "ema": ema}
    for role, key in expected.items():
        assert copy[role] is copy["original"].get(key), role
    assert sorted([*copy["models"], *copy["optimizers"]]) == sorted(keys.split())


def test_a_lone_candidate_that_belongs_to_something_else_is_not_taken(tmp_path):
    assert round_trip(tmp_path, {"best_model": net(), "head": net(5)})["model"] is None
    assert round_trip(tmp_path, {"G": net(), "D": net(5), "optimizer": opt(5)})["optimizer"] is None
    of_a_scalar = opt() | {"state": {0: {"exp_avg": torch.rand(1), "step": torch.tensor(3.0)}}}
    assert round_trip(tmp_path, {"model": net(), "alpha_optim": of_a_scalar})["optimizer"] is None


@pytest.mark.parametrize(
    "other",
    [
        {"config": {"class_weights": torch.tensor([1, torch.inf]), "lr": 0.1}},
        {"model_args": {"pos_weight": torch.ones(2), "depth": 3}},
        {"opt": {"class_weights": torch.ones(2), "lr": 0.1}},
        {"stats": {"running_loss": torch.tensor(torch.nan), "step": 3}},
        {"val_stats": {"iou": torch.tensor([0.3, torch.nan]), "w_iou": torch.tensor(0.3)}},
        {"best_model": {"iou": torch.tensor([0.3, torch.nan])}},
    ],
)
def test_settings_and_scores_that_are_tensors_are_no_part(tmp_path, other):
    path = saved(tmp_path / "a.pt", {"unet": net(), "optimizer": opt(), **other})
    copy = converted(path)
    assert (list(copy["models"]), list(copy["optimizers"])) == (["unet"], ["optimizer"])
    assert copy["optimizer"] is not None
    assert verdict_on(path).status == "ok"


def test_model_key_names_the_network_and_finds_its_optimizer(tmp_path):
    path = saved(tmp_path / "a.pt", made("actor critic actor_optimizer critic_optimizer"))
    assert "choose one of actor, critic with --model-key" in verdict_on(path).warnings[0]
    copy = converted(path, model_key="critic")
    assert copy["model"] is copy["models"]["critic"]
    assert copy["optimizer"] is copy["optimizers"]["critic_optimizer"]
    assert "no network named policy" in verdict_on(path, model_key="policy").warnings[0]


def test_weights_beside_other_values_are_the_model(tmp_path):
    weights = net()
    assert_same(dict(round_trip(tmp_path, weights | {"epoch": 3})["model"]), weights)


def test_averaged_model_is_ready_for_the_plain_network(tmp_path):
    model = network()
    copy = round_trip(
        tmp_path, {"model": model.state_dict(), "swa": AveragedModel(model).state_dict()}
    )
    assert_same(dict(copy["ema"]), dict(model.state_dict()))


def test_average_is_taken_out_of_a_wrapper_that_holds_both_networks(tmp_path):
    online, average = net(), net()
    wrapper = {"initted": torch.tensor(True), "step": torch.tensor(3)}
    wrapper |= {f"online_model.{key}": value for key, value in online.items()}
    wrapper |= {f"ema_model.{key}": value for key, value in average.items()}
    assert_same(round_trip(tmp_path, {"model": online, "ema": wrapper})["ema"], average)


def test_keys_of_several_files_do_not_change_from_save_to_save(tmp_path):
    files = [
        saved(tmp_path / "net_d_5000.pth", {"params": net(5)}),
        saved(tmp_path / "net_g_5000.pth", {"params": net(), "params_ema": net()}),
        saved(tmp_path / "5000.state", {"optimizers": [opt(), opt(5)]}),
    ]
    copy = converted(*files)
    assert list(copy["models"]) == ["net_d", "net_g/params", "net_g/params_ema"]
    assert copy["model"] is copy["original"]["net_g_5000.pth"]["params"]
    assert copy["ema"] is copy["models"]["net_g/params_ema"]
    assert copy["optimizer"] is copy["original"]["5000.state"]["optimizers"][0]
    assert verdict_on(*files).main_file == "net_g_5000.pth"


def test_optimizer_in_the_generators_file_is_the_main_one(tmp_path):
    copy = converted(
        *(saved(tmp_path / f"{n}_800_loss=0.25.pth", made("model optimizer")) for n in "DG")
    )
    assert copy["model"] is copy["models"]["G"]
    assert copy["optimizer"] is copy["original"]["G_800_loss=0.25.pth"]["optimizer"]


@pytest.mark.parametrize(
    "content",
    [
        {"module": {"fc.weight": torch.empty(0)}, "ds_config": {}},
        {"module": net(), "mp_world_size": 2},
        {"model": net(), "args": {"tensor_model_parallel_size": 4}},
    ],
)
def test_one_ranks_share_is_not_a_model(tmp_path, content):
    copy = round_trip(tmp_path, content)
    assert (copy["model"], len(copy["models"])) == (None, 1)


T = torch.rand(4, 3)


@pytest.mark.parametrize(
    ("content", "weights", "optimizer"),
    [
        ({"w": T, "b": T}, "network", False),
        ({"W1": T, "b1": T, "W2": T}, "network", False),
        ({"lora_unet_down.lora_up.weight": T, "lora_unet_down.alpha": T[0, 0]}, "network", False),
        ({"net": {"table": T}}, "network", False),
        ({"anything": {"deep": net()}}, "network", False),
        ({"x": T, "y": T}, "loose", False),
        ({"features": T, "weights": T}, "loose", False),
        ({"001.jpg": T, "002.jpg": T}, "loose", False),
        ({"precision": T, "recall": T}, "loose", False),
        (((3, T, T, opt()), 30_000), "loose", True),
        ({"python": (3,), "numpy": ("MT19937", T), "cpu": T}, None, False),
        ({"rng_state": {"torch": T}}, None, False),
        ({"val.loss": T[0, 0], "val.acc": T[0, 1]}, None, False),
        ({"best_k_models": {"/run/epoch=1.ckpt": T[0, 0]}}, None, False),
        (opt(), None, True),
        (opt()["state"], None, True),
        ({"fc.weight.exp_avg": T, "fc.weight.step": T}, None, True),
        ({"optimizer_state_dict": {"base": opt(), "fp32_groups": [T]}}, None, True),
        ({"opt": {"lr": 0.1}}, None, False),
    ],
)
def test_what_counts_as_a_network(tmp_path, content, weights, optimizer):
    found = outline(str(saved(tmp_path / "a.pt", content)))
    assert (found.weights, found.optimizer) == (weights, optimizer)
