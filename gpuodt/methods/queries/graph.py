"""Every tree within a budget, as a graph that is built one level at a time."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

import numpy as np

from gpuodt.methods.queries.branching import Branches, Branching, Leaves, root_sizes
from gpuodt.methods.queries.joins import Splits
from gpuodt.methods.queries.places import Cells, Indices, Marks, Places
from gpuodt.objectives.leaves import Reals

Columns = TypeVar("Columns", bound=tuple[Any, ...])


class Ends(NamedTuple):
    """Leaves, by node."""

    at: Indices
    label: Indices
    keys: Reals  # [leaf, key]


class Level(NamedTuple):
    """The nodes that lie equally far below the root. Their splits name nodes of the next level.

    The first key is the cost. The meter's measures follow, if they were asked for.
    """

    idle: Marks  # [node, label]: two leaves of that label make no tree here
    leaves: Ends
    splits: Splits
    tests: Indices  # [split]


def grow(branching: Branching, depth: int, leaves: int, most: float, measured: bool) -> list[Level]:
    """The graph of the trees that obey the rules and cost at most so much."""
    sizes = root_sizes(depth, leaves)
    paths, budget = Places.root(len(sizes)).paths, np.full(len(sizes), most)
    growth = _Growth(branching, measured)
    levels: list[Level] = []
    for left in range(depth, -1, -1):
        idle, ends, branches, last = growth.step(paths, left, sizes, budget)
        if branches is None or not len(branches.at):
            return [*levels, _bottom(idle, ends)]
        if left == 1:
            sides, below = last
        else:
            branches = branching.solved(Places(paths), left, branches, budget, all_wanted=True)
            paths, sizes, below, sides = branching.children(paths, branches, budget)
        keys = growth.keys(branches.price, branches.measures.T)
        splits = Splits(branches.at, sides[0], sides[1], budget[branches.at] - branches.price, keys)
        levels.append(Level(idle, ends, splits, branches.test))
        if left == 1:
            return [*levels, _bottom(np.zeros((sides.size, 1), np.bool_), below)]
        if not len(paths):
            break
        budget = below
    return [*levels[:-1], _bottom(*levels[-1][:2])]


class _Growth:
    def __init__(self, branching: Branching, measured: bool) -> None:
        self._branching, self._measured, self._n_parts = branching, measured, 0

    def keys(self, cost: Reals, measures: Reals) -> Reals:
        return np.column_stack([cost, measures]) if self._measured else cost[:, None]

    def step(
        self, paths: Any, depth: int, sizes: Indices, budget: Reals
    ) -> tuple[Marks, Ends, Branches | None, Any]:
        """A level's idle pairs, leaves and branches.

        With one level left, the last value is the branches' children and the leaves of those. They
        are read off the same survey, and are not shared.
        """
        branching, size = self._branching, self._branching.batch_size(depth, sizes)
        idle, ends, branches, sides, below, n_below = [], [], [], [], [], 0
        for first in range(0, len(paths), size):
            branching.joiner.poll()
            part = slice(first, first + size)
            places = Places(paths[part])
            leaves, marks = branching.own_leaves(places, sizes[part], budget[part])
            ends.append(self._ends(Cells.own(places, np.arange(len(places))), leaves, first))
            idle.append(marks)
            if not depth:
                return marks, ends[0], None, None
            found = branching.branches(places, depth, sizes[part], budget[part])
            branches.append(found._replace(at=found.at + first))
            if depth == 1:
                cells = Cells.below(places, found.at, found.test)
                leaves = branching.leaves(cells, found.budgets(budget[part]))
                below.append(self._ends(cells, leaves, n_below))
                sides.append(np.arange(n_below, n_below := n_below + len(cells.at)).reshape(2, -1))
            self._n_parts += len(places) + 3 * len(found.at)
            branching.joiner.check(self._n_parts, 1 + self._measured * branching.meter.size)
        last = (np.hstack(sides), _joined(below, 0)) if depth == 1 else None
        return np.concatenate(idle), _joined(ends, 0), _joined(branches, -1), last

    def _ends(self, cells: Cells, leaves: Leaves, first: int) -> Ends:
        labels, keys = leaves.label.astype(np.intp), leaves.cost[:, None]
        if self._measured:
            measures = self._branching.meter.at_leaves(cells.take(leaves.at), labels)
            keys = self.keys(leaves.cost, measures)
        return Ends(leaves.at + first, labels, keys)


def _bottom(idle: Marks, leaves: Ends) -> Level:
    none = np.empty(0, np.intp)
    return Level(idle, leaves, Splits(none, none, none, np.empty(0), leaves.keys[:0]), none)


def _joined(parts: list[Columns], axis: int) -> Columns:
    if len(parts) == 1:
        return parts[0]
    columns = (np.concatenate(column, axis) for column in zip(*parts, strict=True))
    return type(parts[0])(*columns)
