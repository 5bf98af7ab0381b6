"""Branch and bound over trees whose leaves must keep an order.

Only a split on a monotone column orders the leaves of its two sides. Under any other split the
sides are solved apart, as in DL8.5. Under such a one their own optima are a bound, and where those
do not fit together the sides are searched jointly.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from gpuodt.methods.monotone.blocks import Blocks, Node
from gpuodt.methods.monotone.bounds import Bounds, Branch
from gpuodt.methods.monotone.order import Path, Splits, below, leaves_of
from gpuodt.search.budget import Budget

BLOCK_DEPTH = 2
_DEEPEST_START = 4  # a deeper search first finds the optima down to this depth
_KNOWN_BYTES = 2048  # for each node that is remembered


class Best:
    """A node's best subtree so far, by paths from the root. Until it has one, `cost` is a bound."""

    def __init__(self, cost: float, splits: Splits | None = None) -> None:
        self.cost, self.splits = cost, splits
        self.lower = -math.inf  # no subtree that is yet to be tried costs less

    def offer(self, cost: float, splits: Splits) -> None:
        if cost < self.cost:
            self.cost, self.splits = cost, splits


class _Solved(NamedTuple):
    node: Node
    cost: float
    splits: Splits


class Search:
    def __init__(self, blocks: Blocks, bounds: Bounds, penalty: float, budget: Budget) -> None:
        self._blocks, self._bounds, self._penalty, self._budget = blocks, bounds, penalty, budget
        # By sorted path: an optimum with paths from the node, or a bound that it does not beat.
        self._known: dict[Node, tuple[float, Splits | None]] = {}

    def cost(self, splits: Splits, root: Path = ()) -> float:
        return self._blocks.cost(leaves_of(splits, root)) + self._penalty * len(splits)

    def from_shallower_trees(self, root: Node, best: Best) -> None:
        """`solve`, with good trees early. Its end leaves `best.lower` infinite."""
        for depth in range(BLOCK_DEPTH, min(root.depth, _DEEPEST_START + 1)):
            start = Best(best.cost, best.splits)  # its bounds hold for that depth alone
            try:
                self.solve(Node.of((), depth, root.leaves), start)
            finally:
                best.offer(start.cost, start.splits or {})
            self._improve(best, root)
        self.solve(root, best)
        best.lower = math.inf

    def solve(self, node: Node, best: Best) -> None:
        """Lower `best` to the node's optimum, if that is better."""
        node = self._bounds.tightened(node)
        if node.depth <= BLOCK_DEPTH:
            self._jointly({}, [_Solved(node, 0.0, {})], [], best)
            return
        self._offer(best, self.cost({}, node.path), {})
        coupled: list[tuple[float, Splits, list[_Solved]]] = []
        for branch in self._bounds.branches(node):
            best.lower = min([branch.bound, *(cost for cost, *_ in coupled)])
            if branch.bound >= self._goal(best):
                break
            if sides := self._apart(branch, best.cost):
                cost = self._penalty + sum(side.cost for side in sides)
                splits = (top := {node.path: branch.test}) | sides[0].splits | sides[1].splits
                if self._blocks.order.rank[2 * branch.test]:
                    coupled.append((cost, top, sides))
                    cost = self.cost(splits, node.path)
                self._offer(best, cost, splits)
        # Joint searches are the dearest, so they wait for the best incumbent.
        for best.lower, top, sides in sorted(coupled, key=lambda each: each[0]):
            if best.lower < self._goal(best):
                self._jointly(top, sides, [], best)

    def _improve(self, best: Best, root: Node) -> None:
        """Solve each of the lowest subtrees of a tree again, beside all its other leaves."""
        while (cost := best.cost) < math.inf:
            for path in _low_nodes(best.splits or {}):
                self._budget.poll()
                self._regrow(best, root, path)
            if best.cost == cost:
                return

    def _regrow(self, best: Best, root: Node, path: Path) -> None:
        assert best.splits is not None
        kept = {above: test for above, test in best.splits.items() if above[: len(path)] != path}
        others = leaves_of(kept)
        if path in others:
            others.remove(path)
            leaves = root.leaves and root.leaves - len(others)
            node = Node.of(path, min(root.depth - len(path), BLOCK_DEPTH), leaves)
            self._by_kernel(kept, [node], others, best, is_brief=True)

    def _goal(self, best: Best) -> float:
        return best.cost - self._blocks.gain

    def _offer(self, best: Best, cost: float, splits: Splits) -> None:
        if cost < self._goal(best):
            best.offer(cost, splits)

    def _alone(self, node: Node, bound: float) -> _Solved | None:
        """The node's optimum, if it is below the bound. No order with other leaves can lower it."""
        key = node._replace(path=tuple(sorted(node.path)))
        cost, splits = self._known.get(key, (-math.inf, None))
        if splits is None and cost < bound:
            self.solve(node, best := Best(bound))
            cost, splits = best.cost, best.splits
            if splits:
                splits = {path[len(node.path) :]: test for path, test in splits.items()}
            if len(self._known) * _KNOWN_BYTES > self._budget.memory.limit // 2:
                self._known.clear()
            self._known[key] = cost, splits
        if splits is None or cost >= bound:
            return None
        return _Solved(node, cost, below(node.path, splits))

    def _apart(self, branch: Branch, bound: float) -> list[_Solved]:
        """The optima of both sides, or nothing if the branch then costs the bound."""
        self._budget.poll()
        no = self._alone(branch.no, bound - self._penalty - branch.yes_bound)
        yes = no and self._alone(branch.yes, bound - self._penalty - no.cost)
        return [no, yes] if no and yes else []

    def _jointly(
        self, splits: Splits, nodes: list[_Solved], leaves: list[Path], best: Best
    ) -> None:
        """Complete a tree that has these splits and leaves. Its deep nodes are split first."""
        self._budget.poll()
        nodes = [each._replace(node=self._bounds.tightened(each.node)) for each in nodes]
        nodes.sort(key=lambda each: -each.node.depth)
        node, rest = nodes[0].node, nodes[1:]
        if node.depth <= BLOCK_DEPTH:
            self._by_kernel(splits, [each.node for each in nodes], leaves, best)
            return
        paid = self._penalty * len(splits) + sum(each.cost for each in rest)
        if (cost := paid + self._blocks.cost([*leaves, node.path])) < self._goal(best):
            if rest:
                self._jointly(splits, rest, [*leaves, node.path], best)
            else:
                best.offer(cost, splits)
        paid += self._blocks.cost(leaves)
        for branch in self._bounds.branches(node):
            if paid + branch.bound >= self._goal(best):
                break
            if sides := self._apart(branch, best.cost - paid):
                self._jointly(splits | {node.path: branch.test}, rest + sides, leaves, best)

    def _by_kernel(
        self,
        splits: Splits,
        nodes: list[Node],
        leaves: list[Path],
        best: Best,
        is_brief: bool = False,
    ) -> None:
        paid = self._penalty * len(splits)

        def offer(cost: float, found: Splits) -> None:
            best.offer(paid + cost, splits | found)

        self._blocks.solve(nodes, leaves, best.cost - paid, offer, is_brief)


def _low_nodes(splits: Splits) -> list[Path]:
    """The leaves, and the nodes above them whose subtrees are blocks. Higher ones come first."""
    heights: dict[Path, int] = {}
    for leaf in leaves_of(splits):
        for up in range(min(len(leaf), BLOCK_DEPTH + 1) + 1):
            heights[leaf[: len(leaf) - up]] = max(heights.get(leaf[: len(leaf) - up], 0), up)
    return sorted((path for path, up in heights.items() if up <= BLOCK_DEPTH), key=len)
