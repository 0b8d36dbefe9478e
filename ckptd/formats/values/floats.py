"""The sum of squares and the non-finite values of a buffer, at close to memory speed."""

import math
from typing import Any, NamedTuple

import numpy as np

from ckptd.formats.content.sources import Bytes

Array = np.ndarray[Any, Any]

# A 16-bit float is not finite from this bit pattern up, its sign aside.
_INFINITY_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80}
_HALF_TO_SINGLE = np.float32(2.0**112)


class Faults(NamedTuple):
    nan: int = 0
    positive: int = 0
    negative: int = 0

    def plus(self, other: "Faults") -> "Faults":
        return Faults(*(a + b for a, b in zip(self, other, strict=True)))


def numpy_type(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        extended: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name))
        return extended
    return np.dtype(name)


def tally(data: Bytes, lane: str, weigh: bool) -> tuple[float, Faults | None]:
    """The finite values' sum of squares, which may be left at 0 unless `weigh`, and the faults."""
    with np.errstate(all="ignore"):
        squares = _quick_squares(data, lane, weigh)
        if math.isfinite(squares):
            return squares, None
        values = np.frombuffer(data, numpy_type(lane)).astype(np.float64)
        finite = values[np.isfinite(values)]
        kinds = (np.isnan(values), values == np.inf, values == -np.inf)
        faults = Faults(*(int(np.count_nonzero(kind)) for kind in kinds))
        return float(np.dot(finite, finite)), faults if any(faults) else None


def _quick_squares(data: Bytes, lane: str, weigh: bool) -> float:
    """Not finite if any value is not, and also if the sum merely overflows."""
    if lane in _INFINITY_BITS:
        return _half_squares(data, lane, weigh)
    values = np.frombuffer(data, numpy_type(lane))
    if values.itemsize == 1:
        values = values.astype(np.float32)
    return float(np.dot(values, values))


def _half_squares(data: Bytes, lane: str, weigh: bool) -> float:
    """NumPy has no fast arithmetic on 16-bit floats, but it has on their bits."""
    bits = np.frombuffer(data, np.uint16)
    if lane == "float16" or not weigh:
        limit = _INFINITY_BITS[lane]
        if bits.view(np.int16).max(initial=0) >= limit or bits.max(initial=0) >= limit | 0x8000:
            return math.nan
        if not weigh:
            return 0.0
    wide = bits.astype(np.uint32)
    if lane == "bfloat16":
        wide <<= 16
        values = wide.view(np.float32)
    else:
        wide &= 0x7FFF
        wide <<= 13
        values = wide.view(np.float32)
        values *= _HALF_TO_SINGLE
    return float(np.dot(values, values))
