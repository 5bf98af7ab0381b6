"""The best subtrees met so far for each cover, one for each number of leaves.

Every start and every move of the local search only shows subtrees to `SizeFrontiers`. Joining the
frontiers from the bottom up prunes those exactly, and moves leaves to where they gain most.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from gpuodt.search import plan
from gpuodt.search.budget import Budget
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import UNLIMITED, Cover, Itemset, Node, both_sides

# A join takes the product of two lengths, so longer frontiers are thinned.
_LONGEST_FRONTIER = 128
_MOST_BYTES, _MEMORY_SHARE = 1 << 26, 8  # at most this part of the memory limit
_COVER_BYTES, _SUBTREE_BYTES = 800, 200  # what Python spends besides the arrays and the plan
_COVER_SECONDS = 1e-4
_COVERS_AT_ONCE = 256


class Subtree(NamedTuple):
    leaves: int
    cost: int
    plan: plan.Plan  # without stubs


# By rising leaves and falling cost. Without a limit on leaves, only the cheapest is kept.
SizeFrontier = list[Subtree]


class SizeFrontiers:
    """Subtrees are legal within the root's limits. All paths to a cover share one frontier."""

    def __init__(self, space: Space, budget: Budget, root: Node) -> None:
        self.space, self.root, self._budget = space, root, budget
        self.limit = root.leaves or UNLIMITED
        self.seconds = 0.0  # of work, as estimated, so that no choice depends on the clock
        self._covers: dict[Itemset, Cover] = {}
        self._frontiers: dict[Itemset, SizeFrontier] = {}
        self._joined: dict[Itemset, tuple[int, SizeFrontier, SizeFrontier]] = {}  # the last of each
        self._cover_bytes = self._frontier_bytes = 0
        self._room = min(_MOST_BYTES, budget.memory.limit // _MEMORY_SHARE) // 2  # for each
        self._begin(root.cover)

    @property
    def nbytes(self) -> int:
        return self._cover_bytes + self._frontier_bytes

    def covers(self, itemsets: Sequence[Itemset]) -> list[Cover]:
        """A cover's own itemset has the same literals, but sorted."""
        keys = list(map(key_of, itemsets))
        found = {key: self._covers.get(key) for key in keys}
        missing = [key for key, cover in found.items() if cover is None]
        for at in range(0, len(missing), self.space.survey_size):
            self._budget.poll()
            if self._cover_bytes > self._room:
                self._covers, self._cover_bytes = {}, 0
            for cover in self.space.survey(missing[at : at + self.space.survey_size]):
                found[cover.itemset] = self._covers[cover.itemset] = cover
                self._cover_bytes += _COVER_BYTES + cover.sides.nbytes + cover.tests.nbytes
        self.seconds += _COVER_SECONDS * (len(missing) + 1)
        return list(filter(None, map(found.get, keys)))

    def node(self, cover: Cover, depth: int = UNLIMITED, leaves: int = 0) -> Node:
        """No deeper than the root's limit allows there."""
        return self.space.node(cover, min(depth, self.root.depth - len(cover.itemset)), leaves)

    def at(self, itemset: Itemset) -> SizeFrontier:
        """Of a place that was added, or lies above one."""
        if (key := key_of(itemset)) not in self._frontiers:
            self._begin(self.covers([key])[0])
        return self._frontiers[key]

    def best(self, itemset: Itemset = (), leaves: int = UNLIMITED) -> Subtree:
        frontier = self.at(itemset)
        return next((each for each in reversed(frontier) if each.leaves <= leaves), frontier[0])

    def add(self, subtrees: Iterable[tuple[Itemset, plan.Plan]], top: Itemset = ()) -> None:
        """Take in subtrees at places below `top`, and carry the gains up to there.

        They may have been made for other rows: a split that is illegal here gives way to the
        subtree on its larger side.
        """
        splits: set[tuple[Itemset, int]] = set()
        waiting = [(itemset, plan.unfold(tree, itemset)) for itemset, tree in subtrees]
        while waiting:
            places = [at for _, tree in waiting for at in tree if len(at) <= self.root.depth]
            places = [at for at in places if key_of(at) not in self._frontiers]
            illegal: dict[Itemset, int] = {}
            for first in range(0, len(places), _COVERS_AT_ONCE):
                part = places[first : first + _COVERS_AT_ONCE]
                covers = zip(part, self.covers(part), strict=True)
                illegal |= {at: cover.rows for at, cover in covers if not self._begin(cover)}
            trees, waiting = waiting, []
            for itemset, tree in trees:
                splits.update(path_to(itemset, top))
                waiting += self._legal_part(itemset, tree, illegal, splits)
        self.join(splits)

    def join(self, splits: Iterable[tuple[Itemset, int]]) -> None:
        """Try each test at its place, over the frontiers of its sides. They must be legal."""
        price, limit = self.space.prices.split, self.limit
        upwards = sorted(splits, key=lambda split: (-len(split[0]), split))
        for count, (itemset, test) in enumerate(upwards, 1):
            if count % _COVERS_AT_ONCE == 0:
                self._budget.poll()
            no, yes = map(self.at, both_sides(itemset, test))
            if self._joined.get(key := key_of(itemset)) == (test, no, yes):
                continue
            by_size: dict[int, tuple[int, plan.Plan, plan.Plan]] = {}
            for a in no:
                for b in yes:
                    if (leaves := a.leaves + b.leaves) > limit:
                        break
                    cost = a.cost + b.cost + price
                    if leaves not in by_size or cost < by_size[leaves][0]:
                        by_size[leaves] = cost, a.plan, b.plan
            joined = [
                Subtree(leaves, cost, plan.split(test, *sides))
                for leaves, (cost, *sides) in by_size.items()
            ]
            self._put(itemset, chain(self.at(itemset), joined))
            self._joined[key] = test, no, yes

    def forget(self, itemset: Itemset) -> SizeFrontier:
        """Take all but the leaf from a frontier, so that worse subtrees can be worked on there."""
        before, (cover,) = self.at(itemset), self.covers([itemset])
        self._put(itemset, [Subtree(1, self.space.prices.cost(cover.errors, 0), plan.LEAF)])
        self._joined.pop(key_of(itemset), None)
        return before

    def merge(self, itemset: Itemset, frontier: SizeFrontier) -> None:
        """Add to a frontier, and carry the gains up to the root."""
        self._put(itemset, chain(self.at(itemset), frontier))
        self.join(path_to(itemset))

    def replace(self, itemset: Itemset, frontier: SizeFrontier) -> None:
        """The places above forget what they had too, or they would keep the old subtrees."""
        for level in range(len(itemset) + 1):
            self.forget(itemset[:level])
        self.merge(itemset, frontier)

    def make_room(self) -> None:
        """Forget all frontiers if they have grown too large, and keep the best tree's."""
        if self._frontier_bytes > self._room:
            tree, self._frontier_bytes = self.best().plan, _nbytes(self.at(()))
            self._frontiers, self._joined = {(): self.at(())}, {}
            self.add([((), tree)])

    def _begin(self, cover: Cover) -> bool:
        """Start a cover's frontier with its leaf and its best stump. False if it is too small."""
        prices = self.space.prices
        if cover.itemset and cover.rows < self.space.min_leaf:
            return False
        subtrees = [Subtree(1, prices.cost(cover.errors, 0), plan.LEAF)]
        if len(cover.itemset) < self.root.depth and cover.stump_errors < prices.illegal:
            stump = plan.split(cover.stump_test, plan.LEAF, plan.LEAF)
            subtrees.append(Subtree(2, prices.cost(cover.stump_errors, 1), stump))
        self._put(cover.itemset, subtrees)
        return True

    def _legal_part(
        self,
        top: Itemset,
        tree: plan.Places,
        illegal: dict[Itemset, int],
        splits: set[tuple[Itemset, int]],
    ) -> Iterator[tuple[Itemset, plan.Places]]:
        """Add the legal splits from the top down, and yield the subtrees that move up a level."""
        waiting = [top]
        while waiting:
            test = tree[itemset := waiting.pop()]
            if test < 0 or len(itemset) >= self.root.depth:
                continue
            sides = both_sides(itemset, test)
            if sides[0] in illegal or sides[1] in illegal:
                larger = max(sides, key=lambda side: illegal.get(side, UNLIMITED))
                splits.update(path_to(itemset, top))
                yield itemset, plan.unfold(subplan(tree, larger), itemset)
            else:
                splits.add((itemset, test))
                waiting += sides

    def _put(self, itemset: Itemset, subtrees: Iterable[Subtree]) -> None:
        """Of equal subtrees, the first stays."""
        frontier: SizeFrontier = []
        for each in sorted(subtrees, key=lambda each: each[:2]):
            if not frontier or (each.cost < frontier[-1].cost and each.leaves <= self.limit):
                frontier.append(each)
        if not self.root.leaves:
            frontier = frontier[-1:]
        while len(frontier) > _LONGEST_FRONTIER:
            del frontier[1:-1:2]
        key = key_of(itemset)
        self._frontier_bytes += _nbytes(frontier) - _nbytes(self._frontiers.get(key, []))
        self._frontiers[key] = frontier


def key_of(itemset: Itemset) -> Itemset:
    return tuple(sorted(itemset))


def path_to(itemset: Itemset, top: Itemset = ()) -> list[tuple[Itemset, int]]:
    """The splits that lead from `top` to a place."""
    return [(itemset[:level], itemset[level] // 2) for level in range(len(top), len(itemset))]


def subplan(tree: plan.Places, top: Itemset) -> plan.Plan:
    return plan.fold({at[len(top) :]: code for at, code in plan.walk(tree, top)})


def _nbytes(frontier: SizeFrontier) -> int:
    return len(frontier) * (_SUBTREE_BYTES + len(frontier[-1].plan)) if frontier else 0
