"""Every objective against exhaustive search."""

from dataclasses import replace

import numpy as np
import pytest

from gpuodt import OptimalTreeRegressor
from gpuodt.objectives.classes import Misclassification
from gpuodt.objectives.rewards import Rewards
from gpuodt.objectives.squared import SquaredError
from gpuodt.objectives.survival import Hazards
from gpuodt.search import Problem, SearchOptions, solve
from tests.support import naive
from tests.support.objectives import IN_KERNELS, ON_HOST, packed, twins
from tests.support.problems import random_problem


def check_objective(kind, seed, options, depths, *, may_show_gap=False, **sizes):
    X, labels, problem = random_problem(seed, depths, limit_leaves=0.3, **sizes)
    objective, cost = twins(kind, np.random.default_rng([seed, *kind.encode()]), labels)
    nodes, result = solve(packed(X, objective), replace(problem, objective=objective), options)
    depth, min_leaf, penalty, max_leaves, _ = vars(problem).values()
    best = naive.least_cost(X, cost, depth, min_leaf, penalty, max_leaves)
    leaves = [np.flatnonzero(rows) for rows in naive.route(X, nodes)]
    scale = 1e-10 * (1 + abs(cost(np.arange(len(X)))) + abs(best))
    assert result.objective == pytest.approx(
        sum(map(cost, leaves)) + penalty * nodes.n_splits, abs=scale
    )
    assert result.objective == pytest.approx(best, abs=result.tolerance + scale / 100)
    assert result.tolerance < 1e3 * scale
    assert result.status == "optimal"
    if result.gap:  # what rounding can hide is shown from a billionth of the objective
        assert may_show_gap
        assert 1e-9 < result.gap / abs(result.objective) <= 1e-6
        assert result.lower_bound <= best + scale / 100
    assert min(map(len, leaves)) >= min_leaf
    assert len(leaves) <= (max_leaves or len(X))
    assert depth is None or naive.depth(nodes) <= depth
    assert sorted(nodes.rows[nodes.test < 0]) == sorted(map(len, leaves))
    return nodes


@pytest.mark.parametrize("kind", IN_KERNELS)
def test_the_optimum(backend, kind):
    for seed in range({"cpu": 42, "numpy": 14, "cuda": 7}[backend]):
        sizes = {"n_tests": (3, 8), "row_counts": [2, 12, 40, 65, 130]}
        check_objective(
            kind, seed, SearchOptions(backend=backend), [1, 2, 3, 4, 5, 6, None], **sizes
        )


@pytest.mark.usefixtures("frames_only")
@pytest.mark.parametrize("kind", IN_KERNELS)
def test_the_optimum_by_frames(kind):
    """The bounds between a frame's children, which a lattice would not use."""
    sizes = {"n_tests": (3, 8), "row_counts": [2, 12, 40, 65, 130]}
    for seed in range(18):
        check_objective(kind, seed, SearchOptions(backend="cpu"), [5, 6, None], **sizes)


@pytest.mark.parametrize("kind", ON_HOST)
@pytest.mark.parametrize("name", ["cpu", "numpy"])
def test_the_optimum_on_the_host(name, kind):
    for seed in range(name == "cpu", 42, 2):
        sizes = {"n_tests": (3, 7), "row_counts": [2, 12, 40, 65]}
        check_objective(kind, seed, SearchOptions(backend=name), [1, 2, 3, 4, 5, 6, None], **sizes)


@pytest.mark.parametrize("kind", IN_KERNELS + ON_HOST)
def test_threads_and_tiny_batches(kind, tiny_batches):
    for seed in range(4):
        options = SearchOptions(backend="cpu", n_jobs=3, cache_entries=[None, 2][seed % 2])
        check_objective(kind, seed, options, [3, 4, 5], n_tests=(5, 7), row_counts=[40, 65])


def rivals(kind, seed, margin):
    """Column 0 and column 1 each lead to one of two trees, which differ by about `margin`."""
    rng = np.random.default_rng(seed)
    half = rng.random((30, 5)) < 0.5
    X = np.vstack([half, half[:, [1, 0, 2, 3, 4]]])
    # The second half mirrors the first, so every tree ties with its mirror image until the nudge.
    y = np.tile(3.0 * half[:, 0] + rng.random(30) + 0.1, 2)
    w = np.tile(rng.random(30) + 0.5, 2) * (1 + margin * rng.normal(size=60))
    if kind == "weights":
        labels = (y > 0.8).astype(np.uint8)
        return X, Misclassification(labels, 2, w)
    if kind == "policy":
        return X, Rewards(np.column_stack([y, 2 - y, np.sin(9 * y)]), w)
    return X, SquaredError(y[:, None], w) if kind == "squared" else Hazards(y < 3.8, y, w)


@pytest.mark.parametrize("kind", ["weights", "policy", "squared", "survival"])
@pytest.mark.parametrize("margin", [0, 1e-15, 1e-12, 1e-8])
def test_near_ties_are_settled_alike_and_within_the_tolerance(backend, kind, margin):
    for seed, depth in enumerate([1, 2, 3]):
        X, objective = rivals(kind, seed, margin)
        job = packed(X, objective), Problem(depth, 1 + seed, objective=objective)
        nodes, result = solve(*job, SearchOptions(backend=backend))
        best = naive.least_cost(X, objective.cost, depth, 1 + seed, 0, None)
        assert result.optimal
        assert result.objective - best <= result.tolerance < 1e-8
        assert (
            nodes.test.tolist() == solve(*job, SearchOptions(backend="numpy")).nodes.test.tolist()
        )


@pytest.mark.parametrize("outputs", [1, 2])
def test_targets_near_a_billion(backend, outputs):
    rng = np.random.default_rng(outputs)
    X = rng.random((90, 6)) < 0.5
    y = 1e9 + rng.normal(size=(90, outputs)) + X[:, :outputs] * 0.3
    near = y - 1e9  # exact

    def cost(rows):
        return np.square(near[rows] - near[rows].mean(axis=0)).sum()

    model = OptimalTreeRegressor(3, min_samples_leaf=outputs, backend=backend).fit(X, y)
    best = naive.least_cost(X, cost, 3, outputs, 0, None)
    assert model.result_.objective == pytest.approx(best, rel=1e-12)
    assert model.result_.tolerance < 1e-8
