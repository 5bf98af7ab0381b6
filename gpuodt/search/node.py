"""Subproblems: a cover of rows, and the limits on the tree that is sought for it."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Itemset = tuple[int, ...]  # literals, each `2 * test + answer`

UNLIMITED = 2**30  # as a depth or a number of discrepancies
INFINITE = 2**60  # as a cost

_LIMITS = struct.Struct("<iii")


class Cover(NamedTuple):
    """The rows that satisfy an itemset, as the search sees them."""

    itemset: Itemset
    name: bytes  # equal only for equal rows, so the cache needs no hash to be trusted
    rows: int
    errors: int  # as a leaf
    floor: int  # errors that no tree avoids
    gain: float  # in merit, such as the fall in Gini impurity, under the first test
    stump_errors: int  # under the best single test; illegal if there is none
    stump_test: int
    tests: NDArray[np.int32]  # the legal, distinct tests: by falling merit, then by column
    sides: NDArray[Any]  # how the tests divide it, in the layout of its `Space`


class Node(NamedTuple):
    """A subproblem: the best tree for a cover, within limits."""

    cover: Cover
    depth: int
    leaves: int  # 0 for no limit
    # Taking the test of rank r above the blocks spends r of these, on both paths below it.
    discrepancies: int
    is_block: bool  # shallow enough for one sweep of the kernels to solve it

    @property
    def key(self) -> bytes:
        return self.cover.name + _LIMITS.pack(self.depth, self.leaves, self.discrepancies)

    def within(self, discrepancies: int) -> Node:
        return Node(self.cover, self.depth, self.leaves, discrepancies, self.is_block)

    def leaf_shares(self) -> NDArray[np.int64]:
        """[answer, share]: the ways to share the leaves, the most even first. 0 is no limit."""
        if not self.leaves:
            return np.zeros((2, 1), np.int64)
        most = min(self.leaves - 1, 2 ** (self.depth - 1))
        no = np.arange(self.leaves - most, most + 1)
        no = no[np.abs(2 * no - self.leaves).argsort(kind="stable")]
        return np.stack([no, self.leaves - no])


def extend(itemset: Itemset, test: int, answer: int) -> Itemset:
    return (*itemset, 2 * test + answer)


def both_sides(itemset: Itemset, test: int) -> list[Itemset]:
    """By answer."""
    return [(*itemset, 2 * test), (*itemset, 2 * test + 1)]


def as_array(itemsets: Sequence[Itemset]) -> NDArray[np.int32]:
    length = max(1, *map(len, itemsets))
    return np.array([items + (1,) * (length - len(items)) for items in itemsets], np.int32)
