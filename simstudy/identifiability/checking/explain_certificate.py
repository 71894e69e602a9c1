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
    return "\n".join(["The cycle of minors:", *(wrapped(line, 2, 4) for line in lines)])


def _braces(names: Iterable[str]) -> str:
    return "{" + ", ".join(names) + "}"


def _link(check: Check, link: Link, indent: int = 2) -> str:
    sides = f"{_braces(check.model.named(link.source))} - {_braces(check.model.named(link.target))}"
    return wrapped(f"{sides}  {p_text(link.p_value)}" if check.sample else sides, indent, 4)


def _certificate(check: Check, proof: Certificate) -> Iterator[str]:
    if check.sample:
        yield "Certificate. Each {…} - {…} is a block of covariances of full rank, with its adjusted p-value."
    else:
        yield "A certificate that data could give. Each {…} - {…} is a block of covariances of full rank."
    if proof.cycle:
        yield "These blocks form a cycle of odd length, which fixes the loadings of its own variables:"
        yield from (_link(check, link) for link in proof.cycle)
    if proof.steps:
        yield "Each further block shows that its first subset has full rank, and so fixes more variables:"
    for step in proof.steps:
        yield _link(check, step.link)
        yield wrapped(
            "reaches " + (", ".join(check.model.named(step.reaches)) or "nothing new, but leads on"), 6
        )
    if proof.blocks:
        yield from _fill_steps(check, proof)
    if proof.splits:
        yield from _splits(check, proof)
    if proof.pairs:
        yield wrapped(
            "These covariances are not zero. Each is λ_i λ_j φ, or λ_i λ_j within a factor, and together the "
            "equations have one solution, up to the signs of the factors:"
        )
        yield from (_link(check, link) for link in proof.pairs)
        yield "Any other loading on one factor, even a zero one, follows from a covariance with those."
    if proof.ranks:
        fixes = "the other variables' loadings" if proof.pairs else "the axis of each factor"
        yield f"The first subset in each line has full rank, which fixes {fixes}:"
        yield from (_link(check, link) for link in proof.ranks)


def _fill_steps(check: Check, proof: Certificate) -> Iterator[str]:
    yield wrapped(
        "C = ΛΛ' is known for each pair that has no residual edge. In each step, the tests show that the "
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
        "No residual edge joins two blocks of a split, and every variable is free of one of them. Each block "
        f"has rank {check.k} against its free variables. So Λ_A Λ_A' = Σ_AB Σ_CB⁺ Σ_CA for blocks A, B "
        "and C, and the other loadings follow by regression:"
    )
    for number, split in enumerate(proof.splits, 1):
        yield f"  Split {number}"
        yield from (_link(check, link, 4) for link in split)


def _estimates(check: Check) -> Iterator[str | Table]:
    if check.loadings is None or check.theta is None:
        yield "Λ and Θ have no closed form here: the certificate's estimate of ΛΛ' is not positive definite."
        return
    table = pd.DataFrame(check.loadings, check.variables, [f"λ{j + 1}" for j in range(check.k)])
    table["θ"] = np.diag(check.theta)
    units = "on the latent scale" if check.ordinal else "in the data's units"
    title = f"Λ and Θ from the certificate, {units}. They are rough: `fit factor` uses all the data."
    yield Table(title, table, ".3g")
    names = check.variables
    if residuals := [f"{names[i]}~~{names[j]}={check.theta[i, j]:.3g}" for i, j in check.model.graph.edges]:
        yield wrapped("Residual covariances: " + listing(residuals, 40))
    if negative := listing(np.array(names)[np.diag(check.theta) < 0]):
        yield wrapped(
            f"The variance θ is negative for {negative}, which the model forbids. That is sampling error, "
            "or else the model is false. The certificate does not test it."
        )
