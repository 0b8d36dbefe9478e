"""How long the trash keeps a save, and what may happen between a plan and its move."""

import os
import random
import shutil
import subprocess
import threading
import time
from unittest import mock

import pytest
import torch

import ckptd
from ckptd.commands import pins
from ckptd.engine.readers import Reader
from ckptd.filesystem.birth import birth_time
from ckptd.retention import expiry, origin
from ckptd.store.store import Store
from tests.running import ckptd as run
from tests.running import daemon, wait_for
from tests.trees import (
    DAY,
    Trainer,
    adam,
    diverged,
    full,
    one_pass,
    step_names,
    store_of,
    trashed,
    weights,
)

PAUSE = 0.02


@pytest.fixture
def train(trainer, monkeypatch):
    """Saves with their real times, as a trainer writes them, each followed by a pass."""
    monkeypatch.setattr(origin, "_PAUSE", PAUSE)

    def train(*steps, passes=True, **rules):
        for step in steps:
            time.sleep(2 * PAUSE)
            torch.save(full(step=step), trainer.root / f"step_{step}.pt")
            if passes:
                trainer.watch(**rules)

    return train


def in_trash(trainer):
    return sorted(int(name[5:-3]) for name in trashed(trainer.root))


@pytest.mark.parametrize("passes", [True, False], ids=["a pass for each save", "cron"])
def test_a_first_prune_stays_for_its_term_and_rotation_only_briefly(trainer, train, passes):
    trainer.steps(1, 2, 3, 4)
    trainer.watch(keep_last=1)
    train(5, 6, 7, 8, passes=passes, keep_last=1)
    trainer.watch(keep_last=1)
    assert in_trash(trainer) == [1, 2, 3, 7]
    one_pass(trainer.root, keep_last=1, clock=lambda: time.time() + DAY + 1)
    assert trashed(trainer.root) == []


def test_what_a_changed_rule_prunes_stays_for_its_term(trainer, train):
    train(1, 2, 3, 4, 5, keep_last=6)
    train(6, keep_last=1)
    assert in_trash(trainer) == [1, 2, 3, 4, 5]


def test_what_is_unpinned_stays_for_its_term(trainer, train):
    train(1, 2, 3, 4, keep_last=4)
    paths = [trainer.root / f"step_{step}.pt" for step in (1, 2, 3, 4)]
    list(map(pins.pin, paths))
    train(5, 6, 7, 8, keep_last=4)
    list(map(pins.unpin, paths))
    trainer.watch(keep_last=4)
    assert in_trash(trainer) == [1, 2, 3, 4]


def test_what_a_restart_displaces_stays_for_its_term(trainer, train):
    trainer.steps(10, 20, 30, 40)
    trainer.watch(keep_last=4)
    train(5, 15, 25, 35, 45, keep_last=4)
    assert set(in_trash(trainer)) >= {10, 20, 30, 40}


@pytest.mark.parametrize("copy", [shutil.copyfile, shutil.copy2, os.rename])
@pytest.mark.parametrize("seed", range(3))
def test_all_that_is_copied_in_stays_for_its_term(trainer, tmp_path, copy, seed):
    chance, old = random.Random(seed), Trainer(tmp_path / "old").steps(*range(1, 9))
    for path in chance.sample(old, len(old)) if seed else old:
        copy(path, trainer.root / path.name)
        if chance.random() < 0.6:
            trainer.watch(keep_last=2)
    assert trainer.watch(keep_last=2) | set(trashed(trainer.root)) == step_names(*range(1, 9))


def test_a_slow_copy_is_told_from_a_trainer_by_when_each_file_begins(trainer, train, tmp_path):
    if not birth_time(str(tmp_path)):
        pytest.skip("this file system does not say when a file was made")
    train(1, keep_last=1)
    file = (trainer.root / "step_2.pt").open("wb")
    for step in range(2, 7):
        time.sleep(2 * PAUSE)
        torch.save(full(step=step), file)
        file.close()
        file = (trainer.root / f"step_{step + 1}.pt").open("wb")
        trainer.watch(keep_last=1)
    file.close()
    assert in_trash(trainer)[-4:] == [2, 3, 4, 5]


def test_a_repeated_copy_with_new_times_is_in_the_trash_once(trainer):
    content = trainer.steps(1, 2, 3)[0].read_bytes()
    for turn in range(3):
        assert trainer.watch(keep_last=2) == step_names(2, 3)
        trainer.write("step_1.pt", content, at=trainer.now - DAY + turn)
    assert in_trash(trainer) == [1]


def test_a_repeated_copy_is_in_the_trash_once(trainer, tmp_path):
    old = Trainer(tmp_path / "old")
    old.steps(1, 2, 3, 4)
    for _ in range(3):
        subprocess.run(["cp", "-an", f"{old.root}/.", trainer.root], check=False)
        assert trainer.watch(keep_last=2) == step_names(3, 4)
    assert in_trash(trainer) == [1, 2]
    run("restore", trainer.root / "step_1.pt")
    assert (trainer.root / "step_1.pt").read_bytes() == (old.root / "step_1.pt").read_bytes()


def test_a_pass_does_without_most_of_a_long_trash_and_nothing_else_does(trainer, monkeypatch):
    monkeypatch.setattr(expiry, "LOADED_TRASH", 2)
    for step in range(1, 31):
        trainer.save({f"model_{step}00.pt": weights(), f"optim_{step}00.pt": adam()})
        if step % 6 == 0:
            trainer.watch(keep_last=1)
    store = store_of(trainer.root)
    assert len(Store(store).catalog.records(".")) < 8
    size = sum(path.stat().st_size for path in store.glob("trash/*/*/*"))
    assert Store(store).catalog.value("usage", ".")["trash"] == size

    run("restore", trainer.root / "optim_700.pt")
    assert len(trainer.watch(keep_last=1)) == 4 and len(trashed(trainer.root)) == 2 * 28
    copies = [shutil.copytree(trainer.root.parent, f"{trainer.root.parent}-{n}") for n in "ab"]
    emptied, rebuilt = (Trainer(f"{copy}/run") for copy in copies)
    run("prune", emptied.root, "--empty-trash")
    (store_of(rebuilt.root) / "catalog.sqlite").unlink()
    assert rebuilt.watch(keep_last=1) and len(trashed(rebuilt.root)) == 2 * 28
    for each in (trainer, rebuilt):
        each.watch(keep_last=1, clock=lambda: time.time() + DAY + 1)
    assert [trashed(each.root) for each in (trainer, emptied, rebuilt)] == [[], [], []]


def while_reading(action):
    check = Reader.check

    def checking(*args):
        action()
        return check(*args)

    return mock.patch.object(Reader, "check", checking)


@pytest.mark.parametrize("name", ["notes.md", "plots/loss.png", "merged.pt"])
def test_a_file_that_is_added_to_a_save_during_a_pass_keeps_it(trainer, name):
    trainer.write("checkpoint-100/model.pt")
    trainer.watch(keep_last=1)
    trainer.write("checkpoint-200/model.pt")
    with while_reading(lambda: trainer.write(f"checkpoint-100/{name}", weights(), at=time.time())):
        trainer.watch(keep_last=1)
    assert f"checkpoint-100/{name}" in trainer.watch(keep_last=1)


@pytest.mark.parametrize("change", ["link", "pointer file", "deletion"])
def test_a_change_during_a_pass_is_heeded(trainer, change):
    _, second = trainer.steps(1, 2)
    pointer = trainer.write("best.txt", "none")
    trainer.watch(keep_last=2)
    trainer.steps(3)
    actions = {
        "link": lambda: (trainer.root / "best.pt").symlink_to("step_1.pt"),
        "pointer file": lambda: pointer.write_text("step_1.pt"),
        "deletion": second.unlink,
    }
    with while_reading(actions[change]):
        assert "step_1.pt" in trainer.watch(keep_last=2)


def test_what_was_just_handed_out_stays_for_a_minute(trainer):
    trainer.steps(1)
    trainer.watch(keep_last=1, keep_copies=0)
    paths = [run("latest", trainer.root, *how).stdout.strip() for how in ([], ["--original"])]
    trainer.steps(2)
    assert trainer.watch(keep_last=1, keep_copies=0) == step_names(1, 2)
    assert all(map(os.path.exists, paths))
    for later in (63, 130):
        trainer.watch(keep_last=1, keep_copies=0, clock=lambda later=later: time.time() + later)
    assert not any(map(os.path.exists, paths))


def test_latest_gives_a_path_that_opens_beside_a_very_fast_trainer(trainer, tmp_path):
    done = threading.Event()

    def save():
        for step in range(1, 2000):
            torch.save(full(step=step), trainer.root / f"step_{step}.pt")
            if done.wait(0.05):
                return

    with daemon(tmp_path / "log", trainer.root, "--keep-last", 1):
        (thread := threading.Thread(target=save)).start()
        try:
            wait_for(lambda: "pruned" in (tmp_path / "log").read_text())
            hows = [[], ["--original"]] * 4
            paths = [run("latest", trainer.root, *how).stdout.strip() for how in hows]
        finally:
            done.set()
            thread.join()
        assert all(torch.load(path)["step"] for path in paths)


@pytest.mark.parametrize(
    ("save", "pointer", "text"),
    [
        ("model_{:07}.pth", "last_checkpoint", "model_{:07}.pth"),
        ("global_step{}/model.pt", "latest", "global_step{}"),
        ("iter_{:07}/model.pt", "latest_checkpointed_iteration.txt", "{}\n"),
        ("iter_{}.pth", "last_checkpoint", "/old/machine/run/iter_{}.pth"),
        ("step_{}.pt", "latest.json", '{{"last_path": "run/step_{0}.pt", "step": {0}}}'),
    ],
)
def test_rollback_moves_pointer_files_and_links(trainer, save, pointer, text):
    trainer.steps(100, 200, name=save)
    trainer.steps(300, name=save, content=diverged)
    trainer.write(pointer, text.format(300))
    (link := trainer.root / "newest").symlink_to(save.format(300))
    assert "now points to" in run("rollback", trainer.root).stderr
    assert (trainer.root / pointer).read_text() == text.format(200)
    assert os.readlink(link) == save.format(200)
    assert ckptd.latest(trainer.root).step == 200
