"""What a benchmark module needs.

A module in this folder takes part by defining `BENCHMARKS`, a dict from a name to a function that
is given a scratch directory on disk and yields `Row`s.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

CKPTD = str(Path(sys.executable).with_name("ckptd"))

# A child's peak memory starts at its parent's, so a small process starts the command.
_MEASURE = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss * 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Row:
    """`peer` and `limit` are seconds for the same work. `met` is None for a row with no target."""

    work: str
    seconds: float
    peer: float | None = None
    limit: float | None = None
    memory: int | None = None
    target: str = ""
    met: bool | None = None
    note: str = ""


@dataclass(frozen=True, order=True)
class Usage:
    seconds: float
    memory: int = field(default=0, compare=False)


def process(*command: object) -> Usage:
    """The wall time and peak memory of a whole process, which must succeed."""
    arguments = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
    done = subprocess.run(arguments, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr}")
    seconds, memory = done.stdout.split()
    return Usage(float(seconds), int(memory))


def call(work: Callable[[], object]) -> Usage:
    start = time.perf_counter()
    work()
    return Usage(time.perf_counter() - start)


def fastest(*contenders: Callable[[], Usage], rounds: int = 3) -> list[Usage]:
    """Each one's best. They take turns, so that a busy moment costs all of them alike."""
    results = [[contender() for contender in contenders] for _ in range(rounds)]
    return [min(column) for column in zip(*results, strict=True)]


@contextmanager
def in_memory() -> Iterator[Path]:
    """A scratch directory on tmpfs."""
    with tempfile.TemporaryDirectory(prefix="ckptd-bench-", dir="/dev/shm") as directory:
        yield Path(directory)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def evict(path: Path) -> None:
    """Drop a file from the page cache."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    finally:
        os.close(descriptor)
