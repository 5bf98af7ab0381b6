"""A cost of sums over rows, in leaves that hold a minimum share of the weight.

The kernels' minimum leaf size counts rows. A minimum weight therefore forbids leaves in the leaf
function, which runs in NumPy on the batched sums.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpuodt.data.guide import Guide
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.own import Additive
from gpuodt.objectives.protocol import Objective

_ROUNDING = 1e-12  # relative: a leaf of exactly the minimum weight is allowed


def _cheapest(costs: Reals) -> Reals:
    return costs.min(axis=1)


def with_min_weight(
    statistics: Reals,
    weights: Reals,
    fraction: float,
    guide: Guide,
    of_sums: Callable[[Reals], Reals] = _cheapest,
) -> Objective:
    """`statistics` [rows, any] are already weighted. By default they are costs of predictions."""
    min_weight = fraction * weights.sum() * (1 - _ROUNDING)

    def cost(sums: Reals) -> Reals:
        return np.where(sums[:, 0] >= min_weight, of_sums(sums[:, 1:]), np.inf)

    own = Additive(np.column_stack([weights, statistics]), cost, nonnegative=True)
    return own.bind(statistics, None, guide)
