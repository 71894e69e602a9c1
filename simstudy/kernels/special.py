"""exp, log and erfcx as branch-free arithmetic, good to about 1e-15.

A loop that calls the C library cannot use vector instructions; with these it can, and they are most of a fit.
"""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from simstudy.kernels.jit import inline

_LN2_HIGH = float(np.float32(math.log(2)))  # has few digits, so that its whole multiples are exact
_LN2_LOW = -1.904654299957768e-09  # log 2 less that
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, which is left in the low bits
_ROUNDER_BITS = int(np.float64(_ROUNDER).view(np.int64))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_PIVOT = 3.75


def _smooth_erfcx(t: np.ndarray) -> np.ndarray:
    """(1 + 2x) erfcx(x), at t = (x − pivot)/(x + pivot): it is nearly constant on [−1, 1]."""
    x = _PIVOT * (1 + t) / (1 - t)
    return (1 + 2 * x) * special.erfcx(x)


# Loops over a tuple unroll, without which the callers of these functions would not be vectorised.
_EXP = tuple(1 / math.factorial(k) for k in range(14))
_ERFCX = tuple(Chebyshev.interpolate(_smooth_erfcx, 21).convert(kind=Polynomial).coef.tolist())
_ATANH = tuple(2 / (2 * k + 1) for k in range(10))


@inline
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    """Horner's rule on an even count of coefficients, in two chains that the processor can overlap."""
    even = odd = 0.0
    square, count = x * x, len(coefficients)
    for k in range(count // 2):
        even = even * square + coefficients[count - 2 - 2 * k]
        odd = odd * square + coefficients[count - 1 - 2 * k]
    return even + odd * x


@inline
def exp(x: float) -> float:
    """e^x for x < 709, and 0 below e^−460, so that products of the results stay clear of slow subnormals."""
    rounded = x * (1 / math.log(2)) + _ROUNDER
    twos = rounded - _ROUNDER
    power = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52).view(np.float64)
    mantissa = _polynomial(_EXP, x - twos * _LN2_HIGH - twos * _LN2_LOW)
    return mantissa * power if x > -460.0 else 0.0


@inline
def log(x: float) -> float:
    """log x for finite x > 0."""
    bits = np.float64(x).view(np.int64)
    twos = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (twos << 52)).view(np.float64)
    z = (mantissa - 1) / (mantissa + 1)
    whole = np.int64(twos + _ROUNDER_BITS).view(np.float64) - _ROUNDER
    return whole * math.log(2) + z * _polynomial(_ATANH, z * z)


@inline
def scaled_tail(z: float) -> float:
    """Φ(−z) exp(z²/2) = erfcx(z/√2)/2, for z ≥ 0."""
    x = z * math.sqrt(0.5)
    inverse = 1 / ((x + _PIVOT) * (2 + 4 * x))
    return _polynomial(_ERFCX, (x - _PIVOT) * (2 + 4 * x) * inverse) * (x + _PIVOT) * inverse
