"""The warm worker of one device, be it on the daemon's machine or on a cluster node."""

import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any

from ckptd.errors import EvaluatorError, WorkerError
from ckptd.evaluation.evaluator import Evaluator, Poisoned, Results, call_host
from ckptd.journal import say
from ckptd.text import cause, size_text
from ckptd.workers.local import WorkerPool


class Station:
    """Keeps one worker for the evaluator last asked for. An edit or a leak gets a fresh process."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._switching = threading.Lock()
        self._current: tuple[Evaluator, WorkerPool] | None = None
        self._closed = False

    def check(self, evaluator: Evaluator) -> None:
        self._run(evaluator, "check")

    def evaluate(self, evaluator: Evaluator, *paths: str) -> Results:
        results: Results = self._run(evaluator, "evaluate", *paths)
        return results

    def close(self) -> None:
        with self._switching:
            self._closed = True
            self._stop_worker()

    def _run(self, evaluator: Evaluator, job: str, *args: str) -> Any:
        with blamed_on(evaluator), self._turn:
            pool = self._pool_for(evaluator)
            done = pool.submit(call_host, job, evaluator, *args)
            survived = not isinstance(done.exception(), WorkerError)
            if job == "evaluate" and evaluator.file and survived:
                self._replace_if_leaking(pool, evaluator)
            return done.result()

    def _replace_if_leaking(self, pool: WorkerPool, evaluator: Evaluator) -> None:
        with suppress(WorkerError):  # The pool replaces a worker that has died.
            if leaked := pool.submit(call_host, "leaked", evaluator).result():
                growth = f"holds {size_text(leaked)} more than after its first checkpoint"
                say(f"{evaluator.name} {growth}, so its worker is replaced")
                with self._switching:
                    self._current = None
                pool.shutdown()

    def _pool_for(self, evaluator: Evaluator) -> WorkerPool:
        with self._switching:
            if self._closed:
                raise CancelledError
            if self._current is None or self._current[0] != evaluator:
                self._stop_worker()
                pool = WorkerPool(
                    1,
                    timeout=evaluator.timeout,
                    idle_seconds=evaluator.idle_seconds,
                    python=evaluator.python if evaluator.file else None,
                    threads=evaluator.threads,
                    preload=[evaluator.host],
                )
                self._current = (evaluator, pool)
            return self._current[1]

    def _stop_worker(self) -> None:
        if self._current:
            self._current[1].shutdown(wait=False, cancel_futures=True)


@contextmanager
def blamed_on(evaluator: Evaluator) -> Iterator[None]:
    """Turn every failure into an EvaluatorError."""
    try:
        yield
    except EvaluatorError:
        raise
    except Poisoned as error:
        raise error.failure from error
    except Exception as error:
        problem = "the worker was stopped" if isinstance(error, CancelledError) else cause(error)
        details = "".join(getattr(error.__cause__ or error, "__notes__", ()))
        raise EvaluatorError(f"{evaluator.name}: {problem}", details) from error


_OF_THIS_NODE = Station()


def evaluate_on_node(evaluator: Evaluator, *paths: str) -> Results:
    """A cluster's job. It uses a process of its own, as a Dask thread cannot be timed out."""
    return _OF_THIS_NODE.evaluate(evaluator, *paths)
