"""A fitted mixture."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.errors import InputError
from simstudy.mixture.classification import Classification, classify
from simstudy.mixture.diagnosis import diverging
from simstudy.mixture.families import FAMILIES
from simstudy.mixture.model import Mixture
from simstudy.mixture.rows import for_classifying

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class MixtureFit(Classification):
    """The parameters, in `model`, and the classification of the data that follows from exactly those.

    Attributes:
        iterations: The E-steps that the winning start took.
        starts: How many starts were made, variations on the best included.
        dropped_starts: How many of them ended with an empty or collapsed component.
        tried: One record for each model fitted; see `candidates`.

    >>> from simstudy.mixture import fit
    >>> rows = np.random.default_rng(0).normal(size=(200, 1)) + np.repeat([[0], [6]], 100, axis=0)
    >>> fit(rows, 2, "normal").predict([[-1], [7]]).tolist()
    [0, 1]
    """

    model: Mixture
    converged: bool
    iterations: int
    starts: int
    dropped_starts: int
    tried: tuple[dict[str, Any], ...] = ()

    def __repr__(self) -> str:
        shown = f"{self.family}, g={self.g}, n_obs={self.n_obs}, loglik={self.loglik:.3f}, bic={self.bic:.3f}"
        return f"MixtureFit({shown}, converged={self.converged})"

    @property
    def family(self) -> str:
        return self.model.family

    @property
    def g(self) -> int:
        return self.model.g

    @property
    def markov(self) -> bool:
        return self.model.transition is not None

    @property
    def n_params(self) -> int:
        return FAMILIES[self.family].n_params(self.g, self.model.p, markov=self.markov)

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Lower is better."""
        return self.n_params * math.log(self.n_obs) - 2 * self.loglik

    @property
    def tail(self) -> dict[str, float]:
        """ν, by name."""
        return dict(zip(FAMILIES[self.family].law.names, self.model.nu, strict=True))

    @property
    def skewness_diverges(self) -> bool:
        return bool(diverging(self.model).any())

    @property
    def candidates(self) -> pd.DataFrame:
        """Every family and g that was tried, best BIC first, with the reason for any that failed."""
        return pd.DataFrame(self.tried).astype({"n_params": int}).sort_values("bic", ignore_index=True)

    def classify(self, data: Any, *, sequence: Any = None, time: Any = None) -> Classification:
        """Classify the complete rows of new data. With a chain they form new sequences, as in `fit`."""
        table = for_classifying(data, self.data.names, self.markov, sequence, time, self.data.na)
        model = self.model
        if self.data.opens is not None:
            # Fitted to one sequence, the initial law is certain of its first label, and would force that
            # label on every new one. So count one more sequence, which starts as an average row does.
            seen = self.data.opens.sum()
            model = replace(model, weights=(seen * model.weights + self.shares) / (seen + 1))
        return classify(model, table)

    def predict(self, data: Any, *, sequence: Any = None, time: Any = None) -> np.ndarray:
        """The most probable class of every new row. All must be complete, so that labels and rows line up."""
        found = self.classify(data, sequence=sequence, time=time)
        if found.notes:
            raise InputError("some rows lack a finite value; drop them, or call `classify`, which does")
        return found.labels

    def tables(self) -> dict[str, pd.DataFrame]:
        """The parameters as tables for reading, by title, with classes counted from 1."""
        model, names = self.model, list(self.data.names)
        classes = [f"class {j + 1}" for j in range(self.g)]
        sizes = {"share": self.shares, "rows": np.bincount(self.labels, minlength=self.g)}
        found = {
            "Classes": pd.DataFrame(sizes | ({"initial": model.weights} if self.markov else {}), classes)
        }
        if self.markov:
            found["Transitions, from the row to the column"] = pd.DataFrame(
                model.transition, classes, classes
            )
        found["Location μ"] = pd.DataFrame(model.locations.T, names, classes)
        if FAMILIES[self.family].skewed:
            found["Skewness λ"] = pd.DataFrame(model.skewness.T, names, classes)
            found["Mean"] = pd.DataFrame(model.means.T, names, classes).dropna()
        for name, scale in zip(classes, model.scales, strict=True):
            found[f"Scale Σ of {name}"] = pd.DataFrame(scale, names, names)
        return {title: table for title, table in found.items() if len(table)}

    def plot(self) -> "Figure":
        """The data by class, with each component's contours."""
        from simstudy.mixture.plots import draw

        return draw(self.model, self)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints. Here, as in all files, classes and rows count from 1."""
        summary = ["family", "g", "markov", "n_obs", "n_params", "loglik", "aic", "bic", "converged"]
        summary += ["skewness_diverges", "iterations", "starts", "dropped_starts", "shares"]
        parameters = ["weights", "transition", "locations", "scales", "skewness", "nu", "means"]
        return {
            **{name: getattr(self, name) for name in summary},
            "variables": self.data.names,
            **{name: getattr(self.model, name) for name in parameters},
            **self.classes(),
            "candidates": self.candidates,
            "notes": self.notes,
        }
