"""A GAN: two networks, samples from fixed noise, and no loss."""

import torch
from torch import nn

NOISE = 16


def generator():
    return nn.Sequential(
        nn.Unflatten(1, (NOISE, 1, 1)),
        nn.ConvTranspose2d(NOISE, 8, 8),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.ConvTranspose2d(8, 3, 4, stride=2, padding=1),
        nn.Tanh(),
    )


def discriminator():
    return nn.Sequential(
        nn.Conv2d(3, 8, 4, stride=4), nn.LeakyReLU(), nn.Flatten(), nn.Linear(128, 1)
    )


def make_model(checkpoint):
    """The keys are the trainer's own, as `ckptd inspect` shows them."""
    return {"gen_state_dict": generator(), "disc_state_dict": discriminator()}


def make_data():
    return [torch.randn(16, NOISE)]


def samples(networks, noise):
    fakes = networks["gen_state_dict"](noise)
    realism = networks["disc_state_dict"](fakes).flatten()
    return {"fakes": fakes, "most_real": fakes[realism.argmax()]}
