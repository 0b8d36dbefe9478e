"""What follows a run when it is renamed, or copied in."""

import shutil
import time

import pytest
import torch

import ckptd
from tests.running import ckptd as run
from tests.running import daemon, wait_for
from tests.trees import HOUR, Trainer, full, step_names, trashed


@pytest.mark.parametrize("watched", [".", "a"])
def test_a_pin_follows_its_run_to_a_new_name(trainer, watched):
    first, *_ = trainer.steps(1, 2, 3, name="a/step_{}.pt")
    Trainer(trainer.root / watched).watch()
    run("pin", first)
    (trainer.root / "a").rename(trainer.root / "paper")
    Trainer(trainer.root / watched.replace("a", "paper")).watch(keep_last=1)
    assert trainer.files() == {"paper/step_1.pt", "paper/step_3.pt"}


def rename(trainer, old, new, **rules):
    (trainer.root / old).rename(trainer.root / new)
    return trainer.watch(**rules)


def test_a_pin_follows_its_run_back_to_its_old_name(trainer):
    trainer.steps(1, 2, 3, name="a/step_{}.pt")
    trainer.watch()
    rename(trainer, "a", "b")
    run("pin", trainer.root / "b/step_1.pt")
    assert rename(trainer, "b", "a", keep_last=1) == {"a/step_1.pt", "a/step_3.pt"}
    run("unpin", trainer.root / "a/step_1.pt")
    assert trainer.watch(keep_last=1) == {"a/step_3.pt"}


def test_a_pin_follows_its_run_into_the_place_of_another(trainer):
    trainer.steps(1, 2, name="a/step_{}.pt")
    pinned, *_ = trainer.steps(3, 4, 5, name="resumed/step_{}.pt")
    trainer.watch()
    run("pin", pinned)
    rename(trainer, "a", "old")
    left = rename(trainer, "resumed", "a", keep_last=1)
    assert left == {"old/step_2.pt", "a/step_3.pt", "a/step_5.pt"}


@pytest.mark.parametrize("is_missed_first", [False, True])
def test_an_overwritten_names_pinned_and_best_versions_follow_its_run(trainer, is_missed_first):
    for step, loss in enumerate((0.5, 0.1, 0.4, 0.6), 1):
        path = trainer.write("a/last.pt", full(step=step, val_loss=loss))
        trainer.watch(keep_last=1)
        if step == 1:
            run("pin", path)
    (trainer.root / "a").rename(renamed := trainer.root / "b")
    if is_missed_first:
        Trainer(trainer.root / "a").write("notes.txt", "moved")
        ckptd.checkpoints(trainer.root / "a")
    for _ in range(2):
        assert torch.load(ckptd.best(renamed).path)["step"] == 2
        assert ckptd.latest(renamed).step == 4
        assert [each.step for each in ckptd.checkpoints(renamed) if each.pinned] == [1]
        trainer.watch(keep_last=1)
    trainer.write("b/last.pt", full(step=5, val_loss=0.7))
    assert (ckptd.latest(renamed).step, ckptd.best(renamed).step) == (5, 2)


def test_follow_does_not_repeat_a_renamed_run(trainer):
    trainer.steps(1, 2, name="a/step_{}.pt")
    followed = ckptd.follow(trainer.root, timeout=0)
    (trainer.root / "a").rename(trainer.root / "b")
    trainer.steps(3, name="b/step_{}.pt")
    assert [each.step for each in followed] == [3]


def test_a_recent_run_that_is_copied_in_stays_whole_in_the_trash(trainer, tmp_path):
    source = Trainer(tmp_path / "source", start=time.time() - HOUR * 0.9)
    (trainer.root / "a").mkdir()
    with daemon(tmp_path / "log", trainer.root, "--keep-last", 1):
        for path in source.steps(1, 2, 3, 4):
            shutil.copy2(path, staged := tmp_path / path.name)
            staged.rename(trainer.root / "a" / path.name)
            wait_for(lambda name=path.name: f"{name} is good" in (tmp_path / "log").read_text())
        wait_for(lambda: trainer.files() == {"a/step_4.pt"})
    trainer.watch(keep_last=1)
    assert set(trashed(trainer.root)) == step_names(1, 2, 3)
