"""A check in plain words: the headline, what it means and assumes, and then the proof."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from simstudy.errors import listing, option
from simstudy.identifiability.checking import explain_certificate, explain_decision, explain_general
from simstudy.identifiability.checking.split_tests import BlocksTests, ExpectedTests
from simstudy.identifiability.checking.wording import p_text, wrapped
from simstudy.identifiability.minor_graph import MAX_K
from simstudy.identifiability.rank_tests import METHODS
from simstudy.result import Table

if TYPE_CHECKING:
    from simstudy.identifiability.checking.result import Check

_GENERIC_HEADLINES = {
    "identified": "IDENTIFIED FOR ALMOST ALL {values}.",
    "several": "NOT GLOBALLY IDENTIFIED: there can be several solutions.",
    "infinite": "NOT IDENTIFIED: there are infinitely many solutions.",
    "locally_identified": "LOCALLY IDENTIFIED; uniqueness is not shown.",
    "undecided": "UNDECIDED.",
}
_GENERIC = {
    "identified": "For almost all loadings, the covariances fix {what} in {model}.",
    "several": (
        "For almost all loadings, {model} has finitely many solutions. For a whole region of loadings it "
        "has more than one."
    ),
    "infinite": "For almost all loadings, infinitely many solutions of {model} give the same covariances.",
    "locally_identified": (
        "For almost all loadings, {model} has finitely many solutions. Neither a proof that there is only "
        "one, nor a second, was found."
    ),
    "undecided": "There was not time to decide {model} for almost all loadings.",
}
_AT_LOADINGS = {
    "identified": ("IDENTIFIED AT THESE LOADINGS.", "The covariances fix {what} in {model}."),
    "not_identified": (
        "NOT IDENTIFIED AT THESE LOADINGS.",
        "A second solution of {model} gives the same covariances{for_some}.",
    ),
    "locally_identified": (
        "LOCALLY IDENTIFIED AT THESE LOADINGS; uniqueness is not shown.",
        "No other solution of {model} lies nearby. A distant one was neither found nor ruled out.",
    ),
    "undecided": (
        "UNDECIDED AT THESE LOADINGS.",
        "A second solution of {model} was neither found nor ruled out.",
    ),
}


def headline(check: Check) -> str:
    """One line that gives the verdict, and says so if the test of fit rejects the model."""
    if check.at_loadings:
        return _AT_LOADINGS[check.at_loadings][0]
    level = f"at α = {check.alpha:g}"
    if check.sign_violation:
        return f"MODEL REJECTED {level}."
    if check.sample and check.reason == "no_test":
        return explain_general.headline(check)
    if check.misfit:
        start = {"identified": "IDENTIFIED IF TRUE, BUT", "not_identified": "NOT IDENTIFIED, AND"}
        return f"{start.get(check.verdict, 'NOT SHOWN, AND')} THE MODEL DOES NOT FIT."
    if check.verdict == "not_identified" or check.p_value is None:
        values = "VALUES" if check.model.is_general else "LOADINGS"
        return _GENERIC_HEADLINES[check.generic].format(values=values)
    if check.reason == "unasked":
        return "NOT SHOWN: too many rows were never asked some of the variables."
    p = p_text(check.p_value, bound=check.searched)
    return f"{'IDENTIFIED' if check.certified else 'NOT SHOWN'} {level} ({p})."


def sections(check: Check) -> Iterator[str | Table]:
    """The whole printed result. Some sections are empty."""
    if check.at_loadings:
        paragraphs = [_at_loadings(check), _variables(check)]
    elif check.sample is None:
        paragraphs = [f"{_generic(check)} {_could_data_certify(check)}"]
        if check.model.written:
            paragraphs.append(explain_general.counts(check.model.written))
    else:
        paragraphs = [_verdict(check), " ".join(assumptions(check)), _fit(check), _tests(check), _data(check)]
    yield f"{headline(check)}\n{wrapped(paragraphs[0])}"
    yield from map(wrapped, paragraphs[1:])
    if check.negative_cycle:
        yield explain_certificate.negative_cycle(check.negative_cycle)
    else:
        yield from explain_certificate.sections(check)
        yield from explain_decision.sections(check)


def assumptions(check: Check) -> tuple[str, ...]:
    """What a verdict from data takes for granted, as sentences."""
    if not (check.moments and check.all_tests):
        return ()
    units = "rows" if check.moments.clusters is None else "clusters"
    if not METHODS[check.all_tests.rank_test.method].needs_rows:
        sampling = "the rows are independent draws from a normal population"
    elif check.ordinal:
        sampling = f"the {units} are independent draws in a large sample"
    else:
        sampling = f"the {units} are independent draws in a large sample, normal or not"
    if check.method == "expected":
        sampling += ", and that the expected loadings were chosen without seeing these data"
    if check.sign_violation:
        return (f"This assumes that {sampling}.", *check.moments.assumptions)
    zeros = ", with the zero loadings given" if check.model.confirmatory else ""
    first = (
        f"This assumes that the {check.k}-factor model is true{zeros}, that no other residuals are "
        f"correlated, and that {sampling}."
    )
    if not check.moments.weighted:
        return (first, *check.moments.assumptions)
    margin = (
        "The tests leave a margin for data that depart from this, which was set by simulation, not by proof."
    )
    return (first, *check.moments.assumptions, margin)


def _fixed(check: Check) -> str:
    if check.model.is_general or check.model.confirmatory:
        return "every parameter, up to the signs of the factors," if check.k else "every parameter"
    return "every parameter, up to rotation," if check.k > 1 else "every parameter, up to the factor's sign,"


def _generic(check: Check) -> str:
    text, written = _GENERIC[check.generic], check.model.written
    if check.model.is_general:
        text = text.replace("loadings", "values")
    if written and written.restricts_means:
        text = text.replace("covariances", "means and covariances")
    return text.format(what=_fixed(check), model=check.model)


def _at_loadings(check: Check) -> str:
    model = check.model
    for_some = ", for some residual variances and covariances" if model.theta is None else ""
    text = _AT_LOADINGS[check.at_loadings or ""][1].format(what=_fixed(check), model=model, for_some=for_some)
    if check.at_loadings == "identified":
        return text
    text += " " + _GENERIC[check.generic].format(what=_fixed(check), model="this model")
    if model.loadings is not None and not model.loadings.all():
        text += (
            f" The zeros in these loadings are not imposed on other solutions; {option('model')} does that."
        )
    return text


def _verdict(check: Check) -> str:
    if check.sign_violation:
        return (
            f"The data contradict {check.model}. If it were true, the determinants of the blocks of "
            "covariances below would have a positive product. Look for a further factor, or for more "
            "correlated residuals."
        )
    if check.certified and check.misfit:
        return (
            f"The covariances would fix {_fixed(check)} in {check.model} "
            f"({p_text(check.p_value or 0, bound=check.searched)}), but the test of fit below rejects it."
        )
    if check.certified:
        return f"The covariances fix {_fixed(check)} in {check.model}."
    if check.generic != "identified" or check.reason == "no_test":
        return f"{_generic(check)} {_could_data_certify(check)}"
    shown = f"{_generic(check)} But these data have not ruled out the exceptions."
    return " ".join(filter(None, [shown, _obstacle(check), _could_data_certify(check)]))


def _obstacle(check: Check) -> str:
    """What the significant tests lack."""
    missed = "any variable" if len(check.unreached) == len(check.variables) else listing(check.unreached)
    if check.reason == "unasked" and check.moments:
        return f"No test was run. {check.moments.bias}"
    if check.reason == "too_sparse":
        return "No test could be run: so few rows with so many gaps give no estimate of the covariances."
    if check.reason == "rank":
        return "The data do not tell the factors apart well enough: two of them may be perfectly correlated."
    if check.reason == "unreached":
        lack = f"The significant tests do not fix {missed}."
    elif check.reason == "no_odd_cycle":
        factors = "the factor has" if check.k == 1 else f"all {check.k} factors have"
        lack = f"Too few tests are significant to show that {factors} enough indicators."
    else:
        return ""
    return f"{lack} The search did not try every subset of the variables." if check.searched else lack


def _could_data_certify(check: Check) -> str:
    """Whether data, or more of them, could help."""
    if check.reason == "no_test":
        return explain_general.no_test(check)
    has_data = check.sample is not None
    by = ""
    if not check.model.written:
        by = " by our test" if check.criterion == "fill" else f" by the criterion {check.criterion}"
    if check.reason == "unasked":
        return "More rows would not help."
    if check.certifiable is None:
        return f"Whether {'more rows' if has_data else 'data'} could certify it{by} is not known."
    if check.certifiable and has_data:
        return (
            "More rows could help, unless the true loadings are an exception, as when there are fewer "
            "factors, or a factor has too few good indicators."
        )
    if check.certifiable:
        return (
            f"Enough data could certify it{by}. Only data can show that the true loadings are no exception."
        )
    if check.generic != "identified":
        return "More rows would not help." if has_data else "No data could certify it."
    n, least = len(check.variables), 2 * check.k + 1
    if by and n < least:
        cause = f": that takes at least 2k + 1 = {least} variables"
    elif 0 < len(check.unreached) < n:
        cause = f": it never fixes the loadings of {listing(check.unreached)}"
    else:
        cause = ""
    return f"{'More rows would not help, since no' if has_data else 'No'} data could certify it{by}{cause}."


def _fit(check: Check) -> str:
    fit = check.fit
    if check.moments and not check.moments.has_correlations:
        return "No test of fit: there is no estimate of the covariances."
    if check.moments and check.moments.bias:
        return "No test of fit: the estimates are biased."
    if (fit.df if fit else check.df) <= 0:
        return "No test of fit: the model has no degrees of freedom left."
    if fit is None:
        cause = "needs other data; see `fit sem`" if check.model.is_general else "is too large to fit quickly"
        return f"No test of fit: the model {cause}."
    text = (
        f"Test of fit {fit.description}: χ² = {fit.chi_square:.1f} on {fit.df:,} df, "
        f"{p_text(fit.p_value)}, RMSEA {fit.rmsea:.3f}."
    )
    if not fit.converged:
        return f"{text} The fit did not converge, so χ² may be too high; `fit factor` tries harder."
    return f"{text} This test REJECTS the model, which any certificate assumes." if check.misfit else text


def _tests(check: Check) -> str:
    """Which tests were run, and how many were significant."""
    if check.all_tests is None or not check.tests or check.reason in ("no_test", "unasked", "too_sparse"):
        return f"N = {check.n_obs:,}."
    minors = check.all_tests.minors
    criterion = f", with the criterion {check.criterion}" if minors else ""
    sentences = [f"N = {check.n_obs:,}. The method is {check.method}{criterion}."]
    if isinstance(check.all_tests, BlocksTests | ExpectedTests):
        sentences.append(check.all_tests.summary())
    elif minors and check.searched:
        sentences.append(
            f"The subsets of variables are too many to test, so they were searched: {check.kept:,} of the "
            f"{len(minors.p_values.unadjusted):,} tests tried are significant, each at α / {check.tests:,}."
        )
    else:
        claim = "a block of covariances has full rank" if minors else "a covariance is not zero"
        sentences.append(
            f"Of {check.tests:,} tests that {claim}, {check.kept:,} are significant after Bonferroni's "
            "correction."
        )
    if check.k <= MAX_K and len(check.variables) > 2 * check.k and not check.sign_violation:
        extent = "partial check" if check.signs_searched else "check"
        sentences.append(f"A {extent} of signs, which exposes some false models, finds no fault here.")
    return " ".join(sentences)


def _variables(check: Check) -> str:
    return f"Variables: {listing(check.variables, 30)}."


def _data(check: Check) -> str:
    sentences = [_variables(check), f"Analysed: {check.correlations}."]
    if check.trimmed:
        count, rows = len(check.trimmed), listing(check.trimmed, 40)
        sentences.append(f"Outlying rows, trimmed for their leverage ({count:,}): {rows}.")
    return " ".join([*sentences, *check.notes])
