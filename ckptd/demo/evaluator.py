"""The demo's --eval file: a loss on held-out points, and a picture of the decision regions."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ckptd.demo import spirals

Batch = tuple[Tensor, Tensor]
PIXELS = 96


def make_model(checkpoint: dict[str, Any]) -> nn.Module:
    return spirals.network(checkpoint["config"]["width"])


def make_data() -> list[Batch]:
    inputs, arms = spirals.points(1000, seed=2)
    return list(zip(torch.split(inputs, 256), torch.split(arms, 256), strict=True))


def loss(model: nn.Module, batch: Batch) -> Tensor:
    inputs, arms = batch
    return cross_entropy(model(inputs), arms)


def samples(model: nn.Module, batch: Batch) -> dict[str, Tensor]:
    axis = torch.linspace(-1, 1, PIXELS, device=batch[0].device)
    belief = model(torch.cartesian_prod(axis, axis)).softmax(dim=1)
    return {"regions": belief.T.reshape(spirals.ARMS, PIXELS, PIXELS)}
