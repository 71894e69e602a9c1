"""Deciding the unrestricted model Σ = ΛΛ' + Θ, in which no loading is fixed."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from math import comb
from typing import Any

import numpy as np

from simstudy.identifiability.generic import witness
from simstudy.identifiability.generic.arithmetic import NONZERO, ZERO, Exact, Floating
from simstudy.identifiability.generic.decision import Decision, Point, Solution, parameters
from simstudy.identifiability.generic.jacobian import motion, normal_matrix, whole_rows
from simstudy.identifiability.generic.limits import FEW_LOADINGS, SECONDS, time_limit
from simstudy.identifiability.generic.proof import Proof
from simstudy.identifiability.generic.repair import repairs
from simstudy.identifiability.minor_graph import apart

Witness = tuple[Solution, Solution]
ROUNDING = 1e-14  # of a float, relative to the largest that it was computed from
FOLD_LINES = 3
LARGEST_FOLD = 1500  # free loadings. The eigenproblem cannot be interrupted, and beyond this takes too long


def decide_graph(graph: Any, k: int, *, details: bool = True, seconds: float = SECONDS) -> Decision:
    """Decide the k-factor model for almost all loadings, given a networkx residual graph on 0 to n − 1.

    Without `details` there is no repair, and a witness only where the answer rests on one. After `seconds`,
    the decision holds what has been shown by then.

    >>> import networkx as nx
    >>> [decide_graph(nx.empty_graph(n), 3).answer for n in (5, 6, 7)]
    ['infinite', 'several', 'identified']
    """
    if not graph.number_of_edges() and len(graph) > 2 * k:  # Anderson and Rubin (1956). It needs no kernel
        return Decision("identified")
    unjoined = apart(graph)
    decision = Decision("infinite" if _lacks_equations(unjoined, k) else "undecided")  # if time runs out
    with time_limit(seconds, len(graph) * k):
        proof = _generic_proof(unjoined, k)
        if proof.complete:
            return Decision("identified")
        if proof.deficit:
            decision = Decision("infinite", parameters("theta", _moving(proof)))
        else:
            decision = Decision("locally_identified")
        if (details or not proof.deficit) and (found := _generic_witness(proof, unjoined)):
            decision = decision.with_witness("infinite" if proof.deficit else "several", found, "theta")
        if details:
            for repair in repairs(proof, proof, unjoined):  # the last one stands if time runs out
                decision = replace(decision, repair=repair)
    return decision


def is_proved(graph: Any, k: int, *, seconds: float) -> bool:
    """Whether the k-factor model is proved identified for almost all loadings. No witness is sought."""
    with time_limit(seconds, len(graph) * k):
        return _generic_proof(apart(graph), k).complete
    return False


def decide_at_loadings(
    graph: Any, loadings: np.ndarray, theta: np.ndarray | None = None, *, seconds: float = SECONDS
) -> Decision:
    """Decide the model at these loadings (n, k) and this Θ (n, n). Without Θ, a witness chooses its own.

    Rivals need not share the zeros of `loadings`. A factor with two indicators is therefore not identified:

    >>> import networkx as nx
    >>> decide_at_loadings(nx.empty_graph(6), np.repeat(0.7 * np.eye(2), [4, 2], axis=0)).answer
    'not_identified'
    """
    unjoined, decision, field = apart(graph), Decision("undecided"), Floating(np.random.default_rng(0))
    scale = _units(loadings, theta)
    point = loadings / scale[:, None]
    sigma = None if theta is None else point @ point.T + theta / np.outer(scale, scale)
    with time_limit(seconds, loadings.size):
        proof = Proof(field, point, unjoined)
        if proof.complete:
            return Decision("identified")
        free = whole_rows(proof.loose, proof.k)
        starts = witness.spare_factor_starts(field, point)
        found = _first_rival(field, proof, point, starts, unjoined, sigma)
        if not found:
            roots = np.linalg.eigvalsh(normal_matrix(field, proof.known.astype(float), point, free))
            if np.count_nonzero(roots < NONZERO**2) > proof.rotations:
                starts = witness.kernel_starts(field, proof.known, point, free)
            else:
                decision = Decision("locally_identified")
            starts = chain(
                starts, witness.distant_starts(field, point, free, 40 if free.sum() <= FEW_LOADINGS else 8)
            )
            found = _first_rival(field, proof, point, starts, unjoined, sigma)
        if found:
            decision = decision.with_witness("not_identified", found, "theta")
            decision = replace(decision, witness=witness.rescaled(found, scale))
        for repair in repairs(proof, _generic_proof(unjoined, proof.k), unjoined):
            decision = replace(decision, repair=repair)
    return decision


def _lacks_equations(unjoined: np.ndarray, k: int) -> bool:
    """Whether one variable, or the whole model (Ledermann, 1937), has fewer covariances than loadings."""
    counts = unjoined.sum(axis=1)
    return bool(counts.min() < k or counts.sum() // 2 < len(counts) * k - comb(k, 2))


def _units(loadings: np.ndarray, theta: np.ndarray | None) -> np.ndarray:
    """Each variable's standard deviation (n,) or, without Θ, the length of its row of Λ.

    A row that is zero up to rounding takes the largest length, so that it stays zero once divided. It is
    judged mainly against the median row, since one variable in large units makes all the others look small.
    """
    lengths = np.hypot.reduce(abs(loadings), axis=1)
    if theta is not None:
        return np.hypot(lengths, np.sqrt(theta.diagonal()))
    rounding = max(ZERO * np.quantile(lengths, 0.5, method="lower"), ROUNDING * lengths.max())
    return np.where(lengths > rounding, lengths, lengths.max() or 1)


def _generic_proof(unjoined: np.ndarray, k: int) -> Proof:
    field = Exact(np.random.default_rng(0))
    return Proof(field, field.draw(len(unjoined), k), unjoined)


def _moving(proof: Proof) -> np.ndarray:
    """The mask (n, n) of the entries of C, and so of Θ, that a random flex changes."""
    field, flexes = proof.field, proof.flexes
    flex = field.product(field.draw(1, len(flexes)), flexes.reshape(len(flexes), -1))
    return motion(field, proof.loadings, flex.reshape(proof.n, proof.k)) != 0


def _generic_witness(proof: Proof, unjoined: np.ndarray) -> Witness | None:
    """A witness at random loadings, for standardised variables."""
    field = Floating(np.random.default_rng(0))
    for point, starts in _generic_starts(field, proof):
        if found := _first_rival(field, proof, point, starts, unjoined, None):
            return witness.rescaled(found)
    return None


def _generic_starts(field: Floating, proof: Proof) -> Iterator[tuple[np.ndarray, Iterable[np.ndarray]]]:
    """Random loadings, each with the starts from which to seek a rival."""
    free = whole_rows(proof.loose, proof.k)
    for attempt in range(24 if free.sum() <= FEW_LOADINGS else FOLD_LINES):
        point = witness.random_loadings(field, proof.n, proof.k)
        if proof.deficit:
            yield point, witness.kernel_starts(field, proof.known, point, free)
            continue
        if attempt < FOLD_LINES and free.sum() <= LARGEST_FOLD:
            yield from ((near, [start]) for near, start in witness.folds(field, proof.known, free))
        yield point, witness.distant_starts(field, point, free, 2)


def _first_rival(
    field: Floating,
    proof: Proof,
    point: np.ndarray,
    starts: Iterable[np.ndarray],
    unjoined: np.ndarray,
    sigma: np.ndarray | None,
) -> Witness | None:
    """Solve from each start in turn, until a rival has another C and an admissible Θ."""
    common, free, phi = point @ point.T, whole_rows(proof.loose, proof.k), np.eye(proof.k)
    for start in starts:
        rival = witness.solve(field, common, proof.known, start, free)
        if rival is None or abs(rival @ rival.T - common).max() <= witness.DISTINCT:
            continue
        if found := witness.admissible(Point(point, phi), Point(rival, phi), unjoined, sigma):
            return found
    return None
