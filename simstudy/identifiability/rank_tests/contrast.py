"""The rank test of ordinal, incomplete, weighted or clustered rows, for `focused_robust`.

It takes the correlations R, their covariance matrix Γ and the misfit m from `moments.pair_estimates`.

1. Scale each variable by w, the root of the share of its variance that its answers carry.
2. Narrow F to k directions, as `focused` does. Let c = ab' be the k-th singular direction of the k × k block
   that is left, so that c·R is its k-th singular value. That is zero if the rank is under k, and its
   Wald test is the one of Kleibergen and Paap (2006).
3. Raise c'Γc as far as Γ's diagonal falls short of the model's variances at the nearest block of rank k − 1.
4. Refer

       z = (c·R − 0.4 m Σ|c|)₊ / √(c'Γc)

   to Student's t, on both sides. The *margin* lets each correlation be biased by 0.4 times the misfit. That
   factor is tuned on the laws of `benchmarks/false_verdicts.py`, not proved.

The largest p-value counts, over a second c for a wider spread of the respondents' scale, and for continuous
rows over the rows that `trimming` keeps.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from simstudy.errors import InputError
from simstudy.identifiability._kernels.columns import standardise
from simstudy.identifiability._kernels.focusing import directions
from simstudy.identifiability.minor_graph import MinorGraph
from simstudy.identifiability.rank_tests.trimming import trim
from simstudy.kernels.jit import leaf, leaf_kernel, plain_kernel
from simstudy.kernels.linalg import dot
from simstudy.moments import Moments
from simstudy.moments.pair_estimates import VALUES_AT_ONCE, PairEstimates, floor_at, pair_numbers
from simstudy.moments.patterns import sweep

MARGIN = 0.4
_GAMMA_WORK, _GAMMA_PAIRS = 1e10, 2000  # the most multiplications and pairs for which Γ is formed


class ContrastTest:
    """The test on one sample.

    Attributes:
        stays: (N,), the rows that trimming keeps.
        estimates: From all rows and, if they differ, from the trimmed rows. Empty if nothing can be kept.
    """

    def __init__(self, moments: Moments) -> None:
        self.stays, self._n = np.ones(moments.n_obs, bool), len(moments.names)
        try:
            self.estimates = [] if moments.bias else self._estimate(moments)
        except InputError:
            self.estimates = []

    def _estimate(self, moments: Moments) -> list[PairEstimates]:
        whole = moments.pair_estimates
        if moments.ordinal.any():
            return [whole]
        assert moments.values is not None
        guesses = moments.em.completed if moments.kind == "em" else moments.mean
        filled = np.where(np.isnan(moments.values), guesses, moments.values)
        (self.stays,), (singular,) = trim(standardise(filled[None]))
        if singular:
            return []
        return [whole] if self.stays.all() else [whole, moments.part(self.stays).pair_estimates]

    @cached_property
    def correlation(self) -> np.ndarray:
        """A positive definite matrix (n, n) like Pearson's, for the searches and sieves that need one."""
        if not self.estimates:
            return np.eye(self._n)
        values, vectors = np.linalg.eigh(_scaled(self.estimates[0], self.estimates[0].correlation))
        root = vectors * np.sqrt(np.maximum(values, 1e-3))
        root /= np.linalg.norm(root, axis=1, keepdims=True)
        return root @ root.T

    @property
    def signed(self) -> list[np.ndarray]:
        """The matrices (n, n) in all of which a minor must have the same sign."""
        return [guide for each in self.estimates for guide in _guides(each)]

    def p_values(self, graph: MinorGraph, level: float | None = None) -> np.ndarray:
        """Each vertex's p-value. With a `level`, one that is over 20 times as large may be given as 1."""
        found = np.full(graph.vertex_count, 0.0 if self.estimates else 1.0)
        step, hopeless = VALUES_AT_ONCE // (4 * graph.n * graph.k) + 1, min(20 * (level or 1.0), 1.0)
        for each in self.estimates:
            for start in range(0, graph.vertex_count, step):
                some = found[start : start + step]
                part = graph.part(start + np.arange(len(some)))
                left = np.zeros((len(some), graph.n, graph.k))
                left[np.arange(len(some))[:, None], part.members, np.arange(graph.k)] = 1
                right = directions(_scaled(each, each.correlation), part)
                _increase_p_values(each, left, right, some, hopeless)
        return np.where(found < hopeless, found, 1.0)

    def p_values_between(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """P-values (tests,) that left' R right has rank under k, for fixed weights (tests, n, k) each.

        No variable may have weight on both sides.
        """
        found = np.full(len(left), 0.0 if self.estimates else 1.0)
        bases = [
            np.ascontiguousarray(np.linalg.qr(s)[0] * s.any(axis=2, keepdims=True)) for s in (left, right)
        ]
        for each in self.estimates:
            _increase_p_values(each, bases[0], bases[1], found, 1.0)
        return found


def _increase_p_values(
    estimates: PairEstimates, left: np.ndarray, right: np.ndarray, found: np.ndarray, level: float
) -> None:
    """Increase the p-values `found` that are under `level` to those of these estimates."""
    for guide in _guides(estimates):
        if len(tests := np.flatnonzero(found < level)):
            z, rows = _statistics(estimates, guide, left, right, tests)
            df = np.maximum(np.minimum(rows - 2 * left.shape[2], estimates.units.effective_count - 1), 1)
            found[tests] = np.maximum(found[tests], 2 * special.stdtr(df, -np.fmax(z, 0)))


def _guides(estimates: PairEstimates) -> list[np.ndarray]:
    """The correlations from which c is taken."""
    return [each for each in (estimates.correlation, estimates.heavier) if each is not None]


def _scaled(estimates: PairEstimates, correlation: np.ndarray) -> np.ndarray:
    scaled = correlation * estimates.carried * estimates.carried[:, None]
    np.fill_diagonal(scaled, 1)
    return scaled


class _Sample(NamedTuple):
    """What the kernels need of `PairEstimates`. `numbers` (n, n) give each pair's place in the others."""

    correlation: np.ndarray
    carried: np.ndarray
    numbers: np.ndarray
    rows: np.ndarray
    variances: np.ndarray
    log_floor: np.ndarray


class _Contrasts(NamedTuple):
    """Test t's c has the entries `coefficients[t, :sizes[t]]`, at the pairs `pairs[t, :sizes[t]]`.

    `values` is c·R, and `rows` the fewest behind any of its pairs. `diagonal` is the part of c'Γc that comes
    from Γ's diagonal, and `lacking` what the floor adds to that.
    """

    sizes: np.ndarray
    pairs: np.ndarray
    coefficients: np.ndarray
    values: np.ndarray
    diagonal: np.ndarray
    lacking: np.ndarray
    rows: np.ndarray


def _statistics(
    estimates: PairEstimates, guide: np.ndarray, left: np.ndarray, right: np.ndarray, tests: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """z before it is cut off at 0, and the rows behind it, for the `tests` with these numbers."""
    pairs = len(estimates.rows)
    if pairs <= _GAMMA_PAIRS and pairs**2 * estimates.units.count <= _GAMMA_WORK:
        covariance = estimates.sampling_covariance
        found = _contrasts(estimates, covariance.diagonal().copy(), guide, left, right, tests)
        variance = np.zeros(len(tests))
        _add_quadratic_forms(covariance, found, variance)
    else:
        diagonal = estimates.sampling_variances + estimates.doubt**2
        found = _contrasts(estimates, diagonal, guide, left, right, tests)
        variance = _variances_from_influence(estimates, found)
    margin = MARGIN * estimates.misfit * abs(found.coefficients).sum(axis=1) if estimates.misfit else 0
    with np.errstate(all="ignore"):
        # Where the errors of the entries cancel in c·R, what they lack cancels alike.
        variance += found.lacking * np.minimum(variance / found.diagonal, 1)
        return (found.values - margin) / np.sqrt(variance), found.rows


def _contrasts(
    estimates: PairEstimates,
    variances: np.ndarray,
    guide: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    tests: np.ndarray,
) -> _Contrasts:
    """Step 2 for the `tests` with these numbers. `variances` is Γ's diagonal."""
    (_, n, k), count = left.shape, len(tests)
    width = n * int(left.any(axis=2).sum(axis=1).max())
    entries = np.zeros(count, int), np.zeros((count, width), np.uint32), np.zeros((count, width))
    found = _Contrasts(*entries, *np.empty((4, count)))
    sample = _Sample(
        estimates.correlation,
        estimates.carried,
        pair_numbers(n),
        estimates.rows,
        variances,
        estimates.log_floor,
    )
    space = np.empty((4, k, k)), np.empty((4, n)), np.empty((2, n), np.uint32)
    _set_contrasts(sample, _scaled(estimates, guide), left, right, tests, space, found)
    return found


def _variances_from_influence(estimates: PairEstimates, contrasts: _Contrasts) -> np.ndarray:
    """c'Γc where Γ is too large to form: the sum over the units of (c·ψ)², and (c·doubt)²."""
    from scipy import sparse

    count, width = contrasts.pairs.shape
    used, places = np.unique(contrasts.pairs, return_inverse=True)
    entries = contrasts.coefficients.ravel(), places.ravel(), width * np.arange(count + 1)
    matrix = sparse.csr_array(entries, (count, len(used)))
    found = (matrix @ estimates.doubt[used]) ** 2
    for units in estimates.units.blocks(max(VALUES_AT_ONCE // max(len(used), count), 64)):
        combined = matrix @ estimates.influence(units, used.astype(int))
        found += np.vecdot(combined, combined)
    return found


@plain_kernel
def _set_contrasts(
    sample: _Sample,
    guide: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    tests: np.ndarray,
    space: tuple[np.ndarray, np.ndarray, np.ndarray],
    found: _Contrasts,
) -> None:
    small, vectors, lists = space
    block, u, v, a, b, k = small[0], vectors[0], vectors[1], vectors[2], vectors[3], left.shape[2]
    for t, test in enumerate(tests):
        rows = lists[0, : _list_used(left[test], lists[0])]
        columns = lists[1, : _list_used(right[test], lists[1])]
        for x in range(k):
            for y in range(k):
                block[x, y] = 0.0
        for i in rows:
            for y in range(k):
                product = 0.0
                for j in columns:
                    product += guide[i, j] * right[test, j, y]
                for x in range(k):
                    block[x, y] += left[test, i, x] * product
        _weakest_direction(small, u, v)
        for i in rows:
            a[i] = dot(left[test, i], u, k)
        for j in columns:
            b[j] = dot(right[test, j], v, k)
        _set_contrast(sample, rows, columns, a, b, t, found)


@leaf
def _list_used(weights: np.ndarray, variables: np.ndarray) -> int:
    """List the variables that have any of the `weights` (n, k), and count them."""
    count = 0
    for i in range(len(weights)):
        used = False
        for x in range(weights.shape[1]):
            used |= weights[i, x] != 0
        variables[count] = i
        count += used
    return count


@leaf
def _weakest_direction(small: np.ndarray, u: np.ndarray, v: np.ndarray) -> None:
    """Set u and v to the last singular vectors of B = `small[0]`. u leads the 64th power of (BB')⁻¹."""
    block, power, square, k = small[0], small[1], small[2], len(small[0])
    for x in range(k):
        for y in range(k):
            power[x, y] = dot(block[x], block[y], k) * (1 + 1e-13 * (x == y))
    for x in range(k):
        sweep(power, k, x, u)
    for _ in range(6):
        trace = 0.0
        for x in range(k):
            for y in range(k):
                square[x, y] = 0.0
                for m in range(k):
                    square[x, y] += power[x, m] * power[m, y]
            trace += square[x, x]
        for x in range(k):
            for y in range(k):
                power[x, y] = square[x, y] * (1 / trace)
    longest = 0
    for x in range(k):
        longest = x if power[x, x] > power[longest, longest] else longest
    for x in range(k):
        u[x], v[x] = power[longest, x] / math.sqrt(dot(power[longest], power[longest], k)), 0.0
    for x in range(k):
        for y in range(k):
            v[y] += u[x] * block[x, y]
    length = math.sqrt(dot(v, v, k))
    for y in range(k):
        v[y] /= length


@leaf
def _set_contrast(
    sample: _Sample,
    rows: np.ndarray,
    columns: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    t: int,
    found: _Contrasts,
) -> None:
    """Fill in test t, from the unit vectors a and b of the scaled variables."""
    w, fewest, size = sample.carried, np.inf, 0
    value = diagonal = lacking = 0.0
    for i in rows:
        for j in columns:
            value += a[i] * w[i] * b[j] * w[j] * sample.correlation[i, j]
    for i in rows:
        for j in columns:
            pair, c = sample.numbers[i, j], a[i] * w[i] * b[j] * w[j]
            null = sample.correlation[i, j] - value * a[i] * b[j] / (w[i] * w[j])
            diagonal += c * c * sample.variances[pair]
            lacking += c * c * (floor_at(sample.log_floor, pair, null) - sample.variances[pair])
            found.pairs[t, size], found.coefficients[t, size] = pair, c
            fewest, size = min(fewest, sample.rows[pair]), size + 1
    found.sizes[t], found.values[t], found.rows[t] = size, value, fewest
    found.diagonal[t], found.lacking[t] = diagonal, max(lacking, 0.0)


@leaf_kernel
def _add_quadratic_forms(covariance: np.ndarray, contrasts: _Contrasts, out: np.ndarray) -> None:
    for t in range(len(out)):
        pairs, c = contrasts.pairs[t], contrasts.coefficients[t]
        for x in range(contrasts.sizes[t]):
            row, total = covariance[pairs[x]], 0.0
            for y in range(x):
                total += c[y] * row[pairs[y]]
            out[t] += c[x] * (2 * total + c[x] * row[pairs[x]])
