"""Nodes of depth at most 2, which compiled code solves together."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cpu.monotone import joint
from gpuodt.backends.cpu.monotone.isotonic import Order
from gpuodt.backends.cpu.monotone.joint import ABSENT, BEST, LEAF_ONLY, WORK
from gpuodt.backends.cpu.monotone.tables import Chains, Scoring, add_rows, tabulate
from gpuodt.backends.protocol import Stop
from gpuodt.data.bitsets import Bitsets, unpack
from gpuodt.methods.monotone.order import Path, Splits, as_rows
from gpuodt.objectives.leaves import LEAST_SUM, POISSON, Leaf, Reals
from gpuodt.objectives.sums import BASE, ROWS, Sums
from gpuodt.search.budget import Budget
from gpuodt.search.options import Problem

_GAIN = 16  # ticks: a tree is better only by more than the arithmetic can blur
_QUICK_WORK = 2e5  # about the pairs of leaves compared; longer work goes to another thread
_PAIR_BYTES = 48  # in a table, for each pair of tests
_PART_PAIRS = 1 << 25  # of a row and two chains, that are added between two looks at the clock
_KEPT_SUMS = 1 << 14


class Node(NamedTuple):
    path: Path
    depth: int
    leaves: int  # the most, or 0 if the depth is the only limit

    @classmethod
    def of(cls, path: Path, depth: int, leaves: int) -> Node:
        depth = min(depth, leaves - 1) if leaves else depth
        return cls(path, depth, 0 if leaves >> depth else leaves)


class _Table(NamedTuple):
    sums: Reals
    costs: Reals


def table_bytes(data: Bitsets) -> int:
    return _PAIR_BYTES * (data.n_tests + 1) ** 2


class Blocks:
    """Costs are in the user's units, less the objective's offset."""

    def __init__(self, sums: Sums, order: Order, problem: Problem, budget: Budget) -> None:
        """`order` is that of the means of the loss's own statistics."""
        assert isinstance(sums.leaf, Leaf)
        self.order, self.gain, self._data, self._budget = (
            order,
            _GAIN * sums.tick,
            sums.data,
            budget,
        )
        (kind, unit), first = sums.leaf, sums.first_input
        weight, total = {LEAST_SUM: (ROWS, first), POISSON: (first + 1, first)}.get(
            kind, (first, first + 1)
        )
        self._statistics = sums.statistics.take([ROWS, BASE, weight, total], axis=1)
        prices = float(unit), sums.tick, float(problem.split_penalty)
        self._scoring = Scoring(kind, *prices, problem.min_leaf)
        self._chains = _chains(sums.data, order.column)
        kept = max(budget.memory.limit // (2 * table_bytes(sums.data)), 1)
        self._table = lru_cache(min(kept, 1024))(self._tabulate)
        self._sums = lru_cache(_KEPT_SUMS)(lambda path: self._statistics[self._rows(path)].sum(0))

    def cost(self, leaves: Sequence[Path]) -> float:
        """Of these leaves with the best values in order."""
        found: list[float] = []
        self.solve([], leaves, math.inf, lambda cost, _: found.append(cost))
        return found[-1]

    def solve(
        self,
        nodes: Sequence[Node],
        leaves: Sequence[Path],
        bound: float,
        offer: Callable[[float, Splits], None],
        is_brief: bool = False,
    ) -> None:
        """Offer the best subtrees for the nodes, if they and the leaves cost less than the bound.

        A brief search offers the best that it has met.
        """
        tables = [self._table(tuple(sorted(node.path)), node.depth > 1) for node in nodes]
        options = [
            _options(n, t.costs, self._scoring.penalty) for n, t in zip(nodes, tables, strict=True)
        ]
        length = max([len(node.path) + 2 for node in nodes] + list(map(len, leaves)), default=1)
        job = joint.Nodes(
            as_rows([node.path for node in nodes], length),
            np.array([len(node.path) for node in nodes], np.int64),
            np.array([each.ctypes.data for table in tables for each in table], np.int64).reshape(
                -1, 2
            ),
            np.cumsum([0, *(len(bounds) for _, bounds in options)]),
            np.concatenate([np.empty((0, 3), np.int64), *(listed for listed, _ in options)]),
            np.concatenate([np.empty(0), *(bounds for _, bounds in options)]),
        )
        sums = np.array([self._sums(tuple(sorted(path))) for path in leaves]).reshape(-1, 4)
        room, stop = joint.Room.empty(as_rows(leaves, length), sums, len(nodes)), Stop()
        room.standing[BEST] = bound

        def run(limit: float) -> None:
            joint.solve(self.order, self._scoring, job, room, self.gain, limit, stop.flag)

        try:
            run(_QUICK_WORK)
            if nodes and room.standing[WORK] >= _QUICK_WORK and not is_brief:
                self._budget.call(lambda: run(math.inf), stop.set)
        finally:
            self._budget.work += len(nodes)
            if room.standing[BEST] < bound:
                offer(float(room.standing[BEST]), _splits(nodes, room.chosen.tolist()))

    def close(self) -> None:
        """The cache refers back to this object, so its tables would wait for a collection."""
        self._table.cache_clear()

    def _rows(self, path: Path) -> NDArray[np.intp]:
        columns = self._data.columns
        cover = columns[0].copy()
        for literal in path:
            cover &= columns[literal >> 1] if literal & 1 else ~columns[literal >> 1]
        return np.flatnonzero(unpack(cover))

    def _tabulate(self, path: Path, by_pairs: bool) -> _Table:
        width = len(self.order.column)
        n_first = width if by_pairs else 1
        table = _Table(np.zeros((n_first, width, 4)), np.empty((n_first, 2, width)))
        passed, rows = np.empty(self._chains.first.shape[1] + 1, np.int64), self._rows(path)
        step = 1 + _PART_PAIRS // len(passed) ** (1 + by_pairs)
        for at in range(0, len(rows), step):
            self._budget.poll()
            add_rows(self._chains, self._statistics, rows[at : at + step], passed, table.sums)
        tabulate(self._chains.previous, self.order.rank, self._scoring, *table)
        return table


def _chains(data: Bitsets, column: NDArray[np.int32]) -> Chains:
    """Each test joins the first chain of its column whose last test's rows it holds."""
    bits, previous = data.columns[:-1], np.full(len(column), -1, np.int32)
    chains: list[list[int]] = []
    by_column: dict[int, list[list[int]]] = {}
    for test, number in enumerate(column.tolist()):
        own = by_column.setdefault(number, [])
        if chain := next((each for each in own if not (bits[each[-1]] & ~bits[test]).any()), None):
            previous[test] = chain[-1]
            chain.append(test)
        else:
            own.append([test])
            chains.append(own[-1])
    first = np.full((64 * data.n_words, len(chains)), -1, np.int16)
    for at, chain in enumerate(chains):
        failed = np.zeros(len(first), np.int16)
        for test in chain:
            failed += ~unpack(bits[test])
        first[:, at] = np.array([*chain, -1], np.int16).take(failed)
    return Chains(previous, first)


def _options(node: Node, costs: Reals, penalty: float) -> tuple[NDArray[np.int64], Reals]:
    """`joint.Nodes.options` and their bounds."""
    if node.depth == 1:
        best = int(costs[0, 1].argmin())
        return np.array([[0, ABSENT, best]]), costs[0, 1, best : best + 1]
    options, bounds = [np.array([[0, ABSENT, LEAF_ONLY]])], [costs[0, 1, :1]]
    if node.depth:
        tops = np.flatnonzero(np.isfinite(costs[:, :, 0]).all(axis=1))
        best = costs.argmin(axis=2)[tops]
        shapes: Any = np.eye(2, dtype=np.bool_) if node.leaves else [True]
        for may_split in shapes:
            stumps = np.where(may_split, best, LEAF_ONLY)
            options.append(np.column_stack([tops, stumps]))
            bounds.append(costs[tops[:, None], [0, 1], stumps.clip(min=0)].sum(axis=1) + penalty)
    rising = np.concatenate(bounds).argsort(kind="stable")
    return np.concatenate(options)[rising], np.concatenate(bounds)[rising]


def _splits(nodes: Sequence[Node], chosen: list[list[int]]) -> Splits:
    splits = {}
    for node, (top, *stumps) in zip(nodes, chosen, strict=True):
        if not top:
            top, stumps = stumps[1], []
        splits[node.path] = top
        splits |= {(*node.path, 2 * top + answer): stump for answer, stump in enumerate(stumps)}
    return {path: test for path, test in splits.items() if test}
