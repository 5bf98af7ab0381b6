"""The best trees of blocks, from the kernels' tables of depth-2 subtrees.

Costs are arrays whose first axis is the number of leaves allowed, less one. Without a limit on
leaves that axis has length 1.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import Subtrees
from gpuodt.objectives.prices import Prices
from gpuodt.search import plan
from gpuodt.search.cache import NO_LIMIT, Choice, Entry, Shares, shallow_entry
from gpuodt.search.node import INFINITE, Node

Costs = NDArray[np.signedinteger[Any]]

_AT_MOST_FOUR = np.arange(8).clip(max=3)


class Table:
    """The recurrence, applied twice on top of a sweep's answer, for all its parents at once.

    The parents share a depth, and either all or none of them limit their leaves.
    """

    def __init__(self, nodes: Sequence[Node], subtrees: Subtrees, prices: Prices) -> None:
        self._nodes, self._prices = nodes, prices
        self._limited = nodes[0].leaves > 0
        self._top = subtrees.top.tolist()
        cells: Costs = subtrees.errors.swapaxes(0, 1)  # [size, parent, answer, answer, a, b]
        if prices.split:
            splits = np.arange(4).reshape(4, 1, 1, 1, 1, 1)
            cells = cells.astype(np.int64) * prices.error + splits * prices.split
        self._depth2 = cells[:, :, 1, 1, 0, 0].T.tolist()
        if prices.split:
            cells = np.minimum.accumulate(cells) if self._limited else cells.min(0, keepdims=True)

        # For depths 3 and 4: the costs of both sides of each top test, [size, parent, answer, x].
        self._sides: list[Costs] = []
        if nodes[0].depth >= 3:
            self._sides.append(cells[:, :, 1, :, 0, :])
        if nodes[0].depth == 4:
            self._cells = cells = np.minimum(cells, cells.transpose(0, 1, 3, 2, 5, 4))
            self._by_second = by_second = self._join(cells[:, :, :, 0], cells[:, :, :, 1])
            # Position 0 stands for no second test: the side is a depth-2 subtree.
            by_second[..., 0] = self._sides[0][_AT_MOST_FOUR[: len(by_second)]]
            self._sides.append(np.minimum(by_second.min(axis=-1), prices.illegal * prices.error))
        self._by_top = []
        for sides in self._sides:
            by_top = self._join(sides[:, :, 0, 1:], sides[:, :, 1, 1:])
            self._by_top.append((by_top.min(axis=-1).tolist(), by_top.argmin(axis=-1).tolist()))

    def entry(
        self, parent: int, leaves: int, lower: int, roots_done: int, ties: bool = False
    ) -> Entry:
        """The best tree so far. It has a `choice` once no root yet to be swept can displace it."""
        node = self._nodes[parent]
        best = shallow_entry(node, self._prices)
        cost, depth, position = best.upper, 1, 0
        for two, top in zip(self._depth2[parent][: leaves or 4], self._top[parent], strict=False):
            if two < cost or (two == cost and depth == 2 and top < position):
                cost, depth, position = two, 2, top
        for level, (costs, tops) in enumerate(self._by_top, start=3):
            size = min(leaves, len(costs)) - 1
            if costs[size][parent] < cost:
                cost, depth, position = costs[size][parent], level, tops[size][parent] + 1
        if depth > 1:
            best = self._unfold(parent, leaves, cost, depth, position)
        swept = node.depth < 4 or roots_done > len(node.cover.tests)
        if swept or (cost <= lower and (depth < 4 or position < roots_done)):
            return self._with_ties(best, parent, position) if ties and depth == 4 else best
        return Entry(lower, cost, best.plan)

    def other_sizes(self, parent: int) -> Iterator[tuple[Node, Entry]]:
        """A finished sweep solves its cover for every limit on leaves."""
        node = self._nodes[parent]
        for leaves in range(node.depth + 1, 2**node.depth if self._limited else 0):
            if leaves != node.leaves:
                yield node._replace(leaves=leaves), self.entry(parent, leaves, 0, INFINITE)

    def _unfold(self, parent: int, leaves: int, cost: int, depth: int, position: int) -> Entry:
        """Plan down to depth-2 stubs, which take little time to work out when a search stops."""
        tests = self._nodes[parent].cover.tests
        test = int(tests[position - 1])
        if depth == 2:
            return Entry(cost, cost, plan.stub(2, leaves), 0, Choice(test, 2, NO_LIMIT))
        shares = self._share(self._sides[depth - 3][:, parent, :, position], leaves)
        below = []
        for answer, share in enumerate(shares):
            second = depth == 4 and self._by_second[share - 1, parent, answer, position].argmin()
            if second:
                lower = self._share(self._cells[:, parent, answer, :, position, second], share)
                below.append(plan.split(tests[second - 1], *(plan.stub(2, n) for n in lower)))
            else:
                below.append(plan.stub(2, share))
        return Entry(cost, cost, plan.split(test, *below), 0, Choice(test, depth, shares))

    def _with_ties(self, best: Entry, parent: int, position: int) -> Entry:
        """The table holds every optimal second test, so its two sides need no further sweep."""
        assert best.choice
        tests, below = self._nodes[parent].cover.tests.tolist(), []
        for answer, share in enumerate(best.choice.leaves):
            costs = self._by_second[share - 1, parent, answer, position]
            cells = self._cells[:, parent, answer, :, position]
            tied = np.flatnonzero(costs == costs.min()).tolist() if costs.argmin() else []
            below.append({tests[at - 1]: self._share(cells[..., at], share) for at in tied})
        return best._replace(choice=best.choice._replace(below=tuple(below)))

    def _share(self, sides: Costs, leaves: int) -> Shares:
        """The first best way to share the leaves, from costs [size, answer]."""
        if not self._limited:
            return NO_LIMIT
        no, yes = sides.T.tolist()
        leaves = min(leaves, 2 * len(no))
        options = range(max(1, leaves - len(no)), min(leaves - 1, len(no)) + 1)
        share = min(options, key=lambda n: no[n - 1] + yes[leaves - n - 1])
        return share, leaves - share

    def _join(self, no: Costs, yes: Costs) -> Costs:
        """The cost of a split over two subtrees, for the best sharing of the leaves."""
        if not self._limited:
            joined = no + yes
        else:
            illegal = self._prices.illegal * self._prices.error
            joined = np.full((2 * len(no), *no.shape[1:]), illegal, no.dtype)
            for size, cost in enumerate(no):
                part = joined[size + 1 : size + 1 + len(yes)]
                np.minimum(part, cost + yes, out=part)
        if self._prices.split:
            joined += self._prices.split
        return joined
