"""The beta rows as cuts: a tree sends every point to exactly one leaf."""

from __future__ import annotations

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.column_generation.cp_sat import cp_model, maximise
from gpuodt.methods.column_generation.master import Master
from gpuodt.methods.column_generation.options import TOLERANCE
from gpuodt.methods.column_generation.problem import as_bits, follow, from_bits
from gpuodt.search.budget import Budget

_ROUNDS = 10
_CUTS_PER_ROUND = 10
_SCALE = 10**6
_CHUNK_POINTS = 1 << 12
_LIMITS = {
    "at_least": (1.0, math.inf),
    "at_most": (-math.inf, 1.0),
    "equal": (1.0, 1.0),
    "generated": (-math.inf, 1.0),
}


class Separator:
    def __init__(self, master: Master, mode: str, budget: Budget) -> None:
        self._master, self._mode, self._budget = master, mode, budget
        self.n_generated = 0
        problem = master.problem
        self._added = np.zeros(len(problem.points), np.bool_)
        self._chunks = []  # each [literals, words]
        for at in range(0, len(problem.points) if mode != "none" else 0, _CHUNK_POINTS):
            budget.poll()
            answers = problem.answers(problem.points[at : at + _CHUNK_POINTS])
            if mode == "all":
                master.add_points(answers, 1.0, 1.0)
            else:
                self._chunks.append((as_bits(answers), answers.shape[1]))

    def separate(self) -> bool:
        """Add violated rows and solve again, for some rounds. Returns whether there were any."""
        if self._mode not in _LIMITS:
            return False
        for done in range(_ROUNDS):
            used = np.flatnonzero(self._master.flows > 1e-9)
            support = self._master.literals[used], self._master.flows[used]
            generates = self._mode == "generated"
            if not (self._add_rows(*support) or (generates and self._generate(*support))):
                return done > 0
            self._master.solve()
        return True

    def _add_rows(self, literals: NDArray[np.intp], flows: NDArray[np.float64]) -> bool:
        """The training rows that the solution violates most."""
        problem, (low, high) = self._master.problem, _LIMITS[self._mode]
        parts = [np.empty(0)]
        for bits, count in self._chunks:
            self._budget.poll()
            parts.append(flows @ from_bits(follow(bits, literals), count))
        total = np.concatenate(parts)
        excess = np.where(self._added, 0, np.maximum(low - total, total - high))
        violated = np.flatnonzero(excess > TOLERANCE)
        worst = violated[np.argsort(-excess[violated], kind="stable")[:_CUTS_PER_ROUND]]
        if len(worst):
            self._added[worst] = True
            self._master.add_points(problem.answers(problem.points[worst]), low, high)
        return len(worst) > 0

    def _generate(self, literals: NDArray[np.intp], flows: NDArray[np.float64]) -> bool:
        """Points that are in no table, and that the solution sends to more than one leaf."""
        problem, model = self._master.problem, cp_model().CpModel()
        psi = [model.new_bool_var("") for _ in problem.tests]
        for a, b in self._implications():
            model.add_implication(psi[a], psi[b])
        terms = []
        for path, flow in zip(literals.tolist(), flows.tolist(), strict=True):
            steps = [~psi[literal // 2] if literal % 2 else psi[literal // 2] for literal in path]
            theta = model.new_bool_var("")
            model.add_bool_and(steps).only_enforce_if(theta)
            model.add_bool_or([theta, *(~step for step in steps)])
            terms.append((theta, round(flow * _SCALE)))
        _, solutions = maximise(model, terms, psi, self._budget)
        answers = problem.answers(np.packbits(solutions, axis=1, bitorder="little"))
        known = {point.tobytes() for point in self._master.answers.T}
        is_new = [point.tobytes() not in known for point in answers.T]
        answers = answers[:, (flows @ follow(answers, literals) > 1 + TOLERANCE) & is_new]
        if answers.shape[1]:
            self.n_generated += answers.shape[1]
            self._master.add_points(answers, 1.0, 1.0)
        return answers.shape[1] > 0

    def _implications(self) -> list[tuple[int, int]]:
        """Pairs of tests on one column where going left at the first means so at the second."""
        problem = self._master.problem
        pairs = []
        numbers = range(len(problem.tests))
        for _, group in itertools.groupby(numbers, lambda test: problem.tests[test].column):
            tests = list(group)
            for a in tests:
                implied = ~(problem.left[a] & ~problem.left[tests]).any(axis=1)
                pairs += [(a, b) for b in itertools.compress(tests, implied) if a != b]
        return pairs
