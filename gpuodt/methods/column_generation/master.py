"""The path master on HiGHS.

Its rows are alpha (one for each leaf), gamma (each leaf, ancestor and candidate), then beta (each
point) as they come. Its columns are rho (each node and candidate), then the paths.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.column_generation.candidates import Path
from gpuodt.methods.column_generation.options import TOLERANCE, USER
from gpuodt.methods.column_generation.pool import Pool
from gpuodt.methods.column_generation.problem import Problem, follow
from gpuodt.methods.extras import solver_module
from gpuodt.search.budget import Budget, OutOfTime

_DUAL_SIMPLEX, _PRIMAL_SIMPLEX = 1, 4
_CHUNK_CELLS = 1 << 22
_ZERO = 1e-10


class Duals(NamedTuple):
    alpha: NDArray[np.float64]  # [leaves]
    gamma: NDArray[np.float64]  # [leaves, depth, picks]; zero past the end of a list
    beta: NDArray[np.float64]  # [points]: those that are not zero
    answers: NDArray[np.bool_]  # [literals, points]: of the same points
    # No tree has more correct rows than this plus each leaf's largest reduced cost.
    offset: float


class Master:
    def __init__(self, problem: Problem, budget: Budget) -> None:
        self.problem, self._budget = problem, budget
        self.paths: list[Path] = []
        self.pool = Pool(problem.depth)
        self.literals = np.empty((0, problem.depth), np.intp)  # by path
        self.answers = np.empty((len(problem.rows), 0), np.bool_)  # [literals, beta rows]

        self._highspy = solver_module("highspy", USER)
        self._highs = highs = self._highspy.Highs()
        highs.HandleUserInterrupt = True
        for name, value in {"output_flag": False, "threads": 1, "presolve": "off"}.items():
            highs.setOptionValue(name, value)
        sizes = problem.sizes[problem.ancestors]
        self._is_gamma = np.arange(sizes.max()) < sizes[:, :, None]
        self._gamma_row = problem.n_leaves - 1 + self._is_gamma.cumsum().reshape(*sizes.shape, -1)
        self._first_beta = problem.n_leaves + int(sizes.sum())
        limits = (np.arange(self._first_beta) < problem.n_leaves).astype(np.float64)
        self._check(highs.addRows(len(limits), limits, limits, 0, [], [], []))

        self._first_rho = problem.sizes.cumsum() - problem.sizes  # by node
        self._n_rho = int(problem.sizes.sum())
        rho = self._first_rho[problem.ancestors][:, :, None] + np.arange(sizes.max())
        self._rho = rho[self._is_gamma]  # by gamma row
        self._add_columns(np.zeros(self._n_rho), self._rho, self._gamma_row[self._is_gamma], -1.0)

    def add_paths(self, paths: Iterable[Path]) -> None:
        """Add those that are new."""
        new = [path for path in dict.fromkeys(paths) if path not in self.pool]
        if not new:
            return
        problem, literals = self.problem, self.problem.literals(new)
        correct = problem.correct(literals)
        leaves, picks = (np.array(field) for field in zip(*new, strict=True))
        gamma = self._gamma_row[leaves[:, None], np.arange(problem.depth), picks]
        which, beta = follow(self.answers, literals).nonzero()
        columns = np.concatenate((np.arange(len(new)).repeat(problem.depth + 1), which))
        rows = np.concatenate((np.column_stack((leaves, gamma)).ravel(), self._first_beta + beta))
        self._add_columns(correct, columns, rows, 1.0)
        self.paths += new
        self.literals = np.concatenate((self.literals, literals))
        self.pool.add(new, correct.tolist())
        self._highs.setOptionValue("simplex_strategy", _PRIMAL_SIMPLEX)

    def add_points(self, answers: NDArray[np.bool_], low: float, high: float) -> None:
        """Add a beta row, between these limits, for each point of `answers` [literals, points]."""
        step = max(1, _CHUNK_CELLS // len(self.paths))
        for at in range(0, answers.shape[1], step):
            self._budget.poll()
            part = answers[:, at : at + step]
            rows, paths = follow(part, self.literals).T.nonzero()
            limits = np.array([[low], [high]], np.float64).repeat(part.shape[1], axis=1)
            matrix = _compressed(part.shape[1], rows, self._n_rho + paths, 1.0)
            self._check(self._highs.addRows(part.shape[1], *limits, *matrix))
            self.answers = np.concatenate((self.answers, part), axis=1)
        self._highs.setOptionValue("simplex_strategy", _DUAL_SIMPLEX)

    def solve(self) -> None:
        """Solve the relaxation, for `value`, `flows` and `duals`."""
        highs, optimal = self._highs, self._highspy.HighsModelStatus.kOptimal
        self._budget.call(highs.run, highs.cancelSolve)
        if highs.getModelStatus() != optimal:
            # CART's tree is always feasible, so the trouble is numerical: drop the basis.
            highs.clearSolver()
            highs.setOptionValue("simplex_strategy", _DUAL_SIMPLEX)
            self._budget.call(highs.run, highs.cancelSolve)
        if (status := highs.getModelStatus()) != optimal:
            raise RuntimeError(f"HiGHS failed on the master: {highs.modelStatusToString(status)}.")
        solution = highs.getSolution()
        self.value = -float(highs.getObjectiveValue())
        self.flows = np.array(solution.col_value)[self._n_rho :]
        self.duals = self._read_duals(-np.array(solution.row_dual))

    def _read_duals(self, duals: NDArray[np.float64]) -> Duals:
        alpha, beta = duals[: self.problem.n_leaves], duals[self._first_beta :]
        gamma = np.where(self._is_gamma, duals[self._gamma_row], 0)
        used = np.flatnonzero(np.abs(beta) > _ZERO)
        # A tree picks one rho at each node, and meets every beta row with equality. So the offset
        # holds for any duals at all, and the bound does not rest on the solver's tolerances.
        of_rho = np.bincount(self._rho, gamma[self._is_gamma])
        offset = alpha.sum() + beta[used].sum() + np.maximum.reduceat(of_rho, self._first_rho).sum()
        return Duals(alpha, gamma, beta[used], self.answers[:, used], float(offset))

    def reduced_costs(self, paths: list[Path]) -> NDArray[np.float64]:
        duals, literals = self.duals, self.problem.literals(paths)
        leaves, picks = (np.array(field) for field in zip(*paths, strict=True))
        gamma = duals.gamma[leaves[:, None], np.arange(self.problem.depth), picks].sum(axis=1)
        beta = follow(duals.answers, literals) @ duals.beta
        return self.problem.correct(literals) - duals.alpha[leaves] - gamma - beta

    def improving(self, paths: Iterable[Path]) -> list[Path]:
        new = [path for path in dict.fromkeys(paths) if path not in self.pool]
        costs = self.reduced_costs(new).tolist() if new else []
        return [path for path, cost in zip(new, costs, strict=True) if cost > TOLERANCE]

    def solve_integer(self) -> tuple[dict[int, int] | None, bool]:
        """The best tree that branch and bound finds, and whether it had the time that it needed.

        The master is of no further use.
        """
        highs, n_paths = self._highs, len(self.paths)
        columns = np.arange(self._n_rho + n_paths, dtype=np.int32)
        kinds = np.full(len(columns), self._highspy.HighsVarType.kInteger.value, np.uint8)
        self._check(highs.changeColsIntegrality(len(columns), columns, kinds))
        for name, value in {"presolve": "on", "mip_rel_gap": 0.0, "mip_abs_gap": 0.999}.items():
            highs.setOptionValue(name, value)
        if (left := self._budget.left()) < math.inf:
            highs.setOptionValue("time_limit", max(left, 1e-3))
        # Subscribing afresh forgets a request to stop the relaxation, which `cancelSolve` keeps.
        highs.HandleUserInterrupt = False
        stopped: list[bool] = []
        highs.cbMipInterrupt.subscribe(lambda event: event.interrupt(bool(stopped)))
        try:
            self._budget.call(highs.run, lambda: stopped.append(True))
        except OutOfTime:
            if not stopped:
                return None, False
        finished = highs.getModelStatus() == self._highspy.HighsModelStatus.kOptimal
        if highs.getInfo().primal_solution_status != self._highspy.kSolutionStatusFeasible:
            return None, False
        picks: dict[int, int] = {}
        for at in np.flatnonzero(np.array(highs.getSolution().col_value)[self._n_rho :] > 0.5):
            leaf, chosen = self.paths[at]
            picks.update(zip(self.problem.ancestors[leaf].tolist(), chosen, strict=True))
        return picks, finished

    def _add_columns(
        self, gains: NDArray[Any], columns: NDArray[Any], rows: NDArray[Any], value: float
    ) -> None:
        n = len(gains)
        bounds = np.zeros(n), np.full(n, np.inf)
        matrix = _compressed(n, columns, rows, value)
        self._check(self._highs.addCols(n, -gains.astype(np.float64), *bounds, *matrix))

    def _check(self, status: Any) -> None:
        if status == self._highspy.HighsStatus.kError:
            raise RuntimeError("HiGHS refused a change to the master.")


def _compressed(n: int, major: NDArray[Any], minor: NDArray[Any], value: float) -> tuple[Any, ...]:
    """The entries of `n` new rows or columns, as HiGHS takes them."""
    order = np.argsort(major, kind="stable")
    starts = np.searchsorted(major[order], np.arange(n)).astype(np.int32)
    return len(order), starts, minor[order].astype(np.int32), np.full(len(order), value)
