"""Queries, the daemon's latency, and how passes scale with the size of the tree."""

import io
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager

import torch

import ckptd
from benchmarks.harness import CKPTD, Row, Usage, call, fastest, process
from ckptd.conversion import jobs
from ckptd.findings import Request


def checkpoint(step, width=8):
    layers = {f"layers.{index}.weight": torch.rand(width, width) for index in range(4)}
    buffer = io.BytesIO()
    torch.save({"model": layers, "step": step, "val_loss": 1 / step}, buffer)
    return buffer.getvalue()


def tree(root, runs, each):
    contents = [checkpoint(step) for step in range(1, each + 1)]
    for run in range(runs):
        (root / f"run-{run}").mkdir(parents=True)
        for step, content in enumerate(contents, 1):
            (root / f"run-{run}" / f"step_{step}.pt").write_bytes(content)
    return root


def watched(root):
    process(CKPTD, "watch", root, "--once")
    return root


@contextmanager
def daemon(root, *options):
    """Yields a function that waits for a log line."""
    command = [CKPTD, "watch", root, *map(str, options)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as running:

        def until(text):
            next(line for line in running.stderr if text in line)

        try:
            until("watching")
            yield until
        finally:
            running.terminate()


def latest(scratch):
    few, many = (watched(tree(scratch / str(runs), runs, 10)) for runs in (10, 100))
    ours, more, peer, python = fastest(
        lambda: process(CKPTD, "latest", few),
        lambda: process(CKPTD, "latest", many),
        lambda: process(sys.executable, "-c", "import torch"),
        lambda: process(sys.executable, "-c", "pass"),
        rounds=7,
    )
    yield Row(
        "`latest`, 10 runs of 10",
        ours.seconds,
        peer=peer.seconds,
        limit=python.seconds,
        memory=ours.memory,
        target="15x `import torch`",
        met=peer.seconds >= 15 * ours.seconds,
        note="the limit is Python's start",
    )
    yield Row(
        "`latest`, 100 runs of 10",
        more.seconds,
        limit=ours.seconds,
        target="at most 1.5x 10 runs",
        met=more.seconds <= 1.5 * ours.seconds,
    )
    (inside,) = fastest(lambda: call(lambda: ckptd.latest(few)), rounds=7)
    yield Row("`ckptd.latest`, 10 runs of 10", inside.seconds)
    (listed,) = fastest(lambda: process(CKPTD, "list", many))
    yield Row("`list`, 100 runs of 10", listed.seconds, memory=listed.memory)


def published(until, path, content):
    """From closing the file until the daemon says that it is good, which follows its copy."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    start = time.perf_counter()
    until(f"{path.name} is good")
    seconds = time.perf_counter() - start
    time.sleep(0.3)
    return seconds


def latency(scratch):
    for name, width, rounds in (("1 MB", 256, 15), ("400 MB", 5000, 5)):
        root = tree(scratch / name, 1, 0)
        content, delays, conversions = checkpoint(1, width), [], []
        with daemon(root, "--keep-last", 2) as until:
            for step in range(rounds + 1):
                path = root / "run-0" / f"step_{step}.pt"
                delays.append(published(until, path, content))
                request = Request(files={path.name: str(path)}, destination=str(scratch / "out"))
                conversions.append(call(lambda request=request: jobs.check(request)).seconds)
                (scratch / "out").unlink()
        ours, limit = statistics.median(delays[1:]), statistics.median(conversions[1:])
        yield Row(
            f"closed until published, {name}",
            ours,
            limit=limit,
            target="conversion + 100 ms",
            met=ours <= limit + 0.1,
            note="medians; the limit is the conversion in a warm process",
        )
        shutil.rmtree(root)


def first_pass(scratch):
    for shape, sizes in (
        ("one run", ((1, 1000), (1, 10_000))),
        ("100 runs", ((100, 10), (100, 100))),
    ):
        roots = [tree(scratch / f"{runs}x{each}", runs, each) for runs, each in sizes]
        small, large = (process(CKPTD, "watch", r, "--once", "--keep-last", 3) for r in roots)
        yield Row(
            f"first pass and prune, 10,000 checkpoints in {shape}",
            large.seconds,
            limit=small.seconds,
            memory=large.memory,
            target="at most 12x 1,000",
            met=large.seconds <= 12 * small.seconds,
        )


def one_more(scratch):
    one, hundred = (watched(tree(scratch / str(runs), runs, 10)) for runs in (1, 100))
    steps = itertools.count(11)

    def next_path(root):
        return root / "run-0" / f"step_{next(steps)}.pt"

    def once(root):
        next_path(root).write_bytes(checkpoint(1))
        return process(CKPTD, "watch", root, "--once")

    def live(root):
        with daemon(root) as until:
            delays = [published(until, next_path(root), checkpoint(1)) for _ in range(12)]
        return Usage(statistics.median(delays[3:]))

    for interface, measure, rounds in (("`watch --once`", once, 5), ("daemon", live, 1)):
        small, large = fastest(
            *(lambda r=r, m=measure: m(r) for r in (one, hundred)), rounds=rounds
        )
        yield Row(
            f"one more checkpoint in 100 runs, {interface}",
            large.seconds,
            limit=small.seconds,
            target="at most 2x one run",
            met=large.seconds <= 2 * small.seconds,
        )


BENCHMARKS = {"latest": latest, "latency": latency, "first-pass": first_pass, "one-more": one_more}
