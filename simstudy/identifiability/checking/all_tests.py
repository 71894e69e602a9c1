"""Running the tests that could certify a model, unrestricted or confirmatory, on one sample."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

import numpy as np
import pandas as pd
from scipy import special

from simstudy.identifiability.certificate import Certificate, Link
from simstudy.identifiability.checking.model import FactorModel
from simstudy.identifiability.confirmatory_tests import BlockTest, PairTests, axis_tests, marker_tests, route
from simstudy.identifiability.generic.arithmetic import Floating
from simstudy.identifiability.generic.confirmatory import Pattern
from simstudy.identifiability.generic.proof import anchors
from simstudy.identifiability.minor_graph import apart, induced
from simstudy.identifiability.minor_tests import MinorTests
from simstudy.identifiability.p_values import PValues, RankTest
from simstudy.identifiability.proving import find_certificate
from simstudy.identifiability.rank_tests.wald import edge_statistics
from simstudy.moments import Moments

CRITERION: Final = "fill"
ALPHA: Final = 0.05
_COLUMNS = ["rows", "columns", "minor", "lower", "upper", "correlation", "p_value", "p_adjusted", "kept"]


def default_method(*, has_rows: bool) -> str:
    """The strongest method that holds its level on observations, or on a matrix."""
    return "focused_robust" if has_rows else "focused"


def _links(tests: list[BlockTest]) -> tuple[Link, ...]:
    return tuple(Link(test.rows, test.columns, test.p_adjusted) for test in tests)


@dataclass(frozen=True)
class AllTests:
    """Every test of one model on one sample. Each is run when it is first needed.

    A certificate needs all that apply of: the criterion on the minor graph (`minors`), the covariances of
    pure variables (`pairs`), and the rank conditions of cross-loadings (`ranks`).
    """

    model: FactorModel
    rank_test: RankTest
    criterion: str
    alpha: float

    @cached_property
    def unrestricted(self) -> MinorTests:
        """The tests of the unrestricted model, which every confirmatory model implies."""
        return MinorTests(self.rank_test, self.model.graph, self.model.k, self.criterion, self.alpha)

    @cached_property
    def _pattern(self) -> Pattern:
        assert self.model.confirmatory
        return Pattern.of(self.model.confirmatory)

    @cached_property
    def route(self) -> str | None:
        """`unrestricted`, `pure`, or None if we have no test for a confirmatory model."""
        return route(self._pattern) if self.model.confirmatory else "unrestricted"

    @property
    def minors(self) -> MinorTests | None:
        return self.unrestricted if self.route == "unrestricted" else None

    @cached_property
    def pairs(self) -> PairTests | None:
        return PairTests(self.rank_test, self._pattern) if self.route == "pure" else None

    @cached_property
    def ranks(self) -> list[BlockTest]:
        if not (self.model.confirmatory and self.route):
            return []
        return (marker_tests if self.pairs else axis_tests)(self.rank_test, self._pattern)

    @property
    def p_value(self) -> float:
        """The least α that certifies, or 1."""
        main = self.pairs or self.minors
        return max([main.p_value if main else 1.0, *(test.p_adjusted for test in self.ranks)])

    @property
    def certified(self) -> bool:
        return self.p_value < self.alpha

    @property
    def certificate(self) -> Certificate | None:
        """The proof, if the model is certified."""
        if not self.certified:
            return None
        proof = self.minors.certificate if self.minors else None
        pairs = self.pairs.certificate() if self.pairs else []
        return replace(proof or Certificate(), pairs=_links(pairs), ranks=_links(self.ranks))

    @property
    def family(self) -> int:
        """The number of minors, vertices or pairs that Bonferroni's rule divides α by."""
        if self.pairs:
            return len(self.pairs.tests)
        return self.minors.p_values.family if self.minors else 0

    @property
    def kept(self) -> int:
        """How many of them were kept."""
        if self.pairs:
            return sum(test.p_adjusted < self.alpha for test in self.pairs.tests)
        return self.minors.p_values.kept(self.alpha) if self.minors else 0

    @property
    def unreached(self) -> tuple[int, ...]:
        """The variables that the kept tests do not fix. Empty also if they give no start on a proof."""
        if self.pairs:
            return self.pairs.unfixed(self.alpha)
        return self.minors.certificate.unreached if self.minors and self.minors.certificate else ()

    def best_case(self) -> tuple[bool | None, Certificate | None]:
        """Whether endless data from generic parameters would certify (None if unknown), and the proof."""
        if not self.model.confirmatory:
            proof = self._by_anchors()
            return (True, proof) if proof and not proof.unreached else self.unrestricted.best_case()
        if self.route != "unrestricted":
            return self.route == "pure", None
        common = self._pattern.random_point(Floating(np.random.default_rng(0))).common
        ideal = AllTests(self.model, RankTest.at_population(common), self.criterion, ALPHA)
        return ideal.certified or (False if ideal.unrestricted.p_values.graph.whole else None), None

    def _by_anchors(self) -> Certificate | None:
        """A quick attempt at the best case, from a few vertices that have large free sets."""
        unjoined, k, rng = apart(self.model.graph), self.model.k, np.random.default_rng(0)
        draws = 4 if len(unjoined) <= 100 else 1
        graph = induced(unjoined, np.concatenate([anchors(unjoined, k, rng) for _ in range(draws)]))
        return find_certificate(PValues.perfect(graph), self.criterion, 1.0)

    def table(self, moments: Moments) -> pd.DataFrame:
        """One row for each test that was run. `moments` give the minors their units."""
        names = np.array(self.model.names, object)
        tests = [*(self.pairs.tests if self.pairs else ()), *self.ranks]
        parts = [self._minor_tests(self.minors.p_values, moments)] if self.minors else []
        if tests:
            listed = pd.DataFrame(tests)
            sides = listed[["rows", "columns"]].map(lambda side: " ".join(names[list(side)]))
            parts.append(listed.assign(**sides))
        table = pd.concat(parts or [pd.DataFrame()], ignore_index=True).reindex(columns=_COLUMNS)
        return table.assign(kept=table["p_adjusted"] < self.alpha)

    def _minor_tests(self, p_values: PValues, moments: Moments) -> pd.DataFrame:
        graph, names = p_values.graph, np.array(self.model.names, object)
        subsets = np.array([" ".join(members) for members in names[graph.members]], object)
        tested = {
            "correlation": p_values.correlations,
            "p_value": p_values.unadjusted,
            "p_adjusted": p_values.adjusted,
        }
        if not p_values.by_edge:
            return pd.DataFrame(
                {"rows": subsets, "columns": [" ".join(names[f]) for f in graph.free], **tested}
            )
        found = edge_statistics(graph, moments.covariance, self.rank_test.n_obs)
        half = -special.ndtri(self.alpha / max(p_values.family, 1) / 2) * np.sqrt(found.variance)
        sides = {"rows": subsets[graph.edges[:, 0]], "columns": subsets[graph.edges[:, 1]]}
        minors = {"minor": found.minor, "lower": found.minor - half, "upper": found.minor + half}
        return pd.DataFrame(sides | minors | tested)
