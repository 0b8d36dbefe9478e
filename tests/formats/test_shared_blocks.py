"""On a file system that can share blocks, the copy takes next to no space."""

import os
import shutil
import subprocess

import pytest
import torch

from ckptd.conversion.jobs import check
from tests.formats.oracle import assert_same, request, saved, verdict_on

pytestmark = pytest.mark.system


@pytest.fixture
def xfs(tmp_path):
    image, mount = tmp_path / "xfs.img", tmp_path / "xfs"
    mount.mkdir()
    with open(image, "wb") as file:
        file.truncate(400 << 20)
    subprocess.run(["mkfs.xfs", "-q", "-m", "reflink=1", image], check=True)
    subprocess.run(["mount", "-o", "loop", image, mount], check=True)
    yield mount
    subprocess.run(["umount", mount], check=True)


def weights():
    return {"a.bias": torch.rand(3)} | {f"{n}.weight": torch.rand(2_000_003 + n) for n in range(5)}


def test_copy_shares_blocks_and_outlives_an_overwrite(xfs):
    content = weights()
    source = saved(xfs / "a.pt", content)
    os.sync()
    before, used = source.stat(), shutil.disk_usage(xfs).used
    assert verdict_on(source, destination=str(xfs / "copy.pth")).status == "ok"
    assert shutil.disk_usage(xfs).used - used < 0.05 * before.st_size
    assert source.stat().st_ctime_ns == before.st_ctime_ns
    with open(source, "r+b") as file:
        file.write(bytes(before.st_size))
    assert verdict_on(xfs / "copy.pth").status == "ok"
    assert_same(torch.load(xfs / "copy.pth")["model"], content)


def test_overwrite_between_sharing_and_checking_publishes_nothing(xfs):
    source, pending = saved(xfs / "a.pt", weights()), [weights()]

    def overwrite(done, total):
        if pending:
            saved(source, pending.pop())

    assert check(request(source, destination=str(xfs / "copy.pth")), overwrite).status == "changed"
    assert os.listdir(xfs) == ["a.pt"]
