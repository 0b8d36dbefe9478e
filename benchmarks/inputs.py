"""Checkpoints to time: a network with its Adam state, in the sizes that trainers write."""

from pathlib import Path

import torch
from safetensors.torch import save_file

MEGABYTE = 1_000_000


def weights(nbytes: int, count: int, dtype=torch.float32, seed: int = 0) -> dict:
    """Tensors of random values. They repeat one block, which is much quicker to make."""
    length = nbytes // count // dtype.itemsize
    generator = torch.Generator().manual_seed(seed)
    block = (torch.randn(min(length, 1 << 20), generator=generator) * 0.02).to(dtype)
    repeats = -(-length // len(block))
    return {
        f"blocks.{index // 8}.layer{index % 8}.weight": block.repeat(repeats)[:length].clone()
        for index in range(count)
    }


def adam_checkpoint(nbytes: int, count: int, dtype=torch.float32) -> dict:
    """`count` parameters, each with two moments and a step: four tensors apiece."""
    model = weights(nbytes // 3, count, dtype)
    state = {
        index: {"step": torch.tensor(100.0), "exp_avg": each.clone(), "exp_avg_sq": each.abs()}
        for index, each in enumerate(model.values())
    }
    groups = [{"lr": 1e-3, "betas": (0.9, 0.999), "params": list(state)}]
    return {"model": model, "optimizer": {"state": state, "param_groups": groups}, "step": 100}


def write(content: dict, path: Path, form: str = "zip") -> Path:
    if form == "safetensors":
        save_file(content, path)
    else:
        torch.save(content, path, _use_new_zipfile_serialization=form == "zip")
    return path
