"""The `CutBackend` protocol over one or several GPUs.

`kernels/cuts.cu` answers the probes, and `cut_refine.cu` places them. Between two rounds the host
learns only how many are left.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuda import devices as gpus
from gpuodt.backends.cuda.lane import Lane, blocks, ceil_div
from gpuodt.backends.cuda.resident import SWEEPS_PER_DEVICE, Replicas, move_in
from gpuodt.backends.cuda.seam import Buffer
from gpuodt.backends.cuda.signatures import (
    LEAF_NAMES,
    Groups,
    Ranked,
    Refinement,
    Round,
    Sorted,
    layout,
)
from gpuodt.backends.cuts.table import Table
from gpuodt.backends.protocol import BackendError, CutSurvey, CutSweep, Roots, Stop
from gpuodt.objectives.leaves import LEAST_SUM

_GROUP, _PROBE_BYTES, _SIDE_BYTES = 16, 4 * 5, 8 * 32 * 4
_MOST_SEGMENTS, _SEGMENT_ROWS = 64, 256
_BUFFER_BYTES = 1 << 29
# Guesses for one multiprocessor, which size the launches and no answer depends on.
_WARPS, _STEPS_PER_SECOND, _MOST_GROUPS = 32, 1.5e8, 4
_ROUND_SECONDS = 3e-4  # of the device: several times what the host spends between rounds
_LAUNCH_SECONDS = 0.02
# A cover may take this many groups a round once others have finished, and up to the second number
# if it is one of few. One warp places them all.
_GROUPS_A_COVER, _MOST_A_COVER = 8, 128


class _Resident(NamedTuple):
    device: gpus.Device
    data: Ranked
    covers: int  # that one sweep may hold sorted
    groups: int  # in one round; no fewer than the covers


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
        self._processors = opened[0].card.multiprocessors
        self._group_seconds = self._step_seconds(self._n_axes * self._n_rows)
        groups = min(_ROUND_SECONDS / self._group_seconds, _MOST_GROUPS * self._processors)
        self._width = max(1, int(groups))  # the groups that keep the card busy
        # An interval halves in two rounds at most, and each leaves two groups' worth on the stack.
        self._reserve = 2 * _GROUP * (2 * self._n_rows.bit_length() + 1)
        self._residents = Replicas([self._settle(device) for device in opened])
        self.streams = self._residents.streams
        self.kernels = "; ".join(f"64-bit running sums on {each.card.name}" for each in opened)

    def sweep(self, job: CutSweep, stop: Stop) -> Roots:
        roots = np.empty((len(job.itemsets), len(Roots._fields)), np.int64)
        with self._residents.for_sweep(stop) as resident:
            for at in range(0, len(roots), resident.covers):
                part = slice(at, at + resident.covers)
                try:
                    resident.device.run(partial(self._sweep, resident, job, part, roots, stop))
                except MemoryError:
                    raise BackendError(
                        f"GPU {resident.device.card.number} ran out of memory. Free some, or pass "
                        'backend="cpu".'
                    ) from None
        return Roots(*roots.T)

    def load(self, stop: Stop) -> None:
        """Compile now what a search needs."""
        self._residents.load(["cut_gather", "cut_refine"], stop)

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
        cover = ranks.nbytes + self._stack_bytes(_GROUPS_A_COVER)
        group = self._sums_bytes(1, self._segments) + 4 * self._n_rows + 2 * _round_bytes(1)
        group += self._stack_bytes(1) - self._stack_bytes(0)
        # Every stream has a share, and one more is left to fragmentation.
        shares = SWEEPS_PER_DEVICE + 1
        needed = held + shares * (cover + group)

        def upload(lane: Lane) -> Ranked:
            statistics = np.empty((self._n_rows, self._channels), np.int64)
            statistics[:, 0], statistics[:, 1] = table.base, 1
            statistics[:, 2:] = table.inputs.T
            buffers = lane.upload(ranks), lane.upload(table.data.order)
            shape = self._n_rows, self._n_axes, self._channels
            return Ranked(*buffers, lane.upload(statistics, np.int64), *shape)

        data, free = move_in(device, upload, needed, "Every threshold of this table")
        spare = min((free - needed) // (2 * shares), _BUFFER_BYTES)
        groups = 1 + min(spare // group, int(_LAUNCH_SECONDS / self._group_seconds))
        return _Resident(device, data, min(1 + spare // cover, groups), groups)

    def _room(self, groups: int) -> int:
        """For the intervals of a cover that takes so many groups a round."""
        return self._n_axes + self._reserve + 4 * _GROUP * groups

    def _stack_bytes(self, groups: int) -> int:
        return self._room(groups) * layout("Interval").itemsize + layout("Progress").itemsize

    def _sums_bytes(self, groups: int, segments: int) -> int:
        return 8 * 32 * self._channels * groups * self._n_axes * (segments + 1)

    def _sweep(
        self,
        resident: _Resident,
        job: CutSweep,
        part: slice,
        roots: NDArray[np.int64],
        stop: Stop,
        lane: Lane,
    ) -> None:
        data, itemsets, roots = resident.data, job.itemsets[part], roots[part]
        n_covers, counts = len(itemsets), np.empty((2, 2), np.int32)
        groups = min(resident.groups, max(_GROUPS_A_COVER * n_covers, 2 * self._width))
        most = min(max(groups // n_covers, _GROUPS_A_COVER), _MOST_A_COVER)
        limits = np.stack([job.min_leaf, job.unsplit, job.lower, job.bound], axis=1)[part]
        literals = np.dstack((itemsets, self._table.data.axis_of(itemsets >> 1)))
        sent_limits, sent_literals = lane.upload_all(limits.view(np.int32), literals)
        order = lane.allocate(n_covers * self._table.data.order.nbytes)
        within = data, Sorted(order, lane.allocate(4 * n_covers), n_covers)
        threads = 32 * n_covers * self._n_axes
        _launch(lane, "cut_gather", threads, data, sent_literals, itemsets.shape[1], within[1])

        out = lane.zeros(counts.nbytes + roots.nbytes)
        progress = lane.allocate(n_covers * self._stack_bytes(most))
        stacks = progress.after(n_covers * layout("Progress").itemsize)
        rules = job.error, job.split, int(job.ties), job.first, job.last
        buffers = sent_limits, out.after(counts.nbytes), progress, stacks
        refinement = Refinement(*buffers, *rules, self._room(most), self._reserve)
        rounds = [_round(lane, groups, out.after(turn * counts[0].nbytes)) for turn in (0, 1)]
        marks = lane.allocate(groups * 4 * self._n_rows)
        sums = lane.allocate(self._sums_bytes(groups, self._segments))
        active = n_covers
        for number in count():
            stop.check()
            last, next_ = rounds[1 - number % 2], rounds[number % 2]
            share = min(groups // active, most)
            shares = min(max(1, self._width // active), share), share
            arguments = *within, refinement, last, next_, number, *shares
            lane.launch("cut_refine", (n_covers, 1, 1), *arguments)
            lane.download(out, counts, roots)
            asked, active = counts[number % 2].tolist()
            if not asked:
                return
            self._walk(lane, within, next_, asked, marks, sums)

    def _walk(
        self,
        lane: Lane,
        within: tuple[Ranked, Sorted],
        probes: Round,
        n_groups: int,
        marks: Buffer,
        sums: Buffer,
    ) -> None:
        data, lines, leaf = within[0], n_groups * self._n_axes, self._table.leaf
        segments = min(self._segments, ceil_div(_WARPS * self._processors, lines))
        groups = Groups(probes.probes, marks, sums, n_groups, segments)
        walks = 32 * lines * segments, *within, groups
        _launch(lane, "cut_mark", n_groups * self._n_rows, data, groups)
        _launch(lane, "cut_sum", *walks)
        _launch(lane, "cut_prefix", 32 * lines * self._channels, data, groups)
        _launch(lane, f"cut_stumps_{LEAF_NAMES[leaf.kind]}", *walks, leaf.unit, probes.sides)


def _round_bytes(groups: int) -> int:
    return groups * (_SIDE_BYTES + _GROUP * (layout("Interval").itemsize + _PROBE_BYTES))


def _round(lane: Lane, groups: int, counts: Buffer) -> Round:
    sides = lane.allocate(_round_bytes(groups))
    probes = sides.after(groups * _SIDE_BYTES)
    return Round(probes, probes.after(groups * _GROUP * _PROBE_BYTES), sides, counts)


def _launch(lane: Lane, kernel: str, threads: int, *arguments: object) -> None:
    lane.launch(kernel, (blocks(kernel, threads), 1, 1), *arguments)
