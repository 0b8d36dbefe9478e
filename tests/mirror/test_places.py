"""A URL that is not what it seems: a disk that is away, or a part of a save."""

import shutil
import subprocess

import pytest

import ckptd
from ckptd.commands.latest import Question, answer
from ckptd.commands.status import report
from ckptd.errors import MirrorError, NoCheckpoint, NothingSaved
from ckptd.mirror import mounts
from ckptd.mirror.remote import open_remote
from tests.running import ckptd_json
from tests.trees import one_pass, store_of


@pytest.mark.parametrize("below", ["", "run"])
@pytest.mark.parametrize("known_by", ["fstab", "its place"])
def test_a_mount_point_with_no_disk_is_no_mirror(trainer, tmp_path, monkeypatch, below, known_by):
    (point := tmp_path / "mnt/my disk").mkdir(parents=True)
    if known_by == "fstab":
        entry = str(point).replace(" ", "\\040")
        (tmp_path / "fstab").write_text(f"# disks\nnas:/export {entry} nfs nofail 0 0\n")
        monkeypatch.setattr(mounts, "_FSTAB", tmp_path / "fstab")
    else:
        monkeypatch.setattr(mounts, "_FOR_MOUNTS", [str(point.parent)])
    url = str(point / (below and trainer.root.name))
    with pytest.raises(MirrorError, match="nothing is mounted"):
        answer(trainer.root, Question("latest", "original"), mirror=url)
    trainer.steps(1)
    assert not one_pass(trainer.root, mirror=url)
    assert not list(point.iterdir())


@pytest.mark.parametrize("below", ["", "run"])
def test_a_mirror_that_was_used_is_not_begun_again_unasked(trainer, tmp_path, below):
    (point := tmp_path / "disk").mkdir()
    mirror = point / (below and trainer.root.name)
    trainer.steps(1)
    trainer.watch(mirror=str(mirror))
    point.rename(tmp_path / "unplugged")
    point.mkdir()
    trainer.steps(2)
    assert not one_pass(trainer.root, mirror=str(mirror))
    assert not list(point.iterdir())
    (marker,) = store_of(trainer.root).glob("mirror-seen-*")
    assert str(marker) in report(trainer.root)["problems"][0]["message"]
    marker.unlink()
    trainer.watch(mirror=str(mirror))
    assert sorted(path.name for path in mirror.glob("*.pt")) == ["step_1.pt", "step_2.pt"]


def test_a_mirror_that_was_emptied_in_place_is_filled_again(trainer, tmp_path):
    (mirror := tmp_path / "backup").mkdir()
    trainer.steps(1)
    trainer.watch(mirror=str(mirror))
    subprocess.run(["find", mirror, "-mindepth", "1", "-delete"], check=True)
    trainer.watch(mirror=str(mirror))
    assert (mirror / "step_1.pt").exists()


def test_status_says_when_the_mirror_is_on_the_same_disk(trainer, tmp_path):
    (tmp_path / "backup").mkdir()
    trainer.steps(1)
    trainer.watch(mirror=str(tmp_path / "backup"))
    status = report(trainer.root)
    assert status["ok"] and "same file system" in status["notices"][0]
    trainer.watch(keep_last=1)
    assert not report(trainer.root)["notices"]


@pytest.mark.parametrize("attempts", [1, 2])
def test_the_url_of_one_save_is_not_empty(machine, url, attempts):
    for _ in range(attempts):
        shutil.rmtree(machine.root / "checkpoint-20", ignore_errors=True)
        machine.directory(20)
        machine.mirror()
    machine.directory(30)
    machine.mirror()
    own = f"{url}/checkpoint-20"
    assert [each.step for each in ckptd.checkpoints(own)] == [20] * attempts
    assert [row["status"] for row in ckptd_json("verify", own)] == ["ok"] * attempts
    fresh = machine.vanish()
    for part in (own, f"{own}/trainer_state.json"):
        with pytest.raises((NoCheckpoint, MirrorError)) as caught:
            answer(fresh.root, Question("latest", "original"), mirror=part)
        assert not isinstance(caught.value, NothingSaved)
    with pytest.raises(NothingSaved):
        answer(fresh.root, Question("latest", "original"), mirror=f"{url}/another")


@pytest.mark.mirror
def test_a_bucket_of_saves_without_manifests_is_not_listed_as_empty(new_url):
    open_remote(url := new_url("s3")).write("step_1.pt", b"the user's own", 0o644)
    with pytest.raises(NoCheckpoint, match="has no manifest"):
        ckptd.checkpoints(url)
