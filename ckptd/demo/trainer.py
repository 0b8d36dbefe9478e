"""The demo's training job. It knows nothing of the daemon: it only calls torch.save.

It has too little data and so overfits, which makes its best checkpoint differ from its latest.
"""

import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from torch.nn.functional import cross_entropy

from ckptd.demo import spirals

WIDTH = 96
LEARNING_RATE = 0.004
EPOCHS = 12
STEPS_PER_EPOCH = 40
CUT_OFF_EPOCH = 6
PAUSE_SECONDS = 0.5  # So that a person can follow the log.


@contextmanager
def nearly_full_disk() -> Iterator[None]:
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def save(state: dict[str, object], path: Path, cut_off: bool) -> None:
    try:
        with nearly_full_disk() if cut_off else nullcontext():
            torch.save(state, path)
    except (OSError, RuntimeError):
        print(f"the save of {path.name} was cut off midway; training goes on", flush=True)
    else:
        print(f"saved {path.name}", flush=True)


def train(run: Path) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = spirals.network(WIDTH)
    optimizer = torch.optim.Adam(model.parameters(), lr=LEARNING_RATE)
    inputs, arms = spirals.points(150, seed=1)
    run.mkdir(parents=True)
    for epoch in range(1, EPOCHS + 1):
        for _ in range(STEPS_PER_EPOCH):
            optimizer.zero_grad()
            loss = cross_entropy(model(inputs), arms)
            torch.autograd.backward(loss)
            optimizer.step()
        state: dict[str, object] = {
            "model": model.state_dict(),
            "optimizer": optimizer.state_dict(),
            "epoch": epoch,
            "train_loss": loss.item(),
            "config": {"width": WIDTH, "lr": LEARNING_RATE},
        }
        save(state, run / f"epoch_{epoch}.pth", cut_off=epoch == CUT_OFF_EPOCH)
        time.sleep(PAUSE_SECONDS)


if __name__ == "__main__":
    train(Path(sys.argv[1]))
