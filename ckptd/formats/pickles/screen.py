"""A look at a pickle's opcodes before the C unpickler sees them.

That unpickler trusts its input: one memo index makes it allocate gigabytes, and hashing a tuple
that is deep, or doubled sixty times, overflows the stack or never ends.
"""

import pickletools
import re
from collections.abc import Callable
from functools import cache

from ckptd.errors import Corrupt, Truncated
from ckptd.formats.content import limits

# A value's depth of tuples, and the number of items that hashing it visits.
_Cost = tuple[int, int]
_LIGHT = (0, 1)
_Matcher = Callable[[bytes, int], re.Match[bytes] | None]

# Compiling the bulk pattern pays off only from about this size.
_BULK_FROM = 48 << 10
_COUNT_WIDTH = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_REFUSED = {"EXT1", "EXT2", "EXT4", "NEXT_BUFFER", "READONLY_BUFFER"}
KEEP_THEIR_TARGET = {"APPEND", "APPENDS", "SETITEM", "SETITEMS", "ADDITEMS", "BUILD"}
_ROLES = {
    **dict.fromkeys(("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"), "tuple"),
    **dict.fromkeys(("PUT", "BINPUT", "LONG_BINPUT"), "put"),
    **dict.fromkeys(("GET", "BINGET", "LONG_BINGET"), "get"),
    **{name: name.lower() for name in ("MARK", "MEMOIZE", "DUP", "POP", "STOP")},
}


def _describe(opcode: pickletools.OpcodeInfo) -> tuple[str, int, int, bool]:
    """An opcode's role, argument width, items taken (-1: down to the mark) and whether it adds."""
    keeps = opcode.name in KEEP_THEIR_TARGET
    marked = pickletools.markobject in opcode.stack_before
    takes = -1 if marked else len(opcode.stack_before) - keeps
    adds = bool(opcode.stack_after) and not keeps
    role = _ROLES.get(opcode.name, "other" if takes or not adds else "push")
    return role, opcode.arg.n if opcode.arg else 0, takes, adds


_OPCODES = {ord(o.code): _describe(o) for o in pickletools.opcodes if o.name not in _REFUSED}


@cache
def _bulk_matcher() -> _Matcher:
    """Matches a whole batch of dict or list items as torch writes them, at C speed.

    Such a batch leaves the stack as it was, and builds no tuple of tuples that outlives it.
    """

    def text(longest: int) -> bytes:
        return b"X(?:%b)" % b"|".join(rb"\x%02x\0\0\0.{%d}" % (n, n) for n in range(longest + 1))

    put, get = rb"(?:r..[\0-\x3f]\0|q.)", rb"(?:h.|j....)"
    integer = rb"(?:K.|M..|J....)"
    name = rb"(?:%b|c[\w.]++\n\w++\n%b)" % (get, put)
    word = rb"(?:%b|%b%b)" % (get, text(10), put)
    counts = rb"(?:\)|(?:%b\x85|%b{2}\x86|%b{3}\x87|\(%b++t)%b)" % (*[integer] * 4, put)
    storage = rb"\(%b%b%b{2}%bN?t%bQ" % (word, name, word, integer, put)
    tensor = rb"%b\(%b%b%b{2}[\x88\x89]%b\)R%bt%bR%b" % (
        *(name, storage, integer, counts, name),
        *[put] * 3,
    )
    item = rb"%b|%b%b|%b|G.{8}|[N\x88\x89]|%b" % (tensor, text(140), put, integer, get)
    small_dict = rb"\}%b(?:%b%bs|\((?:%b|%b|%b)++u)" % (put, word, integer, tensor, word, integer)
    return re.compile(rb"\((?:%b|%b)++[ue]" % (item, small_dict), re.DOTALL).match


def pickle_end(data: bytes, start: int = 0) -> int:
    """Where the pickle at `start` ends, if it is safe to load."""
    bulk = len(data) - start > _BULK_FROM and data.startswith(b"\x80\2", start)
    try:
        return _walk(data, start, _bulk_matcher() if bulk else None)
    except IndexError:
        raise Corrupt("its pickle is malformed (stack underflow)") from None


def _walk(data: bytes, position: int, bulk: _Matcher | None) -> int:
    stack: list[_Cost] = []
    outer: list[list[_Cost]] = []
    memo: dict[int, _Cost] = {}
    memoized, indexed, size = 0, bulk is not None, len(data)
    while position < size:
        code = data[position]
        if code not in _OPCODES:
            raise Corrupt(f"its pickle is malformed (opcode {code:#04x} at byte {position:,})")
        role, width, takes, adds = _OPCODES[code]
        argument = position + 1
        position = argument + width if width >= 0 else _argument_end(data, argument, width, code)
        if position > size:
            break
        if role == "push":
            stack.append(_LIGHT)
        elif role == "put" or role == "get":
            raw = data[argument:position]
            index = int.from_bytes(raw, "little") if width > 0 else int(raw)
            if role == "get":
                stack.append(memo.get(index, _LIGHT))
            elif index > size or memoized:
                raise Corrupt("its pickle is malformed (memo index out of range)")
            else:
                memo[index], indexed = stack[-1], True
        elif role == "mark":
            if bulk and (batch := bulk(data, argument - 1)):
                position = batch.end()
            else:
                outer.append(stack)
                stack = []
        elif role == "memoize":
            if indexed:
                raise Corrupt("its pickle is malformed (two kinds of memo)")
            memo[memoized], memoized = stack[-1], memoized + 1
        elif role == "stop":
            return position
        elif role == "dup":
            stack.append(stack[-1])
        else:
            if takes < 0 or (role == "pop" and not stack):
                taken, stack = stack, outer.pop()
            else:
                taken = [stack.pop() for _ in range(takes)]
            if adds:
                stack.append(_tuple_cost(taken, size) if role == "tuple" else _LIGHT)
    raise Truncated("it ends inside its pickle")


def _argument_end(data: bytes, start: int, width: int, code: int) -> int:
    if width != pickletools.UP_TO_NEWLINE:
        counted = start + _COUNT_WIDTH[width]
        return counted + int.from_bytes(data[start:counted], "little")
    for _ in range(2 if code in b"ci" else 1):
        start = data.find(b"\n", start) + 1 or len(data) + 1
    return start


def _tuple_cost(items: list[_Cost], pickle_size: int) -> _Cost:
    depth, visits = 0, 1
    for item_depth, item_visits in items:
        depth = item_depth if item_depth > depth else depth
        visits += item_visits
    if depth >= limits.NESTING:
        raise limits.too_deep()
    if visits > limits.FREE_ITEMS + pickle_size:
        raise limits.too_expanded()
    return depth + 1, visits
