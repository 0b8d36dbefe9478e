"""Evaluator files and checkpoints whose right scores are known."""

from textwrap import dedent

import torch

# Scores a Linear(1, 1) without bias at the square of its weight.
SQUARE = """
import torch

def make_model(checkpoint):
    return torch.nn.Linear(1, 1, bias=False)

def make_data():
    return torch.ones(10, 1).split(4)

def loss(model, batch):
    return model(batch).square().mean()
"""


def write_evaluator(path, changes="", base=SQUARE):
    """Later definitions replace those of `base`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(base + dedent(changes))
    return path


def weights(value):
    return {"weight": torch.tensor([[float(value)]])}


def write_copy(path, model, **others):
    copy = {"model": model, "models": {"model": model}, "ema": None, "original": model}
    torch.save(copy | others, path)
    return path


def save_step(run, step, value):
    run.mkdir(parents=True, exist_ok=True)
    torch.save({"model": weights(value), "step": step}, run / f"step_{step}.pt")
