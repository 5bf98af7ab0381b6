"""Hierarchical shrinkage (Agarwal, Tan, Ronen, Singh and Yu, 2022)."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuodt.tree.outcomes import Classes
from gpuodt.tree.structure import Tree


def shrunk_values(tree: Tree, strength: float) -> NDArray[np.float64]:
    """[nodes, classes or outputs]: each node's value, pulled towards those of its ancestors.

    The step from a node of weight N to its child is divided by 1 + `strength` / N. It starts from
    what the training rows showed, so values that were set with `Tree.with_values` play no part.
    """
    observed = tree.estimates.observed
    values = observed.copy()
    if not strength:
        return values
    kept = 1 / (1 + strength / tree.weights)
    for node, depth, parent, _ in tree.walk():
        if depth:
            values[node] = values[parent] + kept[parent] * (observed[node] - observed[parent])
    # The result is a weighted mean of the ancestors, so only rounding can take it past 0 or 1.
    return values.clip(0, 1) if isinstance(tree.outcome, Classes) else values
