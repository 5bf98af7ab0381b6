"""Lower bounds on both sides of a split: their optima with no rules, from the kernels.

A rule only removes trees and a charge only adds to their cost, so these bounds hold under all.
Bounds are [size, answer, split], for at most 1, 2, ... leaves; the last size holds for any more.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import Subtrees, Sweep
from gpuodt.methods.queries.places import Cells, Indices, Places, Pricer, Sheet
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.prices import NO_BOUND
from gpuodt.search.batch import Answer, BlockRequest, Listener, PartialBlock
from gpuodt.search.cache import Cache
from gpuodt.search.driver import Driver
from gpuodt.search.frames.binary.batch import BinaryBatch, Luck
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import INFINITE, Itemset, Node

SWEPT = 4  # the deepest node for whose children one sweep gives bounds
_TABLE = -1  # as a node's discrepancies: a saved table of bounds has a key of its own


class _Swept(NamedTuple):
    position: Indices  # by column
    sides: Reals  # [size, answer, position]
    cells: Reals | None  # [size, answer, answer, position, position]: the same, one level down
    least: float  # of any tree


class Below:
    def __init__(self, driver: Driver, pricer: Pricer, every_test: bool) -> None:
        self._driver, self._pricer, self._every_test = driver, pricer, every_test
        self._space, self._prices = driver.space, pricer.prices
        self._swept: OrderedDict[tuple[Itemset, int, bool], _Swept] = OrderedDict()
        self._bytes = 0
        table = 16 * self._space.table_bytes(self._space.data.n_tests, SWEPT, limited=True)
        self.tables_at_once = max(1, driver.budget.memory.limit // table)
        # Costs that may not repeat stay within a rounding price for each leaf.
        self._drift = 0 if self._prices.repeatable else self._prices.rounding_price

    def nothing(self, n_splits: int) -> Reals:
        """Bounds that take no work."""
        return np.full((1, 2, n_splits), -np.inf if self._prices.least else 0.0)

    def sides(self, places: Places, depth: int, sized: bool, at: Indices, test: Indices) -> Reals:
        """For splits in the order of their places, which have `depth` levels left."""
        if depth > SWEPT:
            return self.nothing(len(at))
        if depth > 2:
            found = self._from_sweeps(places, depth, sized, at, test)
        else:
            cells = Cells.below(places, at, test)
            found = cells.pick(places.read(self._pricer).least)[None]
            if depth == 2:
                stumps = np.minimum(found, self._stumps(cells))
                found = np.concatenate([found, stumps]) if sized else stumps
        return found.reshape(len(found), 2, -1) - self._drift * 2**depth

    def optima(
        self, paths: NDArray[np.int32], depth: int, leaves: Indices, budgets: Reals, swept: bool
    ) -> Reals:
        """For nodes too deep for `sides`. Each is proven, or shown to pass its budget.

        With `swept`, a block is read off the table that `sides` will want for it.
        """
        if swept and depth == SWEPT and not leaves.any():
            listed, step = list(map(tuple, paths.tolist())), self.tables_at_once
            parts = (listed[first : first + step] for first in range(0, len(listed), step))
            least = [table.least for part in parts for table in self._tables(part, depth, False)]
            return np.array(least) - self._drift * 2**depth
        found = []
        covers = self._space.survey(list(map(tuple, paths.tolist())))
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
        kernel = pricer.classes and pricer.classes.paths
        # The kernel leaves a test that is not distinct at 0, and a rule may allow such a test.
        has_copies = self._every_test and not parents.distinct[cells.at, cells.test].all()
        if kernel and cells.places.level <= kernel.longest and not has_copies:
            errors = cells.places.read(partial(kernel.stumps, min_leaf=self._space.min_leaf))
            return cells.pick(errors) * float(self._prices.error) + self._prices.split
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
        found = np.empty((2 ** (depth - 1) if sized else 1, 2, len(at)))
        waiting, paths = np.ones(len(at), np.bool_), places.paths
        if depth < SWEPT and places.level:  # the table of a node's parent has its bounds
            parents: dict[Itemset, int] = {}
            above = map(tuple, np.sort(paths[:, :-1], axis=1).tolist())
            number = np.array([parents.setdefault(path, len(parents)) for path in above])[at]
            order = number.argsort(kind="stable")
            groups = np.split(order, np.bincount(number, None, len(parents)).cumsum())
            for path, own in zip(parents, groups, strict=False):
                if parent := self._swept.get((path, SWEPT, sized)):
                    assert parent.cells is not None
                    last, position = paths[at[own], -1], parent.position
                    cells = parent.cells[:, last & 1, :, position[last >> 1], position[test[own]]]
                    found[:, :, own], waiting[own] = cells.transpose(1, 2, 0), False
        if len(rest := np.flatnonzero(waiting)):
            used, starts = np.unique(at[rest], return_index=True)
            tables = self._tables(list(map(tuple, paths[used].tolist())), depth, sized)
            for table, own in zip(tables, np.split(rest, starts[1:]), strict=True):
                found[:, :, own] = table.sides[:, :, table.position[test[own]]]
        return found

    def _tables(self, paths: list[Itemset], depth: int, sized: bool) -> list[_Swept]:
        paths = [tuple(sorted(path)) for path in paths]
        found = {path: self._swept.get((path, depth, sized)) for path in paths}
        space, driver = self._space, self._driver

        def take(nodes: list[Node], subtrees: Subtrees) -> None:
            if not nodes[0].cover.itemset:  # a resumed search starts from the root's table
                n_roots = len(nodes[0].cover.tests) + 1
                driver.saved.blocks[nodes[0].key] = PartialBlock(n_roots, subtrees)
            for node, swept in zip(nodes, self._read(nodes, subtrees.errors), strict=True):
                found[node.cover.itemset] = self._swept[node.cover.itemset, depth, sized] = swept
                self._bytes += _nbytes(swept)
            while self._bytes > driver.budget.memory.limit // 4 and len(self._swept) > 1:
                self._bytes -= _nbytes(self._swept.popitem(last=False)[1])

        requests = []
        for cover in space.survey([path for path, table in found.items() if table is None]):
            if self._every_test:
                legal = cover.sides[0].min(axis=0) >= space.min_leaf
                cover = cover._replace(tests=np.flatnonzero(legal).astype(np.int32))
            node = Node(cover, depth, int(sized), _TABLE, True)
            saved = driver.saved.blocks.get(node.key)
            if saved and saved.roots_done > len(cover.tests):
                take([node], Subtrees(*saved.arrays))
            else:
                requests.append(space.request(node, NO_BOUND))
        if requests:
            driver.sweep(requests, lambda _: None, partial(_WholeTables, space, take))
        return cast("list[_Swept]", [found[path] for path in paths])

    def _read(self, nodes: list[Node], errors: Any) -> list[_Swept]:
        """`errors` is that of `Subtrees`."""
        prices, depth, sized = self._prices, nodes[0].depth, nodes[0].leaves
        splits = prices.split * np.arange(errors.shape[1]).reshape(-1, 1, 1, 1, 1, 1)
        cells = errors.swapaxes(0, 1) * float(prices.error)
        cells += splits
        cells = np.minimum.accumulate(cells) if sized else cells.min(axis=0, keepdims=True)
        # A cell that has any legal subtree is also a legal leaf.
        np.copyto(cells, np.inf, where=errors[:, -1] >= prices.illegal)
        if depth == SWEPT:
            cells = np.minimum(cells, cells.transpose(0, 1, 3, 2, 5, 4))
        sides = cells[:, :, 1, :, 0]  # [size, node, answer, position]
        if depth == SWEPT:
            no, yes = cells[:, :, :, 0], cells[:, :, :, 1]
            if sized:
                sides = sides[np.arange(8).clip(max=3)]
                for size, cost in enumerate(no):
                    part = sides[size + 1 : size + 5]
                    np.minimum(part, (cost + yes).min(axis=-1) + prices.split, out=part)
                sides = np.minimum.accumulate(sides)
            else:
                sides = np.minimum(sides, (no + yes).min(axis=-1) + prices.split)
        best = (sides[-1, :, 0, 1:] + sides[-1, :, 1, 1:]).min(axis=1, initial=np.inf)
        tables = []
        for at, (node, split) in enumerate(zip(nodes, best.tolist(), strict=True)):
            position = np.zeros(self._space.data.n_tests + 1, np.intp)
            position[node.cover.tests] = np.arange(1, len(node.cover.tests) + 1)
            least = min(split + prices.split, prices.cost(node.cover.errors, 0))
            own = cells[:, at].copy() if depth == SWEPT else None
            tables.append(_Swept(position, sides[:, at].copy(), own, least))
        return tables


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
        take: Callable[[list[Node], Subtrees], None],
        requests: Sequence[BlockRequest],
        listener: Listener,
    ) -> None:
        super().__init__(space, requests, listener, Luck(0.0))
        self._take = take

    def _read(self, job: Sweep, result: Subtrees, cache: Cache) -> list[Answer]:
        merged = self._merge(result)
        if job.last == self.n_roots:
            self._take([request.node for request in self.requests], merged)
            self.requests = []
        return []
