"""Choosing the model by BIC (Schwarz, 1978), with no more classes than its components amount to."""

from dataclasses import dataclass, replace
from functools import cache
from operator import attrgetter

import numpy as np

from simstudy.errors import InputError, counted, option
from simstudy.mixture import diagnosis
from simstudy.mixture.coordinates import Coordinates
from simstudy.mixture.discreteness import copied_rows, heaped_values, rounding_variances
from simstudy.mixture.merging import find_classes
from simstudy.mixture.multistart.search import MultistartSearch
from simstudy.mixture.rows import Rows
from simstudy.mixture.searching import USUAL_COUNTS, Candidate, Request, Tried, scan
from simstudy.mixture.staged.search import StagedSearch
from simstudy.mixture.structures import FACTOR, distinct_structures

FEW_OUTLIERS = 4  # fewer than this cannot make a class of their own
FEW_ROWS = 5000  # among more, they hardly change the tails
MOST_VARIABLES = 100
MOST_CELLS = 50_000_000  # rows times components; each takes about 70 bytes


@dataclass(frozen=True)
class Comparison:
    """The models fitted, best first, and those that could not be. `rounding` is H in the data's units.

    `components` is the g that BIC alone would take, if that is more than there are classes.
    """

    candidates: list[Candidate]
    failures: list[Tried]
    coordinates: Coordinates
    rounding: np.ndarray | None
    components: int | None = None


def compare_models(rows: Rows, request: Request) -> Comparison:
    """Fit the models that were asked for."""
    _require_fittable(rows, request)
    counts = [g for g in request.counts or USUAL_COUNTS if not _lack_of_room(rows, request, g)]
    if request.plain:
        return _compare_maxima(rows, request, counts)
    coordinates = replace(rows.sphering, factor=np.eye(len(rows.names)))  # the structures need the columns
    values = rows.in_sequence(coordinates.apply(rows.values))
    rounding = rounding_variances(rows.values) if request.penalty else None
    allowance = None if rounding is None else rounding / coordinates.spread**2
    search = StagedSearch(values, rows.opens, allowance, request)
    counts = scan(search.candidates, counts, patient=request.counts is not None)
    failures = _failures(search.ranked(counts), counts, rows, request)
    leader = search.leader(counts) if request.penalty else None
    if leader and leader.g > counts[0]:
        classes = find_classes(values, _ignored_values(rows), search, leader)
        g = min(count for count in counts if count >= len(classes))
        found = []
        if g < leader.g:
            found = search.fit_classes(classes) if 1 < len(classes) == g else search.finish([g])
        if found:
            found += [fit for fit in search.ranked(counts) if fit.g < g and fit.bic > found[0].bic]
            return Comparison(found, failures, coordinates, rounding, components=leader.g)
    return Comparison(search.finish(counts), failures, coordinates, rounding)


def _ignored_values(rows: Rows) -> np.ndarray:
    """Whether each value (N, p) is in a heap, in a stray outlier, or in a copy of another row.

    Heaps and copies pass for tight classes. An outlier makes every class's tails too heavy, and components
    then fill out their shoulders.
    """
    stray = diagnosis.outlying(rows)[0]
    stray &= stray.sum() < FEW_OUTLIERS and len(stray) < FEW_ROWS
    ignored = heaped_values(rows.values) | (stray | copied_rows(rows.values))[:, None]
    return rows.in_sequence(ignored) == 1  # a chain's empty steps are NaN


def _compare_maxima(rows: Rows, request: Request, counts: list[int]) -> Comparison:
    """Find the plain maximum of the likelihood for each family and g."""
    sphering = rows.sphering
    values = rows.in_sequence(sphering.apply(rows.values))
    search = MultistartSearch(values, rows.opens, sphering.factor, request.effort)

    @cache
    def candidates(g: int) -> list[Candidate]:
        found = []
        for family in request.families:
            for maximum in search.maxima(family, g):
                if sphering.mixture(family, maximum.estimate.theta, markov=rows.markov):
                    found.append(maximum)
                    break
        return sorted(found, key=attrgetter("bic"))

    counts = scan(candidates, counts, patient=request.counts is not None)
    found = sorted((fit for g in counts for fit in candidates(g)), key=attrgetter("bic"))
    return Comparison(found, _failures(found, counts, rows, request), sphering, None)


def _require_fittable(rows: Rows, request: Request) -> None:
    p = len(rows.names)
    if p > MOST_VARIABLES:
        raise InputError(
            f"{p:,} variables are more than the limit of {MOST_VARIABLES}; choose with {option('columns')}"
        )
    if p < 3 and FACTOR in (request.structures or ()):
        raise InputError(
            f"{option('covariance', 'factor')} needs at least 3 variables, and the data have {p}"
        )
    if reason := _lack_of_room(rows, request, (request.counts or USUAL_COUNTS)[0]):
        raise InputError(reason)
    if rows.opens is not None and rows.opens.all():
        raise InputError("every sequence has just one row, so the data hold no transitions")


def _lack_of_room(rows: Rows, request: Request, g: int) -> str | None:
    """Why g classes cannot be fitted to this many rows, if they cannot."""
    n, p = rows.values.shape
    each = min(structure.least_size(p) for structure in request.structures or distinct_structures(g, p))
    if n < max(g * each, p + 2):
        return (
            f"too few rows for g = {g}: in {counted(p, 'dimension')} it needs {max(g * each, p + 2):,}, "
            f"and the data have {n:,}"
        )
    if n * g > MOST_CELLS:
        return f"{n:,} rows times g = {g} is above the limit of {MOST_CELLS:,}"
    return None


def _failures(found: list[Candidate], counts: list[int], rows: Rows, request: Request) -> list[Tried]:
    """The models that were asked for and not fitted. A staged search answers only for each g as a whole."""
    failures, fitted = [], {(fit.family.name, fit.g) for fit in found}
    names = [family.name for family in request.families]
    for g in request.counts or counts:
        missing = [name for name in names if (name, g) not in fitted]
        if not request.plain:
            missing = [", ".join(names)] if missing == names else []
        for name in missing:
            reason = _lack_of_room(rows, request, g) or diagnosis.why_none_survived(rows, name, g)
            failures.append(Tried(name, None, g, failure=reason))
    return failures
