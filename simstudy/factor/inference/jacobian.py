"""The derivatives of a model's covariance matrix by its parameters, as the tests and errors take them.

Each derivative by an entry of the model has the form Σ_a = uv' + vu', where u and v are two columns of one
small matrix, the *frame*. For a path model these are the minimiser's own: see `simstudy.sem.derivatives`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from simstudy.factor.estimation.algebra import pair_trace
from simstudy.sem.derivatives import State, coupling
from simstudy.sem.layout import layout_of
from simstudy.sem.model import PATH, Model


@dataclass(frozen=True, eq=False)
class Jacobian:
    """The derivatives of Σ (n, n) by e entries of the model, which are linear in its q parameters.

    Attributes:
        frame: (n, m). Its first n columns are the identity matrix.
        u, v: (e,), each entry's two columns of the frame.
        chain: The derivatives (e, q) of the entries by the parameters, or their diagonal (q,) if each entry
            is one parameter. None stands for the identity.
        coupling: (m, m), which gives `second_derivatives`. None if Σ is linear in the entries.
    """

    frame: np.ndarray
    u: np.ndarray
    v: np.ndarray
    chain: np.ndarray | None = None
    coupling: np.ndarray | None = None

    def by_parameters(self, by_entries: Any) -> np.ndarray:
        """Turn derivatives (..., e) by the entries into derivatives (..., q) by the parameters."""
        if self.chain is None:
            return by_entries
        return by_entries * self.chain if self.chain.ndim == 1 else by_entries @ self.chain

    def information(self, p: np.ndarray, q: np.ndarray) -> np.ndarray:
        """½ tr(Σ_a P Σ_b Q) (q, q), from frame' P frame and frame' Q frame."""
        by_entries = pair_trace(p, q, self.u, self.v, self.u, self.v) / 2
        return self.by_parameters(self.by_parameters(by_entries).T)

    def second_derivatives(self, in_frame: np.ndarray) -> np.ndarray:
        """½ tr(Σ_ab G) (q, q), from frame' G frame."""
        return self.information(in_frame, np.zeros_like(in_frame) if self.coupling is None else self.coupling)


def of_entries(n: int, first: np.ndarray, second: np.ndarray) -> Jacobian:
    """The Jacobian by these entries of Σ itself. A variance's parameter is half of it."""
    return Jacobian(np.eye(n), first, second)


@dataclass(frozen=True, eq=False)
class Paths:
    """One group of a path model at its `parameters`, for variables that are divided by `units`.

    With means, the variables are measured from `centre`, and the last of them is the constant 1.
    """

    model: Model
    parameters: np.ndarray
    group: int
    state: State
    centre: np.ndarray
    units: np.ndarray

    @property
    def implied(self) -> np.ndarray:
        """Σ (n, n)."""
        return self.state.fitted / self.units / self.units[:, None]

    def jacobian(self) -> Jacobian:
        """The Jacobian by the model's parameters."""
        layout, columns, n = layout_of(self.model), self.state.frame, len(self.units)
        is_plain = self.model.n_groups == 1 and not len(layout.others)
        terms = layout.firsts if is_plain else np.arange(*layout.ends[self.group : self.group + 2])

        # A variable that affects no other has a multiple of the identity's column. The rest move to the end.
        moved = layout.sources[layout.sources < n]
        order, place = np.concatenate([np.arange(len(columns)), moved]), np.arange(len(columns))
        place[moved] = np.arange(len(columns), len(order))
        frame, coupled = columns[order] / self.units, coupling(self.state)[order][:, order]
        lengths = np.concatenate([1 / self.units, np.ones(len(order) - n)])
        frame[:n], coupled[:n], coupled[:, :n] = np.eye(n), 0.0, 0.0

        u, v = place[layout.u[terms]], place[layout.v[terms]]
        chain = layout.weight[terms] * lengths[u] * lengths[v]
        if not is_plain:
            chain = chain[:, None] * (layout.parameter[terms, None] == np.arange(len(layout.firsts)))
        return Jacobian(frame.T, u, v, chain, coupled)

    def jacobian_by(self, kind: np.ndarray, row: np.ndarray, column: np.ndarray) -> Jacobian:
        """The Jacobian by any paths and covariances of two nodes, even those that the model lacks."""
        effects, products, means = (each[self.group] for each in self.model.implied(self.parameters))
        n, m = len(self.model.variables), len(means)
        frame = np.hstack([effects[:n], products[:n]])
        if self.model.has_means:
            of_constant = np.append(np.zeros(m), means)
            frame = np.vstack([frame + np.outer(means[:n] - self.centre[:n], of_constant), of_constant])
        return Jacobian(frame / self.units[:, None], row, column + m * (kind == PATH))
