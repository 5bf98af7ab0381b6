"""Misclassified rows, which popcounts give exactly."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets
from gpuodt.objectives.prices import Prices
from gpuodt.objectives.protocol import Sides, both_sides


@dataclass(frozen=True)
class Errors:
    """The `Loss` of rows that are packed by class."""

    data: Bitsets
    unit: float = 1.0  # what one error is worth to the user
    offset: float = 0.0

    @property
    def channels(self) -> int:
        return self.data.n_classes

    def prices(self, split_penalty: float) -> Prices:
        prices = Prices.of(split_penalty, self.data.n_rows, self.unit)
        return replace(prices, offset=self.offset) if self.offset else prices

    def sides(self, counts: NDArray[np.int32]) -> Sides:
        by_class = both_sides(counts, np.int64)
        rows = by_class.sum(axis=0)
        errors = rows - by_class.max(axis=0)
        return Sides(rows, errors, purity(by_class, rows), counts[:, -1].sum(axis=1))

    def leaf_errors(self, totals: NDArray[np.int32]) -> NDArray[np.int64]:
        return totals.sum(axis=1, dtype=np.int64) - totals.max(axis=1)

    def fingerprint(self) -> bytes:
        return b"" if self.unit == 1 else repr(self.unit).encode()


def purity(sides: NDArray[np.int64], rows: NDArray[np.int64]) -> NDArray[np.float64]:
    """Rows less weighted Gini impurity after a split, from counts [classes, answer, ...].

    A single division keeps equal scores equal, so that ties fall to the order of the tests.
    """
    squares = (sides * sides).sum(axis=0)
    no, yes = np.maximum(rows, 1.0)
    return (squares[0] * yes + squares[1] * no) / (no * yes)
