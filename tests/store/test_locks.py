import os
import subprocess
from pathlib import Path

from ckptd.store import locks


def test_a_claim_ends_though_a_child_still_has_its_descriptors(tmp_path):
    claims = locks.claim_tree(tmp_path), locks.claim_store(tmp_path, "daemon.lock", 0o600)
    links = Path("/proc/self/fd").iterdir()
    held = [int(fd.name) for fd in links if os.path.realpath(fd).startswith(str(tmp_path))]
    assert len(held) == 2
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=held):
        for claim in claims:
            claim.close()
        assert locks.watcher_of(tmp_path) is None
        assert locks.holder_of(tmp_path / "daemon.lock") is None
