"""The program that a worker process runs: take a job from the channel, answer, repeat.

It may run in the user's own environment, so it needs only the standard library of Python 3.10.
"""

import importlib
import importlib.util
import os
import pickle
import resource
import sys
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

PROTOCOL = 4


def import_own_package() -> None:
    """Import ckptd from where this file is, without exposing the packages installed beside it."""
    spec = importlib.util.spec_from_file_location(
        "ckptd", Path(__file__).parents[1] / "__init__.py"
    )
    assert spec and spec.loader
    sys.modules["ckptd"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)


def prepare(memory_limit: int | None, preload: tuple[str, ...]) -> None:
    with suppress(OSError):  # When memory runs out, the kernel must pick this and not the trainer.
        Path("/proc/self/oom_score_adj").write_text("1000")
    if memory_limit is not None:
        # Not RLIMIT_AS, which also counts the address space that each thread only reserves.
        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        if ceiling == resource.RLIM_INFINITY or memory_limit < ceiling:
            resource.setrlimit(resource.RLIMIT_DATA, (memory_limit, ceiling))
    for name in preload:
        importlib.import_module(name)


def answer(request: bytes) -> bytes:
    """Run a pickled call, and pickle (result, error, traceback)."""
    try:
        function, args = pickle.loads(request)
        return pickle.dumps((function(*args), None, ""), PROTOCOL)
    except BaseException as error:
        traceback.clear_frames(error.__traceback__)  # After a MemoryError they hold the memory.
        return pickle.dumps((None, portable(error), traceback.format_exc()), PROTOCOL)


def portable(error: BaseException) -> Exception:
    """The error itself, unless it cannot travel or would end the process that receives it."""
    try:
        copy = pickle.loads(pickle.dumps(error, PROTOCOL))
    except Exception:
        copy = None
    return copy if isinstance(copy, Exception) else RuntimeError(repr(error))


def serve(channel: Connection) -> None:
    while request := channel.recv_bytes():
        channel.send_bytes(answer(request))


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).resolve().parent)]
    import_own_package()
    own_end = Connection(int(sys.argv[1]))
    # The pool learns of this process's death from the channel, so no child may keep it open.
    os.set_inheritable(own_end.fileno(), False)
    os.register_at_fork(after_in_child=own_end.close)
    try:
        serve(own_end)
    except (EOFError, ConnectionError):
        sys.exit(1)
