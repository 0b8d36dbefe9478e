"""Running the installed command, in the foreground or as a live daemon."""

import json
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

CKPTD = str(Path(sys.executable).with_name("ckptd"))
SHARED = Path(__file__).resolve().parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared inputs are absent")


def ckptd(*args, status=0, **options):
    done = subprocess.run(
        [CKPTD, *map(str, args)],
        capture_output=True,
        text=True,
        errors="surrogateescape",
        timeout=180,
        **options,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def ckptd_json(*args, **options):
    return json.loads(ckptd(*args, "--json", **options).stdout)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.03)
    return result


@contextmanager
def daemon(log, *args, **options):
    """Run `ckptd watch ARGS` with its output in the file `log`, from the moment it is ready."""
    with open(log, "wb") as output:
        process = subprocess.Popen(
            [CKPTD, "watch", *map(str, args)], stdout=output, stderr=output, **options
        )
    try:
        wait_for(lambda: b"watching" in log.read_bytes() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.terminate()
        process.wait(30)
