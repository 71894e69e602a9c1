"""Laws for judging how a mixture chooses its classes. `draw(name, seed)` gives (rows, labels)."""

import zlib

import numpy as np


def _rotation(p, rng):
    return np.linalg.qr(rng.standard_normal((p, p)))[0]


def _labels(n, shares, rng):
    return rng.choice(len(shares), n, p=np.divide(shares, np.sum(shares)))


def _skew_t(n, p, skewness, df, rng):
    """Skew-t rows with scale I, skewed along (1, ..., 1); df=None gives the skew-normal."""
    axis, delta = np.full(p, p**-0.5), skewness / np.hypot(1, skewness)
    x = rng.standard_normal((n, p))
    along = x @ axis
    x += np.outer(delta * np.abs(rng.standard_normal(n)) + (np.sqrt(1 - delta**2) - 1) * along, axis)
    return x if df is None else x / np.sqrt(rng.chisquare(df, (n, 1)) / df)


def spherical(rng):
    """Two spherical classes 4 SD apart; 200 x 6."""
    z = _labels(200, [1, 1], rng)
    return rng.standard_normal((200, 6)) + np.outer(z, np.full(6, 4 / 6**0.5)), z


def close(rng):
    """Two spherical classes only 3 SD apart; 150 x 6."""
    z = _labels(150, [1, 1], rng)
    return rng.standard_normal((150, 6)) + np.outer(z, np.full(6, 3 / 6**0.5)), z


def spherical10(rng):
    """Three spherical classes, each 4 SD from the others, in a random plane; 300 x 10."""
    z = _labels(300, [1, 1, 1], rng)
    return rng.standard_normal((300, 10)) + (4 / 2**0.5 * _rotation(10, rng)[:3])[z], z


def elongated(rng):
    """Three parallel cigars (SDs 6, 2, 1, 1) 4.5 SD apart across a short axis; 300 x 4."""
    z = _labels(300, [1, 1, 1], rng)
    x = rng.standard_normal((300, 4)) * [6, 2, 1, 1] + np.outer(z, [0, 0, 4.5, 0])
    return x @ _rotation(4, rng), z


def unequal(rng):
    """Three classes that differ in share, volume and orientation; 400 x 4."""
    z = _labels(400, [6, 3, 1], rng)
    x = rng.standard_normal((400, 4)) * [2, 1, 0.7, 0.5]
    centres = 3.5 * _rotation(4, rng)
    for j, size in enumerate([1.2, 0.8, 0.5]):
        x[z == j] = size * x[z == j] @ _rotation(4, rng) + centres[j]
    return x, z


def mixed_units(rng):
    """Four classes with their own diagonal covariances, in units from 0.01 to 1000; 300 x 6."""
    z = _labels(300, [1, 1, 1, 1], rng)
    x = (
        rng.standard_normal((300, 6)) * np.exp(rng.normal(0, 0.4, (4, 6)))[z]
        + (3.5 * _rotation(6, rng)[:4])[z]
    )
    return x * 10.0 ** np.arange(-2, 4), z


def skewed(rng):
    """Two skew-normal classes (skewness 8), the first skewed towards the second; 500 x 2."""
    z = _labels(500, [2, 1], rng)
    return _skew_t(500, 2, 8, None, rng) + np.outer(z, np.full(2, 2.5 / 2**0.5)), z


def heavy(rng):
    """Three t classes (df 3), each 6 scale units from the others; 450 x 4."""
    z = _labels(450, [1, 1, 1], rng)
    return _skew_t(450, 4, 0, 3, rng) + (6 / 2**0.5 * _rotation(4, rng)[:3])[z], z


def skewed_heavy(rng):
    """Two skew-t classes (skewness 5, df 4); 1000 x 3."""
    z = _labels(1000, [2, 1], rng)
    return _skew_t(1000, 3, 5, 4, rng) + np.outer(z, np.full(3, 4 / 3**0.5)), z


def one_normal(rng):
    """One normal class with correlations of 0.5; 300 x 5."""
    return rng.standard_normal((300, 5)) + rng.standard_normal((300, 1)), np.zeros(300, int)


def one_skewed(rng):
    """One skew-t class (skewness 5, df 5); 400 x 3."""
    return _skew_t(400, 3, 5, 5, rng), np.zeros(400, int)


def likert_noise(rng):
    """One class: four independent normal answers rounded to 1..5; 400 x 4."""
    return np.clip(np.rint(3 + rng.standard_normal((400, 4))), 1, 5), np.zeros(400, int)


def likert_uniform(rng):
    """One class: four answers drawn uniformly from 1..5; 400 x 4."""
    return rng.integers(1, 6, (400, 4)).astype(float), np.zeros(400, int)


def likert_classes(rng):
    """Two classes, 4 SD apart before rounding to 1..5; 400 x 6."""
    z = _labels(400, [3, 2], rng)
    return np.clip(np.rint(2.35 + 1.3 * z[:, None] + 0.8 * rng.standard_normal((400, 6))), 1, 5), z


LAWS = {
    law.__name__: law
    for law in (
        spherical,
        close,
        spherical10,
        elongated,
        unequal,
        mixed_units,
        skewed,
        heavy,
        skewed_heavy,
        one_normal,
        one_skewed,
        likert_noise,
        likert_uniform,
        likert_classes,
    )
}


def draw(name, seed):
    """Sample number `seed` of a law."""
    return LAWS[name](np.random.default_rng([zlib.crc32(name.encode()), seed]))
