"""Safetensors, Hugging Face shards, distributed checkpoints and TorchScript."""

import json
import subprocess
import sys

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file

from ckptd.conversion.jobs import outline
from tests.formats.oracle import (
    assert_same,
    checkpoint,
    converted,
    flip_bit_of,
    network,
    saved,
    verdict_on,
)

pytestmark = pytest.mark.filterwarnings("ignore")

TWO_RANKS = """
import os, sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
rank, root = int(os.fork() == 0), sys.argv[1]
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
dist.init_process_group("gloo", f"file://{root}/rendezvous", rank=rank, world_size=2)
mesh = init_device_mesh("cpu", (2,))
whole = torch.load(f"{root}/whole.pt")
split = {k: distribute_tensor(v, mesh, [Shard(int("columns" in k))]) for k, v in whole.items()}
dcp.save({"model": split}, checkpoint_id=f"{root}/step-1")
torch.save({"model": split}, f"{root}/rank{rank}.pt")
dist.barrier()
os._exit(0 if rank else os.wait()[1])
"""


def test_safetensors_gives_its_tensors_and_position(tmp_path):
    weights = {f"{d}.weight": torch.ones(2, 3).to(d) for d in (torch.bfloat16, torch.float8_e5m2)}
    weights |= {"empty": torch.empty(0, 2), "count": torch.tensor(3)}
    save_file(weights, tmp_path / "a", {"ss_steps": "1800", "ss_epoch": "12"})
    found = converted(tmp_path / "a")["model"]
    assert_same({key: found[key] for key in weights}, weights)
    described = outline(str(tmp_path / "a"))
    assert (described.step, described.epoch, described.weights) == (1800, 12, "network")


@pytest.mark.parametrize(("old", "new"), [(b"[0,8]", b"[1,9]"), (b"F32", b"F16"), (b'{"a', b'["a')])
def test_safetensors_header_must_fit_the_data(tmp_path, old, new):
    path = tmp_path / "a.safetensors"
    save_file({"a": torch.ones(2)}, path)
    path.write_bytes(path.read_bytes().replace(old, new))
    assert verdict_on(path).status == "corrupt"


def hugging_face_shards(directory, stem, suffix):
    weights = dict(network().state_dict())
    names = [f"{stem}-0000{n}-of-00002{suffix}" for n in (1, 2)]
    places = {key: names[key.startswith("3")] for key in weights}
    for name in names:
        shard = {key: value for key, value in weights.items() if places[key] == name}
        (save_file if suffix == ".safetensors" else torch.save)(shard, directory / name)
    (directory / f"{stem}{suffix}.index.json").write_text(json.dumps({"weight_map": places}))
    return weights, sorted(directory.iterdir())


@pytest.mark.parametrize(("stem", "suffix"), [("model", ".safetensors"), ("pytorch_model", ".bin")])
def test_hugging_face_shards_make_one_model(tmp_path, stem, suffix):
    weights, files = hugging_face_shards(tmp_path, stem, suffix)
    found = converted(*files)["model"]
    assert_same(dict(sorted(found.items())), dict(sorted(weights.items())))


def test_missing_shard_is_named_and_a_lone_one_is_no_model(tmp_path):
    _, (first, second, index) = hugging_face_shards(tmp_path, "model", ".safetensors")
    verdict = verdict_on(first, index)
    assert (verdict.status, verdict.problem) == ("truncated", f"the shard {second.name} is missing")
    assert converted(first)["model"] is None


def test_distributed_checkpoint_keeps_its_nesting(tmp_path):
    content = checkpoint(step=5)
    dcp.save(content, checkpoint_id=tmp_path / "step-5")
    copy = converted(*(tmp_path / "step-5").iterdir())
    assert_same(copy["model"], dict(content["model"]))
    assert copy["optimizer"]["param_groups"] == content["optimizer"]["param_groups"]
    found = outline(str(tmp_path / "step-5" / ".metadata"))
    assert (found.weights, found.optimizer, found.step) == ("network", True, 5)


def test_damaged_distributed_checkpoint(tmp_path):
    content = checkpoint()
    dcp.save(content, checkpoint_id=tmp_path)
    metadata, shard = tmp_path / ".metadata", tmp_path / "__0_0.distcp"
    flip_bit_of(shard, content["model"]["0.weight"])
    assert verdict_on(metadata).problem == "checksum mismatch in model/0.weight"
    assert verdict_on(shard).problem == "its .metadata is missing"
    shard.write_bytes(shard.read_bytes()[:-10])
    assert verdict_on(metadata, shard).status == "truncated"
    shard.unlink()
    assert "__0_0.distcp: the file is missing" in verdict_on(metadata).problem


def test_two_ranks_are_put_together_and_a_local_piece_is_not_passed_off(tmp_path):
    whole = {
        "rows.weight": torch.rand(2001, 700),
        "columns.weight": torch.rand(5, 7).bfloat16(),
        "tiny.bias": torch.rand(1),
    }
    saved(tmp_path / "whole.pt", whole)
    subprocess.run([sys.executable, "-c", TWO_RANKS, tmp_path], check=True, timeout=120)
    found = converted(*(tmp_path / "step-1").iterdir())["model"]
    assert_same({key: found[key] for key in whole}, whole)
    piece = converted(tmp_path / "rank0.pt")
    assert piece["model"] is None
    local = piece["original"]["model"]["rows.weight"]["_local_tensor"]
    assert_same(local, whole["rows.weight"][:1001])


@pytest.mark.parametrize("how", ["script", "trace"])
def test_torchscript_archive_gives_its_weights(tmp_path, how):
    model = network().eval()
    model.not_a_buffer = torch.ones(2)
    traced = (
        torch.jit.script(model) if how == "script" else torch.jit.trace(model, torch.ones(2, 4))
    )
    traced.save(tmp_path / "a.pt")
    assert_same(dict(converted(tmp_path / "a.pt")["model"]), dict(model.state_dict()))


def test_frozen_torchscript_gives_its_constants(tmp_path):
    model = torch.nn.Linear(3, 2).eval()
    torch.jit.freeze(torch.jit.script(model)).save(tmp_path / "a.pt")
    found = converted(tmp_path / "a.pt")["original"]
    assert any(torch.equal(each, model.weight) for each in found.values())
