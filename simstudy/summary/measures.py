"""Performance measures with their Monte Carlo errors, after Morris, White and Crowther (2019).

An argument is the name of a result or of a numeric axis, or where it is a `Source`, a number too. Rows that
failed, that lack a value, or that `when` excludes, are left out. A study lists the measures that it wants:

>>> wanted = [rejection_rate("p_value").named("power"), bias("est", true=0.5), *estimator("b", "beta")]
>>> [measure.name for measure in wanted[:2]]
['power', 'bias']
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.summary import resampling
from simstudy.summary.measure import Z95 as Z95
from simstudy.summary.measure import Estimate, Measure, Source, average
from simstudy.summary.measure import wilson as wilson
from simstudy.summary.moments import Moments


def _proportion(m: Moments) -> Estimate:
    return m.mean[0], np.sqrt(m.mean[0] * (1 - m.mean[0]) / m.count)


def _root_mean(m: Moments) -> Estimate:
    mean, error = average(m)
    return np.sqrt(mean), np.where(error == 0, 0.0, error / (2 * np.sqrt(mean)))


def _deviation(m: Moments) -> Estimate:
    deviation = np.sqrt(m.covariance())
    return deviation, deviation / np.sqrt(2 * (m.count - 1))


def _measure(kind: str, inputs: tuple[Source, ...], term: Callable[..., np.ndarray], **more: Any) -> Measure:
    """A measure of one term, by default its mean."""
    return Measure(name=kind, kind=kind, inputs=inputs, terms=lambda *values: [term(*values)], **more)


_rate = partial(_measure, formula=_proportion, is_rate=True)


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


def _with_half_width(
    make: Callable[..., Measure],
    kind: str,
    sources: tuple[Source, ...],
    term: Callable[..., np.ndarray],
    level: float,
    df: Source | None,
    **more: Any,
) -> Measure:
    """A measure whose last source is a standard error. `term` gets the interval's half width instead."""
    critical, last = _critical(level), len(sources) - 1

    def from_se(*values: np.ndarray) -> np.ndarray:
        z = critical(np.array(np.inf) if df is None else values[last + 1])
        found = term(*values[:last], z * values[last], *values[len(inputs) :])
        return np.where(np.isnan(z), np.nan, found) if np.isnan(z).any() else found  # no interval if df <= 0

    inputs = sources if df is None else (*sources, df)
    return make(kind, inputs, from_se, detail=f"level {level}", **more)


def _settings(reference: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    if not (isinstance(reference, Mapping) and reference):
        raise InputError(f'a reference must be a dict such as {{"method": "ols"}}, not {reference!r}')
    return tuple(reference.items())


def rate(column: str, *, nominal: Source | None = None) -> Measure:
    """The share of rows in which the column is true, or not zero."""
    share = _rate("rate", (column,), lambda x: x.astype(bool, copy=False), nominal=nominal)
    return share.named(f"{column}_rate")


def mean(column: str, *, nominal: Source | None = None) -> Measure:
    """The column's average."""
    return Measure(name=column, kind="mean", inputs=(column,), nominal=nominal)


def bias(estimate: str, true: Source) -> Measure:
    """The mean of the errors: estimate less true value."""
    return _measure("bias", (estimate, true), np.subtract, nominal=0.0)


def relative_bias(estimate: str, true: Source) -> Measure:
    """Bias as a fraction of the true value. It is left out where that is zero."""
    return _measure(
        "relative_bias", (estimate, true), lambda x, t: np.where(t == 0, np.nan, (x - t) / t), nominal=0.0
    )


def median_bias(estimate: str, true: Source) -> Measure:
    """The median of the errors. It needs all of a cell's rows in memory at once."""
    return _measure("median_bias", (estimate, true), np.subtract, statistic=resampling.median, nominal=0.0)


def empirical_se(estimate: str, true: Source = 0.0) -> Measure:
    """The standard deviation of the errors. `true` matters only if it varies between replicates."""
    return _measure("empirical_se", (estimate, true), np.subtract, formula=_deviation)


def mse(estimate: str, true: Source) -> Measure:
    """The mean of the squared errors."""
    return _measure("mse", (estimate, true), lambda x, t: (x - t) ** 2)


def rmse(estimate: str, true: Source) -> Measure:
    """The root of the mean squared error."""
    return replace(mse(estimate, true), name="rmse", kind="rmse", formula=_root_mean)


def model_se(se: str) -> Measure:
    """The root mean square of the reported standard errors."""
    return _measure("model_se", (se,), np.square, formula=_root_mean)


def model_se_error(estimate: str, se: str, true: Source = 0.0) -> Measure:
    """By what percentage the model SE exceeds the empirical SE."""

    def terms(x: np.ndarray, s: np.ndarray, t: np.ndarray) -> list[np.ndarray]:
        return [x - t, s**2]

    def formula(m: Moments) -> Estimate:
        ratio = np.sqrt(m.mean[1] / m.covariance())
        variance = m.covariance(1, 1) / (4 * m.count * m.mean[1] ** 2) + 1 / (2 * (m.count - 1))
        return 100 * (ratio - 1), 100 * ratio * np.sqrt(variance)

    kind = "model_se_error"
    return Measure(
        name=kind, kind=kind, inputs=(estimate, se, true), terms=terms, formula=formula, nominal=0.0
    )


def relative_precision(estimate: str, reference: Mapping[str, Any], true: Source = 0.0) -> Measure:
    """The percentage gain in precision over the reference arm, such as `{"method": "ols"}`."""

    def terms(x: np.ndarray, t: np.ndarray, other_x: np.ndarray, other_t: np.ndarray) -> list[np.ndarray]:
        return [x - t, other_x - other_t]

    def formula(m: Moments) -> Estimate:
        ratio = m.covariance(1, 1) / m.covariance()
        unshared = 1 - m.covariance(0, 1) ** 2 / (m.covariance() * m.covariance(1, 1))
        return 100 * (ratio - 1), 200 * ratio * np.sqrt(np.maximum(unshared, 0) / (m.count - 1))

    kind = "relative_precision"
    alone = Measure(name=kind, kind=kind, inputs=(estimate, true), terms=terms, formula=formula, nominal=0.0)
    return replace(alone, reference=_settings(reference))


def difference(measure: Measure, reference: Mapping[str, Any]) -> Measure:
    """A rate, mean, bias or MSE less that of the reference arm, paired by replicate."""
    if (
        measure.formula not in (average, _proportion)
        or measure.statistic
        or measure.centred
        or measure.reference
    ):
        raise InputError(f"{measure.name} is not an average over replicates, so it has no paired difference")

    def terms(*both: np.ndarray) -> list[np.ndarray]:
        own, other = both[: len(both) // 2], both[len(both) // 2 :]
        return [np.subtract(measure.terms(*own)[0], measure.terms(*other)[0], dtype=float)]

    paired = replace(measure, terms=terms, formula=average, reference=_settings(reference), is_rate=False)
    detail = f"{measure.kind} {measure.detail}"
    return replace(paired, name=f"{measure.name}_difference", kind="difference", nominal=0.0, detail=detail)


def coverage(
    estimate: str, true: Source, se: str, *, level: float = 0.95, df: Source | None = None
) -> Measure:
    """How often the normal interval round the estimate, or with `df` the t interval, holds the true value."""
    return _with_half_width(
        _rate,
        "coverage",
        (estimate, true, se),
        lambda x, t, half: abs(x - t) <= half,
        level,
        df,
        nominal=level,
    )


def interval_coverage(lower: str, upper: str, true: Source, *, level: Source = 0.95) -> Measure:
    """How often the study's own interval holds the true value."""
    covers = _rate(
        "interval_coverage", (lower, upper, true), lambda a, b, t: (a <= t) & (t <= b), nominal=level
    )
    return covers.named("coverage")


def bias_eliminated_coverage(
    estimate: str, true: Source, se: str, *, level: float = 0.95, df: Source | None = None
) -> Measure:
    """The coverage that the intervals would have if the estimates had no bias."""

    def covers(x: np.ndarray, t: np.ndarray, half: np.ndarray, bias: np.ndarray) -> np.ndarray:
        return abs(x - t - bias) <= half

    kind = "bias_eliminated_coverage"
    return _with_half_width(_rate, kind, (estimate, true, se), covers, level, df, centred=True, nominal=level)


def interval_width(lower: str, upper: str) -> Measure:
    """The mean width of the study's own interval."""
    return _measure("interval_width", (lower, upper), lambda a, b: b - a)


def wald_interval_width(se: str, *, level: float = 0.95, df: Source | None = None) -> Measure:
    """The mean width of the normal interval, or with `df` of the t interval."""
    return _with_half_width(_measure, "interval_width", (se,), lambda half: 2 * half, level, df)


def rejection_rate(p_value: str, alpha: Source = 0.05, *, nominal: Source | None = None) -> Measure:
    """How often the p-value is at most `alpha`. For a test's size, give that as `nominal` too."""
    return _rate("rejection_rate", (p_value, alpha), np.less_equal, nominal=nominal)


def wald_rejection_rate(estimate: str, se: str, *, level: float = 0.95, df: Source | None = None) -> Measure:
    """How often the normal interval, or with `df` the t interval, excludes zero."""
    return _with_half_width(
        _rate, "rejection_rate", (estimate, se), lambda x, half: abs(x) >= half, level, df
    )


def interval_rejection_rate(lower: str, upper: str) -> Measure:
    """How often the study's own interval excludes zero."""
    return _rate("rejection_rate", (lower, upper), lambda a, b: (a > 0) | (b < 0), detail="interval")


def custom(name: str, function: Callable[[Any], float], *, columns: Sequence[str] = ()) -> Measure:
    """Any number computed from the rows of one cell and arm, with a bootstrap Monte Carlo error.

    `function` receives the rows that did not fail as a DataFrame, one parameter's at a time if there are
    parameters. Naming the `columns` that it uses makes it quicker, and leaves out the rows that lack one.

    >>> custom("iqr", lambda rows: rows["est"].quantile(0.75) - rows["est"].quantile(0.25)).name
    'iqr'
    """
    if not (isinstance(name, str) and callable(function)):
        raise InputError(
            'custom takes a name and a function, as in custom("top", lambda rows: rows["x"].max())'
        )
    inputs = (columns,) if isinstance(columns, str) else tuple(columns)
    return Measure(
        name=name, kind="custom", inputs=inputs, statistic=partial(resampling.bootstrap, name, function)
    )


def complete_cases(measures: Measure | Sequence[Measure]) -> list[Measure]:
    """The measures over only those replicates of a cell in which every method succeeded.

    >>> [measure.name for measure in complete_cases([bias("est", 0), mse("est", 0)])]
    ['bias_complete', 'mse_complete']
    """
    each = [measures] if isinstance(measures, Measure) else measures
    return [replace(measure, name=f"{measure.name}_complete", complete=True) for measure in each]


def estimator(
    estimate: str,
    true: Source,
    se: str | None = None,
    *,
    df: Source | None = None,
    lower: str | None = None,
    upper: str | None = None,
    reference: Mapping[str, Any] | None = None,
    level: float = 0.95,
) -> list[Measure]:
    """Every measure that suits an estimate, given any standard error, interval or reference arm.

    Coverage is that of the interval from `lower` to `upper` if they are given, and otherwise comes from `se`.

    >>> [measure.name for measure in estimator("est", "true", lower="low", upper="high")]
    ['bias', 'relative_bias', 'empirical_se', 'mse', 'rmse', 'coverage', 'interval_width']
    """
    if bool(lower) != bool(upper):
        raise InputError("an interval needs both its lower and its upper limit")
    if df is not None and (lower or not se):
        raise InputError(
            "degrees of freedom go with a standard error, and not with the limits of an interval"
        )
    found = [each(estimate, true) for each in (bias, relative_bias, empirical_se, mse, rmse)]
    if se:
        found += [model_se(se), model_se_error(estimate, se, true)]
    if lower and upper:
        found += [interval_coverage(lower, upper, true, level=level), interval_width(lower, upper)]
    elif se:
        found += [
            each(estimate, true, se, level=level, df=df) for each in (coverage, bias_eliminated_coverage)
        ]
    if reference:
        found += [relative_precision(estimate, reference, true)]
        found += [difference(each(estimate, true), reference) for each in (bias, mse)]
    return found
