"""The best is the trainer's best: its metric, its direction, and both extremes in doubt."""

import argparse
import json
import os
import random

import pytest
import torch

import ckptd
from ckptd.commands.latest import Question, answer
from ckptd.config.settings import Settings
from ckptd.errors import NoCheckpoint, UsageError
from ckptd.records import Policy, Record, Save, Score
from ckptd.retention.plan import Pointers, doomed, plan
from ckptd.retention.ranking import rank
from tests.running import ckptd as run
from tests.trees import as_bytes, full, step_names, store_of, weights


def best(trainer, **options):
    found = answer(trainer.root, Question("best", "original", **options))
    return os.path.relpath(found.path, trainer.root), found.note


def write(trainer, extra=lambda step: {}, **metrics):
    for step, row in enumerate(zip(*metrics.values(), strict=True), 1):
        scores = dict(zip(metrics, row, strict=True))
        trainer.write(f"step_{step}.pt", full(step=step, **scores, **extra(step)))


def callback(monitor, mode, score=None, path=""):
    key = f"ModelCheckpoint{{'monitor': {monitor!r}, 'mode': {mode!r}, 'every_n_epochs': 1}}"
    state = {"monitor": monitor, "current_score": score, "best_model_path": path}
    return {"callbacks": {key: state}}


LOSS, ACCURACY = [0.9, 0.3, 0.5, 0.6, 0.55, 0.7], [0.2, 0.6, 0.7, 0.9, 0.8, 0.5]


@pytest.mark.parametrize(
    "statement",
    [
        {"config": {"monitor": "val_acc", "mode": "max"}},
        {"config": {"trainer": {"monitor": "max val_acc"}}},
        {"args": argparse.Namespace(eval_metric="acc")},
        {"cfg": {"best_checkpoint_metric": "val/acc", "maximize_best_checkpoint_metric": True}},
        {"config": {"lr_scheduler": {"monitor": "val_loss"}, "ckpt": {"monitor": "val_acc"}}},
    ],
)
def test_the_monitored_metric_comes_before_the_loss(trainer, statement):
    write(trainer, lambda step: statement, val_loss=LOSS, val_acc=ACCURACY)
    assert trainer.watch(keep_last=1) == step_names(4, 6)
    assert best(trainer) == ("step_4.pt", None)


@pytest.mark.parametrize("says_its_best", [True, False])
def test_a_monitored_loss_is_the_validation_loss(trainer, says_its_best):
    def statement(step):
        best_so_far = {"best_metric": min(LOSS[:step])} if says_its_best else {}
        return {"args": {"metric_for_best_model": "loss"}, **best_so_far}

    write(trainer, statement, eval_loss=LOSS, loss=[0.9, 0.8, 0.7, 0.1, 0.5, 0.4])
    assert trainer.watch(keep_last=1) == step_names(2, 6)


def test_a_monitor_in_the_config_beside_the_saves_counts(trainer):
    trainer.write("config.json", json.dumps({"checkpoint": {"monitor": "val_acc"}}))
    write(trainer, val_loss=LOSS, val_acc=ACCURACY)
    assert best(trainer) == ("step_4.pt", None)


def test_a_stated_mode_ranks_a_metric_that_no_word_list_knows(trainer):
    for step, score in enumerate((0.8, 0.2, 0.4, 0.6, 0.5), 1):
        trainer.write(f"step_{step}.pt", full(**callback("crps", "min", torch.tensor(score))))
    assert trainer.watch(keep_last=1, keep_best=2) == step_names(2, 3, 5)
    assert best(trainer) == ("step_2.pt", None)


@pytest.mark.parametrize("monitor", [None, "step"])
def test_lightning_without_a_monitor_names_no_best(trainer, monitor):
    for step in (1, 2, 3):
        state = callback(monitor, "max", None, f"/work/step_{step}.pt")
        trainer.write(f"step_{step}.pt", full(**state))
    trainer.write("last.ckpt", full(**state))
    with pytest.raises(NoCheckpoint, match="nothing says"):
        best(trainer)


def point_to_step_4(trainer, how):
    target = trainer.root / "step_4.pt"
    if how == "symlink":
        (trainer.root / "best.pt").symlink_to(target.name)
    elif how == "hard link":
        os.link(target, trainer.root / "model_best.pt")
    elif how == "copy":
        trainer.write("model_best.pt", target.read_bytes())
    elif how == "saved again":
        trainer.write("model_best.pt", {"model": torch.load(target)["model"], "step": 4})
    else:
        trainer.write("best_checkpoint.txt", target.name)


@pytest.mark.parametrize("how", ["symlink", "hard link", "copy", "saved again", "text"])
def test_the_metric_that_explains_the_best_pointer_ranks_the_rest(trainer, how):
    write(trainer, val_loss=LOSS, val_acc=ACCURACY)
    point_to_step_4(trainer, how)
    assert trainer.watch(keep_best=2) & step_names(*range(7)) == step_names(4, 5, 6)
    assert best(trainer)[0] == "step_4.pt"


def test_the_best_so_far_tells_the_metric(trainer):
    write(trainer, lambda step: {"best_acc1": max(ACCURACY[:step])}, val_loss=LOSS, acc1=ACCURACY)
    assert trainer.watch(keep_last=1) == step_names(4, 6)


def test_a_pointer_that_no_metric_explains_is_kept_beside_the_best_loss(trainer):
    write(trainer, val_loss=LOSS)
    point_to_step_4(trainer, "symlink")
    assert trainer.watch(keep_last=1) == {"best.pt", *step_names(2, 4, 6)}


def test_a_trainer_that_has_the_direction_wrong_keeps_its_choice_and_loses_no_better(trainer):
    log = []
    for step, wer in enumerate((60.0, 21.0, 24.0, 33.0), 1):
        log.append({"step": step, "eval_wer": wer})
        state = {"global_step": step, "log_history": log, "best_metric": 60.0}
        state["best_model_checkpoint"] = "out/checkpoint-1"
        folder = f"checkpoint-{step}"
        trainer.save({f"{folder}/m.pt": full(), f"{folder}/trainer_state.json": json.dumps(state)})
    kept = {name.split("/")[0] for name in trainer.watch(keep_last=1)}
    assert kept == {"checkpoint-1", "checkpoint-2", "checkpoint-4"}
    path, note = best(trainer)
    assert path == "checkpoint-2" and "the trainer's choice says otherwise" in note


@pytest.mark.parametrize(
    ("pattern", "scores", "kept", "chosen"),
    [
        ("ckpt_{}_{}.pt", (0.61, 0.93, 0.88, 0.85, 0.84), (1, 2, 5), 2),
        ("ckpt_{}_{}.pt", (2.31, 0.93, 1.88, 1.85, 1.84), (1, 2, 5), 2),
        ("ckpt_{}_{}.pt", (0.71, 0.93, 0.58, 0.85, 0.84), (2, 3, 5), 2),
        ("epoch{}_kappa_{}.pt", (0.61, 0.93, 0.88, 0.85, 0.84), (1, 2, 5), 2),
        ("epoch={}-spearman={}.ckpt", (0.61, 0.93, 0.88, 0.85, 0.84), (1, 2, 5), 2),
        ("epoch={}-val_loss={}.ckpt", (-0.9, -0.5, -0.2, -0.3, -0.4), (1, 3, 5), 3),
        ("epoch={}-val_loss={}.ckpt", (-2.1, -9.5, -12.2, -11.3, -10.4), (1, 3, 5), 3),
        ("epoch={}-val_loss={}.ckpt", (0.1, 0.5, 0.9, 0.8, 0.7), (1, 3, 5), 1),
        ("best_model_{}00_val_loss={}.pt", (-0.2, -0.3, -0.5, -0.4), (1, 3, 4), 1),
        ("best_model_{}00_{}.pt", (-0.2, -0.3, -0.5, -0.4), (1, 3, 4), 1),
    ],
)
def test_in_doubt_both_extremes_stay_and_best_says_what_it_assumed(
    trainer, pattern, scores, kept, chosen
):
    names = {n: pattern.format(n, score) for n, score in enumerate(scores, 1)}
    for name in names.values():
        trainer.write(name)
        trainer.watch(keep_last=1)
    assert trainer.files() == {names[n] for n in kept}
    path, note = best(trainer)
    assert path == names[chosen] and note.startswith("assumed that")
    assert best(trainer, best_mode="min")[1] is None


def test_two_nameless_scores_keep_the_extremes_of_each(trainer):
    rows = [(0.91, 0.31), (0.42, 0.62), (0.53, 0.83), (0.64, 0.74), (0.55, 0.65)]
    names = [f"ckpt_{n}_{a}_{b}.pt" for n, (a, b) in enumerate(rows, 1)]
    for name in names:
        trainer.write(name)
    assert trainer.watch(keep_last=1) == {*names[:3], names[4]}


def test_the_trainers_pointer_counts_for_more_than_a_score_of_unknown_meaning(trainer):
    write(trainer, metric=LOSS)
    point_to_step_4(trainer, "symlink")
    assert best(trainer) == ("step_4.pt", None)


@pytest.mark.parametrize("placeholder", [0.0, -1.0, 999.0, float("inf")])
def test_a_constant_placeholder_is_no_score(trainer, placeholder):
    write(trainer, val_loss=[placeholder] * 6, val_acc=ACCURACY)
    assert trainer.watch(keep_last=1) == step_names(4, 6)


@pytest.mark.parametrize(
    ("losses", "kept", "chosen"),
    [
        ((0.0, 0.0, 0.9, 0.4, 0.5, 0.6), (4, 6), 4),
        ((-1.0, 0.9, 0.4, 0.5), (3, 4), 3),
        ((0.0, 0.9, 0.0, 0.4, 0.0, 0.6), (3, 4, 6), 4),
        ((0.9, 0.1, 0.0, 0.4, 0.5), (3, 5), 3),
        ((0.9, 0.0, 0.1, 0.0, 0.5), (2, 3, 5), 2),
    ],
)
def test_a_zero_is_a_placeholder_before_the_first_score_and_may_be_one_later(
    trainer, losses, kept, chosen
):
    write(trainer, val_loss=losses)
    assert trainer.watch(keep_last=1) == step_names(*kept)
    assert best(trainer)[0] == f"step_{chosen}.pt"


def test_a_series_that_cannot_be_ranked_is_named_once_in_the_log_and_by_prune(trainer, caplog):
    caplog.set_level("INFO")
    write(trainer, val_loss=[0.0] * 4)
    said = run("prune", trainer.root, "--keep-last", 1, "--dry-run").stderr
    assert said.count("step_{step}.pt is pruned without keeping a best") == 1
    for step in (5, 6, 7):
        trainer.steps(step)
        trainer.watch(keep_last=1)
    assert caplog.text.count("nothing ranks it") == 1


def test_best_takes_a_metric_and_a_mode_and_changes_nothing(trainer):
    write(trainer, val_loss=LOSS, val_acc=ACCURACY)
    trainer.watch()
    catalog = store_of(trainer.root) / "catalog.sqlite"
    before = catalog.read_bytes()
    assert ckptd.best(trainer.root, best_by="val_acc").step == 4
    assert ckptd.best(trainer.root, best_mode="max").step == 4
    asked = run("best", trainer.root, "--best-by", "val_acc", "--best-mode", "min")
    assert torch.load(asked.stdout.strip())["step"] == 1
    assert catalog.read_bytes() == before
    assert ckptd.best(trainer.root).step == 2
    with pytest.raises(NoCheckpoint, match="val_f1"):
        ckptd.best(trainer.root, best_by="val_f1")
    with pytest.raises(UsageError, match="best_mode"):
        ckptd.best(trainer.root, best_mode="high")


def test_ignite_files_without_a_step_are_compared_as_negated(trainer):
    for loss in (0.5, 0.2, 0.3):
        trainer.write(f"best_model_val_loss={-loss:.4f}.pt", as_bytes(weights()))
    assert best(trainer)[0] == "best_model_val_loss=-0.2000.pt"


@pytest.mark.parametrize("seed", range(60))
def test_the_true_best_survives_whatever_its_name_and_sign(seed):
    """The first save is the worst, as in any training. The name may be true, false or unknown."""
    rng = random.Random(seed)
    name = rng.choice(["val_loss", "val_acc", "eval_wer", "val_score", "metric", "crps"])
    sign, offset = rng.choice([1, -1]), rng.choice([0, 5, -5])
    quality = [0.01, *(rng.uniform(0.02, 1) for _ in range(rng.randint(2, 15)))]
    policy, records = Policy(Settings(keep_last=1)), {}
    for step, value in enumerate(quality, 1):
        path = f"step_{step}.pt"
        save = Save(
            run=".",
            series="step_{step}.pt",
            anchors=(path,),
            files={path: (step, 1, step, step)},
            original=path,
            mtime=600.0 * step,
            position=(step,),
            metrics={name: offset + sign * value},
        )
        records[step] = Record(id=str(step), save=save, status="ok", ordinal=step)
        reasons = plan(list(records.values()), policy, Pointers(), save.mtime)
        for record in doomed(records.values(), reasons):
            records[record.ordinal] = Record(
                id=record.id, save=record.save, status="ok", ordinal=record.ordinal, place="pruned"
            )
    assert records[quality.index(max(quality)) + 1].is_there
    assert sum(record.is_there for record in records.values()) <= 3


def test_an_evaluators_bare_loss_comes_before_the_trainers_metric():
    records = [
        Record(
            id=str(step),
            save=Save(
                run=".",
                series="{step}",
                anchors=(),
                files={},
                original="",
                mtime=step,
                position=(step,),
                metrics={"val_loss": LOSS[step]},
            ),
            status="ok",
            ordinal=step + 1,
            score=Score("v1", {"train_loss": 9.0 - step, "loss": abs(step - 3) + 0.5}),
        )
        for step in range(6)
    ]
    ranking = rank(records, Policy(evaluator="v1"))
    assert (ranking.metric, ranking.usable[0].id) == ("loss", "3")


def test_a_series_that_is_never_pruned_is_not_said_to_lose_its_best(trainer):
    for member in range(4):
        trainer.write(f"model_{member}.pt", weights())
    done = run("prune", trainer.root, "--keep-last", 1, "--dry-run")
    assert "may be an ensemble" in done.stdout
    assert "without keeping a best" not in done.stderr
