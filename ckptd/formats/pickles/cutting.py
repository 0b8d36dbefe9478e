"""A pickle with some values replaced by None, and every other opcode as its writer left it.

The opcodes are read into a graph and written out again, and nothing is built from them. A string
or a tensor that was first written inside a value that is cut moves to where it is next used.
"""

import pickle
import pickletools
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from ckptd.errors import Unsupported
from ckptd.formats.content import limits
from ckptd.formats.content.walk import KeyPath, path_text
from ckptd.formats.pickles.screen import KEEP_THEIR_TARGET

_PUTS = {"PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"}
_GETS = {"GET", "BINGET", "LONG_BINGET"}
_FILL_A_DICT = {"SETITEM", "SETITEMS", "DICT"}
_FILL_A_SEQUENCE = {"APPEND", "APPENDS", "LIST", "TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"}
_RESHUFFLE_THE_STACK = {"POP", "POP_MARK", "DUP"}


class _Step(Struct):
    """An opcode with the values that it takes from the stack."""

    opcode: pickletools.OpcodeInfo
    code: bytes
    operands: list["_Value | bytes"]


class _Value(Struct, eq=False):
    """The opcodes that make one value. None marks the moment at which it enters the memo."""

    steps: list[_Step | bytes | None]
    index: int | None = None


def with_none_at(data: bytes, paths: Iterable[KeyPath]) -> bytes:
    """`data` is a screened pickle. Each path leads through dicts, lists and tuples only."""
    protocol, root = _read(data)
    for path in paths:
        _cut(root, path)
    written = bytearray(protocol)
    for code in _write(root):
        written += code
        if len(written) > limits.FREE_ITEMS + 4 * len(data):
            raise limits.too_expanded()
    return bytes(written + pickle.STOP)


def _opcodes(data: bytes) -> Iterator[tuple[pickletools.OpcodeInfo, Any, bytes]]:
    """Each opcode before the final STOP, with its argument and its bytes."""
    position = 0
    found = pickletools.genops(data)
    opcode, argument, _ = next(found)
    for following, its_argument, end in found:
        assert end is not None
        yield opcode, argument, data[position:end]
        opcode, argument, position = following, its_argument, end


def _read(data: bytes) -> tuple[bytes, _Value | bytes]:
    """A value that is one opcode and not in the memo, such as a number, is just its bytes."""
    protocol = b""
    stack: list[_Value | bytes] = []
    marks: list[int] = []
    memo: dict[int, _Value] = {}

    def top() -> _Value:
        value = stack[-1]
        stack[-1] = value = _Value([value]) if isinstance(value, bytes) else value
        return value

    for opcode, argument, code in _opcodes(data):
        name = opcode.name
        if name in _PUTS:
            memo[len(memo) if argument is None else argument] = value = top()
            value.steps.append(None)
        elif name in _GETS:
            stack.append(memo[argument])
        elif name == "MARK":
            marks.append(len(stack))
        elif name == "PROTO":
            protocol = code
        elif name in _RESHUFFLE_THE_STACK:
            raise Unsupported("it holds an object that is built from itself")
        elif opcode.stack_before:
            keeps = name in KEEP_THEIR_TARGET
            count = len(opcode.stack_before) - keeps
            first = marks.pop() if _is_marked(opcode) else len(stack) - count
            step = _Step(opcode, code, stack[first:])
            del stack[first:]
            if keeps:
                top().steps.append(step)
            else:
                stack.append(_Value([step]))
        elif name != "FRAME":  # Frames are optional, and their lengths would no longer be true.
            stack.append(code)
    return protocol, stack[-1]


def _is_marked(opcode: pickletools.OpcodeInfo) -> bool:
    return pickletools.markobject in opcode.stack_before


def _cut(root: _Value | bytes, path: KeyPath) -> None:
    value = root
    for key in path:
        places = [(operands, at) for name, operands, at in _children(value) if name == key]
        if len(places) != 1:
            # Its class may have a `__setstate__` that would fail on None.
            raise Unsupported(f"{path_text(path)} lies inside an object that may need it to load")
        operands, at = places[0]
        value = operands[at]
    operands[at] = pickle.NONE


def _children(value: _Value | bytes) -> Iterator[tuple[Any, list[_Value | bytes], int]]:
    """The key of each entry or item, with the place of its value among an opcode's operands."""
    count = 0
    for step in value.steps if isinstance(value, _Value) else ():
        if isinstance(step, _Step) and step.opcode.name in _FILL_A_DICT:
            for at in range(1, len(step.operands), 2):
                yield _literal(step.operands[at - 1]), step.operands, at
        elif isinstance(step, _Step) and step.opcode.name in _FILL_A_SEQUENCE:
            yield from ((count + at, step.operands, at) for at in range(len(step.operands)))
            count += len(step.operands)


def _literal(value: _Value | bytes) -> Any:
    code = value if isinstance(value, bytes) else value.steps[0]
    return next(pickletools.genops(code))[1] if isinstance(code, bytes) else None


def _write(root: _Value | bytes) -> Iterator[bytes]:
    """Without recursion, since objects can nest deeper than the data that they stand for."""
    memoized = 0

    def parts(value: _Value) -> Iterator[_Value | bytes]:
        nonlocal memoized
        for step in value.steps:
            if step is None:
                value.index, memoized = memoized, memoized + 1
                yield _memo_code(pickle.BINPUT, pickle.LONG_BINPUT, value.index)
            elif isinstance(step, bytes):
                yield step
            else:
                yield pickle.MARK if _is_marked(step.opcode) else b""
                yield from step.operands
                yield step.code

    pending: list[Iterator[_Value | bytes]] = [iter([root])]
    while pending:
        part = next(pending[-1], None)
        if part is None:
            pending.pop()
        elif isinstance(part, bytes):
            yield part
        elif part.index is not None:
            yield _memo_code(pickle.BINGET, pickle.LONG_BINGET, part.index)
        else:
            pending.append(parts(part))


def _memo_code(short: bytes, long: bytes, index: int) -> bytes:
    return short + bytes([index]) if index < 256 else long + index.to_bytes(4, "little")
