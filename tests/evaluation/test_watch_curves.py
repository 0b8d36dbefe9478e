"""What TensorBoard shows of a tree that the real daemon watches."""

import os
import pickle
import shutil
import time

import pytest
import torch
from torch.utils.tensorboard import SummaryWriter

from tests.evaluation.material import save_step, weights, write_evaluator
from tests.evaluation.watching import curve_directories, curves, log_directory, program_options
from tests.reporting.boards import accumulated, board
from tests.running import ckptd, ckptd_json, daemon, wait_for


def served(server, tag="loss/val_loss"):
    return sorted(points for run in server.get("data/runs") if (points := server.scalars(run, tag)))


def deliver_late(run, step, weight, written):
    """As a slow copy that keeps mtimes does."""
    elsewhere = run.parents[1] / "elsewhere"
    save_step(elsewhere, step, weight)
    os.utime(elsewhere / f"step_{step}.pt", (written, written))
    shutil.move(elsewhere / f"step_{step}.pt", run)


@pytest.mark.parametrize("load_fast", ["true", "false"])
def test_late_results_restarts_and_a_resumed_run(tmp_path, load_fast):
    root, run, hour_ago = tmp_path / "runs", tmp_path / "runs/a", time.time() - 3600
    options = [root, "--poll", 0.2, *program_options(tmp_path)]
    run.mkdir(parents=True)
    for step in (100, 300):
        deliver_late(run, step, step, hour_ago + step)
    ckptd("watch", *options, "--once")
    first = [(100, 100), (200, 200), (300, 300), (400, 400)]
    with board(log_directory(root), load_fast, tmp_path / "board.log") as server:
        wait_for(lambda: served(server) == [[(100, 100), (300, 300)]])
        with daemon(tmp_path / "log", *options) as killed:
            deliver_late(run, 200, 200, hour_ago + 200)
            wait_for(lambda: served(server) == [first[:3]])
            assert ckptd_json("latest", root)["step"] == 300
            deliver_late(run, 400, 400, hour_ago + 400)
            killed.kill()
        with daemon(tmp_path / "log", *options):
            wait_for(lambda: served(server) == [first])
            for step in (200, 300):
                save_step(run, step, step + 1)
            wait_for(lambda: served(server) == [first, [(200, 201), (300, 301)]])
    with board(log_directory(root), load_fast, tmp_path / "board.log") as server:
        wait_for(lambda: served(server) == [first, [(200, 201), (300, 301)]])
    assert sorted(curves(root)) == [first, [(200, 201), (300, 301)]]


def test_a_trainers_own_event_file_keeps_updating_beside_ours(tmp_path):
    root, run = tmp_path / "runs", tmp_path / "runs/run_a"
    options = [root, "--once", *program_options(tmp_path)]
    with SummaryWriter(run) as trainer, board(root, "true", tmp_path / "log") as server:
        for count, step in enumerate((100, 200, 300), 1):
            trainer.add_scalar("train", 1.0, step)
            trainer.flush()
            save_step(run, step, 2)
            ckptd("watch", *options)
            steps = [100, 200, 300][:count]
            wait_for(lambda steps=steps: served(server) == [[(s, 2) for s in steps]])
            wait_for(lambda steps=steps: served(server, "train") == [[(s, 1) for s in steps]])
    assert len(list(run.glob("*tfevents*"))) == 1


def test_curves_need_no_code(tmp_path):
    root, run = tmp_path / "runs", tmp_path / "runs/vae"
    run.mkdir(parents=True)
    for epoch, weight in {1: 3, 2: 4, 3: torch.nan}.items():
        content = {"model": weights(weight), "epoch": epoch, "val_loss": 8 / epoch**3}
        torch.save(content | {"config": {"latent": 32}}, run / f"model_epoch_{epoch}.pth")
    history = {"kl_real": [5.0, 4.0, 3.0], "rec_err": [9.0, 8.0, 7.0]}
    (run / "soft_intro_train_graphs_data.pickle").write_bytes(pickle.dumps(history))
    ckptd("watch", root, "--once")
    assert curves(root, "weights/norm")[0][:2] == [(1, 3), (2, 4)]
    assert curves(root, "weights/nonfinite") == [[(1, 0), (2, 0), (3, 1)]]
    assert curves(root, "recorded/val_loss")[0][:2] == [(1, 8), (2, 1)]
    assert [value for _, value in curves(root, "recorded/kl_real")[0]] == history["kl_real"]
    boards = [accumulated(directory) for directory in curve_directories(root)]
    texts = [text for b in boards for tag in b.Tags()["tensors"] for text in b.Tensors(tag)]
    assert any(b"latent" in text.tensor_proto.string_val[0] for text in texts)


def test_named_losses_and_samples_outlive_pruning_and_the_catalog(tmp_path):
    root = tmp_path / "runs"
    for step in (1, 2, 3):
        save_step(root / "a", step, 4 - step)
    changes = """
        def loss(model, batch): return {"val_loss": model(batch).mean(), "kl": 0.5}
        def samples(model, batch): return {"grid": torch.rand(4, 3, 8, 8)}
    """
    options = ["--once", "--keep-last", 1, "--eval", write_evaluator(tmp_path / "e.py", changes)]
    ckptd("watch", root, *options)
    (catalog,) = (root / ".ckptd").glob("catalog*")
    catalog.unlink()
    ckptd("watch", root, *options)
    assert curves(root) == [[(1, 3), (2, 2), (3, 1)]]
    assert curves(root, "loss/kl") == [[(1, 0.5), (2, 0.5), (3, 0.5)]]
    (directory,) = curve_directories(root)
    assert [image.step for image in accumulated(directory).Images("samples/grid")] == [1, 2, 3]
