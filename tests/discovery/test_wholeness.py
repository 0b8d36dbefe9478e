"""A save displaces the one before it only if it is whole and holds as much."""

import json
import os
import shutil
from argparse import Namespace

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save as safetensors

import ckptd
from ckptd.commands.pins import pin
from ckptd.engine.readers import Reader
from tests.running import SHARED, needs_shared
from tests.running import ckptd as run
from tests.trees import HOUR, adam, as_bytes, cut_off, diverged, full, weights

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is")


def statuses(trainer):
    return {name: each.status for name, each in trainer.listed().items()}


def folders(names):
    return {name.split("/")[0] for name in names}


def layers(count, width=4, **more):
    blocks = (weights(f"blocks.{index}.mlp", width) for index in range(count))
    return {key: value for block in blocks for key, value in block.items()} | more


def megatron(**sizes):
    return full(args=Namespace(world_size=64, **sizes))


RANKED = {
    "verl": lambda n: {
        f"global_step_{n}/actor/{part}_world_size_4_rank_{rank}.pt": content
        for part, content in (("model", weights()), ("optim", adam()), ("extra_state", {"a": 1}))
        for rank in range(4)
    },
    "zero": lambda n: {
        f"global_step{n}/mp_rank_00_model_states.pt": {"module": weights(), "dp_world_size": 3},
        **{f"global_step{n}/zero_pp_rank_{r}_mp_rank_00_optim_states.pt": adam() for r in range(3)},
    },
    "megatron": lambda n: {
        f"iter_{n:07}/mp_rank_0{tensor}_00{stage}/model_optim_rng.pt": megatron(
            tensor_model_parallel_size=2, pipeline_model_parallel_size=2
        )
        for tensor in (0, 1)
        for stage in (0, 1)
    },
    "a directory for each rank": lambda n: {
        f"mp_rank_0{rank}/step={n}.ckpt": megatron(tensor_model_parallel_size=2) for rank in (0, 1)
    },
    "in the name": lambda n: {f"step{n}_rank{rank}_of_3.pt": full() for rank in range(3)},
    "in the file": lambda n: {f"step{n}_rank{r}.pt": full(rank=r, world_size=2) for r in (0, 1)},
}


@pytest.mark.parametrize("save", RANKED.values(), ids=RANKED)
def test_a_first_save_is_whole_only_with_the_ranks_that_it_states(trainer, save):
    *most, last = save(10).items()
    trainer.save(dict(most))
    assert list(statuses(trainer).values()) == ["incomplete"]
    trainer.write(*last, after=1)
    assert list(statuses(trainer).values()) == ["ok"]


def test_a_stated_rank_is_missed_however_many_saves_lack_it(trainer):
    trainer.save(whole := RANKED["verl"](1))
    for step in range(2, 8):
        trainer.save({k: v for k, v in RANKED["verl"](step).items() if "rank_3" not in k})
    assert whole.keys() <= trainer.watch(keep_last=1)
    assert trainer.latest() == "global_step_1"


@pytest.mark.parametrize(
    "files",
    [
        {"global_step5/mp_rank_00_model_states.pt": full(dp_world_size=8, mp_world_size=1)},
        {"step5_rank0.pt": full(world_size=8)},
        {"step_5/consolidated.pt": megatron(tensor_model_parallel_size=8)},
    ],
)
def test_one_rank_may_save_for_a_whole_job(trainer, files):
    trainer.save(files)
    assert list(statuses(trainer).values()) == ["ok"]


def test_a_job_that_says_it_has_shrunk_goes_on_at_once(trainer):
    for step, ranks in ((1, 4), (2, 4), (3, 2)):
        trainer.save(
            {f"step_{step}/m_world_size_{ranks}_rank_{r}.pt": full() for r in range(ranks)}
        )
    assert folders(trainer.watch(keep_last=1)) == {"step_3"}


def test_after_five_saves_on_fewer_ranks_the_last_with_all_still_stays(trainer):
    for step, ranks in enumerate((3, 3, 2, 2, 2, 2, 2), 1):
        trainer.save({f"step_{step}/rank_{rank}.pt": full() for rank in range(ranks)})
    assert folders(trainer.watch(keep_last=1)) == {"step_2", "step_7"}
    assert trainer.latest() == "step_7"


@needs_shared
@pytest.mark.parametrize(
    ("sample", "lost"),
    [
        ("fsdp2-2-ranks-rank-files", "actor/model_*rank_1.pt"),
        ("tensor-parallel-2-ranks-rank-files", "actor/optim_*rank_0.pt"),
        ("zero2-bf16-2-ranks", "bf16_zero_pp_rank_1_*"),
        ("zero3-fp32-2-ranks", "zero_pp_rank_1_*model_states.pt"),
        ("zero3-fp32-2-ranks", "*optim_states.pt"),
    ],
)
def test_real_shards_state_their_ranks_whatever_their_names(trainer, sample, lost):
    (source,) = (SHARED / "samples/sharded" / sample).glob("*30")
    save = shutil.copytree(source, trainer.root / source.name, copy_function=shutil.copyfile)
    for folder in (save, *save.glob("actor")):
        folder.chmod(0o755)
    for file in list(save.rglob("*world_size_2*")):
        file.rename(file.with_name(file.name.replace("world_size_2_", "")))
    assert statuses(trainer) == {source.name: "ok"}
    for file in save.glob(lost):
        file.unlink()
    assert statuses(trainer) == {source.name: "incomplete"}


@pytest.mark.parametrize(
    ("tracker", "text"),
    [("latest", "step_{}"), ("latest_checkpointed_iteration.txt", "{}"), ("last", None)],
)
def test_a_save_is_unfinished_while_the_tracker_names_the_one_before(trainer, tracker, text):
    def track(step):
        (trainer.root / tracker).unlink(missing_ok=True)
        if text:
            trainer.write(tracker, text.format(step), after=1)
        else:
            (trainer.root / tracker).symlink_to(f"step_{step}")

    trainer.steps(10, 20, name="step_{}/model.pt")
    track(20)
    trainer.steps(30, name="step_{}/model.pt")
    trainer.watch(keep_last=1)
    assert trainer.listed()["step_30"].problem == f"{tracker} still names step_20"
    track(30)
    assert trainer.latest() == "step_30"
    trainer.steps(40, 50, name="step_{}/model.pt")
    assert trainer.latest() == "step_50", "a tracker that far behind is no longer written"


@pytest.mark.parametrize("name", ["resume.txt", "last_uploaded", "best"])
def test_someone_elses_note_is_no_tracker(trainer, name):
    trainer.steps(1, 2, name="step_{}/model.pt")
    trainer.write(name, "step_1")
    assert trainer.latest() == "step_2"


@pytest.mark.parametrize("name", ["recipe_state.pt", "recipe_state/recipe_state.pt"])
def test_one_optimizer_beside_numbered_weights_is_no_failed_save(trainer, name):
    trainer.save({"epoch_0/model.pt": weights(), name: {"optimizer": adam()}})
    assert statuses(trainer) == {"epoch_0": "ok"}


def test_a_single_file_needs_no_tracker_to_be_whole(trainer):
    trainer.steps(1, 2)
    trainer.write("last_checkpoint", "step_1.pt")
    assert trainer.latest() == "step_2.pt"


@pytest.mark.parametrize(
    ("name", "marker"),
    [
        ("step={}.ckpt", "step=2-unfinished"),
        ("step={}/model.pt", "step=2-unfinished"),
        ("step={}/model.pt", "step=2/.incomplete"),
        ("step={}/model.pt", "step=2/checkpoint-is-incomplete.txt"),
    ],
)
def test_a_marker_holds_a_save_back_until_it_is_removed(trainer, name, marker):
    trainer.steps(1, 2, name=name)
    path = trainer.write(marker, "", after=1)
    trainer.watch(keep_last=1)
    assert list(statuses(trainer).values()) == ["ok", "incomplete"]
    path.unlink()
    assert trainer.watch(keep_last=1) == {name.format(2)}


@pytest.mark.parametrize(
    "marker", ["step_{}/commit_success.txt", "step_{}/.done", "step_{}/_SUCCESS", "step_{}.done"]
)
def test_a_save_waits_for_the_marker_that_the_one_before_had(trainer, marker):
    trainer.save({"step_1/model.pt": full(), marker.format(1): ""})
    trainer.save({"step_2/model.pt": full()})
    assert statuses(trainer) == {"step_1": "ok", "step_2": "incomplete"}
    trainer.write(marker.format(2), "", after=1)
    assert trainer.watch(keep_last=1) == {"step_2/model.pt", marker.format(2)}


@pytest.mark.parametrize("name", ["dataloader.ckpt", "added_tokens.json", "rank_1.bin"])
def test_an_empty_member_is_damage_only_if_it_held_data_before(trainer, name):
    data = "{}" if name.endswith(".json") else {"position": 3}
    for step, content in enumerate(("", "", data, ""), 1):
        trainer.save({f"step_{step}/model.pt": full(), f"step_{step}/{name}": content})
    assert [status == "ok" for status in statuses(trainer).values()] == [True, True, True, False]


def test_a_first_save_whose_optimizer_is_still_empty_is_not_whole(trainer):
    trainer.save({"step_1/model.pt": weights(), "step_1/optimizer.pt": ""})
    assert "optimizer.pt: it is empty" in run("verify", trainer.root, status=1).stdout


def distributed(trainer, name, fill, **more):
    folder, state = trainer.root / name, {"model": weights(fill=fill) | weights("head", fill=fill)}
    writer = dcp.FileSystemWriter(folder, thread_count=2)
    dcp.save(state | more, storage_writer=writer, no_dist=True)
    trainer.now += HOUR
    for file in folder.iterdir():
        os.utime(file, (trainer.now, trainer.now))
    return folder


@pytest.mark.parametrize("name", ["checkpoint", "step-5"])
@pytest.mark.parametrize("seconds", [0.5, HOUR])
def test_shards_newer_than_their_metadata_fall_back_to_the_stored_version(trainer, name, seconds):
    shard = (distributed(trainer, "../next", 2.0) / "__0_0.distcp").read_bytes()
    distributed(trainer, name, 1.0)
    trainer.watch()
    trainer.write(f"{name}/__0_0.distcp", shard, after=seconds)
    trainer.watch()
    pin(trainer.root / name)  # Reading it in full must not make it good.
    model = ckptd.load(trainer.root)["model"]
    assert model["body.weight"].mean() == model["head.weight"].mean() == 1


def test_a_half_overwritten_save_is_told_from_a_copy_at_first_sight(trainer):
    for step, later in ((1, 2), (2, HOUR)):
        os.utime(
            distributed(trainer, f"step-{step}", 1.0) / "__0_1.distcp", (trainer.now + later,) * 2
        )
    assert statuses(trainer) == {"step-1": "ok", "step-2": "incomplete"}


def test_metadata_that_is_copied_ahead_of_its_shards_is_read_again(trainer):
    source = distributed(trainer, "../source", 1.0)
    for name in (".metadata", "__0_0.distcp", "__0_1.distcp"):
        trainer.write(f"step-1/{name}", (source / name).read_bytes(), after=1)
        trainer.watch()
    assert statuses(trainer) == {"step-1": "ok"}


def sharded(folder, *, index=True):
    names = {f"model-0000{n}-of-00002.safetensors": weights(f"blocks.{n - 1}.mlp") for n in (1, 2)}
    listed = json.dumps({"weight_map": {key: name for name in names for key in names[name]}})
    files = {f"{folder}/{name}": safetensors(content) for name, content in names.items()}
    return files | ({f"{folder}/model.safetensors.index.json": listed} if index else {})


def test_a_shard_newer_than_its_index_and_its_fellows_is_half_overwritten(trainer):
    trainer.save(files := sharded("step_1"))
    first, second, _ = files.items()
    trainer.write(*first)
    assert statuses(trainer) == {"step_1": "incomplete"}
    trainer.write(*second, after=1)
    assert statuses(trainer) == {"step_1": "ok"}


def test_the_same_content_in_other_files_covers_a_save(trainer):
    for step in (1, 2):
        names = "pytorch_model.bin", "rng_state_0.pth", "rng_state_1.pth"
        contents = layers(2), {"seed": 1}, {"seed": 1}
        trainer.save({f"step_{step}/{n}": c for n, c in zip(names, contents, strict=True)})
    last = {"step_3/model.safetensors": safetensors(layers(2)), "step_3/rng_state.pth": {"seed": 1}}
    trainer.save(last)
    assert trainer.watch(keep_last=1) == last.keys()
    trainer.save(sharded("step_4"))
    assert trainer.listed()["step_4"].problem == "it lacks rng_state.pth"


HOLLOW = {
    "all": {key: torch.zeros(0) for key in layers(4)},
    "but for the biases": layers(4) | {key: torch.zeros(0) for key in layers(4) if "weight" in key},
    "no tensors": {},
}
LOST = HOLLOW | {
    "most tensors": layers(1),
    "one rank's flat share": {key: each.flatten()[:2].clone() for key, each in layers(4).items()},
}


@pytest.mark.parametrize("left", LOST.values(), ids=LOST)
def test_saves_that_lost_their_weights_displace_nothing(trainer, left):
    for step, model in enumerate((layers(4), left, left), 1):
        trainer.write(f"step_{step}.pt", full(model=model))
        assert "step_1.pt" in trainer.watch(keep_last=1)
        assert trainer.latest() == "step_1.pt"


def test_verify_fails_weights_that_have_no_elements(trainer):
    path = trainer.write("adapter_model.safetensors", safetensors(HOLLOW["all"]))
    assert "its weights have no elements" in run("verify", path, status=1).stdout


def test_a_network_may_have_a_few_empty_tensors(trainer):
    trainer.write("step_1.pt", layers(2) | {"norm.weight": torch.zeros(0)})
    assert trainer.latest() == "step_1.pt"


def test_a_narrower_network_is_latest_and_leaves_the_last_wide_one(trainer):
    for step, width in enumerate((64, 64, 4, 4), 1):
        trainer.write(f"step_{step}.pt", layers(2, width))
    assert trainer.watch(keep_last=1) == {"step_2.pt", "step_4.pt"}
    assert trainer.latest() == "step_4.pt"


def test_another_and_smaller_network_has_lost_nothing(trainer):
    trainer.write("step_1.pt", layers(4))
    trainer.write("step_2.pt", weights("lora"))
    assert trainer.latest() == "step_2.pt"


def test_an_overwritten_name_that_lost_its_tensors_is_trusted_the_second_time(trainer):
    for step, count, latest in ((1, 4, 1), (2, 1, 1), (3, 1, 3)):
        trainer.write("ckpt.pt", cut_off())
        trainer.watch()
        trainer.write("ckpt.pt", full(model=layers(count), step=step))
        trainer.watch()
        assert ckptd.latest(trainer.root).step == latest


@pytest.mark.parametrize(
    "part", [{"optimizer": adam()}, {"ema": weights()}, {"disc": weights("d")}]
)
def test_the_newest_save_with_a_part_that_later_ones_lack_stays(trainer, part):
    for step in range(1, 6):
        trainer.write(f"step_{step}.pt", {"model": weights()} | (part if step < 3 else {}))
    assert trainer.watch(keep_last=1) == {"step_2.pt", "step_5.pt"}


def test_only_a_healthy_save_covers_another(trainer):
    for step, content in enumerate((full(), diverged(), {"model": weights()}), 1):
        trainer.write(f"step_{step}.pt", content)
    assert "step_1.pt" in trainer.watch(keep_last=1)
    assert "newest with optimizer state" in trainer.listed()["step_1.pt"].keep


@pytest.mark.parametrize("when", [1, 2])
@pytest.mark.parametrize("extra", [("tokenizer.json", "{}"), ("merged.bin", layers(9))])
def test_a_member_that_only_one_save_had_is_not_missed(trainer, extra, when):
    for step in (1, 2, 3):
        files = {"model.pt": full()} | (dict([extra]) if step == when else {})
        trainer.save({f"step_{step}/{name}": content for name, content in files.items()})
        trainer.watch(keep_last=1)
        assert trainer.latest() == f"step_{step}"
    assert folders(trainer.files()) == {f"step_{when}", "step_3"}


def test_a_network_that_only_the_first_save_had_is_missed_once(trainer):
    trainer.save({"G_100.pt": weights(), "D_100.pt": weights("d")})
    trainer.write("G_200.pt", weights())
    assert trainer.latest() == "G_100.pt"
    trainer.write("G_300.pt", weights())
    assert trainer.watch(keep_last=1) == {"G_100.pt", "D_100.pt", "G_300.pt"}


def test_a_save_of_the_trainer_class_needs_its_state(trainer):
    files = {"model.safetensors": safetensors(weights()), "training_args.bin": Namespace(lr=1)}
    trainer.save({f"checkpoint-5/{name}": content for name, content in files.items()})
    assert trainer.listed()["checkpoint-5"].problem == "it lacks trainer_state.json"
    trainer.write("checkpoint-5/trainer_state.json", "{}", after=1)
    assert trainer.latest() == "checkpoint-5"


@pytest.mark.parametrize("name", ["step_1.pt", "step_1/model.safetensors"])
def test_a_git_lfs_stub_is_named_as_such(trainer, name):
    trainer.write(
        name, f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9\n"
    )
    (found,) = trainer.listed().values()
    assert "git LFS stub" in found.problem


def test_a_member_that_is_finished_between_the_scan_and_its_reading_spoils_nothing(
    trainer, monkeypatch
):
    critic, read = as_bytes(weights("d")), Reader.outlines
    trainer.save({"netG_epoch_0.pth": weights(), "netD_epoch_0.pth": critic})
    trainer.watch()
    trainer.write("netG_epoch_1.pth", weights())
    trainer.write("netD_epoch_1.pth", critic[:100], after=0.001)

    def finished_meanwhile(*args):
        monkeypatch.undo()
        trainer.write("netD_epoch_1.pth", critic, after=0.007)
        return read(*args)

    monkeypatch.setattr(Reader, "outlines", finished_meanwhile)
    trainer.watch()
    trainer.watch()
    assert statuses(trainer)["netG_epoch_1.pth"] == "ok"


@pytest.mark.parametrize("other", ["training_states/{}.state", "optimizers/optim_{}.pt"])
def test_pruning_a_directory_of_parts_takes_the_parts_beside_it(trainer, other):
    for step in (100, 200, 300):
        trainer.save({f"models/net_g_{step}.pth": weights(), other.format(step): adam()})
    bystanders = trainer.steps(1, 2, name="other/step_{}.pt")
    run("prune", trainer.root / "models", "--keep-last", 1)
    left = {"models/net_g_300.pth", other.format(300)}
    assert trainer.files() == left | {f"other/{path.name}" for path in bystanders}


def test_pruning_one_network_of_two_takes_nothing_and_says_why(trainer):
    for step in (100, 200):
        trainer.save({f"G/{step}.pth": full(), f"D/{step}.pth": full(model=weights("d"))})
    assert "partly in D" in run("prune", trainer.root / "G", "--keep-last", 1).stderr
    assert len(trainer.files()) == 4


def test_a_run_that_is_only_named_like_a_part_is_pruned_alone(trainer):
    for name in ("teacher", "student"):
        trainer.steps(1, 2, name=f"{name}/step_{{}}.pt")
    run("prune", trainer.root / "student", "--keep-last", 1)
    assert trainer.files() == {"teacher/step_1.pt", "teacher/step_2.pt", "student/step_2.pt"}


@pytest.mark.parametrize(
    ("members", "latest"),
    [
        (("model.pt", "optimizer.pt", "state.json"), 2),
        (("model.pt", "optimizer.pt", ".done"), 3),
        (("state.json", "model.pt", "optimizer.pt"), 2),
    ],
)
def test_a_save_without_its_optimizer_is_whole_only_if_marked_done(trainer, members, latest):
    contents = {"model.pt": weights(), "optimizer.pt": adam(), "state.json": "{}", ".done": ""}
    for step in (1, 2, 3):
        names = [name for name in members if step < 3 or name != "optimizer.pt"]
        trainer.save({f"step_{step}/{name}": contents[name] for name in names})
    assert folders(trainer.watch(keep_last=1)) == {"step_2", "step_3"}
    assert ckptd.latest(trainer.root).step == latest
    assert ckptd.latest(trainer.root, original=True).step == 2


@pytest.mark.parametrize(("apart", "status"), [(0.01, "ok"), (600, "incomplete")])
def test_what_an_earlier_release_refused_is_checked_again(trainer, monkeypatch, apart, status):
    with monkeypatch.context() as earlier:
        earlier.setattr("ckptd.engine.arrivals.VERDICT_VERSION", 0)
        earlier.setattr("ckptd.store.location._RULES_VERSION", 0)
        earlier.setattr("ckptd.normalize.health.PADDED", ())
        earlier.setattr("ckptd.engine.arrivals.flaw_of_overwrite", refuse_two_files)
        padded = {"optimizer.distributed.0.bucket_idx_0.exp_avg": torch.full((2,), torch.nan)}
        trainer.write("megatron/step_1.pt", weights() | padded)
        trainer.write("gan/model.pt", weights())
        trainer.write("gan/optimizer.pt", adam(), after=apart)
        trainer.watch()
        assert set(statuses(trainer).values()) == {"nonfinite", "incomplete"}
    trainer.watch()
    assert statuses(trainer) == {"megatron/step_1.pt": "ok", "gan/model.pt": status}


def refuse_two_files(save, earlier):
    return "one is still that of the save before" if len(save.files) == 2 else None


def test_a_first_save_with_only_a_later_ranks_shard_is_incomplete(trainer):
    info = {"DCP_SHARDING_INFO": json.dumps({"a.weight": {"saved_offsets": [2, 0]}})}
    shard = safetensors({"a.weight": torch.rand(2, 4)}, info)
    trainer.write("step-10/shard-00002-model-00001-of-00001.safetensors", shard)
    assert set(statuses(trainer).values()) == {"incomplete"}


@pytest.mark.parametrize("later", ["final_model", "keep/checkpoint-100"])
def test_a_folder_that_was_exported_or_set_aside_is_not_what_to_resume_from(trainer, later):
    for folder in ("checkpoint-100", "checkpoint-200", later):
        state = {"global_step": int(folder[-3:])} if "-" in folder else None
        trainer.save({f"{folder}/model.pt": weights(), f"{folder}/config.json": "{}"})
        trainer.save({f"{folder}/trainer_state.json": json.dumps(state)} if state else {})
    assert ckptd.latest(trainer.root, original=True).step == 200
