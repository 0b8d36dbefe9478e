"""Restarts, late deliveries, copies, overwritten names and deletions by hand."""

import random
import shutil
import time

import pytest
import torch

import ckptd
from tests.running import ckptd as run
from tests.trees import DAY, Trainer, adam, cut_off, full, one_pass, step_names, weights


@pytest.mark.parametrize("offset", [0, -5])
def test_positions_give_the_order_when_times_are_close(trainer, offset):
    for step in (400, 600, 800, 1000):
        trainer.write(f"checkpoint-{step}/model.pt", at=trainer.now + offset * (step == 1000))
    assert trainer.watch(keep_last=3) == {
        f"checkpoint-{step}/model.pt" for step in (600, 800, 1000)
    }
    assert trainer.latest() == "checkpoint-1000"


def test_a_fresh_run_in_an_old_directory_begins_an_attempt(trainer):
    trainer.steps(500, 600, 700)
    trainer.watch(keep_last=3)
    trainer.steps(100)
    assert trainer.watch(keep_last=3) == step_names(600, 700, 100)
    assert (trainer.latest(), trainer.listed()["step_100.pt"].attempt) == ("step_100.pt", 2)


def test_a_restart_within_seconds_is_still_a_restart(trainer):
    for step in (500, 600, 700):
        trainer.write(f"step_{step}.pt", after=0.01)
    trainer.watch(keep_last=3)
    trainer.write("step_100.pt", after=2)
    assert trainer.latest() == "step_100.pt"


def test_a_smoke_test_does_not_cost_a_finished_model(trainer):
    trainer.steps(900, 1000)
    trainer.watch(keep_last=1)
    for step in (1, 2, 3):
        trainer.steps(step)
        assert trainer.watch(keep_last=1) == step_names(1000, step)
    trainer.steps(1100)
    assert trainer.watch(keep_last=1) == step_names(1100)


def test_a_late_delivery_is_not_a_restart(trainer):
    first, _ = trainer.steps(100, 300)
    trainer.watch()
    trainer.write("step_200.pt", at=first.stat().st_mtime + 300)
    trainer.watch()
    assert [(c.step, c.attempt) for c in trainer.listed().values()] == [
        (100, 1),
        (200, 1),
        (300, 1),
    ]
    assert trainer.latest() == "step_300.pt"


@pytest.mark.parametrize("order", [sorted, lambda names: sorted(names, reverse=True)])
def test_a_burst_of_copying_is_not_a_restart(trainer, order):
    for name in order(step_names(100, 200, 900, 1000, 1100)):
        trainer.write(name, after=1)
        trainer.watch(keep_last=2)
    assert trainer.latest() == "step_1100.pt"
    assert {each.attempt for each in trainer.listed().values()} == {1}


def test_contradicting_times_at_first_sight_keep_both_orders(trainer):
    trainer.steps(500, 600, 700, 100, 200, 300)
    assert trainer.watch(keep_last=2) == step_names(600, 700, 200, 300)
    answer = run("latest", trainer.root, "--original")
    assert answer.stdout.endswith("step_700.pt\n")
    assert "step_300.pt" in answer.stderr
    trainer.steps(400)
    assert trainer.latest() == "step_400.pt"


def test_ranks_that_all_write_one_file_make_one_attempt(trainer):
    for step in (1, 2, 3):
        for _ in range(2):
            trainer.write(f"step_{step}.pt", after=1)
            trainer.watch(keep_last=2)
    assert {each.attempt for each in trainer.listed().values()} == {1}


def test_a_copied_tree_keeps_its_history_and_leaves_the_old_one_alone(tmp_path):
    old = Trainer(tmp_path / "old")
    old.steps(1, 2, 3, name="a/step_{}.pt")
    run("pin", old.root / "a/step_1.pt")
    old.watch(keep_last=3)
    new = Trainer(tmp_path / "new", start=time.time())
    names = list(old.root.rglob("*"))
    random.Random(0).shuffle(names)
    for path in (path for path in names if path.is_file()):
        (new.root / path.relative_to(old.root)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, new.root / path.relative_to(old.root))
    assert new.watch(keep_last=1) == {"a/step_1.pt", "a/step_3.pt"}
    assert ckptd.latest(new.root).path.startswith(str(new.root))
    assert len(old.files()) == 3


def test_a_crash_during_an_overwrite_loses_nothing(trainer):
    content = full(step=1)
    trainer.write("ckpt.pt", content)
    trainer.watch()
    trainer.write("ckpt.pt", cut_off())
    trainer.watch()
    assert ckptd.latest(trainer.root).step == 1
    rebuilt = torch.load(run("latest", trainer.root, "--original").stdout.strip())
    assert rebuilt.keys() == content.keys()
    assert torch.equal(rebuilt["model"]["body.weight"], content["model"]["body.weight"])


def test_an_overwritten_name_keeps_its_last_three_and_its_best(trainer):
    for step, loss in enumerate([5.0, 1.0, 4.0, 3.0, 2.5, 2.0], 1):
        trainer.write("ckpt.pt", full(step=step, val_loss=loss))
        assert one_pass(trainer.root, clock=lambda: time.time() + 100 * step)  # noqa: B023
    one_pass(trainer.root, clock=lambda: time.time() + DAY)
    assert [each.step for each in ckptd.checkpoints(trainer.root)] == [2, 4, 5, 6]
    assert torch.load(ckptd.best(trainer.root).path)["step"] == 2


def test_a_deleted_checkpoint_is_gone_and_its_copy_stays_only_if_best(trainer):
    for step, loss in ((1, 0.1), (2, 0.5), (3, 0.6)):
        trainer.write(f"step_{step}.pt", full(val_loss=loss))
    trainer.watch()
    for step in (1, 3):
        (trainer.root / f"step_{step}.pt").unlink()
    assert trainer.latest() == "step_2.pt"
    trainer.watch()
    one_pass(trainer.root, clock=lambda: time.time() + DAY)
    found = [(c.status, c.path is not None) for c in trainer.listed(all=True).values()]
    assert found == [("gone", True), ("ok", True), ("gone", False)]
    assert torch.load(ckptd.best(trainer.root).path)["step"] == 1


def test_a_new_experiment_owes_nothing_to_a_deleted_one(trainer):
    for path in [trainer.write(f"step_{step}.pt", full(val_loss=0.01)) for step in (1, 2, 3)]:
        trainer.watch(keep_last=1)
        path.unlink(missing_ok=True)
    for step, loss in ((1, 0.7), (2, 0.8), (3, 0.9)):
        trainer.write(f"step_{step}.pt", {"model": weights(), "val_loss": loss})
    assert trainer.watch(keep_last=1) == step_names(1, 3)
    assert ckptd.best(trainer.root).metrics == {"val_loss": 0.7}


def test_an_outage_forgets_nothing(trainer, tmp_path):
    trainer.steps(100)
    run("pin", trainer.root / "step_100.pt")
    trainer.watch(keep_last=1)
    trainer.root.rename(tmp_path / "away")
    for _ in ("missing", "empty"):
        assert "mounted" in run("latest", trainer.root, "--or-empty", status=1).stderr
        assert not one_pass(trainer.root, keep_last=1)
        trainer.root.mkdir(exist_ok=True)
    (tmp_path / "away").rename(trainer.root)
    trainer.steps(200)
    assert trainer.watch(keep_last=1) == step_names(100, 200)


def test_short_epochs_do_not_pass_a_finished_model(trainer):
    finished = trainer.write("epoch=2-step=150000.ckpt")
    for epoch in range(5):
        trainer.watch(keep_last=1)
        trainer.write(f"epoch={epoch}-step={2 * epoch}.ckpt")
    trainer.watch(keep_last=1)
    assert finished.exists()


def test_an_old_file_that_is_copied_over_itself_begins_nothing(trainer):
    first, _ = trainer.steps(1, 2)
    content = first.read_bytes()
    trainer.watch()
    for stage in (content[:100], content):
        trainer.write(first.name, stage)
        trainer.watch()
    assert trainer.latest() == "step_2.pt"


def test_a_new_experiment_may_have_another_network(trainer):
    trainer.write("notes.txt", "to be redone")
    path = trainer.write("step_100.pt", full(val_loss=0.01))
    trainer.watch()
    path.unlink()
    trainer.write("step_10.pt", {"model": weights("other"), "val_loss": 0.9})
    assert ckptd.best(trainer.root).step == 10


@pytest.mark.parametrize("is_watched", [True, False])
def test_an_unfinished_save_from_before_a_restart_does_not_become_latest(trainer, is_watched):
    def save(step, *members):
        contents = {"model.pt": weights(), "optim.pt": adam(), "state.json": "{}"}
        shutil.rmtree(trainer.root / f"step_{step}", ignore_errors=True)
        trainer.save({f"step_{step}/{name}": contents[name] for name in members or contents})

    save(1)
    save(2)
    save(3, "model.pt", "optim.pt")
    trainer.watch()
    save(1)
    if is_watched:
        trainer.watch()
    save(2, "model.pt", "state.json")
    assert trainer.latest() == "step_1"
