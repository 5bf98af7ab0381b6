"""Exact pricing on CP-SAT: one subproblem for each leaf, or for each leaf and class."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.column_generation.candidates import Path
from gpuodt.methods.column_generation.cp_sat import cp_model, maximise
from gpuodt.methods.column_generation.master import Duals, Master
from gpuodt.methods.column_generation.pricing import Priced
from gpuodt.methods.column_generation.problem import Problem, from_bits
from gpuodt.search.budget import Budget

_SCALE = 10**5


class Subproblems:
    """Stops at the first subproblem that yields columns, and starts after it the next time."""

    def __init__(self, problem: Problem, budget: Budget, merged: bool) -> None:
        self._problem, self._budget = problem, budget
        labels = [None] if merged else range(problem.n_classes)
        self._turns = [(leaf, label) for leaf in range(problem.n_leaves) for label in labels]
        self._models: dict[tuple[int, int | None], _Subproblem] = {}
        self._turn = 0

    def price(self, master: Master) -> Priced:
        largest = np.full(self._problem.n_leaves, -math.inf)
        for _ in self._turns:
            leaf, label = key = self._turns[self._turn]
            self._turn = (self._turn + 1) % len(self._turns)
            if key not in self._models:
                self._models[key] = _Subproblem(self._problem, leaf, label, self._budget)
            found, most = self._models[key].solve(master.duals)
            # The coefficients were rounded, so each path is priced again exactly.
            if paths := master.improving(found):
                return Priced(paths, math.inf)
            largest[leaf] = max(largest[leaf], most)
        return Priced([], float(largest.sum()))


class _Subproblem:
    """u picks the splits, y says who follows the path, z who is correct, and w picks the class.

    With a fixed class there is no z and no w. Rows and points that the leaf's ancestors cannot
    tell apart share one y, and those that cannot reach the leaf have none.
    """

    def __init__(self, problem: Problem, leaf: int, label: int | None, budget: Budget) -> None:
        self._leaf, self._budget = leaf, budget
        self._model = model = cp_model().CpModel()
        choices = problem.choices(leaf)
        self._literals = np.concatenate(choices)
        self._starts = np.cumsum([0, *map(len, choices[:-1])])
        self._u = [[model.new_bool_var("") for _ in literals] for literals in choices]
        for level in self._u:
            model.add_exactly_one(level)
        self._y: dict[bytes, Any] = {}

        start, labels, weights = problem.segments
        rows = np.diff(start) * 64
        patterns = self._patterns(from_bits(problem.rows[self._literals], int(rows.sum())))
        labels, weights = labels.repeat(rows), weights.repeat(rows)
        groups = Counter[tuple[bytes, int]]()
        for row, pattern in patterns.items():
            if label is None or labels[row] == label:
                groups[pattern, int(labels[row])] += int(weights[row])
        if label is not None:
            self._gains = [(self._follows(key), _SCALE * n) for (key, _), n in groups.items()]
            return
        w = [model.new_bool_var("") for _ in range(problem.n_classes)]
        model.add_exactly_one(w)
        self._gains = []
        for (pattern, of_class), weight in groups.items():
            z = model.new_bool_var("")
            model.add_implication(z, self._follows(pattern))
            model.add_implication(z, w[of_class])
            self._gains.append((z, _SCALE * weight))

    def _patterns(self, towards: NDArray[np.bool_]) -> dict[int, bytes]:
        """For each row or point that can reach the leaf, which candidates send it that way."""
        near = np.flatnonzero(np.logical_or.reduceat(towards, self._starts).all(axis=0))
        return {at: towards[:, at].tobytes() for at in near.tolist()}

    def _follows(self, pattern: bytes) -> Any:
        if pattern not in self._y:
            self._budget.poll()
            y = self._y[pattern] = self._model.new_bool_var("")
            away = []
            for level, start in zip(self._u, self._starts.tolist(), strict=True):
                marks = list(zip(level, pattern[start:], strict=False))
                if not all(mark for _, mark in marks):
                    self._model.add_bool_or([~y, *(u for u, mark in marks if mark)])
                    away += [u for u, mark in marks if not mark]
            # As each level picks one split, this is y >= (the picks that lead here) - (depth - 1).
            self._model.add_bool_or([y, *away])
        return self._y[pattern]

    def solve(self, duals: Duals) -> tuple[list[Path], float]:
        """The paths met on the way to the optimum, and a bound on any path's reduced cost."""
        prices: dict[bytes, float] = {}
        for at, pattern in self._patterns(duals.answers[self._literals]).items():
            prices[pattern] = prices.get(pattern, 0.0) + duals.beta[at]
        costs = [(self._follows(pattern), price) for pattern, price in prices.items()]
        for level, gamma in zip(self._u, duals.gamma[self._leaf], strict=True):
            costs += zip(level, gamma, strict=False)
        scaled = -_SCALE * np.array([price for _, price in costs])
        rounded = np.rint(scaled)
        terms = [(variable, int(n)) for (variable, _), n in zip(costs, rounded, strict=True)]
        watched = [u for level in self._u for u in level]
        most, solutions = maximise(self._model, self._gains + terms, watched, self._budget)
        picks = (np.flatnonzero(solution) - self._starts for solution in solutions)
        paths = [Path(self._leaf, tuple(each.tolist())) for each in picks]
        lost = np.maximum(scaled - rounded, 0).sum()
        return paths, float((most + lost) / _SCALE - duals.alpha[self._leaf])
