"""After a poor fit of a factor model: the edges whose release would help most, and leave it identified."""

from collections.abc import Callable

import networkx as nx
import numpy as np
import pandas as pd

from simstudy.factor.estimation.solution import Solution
from simstudy.factor.inference.assessment import Assessment
from simstudy.factor.inference.jacobian import of_entries
from simstudy.factor.inference.modification import best_releases, score_tests
from simstudy.sem import releases as of_models

COLUMNS = ["lhs", "op", "rhs", "chi_square_fall", "estimate"]
NO_RELEASES = pd.DataFrame(columns=COLUMNS)


def releases(assessment: Assessment, is_identified: Callable[..., bool]) -> pd.DataFrame:
    """The best few, each with the fall in χ² and the standardised estimate that freeing it alone should give.

    A confirmatory model's other loadings count too. `is_identified` takes a `graph` or a `model`.
    """
    solution = assessment.fitted
    assert isinstance(solution, Solution)
    names, edges, model = solution.moments.names, solution.specification.edges, solution.specification.model
    if model:
        return of_models.releases(assessment, model, lambda larger: is_identified(model=larger))[COLUMNS]
    graph = nx.empty_graph(len(names))
    graph.add_edges_from(edges.tolist())
    first, second = np.triu(nx.to_numpy_array(graph) == 0, 1).nonzero()
    falls, changes = score_tests(assessment, of_entries(len(names), first, second))
    deviations = np.sqrt(solution.estimate.theta.diagonal())

    def stays_identified(at: int) -> bool:
        return is_identified(graph=nx.compose(graph, nx.Graph([(int(first[at]), int(second[at]))])))

    rows = [
        (
            names[first[at]],
            "~~",
            names[second[at]],
            falls[at],
            changes[at] / deviations[first[at]] / deviations[second[at]],
        )
        for at in best_releases(falls, stays_identified)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)
