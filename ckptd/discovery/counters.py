"""Whether a column of numbers behaves like a training counter."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import gcd

_ROUND = 5
_LARGE = 50
_SLACK = 0.1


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
    if _is_nearly_even(values):
        return True
    # The save at the end of training may fall anywhere.
    for part in (values, values[:-1]) if len(values) > 3 else (values,):
        divisors = [gcd(*(value + shift for value in part)) for shift in (0, 1, -1)]
        if any(each >= _LARGE or (each and each % _ROUND == 0) for each in divisors):
            return True
        if len(part) > 2 and stride(part) > 1 and len({b - a for a, b in pairwise(part)}) == 1:
            return True
    return False


def _is_nearly_even(values: Sequence[float]) -> bool:
    """As when a trainer saves at the first episode's end after every so many steps."""
    gaps = [later - earlier for earlier, later in pairwise(values[-4:])]
    return len(gaps) > 1 and min(gaps) >= 2 * _LARGE and max(gaps) <= 1.05 * min(gaps)


def is_progression(numbers: Sequence[float]) -> bool:
    """Stricter than `evenly_spaced`: mostly one interval apart, and at its multiples."""
    values, interval = sorted(set(numbers)), stride(numbers)
    gaps = [later - earlier for earlier, later in pairwise(values)]
    if interval >= 2 * _LARGE or _is_nearly_even(values):
        return True
    if len(gaps) < 2:
        return False
    ((usual, count),) = Counter(gaps).most_common(1)
    return 2 * count > len(gaps) and values[0] % usual in (0, 1, usual - 1)


def rise(saves: Sequence[Sequence[int | None]]) -> bool | None:
    """Whether any counter goes up from save to save; None where there is none to see."""
    columns = ([n for n in column if n is not None] for column in zip(*saves, strict=True))
    seen = [counts for counts in columns if len(counts) > 1 and any(counts)]
    return any(c[0] < c[-1] and c == sorted(c) for c in seen) if seen else None


def advances_with(numbers: tuple[float, float], counts: tuple[int, int]) -> bool:
    """Whether a counter moves as a name's number does: one for one, or in proportion."""
    (first, second), gain = numbers, counts[1] - counts[0]
    if gain <= 0 or second <= first:
        return False
    expected = (counts[1] * (second - first) / (second + start) for start in (0, 1))
    return gain == second - first or any(abs(gain - each) <= _SLACK * each for each in expected)


def could_be_epochs(counts: tuple[int, int], steps: tuple[float, float]) -> bool:
    """Whether a much slower counter fits as the epoch of these steps, moving or not."""
    is_slower = counts[0] <= counts[1] <= steps[1] / 10 and steps[0] < steps[1]
    return is_slower and _one_length(counts, steps)


def rises_with(first: Sequence[float], second: Sequence[float]) -> bool:
    """Whether `second` could be the step of epoch `first`: distinct, larger, and never falling."""
    pairs = sorted(zip(second, first, strict=True))
    return (
        len(set(second)) == len(pairs) > 2
        and all(earlier[1] <= later[1] for earlier, later in pairwise(pairs))
        and pairs[-1][0] >= 10 * max(pairs[-1][1], 1)
    )


def in_proportion(epochs: Sequence[float], steps: Sequence[float]) -> bool:
    """Whether one length of an epoch explains all pairs, be epochs counted from 0 or from 1."""
    return len(set(epochs)) > 1 and _one_length(epochs, steps)


def _one_length(epochs: Sequence[float], steps: Sequence[float]) -> bool:
    pairs = list(zip(epochs, steps, strict=True))
    shortest = max(step / (epoch + 1) for epoch, step in pairs)
    return all(shortest * (epoch - 1) <= step for epoch, step in pairs)
