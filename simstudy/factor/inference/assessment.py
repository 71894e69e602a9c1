"""The statistics of a fit: its test, its indices and the covariance of its estimates."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from simstudy.factor.inference import chi_square, choices, indices
from simstudy.factor.inference.chi_square import Statistic
from simstudy.factor.inference.covariance import Covariance, estimate_covariance
from simstudy.factor.inference.fitted import Fitted
from simstudy.factor.inference.second_look import second_look

STATISTICS = (
    *("discrepancy", "df", "chi_square", "p_value", "chi_square_uncorrected", "p_value_uncorrected"),
    *("rmsea", "rmsea_interval", "cfi", "tli", "srmr", "loglik", "aic", "bic", "converged"),
)


@dataclass(frozen=True)
class FitTest:
    """The χ² test of a model against any covariance matrix.

    `method` is the estimator (`fiml` for ML on incomplete rows). `test` is `scaled`, `normal` or
    `small_sample`. `caution` says what a `second_look` has left out of the `first_chi_square`, if anything.
    """

    chi_square: float
    df: int
    p_value: float
    rmsea: float
    converged: bool
    method: str = "ml"
    test: str = "normal"
    caution: str = ""
    first_chi_square: float = math.nan

    @property
    def description(self) -> str:
        """How the test was made, as a phrase."""
        if self.test == "scaled":
            scaled = f"by {self.method}, scaled to hold without normality"
            return f"{scaled}, {self.caution}" if self.caution else scaled
        if self.test == "small_sample":
            return f"by {self.method}, assuming normality, and scaled for the small sample"
        valid = self.df <= 0 or not math.isnan(self.p_value)
        return f"by {self.method}, " + ("assuming normality" if valid else "unadjusted, so with no p-value")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Assessment:
    """How well a model fits, and how precise its estimates are. Each is computed when it is first read."""

    fitted: Fitted = field(repr=False)
    asked_test: str = "auto"
    asked_se: str = "auto"

    @property
    def method(self) -> str:
        """The estimator. ML on incomplete rows is `fiml`."""
        return self.fitted.method

    @cached_property
    def test(self) -> str:
        """The kind of test: `scaled`, `normal` or `small_sample`."""
        return choices.default_test(self.fitted) if self.asked_test == "auto" else self.asked_test

    @cached_property
    def se(self) -> str:
        """The kind of standard errors: `robust`, or `normal` where normal theory serves."""
        if self.asked_se != "auto":
            return self.asked_se
        return choices.default_standard_errors(self.fitted, self.test)

    @property
    def n_obs(self) -> int:
        return self.fitted.n_obs

    @property
    def converged(self) -> bool:
        return self.fitted.converged

    @property
    def discrepancy(self) -> float:
        """The minimum F. For `fiml`, the likelihood ratio statistic over N."""
        return self.fitted.discrepancy

    @property
    def df(self) -> int:
        """The number of moments less the rank of the Jacobian."""
        return self.fitted.df

    @cached_property
    def covariance_of_estimates(self) -> Covariance:
        return estimate_covariance(self.fitted, robust=self.se == "robust")

    @property
    def parameter_covariance(self) -> np.ndarray:
        """The covariance matrix (q, q) of the estimates. NaN unless they are locally identified."""
        return self.covariance_of_estimates.matrix

    @cached_property
    def statistic(self) -> Statistic:
        """The test of all the rows as they are, from which the indices come."""
        return chi_square.statistic(self.fitted, self.test)

    @cached_property
    def _shown_test(self) -> Statistic:
        """By default, the scaled test takes a second look before it rejects."""
        if self.asked_test == "auto" and self.test == "scaled":
            return second_look(self.fitted, self.statistic)
        return self.statistic

    @property
    def fit_test(self) -> FitTest:
        """The test, as `check` shows it."""
        figures = self.chi_square, self.df, self.p_value, self.rmsea
        second = self._shown_test.caution, self.statistic.chi_square
        return FitTest(*figures, self.converged, self.method, self.test, *second)

    @property
    def chi_square(self) -> float:
        return self._shown_test.chi_square

    @property
    def p_value(self) -> float:
        return self._shown_test.p_value

    @cached_property
    def chi_square_uncorrected(self) -> float:
        """Neither scaled nor corrected for the size of the sample. For `uls` it is Browne's statistic."""
        return chi_square.uncorrected_statistic(self.fitted)

    @property
    def p_value_uncorrected(self) -> float:
        """NaN where the uncorrected statistic is not χ², as for `dwls`."""
        valid = self.fitted.has_normal_theory
        return chi_square.tail(self.chi_square_uncorrected, self.df) if valid else math.nan

    @cached_property
    def _likelihood(self) -> tuple[Statistic, float] | None:
        """For correlations that were estimated pair by pair, the misfit on the scale of ML."""
        if self.df > 0 and any(choices.is_pairwise(group.moments) for group in self.fitted.groups):
            return indices.likelihood_excess(self.fitted, self.statistic)
        return None

    @property
    def rmsea(self) -> float:
        found = self._likelihood[0] if self._likelihood else self.statistic
        divisor = self.fitted.divisor / len(self.fitted.groups)
        return float(indices.rmsea(found.unit * (found.chi_square - self.df), self.df, divisor))

    @property
    def rmsea_interval(self) -> tuple[float, float]:
        """The 90% confidence interval."""
        if math.isnan(self.p_value):
            return math.nan, math.nan
        found = self._likelihood[0] if self._likelihood else self.statistic
        return indices.rmsea_interval(found, self.df, self.fitted.divisor / len(self.fitted.groups))

    @cached_property
    def _excesses(self) -> tuple[float, float]:
        """How far the statistics of the model and of the baseline model exceed their means.

        ML and GLS use the uncorrected statistics. With robust errors, their means under a true model come
        from the scaled test (Brosseau-Liard and Savalei 2014). Least squares uses the χ² of its own test.
        """
        fitted, baseline_df = self.fitted, indices.baseline_df(self.fitted)
        if self._likelihood:
            found, baseline = self._likelihood
            return found.unit * (found.chi_square - self.df), baseline
        if not fitted.is_likelihood_scale:
            if self.df <= 0:
                return 0.0, 0.0
            baseline = chi_square.statistic(indices.baseline_model(fitted), self.test).chi_square
            return self.statistic.chi_square - self.df, baseline - baseline_df
        mean = self.statistic.mean if self.se == "robust" else 1.0
        divisor = fitted.n_obs if fitted.is_fiml else fitted.divisor
        baseline = divisor * indices.baseline_discrepancy(fitted)
        return self.chi_square_uncorrected - mean * self.df, baseline - mean * baseline_df

    @property
    def cfi(self) -> float:
        return float(indices.cfi(*self._excesses))

    @property
    def tli(self) -> float:
        excess, baseline = self._excesses
        return float(indices.tli(excess, self.df, baseline, indices.baseline_df(self.fitted)))

    @property
    def srmr(self) -> float:
        return indices.srmr(self.fitted)

    @cached_property
    def loglik(self) -> float:
        """The normal log-likelihood. NaN, like `aic` and `bic`, for ordinal data."""
        return sum(map(indices.log_likelihood, self.fitted.groups))

    @property
    def aic(self) -> float:
        return 2 * self.fitted.rank - 2 * self.loglik

    @property
    def bic(self) -> float:
        return math.log(self.n_obs) * self.fitted.rank - 2 * self.loglik
