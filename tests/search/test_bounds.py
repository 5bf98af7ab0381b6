"""Each bound against the naive solver, and the search without it."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from gpuodt.backends.cpu import CpuBackend
from gpuodt.search import Problem, SearchOptions, bounds, solve
from gpuodt.search.frames.binary.space import BinarySpace
from tests.support import naive
from tests.support.clock import FakeClock
from tests.support.problems import bitsets, check_optimal, hard_problem, random_problem

pytestmark = pytest.mark.usefixtures("frames_only")

SMALL = {"row_counts": [8, 12, 20, 33], "n_tests": (3, 7)}


def children(X, y, problem):
    """The space, and each legal child of the root as (cover, its rows)."""
    data = bitsets(X, y)
    space = BinarySpace(data, problem, SearchOptions(backend="numpy"), ExitStack())
    itemsets = [(literal,) for literal in range(1, 2 * data.n_tests + 2)]
    columns = naive.columns(X, data)
    found = zip(space.survey(itemsets), (naive.cover(columns, i) for i in itemsets), strict=True)
    return space, [(cover, rows) for cover, rows in found if cover.rows >= problem.min_leaf]


def cost(space, X, y, rows, problem, depth):
    """The optimum on some rows, in the search's own units."""
    penalty = Fraction(space.prices.split, space.prices.error)
    return int(
        naive.optimum(X[rows], y[rows], depth, problem.min_leaf, penalty) * penalty.denominator
    )


@pytest.mark.parametrize("seed", range(60))
def test_floor_and_useful_depth(seed):
    X, y, problem = random_problem(seed, [None], **SMALL)
    space, covers = children(X, y, problem)
    for cover, rows in covers:
        best = cost(space, X, y, rows, problem, None)
        assert bounds.least_cost(cover.errors, cover.floor, space.prices) <= best
        assert cost(space, X, y, rows, problem, space.node(cover, 99, 0).depth) == best


@pytest.mark.parametrize("seed", range(150))
def test_similarity(seed):
    X, y, problem = random_problem(seed, [1, 2, 3], **SMALL)
    space, covers = children(X, y, problem)
    costs = {
        c.itemset[0]: cost(space, X, y, rows, problem, problem.max_depth) for c, rows in covers
    }
    similar = bounds.similarity(
        np.array(list(costs.values())),
        np.array([cover.sides[0] for cover, _ in covers]),
        covers[0][0].sides[0],
        problem.min_leaf,
        space.prices,
    ).max(axis=0)
    # A cover bounds itself exactly, so equality says that no other bounds it too high.
    for literal, value in costs.items():
        assert similar[literal % 2, literal // 2] == value


@pytest.mark.parametrize("name", bounds.NAMES)
@pytest.mark.parametrize("seed", range(12))
def test_the_optimum_stays_without_a_bound(name, seed):
    X, y, problem = hard_problem(seed, [5, 6, None], limit_leaves=0.25, n_tests=(6, 8))
    options = SearchOptions(
        ["dfs", "lds", "best_first"][seed // 4], backend="cpu", bounds_off={name}
    )
    check_optimal(X, y, problem, solve(bitsets(X, y), problem, options))


@pytest.mark.parametrize("seed", range(20))
def test_relaxation(backend, seed, monkeypatch, request):
    if seed % 2:
        request.getfixturevalue("tiny_batches")
    monkeypatch.setattr(bounds, "relaxation_pays", lambda *_: True)
    X, y, problem = hard_problem(seed, [5, 5, 6], limit_leaves=0.2, n_tests=(6, 8))
    y, problem = y % 2, replace(problem, min_leaf=2 + seed % 7)
    options = SearchOptions(backend=backend, cache_entries=[1, None][seed % 4 > 0])
    check_optimal(X, y, problem, solve(bitsets(X, y), problem, options))


def test_relaxation_spares_most_exact_sweeps(monkeypatch):
    rng, sweep, blocks = np.random.default_rng(0), CpuBackend.sweep, Counter()

    def counted(self, job, stop):
        blocks[self._min_leaf] += len(job.tests) * (job.depth == 4 and job.first == 0)
        return sweep(self, job, stop)

    monkeypatch.setattr(CpuBackend, "sweep", counted)
    data = bitsets(rng.random((900, 24)) < 0.5, rng.integers(2, size=900))
    solve(data, Problem(5, 3), SearchOptions(backend="cpu", n_jobs=1))
    assert 0 < 2 * blocks[3] < blocks[1]


@pytest.mark.parametrize("name", sorted(set(bounds.NAMES) - {"relaxation"}))
def test_each_bound_saves_work(name):
    def subtrees(off):
        options = SearchOptions("dfs", backend="cpu", n_jobs=1, bounds_off=frozenset(off))
        options = replace(options, started=0, clock=FakeClock(0))  # no time for local search
        problems = (hard_problem(seed, [5, 6], n_tests=(9, 12)) for seed in range(16))
        return sum(solve(bitsets(X, y), p, options).result.subtrees for X, y, p in problems)

    assert subtrees({name}) > subtrees(set())


def test_a_child_of_exactly_two_least_leaves_may_split():
    """Shallow blocks bring frames down to covers that small."""
    for seed in range(40):
        X, y, _ = hard_problem(seed, [3], n_tests=(4, 7), row_counts=[8, 12, 16])
        solution = solve(
            bitsets(X, y), Problem(3, 2), SearchOptions(backend="numpy", block_depth=1)
        )
        assert solution.result.objective == naive.optimum(X, y, 3, 2)
