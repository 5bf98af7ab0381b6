"""What is kept of the whole trees that a search meets."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from gpuodt.methods.queries.meter import Meter
from gpuodt.methods.queries.places import Indices
from gpuodt.methods.queries.trees import Trees
from gpuodt.objectives.leaves import Reals
from gpuodt.search.plan import Plan


class Found(NamedTuple):
    value: float
    leaves: int
    plan: Plan


def reach_of(best: float, within: float) -> float:
    """The greatest value that counts as within a margin, whatever its last digits."""
    return best + within + 1e-12 * (abs(best) + within)


class Collector(Protocol):
    @property
    def trees(self) -> list[Found]:
        """Those that it keeps."""

    def offer(self, trees: Trees) -> None: ...


class Best:
    """The `k` trees of least value, with the smaller first among equals.

    Values that differ by less than `grain` count as equal.
    """

    def __init__(self, meter: Meter, grain: float, k: int = 1, within: float = math.inf) -> None:
        self.meter, self.grain, self.k, self._within = meter, grain, k, within
        self.trees: list[Found] = []

    @property
    def value(self) -> float:
        return self.trees[0].value if self.trees else math.inf

    @property
    def reach(self) -> float:
        """The greatest value that is within the user's margin of the best."""
        return reach_of(self.value, self._within)

    def need(self) -> float:
        """The greatest value of a tree that would change what is kept."""
        last = self.trees[-1].value if len(self.trees) == self.k else math.inf
        return min(last - self.grain, self.reach)

    def offer(self, trees: Trees) -> None:
        values = self.meter.values(trees.measures, trees.leaves)
        at = np.flatnonzero((values <= self.need() + self.grain) & (values < np.inf))
        if len(at):
            at = at[np.lexsort([trees.leaves[at], values[at]])[: self.k]]
            new = map(Found, values[at].tolist(), trees.leaves[at].tolist(), trees.plans(at))
            known = {tree.plan for tree in self.trees}
            self.trees += [tree for tree in new if tree.plan not in known]
            self.trees.sort(key=lambda tree: tree[:2])
            reach = self.reach
            self.trees = [tree for tree in self.trees[: self.k] if tree.value <= reach]


class Relay:
    """Hands each better tree over some of the tests to a search over all of them."""

    def __init__(self, meter: Meter, columns: Indices, adopt: Callable[[Plan], None]) -> None:
        """`columns` are the tests' own in that search."""
        self._best, self._columns, self._adopt = Best(meter, 0.0), columns, adopt
        self.trees: list[Found] = []  # the other search keeps them

    def offer(self, trees: Trees) -> None:
        before = self._best.trees[:1]
        self._best.offer(trees)
        if self._best.trees != before:
            codes = np.frombuffer(self._best.trees[0].plan, "<i4").copy()
            codes[codes > 0] = self._columns[codes[codes > 0] - 1]
            self._adopt(codes.tobytes())


class Staircase:
    """The trees that no other matches on both of two axes, by rising x."""

    def __init__(self, meter: Meter, axes: Callable[[Trees, Reals], tuple[Reals, Reals]]) -> None:
        """`axes` takes trees and their values."""
        self._meter, self._axes = meter, axes
        self.clear()

    def clear(self) -> None:
        self.x, self.y = np.empty(0), np.empty(0)
        self.trees: list[Found] = []

    def offer(self, trees: Trees) -> None:
        values = self._meter.values(trees.measures, trees.leaves)
        x, y = self._axes(trees, values)
        ceiling = np.append(np.inf, self.y)[self.x.searchsorted(x, side="right")]
        at = np.flatnonzero((y <= ceiling) & (values < np.inf))
        if not len(at):
            return
        n_old = len(self.trees)
        x, y = np.append(self.x, x[at]), np.append(self.y, y[at])
        leaves = np.append([tree.leaves for tree in self.trees], trees.leaves[at])
        order = np.lexsort([leaves, y, x])
        order = order[y[order] < np.append(np.inf, np.minimum.accumulate(y[order])[:-1])]
        at = at[order[order >= n_old] - n_old]
        new = map(Found, values[at].tolist(), trees.leaves[at].tolist(), trees.plans(at))
        self.trees = [self.trees[each] if each < n_old else next(new) for each in order.tolist()]
        self.x, self.y = x[order], y[order]
