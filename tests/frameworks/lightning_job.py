"""A Lightning training script with its own rotation off."""

import argparse
import io
import os
import signal

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch.utils.data import DataLoader


class Regression(lightning.LightningModule):
    def __init__(self, width=16):
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Sequential(
            torch.nn.Linear(4, width), torch.nn.Tanh(), torch.nn.Linear(width, 1)
        )

    def training_step(self, batch, _):
        return (self.net(batch) - batch.sum(1, keepdim=True)).square().mean()

    def validation_step(self, batch, index):
        self.log("val_loss", self.training_step(batch, index))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


class Preempted(TorchCheckpointIO):
    """Is killed halfway through writing one epoch's checkpoint."""

    def __init__(self, epoch):
        super().__init__()
        self.epoch = epoch

    def save_checkpoint(self, checkpoint, path, storage_options=None):
        if checkpoint["epoch"] == self.epoch:
            torch.save(checkpoint, whole := io.BytesIO())
            with open(path, "wb") as file:
                file.write(whole.getvalue()[: whole.tell() // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        super().save_checkpoint(checkpoint, path, storage_options)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("output")
    parser.add_argument("--resume")
    parser.add_argument("--die-at", type=int)
    args = parser.parse_args()
    lightning.seed_everything(0)
    data = DataLoader(torch.randn(64, 4), batch_size=16)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=12,
        logger=False,
        enable_progress_bar=False,
        callbacks=[ModelCheckpoint(args.output, monitor="val_loss", save_top_k=-1, save_last=True)],
        plugins=[Preempted(args.die_at)],
    )
    trainer.fit(Regression(), data, data, ckpt_path=args.resume)


if __name__ == "__main__":
    main()
