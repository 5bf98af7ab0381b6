"""Sizes the tables and launches of a histogram sweep to a card. Nothing here touches a GPU.

`kernels/histograms.cuh` lays out the tables, and `histograms_count.cuh` says what a line is.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import ceil, comb, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuda.lane import ceil_div
from gpuodt.backends.cuda.plan import Planner, SumsPlanner
from gpuodt.backends.cuda.resident import Resident
from gpuodt.backends.cuda.seam import Card
from gpuodt.backends.cuda.shares import SharesResident
from gpuodt.backends.cuda.signatures import LEAF_NAMES
from gpuodt.backends.histograms import SLOTS, Grid, Rates
from gpuodt.data.bitsets import Bitsets
from gpuodt.objectives.sums import Sums

_QUEUES_BYTES = 8 * 64 * 4  # eight warps, each with QUEUE_ROWS
_SLICE_ROWS = 1 << 20  # one block may get them all, so this bounds its time
_WRITTEN_BYTES = 8 << 20  # by one block, so that a batch of few large tables has many blocks
_BLOCKS_TO_FILL = 8  # per multiprocessor, which counts in three at once
_LONGEST_BLOCK_SECONDS = 1.0  # a display's watchdog ends a launch after two
_NO_LEVEL = 0xFFFF  # as in `histograms.cu`

# As in `histograms_select.cuh`: of a thread block's sums, and of a row of them in shared memory.
_THREADS_BYTES, _PITCH_BYTES, _WINDOW_ROWS = 1024, 1184, 8

# Cautious times on one multiprocessor, from counts of instructions and bytes.
_LINE_SECONDS = 7e-7
_WORD_SECONDS = 7e-10  # for a line to find its rows among 64
_ROW_SECONDS = 3e-9  # to fetch a row that it has found
_ADD_SECONDS = 4.5e-11  # per byte added in shared memory
_TABLE_SECONDS = 1.1e-10  # per byte of a table, which is written once and read once
_STAGE_SECONDS = 3e-11  # per byte that a block loads and adds up
_FILL_SECONDS = 5e-7  # for it to wait on memory and two barriers, whenever it fills a window
_BIN_SECONDS = 2e-10  # per row and position
_HOST_SECONDS, _HOST_WORD_SECONDS = 1e-3, 1e-8  # to send a cover


class Blocks(NamedTuple):
    """Runs of a kernel's thread blocks. Both lists are running sums over the runs, from 0."""

    firsts: NDArray[np.int64]
    seconds: NDArray[np.float64]  # on a full card


class Batch(NamedTuple):
    """Tables that are on the device together, and their patterns. Both are lists of `Box`."""

    tables: NDArray[np.int64]
    patterns: NDArray[np.int64]
    counting: Blocks
    selecting: Blocks
    nbytes: int


class Batches(NamedTuple):
    each: list[Batch]
    slices: int  # of the rows, each with its own copy of every table
    table_bytes: int  # of the largest
    nbytes: int  # with the answers


class Form:
    """The types and sizes that a grid is counted in, on one device."""

    def __init__(self, resident: Resident, data: Bitsets, sums: Sums | None, grid: Grid) -> None:
        # A loss of class counts has its rows on the device by class, and statistics for each class.
        self.counted = sums.counted if sums and isinstance(resident, SharesResident) else None
        data, card = self.counted.data if self.counted else data, resident.device.card
        self.resident, self.data, self.sums, self.grid = resident, data, sums, grid
        planner = Planner(data, grid.min_leaf, card, None, resident.tuning)
        self.kind = "signed" if planner.signed else "classes"
        if sums:
            planner = SumsPlanner(data, sums, grid.min_leaf, card, resident.tuning)
            self.kind, self.first_channel = LEAF_NAMES[sums.leaf.kind], planner.first_channel
        self.channels, self.sum_bytes = planner.channels, 8 if sums else 4
        self.n_axes, self.quads = len(grid.is_nested), ceil_div(len(grid.is_nested), 4)
        self.answer_bytes = prod(grid.shape) * self.sum_bytes
        self._tests = np.diff(grid.starts)
        self.atoms = np.array([len(each) for each in grid.atoms or [()] * self.n_axes])
        self.firsts = _before(np.where(self.atoms, self.atoms, self._tests))
        is_real = np.arange(self.n_axes) > 0
        self._bins, self._cells = np.diff(self.firsts) + is_real, self.atoms + self._tests + is_real
        self.holds = np.array(
            [x for axis in range(self.n_axes) for x in grid.holds(axis)], np.uint64
        )
        # The atoms that a literal adds up, in the mean over all positions.
        terms = np.bitwise_count(self.holds) * (self.atoms > 0).repeat(self._tests)
        self._terms = float(terms.mean())
        self._place_bytes = grid.width * self.channels * self.sum_bytes
        self._rows, self._processors = min(grid.n_rows, data.n_stored), card.multiprocessors
        # A row adds to one channel of counts, and to every channel of sums.
        self._adds = self._rows * (self.channels if sums else 1)
        self._channel_rows = self._rows
        if self.kind == "classes":
            words = np.bincount(data.segment_class, np.diff(data.segment_start))
            self._channel_rows = min(self._rows, 64 * int(words.max()))
        self.fewest_slices = ceil_div(self._channel_rows, _SLICE_ROWS)
        # A thread selects about as fast as in a sweep of bitsets, and half as fast by class.
        self._thread_seconds = planner.row_seconds(grid.width, 0) * (1 + (self.kind == "classes"))
        self._threads = _THREADS_BYTES // self.sum_bytes
        most = (_PITCH_BYTES // self.sum_bytes - 1) // self._cells
        self._columns = np.minimum(self._threads // self._tests, most) & ~int(grid.depth == 5)
        spare = _block_bytes(card) // (4 * _PITCH_BYTES) - _WINDOW_ROWS
        self.whole_rows = 0 if self.kind == "signed" else min(self.channels, max(spare, 1))
        self.select_bytes = (_WINDOW_ROWS + self.whole_rows) * 4 * _PITCH_BYTES

        level_bytes = (int(self._cells.max()) | 1) * self.sum_bytes
        self._lines, self._largest = self._most_lines_and_places()
        room = min(_block_bytes(card) - _QUEUES_BYTES, _WRITTEN_BYTES // self._lines)
        self.tiles = [0]  # the axes that a block counts together
        for axis, end in enumerate(self.firsts[2:].tolist(), 1):
            if (end - self.firsts[self.tiles[-1]]) * level_bytes > room:
                self.tiles.append(axis)
        self.tiles.append(self.n_axes)
        self.count_bytes = _QUEUES_BYTES + int(np.diff(self.firsts[self.tiles]).max()) * level_bytes
        # Only an axis of very many atoms and tests can be too long for a block.
        self.fits = self.count_bytes <= card.shared_bytes and bool(self._columns.all())
        # A row of an axis's last bin has no level, and that must reach the axis's last cell.
        self.fits &= int((self.firsts[:-1] + self._cells - 1).max()) <= _NO_LEVEL

    @property
    def binned_bytes(self) -> int:
        masks = 8 * ceil_div(self._rows, 64) * (int(self.firsts[-1]) + self.n_axes)
        return masks + self._rows * (8 * self.quads + 12) + 12 * self.data.n_words

    @property
    def least_bytes(self) -> int:
        """That a sweep needs: the largest table, and the answers."""
        return int(_padded(self._largest)) * self._place_bytes + self.answer_bytes

    def rates(self) -> Rates | None:
        """None if one thread block would take too long."""
        grid, n_real = self.grid, max(self.n_axes - 1, 1)
        bins, cells = (float(each[1:].sum()) / n_real for each in (self._bins, self._cells))
        repeating = int(np.count_nonzero(self.atoms))
        n_axes = grid.depth - 1 if repeating else min(grid.depth - 1, n_real)
        # Sets of the other axes, with any axes that have atoms, as often as there is room.
        others, slots = self.n_axes - 1 - repeating, grid.depth - 1
        counts = (comb(others, slots - n) * comb(repeating + n, n) for n in range(grid.depth))
        n_tables = sum(counts) - 1
        start = _HOST_SECONDS + self.data.n_words * _HOST_WORD_SECONDS
        start += self._rows * grid.width * _BIN_SECONDS / self._processors
        size, walked = int(_padded(int(bins * cells ** (n_axes - 1)))), max(n_axes - 2, 0)
        slices = self._slices(n_tables * bins, size, self.resident.budget, size)
        if self._longest_block_seconds(slices) > _LONGEST_BLOCK_SECONDS:
            return None
        room = (self.resident.budget - self.answer_bytes) // (slices * self._place_bytes)
        n_batches = max(ceil_div(n_tables, max(room // size, 1)), 1)

        def launched(n_blocks: float) -> float:
            """The last wave of a batch takes as long as a full one."""
            return ceil(n_blocks / n_batches / self._processors) * self._processors * n_batches

        each_bin = self._blocks_a_bin(slices)
        each_table = self._count_seconds(bins * cells**walked, bins * bins**walked, size, slices)
        counting = launched(n_tables * bins * each_bin) * float(each_table) / (bins * each_bin)
        selecting = launched(self._all_blocks()) * self.block_seconds(slices)
        each_tuple = selecting / max(comb(grid.width, slots), 1)
        return Rates(start, counting / max(grid.n_passes, 1), each_tuple, 32 * self.data.n_words)

    def block_seconds(self, slices: int) -> float:
        """What a selecting block adds to a launch. A thread stages four sums from each slice."""
        # Unless it keeps all the channels of position 0, it loads them again for each split.
        again, rows = 0 < self.whole_rows < self.channels, self.grid.width * self.channels
        fills = rows / _WINDOW_ROWS
        if again:
            fills += self.grid.width * ceil_div(self.channels, self.whole_rows)
        staged = 4 * self._threads * self._place_bytes * (1 + again) * (slices + self._terms)
        staging = staged * _STAGE_SECONDS + fills * _FILL_SECONDS
        return self._threads * self._thread_seconds + staging / self._processors

    def launches(self, work: Blocks) -> Iterator[tuple[range, float]]:
        """The blocks and seconds of each. All but the last are whole waves of the card."""
        first, begun, end = 0, 0.0, int(work.firsts[-1])
        while first < end:
            due = begun + self.resident.tuning.launch_seconds
            timely = np.interp(due, work.seconds, work.firsts) - first
            last = min(first + max(ceil(timely / self._processors), 1) * self._processors, end)
            done = float(np.interp(last, work.firsts, work.seconds))
            yield range(first, last), done - begun
            first, begun = last, done

    def batches(self, patterns: NDArray[np.int32], budget: int) -> Batches:
        """Patterns of the same axes share a table. A batch has one table at the least."""
        if not len(patterns):
            return Batches([], 1, 0, self.answer_bytes)
        repeats = (np.diff(patterns, axis=1, prepend=-1) == 0) & (self.atoms[patterns] == 0)
        keys = np.sort(np.where(repeats, 0, patterns).astype(np.uint16), axis=1).view(np.uint64)
        keys, table_of = np.unique(keys.ravel(), return_inverse=True)
        order, axes = table_of.argsort(), keys.view(np.uint16).reshape(-1, SLOTS)
        patterns, table_of = patterns[order], table_of[order]
        bins = self._bins[axes[:, 3]]
        lines = bins * self._cells[axes[:, :2]].prod(axis=1)
        counted = bins * self._bins[axes[:, :2]].prod(axis=1)
        sizes, blocks = _padded(lines * self._cells[axes[:, 2]]), self._blocks(patterns)
        slices = self._slices(bins.sum(), sizes.mean(), budget, int(sizes.max()))
        places = _before(sizes)
        seconds = _before(self._count_seconds(lines, counted, sizes, slices))

        each, first, place_bytes = [], 0, slices * self._place_bytes
        room = (budget - self.answer_bytes) // place_bytes
        while first < len(axes):
            last = max(places.searchsorted(places[first] + room, "right") - 1, first + 1)
            own, its = slice(first, last), slice(*table_of.searchsorted([first, last]))
            tables = np.column_stack([places[own] - places[first], sizes[own]])
            counting = _before(bins[own] * self._blocks_a_bin(slices))
            selecting = _before(blocks[its])
            batch = Batch(
                np.column_stack([axes[own], counting[:-1], tables]),
                np.column_stack([patterns[its], selecting[:-1], tables[table_of[its] - first]]),
                Blocks(counting, seconds[first : last + 1] - seconds[first]),
                Blocks(selecting, selecting * self.block_seconds(slices)),
                int(places[last] - places[first]) * place_bytes,
            )
            each.append(batch)
            first = last
        table_bytes = max(batch.nbytes for batch in each)
        return Batches(each, slices, table_bytes, table_bytes + self.answer_bytes)

    def _blocks(self, patterns: NDArray[np.int32]) -> NDArray[np.int64]:
        """That select among each pattern's tuples, as `Tuple` deals out their columns."""
        z, a, b, i = patterns.T
        columns = self._tests[z] * self._tests[a] * (self._tests[b] + (b > 0))
        return np.asarray(-(-(columns << (self.grid.depth == 5)) // self._columns[i]))

    def _all_blocks(self) -> int:
        """Those of all patterns, if each axis had the mean length. Listing them takes too long."""
        n_real = max(self.n_axes - 1, 1)
        tests, share = (self.grid.width - 1) / n_real, float((1 / self._columns[1:]).sum()) / n_real
        columns = [1, tests + 1, tests * (tests + 1), tests**2 * (tests + 1)][: self.grid.depth - 1]
        share *= 1 + (self.grid.depth == 5)
        return sum(comb(n_real + n, n + 1) * ceil(each * share) for n, each in enumerate(columns))

    def _blocks_a_bin(self, slices: int) -> int:
        """That count a bin of a table's last axis."""
        return (len(self.tiles) - 1) * self.channels * slices

    def _longest_block_seconds(self, slices: int) -> float:
        """Of one that selects, or one that counts a whole slice of the rows in its bin."""
        adding = int(np.diff(self.tiles).max()) * self.sum_bytes * _ADD_SECONDS
        each_row = self._lines / 64 * _WORD_SECONDS + _ROW_SECONDS + adding
        each_line = _LINE_SECONDS + self.count_bytes * _TABLE_SECONDS
        counting = self._channel_rows / slices * each_row + self._lines * each_line
        return max(counting, self.block_seconds(slices) * self._processors)

    def _most_lines_and_places(self) -> tuple[int, int]:
        """That a counting block walks, and that a table has."""
        longest: list[int] = []
        lines, places, n_before = 1, 1, self.grid.depth - 2
        for bins, cells, atoms in np.column_stack([self._bins, self._cells, self.atoms]).tolist():
            before = sorted(longest + [cells] * n_before * bool(atoms), reverse=True)[:n_before]
            lines, places = max(lines, prod(before[:-1])), max(places, bins * prod(before))
            longest = before if atoms else sorted([*before, cells], reverse=True)[:n_before]
        return lines, places

    def _slices(self, n_bins: float, mean_size: float, budget: int, largest: int) -> int:
        """Enough to fill the card, if each counts more than it writes, and to end a launch soon."""
        to_fill = ceil(_BLOCKS_TO_FILL * self._processors / max(n_bins * self._blocks_a_bin(1), 1))
        worth = int(self._adds * self.n_axes * self.sum_bytes / (4 * mean_size * self._place_bytes))
        wanted = max(min(to_fill, worth), self.fewest_slices)
        room = (budget - self.answer_bytes) // (largest * self._place_bytes)
        return max(min(wanted, room), 1)

    def _count_seconds(self, lines: Any, counted: Any, sizes: Any, slices: int) -> Any:
        """For a table of so many lines, lines that may have rows, and places."""
        finding = lines * self.channels * slices * _LINE_SECONDS
        each_tile = finding + self._adds * (counted / 64 * _WORD_SECONDS + _ROW_SECONDS)
        adding = self._adds * self.n_axes * self.sum_bytes * _ADD_SECONDS
        # Each of the first two axes may add up atoms from what the block has written.
        loads = (1 + self._terms) ** max(self.grid.depth - 3, 0) - 1
        moving = sizes * slices * self._place_bytes * (_TABLE_SECONDS + loads * _STAGE_SECONDS)
        return ((len(self.tiles) - 1) * each_tile + adding + moving) / self._processors


def _block_bytes(card: Card) -> int:
    """Three blocks should share a multiprocessor. Every card has 48 KiB, which hold 63 cuts."""
    return max(card.shared_bytes // 3 - 1024, 48 << 10)


def _padded(cells: Any) -> Any:
    """To whole sectors of device memory."""
    return (cells + 7) // 8 * 8


def _before(values: NDArray[Any]) -> NDArray[Any]:
    return np.append(0, values.cumsum())
