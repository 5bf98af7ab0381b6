"""Strategies: which children of a frame go next, and in how many passes the root is searched."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.search.frames.binary.recurrence import Recurrence
from gpuodt.search.node import UNLIMITED, Node

Visits = NDArray[np.int32]  # [answer, rank, share]: the steps that each child has had
# Gives each branch's place in the queue, and each child's claim to go before its sibling. None
# keeps the branches in their own order.
Policy = Callable[[Recurrence, Visits], tuple[NDArray[np.float64] | None, NDArray[np.int64]]]


def depth_first(children: Recurrence, visits: Visits) -> tuple[None, NDArray[np.int64]]:
    """DL8.5's order. The child with more errors goes first: alone it may rule the branch out."""
    return None, children.leaf


def best_first(
    children: Recurrence, visits: Visits
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """By a guess at each branch's optimum.

    A child's guess starts at its lower bound, and moves to its incumbent as work on it goes by. So
    every branch gets a look, and the most promising get the rest of the time.
    """
    gap = children.upper - children.lower
    guess = children.lower + gap * (visits / (visits + 1))
    return guess[0] + guess[1], gap // (visits + 1)


def one_pass(root: Node, block_depth: int) -> Iterator[int]:
    yield UNLIMITED


def growing_passes(root: Node, block_depth: int) -> Iterator[int]:
    """Limited discrepancy search: from the greedy path, by growing limits, to the full search."""
    limit = 0
    while limit < len(root.cover.tests) and not root.is_block:
        yield limit
        limit += 1 + limit // 4
    yield UNLIMITED


def needful_passes(root: Node, block_depth: int) -> Iterator[int]:
    """With one level above the blocks, a single pass visits them in the same order."""
    return (one_pass if root.depth <= block_depth + 1 else growing_passes)(root, block_depth)


class Strategy(NamedTuple):
    policy: Policy
    passes: Callable[[Node, int], Iterator[int]]


STRATEGIES = {
    "auto": Strategy(depth_first, needful_passes),
    "dfs": Strategy(depth_first, one_pass),
    "best_first": Strategy(best_first, one_pass),
    "lds": Strategy(depth_first, growing_passes),
}
