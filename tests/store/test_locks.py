import os
import signal
import time

from ckptd.store import locks


def test_a_claim_ends_though_a_child_still_has_its_descriptors(tmp_path):
    claims = locks.claim_tree(tmp_path), locks.claim_store(tmp_path, "daemon.lock", 0o600)
    if not (child := os.fork()):
        time.sleep(60)
        os._exit(0)
    try:
        for claim in claims:
            claim.close()
        assert locks.watcher_of(tmp_path) is None
        assert locks.holder_of(tmp_path / "daemon.lock") is None
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
