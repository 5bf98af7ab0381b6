"""Starts and local search: each tree is legal, costs what is said, and beats the starts."""

from contextlib import closing, contextmanager, suppress
from dataclasses import replace

import numpy as np
import pytest
from sklearn.datasets import make_classification

from gpuodt import OptimalTreeClassifier
from gpuodt.data.guide import Guide
from gpuodt.objectives import Additive
from gpuodt.search import Interrupted, Problem, SearchOptions, plan, solve, ties
from gpuodt.search.budget import Budget, OutOfTime
from gpuodt.search.frames.binary.stages import BinaryStages
from gpuodt.search.frames.thresholds.stages import ThresholdStages
from gpuodt.search.improver import Improver
from gpuodt.search.incumbent import Incumbent
from gpuodt.search.solver import open_driver
from tests.search.test_anytime import TICK, check_gap, timed
from tests.support import naive
from tests.support.clock import FakeClock
from tests.support.objectives import packed, twins
from tests.support.problems import bitsets, check_optimal, optimum, random_table

LIMITS = [
    Problem(None, 1, 0, 9),
    Problem(None, 4, 0, 7),
    Problem(None, 1, 1.5),
    Problem(6, 3, 0.5, 12),
    Problem(5, 2),
]


def table(seed, n_rows=200, n_tests=7):
    rng = np.random.default_rng(seed)
    X, y = random_table(rng, n_rows, n_tests, 2 + seed % 3)
    return X, np.where(rng.random(n_rows) < 0.1, 0, y)


@contextmanager
def improving(data, problem, **options):
    options = timed(**options)
    with closing(Budget(options)) as budget, open_driver(data, problem, options, budget) as opened:
        driver, root = opened
        incumbent = Incumbent(driver, root)
        yield Improver(driver, incumbent), driver, incumbent


def recount(X, problem, driver, incumbent):
    """The incumbent's leaves, checked against the limits and against its cost."""
    nodes, errors = ties.count_rows(
        driver.space, ties.fill_stubs(driver, plan.unfold(incumbent.best.plan))
    )
    leaves = naive.route(X, nodes)
    assert driver.space.prices.cost(errors, len(leaves) - 1) == incumbent.best.upper
    assert min(rows.sum() for rows in leaves) >= problem.min_leaf
    assert len(leaves) <= (problem.max_leaves or len(X))
    assert naive.depth(nodes) <= (problem.max_depth or len(X))
    return leaves


def run(X, problem, improver, driver, incumbent, steps):
    for _ in range(steps):
        before = incumbent.best
        goes_on = improver.step()
        assert incumbent.best.lower == before.lower
        if incumbent.best.upper != before.upper:
            recount(X, problem, driver, incumbent)
        if not goes_on:
            break
    return recount(X, problem, driver, incumbent)


def pruned_cart(X, y, problem):
    """The cost of the best pruning of the whole tree that Gini grows."""

    def costs(rows, depth):
        found = {1: rows.sum() - np.bincount(y[rows]).max()}
        for test in naive.by_gini(X[rows], y[rows], problem.min_leaf)[:1] if depth else ():
            no, yes = (costs(rows & (X[:, test] == answer), depth - 1) for answer in (0, 1))
            for size, cost in ((a + b, no[a] + yes[b]) for a in no for b in yes):
                found[size] = min(cost, found.get(size, cost))
        return found

    by_size = costs(np.ones(len(y), bool), problem.max_depth or len(y))
    return min(
        cost + (size - 1) * problem.split_penalty
        for size, cost in by_size.items()
        if size <= (problem.max_leaves or size)
    )


@pytest.mark.parametrize("seed", range(15))
def test_no_worse_than_pruned_cart_or_a_smaller_depth(seed):
    (X, y), problem = table(seed), LIMITS[seed % len(LIMITS)]
    with improving(bitsets(X, y), problem, memory_limit=[None, 200_000][seed % 2]) as opened:
        cost = naive.cost(y, run(X, problem, *opened, steps=60), problem.split_penalty)
    assert cost <= optimum(X, y, replace(problem, max_depth=4))
    assert cost <= pruned_cart(X, y, problem)


def test_every_back_end_gives_the_same_trees(backend):
    (X, y), problem = table(1, 100, 6), LIMITS[1]
    found = []
    for name in (backend, "cpu"):
        with improving(bitsets(X, y), problem, backend=name) as opened:
            run(X, problem, *opened, steps=12)
            found.append(opened[2].best)
    assert found[0] == found[1]


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(["squared", "absolute", "weights"])))
def test_other_objectives(seed, kind):
    (X, y), problem = table(seed, 60, 6), LIMITS[seed]
    objective, cost = twins(kind, np.random.default_rng(seed), y)[:2]
    given = replace(problem, objective=objective)
    with improving(packed(X, objective), given, backend="numpy") as opened:
        leaves = run(X, problem, *opened, steps=25)
    found = sum(map(cost, leaves)) + problem.split_penalty * (len(leaves) - 1)
    limits = problem.min_leaf, problem.split_penalty, problem.max_leaves
    assert found <= naive.least_cost(X, cost, 3, *limits) + 1e-6 * abs(found)


def test_an_objective_that_forbids_large_leaves():
    (X, y), problem = table(3, 120), Problem(None, 1, 0, 10)
    statistics = np.eye(2)[y]
    own = Additive(statistics, lambda sums: np.where(sums.sum(1) <= 30, sums.min(1), np.inf))
    objective = own.bind(y, None, Guide(y.astype(np.uint8), None, None))
    given = replace(problem, objective=objective)
    with improving(packed(X, objective), given, backend="numpy") as (improver, driver, incumbent):
        for _ in range(30):
            improver.step()
        assert max(rows.sum() for rows in recount(X, problem, driver, incumbent)) <= 30


def test_it_ends_and_finds_a_deep_rule_that_the_starts_miss():
    rng = np.random.default_rng(3)
    X = rng.random((600, 9)) < 0.5
    y = (X[:, 0] ^ X[:, 1]) & X[:, 2] & X[:, 3] & X[:, 4] | (rng.random(600) < 0.02)
    problem = Problem(None, max_leaves=7)
    with improving(bitsets(X, y), problem) as (improver, driver, incumbent):
        assert not all(improver.step() for _ in range(2000))
        assert not improver.step()
        cost = naive.cost(y, recount(X, problem, driver, incumbent))
    assert cost == (y != (X[:, 0] ^ X[:, 1]) & X[:, 2:5].all(axis=1)).sum()
    assert cost < min(pruned_cart(X, y.astype(int), problem), optimum(X, y, Problem(4, 1, 0, 7)))


def test_it_goes_on_after_a_step_was_cut_short():
    (X, y), problem = table(2), LIMITS[0]
    with improving(bitsets(X, y), problem) as (improver, driver, incumbent):
        cut_short = 0
        for polls in range(1, 40):
            cut_short += 1
            with suppress(OutOfTime), driver.budget.until(driver.budget.seconds() + polls * TICK):
                improver.step()
                cut_short -= 1
            assert driver.budget.memory.frontier == 0
        cost = naive.cost(y, run(X, problem, improver, driver, incumbent, steps=30))
    assert cut_short
    assert cost <= pruned_cart(X, y, problem)


def test_a_quick_proof_pays_for_no_turn():
    X, y = table(0)
    with improving(bitsets(X, y), LIMITS[0]) as (improver, driver, incumbent):
        improver.take_turn(0.5)
        assert not incumbent.history
        driver.budget._options.clock.now += 1
        improver.take_turn(0.5)
        assert incumbent.history


@pytest.mark.parametrize("seed", range(4))
def test_a_stop_at_any_point_leaves_true_bounds_and_an_end_the_same_tree(seed, monkeypatch):
    (X, y), problem = table(seed + 20), LIMITS[seed]
    data = bitsets(X, y)
    monkeypatch.setattr("gpuodt.search.improver.QUICK_SECONDS", np.inf)
    without = solve(data, problem, timed())
    monkeypatch.setattr("gpuodt.search.improver.QUICK_SECONDS", -50 * TICK)
    whole = solve(data, problem, timed())
    assert naive.as_tuples(whole.nodes) == naive.as_tuples(without.nodes)
    early, late = np.random.default_rng(seed).random(2) * whole.result.seconds / 2
    check_gap(X, y, problem, solve(data, problem, timed(time_limit=early)))
    with pytest.raises(Interrupted) as stop:
        solve(data, problem, timed(FakeClock(TICK, interrupt_at=late + 5 * TICK)))
    check_gap(X, y, problem, stop.value.solution)


def stopped(X, y, ticks, **parameters):
    model = OptimalTreeClassifier(None, time_limit=ticks, backend="cpu", n_jobs=1, **parameters)
    model._clock = FakeClock()
    with pytest.warns(match="time"):
        return model.fit(X, y)


def test_every_threshold_with_a_budget_of_leaves(monkeypatch):
    X, y = make_classification(200, 4, n_informative=4, n_redundant=0, flip_y=0.2, random_state=0)
    monkeypatch.setattr(ThresholdStages, "_coarsen", lambda _: None)
    limits = {"max_leaf_nodes": 10, "min_samples_leaf": 3, "max_thresholds": None}
    model = stopped(X, y, 600, **limits)
    assert (model.predict(X) != y).sum() == model.result_.objective
    sizes = np.unique(model.apply(X), return_counts=True)[1]
    assert len(sizes) <= 10
    assert sizes.min() >= 3
    monkeypatch.setattr(Improver, "step", lambda _: False)
    assert model.result_.objective < stopped(X, y, 600, **limits).result_.objective


def test_auto_takes_more_cuts_only_where_no_proof_is_in_reach(tmp_path):
    X, y = make_classification(400, 4, n_redundant=0, flip_y=0.4, random_state=0)

    def n_tests(leaves, **parameters):
        model = stopped(X, y, 300, max_leaf_nodes=leaves, **parameters)
        return model._memory.training.prepared.bits.n_tests

    wide = n_tests(12)
    assert wide > 2 * n_tests(11)
    assert wide > 2 * n_tests(12, checkpoint=tmp_path / "search.npz")
    assert wide > n_tests(12, memory_limit="40MB")


def test_a_perfect_tree_does_not_wait_for_the_tie_rule(monkeypatch):
    def endless(stages, *_):
        while True:
            stages._budget.poll()

    monkeypatch.setattr(BinaryStages, "_first_tree", endless)
    X = np.random.default_rng(0).random((300, 9)) < 0.5
    y = (X[:, 0] ^ X[:, 1] ^ X[:, 2]).astype(int)
    options = SearchOptions(backend="numpy", started=0, time_limit=600, clock=FakeClock(0.01))
    solution = solve(bitsets(X, y), Problem(None, max_leaves=8), options)
    check_optimal(X, y, Problem(None, max_leaves=8), solution)
    assert 2 < solution.result.seconds < 300
