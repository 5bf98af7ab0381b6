"""Buffers and threads around the Numba kernels."""

from __future__ import annotations

import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.blocks import best_trees
from gpuodt.backends.cpu import covers
from gpuodt.backends.cpu.counting import PER_BYTE, TILE_ROWS
from gpuodt.backends.cpu.lattice.backend import effort, fill
from gpuodt.backends.cpu.sums.counting import TILE_ROWS as SUMS_TILE_ROWS
from gpuodt.backends.cpu.sums.selection import Scoring
from gpuodt.backends.cpu.sums.survey import LANES, survey
from gpuodt.backends.cpu.sweep import (
    PREPARE,
    SELECT,
    STORE,
    Orders,
    Private,
    Shared,
    Statistics,
    sweep,
)
from gpuodt.backends.cpu.target import FLAVOUR
from gpuodt.backends.cpu.threads import Chores
from gpuodt.backends.lattice import Effort, Fill, Lattice
from gpuodt.backends.protocol import (
    ILLEGAL,
    ILLEGAL_TICKS,
    Blocks,
    Stop,
    Subtrees,
    Survey,
    Sweep,
    Trees,
)
from gpuodt.data.bitsets import Bitsets
from gpuodt.data.threads import thread_count
from gpuodt.objectives.leaves import LEAST_SUM, POISSON, SQUARED, Leaf
from gpuodt.objectives.sums import ROWS, Sums

_NO_STUMPS = np.empty(0, np.int32)
_STORE_BYTES = 1 << 28  # for the matrices of one parent
_KEPT_BYTES = 1 << 24  # a thread keeps a buffer up to this size for its next sweep
_SHARE_SECONDS = 0.01  # less work than this is not worth another thread
# To score one test in the eight covers of a triple, besides the time for each channel.
_SCORING_SECONDS = {LEAST_SUM: 0.0, SQUARED: 4e-9, POISSON: 2.5e-8}


class CpuBackend:
    """A `BitsetBackend` of serial kernels that release the GIL."""

    name = "cpu"
    kernels = FLAVOUR.name
    batch_seconds = 0.01
    _own_matrices = 2  # in `Shared.matrices`, before the stored ones
    _scratch_matrices = 2  # in `Private.matrices`
    _score_type: type = np.int32
    _illegal: np.integer[Any] = np.int32(ILLEGAL)

    def __init__(self, data: Bitsets, min_leaf: int, n_jobs: int | None = None) -> None:
        self.streams = thread_count(n_jobs)
        self._bitsets, self._data, self._min_leaf = data, covers.Data.of(data), min_leaf
        self._by_class = True if data.n_classes > 2 or min_leaf > 1 else None
        self._channels = data.n_classes if self._by_class else 1
        self._buffers = threading.local()
        self._lock = threading.Lock()
        self._parents: OrderedDict[bytes, tuple[Shared, Chores, Chores]] = OrderedDict()
        self._pool: ThreadPoolExecutor | None = None

    def totals(self, itemsets: NDArray[np.int32]) -> NDArray[Any]:
        return self._survey(itemsets, 1, 0).counts[:, 0]

    def survey(self, itemsets: NDArray[np.int32]) -> Survey:
        return self._survey(itemsets, self._bitsets.n_tests + 2, self._bitsets.n_tests + 1)

    def sweep(self, job: Sweep, stop: Stop) -> Subtrees:
        width = job.tests.shape[1]
        room = max(1, _STORE_BYTES // (self._matrix_size(job) * self._count_type(job)().itemsize))
        is_part = job.first > 0 or job.last < width
        out = self._blank(job)
        if job.depth == 3 and len(job.tests) == 1 and (shares := self._shares(job, 1)) > 1:
            self._sweep_on_threads(job, shares, out, stop)
        elif job.depth == 4 and len(job.tests) == 1 and is_part and width <= room:
            self._sweep_part(job, out, stop)
        else:
            shared = self._shared(job, min(room, job.last - job.first), reuse=True)
            for first in range(job.first, job.last, room):
                last = min(first + room, job.last)
                steps = PREPARE | STORE | SELECT
                self._run(job, shared, out, stop, steps, (first, last), (max(first, 1), last))
        stop.check()
        return out

    def solve(self, job: Blocks, stop: Stop) -> Trees:
        return best_trees(job, self.sweep(job, stop))

    def sweep_margins(
        self, job: Sweep, margins: NDArray[np.int32], stumps: NDArray[np.int32], stop: Stop
    ) -> None:
        """For the last part of one parent, write `Board.margins` and `Board.stumps`."""
        roots, steps = (job.first, job.last), PREPARE | STORE | SELECT
        shared, kept = (
            self._shared(job, job.last - job.first, reuse=True),
            (margins.ravel(), stumps),
        )
        self._run(job, shared, self._blank(job), stop, steps, roots, roots, kept=kept)
        stop.check()

    def matrix_bytes(self, n_tests: int) -> int:
        """At most, for one thread's `sweep_margins`."""
        return 4 * self._channels * (n_tests + 32) * (n_tests + 2) ** 2

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        stored = n_rows * self._bitsets.n_stored / self._bitsets.n_rows
        selecting = (4e-8 + n_tests * 5e-10) * (2 * self._channels if self._by_class else 1)
        return selecting + (n_tests + 16) * stored * 3e-13

    def fill(self, job: Fill, stop: Stop) -> NDArray[Any]:
        return fill(job, stop)

    def fill_effort(self, lattice: Lattice) -> Effort | None:
        return effort(lattice)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown()
        self._pool, self._buffers = None, threading.local()
        self._parents.clear()

    def _survey(self, itemsets: NDArray[np.int32], counted: int, marked: int) -> Survey:
        counts = np.zeros((len(itemsets), counted, self._bitsets.n_classes), np.int32)
        distinct = np.zeros((len(itemsets), marked), np.uint8)
        scratch = np.empty(covers.cover_size(self._data) + counted, np.int64)
        covers.survey(self._data, np.ascontiguousarray(itemsets), scratch, counts, distinct)
        return Survey(counts, distinct.view(np.bool_))

    def _sweep_part(self, job: Sweep, out: Subtrees, stop: Stop) -> None:
        """The parts of one parent share its matrices. The first threads to come count them."""
        everything = (1, job.tests.shape[1])
        shares = self._shares(job, 4 * self.streams)
        key = job.itemsets.tobytes() + job.tests.tobytes()
        with self._lock:
            if key not in self._parents:
                shared = self._shared(job, everything[1], reuse=False)
                self._parents[key] = shared, Chores(1), Chores(shares)
                while len(self._parents) > 2:
                    self._parents.popitem(last=False)
            shared, preparing, storing = self._parents[key]

        def run(steps: int, share: int = 0, shares: int = 1) -> None:
            roots = (job.first, job.last) if steps == SELECT else (0, 0)
            self._run(job, shared, out, stop, steps, roots, everything, (share, shares))
            stop.check()

        try:
            preparing.help(lambda _: run(PREPARE))
            storing.help(lambda share: run(STORE, share, shares))
        except BaseException:
            self._parents.pop(key, None)
            raise
        run(SELECT)

    def _sweep_on_threads(self, job: Sweep, shares: int, out: Subtrees, stop: Stop) -> None:
        """A depth-3 sweep has no parts, so it is cut here, by its second position."""
        shared = self._shared(job, 0, reuse=False)
        self._run(job, shared, out, stop, PREPARE, (0, 0), (1, 1))
        with self._lock:
            pool = self._pool = self._pool or ThreadPoolExecutor(self.streams, "gpuodt-cpu")

        def run(share: int) -> Subtrees:
            part = self._blank(job)
            self._run(job, shared, part, stop, SELECT, (0, 1), (1, 1), (share, shares))
            return part

        for part in pool.map(run, range(shares)):
            np.minimum(out.errors, part.errors, out=out.errors)
            np.maximum(out.top, part.top, out=out.top)

    def _shares(self, job: Sweep, per_thread: int) -> int:
        """Into how many chores to cut the work on a parent's single tests."""
        width = int(job.n_tests[0])
        seconds = comb(width, 2) * self.triple_seconds(width, 3 * int(job.n_rows[0]))
        most = 1 if self.streams == 1 else self.streams * per_thread
        return max(1, min(most, width // 4, int(seconds / _SHARE_SECONDS)))

    def _run(
        self,
        job: Sweep,
        shared: Shared,
        out: Subtrees,
        stop: Stop,
        steps: int,
        roots: tuple[int, int],
        stored: tuple[int, int],
        share: tuple[int, int] = (0, 1),
        kept: tuple[NDArray[Any], NDArray[np.int32]] | None = None,
    ) -> None:
        orders = Orders(steps, self._min_leaf, job.depth, *roots, *stored, *share)
        width, stride, counts = job.tests.shape[1], _stride(job), self._count_type(job)
        _, sizes, _, _, n_a, _ = job.shape
        private = Private(
            self._buffer("members", TILE_ROWS + 16, np.int32),
            self._buffer("tile", (TILE_ROWS // PER_BYTE + 1) * stride, np.uint8),
            self._buffer("scratch", self._scratch_matrices * self._matrix_size(job), counts),
            self._buffer("cells", self._channels * (4 * stride + 8 * 32), counts),
            *kept
            or (self._buffer("margins", n_a * width * sizes * 4, self._score_type), _NO_STUMPS),
        )
        parents = (job.itemsets, job.tests, job.n_tests)
        kind = self._kind(stride)
        sweep(self._data, parents, orders, shared, private, tuple(out), stop.flag, *kind)

    def _kind(self, stride: int) -> tuple[bool | None, bool | None, Statistics | None]:
        """The last three arguments of `sweep`."""
        return True, self._by_class, None

    def _blank(self, job: Sweep) -> Subtrees:
        return Subtrees(np.full(job.shape, self._illegal), np.zeros(job.shape[:2], np.int32))

    def _count_type(self, job: Sweep) -> Any:
        return np.int16 if job.n_rows.max() < 2**15 else np.int32

    def _matrix_size(self, job: Sweep) -> int:
        return self._channels * job.tests.shape[1] * _stride(job)

    def _shared(self, job: Sweep, n_stored: int, reuse: bool) -> Shared:
        words = min(self._bitsets.n_words, int(job.n_rows.max()))
        counts = self._count_type(job)
        sizes = {
            "cover": (covers.cover_size(self._data), np.int64),
            "rows": ((1 + 64 * words) * _stride(job) // 32, np.int32),
            "matrices": ((self._own_matrices + n_stored) * self._matrix_size(job), counts),
        }
        return Shared(*(self._buffer(n, *v) if reuse else aligned(*v) for n, v in sizes.items()))

    def _buffer(self, name: str, size: int, dtype: Any) -> NDArray[Any]:
        buffer = getattr(self._buffers, name, None)
        if buffer is None or len(buffer) < size or buffer.dtype != dtype:
            buffer = aligned(size, dtype)
            if buffer.nbytes <= _KEPT_BYTES:
                setattr(self._buffers, name, buffer)
        return buffer


class CpuSums(CpuBackend):
    """The same for `Sums`, with one of the kernels' own leaf functions."""

    kernels = f"sums of {FLAVOUR.vector_bytes // 8} doubles at a time"
    _own_matrices, _scratch_matrices = 5, 3
    _score_type, _illegal = np.float64, np.int64(ILLEGAL_TICKS)

    def __init__(self, data: Bitsets, sums: Sums, min_leaf: int, n_jobs: int | None = None) -> None:
        super().__init__(data, min_leaf, n_jobs)
        assert isinstance(sums.leaf, Leaf)
        self._first = ROWS if min_leaf > 1 else sums.first_input
        self._channels = sums.channels - self._first
        self._scoring = Scoring(sums.leaf.kind, sums.leaf.unit, sums.first_input - self._first)
        spare = np.zeros((-(-LANES // sums.channels), sums.channels))
        self._values = np.vstack([sums.statistics, spare])

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        stored = n_rows * self._bitsets.n_stored / self._bitsets.n_rows
        each = _SCORING_SECONDS[self._scoring.kind] + self._channels * (2e-9 + stored * 1e-12)
        return 4e-8 + (n_tests + 8) * each

    def _survey(self, itemsets: NDArray[np.int32], counted: int, marked: int) -> Survey:
        channels = self._values.shape[1]
        sums = np.empty((len(itemsets), counted, -(-channels // LANES) * LANES))
        scratch = np.empty(covers.cover_size(self._data), np.int64)
        survey(self._data, self._values, np.ascontiguousarray(itemsets), scratch, sums)
        return Survey(sums[..., :channels], super()._survey(itemsets, marked, marked).distinct)

    def _kind(self, stride: int) -> tuple[None, None, Statistics]:
        masks = self._buffer("masks", stride + SUMS_TILE_ROWS, np.int64)
        tile = self._buffer("spread", SUMS_TILE_ROWS * 32, np.float64)
        return None, None, Statistics(self._values, self._first, self._scoring, masks, tile)

    def _count_type(self, job: Sweep) -> Any:
        return np.float64


def aligned(size: int, dtype: Any) -> NDArray[Any]:
    """An array that starts on a cache line. A vector load that straddles two is slow."""
    spare = np.empty(size + 64, dtype)
    skip = -spare.__array_interface__["data"][0] % 64 // spare.itemsize
    return spare[skip : skip + size]


def _stride(job: Sweep) -> int:
    return int(job.tests.shape[1] + 31) & -32
