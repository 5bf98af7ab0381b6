"""Sizes a sweep's batches and launches to a card's memory and speed. Nothing here touches a GPU."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuodt.backends.cuda.lane import MAX_GRID_YZ, ceil_div
from gpuodt.backends.cuda.seam import Card
from gpuodt.backends.protocol import Blocks, Sweep
from gpuodt.data.bitsets import Bitsets
from gpuodt.objectives.leaves import LEAST_SUM, SQUARED
from gpuodt.objectives.sums import ROWS, Sums

# Cautious costs on one multiprocessor, from instruction counts. They only size the work.
_CLOCK_HERTZ = 1.4e9
_COUNT_CLOCKS = {"mma": 1 / 16, "int8": 1 / 4, None: 0.6}  # per count and chunk of 256 rows
_SELECT_CLOCKS = {True: 0.5, False: 1.0}  # per count and channel: signed, by class
_READ_CLOCKS = 1.0  # per word of the data

# The same for sums.
_ADD_CLOCKS = 1 / 16  # per row of a mask, column and channel
_SUBTRACT_CLOCKS = 3.0  # per column and channel of a triple
_SQUARE_CLOCKS, _DIVIDE_CLOCKS, _POISSON_CLOCKS = 1.5, 6.0, 24.0  # for its 16 leaves
_FAST_FP64 = (60, 70, 80, 90, 100)
_SLOW_FP64_FACTOR = 24
_TRIPLE_SHARE = 1 / 8  # of a parent's rows, if each test passes half; none passes more

TREE_FIELDS = 12  # of an answer of `trees.cu`
_WARPS_TO_FILL = 64  # per multiprocessor: four rounds of the counting kernel


@dataclass(frozen=True)
class Tuning:
    """Where one way of working gives way to another. The answers are the same for any values."""

    launch_seconds: float = 0.025  # estimated, so that four times too slow is still 100 ms
    batch_bytes: int = 2 << 30
    popc_rows: int = 64  # covers this short leave three quarters of an MMA's depth empty
    fuse_chunks: int = 128  # past this, wider counting tiles gain more than the round trip costs
    slice_chunks: int = 16  # the shortest slice of a cover that is worth its atomics
    slice_words: int = 2048  # what one warp reads of a column in a survey


class Plan(NamedTuple):
    """One batch of parents. Table sizes are in rows per parent."""

    parents: int
    n: int  # the most positions that one of them has
    chunks: int  # no compacted cover is longer
    mma: str | None  # as `Device.mma`
    fused: bool
    pairs: int  # the ranks that the sweep needs
    band_rows: int  # less than `pairs` if they are tiled; the batch is then a single parent
    own_rows: int  # for the triples' own counts, unless they are fused
    row_seconds: float
    nbytes: int

    @property
    def columns(self) -> int:
        return 8 * ceil_div(self.n, 8)


def pairs_after(a: int, n: int) -> int:
    """The pairs a < b < i < n, which are the first so many by rank."""
    return math.comb(max(n - 1 - a, 0), 2)


def roots_of(job: Sweep, n: int) -> range:
    """The positions a > 0 that begin a triple of the sweep."""
    return range(max(job.first, 1), min(job.last, n - 2) if job.depth == 4 else 0)


def pieces(ranks: range, limit: int) -> Iterator[range]:
    return (ranks[at : at + limit] for at in range(0, len(ranks), limit))


def boxes(roots: range, band: range, n: int, limit: int) -> Iterator[tuple[range, range]]:
    """Cut the triples of these roots and pair ranks into boxes of at most `limit` rows."""
    while roots:
        ranks = range(band.start, min(band.stop, pairs_after(roots.start, n)))
        if not ranks:
            return
        count = max(1, limit // len(ranks))
        yield from ((roots[:count], piece) for piece in pieces(ranks, limit))
        roots = roots[count:]


class Planner:
    cell_bytes = 4
    _fewest_rows = 32  # of a launch
    _longest_slice = 8192  # chunks; a warp walks its slice alone, so this bounds a launch's time

    def __init__(
        self, data: Bitsets, min_leaf: int, card: Card, mma: str | None, tuning: Tuning
    ) -> None:
        self.signed = data.n_classes <= 2 and min_leaf == 1
        self.min_leaf = min_leaf if min_leaf > 1 else 0  # as the kernels take it
        self.channels = 1 if self.signed else data.n_classes
        # Four warps, each with a tile as `fused.cu` lays it out.
        self.fused_shared = 4 * self.channels * (16 if self.signed else 8) * 36 * 8
        self.survey_channels, self.data_bytes = data.n_classes, data.columns.nbytes
        self._card, self._mma, self.tuning = card, mma, tuning
        self._words, self._segments = data.n_words, len(data.segment_class)
        self._all_chunks = int(((np.diff(data.segment_start) + 3) // 4).sum())
        self.root_bytes = self._gather_bytes(data.n_tests + 1, self._all_chunks)

    @property
    def score_bytes(self) -> int:
        """Of a cell's score, and so of its errors."""
        return self.cell_bytes

    def row_seconds(self, n: int, n_rows: int) -> float:
        """The estimated time to count one row of a parent and select from it."""
        count = self._chunks(n_rows) * _COUNT_CLOCKS[self._mma_for(n_rows)]
        return self._seconds((n + 7) * (count + self.channels * _SELECT_CLOCKS[self.signed]))

    def read_seconds(self, n_columns: int) -> float:
        """The estimated time to pass over that many columns of the data."""
        return self._seconds(n_columns * (self._words + 32) * _READ_CLOCKS)

    def survey_seconds(self, n_columns: int, n_literals: int) -> float:
        return self.read_seconds(n_columns + n_literals)

    def launch_rows(self, parents: int, row_seconds: float) -> int:
        """The rows per parent that one launch may take."""
        return max(self._fewest_rows, int(self.tuning.launch_seconds / row_seconds / parents))

    def slice_chunks(self, chunks: int, warps: int) -> int:
        """How much of a cover a warp counts, so that a launch of few rows still fills the card."""
        slices = ceil_div(_WARPS_TO_FILL * self._card.multiprocessors, warps)
        wanted = max(ceil_div(chunks, slices), self.tuning.slice_chunks)
        return min(wanted, self._longest_slice, chunks)

    def batch(self, job: Sweep, parents: range, budget: int) -> Plan:
        """A batch from the front of `parents` within `budget` bytes, or else the smallest one."""
        n = int(job.n_tests[parents.start : parents.stop].max())
        n_rows = int(job.n_rows[parents.start : parents.stop].max())
        chunks, row_seconds = self._chunks(n_rows), self.row_seconds(n, n_rows)
        roots = roots_of(job, n)
        pairs = pairs_after(roots.start - 1, n) if roots or (job.depth > 2 and not job.first) else 0
        fused = self._fuses(chunks)
        own = pairs_after(roots.start, n) if roots and not fused else 0

        columns = 8 * ceil_div(n, 8)
        row_bytes = self.cell_bytes * self.channels * columns
        fixed = self._gather_bytes(n, chunks) + n * row_bytes + self._answer_bytes(job, n, columns)
        fixed += 4 * (job.tests.shape[1] + job.itemsets.shape[1]) + 52
        if isinstance(job, Blocks):  # its trees, and the best sides of each top test
            fixed += 8 * job.n_sizes * (TREE_FIELDS + 2 * job.shape[-1])
        whole = fixed + (pairs + own) * row_bytes
        if whole > budget and len(parents) > 1:
            return self.batch(job, parents[:1], budget)

        triples = math.comb(n - roots.start, 3) - math.comb(n - roots.stop, 3) if roots else 0
        seconds = (n + pairs + triples) * row_seconds + self.read_seconds(n)
        by_time = int(self.tuning.launch_seconds / seconds)
        count = max(1, min(len(parents), budget // whole, by_time, MAX_GRID_YZ))
        spare = (budget // count - fixed) // row_bytes
        band = pairs if whole <= budget else min(pairs, max(n, spare // 3))
        heads = band if band < pairs and roots else 0
        own = min(own * len(roots), max(n, spare - band - heads))
        own = min(own, self.launch_rows(count, row_seconds))
        nbytes = count * (fixed + (band + heads + own) * row_bytes)
        mma = self._mma_for(n_rows)
        return Plan(count, n, chunks, mma, fused, pairs, band, own, row_seconds, nbytes)

    def _fuses(self, chunks: int) -> bool:
        # Two blocks to a multiprocessor at the least, or too few warps would hide the loads.
        fits = self.fused_shared <= max(48 << 10, self._card.shared_bytes // 2)
        return fits and chunks <= self.tuning.fuse_chunks

    def _answer_bytes(self, job: Sweep, n: int, columns: int) -> int:
        """A parent's cells, and what `finish` needs besides the singles."""
        unsigned = n * (columns if job.depth == 4 else 8) * self.signed
        return self.score_bytes * math.prod(job.shape[1:]) + 4 * unsigned

    def _mma_for(self, n_rows: int) -> str | None:
        return self._mma if n_rows > self.tuning.popc_rows else None

    def _chunks(self, n_rows: int) -> int:
        # A cover has no more stored rows than rows, and each segment can end in a part chunk.
        return min(self._all_chunks, n_rows // 256 + min(self._segments, max(n_rows, 1)))

    def _gather_bytes(self, n: int, chunks: int) -> int:
        return 12 * self._words + 8 * self._segments + 256 * chunks * ceil_div(n, 8)

    def _seconds(self, clocks: float) -> float:
        return clocks / (_CLOCK_HERTZ * self._card.multiprocessors)


class SumsPlanner(Planner):
    cell_bytes = 8
    _fewest_rows = 8  # those of one block
    _longest_slice = 512

    def __init__(
        self, data: Bitsets, sums: Sums, min_leaf: int, card: Card, tuning: Tuning
    ) -> None:
        super().__init__(data, min_leaf, card, None, tuning)
        self.first_channel = ROWS if self.min_leaf else sums.first_input
        self.signed, self.channels = False, sums.channels - self.first_channel
        self.survey_channels = sums.channels
        self.data_bytes += sums.statistics.nbytes
        scoring = _POISSON_CLOCKS
        if sums.leaf.kind == LEAST_SUM:
            scoring = 0.0
        elif sums.leaf.kind == SQUARED:
            scoring = _DIVIDE_CLOCKS + _SQUARE_CLOCKS * self.channels
        scoring *= 1 if card.capability in _FAST_FP64 else _SLOW_FP64_FACTOR
        self._select_clocks = scoring + _SUBTRACT_CLOCKS * self.channels

    def row_seconds(self, n: int, n_rows: int) -> float:
        adding = 256 * self._chunks(n_rows) * _TRIPLE_SHARE * self.channels * _ADD_CLOCKS
        return self._seconds((n + 32) * (adding + self._select_clocks))

    def survey_seconds(self, n_columns: int, n_literals: int) -> float:
        adding = 64 * self._words * (n_columns + 32) * self.survey_channels * _ADD_CLOCKS
        return super().survey_seconds(n_columns, n_literals) + self._seconds(adding)

    def _fuses(self, chunks: int) -> bool:
        return False

    def _answer_bytes(self, job: Sweep, n: int, columns: int) -> int:
        # The cells, the bases, and for each position its flip and four scores.
        bases = n if job.depth == 4 else 1
        return 8 * math.prod(job.shape[1:]) + columns * (8 * bases + 36)

    def _gather_bytes(self, n: int, chunks: int) -> int:
        return super()._gather_bytes(n, chunks) + 4 * 256 * chunks
