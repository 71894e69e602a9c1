"""Checking a user's own data, or a residual graph alone."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from simstudy.data import Sample, residual_graph, sample
from simstudy.data.names import default_names
from simstudy.errors import InputError, Problems, unknown
from simstudy.identifiability.batch.graph_search import CRITERIA
from simstudy.identifiability.minor_graph import MAX_K
from simstudy.identifiability.one_sample import Inquiry
from simstudy.identifiability.p_values import Tester
from simstudy.identifiability.rank_tests import METHODS
from simstudy.identifiability.rank_tests.samples import Rows
from simstudy.identifiability.result import Check
from simstudy.scaling import standardised

MAX_VARIABLES = 500


def check(
    data: Any,
    k: int,
    *,
    edges: Any = None,
    n_obs: int | None = None,
    columns: Sequence[str] | None = None,
    method: str | None = None,
    criterion: str = "closure",
    alpha: float = 0.05,
    n: int | None = None,
) -> Check:
    """Test whether the k-factor model with these correlated residuals is globally identified.

    Args:
        data: Observations as a DataFrame or array; with `n_obs`, a covariance or correlation matrix; or
            None, with `n` variables, to ask whether any data could certify the graph.
        k: The number of factors, from 1 to 8.
        edges: Pairs of variables by name or by number from 1, text such as "a ~~ b", or a networkx graph.
        method: `wald`, `exact`, `pooled` or `robust`. The default is `robust`, or `pooled` for a matrix.
        criterion: `cover` or `closure`. The paper's procedure is `wald` with `cover`.
        alpha: The most that the chance of a false certificate may be.

    >>> check(np.full((4, 4), 0.5) + np.eye(4) / 2, 1, n_obs=100).verdict
    'identified'
    """
    _check_options(k, method, criterion, alpha)
    if data is None:
        if n is None or n_obs or columns:
            raise InputError(
                "give data, or else only the number of variables (-n) to ask about the graph alone"
            )
        found, names = None, _names(n, columns)
        tester = Tester(np.eye(n), 0, "pooled")
    else:
        found = sample(data, n_obs=n_obs, columns=columns)
        if n not in (None, len(found.names)):
            raise InputError(
                f"n={n}, but the data have {len(found.names)} variables. The sample size is --n-obs."
            )
        names, tester = _names(len(found.names), found.names), _tester(found, method)
    return Check.of(Inquiry(tester, residual_graph(edges, names), int(k), criterion, alpha), names, found)


def _check_options(k: Any, method: str | None, criterion: str, alpha: float) -> None:
    problems = Problems()
    if not isinstance(k, Integral) or not 1 <= int(k) <= MAX_K:
        problems.add(f"k must be a whole number from 1 to {MAX_K}, not {k!r}")
    if method not in (None, *METHODS):
        problems.add(unknown("method", method, METHODS))
    if criterion not in CRITERIA:
        problems.add(unknown("criterion", criterion, CRITERIA))
    if not 0 < alpha < 1:
        problems.add(f"alpha must lie strictly between 0 and 1, not {alpha!r}")
    problems.raise_any()


def _names(n: int, given: Sequence[str] | None) -> tuple[str, ...]:
    if not 1 <= n <= MAX_VARIABLES:
        raise InputError(f"the check takes 1 to {MAX_VARIABLES} variables, not {n:,}")
    return tuple(given or default_names(n))


def _tester(found: Sample, method: str | None) -> Tester:
    method = method or ("pooled" if found.values is None else "robust")
    (correlation, scale), rows = standardised(found.covariance), None
    if method == "robust":
        if found.values is None:
            raise InputError("the method robust needs the observations, not a matrix; use pooled")
        rows = Rows(((found.values - found.values.mean(axis=0)) / scale)[None])
    return Tester(correlation, found.n_obs, method, rows)
