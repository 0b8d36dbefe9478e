"""`prune --keep-runs`, and how it is undone."""

import shutil
import time

import pytest

import ckptd
from ckptd.commands.prune import prune
from ckptd.commands.runs import KeepRuns
from ckptd.commands.whole_runs import restore_run
from ckptd.errors import UsageError
from tests.running import ckptd as run
from tests.sweeps.sweep import BEST, add_run, column, four_runs, runs_left
from tests.trees import DAY, HOUR, cut_off, diverged, full, identities, one_pass, trashed


def keep_runs(trainer, count, announce=lambda tables: None, **rules):
    prune(
        trainer.root, rules, dry_run=False, empty_trash=False, keep_runs=KeepRuns(count, announce)
    )
    return runs_left(trainer)


def test_the_ranking_is_printed_the_losers_go_and_one_restore_undoes_it(sweep):
    four_runs(sweep)
    files, before = sweep.files(), identities(sweep.root.parent)
    planned = run("prune", sweep.root, "--keep-runs", 2, "--dry-run").stdout
    assert identities(sweep.root.parent) == before and "Would prune 6 of 12" in planned
    lines = run("prune", sweep.root, "--keep-runs", 2).stdout.splitlines()
    assert [line.split()[1:4] for line in lines[1:5]] == [
        ["brisk", "0.2", "stays:"],
        ["mild", "0.3", "stays:"],
        ["calm", "0.5", "loses"],
        ["wild", "0.9", "loses"],
    ]
    assert runs_left(sweep) == {"brisk", "mild"} and "wild/train.log" in sweep.files()
    assert "3 checkpoints" in run("restore", sweep.root / "wild").stdout
    run("restore", sweep.root)
    assert sweep.files() == files
    assert "holds nothing" in run("restore", sweep.root / "wild", status=1).stderr
    assert keep_runs(sweep, 1) == {"brisk", "calm", "wild"}
    run("unpin", sweep.root / "wild")
    assert keep_runs(sweep, 1) == {"brisk", "calm"}


def test_a_loser_stays_in_the_trash_for_its_term_and_keeps_its_row_after_that(sweep):
    four_runs(sweep)
    sweep.watch(keep_last=3)
    rows = [column(sweep, field) for field in ("score", "config", "state", "epoch")]
    assert keep_runs(sweep, 1, keep_best=1) == {"brisk"}
    sweep.watch(keep_last=3)
    assert len(trashed(sweep.root)) == 10
    one_pass(sweep.root, keep_last=3, clock=lambda: time.time() + DAY + 1)
    assert trashed(sweep.root) == []
    assert [column(sweep, field) for field in ("score", "config", "state", "epoch")] == rows
    assert column(sweep, "checkpoints") == {"brisk": 2, "mild": 0, "calm": 0, "wild": 0}
    assert column(sweep, "size")["wild"] == 0
    shutil.rmtree(sweep.root / "wild")
    assert [*column(sweep, "run")] == ["brisk", "mild", "calm"]


def test_only_like_is_compared_with_like(sweep):
    for name, best in {"mnist/one": 0.1, "mnist/two": 0.2, "text/one": 4, "text/two": 3}.items():
        add_run(sweep, name, best)
    add_run(sweep, "mnist/by_wer", 30, metric="val_wer")
    add_run(sweep, "mnist/harder", 0.9, config={"dataset": "fashion"})
    add_run(sweep, "mnist/tied", 0.1)
    sweep.write("mnist/unscored/epoch_1.pt")
    add_run(sweep, ".", 9)
    assert runs_left(sweep) - keep_runs(sweep, 1) == {"mnist/two", "text/one"}


def test_runs_are_siblings_above_the_directories_that_lightning_makes(sweep):
    for name, best in BEST.items():
        add_run(sweep, f"{name}/lightning_logs/version_0/checkpoints", best)
    assert keep_runs(sweep, 1) == {"brisk/lightning_logs/version_0/checkpoints"}


def test_runs_that_may_still_be_training_are_spared(sweep):
    four_runs(sweep)
    sweep.write("young/epoch_1.pt", full(val_loss=5.0), at=time.time() - HOUR / 2)
    for epoch in (1, 2, 3):
        moment = time.time() - (14 - 4 * epoch) * HOUR
        sweep.write(f"slow/epoch_{epoch}.pt", full(val_loss=9 / epoch), at=moment)
    assert keep_runs(sweep, 1) == {"brisk", "young", "slow"}


def test_a_direction_in_doubt_ranks_no_runs_until_it_is_given(sweep):
    for name, best in BEST.items():
        add_run(sweep, name, best, metric="val_kappa", sign=-1)
    assert keep_runs(sweep, 1) == set(BEST)
    assert keep_runs(sweep, 1, best_by="val_kappa", best_mode="max") == {"wild"}


def test_runs_that_overfit_from_the_start_rank_by_what_the_trainer_monitors(sweep):
    for name, best in BEST.items():
        for epoch in (1, 2, 3):
            config = {"monitor": "val_loss", "mode": "min"}
            sweep.write(f"{name}/epoch_{epoch}.pt", full(val_loss=best * epoch, config=config))
    assert keep_runs(sweep, 1) == {"brisk"}


def test_no_run_wins_by_a_bad_save_and_a_loser_loses_its_bad_ones_too(sweep):
    four_runs(sweep)
    sweep.write("wild/epoch_4.pt", diverged(val_loss=0.01))
    sweep.save({"calm/epoch_4.pt": cut_off(), "calm/last.pt": full(epoch=3)})
    assert keep_runs(sweep, 1) == {"brisk"}


def test_a_save_that_is_pointed_to_from_outside_its_run_stays(sweep):
    four_runs(sweep)
    (sweep.root / "deployed.pt").symlink_to("wild/epoch_1.pt")
    (sweep.root / "calm/best.pt").symlink_to("epoch_2.pt")
    keep_runs(sweep, 2)
    left = [each.original for each in ckptd.checkpoints(sweep.root) if each.run in ("wild", "calm")]
    assert left == [str(sweep.root / "wild/epoch_1.pt")]


def test_a_run_that_saves_while_the_runs_are_ranked_stays(sweep):
    four_runs(sweep)
    assert keep_runs(sweep, 1, lambda _: sweep.write("wild/epoch_4.pt")) == {"brisk", "wild"}


@pytest.mark.parametrize(
    "command", [("prune", 1, "--empty-trash"), ("prune", 0), ("watch", 1, "--once")]
)
def test_what_could_not_be_undone_is_refused(sweep, command):
    four_runs(sweep)
    before = identities(sweep.root.parent)
    said = run(command[0], sweep.root, "--keep-runs", *command[1:], status=2).stderr
    assert "--keep-runs" in said and identities(sweep.root.parent) == before


def test_a_losers_export_leaves_the_runs_configs(sweep):
    four_runs(sweep)
    export = {"pytorch_model.bin": full()["model"], "config.json": '{"model_type": "bert"}'}
    sweep.save({f"wild/{name}": content for name, content in export.items()})
    files = sweep.files()
    keep_runs(sweep, 3)
    assert {n for n in sweep.files() if "wild" in n} == {"wild/config.json", "wild/train.log"}
    assert restore_run(sweep.root / "wild") == 4
    assert sweep.files() == files and all(c.pinned for c in ckptd.checkpoints(sweep.root / "wild"))


def test_losers_can_be_restored_in_a_tree_that_is_watched_with_no_trash(sweep):
    four_runs(sweep)
    files = sweep.watch(trash_for=0.0)
    with pytest.raises(UsageError, match="could not be undone"):
        keep_runs(sweep, 1, trash_for=0.0)
    assert keep_runs(sweep, 1) == {"brisk"}
    sweep.watch(trash_for=0.0)
    restore_run(sweep.root)
    assert sweep.files() == files


def test_a_run_may_have_the_name_of_a_part_of_a_save(sweep):
    for name, best in {"adam": 0.5, "sgd": 0.2, "full": 0.3, "d": 0.4}.items():
        add_run(sweep, f"{name}/checkpoints", best)
    assert list(column(sweep, "score")) == ["sgd", "full", "d", "adam"]
    assert keep_runs(sweep, 2) == {"sgd/checkpoints", "full/checkpoints"}


@pytest.mark.parametrize("inner", ["", "/checkpoints", "/model"])
def test_a_directory_that_holds_a_training_is_a_run_whatever_its_name(sweep, inner):
    scores = {"teacher": 0.1, "base": 0.2, "ema": 0.3, "final": 0.4}
    for name, best in scores.items():
        add_run(sweep, name + inner, best)
    add_run(sweep, "model", 0.5)
    assert column(sweep, "score") == scores | {"model": 0.5}
    assert keep_runs(sweep, 2) == {"teacher" + inner, "base" + inner}


@pytest.mark.parametrize("main", ["checkpoints", "model"])
def test_a_run_includes_the_averages_and_exports_in_it(sweep, main):
    for name, best in (("a_run", 0.2), ("b_run", 0.3)):
        for epoch in (1, 2, 3):
            content = full(epoch=epoch, val_loss=best + 1 / epoch)
            files = {f"{name}/{folder}/epoch_{epoch}.pt": content for folder in (main, "ema")}
            sweep.save(files)
        sweep.write(f"{name}/final/epoch_3.pt", content)
    assert list(column(sweep, "score")) == ["a_run", "b_run"]


def test_the_table_keeps_one_metric_after_a_prune_by_another(sweep):
    for name, best in BEST.items():
        for epoch in (1, 2, 3):
            scores = {"val_loss": best / epoch, "val_acc": best - 0.1 / epoch}
            sweep.write(f"{name}/epoch_{epoch}.pt", full(epoch=epoch, **scores))
    before = list(column(sweep, "score").items())
    assert keep_runs(sweep, 1, best_by="val_acc") == {"wild"}
    assert list(column(sweep, "score").items()) == before
