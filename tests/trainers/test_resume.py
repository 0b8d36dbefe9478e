import time

import pytest
import torch

from tests.running import ckptd, daemon, wait_for
from tests.trainers.trainers import DdpGan, SoftIntroVae, StateManager, TtsGan, WaveUNet


def files_in(directory):
    files = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return {path for path in files if path.parts[0] != ".ckptd"}


def train_resume_and_train(kind, directory, after_training):
    """The trainer's tensors when it has just resumed, and two epochs later."""
    first = kind(directory, seed=1)
    for _ in range(6):
        first.train(1)
        time.sleep(0.02)  # ctime moves in ticks, and one trainer resumes by it.
    after_training(first)
    resumed, continued = kind(directory, seed=2), kind(directory, seed=3)
    resumed.resume()
    continued.resume()
    continued.train(2)
    after_training(continued)
    assert (resumed.epoch, continued.epoch) == (6, 8)
    return resumed.tensors(), continued


@pytest.mark.parametrize("kind", [WaveUNet, SoftIntroVae, TtsGan, StateManager, DdpGan])
def test_a_pruned_trainer_resumes_as_if_ckptd_were_not_there(tmp_path, kind):
    alone, watched = tmp_path / "alone" / "saves", tmp_path / "watched" / "saves"
    watched.mkdir(parents=True)
    pruned = set()

    def wait_until_pruned(trainer):
        old = set(range(1, trainer.epoch - 1)) - set(kind.kept_as_best)
        pruned.update(path.relative_to(watched) for epoch in old for path in trainer.files(epoch))
        wait_for(lambda: not any((watched / path).exists() for path in pruned))

    expected, reference = train_resume_and_train(kind, alone, lambda trainer: None)
    with daemon(tmp_path / "log", watched, "--keep-last", 2):
        resumed, trainer = train_resume_and_train(kind, watched, wait_until_pruned)

    torch.testing.assert_close(resumed, expected, rtol=0, atol=0)
    torch.testing.assert_close(trainer.tensors(), reference.tensors(), rtol=0, atol=0)
    assert files_in(watched) == files_in(alone) - pruned
    main = trainer.nets[-1 if kind is DdpGan else 0].state_dict()
    served = torch.load(ckptd("latest", watched).stdout.strip())["model"]
    torch.testing.assert_close(dict(served), dict(main), rtol=0, atol=0)
