"""Every kind of damage is caught, and named."""

import errno
import os
import zipfile

import pytest
import torch
from safetensors.torch import save_file

from ckptd.conversion.jobs import check, outline
from tests.formats.oracle import (
    assert_same,
    checkpoint,
    flip_bit_of,
    request,
    rezipped,
    saved,
    verdict_on,
)

LARGE = 5_000_000


def write(directory, form):
    if form == "safetensors":
        save_file(checkpoint()["model"], directory / "a.safetensors")
        return directory / "a.safetensors"
    return saved(directory / "a.pt", checkpoint(), legacy=form == "legacy")


@pytest.mark.parametrize("form", ["zip", "legacy", "safetensors"])
def test_file_cut_off_anywhere_is_truncated(tmp_path, form):
    path = write(tmp_path, form)
    size = path.stat().st_size
    for length in sorted({*range(40), *range(40, size, 13), *range(size - 120, size)})[::-1]:
        os.truncate(path, length)
        assert (outline(str(path)).kind, verdict_on(path).status) == ("truncated",) * 2, length


def test_no_flipped_bit_in_a_zip_changes_the_result_unnoticed(tmp_path):
    content = {"a.weight": torch.rand(3), "step": 5}
    path, copy = saved(tmp_path / "a.pt", content), tmp_path / "copy.pth"
    data, refused = path.read_bytes(), 0
    for position in range(len(data)):
        flipped = bytearray(data)
        flipped[position] ^= 1 << position % 8
        path.write_bytes(flipped)
        if verdict_on(path).status != "ok":
            refused += 1
        elif position % 4 == 0:
            verdict_on(path, destination=str(copy))
            assert_same(torch.load(copy)["original"], content, position)
    assert refused > 300


@pytest.mark.parametrize(("length", "byte"), [(10, 0), (LARGE, 0), (LARGE, 4 * LARGE - 4)])
def test_flipped_mantissa_bit_names_its_tensor(tmp_path, length, byte):
    content = checkpoint()
    content["model"]["decoder.weight"] = tensor = torch.rand(length)
    path = flip_bit_of(saved(tmp_path / "a.pt", content), tensor, byte)
    verdict = verdict_on(path, destination=str(tmp_path / "copy.pth"))
    assert (verdict.status, verdict.problem) == (
        "corrupt",
        "checksum mismatch in model/decoder.weight",
    )
    assert os.listdir(tmp_path) == ["a.pt"]


@pytest.mark.parametrize("start", [0, 8192, -4096])
def test_zeroed_block_is_refused(tmp_path, start):
    path = saved(tmp_path / "a.pt", {"a.weight": torch.rand(10_000)})
    data = bytearray(path.read_bytes())
    data[start : start + 4096 or None] = bytes(4096)
    path.write_bytes(data)
    assert verdict_on(path).status == ("truncated" if start < 0 else "corrupt")


def test_blocks_of_two_writers_are_refused(tmp_path):
    path = tmp_path / "a.pt"
    first, second = (saved(path, {"a.weight": torch.rand(10_000)}).read_bytes() for _ in "12")
    path.write_bytes(first[:16384] + second[16384:])
    assert verdict_on(path).problem == "checksum mismatch in a.weight"


def test_well_formed_zip_of_an_interrupted_save_is_truncated(tmp_path):
    path = saved(tmp_path / "a.pt", checkpoint())
    rezipped(path, lambda name, data: None if name == "data/1" else data)
    found = outline(str(path))
    assert (found.kind, found.problem) == ("truncated", "the data of model/0.bias is missing")


def test_save_that_raised_while_pickling_is_truncated(tmp_path):
    with pytest.raises(Exception, match=r"pickle|local"):
        saved(tmp_path / "a.pt", {"hook": lambda: None})
    assert outline(str(tmp_path / "a.pt")).kind == "truncated"


def test_record_of_the_wrong_size_is_corrupt(tmp_path):
    path = saved(tmp_path / "a.pt", checkpoint())
    rezipped(path, lambda name, data: data[:-4] if name == "data/1" else data)
    assert verdict_on(path).problem == "the data of model/0.bias has 20 bytes instead of 24"


def test_tensor_that_points_outside_its_storage_is_named(tmp_path):
    path = saved(tmp_path / "a.pt", {"fc.weight": torch.rand(77)})
    rezipped(path, lambda name, data: data.replace(b"KM\x85", b"KN\x85"))
    assert verdict_on(path).problem == "fc.weight points outside its storage"


def test_damaged_compressed_record_is_named(tmp_path):
    path = saved(tmp_path / "a.pt", {"fc.weight": torch.arange(100_000.0)})
    data = bytearray(rezipped(path, compression=zipfile.ZIP_DEFLATED).read_bytes())
    data[5000:6000] = b"\xff" * 1000
    path.write_bytes(data)
    verdict = verdict_on(path)
    assert verdict.status == "corrupt"
    assert verdict.problem.endswith("in fc.weight")


@pytest.mark.parametrize("form", ["zip", "legacy", "safetensors"])
def test_missing_checksums_are_a_warning_and_the_copy_gets_real_ones(tmp_path, form):
    torch.serialization.set_crc32_options(False)
    try:
        path = write(tmp_path, form)
    finally:
        torch.serialization.set_crc32_options(True)
    verdict = verdict_on(path, destination=str(tmp_path / "copy.pth"))
    assert (verdict.status, verdict.warnings) == ("ok", ("no checksum could be verified",))
    assert verdict_on(tmp_path / "copy.pth").warnings == ()
    with zipfile.ZipFile(tmp_path / "copy.pth") as archive:
        assert archive.testzip() is None


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("length", [10, LARGE])
def test_file_overwritten_during_the_read_is_changed(tmp_path, legacy, length):
    path = saved(tmp_path / "a.pt", {"a.bias": torch.ones(2), "w": torch.rand(LARGE)}, legacy)
    os.utime(path, (0, 0))
    pending = [{"a.bias": torch.ones(2), "w": torch.rand(length)}]

    def overwrite(done, total):
        if pending:
            saved(path, pending.pop(), legacy)

    verdict = check(request(path, destination=str(tmp_path / "copy.pth")), overwrite)
    assert verdict.status == "changed"
    assert os.listdir(tmp_path) == ["a.pt"]


@pytest.mark.parametrize(("call", "number"), [("pwrite", errno.ENOSPC), ("fsync", errno.EDQUOT)])
def test_failed_write_raises_and_leaves_nothing(tmp_path, monkeypatch, call, number):
    path, copy = saved(tmp_path / "a.pt", {"w": torch.rand(LARGE)}), tmp_path / "copy.pth"

    def fail(*args):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch, pytest.raises(OSError) as raised:
        patch.setattr(os, call, fail)
        verdict_on(path, destination=str(copy))
    assert (raised.value.errno, raised.value.filename) == (number, str(copy))
    assert os.listdir(tmp_path) == ["a.pt"]
    assert verdict_on(path, destination=str(copy)).status == "ok"


def test_failed_read_is_unreadable_and_not_corrupt(tmp_path, monkeypatch):
    path = saved(tmp_path / "a.pt", {"w": torch.rand(LARGE)})

    def fail(*args):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    monkeypatch.setattr(os, "preadv", fail)
    verdict = verdict_on(path, destination=str(tmp_path / "copy.pth"))
    assert (verdict.status, verdict.problem) == ("unreadable", "Input/output error")
