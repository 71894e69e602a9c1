"""The parts of a printed check that a reader can verify: the certificate, the witness and the repair."""

from collections.abc import Iterable, Iterator
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from simstudy.data.display import aligned
from simstudy.errors import listing
from simstudy.identifiability.checking.findings import Findings

_WIDTH = 100
_MOST_PARAMETERS = 12
_MOST_LINES = 40  # of a certificate that data have yet to give


def wrapped(text: str, indent: int = 0, hanging: int = 0) -> str:
    """Text broken into lines, of which all but the first are indented by `hanging` more."""
    first, later = " " * indent, " " * (indent + hanging)
    return fill(text, _WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False)


def p_text(value: float, *, bound: bool = False) -> str:
    """A p-value as `p = 0.012`, or with ≤ if it is an upper bound or too small for a float."""
    return f"p {'≤' if bound or value < 1e-300 else '='} {max(value, 1e-300):.2g}"


def parts(check: Findings) -> list[str]:
    """The blocks of text that follow the paragraphs. Those that do not apply are empty."""
    if check.negative_cycle:
        return ["\n".join(["The cycle of minors:", *map(_link, check.negative_cycle)])]
    certificate, *others = ("\n".join(part(check)) for part in (_certificate, _estimates, _witness, _repair))
    too_long = check.sample is None and certificate.count("\n") > _MOST_LINES
    return others if too_long else [certificate, *others]


def _braces(variables: Iterable[str]) -> str:
    return "{" + ", ".join(variables) + "}"


def _pairs(pairs: Iterable[tuple[str, str]], most: int) -> str:
    return listing((f"{a}~~{b}" for a, b in pairs), most)


def _link(link: dict[str, Any], indent: int = 2) -> str:
    p = f"  {p_text(link['p_value'])}" if link.get("p_value") is not None else ""
    sign = {1: "  positive", -1: "  negative"}.get(link.get("sign", 0), "")
    return wrapped(f"{_braces(link['from'])} - {_braces(link['to'])}{p}{sign}", indent, 4)


def _certificate(check: Findings) -> Iterator[str]:
    if check.certificate is None:
        return
    proof = check.certificate.graph
    yield (
        "Certificate, with Bonferroni-adjusted p-values."
        if check.sample
        else "A certificate that data could give."
    )
    if proof["cycle"]:
        yield "An odd cycle of non-zero minors fixes its own variables:"
        yield from map(_link, proof["cycle"])
    if proof["steps"]:
        yield "Each further minor shows that its first subset has full rank, and so fixes more variables:"
    for step in proof["steps"]:
        yield _link(step)
        yield wrapped("reaches " + (", ".join(step["reaches"]) or "nothing new, but leads on"), 6)
    if "blocks" in proof:
        yield from _blocks(proof["blocks"], check.k)
    if "pairs" in proof:
        yield wrapped(
            "These covariances are not zero. Each is λ_i λ_j φ, or λ_i λ_j within a factor, and together the "
            "equations have one solution, up to the signs of the factors:"
        )
        yield from map(_link, proof["pairs"])
    if "ranks" in proof:
        fixes = "the other variables' loadings" if "pairs" in proof else "the axis of each factor"
        yield f"The first subset in each line has full rank, which fixes {fixes}:"
        yield from map(_link, proof["ranks"])


def _blocks(blocks: list[dict[str, Any]], k: int) -> Iterator[str]:
    yield wrapped(
        "C = ΛΛ' is known for each pair that has no residual edge. In each step, the tests show that the "
        f"sets S and T have rank {k}, and C is known on S × T. So C_vw = C_vS C_TS⁺ C_Tw is fixed, for each "
        "v known against S and each w known against T:"
    )
    for number, block in enumerate(blocks, 1):
        yield wrapped(f"{number}. S = {_braces(block['s'])}, T = {_braces(block['t'])}", 2, 4)
        yield from dict.fromkeys(_link(link, 6) for link in block["links"])
        yield wrapped("fixes " + _pairs(block["fixes"], 200), 6)


def _estimates(check: Findings) -> Iterator[str]:
    if not check.certified or check.model.confirmatory:
        return
    if check.loadings is None or check.theta is None:
        yield "Λ and Θ have no closed form here: the certificate's estimate of ΛΛ' is not positive definite."
        return
    table = pd.DataFrame(check.loadings, check.variables, [f"λ{j + 1}" for j in range(check.k)])
    table["θ"] = np.diag(check.theta)
    units = "on the latent scale" if check.ordinal else "in the data's units"
    yield f"Λ and Θ from the certificate, {units}. They are rough: `fit factor` uses all the data."
    yield aligned(table, ".3g", index=True)
    names = check.variables
    if residuals := [f"{names[i]}~~{names[j]}={check.theta[i, j]:.3g}" for i, j in check.model.graph.edges]:
        yield wrapped("Residual covariances: " + listing(residuals, 40))
    if negative := listing(np.array(names)[np.diag(check.theta) < 0]):
        yield wrapped(
            f"The variance θ is negative for {negative}, which the model forbids. That is sampling error, "
            "or else the model is false. The certificate does not test it."
        )


def _witness(check: Findings) -> Iterator[str]:
    if check.undetermined:
        also = "" if check.model.confirmatory else " in Θ, and the same entries of ΛΛ'"
        others = "" if check.decision.answer == "infinite" else " Other solutions may differ in more."
        yield wrapped(f"Not determined{also}: {listing(check.undetermined, 40)}.{others}")
    if not check.witness:
        return
    some, made_up = "some of " * (len(check.undetermined) > _MOST_PARAMETERS), ", not that of these data"
    yield wrapped(
        f"Witness: two solutions with one Σ{made_up * bool(check.sample)}. Here is {some}what differs:"
    )
    yield aligned(check.differences(_MOST_PARAMETERS), "z.4g", index=True)


def _repair(check: Findings) -> Iterator[str]:
    if not check.repair:
        return
    edges, count, factors = (check.repair[name] for name in ("drop_edges", "add_variables", "add_to"))
    if edges:
        change = f"drop the residual edge{'s' * (len(edges) > 1)} {_pairs(edges, 40)}"
    elif factors:
        change = "add " + listing(
            f"{_counted(factors.count(f), 'indicator')} of {f}" for f in dict.fromkeys(factors)
        )
        change += ", with no residual edges"
    else:
        change = f"add {_counted(count, 'variable')}, with loadings on every factor and no residual edges"
    smaller = ", though a smaller change may be too" * (len(edges) + count > 1)
    yield wrapped(f"Repair: {change}. That is sufficient{smaller}.")


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
