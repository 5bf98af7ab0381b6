"""One search from start to finish: its stages, its stops, and the result at the end."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

from gpuodt.backends import compiling
from gpuodt.backends.protocol import BackendError
from gpuodt.search import plan, ties
from gpuodt.search.budget import OutOfTime
from gpuodt.search.checkpoint import Checkpoint
from gpuodt.search.driver import Driver
from gpuodt.search.incumbent import GRACE_SECONDS, Incumbent
from gpuodt.search.progress import Standing
from gpuodt.search.result import Nodes, Result, Solution, Step


class Stages(Protocol):
    """How a kind of frame goes about a whole problem."""

    def start(self) -> None:
        """Find good trees quickly."""

    def prove(self) -> None: ...

    def pick(self) -> tuple[plan.Places, bool]:
        """The tie rule's choice among the optimal trees, and whether it may have idle splits."""


class Run:
    def __init__(
        self,
        driver: Driver,
        incumbent: Incumbent,
        stages: Stages,
        checkpoint: Checkpoint | None = None,
    ) -> None:
        self.driver, self.incumbent, self._stages = driver, incumbent, stages
        self.is_interrupted = False
        self._space, self._budget, self._checkpoint = driver.space, driver.budget, checkpoint
        self._backend = driver.space.backend
        self._time_limit = math.inf
        if checkpoint:
            checkpoint.load(driver, incumbent)

    def solve(self, time_limit: float) -> Solution:
        """`time_limit` is on the budget's clock."""
        self._time_limit = time_limit
        status, tree = "optimal", None
        try:
            try:
                with self._budget.until(time_limit), self._saving():
                    self._stages.start()
                    self.driver.executor.connect()
                    self._stages.prove()
                    assert self.incumbent.is_proven
                    self._save()
                    tree, may_idle = self._stages.pick()
                if may_idle:
                    with self._budget.until(time_limit):
                        ties.drop_idle_splits(self._space, tree, self._budget.poll)
            except OutOfTime:
                status = "time_limit"
            except KeyboardInterrupt:
                status, self.is_interrupted = "interrupted", True
            counted = self._finish(tree)
        except BackendError as error:
            warnings.warn(f"{error} The best tree so far is kept.", RuntimeWarning, stacklevel=2)
            self.driver.abandon()
            if self.driver.is_alone:  # or what failed is elsewhere
                self._space.fall_back()
            status, counted = "error", self._finish(tree)
        except KeyboardInterrupt:
            if self.is_interrupted:
                raise
            self.is_interrupted = True
            status, counted = "interrupted", self._finish(tree)
        finally:
            self.driver.abandon()
        if status == "time_limit" and self.incumbent.is_proven:
            status = "optimal"
        return Solution(counted[0], self._result(*counted, status))

    def standing(self) -> Standing | None:
        """For the progress line."""
        if not self.incumbent.history:
            return None
        frame, batches, root = self.driver.root, self.driver.executor.batches, self.incumbent.root
        share = 0.0
        if self.incumbent.is_proven:
            share = 1.0
        elif frame is not None:
            share = frame.share_done() if frame.node.cover is root.cover else 0.0
        elif batches and batches[0].requests[0].node is root:
            share = batches[0].share(0, batches[0].roots_done)
        return Standing(*self.incumbent.history[-1][1:], share, self.driver.executor.subtrees)

    @contextmanager
    def _saving(self) -> Iterator[None]:
        """Save at intervals, and at each stop that comes between two steps."""
        if not self._checkpoint:
            yield
            return
        with self._checkpoint.at_intervals(self._budget, self._save):
            try:
                yield
            except (OutOfTime, KeyboardInterrupt, BackendError):
                if not self._budget.is_torn:
                    self._save()
                raise

    def _save(self) -> None:
        if self._checkpoint:
            self._checkpoint.save(self.driver, self.incumbent)

    def _finish(self, tree: plan.Places | None) -> tuple[Nodes, int]:
        """Work out the incumbent if need be. This is short, and no limit may stop it."""
        incumbent, budget = self.incumbent, self._budget
        if self.is_interrupted and compiling.in_progress():
            self.driver.abandon()
            self._space.fall_back()  # NumPy waits for no compiler
        if tree is None:
            self.driver.abandon()
            with budget.until(math.inf):
                if not incumbent.is_proven:
                    incumbent.offer((incumbent.greedy or incumbent.grow(self._time_limit)).best())
                tree = ties.fill_stubs(self.driver, plan.unfold(incumbent.best.plan))
            with budget.until(budget.seconds() + GRACE_SECONDS / 4), suppress(OutOfTime):
                ties.drop_idle_splits(self._space, tree, budget.poll)
        return ties.count_rows(self._space, tree)

    def _result(self, nodes: Nodes, errors: int, status: str) -> Result:
        prices, cache, best = self._space.prices, self.driver.cache, self.incumbent.best
        splits, is_proven = nodes.n_splits, self.incumbent.is_proven
        if prices.repeatable and not best.lower <= prices.cost(errors, splits) <= best.upper:
            raise RuntimeError(
                f"The {self._backend.name} back end's tree does not cost what the search computed, "
                "so it is withheld. This is a fault in gpuodt or in the hardware; please report it."
            )
        # Costs that may not repeat are stated as the search saw them, for `recount` to check.
        objective = prices.objective(errors, splits)
        if not prices.repeatable and is_proven:
            objective = prices.as_objective(best.upper)[1]
        lower_bound = objective if is_proven else min(objective, prices.as_objective(best.lower)[0])
        seconds = self._budget.seconds()
        result = Result(
            objective,
            lower_bound,
            status,
            "",
            self._backend.name,
            self._backend.kernels,
            seconds,
            (*self.incumbent.history, Step(seconds, objective, lower_bound)),
            self.driver.executor.subtrees,
            cache.hits,
            cache.evictions,
            self._budget.memory.peak,
            {"tolerance": prices.tolerance(splits, self._space.data.n_rows)}
            if prices.rounds
            else {},
        )
        return self.driver.executor.describe(result)
