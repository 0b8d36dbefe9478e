"""One worker process, as its parent sees it: start it, call it, end it."""

import fcntl
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Pipe
from typing import Any

from ckptd.errors import WorkerError
from ckptd.text import cause, duration_text, size_text
from ckptd.workers import child

START_SECONDS = 600.0  # Importing torch from a busy network file system can take minutes.
EXIT_SECONDS = 2.0
LONGEST_POLL = 2_000_000.0  # poll(2) counts milliseconds in 32 bits.


@dataclass(frozen=True, slots=True)
class Recipe:
    python: str | None
    memory_limit: int | None
    preload: tuple[str, ...]

    def environment(self) -> dict[str, str]:
        inherited = {k: v for k, v in os.environ.items() if k != "NOTIFY_SOCKET"}
        if self.memory_limit is None:
            return inherited
        # BLAS takes a buffer for each core, which on a large host is the whole allowance.
        return inherited | {"OPENBLAS_NUM_THREADS": "1"}


def encode_call(function: Callable[..., Any], args: Sequence[Any]) -> bytes:
    return pickle.dumps((function, tuple(args)), child.PROTOCOL)


def ending_text(returncode: int) -> str:
    """How a process ended, as a phrase that follows its name."""
    if returncode >= 0:
        return f"exited with status {returncode}"
    if -returncode == signal.SIGKILL:
        return "was killed by SIGKILL, which often means that the machine ran out of memory"
    return f"was killed by signal {-returncode} ({signal.strsignal(-returncode)})"


class Worker:
    """A process in a session of its own. Only `kill` may be called from a second thread."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._reaping = threading.Lock()
        self._ready = False
        self._channel, theirs = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        with theirs, lifeline:
            self._process = _spawn(recipe, theirs.fileno(), lifeline.fileno())
            _kill_group_at_hangup(lifeline.fileno(), self._process.pid)
        with suppress(ConnectionError):  # The first call reports an early death.
            setup = encode_call(child.prepare, (recipe.memory_limit, recipe.preload))
            self._channel.send_bytes(setup)

    @property
    def usable(self) -> bool:
        """Whether the process can take a call. Between calls, anything to read is its end."""
        return not self._channel.closed and not (self._ready and self._channel.poll())

    def call(self, request: bytes, timeout: float | None) -> Any:
        """The call's result or its error. After a WorkerError the process is gone."""
        try:
            self._await_start()
            with suppress(ConnectionError):
                self._channel.send_bytes(request)
            return self._receive(timeout)
        except MemoryError as error:
            self.close()
            limit = self._recipe.memory_limit
            allowance = f" (it may use {size_text(limit)})" if limit else ""
            raise WorkerError(f"the worker ran out of memory{allowance}") from error
        except WorkerError:
            self.close()
            raise

    def kill(self) -> None:
        with self._reaping, suppress(ProcessLookupError):
            if self._process.returncode is None:  # Once it is reaped, its id may be another's.
                os.killpg(self._process.pid, signal.SIGKILL)

    def retire(self) -> None:
        """Let an idle process run its exit handlers, then end it."""
        with suppress(OSError):
            self._channel.send_bytes(b"")
            self._channel.poll(EXIT_SECONDS if self._ready else 0)
        self.close()

    def close(self) -> None:
        self.kill()
        if self._process.returncode is None:
            os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOWAIT)
        with self._reaping:
            self._process.wait()
        self._channel.close()
        self._lifeline.close()

    def _await_start(self) -> None:
        if self._ready:
            return
        try:
            self._receive(START_SECONDS)
        except Exception as error:
            python = self._recipe.python or sys.executable
            raise WorkerError(f"a worker cannot start in {python}: {cause(error)}") from error
        self._ready = True

    def _receive(self, timeout: float | None) -> Any:
        if not self._channel.poll(timeout and min(timeout, LONGEST_POLL)):
            raise WorkerError(f"the worker timed out after {duration_text(timeout or 0)}")
        try:
            reply = self._channel.recv_bytes()
        except (EOFError, OSError):
            self.close()
            raise WorkerError(f"the worker {ending_text(self._process.returncode)}") from None
        result, error, trace = pickle.loads(reply)
        if error is None:
            return result
        error.add_note(trace)
        raise error


def _spawn(recipe: Recipe, channel: int, lifeline: int) -> subprocess.Popen[bytes]:
    # By file name, because -m and -c would put the current directory on the import path.
    command = [recipe.python or sys.executable, "-u", child.__file__, str(channel)]
    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=2,  # What a job prints must not mix with a command's answer.
            env=recipe.environment(),
            pass_fds=(channel, lifeline),
            start_new_session=True,
        )
    except OSError as error:
        raise WorkerError(f"a worker cannot start: {cause(error)}") from error


def _kill_group_at_hangup(pipe: int, group: int) -> None:
    """Have the kernel kill the process group when the pipe's other end closes.

    PR_SET_PDEATHSIG would follow the spawning thread, and would spare the worker's children.
    """
    fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
