import threading
from collections import UserDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import DataLoader

from ckptd.evaluation.batches import BatchCache, Snapshot
from ckptd.evaluation.sizes import lengths_in, sizes_of, stated_by
from tests.evaluation.material import weights, write_copy

Pair = namedtuple("Pair", "text lengths")
CPU = torch.device("cpu")


def test_tensors_are_moved_wherever_they_are():
    @dataclass
    class Local:
        mel: torch.Tensor

    tensor = torch.ones(3, 2)
    batch = UserDict(
        pair=Pair(tensor, [tensor]),
        local=Local(torch.ones(3)),
        packed=pack_sequence([torch.ones(2)] * 3),
        names=["a", "b", "c"],
    )
    moved = Snapshot(batch).copy(torch.device("meta"))
    assert moved["pair"].text is moved["pair"].lengths[0]
    assert all(t.is_meta for t in (moved["pair"].text, moved["local"].mel, moved["packed"].data))
    assert moved["packed"].batch_sizes.tolist() == [3, 3]
    assert (type(moved), moved["names"]) == (UserDict, ["a", "b", "c"])


@pytest.mark.parametrize(
    ("batch", "size"),
    [
        (torch.ones(5, 2), 5),
        ({"scale": torch.tensor(2.0), "x": np.ones((5, 2))}, 5),
        ((torch.ones(100, 2), torch.ones(5, 2), torch.ones(5)), 5),
        (pack_sequence([torch.ones(9)] * 5), 5),
        ({"pair": Pair(torch.ones(5, 2), [torch.ones(5)])}, 5),
        ({"x": (torch.ones(5, 2), torch.ones(5)), "size": (64, 64)}, 5),
        ([torch.ones(n) for n in range(5)], 5),
        ([[torch.ones(5, 8), torch.ones(5, 4)], [torch.ones(5), torch.ones(5)]], 5),
        ((torch.ones(5, 3, 8), [{"boxes": torch.ones(n, 4)} for n in range(5)]), 5),
        (7, 1),
    ],
)
def test_the_size_of_a_lone_batch(batch, size):
    assert sizes_of([lengths_in(batch)], [None]) == [size]


def columns(examples):
    return tuple(zip(*examples, strict=True))


UNSTACKED = {
    "waveforms": lambda ids: [torch.ones(100 + i) for i in ids],
    "waveforms of one length": lambda ids: [torch.ones(100) for _ in ids],
    "texts": lambda ids: {"text": ["a" for _ in ids]},
    "pairs of texts": lambda ids: [["a" for _ in ids], ["b" for _ in ids]],
    "examples as they are": lambda ids: [(torch.ones(3, 8, 8), torch.ones(5)) for _ in ids],
    "images and labels": lambda ids: columns((torch.ones(3, 8, 8), i) for i in ids),
    "detection": lambda ids: columns((torch.ones(3, 8), {"box": torch.ones(7, 4)}) for _ in ids),
    "sequences": lambda ids: ([torch.ones(100 + i) for i in ids], torch.ones(len(ids))),
    "stacked images": lambda ids: (
        torch.ones(len(ids), 3),
        [{"boxes": torch.ones(i + 1, 4), "labels": torch.ones(i + 1)} for i in ids],
    ),
    "two views": lambda ids: ([torch.ones(len(ids), 3)] * 2, torch.ones(len(ids))),
}
ONLY_A_LOADER_KNOWS = {
    "time first": lambda ids: (torch.ones(50 + ids[0], len(ids)), torch.ones(70, len(ids))),
    "boxes in one table": lambda ids: {
        "images": torch.ones(len(ids), 3),
        **{name: torch.ones(sum(ids) + 1) for name in ("class", "box", "image")},
    },
}


@pytest.mark.parametrize("total", [17, 32, 35])
@pytest.mark.parametrize("kind", UNSTACKED | ONLY_A_LOADER_KNOWS)
def test_batches_weigh_by_their_examples_whatever_the_collate(kind, total):
    loader = DataLoader(range(total), 16, collate_fn=(UNSTACKED | ONLY_A_LOADER_KNOWS)[kind])
    lengths, true = [lengths_in(batch) for batch in loader], list(map(len, loader.batch_sampler))
    assert sizes_of(lengths, list(stated_by(loader))) == true
    if kind in UNSTACKED:
        guessed = sizes_of(lengths, [None] * len(true))
        assert [size / guessed[0] for size in guessed] == [size / true[0] for size in true]


def test_a_collate_that_drops_examples_overrules_its_loader():
    loader = DataLoader(range(20), 8, collate_fn=lambda ids: torch.tensor([i for i in ids if i]))
    assert sizes_of([lengths_in(batch) for batch in loader], list(stated_by(loader))) == [7, 8, 4]


def test_a_batch_that_cannot_be_copied_is_used_but_not_cached():
    batch, loads = (torch.ones(2), threading.Lock()), []
    cache = BatchCache(10**6)
    for _ in range(2):
        (snapshot,) = cache.batches(None, lambda: loads.append(1) or [Snapshot(batch)])
        assert snapshot.copy(CPU)[1] is batch[1]
    assert len(loads) == 2


@given(st.integers(0, 40_000), st.lists(st.integers(1, 6), max_size=12))
def test_the_cache_stays_within_its_budget_and_gives_the_right_batches(budget, keys):
    cache = BatchCache(budget)

    def load(key):
        return (Snapshot(torch.full((1000,), float(key))) for _ in range(key))

    for key in keys:
        batches = list(cache.batches(key, lambda key=key: load(key)))
        assert [batch.copy(CPU)[0].item() for batch in batches] == [key] * key
        assert sum(4000 * len(kept) for kept, _ in cache._passes.values()) <= budget


UNRULY = """
    import random, numpy
    TABLE = torch.arange(40.0).view(40, 1)
    def make_data(run):
        with open(run / "loads", "a") as log: log.write("x")
        reused = torch.empty(1)
        for start in torch.randperm(10).tolist():
            noise = numpy.random.rand(4) + random.random()
            x = TABLE[4 * start :][:4]
            yield {"x": x, "noise": noise, "reused": reused.uniform_(), "l": [1]}
    def loss(model, batch):
        batch["x"].mul_(2).add_(torch.randn(4, 1))
        batch["noise"] += numpy.random.rand() + random.random()
        batch["l"].append(1)
        others = batch["noise"].sum() + batch["reused"] + len(batch["l"])
        return model(batch.pop("x")).mean() + others
    def samples(model, batch):
        return {"x": batch["x"].mul_(batch["reused"]) + torch.rand(4, 4)}
"""


@pytest.mark.parametrize(("budget", "loads"), [(10**9, 1), (8000, 3), (0, 3)])
def test_a_backlog_gives_the_numbers_of_one_by_one(open_session, tmp_path, budget, loads):
    copies = [write_copy(tmp_path / f"{value}.pth", weights(value)) for value in (1, 2, 3)]
    alone = [open_session(UNRULY, eval_cache=0).evaluate(copy, tmp_path) for copy in copies]
    (tmp_path / "loads").unlink()
    session = open_session(UNRULY, eval_cache=budget)
    assert [session.evaluate(copy, tmp_path) for copy in copies] == alone
    assert (tmp_path / "loads").read_text() == "x" * loads
    assert len({scores["val_loss"] for scores, _ in alone}) == 3


def test_each_run_has_its_own_data(open_session, copy):
    session = open_session("def make_data(run): return [torch.tensor([[float(run.name)]])]")
    found = [session.evaluate(copy, copy.parent / name)[0]["val_loss"] for name in "1212"]
    assert found == [9, 36, 9, 36]


def test_a_pass_that_failed_midway_is_not_cached(open_session, copy, tmp_path):
    session = open_session("""
        def make_data(): return [torch.ones(1, 1), torch.zeros(1, 1)]
        def loss(model, batch): return model(batch).item() / model.weight.item()
    """)
    with pytest.raises(Exception, match="ZeroDivisionError"):
        session.evaluate(write_copy(tmp_path / "zero.pth", weights(0)), tmp_path)
    assert session.evaluate(copy, tmp_path)[0] == {"val_loss": 0.5}
