"""`expected`: three tests, along the loadings L that the user expected before seeing the data.

L chooses one split. Each block A is then tested by the k-th canonical correlation of X_A L_A and X_F L_F,
where F is its free set and X is standardised. All three must pass, so each gets the whole of α (an
intersection-union test: Berger, 1982). L is not imposed on the model: a wrong guess costs power, not level.

Given the observations, it uses the tests of `focused_robust` on the same combinations.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simstudy.errors import InputError
from simstudy.identifiability._kernels.block_tests import canonical_squares
from simstudy.identifiability.rank_tests import focused_robust
from simstudy.identifiability.rank_tests.method import Tested
from simstudy.identifiability.rank_tests.samples import Samples
from simstudy.identifiability.three_blocks.canonical import correlation_packs, null_law
from simstudy.identifiability.three_blocks.splits import Split, guided_splits, random_splits
from simstudy.kernels import lanes

_SPLITS = 256
_DIGITS = 6  # a singular value is rounded to these, so that ties and zeros are the same on every machine


@dataclass(frozen=True, eq=False)
class Expected:
    """The test for one guess. `loadings` is L (n, k), with a column of length 1 for each factor."""

    loadings: np.ndarray
    split: Split

    @classmethod
    def of(cls, unjoined: np.ndarray, loadings: np.ndarray) -> "Expected":
        """Choose the split whose weakest block carries most of the weakest direction of L."""
        k, lengths = loadings.shape[1], np.linalg.norm(loadings, axis=0)
        if not lengths.all():
            raise InputError(f"factor {lengths.argmin() + 1} of the expected loadings has no indicator")
        loadings = loadings / lengths

        def strengths(split: Split) -> list[float]:
            least = (np.linalg.svdvals(loadings[list(block.members)])[-1] for block in split)
            return sorted(round(value, _DIGITS) for value in least)

        candidates = [*random_splits(unjoined, k, _SPLITS), *guided_splits(unjoined, loadings)]
        best = max(candidates, key=strengths, default=None)
        if best is None or strengths(best)[0] == 0:
            raise InputError(
                "the method expected needs three blocks of variables with no residual edge between them, "
                "each with an expected indicator of every factor. None were found; try the method blocks"
            )
        return cls(loadings, best)

    @cached_property
    def _weights(self) -> list[list[np.ndarray]]:
        return [[lanes.pack(self.loadings[list(side)].T[None]) for side in block] for block in self.split]

    def squares(self, samples: Samples) -> np.ndarray:
        """Each block's r² in each sample, (3, size)."""
        packs = correlation_packs(samples.packs)
        blocks = zip(self.split, self._weights, strict=True)
        return np.array(
            [canonical_squares(packs, *block, *weights)[: samples.size] for block, weights in blocks]
        )

    def test(self, samples: Samples) -> Tested:
        """Each block's p-value and r in each sample, (3, size)."""
        k, squares, rows = self.loadings.shape[1], self.squares(samples), samples.rows
        p_values = null_law(k, k, samples.n_obs).upper_tail(squares)
        if rows:
            on_rows = focused_robust.p_values_between(rows, *self._weights_of_all_variables).T
            p_values = np.maximum(p_values, on_rows) if rows.plain else on_rows
        return Tested(p_values, np.sqrt(squares))

    def certify(self, samples: Samples, alpha: float) -> np.ndarray:
        """Whether each sample is certified. Without observations, a threshold on r² spares the p-values."""
        if samples.rows:
            return self.test(samples).p_values.max(axis=0) < alpha
        k = self.loadings.shape[1]
        return self.squares(samples).min(axis=0) > null_law(k, k, samples.n_obs).upper_point(alpha)

    @cached_property
    def _weights_of_all_variables(self) -> np.ndarray:
        """L on each block and on its free set, with zeros elsewhere: (2, 3, n, k)."""
        weights = np.zeros((2, len(self.split), *self.loadings.shape))
        for place, block in enumerate(self.split):
            for side, variables in enumerate(map(list, block)):
                weights[side, place, variables] = self.loadings[variables]
        return weights
