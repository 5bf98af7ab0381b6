"""`Table.survey` for two of the leaf functions, operation for operation."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import float64, intp

from gpuodt.backends.cpu.simd import no_unrolling, offset, pointer, prefetch
from gpuodt.backends.cpu.target import entry, inline
from gpuodt.backends.protocol import CutSurvey

_AHEAD = 12  # rows


@inline
def _leaf(sums: Any, totals: Any, sign: float, n_inputs: int, unit: float) -> tuple[float, float]:
    """The merit and the score of `sums`, or with sign 1 of the rest of `totals`.

    The worst costs follow the inputs. A `unit` of 0 stands for the least sum.
    """
    squares = total = best = 0.0
    for k in range(1 if unit else 0, n_inputs):
        value = totals[k] - sums[k] if sign else sums[k]
        squares, total, best = squares + value * value, total + value, max(best, value)
    at = 0 if unit else n_inputs
    weight = max(totals[at] - sums[at] if sign else sums[at], 1.0)
    if unit:
        best = np.floor(squares / weight * unit)
        return best, best
    return (squares - total * total / (n_inputs + 1)) / weight, best


@entry
def scan(
    ranks: Any,
    order: Any,
    ends: Any,  # as in `Data`
    statistics: Any,  # [rows, inputs + 1], doubles
    unit: float,
    inside: Any,
    min_leaf: int,
    kept: Any,  # [rows + 1], scratch
    scratch: Any,  # [2, inputs + 1], zero
    best: CutSurvey,
) -> None:
    no_unrolling()
    n_rows, width = statistics.shape
    values, member, rows = pointer(statistics), pointer(inside), pointer(kept)
    sums, totals = pointer(scratch), offset(pointer(scratch), width)
    n_members = 0
    for row in range(n_rows):
        if member[row]:
            n_members += 1
            for k in range(width):
                totals[k] += values[row * width + k]
    whole_merit, whole_score = _leaf(totals, totals, 0.0, width - 1, unit)
    for axis in range(len(order)):
        along, size, rises = offset(pointer(order), axis * n_rows), intp(0), intp(0)
        for at in range(ends[axis]):
            item = along[at] | rises
            stays = intp(member[item >> 1])
            rows[size] = item
            size, rises = size + stays, item & ~stays & 1
        rows[size] = 1  # the last cut
        for k in range(width):
            sums[k] = 0.0
        gain = saving = float64(-np.inf)
        by_gain = by_saving = intp(1)
        for at in range(min(size, n_members - min_leaf) + 1):
            item = rows[at]
            prefetch(offset(values, (rows[min(at + _AHEAD, size)] >> 1) * width))
            if item & 1 and at >= min_leaf:
                low_merit, low_score = _leaf(sums, totals, 0.0, width - 1, unit)
                high_merit, high_score = _leaf(sums, totals, 1.0, width - 1, unit)
                merit = low_merit + high_merit - whole_merit
                score = low_score + high_score - whole_score
                if merit > gain:
                    gain, by_gain = merit, at
                if score > saving:
                    saving, by_saving = score, at
            for k in range(width):
                sums[k] += values[(item >> 1) * width + k]
        best.gain[axis], best.saving[axis], best.rows[axis] = gain, saving, by_gain
        best.cut[axis] = ranks[axis, rows[by_gain - 1] >> 1]
        best.stump[axis] = ranks[axis, rows[by_saving - 1] >> 1]
