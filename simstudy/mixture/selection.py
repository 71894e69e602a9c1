"""Choosing the number of classes, the family and the structure by BIC (Schwarz, 1978)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

import numpy as np

from simstudy.errors import InputError, counted, listing, option
from simstudy.mixture import diagnosis
from simstudy.mixture.coordinates import Coordinates
from simstudy.mixture.discreteness import copied_rows, featureless_columns, rounding_variances
from simstudy.mixture.model import Mixture
from simstudy.mixture.multistart.search import MultistartSearch
from simstudy.mixture.rows import Rows
from simstudy.mixture.searching import USUAL_COUNTS, Candidate, Request, Tried
from simstudy.mixture.staged.search import StagedSearch
from simstudy.mixture.structures import distinct_structures

PATIENCE = 3  # unless g is given, stop after this many values of it without a better BIC
FEW_OUTLIERS = 4  # fewer than this cannot make a class of their own
FEW_ROWS = 5000  # among more, they hardly change the tails
MOST_CELLS = 50_000_000  # rows times components; each takes about 70 bytes


@dataclass(frozen=True)
class Comparison:
    """The models fitted, best first, and those that could not be. `rounding` is H in the data's units."""

    candidates: list[Candidate]
    failures: list[Tried]
    coordinates: Coordinates
    rounding: np.ndarray | None
    notes: tuple[str, ...] = ()


def compare_models(rows: Rows, request: Request, sphering: Coordinates) -> Comparison:
    """Fit the models that were asked for."""
    if request.plain:
        search = _PlainSearch(rows, request, sphering)
        counts = _counts_tried(search, rows, request)
        found = search.finish(counts)
        return Comparison(found, _failures(found, counts, rows, request, sphering), sphering, None)
    coordinates = sphering.unrotated()
    rounding = rounding_variances(rows.values) if request.penalty else None
    staged = _staged_search(rows.in_sequence(rows.values), rows.opens, request, coordinates, rounding)
    counts = _counts_tried(staged, rows, request)
    found = staged.finish(counts)
    comparison = Comparison(found, _failures(found, counts, rows, request, sphering), coordinates, rounding)
    if request.penalty and rows.opens is None and found and found[0].g > counts[0]:
        most, notes = _most_classes_shown(rows, request, sphering, found[0].g)
        if notes and (fewer := staged.finish([g for g in counts if g <= most])):
            return replace(comparison, candidates=fewer, notes=notes)
    return comparison


def lack_of_room(rows: Rows, request: Request, g: int) -> str | None:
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


class _PlainSearch:
    """A `MultistartSearch` for each family, with the methods of a `StagedSearch`."""

    def __init__(self, rows: Rows, request: Request, sphering: Coordinates) -> None:
        self.rows, self.opens = rows.in_sequence(sphering.apply(rows.values)), rows.opens
        self.request, self.sphering = request, sphering
        self.found: list[Candidate] = []

    def candidates(self, g: int) -> list[Candidate]:
        for family in self.request.families:
            search = MultistartSearch(
                family, g, self.rows, self.opens, self.sphering.factor, self.request.effort
            )
            for maximum in search.run():
                if as_mixture(maximum, self.sphering, markov=self.opens is not None):
                    self.found.append(maximum)
                    break
        return self.finish([g])

    def finish(self, counts: Sequence[int]) -> list[Candidate]:
        return sorted((fit for fit in self.found if fit.g in counts), key=attrgetter("bic"))


def as_mixture(fit: Candidate, coordinates: Coordinates, *, markov: bool) -> Mixture | None:
    """A fit in the data's units. None if an outlier has stretched a Σ until it is all but singular."""
    try:
        return coordinates.mixture(fit.family, fit.estimate.theta, markov=markov)
    except InputError:
        return None


def _staged_search(
    values: np.ndarray,
    opens: np.ndarray | None,
    request: Request,
    coordinates: Coordinates,
    rounding: np.ndarray | None,
) -> StagedSearch:
    allowance = None if rounding is None else rounding / coordinates.spread**2
    return StagedSearch(coordinates.apply(values), opens, allowance, request)


def _counts_tried(search: StagedSearch | _PlainSearch, rows: Rows, request: Request) -> list[int]:
    """Fit each number of classes in turn. Returns those for which the data have room."""
    tried, best_g, best_bic = [], 0, math.inf
    for g in request.counts or USUAL_COUNTS:
        if lack_of_room(rows, request, g) or (request.counts is None and g > best_g + PATIENCE):
            break
        tried.append(g)
        found = search.candidates(g)
        if found and found[0].bic < best_bic:
            best_g, best_bic = g, found[0].bic
    return tried


def _most_classes_shown(
    rows: Rows, request: Request, sphering: Coordinates, g: int
) -> tuple[int, tuple[str, ...]]:
    """How many of g classes remain without what is no evidence of any, and a note if that is fewer.

    A featureless column draws classes that imitate its histogram. A stray outlier makes the tails of every
    class too heavy, and so draws classes that fill out their shoulders. A few rows that were copied
    pass for a small, tight class.
    """
    featureless, stray = featureless_columns(rows.values), diagnosis.outlying(rows, sphering)[0]
    stray &= stray.sum() < FEW_OUTLIERS and len(stray) < FEW_ROWS
    causes = ["make up for the outliers"] if stray.any() else []
    if (copied := copied_rows(rows.values)).any():
        causes.append(f"follow {counted(int(copied.sum()), 'row')} that are copies of others")
    if featureless.any():
        columns = listing((repr(rows.names[j]) for j in np.flatnonzero(featureless)), 8)
        reason = "few values, no valley, and no relation to another column"
        causes.append(f"imitate the histograms of {columns} ({reason})")
    if not causes:
        return g, ()
    counts = [count for count in request.counts or USUAL_COUNTS if count <= g]
    shown = counts[0]
    if not featureless.all():
        values = rows.values[~stray & ~copied][:, ~featureless]
        values = values[:, np.nanmax(values, axis=0) > np.nanmin(values, axis=0)]
        shown = _chosen_g(values, replace(request, counts=counts, structures=None)) or g
    if shown == g:
        return g, ()
    note = f"BIC alone would take {g} classes, but only to {' or '.join(causes)}."
    return shown, (f"{note} {option('g', g)} fits them all the same.",)


def _chosen_g(values: np.ndarray, request: Request) -> int | None:
    """The number of classes that BIC prefers for independent rows (N, p), if any can be fitted."""
    values = values[~np.isnan(values).all(axis=1)]
    if not values.size:
        return None
    search = _staged_search(
        values, None, request, Coordinates.standardising(values), rounding_variances(values)
    )
    found = search.finish(request.counts or ())
    return found[0].g if found else None


def _failures(
    found: list[Candidate], counts: list[int], rows: Rows, request: Request, sphering: Coordinates
) -> list[Tried]:
    """The models that were asked for and not fitted. A staged search answers only for each g as a whole."""
    failures, fitted = [], {(fit.family.name, fit.g) for fit in found}
    names = [family.name for family in request.families]
    for g in request.counts or counts:
        missing = [name for name in names if (name, g) not in fitted]
        if not request.plain:
            missing = [", ".join(names)] if missing == names else []
        for name in missing:
            reason = lack_of_room(rows, request, g) or diagnosis.why_none_survived(rows, sphering, name, g)
            failures.append(Tried(name, None, g, failure=reason))
    return failures
