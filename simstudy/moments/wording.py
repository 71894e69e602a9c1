"""The words that tell a user which moments were estimated, what they assume, and what was unusual."""

from typing import TYPE_CHECKING

import numpy as np

from simstudy.errors import listing, option
from simstudy.moments.roots import LIMIT

if TYPE_CHECKING:
    from simstudy.moments.estimates import Moments

FEW_ROWS = 20
"""A correlation from fewer rows than this has no usable estimate of its own variance."""
_FEW_CLUSTERS = 30
_LARGE_MISFIT = 0.04  # in the variances of a pair's rows


def description(m: "Moments") -> str:
    parts = [_correlations(m)]
    if m.gamma is not None:
        parts.append(f"allowing for how extremely each respondent answers (γ = {round(m.gamma, 3) + 0:.3f})")
    if m.incomplete:
        parts.append(_gaps(m))
    if m.weights is not None:
        parts.append(f"with sampling weights (worth {m.n_obs / np.mean(m.weights**2):,.0f} equal rows)")
    if m.clusters is not None:
        parts.append(f"from rows in {m.units.count:,} clusters")
    return ", ".join(parts)


def _correlations(m: "Moments") -> str:
    count, n = int(m.ordinal.sum()), len(m.names)
    if not count:
        return "Pearson correlations"
    if count == n:
        return f"polychoric correlations of {n} ordinal variables"
    chosen = f"with {_columns(m, m.ordinal)} taken as ordinal"
    if m.weighted:
        return f"polychoric correlations, {chosen} and the others cut at their octiles"
    kinds = "polychoric, polyserial" if count > 1 else "polyserial"
    kinds = f"{kinds} and Pearson" if n - count > 1 else kinds.replace(",", " and")
    return f"{kinds} correlations, {chosen}"


def _gaps(m: "Moments") -> str:
    share = np.isnan(m.rows).mean()
    values = f"{share:.1%} of the values" if share >= 0.001 else "under 0.1% of the values"
    if m.kind == "em":
        return f"by maximum likelihood (EM) with {values} missing"
    text = f"each from the rows that have both values ({values} are missing)"
    return f"{text}, weighted for their chance to answer" if m.row_weights.dependent.any() else text


def assumptions(m: "Moments") -> tuple[str, ...]:
    found = []
    if m.kind == "latent":
        scale = "" if m.gamma is None else ", times a scale for each respondent,"
        found.append(f"Ordinal answers are assumed to be normal variables{scale} cut at thresholds.")
    if m.kind == "em":
        found.append(
            "Values are assumed to be missing at random: whether one is missing may depend on the values "
            "present, if the variables are linearly related, but not on the missing value itself."
        )
    elif m.incomplete and m.missing == "pairwise":
        found.append("Answers are assumed to be missing completely at random.")
    elif m.incomplete:
        found.append(
            "Answers are assumed to be missing at random: whether one is missing may depend on the answers "
            "in fuller columns, but not on the missing answer itself."
        )
    return tuple(found)


def notes(m: "Moments") -> list[str]:
    found = []
    if m.clusters is not None and (equal := round(m.units.worth)) < _FEW_CLUSTERS:
        clusters = f"only {equal} clusters"
        if equal < m.units.count:
            clusters = f"{m.units.count:,} unequal clusters that are worth only {equal} of equal size"
        found.append(f"With {clusters}, standard errors and p-values are rough.")
    if m.kind not in ("latent", "pairwise"):
        return found
    if (dependent := m.row_weights.dependent).any():
        found.append(f"The gaps in {_columns(m, dependent)} depend on other answers.")
        if m.kind == "pairwise" and m.weights is None:
            found.append("The values are not normal, so with such gaps EM would be biased.")
        if m.kind == "pairwise" and not m.bias and m.pair_estimates.misfit > _LARGE_MISFIT:
            found.append("Even weighted, the rows that answer are unlike the rest, so expect some bias.")
    if m.latent == "auto" and m.gamma is not None:
        found.append(
            "Respondents differ in how extremely they answer, which would otherwise show as a further "
            f"factor. {option('latent', 'normal')} leaves that out, as lavaan does."
        )
    if m.latent != "normal" and m.clusters is None and m.pair_estimates.misfit_p_value < 0.001:
        found.append(
            "The items' two-way tables do not fit cut normal variables, so the estimates may be biased."
        )
    if m.latent == "scaled" and m.weighted and m.weighted.hides_scale:
        found.append(
            "These items cannot show whether respondents differ in how extremely they answer, which can "
            f"mimic a weak factor of lopsided items. {option('latent', 'normal')} assumes that they do not."
        )
    if m.incomplete and (few := m.joint_counts < FEW_ROWS).any():
        found.append(f"Under {FEW_ROWS} rows have values for both {pairs(m, few)}.")
    if not m.weighted:
        correlation, filled = m.two_step
        if filled.any():
            found.append(
                f"Half a count was moved to the empty cell of the 2 × 2 table of {pairs(m, filled)}."
            )
        if np.triu(extreme := abs(correlation) > LIMIT - 1e-6, 1).any():
            found.append(f"The latent correlation is at its limit of ±{LIMIT} for {pairs(m, extreme)}.")
    if (least := np.linalg.eigvalsh(m.correlation)[0]) <= 0:
        found.append(
            f"The correlations are not positive definite (least eigenvalue {least:.2g}), which can happen "
            "because each pair is estimated on its own."
        )
    return found


def unasked(m: "Moments", columns: np.ndarray) -> str:
    return (
        f"The estimates are biased: given their other answers, {m.row_weights.unasked.max():.0%} of the rows "
        f"had next to no chance to answer {_columns(m, columns)}, as under skip logic, and "
        f"no other rows can stand for them. Leave those columns out with {option('exclude')}."
    )


def pairs(m: "Moments", marked: np.ndarray) -> str:
    """The pairs i < j that are marked in (n, n), by name."""
    return listing((f"{m.names[i]!r} and {m.names[j]!r}" for i, j in np.argwhere(np.triu(marked, 1))), 5)


def _columns(m: "Moments", marked: np.ndarray) -> str:
    return listing((m.names[i] for i in np.flatnonzero(marked)), 8)
