"""Turning the parameters θ of one family into a start for another. All of it works in place."""

import math

import numpy as np

from simstudy.mixture.em.parameters import LOCATION, SLANT, WHITENER, read_nu, write_nu
from simstudy.mixture.em.tiles import KAPPA, TAU, WIDTH, TiledRows
from simstudy.mixture.em.workspace import Workspace
from simstudy.mixture.families import FAMILIES

_HALF_NORMAL_MEAN = math.sqrt(2 / math.pi)


def unit(vectors: np.ndarray) -> np.ndarray:
    """The vectors along the last axis, scaled to length 1 unless they are zero."""
    return vectors / (np.sqrt((vectors**2).sum(axis=-1, keepdims=True)) + 1e-300)


def third_moments(data: TiledRows, work: Workspace, components: np.ndarray) -> np.ndarray:
    """The whitened direction (g, p) in which each component's rows are skewed. `work` holds their E-step."""
    whitened = components[:, WHITENER:] @ (data.columns() - components[:, LOCATION, :, None])
    tiles = work.tiles.transpose(1, 0, 2)
    weights = tiles[..., TAU : TAU + WIDTH] * tiles[..., KAPPA : KAPPA + WIDTH] * data.present
    squares = np.minimum(np.einsum("jai,jai->ji", whitened, whitened), 4.0 * data.p + 8)
    return unit(np.einsum("jai,ji->ja", whitened, weights.reshape(len(components), -1) * squares))


def add_skewness(components: np.ndarray, directions: np.ndarray) -> None:
    """Give symmetric components |λ| of about 2.4 along whitened directions, keeping mean and covariance.

    λ = 0 would not do as a start: it is a stationary point of the skew-normal likelihood.
    """
    offset = np.linalg.solve(components[:, WHITENER:], 1.1 * unit(directions)[:, :, None])
    _shift(components, -offset, 1.0)
    delta = components[:, WHITENER:] @ offset / _HALF_NORMAL_MEAN
    slant = components[:, WHITENER:].mT @ delta / np.sqrt(np.abs(1 - delta.mT @ delta))
    components[:, SLANT] = slant[:, :, 0]


def remove_skewness(components: np.ndarray) -> np.ndarray:
    """Make components symmetric, keeping mean and covariance. Returns the whitened directions they had."""
    inverse = np.linalg.inv(components[:, WHITENER:])
    skewness = inverse.mT @ components[:, SLANT, :, None]
    offset = _HALF_NORMAL_MEAN * inverse @ skewness / np.sqrt(1 + skewness.mT @ skewness)
    _shift(components, offset, -1.0)
    components[:, SLANT] = 0.0
    return (components[:, WHITENER:] @ offset)[:, :, 0]


def t_to_slash(theta: np.ndarray) -> None:
    """Turn a skew-t mixture into the skew-slash mixture that is nearest to it."""
    nu = 0.2 + read_nu(FAMILIES["skew_t"], theta)[0] / 4
    write_nu(FAMILIES["skew_slash"], theta, (nu,))
    theta[:-1, SLANT:] *= math.sqrt(1 + 1 / nu)


def _shift(components: np.ndarray, offset: np.ndarray, sign: float) -> None:
    """Add an offset o (g, p, 1) to μ, and sign · oo' to Σ."""
    whitener = components[:, WHITENER:]
    whitened = whitener @ offset
    change = np.linalg.cholesky(np.eye(offset.shape[1]) + sign * whitened @ whitened.mT)
    components[:, LOCATION] += offset[:, :, 0]
    components[:, WHITENER:] = np.tril(np.linalg.solve(change, whitener))
