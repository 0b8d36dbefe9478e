"""Ways to damage a file. Most keep a zip's checksums right, so as to get past them."""

import io
import pickle
import pickletools
import zipfile
from contextlib import suppress
from random import Random

_NUMBERS = (0, 1, -1, 2, 3, 255, 65536, 2**31 - 1, 2**40, 2**62, 2**63, -(2**63), 10**5000)
_VALUES = (
    *_NUMBERS,
    None,
    True,
    1.5,
    float("nan"),
    "",
    "a.b",
    "\udc80",
    b"",
    (),
    [],
    {},
    (1,),
    [[]],
)
_VALUE_OPCODES = [pickletools.optimize(pickle.dumps(value, 2))[2:-1] for value in _VALUES]
_PUSHES = (
    "INT",
    "UNICODE",
    "FLOAT",
    "NONE",
    "NEWTRUE",
    "NEWFALSE",
    "GET",
    "GLOBAL",
    "EMPTY",
    "LONG1",
)
_JSON_VALUES = (b"null", b"-1", b"1e999", b"[]", b"{}", b'"x"', b"99999999999999999999", b"1.5")


def mutated(data: bytes, random: Random) -> bytes:
    if random.random() < 0.15:
        return _bytes_changed(data, random)
    if data.startswith(b"PK"):
        return _record_changed(data, random)
    if data.startswith(b"\x80"):
        return _pickle_changed(data, random)
    return _json_changed(data, random)


def _bytes_changed(data: bytes, random: Random) -> bytes:
    changed = bytearray(data or b"0")
    for _ in range(random.choice((1, 1, 2, 8))):
        # Half of the damage goes to the end, where a zip's directory is.
        at = random.randrange(random.choice((0, len(changed) * 9 // 10)), len(changed))
        length = random.choice((1, 1, 2, 4, 8))
        changed[at : at + length] = random.choice(
            (bytes([changed[at] ^ 1 << random.randrange(8)]), b"\xff" * length, bytes(length))
        )
    return bytes(changed[: random.randrange(len(changed))] if random.random() < 0.05 else changed)


def _record_changed(data: bytes, random: Random) -> bytes:
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(output, "w") as archive:
        other = random.choice(source.namelist()) if random.random() < 0.1 else None
        for name in source.namelist():
            record = source.read(name)
            if name == other:
                record = _bytes_changed(record, random)
            elif name.endswith("/data.pkl") and not other:
                record = _pickle_changed(record, random)
            archive.writestr(name, record)
    return output.getvalue()


def _opcodes(data: bytes) -> list[tuple[str, bytes]]:
    """A legacy file is several pickles and then raw data, which comes out as one piece."""
    stream, found = io.BytesIO(data), []
    start = 0
    with suppress(ValueError):
        while start < len(data):
            for opcode, _, _ in pickletools.genops(stream):
                found.append((opcode.name, data[start : stream.tell()]))
                start = stream.tell()
    return [*found, ("DATA", data[start:])]


def _pickle_changed(data: bytes, random: Random) -> bytes:
    opcodes = [each for each in _opcodes(data) if each[0] != "FRAME"]
    pushes = [i for i, (name, _) in enumerate(opcodes) if any(kind in name for kind in _PUSHES)]
    pieces = [piece for _, piece in opcodes]
    for _ in range(random.choice((1, 1, 1, 2, 4))):
        at, kind = random.choice(pushes), random.random()
        if kind < 0.45:
            pieces[at] = random.choice(_VALUE_OPCODES)
        elif kind < 0.65:
            pieces[at] = pieces[random.choice(pushes)]
        elif kind < 0.85:
            # Swap a finished value, a tensor say, for another.
            at = random.randrange(len(pieces))
            earlier = b"h%c" % random.randrange(min(255, at // 3) + 1)
            pieces[at] += b"0" + random.choice((earlier, random.choice(_VALUE_OPCODES)))
        else:
            pieces[random.randrange(len(pieces))] = random.choice((b"", random.choice(pieces)))
    return b"".join(pieces)


def _json_changed(data: bytes, random: Random) -> bytes:
    framed = data[8:9] == b"{" and not data[7]
    end = 8 + int.from_bytes(data[:8], "little") if framed else len(data)
    text = data[8 * framed : end]
    start = random.choice([at + 1 for at, byte in enumerate(text) if byte in b":["])
    stop = next((at for at in range(start, len(text)) if text[at] in b",]}\n"), len(text))
    text = text[:start] + random.choice(_JSON_VALUES) + text[stop:]
    return len(text).to_bytes(8, "little") * framed + text + data[end:]
