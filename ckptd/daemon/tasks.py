"""A root's tasks: one that fails is reported once, and under a daemon is tried again."""

from collections.abc import Callable

from ckptd.daemon.conditions import Conditions
from ckptd.daemon.work_queue import WorkQueue
from ckptd.errors import CkptdError, Stopping
from ckptd.filesystem.durable import is_disk_full
from ckptd.journal import log
from ckptd.records import Problem
from ckptd.text import cause

# What each lane's work is called in messages. A pass is named for its scope.
_NAMES = {"scan": "the scan", "space": "making room", "score": "evaluation", "mirror": "mirroring"}
_RETRY_SECONDS = 5.0


class Tasks:
    """`on_full_disk` is called when a task's write is refused for lack of space."""

    def __init__(
        self,
        queue: WorkQueue,
        conditions: Conditions,
        on_full_disk: Callable[[], None],
        *,
        live: bool,
    ) -> None:
        self._queue, self._conditions = queue, conditions
        self._on_full_disk, self._live = on_full_disk, live
        self._is_stopping = False
        self.any_failed = False

    def add(
        self,
        lane: str,
        key: object,
        work: Callable[[], None],
        delay: float = 0.0,
        priority: float | None = None,
        *,
        owed: bool = False,
    ) -> None:
        def guarded() -> None:
            try:
                work()
                self._conditions.clear(_name(lane, key))
            except Stopping:
                pass
            except Exception as error:
                if not self._is_stopping:
                    self.fail(lane, key, error)
                if self._live and lane != "scan":  # The next poll repeats a scan.
                    self.add(lane, key, work, _RETRY_SECONDS, priority)

        self._queue.add(lane, key, guarded, delay=delay, priority=priority, owed=owed)

    def fail(self, lane: str, key: object, error: Exception) -> None:
        self.any_failed = True
        name = _name(lane, key)
        if not self._live:
            self._conditions.clear(name)  # Each run that fails says why.
        if not self._conditions.has(name):
            if not isinstance(error, OSError | CkptdError):
                log.error("this is a bug in ckptd:", exc_info=error)
            message = f"{name} failed: {cause(error)}. Nothing is lost, and it is tried again."
            self._conditions.set(Problem(name, "problem", message))
        if is_disk_full(error) and lane != "space":
            self._on_full_disk()

    def stop(self) -> None:
        self._is_stopping = True
        self._queue.close()


def _name(lane: str, key: object) -> str:
    if lane == "adopt":
        return f"adopting {key}"
    return _NAMES.get(lane) or f"the pass over {'the root' if key == '.' else key}"
