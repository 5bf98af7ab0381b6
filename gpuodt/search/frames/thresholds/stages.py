"""A whole search over every threshold: ever better starts, the proof, and the tie rule's tree."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from gpuodt.data.bitsets import Bitsets
from gpuodt.objectives.prices import NO_BOUND
from gpuodt.search import plan, ties
from gpuodt.search.batch import block_seconds
from gpuodt.search.cache import NO_LIMIT, Entry, NodeBounds
from gpuodt.search.driver import Driver, Solved
from gpuodt.search.frames.protocol import Branch
from gpuodt.search.frames.thresholds import coarse
from gpuodt.search.frames.thresholds.space import ThresholdSpace
from gpuodt.search.improver import Improver
from gpuodt.search.incumbent import QUICK_SECONDS, Incumbent
from gpuodt.search.node import Itemset, Node, both_sides
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.result import Solution

# A tree at the floor ends a search at once. Past this depth, finding the first of such trees could
# take far longer than finding one did.
_TIES_AT_FLOOR = 3
_DEEPEST_POLISH = 4
_COARSE_TURNS, _TURN_SHARE = 6, 1 / 4  # each turn may take this share of the time that is left
_DEEPEST_COARSE = 5  # that ends soon with no time limit
_COARSE_BYTES = 1 << 26
_IMPROVER_SHARE = 0.5  # of the time


class ThresholdStages:
    """Implements `Stages`. `search_bitsets` tells of Ctrl-C by its result's status."""

    def __init__(
        self,
        driver: Driver,
        incumbent: Incumbent,
        options: SearchOptions,
        search_bitsets: Callable[[Bitsets, Problem, SearchOptions], Solution],
    ) -> None:
        assert isinstance(driver.space, ThresholdSpace)
        self._driver, self._space, self._budget = driver, driver.space, driver.budget
        self._incumbent, self._root = incumbent, incumbent.root
        self._options, self._search_bitsets = options, search_bitsets
        self._top: Branch | None = None  # the root's first best branch, once that is known
        self._turns = 0  # of the coarse search
        # A sparse tree seldom reaches the last levels, which are all that `_polish` works on.
        is_sparse = self._root.leaves or driver.space.problem.split_penalty
        is_deep = self._root.depth > _DEEPEST_COARSE
        self._improver = Improver(driver, incumbent) if is_sparse and is_deep else None

    def start(self) -> None:
        root, incumbent = self._root, self._incumbent
        seconds = block_seconds(self._space.backend, len(root.cover.tests), root.cover.rows, 2)
        is_quick = root.depth < 2 or (root.is_block and seconds < QUICK_SECONDS)
        if is_quick or root.key in self._driver.saved.frames:  # a saved proof has had its start
            incumbent.offer(incumbent.best)
            return
        incumbent.grow(self._budget.time_limit)
        self._polish(2)
        if root.depth > 3 and self._options.strategy in ("auto", "lds"):
            for limit in self._limits():
                if incumbent.is_proven or limit in incumbent.passes:
                    continue
                before = incumbent.best.upper
                found, _ = self._search(root.within(limit), before)
                if incumbent.best.upper < before or limit == 1:
                    self._polish(3)
                    self._coarsen()
                incumbent.passes[limit] = found.entry.lower
        for depth in range(3, _DEEPEST_POLISH + 1):
            self._polish(depth)

    def prove(self) -> None:
        if self._root.depth > 1 and not self._ends_as_found():
            bound = self._incumbent.best.upper + 1
            solved = self._search(self._root, bound, ties=True)
            self._top = None if self._ends_as_found() else _branch(solved, bound)
            if solved.frame:  # so that a checkpoint holds the finished proof
                self._driver.saved.frames[self._root.key] = solved.frame.save()

    def pick(self) -> tuple[plan.Places, bool]:
        best = self._incumbent.best
        # Where each subtree is the shallowest of the optimal ones, no split is idle.
        tree = None if best.lower < best.upper else self._first_tree(best.upper)
        return (self._best_tree(), True) if tree is None else (tree, False)

    def _limits(self) -> Iterator[int]:
        """On discrepancies."""
        yield (limit := 1)
        while limit < len(self._space.data.ranks):
            yield (limit := limit + 2 + limit // 3)

    def _best_tree(self) -> plan.Places:
        return ties.fill_stubs(self._driver, plan.unfold(self._incumbent.best.plan))

    def _ends_as_found(self) -> bool:
        """Whether the best tree is proven, and is returned without a search for its equals."""
        best, floor = self._incumbent.best, self._space.prices.cost(self._root.cover.floor, 1)
        at_floor = best.upper <= floor and self._root.depth > _TIES_AT_FLOOR
        return self._incumbent.is_proven and (at_floor or best.lower < best.upper)

    def _search(self, node: Node, bound: int, ties: bool = False) -> Solved:
        def offer(found: NodeBounds) -> bool:
            self._incumbent.offer(*found)
            if self._improver:
                self._improver.take_turn(_IMPROVER_SHARE)
            return self._ends_as_found()

        return self._driver.solve(node, bound, self._incumbent.best.lower, offer, ties=ties)

    def _coarsen(self) -> None:
        """Search among a few cuts, and move those of the best tree, while that gains."""
        space, root, incumbent, budget = self._space, self._root, self._incumbent, self._budget
        size, memory = coarse.affordable(space, root.depth), budget.memory.limit // 2
        fits = memory >= _COARSE_BYTES + size * root.cover.rows
        ends = budget.time_limit < math.inf or root.depth <= _DEEPEST_COARSE
        if not (fits and ends and 2 * size <= space.data.n_cuts):
            return
        problem = replace(space.problem, max_leaves=root.leaves or None)
        options = replace(self._options, backend=space.backend.name, memory_limit=memory)
        options = replace(options, checkpoint=None, client=None, verbose=False)
        while not incumbent.is_proven and self._turns < _COARSE_TURNS:
            budget.poll()
            options = replace(options, time_limit=budget.after(_TURN_SHARE))
            before, self._turns = incumbent.best.upper, self._turns + 1
            cuts = coarse.choose(space, self._best_tree(), size, self._turns)
            nodes, result = self._search_bitsets(coarse.as_bitsets(space, cuts), problem, options)
            incumbent.offer(entry := coarse.as_entry(space, nodes, cuts))
            if result.status == "interrupted":
                raise KeyboardInterrupt
            if entry.upper >= before:
                return
            self._polish(2)
            self._polish(3)

    def _polish(self, depth: int) -> None:
        """Solve exactly the incumbent's subtrees that have `depth` levels left."""
        level = self._root.depth - depth
        if level < 1 or self._improver or self._incumbent.is_proven:
            return
        tree = self._best_tree()
        for itemset, code in list(plan.walk(tree)):
            if itemset and (len(itemset) == level or (len(itemset) < level and code < 0)):
                self._budget.poll()
                self._improve(tree, itemset, depth)

    def _improve(self, tree: plan.Places, itemset: Itemset, depth: int) -> None:
        """`tree` is the incumbent, and follows it."""
        cost, leaves = self._space.cost_of(tree, itemset)
        rest = self._incumbent.best.upper - cost

        def graft(found: NodeBounds) -> None:
            if rest + found.entry.upper < self._incumbent.best.upper:
                tree.update(plan.unfold(found.entry.plan, itemset))
                self._incumbent.offer(Entry(NO_BOUND, rest + found.entry.upper, plan.fold(tree)))

        (cover,) = self._space.survey([itemset])
        node = self._space.node(cover, depth, leaves if self._root.leaves else 0)
        self._driver.solve(node, cost, watch=graft)

    def _first_tree(self, optimum: int) -> plan.Places | None:
        """At each node the shallowest best subtree, and of those the one with the first cut."""
        tree: plan.Places = {}
        space, waiting = self._space, [(self._root, optimum)]
        deepest = _TIES_AT_FLOOR if self._ends_as_found() else self._root.depth
        while waiting:
            node, cost = waiting.pop()
            cover = node.cover
            shallow = self._driver.look_up(space.node(cover, min(node.depth, 1), node.leaves)).entry
            if node.depth < 2 or shallow.upper <= cost:
                tree |= plan.unfold(shallow.plan, cover.itemset)
                continue
            for depth in range(2, min(node.depth, deepest) + 1):
                if branch := self._first_branch(space.node(cover, depth, node.leaves), cost):
                    break
            else:
                return None
            tree[cover.itemset] = branch.test
            sides = space.survey(both_sides(cover.itemset, branch.test))
            for side, leaves, side_cost in zip(sides, branch.leaves, branch.costs, strict=True):
                waiting.append((space.node(side, depth - 1, leaves), side_cost))
        return tree

    def _first_branch(self, node: Node, cost: int) -> Branch | None:
        """None if no tree within the node's limits costs so little."""
        if self._top and node.key == self._root.key:
            return self._top
        if self._driver.look_up(node, cost).proven > cost:
            return None
        return _branch(self._driver.solve(node, cost + 1, cost, ties=True), cost + 1)


def _branch(solved: Solved, bound: int) -> Branch | None:
    if solved.frame:
        return solved.frame.branch
    entry = solved.bounds.entry
    cut = next(plan.codes(entry.plan))
    return Branch(cut, NO_LIMIT, (0, 0)) if cut > 0 and entry.upper < bound else None
