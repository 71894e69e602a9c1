"""What `fit factor` and `fit sem` share: some options, a verdict on identification, and a headline.

It sits above `identifiability`, which it asks, and which is loaded only then.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from simstudy import identifiability
from simstudy.errors import Problems
from simstudy.factor import report
from simstudy.factor.inference.assessment import Assessment
from simstudy.factor.inference.choices import STANDARD_ERRORS, TESTS
from simstudy.factor.inference.modification import COLUMNS, edge_releases
from simstudy.moments import LATENT, MISSING, Moments
from simstudy.result import Result
from simstudy.sem.model import Model
from simstudy.sem.releases import releases

MAX_STARTS = 10_000


def option_problems(latent: str, missing: str, test: str, se: str, starts: int | None, seed: int) -> Problems:
    """What is wrong with the options that both fits take."""
    problems = Problems()
    problems.choice("latent", latent, LATENT)
    problems.choice("missing", missing, MISSING)
    problems.choice("test", test, TESTS)
    problems.choice("se", se, STANDARD_ERRORS)
    problems.whole("starts", 1 if starts is None else starts, 1, MAX_STARTS)
    problems.whole("seed", seed, 0)
    return problems


def as_vouched_for(moments: Moments, test: str, se: str) -> Moments:
    """A user who asks for normal theory vouches for normality, so that EM cannot mislead."""
    is_vouched = moments.missing == "auto" and "normal" in (test, se) and moments.incomplete
    return replace(moments, missing="em") if is_vouched else moments


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelFit(Assessment, Result):
    """A fitted `model`, or an exploratory one with any residual `graph`, and what is proved of it."""

    model: Model | None
    graph: Any = None

    @property
    @abstractmethod
    def factors(self) -> Sequence[str]: ...

    @property
    @abstractmethod
    def has_estimates(self) -> bool:
        """False if other estimates, as near to these as one likes, fit exactly as well."""

    @property
    @abstractmethod
    def improper(self) -> tuple[str, ...]:
        """In words, each way in which no real factors and residuals could have these estimates."""

    @cached_property
    def _shown(self) -> Any:
        return identifiability.identification(self.fitted.moments, len(self.factors), self.graph, self.model)

    @cached_property
    def releases(self) -> pd.DataFrame:
        """After a rejection: the entries whose freeing would help most, and keep the model identified."""
        if not (self.has_estimates and self.converged and self.p_value < report.ALPHA):
            return pd.DataFrame(columns=COLUMNS)
        is_identified = partial(
            identifiability.is_identified, len(self.fitted.moments.names), len(self.factors)
        )
        if not self.model:
            return edge_releases(self, self.graph, is_identified)
        return releases(self, self.model, lambda larger: is_identified(model=larger))

    @property
    def generic(self) -> str:
        """What holds for almost all values, as in `check`: `identified`, `several` and so on."""
        return self._shown.generic

    @property
    def identified(self) -> bool | None:
        """True if the data show the solution to be unique, False if it has rivals, and otherwise None."""
        if not self.has_estimates or self.generic in ("several", "infinite"):
            return False
        return self._shown.identified or None

    @property
    def headline(self) -> str:
        """Whether the model fits, and whether its estimates are proper, unbiased and the only solution."""
        sentences = [report.fit_sentence(self.fit_test)]
        if self.improper:
            sentences.append(f"The solution is IMPROPER: {'; '.join(self.improper)}.")
        samples = (group.moments for group in self.fitted.groups)
        return " ".join([*sentences, self._uniqueness, *report.data_sentences(samples)])

    @property
    def _uniqueness(self) -> str:
        if not self.has_estimates:
            return "It is not identified, so no estimates are given."
        if self.identified:
            return "If the model holds, it is identified."
        if self.generic == "identified" and not self._shown.has_test:
            return "The model is identified for almost all values."
        subject = "The model" if self.improper else "It"
        shown = "is not shown to be" if self.identified is None else "is not"
        return f"{subject} {shown} identified: the estimates are one solution among possibly several."
