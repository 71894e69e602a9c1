"""The model that `check` is asked about, with its variables by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np

from simstudy.identifiability.generic import Decision, decide_graph, decide_model
from simstudy.identifiability.generic.decision import Parameter
from simstudy.sem.syntax import Model

MAX_VARIABLES = 500
MAX_FACTORS = 50  # of a confirmatory model


@dataclass(frozen=True)
class FactorModel:
    """A k-factor model of named variables.

    Attributes:
        graph: The residual graph, on 0 to n − 1.
        confirmatory: The zeros of Λ and Φ. None if the model is unrestricted.
        loadings: Λ (n, k), if it is to be decided at given values. `theta` is then Θ (n, n), or None.
    """

    names: tuple[str, ...]
    k: int
    graph: nx.Graph
    confirmatory: Model | None = None
    loadings: np.ndarray | None = None
    theta: np.ndarray | None = None

    @classmethod
    def of(cls, syntax: Model) -> "FactorModel":
        """The confirmatory model that was read from lavaan's syntax."""
        graph = nx.empty_graph(len(syntax.variables))
        graph.add_edges_from(syntax.edges)
        return cls(syntax.variables, syntax.k, graph, syntax)

    @property
    def factors(self) -> tuple[str, ...]:
        return self.confirmatory.factors if self.confirmatory else tuple(f"F{j + 1}" for j in range(self.k))

    def decide(self, **limits: Any) -> Decision:
        """The decision for generic parameters. `limits` are the keywords of `decide_graph`."""
        if self.confirmatory:
            return decide_model(self.confirmatory, **limits)
        return decide_graph(self.graph, self.k, **limits)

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
        kind = "confirmatory " if self.confirmatory else ""
        return f"the {kind}{self.k}-factor model of {variables} with {graph}"
