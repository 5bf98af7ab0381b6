"""A whole search over a list of tests: the greedy start, the passes, and the tie rule's tree."""

from __future__ import annotations

from gpuodt.objectives.prices import NO_BOUND
from gpuodt.search import plan, ties
from gpuodt.search.batch import block_seconds
from gpuodt.search.cache import Choice, NodeBounds
from gpuodt.search.driver import Driver
from gpuodt.search.frames.binary.strategies import STRATEGIES, needful_passes
from gpuodt.search.frames.protocol import Branch, Frame
from gpuodt.search.incumbent import QUICK_SECONDS, Incumbent
from gpuodt.search.node import INFINITE, UNLIMITED, Node, both_sides


class BinaryStages:
    """Implements `Stages`."""

    def __init__(self, driver: Driver, incumbent: Incumbent, strategy: str) -> None:
        self._driver, self._space, self._strategy = driver, driver.space, strategy
        self._incumbent, self._root = incumbent, incumbent.root
        self._choice: Choice | None = None  # of a root that is a block
        self._winner: Frame | None = None  # the pass that found the best tree

    def start(self) -> None:
        root, space, incumbent = self._root, self._space, self._incumbent
        block = max(1, min(root.depth, space.block_depth))
        rows = root.cover.rows >> (root.depth - block) if root.depth else 0
        is_quick = block_seconds(space.backend, len(root.cover.tests), rows, block) < QUICK_SECONDS
        if is_quick and root.is_block:
            incumbent.offer(incumbent.best)
            return
        greedy = incumbent.grow(self._driver.budget.time_limit)
        # The search itself begins with the greedy tree's blocks, but shows no gain until the last.
        for depth in range(2, space.block_depth + (not is_quick)):
            if depth < root.depth and not incumbent.is_proven:
                greedy.improve(self._driver, depth, incumbent.offer)

    def prove(self) -> None:
        root, incumbent = self._root, self._incumbent
        if root.is_block:
            if not incumbent.is_proven:
                self._choice = self._solve_root()
            return
        for discrepancies in STRATEGIES[self._strategy].passes(root, self._space.block_depth):
            if incumbent.is_proven or discrepancies in incumbent.passes:
                continue
            node, (lower, upper, *_) = self._within(discrepancies), incumbent.best
            found, frame = self._driver.solve(node, upper, lower, self._offer, self._strategy)
            incumbent.passes[discrepancies] = found.entry.lower
            if found.entry.upper < upper:
                self._winner = frame

    def pick(self) -> tuple[plan.Places, bool]:
        root, best, greedy = self._root, self._incumbent.best, self._incumbent.greedy
        repeats = self._space.prices.repeatable
        if root.is_block:
            # Each subtree is the shallowest of the optimal ones, so no split of it is idle.
            choice = self._choice or self._solve_root()
            return ties.tree_of_block(self._driver, root, choice), not repeats
        if best.lower < best.upper or not repeats:
            tree = plan.unfold(
                best.plan
            )  # the rule looks for costs that are equal to the last tick
        elif greedy and not root.leaves and greedy.best().upper == best.upper:
            tree = plan.unfold(greedy.skeleton())  # it spends no discrepancy, so the rule takes it
        else:
            tree = self._first_tree(best.upper)
        return ties.fill_stubs(self._driver, tree), True

    def _offer(self, found: NodeBounds) -> bool:
        """Says whether only rounding is left to gain, which ends a pass."""
        incumbent = self._incumbent
        incumbent.offer(*found)
        return incumbent.best.lower < incumbent.best.upper and incumbent.is_proven

    def _solve_root(self) -> Choice:
        lower = self._incumbent.best.lower
        (entry, _), _ = self._driver.solve(self._root, INFINITE, lower, self._offer, ties=True)
        assert entry.choice
        return entry.choice

    def _within(self, discrepancies: int) -> Node:
        return self._space.node(
            self._root.cover, self._root.depth, self._root.leaves, discrepancies
        )

    def _first_tree(self, optimum: int) -> plan.Places:
        """The tests above the blocks, each the first that leads to an optimal tree.

        The proof pruned ties, so the plan that it ended on depends on the order of its work.
        """
        space, passes = self._space, self._incumbent.passes
        if self._winner:
            self._driver.saved.frames[self._winner.node.key] = self._winner.save()
        limits = needful_passes(self._root, space.block_depth)
        roots = [self._within(n) for n in limits if passes.get(n, NO_BOUND) <= optimum]
        tree: plan.Places = {}
        waiting = [(roots, optimum)]
        while waiting:
            nodes, cost = waiting.pop()
            cover, depth, leaves, _, is_block = nodes[0]
            if cost == space.prices.cost(cover.errors, 0):
                continue
            if is_block:
                tree[cover.itemset] = plan.stub_code(depth, leaves)
                continue
            branch = next(filter(None, (self._first_branch(node, cost) for node in nodes)))
            tree[cover.itemset] = branch.test
            below = UNLIMITED if space.any_depth and not leaves else depth - 1
            sides = space.survey(both_sides(cover.itemset, branch.test))
            for side, share, side_cost in zip(sides, branch.leaves, branch.costs, strict=True):
                waiting.append(([space.node(side, below, share, branch.discrepancies)], side_cost))
        return tree

    def _first_branch(self, node: Node, cost: int) -> Branch | None:
        _, frame = self._driver.solve(node, cost + 1, cost, ties=True)
        return frame.branch if frame else None
