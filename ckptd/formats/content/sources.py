"""Where a storage's bytes come from: a file, memory, or a computation."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ckptd.errors import Corrupt, Foreign, Truncated, Unreadable

# Small enough that a chunk stays in a core's cache from its read to its write.
CHUNK = 512 << 10

Bytes = bytes | bytearray | memoryview


class Source:
    size: int

    def read(self, offset: int, length: int) -> bytes:
        raise NotImplementedError

    def read_into(self, buffer: memoryview, offset: int) -> None:
        buffer[:] = self.read(offset, len(buffer))

    def stream(self, offset: int, length: int) -> Iterator[Bytes]:
        """The range in pieces of exactly CHUNK bytes, but for the last."""
        end = offset + length
        for start in range(offset, end, CHUNK):
            yield self.read(start, min(CHUNK, end - start))

    def _check_reaches(self, end: int) -> None:
        if end > self.size:
            raise Truncated(f"it ends at byte {self.size:,} of at least {end:,}")


class File(Source):
    """A regular file, read with pread: under mmap, truncation by the trainer raises SIGBUS."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.descriptor = -1
        self.status = self.open()
        self.size = self.status.st_size

    def open(self) -> os.stat_result:
        try:
            # O_NONBLOCK, or a named pipe would hold the reader for ever.
            self.descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
            status = os.fstat(self.descriptor)
        except OSError as error:
            self.close()
            raise Unreadable(error.strerror) from error
        if not stat.S_ISREG(status.st_mode):
            self.close()
            raise Foreign("it is not a regular file")
        return status

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1

    def changed(self) -> bool:
        try:
            return _identity(os.fstat(self.descriptor)) != _identity(self.status)
        except OSError:
            return True

    def read(self, offset: int, length: int) -> bytes:
        self._check_reaches(offset + length)
        try:
            data = os.pread(self.descriptor, length, offset)
        except OSError as error:
            raise Unreadable(error.strerror) from error
        if len(data) == length:
            return data
        rest = bytearray(length - len(data))
        self.read_into(memoryview(rest), offset + len(data))
        return data + rest

    def read_into(self, buffer: memoryview, offset: int) -> None:
        while buffer:
            try:
                count = os.preadv(self.descriptor, [buffer], offset)
            except OSError as error:
                raise Unreadable(error.strerror) from error
            if not count:
                raise Truncated(f"it ends at byte {offset:,}")
            buffer, offset = buffer[count:], offset + count


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Memory(Source):
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.size = len(data)

    def read(self, offset: int, length: int) -> bytes:
        self._check_reaches(offset + length)
        return self.data[offset : offset + length]


class Window(Source):
    """A stretch of another source, such as one file in an archive."""

    def __init__(self, source: Source, start: int, size: int) -> None:
        self._source, self._start, self.size = source, start, size

    def read(self, offset: int, length: int) -> bytes:
        self._check_reaches(offset + length)
        return self._source.read(self._start + offset, length)


class Computed(Source):
    """Bytes that can only be produced from the start: inflated, reassembled, cast or averaged.

    `produce` yields contiguous buffers of any size.
    """

    def __init__(self, size: int, produce: Callable[[], Iterable[Any]]) -> None:
        self.size = size
        self._produce = produce

    def read(self, offset: int, length: int) -> bytes:
        return b"".join(self.stream(offset, length))

    def stream(self, offset: int, length: int) -> Iterator[Bytes]:
        pending = bytearray()
        for view in self._between(offset, length):
            if pending:
                room = CHUNK - len(pending)
                pending += view[:room]
                view = view[room:]
                if len(pending) < CHUNK:
                    continue
                yield pending
            whole = len(view) - len(view) % CHUNK
            yield from (view[start : start + CHUNK] for start in range(0, whole, CHUNK))
            pending = bytearray(view[whole:])
        if pending:
            yield pending

    def _between(self, skip: int, length: int) -> Iterator[memoryview]:
        if not length:
            return
        for piece in self._produce():
            view = memoryview(piece).cast("B")
            wanted = view[skip : skip + length]
            skip, length = max(0, skip - len(view)), length - len(wanted)
            yield wanted
            if not length:
                return
        raise Corrupt("a record is shorter than its stated size")
