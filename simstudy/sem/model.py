"""One general model, in the RAM form of McArdle and McDonald (1984).

The *nodes* are the observed variables and then the factors. In each group, A holds the paths among them, S
the covariances of their residuals, and a their intercepts. With the total *effects* B = (I − A)⁻¹, the nodes
have the covariance matrix BSB' and the means Ba.

An *entry* is a place in A, S or a that the model does not leave at zero. Its value is affine in the free
*parameters* θ, which covers fixed values and linear equalities.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import comb
from typing import Any, NamedTuple

import numpy as np

from simstudy.data.lavaan.expressions import Expression
from simstudy.data.names import positions
from simstudy.errors import InputError, listing, option

PATH, COVARIANCE, MEAN = range(3)
KINDS = {"=~": PATH, "~": PATH, "~~": COVARIANCE, "~1": MEAN}


class Entry(NamedTuple):
    """An entry as lavaan's parameter table lists it, but with groups counted from 0."""

    lhs: str
    op: str
    rhs: str
    group: int = 0
    label: str = ""

    @property
    def name(self) -> str:
        """Such as `F=~x1`, `y~1`, or in the second group `y~x.g2`."""
        return self.lhs + self.op + self.rhs + (f".g{self.group + 1}" if self.group else "")


class Implied(NamedTuple):
    """What a model implies of all m nodes, in each of G groups."""

    effects: np.ndarray  # B, (..., G, m, m)
    covariance: np.ndarray  # (..., G, m, m)
    means: np.ndarray  # (..., G, m)


@dataclass(frozen=True, eq=False)
class Model:
    """A structural equation model. Its e entries have the values `offset` + `weights` θ.

    Attributes:
        offset: (e,).
        weights: (e, q). Each parameter is the value of one entry, its `leader`.
        defined: The `:=` formulas. Each uses only `labels`, and the definitions before it.
        labels: The entry that each label in those formulas names.
        group_column: The column that an R script names in `group=`.
        notes: What the user should know about how the model was read.
    """

    variables: tuple[str, ...]
    factors: tuple[str, ...]
    entries: tuple[Entry, ...] = field(repr=False)
    offset: np.ndarray = field(repr=False)
    weights: np.ndarray = field(repr=False)
    n_groups: int = 1
    defined: Mapping[str, Expression] = field(default_factory=dict, repr=False)
    labels: Mapping[str, int] = field(default_factory=dict, repr=False)
    group_column: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def nodes(self) -> tuple[str, ...]:
        return self.variables + self.factors

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.entries)

    @cached_property
    def kind(self) -> np.ndarray:
        """(e,): `PATH`, `COVARIANCE` or `MEAN`."""
        return np.array([KINDS[entry.op] for entry in self.entries], int)

    @cached_property
    def group(self) -> np.ndarray:
        return np.array([entry.group for entry in self.entries], int)

    @cached_property
    def row(self) -> np.ndarray:
        """(e,): each entry's row in A, S or a. A path runs from the node `column` to the node `row`."""
        return self._places([entry.rhs if entry.op == "=~" else entry.lhs for entry in self.entries])

    @cached_property
    def column(self) -> np.ndarray:
        return self._places([entry.rhs if entry.op in ("~", "~~") else entry.lhs for entry in self.entries])

    @cached_property
    def free(self) -> np.ndarray:
        """(e,): whether an entry depends on θ."""
        return np.asarray(self.weights.any(axis=1))

    @cached_property
    def nonzero(self) -> np.ndarray:
        """(e,): false for an entry that is fixed at zero."""
        return self.free | (self.offset != 0)

    @cached_property
    def is_variance(self) -> np.ndarray:
        return (self.kind == COVARIANCE) & (self.row == self.column)

    @cached_property
    def leaders(self) -> np.ndarray:
        """(q,): for each parameter, the first entry that equals it."""
        plain = (np.count_nonzero(self.weights, axis=1) == 1) & (self.offset == 0)
        return ((self.weights == 1) & plain[:, None]).argmax(axis=0)

    @cached_property
    def unconstrained(self) -> np.ndarray:
        """(e,): whether an entry is a parameter that no other entry depends on."""
        found = np.zeros(len(self.entries), bool)
        found[self.leaders] = np.count_nonzero(self.weights, axis=0) == 1
        return found

    @cached_property
    def covariates(self) -> tuple[int, ...]:
        """The observed variables that affect others, and are affected by none."""
        paths = (self.kind == PATH) & self.nonzero
        causes = np.setdiff1d(self.column[paths], self.row[paths])
        return tuple(causes[causes < len(self.variables)].tolist())

    @property
    def n_parameters(self) -> int:
        return self.weights.shape[1]

    @cached_property
    def has_means(self) -> bool:
        return bool((self.kind == MEAN).any())

    @property
    def restricts_means(self) -> bool:
        """Whether the means bear on the fit. They do not if only observed intercepts vary, each freely."""
        observed = self.row < len(self.variables)
        idle = np.where(observed, self.unconstrained, ~self.nonzero)
        return not idle[self.kind == MEAN].all()

    @property
    def df(self) -> int:
        """The observed moments less the parameters."""
        p = len(self.variables)
        return self.n_groups * (comb(p + 1, 2) + p * self.has_means) - self.n_parameters

    def values(self, parameters: np.ndarray) -> np.ndarray:
        """The entries (..., e) at θ (..., q)."""
        return self.offset + parameters @ self.weights.T

    def matrices(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A and S (..., G, m, m), and a (..., G, m), from the entries (..., e)."""
        m, leading = len(self.nodes), values.shape[:-1]
        found = np.zeros((*leading, 3 * self.n_groups * m * m), values.dtype)
        for places in self._flat_places:
            found[..., places] = values
        found = found.reshape(*leading, 3, self.n_groups, m, m)
        return (
            found[..., PATH, :, :, :],
            found[..., COVARIANCE, :, :, :],
            found[..., MEAN, :, :, :].diagonal(0, -2, -1),
        )

    @cached_property
    def _flat_places(self) -> np.ndarray:
        """(2, e): each entry's place among the three matrices of all groups, and its mirror's in S."""
        m, mirrored = len(self.nodes), self.kind != PATH
        places = np.where(mirrored, self.column * m + self.row, self.row * m + self.column)
        return (self.kind * self.n_groups + self.group) * m * m + [self.row * m + self.column, places]

    def implied(self, parameters: np.ndarray) -> Implied:
        """The nodes' effects and moments at θ (..., q)."""
        paths, residuals, intercepts = self.matrices(self.values(parameters))
        effects = np.linalg.inv(np.eye(len(self.nodes)) - paths)
        return Implied(
            effects, effects @ residuals @ effects.mT, np.vecdot(effects, intercepts[..., None, :])
        )

    def rescaled(self, values: np.ndarray, scales: np.ndarray) -> np.ndarray:
        """The entries (e,) once each node has been multiplied by its scale (G, m), which may be negative."""
        powers = np.choose(self.kind, [-1.0, 1.0, 0.0])
        return values * scales[self.group, self.row] * scales[self.group, self.column] ** powers

    def definitions(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `:=` values (..., d) at the entries (..., e), and their derivatives (..., d, e) by those.

        The derivatives take a complex step (Squire and Trapp, 1998), which is exact to rounding.
        """
        step, used = 1e-30, np.unique(np.array([*self.labels.values()], int))
        plain: dict[str, Any] = {label: values[..., entry] for label, entry in self.labels.items()}
        nudged = {
            label: values[..., entry, None] + 1j * step * (used == entry)
            for label, entry in self.labels.items()
        }
        found = np.empty((*values.shape[:-1], len(self.defined)))
        slopes = np.zeros((*found.shape, len(self.entries)))
        for place, (name, formula) in enumerate(self.defined.items()):
            plain[name], nudged[name] = formula(plain), formula(nudged)
            found[..., place], slopes[..., place, used] = plain[name], np.imag(nudged[name]) / step
        return found, np.where(np.isfinite(found)[..., None], slopes, np.nan)

    def keeping(self, kept: np.ndarray) -> "Model":
        """The model with only the entries in a mask (e,). Definitions that need another are dropped."""
        place = np.cumsum(kept) - 1
        labels = {label: int(place[entry]) for label, entry in self.labels.items() if kept[entry]}
        defined: dict[str, Expression] = {}
        for name, formula in self.defined.items():
            if all(each in labels or each in defined for each in formula.names):
                defined[name] = formula
        used = self.weights[kept].any(axis=0)
        found = replace(
            self,
            entries=tuple(entry for entry, keep in zip(self.entries, kept, strict=True) if keep),
            offset=self.offset[kept],
            weights=self.weights[kept][:, used],
            labels=labels,
            defined=defined,
        )
        if not np.array_equal(found.weights[found.leaders], np.eye(found.n_parameters)):
            raise InputError("a constraint involves a parameter that is left out; edit the model instead")
        return found

    def without_means(self) -> "Model":
        return self.keeping(self.kind != MEAN) if self.has_means else self

    def only(self, names: Sequence[str]) -> "Model":
        """The model without its other variables, once `exclude` has left these."""
        if len(names) == len(self.variables):
            return self
        stays = np.arange(len(self.nodes)) >= len(self.variables)
        stays[positions(names, self.variables)] = True
        kept, loadings = stays[self.row] & stays[self.column], (self.kind == PATH) & self.nonzero
        lost = dict.fromkeys(self.column[loadings & ~kept & stays[self.column]].tolist())
        left = {node: len(set(self.row[loadings & kept & (self.column == node)])) for node in lost}
        if short := [self.nodes[node] for node in lost if node >= len(self.variables) and left[node] < 2]:
            raise InputError(f"{option('exclude')} leaves fewer than two indicators of {listing(short)}")
        variables = tuple(name for name, stay in zip(self.variables, stays, strict=False) if stay)
        return replace(self._remarked(kept).keeping(kept), variables=variables)

    def _remarked(self, kept: np.ndarray) -> "Model":
        """Where the one fixed loading of a factor is not `kept`, fix its first other one at 1."""
        offset, weights = self.offset.copy(), self.weights.copy()
        paths = (self.kind == PATH) & self.nonzero
        for marker in np.flatnonzero(paths & ~self.free & ~kept & (self.column >= len(self.variables))):
            own = paths & kept & (self.column == self.column[marker]) & (self.group == self.group[marker])
            if own.any() and weights[own].any(axis=1).all():
                parameter = weights[own.argmax()].nonzero()[0][0]
                offset += weights[:, parameter]
                weights[:, parameter] = 0
        return replace(self, offset=offset, weights=weights)

    def _places(self, names: list[str]) -> np.ndarray:
        place = {name: number for number, name in enumerate(self.nodes)}
        return np.array([place[name] for name in names], int)
