"""Hard kinds of data, for `false_verdicts`. A law is `law(rng, loadings, n_obs)`, and returns the rows.

`loadings` (n, m) are on independent sources: the factors, and then one for each residual edge.
"""

import numpy as np
from scipy.special import expit, ndtri

SKEWED, EVEN = (0.4, 0.8, 1.2, 1.6), (-1.3, -0.5, 0.5, 1.3)
CLUSTER_SIZE = 10


def normal(rng, loadings, n_obs, draw=None):
    draw = draw or rng.standard_normal
    noise = np.sqrt(1 - (loadings**2).sum(axis=1)) * draw((n_obs, len(loadings)))
    return draw((n_obs, loadings.shape[1])) @ loadings.T + noise


def heavy(rng, loadings, n_obs, df=5):
    """Multivariate t."""
    return normal(rng, loadings, n_obs) / np.sqrt(rng.chisquare(df, (n_obs, 1)) / (df - 2))


def two_styles(rng, loadings, n_obs):
    """A fifth of the people answer 2.5 times as extremely as the others."""
    return normal(rng, loadings, n_obs) * np.where(rng.random((n_obs, 1)) < 0.2, 1.75, 0.7)


def skewed(rng, loadings, n_obs, df=1):
    """Factors and residuals are standardised χ²."""
    return normal(rng, loadings, n_obs, lambda shape: (rng.chisquare(df, shape) - df) / np.sqrt(2 * df))


def spiky(rng, loadings, n_obs):
    """Each factor and residual is t(4) on its own, so people have no common scale."""
    return normal(rng, loadings, n_obs, lambda shape: rng.standard_t(4, shape) / np.sqrt(2))


def flat(rng, loadings, n_obs):
    """Factors and residuals are uniform."""
    return normal(rng, loadings, n_obs, lambda shape: rng.uniform(-np.sqrt(3), np.sqrt(3), shape))


def outliers(rng, loadings, n_obs, share=0.02, factor=10):
    rows = normal(rng, loadings, n_obs)
    rows[: max(1, round(share * n_obs))] *= factor
    return rows


def _mirrors(n):
    return np.resize([1, 1, -1, -1], n)


def items(latent=normal, cuts=SKEWED):
    """Cut a law into categories 0, 1, ..., with every second pair of items mirrored."""

    def draw(rng, loadings, n_obs):
        signs = _mirrors(len(loadings))
        codes = np.digitize(signs * latent(rng, loadings, n_obs), cuts)
        return np.where(signs > 0, codes, len(cuts) - codes).astype(float)

    return draw


def binary(latent=normal):
    """From 95% to 5% ones, for normal data."""

    def draw(rng, loadings, n_obs):
        return 1.0 * (latent(rng, loadings, n_obs) > np.linspace(-1.645, 1.645, len(loadings)))

    return draw


def sliders(rng, loadings, n_obs):
    """Whole numbers from 0 to 100. A third of each column's answers lie at one end, and 3% at the other."""
    return np.round(50 + 33 * _mirrors(len(loadings)) + 40 * normal(rng, loadings, n_obs)).clip(0, 100)


def one_binary(latent=normal, ones=0.5):
    """Continuous columns, but for the second."""

    def draw(rng, loadings, n_obs):
        rows = latent(rng, loadings, n_obs)
        rows[:, 1] = rows[:, 1] > ndtri(1 - ones)
        return rows

    return draw


def linear_items(rng, loadings, n_obs, shares=(0.9, 0.04, 0.03, 0.02, 0.01)):
    """Each item copies a source's category, with a chance in proportion to its loading, or draws its own."""
    chances = (loadings / max(loadings.sum(axis=1).max() + 0.1, 1)).cumsum(axis=1)
    picks = (rng.random((n_obs, len(loadings), 1)) > chances).sum(axis=2)
    own, sources = (rng.choice(len(shares), (n_obs, size), p=shares) for size in loadings.shape)
    copied = np.take_along_axis(sources, picks.clip(max=loadings.shape[1] - 1), axis=1)
    return np.where(picks < loadings.shape[1], copied, own).astype(float)


def careless(law, share, *, straight):
    """Some people give one answer to every five-point item or, unless `straight`, answer at random."""

    def draw(rng, loadings, n_obs):
        junk = rng.integers(0, 5, (n_obs, 1 if straight else len(loadings)))
        return np.where(rng.random((n_obs, 1)) < share, junk, law(rng, loadings, n_obs))

    return draw


def gaps(law, kind, skipped=0.3):
    """Values missing at random. The *sum* is that of the first and the last column.

    chance:  30%, completely at random.
    forms:   a planned design, in which each person lacks one third of the columns.
    sum:     logistic in the sum, for all the other columns.
    block:   the same, but every second column is missing together, and the others are complete.
    dropout: after each column a person may stop, more often if that answer was high.
    skip:    every second column is never asked of the share `skipped` with the highest sum.
    """

    def draw(rng, loadings, n_obs):
        rows = law(rng, loadings, n_obs)
        z = (rows - rows.mean(axis=0)) / np.maximum(rows.std(axis=0), 1e-9)
        total, chance = (z[:, :1] + z[:, -1:]) / np.sqrt(2), np.zeros(rows.shape)
        if kind == "chance":
            chance[:] = 0.3
        elif kind == "forms":
            chance[:] = np.arange(len(loadings)) % 3 == rng.integers(0, 3, (n_obs, 1))
        elif kind == "sum":
            chance[:, 1:-1] = 0.8 * expit(2 * total - 0.7)
        elif kind == "block":
            chance[:, 1:-1:2] = rng.random((n_obs, 1)) < 0.8 * expit(2 * total - 0.3)
        elif kind == "dropout":
            stops = rng.random(z[:, :-1].shape) < 0.3 * expit(2 * z[:, :-1] - 1.5)
            chance[:, 1:] = np.logical_or.accumulate(stops, axis=1)
        elif kind == "skip":
            chance[:, 1:-1:2] = total > np.quantile(total, 1 - skipped)
        return np.where(rng.random(rows.shape) < chance, np.nan, rows)

    return draw


def clustered(rng, loadings, n_obs, size=CLUSTER_SIZE, share=0.15):
    """Runs of `size` rows have this share of their variance in common. The model holds at both levels."""
    common = normal(rng, loadings, -(-n_obs // size)).repeat(size, axis=0)[:n_obs]
    return np.sqrt(share) * common + np.sqrt(1 - share) * normal(rng, loadings, n_obs)


def giant_cluster(n_obs):
    """Each row's cluster, where one of 40 holds half the rows."""
    return np.append(np.zeros(n_obs // 2, int), 1 + np.arange(n_obs - n_obs // 2) % 39)


def in_giant_cluster(rng, loadings, n_obs, share=0.15):
    """As `clustered`, for the clusters of `giant_cluster`."""
    common = normal(rng, loadings, 40)[giant_cluster(n_obs)]
    return np.sqrt(share) * common + np.sqrt(1 - share) * normal(rng, loadings, n_obs)


def oversampled(law):
    """People are sampled up to five times as often if the sum of every second column is extreme.

    The rows have a further column, of their sampling weights.
    """

    def draw(rng, loadings, n_obs):
        rows = law(rng, loadings, 3 * n_obs)
        total = rows[:, ::2].sum(axis=1)
        chance = 0.2 + 0.8 * expit(4 * abs(total - total.mean()) / total.std() - 4)
        taken = np.flatnonzero(rng.random(len(rows)) < chance)[:n_obs]
        return np.column_stack([rows[taken], 1 / chance[taken]])

    return draw
