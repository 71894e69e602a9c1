"""Fitting a factor model to a user's data. It sits above `identifiability`, whose certificate it reports."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any, Unpack

import numpy as np

from simstudy import identifiability
from simstudy.data import Sample, SampleOptions, residual_graph, sample
from simstudy.errors import Problems, option
from simstudy.factor.comparison import Comparison
from simstudy.factor.estimation.exploratory import edge_array
from simstudy.factor.estimation.solution import (
    METHODS,
    Solution,
    Specification,
    default_method,
    has_normal_theory,
    solve,
)
from simstudy.factor.inference.freedom import MAX_VARIABLES, check_model, counted_df
from simstudy.factor.inference.goodness import TESTS, default_test
from simstudy.factor.inference.standard_errors import KINDS
from simstudy.factor.result import FactorFit
from simstudy.factor.rotation import ROTATIONS, rotate
from simstudy.moments import MISSING, Moments, choose
from simstudy.sem.syntax import Model, read_model

MAX_STARTS = 10_000


def fit(
    data: Any,
    k: int | str | Iterable[int] | None = None,
    *,
    edges: Any = None,
    model: Any = None,
    n_obs: int | None = None,
    method: str = "auto",
    correlation: str = "auto",
    ordinal: Sequence[str] | None = None,
    missing: str = "auto",
    test: str = "auto",
    se: str = "auto",
    rotation: str | None = None,
    power: float = 4,
    starts: int | None = None,
    seed: int = 0,
    compiled: bool = True,
    **reading: Unpack[SampleOptions],
) -> Any:
    """Fit a factor model to observations or, if `n_obs` is given, to a covariance or correlation matrix.

    Returns a `FactorFit`, or a `Comparison` if `k` is a range.

    Args:
        k: The number of factors, or a range such as `range(1, 7)` or "1-6".
        edges: Correlated residuals: pairs by name or number, text such as "x1~~x2", or a graph.
        model: A confirmatory model in lavaan's syntax, as text or a file. It supplies k, columns and edges.
        method: `ml`, `dwls`, `uls`, `gls` or `principal_axis`. `auto` is `dwls` if a column is ordinal, and
            otherwise `ml`, which for incomplete rows is full-information ML.
        correlation: `auto`, `pearson` or `polychoric`. See `simstudy.moments.choose`, also for the next two.
        ordinal: The ordinal columns.
        missing: `auto` or `listwise`.
        test: `scaled`, which holds without normality, `normal` or `small_sample`. `auto` is `scaled`,
            except for a matrix.
        se: The standard errors: `robust` or `normal`. `auto` is `robust` unless the rows look normal.
        rotation: `varimax` (the default), `promax`, `oblimin`, `geomin`, `none`, `raw_varimax` or
            `normalised_promax`.
        power: The exponent of promax's target.
        starts: How many starts to try. By default, more where rival minima are likely.
        seed: Of the random starts.
        compiled: Whether to use machine code, which is faster for many fits but slower to load for one.
        reading: `columns`, `exclude`, `na` and `matrix`, as in `simstudy.data.sample`.

    >>> matrix = np.full((4, 4), 0.49) + 0.51 * np.eye(4)
    >>> fit(matrix, 1, n_obs=200, compiled=False).loadings.round(2).ravel()
    array([0.7, 0.7, 0.7, 0.7])
    >>> fit(matrix, model="A =~ x1 + x2; B =~ x3 + x4", n_obs=200).df
    1
    """
    problems = Problems()
    for name, value, known in (
        ("method", method, ("auto", *METHODS)),
        ("missing", missing, MISSING),
        ("test", test, ("auto", *TESTS)),
        ("se", se, KINDS),
        ("rotation", rotation, (None, *ROTATIONS)),
    ):
        problems.choice(name, value, known)
    problems.real("power", power, 1, 10)
    problems.whole("starts", 1 if starts is None else starts, 1, MAX_STARTS)
    problems.whole("seed", seed, 0)
    if model is None:
        counts = _factor_counts(k, problems)
        problems.raise_any()
    else:
        model = read_model(model)
        _check_beside_model(model, k, edges, rotation, reading.get("columns"), problems)
        problems.raise_any()
        counts, reading["columns"] = [model.k], model.variables

    seen = sample(data, n_obs=n_obs, missing="keep" if missing == "auto" else missing, **reading)
    model = model and model.only(seen.names)
    moments = choose(seen, correlation=correlation, ordinal=ordinal)
    graph = None if edges is None else residual_graph(edges, seen.names)
    pairs = edge_array(model.edges if model else graph)
    method = default_method(moments) if method == "auto" else method
    _check_against_data(moments, method, test, se)

    def fitted(count: int, test: str) -> FactorFit:
        check_model(len(seen.names), count, len(pairs), method, model)
        start = _closed_form(moments, count, graph) if graph is not None and len(pairs) else None
        solution = solve(
            moments, Specification(count, method, pairs, model, starts, seed, compiled=compiled), start
        )
        chosen = default_test(solution) if test == "auto" else test
        return _result(solution, seen, graph, "none" if model else rotation or "varimax", power, chosen, se)

    first = fitted(counts[0], test)
    if model or not isinstance(k, Iterable) or (isinstance(k, str) and k.strip().isdecimal()):
        return first
    n = len(seen.names)
    skipped = tuple(count for count in counts[1:] if count >= n or counted_df(n, count, len(pairs)) < 0)
    others = {count: fitted(count, first.test) for count in counts[1:] if count not in skipped}
    return Comparison({counts[0]: first} | others, skipped)


def _factor_counts(k: Any, problems: Problems) -> list[int]:
    """The values of k, ascending, from a number, several numbers, or text such as "1-3,5"."""
    if k is None:
        problems.add(f"give the number of factors with {option('k')}, or a model with {option('model')}")
        return []
    if isinstance(k, str):
        spans = [re.fullmatch(r"\s*(\d{1,4})\s*(?:[-–:]\s*(\d{1,4})\s*)?", part) for part in k.split(",")]
        found = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0) for span in spans]
        counts = [count for span in found for count in span] if all(found) else []
    else:
        counts = list(islice(k, MAX_VARIABLES)) if isinstance(k, Iterable) else [k]
    if not counts:
        problems.add(f"{option('k')} must be a whole number of at least 1, or a range such as 1-6, not {k!r}")
    for count in counts:
        problems.whole("k", count, 1)
    return [] if problems.messages else sorted({int(count) for count in counts})


def _check_beside_model(
    model: Model, k: Any, edges: Any, rotation: Any, columns: Any, problems: Problems
) -> None:
    if k is not None and str(k).strip() != str(model.k):
        problems.add(f"{option('k')} is {k}, but the model has {model.k}; leave it out")
    if edges is not None:
        problems.add(f"{option('edges')} cannot be used with a model; write each in it, as 'x1 ~~ x2'")
    if columns is not None:
        problems.add(f"{option('columns')} cannot be used with a model, which names its own variables")
    if rotation not in (None, "none"):
        problems.add(f"{option('rotation')} cannot be used with a model, whose zeros fix the factors")


def _check_against_data(moments: Moments, method: str, test: str, se: str) -> None:
    """Refuse the options that have no meaning for this kind of data."""
    problems = Problems()
    for name, value, needs_rows in (
        ("method", method, "dwls"),
        ("test", test, "scaled"),
        ("se", se, "robust"),
    ):
        if moments.values is None and value == needs_rows:
            problems.add(f"{option(name, value)} needs the observations, not a matrix")
    if se == "normal" and not has_normal_theory(moments, method):
        problems.add(f"{option('se', se)} does not hold for {method} on {moments.description}")
    if test == "small_sample" and (method, moments.kind) != ("ml", "pearson"):
        problems.add(f"{option('test', test)} is only for ml on complete, continuous data, or on a matrix")
    if moments.kind == "em" and method != "ml" and not moments.em.exact:
        problems.add(
            f"{method} has no valid test for so many incomplete variables; use {option('method', 'ml')}, "
            f"which is full-information ML, or {option('missing', 'listwise')}"
        )
    if method in ("ml", "gls") and not _is_definite(moments):
        problems.add(
            f"the latent correlations are not positive definite, so {method} cannot fit them; "
            f"use {option('method', 'dwls')}"
        )
    problems.raise_any()


def _is_definite(moments: Moments) -> bool:
    return moments.kind != "latent" or np.linalg.eigvalsh(moments.correlation)[0] > 1e-6


def _closed_form(moments: Moments, k: int, graph: Any) -> np.ndarray | None:
    """The Θ that a certificate of identifiability gives, as a start."""
    if not _is_definite(moments):
        return None
    recovery = identifiability.closed_form(moments.correlation, k, graph, moments.n_obs)
    return None if recovery is None else recovery.theta


def _identification(*arguments: Any) -> Any:
    return identifiability.identification(*arguments)


def _result(
    solution: Solution, seen: Sample, graph: Any, rotation: str, power: float, test: str, se: str
) -> FactorFit:
    """Standardise and rotate the estimates, or blank them if they are not determined."""
    found, scale, specification = solution.estimate, solution.scale, solution.specification
    loadings, phi, theta = found.loadings / scale[:, None], found.phi, found.theta / scale / scale[:, None]
    if not solution.freedom.determined:
        loadings, phi, theta = (np.full(each.shape, np.nan) for each in (loadings, phi, theta))
    elif not specification.model:
        loadings, phi = rotate(loadings, rotation, power=power, compiled=specification.compiled)
    return FactorFit(
        solution=solution,
        sample=seen,
        test=test,
        asked_se=se,
        rotation=rotation,
        power=power,
        loadings=loadings,
        factor_correlations=phi,
        theta=theta,
        identify=partial(_identification, solution.moments, specification.k, graph, specification.model),
    )
