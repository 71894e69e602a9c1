"""`fit`: check the arguments and the rows, compare the models, and classify the rows by the best."""

import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, Literal

from simstudy.data.names import number_ranges
from simstudy.errors import InputError, Problems, checked_keywords, option
from simstudy.mixture import diagnosis
from simstudy.mixture.classification import classify
from simstudy.mixture.em.parameters import CONVERGED
from simstudy.mixture.families import FAMILIES, Family, FamilyName, find_family
from simstudy.mixture.result import MixtureFit
from simstudy.mixture.rows import Rows, for_fitting
from simstudy.mixture.searching import USUAL_COUNTS, Candidate, Effort, Request, Tried
from simstudy.mixture.selection import Comparison, compare_models
from simstudy.mixture.structures import Structure, StructureName, find_structure
from simstudy.result import warn_unconverged

MOST_COMPONENTS = 50
MOST_STARTS = 10_000
USUAL_FAMILIES = ("normal", "t", "skew_normal", "skew_t")


@checked_keywords
def fit(
    data: Any,
    g: int | Iterable[int] | Literal["auto"] = "auto",
    family: FamilyName | Iterable[FamilyName] | Literal["auto", "all"] = "auto",
    *,
    covariance: StructureName | Iterable[StructureName] | Literal["auto"] = "auto",
    penalty: bool = True,
    missing: Literal["auto", "listwise"] = "auto",
    markov: bool = False,
    sequence: Any = None,
    time: Any = None,
    starts: int | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    max_iter: int | None = None,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    na: Any = None,
) -> MixtureFit:
    """Find classes in the rows of a DataFrame or array (N, p). BIC chooses whatever is not given.

    Args:
        g: The number of classes, or several to choose among. "auto" chooses from 1 to 9.
        family: One family or several. "auto" is normal, t, skew_normal and skew_t; "all" is all six.
        covariance: One structure or several. "auto" gives each family those that suit it.
        penalty: Whether to penalise the skewness and allow for rounding. Without it, and with
            `covariance="free"`, the fit is the highest maximum of the likelihood that many starts find.
        missing: "auto" uses incomplete rows too, and "listwise" drops them.
        markov: Whether the labels follow a Markov chain down the rows. `sequence` and `time` imply it.
        sequence: A column's name, or a value for each row, that splits the rows into separate sequences.
        time: Likewise, to order the rows within a sequence.
        starts: How many random starts to make. By default it suits the problem.
        tolerance: Stop when the log-likelihood gains no more than this for each row. By default it is 1e-9,
            or 1e-6 where the staged search needs a sample.
        max_iter: The most steps from one start. By default 2,000, or as few as 100 on large data.
        columns, exclude, na: As in `simstudy.data.observations`.

    >>> import numpy as np
    >>> found = fit(np.random.default_rng(0).normal(size=(200, 2)) + np.repeat([[0], [6]], 100, axis=0))
    >>> found.g, found.family, found.covariance
    (2, 'normal', 'equal_diagonal')
    """
    request = checked_request(g, family, covariance, penalty, Effort(starts, tolerance, max_iter, seed))
    chained = markov or sequence is not None or time is not None
    rows = for_fitting(
        data, {"columns": columns, "exclude": exclude, "na": na}, missing, chained, sequence, time
    )
    result = best_fit(rows, request, compare_models(rows, request))
    if not result.converged:
        warn_unconverged(diagnosis.unconverged())
    return result


def best_fit(rows: Rows, request: Request, comparison: Comparison) -> MixtureFit:
    """The best of the models compared, in the data's units."""
    for best in comparison.candidates:
        if model := comparison.coordinates.mixture(best.family, best.estimate.theta, markov=rows.markov):
            break
    else:
        reasons = [str(each.failure) for each in comparison.failures]
        raise InputError(reasons[0] if reasons else " ".join(diagnosis.outliers(rows)))
    classes, notes = classify(model, rows, comparison.rounding), []
    if components := comparison.components:
        notes.append(
            f"BIC alone would take {components} classes, but no valley divides some of them, and a skewed or "
            f"flat shape, tied values, outliers or copied rows explain them better. With g = {best.g} the "
            f"density is described only roughly; {option('g', components)} fits all the components."
        )
    if request.counts is None and best.g == USUAL_COUNTS[-1]:
        notes.append(f"{best.g} classes are the most that are tried unless {option('g')} asks for more.")
    if request.plain and best.estimate.penalty > 0:
        notes.append("A class is small and far narrower than the largest: perhaps an accident of sampling.")
    return MixtureFit(
        **vars(classes),
        model=model,
        covariance=best.structure.name,
        penalty=request.penalty,
        rounding=comparison.rounding,
        n_params=best.n_params,
        converged=best.estimate.status == CONVERGED,
        iterations=best.estimate.steps,
        starts=best.starts,
        dropped_starts=best.dropped,
        tried=_tried(comparison, best, classes.loglik),
        search_notes=tuple(notes),
    )


def _tried(comparison: Comparison, best: Candidate, loglik: float) -> tuple[Tried, ...]:
    """Every model tried, from the best on. `loglik` is that of the best, in the data's units."""
    tried = []
    for each in comparison.candidates[comparison.candidates.index(best) :]:
        own = loglik + (each.estimate.loglik - best.estimate.loglik)
        aic, bic = 2 * each.n_params - 2 * own, each.n_params * math.log(each.n_obs) - 2 * own
        converged = each.estimate.status == CONVERGED
        tried.append(
            Tried(each.family.name, each.structure.name, each.g, each.n_params, own, aic, bic, converged)
        )
    return (*tried, *comparison.failures)


def checked_request(g: Any, family: Any, covariance: Any, penalty: Any, effort: Effort) -> Request:
    """The models to fit, or one error with all that is wrong in the arguments."""
    problems = Problems()
    counts = None
    with problems.noted():
        if not isinstance(g, str):
            counts = list(islice(g, MOST_COMPONENTS + 1)) if isinstance(g, Iterable) else [g]
        elif g != "auto":
            counts = number_ranges("g", g)
    for count in counts or ():
        problems.whole("g", count, 1, MOST_COMPONENTS)
    families: list[Family] = []
    for name in (family_names := _listed(family)):
        with problems.noted():
            families += map(find_family, {"auto": USUAL_FAMILIES, "all": FAMILIES}.get(str(name), [name]))
    structures: list[Structure] | None = None
    if "auto" not in (names := _listed(covariance)):
        with problems.noted():
            structures = list(dict.fromkeys(map(find_structure, names)))
    problems.choice("penalty", penalty, [True, False])
    if effort.starts is not None:
        problems.whole("starts", effort.starts, 1, MOST_STARTS)
    if effort.max_iter is not None:
        problems.whole("max_iter", effort.max_iter, 1, 10**9)
    problems.whole("seed", effort.seed, 0, 2**64)
    if effort.tolerance is not None:
        problems.real("tolerance", effort.tolerance, 0, 1, closed=False)
    problems.raise_any()
    if counts == [] or not families or structures == []:
        raise InputError("give at least one g, one family and one covariance structure")
    if family_names == ["auto"] and structures and not all(each.suits_skewness for each in structures):
        families = [each for each in families if not each.skewed]
    counts = None if counts is None else sorted(set(map(int, counts)))
    return Request(counts, list(dict.fromkeys(families)), structures, bool(penalty), effort)


def _listed(names: Any) -> list[Any]:
    return list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
