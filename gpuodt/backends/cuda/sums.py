"""The `Backend` protocol for sums of row statistics, over one or several GPUs."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuda.backend import CudaBackend
from gpuodt.backends.cuda.counting import NO_ROOT, Counter
from gpuodt.backends.cuda.devices import Device
from gpuodt.backends.cuda.lane import Lane, blocks, ceil_div
from gpuodt.backends.cuda.plan import Plan, SumsPlanner, Tuning, pieces
from gpuodt.backends.cuda.resident import Resident
from gpuodt.backends.cuda.seam import Buffer
from gpuodt.backends.cuda.signatures import LEAF_NAMES, Leaf, Lower, Rows, Statistics, Table
from gpuodt.backends.protocol import Stop, Survey, Sweep
from gpuodt.data.bitsets import Bitsets
from gpuodt.objectives import leaves
from gpuodt.objectives.sums import BASE, Sums

# What one block of `sum.cu` takes.
_BLOCK_MASKS, _BLOCK_COLUMNS, _BLOCK_CHANNELS = 8, 128, 4
_BOARDS_BYTES = 4 * 8 * 8 * 34  # four warps, each with a `Board` of `sum_select.cu`


def _blocks_across(columns: int, channels: int, block_channels: int) -> int:
    """The blocks that one slice of a mask needs."""
    return ceil_div(columns, _BLOCK_COLUMNS) * ceil_div(channels, block_channels)


def _tile_bytes(block_channels: int) -> int:
    """The size of a `SumTile`."""
    return 256 * 8 * block_channels + 32 * (_BLOCK_COLUMNS + 4) + 32 * _BLOCK_MASKS


class SumsResident(Resident):
    """Bitsets and row statistics on a device."""

    planner: SumsPlanner
    count_type = np.int64

    def __init__(self, device: Device, data: Bitsets, sums: Sums, planner: SumsPlanner) -> None:
        if not isinstance(sums.leaf, leaves.Leaf) or len(data.segment_class) != 1:
            raise ValueError("The CUDA kernels sum over `pack_groups`' rows, for a `Leaf` alone.")
        self._statistics, self.kind = sums.statistics, LEAF_NAMES[sums.leaf.kind]
        self.leaf = Leaf(sums.leaf.unit, sums.first_input - planner.first_channel)
        super().__init__(device, data, planner)

    def add_up(
        self, lane: Lane, covers: Buffer, n_covers: int, columns: int, rows: Buffer
    ) -> Buffer:
        channels, chunks = self.statistics.size, ceil_div(self.data.words, 4)
        sums = lane.zeros(8 * n_covers * columns * channels)
        across = _blocks_across(columns, channels, _BLOCK_CHANNELS)
        slice_chunks = self.planner.slice_chunks(chunks, across * n_covers)
        grid = ceil_div(n_covers, _BLOCK_MASKS) * across * ceil_div(chunks, slice_chunks), 1, 1
        arguments = self.data, covers, n_covers, columns, self.statistics, slice_chunks, sums
        lane.launch("sum_covers", grid, *arguments, shared=_tile_bytes(_BLOCK_CHANNELS))
        return sums

    def _upload_channels(self, lane: Lane, data: Bitsets) -> None:
        width, first = self.planner.survey_channels, self.planner.first_channel
        values = lane.upload(self._statistics, np.int64)
        self.statistics = Statistics(values, width, 0, width)
        self.inputs = Statistics(values, width, first, width - first)
        self.base = Statistics(values, width, BASE, 1)


class Adder(Counter):
    """Launches the kernels for sums."""

    _resident: SumsResident
    _key_for_each = True

    def __init__(
        self, lane: Lane, resident: Resident, plan: Plan, job: Sweep, part: slice, stop: Stop
    ) -> None:
        super().__init__(lane, resident, plan, job, part, stop)
        self._members = lane.zeros(4 * 256 * plan.parents * plan.chunks)
        grid = blocks("list_rows", resident.data.words), plan.parents, 1
        lane.launch("list_rows", grid, *self._ranked, plan.chunks, self._members)
        self._flipped = lane.allocate(4 * plan.parents * plan.columns)
        grid = blocks("orient", 32 * plan.n), plan.parents, 1
        lane.launch("orient", grid, self._parents, self._flipped)

    def count(self, cells: Buffer, order: int, roots: range, rows: range) -> Table:
        return self._add_up(cells, self._resident.inputs, order, roots, rows)

    def select(self, rows: Rows, n_roots: int, own: Table, lower: Lower) -> None:
        kernel = f"select_{rows.order}_{self._resident.kind}"
        grid = blocks(kernel, 32 * (rows.last - rows.first)), n_roots, self._plan.parents
        arguments = self._parents.n_tests, rows, own, lower, self._resident.leaf, self.scores
        self._lane.launch(kernel, grid, *arguments, shared=_BOARDS_BYTES)

    def finish(self, singles: Table, top: Buffer) -> None:
        plan, job, resident, scores = self._plan, self._job, self._resident, self.scores
        rows, kernel = range(min(scores.n_a, plan.n)), f"finish_{resident.kind}"
        cells = self._lane.allocate(8 * plan.parents * len(rows) * plan.columns)
        bases = self._add_up(cells, resident.base, 1, NO_ROOT, rows)
        tables = self._parents.n_tests, self._flipped, singles, bases
        grid = blocks(kernel, scores.n_a * scores.n_b), plan.parents, 1
        self._lane.launch(kernel, grid, *tables, job.first, job.last, resident.leaf, scores, top)

    def _add_up(
        self, cells: Buffer, statistics: Statistics, order: int, roots: range, rows: range
    ) -> Table:
        plan, channels, slabs = self._plan, statistics.size, self._plan.parents * len(roots)
        table = Table(cells, rows.start, len(rows), plan.columns, channels)
        each = ceil_div(channels, ceil_div(channels, _BLOCK_CHANNELS))
        cost = 8 >> order  # in triples, since each further test halves the rows
        limit = min(len(rows), ceil_div(self.launch_rows, cost))
        across = _blocks_across(plan.columns, channels, each)
        slice_chunks, slices = self._slice(table, slabs, slabs * across * limit)
        for piece in pieces(rows, limit):
            self.pace(cost * len(roots) * len(piece))
            launched = Rows(order, roots.start, piece.start, piece.stop)
            arguments = self._parents, self._members, statistics, launched, slice_chunks, table
            grid = ceil_div(len(piece), _BLOCK_MASKS) * across * slices, len(roots), plan.parents
            self._lane.launch(f"sum_{each}", grid, *arguments, shared=_tile_bytes(each))
        return table


class CudaSums(CudaBackend):
    """Takes the three leaf functions of `Leaf`, and gives NumPy's answers bit for bit."""

    _counter = Adder

    def __init__(
        self,
        data: Bitsets,
        sums: Sums,
        min_leaf: int,
        devices: tuple[int, ...] | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        self._sums = sums
        super().__init__(data, min_leaf, devices, tuning)

    def _settle(self, device: Device, data: Bitsets, min_leaf: int, tuning: Tuning) -> Resident:
        device.check_leaves()
        planner = SumsPlanner(data, self._sums, min_leaf, device.card, tuning)
        return SumsResident(device, data, self._sums, planner)

    @staticmethod
    def describe(device: Device) -> str:
        return f"64-bit sums on {device.card.name}"

    def _survey(self, itemsets: NDArray[np.int32], columns: int) -> Survey:
        counts, distinct = super()._survey(itemsets, columns)
        return Survey(counts.astype(np.float64), distinct)
