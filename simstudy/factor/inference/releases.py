"""After a poor fit of a factor model: the edges whose release would help most, and leave it identified."""

from collections.abc import Callable

import networkx as nx
import numpy as np
import pandas as pd

from simstudy.factor.estimation.solution import ConfirmatorySolution, Solution
from simstudy.factor.inference.assessment import Assessment
from simstudy.factor.inference.jacobian import of_entries
from simstudy.factor.inference.modification import best_releases, score_tests
from simstudy.sem import releases as of_models

COLUMNS = ["lhs", "op", "rhs", "chi_square_fall", "estimate"]
NO_RELEASES = pd.DataFrame(columns=COLUMNS)


def releases(assessment: Assessment, is_identified: Callable[..., bool]) -> pd.DataFrame:
    """The best few, each with the fall in χ² and the covariance or loading that freeing it alone should give.

    A confirmatory model's other loadings count too. `is_identified` takes a `graph` or a `model`.
    """
    solution = assessment.fitted
    if isinstance(solution, ConfirmatorySolution):
        found = of_models.releases(assessment, solution.model, lambda larger: is_identified(model=larger))
        return found[COLUMNS]
    assert isinstance(solution, Solution)
    names = solution.moments.names
    graph = nx.empty_graph(len(names))
    graph.add_edges_from(solution.specification.edges.tolist())
    absent = np.argwhere(np.triu(nx.to_numpy_array(graph) == 0, 1))
    falls, changes = score_tests(assessment, of_entries(len(names), *absent.T))

    def stays_identified(at: int) -> bool:
        return is_identified(graph=nx.compose(graph, nx.Graph([absent[at].tolist()])))

    rows = [
        (names[absent[at, 0]], "~~", names[absent[at, 1]], falls[at], changes[at])
        for at in best_releases(falls, stays_identified)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)
