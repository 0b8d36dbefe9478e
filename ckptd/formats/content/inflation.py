"""A compressed stream that can be read at any offset, without being unpacked to disk."""

import threading
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

from zlib_ng import zlib_ng

from ckptd.errors import Corrupt, Truncated
from ckptd.formats.content.sources import CHUNK, Source

DEFLATE, GZIP = -zlib_ng.MAX_WBITS, zlib_ng.MAX_WBITS + 16
_INPUT = 64 << 10


class _Mark(NamedTuple):
    """The inflater's state once it has taken `taken` bytes and given `given`."""

    given: int
    taken: int
    inflater: Any


class Inflated(Source):
    """A read goes on from the nearest mark before it. Marks grow further apart along the stream,
    so that their memory stays small, and the ends of the last few reads are marks too."""

    def __init__(self, packed: Source, size: int, framing: int) -> None:
        self._packed, self.size = packed, size
        self._marks = [_Mark(0, 0, zlib_ng.decompressobj(framing))]
        self._recent: deque[_Mark] = deque(maxlen=16)
        self._lock = threading.Lock()

    def read(self, offset: int, length: int) -> bytes:
        self._check_reaches(offset + length)
        data = b"".join(self._between(offset, offset + length))
        if len(data) < length:
            raise Truncated("its compressed data ends too early")
        return data

    def end(self, start: int) -> int:
        """The size of the whole stream, as far as `size`. Reaching it verifies gzip's checksum."""
        return start + sum(map(len, self._between(start, self.size)))

    def _between(self, start: int, stop: int) -> Iterator[bytes]:
        with self._lock:
            before = (mark for mark in (*self._marks, *self._recent) if mark.given <= start)
            given, taken, inflater = max(before, key=lambda mark: mark.given)
            inflater = inflater.copy()
        while given < stop and not inflater.eof:
            packed = self._packed.read(taken, min(_INPUT, self._packed.size - taken))
            goal = start if given < start else stop
            try:
                piece = inflater.decompress(packed, min(CHUNK, goal - given))
            except zlib_ng.error:  # type: ignore[misc]  # Its stub is wrong.
                raise Corrupt("its compressed data is damaged") from None
            if not (piece or packed or inflater.eof):
                raise Truncated("its compressed data ends too early")
            if given >= start:
                yield piece
            given, taken = given + len(piece), taken + len(packed) - len(inflater.unconsumed_tail)
            if given > self._marks[-1].given + max(8 * CHUNK, given // 32):
                with self._lock:
                    self._marks.append(_Mark(given, taken, inflater.copy()))
        with self._lock:
            self._recent.append(_Mark(given, taken, inflater))
