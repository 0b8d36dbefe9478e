"""The daemon under a clock that steps."""

import subprocess
import sys

from tests.running import wait_for

# File events are off, so that only APScheduler's rescans can find a checkpoint.
STEPPING = """
import datetime, os, sys, time
from apscheduler.schedulers import base
from ckptd.cli.main import main
from ckptd.daemon.events import Events

flag, real = sys.argv.pop(), time.time
time.time = lambda: real() - 3600 * os.path.exists(flag)

class Stepped(datetime.datetime):
    @classmethod
    def now(cls, zone=None):
        return datetime.datetime.fromtimestamp(time.time(), zone)

import ckptd.daemon.service as service
base.datetime = service.datetime = Stepped
Events.ensure_running = lambda self: None
main()
"""


def test_rescans_go_on_after_the_clock_steps_back(trainer, tmp_path):
    log, flag = tmp_path / "log", tmp_path / "stepped"
    command = [sys.executable, "-c", STEPPING, "watch", trainer.root, "--poll", "0.2", flag]
    with log.open("wb") as output, subprocess.Popen(command, stderr=output) as process:
        try:
            for step in (1, 2, 3):
                trainer.steps(step)
                wait_for(lambda step=step: f"step_{step}.pt is good" in log.read_text())
                flag.touch()
        finally:
            process.terminate()
    assert process.returncode == 0
