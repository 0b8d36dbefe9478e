import time

import pytest

from tests.running import ckptd, daemon, wait_for
from tests.system.observing import latest_name


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_each_condition_alerts_once_across_passes_and_restarts(tmp_path, root, run, log, inbox):
    options = (root, "--keep-last", 1, "--poll", 0.2, *inbox.options)
    with daemon(log, *options):
        run.save(1)
        run.save(2, value=float("nan"))
        wait_for(lambda: inbox.of("nonfinite"))
        damaged = run.save(3, size=40_000).rename(tmp_path / "damaged")
        flip_a_bit(damaged)
        damaged.rename(run.path(3))
        run.save(4)
        wait_for(lambda: inbox.of("corrupt"))
        run.save(5)
        run.wait_for_steps(2, 3, 5)
    ckptd("watch", *options, "--once")
    assert [event["path"] for event in inbox.of("nonfinite")] == [str(run.path(2))]
    assert [event["path"] for event in inbox.of("corrupt")] == [str(run.path(3))]
    assert inbox.of("latest") == []


def test_a_failing_evaluator_alerts_once_and_fails_the_check(root, run, log, inbox):
    with daemon(log, root, "--eval-command", "false", "--poll", 0.2, *inbox.options):
        run.save(1)
        wait_for(lambda: inbox.of("evaluator_failing"))
        run.save(2)
        assert latest_name(root) == "step_2.pt"
        ckptd("status", root, "--check", status=1)
    assert len(inbox.of("evaluator_failing")) == 1


def test_a_new_latest_and_best_alert_when_asked_for(root, run, log, inbox):
    with daemon(log, root, "--alert-on", "latest", "--alert-on", "best", *inbox.options):
        for step, loss in enumerate((0.5, 0.7, 0.3), start=1):
            run.save(step, val_loss=loss)
            wait_for(lambda step=step: len(inbox.of("latest")) == step)
        wait_for(lambda: len(inbox.of("best")) >= 2)
    assert (len(inbox.of("latest")), len(inbox.of("best"))) == (3, 2)


def test_a_receiver_that_hangs_blocks_nothing(root, run, log):
    options = ("--keep-last", 1, "--alert-on", "latest", "--on-event", "sleep 600")
    with daemon(log, root, *options) as process:
        for step in (1, 2, 3):
            run.save(step)
            run.wait_for_steps(step, seconds=30)
    assert process.returncode == 0


@pytest.mark.system
def test_a_run_that_stops_saving_alerts_once(root, run, log, inbox):
    with daemon(log, root, "--poll", 1, *inbox.options):
        for step in range(1, 9):
            run.save(step)
            time.sleep(2)
        wait_for(lambda: inbox.of("stalled"), seconds=900)
        time.sleep(5)
    assert [event["run"] for event in inbox.of("stalled")] == ["a"]
