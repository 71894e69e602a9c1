"""What the results of `fit factor` and `fit sem` share: a verdict on identification, and a headline."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from simstudy.factor import report
from simstudy.factor.inference.assessment import Assessment
from simstudy.result import Result


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelFit(Assessment, Result):
    """A fitted model, with what is proved of its identification.

    Attributes:
        identify: Returns `simstudy.identifiability.identification` for these data and this model.
        is_identified: Whether a larger model of these variables is identified for almost all values.
    """

    identify: Callable[[], Any]
    is_identified: Callable[..., bool]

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
        return self.identify()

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
