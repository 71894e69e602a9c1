"""Running the tests that could certify a model, unrestricted or confirmatory, on one sample."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from simstudy.identifiability import model_tests
from simstudy.identifiability.algebraic.arithmetic import Floating
from simstudy.identifiability.algebraic.confirmatory import Pattern
from simstudy.identifiability.algebraic.proof import anchors
from simstudy.identifiability.certificate import Certificate, certificate
from simstudy.identifiability.minor_graph import apart, induced
from simstudy.identifiability.model_tests import PairTests, Tested
from simstudy.identifiability.one_sample import Inquiry
from simstudy.identifiability.p_values import Evidence, Tester
from simstudy.identifiability.question import Question
from simstudy.identifiability.rank_tests import METHODS
from simstudy.identifiability.rank_tests.samples import Rows
from simstudy.identifiability.rank_tests.wald import edge_statistics
from simstudy.moments import Moments
from simstudy.scaling import standardised

CRITERION, ALPHA = "fill", 0.05
_COLUMNS = ["rows", "columns", "minor", "lower", "upper", "correlation", "p_value", "p_adjusted", "kept"]


def default_method(*, has_rows: bool) -> str:
    """The strongest method that holds its level on observations, or on a matrix."""
    return "focused_robust" if has_rows else "focused"


def tester_for(moments: Moments, method: str) -> Tester:
    """A method applied to a sample. Its matrix is Pearson's: the latent tests start from the rows."""
    if moments.values is None:
        return Tester(moments.correlation, moments.n_obs, method)
    em = moments.em if moments.incomplete else None
    correlation = standardised(em.covariance if em else np.atleast_2d(np.cov(moments.values.T)))[0]
    rows = Rows(moments.values[None], moments.ordinal if moments.ordinal.any() else None, em)
    return Tester(correlation, moments.n_obs, method, rows if METHODS[method].needs_rows else None)


@dataclass(frozen=True)
class Certification:
    """The tests of one question on one sample. Each is run when it is first needed.

    A certificate needs all that apply of: the criterion on the minor graph (`minors`), the covariances of
    pure variables (`pairs`), and the rank conditions of cross-loadings (`ranks`).
    """

    question: Question
    tester: Tester
    criterion: str
    alpha: float

    @cached_property
    def inquiry(self) -> Inquiry:
        """The tests of the unrestricted model, which every confirmatory model implies."""
        return Inquiry(self.tester, self.question.graph, self.question.k, self.criterion, self.alpha)

    @cached_property
    def _pattern(self) -> Pattern:
        assert self.question.model
        return Pattern.of(self.question.model)

    @cached_property
    def route(self) -> str | None:
        """`unrestricted`, `pure`, or None if no data could certify a confirmatory model."""
        return model_tests.route(self._pattern) if self.question.model else "unrestricted"

    @property
    def minors(self) -> Inquiry | None:
        return self.inquiry if self.route == "unrestricted" else None

    @cached_property
    def pairs(self) -> PairTests | None:
        return PairTests(self.tester, self._pattern) if self.route == "pure" else None

    @cached_property
    def ranks(self) -> list[Tested]:
        if not (self.question.model and self.route):
            return []
        return (model_tests.marker_tests if self.pairs else model_tests.axis_tests)(
            self.tester, self._pattern
        )

    @property
    def p_value(self) -> float:
        """The least α that certifies, or 1."""
        main = self.pairs or self.minors
        return max([main.p_value if main else 1.0, *(test.p_adjusted for test in self.ranks)])

    @property
    def certified(self) -> bool:
        return self.p_value < self.alpha

    @property
    def family(self) -> int:
        """The number of minors, vertices or pairs that Bonferroni's rule divides α by."""
        return self.minors.evidence.family if self.minors else len(self.pairs.tests) if self.pairs else 0

    @property
    def kept(self) -> int:
        """How many of them were kept."""
        if self.pairs:
            return sum(test.p_adjusted < self.alpha for test in self.pairs.tests)
        return self.minors.evidence.kept(self.alpha) if self.minors else 0

    @property
    def unreached(self) -> tuple[int, ...]:
        """The variables that the kept tests do not fix. Empty also if they give no start on a proof."""
        if self.pairs:
            return self.pairs.unfixed(self.alpha)
        return self.minors.certificate.unreached if self.minors and self.minors.certificate else ()

    def best_case(self) -> tuple[bool | None, Certificate | None]:
        """Whether endless data from generic parameters would certify (None if unknown), and the proof."""
        if not self.question.model:
            proof = self._by_anchors()
            return (True, proof) if proof and not proof.unreached else self.inquiry.best_case()
        if self.route != "unrestricted":
            return self.route == "pure", None
        common = self._pattern.random_point(Floating(np.random.default_rng(0))).common
        tester = Tester(standardised(common + np.eye(len(common)))[0], 10**12, "pooled")
        ideal = Certification(self.question, tester, self.criterion, ALPHA)
        return ideal.certified or (False if ideal.inquiry.evidence.graph.whole else None), None

    def _by_anchors(self) -> Certificate | None:
        """A quick attempt at the best case, from a few vertices that have large free sets."""
        unjoined, k, rng = apart(self.question.graph), self.question.k, np.random.default_rng(0)
        draws = 4 if len(unjoined) <= 100 else 1
        graph = induced(unjoined, np.concatenate([anchors(unjoined, k, rng) for _ in range(draws)]))
        return certificate(Evidence.perfect(graph), self.criterion, 1.0)

    def table(self, covariance: np.ndarray) -> pd.DataFrame:
        """One row for each test that was run. `covariance` gives the minors their units."""
        names = np.array(self.question.names, object)
        tests = [*(self.pairs.tests if self.pairs else ()), *self.ranks]
        parts = [self._minor_tests(self.minors.evidence, covariance)] if self.minors else []
        if tests:
            listed = pd.DataFrame(tests)
            sides = listed[["rows", "columns"]].map(lambda side: " ".join(names[list(side)]))
            parts.append(listed.assign(**sides))
        table = pd.concat(parts or [pd.DataFrame()], ignore_index=True).reindex(columns=_COLUMNS)
        return table.assign(kept=table["p_adjusted"] < self.alpha)

    def _minor_tests(self, evidence: Evidence, covariance: np.ndarray) -> pd.DataFrame:
        graph, names = evidence.graph, np.array(self.question.names, object)
        subsets = np.array([" ".join(members) for members in names[graph.members]], object)
        tested = {
            "correlation": evidence.correlations,
            "p_value": evidence.p_values,
            "p_adjusted": evidence.adjusted,
        }
        if not evidence.by_edge:
            return pd.DataFrame(
                {"rows": subsets, "columns": [" ".join(names[f]) for f in graph.free], **tested}
            )
        found = edge_statistics(graph, covariance, self.tester.n_obs)
        half = -special.ndtri(self.alpha / max(evidence.family, 1) / 2) * np.sqrt(found.variance)
        sides = {"rows": subsets[graph.edges[:, 0]], "columns": subsets[graph.edges[:, 1]]}
        minors = {"minor": found.minor, "lower": found.minor - half, "upper": found.minor + half}
        return pd.DataFrame(sides | minors | tested)
