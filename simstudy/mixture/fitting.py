"""Fitting mixtures by maximum likelihood, and choosing among them by BIC."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice, product
from typing import Any, Unpack

import numpy as np

from simstudy.data import Selection
from simstudy.errors import InputError, Problems, option
from simstudy.mixture import diagnosis
from simstudy.mixture.classification import classify
from simstudy.mixture.coordinates import Sphering
from simstudy.mixture.families import FAMILIES, Family, find_family
from simstudy.mixture.multistart.quasi_newton import CONVERGED
from simstudy.mixture.multistart.search import Effort, Search
from simstudy.mixture.result import MixtureFit
from simstudy.mixture.rows import Rows, for_fitting

MOST_COMPONENTS = 50
MOST_VARIABLES = 100
MOST_STARTS = 10_000
MOST_CELLS = 50_000_000  # rows times components; each takes about 70 bytes


def fit(
    data: Any,
    g: int | Iterable[int],
    family: str | Iterable[str] = "skew_t",
    *,
    markov: bool = False,
    sequence: Any = None,
    time: Any = None,
    starts: int | None = None,
    seed: int = 0,
    tolerance: float = 1e-9,
    max_iter: int = 2000,
    **selection: Unpack[Selection],
) -> MixtureFit:
    """Fit g components to a DataFrame or array (N, p). Of several g or families, return the best by BIC.

    Args:
        family: A name from `FAMILIES`, several, or "all".
        markov: Whether the labels follow a Markov chain down the rows. `sequence` and `time` imply it.
        sequence: A column's name, or a value for each row, that splits the rows into separate sequences.
        time: Likewise, to order the rows within a sequence.
        starts: How many fresh starts to make. By default it suits the problem.
        tolerance: Stop when the log-likelihood can gain no more than this for each row.
        max_iter: The most accelerated steps in one climb.
        selection: `columns`, `exclude` and `na`, as in `simstudy.data.observations`.

    >>> rows = np.random.default_rng(0).normal(size=(200, 2)) + np.repeat([[0], [6]], 100, axis=0)
    >>> fit(rows, range(1, 4), "normal").g
    2
    """
    effort = Effort(starts, tolerance, max_iter)
    models = _checked(g, family, effort, seed)
    table = for_fitting(data, selection, markov or sequence is not None or time is not None, sequence, time)
    _require_room(table, min(count for _, count in models))
    if table.opens is not None and table.opens.all():
        raise InputError("every sequence has just one row, so the data hold no transitions")
    sphering = Sphering.of(table.values, table.names)
    sphered = sphering.apply(table.values)
    best, tried = None, []
    for kind, count in models:
        try:
            found = _fit_one(kind, count, table, sphering, sphered, effort, np.random.default_rng(seed))
        except InputError as error:
            tried.append(_record(kind, count, table, None) | {"failure": str(error)})
            continue
        tried.append(_record(kind, count, table, found))
        best = found if best is None or found.bic < best.bic else best
    if best is None:
        raise InputError(tried[0]["failure"])
    notes = (*table.notes, *diagnosis.outliers(table, sphered), *diagnosis.ties(table, 0.15), *best.notes)
    return replace(best, notes=notes, tried=tuple(tried))


def _fit_one(
    family: Family,
    g: int,
    table: Rows,
    sphering: Sphering,
    sphered: np.ndarray,
    effort: Effort,
    rng: np.random.Generator,
) -> MixtureFit:
    _require_room(table, g)
    outcome = Search(family, g, table.in_sequence(sphered), table.opens, sphering.factor, effort, rng).run()
    for point in outcome.maxima:
        try:
            model = sphering.mixture(family, outcome.problem, point.theta)
        except InputError:  # an outlier has stretched Σ until it is singular to working precision
            continue
        converged = point.status == CONVERGED
        notes = diagnosis.cautions(model, converged=converged, spurious=point.penalty > 0)
        return MixtureFit(
            **vars(replace(classify(model, table), notes=tuple(notes))),
            model=model,
            converged=converged,
            iterations=point.steps,
            starts=outcome.starts,
            dropped_starts=outcome.dropped,
        )
    raise InputError(diagnosis.why_none_survived(table, sphered, family.name, g))


def _record(family: Family, g: int, table: Rows, found: MixtureFit | None) -> dict[str, Any]:
    n_params = family.n_params(g, len(table.names), markov=table.opens is not None)
    scores = {name: getattr(found, name) if found else math.nan for name in ("loglik", "aic", "bic")}
    converged = found is not None and found.converged
    return {
        "family": family.name,
        "g": g,
        "n_params": n_params,
        **scores,
        "converged": converged,
        "failure": None,
    }


def _checked(g: Any, family: Any, effort: Effort, seed: Any) -> list[tuple[Family, int]]:
    """Every model to fit, or one error with all that is wrong in the arguments."""
    problems = Problems()
    families: list[Family] = []
    counts = (
        list(islice(g, MOST_COMPONENTS + 1)) if isinstance(g, Iterable) and not isinstance(g, str) else [g]
    )
    for name in family if isinstance(family, Iterable) and not isinstance(family, str) else [family]:
        with problems.noted():
            families += FAMILIES.values() if name == "all" else [find_family(name)]
    for count in counts:
        problems.whole("g", count, 1, MOST_COMPONENTS)
    if effort.starts is not None:
        problems.whole("starts", effort.starts, 1, MOST_STARTS)
    problems.whole("max_iter", effort.max_iter, 1, 10**9)
    problems.whole("seed", seed, 0, 2**64)
    problems.real("tolerance", effort.tolerance, 0, 1, closed=False)
    problems.raise_any()
    if not counts or not families:
        raise InputError("give at least one g and one family")
    return list(product(dict.fromkeys(families), sorted(set(map(int, counts)))))


def _require_room(table: Rows, g: int) -> None:
    n, p = table.values.shape
    if p > MOST_VARIABLES:
        raise InputError(
            f"{p:,} variables are more than the limit of {MOST_VARIABLES}; choose with {option('columns')}"
        )
    if n < g * (p + 2):
        raise InputError(
            f"too few rows for g = {g}: each component needs {p + 2} in {p} dimension{'s' * (p > 1)}, "
            f"which makes {g * (p + 2):,}, and the data have {n:,}"
        )
    if n * g > MOST_CELLS:
        raise InputError(f"{n:,} rows times g = {g} is above the limit of {MOST_CELLS:,}")
