"""The confirmatory factor model Σ = ΛΦΛ' + Θ, as a special case of the general `Model`."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from simstudy.errors import InputError, listing
from simstudy.sem.model import COVARIANCE, PATH, Entry, Model


@dataclass(frozen=True)
class Confirmatory:
    """A factor model whose only restrictions are zeros, and diag Φ = 1. Positions count from 0.

    Attributes:
        variables: The n indicators.
        factors: The k factors.
        loadings: The free entries of Λ, as (variable, factor).
        correlations: The free entries of Φ, as (f, g) with f < g.
        edges: The free residual covariances, as (i, j) with i < j.
        markers: The variable written first for each factor. Its loading is reported as positive.
    """

    variables: tuple[str, ...]
    factors: tuple[str, ...]
    loadings: tuple[tuple[int, int], ...]
    correlations: tuple[tuple[int, int], ...]
    edges: tuple[tuple[int, int], ...] = ()
    markers: tuple[int, ...] = ()

    @classmethod
    def of(cls, model: Model) -> "Confirmatory | None":
        """The model's zeros, if it has no other restriction than one fixed value to scale each factor."""
        if beyond_factor_model(model):
            return None
        model, n = model.without_means(), len(model.variables)
        fixed, paths = model.nonzero & ~model.free, model.nonzero & (model.kind == PATH)
        scales = fixed & (paths | (model.is_variance & (model.offset > 0)))
        if (
            not (model.unconstrained | scales | ~(model.nonzero | model.is_variance)).all()
            or sorted(model.column[scales]) != list(range(n, len(model.nodes)))
            or len({*model.row[paths], *model.column[paths]}) < len(model.nodes)
        ):
            return None
        loadings = list(zip(model.row[paths].tolist(), (model.column[paths] - n).tolist(), strict=True))
        markers = {f: i for i, f in reversed(loadings)}
        pairs = covarying(model)
        return cls(
            model.variables,
            model.factors,
            tuple(sorted(loadings)),
            tuple((f - n, g - n) for f, g in pairs if f >= n),
            tuple((i, j) for i, j in pairs if j < n),
            tuple(markers[f] for f in range(len(markers))),
        )

    @property
    def k(self) -> int:
        return len(self.factors)

    @property
    def pattern(self) -> np.ndarray:
        """Whether each entry of Λ (n, k) is free."""
        free = np.zeros((len(self.variables), self.k), bool)
        free[tuple(np.transpose(self.loadings))] = True
        return free

    @property
    def correlated(self) -> np.ndarray:
        """Whether each entry of Φ (k, k) is free. Symmetric, and False on the diagonal."""
        free = np.zeros((self.k, self.k), bool)
        for f, g in self.correlations:
            free[f, g] = free[g, f] = True
        return free

    @cached_property
    def model(self) -> Model:
        """The general form, with the factors' variances fixed at 1."""
        x, f, markers = self.variables, self.factors, set(enumerate(self.markers))
        loadings = sorted(self.loadings, key=lambda each: (each[1], each[::-1] not in markers))
        free = [
            *(Entry(f[g], "=~", x[i]) for i, g in loadings),
            *(Entry(name, "~~", name) for name in x),
            *(Entry(x[i], "~~", x[j]) for i, j in self.edges),
            *(Entry(f[g], "~~", f[h]) for g, h in self.correlations),
        ]
        entries = (*free, *(Entry(name, "~~", name) for name in f))
        offset = np.repeat([0.0, 1.0], [len(free), self.k])
        return Model(x, f, entries, offset, np.eye(len(entries), len(free)))


def covarying(model: Model) -> tuple[tuple[int, int], ...]:
    """The pairs of nodes i < j whose residuals may covary in some group."""
    chosen = (model.kind == COVARIANCE) & model.nonzero & ~model.is_variance
    pairs = np.sort(np.column_stack([model.row, model.column])[chosen], axis=1).tolist()
    return tuple(sorted({(i, j) for i, j in pairs}))


def beyond_factor_model(model: Model) -> list[str]:
    """In words, what the model has that Σ = ΛΦΛ' + Θ cannot express."""
    from_factor, to_factor = (places >= len(model.variables) for places in (model.column, model.row))
    paths, pairs = (model.nonzero & (model.kind == kind) for kind in (PATH, COVARIANCE))
    loadings = np.array([entry.op == "=~" for entry in model.entries])
    has = {
        "no factor": not model.factors,
        "groups": model.n_groups > 1,
        "regressions": (paths & ~loadings & (to_factor | ~from_factor)).any(),
        "second-order factors": (paths & loadings & to_factor).any(),
        "a covariance between a factor and a variable": (pairs & (from_factor != to_factor)).any(),
        "restrictions on the means": model.restricts_means,
    }
    return [what for what, present in has.items() if present]


@lru_cache(maxsize=8)
def factor_model(model: Model) -> Model:
    """The model as a factor analysis fits it: without means, and if possible with standardised factors."""
    if beyond := beyond_factor_model(model):
        raise InputError(f"this is not a factor model, since it has {listing(beyond)}; use `fit sem`")
    zeros = Confirmatory.of(model)
    return replace(zeros.model, notes=model.notes) if zeros else model.without_means()


def factor_matrices(model: Model, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Λ (..., n, k), Φ (..., k, k) and Θ (..., n, n), from the entries (..., e) of a `factor_model`."""
    n, (paths, residuals, _) = len(model.variables), model.matrices(values)
    return paths[..., 0, :n, n:], residuals[..., 0, n:, n:], residuals[..., 0, :n, :n]


def parameters_of(model: Model, loadings: np.ndarray, phi: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """The parameters (q,) of a `factor_model` that Λ, Φ and Θ hold."""
    n, both = len(theta), np.empty((len(model.nodes),) * 2)
    both[:n, :n], both[:n, n:], both[n:, n:] = theta, loadings, phi
    return both[model.row, model.column][model.leaders]
