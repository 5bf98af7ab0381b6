"""Local search over every threshold: a node takes its best cut, while the other tests stay.

The leaves' predictions follow each move. All the nodes of one level are tried in one walk.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuts.moves import BestMoves, Level
from gpuodt.backends.cuts.table import Table

_MOST_PASSES = 4
SLIGHT = 1e-3  # of the cost: a pass or a round that gains less is the last
# How far the cuts beside a node's own lie, as shares of the values on its smaller side.
_STEPS = (0.03, 0.1, 0.01, 0.25)


class Moved(NamedTuple):
    cuts: list[int]  # by node, with 0 for a leaf
    has_moved: bool
    rivals: list[int]  # for its nodes and leaves, the best cut of each axis; the nearest first
    beside: list[int]  # cuts on both sides of its own


def move_cuts(
    table: Table,
    best_moves: BestMoves,
    cuts: list[int],
    children: NDArray[np.intp],
    poll: Callable[[], None],
) -> Moved:
    """`cuts` has 0 for a leaf. A move may leave a leaf empty, which a search then drops."""
    tree = _Tree(table, list(cuts), children.tolist())
    levels, rivals = list(tree.levels()), dict[int, list[tuple[float, int]]]()
    cost, settled = np.inf, 0  # the levels in a row on which nothing has moved
    for turn in range(_MOST_PASSES * len(levels)):
        poll()
        nodes = levels[depth := turn % len(levels)]
        level, scores = tree.level(nodes)
        if not depth:
            before, cost = cost, table.base.sum() - scores[0]
            if before - cost < SLIGHT * abs(cost):
                break
        moves, settled = best_moves(level), settled + 1
        ranked = np.argsort(-moves.score, axis=0, kind="stable").T
        rivals[depth] = []
        for at, (node, axes) in enumerate(zip(nodes, ranked, strict=True)):
            found, is_leaf = moves.score[axes, at], not tree.cuts[node]
            others = moves.cut[axes, at][found > (scores[at] if is_leaf else -np.inf)].tolist()
            rivals[depth] += [(rank + is_leaf / 2, cut) for rank, cut in enumerate(others)]
            if not is_leaf and found[0] > scores[at]:
                tree.cuts[node], settled = others[0], 1
        if settled == len(levels):
            break
    nearest = sorted(rival for found in rivals.values() for rival in found)
    return Moved(tree.cuts, tree.cuts != cuts, [cut for _, cut in nearest], tree.beside())


class _Tree:
    def __init__(self, table: Table, cuts: list[int], children: list[list[int]]) -> None:
        self._table, self.cuts, self._children = table, cuts, children

    def levels(self) -> Iterator[list[int]]:
        level = [0]
        while level:
            yield level
            level = [child for node in level if self.cuts[node] for child in self._children[node]]

    def level(self, nodes: list[int]) -> tuple[Level, NDArray[np.float64]]:
        """Also the score of each node as it is. A leaf stands for a split into two leaves."""
        table, reached = (
            self._table,
            dict(self._below(0, np.arange(self._table.data.n_rows), nodes)),
        )
        leaves = np.full((table.data.n_rows, 2), -1, np.int32)
        now, owners = np.full(table.data.n_rows, -1), list[int]()
        for at, node in enumerate(nodes):
            rows = reached[node]
            for answer, child in enumerate(self._children[node] if self.cuts[node] else [node] * 2):
                for _, own in self._below(child, rows):
                    leaves[own, answer] = len(owners)
                    owners.append(at)
            now[rows] = leaves[rows, self._answers(node, rows).view(np.uint8)]
        sums = [np.bincount(now + 1, each, len(owners) + 1)[1:] for each in table.inputs]
        scores = np.bincount(owners, table.leaf.scores(np.array(sums, float))).astype(float)
        return Level(leaves, np.array(owners, np.int32)), scores

    def beside(self) -> list[int]:
        data, found = self._table.data, []
        for nodes in self.levels():
            for node, rows in self._below(0, np.arange(data.n_rows), nodes):
                if (cut := self.cuts[node]) and node in nodes:
                    axis = data.axis_of(cut)
                    is_held = np.zeros(
                        data.first_cut[axis + 1] + 1 - data.first_cut[axis], np.bool_
                    )
                    is_held[data.ranks[axis].take(rows) - data.first_cut[axis]] = True
                    held = np.flatnonzero(is_held) + data.first_cut[axis]
                    below = int(held.searchsorted(cut, "right"))
                    for turn, share in enumerate(_STEPS):
                        step = max(turn + 1, round(share * min(below, len(held) - below)))
                        places = (at for at in (below - step, below + step) if 0 < at < len(held))
                        found += [(turn, int(held[at - 1] + held[at] - 1) // 2) for at in places]
        return [cut for _, cut in sorted(found)]

    def _answers(self, node: int, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
        data, cut = self._table.data, self.cuts[node]
        return data.ranks[data.axis_of(cut)].take(rows) <= cut

    def _below(
        self, node: int, rows: NDArray[np.intp], ends: list[int] | tuple[()] = ()
    ) -> Iterator[tuple[int, NDArray[np.intp]]]:
        """The leaves below a node, or the `ends` that come first, with the rows that reach each."""
        if node in ends or not self.cuts[node]:
            yield node, rows
            return
        yes, (to_no, to_yes) = self._answers(node, rows), self._children[node]
        yield from self._below(to_no, rows.compress(~yes), ends)
        yield from self._below(to_yes, rows.compress(yes), ends)
