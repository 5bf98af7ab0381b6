"""A grid's rows on one device, and the launches that sweep its patterns."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuda.histogram_plan import Batches, Blocks, Form
from gpuodt.backends.cuda.lane import Lane, blocks, ceil_div
from gpuodt.backends.cuda.signatures import Answers, Binned, Boxes, Leaf, Statistics
from gpuodt.backends.cuda.sums import SumsResident
from gpuodt.backends.protocol import ILLEGAL, ILLEGAL_TICKS, Stop
from gpuodt.objectives import leaves


class _Need(NamedTuple):
    nbytes: int


class BinnedGrid:
    """Once it is made, several threads may sweep it at once."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self._illegal = np.int64(ILLEGAL_TICKS) if form.sums else np.int32(ILLEGAL)
        form.resident.run(lambda _: _Need(form.binned_bytes), self._bin, urgent=False)

    def sweep(self, patterns: NDArray[np.int32], stop: Stop) -> NDArray[Any]:
        best = np.empty(self._form.grid.shape, self._illegal.dtype)
        plan = partial(self._form.batches, patterns)
        self._form.resident.run(plan, partial(self._sweep, best, stop), urgent=False)
        return np.subtract(self._illegal, best, out=best)

    def _bin(self, _: _Need, lane: Lane) -> None:
        form, data, grid = self._form, self._form.data, self._form.grid
        cover = data.cover(grid.itemset)
        before = np.append(0, np.bitwise_count(cover).cumsum(dtype=np.int64))
        n_rows = int(before[-1])
        edges, words = np.array([[0, n_rows]] * form.channels), ceil_div(max(n_rows, 1), 64)
        if form.kind == "classes":
            classes = np.arange(form.channels)[:, None] + [0, 1]
            edges = before[data.segment_start[data.segment_class.searchsorted(classes)]]
        by_axis = grid.starts, form.firsts, form.atoms, grid.is_nested
        lists = *by_axis, edges, grid.literals, form.tiles, grid.offsets
        *layout, literals, self._tiles, self._offsets = lane.upload_all(*map(np.array, lists))
        self._inputs, self._leaf = self._for_sums(lane)
        self._binned = binned = Binned(
            lane.upload(form.holds, np.uint64),
            *layout,
            lane.allocate(4 * n_rows),
            lane.allocate(4 * n_rows),
            lane.allocate(8 * n_rows * form.quads),
            lane.allocate(8 * words * (int(form.firsts[-1]) + form.n_axes)),
            form.n_axes,
            grid.width,
            form.channels,
            n_rows,
            words,
        )
        on_device, members = form.resident.data, lane.allocate(4 * n_rows)
        ranked = on_device, lane.upload(cover, np.uint64), lane.upload(before)
        lane.launch("list_rows", (blocks("list_rows", len(cover)), 1, 1), *ranked, 0, members)
        size = blocks("histogram_bin", 64 * words), form.quads, 1
        is_signed, is_by_class = form.kind == "signed", form.counted is not None
        lane.launch(
            "histogram_bin", size, on_device, members, literals, is_signed, is_by_class, binned
        )

    def _for_sums(self, lane: Lane) -> tuple[list[Any], list[Any]]:
        """What the kernels for sums take besides: to count, and to select."""
        form, sums = self._form, self._form.sums
        if not sums:
            return [], []
        if form.counted:
            values = lane.upload(form.counted.statistics, np.int64)
        else:
            assert isinstance(form.resident, SumsResident)
            values = form.resident.statistics.values
        assert isinstance(sums.leaf, leaves.Leaf)
        inputs = Statistics(values, sums.channels, form.first_channel, form.channels)
        return [inputs], [Leaf(sums.leaf.unit, sums.first_input - form.first_channel)]

    def _sweep(self, best: NDArray[Any], stop: Stop, batches: Batches, lane: Lane) -> None:
        form, grid, binned = self._form, self._form.grid, self._binned
        count, select = f"histogram_count_{form.sum_bytes}", f"histogram_{form.kind}"
        longest, queued = form.resident.tuning.launch_seconds, 0.0

        def paced(work: Blocks) -> Iterator[tuple[int, tuple[int, int, int]]]:
            nonlocal queued
            for piece, seconds in form.launches(work):
                if (queued := queued + seconds) > longest:
                    lane.synchronize()
                    queued = seconds
                stop.check()
                yield piece.start, (len(piece), 1, 1)

        min_leaf = grid.min_leaf if grid.min_leaf > 1 else 0
        cells, sums = lane.zeros(best.nbytes), lane.allocate(batches.table_bytes)
        sizes = best.shape[2]
        answers = Answers(cells, self._offsets, grid.depth, sizes, min_leaf, form.whole_rows)
        for batch in batches.each:
            lists = lane.upload_all(batch.tables, batch.patterns)
            tables = Boxes(lists[0], sums, len(batch.tables), batches.slices)
            patterns = Boxes(lists[1], sums, len(batch.patterns), batches.slices)
            for first, size in paced(batch.counting):
                arguments = binned, tables, first, self._tiles, *self._inputs
                lane.launch(count, size, *arguments, shared=form.count_bytes)
            for first, size in paced(batch.selecting):
                arguments = binned, patterns, first, answers, *self._leaf
                lane.launch(select, size, *arguments, shared=form.select_bytes)
        lane.download(cells, best)
