"""Which leaves of a tree are ordered, and the closest values that keep that order.

A leaf is its *path*: a row of literals from the root, padded with 1.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numba import intp

from gpuodt.backends.cpu.simd import no_unrolling
from gpuodt.backends.cpu.target import entry, inner

_UPPER = -1  # the mark of a leaf that is in the upper part of its pool


class Order(NamedTuple):
    """The tests as sets of values. An *atom* is the values of a column that no test tells apart."""

    column: Any  # int32 [tests + 1]; -1 for position 0
    rank: Any  # int8 [literals]: -1 if this side must be the lower, 1 if the higher, else 0
    atoms: Any  # int64 [literals, words]: those of its column for which the literal holds
    known: Any  # int64 [tests + 1, words]: those of its column that are not missing


class Pools(NamedTuple):
    """Leaves to be fitted, their fit, and room to find it. Arrays are by leaf unless noted."""

    slot: Any  # its row in the paths
    mean: Any
    weight: Any
    value: Any  # the answer
    pool: Any  # leaves share a number, from 0, if they were given one value
    surplus: Any
    first_arc: Any
    mark: Any
    via: Any
    queue: Any
    # Arc 2e leads from the lower leaf of an ordered pair to the higher, and 2e + 1 leads back.
    target: Any  # [arcs]
    next_arc: Any  # [arcs]
    flow: Any  # [pairs]

    @classmethod
    def empty(cls, n_leaves: int) -> Pools:
        pairs = n_leaves * (n_leaves - 1) // 2
        slot, pool, first_arc, mark, via, queue = np.empty((6, n_leaves), np.int64)
        mean, weight, value, surplus = np.empty((4, n_leaves))
        (target, next_arc), flow = np.empty((2, 2 * pairs), np.int32), np.empty(pairs)
        fitted = slot, mean, weight, value, pool
        return cls(*fitted, surplus, first_arc, mark, via, queue, target, next_arc, flow)


@inner
def _meet(order: Order, paths: Any, x: int, y: int, test: int) -> bool:
    """Whether two leaves share a value of a test's column; if they are one leaf, a known value."""
    no_unrolling()
    for word in range(order.atoms.shape[1]):
        common = order.known[test, word] if x == y else -1
        for at in range(paths.shape[1]):
            if order.column[paths[x, at] >> 1] == order.column[test]:
                common &= order.atoms[paths[x, at], word]
            if order.column[paths[y, at] >> 1] == order.column[test]:
                common &= order.atoms[paths[y, at], word]
        if common:
            return True
    return False


@inner
def compare(order: Order, paths: Any, x: int, y: int) -> int:
    """-1 if leaf x must be no higher than leaf y, 1 if no lower, and 0 if either may be higher.

    A row can move from one to the other through one column only if the split that parts them is on
    that column, and they overlap in every other.
    """
    no_unrolling()
    at = 0
    while paths[x, at] == paths[y, at]:
        at += 1
    parting, rank = intp(paths[x, at] >> 1), intp(order.rank[paths[x, at]])
    if rank == 0:
        return 0
    for below in range(at + 1, paths.shape[1]):
        test = intp(paths[x, below] >> 1)
        is_other = test > 0 and order.column[test] != order.column[parting]
        if is_other and not _meet(order, paths, x, y, test):
            return 0
    return rank * (_meet(order, paths, x, x, parting) and _meet(order, paths, y, y, parting))


@inner
def _link(order: Order, paths: Any, n: int, pools: Pools) -> bool:
    """Join the ordered leaves by arcs. Says whether some pair's means are in the wrong order."""
    no_unrolling()
    arc, is_broken = 0, False
    for x in range(n):
        pools.first_arc[x] = -1
        for y in range(x):
            rank = compare(order, paths, pools.slot[x], pools.slot[y])
            if rank:
                low = x if rank < 0 else y
                high = x + y - low
                is_broken |= pools.mean[low] > pools.mean[high]
                pools.target[arc], pools.next_arc[arc] = high, pools.first_arc[low]
                pools.target[arc + 1], pools.next_arc[arc + 1] = low, pools.first_arc[high]
                pools.first_arc[low], pools.first_arc[high], arc = arc, arc + 1, arc + 2
    return is_broken


@inner
def _centre(n: int, pools: Pools, pool: int) -> None:
    """Give a pool its mean, and each of its leaves the surplus over that, with no flow yet."""
    no_unrolling()
    # Means are taken from the heaviest leaf's, so that it costs the light ones no digits.
    heaviest = origin = total = shift = 0.0
    for x in range(n):
        if pools.pool[x] == pool and pools.weight[x] > heaviest:
            heaviest, origin = pools.weight[x], pools.mean[x]
    for x in range(n):
        if pools.pool[x] == pool:
            total += pools.weight[x]
            shift += pools.weight[x] * (pools.mean[x] - origin)
    for x in range(n):
        if pools.pool[x] == pool:
            pools.value[x], pools.mark[x] = origin + shift / total, 0
            pools.surplus[x] = pools.weight[x] * (pools.mean[x] - origin - shift / total)
            arc = pools.first_arc[x]
            while arc >= 0:
                pools.flow[arc >> 1], arc = 0.0, pools.next_arc[arc]


@inner
def _augment(pools: Pools, source: int, stamp: int) -> int:
    """Send surplus to the nearest leaf that lacks some, or else mark and count all within reach."""
    no_unrolling()
    pools.queue[0], pools.mark[source] = source, stamp
    done, size = 0, 1
    while done < size and pools.surplus[pools.queue[done]] >= 0:
        arc = pools.first_arc[pools.queue[done]]
        while arc >= 0:
            y = pools.target[arc]
            is_new = pools.pool[y] == pools.pool[source] and _UPPER < pools.mark[y] < stamp
            if is_new and (arc & 1 == 0 or pools.flow[arc >> 1] > 0):
                pools.queue[size], pools.mark[y], pools.via[y] = y, stamp, arc
                size += 1
            arc = pools.next_arc[arc]
        done += 1
    if done == size:
        for at in range(size):
            pools.mark[pools.queue[at]] = _UPPER
        return size
    x = sink = pools.queue[done]
    amount = min(pools.surplus[source], -pools.surplus[sink])
    while x != source:
        if pools.via[x] & 1:
            amount = min(amount, pools.flow[pools.via[x] >> 1])
        x = intp(pools.target[pools.via[x] ^ 1])
    pools.surplus[source] -= amount
    pools.surplus[sink] += amount
    while sink != source:
        pools.flow[pools.via[sink] >> 1] += -amount if pools.via[sink] & 1 else amount
        sink = intp(pools.target[pools.via[sink] ^ 1])
    return 0


@inner
def fit(order: Order, paths: Any, n: int, pools: Pools) -> int:
    """The isotonic regression of the first n leaves. Returns the number of pools.

    The leaves whose values lie above their pool's mean are the upward closed set with the greatest
    surplus, which a maximum flow finds. That parts the pool, until no such set is left.
    """
    no_unrolling()
    is_broken = _link(order, paths, n, pools)
    for x in range(n):
        pools.value[x], pools.pool[x] = pools.mean[x], 0 if is_broken else x
    pool, count = intp(0), intp(1)
    while is_broken and pool < count:
        _centre(n, pools, pool)
        size = upper = stamp = intp(0)
        for x in range(n):
            size += pools.pool[x] == pool
            while pools.pool[x] == pool and pools.surplus[x] > 0 and pools.mark[x] != _UPPER:
                stamp += 1
                upper += _augment(pools, x, stamp)
        if 0 < upper < size:
            for x in range(n):
                if pools.pool[x] == pool and pools.mark[x] == _UPPER:
                    pools.pool[x] = count
            count += 1
        else:
            pool += 1
    return count if is_broken else n


@entry
def project(order: Order, paths: Any, pools: Pools) -> None:
    """`fit` for all leaves, after which no rounding leaves a value below one that it must reach."""
    no_unrolling()
    fit(order, paths, len(paths), pools)
    is_settled = False
    while not is_settled:
        is_settled = True
        for x in range(len(paths)):
            arc = pools.first_arc[x]
            while arc >= 0:
                if arc & 1 == 0 and pools.value[pools.target[arc]] < pools.value[x]:
                    pools.value[pools.target[arc]], is_settled = pools.value[x], False
                arc = pools.next_arc[arc]
