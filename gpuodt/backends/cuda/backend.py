"""The `Backend` protocol over one or several GPUs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.blocks import best_trees
from gpuodt.backends.cuda import devices as gpus
from gpuodt.backends.cuda.counting import Counter
from gpuodt.backends.cuda.lane import FETCH_BYTES_PER_SECOND
from gpuodt.backends.cuda.lattice import effort, fill
from gpuodt.backends.cuda.plan import Planner, Tuning
from gpuodt.backends.cuda.resident import Replicas, Resident
from gpuodt.backends.cuda.survey import survey
from gpuodt.backends.cuda.sweep import sweep
from gpuodt.backends.lattice import Effort, Fill, Lattice
from gpuodt.backends.protocol import Blocks, Stop, Subtrees, Survey, Sweep, Trees
from gpuodt.data.bitsets import Bitsets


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
        self._stored_share = data.n_stored / data.n_rows
        self.kernels = "; ".join(map(self.describe, opened))

    @staticmethod
    def describe(device: gpus.Device) -> str:
        return f"{'one-bit MMA' if device.mma else '__popc'} on {device.card.name}"

    def totals(self, itemsets: NDArray[np.int32]) -> NDArray[Any]:
        return self._survey(itemsets, 1).counts[:, 0]

    def survey(self, itemsets: NDArray[np.int32]) -> Survey:
        return self._survey(itemsets, self._columns)

    def sweep(self, job: Sweep, stop: Stop) -> Subtrees:
        with self._residents.for_sweep(stop) as resident:
            return sweep(resident, job, stop, self._counter)

    def solve(self, job: Blocks, stop: Stop) -> Trees:
        return best_trees(job, self.sweep(job, stop))

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        # A parent's n^3 / 6 triples bring back 4 n^2 cells.
        fetch = 24 * self._planner.cell_bytes / max(n_tests, 1) / FETCH_BYTES_PER_SECOND
        return fetch + self._planner.row_seconds(n_tests, int(n_rows * self._stored_share))

    def fill(self, job: Fill, stop: Stop) -> NDArray[Any]:
        with self._residents.for_sweep(stop) as resident:
            return fill(resident, job, stop)

    def fill_effort(self, lattice: Lattice) -> Effort | None:
        return effort(self._residents[0], lattice)

    def close(self) -> None:
        self._residents.close()

    def _settle(
        self, device: gpus.Device, data: Bitsets, min_leaf: int, tuning: Tuning
    ) -> Resident:
        return Resident(device, data, Planner(data, min_leaf, device.card, device.mma, tuning))

    def _survey(self, itemsets: NDArray[np.int32], columns: int) -> Survey:
        return survey(self._residents[0], itemsets, columns)
