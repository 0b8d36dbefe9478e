"""Several requests at a time, on threads that never hold up the process's exit."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_order(work: Callable[[T], R], items: Iterable[T], width: int) -> Generator[R, None, None]:
    """Like `map`, with at most `width` results being made or waiting to be taken.

    After an error no more is begun, and what was begun has ended when the error is raised.
    ThreadPoolExecutor is no use here: it waits at exit for a request to a server that hangs.
    """
    tasks: SimpleQueue[tuple[Future[R], T] | None] = SimpleQueue()
    begun: deque[Future[R]] = deque()
    threads = 0

    def serve() -> None:
        while task := tasks.get():
            try:
                task[0].set_result(work(task[1]))
            except BaseException as error:
                task[0].set_exception(error)
            del task

    try:
        for item in items:
            if len(begun) == width:
                yield begun.popleft().result()
            elif threads < width:
                threading.Thread(target=serve, daemon=True).start()
                threads += 1
            begun.append(Future())
            tasks.put((begun[-1], item))
        while begun:
            yield begun.popleft().result()
    except (Exception, GeneratorExit):
        wait(begun)
        raise
    finally:
        for _ in range(threads):
            tasks.put(None)


def each(work: Callable[[T], R], items: Iterable[T], width: int = 16) -> list[R]:
    """All results, in order. A slow item holds up only its own thread."""
    pending = deque(enumerate(items))
    if len(pending) == 1:
        return [work(pending[0][1])]
    results: dict[int, R] = {}

    def drain(_: int) -> None:
        while True:
            try:
                index, item = pending.popleft()
            except IndexError:
                return
            try:
                results[index] = work(item)
            except BaseException:
                pending.clear()
                raise

    list(in_order(drain, range(min(width, len(pending))), width))
    return [results[index] for index in sorted(results)]
