"""The model that `check` is asked about, from the user's options."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from simstudy.data import residual_graph
from simstudy.data.frames import has_labels
from simstudy.data.names import default_names
from simstudy.errors import InputError, listing, option
from simstudy.factor.syntax import Model
from simstudy.identifiability.algebraic import Decision, decide_graph, decide_model
from simstudy.identifiability.algebraic.arithmetic import ZERO
from simstudy.identifiability.algebraic.decision import Parameter
from simstudy.identifiability.minor_graph import MAX_K, apart

MAX_VARIABLES = 500
MAX_FACTORS = 50  # of a confirmatory model
_SUMMARY = re.compile(  # the rows and columns that programs print beside loadings
    r"(?i)\s*(communalit(y|ies)|uniqueness(es)?|[hu][2²]|com|complexity|totals?|sum|ss loadings|eigenvalues?"
    r"|(proportion|cumulative|%)( of)? var(iance)?|variance explained)\s*"
)


@dataclass(frozen=True)
class Question:
    """A k-factor model of named variables.

    Attributes:
        graph: The residual graph, on 0 to n − 1.
        model: The zeros of Λ and Φ, if the model is confirmatory.
        loadings: Λ (n, k), if the question is about given values. `theta` is then Θ (n, n), or None.
    """

    names: tuple[str, ...]
    k: int
    graph: nx.Graph
    model: Model | None = None
    loadings: np.ndarray | None = None
    theta: np.ndarray | None = None

    @property
    def factors(self) -> tuple[str, ...]:
        return self.model.factors if self.model else tuple(f"F{j + 1}" for j in range(self.k))

    def decide(self, **limits: Any) -> Decision:
        """The decision for generic parameters. `limits` are the keywords of `decide_graph`."""
        return (
            decide_model(self.model, **limits) if self.model else decide_graph(self.graph, self.k, **limits)
        )

    def named(self, variables: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.names[variable] for variable in variables)

    def label(self, parameter: Parameter) -> str:
        """A parameter as lavaan writes it: `F=~x`, `F~~G` or `x~~y`."""
        matrix, row, column = parameter
        if matrix == "loadings":
            return f"{self.factors[column]}=~{self.names[row]}"
        names = self.factors if matrix == "phi" else self.names
        return f"{names[row]}~~{names[column]}"

    def __str__(self) -> str:
        edges = self.graph.number_of_edges()
        graph = f"{edges:,} residual edge{'s' * (edges != 1)}" if edges else "no residual edges"
        variables = f"{len(self.names)} variable{'s' * (len(self.names) != 1)}"
        return f"the {'confirmatory ' * bool(self.model)}{self.k}-factor model of {variables} with {graph}"


def unrestricted(variables: Sequence[str] | int, k: int, edges: Any) -> Question:
    """The question about k factors with no zeros. `variables` is their names, or their number."""
    check_size(len(variables) if isinstance(variables, Sequence) else variables)
    names = variables if isinstance(variables, Sequence) else default_names(variables)
    if k > MAX_K:
        raise InputError(f"{option('k')} must be a whole number from 1 to {MAX_K}, not {k}")
    return Question(tuple(names), int(k), residual_graph(edges, names))


def confirmatory(model: Model) -> Question:
    """The question about a model read from lavaan's syntax."""
    graph = nx.empty_graph(len(model.variables))
    graph.add_edges_from(model.edges)
    return Question(model.variables, model.k, graph, model)


def at_values(loadings: Any, theta: Any, edges: Any) -> Question:
    """The question about given Λ and perhaps Θ. Without `edges`, the non-zero entries of Θ are the edges."""
    frame = _numbers("loadings", loadings)
    (n, k), labelled = frame.shape, has_labels(frame)
    check_size(n)
    if not 1 <= k <= MAX_K:
        raise InputError(
            f"{option('loadings')} must have a row for each variable and a column for each of 1 to {MAX_K} "
            f"factors, but it has {k:,} columns"
        )
    if summaries := [
        repr(each) for each in map(str, [*frame.columns, *frame.index]) if _SUMMARY.fullmatch(each)
    ]:
        raise InputError(
            f"{option('loadings')} has {listing(summaries)}, which would be read as a factor or variable. "
            "Keep only the loadings, or rename it."
        )
    names = tuple(map(str, frame.index) if labelled else default_names(n))
    if len(set(names)) < n:
        raise InputError(f"{option('loadings')} has several rows named {max(names, key=names.count)!r}")
    graph, matrix = residual_graph(edges, names), None
    if theta is not None:
        matrix = _residual_covariances(_numbers("theta", theta), names, by_name=labelled)
        outside = np.argwhere(np.triu(matrix != 0) & apart(graph)).tolist()
        if outside and graph.number_of_edges():
            pairs = listing(f"{names[i]}~~{names[j]}" for i, j in outside)
            raise InputError(
                f"{option('theta')} is not zero at {pairs}, which {option('edges')} does not list"
            )
        graph.add_edges_from(outside)
    return Question(names, k, graph, loadings=frame.to_numpy(), theta=matrix)


def check_size(n: int, k: int = 1) -> None:
    """Refuse more variables, or factors of a confirmatory model, than the check takes."""
    if k > MAX_FACTORS:
        raise InputError(f"the check takes a model of up to {MAX_FACTORS} factors, not {k:,}")
    if not 1 <= n <= MAX_VARIABLES:
        raise InputError(f"the check takes 1 to {MAX_VARIABLES} variables, not {n:,}")


def _numbers(name: str, values: Any) -> pd.DataFrame:
    try:
        frame = pd.DataFrame(values).astype(float)
    except (TypeError, ValueError):
        raise InputError(f"{option(name)} must be a matrix of numbers, as an array or a DataFrame") from None
    if not (abs(frame.to_numpy()) < 1e100).all():
        raise InputError(f"{option(name)} has a missing or infinite entry; for a zero, write 0")
    return frame


def _residual_covariances(frame: pd.DataFrame, names: tuple[str, ...], *, by_name: bool) -> np.ndarray:
    """Θ (n, n), in the order of `names`, from a matrix or from one row or column of variances.

    Entries that are only rounding error, as Σ − ΛΛ' leaves them, become zero, and so are not edges.
    """
    n, frame = len(names), frame.T if len(frame) == 1 else frame
    if frame.shape not in ((n, n), (n, 1)):
        raise InputError(
            f"{option('theta')} must be {n} × {n}, or hold {n} variances, to match the loadings; "
            f"but it is {frame.shape[0]} × {frame.shape[1]}"
        )
    theta = frame.to_numpy() if frame.shape[1] > 1 else np.diag(frame.to_numpy()[:, 0])
    labels = [*map(str, frame.index if has_labels(frame) else frame.columns)]
    if by_name and sorted(labels) == sorted(names):
        order = [*map(labels.index, names)]
        theta = theta[order][:, order]
    elif by_name and has_labels(frame):
        absent = listing(name for name in names if name not in labels)
        raise InputError(f"{option('theta')} has no row for {absent}, which {option('loadings')} has")
    scale = np.sqrt(abs(np.outer(theta.diagonal(), theta.diagonal())))
    if (abs(theta - theta.T) > 1e-8 * scale).any():
        raise InputError(f"{option('theta')} must be symmetric")
    if theta.diagonal().min() <= 0 or np.linalg.eigvalsh(theta / scale)[0] <= 0:
        raise InputError(f"{option('theta')} must be positive definite, as a matrix of residual covariances")
    return np.where(abs(theta + theta.T) > 2 * ZERO * scale, (theta + theta.T) / 2, 0)
