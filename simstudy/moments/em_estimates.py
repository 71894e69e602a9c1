"""EM's correlations in the form that the rank tests take."""

import numpy as np

from simstudy.moments.em import Em, correlation_influence
from simstudy.moments.pair_estimates import GRID, PairEstimates, pairs_of
from simstudy.moments.units import Units
from simstudy.scaling import standardised


class EmEstimates(PairEstimates):
    """A pair's `rows` are as many complete ones as would make it equally precise, if the data are normal."""

    def __init__(self, fit: Em, units: Units) -> None:
        self._fit, self.units, self.correlation = fit, units, standardised(fit.covariance)[0]
        n, errors = len(self.correlation), correlation_influence(fit.error_root, fit.covariance)
        self.rows = (1 - self.correlation[tuple(pairs_of(n))] ** 2) ** 2 / np.vecdot(errors, errors)
        self._sensitivity = fit.sensitivity(errors)
        self.log_floor = 2 * np.log(1 - GRID**2) - np.log(self.rows)[:, None]
        self.carried, self.misfit, self.doubt = np.ones(n), 0.0, np.zeros(len(self.rows))

    def row_influence(self, pairs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._fit.influence_through(self._sensitivity[pairs], rows)
