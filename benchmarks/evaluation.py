"""Evaluation by a live daemon, from the moment that checkpoints appear until the last is scored.

The daemon's times include finding, checking and copying each checkpoint, and storing its score.
"""

import runpy
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import ckptd
from benchmarks.harness import Daemon, Row, Usage, call, daemon, fastest, process, scaled

BACKLOG = scaled(24)

# Decodes photographs for a small classifier.
DATA_BOUND = """
from pathlib import Path
import numpy as np, torch
from PIL import Image
from torch import nn

class Photos(torch.utils.data.Dataset):
    files = sorted(Path(__file__).with_name("photos").glob("*.jpg"))
    def __len__(self):
        return len(self.files)
    def __getitem__(self, index):
        pixels = np.array(Image.open(self.files[index]).resize((32, 32)))
        return torch.from_numpy(pixels) / 255, index % 10

def make_model(checkpoint):
    return nn.Sequential(nn.Flatten(), nn.Linear(3072, 64), nn.ReLU(), nn.Linear(64, 10))
def make_data(run=None):
    return torch.utils.data.DataLoader(Photos(), batch_size=48)
def loss(model, batch):
    return nn.functional.cross_entropy(model(batch[0]), batch[1])
"""

# Runs a convolutional network on tensors that are already in memory.
CONVOLUTION_BOUND = """
import torch
from torch import nn

IMAGES = torch.rand({images}, 3, 64, 64, generator=torch.Generator().manual_seed(0))

def make_model(checkpoint):
    blocks = [(nn.Conv2d(n, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()) for n in (3, 32, 32)]
    return nn.Sequential(*sum(blocks, ()), nn.Conv2d(32, 3, 1))
def make_data(run=None):
    return IMAGES.split(48)
def loss(model, batch):
    return nn.functional.mse_loss(model(batch), batch)
"""

# Multiplies matrices, and has no large activations whose memory the worker could reuse.
MATMUL_BOUND = """
import torch
from torch import nn

ROWS = torch.rand(4000, 512, generator=torch.Generator().manual_seed(0))

def make_model(checkpoint):
    return nn.Sequential(*[nn.Linear(512, 512), nn.ReLU()] * 24)
def make_data(run=None):
    return ROWS.split(48)
def loss(model, batch):
    return nn.functional.mse_loss(model(batch), batch)
"""

BY_HAND = """
def score(path):
    model = make_model(None)
    model.load_state_dict(torch.load(path)["model"])
    model.eval()
    total = count = 0
    with torch.no_grad():
        for batch in make_data():
            size = len(batch[0] if isinstance(batch, list) else batch)
            total, count = total + loss(model, batch).item() * size, count + size
    return total / count

if __name__ == "__main__":
    import sys
    print(score(sys.argv[1]))
"""


_functions_in = cache(runpy.run_path)


def _write_evaluator(scratch: Path, source: str) -> Path:
    file = scratch / "evaluator.py"
    file.write_text(source + BY_HAND)
    return file


def _score_by_hand(file: Path, run: Path) -> dict[str, float]:
    return {str(path): _functions_in(str(file))["score"](path) for path in run.iterdir()}


def _save(file: Path, run: Path, step: int) -> Path:
    run.mkdir(parents=True, exist_ok=True)
    path, model = run / f"step_{step}.pt", _functions_in(str(file))["make_model"](None)
    torch.save({"model": model.state_dict(), "step": step}, path)
    return path


def _deliver(running: Daemon, source: Path, destination: Path, scores: int) -> Usage:
    """Move something into the tree and wait for that many scores."""
    return call(lambda: (source.rename(destination), running.until(" evaluated", scores)))


def _backlog(scratch: Path, source: str, devices: Sequence[str] = ("cpu",)) -> list[Usage]:
    """A daemon for each list of devices, then the loop.

    All have torch imported and the evaluator loaded. As `make_data` declares `run`, each round's
    data is loaded anew, whatever the last one cached. The loop has a process of its own, as a
    user's script does. In this one, memory that earlier benchmarks freed would spare it the page
    faults that take two thirds of its time for convolutions.
    """
    file = _write_evaluator(scratch, source)
    names, runs, by_hand = map(str, count()), [], {}

    def ours(root: Path, running: Daemon) -> Usage:
        staged = scratch / next(names)
        torch.manual_seed(int(staged.name))
        for step in range(BACKLOG):
            _save(file, staged, 100 * (step + 1))
        runs.append(root / staged.name)
        return _deliver(running, staged, runs[-1], BACKLOG)

    def loop() -> Usage:
        return call(lambda: by_hand.update(script.submit(_score_by_hand, file, runs[-1]).result()))

    with ProcessPoolExecutor(1, get_context("spawn")) as script, ExitStack() as stack:
        contenders = []
        for each in devices:
            (root := scratch / each).mkdir()
            running = stack.enter_context(daemon(root, "--eval", file, "--eval-device", each))
            contenders.append(partial(ours, root, running))
        usages = fastest(*contenders, loop)
    scored = {str(c.files[0]): c.metrics["val_loss"] for c in ckptd.checkpoints(root)}
    np.testing.assert_allclose([scored[path] for path in by_hand], list(by_hand.values()), 1e-5)
    return usages


def _row(work: str, ours: Usage, peer: Usage, factor: int, note: str = "a warm loop") -> Row:
    target = f"{factor}x" if factor > 1 else "no slower"
    met = peer.seconds >= factor * ours.seconds
    return Row(work, ours.seconds, peer.seconds, target=target, met=met, note=f"peer: {note}")


def data_bound(scratch: Path) -> Iterator[Row]:
    (scratch / "photos").mkdir()
    chance = np.random.default_rng(0)
    for index in range(250):
        coarse = Image.fromarray(chance.integers(0, 256, (47, 63, 3), dtype=np.uint8))
        coarse.resize((500, 375)).save(scratch / f"photos/{index}.jpg")
    ours, loop = _backlog(scratch, DATA_BOUND)
    yield _row(f"evaluate {BACKLOG}, 250 JPEGs each", ours, loop, 4)


def convolutions(scratch: Path) -> Iterator[Row]:
    ours, loop = _backlog(scratch, CONVOLUTION_BOUND.format(images=100))
    yield _row(f"evaluate {BACKLOG}, convolutions", ours, loop, 1)


def matrix_products(scratch: Path) -> Iterator[Row]:
    one, two, loop = _backlog(scratch, MATMUL_BOUND, ("cpu", "cpu,cpu"))
    for work, ours in (("matrix products", one), ("matrix products on `cpu,cpu`", two)):
        yield _row(f"evaluate {BACKLOG}, {work}", ours, loop, 1)


def new_checkpoint(scratch: Path) -> Iterator[Row]:
    file = _write_evaluator(scratch, CONVOLUTION_BOUND.format(images=8))
    run, steps = scratch / "runs/a", count(100, 100)
    run.mkdir(parents=True)
    with daemon(run.parent, "--eval", file) as running:

        def ours() -> Usage:
            path = _save(file, scratch / "staging", next(steps))
            return _deliver(running, path, run / path.name, 1)

        warm, fresh = fastest(ours, lambda: process(sys.executable, file, run / "step_100.pt"))
    yield _row("score a new small checkpoint", warm, fresh, 10, "a fresh script")


BENCHMARKS = {
    "data": data_bound,
    "convolutions": convolutions,
    "matmul": matrix_products,
    "new": new_checkpoint,
}
