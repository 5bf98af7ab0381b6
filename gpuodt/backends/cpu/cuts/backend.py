"""Buffers around the kernels for every cut."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cpu.backend import aligned
from gpuodt.backends.cpu.cuts.roots import FIELDS, SPARE_INTERVALS, Job, best_roots
from gpuodt.backends.cpu.cuts.scan import scan
from gpuodt.backends.cpu.cuts.stumps import LANES, PROBES, RELAXED, Classes, Convex, Data, Work
from gpuodt.backends.cuts.table import Table
from gpuodt.backends.protocol import CutSurvey, CutSweep, Roots, Stop
from gpuodt.data.threads import thread_count
from gpuodt.objectives.leaves import POISSON, SQUARED

_WORK_BYTES = 1 << 29  # for all threads, of which each holds a cover's rows on every axis
_INTERVALS = 4096
_SURVEY_TYPES = tuple(map(np.dtype, (np.float64, np.int32, np.intp, np.float64, np.int32)))


class CpuCuts:
    """A `CutBackend` of serial kernels that release the GIL."""

    name = "cpu"
    kernels = "vector running sums"
    batch_seconds = 0.01

    def __init__(self, table: Table, n_jobs: int | None = None) -> None:
        ranks, order = table.data.ranks, table.data.order
        self.totals, self._axis_of = table.totals, table.data.axis_of
        self.streams = min(thread_count(n_jobs), max(2, _WORK_BYTES // order.nbytes))
        self._classes = self._convex = None
        self._cell_seconds = 2e-8 * len(table.inputs)
        kind: type = np.float64
        if table.labels is None:
            self._convex = Convex(*table.leaf)
        else:
            weights = np.ones(len(table.labels)) if table.worst_costs is None else table.worst_costs
            kind = np.int16 if weights.sum() < 2**15 else np.int32
            self._classes = Classes(np.array(table.labels, np.uint8), weights.astype(kind))
            self._cell_seconds = 2e-9 * min(len(table.inputs), 2) * (1 + 2 * (table.min_leaf > 1))
        statistics: Any = table.base.astype(kind), table.inputs.T.astype(kind, "C")
        self._data = Data(ranks, order, table.ends, *statistics)
        self._cell_seconds *= sum(table.ends.tolist()) / order.size
        self._buffers = threading.local()
        self.survey = compiled_survey(table)

    def sweep(self, job: CutSweep, stop: Stop) -> Roots:
        roots = Roots(job.bound.copy(), *np.zeros((2, len(job.bound)), np.int64))
        axes = self._axis_of(job.itemsets >> 1)
        covers = job.itemsets, axes, job.min_leaf, job.unsplit, job.lower
        orders = Job(*covers, job.first, job.last, job.error, job.split, job.ties, *roots)
        best_roots(self._data, self._classes, self._convex, orders, *self._work(), stop.flag)
        stop.check()
        return roots

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        return 1e-9 * len(self._data.base) + self._cell_seconds * n_tests * n_rows

    def close(self) -> None:
        self._buffers = threading.local()

    def _work(self) -> tuple[Any, ...]:
        if not hasattr(self._buffers, "all"):
            n_axes, n_rows = self._data.order.shape
            kind, n_inputs = self._data.base.dtype, self._data.inputs.shape[1]
            vectors = aligned((RELAXED + 1 + 3 * (n_inputs + 1)) * LANES, kind).reshape(-1, LANES)
            work = Work(
                np.empty((n_axes, n_rows + 1), np.int32),
                np.empty(n_axes, np.int64),
                np.empty(n_rows, np.uint32),
                vectors[: RELAXED + 1],
                vectors[RELAXED + 1 :],
            )
            intervals = np.empty((n_axes + _INTERVALS + SPARE_INTERVALS, FIELDS), np.int64)
            self._buffers.all = work, intervals, *np.zeros((2, PROBES, FIELDS), np.int64)
        return tuple(self._buffers.all)


def compiled_survey(table: Table) -> Callable[[NDArray[np.bool_], int], CutSurvey]:
    """A faster `table.survey`."""
    if table.leaf.kind == POISSON:
        return table.survey
    ranks, order = table.data.ranks, table.data.order
    n_axes, n_rows = ranks.shape
    statistics = np.empty((n_rows, len(table.inputs) + 1))
    statistics[:, :-1] = table.inputs.T
    statistics[:, -1] = 1.0 if table.worst_costs is None else table.worst_costs
    unit = table.leaf.unit if table.leaf.kind == SQUARED else 0.0

    def best_cuts(inside: NDArray[np.bool_], min_leaf: int) -> CutSurvey:
        best = CutSurvey._make([np.empty(n_axes, kind) for kind in _SURVEY_TYPES])
        scratch = np.empty(n_rows + 1, np.int32), np.zeros((2, statistics.shape[1]))
        marks = inside.view(np.uint8)
        scan(ranks, order, table.ends, statistics, unit, marks, min_leaf, *scratch, best)
        return best

    return best_cuts
