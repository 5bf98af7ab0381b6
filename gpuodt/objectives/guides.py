"""Guides in which extreme values leave digits for the others, so that cuts are chosen for all."""

from __future__ import annotations

import numpy as np

from gpuodt.objectives.leaves import Reals

# The choice of cuts adds up whole numbers of 52 bits. Extreme values may take this many of them.
_GUIDE_BITS = 38
_HUGE = 1024  # times the usual size


def guide_weights(weights: Reals | None) -> Reals | None:
    """The same weights, unless the heaviest have to be scaled down to keep the light ones."""
    if weights is None or weights.sum() <= 2.0**_GUIDE_BITS * weights.min():
        return weights
    light = float(np.quantile(weights, 0.1))
    return _squeeze(weights, light, 2.0**_GUIDE_BITS * light)


def guide_values(values: Reals) -> Reals:
    """Likewise for the intervals between the values [rows, outputs]."""
    bits = _GUIDE_BITS + 6 - len(values).bit_length()
    squeezed = values
    for output, column in enumerate(values.T):
        distinct = np.unique(column)
        steps = np.diff(distinct)
        real = steps[steps > 2.0**-44 * np.abs(distinct[1:])]  # the others may be rounding
        if not len(real):
            continue
        span = float(np.partition(real, middle := (len(real) - 1) // 2)[middle]) * len(real)
        if (narrower := _squeeze(steps, span, 2.0**bits * span)) is not steps:
            squeezed = values.copy() if squeezed is values else squeezed
            squeezed[:, output] = np.append(0, narrower.cumsum())[distinct.searchsorted(column)]
    return squeezed


def _squeeze(sizes: Reals, usual: float, most: float) -> Reals:
    """Scale the huge sizes alike, to a sum of about `most`. They stay far above the usual ones."""
    if (total := sizes.sum()) <= most:
        return sizes
    return np.maximum(sizes * (most / total), np.minimum(sizes, _HUGE * usual))
