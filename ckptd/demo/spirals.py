"""The demo's task: telling three noisy spiral arms apart."""

import math

import torch
from torch import Tensor, nn

ARMS = 3


def network(width: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, ARMS)
    )


def points(count: int, seed: int) -> tuple[Tensor, Tensor]:
    generator = torch.Generator().manual_seed(seed)
    arm = torch.arange(count) % ARMS
    radius = 0.1 + 0.9 * torch.rand(count, generator=generator)
    noise = 0.5 * torch.randn(count, generator=generator)
    angle = 2 * math.pi * arm / ARMS + 6 * radius + noise
    return torch.stack([radius * angle.cos(), radius * angle.sin()], dim=1), arm
