"""The one compiled loop of candidate sampling. Importing this module imports Numba."""

from __future__ import annotations

import numba
import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.numba_cache import cached


def _best_cuts(
    orders: NDArray[np.int32],
    ranks: NDArray[np.int32],
    views: NDArray[np.intp],
    slots: NDArray[np.int32],
    labels: NDArray[np.uint8],
    totals: NDArray[np.int64],
    left: NDArray[np.int64],
    sums: NDArray[np.int64],
    scores: NDArray[np.float64],
    cuts: NDArray[np.int64],
) -> None:
    """Find the Gini cut of every node of one level, in one pass over each sorted column.

    `orders` and `ranks` [views, rows] list the rows in ascending order, and their values' ranks.
    `slots` [rows] is each row's node, or -1, and `totals` [nodes, classes] counts them. A cut's
    score is the sum over its sides of (squared class counts) / rows. One that beats `scores`
    [nodes] goes into `cuts` [nodes, 3], as the view and the ranks on either side, so ties go to the
    earlier of `views`. `left` [nodes, classes] and `sums` [nodes, 5] are scratch.
    """
    for view in views:
        for node in range(totals.shape[0]):
            rows = squares = 0
            for label in range(totals.shape[1]):
                left[node, label] = 0
                rows += totals[node, label]
                squares += totals[node, label] * totals[node, label]
            sums[node, 0], sums[node, 1], sums[node, 2], sums[node, 3] = 0, rows, 0, squares
        for at in range(orders.shape[1]):
            row = orders[view, at]
            node = slots[row]
            if node < 0:
                continue
            below, above, rank = sums[node, 0], sums[node, 1], ranks[view, at]
            if rank != sums[node, 4] and below:
                score = sums[node, 2] / below + sums[node, 3] / above
                if score > scores[node]:
                    scores[node] = score * (1 + 1e-14)  # so that rounding breaks no tie
                    cuts[node, 0], cuts[node, 1], cuts[node, 2] = view, sums[node, 4], rank
            label = labels[row]
            seen = left[node, label]
            left[node, label] = seen + 1
            sums[node, 0], sums[node, 1], sums[node, 4] = below + 1, above - 1, rank
            sums[node, 2] += 2 * seen + 1
            sums[node, 3] -= 2 * (totals[node, label] - seen) - 1


best_cuts = cached(numba.njit(_best_cuts, nogil=True, error_model="numpy"))
