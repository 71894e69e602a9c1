"""The result of `check`, as fields, words, a table, JSON or a figure."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import networkx as nx
import numpy as np
import pandas as pd

from simstudy.data import Sample
from simstudy.errors import InputError
from simstudy.factor.inference.assessment import Assessment, FitTest
from simstudy.factor.inference.fitted import Fitted
from simstudy.factor.inference.goodness import goodness_of_fit
from simstudy.identifiability.certificate import Certificate
from simstudy.identifiability.checking import explain
from simstudy.identifiability.checking.all_tests import AllTests
from simstudy.identifiability.checking.model import FactorModel
from simstudy.identifiability.generic import Decision
from simstudy.moments import Moments
from simstudy.result import Result, Table
from simstudy.sem.choices import suited
from simstudy.sem.local_rank import LocalRank, local_rank
from simstudy.sem.model import Model
from simstudy.sem.solution import solve_model

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Verdict = Literal["identified", "not_identified", "not_shown", "model_rejected"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Check(Result):
    """What `check` found. Printing it explains it. docs/check.md and docs/decision.md describe the values.

    Attributes:
        certified: Whether the kept tests certify the model. The sign check overrules it in the verdict.
        p_value: The least α that certifies; an upper bound if `searched`.
        df: The moments less the free parameters.
        generic: The answer for almost all parameters, and `at_loadings` the answer at given ones.
        reason: Why nothing is certified: `graph`, `no_odd_cycle`, `unreached`, `rank`, `too_sparse`,
            `unasked`, `no_data` or `no_test`.
        certifiable: Whether enough data could certify the model; None if a search could not tell.
        tests: The number that Bonferroni's rule divides α by. `kept` counts those kept, of those run.
        proof: The certificate or, without data, one that data could give. `certificate` has it by name.
        negative_cycle: The links, with their signs, that refute the model.
        loadings: Λ (n, k) from an unrestricted model's certificate, and `theta` is Σ − ΛΛ'. None if there is
            no certificate, or if the block of ΛΛ' that it starts from is not positive definite.
        undetermined: The parameters shown to differ between solutions, as lavaan names them.
        witness: Two solutions with the same Σ, each a dict of `loadings`, `phi` and `theta` or, if the model
            is no factor model, of `paths`, `covariances` and `intercepts`.
        repair: A dict of `drop_edges`, `add_variables` and `add_to`.
        correlations: In words, the correlations that were tested. `ordinal` names the ordinal columns.
        trimmed: The labels of the rows that the robust tests also ran without.
    """

    verdict: Verdict
    certified: bool = False
    p_value: float | None = None
    method: str | None = None
    criterion: str
    alpha: float
    k: int
    df: int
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
    loadings: np.ndarray | None = None
    theta: np.ndarray | None = None
    undetermined: tuple[str, ...] = ()
    witness: tuple[dict[str, np.ndarray], ...] | None = None
    repair: dict[str, Any] | None = None
    correlations: str | None = None
    ordinal: tuple[str, ...] = ()
    trimmed: tuple[Any, ...] = ()
    notes: tuple[str, ...] = ()
    proof: Certificate | None = field(default=None, repr=False)
    model: FactorModel = field(repr=False)
    decision: Decision = field(repr=False)
    sample: Sample | None = field(default=None, repr=False)
    moments: Moments | None = field(default=None, repr=False)
    all_tests: AllTests | None = field(default=None, repr=False)

    @cached_property
    def fit(self) -> FitTest | None:
        """The test of fit, run on first use. None without a matrix to fit, or degrees of freedom to spare."""
        if self.moments is None or not self.moments.has_correlations or self.moments.bias:
            return None
        if self.model.is_general:
            return Assessment(fitted=self._estimates[2]).fit_test if self._estimates else None
        return goodness_of_fit(self.moments, self.k, self.model.graph, self.model.written)

    @cached_property
    def local_rank(self) -> LocalRank | None:
        """Where there is no test from data: the rank at the estimates, and the parameters it leaves free."""
        if self.reason != "no_test" or not (
            self.moments and self._estimates and self._estimates[2].converged
        ):
            return None
        model, parameters, _ = self._estimates
        return local_rank(model, parameters)

    @cached_property
    def _estimates(self) -> tuple[Model, np.ndarray, Fitted] | None:
        """The default fit of `fit sem`, unless the data do not allow one."""
        zeros, written = self.model.confirmatory, self.model.written
        assert self.moments and written
        try:
            model, method = suited(zeros.model if zeros else written, [self.moments])
            minimum, fitted = solve_model(model, [self.moments], method)
        except InputError:
            return None
        return model, minimum.parameters, fitted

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

    @property
    def headline(self) -> str:
        """The first line of the printed result, which takes the test of fit into account."""
        return explain.headline(self)

    @property
    def graph(self) -> nx.Graph:
        """The residual graph, on the variables' names."""
        return nx.relabel_nodes(self.model.graph, dict(enumerate(self.variables)))

    @property
    def certificate(self) -> nx.Graph | None:
        """The proof as a graph on tuples of names, with an edge for each test. `graph` holds its parts."""
        if self.proof is None:
            return None
        tested, named = self.sample is not None, self.model.named
        graph = nx.Graph(**self.proof.to_dict(self.variables, tested=tested))
        for link in self.proof.links:
            graph.add_edge(named(link.source), named(link.target), p_value=link.p_value if tested else None)
        return nx.freeze(graph)

    def sections(self) -> Iterator[str | Table]:
        return explain.sections(self)

    def table(self) -> pd.DataFrame:
        """With data, one row for each test that was run. Without, one for each parameter of the witness.

        Only `wald` and `exact` test minors, and so fill `minor` and the paper's simultaneous interval.
        """
        if self.all_tests and self.moments:
            return self.all_tests.table(self.moments)
        columns = ["parameter", "matrix", "row", "column", "first", "second"]
        if not self.witness:
            return pd.DataFrame(columns=columns)
        rows = []
        for each in self.model.parameters:
            values = (solution[each.matrix][each.row, each.column] for solution in self.witness)
            rows.append((self.model.label(each), each.matrix, each.row + 1, each.column + 1, *values))
        return pd.DataFrame(rows, columns=columns)

    def contents(self) -> dict[str, Any]:
        found = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return {
            "headline": self.headline,
            **found,
            "certificate": self.certificate.graph if self.certificate else None,
            "assumptions": explain.assumptions(self),
            "dropped": self.sample.dropped if self.sample else 0,
            "rank": self.local_rank.rank if self.local_rank else None,
            "undetermined_at_estimates": self.local_rank.undetermined if self.local_rank else None,
            "fit": asdict(self.fit) if self.fit else None,
        }

    def plot(self) -> "Figure":
        """Draw the residual graph beside the certificate, the refuting cycle, or the witness."""
        from simstudy.identifiability.checking import plots

        figure, left, right = plots.panels(len(self.variables))
        marked, label = self.unreached, "not reached"
        if self.undetermined:
            rows = [
                row
                for matrix, row, column in self.decision.undetermined
                if row < len(self.variables)
                and (matrix == "loadings" or (matrix in ("theta", "covariances") and row == column))
            ]
            marked, label = self.model.named(rows), "not determined"
        repair = self.repair["drop_edges"] if self.repair else []
        plots.residual_graph(left, self.graph, marked, label, repair)
        title, proof = "Certificate" if self.sample else "Possible certificate", self.proof
        if self.negative_cycle:
            plots.negative_cycle(right, self.negative_cycle)
        elif self.witness:
            plots.witness(right, self.differences(40))
        elif proof and proof.splits:
            plots.splits(right, title, self.variables, proof.splits)
        elif proof and proof.blocks:
            plots.fill_steps(right, title, self.variables, proof.blocks)
        elif proof:
            plots.links(right, title, self.variables, proof)
        else:
            plots.message(right, self.headline)
        return figure
