"""What the two searches share: the user's request, their results, and their samples of large data."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from simstudy.mixture.em.parameters import Estimate
from simstudy.mixture.families import Family
from simstudy.mixture.structures import FREE, Structure

USUAL_COUNTS = range(1, 10)
USUAL_STEPS = 2000
FINE = 1e-9  # the usual tolerance for each row
PATIENCE = 3  # unless g is given, stop after this many values of it without a gain
DISCOUNT = 1 / 3  # on BIC's price, in judging such a gain
STRONG_EVIDENCE = 6.0  # as a difference in BIC (Kass and Raftery, 1995)
STRETCH = 100  # a sample takes runs of this many steps from a chain


@dataclass(frozen=True)
class Effort:
    """The user's limits on a search. Each is None for what suits the problem."""

    starts: int | None
    tolerance: float | None
    max_iter: int | None
    seed: int

    @property
    def steps(self) -> int:
        """The most steps from one start."""
        return self.max_iter or USUAL_STEPS


@dataclass(frozen=True)
class Request:
    """The models to choose among. `counts` and `structures` are None where the user leaves them open."""

    counts: Sequence[int] | None
    families: Sequence[Family]
    structures: Sequence[Structure] | None
    penalty: bool
    effort: Effort

    @property
    def plain(self) -> bool:
        """Whether it asks for the plain maximum of the likelihood."""
        return not self.penalty and self.structures == [FREE]


@dataclass(frozen=True, eq=False)
class Candidate:
    """A fitted model, in the search's coordinates. `starts` were made for its g, and `dropped` collapsed."""

    family: Family
    structure: Structure
    estimate: Estimate
    n_params: int
    n_obs: float
    starts: int = 1
    dropped: int = 0

    @property
    def g(self) -> int:
        return len(self.estimate.theta) - 1

    @property
    def bic(self) -> float:
        return self.n_params * math.log(self.n_obs) - 2 * self.estimate.loglik


class Tried(NamedTuple):
    """A row of the table of candidates: a model's scores in the data's units, or why it has none."""

    family: str
    covariance: str | None
    g: int
    n_params: int | None = None
    loglik: float = math.nan
    aic: float = math.nan
    bic: float = math.nan
    converged: bool = False
    failure: str | None = None


def scan(candidates: Callable[[int], list[Candidate]], counts: Iterable[int], *, patient: bool) -> list[int]:
    """Fit each number of classes in turn, and return those tried. Unless `patient`, stop once none gains.

    A gain is judged at less than BIC's price, which many classes may earn only once all have been found.
    """
    tried, best_g, best_score = [], 0, math.inf
    for g in counts:
        if not patient and g > best_g + PATIENCE:
            break
        tried.append(g)
        if found := candidates(g):
            score = found[0].bic - DISCOUNT * found[0].n_params * math.log(found[0].n_obs)
            if score < best_score:
                best_g, best_score = g, score
    return tried


def subsample(
    rows: np.ndarray,
    opens: np.ndarray | None,
    size: int,
    rng: np.random.Generator,
    misfit: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray | None]:
    """Draw random rows, or stretches of a chain, and their `opens`. Given `misfit` (N,), add the worst."""
    length = 1 if opens is None else STRETCH
    count, wanted = len(rows) // length, size // length
    chosen = rng.choice(count, wanted, replace=False)
    if misfit is not None:
        worst, extra = misfit[: count * length].reshape(count, length).max(axis=1), max(wanted // 40, 10)
        chosen = np.union1d(chosen, np.argpartition(worst, -extra)[-extra:])
    taken = (length * chosen[:, None] + np.arange(length)).ravel()
    return rows[taken], None if opens is None else opens[taken] | (taken % length == 0)
