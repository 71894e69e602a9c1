"""Simulate the data that the examples in the docs use, into the folder `data`. No file is overwritten."""

from pathlib import Path

import numpy as np
import pandas as pd


def survey(rng):
    """Nine items on three factors, with correlated residuals for x1, x2 and for x4, x5."""
    loadings = 0.75 * np.eye(3)[np.arange(9) % 3]
    theta = np.eye(9)
    theta[[0, 1, 3, 4], [1, 0, 4, 3]] = 0.3
    covariance = loadings @ loadings.T + (1 - 0.75**2) * theta
    items = rng.multivariate_normal(np.zeros(9), covariance, 400, method="cholesky")
    return pd.DataFrame({"id": np.arange(1, 401)} | {f"x{i + 1}": items[:, i] for i in range(9)})


def survey_edges(rng):
    """The survey's correlated residuals."""
    return pd.DataFrame({"from": ["x1", "x4"], "to": ["x2", "x5"]})


def firms(rng, count=25, quarters=24):
    """Firms that switch, now and then, between two skewed, heavy-tailed regimes."""
    switches = rng.random((count, quarters)) < 0.1
    regime = ((rng.integers(2, size=(count, 1)) + switches.cumsum(axis=1)) % 2).ravel()
    location, skew = np.array([[0.0, 5.0], [4.0, 9.0]]), np.array([[-2.0, -1.0], [2.0, 1.0]])
    noise = abs(rng.normal(size=(len(regime), 1))) * skew[regime] + rng.normal(size=(len(regime), 2))
    growth, margin = (location[regime] + noise / np.sqrt(rng.chisquare(6, (len(regime), 1)) / 6)).T
    firm = np.repeat([f"F{i + 1:02}" for i in range(count)], quarters)
    quarter = np.tile(np.arange(1, quarters + 1), count)
    return pd.DataFrame({"firm": firm, "quarter": quarter, "growth": growth, "margin": margin})


def houses(rng, count=120):
    """Area, rooms and baths all measure size, so they are collinear."""
    size, noise = rng.normal(size=count), rng.normal(size=(7, count))
    table = pd.DataFrame(
        {
            "area": 140 + 35 * size + 5 * noise[0],
            "rooms": 5 + 1.2 * size + 0.2 * noise[1],
            "baths": 2 + 0.5 * size + 0.15 * noise[2],
            "age": 40 + 12 * noise[3],
            "distance": 10 + 3 * noise[4],
            "garden": 300 + 40 * size + 60 * noise[5],
        }
    )
    table.insert(0, "price", 120 + 2 * table.area - 1.5 * table.age - 6 * table.distance + 30 * noise[6])
    return table


def estimates(rng, replicates=500, size=40):
    """The mean and the median of normal samples centred on 0.5, with their standard errors."""
    samples = rng.normal(0.5, 1, (replicates, size))
    se = samples.std(axis=1, ddof=1) / np.sqrt(size)
    methods = {
        "mean": (samples.mean(axis=1), se),
        "median": (np.median(samples, axis=1), se * np.sqrt(np.pi / 2)),
    }
    return pd.concat(
        pd.DataFrame(
            {"replicate": np.arange(1, replicates + 1), "method": name, "estimate": value, "se": error}
        )
        for name, (value, error) in methods.items()
    )


if __name__ == "__main__":
    Path("data").mkdir(exist_ok=True)
    for make in (survey, survey_edges, firms, houses, estimates):
        path = Path("data", f"{make.__name__}.csv")
        if not path.exists():
            make(np.random.default_rng(2011)).round(4).to_csv(path, index=False)
