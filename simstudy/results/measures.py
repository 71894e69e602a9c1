"""Performance measures with their Monte Carlo errors, after Morris, White and Crowther (2019).

A measure names the terms that it takes from each row, and a formula in their means and covariances. A
`Source` is a column (a result, or a numeric axis) or a constant. Rows that failed, that lack a value, or
that `when` excludes, are left out.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from simstudy.errors import InputError
from simstudy.results.moments import Moments

Source = str | float
Estimate = tuple[np.ndarray, np.ndarray]
Z95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, kw_only=True)
class Measure:
    """One line of `summary.csv` for each cell and arm.

    Attributes:
        kind: The function that made it, which tells the report how to draw it.
        inputs: The sources that `terms` receives, as arrays.
        terms: Gives the per-row quantities whose moments `formula` needs.
        formula: Gives the estimate and its Monte Carlo error.
        where: For each column, the truth value that a row must have to count.
        reference: The settings of the arm to compare with. `terms` then receives that arm's inputs too,
            for the same replicates.
        centred: Whether `terms` also receives the group's mean of the first input less the second.
        nominal: The value that a perfect method would have, if there is one.
        is_rate: Whether it is a proportion, and so has a Wilson interval.
    """

    name: str
    kind: str
    inputs: tuple[Source, ...]
    terms: Callable[..., Sequence[np.ndarray]]
    formula: Callable[[Moments], Estimate]
    where: tuple[tuple[str, bool], ...] = ()
    reference: tuple[tuple[str, Any], ...] = ()
    centred: bool = False
    nominal: Source | None = None
    is_rate: bool = False

    def named(self, name: str) -> "Measure":
        return replace(self, name=name)

    def when(self, **conditions: bool) -> "Measure":
        """Count only the rows in which these columns have these truth values."""
        return replace(self, where=(*self.where, *conditions.items()))

    @property
    def columns(self) -> list[str]:
        return [source for source in self.inputs if isinstance(source, str)] + [
            name for name, _ in self.where
        ]

    def describe(self) -> dict[str, Any]:
        """What a report needs to know, as JSON can hold it."""
        plain = {name: getattr(self, name) for name in ("name", "kind", "nominal", "is_rate")}
        return plain | {
            "inputs": list(self.inputs),
            "reference": dict(self.reference),
            "where": dict(self.where),
        }


def _itself(*values: np.ndarray) -> Sequence[np.ndarray]:
    return values


def _mean(m: Moments) -> Estimate:
    return m.mean[0], np.sqrt(m.covariance() / m.count)


def _proportion(m: Moments) -> Estimate:
    return m.mean[0], np.sqrt(m.mean[0] * (1 - m.mean[0]) / m.count)


def _root_mean(m: Moments) -> Estimate:
    mean, error = _mean(m)
    return np.sqrt(mean), np.where(error == 0, 0.0, error / (2 * np.sqrt(mean)))


def _deviation(m: Moments) -> Estimate:
    deviation = np.sqrt(m.covariance())
    return deviation, deviation / np.sqrt(2 * (m.count - 1))


def _rate(kind: str, inputs: tuple[Source, ...], event: Callable[..., np.ndarray], **more: Any) -> Measure:
    def terms(*values: np.ndarray) -> list[np.ndarray]:
        return [event(*values)]

    return Measure(
        name=kind, kind=kind, inputs=inputs, terms=terms, formula=_proportion, is_rate=True, **more
    )


def _critical(level: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level:g}")
    return NormalDist().inv_cdf((1 + level) / 2)


def _settings(reference: Mapping[str, Any]) -> tuple[tuple[str, Any], ...]:
    if not (isinstance(reference, Mapping) and reference):
        raise InputError(f'a reference must be a dict such as {{"method": "ols"}}, not {reference!r}')
    return tuple(reference.items())


def rate(column: str, *, nominal: Source | None = None) -> Measure:
    """The share of rows in which the column is true, or not zero."""
    return _rate("rate", (column,), lambda x: x.astype(bool, copy=False), nominal=nominal).named(
        f"{column}_rate"
    )


def mean(column: str, *, nominal: Source | None = None) -> Measure:
    """The column's average."""
    return Measure(name=column, kind="mean", inputs=(column,), terms=_itself, formula=_mean, nominal=nominal)


def bias(estimate: str, true: Source) -> Measure:
    return Measure(
        name="bias",
        kind="bias",
        inputs=(estimate, true),
        terms=lambda x, t: [x - t],
        formula=_mean,
        nominal=0.0,
    )


def relative_bias(estimate: str, true: Source) -> Measure:
    """Bias as a fraction of the true value. It is left out where that is zero."""
    return replace(
        bias(estimate, true),
        name="relative_bias",
        kind="relative_bias",
        terms=lambda x, t: [np.where(t == 0, np.nan, (x - t) / t)],
    )


def empirical_se(estimate: str) -> Measure:
    return Measure(
        name="empirical_se", kind="empirical_se", inputs=(estimate,), terms=_itself, formula=_deviation
    )


def mse(estimate: str, true: Source) -> Measure:
    return Measure(
        name="mse", kind="mse", inputs=(estimate, true), terms=lambda x, t: [(x - t) ** 2], formula=_mean
    )


def rmse(estimate: str, true: Source) -> Measure:
    return replace(mse(estimate, true), name="rmse", kind="rmse", formula=_root_mean)


def model_se(se: str) -> Measure:
    """The root mean square of the reported standard errors."""
    return Measure(name="model_se", kind="model_se", inputs=(se,), terms=lambda s: [s**2], formula=_root_mean)


def model_se_error(estimate: str, se: str) -> Measure:
    """By what percentage the model SE exceeds the empirical SE."""

    def formula(m: Moments) -> Estimate:
        ratio = np.sqrt(m.mean[1] / m.covariance())
        variance = m.covariance(1, 1) / (4 * m.count * m.mean[1] ** 2) + 1 / (2 * (m.count - 1))
        return 100 * (ratio - 1), 100 * ratio * np.sqrt(variance)

    kind = "model_se_error"
    return Measure(
        name=kind,
        kind=kind,
        inputs=(estimate, se),
        terms=lambda x, s: [x, s**2],
        formula=formula,
        nominal=0.0,
    )


def relative_precision(estimate: str, reference: Mapping[str, Any]) -> Measure:
    """The percentage gain in precision over the reference arm, such as `{"method": "ols"}`."""

    def formula(m: Moments) -> Estimate:
        ratio = m.covariance(1, 1) / m.covariance()
        unshared = 1 - m.covariance(0, 1) ** 2 / (m.covariance() * m.covariance(1, 1))
        return 100 * (ratio - 1), 200 * ratio * np.sqrt(np.maximum(unshared, 0) / (m.count - 1))

    kind, paired = "relative_precision", _settings(reference)
    return Measure(
        name=kind,
        kind=kind,
        inputs=(estimate,),
        terms=_itself,
        formula=formula,
        reference=paired,
        nominal=0.0,
    )


def difference(measure: Measure, reference: Mapping[str, Any]) -> Measure:
    """A rate, mean, bias or MSE less that of the reference arm, paired by replicate."""
    if measure.formula not in (_mean, _proportion) or measure.centred or measure.reference:
        raise InputError(f"{measure.name} is not an average over replicates, so it has no paired difference")

    def terms(*both: np.ndarray) -> list[np.ndarray]:
        own, other = both[: len(both) // 2], both[len(both) // 2 :]
        return [np.subtract(measure.terms(*own)[0], measure.terms(*other)[0], dtype=float)]

    paired = replace(measure, terms=terms, formula=_mean, reference=_settings(reference))
    return replace(paired, name=f"{measure.name}_difference", kind="difference", nominal=0.0, is_rate=False)


def coverage(estimate: str, true: Source, se: str, *, level: float = 0.95) -> Measure:
    """How often the normal interval round the estimate holds the true value."""
    z = _critical(level)
    return _rate("coverage", (estimate, true, se), lambda x, t, s: abs(x - t) <= z * s, nominal=level)


def interval_coverage(lower: str, upper: str, true: Source, *, level: Source = 0.95) -> Measure:
    """How often the study's own interval holds the true value."""
    covers = _rate(
        "interval_coverage", (lower, upper, true), lambda a, b, t: (a <= t) & (t <= b), nominal=level
    )
    return covers.named("coverage")


def bias_eliminated_coverage(estimate: str, true: Source, se: str, *, level: float = 0.95) -> Measure:
    """The coverage that the intervals would have if the estimates had no bias."""
    z = _critical(level)
    return _rate(
        "bias_eliminated_coverage",
        (estimate, true, se),
        lambda x, t, s, bias: abs(x - t - bias) <= z * s,
        centred=True,
        nominal=level,
    )


def rejection_rate(p_value: str, alpha: Source = 0.05, *, nominal: Source | None = None) -> Measure:
    """How often the p-value is at most `alpha`. For a test's size, give that as `nominal` too."""
    return _rate("rejection_rate", (p_value, alpha), np.less_equal, nominal=nominal)


def wald_rejection_rate(estimate: str, se: str, *, level: float = 0.95) -> Measure:
    """How often the normal interval excludes zero."""
    z = _critical(level)
    return _rate("rejection_rate", (estimate, se), lambda x, s: abs(x) >= z * s)


def estimator(
    estimate: str,
    true: Source,
    se: str | None = None,
    *,
    reference: Mapping[str, Any] | None = None,
    level: float = 0.95,
) -> list[Measure]:
    """Every measure that suits an estimate, given its standard error and a reference arm if there are any."""
    found = [bias(estimate, true), relative_bias(estimate, true), empirical_se(estimate)]
    found += [mse(estimate, true), rmse(estimate, true)]
    if se:
        found += [model_se(se), model_se_error(estimate, se), coverage(estimate, true, se, level=level)]
        found += [bias_eliminated_coverage(estimate, true, se, level=level)]
    if reference:
        found += [relative_precision(estimate, reference)]
        found += [difference(each(estimate, true), reference) for each in (bias, mse)]
    return found


def wilson(share: np.ndarray, count: np.ndarray) -> Estimate:
    """Wilson's 95% interval for a proportion."""
    weight = Z95**2 / count
    half = np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    lower, upper = ((share + weight / 2 + sign * half) / (1 + weight) for sign in (-1, 1))
    return np.where(share == 0, 0.0, lower), np.where(share == 1, 1.0, upper)
