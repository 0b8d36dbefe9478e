"""What weeks of running cost. Run with -s to see the figures."""

import os
import time

import pytest

from tests.running import ckptd, daemon
from tests.system.observing import cpu_seconds, descendants, descriptors, resident_bytes
from tests.system.saving import Run

pytestmark = pytest.mark.system


def with_workers(measure, process):
    return sum(map(measure, [process.pid, *descendants(process.pid)]))


def test_memory_and_descriptors_stay_flat_over_5000_checkpoints(root, run, log):
    memory, files = {}, {}
    with daemon(log, root, "--keep-last", 2) as process:
        for step in range(1, 5001):
            run.save(step, val_loss=1 / step)
            if step % 10 == 0:
                run.wait_for_steps(step - 1, step)
            if step % 1000 == 0:
                time.sleep(2)
                memory[step], files[step] = resident_bytes(process.pid), descriptors(process.pid)
                print(f"{step}: {memory[step] / 1e6:.1f} MB, {files[step]} descriptors,", end=" ")
                print(
                    f"{with_workers(resident_bytes, process) / 1e6:.1f} MB with workers,", end=" "
                )
                print(f"{cpu_seconds(process.pid):.0f} s of CPU")
    assert memory[5000] < memory[1000] * 1.15
    assert files[5000] <= files[1000] + 4


def test_idle_on_10000_checkpoints_is_small_cheap_and_silent(root, log):
    for number in range(100):
        run = Run(root / f"run-{number}")
        for step in range(1, 101):
            run.save(step)
    ckptd("watch", root, "--once", "--keep-copies", 0)
    with daemon(log, root, "--keep-copies", 0) as process:
        time.sleep(60)
        said, used = log.read_text(), with_workers(cpu_seconds, process)
        time.sleep(seconds := 120)
        share = (with_workers(cpu_seconds, process) - used) / seconds
        memory = with_workers(resident_bytes, process)
        assert log.read_text() == said
    print(f"idle: {memory / 1e6:.1f} MB, {share:.2%} of a core")
    assert memory < 100e6
    # On a network mount, each stat of each poll is also a call through FUSE.
    assert share < (0.03 if "NETWORK_MOUNT" in os.environ else 0.01)
