"""Covariances and latent correlations of complete, incomplete and ordinal rows, with influence functions.

`choose` gives a sample's `Moments`, which picks one of these estimators:

- `two_step`: lavaan's polychoric and polyserial correlations;
- `em`: maximum likelihood for continuous rows with gaps;
- `weighted_polychoric` and `weighted_pearson`: pair by pair, with the rows weighted as `gaps` says.
"""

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
from simstudy.moments.em import NotConverged, squarem
from simstudy.moments.estimates import Moments
from simstudy.moments.patterns import Expectation, Patterns

__all__ = [
    "CORRELATIONS",
    "LATENT",
    "MISSING",
    "Correlation",
    "Expectation",
    "Latent",
    "Missing",
    "Moments",
    "NotConverged",
    "Patterns",
    "choose",
    "of_rows",
    "squarem",
]
