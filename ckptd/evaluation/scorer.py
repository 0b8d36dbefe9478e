"""The daemon's handle on an evaluator. Nothing here imports torch."""

import os
from concurrent.futures import (
    FIRST_COMPLETED,
    CancelledError,
    Executor,
    Future,
    InvalidStateError,
    ThreadPoolExecutor,
    wait,
)
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from queue import LifoQueue
from typing import Any

from ckptd.config.settings import Settings
from ckptd.errors import EvaluatorError
from ckptd.evaluation.evaluator import ORIGINAL_VARIABLE, Evaluator, Results
from ckptd.evaluation.station import Station, blamed_on, evaluate_on_node
from ckptd.evaluation.versions import current_evaluator, mentions
from ckptd.findings import Evaluation


class Scorer:
    """Scores normalized files, here or on a cluster. Every failure is an EvaluatorError."""

    def __init__(self, settings: Settings, cluster: Executor | None) -> None:
        self._settings = settings
        self._cluster = cluster
        self._stations = {Station(): device for device in settings.eval_devices}
        # The last to finish goes first, so that one warm worker serves when there is no backlog.
        self._free: LifoQueue[Station] = LifoQueue()
        for station in reversed(self._stations):
            self._free.put(station)
        self._directory = os.getcwd()
        self._version = "unreadable"
        self._closed: Future[Any] = Future()

    @property
    def capacity(self) -> int:
        """How many evaluations can run at once."""
        return getattr(self._cluster, "capacity", len(self._stations))

    def version(self) -> str:
        """A digest of the evaluator; the last one while it is unreadable, as during a save."""
        with suppress(EvaluatorError):
            self._current()
        return self._version

    @property
    def reads_original(self) -> bool:
        return not self._settings.eval and mentions(self._settings.eval_command, ORIGINAL_VARIABLE)

    def check(self) -> None:
        """Raise for any mistake that shows without a checkpoint, and leave the workers warm."""
        if self._cluster is None:
            evaluator = self._current()
            with ThreadPoolExecutor(len(self._stations)) as threads:
                devices = (replace(evaluator, device=each) for each in self._stations.values())
                list(threads.map(Station.check, self._stations, devices))
            return
        # A cluster's job may queue for hours, and this machine need not have its device.
        with closing(Station()) as station:
            station.check(replace(self._current(), device="cpu"))

    def evaluate(self, copy: Path, run: Path, original: Path | None = None) -> Evaluation:
        paths = [str(path.absolute()) if path else "" for path in (copy, run, original)]
        run_on = self._here if self._cluster is None else partial(self._on_cluster, self._cluster)
        scores, images = run_on(self._current(), *paths)
        return Evaluation(scores=scores, images=images)

    def close(self) -> None:
        """End the workers now. Evaluations in progress fail."""
        with suppress(InvalidStateError):
            self._closed.set_result(None)
        for station in self._stations:
            station.close()

    def _current(self) -> Evaluator:
        evaluator = current_evaluator(self._settings, self._directory)
        self._version = evaluator.version
        return evaluator

    def _here(self, evaluator: Evaluator, *paths: str) -> Results:
        station = self._free.get()
        try:
            return station.evaluate(replace(evaluator, device=self._stations[station]), *paths)
        finally:
            self._free.put(station)

    def _on_cluster(self, cluster: Executor, evaluator: Evaluator, *paths: str) -> Results:
        with blamed_on(evaluator):
            job = cluster.submit(evaluate_on_node, evaluator, *paths)
            wait([job, self._closed], return_when=FIRST_COMPLETED)
            if not job.done():
                job.cancel()
                raise CancelledError
            return job.result()
