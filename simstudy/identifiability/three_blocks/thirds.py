"""The half of `blocks` that tests splits. `focused` with `fill` is its other half.

1. Draw M ≤ 64 splits from the residual graph.
2. Test each block A against the first k principal components of its free set. A's own first k components get
   nine tenths of the level, and all of A a tenth. Components are found as `focused` finds its W.
3. Certify if j = ⌈M/16⌉ splits have all three p-values under αj/M.

If the model is not identified, every split has a block of rank under k. At most αj splits then pass in
expectation, so Markov's inequality bounds the error by α (Rüger, 1978).
"""

from math import ceil

import numpy as np

from simstudy.identifiability._kernels.block_tests import canonical_squares, leading_components
from simstudy.identifiability.rank_tests.focused import NARROW_SHARE, WIDE_SHARE
from simstudy.identifiability.rank_tests.samples import Samples
from simstudy.identifiability.three_blocks.canonical import correlation_packs, null_law
from simstudy.identifiability.three_blocks.splits import Block, Split, random_splits
from simstudy.kernels import lanes

SPLITS = 64
SPLITS_PER_VOTE = 16
PRODUCTS = 16  # with 6, as in `focused`, the power at n = 40 is three points lower
_REPACK = 0.75  # the share of the packed samples that must still be undecided


def splits_of(unjoined: np.ndarray, k: int) -> tuple[Split, ...]:
    return random_splits(unjoined, k, SPLITS)


def votes_needed(splits: tuple[Split, ...]) -> int:
    """j, the number of splits that must pass."""
    return ceil(len(splits) / SPLITS_PER_VOTE)


def squares(block: Block, unjoined: np.ndarray, k: int, packs: np.ndarray) -> np.ndarray:
    """The r² of step 2 in packs of correlations: for A's k components, and for all of A. (2, replicates)."""
    inside, outside = (leading_components(packs, side, unjoined, k, PRODUCTS) for side in block)
    whole = lanes.pack(np.eye(len(block.members))[None])
    return np.array([canonical_squares(packs, *block, weights, outside) for weights in (inside, whole)])


def p_values(block: Block, k: int, n_obs: int, found: np.ndarray) -> np.ndarray:
    """Step 2's p-values from the `squares`. If all of A cannot be tested, the components get the level."""
    size, narrow = len(block.members), null_law(k, k, n_obs).upper_tail(found[0])
    if not k < size < n_obs - k:
        return narrow
    wide = null_law(size, k, n_obs).upper_tail(found[1])
    return np.minimum(np.minimum(narrow / NARROW_SHARE, wide / WIDE_SHARE), 1)


def certify(unjoined: np.ndarray, k: int, samples: Samples, alpha: float) -> np.ndarray:
    """Whether each sample is certified. Samples that have their votes are set aside from time to time."""
    splits, votes = splits_of(unjoined, k), np.zeros(samples.size, int)
    needed, held, packs = votes_needed(splits), np.arange(samples.size), correlation_packs(samples.packs)
    for split in splits:
        passing = np.flatnonzero(votes[held] < needed)  # places in `packs`
        if 0 < len(passing) < _REPACK * len(held):
            held, passing = held[passing], np.arange(len(passing))
            packs = lanes.pack(samples.correlations[held])
        for block in split:
            if len(passing):
                found = p_values(block, k, samples.n_obs, squares(block, unjoined, k, packs)[:, passing])
                passing = passing[found < alpha * needed / len(splits)]
        votes[held[passing]] += 1
    return votes >= max(needed, 1)


def cost(n: int) -> float:
    """Roughly the seconds for one replicate of clear data."""
    return 50 * n**2 * 1e-9
