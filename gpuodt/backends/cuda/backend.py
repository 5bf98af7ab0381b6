"""The `Backend` protocol over one or several GPUs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuda import devices as gpus
from gpuodt.backends.cuda.children import CudaChildren, children_fit
from gpuodt.backends.cuda.counting import Counter
from gpuodt.backends.cuda.lattice import effort, fill
from gpuodt.backends.cuda.plan import Planner, Tuning
from gpuodt.backends.cuda.resident import SWEEPS_PER_DEVICE, Replicas, Resident
from gpuodt.backends.cuda.survey import survey
from gpuodt.backends.cuda.sweep import solve, sweep
from gpuodt.backends.lattice import Effort, Fill, Lattice
from gpuodt.backends.protocol import Blocks, ChildSweeper, Stop, Subtrees, Survey, Sweep, Trees
from gpuodt.data.bitsets import Bitsets

_LONG_ROWS = 10_000  # a search of more is likely to sweep histograms


class CudaBackend:
    """A `BitsetBackend` for counted errors."""

    name = "cuda"
    batch_seconds = 0.02
    _counter = Counter

    def __init__(
        self,
        data: Bitsets,
        min_leaf: int,
        devices: tuple[int, ...] | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        opened = gpus.runtime.open(devices)
        residents = [self._settle(each, data, min_leaf, tuning or Tuning()) for each in opened]
        self._residents, self._planner = Replicas(residents), residents[0].planner
        self.streams, self._columns = self._residents.streams, data.n_tests + 2
        self._stored_share, self._is_long = data.n_stored / data.n_rows, data.n_stored > _LONG_ROWS
        self.kernels = "; ".join(map(self.describe, opened))

    @property
    def residents(self) -> Replicas[Resident]:
        return self._residents

    @staticmethod
    def describe(device: gpus.Device) -> str:
        return f"{gpus.COUNTING[device.mma]} on {device.card.name}"

    def totals(self, itemsets: NDArray[np.int32]) -> NDArray[Any]:
        return self._survey(itemsets, 1).counts[:, 0]

    def survey(self, itemsets: NDArray[np.int32]) -> Survey:
        return self._survey(itemsets, self._columns)

    def sweep(self, job: Sweep, stop: Stop) -> Subtrees:
        with self._residents.for_sweep(stop) as resident:
            return sweep(resident, job, stop, self._counter)

    def solve(self, job: Blocks, stop: Stop) -> Trees:
        with self._residents.for_sweep(stop) as resident:
            return solve(resident, job, stop, self._counter)

    def children(self, tests: NDArray[np.int32], rows: NDArray[Any]) -> ChildSweeper | None:
        """For counted errors. Its tables are on one device, so several do better with frames."""
        resident = self._residents[0]
        if self.streams > SWEEPS_PER_DEVICE or not children_fit(resident, len(tests)):
            return None
        return CudaChildren(resident, self.batch_seconds, tests, rows)

    def load(self, stop: Stop) -> None:
        """Compile now what a search is likely to need."""
        self._residents.load(self._likely_kernels(), stop)

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        return self._planner.row_seconds(n_tests, int(n_rows * self._stored_share))

    def fill(self, job: Fill, stop: Stop) -> NDArray[Any]:
        with self._residents.for_sweep(stop) as resident:
            return fill(resident, job, stop)

    def fill_effort(self, lattice: Lattice) -> Effort | None:
        return effort(self._residents[0], lattice)

    def close(self) -> None:
        self._residents.close()

    def _likely_kernels(self) -> list[str]:
        """One of each file."""
        shared = ["make_covers", "gather_rows", "best_trees"]
        if self._counter is not Counter:
            shared += ["histogram_least"] * self._is_long
            return [*shared, "sum_covers", "select_1_least", "finish_least"]
        shared += ["histogram_classes"] * self._is_long
        counting = "count_popc", "select_1_signed", "fused_popc_signed", "finish", "best_children"
        return [*shared, *counting]

    def _settle(
        self, device: gpus.Device, data: Bitsets, min_leaf: int, tuning: Tuning
    ) -> Resident:
        return Resident(device, data, Planner(data, min_leaf, device.card, device.mma, tuning))

    def _survey(self, itemsets: NDArray[np.int32], columns: int) -> Survey:
        return survey(self._residents[0], itemsets, columns)
