"""Each example, through the real command, on a checkpoint in its kind of trainer's layout."""

import runpy
from pathlib import Path

import pytest
import torch
from PIL import Image

from tests.running import ckptd_json

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name):
    torch.manual_seed(0)
    return runpy.run_path(EXAMPLES / f"{name}.py")


def trained(functions, model):
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(5):
        for batch in functions["make_data"]():
            optimizer.zero_grad()
            functions["loss"](model, batch)["val_loss"].backward()
            optimizer.step()
    return model.state_dict(), optimizer.state_dict()


def first_loss(functions, model):
    return functions["loss"](model, next(iter(functions["make_data"]())))["val_loss"].item()


def evaluated(name, content, path):
    torch.save(content, path)
    images = path.parent / "images"
    result = ckptd_json("evaluate", path, "--eval", EXAMPLES / f"{name}.py", "--images", images)
    return result["metrics"], {file.stem: Image.open(file).size for file in images.iterdir()}


def test_source_separation(tmp_path):
    functions = example("source_separation")
    model = functions["make_model"](None)
    untrained = first_loss(functions, model)
    weights, optimizer = trained(functions, model)
    content = {
        "model_state_dict": weights,
        "optimizer_state_dict": optimizer,
        "state": {"step": 15},
    }
    losses, _ = evaluated("source_separation", content, tmp_path / "checkpoint_15")
    instruments = [losses[name] for name in ("bass", "vocals", "cymbals")]
    assert untrained > losses["val_loss"] == pytest.approx(sum(instruments) / 3)


def test_vae(tmp_path):
    functions = example("vae")
    model = functions["make_model"](None)
    untrained = first_loss(functions, model)
    content = {"epoch": 5, "model": trained(functions, model)[0]}
    losses, images = evaluated("vae", content, tmp_path / "model_epoch_5_iter_20.pth")
    assert untrained > losses["val_loss"] == pytest.approx(losses["reconstruction"] + losses["kl"])
    assert images == {"real": (70, 70), "reconstructed": (70, 70)}


def test_spectrogram(tmp_path):
    functions, config = example("spectrogram"), {"width": 10}
    model = functions["make_model"]({"config": config})
    untrained = first_loss(functions, model)
    weights, optimizer = trained(functions, model)
    content = {"model": weights, "optim": optimizer, "epoch": 5, "iter": 15, "config": config}
    losses, images = evaluated("spectrogram", content, tmp_path / "states_15.pth")
    assert list(losses) == ["val_loss"]
    assert losses["val_loss"] < untrained
    assert images == {"spectrogram": (500, 300)}


def test_gan(tmp_path):
    networks = example("gan")["make_model"](None)
    content = {key: torch.nn.DataParallel(net).state_dict() for key, net in networks.items()}
    losses, images = evaluated("gan", content, tmp_path / "checkpoint_epoch00001.pth")
    assert (losses, images) == ({}, {"fakes": (70, 70), "most_real": (16, 16)})
