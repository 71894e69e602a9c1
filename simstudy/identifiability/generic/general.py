"""Deciding any model in lavaan's syntax. A factor's sign does not count.

A confirmatory model with only zeros first gets the quick proofs of `confirmatory`. Then come the Jacobian's
`rank`, a proof by `elimination`, and failing that a search for `rivals`.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.linalg import block_diag

from simstudy.identifiability.generic import confirmatory
from simstudy.identifiability.generic.arithmetic import NONZERO, Exact
from simstudy.identifiability.generic.decision import Decision, GeneralSolution, Parameter, Solution
from simstudy.identifiability.generic.elimination import WORK, has_one_solution
from simstudy.identifiability.generic.limits import SECONDS, time_limit
from simstudy.identifiability.generic.rank import free_to_move
from simstudy.identifiability.generic.rivals import STARTS, find_rival, find_witness
from simstudy.sem.confirmatory import Confirmatory, beyond_factor_model, factor_matrices
from simstudy.sem.model import MEAN, PATH, Model

PLAIN_INDICATORS = 3


def decide_model(model: Model, *, details: bool = True, seconds: float = SECONDS) -> Decision:
    """Decide a model for almost all values of its free parameters.

    Without `details` there is no repair, and a witness only where the answer rests on one. After `seconds`,
    the decision holds what has been shown by then.

    >>> from simstudy.sem.reading import read_model
    >>> [decide_model(read_model(f"x ~ z; y ~ x {more}; x ~~ y")).answer for more in ("", "+ z")]
    ['identified', 'infinite']
    """
    zeros, field = Confirmatory.of(model), Exact(np.random.default_rng(0))
    pattern = confirmatory.Pattern.of(zeros) if zeros else None
    decision = Decision("infinite" if model.df < 0 else "undecided")  # if time runs out
    with time_limit(seconds, _size(model)):
        if pattern and confirmatory.is_proved(pattern):
            return Decision("identified")
        core = _without_spare_indicators(model)
        if pattern and pattern.pure.all():
            decision = confirmatory.decide_pure(pattern)
        elif core is not model and _is_quickly_proved(field, core):
            return Decision("identified")
        elif len(moving := free_to_move(field, model)):
            decision = _undetermined(model, "infinite", moving)
            if details and (witness := find_witness(model, field.rng, nearby=True)):
                decision = _undetermined(model, "infinite", moving, witness)
        else:
            decision = Decision("locally_identified")
            if has_one_solution(field, model):
                return Decision("identified")
            if witness := find_witness(model, field.rng, nearby=False):
                differing = np.flatnonzero(abs(witness[0] - witness[1]) > NONZERO)
                decision = _undetermined(model, "several", differing, witness)
        if zeros and details:
            decision = replace(decision, repair=confirmatory.repair(zeros))
    return decision


@lru_cache(maxsize=32)
def is_proved(model: Model, *, seconds: float) -> bool:
    """Whether a little work proves the model identified for almost all values."""
    zeros, field = Confirmatory.of(model), Exact(np.random.default_rng(0))
    with time_limit(seconds, _size(model)):
        if zeros and confirmatory.is_proved(confirmatory.Pattern.of(zeros)):
            return True
        return _is_quickly_proved(field, _without_spare_indicators(model))
    return False


def _is_quickly_proved(field: Exact, model: Model) -> bool:
    return not len(free_to_move(field, model)) and has_one_solution(field, model, WORK // 10)


def _without_spare_indicators(model: Model) -> Model:
    """The model with at most `PLAIN_INDICATORS` of each factor. If it is identified, so is the whole.

    A plain indicator has one loading, a variance and perhaps an intercept, all free, and no other entry. Its
    covariance with another of the same factor then gives its loading.
    """
    m, own = len(model.nodes), model.row == model.column
    loadings = (model.kind == PATH) & model.unconstrained & (model.column >= len(model.variables))
    others = np.where(own, ~model.unconstrained, model.nonzero & ~loadings)
    is_plain = np.bincount(model.row[loadings], minlength=m) == model.n_groups
    is_plain[model.row[others]] = is_plain[model.column[others]] = is_plain[len(model.variables) :] = False
    spare = set()
    for factor in range(len(model.variables), m):
        everywhere = (
            np.bincount(model.row[loadings & (model.column == factor)], minlength=m) == model.n_groups
        )
        spare.update(np.flatnonzero(is_plain & everywhere)[PLAIN_INDICATORS:].tolist())
    return model.only([name for place, name in enumerate(model.variables) if place not in spare])


@lru_cache(maxsize=256)
def second_solution(model: Model, parameters: tuple[float, ...]) -> tuple[str, ...]:
    """The entries in which a distant solution with the same moments differs, if a search finds one."""
    if is_proved(model, seconds=SECONDS):
        return ()
    point = np.array(parameters)
    rival = find_rival(model, point, np.random.default_rng(0), starts=4 * STARTS)
    if rival is None:
        return ()
    return tuple(np.array(model.names)[abs(rival - model.values(point)) > NONZERO].tolist())


@lru_cache(maxsize=8)
def places(model: Model) -> tuple[Parameter | None, ...]:
    """Where each entry lies in the model's kind of solution. A factor model's lacks means and zeros."""
    p, m, is_general = len(model.variables), len(model.nodes), bool(beyond_factor_model(model))
    found: list[Parameter | None] = []
    columns = (each.tolist() for each in (model.kind, model.group, model.row, model.column, model.nonzero))
    for kind, group, i, j, nonzero in zip(*columns, strict=True):
        if is_general:
            column = 0 if kind == MEAN else group * m + j
            found.append(Parameter(GeneralSolution._fields[kind], group * m + i, column))
        elif kind == MEAN or not nonzero:
            found.append(None)
        elif i < p <= j:
            found.append(Parameter("loadings", i, j - p))
        else:
            matrix, first = ("theta", 0) if i < p else ("phi", p)
            found.append(Parameter(matrix, min(i, j) - first, max(i, j) - first))
    return tuple(found)


def _size(model: Model) -> int:
    """What `time_limit` takes for the number of loadings."""
    return max(len(model.entries), len(model.variables) * len(model.factors))


def _undetermined(
    model: Model, answer: str, entries: np.ndarray, witness: tuple[np.ndarray, ...] | None = None
) -> Decision:
    parameters = tuple(filter(None, (places(model)[entry] for entry in entries)))
    solutions = tuple(_solution(model, values) for values in witness or ())
    return Decision(answer, parameters, solutions or None)


def _solution(model: Model, values: np.ndarray) -> Solution | GeneralSolution:
    if not beyond_factor_model(model):
        return Solution(*factor_matrices(model, values))
    paths, covariances, intercepts = model.matrices(values)
    return GeneralSolution(block_diag(*paths), block_diag(*covariances), intercepts.reshape(-1, 1))
