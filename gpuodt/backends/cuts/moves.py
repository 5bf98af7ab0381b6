"""The best cut of every axis for some nodes of a tree, while the tests below them stay."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cuts.table import Table


class Level(NamedTuple):
    """Nodes that share no row. Each has its own leaves, numbered over the whole level."""

    # [rows, answer]: the leaf that a row would reach by each answer to its node's test. Both are -1
    # for a row that is in no node.
    leaves: NDArray[np.int32]
    owners: NDArray[np.int32]  # [leaves]: the node, from 0 and rising


class Moves(NamedTuple):
    """[axes, nodes], for the first best cut that leaves each leaf empty or large enough."""

    score: NDArray[np.float64]  # of the node's leaves; minus infinity if there is no such cut
    cut: NDArray[np.int32]  # the middle one of those that part the node's rows alike


BestMoves = Callable[[Level], Moves]


def no_moves(table: Table, level: Level) -> Moves:
    shape = len(table.data.ranks), int(level.owners[-1]) + 1
    return Moves(np.full(shape, -np.inf), np.zeros(shape, np.int32))


def best_moves(table: Table, level: Level) -> Moves:
    """In NumPy: running sums down each axis, for one leaf at a time."""
    moves, nodes = no_moves(table, level), np.append(level.owners, -1)[level.leaves[:, 0]]
    for axis, (order, ranks) in enumerate(zip(table.data.order, table.data.ranks, strict=True)):
        for node in range(moves.score.shape[1]):
            rows = (order >> 1)[nodes[order >> 1] == node]
            no, yes = level.leaves[rows].T
            scores = _running(table, rows, yes) + _running(table, rows[::-1], no[::-1])[:, ::-1]
            own = ranks[rows]
            is_cut = (own[1:] > own[:-1]) & (scores[1, 1:-1] == 0)
            if is_cut.any():
                at = np.where(is_cut, scores[0, 1:-1], -np.inf).argmax()
                moves.score[axis, node] = scores[0, at + 1]
                moves.cut[axis, node] = (int(own[at]) + int(own[at + 1]) - 1) // 2
    return moves


def _running(table: Table, rows: NDArray[np.intp], leaves: NDArray[np.int32]) -> NDArray[np.int64]:
    """[score / leaves that are too small, rows + 1], as the rows join their leaves in turn."""
    changes = np.zeros((2, len(rows) + 1), np.int64)
    for leaf in np.unique(leaves):
        (own,) = (leaves == leaf).nonzero()
        scores = table.leaf.scores(table.inputs.take(rows[own], axis=1).cumsum(axis=1))
        is_small = np.arange(1, len(own) + 1) < table.min_leaf
        changes[:, own + 1] = np.diff([scores, is_small], prepend=0)
    return changes.cumsum(axis=1)
