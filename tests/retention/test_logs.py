"""Scores that only the trainer's TensorBoard event files and CSV logs hold."""

import os
import subprocess
import sys
import time

import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

import ckptd
from ckptd.discovery.scan import stamp_of
from ckptd.errors import NoCheckpoint
from ckptd.logs import Log, Logged
from ckptd.reporting.log_reader import read_log
from tests.reporting.boards import scalars
from tests.trees import DAY, HOUR, MINUTE, Trainer, full, store_of

LOSSES = (1.9, 1.6, 1.3, 1.7, 1.5, 1.8)
EVENTS = "events.out.tfevents.1700000000.host.1.0"


def log(path, step, moment, **scalars):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        writer = RecordWriter(file)
        if not file.tell():
            writer.write(Event(wall_time=moment, file_version="brain.Event:2").SerializeToString())
        for tag, value in scalars.items():
            event = Event(wall_time=moment, step=step)
            event.summary.value.add(tag=tag, simple_value=value)
            writer.write(event.SerializeToString())
    os.utime(path, (moment, moment))


def train(trainer, events=EVENTS, saves="", axis=lambda e: e, losses=LOSSES, tag="val_loss"):
    for epoch, loss in enumerate(losses, 1):
        trainer.write(f"{saves}epoch_{epoch}.pt")
        log(trainer.root / events, axis(epoch), trainer.now - 2, **{tag: loss, "lr": 1 / epoch})


def epochs_left(trainer, **rules):
    names = trainer.watch(**{"keep_last": 1} | rules)
    return sorted(int(name.split("_")[-1][:-3]) for name in names if name.endswith(".pt"))


@pytest.mark.parametrize(
    ("saves", "events"),
    [
        ("", "logs"),
        ("checkpoints/", "."),
        ("checkpoints/", "tb/val"),
        ("checkpoints/", "lightning_logs/version_3"),
        ("out/", "out/runs/Jan02_15-29-07_host"),
        ("checkpoints/vae/", "logs/vae"),
        ("vae/", "runs/vae"),
        ("", "20240101_120000/vis_data"),
    ],
)
def test_an_event_file_in_or_beside_the_run_ranks_it(trainer, saves, events):
    train(trainer, f"{events}/{EVENTS}", saves)
    assert epochs_left(trainer) == [3, 6]
    assert ckptd.best(trainer.root).metrics == {"val_loss": pytest.approx(1.3)}


def test_a_root_that_is_only_the_checkpoints_directory_has_its_logs_above(trainer):
    train(trainer, saves="checkpoints/")
    assert ckptd.best(trainer.root / "checkpoints").epoch == 3


@pytest.mark.parametrize("logs", ["{}", "{}/logs", "logs/{}"])
def test_runs_that_are_named_like_checkpoints_each_have_their_own_log(trainer, logs):
    for name, losses in (("width_100", LOSSES), ("width_200", LOSSES[::-1])):
        train(trainer, f"{logs.format(name)}/{EVENTS}", f"{name}/", losses=losses)
    found = [each.metrics["val_loss"] for each in ckptd.checkpoints(trainer.root)]
    assert found == pytest.approx([*LOSSES, *LOSSES[::-1]])


def test_the_logs_of_another_run_rank_nothing(trainer):
    train(trainer, f"runs/other/{EVENTS}", "runs/other/")
    for epoch in range(1, 7):
        trainer.write(f"epoch_{epoch}.pt")
    assert [c.metrics for c in ckptd.checkpoints(trainer.root) if c.run == "."] == [{}] * 6


@pytest.mark.parametrize(
    "axis", [lambda e: e - 1, lambda e: e + 1, lambda e: 390 * e, lambda e: 3 * e]
)
def test_whatever_the_axis_counts_each_score_finds_its_save(trainer, axis):
    train(trainer, axis=axis)
    assert epochs_left(trainer) == [3, 6]


def test_time_settles_whether_epochs_count_from_zero(trainer):
    for epoch, loss in enumerate((9, 1.9, 0.1, 1.6, 9, 1.3, 9, 1.7, 9, 1.8, 9)):
        trainer.now += 10 * MINUTE
        log(trainer.root / EVENTS, epoch, trainer.now, val_loss=loss)
        if epoch % 2:
            trainer.write(f"epoch_{epoch + 1}.pt", after=1)
    assert ckptd.best(trainer.root).epoch == 6


def test_a_validation_between_two_saves_is_tied_to_neither(trainer):
    for step in range(100, 1300, 100):
        trainer.now += 10 * MINUTE
        if step % 200 == 0:
            trainer.write(f"step_{step}.pt", after=1)
        if step % 300 == 0:
            log(trainer.root / EVENTS, step, trainer.now, val_loss=1 / step)
    assert [each.step for each in ckptd.checkpoints(trainer.root) if each.metrics] == [600, 1200]


@pytest.mark.parametrize(("folder", "tag"), [("val", "loss"), ("Loss_val", "Loss")])
def test_a_writer_for_each_split_names_its_scores(trainer, folder, tag):
    train(trainer, f"logs/{folder}/{EVENTS}", tag=tag)
    for epoch in range(1, 7):
        log(trainer.root / "logs/train" / EVENTS, epoch, trainer.now, loss=1 / epoch, acc=epoch)
    assert epochs_left(trainer) == [3, 6]


def test_a_training_curve_ranks_nothing_unless_it_is_asked_for(trainer):
    train(trainer, tag="train/loss")
    with pytest.raises(NoCheckpoint):
        ckptd.best(trainer.root)
    assert ckptd.best(trainer.root, best_by="train/loss").epoch == 3


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("epoch,train_loss,val_loss", "{epoch},0.1,{loss}"),
        ("\ufeffEpoch;Val Loss", "{epoch};{loss}"),
        ("   epoch,  val/box_loss", "     {before},     {loss}"),
        ("epoch,step,train_loss,val_loss", "{before},{step},,{loss}\n{before},{step},0.1,"),
        ("global_step,note,eval_loss", '{step},"a, b",{loss}'),
        ("epoch,Phase,loss", "{epoch},Valid,{loss}\n{epoch},Train,0.1"),
        ("step,metric,value", "{step},val_loss,{loss}\n{step},train_loss,0.1"),
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n", ""])
def test_a_csv_ranks_the_run(trainer, header, row, ending):
    rows = [header]
    for epoch, loss in enumerate(LOSSES, 1):
        trainer.write(f"epoch_{epoch}.pt", full(step=50 * epoch))
        rows.append(row.format(epoch=epoch, before=epoch - 1, step=50 * epoch - 1, loss=loss))
    trainer.write("history.csv", (ending or "\n").join(rows) + ending, after=1)
    assert [[*each.metrics.values()] for each in ckptd.checkpoints(trainer.root)] == [
        [loss] for loss in LOSSES
    ]


def test_the_accuracy_of_every_training_batch_is_no_score(trainer):
    trainer.steps(100, 200, 300)
    trainer.write("log.csv", "step,acc\n" + "".join(f"{n},{n % 7 / 7}\n" for n in range(301)))
    assert [each.metrics for each in ckptd.checkpoints(trainer.root)] == [{}] * 3


def test_saves_between_validations_do_not_wait(trainer):
    for epoch in range(1, 7):
        trainer.write(f"epoch_{epoch}.pt", full(step=100 * epoch))
        if epoch % 3 == 0:
            log(trainer.root / EVENTS, epoch, trainer.now, val_loss=epoch)
    assert epochs_left(trainer) == [3, 6]


@pytest.mark.parametrize(
    ("first_save", "first_row", "untrained"), [(1, 0, ""), (0, 1, ""), (1, 1, "0,2.5\n")]
)
@pytest.mark.parametrize("logs_first", [True, False])
def test_the_best_survives_a_pass_between_any_row_and_its_save(
    trainer, first_save, first_row, untrained, logs_first
):
    """Neither counter says where it begins, and the log may begin with the untrained network."""
    rows = ["epoch,val_loss\n", untrained]
    for index, loss in enumerate(LOSSES):
        rows.append(f"{index + first_row},{loss}\n")
        files = [("log.csv", "".join(rows)), (f"epoch_{index + first_save}.pt", None)]
        trainer.now += 10 * MINUTE
        for name, content in files if logs_first else files[::-1]:
            trainer.write(name, content, after=1)
            left = epochs_left(trainer)
    assert 2 + first_save in left and len(left) <= 3
    assert ckptd.best(trainer.root).epoch == 2 + first_save


def test_each_fold_is_ranked_by_its_own_table(trainer):
    for fold, losses in enumerate((LOSSES, LOSSES[::-1])):
        for epoch in range(1, 7):
            trainer.write(f"fold{fold}_epoch{epoch}.pt")
        rows = [f"{epoch},{loss}\n" for epoch, loss in enumerate(losses, 1)]
        trainer.write(f"log_fold{fold}.csv", "".join(["epoch,val_loss\n", *rows]))
    assert [ckptd.best(trainer.root, series=f"fold{n}*").epoch for n in (0, 1)] == [3, 4]


def test_a_save_waits_until_its_score_is_flushed(trainer):
    train(trainer, losses=LOSSES[:2])
    for epoch in (3, 4, 5, 6):
        trainer.write(f"epoch_{epoch}.pt", after=30)
    assert epochs_left(trainer) == [2, 3, 4, 5, 6]
    assert trainer.listed()["epoch_4.pt"].keep == ["waiting for its score in the log"]
    assert ckptd.best(trainer.root).epoch == 2
    for epoch in (3, 4, 5, 6):
        log(
            trainer.root / EVENTS, epoch, trainer.now - 30 * (6 - epoch), val_loss=LOSSES[epoch - 1]
        )
    assert ckptd.best(trainer.root).epoch == 3
    assert epochs_left(trainer) == [3, 6]


def test_the_first_saves_wait_for_a_log_that_is_still_empty(tmp_path):
    trainer = Trainer(tmp_path / "run", start=time.time() - MINUTE)
    log(trainer.root / EVENTS, 0, trainer.now)
    for epoch in (1, 2, 3):
        trainer.write(f"epoch_{epoch}.pt", after=10)
    assert epochs_left(trainer) == [1, 2, 3]
    assert epochs_left(trainer, clock=lambda: time.time() + HOUR) == [3]


def test_a_log_that_has_died_holds_saves_for_a_day(trainer):
    train(trainer, losses=LOSSES[:3])
    for epoch in (4, 5, 6):
        trainer.write(f"epoch_{epoch}.pt")
    assert epochs_left(trainer) == [3, 4, 5, 6]
    assert epochs_left(trainer, clock=lambda: time.time() + DAY + 1) == [3, 6]


def test_a_log_that_arrives_or_is_rewritten_changes_the_answer(trainer):
    for epoch in (1, 2, 3, 4):
        trainer.write(f"epoch_{epoch}.pt")
    assert epochs_left(trainer, keep_best=1) == [1, 2, 3, 4]
    trainer.write("logs/log.csv", "epoch,val_loss\n1,0.9\n2,0.2\n3,0.5\n4,0.6\n")
    assert ckptd.best(trainer.root).epoch == 2
    trainer.write("logs/log.csv", "epoch,val_loss\n1,0.9\n2,0.7\n3,0.5\n4,0.65\n")
    assert ckptd.best(trainer.root).epoch == 3
    assert epochs_left(trainer, keep_best=1) == [3, 4]
    (trainer.root / "logs/log.csv").unlink()
    assert ckptd.best(trainer.root).epoch == 3


def test_scores_that_a_log_gives_later_reach_the_curves(trainer):
    trainer.steps(100, 200)
    trainer.watch()
    trainer.write("log.csv", "step,val_loss\n100,0.5\n200,0.25\n")
    trainer.watch()
    curve = store_of(trainer.root) / "tensorboard/step_N"
    assert scalars(curve, "recorded/val_loss") == [(100, 0.5), (200, 0.25)]


def test_a_resumed_run_takes_each_score_from_its_own_attempt(trainer):
    train(trainer, f"lightning_logs/version_0/{EVENTS}", losses=(1.9, 1.6, 1.5, 0.1, 0.2))
    for epoch, loss in ((4, 1.4), (5, 1.2), (6, 1.3)):
        trainer.write(f"epoch_{epoch}.pt")
        log(trainer.root / "lightning_logs/version_1" / EVENTS, epoch, trainer.now, val_loss=loss)
    assert epochs_left(trainer) == [5, 6]


def test_the_log_of_an_earlier_experiment_scores_no_new_save(trainer):
    for epoch, loss in enumerate(LOSSES, 1):
        log(trainer.root / "runs/a" / EVENTS, epoch, trainer.now - HOUR + epoch, val_loss=loss)
    log(trainer.root / "runs/b" / EVENTS, 0, trainer.now)
    for epoch in (1, 2, 3):
        trainer.write(f"epoch_{epoch}.pt")
    assert [each.metrics for each in ckptd.checkpoints(trainer.root)] == [{}] * 3


@pytest.mark.parametrize("name", [EVENTS, "log.csv"])
def test_reading_in_any_pieces_gives_what_reading_at_once_does(trainer, name):
    path = trainer.root / name
    if name == EVENTS:
        train(trainer)
    else:
        path.write_text("step,val_loss\n" + "".join(f"{n},{v}5\n" for n, v in enumerate(LOSSES)))
    whole, read = path.read_bytes(), None
    at_once = read_log(str(path), stamp_of(path.stat()), [], None)
    for end in (*range(0, len(whole), 7), len(whole)):
        path.write_bytes(whole[:end])
        read = read_log(str(path), stamp_of(path.stat()), [], read)
        assert set(read.scores.get("val_loss", ())) <= set(at_once.scores["val_loss"])
    assert read.scores == at_once.scores and len(read.scores["val_loss"]) == 6


def test_a_log_that_older_rules_read_is_read_again(trainer):
    path = trainer.root / "metrics.csv"
    trainer.write(path.name, "epoch,split,loss\n1,val,0.5\n")
    stamp = stamp_of(path.stat())
    read = read_log(str(path), stamp, [], Log(stamp, is_log=True, offset=path.stat().st_size))
    assert read.scores == {"val/loss": [Logged(1, 0.5, 1)]}


def test_files_that_are_no_logs_change_nothing(trainer):
    trainer.save({EVENTS: os.urandom(999), "a.csv": os.urandom(99_999), "b.csv": "id,acc\n1,0.5\n"})
    trainer.write("c.csv", 'epoch,val_loss\n1e999,1\nnan,2\n"\0\n-1,2\n2,x\n')
    os.mkfifo(trainer.root / "pipe.csv")
    for epoch in (1, 2, 3):
        trainer.write(f"epoch_{epoch}.pt")
    assert epochs_left(trainer) == [3]


def test_a_growing_log_leaves_latest_on_its_quick_path(trainer):
    train(trainer)
    trainer.watch()
    script = "import sys, ckptd; getattr(ckptd, sys.argv[1])(sys.argv[2]); print(*sys.modules)"

    def imports(question):
        argv = [sys.executable, "-c", script, question, trainer.root]
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.split()

    assert not {"msgspec", "tensorboard"} & {*imports("best")}
    log(trainer.root / EVENTS, 7, trainer.now, lr=0.1)
    assert "msgspec" not in imports("latest")
