"""The ways of `torch.distributed.checkpoint`, and the tiling that they all come down to."""

import io
import json
import random
import shutil
from itertools import pairwise

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors import safe_open
from safetensors.torch import save
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.tensor import Shard

import ckptd
from ckptd.conversion.export import convert
from ckptd.conversion.jobs import check
from ckptd.errors import Truncated
from ckptd.formats.content.dtypes import BY_NAME
from ckptd.formats.content.sources import Memory
from ckptd.formats.content.tensors import geometry, whole_tensor
from ckptd.formats.values.tiles import cover_exactly
from ckptd.loading.tensors import load
from tests.formats.oracle import request
from tests.running import SHARED, needs_shared
from tests.shards.ranks import assert_equal_weights, loaded, on_each_rank, request_in, spread
from tests.trees import names_in, one_pass

pytestmark = pytest.mark.filterwarnings("ignore")
WHOLE = {"rows.weight": torch.rand(7, 3), "columns.weight": torch.rand(2, 8).bfloat16()}


def without_collectives(folder, step=5):
    def write(rank, mesh):
        pieces = {k: spread(v, mesh, Shard(int("columns" in k))) for k, v in WHOLE.items()}
        dcp.save({"model": pieces, "step": step}, checkpoint_id=folder, use_collectives=False)

    on_each_rank((3,), write)
    return folder


def test_tiles_cover_exactly_when_every_element_is_counted_once():
    choices, outcomes = random.Random(0), set()
    for _ in range(1500):
        counts, tiles = torch.zeros(2, 3).numpy(), []
        for _ in range(choices.randint(1, 3)):
            rows, columns = (sorted(choices.sample(range(n + 1), 2)) for n in counts.shape)
            counts[slice(*rows), slice(*columns)] += 1
            layout = geometry((rows[1] - rows[0], columns[1] - columns[0]))
            tile = whole_tensor(Memory(b""), 0, BY_NAME["int8"], layout)
            tiles.append(((rows[0], columns[0]), tile))
        outcomes.add(is_exact := cover_exactly(counts.shape, tiles))
        assert is_exact == (counts == 1).all()
    assert outcomes == {True, False}


def test_each_ranks_own_metadata_is_joined_and_a_missing_one_is_found(tmp_path):
    assert_equal_weights(loaded(without_collectives(tmp_path))["model"], WHOLE)
    (tmp_path / "__2.metadata").unlink()
    verdict = check(request_in(tmp_path))
    assert verdict.status == "truncated"
    assert verdict.problem == "the shard __2.metadata is missing for model/rows.weight"


def test_ranks_in_a_directory_that_is_overwritten_are_one_save(tmp_path):
    before = names_in(folder := without_collectives(tmp_path / "run/checkpoint"))
    assert one_pass(folder.parent, keep_last=1)
    assert names_in(folder) == before
    assert_equal_weights(ckptd.load(folder)["model"], WHOLE)


def test_distcp_files_that_hold_safetensors(tmp_path):
    writer = dcp.FileSystemWriter(
        tmp_path / "step-5", serialization_format=SerializationFormat.SAFETENSORS
    )
    dcp.save(WHOLE, storage_writer=writer)
    assert_equal_weights(ckptd.load(tmp_path)["model"], WHOLE)


@needs_shared
def test_safetensors_shards_are_whole_only_together(tmp_path):
    folder = tmp_path / "save"
    shutil.copytree(SHARED / "samples/sharded/fsdp2-2-ranks-dcp-safetensors/step-30", folder)
    convert(request_in(folder), tmp_path / "a.safetensors")
    with safe_open(tmp_path / "a.safetensors", "pt") as export:
        assert export.get_tensor("0.weight").shape == (12, 7)
        assert export.metadata().keys() == {"format", "exported_by"}
    first, second = sorted(folder.iterdir())
    assert load(request(first))["model"] is load(request(second))["model"] is None
    second.rename(second.with_name(second.name.replace("00002", "00003")))
    assert check(request_in(folder)).problem == f"the shard {second.name} is missing"


def test_a_missing_last_rank_shows_beside_earlier_saves_and_fewer_ranks_are_fine(trainer):
    whole = torch.rand(12, 3)
    for step, ranks in ((10, 4), (20, 3), (30, 3)):
        for rank, rows in enumerate(whole.chunk(ranks)):
            info = json.dumps({"a.weight": {"saved_offsets": [rank * len(rows), 0]}})
            name = f"step-{step}/shard-{rank + 1:05}-model-00001-of-00001.safetensors"
            last = trainer.write(
                name, save({"a.weight": rows}, {"DCP_SHARDING_INFO": info}), after=1
            )
    last.unlink()
    assert torch.equal(ckptd.load(trainer.root / "step-20")["model"]["a.weight"], whole)
    with pytest.raises(Truncated, match="step-30 is incomplete"):
        ckptd.load(trainer.root / "step-30")


BUCKET = "optimizer.distributed.dp_group_idx_0.gbuf_idx_0.dtype_(torch.bfloat16, torch.float32)"


@pytest.mark.parametrize(
    ("name", "status"),
    [
        (f"{BUCKET}.bucket_idx_0.exp_avg", "ok"),
        (f"chained_0.{BUCKET}.bucket_idx_1.param", "ok"),
        ("optimizer.state.exp_avg.rows.weight", "nonfinite"),
    ],
)
def test_megatrons_flat_optimizer_is_no_part_of_the_model(tmp_path, name, status):
    flat = {name: torch.tensor([1, torch.nan, torch.inf, 2]), **WHOLE}
    for key in ("rng_state/shard_0.0_1.1", "rows._extra_state/shard_0_1"):
        torch.save([torch.zeros(3, dtype=torch.uint8)], buffer := io.BytesIO())
        flat[key] = buffer
    dcp.save(flat, checkpoint_id=tmp_path, planner=dcp.DefaultSavePlanner(flatten_state_dict=False))
    torch.save({"args": {"tensor_model_parallel_size": 2}, "iteration": 5}, tmp_path / "common.pt")
    assert check(request_in(tmp_path)).status == status
    found = loaded(tmp_path)
    assert_equal_weights(found["model"], WHOLE)
    assert list(found["optimizer"]) == [name]


def test_a_layer_named_optimizer_stays_in_its_network(tmp_path):
    weights = WHOLE | {"optimizer.weight": torch.rand(2)}
    dcp.save(weights, checkpoint_id=tmp_path)
    assert_equal_weights(loaded(tmp_path)["model"], weights)


def write_rows(trainer, whole, ranks, left, holds=lambda rank, key: True):
    """The files of the first `left` ranks. Those past `ranks` are replicas."""
    for rank in range(left):
        sizes = {key: -(-len(each) // ranks) for key, each in whole.items() if holds(rank, key)}
        starts = {key: rank % ranks * size for key, size in sizes.items()}
        rows = {key: whole[key][starts[key] :][:size] for key, size in sizes.items()}
        info = json.dumps({key: {"saved_offsets": [starts[key], 0]} for key in rows})
        name = f"shard-{rank + 1:05}-model-00001-of-00001.safetensors"
        trainer.write(name, save(rows, {"DCP_SHARDING_INFO": info}), after=1)


def layers(*widths):
    return {f"{n}.weight": torch.rand(b, a) for n, (a, b) in enumerate(pairwise(widths))}


@pytest.mark.parametrize(("ranks", "left"), [(3, 3), (4, 4), (3, 2), (4, 3), (8, 4), (8, 2)])
@pytest.mark.parametrize("widths", [(24, 96, 24), (16, 47, 5), (16, 32, 64, 3), (96, 48, 24, 1)])
def test_a_lone_save_without_its_last_ranks_gives_no_short_tensors(trainer, ranks, left, widths):
    write_rows(trainer, whole := layers(*widths), ranks, left)
    found = loaded(trainer.root)
    if left == ranks:
        assert_equal_weights(found["model"], whole)
    else:
        assert found["model"] is None
        assert f"with {ranks} ranks" in str(found["source"]["reasons"])


def test_layers_that_fit_equally_well_with_more_ranks_are_not_joined(trainer):
    write_rows(trainer, layers(16, 32, 8), 2, 2)
    assert "with 4 ranks" in loaded(trainer.root)["source"]["reasons"].popitem()[1]


@pytest.mark.parametrize("left", [3, 4])
def test_replicas_that_share_the_writing_must_all_be_there(trainer, left):
    whole = layers(8, 8, 8, 8)
    write_rows(trainer, whole, 2, left, lambda rank, key: (rank > 1) == (key == "1.weight"))
    if left == 4:
        assert_equal_weights(loaded(trainer.root)["model"], whole)
    else:
        assert loaded(trainer.root)["model"] is None
