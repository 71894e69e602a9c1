"""Users' tables, matrices and edges, checked and turned into the arrays that the methods work on."""

from simstudy.data.dependence import require_independent
from simstudy.data.graphs import residual_graph
from simstudy.data.names import position
from simstudy.data.rows import Observations, observations, response_and_predictors
from simstudy.data.samples import Sample, sample

__all__ = [
    "Observations",
    "Sample",
    "observations",
    "position",
    "require_independent",
    "residual_graph",
    "response_and_predictors",
    "sample",
]
