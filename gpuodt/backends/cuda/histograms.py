"""The `HistogramSweeper` protocol over one or several GPUs."""

from __future__ import annotations

import threading
from functools import cache
from itertools import combinations
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuda.backend import CudaBackend
from gpuodt.backends.cuda.devices import Device
from gpuodt.backends.cuda.histogram_plan import Form
from gpuodt.backends.cuda.histogram_sweep import BinnedGrid
from gpuodt.backends.cuda.resident import SWEEPS_PER_DEVICE, move_in
from gpuodt.backends.cuda.signatures import LEAF_NAMES
from gpuodt.backends.cuda.sums import CudaSums
from gpuodt.backends.histograms import Grid, HistogramSweep, Rates
from gpuodt.backends.numpy.histograms import NumpyHistograms
from gpuodt.backends.protocol import BackendError, Stop
from gpuodt.data.bitsets import Bitsets
from gpuodt.objectives.leaves import LEAST_SUM, Leaf
from gpuodt.objectives.sums import ROWS, Sums

_KEPT_GRIDS = 2  # the last parts of one block run beside the first of the next

_checked: WeakKeyDictionary[Device, set[str]] = WeakKeyDictionary()  # by `Form.kind`


class CudaHistograms:
    """For counted errors if there are no `sums`. It shares the back end's data and its streams."""

    def __init__(self, backend: CudaBackend, data: Bitsets, sums: Sums | None) -> None:
        self._residents, self._data, self._sums = backend.residents, data, sums
        self.streams, self.batch_seconds = backend.streams, backend.batch_seconds
        devices = [self._residents[at].device for at in range(self.streams // SWEEPS_PER_DEVICE)]
        self._kept = {device: _Kept(device) for device in devices}

    def rates(self, grid: Grid) -> Rates | None:
        """Those of the slowest device."""
        found = []
        for at, kept in enumerate(self._kept.values()):
            form = Form(self._residents[at], self._data, self._sums, grid)
            fits = form.fits and form.binned_bytes <= kept.grid_bytes
            if not fits or form.least_bytes > form.resident.budget or not (own := form.rates()):
                return None
            found.append(own)
        return max(found)

    def sweep(self, job: HistogramSweep, stop: Stop, /) -> NDArray[Any]:
        stop.check()
        with self._residents.for_sweep(stop) as resident:
            kept = self._kept[resident.device]
            with kept.lock:
                if not (binned := kept.grids.get(job.grid)):
                    binned = kept.add(Form(resident, self._data, self._sums, job.grid))
            return binned.sweep(job.patterns, stop)

    def close(self) -> None:
        for kept in self._kept.values():
            kept.grids = {}


class _Kept:
    """The latest grids on one device."""

    def __init__(self, device: Device) -> None:
        self.grids: dict[Grid, BinnedGrid] = {}
        self.lock = threading.Lock()
        _, free = move_in(device, lambda _: None, 0, "The histogram sweep")
        # Each sweep may take a quarter of what is free, and some is left to fragmentation.
        self.grid_bytes = free // 5

    def add(self, form: Form) -> BinnedGrid:
        _check(form.resident.device, form.kind)
        self.grids = dict(list(self.grids.items())[1 - _KEPT_GRIDS :])
        self.grids[form.grid] = binned = BinnedGrid(form)
        return binned


def _check(device: Device, kind: str) -> None:
    """At their first use on a device, the kernels of a kind must answer as NumPy does."""
    if kind in _checked.setdefault(device, set()):
        return
    data, sums, job, expected = _sample(kind)
    grid, card = job.grid, device.card
    backend = (
        CudaSums(data, sums, 1, (card.number,)) if sums else CudaBackend(data, 1, (card.number,))
    )
    form = Form(backend.residents[0], data, sums, grid)
    # As on a large grid: slices, tiles, and more channels than a selecting block keeps.
    form.fewest_slices, form.tiles = 2, sorted({*form.tiles, form.n_axes // 2})
    form.whole_rows = min(form.whole_rows, form.channels - 1)
    found = BinnedGrid(form).sweep(job.patterns, Stop())
    # The tuples without position 0 have every cell defined.
    numbers = grid.offsets[[0, 1, 2], list(combinations(range(1, grid.width), 3))].sum(axis=1)
    if not np.array_equal(found[numbers], expected[numbers]):
        raise BackendError(
            f"GPU {card.number} ({card.name}) sweeps histograms otherwise than NumPy does, so its "
            'proofs would not hold. Pass backend="cpu".'
        )
    _checked[device].add(kind)


@cache
def _sample(kind: str) -> tuple[Bitsets, Sums | None, HistogramSweep, NDArray[Any]]:
    """Random rows, a few patterns of depth 5 on each kind of axis, and NumPy's answer."""
    rng, n_stored = np.random.default_rng(0), 1024
    leaf_kind = {name: number for number, name in LEAF_NAMES.items()}.get(kind)
    a, b, c, d, e = rng.integers(4, size=(5, n_stored))
    answers = [a < 1, a < 3, b == 0, b == 2, c < 2, d < 3, e < 2, e % 2 == 1, e % 3 > 0]
    columns = np.packbits([a < 4, *answers, a < 0], axis=1)
    segments = ([0, 10, 16], [0, 1], [1, 2]) if leaf_kind is None else ([0, 16], [0], [1])
    starts, classes, weights = (np.array(each, np.int32) for each in segments)
    n_rows, tests = 64 * int(np.diff(starts) @ weights), np.arange(len(answers))
    data = Bitsets(columns.view(np.uint64), starts, classes, weights, len(classes), n_rows, tests)
    sums = None
    if leaf_kind is not None:
        statistics = rng.integers(2**36, size=(n_stored, ROWS + 3)).astype(np.float64)
        statistics[:, ROWS] = 1
        statistics[:, ROWS + 1 :] -= 2**35 * (leaf_kind == LEAST_SUM)
        sums = Sums(data, statistics, ROWS + 1, Leaf(leaf_kind), 1.0)
    axes = (0, 1, 3, 5, 6, 7, 10), (True, True, False, True, True, False)
    atoms, min_leaf = ((),) * 5 + ((1, 2, 4, 7),), 1 if kind == "signed" else 20
    grid = Grid((), n_rows, tuple(range(1, 20, 2)), *axes, 5, min_leaf, True, atoms)
    patterns = np.array([[1, 2, 3, 4], [1, 1, 2, 2], [0, 1, 2, 3], [4, 5, 5, 5]], np.int32)
    job = HistogramSweep(grid, patterns, 0, len(grid.patterns), 0)
    return data, sums, job, NumpyHistograms(data, sums).sweep(job, Stop())
