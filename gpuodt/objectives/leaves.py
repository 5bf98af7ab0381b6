"""The leaf functions that every back end has, in NumPy.

A leaf's errors are a part that adds up over its rows, less its *score*. A score is a whole number,
a convex function of the leaf's sums, and 0 for an empty leaf. Each is made of IEEE's basic
operations in the order written here, never fused, so all back ends get the same bits.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Reals = NDArray[np.float64]

LEAST_SUM, SQUARED, POISSON = range(3)
IN_PYTHON = -1

LN_2 = 0.6931471805599453
ROOT_HALF = 0x3FE6A09E667F3BCD  # the bits of sqrt(1 / 2)
# log(m) = 2 * atanh(z) with z = (m - 1) / (m + 1). The next term is below 3e-16 for |z| < 0.172.
ATANH_SERIES = tuple(2 / power for power in range(17, 0, -2))


class LeafFunction(Protocol):
    @property
    def kind(self) -> int: ...

    def scores(self, sums: Reals) -> Reals:
        """From sums [inputs, ...]."""


class Leaf(NamedTuple):
    """One of the kernels' own functions.

    | Kind      | Inputs                                        | Score, before the floor       |
    |-----------|-----------------------------------------------|-------------------------------|
    | LEAST_SUM | what each other prediction saves on the first | the greatest input, or 0      |
    | SQUARED   | weight W, then the weighted outputs S         | unit * sum(S * S) / W         |
    | POISSON   | events E, exposure H, then any further events | unit * sum(E * log(E / H))    |
    """

    kind: int
    unit: float = 1.0  # a power of two

    def scores(self, sums: Reals) -> Reals:
        if self.kind == LEAST_SUM:
            return sums.max(axis=0, initial=0.0)
        if self.kind == SQUARED:
            squares = sums[1] * sums[1]
            for output in sums[2:]:
                squares += output * output
            return np.floor(squares / np.maximum(sums[0], 1.0) * self.unit)
        exposure = np.maximum(sums[1], 1.0)
        total = sums[0] * logarithm(np.maximum(sums[0], 1.0) / exposure)
        for events in sums[2:]:
            total += events * logarithm(np.maximum(events, 1.0) / exposure)
        return np.floor(total * self.unit)


def logarithm(x: Reals) -> Reals:
    """The natural logarithm of positive normal numbers. Libraries' own differ in the last bit."""
    bits = x.view(np.int64)
    exponent = (bits - ROOT_HALF) >> 52
    mantissa = (bits - (exponent << 52)).view(np.float64)
    z = (mantissa - 1.0) / (mantissa + 1.0)
    square = z * z
    series = ATANH_SERIES[0] * square + ATANH_SERIES[1]
    for coefficient in ATANH_SERIES[2:]:
        series = series * square + coefficient
    return exponent * LN_2 + z * series
