"""Every cut in NumPy: cumulative sums down each axis, with the probes side by side."""

from __future__ import annotations

from functools import partial
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuts.refine import Probes, Stumps, Whole, refine
from gpuodt.backends.cuts.table import CHUNK_CELLS, Table
from gpuodt.backends.protocol import CutSweep, Roots, Stop


class NumpyCuts:
    """A `CutBackend`."""

    name = "numpy"
    kernels = "NumPy cumulative sums"
    streams = 1
    batch_seconds = 0.05

    def __init__(self, table: Table) -> None:
        self._table, self.totals, self.survey = table, table.totals, table.survey

    def sweep(self, job: CutSweep, stop: Stop) -> Roots:
        return refine(self._table.data, job, stop, partial(self._ask, job, stop), 1)

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        return 1e-4 + 2e-7 * n_tests * n_rows * len(self._table.inputs)

    def close(self) -> None:
        pass

    def _ask(self, job: CutSweep, stop: Stop, probes: Probes) -> Stumps:
        table, n_probes = self._table, len(probes.cut)
        found = Stumps(np.empty(n_probes, np.int64), np.empty((3, 2, n_probes), np.int64))
        step = max(1, CHUNK_CELLS // (2 * table.inputs.size))
        starts = probes.cover.searchsorted(np.arange(len(job.itemsets) + 1)).tolist()
        for cover, (first, last) in enumerate(pairwise(starts)):
            for at in range(first, last, step):
                part = slice(at, min(at + step, last))
                inside = table.members(job.itemsets[cover].tolist())
                yes = table.data.answers(probes.cut[part]) & inside
                min_leaf = np.array([np.full(len(yes), job.min_leaf[cover]), probes.relaxed[part]])
                found.rows[part] = yes.sum(axis=1)
                sides = np.array((inside & ~yes, yes))
                found.errors[..., part] = self._errors(inside, sides, min_leaf, stop)
        return found

    def _errors(
        self, inside: NDArray[np.bool_], sides: NDArray[np.bool_], min_leaf: Whole, stop: Stop
    ) -> Whole:
        """`sides` is [answer, probes, rows], and `min_leaf` is [exact / relaxed, probes]."""
        table = self._table
        totals = (sides @ table.inputs.T).transpose(2, 0, 1)
        best = np.array([table.leaf.scores(totals)] * 3)
        for axes in table.chunks(totals.size):
            stop.check()
            rows = table.sorted_rows(inside, axes)
            ranks = table.ranks_of(rows, axes)
            rises = np.diff(ranks, append=ranks[:, -1:]).ravel().nonzero()[0]
            if not len(rises):
                continue
            marks = sides.take(rows, axis=2)  # [answer, probes, axes, rows]
            sums = (marks * table.inputs.take(rows, axis=1)[:, None, None]).cumsum(axis=-1)
            sums = sums.reshape(*totals.shape, -1).take(rises, axis=-1)
            scores = table.leaf.scores(sums) + table.leaf.scores(totals[..., None] - sums)
            if min_leaf.max() == 1:  # an empty leaf leaves the score as it is
                best[1:] = np.maximum(best[1:], scores.max(axis=-1))
                continue
            sizes = marks.cumsum(axis=-1).reshape(*totals.shape[1:], -1)
            below = sizes.take(rises, axis=-1)
            legal = np.minimum(below, sizes[..., -1:] - below) >= min_leaf[:, None, :, None]
            best[1:] = np.maximum(best[1:], np.where(legal, scores, -np.inf).max(axis=-1))
        return (sides @ table.base - best).astype(np.int64)
