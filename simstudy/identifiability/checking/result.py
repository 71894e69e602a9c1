"""The result of `check`, as words, a table, JSON or a figure."""

from dataclasses import asdict, fields
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
import pandas as pd

from simstudy.identifiability.checking import explain
from simstudy.identifiability.checking.findings import Findings
from simstudy.identifiability.generic.decision import parameters
from simstudy.identifiability.minor_graph import apart

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Check(Findings):
    """The outcome of `check`, whose fields `Findings` lists. Printing it explains it."""

    @property
    def headline(self) -> str:
        """The first line of the printed result, which takes the test of fit into account."""
        return explain.headline(self)

    @property
    def graph(self) -> nx.Graph:
        """The residual graph, on the variables' names."""
        return nx.relabel_nodes(self.model.graph, dict(enumerate(self.variables)))

    def table(self) -> pd.DataFrame:
        """With data, one row for each test that was run. Without, one for each parameter of the witness.

        Only `wald` and `exact` test minors, and so fill `minor` and the paper's simultaneous interval.
        """
        if self.all_tests and self.moments:
            return self.all_tests.table(self.moments)
        zeros, rows = self.model.confirmatory, []
        free = {
            "loadings": zeros.pattern if zeros else np.ones((len(self.variables), self.k), bool),
            "phi": zeros.correlated if zeros else np.zeros((self.k, self.k), bool),
            "theta": ~apart(self.model.graph),
        }
        for name, mask in free.items() if self.witness else ():
            for each in parameters(name, mask):
                values = (solution[name][each.row, each.column] for solution in self.witness or ())
                rows.append((self.model.label(each), name, each.row + 1, each.column + 1, *values))
        return pd.DataFrame(rows, columns=["parameter", "matrix", "row", "column", "first", "second"])

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        found = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
        return {
            "headline": self.headline,
            **found,
            "certificate": self.certificate.graph if self.certificate else None,
            "assumptions": explain.assumptions(self),
            "dropped": self.sample.dropped if self.sample else 0,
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
                if matrix == "loadings" or (matrix == "theta" and row == column)
            ]
            marked, label = self.model.named(rows), "not determined"
        repair = self.repair["drop_edges"] if self.repair else []
        plots.residual_graph(left, self.graph, marked, label, repair)
        title = "Certificate" if self.sample else "Possible certificate"
        if self.negative_cycle:
            plots.links(right, "Cycle that refutes the model", cycle=self.negative_cycle)
        elif self.witness:
            plots.witness(right, self.differences(40))
        elif self.certificate and "blocks" in self.certificate.graph:
            plots.blocks(right, title, self.variables, self.certificate.graph["blocks"])
        elif self.certificate:
            plots.links(right, title, **self.certificate.graph)
        else:
            plots.message(right, self.headline)
        return figure

    def __str__(self) -> str:
        return explain.explain(self)
