"""Noticing Slurm jobs that have ended, which Dask would go on counting as about to start."""

import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from distributed import SchedulerPlugin

ROUND_SECONDS = 10.0
SQUEUE_SECONDS = 60


class _Roll(SchedulerPlugin):
    """Which of the jobs that a cluster counts on have a worker."""

    def __init__(self, cluster: Any, on_stillborn: Callable[[str], None]) -> None:
        self._cluster = cluster
        self._on_stillborn = on_stillborn
        self._joined: set[str] = set()
        self._absent: set[str] = set()

    def add_worker(self, scheduler: Any, worker: str) -> None:
        self._joined.add(scheduler.workers[worker].name)

    def call(self) -> None:
        planned, present = self._cluster.plan, self._cluster.observed
        # Twice in a row, as a job has no id while it is being submitted.
        suspects, self._absent = self._absent & (planned - present), planned - present
        self._joined &= planned  # Dask gives a freed name to the next job.
        if not suspects:
            return
        queued = _queued_jobs()
        for name in suspects:
            job = self._cluster.workers.get(name)
            if getattr(job, "job_id", None) in queued:
                continue
            if job and name not in self._joined and not present:
                self._on_stillborn(_stillborn_text(job))
            self._joined.discard(name)
            self._cluster.sync(self._cluster.scale_down, [name])


def _stillborn_text(job: Any) -> str:
    if job.job_id is None:
        return "Slurm refused the worker's job"
    return f"Slurm job {job.job_id} ended before its worker started; see {job.log_directory}"


def _queued_jobs() -> list[str]:
    command = ["squeue", "--me", "--all", "--noheader", "--format=%A"]
    return subprocess.check_output(command, text=True, timeout=SQUEUE_SECONDS).split()


@contextmanager
def replacing_ended_jobs(cluster: Any, on_stillborn: Callable[[str], None]) -> Iterator[None]:
    """Free the place of each job that hit its time limit, was cancelled or never came up."""
    stopped, roll = threading.Event(), _Roll(cluster, on_stillborn)
    cluster.scheduler.add_plugin(roll)

    def patrol() -> None:
        while not stopped.wait(ROUND_SECONDS):
            # A busy controller, or a cluster that changed meanwhile: the next round asks again.
            with suppress(OSError, RuntimeError, subprocess.SubprocessError):
                roll.call()

    threading.Thread(target=patrol, name="slurm", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()
