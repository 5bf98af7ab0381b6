"""The counting back end for a loss of class counts, over one or several GPUs."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.counted import ClassSums
from gpuodt.backends.cuda.backend import CudaBackend
from gpuodt.backends.cuda.counting import Counter
from gpuodt.backends.cuda.devices import Device
from gpuodt.backends.cuda.lane import Lane, blocks
from gpuodt.backends.cuda.plan import Planner, Tuning
from gpuodt.backends.cuda.resident import Resident
from gpuodt.backends.cuda.seam import Buffer, Card
from gpuodt.backends.cuda.signatures import LEAF_NAMES, Lower, Rows, Table
from gpuodt.backends.protocol import Survey, Sweep
from gpuodt.data.bitsets import Bitsets
from gpuodt.objectives.leaves import POISSON, SQUARED
from gpuodt.objectives.sums import Sums

_COVERS_BYTES = 128 * 8 * 24  # a `Covers` of `shares.cu`
# Cautious clocks on one multiprocessor, from instruction counts: for one class and test of a
# triple, and for the triple's exact scores.
_ESTIMATE_CLOCKS, _EXACT_CLOCKS = {SQUARED: 3.0, POISSON: 4.0}, {SQUARED: 100.0, POISSON: 400.0}


class SharesPlanner(Planner):
    """Counts go through a table, where the selection can come back to them."""

    def __init__(
        self, sums: ClassSums, min_leaf: int, card: Card, mma: str | None, tuning: Tuning
    ) -> None:
        super().__init__(sums.data, min_leaf, card, mma, tuning)
        self.signed, self.channels, self._kind = False, sums.data.n_classes, sums.leaf.kind

    @property
    def score_bytes(self) -> int:
        return 8

    def row_seconds(self, n: int, n_rows: int) -> float:
        clocks = self.channels * (n * _ESTIMATE_CLOCKS[self._kind] + _EXACT_CLOCKS[self._kind])
        return super().row_seconds(n, n_rows) + self._seconds(clocks)

    def _fuses(self, chunks: int) -> bool:
        return False

    def _answer_bytes(self, job: Sweep, n: int, columns: int) -> int:
        return super()._answer_bytes(job, n, columns) + 32 * columns  # four scores a position


class SharesResident(Resident):
    """Bitsets by class on a device, and what a row of each class adds to a leaf."""

    def __init__(self, device: Device, sums: ClassSums, planner: SharesPlanner) -> None:
        self.sums, self.kind = sums, LEAF_NAMES[sums.leaf.kind]
        super().__init__(device, sums.data, planner)

    def _upload_channels(self, lane: Lane, data: Bitsets) -> None:
        super()._upload_channels(lane, data)
        self.leaf = lane.upload(self.sums.table, np.int64), self.sums.leaf.unit


class SharesCounter(Counter):
    """Launches the kernels of `shares.cu` on the counts."""

    _resident: SharesResident
    _key_for_each = True

    def select(self, rows: Rows, n_roots: int, own: Table, lower: Lower) -> None:
        resident = self._resident
        kernel = f"shares_{'two' if own.channels == 2 else 'any'}_{resident.kind}"
        grid = blocks(kernel, rows.last - rows.first), n_roots, self._plan.parents
        arguments = self._parents.n_tests, rows, own, lower, *resident.leaf, self.scores
        self._lane.launch(kernel, grid, *arguments, shared=_COVERS_BYTES)

    def finish(self, singles: Table, top: Buffer) -> None:
        kernel, job, scores = f"shares_finish_{self._resident.kind}", self._job, self.scores
        grid = blocks(kernel, scores.n_a * scores.n_b), self._plan.parents, 1
        arguments = self._parents.n_tests, singles, job.first, job.last, *self._resident.leaf
        self._lane.launch(kernel, grid, *arguments, scores, top)


class CudaShares(CudaBackend):
    """For `Sums` that are `counted`. It gives NumPy's answers bit for bit."""

    _counter = SharesCounter

    def __init__(
        self,
        sums: Sums,
        min_leaf: int,
        devices: tuple[int, ...] | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        self._sums = ClassSums(sums)
        super().__init__(self._sums.data, min_leaf, devices, tuning)

    def _likely_kernels(self) -> list[str]:
        return ["make_covers", "gather_rows", "best_trees", "count_popc", "shares_two_squared"]

    def _settle(self, device: Device, data: Bitsets, min_leaf: int, tuning: Tuning) -> Resident:
        device.check_leaves()
        planner = SharesPlanner(self._sums, min_leaf, device.card, device.mma, tuning)
        return SharesResident(device, self._sums, planner)

    def _survey(self, itemsets: NDArray[np.int32], columns: int) -> Survey:
        return self._sums.survey(super()._survey(itemsets, columns), itemsets)
