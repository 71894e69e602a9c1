"""Noticing a code for a missing value that nobody declared.

A whole number at either end of a column is suspect if it is written like a code, and the rest of the column
makes it implausible. Neither is enough alone: counts reach 9, and real data have outliers and heaps.

The upper and lower ends are treated alike. Below, `values` ascend and are the data times `sign`.
"""

import re

import numpy as np
from scipy.special import gammaln, xlogy

_NINES = re.compile(r"9+")
_LIKE_NINES = re.compile(r"8|([678])\1+|9+[5-8]")  # surveys' further codes, such as 77 and 998
_INTEGER_LIMITS = {2**bits - spare for bits in (15, 16, 31, 32) for spare in (0, 1)}
_ASTRONOMICAL = 1e9  # times the spread of the other values
_TAIL_INDICES = np.geomspace(0.5, 500, 50)[:, None]

# A value is implausible if its chance is below a limit, which is higher where a code is more to be expected.
_AFTER_RATINGS, _SEVERAL_DIGITS, _ONE_DIGIT = 0.05, 0.02, 5e-4


def may_be_code(value: float) -> bool:
    """Whether a column's least or greatest value calls for a closer look. Most do not."""
    return value % 1 == 0 and (-9 < value < 0 or abs(value) > _ASTRONOMICAL or _looks_like_code(abs(value)))


def implausible_codes(column: np.ndarray) -> list[float]:
    """The values of a column that seem to be codes, in ascending order.

    >>> implausible_codes(np.array([1, 2, 3, 4, 5] * 10 + [98, 99, -1.0]))
    [-1.0, 98.0, 99.0]
    """
    values = np.sort(column[~np.isnan(column)])
    # The upper end is judged without the lowest values that may be codes, and the lower without the upper's.
    upper = _codes_at_end(values[_candidates(-values[::-1], -1) :], 1)
    lower = _codes_at_end(-values[: len(values) - len(upper)][::-1], -1)
    return sorted({*upper.tolist(), *(-lower).tolist()})


def _looks_like_code(size: float) -> bool:
    digits = f"{size:.0f}"
    return bool(_NINES.fullmatch(digits) or _LIKE_NINES.fullmatch(digits)) or size in _INTEGER_LIMITS


def _candidates(values: np.ndarray, sign: int) -> int:
    """How many of the last values could be codes, to judge by their form alone."""
    distinct, starts = np.unique(values, return_index=True)
    spread = max(distinct[(len(distinct) - 1) // 2] - distinct[0], 1)
    # Any negative digit may be a code, unless the column is a scale such as -3 to 3. 7 may be, below 8 and 9.
    small = distinct[np.abs(distinct) < 8]
    digits = [7] if sign > 0 or np.array_equal(small, -small[::-1]) else range(1, 8)
    first = len(values)
    for value, start in zip(distinct[:1:-1].tolist(), starts[:1:-1], strict=True):
        plausible = value in digits or _looks_like_code(value) or value > _ASTRONOMICAL * spread
        if value <= 0 or value % 1 or not plausible:
            break
        first = start
    return len(values) - first


def _codes_at_end(values: np.ndarray, sign: int) -> np.ndarray:
    """The last values that seem to be codes. Neighbours, such as 98 and 99, are judged together."""
    first = len(values) - _candidates(values, sign)
    gaps = (first + np.flatnonzero(np.diff(values[first - 1 :]) > 1)).tolist()
    for start, stop in zip(gaps, [*gaps[1:], len(values)], strict=False):
        if _is_implausible(values[start:stop], values[:start], sign, last=values[-1]):
            return values[start:]
    return values[:0]


def _is_implausible(codes: np.ndarray, rest: np.ndarray, sign: int, last: float) -> bool:
    """Whether the `codes` do not belong after the `rest`. `last` is the column's furthest value."""
    ratings, gap = _are_ratings(sign * rest), codes[0] - rest[-1]
    if sign < 0 and rest[-1] <= 0 and (ratings or codes[-1] >= 9):
        return True
    if sign > 0 and ratings and rest[-1] <= 5 and last >= 9 and np.sum(rest >= 3) >= 30:
        return True  # even a single 9, since counts that are often 3 to 5 would go on to 6
    if np.ptp(rest) > 10 and _LIKE_NINES.fullmatch(f"{last:.0f}") and 0 < sign * last < 100:
        return False  # outside a short scale, 88 is more likely an age or a score
    if last < 9 and not ratings and gap < 5:
        return False
    if gap <= max(1.5 * np.median(np.diff(np.unique(rest))), np.ptp(rest) / 10):
        return False
    if codes[-1] > 9:
        return _chance(codes, rest) < _SEVERAL_DIGITS
    # A rating scale ends abruptly, where counts thin out. Its code is 9, or 8 after answers up to 5.
    abrupt = len(codes) > 1 or np.mean(rest == rest[-1]) >= 0.1
    expected = ratings and abrupt and (last >= 9 or gap >= 3)
    return _chance(codes, rest) < (_AFTER_RATINGS if expected else _ONE_DIGIT)


def _are_ratings(values: np.ndarray) -> bool:
    """Whether 20 values or more are answers 1, 2, 3 and so on up to 10 at most, but for a few imputed ones.

    The scale may be mirrored below zero.
    """
    whole = values[values % 1 == 0]
    steps = np.unique(whole).tolist()
    if steps == [-step for step in reversed(steps)]:
        steps = [step for step in steps if step > 0]
    enough = len(values) >= 20 and len(whole) > 0.8 * len(values)
    return enough and 2 <= len(steps) <= 10 and steps == [*range(1, len(steps) + 1)]


def _chance(codes: np.ndarray, rest: np.ndarray) -> float:
    """The chance that a column's tail skips the gap after the `rest`, reaches the `codes` and repeats them.

    The tail is the highest fifth of the rest, or its highest 20 values. It is given the Pareto law under
    which that chance is greatest. Those laws range from heavier than Cauchy's to nearly exponential.
    """
    edge = rest[-np.clip(len(rest) // 5, 1, 20)] - 0.5
    origin, size = rest[len(rest) // 4] - 1, np.sum(rest > edge)

    def beyond(value: np.ndarray) -> np.ndarray:
        return ((value - origin) / (edge - origin)) ** -_TAIL_INDICES

    distinct, copies = np.unique(codes, return_counts=True)
    reached = beyond(distinct - 0.5)
    repeated = reached - beyond(distinct + 0.5)
    log_codes = np.sum(xlogy(1, reached) + xlogy(copies - 1, repeated), axis=1)
    log_rest = xlogy(size, 1 - beyond(rest[-1:] + 0.5))[:, 0]
    log_orders = gammaln(size + len(codes) + 1) - gammaln(size + 1) - gammaln(copies + 1).sum()
    return float(np.exp(log_orders + np.max(log_codes + log_rest)))
