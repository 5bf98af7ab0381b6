"""The DL8.5 recurrence at one open node (Aglin, Nijssen and Schaus, 2020).

    opt(S, d) = min(leaf(S), min over tests f of  opt(S and not f, d-1) + opt(S and f, d-1) + price)

A *branch* is a test f, with a way to share the leaves when those are limited. Where the paper
recurses into one child at a time, this holds bounds on both children of every branch, in arrays
[answer, rank of the test, share], so that many children can be solved at once and in any order.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gpuodt.objectives.prices import Prices
from gpuodt.search import bounds, plan
from gpuodt.search.cache import Entry, NodeBounds
from gpuodt.search.node import INFINITE, Node

Slot = tuple[int, int, int]  # (answer, rank, share): one child of one branch

_LEAF = Entry(0, 0, plan.LEAF)


class Recurrence:
    def __init__(
        self, node: Node, known: NodeBounds, prices: Prices, min_leaf: int, similarity: bool
    ) -> None:
        self._node, self._prices = node, prices
        self._min_leaf, self._similarity = min_leaf, similarity
        self.best, self.proven = known
        self.tests = node.cover.tests  # [rank]
        self.shares = node.leaf_shares()  # [answer, share]
        self._rows, errors = node.cover.sides[:2, :, self.tests]  # [answer, rank]
        self.leaf = errors[:, :, None].astype(np.int64) * prices.error  # each child as a leaf
        # The cost of each child's best tree so far, which is a leaf unless `plans` has another.
        self.upper = self.leaf.repeat(self.shares.shape[1], axis=2)
        self.plans: dict[Slot, Entry] = {}
        # Bounds on all the trees of each child, and on those within the node's discrepancies.
        self.child_proven = np.minimum(self.upper, prices.split + prices.least)
        only_leaves = (self.shares[:, None] == 1) | (self._rows[:, :, None] < 2 * min_leaf)
        self.child_proven[only_leaves] = self.upper[only_leaves]
        self.lower = self.child_proven.copy()
        self.lower[:, node.discrepancies + 1 :] = self.upper[:, node.discrepancies + 1 :] = INFINITE
        self.update()

    def update(self) -> None:
        """The recurrence itself, on lower bounds and on trees."""
        price, leaf = self._prices.split, self._prices.cost(self._node.cover.errors, 0)
        self.branch_lower = self.lower[0] + self.lower[1] + price
        self.branch_upper = self.upper[0] + self.upper[1] + price
        # Branches that the discrepancies rule out still count towards the proven bound.
        proven = int((self.child_proven[0] + self.child_proven[1]).min()) + price
        self.proven = max(self.proven, min(leaf, proven))
        lower = max(self.best.lower, self.proven, min(leaf, int(self.branch_lower.min())))
        best = self.best
        rank, share = divmod(int(self.branch_upper.argmin()), self.shares.shape[1])
        if (cost := int(self.branch_upper[rank, share])) < best.upper:
            no, yes = (self.plans.get((answer, rank, share), _LEAF) for answer in (0, 1))
            tree = plan.split(self.tests[rank], no.plan, yes.plan)
            best = Entry(lower, cost, tree, rank + max(no.discrepancies, yes.discrepancies))
        self.best = Entry(lower, *best[1:4])

    def unsolved(self, cutoff: int) -> NDArray[np.bool_]:
        """Branch and bound: the unsolved children of the branches that could beat the cutoff."""
        return (self.branch_lower < cutoff) & (self.lower < self.upper)

    def child_bound(self, slot: Slot, cutoff: int) -> int:
        """A child is of use only if it leaves room for its sibling."""
        answer, rank, share = slot
        sibling = int(self.lower[1 - answer, rank, share])
        return cutoff - self._prices.split - sibling

    def learn(self, children: Sequence[tuple[Slot, Node, NodeBounds]]) -> None:
        risen = []
        for slot, node, (entry, proven) in children:
            if proven > self.child_proven[slot]:
                risen.append((node.cover.sides[::2], self.shares[slot[0], slot[2]], proven))
                self.child_proven[slot] = proven
            self.lower[slot] = max(self.lower[slot], entry.lower, proven)
            if entry.upper < self.upper[slot]:
                self.plans[slot] = entry
                self.upper[slot] = entry.upper
        if risen and self._similarity:
            self._bound_similar(
                *map(np.array, zip(*sorted(risen, key=lambda c: -c[1]), strict=True))
            )
        self.update()

    def _bound_similar(
        self, sides: NDArray[np.int64], leaves: NDArray[np.int64], known: NDArray[np.int64]
    ) -> None:
        """Pass the bounds of some children, by falling leaves, on to all that share their rows."""
        shared = sides[..., self.tests]  # rows, then their worst costs if those are not the rows
        similar = bounds.similarity(
            known, shared[:, 0], self._rows, self._min_leaf, self._prices, shared[:, -1]
        )
        # A bound for some number of leaves holds for fewer: each share takes a prefix.
        usable = np.searchsorted(-leaves, -self.shares, side="right")
        similar = np.maximum.accumulate(similar)[usable - 1, [[0], [1]]].swapaxes(1, 2)
        similar *= (usable > 0)[:, None]
        np.maximum(self.child_proven, similar, out=self.child_proven)
        np.maximum(self.lower, similar, out=self.lower)
