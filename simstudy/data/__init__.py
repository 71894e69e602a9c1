"""Users' tables, matrices and edges, checked and turned into the arrays that the methods work on."""

from simstudy.data.dependence import require_independent
from simstudy.data.graphs import residual_graph
from simstudy.data.names import position, positions
from simstudy.data.predictors import response_and_predictors
from simstudy.data.rows import Observations, Selection, observations
from simstudy.data.samples import Sample, SampleOptions, sample

__all__ = [
    "Observations",
    "Sample",
    "SampleOptions",
    "Selection",
    "observations",
    "position",
    "positions",
    "require_independent",
    "residual_graph",
    "response_and_predictors",
    "sample",
]
