"""A second look at a model that the scaled test rejects, since the fault may lie with the test.

- A few outlying rows, or one very large cluster, can hold so much of the sample that no large-sample
  reference fits. The model is fitted again without them.
- The likelihood ratio is too large where there are few rows to a variable, the more so with many groups. Its
  quadratic form is not (Hayakawa 2019).
- The variance of a polyserial correlation is too noisy if an answer is rare. The model is fitted again with
  the continuous columns cut, since those correlations have a floor under their variances.
- Correlations of ordinal answers are biased if the variables behind them are not normal, so that lopsided
  items seem to have factors of their own (McDonald and Ahlawat 1974). That part of the misfit is taken off.

The second look counts only if it could bear on a verdict. Otherwise the χ² stays the usual one, as in lavaan.
"""

import math
from dataclasses import replace
from itertools import combinations_with_replacement, permutations

import numpy as np

from simstudy.errors import InputError, counted
from simstudy.factor.inference import chi_square
from simstudy.factor.inference.chi_square import Statistic, small_sample_error, statistic, tail
from simstudy.factor.inference.choices import check_options
from simstudy.factor.inference.fitted import Fitted
from simstudy.moments.leverage import dominant_rows
from simstudy.moments.pair_estimates import pairs_of
from simstudy.moments.weighted_polychoric import WeightedPolychoric

DOUBTED = 0.1  # a p-value under this gets a second look
STILL_REJECTED = 0.001  # a second p-value under this changes nothing
LEAST_RISE = 1.2  # and nor does one under this many times the first
LARGE_ERROR = 0.5  # a `small_sample_error` that calls for the quadratic form
MOST_FACTORS = 6  # whose skewness is allowed for
HIGHER_ORDERS = 0.2  # the misfit that the `bias_directions` leave, beside that along all but the scale's


def second_look(fitted: Fitted, first: Statistic) -> Statistic:
    """The scaled test `first`, or a more cautious one whose `caution` says how it differs."""
    if not (fitted.converged and first.p_value < DOUBTED):
        return first
    fitted, second = _on_steadier_moments(fitted, first)
    second = _less_latent_bias(fitted, _less_small_sample_bias(fitted, second))
    return second if second.p_value > max(LEAST_RISE * first.p_value, STILL_REJECTED) else first


def _on_steadier_moments(fitted: Fitted, first: Statistic) -> tuple[Fitted, Statistic]:
    """The fit without dominant rows and without polyserial correlations, and its test, if it has either."""
    samples, cautions = [group.moments for group in fitted.groups], []
    dominant = [dominant_rows(each.rows, each.ordinal, each.weights, each.units) for each in samples]
    if count := sum(map(np.count_nonzero, dominant)):
        samples = [each.part(~rows) for each, rows in zip(samples, dominant, strict=True)]
        cautions.append(f"without {counted(int(count), 'dominant row')}")
    if fitted.moments.is_polyserial and fitted.moments.latent != "normal":
        samples = [replace(each, coarse=True) for each in samples]
        cautions.append("with the continuous columns cut at their octiles")
    if not cautions or fitted.refit is None:
        return fitted, first
    try:
        for each in samples:
            each.require_usable()
        check_options(samples, fitted.estimator, "scaled", "robust")
        again = fitted.refit(samples)
    except (InputError, np.linalg.LinAlgError):
        return fitted, first
    if not again.converged or again.df != fitted.df:
        return fitted, first
    return again, replace(statistic(again, "scaled"), caution=", ".join(cautions))


def _less_small_sample_bias(fitted: Fitted, test: Statistic) -> Statistic:
    """Replace the likelihood ratio by its quadratic form, whose mean is right with few rows to a variable.

    In groups of M normal rows, that form's mean is still 1 + 3/M times the t₁ that it is compared with.
    """
    if fitted.method != "ml" or not fitted.is_likelihood_scale or small_sample_error(fitted) < LARGE_ERROR:
        return test
    quadratic = chi_square.residual_statistic(fitted) / (fitted.divisor + 3 * len(fitted.groups))
    return _less(test, test.slope * (fitted.discrepancy - quadratic), fitted.df, "the small sample")


def _less_latent_bias(fitted: Fitted, test: Statistic) -> Statistic:
    """Take off the misfit that a bias of plausible size explains, as far as the two-way tables allow one.

    The bias is a sum of the `bias_directions`, with standard normal coefficients: a ridge regression.
    """
    moments, group, df = fitted.moments, fitted.groups[0], fitted.df
    if moments.kind != "latent" or moments.latent == "normal":
        return test
    metric, estimates = fitted.residual_metric(), moments.pair_estimates
    assert isinstance(estimates, WeightedPolychoric)
    largest = estimates.possible_bias(scale_removed=moments.gamma is not None)
    most = test.slope * np.square(metric.products[0].of_pairs(largest[:, None])[0]).sum()
    if tail(max(test.chi_square - most, 0), df) < STILL_REJECTED:
        return test

    directions = bias_directions(group.implied, estimates.locations)
    residuals = (group.target - group.implied)[*pairs_of(len(group.implied))]
    coordinates, slopes = metric.products[0].of_pairs(np.column_stack([*directions, residuals]))
    followed = slopes @ metric.root
    products = test.slope * (coordinates @ coordinates.T - followed @ followed.T)  # of what the model leaves
    sizes, axes = np.linalg.eigh(products[:-1, :-1])
    beyond_chance = np.sum(((products[-1, :-1] @ axes) ** 2 - sizes) / (1 + sizes))
    of_scale = products[-1, 0] ** 2 / (1 + products[0, 0])
    taken = min(beyond_chance + HIGHER_ORDERS * max(beyond_chance - of_scale, 0), most)
    return _less(test, taken, df, "non-normal variables behind the answers")


def _less(test: Statistic, taken: float, df: int, cause: str) -> Statistic:
    """The test with `taken` off its χ², but not so as to leave less than its mean."""
    taken = float(min(taken, test.chi_square - df))
    if taken <= 0:
        return test
    left, words = test.chi_square - taken, f"less the {taken:.1f} that may be due to {cause}"
    caution = f"{test.caution}, {words}" if test.caution else words
    return replace(test, chi_square=left, p_value=tail(left, df), caution=caution)


def bias_directions(implied: np.ndarray, locations: np.ndarray) -> np.ndarray:
    """The changes (count, pairs) that non-normal factors or a varying scale make in latent correlations.

    They are the leading terms of an Edgeworth expansion. Item i has its thresholds around `locations[i]` = h,
    and the loadings v on the principal axes of the fitted matrix. A varying scale adds h_i h_j to ρ_ij, the
    factors' kurtosis h_i h_j ρ_ij v_ia v_jb, and their skewness h_i v_ia v_ib v_jc, each made symmetric.
    Their sizes are those of γ = 0.1, a kurtosis of 0.4 and a skewness of 1.
    """
    values, vectors = np.linalg.eigh(implied)
    k = int(np.clip(np.count_nonzero(values > 1), 1, MOST_FACTORS))
    loadings, (i, j), h = (vectors[:, -k:] * np.sqrt(values[-k:])).T, pairs_of(len(implied)), locations
    first, second, scale = loadings[:, i], loadings[:, j], h[i] * h[j]
    directions = [0.1 * scale]
    for a, b in combinations_with_replacement(range(k), 2):
        terms = [first[c] * second[d] for c, d in set(permutations((a, b)))]
        directions.append(0.1 * scale * implied[i, j] * sum(terms) / math.sqrt(len(terms)))
    for axes in combinations_with_replacement(range(k), 3):
        orders = set(permutations(axes))
        terms = [first[a] * second[c] * (h[i] * first[b] + h[j] * second[b]) for a, b, c in orders]
        directions.append(0.5 * sum(terms) / math.sqrt(len(terms)))
    return np.array(directions)
