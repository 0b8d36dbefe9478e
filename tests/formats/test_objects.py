"""Objects that `torch.load` refuses become plain data, and nothing that a file names is run."""

import argparse
import collections
import dataclasses
import datetime
import enum
import os
import pickle
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn

from tests.formats.oracle import (
    assert_same,
    converted,
    network,
    round_trip,
    saved,
    trained,
    with_pickle,
)

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(slots=True)
class Slotted:
    width: int


class Phase(enum.Enum):
    TRAIN = "train"


class AttrDict(dict):
    pass


class Outer:
    class Inner:
        def __init__(self):
            self.owner, self.weight = self, torch.ones(2)


class Tagged(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, (8, 2))
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, *args, **kwargs):
        raise NotImplementedError


class Call:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("protocol", [1, 2, 3, 4, 5])
def test_objects_become_plain_data(tmp_path, protocol):
    content = {
        "args": argparse.Namespace(lr=0.1, out=Path("/data/run")),
        "numbers": [np.float32(0.5), np.int64(3), np.bool_(True), np.str_("é")],
        "attrs": AttrDict(a=1),
        "counts": collections.defaultdict(list, a=[1]),
        "recent": collections.deque([1, 2], maxlen=5),
        "pair": Pair(1, 2),
        "date": datetime.datetime(2024, 3, 1, 12),
        "function": os.getcwd,
        "keyed": {Path("a/b"): 1, np.int64(2): 2, frozenset([3]): 3},
        "names": np.array([["a", "bc"], ["d", "e"]]).T,
        "ragged": np.array([[1], None], dtype=object),
    }
    copy = round_trip(tmp_path, content, pickle_protocol=protocol)
    assert copy["original"] == {
        "args": {"__class__": "argparse.Namespace", "lr": 0.1, "out": "/data/run"},
        "numbers": [0.5, 3, True, "é"],
        "attrs": {"a": 1},
        "counts": {"a": [1]},
        "recent": [1, 2],
        "pair": (1, 2),
        "date": "2024-03-01T12:00:00",
        "function": "posix.getcwd",
        "keyed": {"a/b": 1, 2: 2, (3,): 3},
        "names": [["a", "d"], ["bc", "e"]],
        "ragged": [[1], None],
    }
    assert copy["config"]["lr"] == 0.1
    assert "argparse.Namespace" in copy["source"]["inert"]


@pytest.mark.parametrize("protocol", [2, 4])
def test_trainers_own_classes_are_named(tmp_path, protocol):
    content = [Slotted(3), Phase.TRAIN, Outer.Inner()]
    slotted, phase, inner = round_trip(tmp_path, content, pickle_protocol=protocol)["original"]
    assert slotted == {"__class__": f"{__name__}.Slotted", "width": 3}
    assert "Phase" in str(phase)
    assert inner["__class__"].endswith("Outer.Inner")
    assert inner["owner"] is inner
    assert_same(inner["weight"], torch.ones(2))


@pytest.mark.parametrize("protocol", [2, 5])
def test_arrays_become_tensors(tmp_path, protocol):
    grid = np.arange(6, dtype=np.float32).reshape(2, 3)
    arrays = [grid, grid.T, grid[:, ::2], grid.astype(">f8"), grid.astype(np.uint32), grid[:0]]
    found = round_trip(tmp_path, arrays, pickle_protocol=protocol)["original"]
    assert [tensor.tolist() for tensor in found] == [array.tolist() for array in arrays]
    assert found[4].dtype == torch.uint32
    halves = round_trip(tmp_path, grid.astype(ml_dtypes.bfloat16), pickle_protocol=protocol)
    assert_same(halves["original"], torch.from_numpy(grid).bfloat16())


@pytest.mark.parametrize("legacy", [False, True])
def test_pickled_module_and_optimizer_become_their_state_dicts(tmp_path, legacy):
    model, optimizer = trained()
    model.register_buffer("scratch", torch.ones(2), persistent=False)
    copy = round_trip(tmp_path, {"net": nn.DataParallel(model), "opt": optimizer}, legacy=legacy)
    assert_same(dict(copy["model"]), dict(model.state_dict()))
    fresh = torch.optim.Adam(network().parameters())
    fresh.load_state_dict(copy["optimizer"])
    assert_same(fresh.state_dict(), optimizer.state_dict())


def test_pickled_scheduler_and_unused_optimizer(tmp_path):
    optimizer = torch.optim.Adam(network().parameters())
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, 10)
    copy = round_trip(tmp_path, {"scheduler": scheduler, "optimizer": optimizer})
    assert copy["optimizer"]["param_groups"] == optimizer.state_dict()["param_groups"]
    assert copy["original"]["scheduler"]["total_steps"] == 10


def test_library_object_in_an_unknown_form_is_not_damage(tmp_path):
    found = round_trip(tmp_path, Call(collections.Counter, (1, 2)))["original"]
    assert found == {"__class__": "collections.Counter", "args": (1, 2)}


@pytest.mark.filterwarnings("ignore")
def test_quantized_network(tmp_path):
    model = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4)))
    assert_same(round_trip(tmp_path, model.state_dict())["model"], model.state_dict())
    packed = round_trip(tmp_path, model)["original"]["0._packed_params._packed_params"]
    assert_same(packed["state"][0][0], model[0].weight())


def test_tensor_subclass_and_attributes_give_the_plain_tensor(tmp_path):
    noted, parameter = torch.ones(2), nn.Parameter(torch.ones(2))
    noted.note = parameter.note = "x"
    content = [torch.ones(2).as_subclass(Tagged), noted, parameter]
    expected = [torch.ones(2), torch.ones(2), nn.Parameter(torch.ones(2))]
    assert_same(round_trip(tmp_path, content)["original"], expected)


def test_local_piece_of_a_wrapper_is_kept_but_is_not_the_model(tmp_path):
    copy = round_trip(tmp_path, {"model": {"fc.weight": Wrapper(torch.ones(4, 2))}})
    assert copy["model"] is None
    assert_same(copy["models"]["model"]["fc.weight"]["inner"], torch.ones(4, 2))


def test_tensor_from_a_device_without_storage(tmp_path):
    values = torch.rand(5).bfloat16()
    arguments = (values.float().numpy(), torch.bfloat16, "xla:0", False)
    content = Call(torch._utils._rebuild_device_tensor_from_numpy, arguments)
    assert_same(round_trip(tmp_path, content)["original"], values)


def test_tensors_in_a_plain_pickle(tmp_path):
    weights = network().state_dict()
    (tmp_path / "model.pkl").write_bytes(pickle.dumps({"model": weights}))
    assert_same(converted(tmp_path / "model.pkl")["model"], weights)


def test_named_function_is_never_called(tmp_path):
    marker = tmp_path / "ran"
    calls = [Call(os.system, (f"touch {marker}",)), Call(exec, (f"open({str(marker)!r}, 'w')",))]
    found = converted(saved(tmp_path / "a.pth", calls))["original"]
    assert [each["__class__"] for each in found] == ["posix.system", "builtins.exec"]
    assert not marker.exists()


def test_named_module_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    path = with_pickle(tmp_path / "a.pth", b"\x80\2cplanted\nThing\n)\x81.")
    assert converted(path)["original"] == {"__class__": "planted.Thing"}
    assert "planted" not in sys.modules
