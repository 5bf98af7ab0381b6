"""Lower bounds, and the conditions under which they hold. `docs/bounds.md` has their proofs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.objectives.prices import Prices

# What `SearchOptions.bounds_off` can name. "upper" is the pruning of branches against the
# incumbent.
NAMES = ("floor", "depth", "similarity", "relaxation", "upper")


def least_cost(errors: int, floor: int, prices: Prices) -> int:
    """A tree is a leaf, or it pays for a split and still errs on the doomed rows."""
    return min(prices.cost(errors, 0), prices.cost(floor, 1))


def useful_depth(rows: int, avoidable_errors: int, min_leaf: int, prices: Prices) -> int:
    """The greatest depth of a tree that beats the leaf.

    A tree of depth d has more than d leaves, each of `min_leaf` rows, and at least d splits to pay
    for out of the errors that it avoids.
    """
    if avoidable_errors <= 0:
        return 0
    depth = max(0, rows // min_leaf - 1)
    if prices.split:
        depth = min(depth, (avoidable_errors * prices.error - 1) // prices.split)
    return depth


def price_binds(avoidable_errors: int, depth: int, prices: Prices) -> bool:
    """Whether the price of its splits limits a tree more than its depth does."""
    return avoidable_errors * prices.error <= prices.split << min(depth, 64)


def relaxation_pays(exact_seconds: float, relaxed_seconds: float) -> bool:
    """Whether to bound a block first by its optimum with leaves of any size.

    Two classes then share one signed count, which is several times faster unless counting rows
    dominates. A checkpoint keeps no part of such a sweep, so it has to be short.
    """
    return relaxed_seconds < min(0.55 * exact_seconds, 5.0)


def similarity(
    known: NDArray[np.int64],
    shared: NDArray[Any],
    sizes: NDArray[Any],
    min_leaf: int,
    prices: Prices,
    worst_costs: NDArray[Any] | None = None,
) -> NDArray[np.int64]:
    """Bounds for covers B from those of covers A, under the same limits.

    The best tree for B is a tree for A too, where at worst it errs on every row of A outside B.
    `known` is [A], `shared` is [A, answer, test] rows in both, and `sizes` is [answer, test].
    `worst_costs` is like `shared`, and holds the most that those rows can cost, if not one error
    each.
    """
    outside = (shared if worst_costs is None else worst_costs)[:, ::-1].astype(np.int64)
    bound = known[:, None, None] - outside * prices.error
    if min_leaf > 1:
        # Sound only for subsets: rows of B outside A may be what makes its leaves large enough.
        bound[shared != sizes] = 0
    return bound
