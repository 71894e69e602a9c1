"""The statistics of a fit. Each is computed when it is first asked for."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from simstudy.factor.estimation.solution import Solution
from simstudy.factor.inference import goodness, indices
from simstudy.factor.inference.standard_errors import looks_normal

STATISTICS = (
    *("discrepancy", "df", "chi_square", "p_value", "chi_square_uncorrected", "p_value_uncorrected"),
    *("rmsea", "rmsea_interval", "cfi", "tli", "srmr", "loglik", "aic", "bic", "converged", "starts"),
)


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """How well a `solution` fits, by a `test` from `goodness.TESTS`. `asked_se` may be `auto`."""

    solution: Solution = field(repr=False)
    test: str
    asked_se: str

    @property
    def method(self) -> str:
        """The estimator. ML on incomplete rows is `fiml`."""
        return self.solution.method

    @property
    def n_obs(self) -> int:
        return self.solution.moments.n_obs

    @property
    def converged(self) -> bool:
        return self.solution.estimate.converged

    @property
    def starts(self) -> int:
        """How many starts were tried."""
        return self.solution.estimate.starts

    @property
    def discrepancy(self) -> float:
        """The minimum F. For `fiml`, the likelihood ratio statistic over N."""
        return self.solution.estimate.discrepancy

    @property
    def df(self) -> int:
        """n(n + 1)/2 less the rank of the Jacobian."""
        return self.solution.freedom.df

    @cached_property
    def se(self) -> str:
        """The kind of standard errors: `robust`, or `normal` where normal theory serves."""
        solution = self.solution
        if self.asked_se != "auto":
            return self.asked_se
        if not solution.has_normal_theory:
            return "robust"
        normal = self.test != "scaled" or (not solution.full and looks_normal(solution.moments))
        return "normal" if normal else "robust"

    @cached_property
    def _statistic(self) -> goodness.Statistic:
        return goodness.statistic(self.solution, self.test)

    @property
    def fit_test(self) -> goodness.FitTest:
        """The test, as `check` shows it."""
        return goodness.summarised(self.solution, self.test, self._statistic)

    @property
    def chi_square(self) -> float:
        return self._statistic.chi_square

    @property
    def p_value(self) -> float:
        return self._statistic.p_value

    @cached_property
    def chi_square_uncorrected(self) -> float:
        """Neither scaled nor corrected: (N − 1)F, but N·F for `fiml` and Browne's statistic for `uls`."""
        return goodness.uncorrected_statistic(self.solution)

    @property
    def p_value_uncorrected(self) -> float:
        """NaN for `dwls` and for latent correlations, where the uncorrected statistic is not χ²."""
        valid = self.solution.has_normal_theory
        return goodness.tail(self.chi_square_uncorrected, self.df) if valid else math.nan

    @property
    def rmsea(self) -> float:
        return self.fit_test.rmsea

    @property
    def rmsea_interval(self) -> tuple[float, float]:
        """The 90% confidence interval."""
        return indices.rmsea_interval(self._statistic, self.df, self.n_obs)

    @cached_property
    def _comparative(self) -> tuple[float, float]:
        return indices.comparative(self.solution, self.test, self._statistic, self.se == "robust")

    @property
    def cfi(self) -> float:
        return self._comparative[0]

    @property
    def tli(self) -> float:
        return self._comparative[1]

    @property
    def srmr(self) -> float:
        return indices.srmr(self.solution)

    @cached_property
    def loglik(self) -> float:
        """The normal log-likelihood. NaN, like `aic` and `bic`, for latent correlations."""
        return indices.log_likelihood(self.solution)

    @property
    def aic(self) -> float:
        return 2 * self._parameter_count - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.n_obs) * self._parameter_count - 2 * self.loglik

    @property
    def _parameter_count(self) -> int:
        return math.comb(len(self.solution.target) + 1, 2) - self.df
