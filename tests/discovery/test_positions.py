"""What the saves hold decides whether a number is a position, a setting or a wrong label."""

import argparse
import json
import shutil
import time

import pytest

import ckptd
from tests.running import ckptd as run
from tests.trees import HOUR, full, one_pass, step_names, weights

SETTINGS = (100, 200, 500, 1000)
INDICES = (1, 2, 3, 4)
STOPPED = dict(zip(INDICES + SETTINGS, (38, 41, 45, 43) * 2, strict=True))

SWEEPS = {
    "the same step": (SETTINGS, lambda n: {f"burnin_steps_{n}/model.pt": full(step=50000)}),
    "the same step, in files": (SETTINGS, lambda n: {f"model_iter_{n}.pt": full(step=50000)}),
    "the same epoch": (INDICES, lambda n: {f"checkpoint_{n}.pt": full(epoch=30)}),
    "the same epoch, in directories": (INDICES, lambda n: {f"checkpoint-{n}/a.pt": full(epoch=9)}),
    "steps that no epoch spans": (SETTINGS, lambda n: {f"cycle_step_{n}.pt": full(epoch=30)}),
    "stopped early": (INDICES, lambda n: {f"checkpoint_{n}.pt": full(epoch=STOPPED[n])}),
    "a step of its own": (
        SETTINGS,
        lambda n: {f"lr_step_{n}.pt": full(step=50000 + n * n // 900)},
    ),
    "a setting inside": (INDICES, lambda n: {f"checkpoint_{n}.pt": full(seed=n)}),
    "a limit that was reached": (
        SETTINGS,
        lambda n: {f"step_{n}.pt": full(step=n, args=argparse.Namespace(max_steps=n))},
    ),
    "a config in each": (
        SETTINGS,
        lambda n: {f"iter_{n}/config.yaml": f"optim:\n  ramp: {n}\n", f"iter_{n}/model.pt": full()},
    ),
    "a config beside each": (
        INDICES,
        lambda n: {f"config_{n}.json": json.dumps({"heads": n}), f"checkpoint_{n}.pt": full()},
    ),
    "other settings differ": (INDICES, lambda n: {f"checkpoint_{n}.pt": full(cfg={"lr": 0.1 / n})}),
    "logs in each": (
        SETTINGS,
        lambda n: {f"step_{n}/events.out.tfevents.1": "", f"step_{n}/model.pt": full(step=n)},
    ),
    "a directory of logs in each": (
        INDICES,
        lambda n: {f"ckpt_{n}/logs/stdout.txt": "a\nb", f"ckpt_{n}/model.pt": full()},
    ),
    "only the name": (SETTINGS, lambda n: {f"warmup_steps_{n}/model.pt": weights()}),
    "with an average beside": (
        SETTINGS,
        lambda n: {f"model_step_{n}.pt": full(step=9000), f"ema_step_{n}.pt": weights()},
    ),
}


@pytest.mark.parametrize(("numbers", "files"), SWEEPS.values(), ids=SWEEPS)
def test_a_sweep_is_never_pruned(trainer, numbers, files):
    written = set()
    for number in numbers:
        trainer.save(files(number))
        written |= files(number).keys()
        assert trainer.watch(keep_last=1) == written


def test_a_sweep_is_not_pruned_while_its_second_run_trains(trainer):
    for setting in (100, 200):
        for step in (1000, 2000, 3000):
            trainer.write(f"burnin_steps_{setting}/model.pt", full(step=step))
            trainer.watch(keep_last=1)
    assert len(trainer.files()) == 2
    assert {each.run for each in trainer.listed().values()} == {
        "burnin_steps_100",
        "burnin_steps_200",
    }


def test_the_latest_of_a_sweep_is_the_last_written_and_has_its_own_step(trainer):
    trainer.steps(500, 100, name="model_iter_{}.pt", content=lambda step: full(step=50000))
    assert (trainer.latest(), ckptd.latest(trainer.root).step) == ("model_iter_100.pt", 50000)
    assert "--pattern 'model_iter_{step}.pt'" in " ".join(
        trainer.listed()["model_iter_500.pt"].keep
    )


@pytest.mark.parametrize(
    "content",
    [
        lambda n: full(epoch=1),
        lambda n: full(step=0),
        lambda n: full(step=n // 4),
        lambda n: full(step=n + 7000),
        lambda n: full(iteration=n // 2500 + 1),
        lambda n: full(episode=n, args={"save_steps": 1000, "max_steps": 5000, "iteration": n}),
        lambda n: full(config={"start_step": n}),
    ],
)
def test_a_series_is_pruned_whatever_else_its_saves_hold(trainer, content):
    for step in range(1000, 6000, 1000):
        trainer.write(f"step_{step}.pt", content(step))
        assert trainer.watch(keep_last=1) == step_names(step)


def test_a_log_in_one_save_makes_no_sweep(trainer):
    trainer.steps(1, 2, 3, 4, name="checkpoint-{}/model.pt")
    trainer.write("checkpoint-1/eval.log", "done")
    assert {name[:12] for name in trainer.watch(keep_last=1)} == {"checkpoint-1", "checkpoint-4"}


@pytest.mark.parametrize("name", ["checkpoint_{}.pth", "epoch_{}.pt", "checkpoint_{}/model.pt"])
@pytest.mark.parametrize("is_watched", [True, False])
def test_a_counter_that_goes_on_beats_a_name_that_starts_again(trainer, name, is_watched):
    for number, epoch in ((58, 58), (59, 59), (60, 60), (1, 61), (2, 62), (3, 63), (4, 64)):
        trainer.write(name.format(number), full(epoch=epoch))
        if is_watched or epoch > 61:
            assert name.format(number) in trainer.watch(keep_last=2)
            assert ckptd.latest(trainer.root).epoch == epoch
    assert trainer.files() == {name.format(3), name.format(4)}
    assert {each.attempt for each in trainer.listed().values()} == {1}


def test_a_step_that_goes_on_beats_an_epoch_that_starts_again(trainer):
    for index, number in enumerate((8, 9, 10, 1, 2), 8):
        trainer.write(f"checkpoint_{number}.pt", full(trainer={"iteration": 100 * index}))
    assert trainer.watch(keep_last=2) == {"checkpoint_1.pt", "checkpoint_2.pt"}


def test_the_counter_gives_the_order_in_a_copy_whose_times_give_none(trainer):
    for number, epoch in ((1, 61), (2, 62), (58, 58), (59, 59), (60, 60)):
        trainer.write(f"checkpoint_{number}.pth", full(epoch=epoch), after=0.1)
    assert trainer.watch(keep_last=2) == {"checkpoint_1.pth", "checkpoint_2.pth"}


def test_names_that_are_used_in_turn_are_ordered_by_their_counters(trainer):
    for step in range(1, 6):
        trainer.write(f"checkpoint_{step % 3}.pt", full(step=100 * step))
    assert trainer.latest() == "checkpoint_2.pt"
    trainer.write("checkpoint_0.pt", full(step=600))
    assert trainer.latest() == "checkpoint_0.pt"


@pytest.mark.parametrize(
    ("epochs", "pace", "resumed", "gap"),
    [
        (range(1, 13), 20, 6, 30),
        (range(1, 13), 1, 6, 1),
        (range(10, 14), 20, 6, 30),
        (range(10, 50, 10), 2, 25, 2),
    ],
)
def test_a_restart_needs_no_pause(trainer, epochs, pace, resumed, gap):
    for epoch in epochs:
        trainer.write(f"epoch={epoch}-val_loss=1.{epoch:02}1.ckpt", full(epoch=epoch), after=pace)
        trainer.watch(keep_last=2)
    trainer.write(name := f"epoch={resumed}-val_loss=1.5.ckpt", full(epoch=resumed), after=gap)
    assert name in trainer.watch(keep_last=2)
    assert trainer.latest() == name


def test_a_position_that_was_saved_twice_shows_a_restart_at_first_sight(trainer):
    for index, epoch in enumerate((1, 2, 3, 4, 2)):
        trainer.write(name := f"epoch={epoch}-val_loss=0.{9 - index}1.ckpt", after=20)
    assert trainer.latest() == name


@pytest.mark.parametrize(
    ("order", "pace"), [((100, 1000, 1100, 200, 300, 400), 300), ((100, 900, 200, 1100, 300), 1)]
)
def test_a_copy_is_no_restart_however_slow(trainer, order, pace):
    for step in order:
        trainer.write(f"step_{step}.pt", full(step=step), after=pace)
        trainer.watch(keep_last=2)
    assert trainer.latest() == "step_1100.pt"
    assert {each.attempt for each in trainer.listed().values()} == {1}


def test_a_restart_follows_a_copy_and_some_training(trainer):
    for step, after in ((900, 1), (100, 1), (1000, 1), (1100, 20), (1200, 20), (200, 20)):
        trainer.write(f"step_{step}.pt", full(step=step), after=after)
        trainer.watch()
    assert trainer.latest() == "step_200.pt"


@pytest.mark.parametrize("is_watched", [True, False])
def test_times_in_the_future_do_not_hide_a_restart(trainer, is_watched):
    for step in (500, 600, 700):
        trainer.write(f"step_{step}.pt", full(step=step), at=time.time() + HOUR + step)
    if is_watched:
        trainer.watch(keep_last=1)
    for step in (100, 200):
        trainer.write(f"step_{step}.pt", full(step=step), at=time.time())
        assert trainer.watch(keep_last=1) == step_names(700, step)
        assert trainer.latest() == f"step_{step}.pt"
    assert "step_700.pt was stamped" in run("status", trainer.root).stdout
    trainer.write("step_300.pt", full(step=300), at=time.time())
    one_pass(trainer.root, clock=lambda: time.time() + 2 * HOUR, keep_last=1)
    assert trainer.files() == step_names(700, 300)


def test_both_orders_survive_where_nothing_says_when_the_future_ones_came(trainer):
    trainer.steps(100, 200)
    time.sleep(0.02)
    for step in (600, 700):
        trainer.write(f"step_{step}.pt", full(step=step), at=time.time() + HOUR + step)
    assert trainer.watch(keep_last=1) == step_names(200, 700)
    assert "step_200.pt may have been" in run("latest", trainer.root).stderr


def test_a_run_that_is_stamped_ahead_does_not_outrank_a_live_one(trainer):
    trainer.write("old/step_700.pt", at=time.time() + HOUR)
    trainer.write("new/step_1.pt", at=time.time() + 1)
    assert trainer.latest() == "new/step_1.pt"


def test_a_deleted_run_is_no_answer(trainer):
    for name, loss in (("leaky", 0.01), ("good", 1.0)):
        trainer.write(f"{name}/epoch_1.pt", full(val_loss=loss))
    trainer.watch()
    shutil.rmtree(trainer.root / "leaky")
    assert ckptd.best(trainer.root).run == "good"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("epoch_{}.pt", "epoch_{}.pt"),
        ("epoch_{}.pt", "epoch_1{}.pt"),
        ("epoch_{}.pt", "model-{}.ckpt"),
        ("last.pt", "last.pt"),
        ("checkpoints/best.pt", "checkpoints/last.pt"),
    ],
)
def test_a_run_that_was_deleted_and_begun_again_between_two_passes_is_new(trainer, old, new):
    for template, scale in ((old, 0.01), (new, 1.0)):
        shutil.rmtree(trainer.root / "a", ignore_errors=True)
        for epoch in (1, 2):
            trainer.write(f"a/{template}".format(epoch), full(val_loss=scale * epoch))
        trainer.watch(keep_last=1)
    assert ckptd.best(trainer.root).metrics["val_loss"] >= 1


def test_a_root_that_was_deleted_and_begun_again_is_new(trainer):
    trainer.write("last.pt", full(step=1, val_loss=0.01))
    trainer.watch()
    shutil.rmtree(trainer.root)
    trainer.write("last.pt", full(step=2, val_loss=1.0))
    assert ckptd.best(trainer.root).step == 2


def test_a_directory_that_is_swapped_for_each_save_keeps_its_best(trainer):
    for step, loss in ((1, 0.1), (2, 0.5)):
        shutil.rmtree(trainer.root / "a/checkpoint", ignore_errors=True)
        trainer.write("a/checkpoint/model.pt", full(step=step, val_loss=loss))
        trainer.watch()
    assert ckptd.best(trainer.root).step == 1


@pytest.mark.parametrize("name", ["lr_step_{}/model.pt", "model_lr_step_{}.pt"])
@pytest.mark.parametrize(
    ("config", "text"),
    [
        ("sweep.yaml", "parameters:\n  lr_step:\n    values: [100, 200, 500, 1000]\n"),
        ("config.yaml", "lr_step:\n  - 100\n  - 200\n  - 500\n  - 1000"),
        ("args.json", json.dumps({"lr_step": SETTINGS}, indent=2)),
    ],
)
def test_a_list_in_a_config_beside_them_shows_a_sweep(trainer, name, config, text):
    trainer.write(config, text)
    for number in SETTINGS:
        trainer.write(name.format(number), weights())
    assert trainer.watch(keep_last=1) == {config, *map(name.format, SETTINGS)}


def test_a_list_of_when_to_save_shows_no_sweep(trainer):
    trainer.write("config.json", json.dumps({"step": SETTINGS, "save_step": SETTINGS}))
    trainer.steps(*SETTINGS, content=lambda step: weights())
    assert trainer.watch(keep_last=1) == {"config.json", "step_1000.pt"}


def test_the_total_in_a_saves_config_is_not_its_step(trainer):
    for step in (1000, 2000, 3000):
        trainer.write(f"{step:06}/model/train_config.json", json.dumps({"steps": 9000}))
        trainer.write(f"{step:06}/model/weights.pt", weights(), after=1)
        trainer.write(f"{step:06}/state/training_step.json", json.dumps({"step": step}), after=1)
    assert {name[:6] for name in trainer.watch(keep_last=1)} == {"003000"}


@pytest.mark.parametrize(("start", "left"), [(50, 1), (1_700_000_000, 5)])
def test_bare_numbers_at_a_steady_pace_are_steps_if_they_start_low(trainer, start, left):
    for number in (0, 200143, 400212, 600298, 800377):
        trainer.write(f"{start + number}/agent.th", weights())
    assert len(trainer.watch(keep_last=1)) == left


@pytest.mark.parametrize("name", ["lr_step_{}", "iter_{}", "checkpoint_{}"])
@pytest.mark.parametrize(
    ("log", "text"),
    [
        ("output.txt", "loading\nloss 0.5\nloss 0.4\n"),
        ("output.txt", "epoch 1: 0.5\nepoch 2: 0.4\n"),
        ("cmd.txt", "python train.py --fast"),
        ("train_log.json", json.dumps([{"loss": 0.5}, {"loss": 0.4}])),
        ("curve.json", json.dumps({"loss": [0.5, 0.4]})),
        ("screen", '{"loss": 0.5}\n{"loss": 0.4}\n'),
    ],
)
def test_a_log_of_any_name_shows_a_sweep_of_bare_weights(trainer, name, log, text):
    for count, folder in enumerate(map(name.format, SETTINGS[:3]), 1):
        trainer.save({f"{folder}/{log}": text, f"{folder}/model.pt": weights()})
        assert len(trainer.watch(keep_last=1)) == 2 * count


@pytest.mark.parametrize(
    "others",
    [
        lambda n: {"merges.txt": "a b\nc d\n", "config.json": '{"width": 4}'},
        lambda n: {"cmd.txt": "python train.py", "state.json": json.dumps({"epoch": n})},
        lambda n: {"history.json": json.dumps([{"loss": 0.5}] * n)},
        lambda n: {"samples.txt": "once upon\na time", "epoch.txt": str(n), "_SUCCESS": "done"},
    ],
)
def test_text_that_a_save_writes_shows_no_sweep(trainer, others):
    for epoch in INDICES:
        files = {"model.pt": weights()} | others(epoch)
        trainer.save({f"epoch_{epoch}/{name}": content for name, content in files.items()})
        assert len(trainer.watch(keep_last=1)) == len(files)


@pytest.mark.parametrize(
    ("name", "numbers", "epochs"),
    [
        ("checkpoint_{}.pt", INDICES, (20, 31, 45, 28)),
        ("checkpoint_{}.pt", INDICES, (38, 39, 45, 43)),
        ("checkpoint-{}/model.pt", INDICES, (20, 40, 52, 70)),
        ("lr_step_{}.pt", SETTINGS, (38, 41, 45, 43)),
        ("lr_step_{}/model.pt", SETTINGS, (38, 41, 45, 47)),
    ],
)
def test_a_few_epochs_that_happen_to_rise_prove_no_series(trainer, name, numbers, epochs):
    for count, (number, epoch) in enumerate(zip(numbers, epochs, strict=True), 1):
        trainer.write(name.format(number), full(epoch=epoch))
        assert len(trainer.watch(keep_last=1)) == count


@pytest.mark.parametrize(
    ("steps", "left"),
    [
        ((1000, 2000, 3000, 4000), [1, 2, 1, 1]),
        ((700, 2000, 2600, 4400, 5300), [1, 2, 3, 4, 1]),
    ],
)
def test_a_counter_that_goes_on_rising_proves_a_series(trainer, steps, left):
    for number, step in enumerate(steps, 1):
        trainer.write(f"checkpoint_{number}.pt", full(step=step))
        assert len(trainer.watch(keep_last=1, trash_for=0)) == left[number - 1]


def test_an_ordinal_before_the_position_names_a_stage(trainer):
    for stage in ("1st", "2nd"):
        for epoch in range(5):
            trainer.write(f"epoch_{stage}_{epoch:05d}.pth", full(epoch=epoch))
    assert trainer.watch(keep_last=1) == {"epoch_1st_00004.pth", "epoch_2nd_00004.pth"}
    assert ckptd.latest(trainer.root).epoch == 4
