"""What a user would write without ckptd. Timed with torch already imported."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from benchmarks.harness import Usage, call, process


def _tensors(value, prefix=""):
    if isinstance(value, torch.Tensor):
        yield prefix, value
    elif isinstance(value, dict):
        for key, child in value.items():
            yield from _tensors(child, f"{prefix}/{key}")


def _sync(path: Path) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())


def _load_checked(source: Path):
    content = load_file(source) if source.suffix == ".safetensors" else torch.load(source)
    assert all(tensor.isfinite().all() for _, tensor in _tensors(content))
    return content


def load_check_save(source: Path, destination: Path) -> None:
    torch.save(_load_checked(source), destination)
    _sync(destination)


def map_to_safetensors(source: Path, destination: Path) -> None:
    save_file(dict(_tensors(torch.load(source, mmap=True))), destination)
    _sync(destination)


def unzip_load_check(source: Path) -> None:
    with zipfile.ZipFile(source) as archive:
        assert archive.testzip() is None
    _load_checked(source)


def plain_copy(source: Path, destination: Path) -> Usage:
    """`cp` and fsync, with no blocks shared."""

    def copy() -> None:
        subprocess.run(["cp", "--reflink=never", source, destination], check=True)
        _sync(destination)

    return call(copy)


_AVERAGE = """
import os, sys, time, torch
start = time.perf_counter()
destination, *sources = sys.argv[1:]
total = {}
for source in sources:
    for key, value in torch.load(source).items():
        total[key] = total[key].add_(value) if key in total else value.float()
with open(destination, "wb") as file:
    torch.save({key: value.div_(len(sources)) for key, value in total.items()}, file)
    os.fsync(file.fileno())
with open(destination + ".seconds", "w") as file:
    file.write(str(time.perf_counter() - start))
"""


def average_loop(sources: list[Path], destination: Path) -> Usage:
    """In a process of its own, to have its memory; the time leaves out the import."""
    usage = process(sys.executable, "-c", _AVERAGE, destination, *sources)
    return Usage(float(Path(f"{destination}.seconds").read_text()), usage.memory)
