"""Names and arrangements that no table mentions, judged by the general rules."""

import json
import os

import pytest
import torch

import ckptd
from ckptd.commands import pins
from tests.trees import Trainer, adam, cut_off, full, trashed, weights

STEPS = (100, 200, 900, 1000, 1100)
EPOCHS = (7, 8, 9, 10, 11)
SCORES = (0.731, 0.654, 0.602, 0.577, 0.513)


def bare(**_):
    return weights()


@pytest.mark.parametrize(
    ("template", "numbers", "content"),
    [
        ("model_step{n}.pt", STEPS, bare),
        ("rl_model_{n}_steps.pth", STEPS, bare),
        ("resnet50_epoch_{n}.pth", EPOCHS, bare),
        ("unet_256_ep{n:03d}.pth", EPOCHS, bare),
        ("net_epoch{n}_loss{score}.pth", EPOCHS, bare),
        ("weights.{n:02d}-{score}.pt", EPOCHS, bare),
        ("{n}-{score}.ckpt", EPOCHS, lambda n: full(epoch=n)),
        ("acc{score}_epoch{n}.pth", EPOCHS, bare),
        ("model.ckpt-{n}", STEPS, bare),
        ("snapshot_iter_{n}", STEPS, bare),
        ("model-{n}.pt", EPOCHS, lambda n: {"step": n * 1000, "model": weights(), "opt": adam()}),
        ("checkpoint{n}.pt", EPOCHS, bare),
        ("checkpoint_{n}_{n}000.pt", EPOCHS, lambda n: full()),
        ("ep{n}-ba{n}00-rank0.pt", EPOCHS, bare),
        ("voice_e{n}_s{n}00.pth", EPOCHS, lambda n: full(step=n * 100)),
        ("seed42_lr1e-4_iter{n}.pt", STEPS, bare),
        ("fold3_epoch{n}.pth", EPOCHS, bare),
        ("model_{n}k.pt", (10, 20, 30, 40, 50), bare),
        ("{n:06d}.pt", STEPS, bare),
        ("model_epoch{n}_20240301-10{n:02d}00.pt", EPOCHS, bare),
        ("modèle époque epoch {n}.pt", EPOCHS, bare),
        ("step_{n}/model.pt", STEPS, bare),
        ("checkpoints/{n:06d}/pretrained_model/model.pt", STEPS, bare),
        ("epoch={n}.ckpt/checkpoint/mp_rank_00_model_states.pt", EPOCHS, bare),
        ("checkpoint-{n}/global_step{n}/mp_rank_00_model_states.pt", STEPS, bare),
        ("epoch_{n}/model_epoch_{n}.pt", EPOCHS, bare),
        ("checkpoint-{n}/global_step{n}1/mp_rank_00_model_states.pt", STEPS, bare),
        ("gpt--val_loss={score}-step={n}-consumed_samples={n}00.0.ckpt", STEPS, bare),
        ("100epochs_ep100_{n}.pt", EPOCHS, lambda n: full(epoch=n)),
        ("agent_{n}.pt", STEPS, bare),
        ("step={n}-val_loss_epoch={score}.ckpt", STEPS, bare),
        ("mymodel-{n}/model.pt", STEPS, lambda n: full(step=n)),
        ("vae_{n}.pt", EPOCHS, lambda n: full()),
        ("model_{n}.pt", (1, 2, 9, 10, 11), bare),
        ("weights_{n}.pt", EPOCHS, lambda n: {"model": weights(), "step": 0}),
        ("detector_{n}_{n}000.pth", EPOCHS, bare),
        ("checkpoint_batch_{n}.pt", (1000, 2000, 3000, 4000, 5000), bare),
        ("mask_rcnn_epoch_{n}.pth", EPOCHS, bare),
        ("feature_extractor_epoch_{n}.pth", EPOCHS, bare),
    ],
)
def test_a_series_keeps_its_two_highest_positions(trainer, template, numbers, content):
    names = [
        template.format(n=n, score=score)
        for n, score in zip(numbers, SCORES[:: -1 if "acc" in template else 1], strict=True)
    ]
    for name, number in zip(names, numbers, strict=True):
        trainer.write(name, content(n=number))
    # A score with no name keeps both of its extremes, and the highest comes first.
    highest = names[:1] if "-{score}" in template and "loss" not in template else []
    assert trainer.watch(keep_last=2) == {*highest, *names[-2:]}
    assert names[-1].startswith(trainer.latest())


@pytest.mark.parametrize(
    ("template", "numbers", "content"),
    [
        ("model_seed{n}.pt", (1, 2, 3, 4), lambda n: full(epoch=30)),
        ("model_fold_{n}.pth", (0, 1, 2, 3), lambda n: full(epoch=n + 10)),
        ("ckpt_rank{n}.pt", (0, 1, 2, 3), lambda n: full()),
        ("model_{n}.pt", (0, 1, 2, 3), lambda n: full(epoch=30)),
        ("model_{n}.pt", (0, 1, 2, 4), bare),
        ("model_{n}.pt", (42, 123, 1337, 2024), bare),
        ("model_{n}.pt", (100, 200, 300, 400), lambda n: weights(width=n)),
        ("checkpoint_{n}.pt", (64, 128, 256, 512), lambda n: weights(width=n)),
        ("resnet{n}.pt", (18, 34, 50), bare),
        ("model-v{n}.ckpt", (1, 2, 3, 4), lambda n: full()),
        ("epoch=3-step=40-v{n}.ckpt", (1, 2, 3, 4), lambda n: full()),
        ("llama_{n}b.pt", (10, 20, 30, 70), bare),
        ("model_lr0.00{n}.pt", (1, 2, 3, 5), lambda n: full()),
        ("ema_0.99{n}_1000.pt", (1, 5, 8, 9), bare),
        ("model_2024030{n}.pt", (1, 2, 3, 4), lambda n: full()),
        ("model_pruned_{n}.pt", (30, 50, 70, 90), lambda n: full(epoch=99)),
        ("model_{n}_epoch{n}0.pt", (1, 2, 3, 4), bare),
        ("model_epochs{n}.pt", (10, 20, 30, 40), bare),
        ("grads_step{n}.pt", STEPS, bare),
        ("shard_{n}.pt", (0, 1, 2, 3), lambda n: {"x": torch.rand(3), "y": torch.rand(3)}),
        ("embeddings_step{n}.pt", STEPS, lambda n: {"values": torch.rand(3)}),
        ("rollouts/step_{n}.pt", STEPS, lambda n: {"obs": torch.rand(3), "act": torch.rand(3)}),
        ("probes/step_{n}.pt", STEPS, lambda n: torch.rand(3)),
        ("model_batch_{n}.pt", (16, 32, 64, 128), lambda n: full()),
        ("checkpoint_{n}.pt", (4812331, 4812377, 4813002, 4815110), lambda n: full()),
        ("checkpoint_q{n}.pt", (1, 2, 3, 4), lambda n: full(epoch=99)),
        ("mymodel-{n}/model.pt", (100, 200, 300, 400), lambda n: full()),
        ("TorchTrial_5ab_0000{n}/model.pt", (0, 1, 2, 3), lambda n: full(epoch=n + 1)),
        ("model_s{n}.pt", (1, 2, 3, 4), lambda n: full()),
        ("model_lr{n}e4.pt", (1, 2, 3, 5), lambda n: full()),
        ("{n}_fold_checkpoint.pth", (0, 1, 2, 3), lambda n: full()),
        ("checkpoint_{n}.pth", (1, 2, 3, 4), lambda n: full(epoch=(n * 7) % 5 + 20)),
        ("denoiser_{n}.pth", (15, 25, 50), bare),
        ("model_{n}pct.pt", (10, 20, 30, 40), bare),
        ("agent_{n}.pt", (0, 1, 2, 3), lambda n: full()),
        ("episode_{n}.pt", (0, 1, 2, 3), lambda n: {"observation.state": torch.rand(3)}),
        ("{n}/checkpoint.pt", (0, 1, 2), lambda n: full(epoch=n + 1)),
        ("{n}/model.pt", (1110, 2220, 3330, 4440), lambda n: full(epoch=50)),
        ("epoch={n}.pt", ("nan", "inf", "1.0e999"), bare),
        ("run_{n}/model.pt", (1, 2, 3, 4), lambda n: full(epoch=n)),
        ("{n}/model.pt", (1, 2, 3, 4), lambda n: full(epoch=50)),
        ("checkpoints/{n}/last.pt", (1000, 2000, 3000, 4000), lambda n: full()),
        ("version_{n}/checkpoints/epoch=9.ckpt", (0, 1, 2, 3), lambda n: full()),
        ("ep{n}/ckpt_5.pt", (10, 20, 30, 40), lambda n: full()),
        ("2024-03-0{n}_10-00-00/model.pt", (1, 2, 3, 4), lambda n: full()),
    ],
)
def test_what_only_looks_like_a_series_is_left_whole(trainer, template, numbers, content):
    for number in numbers:
        trainer.write(template.format(n=number), content(n=number))
    before = trainer.files()
    assert trainer.watch(keep_last=1) == before


SAVES = {
    "actor and critic": lambda n: {f"actor_{n}.pt": weights(), f"critic_{n}.pt": weights()},
    "averaged weights": lambda n: {
        f"model{n:06d}.pt": weights(),
        f"ema_0.9999_{n:06d}.pt": weights(),
        f"opt{n:06d}.pt": adam(),
    },
    "unknown networks": lambda n: {f"coarse_{n}.pt": weights("a"), f"fine_{n}.pt": weights("b")},
    "ranks": lambda n: {f"step{n}_rank{rank}.pt": full() for rank in range(3)},
    "json sibling": lambda n: {f"model_{n}.pt": weights(), f"meta_{n}.json": json.dumps({"a": 1})},
    "by extension": lambda n: {f"{n}.model": weights(), f"{n}.optim": adam()},
    "two directories": lambda n: {f"weights/{n}.pt": weights(), f"optimizers/{n}.pt": adam()},
    "several models in a directory": lambda n: {
        f"checkpoint-{n}/{name}": weights()
        for name in ("model.pt", "model_1.pt", "model_2.pt", "custom_checkpoint_0.pkl")
    },
    "a directory for each rank": lambda n: {f"mp_rank_0{r}/step={n}.ckpt": full() for r in (0, 1)},
    "cycle-gan": lambda n: {f"{net}_{n}.pth": weights() for net in ("G_AB", "G_BA", "D_A", "D_B")},
    "hifi-gan": lambda n: {
        f"g_{n:08d}": {"generator": weights()},
        f"do_{n:08d}": {"mpd": weights("d"), "optim_g": adam(), "steps": n},
    },
}


@pytest.mark.parametrize("save", SAVES.values(), ids=SAVES)
def test_the_members_of_a_save_stay_or_go_together(trainer, save):
    for step in (100, 200, 300, 400):
        trainer.save(save(step))
        trainer.write(f"samples_{step}.pt", torch.rand(3), after=1)
        trainer.write(f"epoch_{step}.png", b"picture", after=1)
    results = {name for name in trainer.files() if name.startswith(("samples", "epoch"))}
    pins.pin(trainer.root / next(iter(save(100))))
    assert trainer.watch(keep_last=1) == {*save(100), *save(400), *results}


def test_each_experiment_in_a_shared_directory_keeps_its_own_newest(trainer):
    templates = (
        "cifar_epoch{}.pt",
        "svhn_epoch{}.pt",
        "cifar_epoch{}_0.1.pt",
        "cifar_epoch{}_0.5.pt",
    )
    for last, template in enumerate(templates, 3):
        for epoch in range(1, last + 1):
            trainer.write(template.format(epoch))
    assert trainer.watch(keep_last=1) == {t.format(last) for last, t in enumerate(templates, 3)}


def test_another_network_under_the_same_names_is_another_series(trainer):
    trainer.steps(1, 2, 3)
    trainer.steps(4, 5, content=lambda step: {"model": weights("other")})
    assert trainer.watch(keep_last=1) == {"step_3.pt", "step_5.pt"}


def test_the_newest_optimizer_stays_when_it_is_saved_less_often(trainer):
    for epoch in range(1, 8):
        trainer.save(
            {f"weights_{epoch}.pt": weights()}
            | ({f"optim_{epoch}.pt": adam()} if epoch % 2 == 0 and epoch < 5 else {})
        )
    assert trainer.watch(keep_last=1) == {"weights_4.pt", "optim_4.pt", "weights_7.pt"}


def test_a_member_that_the_trainer_stops_saving_does_not_freeze_latest(trainer):
    for epoch in (1, 2):
        trainer.save({f"weights_{epoch}.pt": weights(), f"optim_{epoch}.pt": adam()})
    trainer.write("weights_3.pt", weights())
    assert trainer.latest() == "weights_2.pt"
    assert "optim_3.pt" in trainer.listed()["weights_3.pt"].problem
    for epoch in range(4, 10):
        trainer.write(f"weights_{epoch}.pt", weights())
        trainer.watch(keep_last=1)
        assert trainer.latest() == f"weights_{epoch if epoch > 6 else 2}.pt"
    assert trainer.files() == {"weights_2.pt", "optim_2.pt", "weights_9.pt"}


def test_a_half_overwritten_save_is_not_served(trainer):
    trainer.save({"model.pt": weights(fill=1.0), "optimizer.pt": adam()})
    trainer.watch()
    trainer.write("model.pt", weights(fill=2.0))
    trainer.watch()
    assert ckptd.load(trainer.root)["model"]["body.weight"][0, 0] == 1
    trainer.write("optimizer.pt", adam(), after=1)
    assert ckptd.load(trainer.root)["model"]["body.weight"][0, 0] == 2


def test_a_directory_that_the_user_added_to_is_kept(trainer):
    for step in (1, 2, 3, 4):
        trainer.write(f"checkpoint-{step}/model.pt")
    trainer.write("checkpoint-1/paper/figure.png", b"picture")
    left = trainer.watch(keep_last=1)
    assert {os.path.dirname(name).split("/")[0] for name in left} == {
        "checkpoint-1",
        "checkpoint-4",
    }


def test_an_ensemble_names_the_pattern_that_would_prune_it(trainer):
    trainer.steps(0, 1, 2, 3, name="model_{}.pt", content=bare)
    assert len(trainer.watch(keep_last=1)) == 4
    assert "--pattern 'model_{epoch}.pt'" in " ".join(trainer.listed()["model_0.pt"].keep)
    assert trainer.watch(keep_last=1, pattern=("model_{epoch}.pt",)) == {"model_3.pt"}


@pytest.mark.parametrize(
    ("template", "pattern"),
    [
        ("net_seed{}.pth", "net_seed{step}.pth"),
        ("mine-{}/model.pt", "mine-{step}"),
        ("a{0}_x{0}7.pt", "a{step}_*.pt"),
    ],
)
def test_a_pattern_overrules_the_guess_for_every_command(trainer, template, pattern):
    for step in (1, 2, 3):
        trainer.write(template.format(step), weights())
    assert trainer.watch(keep_last=1, pattern=(pattern,)) == {template.format(3)}
    assert [each.step for each in trainer.listed().values()] == [3]


def test_excluded_files_are_hidden_from_every_command(trainer):
    trainer.steps(1, 2, 3, 4)
    trainer.steps(1, 2, name="old/step_{}.pt")
    left = trainer.watch(keep_last=1, exclude=("step_1.pt", "old", "*_4.pt"))
    assert left == {"step_1.pt", "step_3.pt", "step_4.pt", "old/step_1.pt", "old/step_2.pt"}
    assert list(trainer.listed()) == ["step_3.pt"]


@pytest.mark.parametrize(
    "name",
    [
        "step_9.pt.tmp",
        "step_9.pt.part",
        "tmp.pt",
        "tmp-step_9/model.pt",
        ".step_9.pt",
        "step_9.tmp.pt",
    ],
)
def test_temporary_names_are_not_checkpoints(trainer, name):
    trainer.steps(1)
    trainer.write(name)
    assert trainer.watch(keep_last=1) == {"step_1.pt", name}
    assert list(trainer.listed()) == ["step_1.pt"]


@pytest.mark.parametrize(
    "point",
    [
        lambda root: (root / "a/best.txt").write_text("/elsewhere/a/step_2.pt\r\n"),
        lambda root: (root / "a/best_step").write_text("2"),
        lambda root: (root / "a/state.json").write_text('{"best_path": "step_2.pt"}'),
        lambda root: (root / "chosen.pt").symlink_to("a/step_2.pt"),
        lambda root: (root / "a/best.pt").symlink_to("/in/a/container/step_2.pt"),
        lambda root: (root / "a/best.json").write_text('{"best_epoch": 2, "acc": 0.9}'),
        lambda root: (root / "a/best.txt").write_text("loss 0.25\nfile: step_2.pt\n"),
        lambda root: (root / "a/.best_checkpoint").write_text("step_2.pt"),
        lambda root: (root / "a/best.pt").write_text("step_2.pt"),
        lambda root: (root / "best").write_text("a/step_2.pt"),
        lambda root: (root / "a/best.pt").hardlink_to(root / "a/step_2.pt"),
    ],
)
def test_a_pointer_protects_its_own_target_and_no_namesake(tmp_path, point):
    trainer = Trainer(tmp_path / "runs")
    for run in "ab":
        trainer.steps(1, 2, 3, name=f"{run}/step_{{}}.pt")
    point(trainer.root)
    left = {name for name in trainer.watch(keep_last=1) if "/step_" in name}
    assert left == {"a/step_2.pt", "a/step_3.pt", "b/step_3.pt"}


def test_a_new_pointer_from_above_counts_in_the_pass_that_finds_it(trainer):
    trainer.steps(1, 2, name="a/step_{}.pt")
    trainer.write("notes.txt", "two\nlines")
    for step in range(3, 9):
        trainer.watch(keep_last=2)
        (trainer.root / f"chosen{step}").symlink_to(f"a/step_{step - 2}.pt")
        trainer.steps(step, name="a/step_{}.pt")
    trainer.watch(keep_last=2)
    assert len(os.listdir(trainer.root / "a")) == 8


@pytest.mark.parametrize(
    ("name", "content", "torn"),
    [
        ("best.txt", lambda: "step_1.pt", bytes),
        ("last.pt", lambda: full(best_path="step_1.pt"), cut_off),
    ],
)
def test_a_pointer_holds_while_it_is_being_written_again(trainer, name, content, torn):
    trainer.steps(1, 2)
    trainer.write(name, content())
    trainer.watch(keep_last=1)
    trainer.write(name, torn())
    assert "step_1.pt" in trainer.watch(keep_last=1)


def test_one_position_saved_twice_with_different_scores_is_two_saves(trainer):
    for epoch, accuracy in ((1, 0.5), (2, 0.95), (2, 0.65), (3, 0.7), (3, 0.61)):
        trainer.write(name := f"epoch={epoch}-val_acc={accuracy}.ckpt")
        trainer.watch(keep_last=1)
        assert trainer.latest() == name
    assert trainer.files() == {"epoch=2-val_acc=0.95.ckpt", name}


def test_one_missing_sibling_does_not_cost_the_others_their_scores(trainer):
    for epoch in range(1, 8):
        score = {f"epoch_{epoch}.json": json.dumps({"val_loss": abs(epoch - 2.1)})}
        trainer.save({f"epoch_{epoch}.pt": weights()} | (score if epoch != 5 else {}))
        left = trainer.watch(keep_last=1)
    assert left == {"epoch_2.pt", "epoch_2.json", "epoch_5.pt", "epoch_7.pt", "epoch_7.json"}


def test_the_last_save_with_every_rank_outlasts_crashed_ones(trainer):
    for step, ranks in ((1, 4), (2, 4), (3, 2), (4, 1)):
        trainer.save({f"step_{step}/rank_{rank}.pt": full() for rank in range(ranks)})
        left = trainer.watch(keep_last=1)
    assert {name.split("/")[0] for name in left} == {"step_2", "step_3", "step_4"}
    assert trainer.latest() == "step_2"


def test_an_export_into_an_old_directory_keeps_it_and_changes_nothing_else(trainer):
    for step in (1, 2, 3):
        trainer.write(f"checkpoint-{step}/model.pt")
    trainer.watch()
    trainer.write("checkpoint-1/merged.bin", weights("merged"))
    assert trainer.latest() == "checkpoint-3"
    assert len(trainer.watch(keep_last=1)) == 3


def test_what_a_lifted_doubt_lets_go_of_stays_in_the_trash(trainer):
    for index in range(6):
        trainer.write(f"model_{index}.pt", weights())
        trainer.watch(keep_last=1)
    trainer.watch(keep_last=1, pattern=("model_{epoch}.pt",))
    assert len(trashed(trainer.root)) == 5


def test_a_note_beside_one_save_is_no_member(trainer):
    trainer.steps(1, 2, 3)
    trainer.write("step_1.json", "{}", after=1)
    for step in (4, 5, 6):
        assert trainer.watch(keep_last=1) == {"step_1.json", f"step_{step - 1}.pt"}
        trainer.steps(step)
        assert trainer.latest() == f"step_{step}.pt"


@pytest.mark.parametrize("metric", ["val_recon_loss=", "valloss", "val_loss_epoch=", "test_err_"])
def test_the_best_is_found_by_a_metric_in_the_name(trainer, metric):
    names = [f"epoch={n}-{metric}{loss}.ckpt" for n, loss in enumerate((0.5, 0.2, 0.4, 0.3), 1)]
    for name in names:
        trainer.write(name)
    assert trainer.watch(keep_last=1) == {names[1], names[3]}


def test_a_save_stays_whole_while_a_new_file_changes_how_only_some_names_read(trainer):
    for epoch in (1, 2, 3, 4):
        for net in ("G", "D"):
            trainer.write(
                f"{net}_{epoch}_{epoch}000.pth", weights(net), after=300 if net == "G" else 1
            )
            left = trainer.watch(keep_last=1)
            assert {n[1:] for n in left if n[0] == "D"} <= {n[1:] for n in left if n[0] == "G"}
    assert left == {"G_4_4000.pth", "D_4_4000.pth"}


@pytest.mark.parametrize("template", ["ckpt_{}_of_50.pth", "checkpoint-{}-of-11.pt"])
@pytest.mark.parametrize("has_counter", [True, False])
def test_a_number_out_of_a_total_may_be_progress(trainer, template, has_counter):
    names = [template.format(epoch) for epoch in EPOCHS]
    for index, (name, epoch) in enumerate(zip(names, EPOCHS, strict=True)):
        trainer.write(name, full(epoch=epoch) if has_counter else full())
        left = trainer.watch(keep_last=1)
        if index:
            assert trainer.latest() == name
    assert left == set(names[-1:] if has_counter else names)
    assert ckptd.load(trainer.root)["model"].keys() == weights().keys()


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("rewritten", [slice(0), slice(1), slice(-1, None)])
def test_shards_with_the_same_keys_are_one_save(trainer, count, rewritten):
    names = [f"ckpt_{rank + 1}_of_{count}.pt" for rank in range(count)]
    trainer.save({name: full(epoch=1) for name in names})
    trainer.save({name: full(epoch=2) for name in names[rewritten]})
    assert trainer.watch(keep_last=1) == set(names)
    assert [len(each.files) for each in ckptd.checkpoints(trainer.root)] == [count]


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_file_of_scores_for_each_epoch_ranks_its_save_and_outlasts_it(trainer, is_watched):
    losses = (0.9, 0.7, 0.2, 0.4, 0.5, 0.6, 0.65)
    for epoch, loss in enumerate(losses):
        scores = {"epoch": epoch, "validation_loss": loss, "best_epoch": min(epoch, 2)}
        trainer.save(
            {
                f"metrics_epoch_{epoch}.json": json.dumps(scores),
                f"model_state_epoch_{epoch}.th": weights(),
                f"training_state_epoch_{epoch}.th": {"optimizer": adam()},
            }
        )
        if is_watched:
            trainer.watch(keep_last=1)
    logs = {f"metrics_epoch_{epoch}.json" for epoch in range(len(losses))}
    saves = {f"{part}_state_epoch_{n}.th" for part in ("model", "training") for n in (2, 6)}
    assert trainer.watch(keep_last=1) == trainer.watch(keep_last=1) == logs | saves
    assert ckptd.best(trainer.root).metrics["validation_loss"] == 0.2


@pytest.mark.parametrize(
    ("folders", "apart", "saves"),
    [(("teacher", "model"), 3600, 2), (("teacher", "model"), 1, 1), (("G", "D"), 3600, 1)],
)
def test_runs_that_are_only_named_like_parts_keep_their_own_last(trainer, folders, apart, saves):
    for folder in folders:
        trainer.write(f"{folder}/last.pt", after=apart)
    assert len(trainer.listed()) == saves
