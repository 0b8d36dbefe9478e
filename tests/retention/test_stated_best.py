"""Hand-written loops that state their best in no score of the save's own."""

import json
import math

import pytest
import torch

import ckptd
from tests.trees import full, step_names

LOSSES = [1.9, 1.3, 1.6, 1.8, 2.1]


def write(trainer, facts, first=1):
    for done in range(1, len(LOSSES) + 1):
        epoch = done - 1 + first
        trainer.write(f"epoch_{done}.pt", full(epoch=epoch, **facts(done)))


def assert_the_second_is_best(trainer):
    left = {name for name in trainer.watch(keep_last=1) if name.endswith(".pt")}
    assert left == {"epoch_2.pt", "epoch_5.pt"}
    assert ckptd.best(trainer.root).original.endswith("/epoch_2.pt")


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("best_loss", 1),
        ("best_score", -1),
        ("best_acc1", -1),
        ("valid_loss_min", 1),
        ("max_accuracy", -1),
    ],
)
def test_the_first_save_with_the_best_value_so_far_is_the_best(trainer, name, sign):
    write(trainer, lambda done: {name: 5 + sign * min(LOSSES[:done])})
    assert_the_second_is_best(trainer)


def test_an_early_stoppers_best_value_is_the_best_so_far(trainer):
    write(trainer, lambda done: {"early_stopping": {"best_score": -min(LOSSES[:done])}})
    assert_the_second_is_best(trainer)


@pytest.mark.parametrize("name", ["max_error", "min_loss_scale", "max_reward"])
def test_an_extreme_that_is_no_best_so_far_leaves_the_score_its_best(trainer, name):
    extremes = [1.5, 2.5, 3.5, 4.5, 3.5] if name == "max_reward" else [5.5, 4.5, 3.5, 2.5, 1.5]
    write(trainer, lambda done: {name: extremes[done - 1], "val_kappa": 5 - LOSSES[done - 1]})
    assert trainer.watch(keep_last=1) == {"epoch_2.pt", "epoch_5.pt"}


@pytest.mark.parametrize(
    "so_far", [lambda n: {"min_loss": 1 / n}, lambda n: {"early_stopping": {"best_loss": 1 / n}}]
)
def test_a_best_so_far_does_not_cost_a_held_out_score_its_best(trainer, so_far):
    write(trainer, lambda done: so_far(done) | {"val_kappa": 5 - LOSSES[done - 1]})
    assert "epoch_2.pt" in trainer.watch(keep_last=1)


@pytest.mark.parametrize(
    ("name", "start", "best"), [("best_val_loss", math.inf, min), ("max_accuracy", 0.0, max)]
)
def test_the_best_of_a_trainer_that_saves_before_it_validates_stays(trainer, name, start, best):
    scores = [loss if best is min else 5 - loss for loss in LOSSES]
    for epoch in range(1, 6):
        so_far = best([start, *scores[: epoch - 1]])
        trainer.write(f"step_{epoch}.pt", full(step=epoch, **{name: so_far}))
        trainer.watch(keep_last=1)
    assert trainer.files() == step_names(2, 3, 5)


def test_of_a_trainers_two_bests_the_one_on_held_out_data_counts(trainer):
    for epoch, loss in enumerate(LOSSES, 1):
        lowest = min(LOSSES[:epoch])
        content = full(
            epoch=epoch, train_loss=1 / epoch, best_train_loss=1 / epoch, best_valid_loss=lowest
        )
        trainer.write(f"epoch_{epoch}.pt", content)
        trainer.write("best-train-loss.pt", content, after=1)
        if loss == lowest:
            trainer.write("best-valid-loss.pt", content, after=1)
    assert {"epoch_2.pt", "epoch_5.pt"} == {n for n in trainer.watch(keep_last=1) if "_" in n}
    assert ckptd.best(trainer.root).epoch == 2


def test_a_file_named_best_beats_the_save_that_only_heard_of_it(trainer):
    trainer.write("epoch_10.pt", full(epoch=10, best_acc=0.5))
    trainer.write("model_best.pt", full(epoch=13, best_acc=0.9))
    trainer.write("epoch_20.pt", full(epoch=20, best_acc=0.9))
    assert ckptd.best(trainer.root).original.endswith("/model_best.pt")


@pytest.mark.parametrize("first", [0, 1])
def test_a_list_of_each_epochs_score_ranks_by_its_last(trainer, first):
    write(trainer, lambda done: {"val_losses": LOSSES[:done], "losses": [1 / done] * done}, first)
    assert_the_second_is_best(trainer)


@pytest.mark.parametrize(
    "history",
    [
        lambda losses: [{"epoch": n, "val_loss": loss} for n, loss in enumerate(losses, 1)],
        lambda losses: {"val": {"loss": losses}, "train": {"loss": sorted(losses)}},
    ],
)
def test_a_history_of_rows_or_of_splits_ranks_by_its_last(trainer, history):
    write(trainer, lambda done: {"history": history(LOSSES[:done])})
    assert_the_second_is_best(trainer)


def test_a_history_that_ends_before_the_saves_epoch_gives_it_no_score(trainer):
    rows = [{"epoch": n, "val_loss": loss} for n, loss in enumerate(LOSSES)]
    write(trainer, lambda n: {"history": rows[: n - 1], "val_acc": 5 - LOSSES[n - 1]}, first=0)
    assert_the_second_is_best(trainer)


def test_a_list_of_another_length_is_no_history_of_epochs(trainer):
    write(trainer, lambda done: {"val_ious": [done / 10] * 20})
    assert ckptd.latest(trainer.root).metrics == {}


@pytest.mark.parametrize(
    ("name", "counter"),
    [
        ("log.txt", "epoch"),
        ("metrics.jsonl", "epoch"),
        ("logs/run.log.json", "train/epoch"),
        ("results.jsonl", "epoch"),
        ("result.json", "training_iteration"),
    ],
)
def test_a_log_of_json_lines_ranks_the_saves(trainer, name, counter):
    write(trainer, lambda done: {})
    rows = [{counter: n, "val_loss": loss, "note": "x" * n} for n, loss in enumerate(LOSSES, 1)]
    rows[2:2] = [["no object"], {"long": "x" * 200_000}, {counter: 10**400}]
    lines = "".join(f"{json.dumps(row)}\n" for row in [{"seed": 1}, *rows])
    trainer.write(name, lines + '{"epoch": 3, "val_loss": 0.1', after=1)
    assert_the_second_is_best(trainer)


@pytest.mark.parametrize(
    "rows",
    [
        lambda n, loss: [{"epoch": n, "train": {"acc": n / 9}, "val": {"loss": loss}}],
        lambda n, loss: [
            {"mode": "train", "epoch": n, "iter": 50, "acc": n / 9},
            {"mode": "val", "epoch": n, "iter": 7, "bbox_mAP": 5 - loss},
        ],
        lambda n, loss: [{"epoch": n, "name": "test", "loss": 1 / n, "accuracy": 5 - loss}],
        lambda n, loss: [{"epoch": n, "name": "ppo", "value": 0.5, "eval_reward": 5 - loss}],
        lambda n, loss: [{"epoch": n, "val_loss": loss, "train": {"steps": 104}}],
    ],
)
def test_a_row_says_on_which_data_it_was_measured(trainer, rows):
    write(trainer, lambda done: {"iter": 50 * done})
    lines = (json.dumps(row) for n, loss in enumerate(LOSSES, 1) for row in rows(n, loss))
    trainer.write("log.json", "\n".join(lines) + "\n", after=1)
    assert_the_second_is_best(trainer)


def test_the_trend_starts_where_training_does_and_not_with_the_oldest_file(trainer):
    """This `val_error` is higher when better, which only the poor start shows."""
    for step, score in ((3, 0.7), (4, 0.75), (1, 0.1), (2, 0.9), (3, 0.8), (4, 0.7), (5, 0.6)):
        trainer.write(f"step_{step}.pt", full(step=step, val_error=score))
        trainer.watch(keep_last=1)
    assert "step_2.pt" in trainer.files()


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("epoch_{n}.pt", lambda loss: {"hausdorff": loss}),
        ("model_{n}_neg_loss=-{loss}.pt", lambda loss: {}),
        ("epoch={n}-val/loss={loss}.ckpt", lambda loss: {}),
    ],
)
def test_a_score_in_an_odd_place_keeps_its_best(trainer, name, facts):
    names = [name.format(n=n, loss=loss) for n, loss in enumerate([2.2, *LOSSES], 1)]
    for n, loss in enumerate([2.2, *LOSSES], 1):
        trainer.write(names[n - 1], full(epoch=n, **facts(loss)))
    assert trainer.watch(keep_last=1) - {names[0]} == {names[2], names[5]}


def test_a_float_that_goes_one_way_is_no_score(trainer):
    write(trainer, lambda done: {"epsilon": 1 / done, "elapsed": 9.5 * done})
    assert trainer.watch(keep_last=1) == {"epoch_5.pt"}


def test_the_metric_that_has_the_trainers_best_value_has_no_rival(trainer):
    chrf = [10.5, 31.5, 29.5, 22.5, 20.5]
    losses = [0.9, 0.6, 0.5, 0.4, 0.45]
    write(
        trainer,
        lambda n: {"eval_chrf": chrf[n - 1], "eval_loss": losses[n - 1], "best": max(chrf[:n])},
    )
    assert_the_second_is_best(trainer)


@pytest.mark.parametrize(
    "facts",
    [
        lambda loss: {"val_loss": f"{loss:.3f}"},
        lambda loss: {"metrics": {"val_acc": f"{99 - 10 * loss:.1f}%", "arch": "v1.5"}},
    ],
)
def test_a_score_that_is_stored_as_text_ranks(trainer, facts):
    trainer.write("epoch_0.pt", full(epoch=0, **facts(9.0)))
    write(trainer, lambda done: facts(LOSSES[done - 1]))
    assert_the_second_is_best(trainer)


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
@pytest.mark.parametrize("steps_first", [True, False])
def test_the_best_that_only_a_plateau_scheduler_knows_stays(trainer, mode, sign, steps_first):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode)
    for epoch, loss in enumerate([2.5, 2.2, *LOSSES], 1):
        before = scheduler.state_dict()
        scheduler.step(5 + sign * loss)
        state = {"scheduler": scheduler.state_dict()} if steps_first else {"schedulers": [before]}
        trainer.write(f"step_{epoch}.pt", full(step=epoch, **state))
        trainer.watch(keep_last=1)
    assert trainer.files() == step_names(3 if steps_first else 5, 4, 7)
