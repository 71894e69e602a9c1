"""Indices of fit: RMSEA (Browne and Cudeck 1992), CFI (Bentler 1990), TLI (Tucker and Lewis 1973) and SRMR.

The first three are functions of the *excess*: how far the statistic T lies above its mean under a true model.
CFI and TLI compare it with that of the baseline model, in which the variables are independent.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chndtr, chndtrinc, ndtri

from simstudy.factor.inference.chi_square import Statistic
from simstudy.factor.inference.fitted import Fitted, Group, Metric, likelihood_discrepancy
from simstudy.factor.inference.influence import Influence
from simstudy.factor.inference.inner_products import InnerProduct, MatrixProduct, whitener_of
from simstudy.factor.inference.jacobian import of_entries
from simstudy.moments import of_rows
from simstudy.moments.pair_estimates import pairs_of

QUADRATIC_NOISE = 0.1  # see `likelihood_excess`
LIKELIHOOD_WORK = 3e9  # the multiplications that it may spend


def rmsea(excess: Any, df: int, divisor: float) -> Any:
    """For one excess or an array of them. `divisor` is N or N − 1, over the number of groups."""
    return np.sqrt(np.maximum(excess, 0) / (df * divisor)) if df > 0 else excess * math.nan


def cfi(excess: Any, baseline_excess: Any) -> Any:
    return 1 - np.maximum(excess, 0) / np.maximum(np.maximum(excess, baseline_excess), 1e-300)


def tli(excess: Any, df: int, baseline_excess: Any, baseline_df: int) -> Any:
    if df <= 0 or baseline_df <= 0:
        return excess * math.nan
    return 1 - (excess / df) / np.where(baseline_excess == 0, math.nan, baseline_excess / baseline_df)


def rmsea_interval(found: Statistic, df: int, divisor: float) -> tuple[float, float]:
    """The 90% interval, from the noncentralities that make χ² the 95th and the 5th percentile."""
    low, high = (found.unit * _noncentrality(found.chi_square, df, share) for share in (0.95, 0.05))
    return float(rmsea(low, df, divisor)), float(rmsea(high, df, divisor))


def _noncentrality(value: float, df: int, share: float) -> float:
    if chndtr(value, df, 0) <= share:
        return 0.0
    if value < 1e4:
        return float(chndtrinc(value, df, share))
    z = float(ndtri(share))  # so large a χ² is normal, with mean df + λ and variance 2 df + 4λ
    return value - df + 2 * z * z - z * math.sqrt(max(4 * value - 2 * df + 4 * z * z, 0))


def likelihood_excess(fitted: Fitted, test: Statistic) -> tuple[Statistic, float] | None:
    """The misfit that ML would find in the variables behind ordinal or incomplete answers (Savalei 2021).

    DWLS's own statistic depends on how the variables were cut into answers, and makes a model look too good.
    So T is ML's discrepancy at the estimates, and its mean under a true model comes from the influence.

    That mean is right only to second order. Where the correlations are too noisy for that, or indefinite,
    T is the discrepancy's second-order term. Noise is the mean square of the eigenvalues of Σ⁻¹(R − Σ) under
    a true model.

    Returns T divided by its `unit`, and the baseline model's excess. None if a fitted Σ is indefinite.
    """
    try:
        products = fitted.inner_products([group.implied for group in fitted.groups])
    except np.linalg.LinAlgError:
        return None
    chance, n = _likelihood_chance(fitted, products, test.chance), len(fitted.moments.names)
    value = baseline = 0.0
    for group, share, product in zip(fitted.groups, fitted.shares, products, strict=True):
        own = likelihood_discrepancy(group.target, group.implied)
        if math.isfinite(own) and 2 * chance / n < QUADRATIC_NOISE:
            noise = group.moments.variances[~_baseline_pattern(n, group.covariates)[*pairs_of(n)]].sum()
            baseline += share * (_independence_discrepancy(group.moments.correlation, group) - noise)
        else:
            own = float((product.of_matrices((group.target - group.implied)[None])[0] ** 2).sum()) / share
            baseline += share * (_independence_discrepancy(group.implied[:n, :n], group) + own - chance)
        value += share * own
    unit = fitted.n_obs * chance / fitted.df
    found = Statistic(fitted.n_obs * value / unit, math.nan, unit, unit)
    return found, fitted.n_obs * baseline


def _likelihood_chance(fitted: Fitted, products: list[InnerProduct], own_chance: float) -> float:
    """Σ_t ⟨e_t, e_t⟩ under ML's inner `products`, for the residuals e_t that the estimator leaves.

    A large problem measures only some units. They are scaled up by their share of `own_chance`, which is the
    same sum under the estimator's own inner product, or by their number if that is NaN.
    """
    root, n = fitted.metric.root, len(fitted.moments.names)
    owns, others = (
        Influence(fitted, Metric(each, root), floor=True) for each in (fitted.metric.products, products)
    )
    information = root.T @ sum(each.information() for each in products) @ root
    total = own_total = count = 0.0
    for own, likelihood in zip(owns.groups, others.groups, strict=True):
        most = likelihood.block_size
        for units in own.blocks(most)[: max(1, int(LIKELIHOOD_WORK / (4 * n**3 * most)))]:
            own_coordinates, own_slopes = own.measured(units)
            coordinates, slopes = likelihood.measured(units)
            followed = own_slopes @ root
            total += np.vdot(coordinates, coordinates)
            total += np.vdot(followed, followed @ information - 2 * slopes @ root)
            own_total += np.vdot(own_coordinates, own_coordinates) - np.vdot(followed, followed)
            count += len(units)
    share = count / sum(own.count for own in owns.groups)
    if share < 1 and not math.isnan(own_chance):
        share = own_total / own_chance
    return max(float(total / share), 1e-300)


def _independence_discrepancy(covariance: np.ndarray, group: Group) -> float:
    """ML's discrepancy between a matrix and its baseline model."""
    baseline = np.where(_baseline_pattern(len(covariance), group.covariates), covariance, 0.0)
    return float(np.linalg.slogdet(baseline)[1] - np.linalg.slogdet(covariance)[1])


def _baseline_pattern(n: int, covariates: Any) -> np.ndarray:
    """The entries (n, n) that the baseline model leaves free."""
    free = np.eye(n, dtype=bool)
    free[np.ix_(covariates, covariates)] = True
    return free


def baseline_df(fitted: Fitted) -> int:
    n = len(fitted.moments.names)
    return sum(math.comb(n, 2) - math.comb(len(group.covariates), 2) for group in fitted.groups)


def baseline_discrepancy(fitted: Fitted) -> float:
    """The baseline model's F, by the same estimator."""
    if fitted.is_fiml:
        return float(np.dot(fitted.shares, [_full_information_baseline(group) for group in fitted.groups]))
    return baseline_model(fitted).discrepancy


def baseline_model(fitted: Fitted) -> Fitted:
    """The baseline model, fitted by the same estimator."""
    groups, estimator = [], fitted.estimator
    for group in fitted.groups:
        moments, correlation, n = group.moments, group.moments.correlation, len(group.moments.names)
        free = _baseline_pattern(n, group.covariates)
        first, second = np.triu(free).nonzero()
        implied = np.where(free, correlation, 0.0)
        if estimator == "gls":  # the projection of R on the free entries
            product = MatrixProduct(whitener_of(correlation), of_entries(n, first, second))
            implied[:] = 0.0
            implied[first, second] = np.linalg.solve(product.information(), product.slopes(np.eye(n)))
            implied = implied + implied.T
        weights = group.weights if estimator == "dwls" else None
        groups.append(Group(moments, correlation, implied, partial(of_entries, n, first, second), weights))
    return Fitted(groups, estimator, True)


def _full_information_baseline(group: Group) -> float:
    moments, covariates = group.moments, list(group.covariates)
    alone = np.delete(moments.rows, covariates, axis=1)
    baseline = -(~np.isnan(alone)).sum(axis=0) @ (np.log(2 * np.pi * np.nanvar(alone, axis=0)) + 1) / 2
    if covariates:
        baseline += of_rows(moments.rows[:, covariates], False).em.log_likelihood
    return float(2 * (moments.em.log_likelihood - baseline) / moments.n_obs)


def srmr(fitted: Fitted) -> float:
    """The root mean square of R − Σ over the entries i ≤ j and any means, averaged over the groups."""
    total = 0.0
    for group in fitted.groups:
        n = len(group.moments.names)
        means = group.implied[n, :n] if group.has_means else np.zeros(n)
        residuals = group.moments.correlation - group.implied[:n, :n] + np.outer(means, means)
        count = math.comb(n + 1, 2) + (n if group.has_means else 0)
        total += group.moments.n_obs * math.sqrt(((np.triu(residuals) ** 2).sum() + means @ means) / count)
    return total / fitted.n_obs


def log_likelihood(group: Group) -> float:
    """The normal log-likelihood of the rows at the estimates. NaN for correlations found by pairs."""
    moments = group.moments
    if group.full:
        return group.full.log_likelihood
    sign, log_det = np.linalg.slogdet(group.implied)
    if moments.kind != "pearson" or sign <= 0:
        return math.nan
    n_obs, variances = moments.n_obs, moments.covariance.diagonal()
    constant = np.log(2 * math.pi * variances * (n_obs - 1) / n_obs).sum()
    trace = np.linalg.solve(group.implied, group.target).trace() - group.has_means
    return float(-n_obs / 2 * (constant + log_det + trace))
