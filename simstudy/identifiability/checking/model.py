"""The model that `check` is asked about, with its variables by name."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import Any

import networkx as nx
import numpy as np

from simstudy.errors import counted
from simstudy.identifiability.generic import Decision, decide_graph, decide_model
from simstudy.identifiability.generic.decision import Parameter, parameters
from simstudy.identifiability.generic.general import places
from simstudy.identifiability.minor_graph import apart
from simstudy.sem.confirmatory import Confirmatory, beyond_factor_model, covarying
from simstudy.sem.model import Model

MAX_VARIABLES = 500
MAX_FACTORS = 50  # of a confirmatory model


@dataclass(frozen=True)
class FactorModel:
    """A model of named variables with k factors: unrestricted, or as written in lavaan's syntax.

    Attributes:
        graph: The residual graph, on 0 to n − 1.
        written: The model that the syntax gives. None if the model is unrestricted.
        loadings: Λ (n, k), if it is to be decided at given values. `theta` is then Θ (n, n), or None.
    """

    names: tuple[str, ...]
    k: int
    graph: nx.Graph
    written: Model | None = None
    loadings: np.ndarray | None = None
    theta: np.ndarray | None = None

    @classmethod
    def of(cls, written: Model) -> "FactorModel":
        """The model that was read from lavaan's syntax."""
        graph = nx.empty_graph(len(written.variables))
        graph.add_edges_from((i, j) for i, j in covarying(written) if j < len(graph))
        return cls(written.variables, len(written.factors), graph, written)

    @cached_property
    def confirmatory(self) -> Confirmatory | None:
        """The zeros of Λ and Φ, if the model is written and has no other restriction."""
        return Confirmatory.of(self.written) if self.written else None

    @property
    def is_general(self) -> bool:
        """Whether the model has more than zeros, so that no test from data applies to it."""
        return bool(self.written and not self.confirmatory)

    @property
    def factors(self) -> tuple[str, ...]:
        return self.written.factors if self.written else tuple(f"F{j + 1}" for j in range(self.k))

    @property
    def df(self) -> int:
        """The moments less the parameters. Those of an unrestricted model leave out its rotations."""
        if self.written:
            return self.written.df
        n, k = len(self.names), min(self.k, len(self.names))
        return comb(n, 2) - self.graph.number_of_edges() - n * k + comb(k, 2)

    def decide(self, **limits: Any) -> Decision:
        """The decision for generic parameters. `limits` are the keywords of `decide_graph`."""
        if self.written:
            return decide_model(self.written, **limits)
        return decide_graph(self.graph, self.k, **limits)

    def named(self, variables: Sequence[int]) -> tuple[str, ...]:
        return tuple(self.names[variable] for variable in variables)

    @property
    def parameters(self) -> list[Parameter]:
        """The entries of a witness that are not fixed."""
        zeros = self.confirmatory
        if self.written and not (zeros and len(zeros.loadings) == len(self.names)):
            return [
                place
                for place, free in zip(places(self.written), self.written.free, strict=True)
                if place and free
            ]
        return [
            *parameters("loadings", zeros.pattern if zeros else np.ones((len(self.names), self.k), bool)),
            *(parameters("phi", zeros.correlated) if zeros else ()),
            *parameters("theta", ~apart(self.graph)),
        ]

    def label(self, parameter: Parameter) -> str:
        """A parameter as lavaan writes it, such as `F=~x`, `F~~G`, `x~~y` or `y~x`."""
        if parameter in self._written_names:
            return self._written_names[parameter]
        matrix, row, column = parameter
        if matrix == "loadings":
            return f"{self.factors[column]}=~{self.names[row]}"
        names = self.factors if matrix == "phi" else self.names
        return f"{names[row]}~~{names[column]}"

    @cached_property
    def _written_names(self) -> dict[Parameter | None, str]:
        return dict(zip(places(self.written), self.written.names, strict=True)) if self.written else {}

    def __str__(self) -> str:
        variables, edges = counted(len(self.names), "variable"), self.graph.number_of_edges()
        if self.written and beyond_factor_model(self.written):
            factors = f" and {counted(self.k, 'factor')}" if self.k else ""
            groups = f" in {self.written.n_groups:,} groups" if self.written.n_groups > 1 else ""
            return f"the model of {variables}{factors}{groups}"
        graph = f"{counted(edges, 'pair')} of correlated residuals" if edges else "uncorrelated residuals"
        kind = "confirmatory " if self.written else ""
        return f"the {kind}{self.k}-factor model of {variables} with {graph}"
