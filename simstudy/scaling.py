"""From covariances to correlations, on which every method works so that units do not matter."""

import numpy as np


def standardised(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The correlations and the standard deviations."""
    scale = np.sqrt(covariance.diagonal())
    return covariance / np.outer(scale, scale), scale
