"""What the back ends that count classes share, where the loss is a `Sums` of those counts."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import Survey
from gpuodt.data.bitsets import unpack
from gpuodt.objectives.leaves import SQUARED, Leaf, Reals
from gpuodt.objectives.sums import BASE, FLOOR, Sums

# The columns of `ClassSums.table`: a row's weight, its BASE, and its weight if SQUARED adds up the
# square of its class.
WEIGHT, ROW_BASE, OUTPUT = range(3)

_PART_WORDS = 1 << 14


class ClassSums:
    """Turns class counts into the sums that the search reads."""

    def __init__(self, sums: Sums) -> None:
        assert sums.counted
        assert isinstance(sums.leaf, Leaf)
        (self.data, self._by_class), self.leaf = sums.counted, sums.leaf
        inputs = self._by_class[:, sums.first_input :]
        weights = inputs[:, 0 if sums.leaf.kind == SQUARED else 1]
        self.table = np.column_stack([weights, self._by_class[:, BASE], inputs[:, 1:].sum(axis=1)])
        floors = sums.statistics[:, FLOOR].reshape(-1, 64)
        words = np.flatnonzero(floors.any(axis=1))
        self._floors, self._columns = floors[words].ravel(), sums.data.columns.take(words, axis=1)

    def survey(self, counted: Survey, itemsets: NDArray[np.int32]) -> Survey:
        """FLOOR is given for whole covers alone, as no more of it is read."""
        sums: NDArray[Any] = counted.counts @ self._by_class
        if len(self._floors):
            step = max(1, _PART_WORDS // self._columns.shape[1])
            for at in range(0, len(itemsets), step):
                sums[at : at + step, 0, FLOOR] = self._floor(itemsets[at : at + step])
        return Survey(sums, counted.distinct)

    def _floor(self, itemsets: NDArray[np.int32]) -> Reals:
        flips = ((itemsets & 1) - 1).astype(np.uint64)[..., None]
        return unpack(np.bitwise_and.reduce(self._columns[itemsets >> 1] ^ flips, 1)) @ self._floors
