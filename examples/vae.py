"""A VAE: reconstruction and KL beside their total, and a grid of reconstructions."""

import torch
from torch import nn
from torch.nn import functional

SIDE = 16


class VAE(nn.Module):
    def __init__(self, latent=4):
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Flatten(), nn.Linear(SIDE**2, 64), nn.ReLU(), nn.Linear(64, 2 * latent)
        )
        self.decoder = nn.Sequential(
            nn.Linear(latent, 64),
            nn.ReLU(),
            nn.Linear(64, SIDE**2),
            nn.Unflatten(1, (1, SIDE, SIDE)),
        )

    def forward(self, images):
        mean, log_variance = self.encoder(images).chunk(2, dim=1)
        # Every checkpoint is seeded alike, so this noise does not blur the curve.
        code = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        return self.decoder(code), mean, log_variance


def discs(count):
    pixels = torch.cartesian_prod(torch.arange(SIDE), torch.arange(SIDE)).float()
    centres = 3 + torch.rand(count, 2) * (SIDE - 7)
    return (torch.cdist(centres, pixels) < 3).float().view(count, 1, SIDE, SIDE)


def make_model(checkpoint):
    return VAE()


def make_data():
    return discs(100).split(32)


def loss(model, images):
    logits, mean, log_variance = model(images)
    pixelwise = functional.binary_cross_entropy_with_logits(logits, images, reduction="sum")
    reconstruction = pixelwise / len(images)
    kl = (mean**2 + log_variance.exp() - 1 - log_variance).sum(dim=1).mean() / 2
    return {"val_loss": reconstruction + kl, "reconstruction": reconstruction, "kl": kl}


def samples(model, images):
    return {"real": images[:16], "reconstructed": model(images[:16])[0].sigmoid()}
