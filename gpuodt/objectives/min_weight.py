"""The cheapest of some predictions, in leaves that hold a minimum share of the weight.

The kernels' minimum leaf size counts rows. A minimum weight therefore forbids leaves in the leaf
function, which runs in NumPy on the batched sums.
"""

from __future__ import annotations

import numpy as np

from gpuodt.data.guide import Guide
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.own import Additive
from gpuodt.objectives.protocol import Objective

_ROUNDING = 1e-12  # relative: a leaf of exactly the minimum weight is allowed


def with_min_weight(costs: Reals, weights: Reals, fraction: float, guide: Guide) -> Objective:
    """`costs` is [rows, predictions], from 0 and already weighted."""
    min_weight = fraction * weights.sum() * (1 - _ROUNDING)

    def cost(sums: Reals) -> Reals:
        return np.where(sums[:, 0] >= min_weight, sums[:, 1:].min(axis=1), np.inf)

    own = Additive(np.column_stack([weights, costs]), cost, nonnegative=True)
    return own.bind(costs, None, guide)
