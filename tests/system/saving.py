"""A run directory that is filled as a trainer fills it."""

import os
import re

import torch

from tests.running import wait_for


class Run:
    def __init__(self, directory):
        self.directory = directory
        directory.mkdir(parents=True, exist_ok=True)

    def path(self, step):
        return self.directory / f"step_{step}.pt"

    def save(self, step, size=256, value=None, **more):
        weight = torch.full((size // 4,), float(step) if value is None else value)
        torch.save({"model": {"body.weight": weight}, "step": step, **more}, self.path(step))
        return self.path(step)

    def steps(self):
        names = (re.fullmatch(r"step_(\d+)\.pt", name) for name in os.listdir(self.directory))
        return sorted(int(name[1]) for name in names if name)

    def wait_for_steps(self, *steps, seconds=60):
        try:
            wait_for(lambda: self.steps() == list(steps), seconds)
        except AssertionError:
            raise AssertionError(f"{self.steps()[-20:]} are there, not {steps}") from None
