"""A check's verdict in plain words: what it says, what it assumes, and the proof."""

from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.errors import listing

if TYPE_CHECKING:
    from simstudy.identifiability.result import Check

_WIDTH = 100


def explain(check: "Check", beside: str = "", *, misfit: bool = False) -> str:
    """`beside` is a paragraph on a test of fit, and `misfit` says that this test rejects the model."""
    paragraphs = [_verdict(check, misfit), _assumptions(check), beside, _tests(check), _data(check)]
    blocks = [_proof(check), _estimates(check)]
    return "\n\n".join([*(fill(text, _WIDTH) for text in paragraphs if text), *filter(None, blocks)])


def braces(subset: Any) -> str:
    return "{" + ", ".join(subset) + "}"


def _model(check: "Check") -> str:
    edges = check.inquiry.graph.number_of_edges()
    graph = f"{edges:,} residual edge{'s' * (edges != 1)}" if edges else "no residual edges"
    return f"the {check.k}-factor model of {len(check.variables)} variables with {graph}"


def _verdict(check: "Check", misfit: bool) -> str:
    if check.sign_violation:
        return (
            f"MODEL REJECTED at α = {check.alpha:g}. The sign check refutes {_model(check)}: under it the "
            "minors round any cycle have a positive product, and those below do not. Look for a further "
            "factor, or for more correlated residuals."
        )
    if check.sample is None:
        return _graph_alone(check)
    p = _p(check.p_value or 0, bound=check.searched)
    if check.certified and misfit:
        return (
            f"IDENTIFIED IF TRUE, BUT THE MODEL DOES NOT FIT. The covariances would fix ΛΛ' and Θ in "
            f"{_model(check)} ({p}), but the test of fit below rejects that model at α = {check.alpha:g}."
        )
    if check.certified:
        return f"IDENTIFIED at α = {check.alpha:g} ({p}). The covariances fix ΛΛ' and Θ in {_model(check)}."
    return (
        f"NOT SHOWN at α = {check.alpha:g} ({p}) that {_model(check)} is identified. {_why_not(check)} "
        "The criterion is sufficient, not necessary, so the model may be identified all the same."
    )


def _graph_alone(check: "Check") -> str:
    if check.certifiable:
        return (
            f"CERTIFIABLE. Enough data could certify {_model(check)} by the criterion {check.criterion}, "
            "unless its loadings are degenerate. Only data can show that they are not."
        )
    if check.certifiable is None:
        return (
            f"UNDECIDED. The minor graph of {_model(check)} is too large to enumerate, and a search found no "
            "certificate. One may exist."
        )
    return f"NOT CERTIFIABLE: {_model(check)}. {_why_not(check)}"


def _why_not(check: "Check") -> str:
    n, k, missed = len(check.variables), check.k, listing(check.unreached)
    if check.reason == "graph":
        cause = f"it never reaches {missed}" if missed else "its minor graph has no odd cycle"
        cause = f"that takes at least 2k + 1 = {2 * k + 1} variables" if n <= 2 * k else cause
        return f"No data could certify this graph and k by the criterion {check.criterion}: {cause}."
    if check.searched:
        found = f"an odd cycle, but no way to {missed}" if missed else "no odd cycle among the kept edges"
        return f"The search found {found}. It did not try every subset."
    if missed:
        return f"The kept edges have an odd cycle, but these variables are not reached: {missed}."
    return (
        "There is no odd cycle among the kept edges: the sample may be too small, k too large, or a factor "
        "short of three good indicators."
    )


def _assumptions(check: "Check") -> str:
    if check.sample is None:
        return ""
    law = "in a large sample, normal or not" if check.method == "robust" else "from a normal population"
    sampling = f"the rows are independent draws {law}"
    if check.sign_violation:
        return f"This assumes that {sampling}."
    return (
        f"This assumes that the {check.k}-factor model is true, with only the residual edges given, "
        f"and that {sampling}. The sign check found no contradiction, but that proves little."
    )


def _tests(check: "Check") -> str:
    if check.sample is None:
        return ""
    text = f"Method {check.method}, criterion {check.criterion}, N = {check.n_obs:,}. "
    if check.searched:
        text += (
            f"The minor graph is too large to enumerate, so it was searched: {check.kept:,} of the "
            f"{len(check.inquiry.evidence.p_values):,} tests tried were kept, each at α / {check.tests:,}."
        )
    else:
        text += f"Kept {check.kept:,} of {check.tests:,} tests."
    return text + " The sign check searched, and tried only some cycles." * check.signs_searched


def _data(check: "Check") -> str:
    sentences = list(check.sample.notes) if check.sample else []
    if check.trimmed:
        sentences.append(
            f"Rows trimmed for their leverage ({len(check.trimmed):,}): {listing(check.trimmed, 40)}."
        )
    rows = check.inquiry.tester.rows
    if rows and rows.trimming[1][0]:
        sentences.append(
            "Without them some variable is constant or depends on the others, so no test is kept."
        )
    return " ".join(sentences)


def _p(value: float, *, bound: bool = False) -> str:
    return f"p {'≤' if bound or value < 1e-300 else '='} {max(value, 1e-300):.2g}"


def _link(link: dict[str, Any]) -> str:
    p = f"  {_p(link['p_value'])}" if link.get("p_value") is not None else ""
    sign = {1: "  positive", -1: "  negative"}.get(link.get("sign", 0), "")
    return f"  {braces(link['from'])} - {braces(link['to'])}{p}{sign}"


def _proof(check: "Check") -> str:
    if check.negative_cycle:
        return "\n".join(["The cycle of minors:", *map(_link, check.negative_cycle)])
    if check.certificate is None:
        return ""
    adjusted = ", with Bonferroni-adjusted p-values" if check.sample else ""
    lines = [f"Certificate{adjusted}. An odd cycle of non-zero minors fixes its own variables:"]
    lines += map(_link, check.certificate.graph["cycle"])
    if check.certificate.graph["steps"]:
        lines.append(
            "Each further minor shows that its first subset has full rank, and so fixes more variables:"
        )
    for step in check.certificate.graph["steps"]:
        reaches = "reaches " + (", ".join(step["reaches"]) or "nothing new, but leads on")
        lines += [_link(step), fill(reaches, _WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6)]
    return "\n".join(lines)


def _estimates(check: "Check") -> str:
    if check.verdict != "identified":
        return ""
    if check.loadings is None or check.theta is None:
        return "Λ and Θ have no closed form here: the product round the cycle is not positive definite."
    table = pd.DataFrame(check.loadings, check.variables, [f"λ{j + 1}" for j in range(check.k)])
    table["θ"] = np.diag(check.theta)
    lines = [
        "Λ and Θ from the certificate, in the data's units. They are rough: `fit factor` uses all the data."
    ]
    lines.append(table.to_string(float_format=lambda value: f"{value:.3g}"))
    names = check.variables
    residuals = [f"{names[i]}~~{names[j]}={check.theta[i, j]:.3g}" for i, j in check.inquiry.graph.edges]
    if residuals:
        lines.append(fill("Residual covariances: " + listing(residuals, 40), _WIDTH))
    return "\n".join(lines)
