"""Finished searches against the naive solver."""

import inspect
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from gpuodt.objectives.prices import Prices
from gpuodt.search import Problem, SearchOptions, solve, solve_sizes, ties
from gpuodt.search.frames.binary.strategies import STRATEGIES
from tests.support import naive
from tests.support.clock import FakeClock
from tests.support.problems import (
    bitsets,
    check_optimal,
    check_tree,
    hard_problem,
    optimum,
    random_problem,
    random_table,
)

pytestmark = pytest.mark.usefixtures("frames_only")

DEEP = [5, 6, 7, None]


@pytest.mark.parametrize("seed", range(60))
def test_optimum_to_depth_4(backend, seed):
    X, y, problem = random_problem(seed, [0, 1, 2, 3, 4, 4], limit_leaves=0.3)
    solution = solve(
        bitsets(X, y), problem, SearchOptions(backend=backend, cache_entries=1 + seed % 2 * 99)
    )
    check_optimal(X, y, problem, solution)
    assert solution.result.backend == backend


@pytest.mark.parametrize("seed", range(12))
def test_every_back_end_returns_the_same_tree(backend, seed, request):
    if seed % 3 == 0:
        request.getfixturevalue("tiny_batches")
    X, y, problem = hard_problem(seed, [3, 4, 5, 6], limit_leaves=0.3, n_tests=(6, 8))
    data = bitsets(X, y)
    solution = solve(data, problem, SearchOptions(backend=backend))
    check_optimal(X, y, problem, solution)
    other = solve(data, problem, SearchOptions(backend="numpy" if backend == "cpu" else "cpu"))
    assert naive.as_tuples(solution.nodes) == naive.as_tuples(other.nodes)


@pytest.mark.parametrize("min_leaf", [1, 5])
def test_counts_past_16_bits(backend, min_leaf):
    X, y = random_table(np.random.default_rng(3), 140_000, 7, 2)
    problem = Problem(5, min_leaf)
    check_optimal(X, y, problem, solve(bitsets(X, y), problem, SearchOptions(backend=backend)))


@pytest.mark.parametrize("seed", range(16))
def test_strategies_caches_and_threads_give_one_optimal_tree(seed):
    X, y, problem = hard_problem(seed, DEEP, limit_leaves=0.25, n_tests=(7, 9))
    data, rng = bitsets(X, y), np.random.default_rng(seed)
    solutions = [
        solve(
            data,
            problem,
            SearchOptions(strategy, backend="cpu", n_jobs=jobs, cache_entries=entries),
        )
        for strategy, jobs, entries in zip(
            STRATEGIES,
            rng.permutation([1, 1, 2, 3]).tolist(),
            rng.permutation([1 if problem.max_depth == 5 else 40, 200, None, None]),
            strict=True,
        )
    ]
    check_optimal(X, y, problem, solutions[0])
    assert all(solution.result.optimal for solution in solutions)
    assert len({naive.as_tuples(solution.nodes) for solution in solutions}) == 1


@pytest.mark.parametrize("seed", range(20))
def test_sweeps_in_parts_give_the_same_tree(seed, request):
    X, y, problem = hard_problem(seed, [3, 4, 4, 5], limit_leaves=0.2, n_tests=(9, 13))
    data = bitsets(X, y)
    whole = solve(data, problem, SearchOptions(backend="cpu", n_jobs=1))
    request.getfixturevalue("tiny_batches")
    parts = solve(
        data, problem, SearchOptions(backend="cpu" if seed % 5 else "numpy", n_jobs=1 + seed % 3)
    )
    check_optimal(X, y, problem, parts)
    assert naive.as_tuples(parts.nodes) == naive.as_tuples(whole.nodes)


@pytest.mark.parametrize("seed", range(60))
def test_the_tie_rule(seed, monkeypatch):
    monkeypatch.setattr(ties, "drop_idle_splits", lambda *_: None)
    X, y, problem = random_problem(seed, [1, 2, 3, 4], row_counts=[8, 12, 20, 40, 100])
    nodes, _ = solve(bitsets(X, y), problem, SearchOptions(backend="cpu"))
    depth, min_leaf, penalty, *_ = vars(problem).values()
    assert naive.as_tuples(nodes) == naive.tie_rule_tree(X, y, depth, min_leaf, penalty)


def test_a_split_above_a_parity_is_dropped():
    X = (np.arange(256)[:, None] >> np.arange(8) & 1).astype(bool)
    y = (X[:, 6] ^ X[:, 7]).astype(int)
    nodes, result = solve(bitsets(X, y), Problem(7), SearchOptions(backend="cpu"))
    assert (result.objective, nodes.n_splits) == (0, 3)


@pytest.mark.parametrize("seed", range(16))
def test_sizes_from_one_search(seed):
    X, y, problem = hard_problem(seed, [2, 3, 4, 5], n_tests=(4, 7))
    problem = replace(problem, max_leaves=10 if problem.max_depth == 5 else None)
    data = bitsets(X, y)
    solutions = solve_sizes(data, problem, SearchOptions(backend="cpu"))
    for leaves, solution in enumerate(solutions, start=1):
        sized = replace(problem, max_leaves=leaves)
        check_optimal(X, y, sized, solution)
    objectives = [solution.result.objective for solution in solutions]
    assert objectives.index(optimum(X, y, problem)) == len(objectives) - 1


def test_sizes_share_one_time_limit():
    X, y, _ = hard_problem(1, [6])
    options = SearchOptions(backend="cpu", time_limit=1, started=0, clock=FakeClock(0.01))
    solutions = solve_sizes(bitsets(X, y), Problem(6), options)
    assert options.clock.now < 1.3
    assert not solutions[-2].result.optimal
    for leaves, (_, result) in enumerate(solutions[:9], start=1):
        assert result.lower_bound <= naive.optimum(X, y, 6, max_leaves=leaves) <= result.objective


def test_itemsets_with_one_cover_share_an_entry():
    """With nested tests and no limit on depth, the covers are the intervals of one column."""
    x = np.repeat(np.arange(11), 3)
    X, y = x[:, None] > np.arange(10), np.random.default_rng(0).integers(3, size=len(x))
    problem = Problem(None, split_penalty=0.25)
    solution = solve(bitsets(X, y), problem, SearchOptions("dfs", backend="cpu", n_jobs=1))
    forgetful = solve(bitsets(X, y), problem, SearchOptions("dfs", backend="cpu", cache_entries=1))
    check_optimal(X, y, problem, solution)
    assert solution.result.subtrees < forgetful.result.subtrees / 2


def test_a_tree_deeper_than_python_recurses(request):
    x, limit = np.arange(300), sys.getrecursionlimit()
    solve(bitsets(x[:, None] > x[:4], x % 2), Problem(None), SearchOptions(backend="cpu"))
    request.addfinalizer(lambda: sys.setrecursionlimit(limit))
    sys.setrecursionlimit(len(inspect.stack(0)) + 250)
    options = SearchOptions(backend="cpu", time_limit=1, started=0, clock=FakeClock(5e-4))
    nodes, result = solve(bitsets(x[:, None] > x[:-1], x % 2), Problem(None), options)
    assert (result.objective, result.optimal, nodes.n_splits) == (0, True, 299)


def test_a_tree_that_misses_the_computed_cost_is_withheld(monkeypatch):
    X, y, _ = hard_problem(1, [3])
    monkeypatch.setattr(ties, "_fill", lambda *_: {})
    with pytest.raises(RuntimeError, match="does not cost what the search computed"):
        solve(bitsets(X, y), Problem(3), SearchOptions(backend="numpy"))


@pytest.mark.parametrize(
    "penalty", [1e-9, 1 / 3, 0.1, 2 / 7, 0.3 + 1e-12, 0.5 - 1e-13, 7.25, np.pi]
)
def test_integer_prices_rank_trees_as_the_penalty_does(penalty):
    prices, exact = Prices.of(penalty, 10**6), Fraction(str(penalty))
    for splits in [*range(1, 200), 10**6, 2**24]:
        for errors in (int(exact * splits), int(exact * splits) + 1):
            assert np.sign(prices.split * splits - prices.error * errors) == np.sign(
                exact * splits - errors
            )
    for splits in (0, 1, 999):
        low, high = Prices.of(penalty, 1000).as_objective(prices.cost(3, splits))
        assert high - 1e-4 < low <= prices.objective(3, splits) <= high


@pytest.mark.parametrize("penalty", [1e-9, 1e30])
def test_extreme_penalties(penalty):
    X, y, _ = hard_problem(2, [4])
    problem = Problem(4, split_penalty=penalty)
    solution = solve(bitsets(X, y), problem, SearchOptions(backend="cpu"))
    check_tree(X, y, problem, solution)
    assert solution.result.objective == optimum(X, y, problem)


@pytest.mark.parametrize("seed", range(20))
def test_any_depth_under_a_penalty(seed):
    """The penalty caps the root's depth, and pure blocks of rows push the errors down the tree."""
    rng = np.random.default_rng(seed)
    mixed = rng.random((200, 6)) < 0.5
    a, b, c = mixed[:, :3].T
    labels = [a ^ b, a & b, np.where(a, b, c)][seed % 3].astype(int)
    blocks = int(rng.integers(1, 4))
    marks = np.vstack([np.zeros((200, blocks), bool), np.eye(blocks, dtype=bool).repeat(400, 0)])
    X = np.hstack([marks, np.vstack([mixed, rng.random((blocks * 400, 6)) < 0.5])])
    y = np.concatenate([labels, np.zeros(blocks * 400, int)])
    problem = Problem(None, split_penalty=float(labels.sum() // rng.uniform(5, 8)))
    check_optimal(X, y, problem, solve(bitsets(X, y), problem, SearchOptions(backend="cpu")))


@pytest.mark.parametrize("order", ["gini", "entropy", "lexicographic", "error"])
@pytest.mark.parametrize("block_depth", [1, 2, 3])
def test_the_optimum_stays_under_the_expert_options(order, block_depth):
    for seed in range(8):
        X, y, problem = random_problem(seed + 8 * block_depth, [2, 3, 4, None], 0.3, (3, 7))
        off = {"bounds_off": frozenset(["upper"]), "cache_entries": 0} if seed == 2 else {}
        options = SearchOptions(backend="cpu", value_order=order, block_depth=block_depth, **off)
        check_optimal(X, y, problem, solve(bitsets(X, y), problem, options))
