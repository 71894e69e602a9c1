"""Covariances and latent correlations of complete, incomplete and ordinal rows, with influence functions."""

from simstudy.moments.choice import CORRELATIONS, MISSING, choose, of_rows
from simstudy.moments.em import Em, NotConverged, climb
from simstudy.moments.estimates import Moments
from simstudy.moments.latent import latent_correlations
from simstudy.moments.patterns import Expectation, Patterns

__all__ = [
    "CORRELATIONS",
    "MISSING",
    "Em",
    "Expectation",
    "Moments",
    "NotConverged",
    "Patterns",
    "choose",
    "climb",
    "latent_correlations",
    "of_rows",
]
