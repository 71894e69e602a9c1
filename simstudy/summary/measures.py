"""Performance measures with their Monte Carlo errors, after Morris, White and Crowther (2019).

An argument is the name of a result or of a numeric axis, or where it is a `Source`, a number too. Rows that
failed, that lack a value, or that `when` excludes, are left out. The keywords `nominal`, `at_most`,
`at_least` and `tolerance` give a measure its `Target`. A study lists the measures that it wants:

>>> wanted = [rejection_rate("p_value").named("power"), bias("est", true=0.5), *estimator("b", "beta")]
>>> [measure.name for measure in wanted[:2]]
['power', 'bias']
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import Any, Literal, Unpack

import numpy as np

from simstudy.engine.design.axes import python_name
from simstudy.errors import InputError, unknown
from simstudy.summary import resampling
from simstudy.summary.formulas import (
    has_width_or_misses,
    interval_rate,
    of_term,
    proportion,
    rate_of_term,
    root_mean,
    standard_deviation,
    varies,
    with_half_width,
)
from simstudy.summary.measure import Estimate, Measure, Source, Target, average
from simstudy.summary.moments import Moments

QUANTILES = (np.arange(400) + 0.5) / 400
"""The probabilities at which `distribution` records the one to draw it against."""


def _settings(reference: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    if not (isinstance(reference, Mapping) and reference):
        raise InputError(f'a reference must be a dict such as {{"method": "ols"}}, not {reference!r}')
    return tuple(reference.items())


def rate(column: str, **target: Unpack[Target]) -> Measure:
    """The share of rows in which the column is true, or not zero."""
    share = rate_of_term("rate", (column,), lambda x: x.astype(bool, copy=False))
    return share.named(f"{column}_rate").aimed(target)


def mean(column: str, **target: Unpack[Target]) -> Measure:
    """The column's average."""
    return Measure(name=column, kind="mean", inputs=(column,)).aimed(target)


def frequencies(column: str) -> Measure:
    """The share of rows with each label of a result, as measures named `COLUMN=LABEL`."""
    return Measure(name=column, kind="frequencies", inputs=(column,), formula=proportion, is_rate=True)


def distribution(
    column: str, *, kind: Literal["histogram", "ecdf"] = "histogram", against: Any = None
) -> Measure:
    """A figure of a result's distribution in the report, and its median in the summary.

    Args:
        kind: A histogram, or the empirical distribution function.
        against: The distribution to draw beside it: `"uniform"` from 0 to 1, the standard `"normal"`, or one
            of SciPy's, such as `stats.chi2(3)`.
    """
    if kind not in ("histogram", "ecdf"):
        raise unknown("kind of figure", kind, ["histogram", "ecdf"])
    known: dict[str, Any] = {"uniform": np.asarray, "normal": np.vectorize(NormalDist().inv_cdf)}
    if not (against is None or hasattr(against, "ppf") or (isinstance(against, str) and against in known)):
        raise InputError(f'against must be "uniform", "normal" or a SciPy distribution, not {against!r}')
    figure: dict[str, Any] = {"kind": kind}
    if against is not None:
        quantile = known[against] if isinstance(against, str) else against.ppf
        figure["quantiles"] = [float(f"{each:.6g}") for each in quantile(QUANTILES)]
    median = Measure(name=f"{column}_median", kind="distribution", inputs=(column,), figure=figure)
    return replace(median, statistic=resampling.medians)


def bias(estimate: str, true: Source, **target: Unpack[Target]) -> Measure:
    """The mean of the errors: estimate less true value."""
    return of_term("bias", (estimate, true), np.subtract, nominal=0.0).aimed(target)


def relative_bias(estimate: str, true: Source, **target: Unpack[Target]) -> Measure:
    """Bias as a fraction of the true value. It is left out where that is zero."""
    return of_term(
        "relative_bias", (estimate, true), lambda x, t: np.where(t == 0, np.nan, (x - t) / t), nominal=0.0
    ).aimed(target)


def median_bias(estimate: str, true: Source, **target: Unpack[Target]) -> Measure:
    """The median of the errors. It needs all of a cell's rows in memory at once."""
    errors = of_term("median_bias", (estimate, true), np.subtract, statistic=resampling.medians, nominal=0.0)
    return errors.aimed(target)


def empirical_se(estimate: str, true: Source = 0.0, **target: Unpack[Target]) -> Measure:
    """The standard deviation of the errors. `true` matters only if it varies between replicates."""
    return of_term(
        "empirical_se", (estimate, true), np.subtract, formula=standard_deviation, squared=1
    ).aimed(target)


def mse(estimate: str, true: Source, **target: Unpack[Target]) -> Measure:
    """The mean of the squared errors."""
    return of_term("mse", (estimate, true), lambda x, t: (x - t) ** 2).aimed(target)


def rmse(estimate: str, true: Source, **target: Unpack[Target]) -> Measure:
    """The root of the mean squared error."""
    return replace(mse(estimate, true, **target), name="rmse", kind="rmse", formula=root_mean)


def model_se(se: str, **target: Unpack[Target]) -> Measure:
    """The root mean square of the reported standard errors."""
    return of_term("model_se", (se,), np.square, formula=root_mean).aimed(target)


def model_se_error(estimate: str, se: str, true: Source = 0.0, **target: Unpack[Target]) -> Measure:
    """By what percentage the model SE exceeds the empirical SE."""

    def terms(x: np.ndarray, s: np.ndarray, t: np.ndarray) -> list[np.ndarray]:
        return [x - t, s**2]

    def formula(m: Moments) -> Estimate:
        ratio = np.sqrt(m.mean[1] / m.covariance())
        of_log = m.log_ratio_variance(1, 2) + 2 / (m.count * (m.count - 1))
        return 100 * (ratio - 1), 50 * ratio * np.sqrt(of_log)

    kind = "model_se_error"
    error = Measure(name=kind, kind=kind, inputs=(estimate, se, true), terms=terms, formula=formula)
    return replace(error, squared=1, nominal=0.0, applies=varies).aimed(target)


def relative_precision(estimate: str, reference: Mapping[str, Any], true: Source = 0.0) -> Measure:
    """The percentage gain in precision over the reference arm, such as `{"method": "ols"}`."""

    def terms(x: np.ndarray, t: np.ndarray, other_x: np.ndarray, other_t: np.ndarray) -> list[np.ndarray]:
        return [x - t, other_x - other_t]

    def formula(m: Moments) -> Estimate:
        ratio = m.covariance(1, 1) / m.covariance()
        return 100 * (ratio - 1), 100 * ratio * np.sqrt(m.log_ratio_variance(2, 3))

    kind = "relative_precision"
    alone = Measure(name=kind, kind=kind, inputs=(estimate, true), terms=terms, formula=formula, nominal=0.0)
    return replace(alone, squared=2, reference=_settings(reference))


def rmse_ratio(estimate: str, true: Source, reference: Mapping[str, Any]) -> Measure:
    """The RMSE over that of the reference arm, such as `{"method": "ols"}`, in the same replicates."""

    def terms(x: np.ndarray, t: np.ndarray, other_x: np.ndarray, other_t: np.ndarray) -> list[np.ndarray]:
        return [(x - t) ** 2, (other_x - other_t) ** 2]

    def formula(m: Moments) -> Estimate:
        ratio = np.sqrt(m.mean[0] / m.mean[1])
        return ratio, ratio * np.sqrt(m.log_ratio_variance(0, 1)) / 2

    kind = "rmse_ratio"
    alone = Measure(name=kind, kind=kind, inputs=(estimate, true), terms=terms, formula=formula, nominal=1.0)
    return replace(alone, reference=_settings(reference))


def difference(measure: Measure, reference: Mapping[str, Any]) -> Measure:
    """A rate, mean, bias or MSE less that of the reference arm, paired by replicate."""
    if (
        measure.formula not in (average, proportion)
        or measure.statistic
        or measure.centred
        or measure.reference
        or measure.over
        or measure.kind == "frequencies"
    ):
        raise InputError(f"{measure.name} is not an average over replicates, so it has no paired difference")

    def terms(*both: np.ndarray) -> list[np.ndarray]:
        own, other = both[: len(both) // 2], both[len(both) // 2 :]
        return [np.subtract(measure.terms(*own)[0], measure.terms(*other)[0], dtype=float)]

    paired = replace(measure, terms=terms, formula=average, reference=_settings(reference), is_rate=False)
    detail = f"{measure.kind} {measure.detail}"
    paired = replace(paired, nominal=0.0, at_least=None, at_most=None, tolerance=None, applies=None)
    return replace(paired, name=f"{measure.name}_difference", kind="difference", detail=detail)


def coverage(
    estimate: str,
    true: Source,
    se: str,
    *,
    level: float | None = None,
    df: Source | None = None,
    **target: Unpack[Target],
) -> Measure:
    """How often the normal interval round the estimate, or with `df` the t interval, holds the true value.

    `level` is by default the nominal value, or else 0.95. A fixed parameter, which always has its true value
    and a standard error of 0, has no coverage.
    """

    def covers(x: np.ndarray, t: np.ndarray, half: np.ndarray) -> list[np.ndarray]:
        return [abs(x - t) <= half, has_width_or_misses(half, x, t)]

    sources, level = (estimate, true, se), _confidence(level, target.get("nominal"))
    return with_half_width(interval_rate, "coverage", sources, covers, level, df, nominal=level).aimed(target)


def interval_coverage(
    lower: str, upper: str, true: Source, *, level: Source = 0.95, **target: Unpack[Target]
) -> Measure:
    """How often the study's own interval holds the true value."""

    def covers(low: np.ndarray, high: np.ndarray, t: np.ndarray) -> list[np.ndarray]:
        return [(low <= t) & (t <= high), has_width_or_misses(high - low, low, t)]

    covering = interval_rate("interval_coverage", (lower, upper, true), covers, nominal=level)
    return covering.named("coverage").aimed(target)


def bias_eliminated_coverage(
    estimate: str,
    true: Source,
    se: str,
    *,
    level: float | None = None,
    df: Source | None = None,
    **target: Unpack[Target],
) -> Measure:
    """The coverage that the intervals would have if the estimates had no bias."""

    def covers(x: np.ndarray, t: np.ndarray, half: np.ndarray, bias: np.ndarray) -> list[np.ndarray]:
        return [abs(x - t - bias) <= half, has_width_or_misses(half, x, t + bias)]

    kind, sources = "bias_eliminated_coverage", (estimate, true, se)
    level = _confidence(level, target.get("nominal"))
    covering = with_half_width(interval_rate, kind, sources, covers, level, df, centred=True, nominal=level)
    return covering.aimed(target)


def interval_width(lower: str, upper: str, **target: Unpack[Target]) -> Measure:
    """The mean width of the study's own interval."""
    return of_term("interval_width", (lower, upper), lambda a, b: b - a).aimed(target)


def wald_interval_width(
    se: str, *, level: float = 0.95, df: Source | None = None, **target: Unpack[Target]
) -> Measure:
    """The mean width of the normal interval, or with `df` of the t interval."""
    return with_half_width(of_term, "interval_width", (se,), lambda half: 2 * half, level, df).aimed(target)


def rejection_rate(p_value: str, alpha: Source | None = None, **target: Unpack[Target]) -> Measure:
    """How often the p-value is at most `alpha`. For a test's size, give its level as `nominal`.

    `alpha` is by default that nominal level, or `at_most` if that is an axis or under 0.05. A measure named
    `power` takes the level of the study's size for the same p-values. Otherwise it is the axis `alpha` if
    that is clearly the tests' level, or else 0.05.

    >>> rejection_rate("p", nominal="alpha").inputs, rejection_rate("p").inputs
    (('p', 'alpha'), ('p', 0.05))
    """
    alpha = _implied_alpha(target) if alpha is None else alpha
    inputs = p_value, 0.05 if alpha is None else alpha
    return rate_of_term("rejection_rate", inputs, np.less_equal, lacks_alpha=alpha is None).aimed(target)


def _implied_alpha(target: Target) -> Source | None:
    """The level of a test whose size has this target. A nominal value over a half is a power's."""
    nominal, at_most = target.get("nominal"), target.get("at_most")
    if nominal is not None and (isinstance(nominal, str) or nominal <= 0.5):
        return nominal
    return at_most if isinstance(at_most, str | None) else min(at_most, 0.05)


def _confidence(level: float | None, implied: Source | None, *, is_alpha: bool = False) -> float:
    """The level of an interval: as given, or else as its target implies, or else 0.95."""
    if level is not None or implied is None:
        return 0.95 if level is None else level
    if isinstance(implied, str):
        raise InputError(
            f"intervals from a standard error have one level, which cannot follow the axis {implied}. "
            "Give `level`, or return the p-value or the interval's limits and measure those."
        )
    return round(1 - implied, 12) if is_alpha else implied


def wald_rejection_rate(
    estimate: str, se: str, *, level: float | None = None, df: Source | None = None, **target: Unpack[Target]
) -> Measure:
    """How often the normal interval, or with `df` the t interval, excludes zero.

    `level` is by default 1 − α, where a target gives α as it does for `rejection_rate`, or else 0.95.
    """

    def rejects(x: np.ndarray, half: np.ndarray) -> list[np.ndarray]:
        return [(abs(x) >= half) & (x != 0), half != 0]

    level = _confidence(level, _implied_alpha(target), is_alpha=True)
    return with_half_width(interval_rate, "rejection_rate", (estimate, se), rejects, level, df).aimed(target)


def interval_rejection_rate(lower: str, upper: str, **target: Unpack[Target]) -> Measure:
    """How often the study's own interval excludes zero."""

    def rejects(low: np.ndarray, high: np.ndarray) -> list[np.ndarray]:
        return [(low > 0) | (high < 0), low != high]

    return interval_rate("rejection_rate", (lower, upper), rejects, detail="interval").aimed(target)


def size_adjusted_power(p_value: str, null: Mapping[str, Any], alpha: Source = 0.05) -> Measure:
    """The power that each test would have if its size were exactly `alpha`.

    It rejects below the α quantile of its own p-values under the `null`, such as `{"shift": 0}`: in the cell
    that has these levels, and is otherwise the same.
    """
    if not (isinstance(null, Mapping) and null):
        raise InputError(
            f'null must give the levels of the null hypothesis, such as {{"shift": 0}}, not {null!r}'
        )
    over, levels = tuple(map(python_name, null)), tuple(null.values())

    def powers(rows: Any) -> dict[Any, tuple[float, float]]:
        groups = rows.groupby(list(over) if len(over) > 1 else over[0], sort=False).indices
        under_null = groups.pop(levels if len(over) > 1 else levels[0], None)
        if under_null is None:
            return {}
        p_values, level = rows[p_value].to_numpy(float), rows[alpha][0] if isinstance(alpha, str) else alpha
        ordered = np.sort(p_values[under_null])
        return {each: resampling.adjusted_power(p_values[at], ordered, level) for each, at in groups.items()}

    kind = "size_adjusted_power"
    return Measure(name=kind, kind=kind, inputs=(p_value, alpha), over=over, joint=powers, detail=f"{null}")


def custom(
    name: str,
    function: Callable[[Any], Any],
    *,
    columns: Sequence[str] = (),
    over: str | Sequence[str] = (),
    **target: Unpack[Target],
) -> Measure:
    """Any number computed from the rows of one cell and arm, with a bootstrap Monte Carlo error.

    Args:
        function: It receives the rows that did not fail as a DataFrame, one parameter's at a time.
        columns: The columns that it uses. Naming them is quicker, and leaves out the rows that lack one.
        over: Axes, or `parameter`, whose levels the function is to see together. Its rows then have those
            columns and `replicate`, and it returns one number, or a dict or Series with one for each level.

    >>> custom("iqr", lambda rows: rows["est"].quantile(0.75) - rows["est"].quantile(0.25)).name
    'iqr'
    """
    if not (isinstance(name, str) and callable(function)):
        raise InputError(
            'custom takes a name and a function, as in custom("top", lambda rows: rows["x"].max())'
        )
    own = Measure(name=name, kind="custom", inputs=_names(columns), over=_names(over)).aimed(target)
    if over:
        inputs = tuple(column for column in own.inputs if column not in ("replicate", "parameter"))
        return replace(own, inputs=inputs, joint=partial(resampling.joint_bootstrap, name, function))
    return replace(own, statistic=partial(resampling.bootstrap, name, function))


def _names(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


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
