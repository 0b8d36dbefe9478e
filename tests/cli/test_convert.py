import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file

from tests.formats.oracle import assert_same, checkpoint, flip_bit_of, network, saved
from tests.running import ckptd


def test_file_becomes_a_normalized_file_without_importing_torch(tmp_path):
    content = checkpoint(val_loss=0.5)
    source = saved(tmp_path / "model_epoch_3_iter_40.pth", content)
    command = [sys.executable, "-X", "importtime", "-m", "ckptd", "convert", source, "out.pth"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in imported
    assert not imported & {"torch", "ckptd.records", "ckptd.discovery.saves", "ckptd.api"}
    copy = torch.load(tmp_path / "out.pth")
    assert (copy["step"], copy["epoch"], copy["metrics"]) == (40, 3, {"val_loss": 0.5})
    assert_same(copy["model"], content["model"])


def test_run_directory_means_its_latest_good_save(tmp_path):
    for epoch in (1, 2, 3):
        content = checkpoint(epoch)
        saved(tmp_path / "run" / f"weights_{epoch}.pth", content["model"])
        saved(tmp_path / "run" / f"optim_{epoch}", content["optimizer"])
    os.truncate(tmp_path / "run" / "weights_3.pth", 100)
    ckptd("convert", tmp_path / "run", tmp_path / "out", "--layout", "original")
    assert sorted(os.listdir(tmp_path / "out")) == ["optim_2", "weights_2.pth"]
    ckptd("convert", tmp_path / "run", tmp_path / "out.safetensors")
    network().load_state_dict(found := load_file(tmp_path / "out.safetensors"))
    assert_same(found["0.weight"], checkpoint(2)["model"]["0.weight"])


def test_non_finite_file_converts_with_a_warning(tmp_path):
    source = saved(tmp_path / "a.pt", {"fc.weight": torch.tensor([torch.nan])})
    assert "non-finite: 1 NaN in fc.weight" in ckptd("convert", source, tmp_path / "out").stderr
    assert torch.load(tmp_path / "out")["model"]["fc.weight"].isnan()


def test_existing_destination_needs_force_and_a_failure_leaves_it(tmp_path):
    content, destination = checkpoint(), tmp_path / "out.pth"
    source = saved(tmp_path / "a.pt", content)
    destination.write_text("mine")
    assert "add --force" in ckptd("convert", source, destination, status=2).stderr
    flip_bit_of(source, content["model"]["0.weight"])
    error = ckptd("convert", source, destination, "--force", status=1).stderr
    assert error == f"ckptd: {source} is corrupt: checksum mismatch in model/0.weight\n"
    assert (destination.read_text(), len(os.listdir(tmp_path))) == ("mine", 2)
    ckptd("convert", saved(source, content), destination, "--force")
    assert torch.load(destination)["format"] == "ckptd/1"


@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_source_is_never_overwritten(tmp_path, link):
    source = destination = saved(tmp_path / "a.pt", checkpoint())
    before = source.read_bytes()
    if link:
        link(source, destination := tmp_path / "alias.pt")
    assert "is an input" in ckptd("convert", source, destination, "--force", status=2).stderr
    assert source.read_bytes() == before


def test_terminated_conversion_leaves_nothing_behind(tmp_path):
    source = saved(tmp_path / "a.pt", checkpoint())
    script = (
        "import os, signal; from ckptd.cli.main import main;"
        "os.fsync = lambda descriptor: signal.raise_signal(signal.SIGTERM); main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "convert", source, tmp_path / "out.pth"])
    assert (done.returncode, os.listdir(tmp_path)) == (143, ["a.pt"])


def test_file_that_is_no_checkpoint_gets_one_line(tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    (line,) = ckptd("convert", "notes.txt", "out.pth", cwd=tmp_path, status=1).stderr.splitlines()
    assert "notes.txt" in line
    assert os.listdir(tmp_path) == ["notes.txt"]


def test_a_destination_that_ends_in_a_slash_is_never_a_file(tmp_path):
    source = saved(tmp_path / "a.pt", checkpoint())
    assert "names a directory" in ckptd("convert", source, f"{tmp_path}/out/", status=2).stderr
    assert os.listdir(tmp_path) == ["a.pt"]


def test_pretrained_layout_has_weights_config_and_tokenizer_and_no_training_state(tmp_path):
    content, folder = checkpoint(), tmp_path / "checkpoint-5"
    saved(folder / "pytorch_model.bin", content["model"])
    saved(folder / "optimizer.pt", content["optimizer"])
    files = {"config.json": b"{}", "tokenizer.model": b"\0\1", "trainer_state.json": b"{}"}
    for name, data in files.items():
        (folder / name).write_bytes(data)
    ckptd("convert", folder, f"{tmp_path}/hub/", "--layout", "pretrained")
    written = sorted(os.listdir(tmp_path / "hub"))
    assert written == ["config.json", "model.safetensors", "tokenizer.model"]
    error = ckptd("convert", folder, folder, "--layout", "pretrained", "--force", status=2).stderr
    assert "is an input" in error
