"""A bad evaluator under the real daemon: a message of its own, no score, nothing lost."""

import pytest
import torch

from tests.evaluation.material import save_step, write_evaluator
from tests.evaluation.watching import losses, program_options, steps_on_disk
from tests.running import ckptd, ckptd_json, daemon, wait_for

# Each run's name says how evaluation fails there.
MOODY = """
    import os, time
    def make_model(checkpoint, run):
        return torch.nn.Linear(2 if run.name == "misfit" else 1, 1, bias=False)
    def make_data(run):
        return [] if run.name == "empty" else [(run.name, torch.ones(2, 1))]
    def loss(model, batch):
        if batch[0] == "raises": raise KeyError("vocals")
        if batch[0] == "hangs": time.sleep(600)
        if batch[0] == "greedy": torch.empty(1 << 58)
        if batch[0] == "crashes": os.abort()
        return float("nan") if batch[0] == "undefined" else model(batch[1]).mean()
"""
MESSAGES = {
    "raises": "KeyError: 'vocals'",
    "hangs": "timed out after 3s",
    "greedy": "ran out of memory",
    "crashes": "killed by signal 6",
    "undefined": "NaN",
    "empty": "no batches",
    "misfit": "does not fit the weights",
}


def status_text(root):
    return " ".join(ckptd("status", root).stdout.split())


def test_each_failure_has_its_own_message_and_the_daemon_carries_on(tmp_path):
    root, log = tmp_path / "runs", tmp_path / "log"
    for name in MESSAGES:
        save_step(root / name, 1, 1)
    file = write_evaluator(tmp_path / "eval.py", MOODY)
    with daemon(log, root, "--eval", file, "--eval-timeout", 3, cwd=tmp_path):
        wait_for(lambda: all(map(status_text(root).__contains__, MESSAGES.values())), 120)
        save_step(root / "fine", 1, 7)
        wait_for(lambda: losses(root / "fine") == {1: 7}, 120)
        ckptd("status", root, "--check", status=1)
    rows = [row for row in ckptd_json("list", root) if row["run"] != "fine"]
    assert [row["status"] for row in rows] == ["ok"] * len(MESSAGES)
    assert not any(row["metrics"].get("val_loss") for row in rows)
    assert 'raise KeyError("vocals")' in log.read_text() + status_text(root)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("import absent_module", "No module named 'absent_module'"),
        ("del loss", "no loss or samples"),
    ],
)
def test_a_broken_file_is_reported_before_any_checkpoint(tmp_path, changes, message):
    (tmp_path / "runs").mkdir()
    file = write_evaluator(tmp_path / "eval.py", changes)
    done = ckptd("watch", tmp_path / "runs", "--once", "--eval", file, status=1)
    assert message in done.stderr


def test_nothing_is_lost_while_the_file_does_not_import_and_a_fix_needs_no_restart(tmp_path):
    root, file = tmp_path / "runs", write_evaluator(tmp_path / "eval.py", "import absent_module")
    for step in (1, 2, 3):
        save_step(root / "a", step, step)
    with daemon(tmp_path / "log", root, "--eval", file, "--keep-last", 1, "--poll", 0.2):
        wait_for(lambda: "absent_module" in status_text(root))
        assert steps_on_disk(root / "a") == [1, 2, 3]
        write_evaluator(file)
        wait_for(lambda: losses(root) == {1: 1, 3: 9})
        wait_for(lambda: "absent_module" not in status_text(root))


def test_a_failed_checkpoint_is_held_and_retried(tmp_path):
    root, run = tmp_path / "runs", tmp_path / "runs/a"
    for step in (1, 2, 3):
        save_step(run, step, step)
    flaky = f"assert weight != 1 or os.path.exists({str(tmp_path / 'mended')!r})"
    options = ["--once", "--keep-last", 1, *program_options(tmp_path, flaky)]
    ckptd("watch", root, *options, status=1)
    assert losses(root) == {1: None, 2: 2, 3: 3}
    (tmp_path / "mended").touch()
    ckptd("watch", root, *options)
    assert losses(root) == {1: 1, 3: 3}


def test_a_nan_score_is_never_best_and_holds_nothing(tmp_path):
    root = tmp_path / "runs"
    for step in (1, 2, 3):
        save_step(root / "a", step, step)
    options = program_options(tmp_path, "weight = float('nan') if weight == 1 else weight")
    with daemon(tmp_path / "log", root, "--keep-last", 1, *options):
        wait_for(lambda: steps_on_disk(root / "a") == [2, 3])
    assert ckptd_json("best", root)["step"] == 2


def test_bad_checkpoints_never_reach_the_evaluator(tmp_path):
    run = tmp_path / "runs/a"
    for step, weight in {1: 1, 2: torch.nan, 3: 3}.items():
        save_step(run, step, weight)
    (run / "step_3.pt").write_bytes((run / "step_3.pt").read_bytes()[:700])
    ckptd("watch", run.parent, "--once", *program_options(tmp_path))
    assert (tmp_path / "calls").read_text() == "1\n"
