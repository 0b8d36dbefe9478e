"""The global random generators of Python, NumPy and torch, as one."""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch


def seed(value: int) -> None:
    random.seed(value)
    torch.manual_seed(value)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(value)


def _restorers() -> list[Callable[[], object]]:
    """Each puts one generator back as it is now."""
    found: list[Callable[[], object]] = [
        partial(random.setstate, random.getstate()),
        partial(torch.set_rng_state, torch.get_rng_state()),
    ]
    if numpy := sys.modules.get("numpy"):
        found.append(partial(numpy.random.set_state, numpy.random.get_state()))
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        found.append(partial(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))
    return found


class Stream:
    """A sequence of random numbers that neither sees nor disturbs what is drawn outside it."""

    def __init__(self, value: int) -> None:
        self._other: list[Callable[[], object]] = [partial(seed, value)]

    @contextmanager
    def active(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        restorers, self._other = self._other, _restorers()
        for restore in restorers:
            restore()
