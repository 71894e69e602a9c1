"""A fit in words: the sentences and figures that `fit factor` and `fit sem` share."""

import math
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from simstudy.data.display import p_value
from simstudy.errors import counted, listing
from simstudy.factor.inference.assessment import Assessment, FitTest
from simstudy.factor.inference.chi_square import tail
from simstudy.moments import Moments
from simstudy.result import Table

ALPHA = 0.05


def opening(title: str, variables: Sequence[str], n_obs: int, correlation: str) -> str:
    """A title, and the data that were fitted."""
    return (
        f"{title}{counted(len(variables), 'variable')}, N = {n_obs:,}\n"
        f"Variables: {listing(variables)}\nFitted to {correlation}."
    )


def fit_sentence(test: FitTest) -> str:
    """Whether the model fits."""
    if not test.converged:
        return "The fit DID NOT CONVERGE, so its estimates and its test are in doubt."
    if test.df <= 0:
        return "The model has no degrees of freedom, so its fit cannot be tested."
    if math.isnan(test.p_value):
        return "The fit was not tested, since only the scaled test holds here."
    verdict = (
        "The model DOES NOT FIT" if test.p_value < ALPHA else "The test of fit does not reject the model"
    )
    sentence = f"{verdict} (χ² = {test.chi_square:.1f} on {test.df:,} df, {p_value(test.p_value)})."
    first = tail(test.first_chi_square, test.df)
    if first < ALPHA <= test.p_value:
        sentence += (
            f" That is a second look, {test.caution}. The estimates and indices are those of the first, "
            f"which rejected it (χ² = {test.first_chi_square:.1f}, {p_value(first)})."
        )
    return sentence


def data_sentences(samples: Iterable[Moments]) -> Iterator[str]:
    """What a headline must say of the data: that the estimates are biased, or allow for the scale."""
    for moments in samples:
        if moments.bias:
            yield moments.bias
        if moments.gamma is not None:
            yield "The fit allows for the respondents' scale: how extremely each one answers."


def search_sentence(converged: bool, starts: int) -> str:
    tried = f"the best of {starts} starts" if starts > 1 else "one start"
    return f"{'Converged' if converged else 'DID NOT CONVERGE'}, from {tried}."


def releases_table(releases: pd.DataFrame) -> Table | str:
    """From the columns `lhs`, `op`, `rhs`, `chi_square_fall`, `estimate` and perhaps `group`."""
    if releases.empty:
        return ""
    names = releases["lhs"] + " " + releases["op"] + " " + releases["rhs"]
    if "group" in releases and releases["group"].max() > 1:
        names += " in group " + releases["group"].astype(str)
    shown = pd.DataFrame({"fall in χ²": releases["chi_square_fall"], "estimate": releases["estimate"]})
    title = "Freeing one of these would help most, and keep the model identified (expected values)"
    return Table(title, shown.set_axis(list(names)), "z.2f")


def statistics(assessment: Assessment) -> list[str]:
    """The lines that give the test, the indices and the information criteria."""

    def figures(*names: str, digits: int) -> list[str]:
        values = {name.upper(): getattr(assessment, name) for name in names}
        return [f"{name} {value:.{digits}f}" for name, value in values.items() if not math.isnan(value)]

    test = assessment.fit_test
    line, indices = f"χ² = {test.chi_square:.2f} on {test.df:,} df", figures("cfi", "tli", "srmr", digits=3)
    if not math.isnan(test.p_value):
        line += f", {p_value(test.p_value)}"
        low, high = assessment.rmsea_interval
        indices.insert(0, f"RMSEA {test.rmsea:.3f} (90% interval {low:.3f} to {high:.3f})")
    return [
        f"{line}, {test.description if test.df > 0 else 'so there is no test'}",
        ", ".join(indices),
        ", ".join([f"Discrepancy {assessment.discrepancy:.6g}", *figures("aic", "bic", digits=2)]),
    ]
