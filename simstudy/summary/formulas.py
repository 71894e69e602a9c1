"""What the performance measures are built from: formulas in moments, and intervals from standard errors."""

from collections.abc import Callable
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.summary.measure import Estimate, Measure, Source, average
from simstudy.summary.moments import Moments


def proportion(m: Moments) -> Estimate:
    return m.mean[0], np.sqrt(m.mean[0] * (1 - m.mean[0]) / m.count)


def root_mean(m: Moments) -> Estimate:
    mean, error = average(m)
    return np.sqrt(mean), np.where(error == 0, 0.0, error / (2 * np.sqrt(mean)))


def standard_deviation(m: Moments) -> Estimate:
    """A standard deviation. Its error rests on the fourth moment, so it holds with outliers too."""
    variance = m.covariance()
    of_variance = m.covariance(1, 1) / m.count + 2 * variance**2 / (m.count * (m.count - 1))
    return np.sqrt(variance), np.where(variance == 0, 0.0, np.sqrt(of_variance / variance) / 2)


def _is_estimated(m: Moments) -> np.ndarray:
    """False for a fixed parameter, whose second term marks no row as having a real interval."""
    return m.total[1] > 0


def varies(m: Moments) -> np.ndarray:
    """False for a fixed parameter, whose errors do not vary and whose standard errors are 0."""
    return (m.total[1] > 0) | (m.scatter[0, 0] > 1e-24 * m.count)


def has_width_or_misses(width: np.ndarray, value: np.ndarray, true: np.ndarray) -> np.ndarray:
    """False where an interval is a single point at the true value, to within rounding."""
    has_width = width != 0
    return has_width if has_width.all() else has_width | (abs(value - true) > 1e-9 * abs(true) + 1e-12)


def of_term(kind: str, inputs: tuple[Source, ...], term: Callable[..., np.ndarray], **more: Any) -> Measure:
    """A measure of one term, by default its mean."""
    return Measure(name=kind, kind=kind, inputs=inputs, terms=lambda *values: [term(*values)], **more)


rate_of_term = partial(of_term, formula=proportion, is_rate=True)


def interval_rate(kind: str, inputs: tuple[Source, ...], terms: Callable[..., Any], **more: Any) -> Measure:
    """How often intervals do something. `terms` gives that event, and whether the parameter was estimated."""
    rate: dict[str, Any] = {"formula": proportion, "is_rate": True, "applies": _is_estimated}
    return Measure(name=kind, kind=kind, inputs=inputs, terms=terms, **rate | more)


def _critical(level: float) -> Callable[[np.ndarray], Any]:
    """The two-sided critical value as a function of the degrees of freedom. Infinity gives the normal's."""
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level:g}")

    def of(df: np.ndarray) -> Any:
        if np.isinf(df).all():
            return NormalDist().inv_cdf((1 + level) / 2)
        from scipy.special import stdtrit

        distinct, which = np.unique(df, return_inverse=True)
        return stdtrit(distinct, (1 + level) / 2)[which]

    return of


def with_half_width(
    make: Callable[..., Measure],
    kind: str,
    sources: tuple[Source, ...],
    term: Callable[..., Any],
    level: float,
    df: Source | None,
    **more: Any,
) -> Measure:
    """A measure whose last source is a standard error. `term` gets the interval's half width instead."""
    critical, last = _critical(level), len(sources) - 1

    def from_se(*values: np.ndarray) -> Any:
        z = critical(np.array(np.inf) if df is None else values[last + 1])
        found = term(*values[:last], z * values[last], *values[len(inputs) :])
        return np.where(np.isnan(z), np.nan, found) if np.isnan(z).any() else found  # no interval if df <= 0

    inputs = sources if df is None else (*sources, df)
    return make(kind, inputs, from_se, detail=f"level {level}", **more)
