"""Buffers and threads around the histogram kernel."""

from __future__ import annotations

import threading
from collections import OrderedDict
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cpu.backend import aligned
from gpuodt.backends.cpu.histograms.axes import describe
from gpuodt.backends.cpu.histograms.counting import FETCHED_ROWS, KEY_ROWS
from gpuodt.backends.cpu.histograms.lines import AGAINST, AHEAD
from gpuodt.backends.cpu.histograms.rows import Rows, bin_rows
from gpuodt.backends.cpu.histograms.strands import Packing, pack
from gpuodt.backends.cpu.histograms.sweep import Layout, Room, sweep
from gpuodt.backends.cpu.sums.selection import Scoring
from gpuodt.backends.cpu.target import FLAVOUR
from gpuodt.backends.cpu.threads import Chores
from gpuodt.backends.histograms import Grid, HistogramSweep, Rates
from gpuodt.backends.protocol import ILLEGAL, ILLEGAL_TICKS, Cancelled, Stop
from gpuodt.data.bitsets import Bitsets, unpack
from gpuodt.objectives.leaves import LEAST_SUM, POISSON, SQUARED, Leaf
from gpuodt.objectives.sums import ROWS, Sums

_CHORE_WORDS = 1 << 11
_OPEN_BYTES = 640 << 10  # of the cells that rows are added to in any order, for the second cache
_KEPT_GRIDS = 2  # the last parts of one block run beside the first of the next
# To score one vector of tests in the eight covers of a tuple, besides the time for each channel.
_SCORING_SECONDS = {LEAST_SUM: 0.0, SQUARED: 3e-8, POISSON: 2e-7}


class CpuHistograms:
    """Implements `HistogramSweeper`, for counted errors if there are no `sums`."""

    batch_seconds = 0.01

    def __init__(self, data: Bitsets, sums: Sums | None, streams: int) -> None:
        self._data, self._sums, self.streams = data, sums, streams
        self._binned: OrderedDict[Grid, _Binned] = OrderedDict()
        self._lock = threading.Lock()

    def rates(self, grid: Grid) -> Rates:
        form = _Form(self._data, self._sums, grid)
        stored = min(grid.n_rows, self._data.n_stored)
        added = form.n_axes * form.n_doubles / 2 or form.stride / FLAVOUR.vector_bytes
        vectors = form.stride * form.sum_type.itemsize / FLAVOUR.vector_bytes
        scoring = _SCORING_SECONDS[form.scoring.kind] if form.scoring else 0.0
        each_vector = scoring + 1.7e-8 * form.channels * (1 if form.is_signed else 1.7)
        # A test takes the tables of its atoms, and so does a derived cell.
        each_vector *= 1 + (len(form.axes.visits) / (grid.width - 1) - 1) / 2 + bool(grid.atoms) / 2
        room = sum(size * np.dtype(kind).itemsize for size, kind in form.room(stored))
        return Rates(
            1e-3 + stored * (2e-8 + 2e-10 * grid.width),
            1e-5 + stored * (5e-9 + 1.2e-9 * added),
            (6e-8 + vectors * each_vector) * (2.5 if grid.depth == 5 else 1),
            stored * (form.record_bytes + form.n_axes + 1) + room,
        )

    def sweep(self, job: HistogramSweep, stop: Stop, /) -> NDArray[Any]:
        grid, binned = job.grid, self._bin(job.grid, stop)
        form, room = binned.form, binned.take_room()
        best = np.full(grid.shape, -np.inf if form.scoring else np.int32(-ILLEGAL))
        kind = (None, form.scoring) if form.scoring else (True, None)
        sweep(binned.layout, binned.rows, job.patterns, room, best, stop.flag, *kind)
        stop.check()  # a room that was stopped may hold a part of a line
        binned.rooms.append(room)
        if job.last == len(grid.patterns):
            self._binned.pop(grid, None)
        if form.scoring:
            return np.minimum(-best, ILLEGAL_TICKS).astype(np.int64)
        np.negative(best, out=best)
        best[best >= ILLEGAL // 2] = ILLEGAL
        return best

    def close(self) -> None:
        self._binned.clear()

    def _bin(self, grid: Grid, stop: Stop) -> _Binned:
        while True:
            with self._lock:
                if grid not in self._binned:
                    while len(self._binned) >= _KEPT_GRIDS:
                        self._binned.popitem(last=False)
                    self._binned[grid] = _Binned(self._data, self._sums, grid)
                binned = self._binned[grid]
            try:
                binned.fill(stop)
                return binned
            except BaseException as error:
                self._binned.pop(grid, None)
                # On a worker, the stop may have been that of another task that was helping.
                if not isinstance(error, Cancelled) or stop.flag[0]:
                    raise


class _Form:
    """The types and sizes that a grid is counted in."""

    sum_type: np.dtype[Any]

    def __init__(self, data: Bitsets, sums: Sums | None, grid: Grid) -> None:
        self.scoring, self.n_values, self.n_groups = None, 1, 1
        self.is_signed = not sums and data.n_classes <= 2 and grid.min_leaf == 1
        if sums:
            assert isinstance(sums.leaf, Leaf)
            first = ROWS if grid.min_leaf > 1 else sums.first_input
            self.scoring = Scoring(sums.leaf.kind, sums.leaf.unit, sums.first_input - first)
            self.n_values, self.sum_type = sums.channels - first, np.dtype(np.float64)
        else:
            self.n_groups = 1 if self.is_signed else data.n_classes
            self.sum_type = np.dtype(np.int16 if grid.n_rows < 2**15 else np.int32)
        self.channels, self.n_axes = self.n_values * self.n_groups, len(grid.is_nested)
        self.n_doubles = self.n_values + self.n_values % 2 if sums else 0  # of a row
        lanes = FLAVOUR.vector_bytes // self.sum_type.itemsize
        self.packing = Packing(0, [], []) if sums else pack(grid)
        self.stride = -(-(self.packing.n_lanes or grid.width) // lanes) * lanes
        self.cell_bytes = -(-self.stride // 64) * 64
        self.axes = describe(grid)
        self._n_places = int(self.axes.first_bins[-1])
        # The axes with the most cells: a table has at most d - 2 of them, and a pass one more.
        self._bins = sorted(self.axes.n_cells[1:].tolist(), reverse=True)
        self.n_cells = prod(self._bins[: max(grid.depth - 2, 1)])
        cell_bytes = 8 * self.n_doubles * self._n_places or self.cell_bytes * self.n_groups
        most = min(_OPEN_BYTES // cell_bytes, prod(self._bins[: grid.depth - 1]))
        self.n_open = max(most, self._bins[0])
        self.record_bytes = self.packing.n_bytes
        if sums:
            self.record_bytes = 8 * self.n_doubles + -(-(self.n_axes - 1) // 16) * 16

    def room(self, n_rows: int) -> list[tuple[int, Any]]:
        """The size and the type of each part of a `Room`."""
        size, sums, line = self.channels * self.stride, self.sum_type, self._bins[0]
        counted = 0 if self.scoring else self.n_open * self.n_groups
        return [
            (KEY_ROWS, np.int32),
            (KEY_ROWS + AHEAD, np.int32),
            (FETCHED_ROWS * self.record_bytes, np.uint8),
            (self.n_cells + 2, np.int32),
            (n_rows + AHEAD, np.int64),
            ((2 + line + min(self.n_cells, prod(self._bins[:2]))) * size, sums),
            (counted * self.cell_bytes, np.int8),
            (counted, np.int32),
            (
                counted * self.stride
                + self.n_open * self.n_doubles * self._n_places
                + 2 * self.stride,
                sums,
            ),
            (counted, np.int32),
            ((2 * self.n_cells + 21) * size, sums),
            (8 * size + 8 * self.channels * FLAVOUR.vector_bytes, sums),
            (32, np.int64),
            (32, np.float64 if self.scoring else np.int32),
            (19, np.int32),
        ]


class _Binned:
    """A grid's `Rows`, which the first threads to come fill in, and the rooms that are free."""

    def __init__(self, data: Bitsets, sums: Sums | None, grid: Grid) -> None:
        self._data, self._sums, self.form = data, sums, (form := _Form(data, sums, grid))
        # Bits beside strands are read again, from a whole word on. Literal 0 holds for no row.
        again = [grid.literals[at] for at in form.packing.bits] if form.packing.strands else []
        self._literals = np.array([*grid.literals, *[0] * (-grid.width % 64), *again])
        self._cover = data.cover(grid.itemset)
        self._words = np.flatnonzero(self._cover)
        sizes = np.bitwise_count(self._cover[self._words])
        self._first_rows = np.append(0, sizes.cumsum(dtype=int))
        n_rows = int(self._first_rows[-1])
        self.rows = Rows(
            aligned(n_rows * form.record_bytes, np.uint8).reshape(n_rows, -1),
            np.zeros((form.n_axes + 1, n_rows + FLAVOUR.vector_bytes), np.uint8),
        )
        self.layout = Layout(
            form.axes,
            grid.offsets,
            grid.depth,
            grid.min_leaf,
            form.n_cells,
            form.n_groups,
            form.n_values,
            form.is_signed,
            form.stride,
            form.n_open,
            len(form.packing.strands),
            form.packing.height,
            len(form.packing.strands) + 8 * form.packing.n_words,
            form.cell_bytes,
        )
        self.rooms: list[Room] = []
        self._chores = Chores(-(-len(self._words) // _CHORE_WORDS))

    def fill(self, stop: Stop) -> None:
        self._chores.help(lambda chore: self._fill(chore * _CHORE_WORDS, stop))

    def take_room(self) -> Room:
        try:
            return self.rooms.pop()
        except IndexError:
            room = Room(*(aligned(*part) for part in self.form.room(len(self.rows.records))))
        zeros = room.sums[2 * self.form.n_cells * self.form.channels * self.form.stride :]
        open_cells = room.narrow, room.weights, room.wide, room.has_wide
        for part in (zeros, room.order[-AHEAD:], room.numbers, *open_cells):
            part[:] = 0
        return room

    def _fill(self, first: int, stop: Stop) -> None:
        stop.check()
        data, form, (records, bins) = self._data, self.form, self.rows
        words = self._words[first : first + _CHORE_WORDS]
        own = slice(*self._first_rows[[first, first + len(words)]].tolist())
        bits = np.empty((own.stop - own.start, -(-len(self._literals) // 64)), np.int64)
        source = data.columns.view(np.int64), self._cover.view(np.int64), words
        tests = self._literals, form.axes
        bin_rows(*source, own.start, *tests, bits, bins, np.empty(64, np.int64))
        if self._sums:
            values = records[own].view(np.float64)[:, : form.n_doubles]
            records[own, 8 * form.n_doubles :][:, : form.n_axes - 1] = bins[1:-1, own].T
            marks = np.flatnonzero(unpack(self._cover[words]))
            stored = 64 * words[marks >> 6] + (marks & 63)
            values[:, -1] = 0
            values[:, : form.n_values] = self._sums.statistics[stored, -form.n_values :]
            return
        segments = data.segment_start.searchsorted(words, side="right") - 1
        classes, weights = data.segment_class[segments], data.segment_weight[segments]
        sizes = np.bitwise_count(self._cover[words])
        marks = np.bitwise_count(weights - 1) + AGAINST * (form.is_signed & (classes == 0))
        bins[[0, -1], own] = np.array([marks, classes], np.uint8).repeat(sizes, axis=1)
        for at, (size, axis, end) in enumerate(strands := form.packing.strands):
            records[own, at] = end - bins[axis, own].clip(end - size, end)
        packed = bits[:, bits.shape[1] - form.packing.n_words :]
        records[own, len(strands) : self.layout.n_packed] = packed.view(np.uint8)
