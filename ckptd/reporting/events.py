"""TensorBoard's event files: checksummed records, each holding one event."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import google_crc32c

from ckptd.text import printable

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_PNG_SIZE = struct.Struct(">16xII")


@dataclass(frozen=True, slots=True)
class Point:
    """A scalar, a PNG image or a text, at one step of one tag."""

    tag: str
    step: int
    value: float | bytes | str
    wall_time: float


@dataclass(frozen=True, slots=True)
class Entry:
    """A point's record. `fingerprint` stands for its value, within this process."""

    tag: str
    step: int
    fingerprint: int
    record: bytes
    is_text: bool = False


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


def entry_of(point: Point) -> Entry:
    event = _events().Event(wall_time=point.wall_time, step=point.step)
    event.summary.value.add(tag=printable(point.tag), **_fields_of(point.value))
    return _entry(event, _framed(event))


def read_events(file: BinaryIO) -> Iterator[tuple[int, Entry | Restart]]:
    """Each point and restart of a file that this module wrote, with its offset."""
    offset = 0
    while record := read_record(file):
        event = _events().Event.FromString(record[_HEADER.size : -_FOOTER.size])
        if event.HasField("session_log"):
            yield offset, Restart(event.step)
        elif event.summary.value:
            yield offset, _entry(event, record)
        offset += len(record)


def read_record(file: BinaryIO) -> bytes:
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


def _events() -> Any:
    from tensorboard.compat.proto import event_pb2

    return event_pb2


def _fields_of(value: float | bytes | str) -> dict[str, Any]:
    if isinstance(value, bytes):
        width, height = _PNG_SIZE.unpack(value[: _PNG_SIZE.size].ljust(_PNG_SIZE.size, b"\0"))
        size = {"width": width, "height": height} if max(width, height) < 2**31 else {}
        return {"image": {"encoded_image_string": value, **size}}
    if isinstance(value, str):
        text = value.encode(errors="backslashreplace")
        return {
            "tensor": {"dtype": "DT_STRING", "string_val": [text]},
            "metadata": {"plugin_data": {"plugin_name": "text"}},
        }
    return {"simple_value": value}


def _entry(event: Any, record: bytes) -> Entry:
    value = event.summary.value[0]
    return Entry(
        value.tag, event.step, hash(value.SerializeToString()), record, value.HasField("tensor")
    )


def _framed(event: Any) -> bytes:
    data: bytes = event.SerializeToString()
    return _header(len(data)) + data + _FOOTER.pack(_checksum(data))


def _header(length: int) -> bytes:
    return _HEADER.pack(length, _checksum(length.to_bytes(8, "little")))


def _checksum(data: bytes) -> int:
    # TensorBoard's own CRC is pure Python, at 7 MB/s, and every image is checked at each start.
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
