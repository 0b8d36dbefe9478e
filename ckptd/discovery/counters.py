"""Whether a column of numbers behaves like a training counter."""

from collections.abc import Sequence
from itertools import pairwise
from math import gcd

_ROUND = 5
_LARGE = 50


def counts_like(numbers: Sequence[float], inside: Sequence[int | None]) -> bool:
    """Whether most names agree with the counter inside, be it counted from 0 or from 1."""
    pairs = [(n, count) for n, count in zip(numbers, inside, strict=True) if count is not None]
    if len({count for _, count in pairs}) == 1 and len({n for n, _ in pairs}) > 1:
        return False
    return 2 * sum(abs(n - count) <= 1 for n, count in pairs) > len(pairs)


def stride(numbers: Sequence[float]) -> int:
    return gcd(*(int(later - earlier) for earlier, later in pairwise(sorted(numbers))))


def evenly_spaced(numbers: Sequence[float]) -> bool:
    """Whether these look like a save every N, for N above 1, unlike indices, seeds and sizes."""
    values = sorted({int(number) for number in numbers})
    if len(values) > 2 and all(later == 2 * earlier for earlier, later in pairwise(values)):
        return values[0] % _ROUND == 0
    # The save at the end of training may fall anywhere.
    for part in (values, values[:-1]) if len(values) > 3 else (values,):
        divisors = [gcd(*(value + shift for value in part)) for shift in (0, 1, -1)]
        if any(each >= _LARGE or (each and each % _ROUND == 0) for each in divisors):
            return True
        if len(part) > 2 and stride(part) > 1 and len({b - a for a, b in pairwise(part)}) == 1:
            return True
    return False


def rises_with(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether `second` could be the step of epoch `first`: distinct, larger, and never falling."""
    pairs = sorted(zip(second, first, strict=True))
    return (
        len(set(second)) == len(pairs) > 2
        and all(earlier[1] <= later[1] for earlier, later in pairwise(pairs))
        and pairs[-1][0] >= 10 * max(pairs[-1][1], 1)
    )
