"""Which further parameters would improve a fit most: score tests, or modification indices (Sörbom 1989)."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from simstudy.factor.inference.assessment import Assessment
from simstudy.factor.inference.jacobian import Jacobian, of_entries

LEAST_NEW = 1e-7  # a candidate is not identified if the model leaves less than this share of its information
SIGNIFICANT = 3.84  # the 5% point of χ² on 1 degree of freedom
MOST_SHOWN, MOST_TRIED = 5, 12
BLOCK_VALUES = 4_000_000
WORK, FEWEST = 2e9, 5  # the operations that the tests may take, and the fewest candidates that are tested
COLUMNS = ["lhs", "op", "rhs", "chi_square_fall", "estimate"]


def edge_releases(assessment: Assessment, graph: Any, is_identified: Callable[[Any], bool]) -> pd.DataFrame:
    """The best few edges to add, one at a time, to an exploratory model's residual graph, or to none."""
    import networkx as nx

    names = assessment.fitted.moments.names
    graph = graph or nx.empty_graph(len(names))
    absent = np.argwhere(np.triu(nx.to_numpy_array(graph, range(len(names))) == 0, 1))
    falls, changes = score_tests(assessment, of_entries(len(names), *absent.T))
    best = best_releases(falls, lambda at: is_identified(nx.compose(graph, nx.Graph([absent[at].tolist()]))))
    rows = [(names[absent[at, 0]], "~~", names[absent[at, 1]], falls[at], changes[at]) for at in best]
    return pd.DataFrame(rows, columns=COLUMNS)


def score_tests(
    assessment: Assessment, candidates: Jacobian, group: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """For each entry of `candidates`, freed alone in this group: the fall in χ², and the change in the entry.

    Both are expected to first order, and are NaN where the larger model would not be locally identified.
    A large model tests only the candidates that look most promising on their own, and gives NaN for the rest.
    """
    fitted = assessment.fitted
    metric = fitted.residual_metric()
    own, residuals = metric.products[group], [each.target - each.implied for each in fitted.groups]
    measured = [
        product.of_matrices(each[None]) for product, each in zip(metric.products, residuals, strict=True)
    ]
    misfit = measured[group][0][0]
    pull = sum(slopes[0] for _, slopes in measured) @ metric.root  # zero, unless an estimate is at its bound
    falls, changes = np.full((2, len(candidates.u)), np.nan)
    n = len(candidates.frame)
    tested = np.argsort(-own.alignments(candidates, residuals[group]))[: max(FEWEST, int(WORK / (8 * n**3)))]
    step = max(1, BLOCK_VALUES // n**2)
    for start in range(0, len(tested), step):
        some = tested[start : start + step]
        u, v = candidates.frame.T[candidates.u[some]], candidates.frame.T[candidates.v[some]]
        halves = u[:, :, None] * v[:, None]
        coordinates, slopes = own.of_matrices(halves + halves.mT)
        followed, whole = slopes @ metric.root, np.vecdot(coordinates, coordinates)
        information, score = whole - np.vecdot(followed, followed), coordinates @ misfit - followed @ pull
        new = information > LEAST_NEW * whole
        changes[some[new]] = score[new] / information[new]
        falls[some[new]] = score[new] * changes[some[new]]
    return assessment.statistic.slope * falls, changes


def best_releases(falls: np.ndarray, stays_identified: Callable[[int], bool]) -> list[int]:
    """The positions of the few largest significant `falls` in χ², among those that pass the test."""
    significant = np.flatnonzero(falls > SIGNIFICANT)
    order = significant[np.argsort(-falls[significant].round(6), kind="stable")][:MOST_TRIED]
    return list(islice(filter(stays_identified, order.tolist()), MOST_SHOWN))
