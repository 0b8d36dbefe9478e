"""A later save that looks whole may still be no successor of an earlier one."""

import pytest
import torch

import ckptd
from tests.trees import adam, full, step_names, weights


def test_runs_that_share_a_directory_each_keep_their_last_save(trainer):
    for step, lr in ((10, 0.1), (20, 0.1), (30, 0.01), (40, 0.01), (70, 0.03)):
        trainer.write(f"step_{step}.pt", full(step=step, hyper_parameters={"lr": lr}))
    assert trainer.watch(keep_last=1) == step_names(20, 40, 70)
    assert trainer.listed()["step_20.pt"].keep == ["newest with lr=0.1"]


def test_settings_that_change_with_each_restart_keep_nothing(trainer):
    for step in (10, 20, 30):
        args = {"lr": 0.1, "port": 29500 + step, "job": f"job-{step}"}
        trainer.write(f"step_{step}.pt", full(step=step, args=args))
    assert trainer.watch(keep_last=1) == step_names(30)


def test_a_learning_rate_that_changes_with_each_save_is_one_run(trainer):
    for step in range(10, 90, 10):
        trainer.write(f"step_{step}.pt", full(step=step, args={"lr": 1 / step}))
        left = trainer.watch(keep_last=1)
    assert left == step_names(80)


@pytest.mark.parametrize(
    ("updates", "left"),
    [
        ((500, 500, 500, 500), 4),
        ((380, 450, 410, 390), 4),
        ((500, 1000, 1500, 2000), 1),
        ((500, 1000, 500, 1000, 1500, 2000, 2500, 3000), 1),
    ],
)
def test_an_optimizers_own_count_tells_a_sweep_from_a_series(trainer, updates, left):
    for number, count in enumerate(updates, 1):
        optimizer = adam()
        optimizer["state"][0]["step"] = torch.tensor(float(count))
        trainer.write(f"checkpoint_{number}.pt", full(optimizer=optimizer))
    assert len(trainer.watch(keep_last=1)) == left


def test_an_old_save_that_is_copied_into_a_directory_of_its_own_is_not_latest(trainer):
    first, *_ = trainer.steps(1, 2, 3)
    trainer.write("good_ones/step_1.pt", first.read_bytes())
    assert ckptd.latest(trainer.root).step == ckptd.latest(trainer.root, original=True).step == 3
    trainer.write("good_ones/step_2.pt", full(step=2))
    assert ckptd.latest(trainer.root).run == "good_ones"


def test_weights_of_nothing_but_zeros_displace_no_real_ones(trainer):
    trainer.steps(1, 2)
    zeros = {name: torch.zeros_like(tensor) for name, tensor in weights().items()}
    for step in (3, 4):
        trainer.write(f"step_{step}.pt", full(step=step, model=zeros))
    assert trainer.latest() == "step_2.pt"
    assert trainer.watch(keep_last=1) == step_names(2, 4)
    assert ckptd.load(trainer.root)["step"] == ckptd.latest(trainer.root, original=True).step == 2


@pytest.mark.parametrize("folder", ["vae/good_ones", "good_ones"])
def test_a_copied_save_of_several_files_is_known_though_nothing_was_checked(trainer, folder):
    for step in (1, 2, 3):
        trainer.save({f"vae/model_{step}.pt": weights(), f"vae/optim_{step}.pt": adam()})
    copied = trainer.root.glob("vae/*_1.pt")
    trainer.save({f"{folder}/{path.name}": path.read_bytes() for path in copied})
    assert ckptd.latest(trainer.root).epoch == ckptd.latest(trainer.root, original=True).epoch == 3


def test_a_repeat_with_the_same_seed_is_a_run_of_its_own(trainer):
    for path in trainer.steps(1, 2, 3, name="first/step_{}.pt")[:2]:
        trainer.write(f"second/{path.name}", path.read_bytes())
    assert trainer.latest() == "second/step_2.pt"
