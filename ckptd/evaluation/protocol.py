"""The evaluator protocol, as a warm worker runs it on one checkpoint after another."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import torch

from ckptd.errors import EvaluatorError
from ckptd.evaluation import allocator, images, leaks, randomness, sizes, weights
from ckptd.evaluation.batches import BatchCache, Snapshot
from ckptd.evaluation.evaluator import Evaluator, Poisoned, Results
from ckptd.evaluation.scores import Means, description, is_number, number
from ckptd.evaluation.user_file import UserFile
from ckptd.normalize.metric_names import MAIN_LOSS

SEED = 0
DATA_SEED = 1  # With one seed, noise drawn in `loss` would equal noise drawn for the data.
PASSED: Results = {}, {}


class Session:
    """An imported evaluator and its data, for as long as the worker lives."""

    def __init__(self, evaluator: Evaluator) -> None:
        os.environ.setdefault("MPLBACKEND", "agg")
        self._best_by = evaluator.best_by
        self._device = _usable_device(evaluator.device)
        self._cache = BatchCache(evaluator.cache_bytes)
        self.gauge = leaks.Gauge(self._device, self._cache.nbytes)
        randomness.seed(SEED)
        self.file = UserFile(evaluator.name, evaluator.source)

    def evaluate(self, copy: str, run: Path) -> Results:
        with self.file.blamed("loading the checkpoint"):
            # Mapped, so that optimizer state is never read. A copy is never written in place.
            checkpoint = torch.load(copy, map_location="cpu", weights_only=True, mmap=True)
        randomness.seed(SEED)
        try:
            if self.file.defines("evaluate"):
                return self._evaluate_whole(checkpoint, run)
            return self._evaluate_in_parts(checkpoint, run)
        finally:
            images.close_figures()

    def _evaluate_whole(self, checkpoint: dict[str, Any], run: Path) -> Results:
        returned = self.file.call("evaluate", checkpoint, run=run, device=self._device)
        if returned is None:
            return PASSED
        named = {MAIN_LOSS: returned} if is_number(returned) else returned
        if not isinstance(named, Mapping) or not named:
            what = "an empty dict" if isinstance(named, Mapping) else description(named)
            raise EvaluatorError(f"evaluate returned {what}; it must name some numbers or images")
        scores = {str(name): number(value) for name, value in named.items() if is_number(value)}
        return scores, self._pngs({k: v for k, v in named.items() if not is_number(v)})

    def _evaluate_in_parts(self, checkpoint: dict[str, Any], run: Path) -> Results:
        model = self.file.call("make_model", checkpoint, run=run, device=self._device)
        if model is None:
            return PASSED
        with self.file.blamed("preparing the model"):
            weights.make_ready(model, checkpoint, self._device)
        with torch.no_grad(), self.file.blamed("preparing a batch"):
            scores, first = self._losses(model, run)
            return scores, self._samples(model, first) if self.file.defines("samples") else {}

    def _losses(self, model: Any, run: Path) -> tuple[dict[str, float], Snapshot]:
        has_loss = self.file.defines("loss")
        key = run if self.file.asks_for("make_data", "run") else None
        means, first = Means(self._best_by), None
        lengths, stated = [], []
        randomness.seed(SEED)
        for batch in self._cache.batches(
            key, lambda: islice(self._data(run), None if has_loss else 1)
        ):
            if first is None:
                first = batch
                first.detach()
            if has_loss:
                means.add(self.file.call("loss", model, batch.copy(self._device)))
                lengths.append(batch.lengths)
                stated.append(batch.stated)
        if first is None:
            raise EvaluatorError("make_data gave no batches")
        return means.result(sizes.sizes_of(lengths, stated)) if has_loss else {}, first

    def _data(self, run: Path) -> Iterator[Snapshot]:
        # A stream of its own, so that `loss` draws the same numbers when this comes from the cache.
        stream = randomness.Stream(DATA_SEED)
        with stream.active():
            data = self.file.call("make_data", run=run, device=self._device)
            if data is None:
                raise EvaluatorError("make_data returned None; it must return the batches")
            with self.file.blamed("reading the data"):
                batches = map(Snapshot, data, chain(sizes.stated_by(data), repeat(None)))
        while True:
            with stream.active(), self.file.blamed("reading the data"):
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    def _samples(self, model: Any, first: Snapshot) -> dict[str, bytes]:
        randomness.seed(SEED)
        returned = self.file.call("samples", model, first.copy(self._device))
        named = returned if isinstance(returned, Mapping) else {"samples": returned}
        if not named and not self.file.defines("loss"):
            raise EvaluatorError("samples returned no images, and there is no loss")
        return self._pngs(named)

    def _pngs(self, named: Mapping[Any, Any]) -> dict[str, bytes]:
        with self.file.blamed("drawing a sample"):
            return {str(name): images.png_of(name, value) for name, value in named.items()}


def _usable_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
        torch.ones(1, device=device).item()
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:200]
        raise EvaluatorError(f"--eval-device {name} cannot be used: {reason}") from None
    return device


class _Host:
    """This process's session. Its station starts another process for another evaluator."""

    current: Session | None = None
    _failed = False

    @contextmanager
    def session(self, evaluator: Evaluator) -> Iterator[Session]:
        if self._failed and self.current and self.current.file.forget_if_project_changed():
            self.current = None
        self._failed = True
        allocator.reuse_freed_memory()
        try:
            self.current = self.current or Session(evaluator)
            yield self.current
        except (EvaluatorError, Poisoned) as error:
            failure = error.failure if isinstance(error, Poisoned) else error
            named = EvaluatorError(f"{evaluator.name}: {failure}", failure.details)
            if isinstance(error, Poisoned) or not _is_healthy(evaluator.device):
                raise Poisoned(named) from None
            raise named from None
        self._failed = False


def _is_healthy(device: str) -> bool:
    """A failed CUDA kernel fails every later call in its process."""
    try:
        _usable_device(device)
    except EvaluatorError:
        return False
    return True


_HOST = _Host()


def check(evaluator: Evaluator) -> None:
    with _HOST.session(evaluator):
        pass


def evaluate(evaluator: Evaluator, copy: str, run: str, original: str) -> Results:
    with _HOST.session(evaluator) as session:
        return session.evaluate(copy, Path(run))


def leaked(evaluator: Evaluator) -> int:
    return _HOST.current.gauge.leaked() if _HOST.current else 0
