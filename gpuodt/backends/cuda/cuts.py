"""The `CutBackend` protocol over one or several GPUs. `kernels/cuts.cu` answers the probes."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpuodt.backends.cuda import devices as gpus
from gpuodt.backends.cuda.lane import Lane, blocks, ceil_div
from gpuodt.backends.cuda.resident import SWEEPS_PER_DEVICE, Replicas, move_in
from gpuodt.backends.cuda.seam import Buffer
from gpuodt.backends.cuda.signatures import LEAF_NAMES, Groups, Ranked, Sorted
from gpuodt.backends.cuts.refine import Probes, Stumps, Whole, refine
from gpuodt.backends.cuts.table import Table
from gpuodt.backends.protocol import BackendError, CutSurvey, CutSweep, Roots, Stop
from gpuodt.objectives.leaves import LEAST_SUM

_GROUP, _SIDE_FIELDS, _SCORE_BIAS = 16, 5, 1 << 54
_MOST_SEGMENTS, _SEGMENT_ROWS = 64, 256
_BUFFER_BYTES = 1 << 28
# Guesses for one multiprocessor, which size the launches and no answer depends on.
_WARPS, _STEPS_PER_SECOND, _MOST_GROUPS = 32, 1.5e8, 4
_ROUND_SECONDS = 1e-3  # of the device: several times what the host spends between rounds
_LAUNCH_SECONDS = 0.02


class _Resident(NamedTuple):
    device: gpus.Device
    data: Ranked
    covers: int  # that one sweep may hold sorted
    groups: int  # in one launch


class _Buffers(NamedTuple):
    sorted: Sorted
    marks: Buffer
    sums: Buffer
    sides: Buffer
    groups: int


class CudaCuts:
    name = "cuda"
    batch_seconds = 0.02

    def __init__(self, table: Table, devices: tuple[int, ...] | None = None) -> None:
        opened = gpus.runtime.open(devices)
        self._table, self.totals = table, table.totals
        self.survey: Callable[..., CutSurvey] = table.survey
        with suppress(ImportError, OSError):  # Numba is of help here, but is not needed
            from gpuodt.backends.cpu.cuts import compiled_survey

            self.survey = compiled_survey(table)  # it is linear in the table, so the host does it
        self._n_axes, self._n_rows = table.data.ranks.shape
        self._channels = 2 + len(table.inputs)
        self._segments = min(ceil_div(self._n_rows, _SEGMENT_ROWS), _MOST_SEGMENTS)
        self._sums_bytes = 8 * 32 * self._n_axes * (self._segments + 1) * self._channels
        self._processors = opened[0].card.multiprocessors
        self._group_seconds = self._step_seconds(self._n_axes * self._n_rows)
        groups = min(_ROUND_SECONDS / self._group_seconds, _MOST_GROUPS * self._processors)
        self._width = _GROUP * max(1, int(groups))
        self._residents = Replicas([self._settle(device) for device in opened])
        self.streams = self._residents.streams
        self.kernels = "; ".join(f"64-bit running sums on {each.card.name}" for each in opened)

    def sweep(self, job: CutSweep, stop: Stop) -> Roots:
        fields, parts = ("itemsets", "min_leaf", "unsplit", "lower", "bound"), []
        with self._residents.for_sweep(stop) as resident:
            for at in range(0, len(job.itemsets), resident.covers):
                part = {name: getattr(job, name)[at : at + resident.covers] for name in fields}
                work = partial(self._sweep, resident, replace(job, **part), stop)
                try:
                    parts.append(resident.device.run(work))
                except MemoryError:
                    raise BackendError(
                        f"GPU {resident.device.card.number} ran out of memory. Free some, or pass "
                        'backend="cpu".'
                    ) from None
        return Roots(*map(np.concatenate, zip(*parts, strict=True)))

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        return 1e-6 + 2 * self._step_seconds(n_tests * n_rows)

    def close(self) -> None:
        self._residents.close()

    def _step_seconds(self, steps: int) -> float:
        return steps * self._channels / (3 * _STEPS_PER_SECOND * self._processors)

    def _settle(self, device: gpus.Device) -> _Resident:
        table, ranks = self._table, self._table.data.ranks
        if table.leaf.kind != LEAST_SUM:
            device.check_leaves()
        held = 2 * ranks.nbytes + 8 * self._channels * self._n_rows
        group = self._sums_bytes + 4 * self._n_rows + 8 * 32 * (_SIDE_FIELDS + 1)
        # Every stream has a share, and one more is left to fragmentation.
        shares = SWEEPS_PER_DEVICE + 1
        needed = held + shares * (ranks.nbytes + group)

        def upload(lane: Lane) -> Ranked:
            statistics = np.empty((self._n_rows, self._channels), np.int64)
            statistics[:, 0], statistics[:, 1] = table.base, 1
            statistics[:, 2:] = table.inputs.T
            buffers = lane.upload(ranks), lane.upload(table.data.order)
            shape = self._n_rows, self._n_axes, self._channels
            return Ranked(*buffers, lane.upload(statistics, np.int64), *shape)

        data, free = move_in(device, upload, needed, "Every threshold of this table")
        spare = min((free - needed) // (2 * shares), _BUFFER_BYTES)
        groups = min(spare // group, int(_LAUNCH_SECONDS / self._group_seconds))
        return _Resident(device, data, 1 + spare // ranks.nbytes, 1 + groups)

    def _sweep(self, resident: _Resident, job: CutSweep, stop: Stop, lane: Lane) -> Roots:
        data, (n_covers, literals) = self._table.data, job.itemsets.shape
        groups = min(resident.groups, 2 * (n_covers + self._width // _GROUP))
        order, sizes = lane.allocate(n_covers * data.order.nbytes), lane.allocate(4 * n_covers)
        buffers = _Buffers(
            Sorted(order, sizes, n_covers),
            lane.allocate(groups * 4 * self._n_rows),
            lane.allocate(groups * self._sums_bytes),
            lane.allocate(groups * 8 * 32 * _SIDE_FIELDS),
            groups,
        )
        itemsets = lane.upload(np.dstack((job.itemsets, data.axis_of(job.itemsets >> 1))))
        threads = 32 * n_covers * self._n_axes
        _launch(lane, "cut_gather", threads, resident.data, itemsets, literals, buffers.sorted)
        ask = partial(self._ask, lane, resident.data, buffers, job.min_leaf, stop)
        return refine(data, job, stop, ask, self._width)

    def _ask(
        self,
        lane: Lane,
        data: Ranked,
        buffers: _Buffers,
        min_leaf: Whole,
        stop: Stop,
        probes: Probes,
    ) -> Stumps:
        # Each cover's probes fill whole groups, padded with cut 0.
        counts = np.bincount(probes.cover)
        padding = -counts % _GROUP
        places = np.arange(len(probes.cut)) + (padding.cumsum() - padding)[probes.cover]
        group, number = np.divmod(places, _GROUP)
        fields = np.zeros((group[-1] + 1, 5, _GROUP), np.int32)
        axes = self._table.data.axis_of(probes.cut)
        columns = probes.cover, probes.cut, axes, min_leaf[probes.cover], probes.relaxed
        fields[group, :, number] = np.transpose(columns)

        sides = np.empty((len(fields), _SIDE_FIELDS, 2, _GROUP), np.int64)
        for at in range(0, len(fields), buffers.groups):
            stop.check()
            part = slice(at, at + buffers.groups)
            self._walk(lane, data, buffers, lane.upload(fields[part]), sides[part])
        rows, base, *scores = sides[group, :, :, number].transpose(1, 2, 0)
        return Stumps(rows[1], base - (np.maximum(scores, scores[0]) - _SCORE_BIAS))

    def _walk(
        self, lane: Lane, data: Ranked, buffers: _Buffers, probes: Buffer, out: Whole
    ) -> None:
        lines, leaf = len(out) * self._n_axes, self._table.leaf
        segments = min(self._segments, ceil_div(_WARPS * self._processors, lines))
        groups = Groups(probes, buffers.marks, buffers.sums, len(out), segments)
        walks = 32 * lines * segments, data, buffers.sorted, groups
        lane.clear(buffers.sides, out.nbytes)
        _launch(lane, "cut_mark", len(out) * self._n_rows, data, groups)
        _launch(lane, "cut_sum", *walks)
        _launch(lane, "cut_prefix", 32 * lines * self._channels, data, groups)
        _launch(lane, f"cut_stumps_{LEAF_NAMES[leaf.kind]}", *walks, leaf.unit, buffers.sides)
        lane.download(buffers.sides, out)


def _launch(lane: Lane, kernel: str, threads: int, *arguments: object) -> None:
    lane.launch(kernel, (blocks(kernel, threads), 1, 1), *arguments)
