"""The demo's two processes, the daemon and the trainer, and their lines as they come."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ckptd import api
from ckptd.errors import CkptdError

KEEP_LAST = 2
_PYTHON = (sys.executable, "-P", "-m")
_PATIENCE_SECONDS = 120

Narrator = Callable[[str, str], None]


def watch_arguments(runs: Path) -> list[str]:
    evaluator = Path(__file__).with_name("evaluator.py")
    return ["watch", str(runs), "--keep-last", str(KEEP_LAST), "--eval", str(evaluator)]


def play(runs: Path, narrate: Narrator) -> None:
    """Train under a live daemon, and return when the daemon has nothing left to do."""
    runs.mkdir()
    # An empty config, so that the user's own alerts and cluster stay out of the demo.
    watch = ["ckptd", *watch_arguments(runs), "--config", "/dev/null"]
    with _running("ckptd", watch, narrate) as daemon:
        with _running("trainer", ["ckptd.demo.trainer", str(runs / "spirals")], narrate) as trainer:
            if trainer.wait():
                raise CkptdError("the demo's trainer failed; its lines above say why")
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not _is_settled(runs):
            if daemon.poll() is not None or time.monotonic() > deadline:
                raise CkptdError("the demo's daemon did not finish; its lines above say why")
            time.sleep(0.25)


def _is_settled(runs: Path) -> bool:
    good = [checkpoint for checkpoint in api.checkpoints(runs) if checkpoint.status == "ok"]
    return len(good) <= KEEP_LAST + 1 and all("val_loss" in each.metrics for each in good)


@contextmanager
def _running(name: str, argv: list[str], narrate: Narrator) -> Iterator[subprocess.Popen[str]]:
    process = subprocess.Popen(
        [*_PYTHON, *argv], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )

    def relay() -> None:
        for line in process.stdout or ():
            narrate(name, line.rstrip())

    reader = threading.Thread(target=relay, daemon=True)
    reader.start()
    try:
        yield process
    finally:
        process.terminate()
        process.wait()
        reader.join()
