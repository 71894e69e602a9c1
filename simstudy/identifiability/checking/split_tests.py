"""The methods `blocks` and `expected` on one sample. Both test splits of the variables into three blocks."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from simstudy.identifiability.certificate import Certificate, Link
from simstudy.identifiability.checking.all_tests import AllTests
from simstudy.identifiability.minor_graph import apart
from simstudy.identifiability.minor_tests import MinorTests
from simstudy.identifiability.three_blocks import thirds
from simstudy.identifiability.three_blocks.expected import Expected
from simstudy.identifiability.three_blocks.splits import Block, Split
from simstudy.moments import Moments


@dataclass(frozen=True)
class SplitResults:
    """The tests of some splits. `p_values` and `correlations` are (splits, 3).

    They certify if `votes` splits have all three p-values, multiplied by `factor`, under α.
    """

    splits: tuple[Split, ...]
    p_values: np.ndarray
    correlations: np.ndarray
    votes: int
    factor: float

    @cached_property
    def adjusted(self) -> np.ndarray:
        return np.minimum(self.p_values * self.factor, 1)

    @property
    def p_value(self) -> float:
        """The least α that certifies, or 1."""
        return float(np.sort(self.adjusted.max(axis=1))[self.votes - 1]) if self.splits else 1.0

    def passed(self, alpha: float) -> int:
        """How many splits pass."""
        return int((self.adjusted < alpha).all(axis=1).sum())

    def certificate(self) -> Certificate:
        """The strongest splits, as many as are needed."""
        strongest = self.p_values.max(axis=1).argsort(kind="stable")[: self.votes]
        return Certificate(splits=tuple(_links(self.splits[at], self.adjusted[at]) for at in strongest))

    def table(self, names: tuple[str, ...], alpha: float) -> pd.DataFrame:
        blocks = [block for split in self.splits for block in split]
        return pd.DataFrame(
            {
                "rows": [" ".join(names[v] for v in block.members) for block in blocks],
                "columns": [" ".join(names[v] for v in block.free) for block in blocks],
                "correlation": self.correlations.ravel(),
                "p_value": self.p_values.ravel(),
                "p_adjusted": self.adjusted.ravel(),
                "kept": self.adjusted.ravel() < alpha,
                "split": np.arange(len(blocks)) // 3 + 1,
            }
        )


def _links(split: Iterable[Block], p_values: np.ndarray) -> tuple[Link, ...]:
    return tuple(Link(*block, p) for block, p in zip(split, p_values.tolist(), strict=True))


@dataclass(frozen=True)
class BlocksTests(AllTests):
    """`blocks`: the splits of `thirds`, and the minor graph under `focused`, each at α/2."""

    @cached_property
    def split_results(self) -> SplitResults:
        unjoined, k, sample = apart(self.model.graph), self.model.k, self.rank_test.sample
        splits = thirds.splits_of(unjoined, k)
        tested = {}
        for block in {block for split in splits for block in split}:
            squares = thirds.squares(block, unjoined, k, sample.packs)[:, 0]
            tested[block] = thirds.p_values(block, k, sample.n_obs, squares), np.sqrt(squares[1])
        found = np.reshape([tested[block] for split in splits for block in split], (-1, 3, 2))
        votes = thirds.votes_needed(splits)
        return SplitResults(splits, found[..., 0], found[..., 1], votes, 2 * len(splits) / max(votes, 1))

    @cached_property
    def unrestricted(self) -> MinorTests:
        share = 1 / 2 if self.split_results.splits else 1
        return MinorTests(self.rank_test, self.model.graph, self.model.k, "fill", self.alpha, share=share)

    @property
    def p_value(self) -> float:
        return min(self.split_results.p_value, super().p_value)

    @property
    def certificate(self) -> Certificate | None:
        if self.split_results.p_value < self.alpha:
            return self.split_results.certificate()
        return super().certificate

    @property
    def unreached(self) -> tuple[int, ...]:
        return () if self.certified else super().unreached

    def table(self, moments: Moments) -> pd.DataFrame:
        parts = [super().table(moments), self.split_results.table(self.model.names, self.alpha)]
        return pd.concat(parts, ignore_index=True).astype({"split": "Int64"}) if len(parts[1]) else parts[0]

    def summary(self) -> str:
        """In words, how many tests were significant."""
        results = self.split_results
        if not results.splits:
            return "The correlated residuals leave no three unrelated sets, so the method focused decides."
        return (
            f"Of {len(results.splits)} splits into three blocks, {results.passed(self.alpha)} pass, and "
            f"{results.votes} must. Failing that, the method focused decides. Each half has α / 2."
        )


@dataclass(frozen=True)
class ExpectedTests(AllTests):
    """`expected`: the three blocks of one split, each at α."""

    expected: Expected

    @cached_property
    def split_results(self) -> SplitResults:
        found = self.expected.test(self.rank_test.sample)
        return SplitResults((self.expected.split,), found.p_values.T, found.correlations.T, 1, 1)

    @property
    def minors(self) -> None:
        return None

    @property
    def p_value(self) -> float:
        return self.split_results.p_value

    @property
    def certificate(self) -> Certificate | None:
        return self.split_results.certificate() if self.certified else None

    @property
    def family(self) -> int:
        return 3

    @property
    def kept(self) -> int:
        return int((self.split_results.adjusted < self.alpha).sum())

    def best_case(self) -> tuple[bool | None, Certificate | None]:
        return True, None

    def table(self, moments: Moments) -> pd.DataFrame:
        table = self.split_results.table(self.model.names, self.alpha)
        return table.reindex(columns=[*super().table(moments).columns, "split"])

    def summary(self) -> str:
        """In words, how many tests were significant."""
        text = f"Of three blocks of variables, {self.kept} passed, each at α, and all must."
        if self.certified:
            return text
        return f"{text} If the loadings are far from those expected, the default method may do better."
