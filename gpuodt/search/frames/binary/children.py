"""A root of depth 5 as one batch, whose blocks share their work and so need no frame."""

from __future__ import annotations

from math import comb
from typing import Any

from gpuodt.backends.protocol import Child, ChildSweep, ChildSweeper
from gpuodt.search import plan
from gpuodt.search.batch import Answer, Batch, BlockRequest, Listener
from gpuodt.search.cache import Cache, Entry
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import INFINITE, Itemset, Node, as_array, both_sides

DEPTH = 5


def seconds_for(space: Space, root: Node) -> float:
    n_tests, rows = len(root.cover.tests), root.cover.rows
    return 2 * comb(n_tests, 4) * space.backend.triple_seconds(n_tests + 1, rows // 2)


class ChildrenBatch(Batch):
    """Its roots are the ranks of the tests. Its tree begins with the first that does best."""

    def __init__(
        self, space: Space, children: ChildSweeper, requests: list[BlockRequest], listener: Listener
    ) -> None:
        super().__init__(children, requests, listener)
        (self._request,), self._space, self._children = requests, space, children
        self._tests = self._request.node.cover.tests.tolist()
        self.n_roots, self.is_resumable = len(self._tests), False
        self.nbytes = 0  # `ChildSweeper.nbytes` covers its parts
        self._best = Entry(self._request.lower, INFINITE, plan.LEAF)

    @property
    def seconds(self) -> float:
        """A hand-over to a card changes it."""
        return seconds_for(self._space, self._request.node)

    def share(self, first: int, last: int) -> float:
        n = self.n_roots
        return (comb(n - first, 4) - comb(n - last, 4)) / comb(n, 4)

    def _next_end(self) -> int:
        if 2 * self.seconds < self.backend.batch_seconds:
            return self.n_roots
        # The first tests go alone, since one of them may reach the floor.
        aim = self.backend.batch_seconds * min(self.roots_sent / 8, 1)
        return self.end_after(aim)

    def _job(self, first: int, last: int) -> ChildSweep:
        n = self.n_roots
        return ChildSweep(first, last, 8 * (comb(n - first, 3) - comb(n - last, 3)))

    def _read(self, job: ChildSweep, result: list[Any], cache: Cache) -> list[Answer]:
        best = self._best
        if not result:  # a card has failed in the middle, so frames take over
            self.requests = []
            return [Answer(self._request, best, False)]
        sides = [self._children.settle(rank, swept) for rank, swept in enumerate(result, job.first)]
        errors, at = min((no.errors + yes.errors, at) for at, (no, yes) in enumerate(sides))
        if (cost := self._space.prices.cost(errors, 0)) < best.upper:
            best = Entry(best.lower, cost, self._plan(self._tests[job.first + at], *sides[at]))
        is_final = job.last == self.n_roots or best.upper <= best.lower
        self._best = best = best._replace(lower=best.upper) if is_final else best
        return [Answer(self._request, best, is_final)]

    def _plan(self, test: int, no: Child, yes: Child) -> plan.Plan:
        """Three levels over stubs, less the splits that send all rows one way."""
        tree: plan.Places = {(): test}
        for side, child in zip(both_sides((), test), (no, yes), strict=True):
            tree[side] = child.top
            tree |= zip(both_sides(side, child.top), (child.no, child.yes), strict=True)
        places = [side for at, code in tree.items() for side in both_sides(at, code)]
        totals = self._space.backend.totals(as_array(places)).tolist()
        reached = {at for at, counts in zip(places, totals, strict=True) if any(counts)}

        def below(at: Itemset) -> plan.Plan:
            if at not in tree:
                return plan.stub(2)
            sides = [below(side) for side in both_sides(at, tree[at]) if side in reached]
            return plan.split(tree[at], *sides) if len(sides) == 2 else sides[0]

        return below(())
