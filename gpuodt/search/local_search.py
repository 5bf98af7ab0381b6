"""Starts and local search: the order in which moves are tried, and which of them are kept."""

from __future__ import annotations

import random
from collections.abc import Iterator

from gpuodt.objectives.prices import NO_BOUND
from gpuodt.search import moves, plan, ties
from gpuodt.search.cache import Entry
from gpuodt.search.driver import Driver
from gpuodt.search.incumbent import Incumbent
from gpuodt.search.node import INFINITE, UNLIMITED, Itemset, Node, both_sides
from gpuodt.search.size_frontiers import SizeFrontiers, key_of, subplan

_OVERGROWTH = 4  # CART's tree is pruned from this many times the leaves allowed
_FIRST_SPLITS = 256  # of CART's tree, if the leaves are not limited
_EXACT_SHARE = 0.4  # of the work, for optimal subtrees of depth 3 and more
_QUICK_OPTIMUM_SECONDS = 1.0  # the optimum under a smaller depth limit then waits for no share
_LONGEST_SUBTREE_SECONDS = 2.0
# A trial goes on while it is within this share of its rival, plus so many times its last gain.
_NEAR, _PACE = 0.1, 6
_PATIENCE = 40  # fruitless turns for each leaf, before the search gives up
_PLACES_A_STEP = 16
_MOST_LEAVES = 128  # below a test that is changed, since each of them takes a survey
_REMEMBERED = 1 << 14  # moves that were tried

Steps = Iterator[None]


class LocalSearch:
    """Its current tree is the best on the root's frontier. That may be a little worse than the
    incumbent, which is how it leaves a local optimum.
    """

    def __init__(self, driver: Driver, incumbent: Incumbent) -> None:
        self._driver, self._incumbent, self._root = driver, incumbent, incumbent.root
        self.frontiers = SizeFrontiers(driver.space, driver.budget, self._root)
        self._random = random.Random(0)
        self._tried: set[int] = set()  # hashes of moves: a collision only skips one
        self._depth = 2  # the greatest for which the whole tree was solved
        self._exact_seconds = 0.0
        self._taken = INFINITE  # the cost of the last incumbent that the frontiers were shown
        self._leaf_price = 0.0  # what one of the limited leaves is worth

    def steps(self) -> Steps:
        frontiers, self._taken = self.frontiers, INFINITE
        self._take_incumbent()
        yield from self._solve_two_levels([()], ())
        for by_entropy in (False, True):
            splits = _OVERGROWTH * self._root.leaves or _FIRST_SPLITS
            yield from moves.grow(frontiers, [()], splits, (), by_entropy)
        fruitless, settled = 0, b""
        while fruitless < _PATIENCE * frontiers.best().leaves:
            yield
            self._take_incumbent()
            frontiers.make_room()
            before = self._incumbent.best.upper
            if not self._solve_next(is_settled=frontiers.best().plan == settled):
                if frontiers.best().plan == settled:
                    yield from self._trial()
                else:
                    yield from self._descend((), UNLIMITED)
                    settled = frontiers.best().plan
            self.offer()
            fruitless = 0 if self._incumbent.best.upper < before else fruitless + 1

    def offer(self) -> None:
        if (best := self.frontiers.best()).cost < self._incumbent.best.upper:
            self._taken = best.cost
            self._incumbent.offer(Entry(NO_BOUND, best.cost, best.plan))

    def _take_incumbent(self) -> None:
        """Go on from a tree that was found elsewhere."""
        if (best := self._incumbent.best).upper < self._taken:
            tree = ties.fill_stubs(self._driver, plan.unfold(best.plan))
            self.frontiers.add([((), plan.fold(tree))])
            self._taken = best.upper

    def _descend(self, top: Itemset, leaves: int, rival: int = INFINITE) -> Steps:
        """Change single tests, and solve the lowest two levels, until neither gains.

        It gives up once its pace shows that it will not get down to the cost of a `rival`.
        """
        frontiers = self.frontiers
        while True:
            before = frontiers.best(top, leaves)
            if rival == INFINITE:
                self._price_a_leaf()
            # Moves on other trees may have improved the frontiers below since this one was made.
            frontiers.add([(top, before.plan)], top)
            tree = plan.unfold(before.plan, top)
            yield from self._retest(tree, top)
            near = rival + _NEAR * abs(rival)
            if before.cost == frontiers.best(top, leaves).cost <= near:
                bottom = [at for at, count in _leaves_below(tree).items() if count <= 4]
                yield from self._solve_two_levels(bottom, top)
            cost = frontiers.best(top, leaves).cost
            if cost >= before.cost or cost > near + _PACE * (before.cost - cost):
                return

    def _price_a_leaf(self) -> None:
        """A little under what the tree would lose with a leaf fewer, if it has none to spare."""
        *smaller, best = self.frontiers.at(())
        self._leaf_price = 0.0
        if smaller and best.leaves == self._root.leaves:
            loss = (smaller[-1].cost - best.cost) / (best.leaves - smaller[-1].leaves)
            self._leaf_price = 0.75 * loss

    def _retest(self, tree: plan.Places, top: Itemset) -> Steps:
        if not self._driver.space.tells_sides:
            return
        splits = [at for at, count in _leaves_below(tree).items() if 1 < count <= _MOST_LEAVES]
        for last in range(len(splits), 0, -_PLACES_A_STEP):
            part = splits[max(last - _PLACES_A_STEP, 0) : last]
            part = [at for at in part if self._is_new(at, *plan.codes(subplan(tree, at)))]
            proposals = [moves.retest(self.frontiers, tree, at, self._leaf_price) for at in part]
            self.frontiers.add(filter(None, proposals), top)
            yield

    def _solve_two_levels(self, places: list[Itemset], top: Itemset) -> Steps:
        places = [at for at in places if len(at) + 2 <= self._root.depth and self._is_new(at, 2)]
        for first in range(0, len(places), _PLACES_A_STEP):
            part = places[first : first + _PLACES_A_STEP]
            nodes = [self.frontiers.node(cover, 2) for cover in self.frontiers.covers(part)]
            moves.solve(self.frontiers, self._driver, list(zip(part, nodes, strict=True)), top)
            yield

    def _solve_next(self, is_settled: bool) -> bool:
        """Solve the quickest subtree that is yet to be solved, if its turn has come."""
        frontiers = self.frontiers
        tree = plan.unfold(frontiers.best().plan)
        # The optimum of the whole tree under a smaller depth limit does not wait for a descent.
        sizes = _leaves_below(tree) if is_settled else {(): 0}
        allowed = _EXACT_SHARE * frontiers.seconds - self._exact_seconds if is_settled else 0
        options = []
        for itemset, leaves in sizes.items():
            if (leaves <= _MOST_LEAVES or not itemset) and (
                node := self._unsolved(itemset, leaves)
            ):
                seconds = moves.exact_seconds(frontiers, node)
                if not itemset and seconds < _QUICK_OPTIMUM_SECONDS and node.depth <= 4:
                    options.append((0.0, itemset, node))
                elif seconds <= min(allowed, _LONGEST_SUBTREE_SECONDS if itemset else allowed):
                    options.append((seconds, itemset, node))
        if not options:
            return False
        seconds, itemset, node = min(options, key=lambda option: option[:2])
        self._is_new(itemset, node.depth)
        self._exact_seconds += seconds
        if not itemset:
            self._depth = node.depth
            # A long sweep shows its gains as it goes, in case the time runs out.
            self._driver.solve(
                node,
                INFINITE if node.is_block else self._incumbent.best.upper,
                watch=lambda found: self._incumbent.offer(found.entry),
            )
        if itemset or node.is_block:
            moves.solve(frontiers, self._driver, [(itemset, node)], ())
        return True

    def _unsolved(self, itemset: Itemset, leaves: int) -> Node | None:
        """A place's next subproblem that has room for its present leaves. The root's need not."""
        root, key = self._root, key_of(itemset)
        depth = max(3, (leaves - 1).bit_length()) if itemset else self._depth + 1
        while itemset and hash((key, depth)) in self._tried:
            depth += 1
        if (itemset and leaves == 1) or depth > root.depth - max(len(itemset), 1):
            return None
        share = min(leaves + 1, root.leaves) if itemset else root.leaves
        node = self.frontiers.node(self.frontiers.covers([itemset])[0], depth, share)
        return node if node.depth == depth else None

    def _trial(self) -> Steps:
        """Force another test on one split, and see what its subtree can then be made into."""
        frontiers, draw, current = self.frontiers, self._random, self.frontiers.best()
        tree = plan.unfold(current.plan)
        sizes = list(_leaves_below(tree).items())
        top, leaves = draw.choice(
            [(at, n) for at, n in sizes if 2 < n <= _MOST_LEAVES] or sizes[-1:]
        )
        (cover,), old = frontiers.covers([top]), subplan(tree, top)
        if not (len(cover.tests) and frontiers.node(cover).depth):
            return
        below = [code for code in plan.codes(old) if code > 0][1:]
        if below and draw.random() < 0.4:
            test = draw.choice(below)
        else:
            test = int(cover.tests[int(len(cover.tests) * draw.random() ** 3)])
        share = leaves if self._root.leaves else UNLIMITED
        rival, aside = frontiers.best(top, share).cost, frontiers.forget(top)
        if draw.random() < 0.5:
            frontiers.add([(top, plan.split(test, old, old))], top)
        else:
            frontiers.add([(top, plan.split(test, plan.LEAF, plan.LEAF))], top)
            sides = both_sides(top, test)
            if min(side.rows for side in frontiers.covers(sides)) >= self._driver.space.min_leaf:
                yield from moves.grow(frontiers, sides, 3 * leaves // 2, top, draw.random() < 0.5)
        yield from self._descend(top, share, rival)
        # A trial that is worse by less than a leaf is worth replaces the old subtree all the same.
        loss, trial = frontiers.best(top, share).cost - rival, frontiers.at(top)
        frontiers.merge(top, aside)
        slack = self._leaf_price + self._driver.space.prices.split
        room = self._incumbent.best.upper + slack - current.cost
        if 0 < loss <= room and frontiers.best().cost == current.cost:
            frontiers.replace(top, trial)

    def _is_new(self, itemset: Itemset, *move: int) -> bool:
        """A move is named by a depth to solve, or by the codes of a subtree to change."""
        if len(self._tried) >= _REMEMBERED:
            self._tried.clear()
        before = len(self._tried)
        self._tried.add(hash((key_of(itemset), *move)))
        return len(self._tried) > before


def _leaves_below(tree: plan.Places) -> dict[Itemset, int]:
    """For each place of a tree that is in preorder."""
    leaves: dict[Itemset, int] = {}
    for itemset, code in reversed(tree.items()):
        leaves[itemset] = sum(leaves[at] for at in both_sides(itemset, code)) if code > 0 else 1
    return leaves
