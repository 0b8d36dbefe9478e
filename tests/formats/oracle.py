"""Torch as the judge of what ckptd wrote, and the material that the tests share."""

import math
import zipfile
from pathlib import Path

import torch
from torch import nn

from ckptd.conversion.export import convert
from ckptd.conversion.jobs import check
from ckptd.findings import Request


def request(*paths, **options):
    return Request(files={Path(path).name: str(path) for path in paths}, **options)


def saved(path, content, legacy=False, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "wb") as file:
        torch.save(content, file, _use_new_zipfile_serialization=not legacy, **options)
    return path


def verdict_on(*paths, **options):
    return check(request(*paths, **options))


def converted(*paths, **options):
    """The normalized dict, as a bare `torch.load` gives it."""
    destination = Path(paths[0]).with_name("converted.pth")
    convert(request(*paths, **options), destination, force=True)
    return torch.load(destination)


def round_trip(directory, content, **options):
    return converted(saved(directory / "saved.pth", content, **options))


def network(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 2))


def train(model, optimizer, steps=1, first=0):
    for step in range(first, first + steps):
        batch = torch.randn(8, 4, generator=torch.Generator().manual_seed(step))
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()


def trained(seed=0):
    model = network(seed)
    optimizer = torch.optim.Adam(model.parameters())
    train(model, optimizer, 2)
    return model, optimizer


def checkpoint(seed=0, **more):
    model, optimizer = trained(seed)
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), **more}


def raw_bytes(tensor):
    dense = tensor.detach().resolve_conj().resolve_neg()
    packed = torch.empty(dense.shape, dtype=dense.dtype).copy_(dense)
    return packed.reshape(-1).view(torch.uint8).numpy().tobytes()


def assert_same(found, expected, where=""):
    """Equal in type, order and every bit."""
    assert type(found) is type(expected), where
    if isinstance(expected, torch.Tensor):
        _assert_same_tensor(found, expected, where)
    elif isinstance(expected, dict):
        assert list(found) == list(expected), where
        assert getattr(found, "_metadata", None) == getattr(expected, "_metadata", None), where
        for key in expected:
            assert_same(found[key], expected[key], f"{where}/{key}")
    elif isinstance(expected, (list, tuple)):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{where}/{index}")
    elif isinstance(expected, float) and math.isnan(expected):
        assert math.isnan(found), where
    else:
        assert found == expected, where


def _assert_same_tensor(found, expected, where):
    facts = ("dtype", "layout", "requires_grad", "device", "is_nested")
    assert [getattr(found, f) for f in facts] == [getattr(expected, f) for f in facts], where
    if expected.is_nested:
        return assert_same(found.unbind(), expected.unbind(), where)
    assert found.shape == expected.shape, where
    if expected.layout != torch.strided:
        return assert_same(found.to_dense(), expected.to_dense(), where)
    assert found.stride() == expected.stride(), where
    if expected.is_quantized:
        assert_same(found.dequantize(), expected.dequantize(), where)
    elif not expected.is_meta:
        assert raw_bytes(found) == raw_bytes(expected), where
    return None


def rezipped(path, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    """Rewrite a zip with fresh checksums. A record for which `change` gives None is left out."""
    with zipfile.ZipFile(path) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in records.items():
            if (changed := change(name.partition("/")[2], data)) is not None:
                archive.writestr(name, changed)
    return path


def with_pickle(path, pickle):
    return rezipped(saved(path, {}), lambda name, data: pickle if name == "data.pkl" else data)


def flip_bit_of(path, tensor, byte=0):
    data = bytearray(path.read_bytes())
    data[data.index(raw_bytes(tensor)) + byte] ^= 1
    path.write_bytes(data)
    return path
