"""Finding a repair of an unrestricted model: residual edges to drop, or else variables to add."""

from collections.abc import Iterator

import numpy as np

from simstudy.identifiability.generic.decision import Repair
from simstudy.identifiability.generic.modular import ROWS_AT_ONCE, Echelon, P
from simstudy.identifiability.generic.proof import Proof

Edge = tuple[int, int]
ORDERS = 8
SINGLE_STEPS = 3  # edges are dropped one at a time so often, and then in batches that double


def repairs(proof: Proof, generic: Proof, unjoined: np.ndarray) -> Iterator[Repair]:
    """Repairs that complete `proof`, each smaller than the last. `generic` is the proof for generic Λ."""
    if not Proof(proof.field, proof.loadings, ~np.eye(proof.n, dtype=bool), proof.span).complete:
        yield Repair(add=_variables_needed(proof, unjoined))
        return
    edges = [(i, j) for i, j in np.argwhere(np.triu(~proof.known, 1)).tolist()]
    # How many proofs may go into making a repair smaller. A count, so that the result is reproducible.
    spare, fewest = 100_000 // (proof.n * proof.k) ** 2, len(edges) + 1
    for _ in range(ORDERS):
        order = [edges[at] for at in proof.field.rng.permutation(len(edges))]
        needed = _stopping_flexes(generic, order)
        dropped, steps = _completed(proof, needed, order)
        spare, least = spare - steps, max(len(needed), 1)
        for edge in dropped[::-1]:  # put back those that prove needless
            if len(dropped) > least and spare > 0:
                spare, rest = spare - 1, [each for each in dropped if each != edge]
                dropped = rest if proof.without(rest).complete else dropped
        if len(dropped) < fewest:
            fewest = len(dropped)
            yield Repair(drop=tuple(sorted(dropped)))
        if fewest <= least or spare <= 0:
            return


def _stopping_flexes(generic: Proof, edges: list[Edge]) -> list[Edge]:
    """The first edges that, once dropped, leave finitely many solutions. No fewer would do.

    Tabulate each edge's entry of ΛV' + VΛ' for each flex V, and take the edges with independent rows.
    """
    if not generic.deficit:
        return []
    flexes, loadings = generic.flexes.transpose(1, 2, 0), generic.loadings[:, :, None]
    form, chosen = Echelon(len(generic.flexes)), []
    for start in range(0, len(edges), ROWS_AT_ONCE):
        batch = edges[start : start + ROWS_AT_ONCE]
        i, j = np.transpose(batch)
        table = ((loadings[i] * flexes[j] + loadings[j] * flexes[i]) % P).sum(axis=1) % P
        chosen += [batch[at] for at in np.flatnonzero(form.add(table))]
        if len(chosen) == generic.deficit:
            break
    return chosen


def _completed(proof: Proof, first: list[Edge], order: list[Edge]) -> tuple[list[Edge], int]:
    """Drop the edges `first`, then unknown ones until the proof is complete. Also counts the proofs run."""
    dropped, steps = list(first), 0
    if first:
        proof, steps = proof.without(first), 1
    while not proof.complete:
        batch = [edge for edge in order if not proof.known[edge]][: 2 ** max(steps - SINGLE_STEPS, 0)]
        if not batch:  # only variances are unknown: the anchors tried have missed what others found
            return order, steps
        proof, steps = proof.without(batch), steps + 1
        dropped += batch
    return dropped, steps


def _variables_needed(proof: Proof, unjoined: np.ndarray) -> int:
    """The fewest further variables, with random loadings and no edges, that complete the proof."""
    for added in range(1, 2 * proof.k + 1):
        loadings = np.vstack([proof.loadings, proof.field.draw(added, proof.k)])
        known = np.pad(unjoined, (0, added), constant_values=True) & ~np.eye(len(loadings), dtype=bool)
        if Proof(proof.field, loadings, known).complete:
            return added
    return 2 * proof.k + 1  # so many are identified among themselves, and then fix every other variable
