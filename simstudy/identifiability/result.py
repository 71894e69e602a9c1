"""What a check found, with variables by name."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd
from scipy import special

from simstudy.data import Sample
from simstudy.identifiability.certificate import Certificate, Link, Subset
from simstudy.identifiability.one_sample import Inquiry
from simstudy.identifiability.p_values import Evidence
from simstudy.identifiability.rank_tests.wald import edge_statistics
from simstudy.identifiability.recovery import recover

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class Check:
    """The outcome of `check`. Printing it explains it.

    Attributes:
        verdict: `identified`, `not_shown` or `model_rejected`.
        certified: Whether the kept graph meets the criterion. The sign check overrules it in the verdict.
        p_value: The least α that certifies; an upper bound if `searched`.
        reason: Why nothing is shown: `graph`, `no_odd_cycle`, `unreached`, or `no_data` if none were given.
        certifiable: Whether any data could certify this graph and k; None if a search could not tell.
        tests: The number that Bonferroni's rule divides α by. `kept` counts those kept, of those run.
        certificate: The proof as a graph on tuples of variables. Its attribute `cycle` lists the links of
            the odd cycle, and `steps` those that reach each other variable.
        negative_cycle: The links, with their signs, that refute the model.
        loadings: Λ from the certificate, and `theta` is Σ − ΛΛ'. None if there is none, or if the product
            round its cycle is not positive definite.
    """

    verdict: str
    certified: bool
    p_value: float | None
    method: str | None
    criterion: str
    alpha: float
    k: int
    variables: tuple[str, ...]
    n_obs: int | None
    tests: int
    kept: int
    reason: str | None
    unreached: tuple[str, ...]
    certifiable: bool | None
    searched: bool
    signs_searched: bool
    sign_violation: bool
    negative_cycle: list[dict[str, Any]] | None
    certificate: nx.Graph | None
    loadings: np.ndarray | None
    theta: np.ndarray | None
    trimmed: tuple[Any, ...]
    sample: Sample | None = field(repr=False)
    inquiry: Inquiry = field(repr=False)

    @classmethod
    def of(cls, inquiry: Inquiry, names: tuple[str, ...], sample: Sample | None) -> "Check":
        certified = bool(sample) and inquiry.p_value < inquiry.alpha
        certifiable, best = (True, None) if certified else inquiry.best_case()
        nearest = inquiry.certificate if sample and certifiable is not False else best
        proof = nearest if nearest and not nearest.unreached else None
        refutation = inquiry.negative_cycle if sample else None
        recovery = recover(sample.covariance, proof) if sample and proof and not refutation else None
        rows = inquiry.tester.rows
        return cls(
            verdict="model_rejected" if refutation else "identified" if certified else "not_shown",
            certified=certified,
            p_value=inquiry.p_value if sample else None,
            method=inquiry.tester.method if sample else None,
            criterion=inquiry.criterion,
            alpha=inquiry.alpha,
            k=inquiry.k,
            variables=names,
            n_obs=sample.n_obs if sample else None,
            tests=inquiry.family(edges=inquiry.tester.by_edge),
            kept=inquiry.evidence.kept(inquiry.alpha) if sample else 0,
            reason=None if certified else _reason(certifiable, nearest, sample),
            unreached=_named(nearest.unreached, names) if nearest else (),
            certifiable=certifiable,
            searched=not inquiry.evidence.graph.whole if sample else certifiable is None,
            signs_searched=bool(sample) and not inquiry.signs_enumerated,
            sign_violation=bool(refutation),
            negative_cycle=[_ends(link, names) | {"sign": link.sign} for link in refutation]
            if refutation
            else None,
            certificate=_as_graph(proof, names, with_p_values=bool(sample)) if proof else None,
            loadings=recovery.loadings if recovery else None,
            theta=recovery.theta if recovery else None,
            trimmed=tuple(sample.labels[~rows.trimming[0][0]].tolist())
            if rows and sample and sample.labels is not None
            else (),
            sample=sample,
            inquiry=inquiry,
        )

    @property
    def graph(self) -> nx.Graph:
        """The residual graph, on the variables' names."""
        return nx.relabel_nodes(self.inquiry.graph, dict(enumerate(self.variables)))

    def table(self) -> pd.DataFrame:
        """One row for each test that was run. Vertex tests concern a whole block, so they have no minor.

        The interval is the paper's: normal, and simultaneous over all edges at level α.
        """
        if self.sample is None:
            return pd.DataFrame()
        evidence, names = self.inquiry.evidence, np.array(self.variables, object)
        graph = evidence.graph
        subsets = np.array([" ".join(members) for members in names[graph.members]], object)
        if evidence.by_edge:
            blocks = {"rows": subsets[graph.edges[:, 0]], "columns": subsets[graph.edges[:, 1]]}
            minors = _intervals(evidence, self.sample, self.alpha)
        else:
            blocks = {
                "rows": subsets,
                "columns": np.array([" ".join(names[free]) for free in graph.free], object),
            }
            minors = dict.fromkeys(("minor", "lower", "upper"), np.nan)
        tested = {
            "correlation": evidence.correlations,
            "p_value": evidence.p_values,
            "p_adjusted": evidence.adjusted,
        }
        return pd.DataFrame(blocks | minors | tested | {"kept": evidence.adjusted < self.alpha})

    def to_dict(self) -> dict[str, Any]:
        plain = {f.name: getattr(self, f.name) for f in fields(self) if f.repr}
        sample = {"dropped": self.sample.dropped, "notes": self.sample.notes} if self.sample else {}
        return plain | sample | {"certificate": self.certificate and self.certificate.graph}

    def plot(self) -> "Figure":
        """Draw the residual graph beside the certificate, or the cycle that refutes the model."""
        from simstudy.identifiability.plots import plot_check

        return plot_check(self)

    def __str__(self) -> str:
        from simstudy.identifiability.explain import explain

        return explain(self)


def _reason(certifiable: bool | None, nearest: Certificate | None, sample: Sample | None) -> str:
    if certifiable is False:
        return "graph"
    return "no_data" if not sample else "unreached" if nearest else "no_odd_cycle"


def _named(subset: Subset, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(names[variable] for variable in subset)


def _ends(link: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {"from": _named(link.source, names), "to": _named(link.target, names)}


def _as_graph(proof: Certificate, names: tuple[str, ...], *, with_p_values: bool) -> nx.Graph:
    def described(link: Link) -> dict[str, Any]:
        return _ends(link, names) | {"p_value": link.p_value if with_p_values else None}

    cycle = [described(link) for link in proof.cycle]
    steps = [described(step.link) | {"reaches": _named(step.reaches, names)} for step in proof.steps]
    graph = nx.Graph(cycle=cycle, steps=steps)
    graph.add_edges_from((link["from"], link["to"], {"p_value": link["p_value"]}) for link in cycle + steps)
    return nx.freeze(graph)


def _intervals(evidence: Evidence, sample: Sample, alpha: float) -> dict[str, Any]:
    found = edge_statistics(evidence.graph, sample.covariance, sample.n_obs)
    half = -special.ndtri(alpha / max(evidence.family, 1) / 2) * np.sqrt(found.variance)
    return {"minor": found.minor, "lower": found.minor - half, "upper": found.minor + half}
