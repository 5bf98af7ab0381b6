"""The kernels' answers for blocks, as entries of the cache."""

from __future__ import annotations

from collections.abc import Iterator

from gpuodt.backends.protocol import Trees
from gpuodt.objectives.prices import Prices
from gpuodt.search import plan
from gpuodt.search.batch import BlockRequest
from gpuodt.search.cache import NO_LIMIT, Choice, Entry, Shares, shallow_entry
from gpuodt.search.node import Node


class Reader:
    """A leaf or a stump that is as good as the kernels' tree takes its place."""

    def __init__(self, trees: Trees, prices: Prices) -> None:
        self._prices, self._tied = prices, trees.tied
        self._cost, self._depth, self._tests = (part.tolist() for part in trees[:3])
        self._leaves = None if trees.leaves is None else trees.leaves.tolist()

    def answer(self, parent: int, request: BlockRequest, roots_done: int) -> tuple[Entry, bool]:
        """The best tree so far, and whether no root that is yet to be swept can displace it."""
        node, lower = request.node, request.lower
        size = max(node.leaves - 1, 0)
        best = self._entry(parent, node, size)
        if best.choice is None:
            return best._replace(lower=max(best.lower, lower)), True
        is_swept = node.depth < 4 or roots_done > len(node.cover.tests)
        is_first = best.choice.depth < 4 or self._tests[parent][size][0] < roots_done
        if not (is_swept or (best.upper <= lower and is_first)):
            return Entry(lower, best.upper, best.plan), False
        if request.ties and best.choice.depth == 4 and self._tied is not None:
            sides = zip(self._tied[parent].tolist(), best.choice.leaves, strict=True)
            below = tuple(_tied_tests(node, marks, leaves) for marks, leaves in sides)
            best = best._replace(choice=best.choice._replace(below=below))
        return best, True

    def other_sizes(self, parent: int, node: Node) -> Iterator[tuple[Node, Entry]]:
        """A finished sweep solves its cover for every limit on leaves."""
        for leaves in range(node.depth + 1, 2**node.depth):
            if leaves != node.leaves and self._depth[parent][leaves - 1]:
                yield node._replace(leaves=leaves), self._entry(parent, node, leaves - 1)

    def _entry(self, parent: int, node: Node, size: int) -> Entry:
        """It has no `choice` if the kernels named no tree."""
        shallow = shallow_entry(node, self._prices)
        cost, depth = self._cost[parent][size], self._depth[parent][size]
        if shallow.upper <= cost:
            return shallow
        if not depth:
            return Entry(cost, shallow.upper, shallow.plan)
        positions, tests = self._tests[parent][size], node.cover.tests
        leaves = self._leaves[parent][size] if self._leaves else [0] * (2 * len(positions) + 1)
        test = int(tests[positions[0] - 1])
        if depth == 2:
            return Entry(cost, cost, plan.stub(2, leaves[0]), 0, Choice(test, 2, NO_LIMIT))

        def below(place: int) -> plan.Plan:
            if place >= len(positions) or not positions[place]:
                return plan.stub(2, leaves[place])
            no, yes = below(2 * place + 1), below(2 * place + 2)
            return plan.split(tests[positions[place] - 1], no, yes)

        return Entry(cost, cost, below(0), 0, Choice(test, depth, (leaves[1], leaves[2])))


def _tied_tests(node: Node, marks: list[int], leaves: int) -> dict[int, Shares]:
    tests = zip(node.cover.tests.tolist(), marks[1:], strict=False)
    return {test: (mark - 1, leaves - mark + 1) for test, mark in tests if mark}
