"""TensorBoard's event files: checksummed records, each holding one event.

Many scalars of one tag can form a block: a heading that TensorBoard ignores, then their records.
The heading says what the block holds, so that a long history is indexed without being decoded.
"""

import hashlib
import io
import os
import struct
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, BinaryIO

import google_crc32c

from ckptd.findings import History
from ckptd.text import printable

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_PNG_SIZE = struct.Struct(">16xII")
_BLOCK = "ckptd block"
# A longer record holds an image or a graph, and is skipped unread.
_LONGEST_SCALARS = 16 << 10
_FLOAT_TYPES = {1: "<f", 2: "<d"}


@dataclass(frozen=True, slots=True)
class Point:
    """A scalar, a PNG image or a text, at one step of one tag. A history has steps of its own."""

    tag: str
    step: int
    value: float | bytes | str | History
    wall_time: float


@dataclass(frozen=True, slots=True)
class Entry:
    """A point's record, or a block from `step` to `last`. `fingerprint` stands for its values."""

    tag: str
    step: int
    last: int
    fingerprint: int
    record: bytes
    is_text: bool = False


@dataclass(frozen=True, slots=True)
class Scalars:
    """An entry of scalars that is encoded only when it is written, as that takes time and room."""

    tag: str
    history: History
    wall_time: float
    is_text = False

    @property
    def step(self) -> int:
        return self.history.steps[0]

    @property
    def last(self) -> int:
        return self.history.steps[-1]

    @property
    def fingerprint(self) -> int:
        return _fingerprint(array("q", self.history.steps), self.history.values)

    @property
    def record(self) -> bytes:
        event = _events().Event(wall_time=self.wall_time)
        value = event.summary.value.add(tag=self.tag)
        records = []
        for step, scalar in self.history.points():
            event.step, value.simple_value = step, scalar
            records.append(_framed(event))
        if len(records) == 1:
            return records[0]
        body = b"".join(records)
        facts = (self.step, self.last, self.fingerprint, len(body), _checksum(body), self.tag)
        heading = " ".join(map(str, (_BLOCK, *facts)))
        return _framed(_events().Event(log_message={"message": heading})) + body


@dataclass(frozen=True, slots=True)
class Restart:
    """A record that makes readers drop the points at `step` and later."""

    step: int


class Damaged(Exception):
    """A record is cut off or fails its checksum. Readers see nothing beyond it."""


def version_record() -> bytes:
    return _framed(_events().Event(file_version="brain.Event:2"))


def restart_record(step: int) -> bytes:
    return _framed(_events().Event(step=step, session_log={"status": "START"}))


def summary_record(values: list[dict[str, Any]], step: int, wall_time: float) -> bytes:
    return _framed(_events().Event(wall_time=wall_time, step=step, summary={"value": values}))


def entry_of(point: Point, image_or_text: bytes | str) -> Entry:
    event = _events().Event(wall_time=point.wall_time, step=point.step)
    event.summary.value.add(tag=printable(point.tag), **_fields_of(image_or_text))
    return _entry(event, _framed(event))


def read_events(file: BinaryIO) -> Iterator[tuple[int, Entry | Restart]]:
    """Each entry and restart of a file that this module wrote, from its position on."""
    offset = file.tell()
    while record := _read_record(file):
        event = _event_in(record)
        if event.HasField("session_log"):
            yield offset, Restart(event.step)
        elif event.summary.value:
            yield offset, _entry(event, record)
        elif (heading := event.log_message.message).startswith(_BLOCK):
            *numbers, tag = heading.removeprefix(f"{_BLOCK} ").split(" ", 5)
            step, last, fingerprint, size, checksum = map(int, numbers)
            if _checksum(body := file.read(size)) != checksum:
                raise Damaged
            yield offset, Entry(tag, step, last, fingerprint, record := record + body)
        offset += len(record)


def scalars_in(entry: Entry) -> dict[int, float]:
    file = io.BytesIO(entry.record)
    found = map(_event_in, iter(lambda: _read_record(file), b""))
    return {event.step: value.simple_value for event in found for value in event.summary.value}


def read_scalars(file: BinaryIO) -> Iterator[tuple[int, int, float, list[tuple[str, float]]]]:
    """For each event of any writer's file: where it ends, its step, its time and its scalars."""
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    parse, size = _events().Event.FromString, os.fstat(file.fileno()).st_size
    end = file.tell()
    while end < size:
        header = file.read(_HEADER.size)
        length = int.from_bytes(header[:8], "little")
        end += _HEADER.size + length + _FOOTER.size
        if header != _header(length) or end > size:
            raise Damaged
        if length > _LONGEST_SCALARS:
            file.seek(end)
            continue
        data = file.read(length)
        if file.read(_FOOTER.size) != _FOOTER.pack(_checksum(data)):
            raise Damaged
        try:
            event = parse(data)
        except DecodeError:
            raise Damaged from None
        numbers = ((value.tag, _scalar(value)) for value in event.summary.value)
        yield end, event.step, event.wall_time, [(t, n) for t, n in numbers if n is not None]


def _scalar(value: Any) -> float | None:
    """TensorFlow and torch's `new_style` write a tensor without dimensions."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    code = _FLOAT_TYPES.get(tensor.dtype)
    if code is None or tensor.tensor_shape.dim:
        return None
    if len(tensor.tensor_content) == struct.calcsize(code):
        return float(struct.unpack(code, tensor.tensor_content)[0])
    return next(map(float, (*tensor.float_val, *tensor.double_val)), None)


def _read_record(file: BinaryIO) -> bytes:
    """The next record with its frame, or nothing at the end of the file."""
    header = file.read(_HEADER.size)
    if not header:
        return b""
    length = int.from_bytes(header[:8], "little")
    if header != _header(length):
        raise Damaged
    data, footer = file.read(length), file.read(_FOOTER.size)
    if footer != _FOOTER.pack(_checksum(data)):
        raise Damaged
    return header + data + footer


@lru_cache
def _events() -> Any:
    from tensorboard.compat.proto import event_pb2

    return event_pb2


def _event_in(record: bytes) -> Any:
    return _events().Event.FromString(record[_HEADER.size : -_FOOTER.size])


def _fields_of(value: bytes | str) -> dict[str, Any]:
    if isinstance(value, bytes):
        width, height = _PNG_SIZE.unpack(value[: _PNG_SIZE.size].ljust(_PNG_SIZE.size, b"\0"))
        size = {"width": width, "height": height} if max(width, height) < 2**31 else {}
        return {"image": {"encoded_image_string": value, **size}}
    return {
        "tensor": {"dtype": "DT_STRING", "string_val": [value.encode(errors="backslashreplace")]},
        "metadata": {"plugin_data": {"plugin_name": "text"}},
    }


def _entry(event: Any, record: bytes) -> Entry:
    value = event.summary.value[0]
    if value.HasField("simple_value"):
        fingerprint = _fingerprint(array("q", [event.step]), array("f", [value.simple_value]))
    else:
        fingerprint = hash(value.SerializeToString())
    return Entry(value.tag, event.step, event.step, fingerprint, record, value.HasField("tensor"))


def _fingerprint(steps: "array[int]", values: "array[float]") -> int:
    digest = hashlib.blake2b(steps.tobytes() + values.tobytes(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def _framed(event: Any) -> bytes:
    data: bytes = event.SerializeToString()
    return _header(len(data)) + data + _FOOTER.pack(_checksum(data))


@lru_cache(maxsize=256)
def _header(length: int) -> bytes:
    return _HEADER.pack(length, _checksum(length.to_bytes(8, "little")))


def _checksum(data: bytes) -> int:
    # TensorBoard's own CRC is pure Python, at 7 MB/s, and every image is checked at each start.
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
