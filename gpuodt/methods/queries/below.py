"""Lower bounds on both sides of a split: their optima with no rules, from the kernels.

A rule only removes trees and a charge only adds to their cost, so these bounds hold under all.
Bounds are [size, answer, split], for at most 1, 2, ... leaves; the last size holds for any more.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuodt.backends.protocol import Subtrees, Sweep
from gpuodt.methods.queries.places import Cells, Indices, Places, Pricer, Sheet
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.prices import NO_BOUND
from gpuodt.search.batch import Answer, BlockRequest, Listener
from gpuodt.search.cache import Cache
from gpuodt.search.driver import Driver
from gpuodt.search.frames.binary.batch import BinaryBatch, Luck
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import INFINITE, UNLIMITED, Itemset, Node

SWEPT = 4  # the deepest node for whose children one sweep gives bounds


class _Swept(NamedTuple):
    position: Indices  # by column
    sides: Reals  # [size, answer, position]
    cells: Reals | None  # [size, answer, answer, position, position]: the same, one level down


class Below:
    def __init__(self, driver: Driver, pricer: Pricer, every_test: bool) -> None:
        self._driver, self._pricer, self._every_test = driver, pricer, every_test
        self._space, self._prices = driver.space, pricer.prices
        self._swept: OrderedDict[tuple[Itemset, int, bool], _Swept] = OrderedDict()
        self._bytes = 0
        # Costs that may not repeat stay within a rounding price for each leaf.
        self._drift = 0 if self._prices.repeatable else self._prices.rounding_price

    def sides(self, places: Places, depth: int, sized: bool, at: Indices, test: Indices) -> Reals:
        """For splits in the order of their places, which have `depth` levels left."""
        if depth > SWEPT:
            return np.full((1, 2, len(at)), -np.inf if self._prices.least else 0.0)
        if depth > 2:
            found = self._from_sweeps(places, depth, sized, at, test)
        else:
            cells = Cells.below(places, at, test)
            found = cells.pick(places.read(self._pricer).least)[None]
            if depth == 2:
                stumps = np.minimum(found, self._stumps(cells))
                found = np.concatenate([found, stumps]) if sized else stumps
        return found.reshape(len(found), 2, -1) - self._drift * 2**depth

    def optima(self, cells: Cells, depth: int, leaves: Indices, budgets: Reals) -> Reals:
        """For nodes too deep for `sides`. Each is proven, or shown to pass its budget."""
        found = []
        covers = self._space.survey(list(map(tuple, cells.paths.tolist())))
        for cover, size, budget in zip(covers, leaves.tolist(), budgets.tolist(), strict=True):
            node, bound = self._space.node(cover, depth, size), int(min(budget, INFINITE)) + 1
            entry = self._driver.look_up(node).entry
            if entry.lower < min(bound, entry.upper):
                entry = self._driver.solve(node, bound).bounds.entry
            found.append(entry.lower - self._drift * min(2**depth, cover.rows))
        return np.array(found, np.float64)

    def _stumps(self, cells: Cells) -> Reals:
        """For `Cells.below`. Where errors add up, only the smaller side of a split is counted."""
        parents, pricer = cells.places.read(self._pricer), self._pricer
        counted = np.arange(len(cells.at))
        if pricer.has_labels:
            n_splits, rows = len(counted) // 2, cells.pick(parents.rows)
            counted = counted[:n_splits] + n_splits * (rows[n_splits:] < rows[:n_splits])
        paths, step, best = cells.paths, self._space.survey_size, np.empty(len(cells.at))
        for first in range(0, len(counted), step):
            self._driver.budget.poll()
            part = counted[first : first + step]
            best[part] = _best_stump(sheet := pricer(paths[part]))
            if pricer.has_labels:
                errors = parents.errors.take(cells.at[part], axis=2) - sheet.errors
                rows = parents.rows.take(cells.at[part], axis=1) - sheet.rows
                best[part - len(counted)] = _best_stump(pricer.sheet(errors, rows, sheet.distinct))
        return best + self._prices.split

    def _from_sweeps(
        self, places: Places, depth: int, sized: bool, at: Indices, test: Indices
    ) -> Reals:
        used, starts = np.unique(at, return_index=True)
        paths = list(map(tuple, places.paths[used].tolist()))
        known = {path: self._recall(path, depth, sized) for path in paths}
        known |= self._sweep([path for path in known if known[path] is None], depth, sized)
        parts = []
        for path, tests in zip(paths, np.split(test, starts[1:]), strict=True):
            swept = known[path]
            assert swept is not None
            parts.append(swept.sides[:, :, swept.position[tests]])
        return np.concatenate(parts, axis=2)

    def _recall(self, path: Itemset, depth: int, sized: bool) -> _Swept | None:
        if (own := self._swept.get((path, depth, sized))) or depth == SWEPT or not path:
            return own
        if (parent := self._swept.get((path[:-1], SWEPT, sized))) is None:
            return None
        assert parent.cells is not None
        test, answer = divmod(path[-1], 2)
        return _Swept(parent.position, parent.cells[:, answer, :, int(parent.position[test])], None)

    def _sweep(self, paths: list[Itemset], depth: int, sized: bool) -> dict[Itemset, _Swept]:
        found: dict[Itemset, _Swept] = {}
        if not paths:
            return found
        space, memory = self._space, self._driver.budget.memory

        def take(node: Node, errors: Any) -> None:
            path = node.cover.itemset
            swept = found[path] = self._read(node, errors)
            self._swept[path, depth, sized] = swept
            self._bytes += _nbytes(swept)
            while self._bytes > memory.limit // 4 and len(self._swept) > 1:
                self._bytes -= _nbytes(self._swept.popitem(last=False)[1])

        requests = []
        for cover in space.survey(paths):
            if self._every_test:
                legal = cover.sides[0].min(axis=0) >= space.min_leaf
                cover = cover._replace(tests=np.flatnonzero(legal).astype(np.int32))
            requests.append(
                space.request(Node(cover, depth, int(sized), UNLIMITED, True), NO_BOUND)
            )
        self._driver.sweep(requests, lambda _: None, partial(_WholeTables, space, take))
        return found

    def _read(self, node: Node, errors: Any) -> _Swept:
        prices, tests = self._prices, node.cover.tests
        position = np.zeros(self._space.data.n_tests + 1, np.intp)
        position[tests] = np.arange(1, len(tests) + 1)
        if node.depth == SWEPT:
            errors = np.minimum(errors, errors.transpose(0, 2, 1, 4, 3))
        cells = np.where(errors < prices.illegal, errors * float(prices.error), np.inf)
        if len(cells) > 1:
            cells += prices.split * np.arange(4.0).reshape(4, 1, 1, 1, 1)
            cells = np.minimum.accumulate(cells) if node.leaves else cells.min(0, keepdims=True)
        sides = cells[:, 1, :, 0]
        if node.depth < SWEPT:
            return _Swept(position, sides, None)
        no, yes = cells[:, :, 0], cells[:, :, 1]
        if not node.leaves:
            return _Swept(position, np.minimum(sides, (no + yes).min(-1) + prices.split), cells)
        sides = sides[np.arange(8).clip(max=3)]
        for size, cost in enumerate(no):
            part = sides[size + 1 : size + 5]
            np.minimum(part, (cost + yes).min(axis=-1) + prices.split, out=part)
        return _Swept(position, np.minimum.accumulate(sides), cells)


def _best_stump(sheet: Sheet) -> Reals:
    return np.where(sheet.legal, sheet.least[0] + sheet.least[1], np.inf).min(axis=1)


def _nbytes(swept: _Swept) -> int:
    return swept.position.nbytes + (swept.sides if swept.cells is None else swept.cells).nbytes


class _WholeTables(BinaryBatch):
    """Hands on each block's table, where the ordinary batch reads one tree off it."""

    reads_tables = True

    def __init__(
        self,
        space: Space,
        take: Callable[[Node, Any], None],
        requests: Sequence[BlockRequest],
        listener: Listener,
    ) -> None:
        super().__init__(space, requests, listener, Luck(0.0))
        self._take, self.is_resumable = take, False

    def _read(self, job: Sweep, result: Subtrees, cache: Cache) -> list[Answer]:
        tables = self._merge(result).errors
        if job.last == self.n_roots:
            for request, table in zip(self.requests, tables, strict=True):
                self._take(request.node, table)
            self.requests = []
        return []
