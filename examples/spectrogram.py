"""Text to spectrogram: a model built from the saved config, a mean over frames, and a figure.

The figure needs matplotlib.
"""

import torch
from matplotlib.figure import Figure
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

SYMBOLS, BANDS = 12, 20


class Speaker(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embedding = nn.Embedding(SYMBOLS, width)
        self.recurrence = nn.GRU(width, width, batch_first=True)
        self.projection = nn.Linear(width, BANDS)

    def forward(self, text):
        return self.projection(self.recurrence(self.embedding(text))[0])


def utterance(length):
    text = torch.randint(1, SYMBOLS, (length,))
    return text, torch.exp(-((torch.arange(BANDS) - 1.5 * text[:, None]) ** 2) / 4)


def collate(utterances):
    texts, mels = zip(*utterances, strict=True)
    return pad_sequence(texts, batch_first=True), pad_sequence(mels, batch_first=True)


def make_model(checkpoint):
    return Speaker(checkpoint["config"]["width"])


def make_data():
    return DataLoader([utterance(n) for n in range(30, 8, -1)], batch_size=8, collate_fn=collate)


def loss(model, batch):
    text, mel = batch
    spoken = text > 0
    return {"val_loss": (model(text) - mel)[spoken].square().mean(), "weight": spoken.sum()}


def samples(model, batch):
    text, mel = batch
    figure = Figure(figsize=(5, 3), layout="constrained")
    rows = {"target": mel[0], "predicted": model(text)[0]}
    for axes, (title, frames) in zip(figure.subplots(2), rows.items(), strict=True):
        axes.imshow(frames.T.cpu(), origin="lower", aspect="auto")
        axes.set_title(title)
    return {"spectrogram": figure}
