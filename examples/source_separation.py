"""Source separation: one loss per instrument beside their mean, on nested batches."""

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

PITCH_OF = {"bass": 0.02, "vocals": 0.2, "cymbals": 0.45}


class Separator(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters = nn.ModuleDict({name: nn.Conv1d(1, 1, 31, padding=15) for name in PITCH_OF})

    def forward(self, mixture):
        return {name: band(mixture) for name, band in self.filters.items()}


def song():
    time = torch.arange(256.0)[None]
    stems = {
        name: torch.sin(2 * torch.pi * (pitch * time + torch.rand(1)))
        for name, pitch in PITCH_OF.items()
    }
    return sum(stems.values()), stems


def make_model(checkpoint):
    return Separator()


def make_data():
    return DataLoader([song() for _ in range(20)], batch_size=8)


def loss(model, batch):
    mixture, stems = batch
    estimates = model(mixture)
    losses = {name: functional.l1_loss(estimates[name], stem) for name, stem in stems.items()}
    return {"val_loss": sum(losses.values()) / len(losses), **losses}
