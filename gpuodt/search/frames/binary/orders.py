"""Fixed orders of the tests, as in Verhaeghe et al.'s constraint program. For experiments."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

NAMES = ("gini", "entropy", "lexicographic", "error")


def fixed_merit(order: str, counts: NDArray[np.int32]) -> NDArray[np.float64]:
    """Each column's merit at every node, from class counts [column, class] on all rows."""
    sides = np.stack([counts[0] - counts, counts]).astype(np.float64)
    rows = sides.sum(axis=2)
    if order == "lexicographic":
        return -np.arange(len(counts), dtype=np.float64)
    if order == "error":  # ties go to the more even split
        return sides.max(axis=2).sum(axis=0) + rows.min(axis=0) / (rows[1, 0] + 1)
    shares = np.maximum(sides, 1) / np.maximum(rows, 1)[..., None]
    return (sides * np.log(shares)).sum(axis=(0, 2))
