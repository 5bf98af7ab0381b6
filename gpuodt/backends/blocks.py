"""The best trees of blocks, from a sweep's table of depth-2 subtrees: the recurrence, twice.

Costs are arrays whose first axis is the number of leaves allowed, less one. Without a limit on
leaves that axis has length 1. `kernels/trees.cu` does the same on a device.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import ILLEGAL, ILLEGAL_TICKS, Blocks, Subtrees, Trees

Whole = NDArray[np.signedinteger[Any]]

_SIZES, _ANSWERS = np.arange(16), np.arange(2)
_NEVER = np.iinfo(np.int64).max


def best_trees(job: Blocks, subtrees: Subtrees) -> Trees:
    """From the table of some of the roots, the best trees so far."""
    cells: Whole = subtrees.errors.swapaxes(0, 1)  # [size, parent, answer, answer, a, b]
    illegal = job.error * (ILLEGAL if cells.dtype == np.int32 else ILLEGAL_TICKS)
    if job.split:
        splits = _SIZES[:4].reshape(4, 1, 1, 1, 1, 1)
        cells = cells.astype(np.int64) * job.error + splits * job.split
    trees = _of_depth_2(job, cells[:, :, 1, 1, 0, 0], subtrees.top.T)
    if job.depth == 2:
        return trees
    if job.split:
        cells = np.minimum.accumulate(cells) if job.leaves[0] else cells.min(0, keepdims=True)
    sides = cells[:, :, 1, :, 0]  # of each top test: [size, parent, answer, position]
    _deepen(job, trees, sides, 3, illegal)
    if job.depth == 3:
        return trees

    cells = np.minimum(cells, cells.transpose(0, 1, 3, 2, 5, 4))
    by_second = _join(job, cells[:, :, :, 0], cells[:, :, :, 1], illegal)
    # Position 0 stands for no second test: the side is a depth-2 subtree.
    by_second[..., 0] = sides[_SIZES[: len(by_second)].clip(max=3)]
    parent, size = _deepen(job, trees, np.minimum(by_second.min(axis=-1), illegal), 4, illegal)
    tied = np.zeros((len(job.tests), 2, job.tests.shape[1]), np.int8) if job.ties else None
    if len(parent):
        _name_seconds(job, trees, tied, cells, by_second, parent, size)
    return trees._replace(tied=tied)


def _of_depth_2(job: Blocks, costs: Whole, tops: Whole) -> Trees:
    """`costs` and `tops` are [size, parent]."""
    costs, tops, n_sizes = costs.astype(np.int64), tops.copy(), job.n_sizes
    for size in range(1, len(costs)):
        fewer, own = costs[size - 1], costs[size]
        stays = (fewer < own) | ((fewer == own) & (tops[size - 1] <= tops[size]))
        own[stays], tops[size, stays] = fewer[stays], tops[size - 1, stays]
    kept = _SIZES[:n_sizes].clip(max=3) if n_sizes > 1 else slice(-1, None)
    depth = np.full((len(job.tests), n_sizes), 2)
    tests, leaves = np.zeros((*depth.shape, 3), np.int64), None
    tests[..., 0] = tops[kept].T
    if n_sizes > 1:
        leaves = np.zeros((*depth.shape, 7), np.int64)
        leaves[..., 0] = _SIZES[:n_sizes] + 1
    return Trees(costs[kept].T, depth, tests, leaves)


def _deepen(job: Blocks, trees: Trees, sides: Whole, depth: int, illegal: int) -> tuple[Whole, ...]:
    """Take the best test over two of `sides` where that costs less. Returns (parent, size)."""
    by_top = _join(job, sides[:, :, 0, 1:], sides[:, :, 1, 1:], illegal)
    if not by_top.size:
        return _SIZES[:0], _SIZES[:0]
    if len(by_top) < job.n_sizes:
        by_top = by_top[_SIZES.clip(max=len(by_top) - 1)]
    costs = by_top.min(axis=-1).T
    better = parent, size = (costs < trees.cost).nonzero()
    top = by_top[size, parent].argmin(axis=-1) + 1
    trees.cost[better], trees.depth[better] = costs[better], depth
    trees.tests[parent, size, 0] = top
    if trees.leaves is not None:
        both = sides[:, parent, :, top]  # [tree, size, answer]
        trees.leaves[parent, size, 1:3] = _share(both, np.minimum(size + 1, 2 * len(sides)))
    return better


def _name_seconds(
    job: Blocks,
    trees: Trees,
    tied: NDArray[np.int8] | None,
    cells: Whole,
    by_second: Whole,
    parent: Whole,
    size: Whole,
) -> None:
    """Fill in the level below the top, for the trees of depth 4."""
    leaves, each, top = trees.leaves, parent[:, None], trees.tests[parent, size, :1]
    shares = np.ones_like(top) if leaves is None else leaves[parent, size, 1:3]
    costs = by_second[shares - 1, each, _ANSWERS, top]  # [tree, answer, second]
    trees.tests[parent, size, 1:] = second = costs.argmin(axis=-1)
    if leaves is not None:
        below = _share(cells[:, each, _ANSWERS, :, top, second], shares) * (second > 0)[..., None]
        leaves[parent, size, 3:] = below.reshape(-1, 4)
    if tied is None:
        return
    is_tied = (costs == costs.min(axis=-1, keepdims=True)) & (second > 0)[..., None]
    if leaves is None:
        tied[parent] = is_tied
        return
    tree, answer, at = (is_tied & (size + 1 == job.leaves[parent])[:, None, None]).nonzero()
    both = cells[:, parent[tree], answer, :, top[tree, 0], at]
    tied[parent[tree], answer, at] = 1 + _share(both, shares[tree, answer])[:, 0]


def _share(sides: Whole, leaves: Whole) -> Whole:
    """[..., answer]: the first best way to share the leaves, from costs [..., size, answer]."""
    most = sides.shape[-2]
    left = leaves[..., None] - 2 - _SIZES[:most]  # the size of "yes", by that of "no"
    yes = np.take_along_axis(sides[..., 1], left.clip(0, most - 1), axis=-1)
    costs = np.where((left >= 0) & (left < most), sides[..., 0] + yes, np.int64(_NEVER))
    no = costs.argmin(axis=-1) + 1
    return np.stack([no, leaves - no], axis=-1)


def _join(job: Blocks, no: Whole, yes: Whole, illegal: int) -> Whole:
    """The cost of a split over two subtrees, for the best sharing of the leaves."""
    if not job.leaves[0]:
        joined = no + yes
    else:
        joined = np.full((2 * len(no), *no.shape[1:]), illegal, no.dtype)
        for size, cost in enumerate(no):
            part = joined[size + 1 : size + 1 + len(yes)]
            np.minimum(part, cost + yes, out=part)
    if job.split:
        joined += job.split
    return joined
