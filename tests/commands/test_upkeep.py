"""`prune`, `restore`, `pin`, `unpin` and `rollback`."""

import errno
import os
import time

import pytest
import torch

import ckptd
from ckptd.commands import pins
from ckptd.commands.prune import prune
from ckptd.errors import StoreError
from tests.running import ckptd as run
from tests.running import ckptd_json
from tests.trees import DAY, adam, cut_off, diverged, full, step_names, trashed, weights


def test_prune_refuses_an_empty_rule_set(trainer):
    trainer.steps(1, 2)
    trainer.watch(keep_last=2)
    assert "needs a keep rule" in run("prune", trainer.root, status=2).stderr


def test_prune_explains_each_survivor_and_counts_only_bytes_that_it_frees(trainer, tmp_path):
    first, *_ = trainer.steps(1, 2, 3, 4, content=lambda step: {"model": weights(width=6250)})
    (tmp_path / "backup").hardlink_to(first)
    run("pin", trainer.root / "step_3.pt")
    shown = run("prune", trainer.root, "--keep-last", 1).stdout
    assert "pinned" in shown and "last 1, latest" in shown and "frees 102 kB" in shown
    assert trashed(trainer.root) == ["step_1.pt", "step_2.pt"]
    assert "Emptied the trash" in run("prune", trainer.root, "--empty-trash").stdout
    assert (trashed(trainer.root), trainer.files()) == ([], step_names(3, 4))
    assert "no longer in the trash" in run("restore", first, status=1).stderr


def test_prune_sees_the_tree_as_watch_does(trainer):
    trainer.steps(1, 2, 3)
    trainer.watch(exclude=("step_1.pt",), keep_last=5)
    run("prune", trainer.root, "--keep-every", 100)
    assert trainer.files() == step_names(1, 2, 3)
    run("prune", trainer.root, "--keep-last", 1)
    assert trainer.files() == step_names(1, 3)


def test_restore_brings_the_whole_save_pins_it_and_leaves_the_newest_newest(trainer):
    for epoch in (1, 2, 3):
        trainer.save({f"weights_{epoch}.pth": weights(), f"optim_{epoch}": adam()})
    content = (trainer.root / "weights_1.pth").read_bytes()
    trainer.watch(keep_last=1)
    run("restore", "optim_1", "weights_1.pth", cwd=trainer.root)
    assert trainer.watch(keep_last=1) == {"weights_1.pth", "optim_1", "weights_3.pth", "optim_3"}
    assert (trainer.root / "weights_1.pth").read_bytes() == content
    assert max(trainer.root.glob("*pth"), key=os.path.getctime).name == "weights_3.pth"
    assert trainer.latest() == "weights_3.pth"
    run("unpin", trainer.root / "weights_1.pth")
    assert trainer.watch(keep_last=1) == {"weights_3.pth", "optim_3"}


def test_a_directory_is_restored_and_pinned_by_its_name_or_a_members(trainer):
    for step in (1, 2, 3):
        trainer.write(f"checkpoint-{step}/model.pt")
    run("pin", trainer.root / "checkpoint-1/model.pt")
    assert len(trainer.watch(keep_last=1)) == 2
    run("restore", f"{trainer.root}/checkpoint-2/")
    assert len(trainer.watch(keep_last=1)) == 3


def test_restore_overwrites_nothing(trainer):
    first, _ = trainer.steps(1, 2)
    trainer.watch(keep_last=1)
    trainer.write("step_1.pt", b"new")
    assert "exists" in run("restore", first, status=1).stderr
    assert (first.read_bytes(), trashed(trainer.root)) == (b"new", ["step_1.pt"])


def test_one_wrong_path_does_not_stop_the_others(trainer):
    (path,) = trainer.steps(1)
    assert (
        "nothing.pt does not exist"
        in run("pin", trainer.root / "nothing.pt", path, status=1).stderr
    )
    assert trainer.listed()["step_1.pt"].pinned


def test_a_pinned_version_of_an_overwritten_name_lives_on(trainer):
    run("pin", trainer.write("last.pt", full(step=1)))
    for step in range(2, 6):
        trainer.write("last.pt", full(step=step))
        trainer.watch(keep_last=1, clock=lambda: time.time() + step * DAY)  # noqa: B023
    pinned = [each for each in ckptd.checkpoints(trainer.root) if each.pinned]
    assert [torch.load(each.path)["step"] for each in pinned] == [1]


def test_rollback_trashes_what_follows_the_latest_good(trainer):
    trainer.steps(1, 2)
    trainer.steps(3, 4, content=diverged)
    trainer.write("step_5.pt", cut_off())
    trainer.write("last.pt", diverged())
    assert "last.pt has no position" in run("rollback", trainer.root).stderr
    assert trainer.watch(keep_last=2) == {*step_names(1, 2), "last.pt"}
    assert trashed(trainer.root) == sorted(step_names(3, 4, 5))
    trainer.steps(3)
    assert (trainer.latest(), trainer.listed()["step_3.pt"].attempt) == ("step_3.pt", 2)


def test_rollback_to_a_path_spares_pins_and_other_series(trainer):
    _, second, _, fourth = trainer.steps(1, 2, 3, 4)
    trainer.write("other_epoch9.pt")
    run("pin", fourth)
    assert "step_4.pt is pinned" in run("rollback", trainer.root, "--to", second).stderr
    assert trainer.files() == {*step_names(1, 2, 4), "other_epoch9.pt"}
    assert [c["status"] for c in ckptd_json("list", trainer.root, "--all")].count("pruned") == 1


def test_a_later_overwritten_name_is_not_latest_after_a_rollback(trainer):
    for step in (1, 2, 3):
        trainer.steps(step)
        trainer.write("last.pt", full(step=step, val_loss=1 / step), after=1)
        trainer.watch()
    told = run("rollback", trainer.root, "--to", trainer.root / "step_1.pt").stderr
    assert "last.pt has no position" in told
    assert trainer.watch(keep_last=1) == {"step_1.pt", "last.pt"}
    assert ckptd.latest(trainer.root).step == 1
    assert ckptd.latest(trainer.root, original=True).original.endswith("step_1.pt")
    assert "rolled back" in run("latest", trainer.root, "--series", "last.pt", status=1).stderr
    trainer.write("last.pt", full(step=2))
    assert trainer.latest() == "last.pt"


def test_rollback_needs_one_run_and_something_good(trainer):
    trainer.steps(1, 2, name="x/step_{}.pt", content=diverged)
    assert "no good checkpoint" in run("rollback", trainer.root, status=1).stderr
    trainer.write("y/step_1.pt")
    assert "several runs" in run("rollback", trainer.root, status=2).stderr
    assert len(trainer.files()) == 3


def test_a_term_in_the_trash_that_prune_was_given_outlasts_the_daemons(trainer):
    trainer.steps(1, 2)
    run("prune", trainer.root, "--keep-last", 1, "--trash-for", "7d")
    for days, left in ((6, ["step_1.pt"]), (8, [])):
        trainer.watch(keep_last=1, clock=lambda days=days: time.time() + days * DAY)
        assert trashed(trainer.root) == left


def test_a_spent_quota_is_pruned_only_when_asked_to_skip_the_trash(trainer, monkeypatch):
    first, second, *_ = trainer.steps(1, 2, 3, 4)
    pins.pin(first)

    def refuse(*args, real=os.pwrite):
        if second.exists():
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))
        return real(*args)

    monkeypatch.setattr(os, "pwrite", refuse)
    with pytest.raises(StoreError, match=r"quota exceeded.*--empty-trash"):
        prune(trainer.root, {"keep_last": 1}, dry_run=False, empty_trash=False)
    assert trainer.files() == step_names(1, 2, 3, 4)
    prune(trainer.root, {"keep_last": 1}, dry_run=False, empty_trash=True)
    assert trainer.files() == step_names(1, 4)


def test_restore_says_when_it_was_not_ckptd_that_deleted_a_save(trainer):
    first, _ = trainer.steps(1, 2)
    trainer.watch()
    first.unlink()
    trainer.watch()
    with pytest.raises(ckptd.NoCheckpoint, match="deleted by something other than ckptd"):
        pins.restore(first)
