"""Telling classes from components that only bend the density.

BIC spends components on any shape that the families lack, such as a flat or log-normal one (Baudry and
others, 2010). So components that no valley divides are counted again, against rivals that need none for
shape: a mixture on transformed columns, and one flat population. A clearly better rival wins.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from simstudy.mixture.discreteness import rounding_steps
from simstudy.mixture.em.iteration import run_em
from simstudy.mixture.em.parameters import ROOTS, Estimate, specify
from simstudy.mixture.em.tiles import tile_rows
from simstudy.mixture.em.workspace import workspace
from simstudy.mixture.searching import STRONG_EVIDENCE, Candidate, Request, scan, subsample
from simstudy.mixture.staged.search import NORMAL, SAMPLED_ROWS, StagedSearch
from simstudy.mixture.structures import EQUAL, FREE
from simstudy.mixture.transformations import Transformed, joined, most_normal
from simstudy.mixture.valleys import undivided_groups

CLEAR_VALLEY = 4.0  # standard errors. The fit has already sought out the deepest dips that chance made
FEWEST_VALUES = 8  # for judging the shape of a column
FLAT_POWERS = np.array([3, 5, 8, 14, 24])  # β, which is 1 for a normal law and infinite for a uniform one


class Explanation(NamedTuple):
    """A model of a group's rows: its likelihood on their own scale, and each row's class (N,)."""

    loglik: float
    n_params: float
    labels: np.ndarray


@dataclass(frozen=True)
class Group:
    """The rows (N, p) of components that no valley divides, or a sample of them. `n_obs` counts them all.

    Attributes:
        places: (N,): where each row lies in the data. In a chain, other rows keep their steps but are blank.
        labels: (N,): each row's component.
        offsets: (N, p): a value rounded to `steps` (p,) stands for the point this far into its step.
    """

    rows: np.ndarray
    opens: np.ndarray | None
    places: np.ndarray
    labels: np.ndarray
    steps: np.ndarray
    offsets: np.ndarray
    n_obs: int

    @cached_property
    def unrounded(self) -> np.ndarray:
        return self.rows + self.steps * (self.offsets - 0.5)

    @property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.rows).all(axis=1)

    def bic(self, explanation: Explanation) -> float:
        """BIC. A sample pays its share of the price of each parameter, and for what that gains by chance."""
        share = self.observed.sum() / self.n_obs
        return (share * math.log(self.n_obs) + 1 - share) * explanation.n_params - 2 * explanation.loglik


def find_classes(
    rows: np.ndarray, ignored: np.ndarray, search: StagedSearch, fit: Candidate
) -> list[np.ndarray]:
    """The rows of each class that the components of a fit amount to, or a sample of them.

    `rows` (N, p) are those of the search. The `ignored` values (N, p) are no evidence of classes.
    """
    rng, labels = np.random.default_rng(search.effort.seed), search.labels(fit)
    evidence, places = np.where(ignored, np.nan, rows), np.arange(len(rows))
    steps, offsets = rounding_steps(rows), rng.random(rows.shape)
    whole = Group(evidence, search.opens, places, labels, steps, offsets, len(rows))
    judged = whole.observed
    groups = undivided_groups(whole.unrounded[judged], labels[judged], CLEAR_VALLEY)

    def merged(components: np.ndarray) -> list[np.ndarray]:
        """The places of the rows in each class: the components', unless a rival with fewer clearly wins."""
        found = [places[judged & (labels == j)] for j in components]
        if len(components) == 1:
            return found
        group = _part(whole, judged & np.isin(labels, components), rng)
        rivals = _flat(group) + _transformed(group, search.request, len(components), bool(ignored.any()))
        if not rivals:
            return found
        best, fitted = min(rivals, key=group.bic), _as_fitted(group, fit, components)
        if group.bic(best) > group.bic(fitted) - STRONG_EVIDENCE:
            return found
        # By BIC alone, a row of small classes would lose to one flat population that fits far worse. But AIC
        # flatters components that were chosen with the help of ignored values.
        behind_by_aic = 2 * (best.n_params - fitted.n_params) - 2 * (best.loglik - fitted.loglik)
        if behind_by_aic > STRONG_EVIDENCE and not ignored.any():
            return found
        own, rival_labels = group.places[group.observed], best.labels[group.observed]
        return min(found, [own[rival_labels == j] for j in np.unique(rival_labels)], key=len)

    classes = [each for components in groups for each in merged(components)]
    # One component may hold the tails of classes on both sides of a valley, so count them all together too.
    if 1 < len(groups) < len(classes):
        together = merged(np.concatenate(groups))
        homes = [np.bincount(labels[each]).argmax() for each in together]
        if all(np.isin(components, homes).any() for components in groups):
            classes = min(classes, together, key=len)
    return [rows[each] for each in classes]


def _part(whole: Group, inside: np.ndarray, rng: np.random.Generator) -> Group:
    """The group of the rows `inside` (N,). A large one is sampled, and a nearly empty column blanked."""
    places, opens = whole.places[inside] if whole.opens is None else whole.places, whole.opens
    if len(places) > 2 * SAMPLED_ROWS:
        places, opens = subsample(places, opens, SAMPLED_ROWS, rng)
    rows = np.where(inside[places, None], whole.rows[places], np.nan)
    labels = np.where(inside, whole.labels, -1)
    rows[:, (~np.isnan(rows)).sum(axis=0) < FEWEST_VALUES] = np.nan
    return Group(rows, opens, places, labels[places], whole.steps, whole.offsets[places], inside.sum())


def _as_fitted(group: Group, fit: Candidate, components: np.ndarray) -> Explanation:
    """The group's own components, with their share of the fit's parameters."""
    theta, data = fit.estimate.theta[[*components, -1]], tile_rows(group.unrounded, group.opens)
    theta[:, ROOTS, : len(components)] = theta[:, ROOTS, components]
    loglik = run_em(data, specify(fit.family), workspace(data, len(components)), Estimate(theta)).loglik
    return Explanation(loglik, fit.n_params * len(components) / fit.g, group.labels)


def _flat(group: Group) -> list[Explanation]:
    """One population that fills an ellipsoid: the density exp(−(d/s)^β) of Gómez and others (1998)."""
    rows = group.unrounded[group.observed]
    n, p = rows.shape
    if np.isnan(rows).any() or n <= 2 * p:
        return []
    whitened, root = np.linalg.qr(rows - rows.mean(axis=0))
    log_distances, shapes = np.log((whitened**2).sum(axis=1)), p / (2 * FLAT_POWERS)
    log_scales = logsumexp(np.outer(FLAT_POWERS, log_distances), axis=1) - np.log(n * shapes)
    log_volumes = p / 2 * math.log(math.pi) - gammaln(1 + p / 2) + gammaln(1 + shapes) + shapes * log_scales
    loglik = -n * ((log_volumes + shapes).min() + np.log(np.abs(root.diagonal())).sum())
    return [Explanation(loglik, p + FREE.n_params(1, p) + 1, np.zeros(len(group.rows), int))]


def _transformed(group: Group, request: Request, most: int, always: bool) -> list[Explanation]:
    """The best mixtures of up to `most` classes on transformed columns. Unless `always`, some must change."""
    seen = ~np.isnan(group.rows)
    used = np.flatnonzero(seen.any(axis=0))
    if group.observed.sum() < len(used) + 2:
        return []
    columns = [_column(group, j, request) for j in used.tolist()]
    if not always and not any(column.log_jacobian for column in columns):
        return []
    rng, explanations = np.random.default_rng([request.effort.seed, 1]), []
    ordinal = any(column.intervals is not None for column in columns)
    # Normal scores favour the classes under which they are drawn, so one class and the fit's each get a turn.
    for labels in [group.observed, group.labels] if ordinal else [group.observed]:
        rows = joined(columns, seen[:, used], labels, rng)
        search = StagedSearch(rows.values, group.opens, None, replace(request, counts=None, structures=None))
        if best := search.leader(scan(search.candidates, range(1, most + 1), patient=False)):
            loglik, n_params = best.estimate.loglik + rows.log_jacobian, best.n_params + rows.n_params
            explanations.append(Explanation(loglik, n_params, search.labels(best)))
    return explanations


def _column(group: Group, j: int, request: Request) -> Transformed:
    """Column j, transformed if that explains it better than two normal classes do, which it might hide."""
    seen = ~np.isnan(group.rows[:, j])
    column = most_normal(group.rows[seen, j], group.steps[j], group.offsets[seen, j])
    if not column.log_jacobian:
        return column
    unchanged = group.unrounded[seen, j]
    two_classes = Request([2], [NORMAL], [EQUAL, FREE], True, replace(request.effort, starts=2))
    fits = StagedSearch(unchanged[:, None], None, None, two_classes).candidates(2)
    return column if all(column.bic < fit.bic for fit in fits) else Transformed(unchanged)
