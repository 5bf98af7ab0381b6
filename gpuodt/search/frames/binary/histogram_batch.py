"""Blocks as histogram sweeps for the kernels. The *roots* of such a batch are its patterns."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gpuodt.backends.histograms import SLOTS, HistogramSweep
from gpuodt.backends.protocol import Stop
from gpuodt.search import plan
from gpuodt.search.batch import Answer, Batch, BlockRequest, Listener, PartialBlock
from gpuodt.search.cache import Cache, Entry
from gpuodt.search.frames.binary.blocks import Reader
from gpuodt.search.frames.binary.boxes import Boxes
from gpuodt.search.frames.binary.histograms import Estimate, Histograms
from gpuodt.search.frames.binary.tuples import Tuples
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import INFINITE

_LONGEST_PART = 2.0  # seconds: the best tree and the checkpoint move on about this often
_PART_SECONDS_A_BYTE = 2e-8  # at least, so that merging its answer costs little beside a part
_READS_APART = 10  # shortest parts, at least


class _Patterns(Batch):
    """Sweeps a grid's patterns up to `end` into its table."""

    def __init__(
        self,
        histograms: Histograms,
        estimate: Estimate,
        tuples: Tuples,
        end: int,
        requests: Sequence[BlockRequest],
        listener: Listener,
    ) -> None:
        assert histograms.sweeper
        super().__init__(histograms.sweeper, requests, listener)
        (self._request,), self._tuples = requests, tuples
        self.n_roots, self.nbytes = end, tuples.nbytes
        self.roots_sent = self.roots_done = tuples.n_done
        self._each, begins = estimate.by_pattern
        self._begins = np.append(np.flatnonzero(begins), len(begins))
        self._shortest = max(_PART_SECONDS_A_BYTE * self.nbytes, 2 * self.backend.batch_seconds)
        self._keep(np.ones(len(begins), np.bool_))

    @property
    def seconds(self) -> float:
        return float(self._before[self.n_roots])

    def share(self, first: int, last: int) -> float:
        return float(self._before[last] - self._before[first]) / max(self.seconds, 1e-12)

    def end_after(self, seconds: float) -> int:
        """Patterns that share a histogram stay together, unless they take far longer."""
        before, first = self._before, self.roots_sent
        end = min(max(before.searchsorted(before[first] + seconds), first + 1), self.n_roots)
        whole = min(self._begins[self._begins.searchsorted(end)], self.n_roots)
        return int(whole if before[whole] - before[first] <= 2 * seconds else end)

    def _keep(self, is_needed: Any) -> None:
        self._is_needed, self._before = is_needed, np.append(0, (self._each * is_needed).cumsum())

    def _next_end(self) -> int:
        """Parts grow at first, as a tree may end the sweep, and shrink to end together."""
        done, streams = self._before[self.roots_sent], self.backend.streams
        aim = min(_LONGEST_PART, done / streams)
        if streams > 1:
            aim = min(aim, (self.seconds - done) / (2 * streams))
        return self.end_after(max(aim, self._shortest))

    def _job(self, first: int, last: int) -> HistogramSweep:
        grid = self._tuples.grid
        patterns = grid.patterns[first:last][self._is_needed[first:last]]
        # A tuple's cells are completed along with the tuples that are one test longer.
        shorter = patterns[patterns[:, SLOTS + 1 - grid.depth] == 0]
        n_subtrees = int(grid.n_tuples(shorter).sum()) << grid.depth - 2
        return HistogramSweep(grid, patterns, first, last, n_subtrees + (first == 0))


class HistogramBatch(_Patterns):
    """One block."""

    def __init__(
        self,
        space: Space,
        histograms: Histograms,
        estimate: Estimate,
        requests: Sequence[BlockRequest],
        listener: Listener,
    ) -> None:
        grid, self._space, self._read_at = estimate.grid, space, 0.0
        tuples = Tuples(space, grid)
        super().__init__(histograms, estimate, tuples, len(grid.patterns), requests, listener)
        self._boxes, self._stage_ends = None, list[int]()
        if estimate.columns and grid.min_leaf == 1 and "upper" not in space.bounds_off:
            self._boxes = Boxes(space, grid, estimate.columns)
            stages = enumerate(pairwise(map(grid.stage, grid.patterns.tolist())), 1)
            self._stage_ends = [end for end, (stage, following) in stages if stage != following]

    def save(self) -> PartialBlock:
        return self._tuples.save()

    def restore(self, partial: PartialBlock) -> None:
        """What was skipped may be needed under this request's bounds."""
        tuples = self._tuples
        tuples.restore(partial)
        if tuples.n_done:
            is_due = ~tuples.is_swept & self._live(self._best()[1])
            is_due[-1] = True  # the last part brings the answer
            self.roots_sent = self.roots_done = tuples.n_done = first = int(is_due.argmax())
            self._keep(np.append(tuples.is_swept[:first], is_due[first:]))

    def _read(self, job: HistogramSweep, result: Any, cache: Cache) -> list[Answer]:
        request, tuples = self._request, self._tuples
        tuples.merge(result, job.last, self._is_needed)
        ends_stage = any(job.first < end <= job.last for end in self._stage_ends)
        apart = max(min(self._read_at, _LONGEST_PART), _READS_APART * self._shortest)
        is_early = self._before[job.last] < self._read_at + apart
        if self._is_needed[job.last :].any() and is_early and not ends_stage:
            return []
        reader, entry = self._best()
        if self._is_needed[job.last :].any() and (ends_stage or entry.upper <= request.lower):
            self._keep(self._is_needed & (self._live(entry) | tuples.is_swept))
        self._read_at = self._before[job.last]
        if self._is_needed[job.last :].any():
            so_far = Entry(request.lower, entry.upper, entry.plan)
            return [] if request.relaxed else [Answer(request, so_far, False)]
        if tuples.is_swept.all():
            _keep_other_sizes(self._space, reader, request, cache)
        elif entry.upper >= request.bound:
            entry = Entry(
                min(max(request.lower, request.bound), entry.upper), entry.upper, entry.plan
            )
        elif not request.ties:
            entry = entry._replace(choice=None)
        return [Answer(request, _legal(self._space, request, entry), True)]

    def _best(self) -> tuple[Reader, Entry]:
        reader = Reader(self._tuples.trees(self._request), self._space.prices)
        return reader, reader.answer(0, self._request, INFINITE)[0]

    def _live(self, best: Entry) -> Any:
        """The patterns that may give a tree that is of use, and better or preferred."""
        request, tuples = self._request, self._tuples
        if best.upper <= request.lower:
            return self._may_displace(best)
        if not self._boxes:
            return np.ones_like(tuples.is_swept)
        assert tuples.table is not None
        most = min(best.upper + request.ties, request.bound) - 1
        return self._boxes.live(tuples.table, tuples.is_swept, most, request.node.leaves > 0)

    def _may_displace(self, optimal: Entry) -> Any:
        """The patterns of the trees that the tie rule prefers: shallower, or of an earlier top."""
        grid, tests = self._tuples.grid, self._request.node.cover.tests
        assert optimal.choice
        is_live = np.zeros(len(grid.is_nested), np.bool_)
        if self._request.ties:
            is_live[0] = True
            if optimal.choice.depth == grid.depth:
                rank = int((tests == optimal.choice.test).argmax())
                is_live[self._tuples.axes_of(tests[: rank + 1])] = True
        return is_live[grid.patterns[:, SLOTS + 1 - grid.depth :]].any(axis=1)


class AxisBatch(_Patterns):
    """The next axis of a root of depth 5. Its children are then each a `SweptBlock`."""

    def __init__(
        self,
        histograms: Histograms,
        estimate: Estimate,
        saved: dict[bytes, PartialBlock],
        requests: Sequence[BlockRequest],
        listener: Listener,
    ) -> None:
        tuples = histograms.parent
        assert tuples
        end = int((tuples.grid.patterns[:, -1] >= tuples.open_axis).sum())
        super().__init__(histograms, estimate, tuples, end, requests, listener)
        # The table outlives the batch, so it is saved among the blocks that wait.
        self._saved, self.is_resumable = saved, False

    def _read(self, job: HistogramSweep, result: Any, cache: Cache) -> list[Answer]:
        request = self._request
        self._tuples.merge(result, job.last, self._is_needed)
        self._saved[request.node.key] = self._tuples.save()
        nothing = Entry(request.lower, INFINITE, plan.LEAF)
        return [Answer(request, nothing, True)] * (job.last == self.n_roots)


class SweptBlock(Batch):
    """A block that need only be read off its parent's table."""

    n_roots, nbytes = 1, 0

    def __init__(
        self, space: Space, parent: Tuples, requests: Sequence[BlockRequest], listener: Listener
    ) -> None:
        super().__init__(space.backend, requests, listener)
        self._space, self._parent, self.is_resumable = space, parent, False

    def share(self, first: int, last: int) -> float:
        return last - first

    def sweep(self, job: HistogramSweep, stop: Stop, /) -> None:
        """There is nothing left to count."""

    def _job(self, first: int, last: int) -> HistogramSweep:
        return HistogramSweep(self._parent.grid, self._parent.grid.patterns[:0], first, last, 0)

    def _read(self, job: HistogramSweep, result: None, cache: Cache) -> list[Answer]:
        (request,) = self.requests
        reader = Reader(self._parent.trees(request), self._space.prices)
        _keep_other_sizes(self._space, reader, request, cache)
        return [Answer(request, reader.answer(0, request, INFINITE)[0], True)]


def _keep_other_sizes(space: Space, reader: Reader, request: BlockRequest, cache: Cache) -> None:
    for node, entry in reader.other_sizes(0, request.node) if request.node.leaves else ():
        cache.put(node.key, _legal(space, request, entry))


def _legal(space: Space, request: BlockRequest, entry: Entry) -> Entry:
    """A relaxed block's tree may be illegal, so only its cost counts, as a bound."""
    if not request.relaxed:
        return entry
    return Entry(entry.lower, space.prices.cost(request.node.cover.errors, 0), plan.LEAF)
