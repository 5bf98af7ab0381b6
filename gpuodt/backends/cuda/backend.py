"""The `Backend` protocol over one or several GPUs."""

from __future__ import annotations

import queue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends import compiling
from gpuodt.backends.cuda import devices as gpus
from gpuodt.backends.cuda.plan import Tuning
from gpuodt.backends.cuda.resident import SWEEPS_PER_DEVICE, Resident
from gpuodt.backends.cuda.survey import survey
from gpuodt.backends.cuda.sweep import Batch, sweep
from gpuodt.backends.protocol import BackendError, Stop, Subtrees, Survey, Sweep
from gpuodt.data.bitsets import Bitsets

_FETCH_BYTES_PER_SECOND = 3e9  # from the device into a fresh array


class CudaBackend:
    """Each device holds all the data, and a sweep goes to whichever has a stream free."""

    name = "cuda"
    batch_seconds = 0.02
    _batch = Batch

    def __init__(
        self,
        data: Bitsets,
        min_leaf: int,
        devices: tuple[int, ...] | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        opened = gpus.runtime.open(devices)
        self._residents = [
            self._settle(each, data, min_leaf, tuning or Tuning()) for each in opened
        ]
        self._planner = self._residents[0].planner
        self._columns = data.n_tests + 2
        self._stored_share = data.n_stored / data.n_rows
        self.kernels = "; ".join(self._describe(device) for device in opened)
        self.streams = SWEEPS_PER_DEVICE * len(opened)
        self._slots: queue.SimpleQueue[int] = queue.SimpleQueue()
        for slot in range(self.streams):
            self._slots.put(slot % len(opened))

    def totals(self, itemsets: NDArray[np.int32]) -> NDArray[Any]:
        return self._survey(itemsets, 1).counts[:, 0]

    def survey(self, itemsets: NDArray[np.int32]) -> Survey:
        return self._survey(itemsets, self._columns)

    def sweep(self, job: Sweep, stop: Stop) -> Subtrees:
        slot = self._slots.get()
        try:
            with compiling.heeding(stop.check):
                return sweep(self._resident(slot), job, stop, self._batch)
        finally:
            self._slots.put(slot)

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        # A parent's n^3 / 6 triples bring back 4 n^2 cells.
        fetch = 24 * self._planner.cell_bytes / max(n_tests, 1) / _FETCH_BYTES_PER_SECOND
        return fetch + self._planner.row_seconds(n_tests, int(n_rows * self._stored_share))

    def close(self) -> None:
        """Memory goes back to CuPy's pool, once the calls that still use it have returned."""
        self._residents = []

    def _settle(
        self, device: gpus.Device, data: Bitsets, min_leaf: int, tuning: Tuning
    ) -> Resident:
        return Resident(device, data, min_leaf, tuning)

    def _describe(self, device: gpus.Device) -> str:
        return describe(device)

    def _survey(self, itemsets: NDArray[np.int32], columns: int) -> Survey:
        return survey(self._resident(0), itemsets, columns)

    def _resident(self, index: int) -> Resident:
        residents = self._residents
        if not residents:
            raise BackendError("This cuda back end has been closed.")
        return residents[index]


def describe(device: gpus.Device) -> str:
    return f"{'one-bit MMA' if device.mma else '__popc'} on {device.card.name}"
