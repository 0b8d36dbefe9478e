"""The global random generators of Python, NumPy and torch, as one."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch

Restore = list[Callable[[], object]]


def seed(value: int) -> None:
    random.seed(value)
    torch.manual_seed(value)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(value)


def _capture() -> Restore:
    restore: Restore = [
        partial(random.setstate, random.getstate()),
        partial(torch.set_rng_state, torch.get_rng_state()),
    ]
    if numpy := sys.modules.get("numpy"):
        restore.append(partial(numpy.random.set_state, numpy.random.get_state()))
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        restore.append(partial(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
    return restore


def _apply(restore: Restore) -> None:
    for step in restore:
        step()


class Stream:
    """A sequence of random numbers that neither sees nor disturbs what is drawn outside it."""

    def __init__(self, value: int) -> None:
        self._resume: Restore = [partial(seed, value)]

    @contextmanager
    def active(self) -> Iterator[None]:
        outside = _capture()
        _apply(self._resume)
        try:
            yield
        finally:
            self._resume = _capture()
            _apply(outside)
