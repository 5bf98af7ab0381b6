"""Find paths of positive reduced cost: at random, or by trying all of them on bitsets."""

from __future__ import annotations

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.column_generation.candidates import Path
from gpuodt.methods.column_generation.master import Master
from gpuodt.methods.column_generation.options import TOLERANCE
from gpuodt.methods.column_generation.problem import Problem
from gpuodt.search.budget import Budget

_PATHS_PER_LEAF = 10


class Priced(NamedTuple):
    paths: list[Path]  # new and improving; if there are none, pricing has closed
    slack: float  # at least the sum of each leaf's largest reduced cost


def random_paths(problem: Problem, count: int, rng: np.random.Generator) -> list[Path]:
    """Random leaves with random candidates along them, distinct ones where the lists allow."""
    paths = []
    for leaf in rng.integers(problem.n_leaves, size=count).tolist():
        used: set[int] = set()
        picks = []
        for node, draw in zip(problem.ancestors[leaf], rng.random(problem.depth), strict=True):
            tests = problem.offered[node].tolist()
            free = [at for at, test in enumerate(tests) if test not in used] or [0]
            picks.append(free[int(draw * len(free))])
            used.add(tests[picks[-1]])
        paths.append(Path(leaf, tuple(picks)))
    return paths


class Enumeration:
    """Exact pricing. A path's correct rows never change, so they are counted only once."""

    def __init__(self, problem: Problem, budget: Budget) -> None:
        self._problem, self._budget = problem, budget
        self._choices = [problem.choices(leaf) for leaf in range(problem.n_leaves)]
        self._correct = []  # by leaf, with an axis for each ancestor's pick
        for choices in self._choices:
            grid = np.stack(np.meshgrid(*choices, indexing="ij"), axis=-1)
            parts = []
            for literals in grid:
                budget.poll()
                parts.append(problem.correct(literals.reshape(-1, problem.depth)))
            self._correct.append(np.reshape(parts, grid.shape[:-1]))

    def best_tree(self) -> list[Path]:
        """The paths that together get most rows right. Duals favour them only once near the end."""
        values, levels = self._correct, []
        while len(values) > 1:
            both = [left + right for left, right in zip(values[::2], values[1::2], strict=True)]
            levels.append([each.argmax(axis=-1) for each in both])
            values = [each.max(axis=-1) for each in both]
        above: list[tuple[int, ...]] = [()]
        for level in reversed(levels):
            nodes = zip(above, level, strict=True)
            above = [(*picks, int(best[picks])) for picks, best in nodes for _ in range(2)]
        return [Path(leaf, picks) for leaf, picks in enumerate(above)]

    def price(self, master: Master) -> Priced:
        duals, half = master.duals, self._problem.depth // 2
        paths, slack = [], 0.0
        for leaf, choices in enumerate(self._choices):
            self._budget.poll()
            shape: tuple[int, ...] = self._correct[leaf].shape
            gammas = (gamma[:size] for gamma, size in zip(duals.gamma[leaf], shape, strict=True))
            costs = (self._correct[leaf] - reduce(np.add.outer, gammas)).ravel() - duals.alpha[leaf]
            sets = [duals.answers[literals] for literals in choices]
            near = np.flatnonzero(np.all([each.any(axis=0) for each in sets], axis=0))
            if len(near):
                # A point follows a path if it follows both halves, so the sums are one product.
                upper, lower = _covers(sets[:half], near), _covers(sets[half:], near)
                costs -= ((upper * duals.beta[near]) @ lower.T.astype(np.float64)).ravel()
            slack += costs.max()
            better = np.flatnonzero(costs > TOLERANCE)
            found = []
            for at in better[np.argsort(-costs[better], kind="stable")]:
                path = Path(leaf, tuple(map(int, np.unravel_index(at, shape))))
                if path not in master.pool:
                    found.append(path)
                if len(found) == _PATHS_PER_LEAF:
                    break
            paths += found
        return Priced(paths, slack if not paths else math.inf)


def _covers(sets: list[NDArray[np.bool_]], points: NDArray[np.intp]) -> NDArray[np.bool_]:
    """[combinations, points]: who follows each choice of one set from every level."""
    covers = np.ones((1, len(points)), np.bool_)
    for level in sets:
        covers = (covers[:, None] & level[:, points]).reshape(-1, len(points))
    return covers
