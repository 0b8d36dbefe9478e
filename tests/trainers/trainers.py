"""Five small trainers, each with the layout and the resume rule of a real one."""

import os
import re

import torch
from torch import nn


class Wrapped(nn.Module):
    """Names its keys as DataParallel and DistributedDataParallel do."""

    def __init__(self, module):
        super().__init__()
        self.module = module


def unwrapped(state):
    return {key.removeprefix("module."): value for key, value in state.items()}


def highest(paths):
    return max(paths, key=lambda path: [int(number) for number in re.findall(r"\d+", path.name)])


class Trainer:
    """Subclasses add `files(epoch)`, `save()` and `resume()`."""

    networks = ("model",)
    kept_as_best = ()

    def __init__(self, directory, seed):
        torch.manual_seed(seed)
        self.directory, self.epoch = directory, 0
        self.nets = [
            nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 4))
            for _ in self.networks
        ]
        self.optimizers = [torch.optim.Adam(net.parameters(), lr=0.01) for net in self.nets]
        self.files(0)[0].parent.mkdir(parents=True, exist_ok=True)

    def train(self, epochs):
        for _ in range(epochs):
            self.epoch += 1
            data = torch.Generator().manual_seed(self.epoch)
            for batch in torch.randn(5, 16, 4, generator=data):
                for net, optimizer in zip(self.nets, self.optimizers, strict=True):
                    optimizer.zero_grad()
                    (net(batch) - batch.flip(1)).square().mean().backward()
                    optimizer.step()
            self.save()

    def tensors(self):
        optimizers = [optimizer.state_dict()["state"] for optimizer in self.optimizers]
        return [*(net.state_dict() for net in self.nets), *optimizers]

    def states(self, *keys):
        """The networks' state dicts and then the optimizers', under these keys."""
        parts = (*self.nets, *self.optimizers)
        return {key: part.state_dict() for key, part in zip(keys, parts, strict=False)}

    def load(self, *states):
        for part, state in zip((*self.nets, *self.optimizers), states, strict=False):
            part.load_state_dict(state)


class WaveUNet(Trainer):
    """No extension; the best save is named inside later ones, relative to another directory."""

    kept_as_best = (2,)

    def files(self, epoch):
        return [self.directory / f"checkpoint_{epoch * 500}"]

    def save(self):
        best = min(self.epoch, *self.kept_as_best)
        progress = {"step": self.epoch * 500, "epochs": self.epoch, "best_loss": 1 / best}
        progress["worse_epochs"] = self.epoch - best
        progress["best_checkpoint"] = f"{self.directory.name}/{self.files(best)[0].name}"
        states = self.states("model_state_dict", "optimizer_state_dict")
        torch.save({**states, "state": progress}, *self.files(self.epoch))

    def resume(self):
        saved = torch.load(highest(self.directory.iterdir()))
        torch.load(self.directory.parent / saved["state"]["best_checkpoint"])  # For its final test.
        self.load(saved["model_state_dict"], saved["optimizer_state_dict"])
        self.epoch = saved["state"]["epochs"]


class SoftIntroVae(Trainer):
    """Weights only, under a name full of other numbers."""

    def files(self, epoch):
        return [self.directory / f"cifar10_betas_1.0_256_model_epoch_{epoch}_iter_{epoch * 5}.pth"]

    def save(self):
        torch.save({"epoch": self.epoch, **self.states("model")}, *self.files(self.epoch))

    def resume(self):
        saved = torch.load(highest(self.directory.iterdir()))
        self.load(saved["model"])
        self.epoch = saved["epoch"]


class TtsGan(Trainer):
    """Two networks in a file, saved under a number and again over states.pth."""

    networks = ("model", "model_d")
    keys = (*networks, "optim", "optim_d")

    def files(self, epoch):
        return [self.directory / f"states_{epoch * 1000}.pth"]

    def save(self):
        position = {"epoch": self.epoch, "iter": self.epoch * 1000}
        for path in (*self.files(self.epoch), self.directory / "states.pth"):
            torch.save({**self.states(*self.keys), **position, "config": {"n_mels": 80}}, path)

    def resume(self):
        saved = torch.load(self.directory / "states.pth")
        self.load(*(saved[key] for key in self.keys))
        self.epoch = saved["epoch"]


class StateManager(Trainer):
    """A file for the weights and one for the optimizer; resumes from the newest ctime."""

    def files(self, epoch):
        run = self.directory / "net-13-05-59-03-01-2024"
        return [run / f"weights_{epoch}.pth", run / f"optim_{epoch}"]

    def save(self):
        for path, state in self.states(*self.files(self.epoch)).items():
            torch.save(state, path)
        if self.epoch == 1:
            path.with_name("setup").write_text("{'name': 'net', 'lr': 0.01}\nCommit: 1a2b3c4\n")

    def resume(self):
        newest = max(self.files(0)[0].parent.glob("*pth"), key=os.path.getctime)
        self.epoch = int(newest.stem.removeprefix("weights_"))
        self.load(*map(torch.load, self.files(self.epoch)))


class DdpGan(Trainer):
    """Wrapped networks, the discriminator first, beside a folder of pictures for each epoch."""

    networks = ("disc_state_dict", "gen_state_dict")

    def files(self, epoch):
        return [self.directory / f"checkpoint_epoch{epoch:05d}.pth"]

    def save(self):
        saved = self.states(*self.networks, "opt_d_state", "opt_g_state")
        for key, net in zip(self.networks, self.nets, strict=True):
            saved[key] = Wrapped(net).state_dict()
        torch.save({**saved, "global_epoch": self.epoch}, *self.files(self.epoch))
        (pictures := self.directory / f"samples_epoch{self.epoch:05d}").mkdir()
        (pictures / "train_0_real.jpg").write_bytes(b"\xff\xd8\xff\xd9")

    def resume(self):
        saved = torch.load(highest(self.directory.glob("*.pth")))
        weights = (unwrapped(saved[key]) for key in self.networks)
        self.load(*weights, saved["opt_d_state"], saved["opt_g_state"])
        self.epoch = saved["global_epoch"]
