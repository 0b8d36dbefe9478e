import json
import os
import shutil
import time
from pathlib import Path

import pytest
import torch

import ckptd
from ckptd.commands import pins
from ckptd.commands.latest import Question, answer
from ckptd.commands.rollback import rollback
from ckptd.errors import CkptdError, MirrorError, NoCheckpoint, NothingSaved
from ckptd.mirror import threads
from ckptd.mirror.remote import open_remote
from tests.mirror.machines import Machine, contents, damage, everything_in, held, read
from tests.running import ckptd as run_ckptd
from tests.trees import cut_off, full, one_pass, step_names, trashed, weights


def test_a_fresh_machine_gets_the_one_save_with_its_times_and_pointers(machine, url, requests):
    machine.directory(10)
    machine.directory(20, **{"tools/convert.py": "print()", "done": b""})
    machine.write("latest", "checkpoint-20")
    (machine.root / "last").symlink_to("checkpoint-20")
    (machine.root / "checkpoint-20/net.pt").symlink_to("model.pt")
    machine.mirror()
    before = everything_in(machine.root / "checkpoint-20")
    fresh = machine.vanish()
    assert fresh.resume() == "checkpoint-20"
    assert {key.split("/")[0] for key in requests.data("read")} == {"checkpoint-20"}
    assert everything_in(fresh.root / "checkpoint-20") == before
    assert sorted(os.listdir(fresh.root)) == ["checkpoint-20", "last", "latest"]
    assert (
        (fresh.root / "latest").read_text() == os.readlink(fresh.root / "last") == "checkpoint-20"
    )
    assert torch.load(ckptd.latest(fresh.root, mirror=url).path)["step"] == 20
    fresh.mirror()
    assert not requests.data("read", "write")


def test_a_damaged_save_gives_way_to_the_one_before_even_in_the_trash(machine, url, requests):
    machine.steps(100)
    machine.mirror(keep_last=1)
    machine.steps(200)
    machine.write("latest_checkpointed_iteration.txt", "200\n")
    machine.mirror(keep_last=1)
    damage(url, "step_200.pt")
    fresh = machine.vanish()
    assert "step_200.pt does not match its hash" in fresh.ask().note
    assert fresh.files() == {"step_100.pt", "latest_checkpointed_iteration.txt"}
    assert (fresh.root / "latest_checkpointed_iteration.txt").read_text() == "100\n"
    requests.data()
    assert fresh.resume() == "step_100.pt"
    assert not requests.data("read")


def test_only_a_mirror_with_nothing_at_all_is_empty(machine, url):
    with pytest.raises(NothingSaved):
        machine.ask()
    machine.steps(1)
    machine.mirror()
    fresh, remote = machine.vanish(), open_remote(url)
    (save,) = contents(url).saves
    for harm in (
        lambda: damage(url, "step_1.pt"),
        lambda: remote.write(save.key("json"), b"{", 0o644),
        lambda: remote.delete([key for key in contents(url).objects if key != "step_1.pt"]),
    ):
        harm()
        with pytest.raises(NoCheckpoint) as caught:
            fresh.ask()
        assert not isinstance(caught.value, NothingSaved)
        assert not os.listdir(fresh.root)


def test_many_ranks_cause_one_download(machine, requests):
    machine.steps(1, 2)
    machine.mirror()
    fresh = machine.vanish()
    assert threads.each(lambda _: fresh.resume(), range(4), 4) == ["step_2.pt"] * 4
    assert requests.data("read") == ["step_2.pt"]


def test_a_fetch_that_fails_leaves_no_save_and_the_next_goes_on(machine, requests):
    machine.directory(10)
    machine.mirror()
    fresh = machine.vanish()

    def fail(name, key):
        if name == "read" and key.endswith("trainer_state.json"):
            raise MirrorError("the mirror is down")

    requests.before = fail
    with pytest.raises(MirrorError):
        fresh.ask()
    assert not ckptd.checkpoints(fresh.root)
    requests.before, _ = lambda name, key: None, requests.data()
    assert fresh.resume() == "checkpoint-10"
    assert requests.data("read") == ["checkpoint-10/trainer_state.json"]


def test_what_is_newer_here_wins_and_what_is_broken_here_goes_to_the_trash(machine, url, tmp_path):
    machine.steps(1, 2)
    machine.mirror()
    ahead = Machine(tmp_path / "ahead", url, after=machine)
    ahead.steps(3)
    assert ahead.resume() == "step_3.pt"
    assert ahead.files() == step_names(3)

    stale = Machine(tmp_path / "stale", url, after=machine)
    shutil.copy(machine.root / "step_1.pt", stale.root)
    stale.write("step_2.pt", cut_off())
    assert stale.resume() == "step_2.pt"
    assert (stale.root / "step_2.pt").read_bytes() == read(url, "step_2.pt")
    assert trashed(stale.root) == ["step_2.pt"]


def test_a_save_that_lost_its_optimizer_here_stays_whole_there(machine, url, requests):
    whole = [path.read_bytes() for path in machine.steps(1, 2)]
    machine.mirror(keep_optimizer=1)
    assert (machine.root / "step_1.pt").read_bytes() != whole[0]
    machine.mirror(keep_optimizer=1)
    assert sorted(requests.data("write")) == ["step_1.pt", "step_2.pt"]
    open_remote(url).delete(["step_2.pt"])
    (machine.root / "step_2.pt").unlink()
    assert (machine.root / machine.resume()).read_bytes() == whole[0]


def test_nothing_that_was_rolled_back_from_is_fetched_again(machine, url, tmp_path):
    for step in range(1, 9):
        machine.write(f"step_{step}.pt", full(step=step, val_loss=1 / step))
    machine.write("last.pt", full(step=8))
    machine.mirror()
    other = Machine(tmp_path / "other", url)
    pins.restore(other.root / "step_2.pt", url)
    for each in (machine, other):
        rollback(each.root, each.root / "step_2.pt")
        each.watch(trash_for=0)
        assert each.resume() == Path(each.ask("best").path).name == "step_2.pt"
    assert other.files() == {"step_2.pt"}

    machine.write("step_3.pt", full(step=3), at=time.time())
    machine.mirror()
    assert machine.resume() == other.resume() == "step_3.pt"
    assert (other.root / "step_3.pt").read_bytes() == (machine.root / "step_3.pt").read_bytes()


def test_an_overwritten_names_best_takes_no_newer_saves_place(machine):
    for step, loss in ((1, 0.5), (2, 0.1), (3, 0.3)):
        machine.write("last.pt", full(step=step, val_loss=loss))
        machine.mirror(keep_last=1, trash_for=0)
    fresh = machine.vanish()
    assert torch.load(fresh.ask("best").path)["step"] == 2
    assert torch.load(fresh.root / fresh.resume())["step"] == 3
    assert torch.load(fresh.ask("best", "copy").path)["step"] == 2
    assert torch.load(fresh.root / "last.pt")["step"] == 3


def test_scores_and_pins_come_along(machine, url, tmp_path):
    script = tmp_path / "score"
    script.write_text(
        '#!/bin/sh\ncase "$1" in *step_1*) v=1;; *) v=2;; esac\necho "{\\"val_loss\\": $v}"'
    )
    script.chmod(0o755)
    machine.steps(1, 2, 3)
    pins.pin(machine.root / "step_1.pt")
    machine.mirror(eval_command=(str(script),))
    fresh = machine.vanish()
    best = ckptd.best(fresh.root, mirror=url)
    assert (Path(best.original).name, best.metrics, best.pinned) == (
        "step_1.pt",
        {"val_loss": 1},
        True,
    )
    assert fresh.listed()["step_1.pt"].metrics == {"val_loss": 1}


def test_a_save_is_read_as_the_machine_before_read_it(machine):
    machine.write(
        "step_1.pt", full() | {"model": weights() | {"mask": torch.tensor([torch.inf] * 9)}}
    )
    machine.mirror(ignore_nonfinite=("*mask",))
    assert machine.vanish().resume() == "step_1.pt"


def test_an_exported_model_comes_back_with_its_tokenizer(machine, requests):
    machine.save({"pytorch_model.bin": weights(), "config.json": '{"n_layer": 1}'})
    machine.mirror(keep_last=1, trash_for=0)
    machine.save({"tokenizer.json": '{"model": {}}', "spiece.model": b"\xff\x00"})
    before = everything_in(machine.root)
    for _ in range(2):
        machine.mirror(keep_last=1, trash_for=0)
    assert len(requests.data("write")) == 4
    fresh = machine.vanish()
    assert fresh.resume() == "."
    assert everything_in(fresh.root) == before
    fresh.mirror(keep_last=1, trash_for=0)
    assert not requests.data("write")


def test_networks_that_are_saved_together_come_back_together(machine):
    for step in (100, 200):
        machine.save({f"{n}_{step}.pth": full(step=step) | {"model": weights(n)} for n in "GD"})
    machine.mirror()
    fresh = machine.vanish()
    fresh.resume()
    assert fresh.files() == {"G_200.pth", "D_200.pth"}


def test_restore_finds_a_save_in_the_mirrors_trash_from_either_url(machine, url):
    for step in (1, 2, 3):
        machine.steps(step)
        assert one_pass(machine.disk, mirror=url, keep_last=1)
    fresh = machine.vanish()
    assert pins.restore(fresh.root / "step_1.pt", url) == [str(fresh.root / "step_1.pt")]
    pins.restore(fresh.root / "step_2.pt", f"{url}/run")
    assert [each.pinned for each in fresh.listed().values()] == [True, True]
    fresh.write("step_3.pt")
    with pytest.raises(CkptdError, match="is not overwritten"):
        pins.restore(fresh.root / "step_3.pt", url)
    assert one_pass(fresh.disk, mirror=url, keep_last=1)
    assert not {"run/step_1.pt", "run/step_2.pt"} & set(held(url, trash=True))


def test_restore_brings_a_whole_run_from_the_trash_and_the_mirror(machine, url):
    for step in (1, 2, 3):
        machine.steps(step)
        machine.write("last.pt", full(step=step))
        machine.write("latest", f"step_{step}.pt")
        assert one_pass(machine.disk, mirror=url, keep_last=2)
    before = everything_in(machine.root)
    for mirror in (url, f"{url}/run"):
        machine = machine.vanish()
        assert "4 checkpoints in" in run_ckptd("restore", machine.root, "--mirror", mirror).stdout
        assert all(each.pinned for each in machine.listed().values())
        assert machine.files() == {*step_names(1, 2, 3), "last.pt", "latest"}
        assert all((machine.root / name).read_bytes() == before[name][0] for name in before)
    with pytest.raises(NoCheckpoint):
        pins.restore(machine.disk / "typo", url)
    assert pins.restore(machine.root, url) == []

    damage(url, "run/step_2.pt")
    machine = machine.vanish()
    mine = machine.steps(3)[0].read_bytes()
    with pytest.raises(CkptdError, match=r"step_2\.pt is damaged"):
        pins.restore(machine.root, url)
    assert machine.files() == {*step_names(1, 3), "last.pt"}
    assert (machine.root / "step_3.pt").read_bytes() == mine


@pytest.mark.parametrize("url", ["directory"], indirect=True)
def test_a_manifest_cannot_reach_out_of_the_directory(machine, url, tmp_path):
    machine.steps(1)
    machine.write("latest.txt", "step_1.pt")
    machine.mirror()
    (path,) = Path(url).glob(".ckptd-mirror/*.json")
    text, outside = path.read_text(), tmp_path / "outside"
    outside.mkdir()
    (Path(url) / "link").mkdir()
    shutil.copy(Path(url) / "step_1.pt", Path(url) / "link")
    machine = machine.vanish()
    (machine.root / "link").symlink_to(outside)
    for name in ("../x.pt", f"{outside}/x.pt", ".ckptd/x.pt", "a//x.pt", "link/step_1.pt"):
        path.write_text(text.replace("step_1.pt", name))
        with pytest.raises(CkptdError):
            machine.ask()
    for name in ("../x.txt", "sitecustomize.py", ".bashrc", ".git/hooks/pre-commit"):
        path.write_text(text.replace("latest.txt", name))
        assert machine.resume() == "step_1.pt"
        assert sorted(os.listdir(machine.root)) == ["link", "step_1.pt"]
        (machine.root / "step_1.pt").unlink()
    assert not os.listdir(outside) and not list(machine.disk.glob("x.*"))
    path.write_text(json.dumps(json.loads(text) | {"format": 2}))
    with pytest.raises(MirrorError, match="newer ckptd"):
        machine.ask()


def test_a_new_runs_directory_may_be_missing_but_not_the_mirrors(tmp_path):
    (tmp_path / "mirror").mkdir()
    question = Question("latest", "original")
    with pytest.raises(NothingSaved):
        answer(tmp_path / "run", question, mirror=str(tmp_path / "mirror/run"))
    for away in ("away", "away/run", "mirror/runs/run"):
        with pytest.raises(MirrorError):
            answer(tmp_path / "run", question, mirror=str(tmp_path / away))
