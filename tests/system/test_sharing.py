"""Other processes and other users beside a daemon."""

import json
import os
import stat
import subprocess

import pytest

from tests.running import CKPTD, ckptd, ckptd_json, daemon, wait_for
from tests.system.observing import latest_name


def test_a_second_daemon_is_told_who_holds_the_tree(tmp_path, root, run, log):
    run.save(1)
    with daemon(log, root) as process:
        wait_for((root / ".ckptd").exists)
        for overlapping in (root, run.directory, tmp_path):
            refusal = ckptd("watch", overlapping, "--once", status=1).stderr
            assert str(process.pid) in refusal
    ckptd("watch", root, "--once")


def test_a_tree_is_held_before_its_first_checkpoint(root, log):
    with daemon(log, root) as process:
        assert str(process.pid) in ckptd("watch", root, "--once", status=1).stderr


def test_queries_pin_and_prune_work_beside_a_daemon(root, run, log):
    with daemon(log, root, "--keep-last", 3):
        ckptd("pin", run.save(1))
        for step in (2, 3, 4, 5):
            run.save(step)
        assert latest_name(root) == "step_5.pt"
        run.wait_for_steps(1, 3, 4, 5)
        ckptd("prune", root, "--keep-last", 1)
        assert run.steps() == [1, 5]
        assert ckptd_json("status", root)["running"] is True
    assert ckptd_json("status", root)["running"] is False


def as_a_reader(*arguments):
    """Run ckptd as another user, who may read anything (the interpreter too) but write nothing."""
    read_all = "+dac_read_search"
    user = ["--reuid=65534", "--regid=65534", "--clear-groups", "--securebits=+no_setuid_fixup"]
    argv = ["setpriv", *user, f"--inh-caps={read_all}", f"--ambient-caps={read_all}", CKPTD]
    done = subprocess.run([*argv, *arguments], capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.system
def test_queries_work_for_a_user_who_cannot_write(tmp_path, root, run, log):
    # A network file system's server knows nothing of the reader's capabilities.
    for directory in (tmp_path, tmp_path.parent):
        directory.chmod(0o755)
    with daemon(log, root, "--keep-last", 2):
        for step in (1, 2, 3):
            run.save(step, val_loss=1 / step)
        run.wait_for_steps(2, 3)
        copy = ckptd("latest", root).stdout.strip()
        assert os.stat(copy).st_mode & os.stat(root / ".ckptd").st_mode & stat.S_IROTH
        assert as_a_reader("latest", root) == as_a_reader("best", root) == copy
        assert json.loads(as_a_reader("status", root, "--json"))["running"] is True
    unseen = run.save(4)
    assert as_a_reader("latest", root, "--original") == str(unseen)
    assert [each["step"] for each in json.loads(as_a_reader("list", root, "--json"))] == [2, 3, 4]
    assert {path.lstat().st_uid for path in root.rglob("*")} == {os.getuid()}
