"""How a method's work ends, and the `Result` that says so."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from typing import Any

from gpuodt.search.budget import Budget, OutOfTime
from gpuodt.search.result import Result


class Stopped(Exception):
    """Carries the status of a search that ended early, and ends the method with it."""


class Ending:
    """Does the `work`, which must leave its best tree whole when the clock or Ctrl-C stops it.

    Work that runs to its end may return a status.
    """

    def __init__(self, budget: Budget, work: Callable[[], str | None]) -> None:
        self._budget = budget
        with closing(budget):
            try:
                self.status = work() or "heuristic"
            except Stopped as stop:
                self.status = stop.args[0]
            except OutOfTime:
                self.status = "time_limit"
            except KeyboardInterrupt:
                self.status = "interrupted"

    def result(
        self,
        objective: float,
        bound: float | None,
        scope: str,
        engine: tuple[str, str],
        details: dict[str, Any],
        subtrees: int = 0,
    ) -> Result:
        """`bound` is None if the method proves nothing. `engine` is the back end and kernels."""
        budget, lower = self._budget, float(bound or 0)
        budget.record(objective, lower)
        is_proven = bound is not None and bound >= objective and self.status != "interrupted"
        status = "optimal" if is_proven else self.status
        timing = budget.seconds(), tuple(budget.history)
        return Result(
            float(objective), lower, status, scope, *engine, *timing, subtrees, details=details
        )
