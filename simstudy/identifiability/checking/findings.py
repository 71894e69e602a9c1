"""What a check found, with variables by name."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from simstudy.data import Sample
from simstudy.factor.inference.goodness import FitTest, goodness_of_fit
from simstudy.identifiability.certificate import Certificate
from simstudy.identifiability.checking.all_tests import AllTests
from simstudy.identifiability.checking.model import FactorModel
from simstudy.identifiability.confirmatory_tests import BlockTest
from simstudy.identifiability.generic import Decision
from simstudy.moments import Moments


@dataclass(frozen=True, kw_only=True)
class Findings:
    """The fields of a check. docs/check.md and docs/decision.md describe their values.

    Attributes:
        verdict: `identified`, `not_identified`, `not_shown` or `model_rejected`.
        certified: Whether the kept tests certify the model. The sign check overrules it in the verdict.
        p_value: The least α that certifies; an upper bound if `searched`.
        generic: The answer for almost all parameters, and `at_loadings` the answer at given ones.
        reason: Why nothing is certified: `graph`, `no_odd_cycle`, `unreached`, `rank`, `too_sparse` or
            `no_data`.
        certifiable: Whether enough data could certify the model; None if a search could not tell.
        tests: The number that Bonferroni's rule divides α by. `kept` counts those kept, of those run.
        certificate: The proof as a graph on tuples of variables. Its attributes list the proof's parts:
            `cycle` and `steps`, and where they apply `blocks`, `pairs` and `ranks`.
        negative_cycle: The links, with their signs, that refute the model.
        loadings: Λ (n, k) from an unrestricted model's certificate, and `theta` is Σ − ΛΛ'. None if there is
            no certificate, or if the block of ΛΛ' that it starts from is not positive definite.
        undetermined: The parameters shown to differ between solutions, as lavaan names them.
        witness: Two solutions with the same Σ, each a dict of `loadings`, `phi` and `theta`.
        repair: A dict of `drop_edges`, `add_variables` and `add_to`.
        correlations: In words, the correlations that were tested. `ordinal` names the ordinal columns.
        trimmed: The labels of the rows that the robust tests also ran without.
    """

    verdict: str
    certified: bool = False
    p_value: float | None = None
    method: str | None = None
    criterion: str
    alpha: float
    k: int
    variables: tuple[str, ...]
    factors: tuple[str, ...]
    n_obs: int | None = None
    generic: str
    at_loadings: str | None = None
    tests: int = 0
    kept: int = 0
    reason: str | None
    unreached: tuple[str, ...] = ()
    certifiable: bool | None
    searched: bool = False
    signs_searched: bool = False
    sign_violation: bool = False
    negative_cycle: list[dict[str, Any]] | None = None
    certificate: nx.Graph | None = None
    loadings: np.ndarray | None = None
    theta: np.ndarray | None = None
    undetermined: tuple[str, ...] = ()
    witness: tuple[dict[str, np.ndarray], ...] | None = None
    repair: dict[str, Any] | None = None
    correlations: str | None = None
    ordinal: tuple[str, ...] = ()
    trimmed: tuple[Any, ...] = ()
    notes: tuple[str, ...] = ()
    model: FactorModel = field(repr=False)
    decision: Decision = field(repr=False)
    sample: Sample | None = field(default=None, repr=False)
    moments: Moments | None = field(default=None, repr=False)
    all_tests: AllTests | None = field(default=None, repr=False)

    @cached_property
    def fit(self) -> FitTest | None:
        """The test of fit, run on first use. None without a matrix to fit, or degrees of freedom to spare."""
        if self.moments is None or not self.moments.has_correlations:
            return None
        return goodness_of_fit(self.moments, self.k, self.model.graph, self.model.confirmatory)

    @property
    def misfit(self) -> bool:
        """Whether the test of fit converged, and rejects the model at level α."""
        return bool(self.fit and self.fit.converged and self.fit.p_value < self.alpha)

    def differences(self, most: int) -> pd.DataFrame:
        """The `first` and `second` value in the witness of up to `most` undetermined parameters."""
        values = [
            [solution[matrix][row, column] for solution in self.witness or ()]
            for matrix, row, column in self.decision.undetermined[:most]
        ]
        return pd.DataFrame(values, self.undetermined[:most], ["first", "second"])


def decision_fields(model: FactorModel, decision: Decision) -> dict[str, Any]:
    """The field `decision`, and its named parts `undetermined`, `witness` and `repair`."""
    repair = decision.repair
    return {
        "decision": decision,
        "undetermined": tuple(map(model.label, decision.undetermined)),
        "witness": decision.witness and tuple(solution._asdict() for solution in decision.witness),
        "repair": repair
        and {
            "drop_edges": [*map(model.named, repair.drop)],
            "add_variables": repair.add,
            "add_to": [model.factors[factor] for factor in repair.add_to],
        },
    }


def named_link(
    model: FactorModel, source: tuple[int, ...], target: tuple[int, ...], **more: Any
) -> dict[str, Any]:
    """A block of Σ as a dict, with its rows under `from` and its columns under `to`."""
    return {"from": model.named(source), "to": model.named(target), **more}


def certificate_graph(
    model: FactorModel,
    proof: Certificate | None,
    pairs: list[BlockTest],
    ranks: list[BlockTest],
    *,
    tested: bool,
) -> nx.Graph:
    """The field `certificate`. Its links have p-values if they were `tested` on data."""

    def link(source: tuple[int, ...], target: tuple[int, ...], p_value: float) -> dict[str, Any]:
        return named_link(model, source, target, p_value=p_value if tested else None)

    proof = proof or Certificate((), (), ())
    cycle = [link(*each) for each in proof.cycle]
    steps = [link(*step.link) | {"reaches": model.named(step.reaches)} for step in proof.steps]
    blocks: list[dict[str, Any]] = [
        {
            "s": model.named(block.s),
            "t": model.named(block.t),
            "links": [link(*each) for each in block.links],
            "fixes": [*map(model.named, block.fixes)],
        }
        for block in proof.blocks
    ]
    of_pairs, of_ranks = ([link(t.rows, t.columns, t.p_adjusted) for t in tests] for tests in (pairs, ranks))
    further = {"blocks": blocks, "pairs": of_pairs, "ranks": of_ranks}
    graph = nx.Graph(cycle=cycle, steps=steps, **{name: part for name, part in further.items() if part})
    links = cycle + steps + [each for block in blocks for each in block["links"]] + of_pairs + of_ranks
    graph.add_edges_from((each["from"], each["to"], {"p_value": each["p_value"]}) for each in links)
    return nx.freeze(graph)
