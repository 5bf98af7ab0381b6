"""One way to call CP-SAT: on one thread, reproducibly, and under the fit's clock."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpuodt.methods.column_generation.options import USER
from gpuodt.methods.extras import solver_module
from gpuodt.search.budget import Budget


def cp_model() -> Any:
    return solver_module("ortools.sat.python.cp_model", USER)


def maximise(
    model: Any,
    terms: Sequence[tuple[Any, int]],
    watched: Sequence[Any],
    budget: Budget,
) -> tuple[int, list[list[bool]]]:
    """The optimum of a weighted sum, and the `watched` variables in every solution on the way."""
    sat = cp_model()
    solutions: list[list[bool]] = []

    class Collector(sat.CpSolverSolutionCallback):  # type: ignore[name-defined]
        def on_solution_callback(self) -> None:
            solutions.append([self.boolean_value(variable) for variable in watched])

    model.maximize(sat.LinearExpr.weighted_sum(*map(list, zip(*terms, strict=True))))
    solver = sat.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.catch_sigint_signal = False
    status = budget.call(lambda: solver.solve(model, Collector()), solver.stop_search)
    if status != sat.OPTIMAL:
        raise RuntimeError(f"CP-SAT failed on a subproblem: {solver.status_name(status)}.")
    return round(solver.objective_value), solutions
