"""The first incumbent: CART's tree, then the same with exact subtrees at the bottom."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from gpuodt.data.grower import Grower
from gpuodt.objectives.prices import NO_BOUND
from gpuodt.search import plan
from gpuodt.search.cache import Entry
from gpuodt.search.driver import Driver
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import UNLIMITED, Cover, Itemset, Node, extend


@dataclass(slots=True)
class _Branch:
    """There may be one for each row, so it keeps none of its cover's arrays."""

    itemset: Itemset
    test: int
    gain: float
    depth: int  # levels left below it
    useful_depth: int
    cost: int
    exact: plan.Plan | None = plan.LEAF  # what costs that much; None for the way by `children`
    children: tuple[_Branch, ...] = ()
    leaves: int = 1


class GreedyTree:
    """Grows by Gini gain, the best leaf first when leaves are limited, as CART does."""

    def __init__(self, space: Space, root: Node) -> None:
        self._space = space
        self._limit = root.leaves
        self._branches: list[_Branch] = []  # parents before children
        self._add(root.cover, UNLIMITED if space.any_depth and not root.leaves else root.depth)

    def grow(self, may_go_on: Callable[[], bool]) -> None:
        most = 1 if self._limit else max(1, min(32, self._space.survey_size // 2))
        grower = Grower(self._branches, _best_splits, self._limit - 1)
        for chosen in grower.batches(most):
            if not may_go_on():
                break
            itemsets = [extend(p.itemset, test, answer) for p, test in chosen for answer in (0, 1)]
            covers = iter(self._space.survey(itemsets))
            for parent, _ in chosen:
                parent.children = tuple(self._add(next(covers), parent.depth - 1) for _ in (0, 1))
                grower.new_leaves += parent.children

    def improve(self, driver: Driver, depth: int, offer: Callable[[Entry], None]) -> None:
        """Solve exactly each subtree that has `depth` levels left, with no more leaves."""
        bottom = [branch for branch in self._branches if branch.depth == depth and branch.children]
        for at in range(0, len(bottom), self._space.survey_size):
            part = bottom[at : at + self._space.survey_size]

            def take(entries: list[Entry], part: list[_Branch] = part) -> None:
                for branch, entry in zip(part, entries, strict=True):
                    if entry.upper < branch.cost:
                        branch.cost, branch.exact = entry.upper, entry.plan
                if depth == self._space.block_depth:
                    offer(self.best())

            covers = self._space.survey([branch.itemset for branch in part])
            nodes = [
                self._space.node(cover, depth, branch.leaves if self._limit else 0)
                for branch, cover in zip(part, covers, strict=True)
            ]
            take(driver.solve_blocks(nodes, watch=take))
        offer(self.best())

    def best(self) -> Entry:
        """The tree, pruned wherever a split does not pay."""
        for branch in reversed(self._branches):
            if branch.children:
                no, yes = branch.children
                branch.leaves = no.leaves + yes.leaves
                if (cost := no.cost + yes.cost + self._space.prices.split) < branch.cost:
                    branch.cost, branch.exact = cost, None
        return Entry(NO_BOUND, self._branches[0].cost, self._plan(blocks_as_stubs=False))

    def skeleton(self) -> plan.Plan:
        """The tests of `best` above the blocks, with a stub for each block."""
        return self._plan(blocks_as_stubs=True)

    def _plan(self, blocks_as_stubs: bool) -> plan.Plan:
        codes = []
        stack = [(self._branches[0], self._branches[0].depth)]
        while stack:
            branch, depth = stack.pop()
            depth = min(depth, branch.useful_depth)
            if blocks_as_stubs and depth <= self._space.block_depth and branch.exact != plan.LEAF:
                codes.append(plan.stub(depth))
            elif branch.exact:
                codes.append(branch.exact)
            else:
                codes.append(plan.split(branch.test, b"", b""))
                below = UNLIMITED if self._space.any_depth else depth - 1
                stack += [(child, below) for child in reversed(branch.children)]
        return b"".join(codes)

    def _add(self, cover: Cover, depth: int) -> _Branch:
        useful = self._space.node(cover, UNLIMITED, 0).depth
        test, gain = (int(cover.tests[0]), cover.gain) if depth and useful else (0, 0.0)
        cost = self._space.prices.cost(cover.errors, 0)
        self._branches.append(branch := _Branch(cover.itemset, test, gain, depth, useful, cost))
        return branch


def _best_splits(leaves: list[_Branch]) -> list[tuple[float, int] | None]:
    """The survey of a leaf's cover has found it already."""
    return [(leaf.gain, leaf.test) if leaf.depth and leaf.useful_depth else None for leaf in leaves]
