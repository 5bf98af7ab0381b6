"""The compiled twin of `objectives.absolute.deviations`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cpu.simd import offset, pointer
from gpuodt.backends.cpu.target import entry
from gpuodt.objectives.by_rows import LeafErrors
from gpuodt.objectives.leaves import Reals


def compiled_deviations(y: Reals, weights: Reals) -> LeafErrors:
    def errors(rows: NDArray[np.intp], marks: NDArray[np.bool_]) -> Reals:
        sums = np.zeros((3, marks.shape[1]))
        _deviations(y, weights, rows, np.ascontiguousarray(marks).view(np.uint8), sums)
        return np.rint(sums[2])

    return errors


@entry
def _deviations(y: Any, weights: Any, rows: Any, marks: Any, sums: Any) -> None:
    n_rows, n_leaves = marks.shape
    total = pointer(sums)
    below, errors = offset(total, n_leaves), offset(total, 2 * n_leaves)
    for at in range(n_rows):
        weight, inside = weights[rows[at]], offset(pointer(marks), at * n_leaves)
        for leaf in range(n_leaves):
            total[leaf] += weight * inside[leaf]
    for at in range(n_rows - 1):
        weight, inside = weights[rows[at]], offset(pointer(marks), at * n_leaves)
        step = y[rows[at + 1]] - y[rows[at]]
        for leaf in range(n_leaves):
            lower = below[leaf] = below[leaf] + weight * inside[leaf]
            upper = total[leaf] - lower
            errors[leaf] += step * (lower if lower < upper else upper)
