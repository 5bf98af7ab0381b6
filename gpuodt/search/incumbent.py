"""The best tree and the best bound of one search. They live outside the cache."""

from __future__ import annotations

from gpuodt.objectives.prices import NO_BOUND
from gpuodt.search import plan
from gpuodt.search.cache import Entry
from gpuodt.search.driver import Driver
from gpuodt.search.greedy import GreedyTree
from gpuodt.search.node import Node
from gpuodt.search.result import Step

# The greedy tree may finish this long after the time limit, plus this share of the limit.
GRACE_SECONDS, _GRACE_SHARE = 0.1, 0.025
# Recounting a tree at the end takes up to this share of the time that growing one did.
_RECOUNT_SHARE = 0.6
# A search shorter than this gains nothing from a start: CART's tree is grown only if it is stopped.
QUICK_SECONDS = 0.05


class Incumbent:
    def __init__(self, driver: Driver, root: Node) -> None:
        self.root, self._space, self._budget = root, driver.space, driver.budget
        self.best = driver.look_up(root).entry  # its lower bound holds for all trees
        self.passes: dict[int, int] = {}  # for each finished limit on discrepancies, its bound
        self.history: list[Step] = []
        self.greedy: GreedyTree | None = None

    @property
    def is_proven(self) -> bool:
        prices, best = self._space.prices, self.best
        if (
            prices.rounding_price
            and prices.split == prices.rounding_price
            and not self.root.is_block
        ):
            # Only rounding could still be gained, by a long search for this fit in fewer splits.
            return best.upper - best.lower <= prices.rounding_price * plan.leaves(best.plan)
        return best.lower >= best.upper

    def offer(self, entry: Entry, proven: int = NO_BOUND) -> None:
        """Keep a tree if it is better, and a bound on all trees if it is higher."""
        best = self.best
        if entry.upper < best.upper or proven > best.lower or not self.history:
            self.best = best = best.merge(Entry(proven, entry.upper, entry.plan))
            value, seconds = self._space.prices.as_objective, self._budget.seconds()
            self.history.append(Step(seconds, value(best.upper)[1], value(best.lower)[0]))

    def grow(self, time_limit: float) -> GreedyTree:
        """Offer CART's tree, and keep back from the budget the time that recounting will take."""
        greedy = self.greedy = GreedyTree(self._space, self.root)
        began = self._budget.seconds()
        latest = max(time_limit, began) + GRACE_SECONDS + _GRACE_SHARE * time_limit
        reserve = 0.0

        def may_go_on() -> bool:
            nonlocal reserve
            self._budget.heed_ctrl_c()
            seconds = self._budget.seconds()
            reserve = _RECOUNT_SHARE * (seconds - began)
            return seconds + reserve < latest

        try:
            greedy.grow(may_go_on)
        finally:
            self._budget.time_limit -= reserve
            self.offer(greedy.best())
        return greedy
