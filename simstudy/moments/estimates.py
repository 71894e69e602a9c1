"""One sample's moments, of whichever kind suits it, and the words that describe them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from simstudy.errors import InputError, listing, option
from simstudy.moments import latent
from simstudy.moments.em import Em, NotConverged, correlation_influence, covariance_influence, em
from simstudy.moments.margins import Margins, margins
from simstudy.moments.roots import LIMIT
from simstudy.scaling import standardised

FEW_ROWS = 20
"""A correlation from fewer rows than this has no usable estimate of its own variance."""


@dataclass(frozen=True, eq=False)
class Moments:
    """Estimates are made on first use, and raise `InputError` if the data do not allow them.

    Attributes:
        values: The rows (N, n), with NaN for missing. None if a matrix was given.
        ordinal: (n,), true for the columns that are treated as ordinal.
        matrix: Pearson's covariance or correlation matrix, if it is at hand and is the one to use.
        remarks: What the user should know about the choice of `ordinal`, and the rows left out.
    """

    names: tuple[str, ...]
    n_obs: int
    values: np.ndarray | None
    ordinal: np.ndarray
    matrix: np.ndarray | None = None
    remarks: tuple[str, ...] = ()

    @cached_property
    def incomplete(self) -> bool:
        return self.values is not None and bool(np.isnan(self.values).any())

    @cached_property
    def kind(self) -> str:
        """`latent` if a column is ordinal, or else `em` if a value is missing, or else `pearson`."""
        return "latent" if self.ordinal.any() else "em" if self.incomplete else "pearson"

    @cached_property
    def covariance(self) -> np.ndarray:
        """(n, n). Its divisor is N − 1 for `pearson` and N for `em`. Latent variables have variance 1."""
        if self.matrix is not None:
            return self.matrix
        if self.kind == "latent":
            return self._latent[0]
        return self.em.covariance if self.incomplete else np.atleast_2d(np.cov(self._rows, rowvar=False))

    @cached_property
    def correlation(self) -> np.ndarray:
        """(n, n). A latent one may be indefinite."""
        return standardised(self.covariance)[0]

    def influence(self, rows: np.ndarray | None = None) -> np.ndarray:
        """ψ (pairs i < j, N), such that ψψ' estimates the covariance matrix of the correlations.

        The pairs are in the order of `np.triu_indices(n, 1)`. `rows` chooses some of the N by number.
        """
        rows = np.arange(self.n_obs) if rows is None else rows
        if self.kind == "latent":
            return self._latent_influence(rows)
        if self.incomplete:
            return correlation_influence(self.em.influence(rows), self.covariance)
        covariance = self.covariance * (1 - 1 / self.n_obs)
        return correlation_influence(
            covariance_influence(self._centred[rows], covariance, self.n_obs), covariance
        )

    @cached_property
    def variances(self) -> np.ndarray:
        """The sampling variances of the correlations i < j, Σ_t ψ_t².

        Where gaps leave a pair only M < `FEW_ROWS` rows, it is at least 1/M. The estimate can be near ±1 by
        chance, and would then seem very precise.
        """
        blocks = np.array_split(np.arange(self.n_obs), self.n_obs // 256 + 1)
        found = np.sum([np.vecdot(psi, psi) for psi in map(self.influence, blocks)], axis=0)
        if self.kind != "latent" or not self.incomplete:
            return found
        counts = self.joint_counts[np.triu_indices(len(self.names), 1)]
        return np.maximum(found, (counts < FEW_ROWS) / counts)

    @cached_property
    def joint_counts(self) -> np.ndarray:
        """(n, n), the number of rows that have both values."""
        seen = 1.0 - np.isnan(self._rows)
        return seen.T @ seen

    @property
    def em(self) -> Em:
        """The saturated normal model, with every column taken as numbers."""
        if isinstance(self._em_or_failure, str):
            raise NotConverged(self._em_or_failure)
        return self._em_or_failure

    @property
    def em_failure(self) -> str | None:
        """If rows are incomplete and EM finds no maximum: why, and what to do."""
        return self._em_or_failure if self.incomplete and isinstance(self._em_or_failure, str) else None

    @property
    def has_correlations(self) -> bool:
        """False if they would come from EM, and that fails."""
        return self.kind != "em" or not self.em_failure

    @cached_property
    def _em_or_failure(self) -> Em | str:
        self.require_answers()
        try:
            return em(self._rows)
        except NotConverged as error:
            seen = ~np.isnan(self._rows)
            answers, complete = seen.sum(axis=0), seen.all(axis=1).sum()
            advice = f"Leave out sparse or redundant columns with {option('exclude')}"
            if complete > 2 * len(self.names):
                advice += f", or use the {complete:,} complete rows with {option('missing', 'listwise')}"
            sparsest = f"{self.names[answers.argmin()]!r} has the fewest values, {answers.min():,}"
            return f"{error}. {sparsest} of {self.n_obs:,}. {advice}."

    @property
    def thresholds(self) -> dict[str, np.ndarray]:
        """Where each ordinal column's categories meet, on the standard normal scale."""
        return {
            self.names[i]: self._margins.thresholds[i, 1 : self._margins.categories[i]]
            for i in np.flatnonzero(self.ordinal)
        }

    @property
    def description(self) -> str:
        """What was estimated, as a phrase."""
        count, n = int(self.ordinal.sum()), len(self.names)
        if not count:
            return "Pearson correlations" + self._gaps(", by maximum likelihood (EM) with {} missing")
        if count == n:
            text = f"polychoric correlations of {n} ordinal variables"
        else:
            kinds = ["polychoric"] * (count > 1) + ["polyserial"] + ["Pearson"] * (n - count > 1)
            chosen = listing((self.names[i] for i in np.flatnonzero(self.ordinal)), 8)
            text = " and ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
            text += f" correlations, with {chosen} taken as ordinal"
        return text + self._gaps(", each from the rows that have both values ({} are missing)")

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What the estimates take for granted, as sentences."""
        if self.kind == "em":
            return (
                "Values are assumed to be missing at random: whether one is missing may depend on the values "
                "present, if the variables are linearly related, but not on the missing value itself.",
            )
        normal = "Ordinal answers are assumed to be normal variables cut at thresholds."
        random = "Answers are assumed to be missing completely at random."
        return () if self.kind == "pearson" else (normal, random) if self.incomplete else (normal,)

    @property
    def notes(self) -> tuple[str, ...]:
        """What was unusual, as sentences."""
        if self.kind != "latent":
            return self.remarks
        (correlation, filled), found = self._latent, list(self.remarks)
        if self.incomplete and (few := self.joint_counts < FEW_ROWS).any():
            found.append(f"Under {FEW_ROWS} rows have values for both {self._pairs(few)}.")
        if filled.any():
            found.append(
                f"Half a count was moved to the empty cell of the 2 × 2 table of {self._pairs(filled)}."
            )
        if (extreme := abs(correlation) > LIMIT - 1e-6)[np.triu_indices(len(filled), 1)].any():
            found.append(f"The latent correlation is at its limit of ±{LIMIT} for {self._pairs(extreme)}.")
        if (least := np.linalg.eigvalsh(correlation)[0]) <= 0:
            found.append(
                f"The latent correlations are not positive definite (least eigenvalue {least:.2g}), which "
                "can happen because each pair is estimated on its own."
            )
        return tuple(found)

    def require_answers(self) -> None:
        """Raise `InputError` if a column has under two different values, or a pair is never seen together."""
        varies = np.fmin.reduce(self._rows) < np.fmax.reduce(self._rows)
        if constant := [repr(self.names[i]) for i in np.flatnonzero(~varies)]:
            raise InputError(
                f"these columns have only one value or none, so they cannot correlate: {listing(constant)}. "
                f"Leave them out with {option('exclude')}."
            )
        if self.incomplete and (apart := self.joint_counts == 0).any():
            raise InputError(
                f"no row has values for both {self._pairs(apart)}, so their correlation cannot be estimated. "
                f"Leave one of each pair out with {option('exclude')}."
            )

    @property
    def _rows(self) -> np.ndarray:
        if self.values is None:
            raise InputError("this needs the observations, not a matrix")
        return self.values

    @cached_property
    def _centred(self) -> np.ndarray:
        return self._rows - self._rows.mean(axis=0)

    @cached_property
    def _latent_influence(self) -> latent.Influence:
        return latent.Influence(self._margins, self.covariance)

    @cached_property
    def _margins(self) -> Margins:
        return margins(self._rows, self.ordinal)

    @cached_property
    def _latent(self) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(all="ignore"):
            correlation, filled = latent.correlations(self._margins)
        if (unknown := np.isnan(correlation)).any():
            self.require_answers()
            raise InputError(
                f"the rows that have both {self._pairs(unknown)} say nothing of their correlation"
            )
        return correlation, filled

    def _gaps(self, text: str) -> str:
        if not self.incomplete:
            return ""
        share = np.isnan(self._rows).mean()
        return text.format(f"{share:.1%} of the values" if share >= 0.001 else "under 0.1% of the values")

    def _pairs(self, marked: np.ndarray) -> str:
        pairs = combinations(range(len(self.names)), 2)
        return listing((f"{self.names[i]!r} and {self.names[j]!r}" for i, j in pairs if marked[i, j]), 5)
