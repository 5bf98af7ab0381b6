"""The shallow fits of one table of ranked rows, which share one search for all their sizes."""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cpu.cuts.backend import CpuCuts
from gpuodt.backends.cpu.shallow.cuts import (
    ERRORS,
    INNER_FIELDS,
    KEY,
    OUTER_FIELDS,
    Sizes,
    best_sizes,
)
from gpuodt.backends.cuts.table import Table
from gpuodt.backends.protocol import ILLEGAL, Stop
from gpuodt.backends.shallow.protocol import DEPTH, LEAVES, SPLIT, SPLITS, Trees
from gpuodt.backends.shallow.rule import Path, Top, first_tree

_CELL_SECONDS = 4e-9  # a cautious time to walk a cell, with two classes and no minimum leaf size


class _TooLong(Exception):
    pass


class RankedFits(CpuCuts):
    """For counted errors. Tests are numbered from 0, and paths hold them so."""

    def __init__(self, table: Table, seconds: float, stop: Stop) -> None:
        super().__init__(table, 1)
        self._table, self._stop, self._wanted = table, stop, set[int]()
        slowness = 1 + 2 * len(table.inputs) if table.min_leaf > 1 else min(len(table.inputs), 2)
        self._allowance = np.array([min(seconds / _CELL_SECONDS / slowness, 2**62)], np.int64)
        # A probe leaves three intervals at most, and a cut is probed twice at most.
        room = 3 * table.data.n_cuts + len(table.data.ranks) + 4
        self._inner = np.empty((room, INNER_FIELDS), np.int64)
        self._outer = np.empty((room, OUTER_FIELDS), np.int64)

    def solve(self, limits: NDArray[np.int64]) -> Trees | None:
        """None if that would take longer than the seconds that were allowed."""
        for fit in limits[limits[:, DEPTH] == 3].tolist():
            self._wanted.update(range(4 if fit[SPLIT] else fit[LEAVES], fit[LEAVES] + 1))
        out = Trees.blank(len(limits), self._table.data.n_classes)
        out.n_tests[:] = self._table.data.n_cuts
        self._known = cache(self._tops)
        try:
            for at, fit in enumerate(limits.tolist()):
                tests, out.cost[at] = first_tree(self._known, *fit, evenly=True)  # type: ignore[misc]
                self._place(tests, out.tests[at], out.counts[at])
        except _TooLong:
            return None
        finally:
            del self._known  # or it would keep the buffers until garbage is collected
        return out

    def _place(self, tests: list[int], into: NDArray[np.int32], counts: NDArray[np.int32]) -> None:
        """Move each cut to the middle of those that part its rows alike, and count the rows."""
        table, labels = self._table, self._table.labels
        assert labels is not None
        waiting = [(0, np.arange(len(labels)))]
        while waiting:
            node, rows = waiting.pop()
            counts[node] = np.bincount(labels.take(rows), minlength=counts.shape[1])
            if node < SPLITS and tests[node] >= 0:
                cut, yes = table.centre(rows, tests[node] + 1)
                into[node] = cut - 1
                waiting += (2 * node + 1, rows[~yes]), (2 * node + 2, rows[yes])

    def _tops(self, path: Path, depth: int) -> list[Top]:
        table, itemset = self._table, [literal + 2 for literal in path]
        if depth == 0:
            return [Top(1, table.errors(table.rows(itemset)), 0, -1)]
        if depth == 1:
            inside, (leaf,) = table.members(itemset), self._known(path, 0)
            if not leaf.errors or np.count_nonzero(inside) < 2 * table.min_leaf:
                return []
            found = self.survey(inside, table.min_leaf)
            saving, cut = found.saving.max(), int(found.stump[found.saving.argmax()])
            return [Top(2, leaf.errors - int(saving), cut, cut - 1)] if saving > 0 else []

        best = np.zeros((2, 3, 9), np.int64)
        best[:, KEY], best[0, ERRORS] = -1, ILLEGAL
        if depth == 3:
            shallower = [top for level in range(3) for top in self._known(path, level)]
            best[1, ERRORS, list(self._wanted)] = min(top.errors for top in shallower)
        literals = np.array([itemset or [1]], np.int64)
        work, _, taken, probes = self._work()
        axes = self._axis_of(literals >> 1)
        room = self._inner, self._outer, taken, probes
        job = Sizes(literals, axes, table.min_leaf, best, *room, self._allowance)
        best_sizes(self._data, self._classes, job, work, depth, self._stop.flag)
        self._stop.check()
        if self._allowance[0] < 0:
            raise _TooLong

        order, tops = table.data.order if depth == 3 else work.order, []
        errors, keys, _ = best[depth - 2].tolist()
        for leaves in range(depth + 1, 2**depth + 1):
            if keys[leaves] >= 0:
                axis, place = divmod(keys[leaves], table.data.n_rows)
                cut = int(table.data.ranks[axis, order[axis, place - 1] >> 1])
                tops.append(Top(leaves, errors[leaves], cut, cut - 1))
        return tops
