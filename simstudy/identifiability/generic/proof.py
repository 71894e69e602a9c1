"""Proving that the covariances fix C = ΛΛ'.

A rival is any X (n, k) with XX' = C on the pairs that no residual edge joins. The rules narrow down a
subspace that holds the columns of every rival, and from it deduce further entries that all rivals share.
The block rule extends the theorem of Anderson and Rubin (1956), and the stress rule is Connelly's (2005).
"""

from collections.abc import Sequence
from itertools import combinations
from math import comb

import numpy as np

from simstudy.identifiability.generic.arithmetic import Arithmetic, Exact, rank
from simstudy.identifiability.generic.jacobian import flexes_and_stresses
from simstudy.identifiability.generic.limits import check_time

ALL_ANCHORS = 500  # the block rule tries every set of k variables if there are no more than this
INDEPENDENT = 1e-3  # how far a given row of Λ must lie from the span of an anchor to join it


class Proof:
    """What the rules show of the rivals of Λ. Creating it applies them until none shows more.

    Attributes:
        field: `Exact` if the loadings are generic, which allows the stress rule, and else `Floating`.
        known: (n, n). Whether every rival shares that entry of C.
        span: (n, m). A basis of a subspace that holds the columns of every rival.
        flexes: (f, n, k). For generic loadings and an incomplete proof, a basis of the Jacobian's kernel.

    >>> field = Exact(np.random.default_rng(0))
    >>> [Proof(field, field.draw(n, 2), ~np.eye(n, dtype=bool)).complete for n in (4, 5)]
    [False, True]
    """

    def __init__(
        self, field: Arithmetic, loadings: np.ndarray, known: np.ndarray, span: np.ndarray | None = None
    ) -> None:
        self.field, self.loadings, self.known = field, loadings, known.copy()
        self.n, self.k = loadings.shape
        self.span = np.eye(self.n, dtype=loadings.dtype) if span is None else span
        self.flexes = np.zeros((0, self.n, self.k), np.int64)
        self._used: set[bytes] = set()
        while not self.complete:
            self._block_rule()
            if self._column_rule():
                continue
            if not isinstance(field, Exact):
                break
            self._stress_rule(field)
            if not self._column_rule():
                break

    @property
    def complete(self) -> bool:
        """Whether all of C is known, which proves global identifiability."""
        return bool(self.known.all())

    @property
    def deficit(self) -> int:
        """For generic loadings, the dimension of the set of solutions: the flexes that are not rotations."""
        return 0 if self.complete else len(self.flexes) - self.rotations

    @property
    def rotations(self) -> int:
        """How many independent changes of the loose rows of Λ merely rotate it."""
        return comb(self.k, 2) - comb(max(self.k - self.n, 0), 2) if self.loose.all() else 0

    def without(self, edges: Sequence[tuple[int, int]]) -> "Proof":
        """The proof once these residual edges are dropped. It goes on from what this one has shown."""
        known = self.known.copy()
        for i, j in edges:
            known[i, j] = known[j, i] = True
        return Proof(self.field, self.loadings, known, self.span)

    @property
    def loose(self) -> np.ndarray:
        """The mask (n,) of the variables outside the core, or of all if there is no core.

        The core is a set of rank k on which all of C is known. Every rival can be rotated to equal Λ on it.
        """
        core, allowed = np.zeros(self.n, bool), self.known.diagonal().copy()
        for variable in np.argsort(-self.known.sum(axis=1), kind="stable"):
            if allowed[variable]:
                core[variable] = True
                allowed &= self.known[variable]
        return ~core | (rank(self.field, self.loadings[core]) < self.k)

    def _block_rule(self) -> None:
        """If an anchor J and its partners R have rank k, C_RJ = X_R X_J' puts X_R in the span of Λ_R."""
        given = None if isinstance(self.field, Exact) else self.loadings
        sets = anchors(self.known, self.k, self.field.rng, given)
        partners = self.known[sets].all(axis=1)
        sizes = partners.sum(axis=1)
        for best in np.argsort(-sizes, kind="stable"):
            rows = partners[best]
            if sizes[best] <= self.k or self.span.shape[1] <= self.k:
                break
            check_time()
            if rows.tobytes() not in self._used and rank(self.field, self.loadings[sets[best]]) == self.k:
                self._used.add(rows.tobytes())
                if rank(self.field, self.loadings[rows]) == self.k:
                    self._confine(rows, self.loadings[rows])

    def _stress_rule(self, field: Exact) -> None:
        """At generic Λ, every stress Ω has ΩX = 0. At given loadings this is false."""
        loose = self.loose
        self.flexes, stresses = flexes_and_stresses(field, self.loadings, self.known, loose)
        if stresses.any():  # X − Λ is zero off the loose rows, and Ω(X − Λ) = 0
            changes = field.product(np.eye(self.n, dtype=np.int64)[:, loose], field.null(stresses[:, loose]))
            self._confine(np.ones(self.n, bool), np.hstack([self.loadings, changes]))

    def _column_rule(self) -> bool:
        """Mark the entries that the span now fixes, and return whether there were any.

        Column v of XX' − C lies in the span, and is zero on the partners of v. It is then zero wherever all
        such vectors are, which two random ones show.
        """
        before, field = self.known.sum(), self.field
        if self.span.shape[1] == self.n:
            return False
        for v in np.flatnonzero(~self.known.all(axis=1)):
            check_time()
            vanishing = field.null(self.span[self.known[v]])
            columns = field.product(self.span, field.product(vanishing, field.draw(vanishing.shape[1], 2)))
            self.known[v] = self.known[:, v] = self.known[v] | field.is_zero(columns).all(axis=1)
        return bool(self.known.sum() > before)

    def _confine(self, rows: np.ndarray, allowed: np.ndarray) -> None:
        """Keep the vectors of the span that, on these rows, are combinations of the columns of `allowed`."""
        field, size = self.field, self.span.shape[1]
        kernel = field.null(np.hstack([field.basis(allowed), self.span[rows]]))
        if kernel.shape[1] < size:
            self.span = field.product(self.span, field.basis(kernel[-size:]))


def anchors(
    known: np.ndarray, k: int, rng: np.random.Generator, loadings: np.ndarray | None = None
) -> np.ndarray:
    """Sets of k variables, (sets, k), with many partners: all if they are few, else two a variable.

    A set grows by the variable that leaves it most partners in `known` (n, n), give or take a few. If
    floating-point `loadings` (n, k) are given, it also keeps their rank full.
    """
    n = len(known)
    if comb(n, k) <= ALL_ANCHORS:
        return np.array(list(combinations(range(n), k)), int).reshape(-1, k)
    sets, ones = np.arange(2 * n), known.astype(np.float32)
    members, partners = [sets % n], ones[sets % n]
    # For each set, orthonormal axes that span its members' rows of Λ, and each row's squared length on them.
    axes, spanned = np.zeros((2 * n, k, k)), np.zeros((2 * n, n))
    for count in range(k - 1):
        check_time()
        score = partners @ ones + rng.uniform(0, 2.5, (2 * n, n))
        if loadings is not None:
            last = loadings[members[-1], None]
            rest = (last - last @ axes.mT @ axes)[:, 0]
            axes[:, count] = rest / np.linalg.norm(rest, axis=1, keepdims=True).clip(1e-10)
            spanned += (axes[:, count] @ loadings.T) ** 2
            score *= np.vecdot(loadings, loadings) - spanned > INDEPENDENT**2
        score[sets, np.array(members)] = -1
        members.append(score.argmax(axis=1))
        partners *= ones[members[-1]]
    return np.transpose(members)
