"""Covariances and latent correlations of complete, incomplete and ordinal rows, with influence functions."""

from simstudy.moments.choice import (
    CORRELATIONS,
    LATENT,
    MISSING,
    Correlation,
    Latent,
    Missing,
    choose,
    of_rows,
)
from simstudy.moments.em import Em, NotConverged, squarem
from simstudy.moments.estimates import Moments
from simstudy.moments.latent import latent_correlations
from simstudy.moments.patterns import Expectation, Patterns

__all__ = [
    "CORRELATIONS",
    "LATENT",
    "MISSING",
    "Correlation",
    "Em",
    "Expectation",
    "Latent",
    "Missing",
    "Moments",
    "NotConverged",
    "Patterns",
    "choose",
    "latent_correlations",
    "of_rows",
    "squarem",
]
