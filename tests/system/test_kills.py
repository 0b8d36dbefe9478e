import os
import random
import signal
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
import torch

from tests.running import CKPTD, ckptd, daemon, wait_for
from tests.system.observing import curve, descendants, is_running, readers_of, temp_files
from tests.system.saving import Run

SCORE = ("--eval-command", """sh -c 'echo "{\\"score\\": 1}"'""")
RULES = ("--keep-last", "3", "--keep-every", "20", "--best-by", "val_loss", "--poll", "1")
BEST_STEP = 7
LARGE = 400_000_000


@contextmanager
def training(run):
    """Save in the background, so often that the daemon is seldom idle. Yields the steps."""
    steps, done = [], threading.Event()

    def train():
        while not done.wait(0.15) or len(steps) < BEST_STEP + 3:
            steps.append(step := len(steps) + 1)
            run.save(step, size=200_000, val_loss=float(abs(step - BEST_STEP)))

    trainer = threading.Thread(target=train)
    trainer.start()
    try:
        yield steps
    finally:
        done.set()
        trainer.join()


def kill_at_a_random_moment(argv, log, chance):
    """Usually a moment of work, sometimes one of the start."""
    seen = log.read_bytes().count(b"watching")
    with open(log, "ab") as output:
        process = subprocess.Popen(argv, stdout=output, stderr=output)
    try:
        if chance.random() < 0.8:
            wait_for(lambda: log.read_bytes().count(b"watching") > seen or process.poll())
        time.sleep(chance.uniform(0, 1))
    finally:
        process.kill()
    assert process.wait() == -signal.SIGKILL


@pytest.mark.parametrize("kills", [6, pytest.param(200, marks=pytest.mark.system)])
def test_kills_under_a_saving_trainer_lose_and_double_nothing(root, run, log, kills):
    chance = random.Random(kills)
    log.touch()
    watch = [CKPTD, "watch", root, *RULES, *SCORE]
    with training(run) as steps:
        for _ in range(kills):
            kill_at_a_random_moment(watch, log, chance)
    subprocess.run([*watch, "--once"], check=True, timeout=1800)  # The backlog may be long.

    kept = set(run.steps())
    assert kept == {1, BEST_STEP, *steps[-3:], *steps[19::20]}
    for step in kept:
        assert torch.load(run.path(step))["model"]["body.weight"].eq(step).all()
    assert torch.load(ckptd("latest", root).stdout.strip())["step"] == steps[-1]
    assert temp_files(root) == []
    assert curve(root, "recorded/val_loss") == [(step, abs(step - BEST_STEP)) for step in steps]
    assert curve(root, "loss/score") == [(step, 1) for step in steps]


def freeze_a_conversion(run, process):
    """Save a large file, and stop the worker that reads it before it can finish."""
    for step in range(1, 6):
        path = run.save(step, size=LARGE)
        deadline = time.monotonic() + 10
        while time.monotonic() < deadline:
            for worker in readers_of(path, process.pid):
                os.kill(worker, signal.SIGSTOP)
                if worker in readers_of(path, process.pid):
                    return step, worker
                os.kill(worker, signal.SIGCONT)
    pytest.fail("no worker was caught reading")


@pytest.mark.system
def test_sigterm_does_not_wait_for_a_conversion(root, run, log):
    with daemon(log, root) as process:
        step, _ = freeze_a_conversion(run, process)
        workers = descendants(process.pid)
        process.terminate()
        assert process.wait(5) == 0
    wait_for(lambda: not any(map(is_running, workers)))
    ckptd("watch", root, "--once")
    assert temp_files(root) == []
    assert torch.load(ckptd("latest", root).stdout.strip(), mmap=True)["step"] == step


@pytest.mark.system
def test_a_crashed_worker_costs_no_checkpoint(root, run, log):
    with daemon(log, root, "--keep-last", 1, "--poll", 1) as process:
        run.save(0)
        step, worker = freeze_a_conversion(run, process)
        os.kill(worker, signal.SIGKILL)
        run.wait_for_steps(step, seconds=180)


@pytest.mark.system
def test_a_huge_file_does_not_hold_up_another_run(root, run, log):
    other = Run(root / "b")
    with daemon(log, root, "--keep-last", 1) as process:
        _, worker = freeze_a_conversion(run, process)
        for step in (1, 2, 3):
            other.save(step)
        other.wait_for_steps(3)
        assert is_running(worker)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
def test_no_worker_outlives_the_daemon(tmp_path, root, run, log, stop):
    busy = tmp_path / "busy"
    never_ends = f"sh -c 'sleep 600 & touch {busy}; wait'"
    with daemon(log, root, "--eval-command", never_ends) as process:
        run.save(1)
        wait_for(busy.exists)
        workers = descendants(process.pid)
        process.send_signal(stop)
        assert process.wait(30) == (0 if stop == signal.SIGTERM else -stop)
    assert workers
    wait_for(lambda: not any(map(is_running, workers)))
