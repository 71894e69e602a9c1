"""Fitting a factor model to a user's data."""

import math
from collections.abc import Sequence
from itertools import compress
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np

from simstudy.data import Sample, residual_graph, sample
from simstudy.errors import Problems, unknown
from simstudy.factor.estimation import METHODS, Estimate, at_bound, edge_array, estimate
from simstudy.factor.freedom import check_model, freedom
from simstudy.factor.goodness import chi_square, judged, log_likelihood
from simstudy.factor.model import FactorFit
from simstudy.factor.rotation import ROTATIONS, rotate
from simstudy.scaling import standardised

if TYPE_CHECKING:
    import networkx as nx

MAX_STARTS = 10_000


def fit(
    data: Any,
    k: int,
    *,
    edges: Any = None,
    n_obs: int | None = None,
    columns: Sequence[str] | None = None,
    method: str = "ml",
    rotation: str = "varimax",
    power: float = 4,
    starts: int | None = None,
    seed: int = 0,
    compiled: bool = True,
) -> FactorFit:
    """Fit k factors to observations or, if `n_obs` is given, to a covariance or correlation matrix.

    Args:
        edges: Correlated residuals, for `ml`: pairs by name or number, text such as "x1~~x2", or a graph.
        method: `ml`, `uls`, `gls` or `principal_axis`.
        rotation: `varimax`, `promax`, `none`, `raw_varimax` or `normalised_promax`.
        power: The exponent of promax's target.
        starts: How many starts to try. By default, more where rival minima are likely.
        seed: Of the random starts.
        compiled: Whether to use machine code, which is faster for many fits but slower to load for one.
    """
    _check_options(k, method, rotation, power, starts, seed)
    seen = sample(data, n_obs=n_obs, columns=columns)
    graph = None if edges is None else residual_graph(edges, seen.names)
    pairs = edge_array(graph)
    check_model(len(seen.names), k, len(pairs), method)
    correlation = standardised(seen.covariance)[0]
    first = closed_form_start(correlation, k, graph, seen.n_obs) if len(pairs) else None
    found = estimate(correlation, k, method, pairs, first=first, starts=starts, seed=seed, compiled=compiled)

    free = freedom(found.loadings, pairs)
    if free.identified:
        pattern, phi = rotate(found.loadings, rotation, power=power, compiled=compiled)
        theta, bounded = found.theta, at_bound(found.theta)
    else:
        pattern, phi, theta = (
            np.full(shape, np.nan) for shape in (found.loadings.shape, (k, k), correlation.shape)
        )
        bounded = np.zeros_like(free.loose)
    return FactorFit(
        sample=seen,
        method=method,
        rotation=rotation,
        loadings=pattern,
        factor_correlations=phi,
        theta=theta,
        edges=tuple((seen.names[i], seen.names[j]) for i, j in pairs.tolist()),
        converged=found.converged,
        starts=found.starts,
        identified=free.identified,
        undetermined=tuple(compress(seen.names, free.loose)),
        heywood=tuple(compress(seen.names, bounded)),
        **_statistics(found, seen, method, free.df),
    )


def closed_form_start(correlation: np.ndarray, k: int, graph: "nx.Graph | None", n_obs: int) -> Any:
    """The Θ that a certificate of identifiability gives, or None."""
    from simstudy.identifiability import closed_form

    recovery = closed_form(correlation, k, graph, n_obs)
    return None if recovery is None else recovery.theta


def _statistics(found: Estimate, seen: Sample, method: str, df: int) -> dict[str, Any]:
    (correlation, scale), n_obs = standardised(seen.covariance), seen.n_obs
    test = judged(chi_square(found, correlation, n_obs, method), df, n_obs, found.converged)
    plain = judged((n_obs - 1) * found.discrepancy, df, n_obs, found.converged) if method == "ml" else test
    loglik = log_likelihood(found.fitted, correlation, scale, n_obs)
    parameters = math.comb(len(scale) + 1, 2) - df
    return {
        "discrepancy": found.discrepancy,
        "df": df,
        "chi_square": test.chi_square,
        "p_value": test.p_value,
        "chi_square_uncorrected": plain.chi_square,
        "p_value_uncorrected": plain.p_value,
        "rmsea": test.rmsea,
        "loglik": loglik,
        "aic": 2 * parameters - 2 * loglik,
        "bic": math.log(n_obs) * parameters - 2 * loglik,
    }


def _check_options(k: Any, method: Any, rotation: Any, power: Any, starts: Any, seed: Any) -> None:
    problems = Problems()
    if not isinstance(k, Integral) or isinstance(k, bool) or int(k) < 1:
        problems.add(f"k must be a whole number of factors, at least 1, not {k!r}")
    for what, value, known in (("method", method, METHODS), ("rotation", rotation, ROTATIONS)):
        if value not in known:
            problems.add(unknown(what, value, known))
    if not isinstance(power, Real) or not 1 <= float(power) <= 10:
        problems.add(f"power must lie between 1 and 10, not {power!r}")
    if starts is not None and (not isinstance(starts, Integral) or not 1 <= int(starts) <= MAX_STARTS):
        problems.add(f"starts must be a whole number from 1 to {MAX_STARTS:,}, not {starts!r}")
    if not isinstance(seed, Integral) or int(seed) < 0:
        problems.add(f"seed must be a whole number, at least 0, not {seed!r}")
    problems.raise_any()
