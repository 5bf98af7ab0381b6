"""Better trees for a search that may not finish, found in turns with its proof."""

from __future__ import annotations

from collections.abc import Iterator
from typing import cast

from gpuodt.search.driver import Driver
from gpuodt.search.executors.local import LocalExecutor
from gpuodt.search.incumbent import QUICK_SECONDS, Incumbent
from gpuodt.search.local_search import LocalSearch


class Improver:
    """Offers trees to the incumbent, and no bounds. What its steps do depends on no clock.

    It has a driver of its own, and leaves nothing in flight. So a step may be taken at any time,
    even from the `watch` of an open frame.
    """

    def __init__(self, driver: Driver, incumbent: Incumbent) -> None:
        self._incumbent, self._budget = incumbent, driver.budget
        self._local = cast(LocalExecutor, driver.executor.local)  # it counts this work too
        self._driver = Driver(driver.space, driver.cache, driver.budget, LocalExecutor)
        self._search = LocalSearch(self._driver, incumbent)
        self._steps: Iterator[None] | None = None
        self._began: float | None = None  # the first turn, on the budget's clock
        self._spent = 0.0  # in turns
        self._has_more = True

    def step(self) -> bool:
        """Do one piece of work, and say whether there is more to try.

        The budget may raise in the middle. The next step then goes on from the best tree.
        """
        if self._incumbent.is_proven:
            return False
        steps, self._steps = self._steps or self._search.steps(), None
        subtrees = self._driver.executor.subtrees
        self._budget.memory.hold(held := self._search.frontiers.nbytes)
        try:
            self._has_more = next(steps, False) is None
        finally:
            self._driver.abandon()
            self._budget.memory.hold(-held)
            self._local.subtrees += self._driver.executor.subtrees - subtrees
        self._steps = steps
        self._search.offer()
        return self._has_more

    def take_turn(self, share: float) -> None:
        """Take steps until they have had a share of the time since the first call.

        A proof that is over within `QUICK_SECONDS` of that call pays for none.
        """
        if not self._has_more:
            return
        now = self._budget.seconds()
        self._began = now if self._began is None else self._began
        while self._spent < share * (now - self._began - QUICK_SECONDS) and self.step():
            before, now = now, self._budget.seconds()
            self._spent += now - before
