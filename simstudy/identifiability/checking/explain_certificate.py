"""The part of a printed check that proves it: the certificate, and the estimates that follow from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy.errors import listing
from simstudy.identifiability.certificate import Certificate, Link
from simstudy.identifiability.checking.wording import p_text, pair_list, wrapped
from simstudy.result import Table

if TYPE_CHECKING:
    from simstudy.identifiability.checking.result import Check

_MOST_LINES = 40  # of a certificate that data have yet to give


def sections(check: Check) -> Iterator[str | Table]:
    if check.proof is None:
        return
    text = "\n".join(_certificate(check, check.proof))
    if check.sample or text.count("\n") <= _MOST_LINES:
        yield text
    if check.certified and not check.model.confirmatory:
        yield from _estimates(check)


def negative_cycle(cycle: list[dict[str, Any]]) -> str:
    """The minors that refute the model, each with its sign."""
    signs = {1: "positive", -1: "negative"}
    lines = [f"{_braces(each['from'])} - {_braces(each['to'])}  {signs[each['sign']]}" for each in cycle]
    return "\n".join(
        [
            "The blocks, between two sets of variables each, and the sign of each determinant:",
            *(wrapped(line, 2, 4) for line in lines),
        ]
    )


def _braces(names: Iterable[str]) -> str:
    return "{" + ", ".join(names) + "}"


def _link(check: Check, link: Link, indent: int = 2) -> str:
    sides = f"{_braces(check.model.named(link.source))} - {_braces(check.model.named(link.target))}"
    return wrapped(f"{sides}  {p_text(link.p_value)}" if check.sample else sides, indent, 4)


def _certificate(check: Check, proof: Certificate) -> Iterator[str]:
    title = "Certificate" if check.sample else "Data could give this certificate"
    p = ", with its adjusted p-value" if check.sample else ""
    yield wrapped(
        f"{title}, which is the proof. Each {{…}} - {{…}} says that the covariances between two sets of "
        f"variables have full rank{p}."
    )
    if proof.cycle:
        yield "An odd number of these lines, joined in a ring, fix the loadings of their own variables:"
        yield from (_link(check, link) for link in proof.cycle)
    if proof.steps:
        yield "In each further line the first set is fixed already, and so fixes more variables:"
    for step in proof.steps:
        yield _link(check, step.link)
        reached = ", ".join(check.model.named(step.reaches))
        yield wrapped(f"fixes {reached}" if reached else "fixes nothing new, but leads on", 6)
    if proof.blocks:
        yield from _fill_steps(check, proof)
    if proof.splits:
        yield from _splits(check, proof)
    if proof.pairs:
        yield wrapped(
            "These covariances are not zero. Each is the product of two loadings and, between factors, of "
            "their correlation. Together the equations have one solution, up to the signs of the factors:"
        )
        yield from (_link(check, link) for link in proof.pairs)
        yield "Any other loading on one factor, even a zero one, follows from a covariance with those."
    if proof.ranks:
        fixes = "the other variables' loadings" if proof.pairs else "the axis of each factor"
        yield f"The first set's loadings in each line have full rank, which fixes {fixes}:"
        yield from (_link(check, link) for link in proof.ranks)


def _fill_steps(check: Check, proof: Certificate) -> Iterator[str]:
    yield wrapped(
        "C, the part of the covariances that the factors explain, is known for each pair of variables whose "
        "residuals are uncorrelated. In each step, the tests show that the "
        f"sets S and T have rank {check.k}, and C is known on S × T. So C_vw = C_vS C_TS⁺ C_Tw is fixed, for "
        "each v known against S and each w known against T:"
    )
    named = check.model.named
    for number, step in enumerate(proof.blocks, 1):
        yield wrapped(f"{number}. S = {_braces(named(step.s))}, T = {_braces(named(step.t))}", 2, 4)
        yield from dict.fromkeys(_link(check, link, 6) for link in step.links)
        yield wrapped("fixes " + pair_list(map(named, step.fixes), 200), 6)


def _splits(check: Check, proof: Certificate) -> Iterator[str]:
    yield wrapped(
        "A split is three sets of variables, A, B and C, with no correlated residuals between them. Each "
        f"set has rank {check.k} against the variables whose residuals are unrelated to its own, and every "
        "variable is among those for some set. So the loadings of A follow from Λ_A Λ_A' = Σ_AB Σ_CB⁺ Σ_CA, "
        "and the others by regression:"
    )
    for number, split in enumerate(proof.splits, 1):
        yield f"  Split {number}"
        yield from (_link(check, link, 4) for link in split)


def _estimates(check: Check) -> Iterator[str | Table]:
    if check.loadings is None or check.theta is None:
        yield "The certificate gives no real loadings in this sample. `fit factor` estimates them."
        return
    table = pd.DataFrame(check.loadings, check.variables, [f"loading {j + 1}" for j in range(check.k)])
    table["residual variance"] = np.diag(check.theta)
    units = "on the latent scale" if check.ordinal else "in the data's units"
    title = f"Rough, unrotated estimates from the certificate, {units} (`fit factor` does better):"
    yield Table(wrapped(title), table, ".3g")
    names = check.variables
    if residuals := [f"{names[i]}~~{names[j]}={check.theta[i, j]:.3g}" for i, j in check.model.graph.edges]:
        yield wrapped("Residual covariances: " + listing(residuals, 40))
    if negative := listing(np.array(names)[np.diag(check.theta) < 0]):
        yield wrapped(
            f"The residual variance θ is negative for {negative}, which the model forbids. That is sampling "
            "error, or else the model is false. The certificate does not test it."
        )
