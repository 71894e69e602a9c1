"""The half of `blocks` that tests splits. `focused` with `fill` is its other half.

1. Draw M ≤ 64 splits from the residual graph.
2. Test each block A against the first k principal components of its free set. A's own first k components get
   nine tenths of the level, and all of A a tenth. Components are found with zeros on the residual edges.
3. Certify if j = ⌈M/16⌉ splits have all three p-values under αj/M.

If the model is not identified, every split has a block of rank under k. At most αj splits then pass in
expectation, so Markov's inequality bounds the error by α (Rüger, 1978).
"""

from math import ceil

import numpy as np

from simstudy.identifiability._kernels.block_tests import canonical_squares, leading_components
from simstudy.identifiability.rank_tests.focused import NARROW_SHARE, WIDE_SHARE
from simstudy.identifiability.rank_tests.method import Tested
from simstudy.identifiability.rank_tests.samples import Samples
from simstudy.identifiability.three_blocks.canonical import null_law
from simstudy.identifiability.three_blocks.splits import Block, Split, random_splits
from simstudy.kernels import lanes

SPLITS = 64
SPLITS_PER_VOTE = 16


def splits_of(unjoined: np.ndarray, k: int) -> tuple[Split, ...]:
    return random_splits(unjoined, k, SPLITS)


def votes_needed(splits: tuple[Split, ...]) -> int:
    """j, the number of splits that must pass."""
    return ceil(len(splits) / SPLITS_PER_VOTE)


def test(block: Block, unjoined: np.ndarray, k: int, correlations: np.ndarray, n_obs: int) -> Tested:
    """Step 2 in each of the correlation matrices (replicates, n, n). The r reported is that of all of A."""
    size, count, packs = len(block.members), len(correlations), lanes.pack(correlations)
    outside = leading_components(packs, count, block.free, unjoined, k)

    def test_with(inside: np.ndarray) -> Tested:
        squares = canonical_squares(packs, block.members, block.free, inside, outside)[:count]
        return Tested(null_law(inside.shape[1], k, n_obs).upper_tail(squares), np.sqrt(squares))

    narrow = test_with(leading_components(packs, count, block.members, unjoined, k))
    if not k < size < n_obs - k:
        return narrow
    wide = test_with(lanes.pack(np.eye(size)[None]))
    either = np.minimum(narrow.p_values / NARROW_SHARE, wide.p_values / WIDE_SHARE)
    return Tested(np.minimum(either, 1), wide.correlations)


def certify(unjoined: np.ndarray, k: int, samples: Samples, alpha: float) -> np.ndarray:
    """Whether each sample is certified. A sample that has its votes is tested no further."""
    splits, votes = splits_of(unjoined, k), np.zeros(samples.size, int)
    needed = votes_needed(splits)
    for split in splits:
        passing = np.flatnonzero(votes < needed)
        for block in split:
            if len(passing):
                found = test(block, unjoined, k, samples.correlations[passing], samples.n_obs)
                passing = passing[found.p_values < alpha * needed / len(splits)]
        votes[passing] += 1
    return votes >= max(needed, 1)


def cost(n: int) -> float:
    """Roughly the seconds for one replicate of clear data."""
    return 15 * n**3 * 1e-9
