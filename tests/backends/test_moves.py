from itertools import pairwise

import numpy as np
import pytest

from gpuodt.backends import open_moves
from gpuodt.backends.cuts.moves import Level
from tests.support.cuts import always_rank, ranked_table
from tests.support.objectives import IN_KERNELS


def naive_move(table, level, axis, node):
    rows = np.flatnonzero(np.append(level.owners, -1)[level.leaves[:, 0]] == node)
    ranks, best = table.data.ranks[axis, rows], (-np.inf, 0)
    held = np.unique(ranks).tolist()
    for low, high in pairwise(held):
        reached = level.leaves[rows, (ranks <= low) * 1]
        leaves = [rows[reached == leaf] for leaf in np.unique(reached)]
        sums = np.array([table.inputs[:, each].sum(axis=1) for each in leaves]).T.copy()
        if min(map(len, leaves)) >= table.min_leaf and table.leaf.scores(sums).sum() > best[0]:
            best = table.leaf.scores(sums).sum(), (low + high - 1) // 2
    return best


@pytest.mark.parametrize("name", ["numpy", "cpu"])
@pytest.mark.parametrize("min_leaf", [1, 4])
@pytest.mark.parametrize("kind", ["errors", *IN_KERNELS])
def test_each_node_gets_the_best_cut_of_each_axis(name, min_leaf, kind, monkeypatch):
    always_rank(monkeypatch)
    rng = np.random.default_rng([min_leaf, len(kind)])
    table = ranked_table(kind, rng, 90, 3, 3, min_leaf)
    nodes = rng.integers(-1, 3, 90)
    leaves = 3 * nodes[:, None] + np.column_stack([rng.integers(2, size=90), np.full(90, 2)])
    leaves[nodes < 0] = -1
    level = Level(leaves.astype(np.int32), np.arange(3, dtype=np.int32).repeat(3))
    moves = open_moves(name, table, 1)(level)
    for axis, node in np.ndindex(moves.score.shape):
        found = moves.score[axis, node], moves.cut[axis, node]
        assert found == naive_move(table, level, axis, node)
    assert np.isfinite(moves.score).any()
