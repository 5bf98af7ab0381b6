"""The popcount back end, for a loss of class counts."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.counted import ClassSums
from gpuodt.backends.cpu.backend import CpuBackend
from gpuodt.backends.cpu.shares.selection import Shares
from gpuodt.backends.protocol import ILLEGAL_TICKS, Survey
from gpuodt.objectives.leaves import POISSON, SQUARED
from gpuodt.objectives.sums import Sums

# To estimate one test in the eight covers of a triple, for each class.
_ESTIMATE_SECONDS = {SQUARED: 5e-10, POISSON: 1.3e-9}


class CpuShares(CpuBackend):
    """For `Sums` that are `counted`."""

    _score_type, _illegal = np.float64, np.int64(ILLEGAL_TICKS)

    def __init__(self, sums: Sums, min_leaf: int, n_jobs: int | None = None) -> None:
        self._sums = ClassSums(sums)
        super().__init__(self._sums.data, min_leaf, n_jobs)
        self._by_class, self._channels = True, self._sums.data.n_classes

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        estimating = (n_tests + 16) * self._channels * _ESTIMATE_SECONDS[self._sums.leaf.kind]
        return super().triple_seconds(n_tests, n_rows) / 2 + estimating

    def _survey(self, itemsets: NDArray[np.int32], counted: int, marked: int) -> Survey:
        return self._sums.survey(super()._survey(itemsets, counted, marked), itemsets)

    def _kind(self, stride: int) -> Any:
        (kind, unit), channels = self._sums.leaf, self._channels
        room = (
            self._buffer("labels", channels, np.int32),
            self._buffer("passing", 8 * channels * stride, np.int32),
            self._buffer("doubles", 16 * channels + 24, np.float64),
            self._buffer("estimates", 8 * stride + 8, np.float32),
        )
        return True, True, None, None, Shares(kind, unit, self._sums.table, *room)
