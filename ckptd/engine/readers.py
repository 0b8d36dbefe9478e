"""Who reads the checkpoints: this process for a query, capped workers for the daemon."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ckptd.conversion.meter import meter
from ckptd.conversion.statuses import label
from ckptd.errors import Stopping, WorkerError
from ckptd.filesystem import durable
from ckptd.findings import Config, Outline, Recorded, Request, Slimming, Verdict

if TYPE_CHECKING:
    from ckptd.workers.cluster import DaskExecutor

T = TypeVar("T")

WORKERS = 4
MEMORY_LIMIT = 8 << 30
HEADER_SECONDS = 300.0
SLOWEST_BYTES_PER_SECOND = 1_000_000
_BATCH = 200
_IDLE_SECONDS = 15.0


# Each job imports its own code, which a daemon's own process and most commands never need.
def _outlines(paths: Sequence[str], model_key: str | None) -> list[Outline]:
    from ckptd.conversion.jobs import outline

    return [outline(path, model_key) for path in paths]


def _check(request: Request, progress: Callable[[int, int], None] | None = None) -> Verdict:
    from ckptd.conversion.jobs import check

    return check(request, progress)


def _slim(request: Request) -> Slimming:
    from ckptd.conversion.slimming import slim

    return slim(request)


def _recorded(path: str) -> Recorded:
    from ckptd.conversion.jobs import recorded

    return recorded(path)


def _config(path: str) -> Config:
    from ckptd.conversion.configs import config_of

    return config_of(path)


class Reader:
    def outlines(self, paths: Sequence[str], model_key: str | None) -> list[Outline]:
        return _outlines(paths, model_key)

    def check(self, request: Request, size: int) -> Verdict:
        with meter.get()(label(request)) as progress:
            return _check(request, progress)

    def slim(self, request: Request, size: int) -> Slimming:
        return self._run(_slim, request, size=size)

    def recorded(self, path: str) -> Recorded:
        with suppress(WorkerError):
            return self._run(_recorded, path)
        return Recorded()

    def config(self, path: str) -> Config:
        with suppress(WorkerError):
            return self._run(_config, path)
        return {}

    def close(self) -> None:
        """End any work in progress."""

    def _run(self, job: Callable[..., T], *args: Any, size: int = 0) -> T:
        return job(*args)


class WorkerReader(Reader):
    """A file that kills or stalls a worker twice raises WorkerError, and the daemon carries on."""

    def __init__(self, cluster: "DaskExecutor | None") -> None:
        from ckptd.workers.local import WorkerPool

        self._cluster = cluster
        self._closed = False
        self._pool = WorkerPool(
            WORKERS,
            timeout=HEADER_SECONDS,
            memory_limit=MEMORY_LIMIT,
            idle_seconds=_IDLE_SECONDS,
            keep_warm=1,
            preload=(
                __name__,
                "ckptd.conversion.jobs",
                "ckptd.conversion.examine",
                "ckptd.conversion.output",
            ),
        )

    def outlines(self, paths: Sequence[str], model_key: str | None) -> list[Outline]:
        batches = (paths[start : start + _BATCH] for start in range(0, len(paths), _BATCH))
        return [outline for batch in batches for outline in self._batch(batch, model_key)]

    def _batch(self, paths: Sequence[str], model_key: str | None) -> list[Outline]:
        try:
            return self._run(_outlines, paths, model_key)
        except WorkerError as error:
            if len(paths) == 1:
                return [Outline(kind="unsupported", problem=f"reading it failed: {error}")]
            return [outline for path in paths for outline in self._batch([path], model_key)]

    def check(self, request: Request, size: int) -> Verdict:
        def attempt() -> Verdict:
            try:
                # `latest` waits for this, so it must not queue behind evaluations or for Slurm.
                if self._cluster and self._cluster.has_idle_worker:
                    return self._cluster.submit(_check, request).result()
                return self._in_worker(_check, (request,), size)
            except WorkerError:
                if request.destination:
                    durable.sweep(Path(request.destination).parent)
                raise

        return self._twice(attempt)

    def close(self) -> None:
        self._closed = True
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _run(self, job: Callable[..., T], *args: Any, size: int = 0) -> T:
        return self._twice(lambda: self._in_worker(job, args, size))

    def _in_worker(self, job: Callable[..., T], args: tuple[Any, ...], size: int) -> T:
        seconds = HEADER_SECONDS + size / SLOWEST_BYTES_PER_SECOND
        return self._pool.schedule(job, args, seconds).result()

    def _twice(self, attempt: Callable[[], T], tries: int = 2) -> T:
        try:
            return attempt()
        except OSError:
            raise
        except (Exception, CancelledError) as error:
            if self._closed:
                raise Stopping from None
            if tries > 1:
                return self._twice(attempt, tries - 1)
            raise error if isinstance(error, WorkerError) else WorkerError(repr(error)) from None
