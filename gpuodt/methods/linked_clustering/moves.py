"""The moves of the local search, compiled.

A move mends one broken pair, by the best new cut at a node above one of its rows or by a new
cluster for that row's leaf. A pair that stays broken gains weight, which leads out of local minima.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numba

from gpuodt.backends.numba_cache import cached
from gpuodt.methods.linked_clustering.points import Ints

_COLUMNS = 12  # that one move looks at
_WORST = 1 << 60

_inner: Any = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)


class State(NamedTuple):
    ranks: Ints  # [columns, rows]
    columns: Ints  # these three are the `Draft`
    cuts: Ints
    clusters: Ints
    leaves: Ints  # [rows]
    labels: Ints  # [rows]
    # [pairs, 3]: two rows, and what it costs that they share a cluster. Below 0, they must.
    pairs: Ints
    seed: Ints  # [1]
    # Scratch.
    below: Ints  # [2, rows]: the leaf that a row would reach by going left, and right
    sides: Ints  # [2, rows]: their clusters
    moved: Ints  # [rows]: the rows at the node
    by_row: Ints  # [rows]
    joint: Ints  # [pairs, 3]: what a pair adds once both of its rows go left
    steps: Ints  # [rows + 1]
    prices: Ints  # [clusters]


@_inner
def _draw(state: State, count: int) -> int:
    state.seed[0] = state.seed[0] * 48271 % 2147483647
    return int(state.seed[0] % count)


@_inner
def _is_broken(state: State, at: int) -> bool:
    together = state.labels[state.pairs[at, 0]] == state.labels[state.pairs[at, 1]]
    return bool(together == (state.pairs[at, 2] > 0))


@_inner
def _best_cluster(state: State, row: int, alone: bool) -> int:
    """For the row's leaf, or else the best other cluster for the row alone."""
    prices, leaves, leaf = state.prices, state.leaves, state.leaves[row]
    for cluster in range(len(prices)):
        prices[cluster] = 0
    for at in range(len(state.pairs)):
        one, other = state.pairs[at, 0], state.pairs[at, 1]
        has_one = one == row if alone else leaves[one] == leaf
        has_other = other == row if alone else leaves[other] == leaf
        if has_one != has_other:
            prices[state.labels[other if has_one else one]] += state.pairs[at, 2]
    if alone:
        prices[state.labels[row]] = _WORST
    best, first = _WORST, _draw(state, len(prices))
    chosen = first
    for step in range(len(prices)):
        cluster = (first + step) % len(prices)
        if prices[cluster] < best:
            best, chosen = prices[cluster], cluster
    return chosen


@_inner
def _route(state: State, row: int, height: int, node: int) -> int:
    """Fill `moved`, `below` and `sides` for the node this far above a row. Returns its rows."""
    count, n_nodes, prefix = 0, len(state.cuts), state.leaves[row] >> height
    for each in range(len(state.leaves)):
        state.sides[0, each] = state.sides[1, each] = state.labels[each]
        state.by_row[each] = 0
        if state.leaves[each] >> height == prefix:
            state.moved[count] = each
            count += 1
            for side in range(2):
                at = 2 * node + 1 + side
                while at < n_nodes:
                    at = 2 * at + 1 + (state.ranks[state.columns[at], each] > state.cuts[at])
                state.below[side, each] = at - n_nodes
                state.sides[side, each] = state.clusters[at - n_nodes]
    return count


@_inner
def _best_cut(state: State, node: int, count: int) -> tuple[int, int]:
    """The column and cut that break the least weight. The column is -1 if that is more than now."""
    left, right, steps, joint = state.sides[0], state.sides[1], state.steps, state.joint
    all_right = n_joint = 0  # the cost, above the present one, of sending every row right
    for at in range(len(state.pairs)):
        one, other, weight = state.pairs[at, 0], state.pairs[at, 1], state.pairs[at, 2]
        neither = weight * (right[one] == right[other])
        all_right += neither - weight * (state.labels[one] == state.labels[other])
        if left[one] != right[one] or left[other] != right[other]:
            by_one = weight * (left[one] == right[other]) - neither
            by_other = weight * (right[one] == left[other]) - neither
            state.by_row[one] += by_one
            state.by_row[other] += by_other
            by_both = weight * (left[one] == left[other]) - neither - by_one - by_other
            if by_both:
                joint[n_joint, 0], joint[n_joint, 1], joint[n_joint, 2] = one, other, by_both
                n_joint += 1
    n_columns = len(state.ranks)
    best, ties, chosen, chosen_cut = 0, 0, -1, -1
    for trial in range(min(n_columns, _COLUMNS)):
        column = (state.columns[node] + trial) % n_columns
        if trial and n_columns > _COLUMNS:
            column = _draw(state, n_columns)
        ranks, low, high = state.ranks[column], len(steps), 0
        for at in range(count):
            row = state.moved[at]
            steps[ranks[row] + 1] += state.by_row[row]
            low, high = min(low, ranks[row]), max(high, ranks[row] + 1)
        for at in range(n_joint):
            steps[max(ranks[joint[at, 0]], ranks[joint[at, 1]]) + 1] += joint[at, 2]
        cost = all_right
        for cell in range(low, high + 1):
            cost += steps[cell]
            steps[cell] = 0
            if cost <= best:
                ties = 1 if cost < best else ties + 1
                best = cost
                if _draw(state, ties) == 0:
                    chosen, chosen_cut = column, cell - 1
    return chosen, chosen_cut


@_inner
def _take(state: State, node: int, count: int, column: int, cut: int) -> bool:
    """Make this cut, unless it empties a cluster."""
    sizes, ranks = state.prices, state.ranks[column]
    for cluster in range(len(sizes)):
        sizes[cluster] = 0
    for row in range(len(state.labels)):
        sizes[state.sides[int(ranks[row] > cut), row]] += 1
    for at in range(count):
        if not sizes[state.labels[state.moved[at]]]:
            return False
    state.columns[node], state.cuts[node] = column, cut
    for at in range(count):
        row = state.moved[at]
        side = int(ranks[row] > cut)
        state.leaves[row], state.labels[row] = state.below[side, row], state.sides[side, row]
    return True


@_inner
def _move(state: State, row: int, depth: int) -> None:
    leaf, clusters = state.leaves[row], state.clusters
    own, sibling, kind = clusters[leaf], clusters[leaf ^ 1], _draw(state, depth + 2)
    height = max(kind - 1, 1)
    node = ((leaf + len(clusters)) >> height) - 1
    if kind == 0:
        clusters[leaf] = _best_cluster(state, row, False)
    elif kind == 1:  # a new cut too, with the row's best cluster on one side
        side = leaf ^ _draw(state, 2)
        clusters[side ^ 1] = own if _draw(state, 2) else sibling
        clusters[side] = _best_cluster(state, row, True)
    count = _route(state, row, height, node)
    column, cut = (state.columns[node], state.cuts[node])
    if kind:
        column, cut = _best_cut(state, node, count)
    if column < 0 or not _take(state, node, count, column, cut):
        clusters[leaf], clusters[leaf ^ 1] = own, sibling


def _mend(state: State, depth: int, most: int) -> int:
    """The moves after which all pairs held; -1 if `most` were too few."""
    for made in range(most + 1):
        broken, pair = 0, -1
        for at in range(len(state.pairs)):
            if _is_broken(state, at):
                broken += 1
                if _draw(state, broken) == 0:
                    pair = at
        if not broken:
            return made
        if made < most:
            _move(state, state.pairs[pair, _draw(state, 2)], depth)
            if _is_broken(state, pair):
                state.pairs[pair, 2] += 1 if state.pairs[pair, 2] > 0 else -1
    return -1


mend = cached(numba.njit(_mend, nogil=True, _nrt=False))
