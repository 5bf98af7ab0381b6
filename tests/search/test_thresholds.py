"""Proofs over every threshold, against the naive solver with every cut as a test."""

import re
import tracemalloc
from contextlib import ExitStack, nullcontext
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.tree import DecisionTreeClassifier

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor, search
from gpuodt.backends.cpu.cuts import backend as cpu
from gpuodt.data.prepare import prepare, prepare_for
from gpuodt.data.ranks import Ranks
from gpuodt.data.selection import CandidateOptions
from gpuodt.data.table import open_table
from gpuodt.search import plan, solve
from gpuodt.search.budget import Budget
from gpuodt.search.frames.thresholds import coarse
from gpuodt.search.node import INFINITE
from gpuodt.search.opening import open_space
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.recount import rows_by_node
from gpuodt.search.solver import open_driver
from gpuodt.search.ties import count_rows
from tests import ROOT
from tests.support import naive, tasks
from tests.support.clock import FakeClock
from tests.support.cuts import always_rank, every_test, table
from tests.support.objectives import IN_KERNELS, twins


@pytest.fixture(autouse=True)
def _ranked(monkeypatch):
    always_rank(monkeypatch)


def exact(depth, **parameters):
    defaults = {"max_thresholds": None, "n_jobs": 1, "verbose": False, "backend": "cpu"}
    return OptimalTreeClassifier(depth, **defaults | parameters)


def is_ranked(model):
    return isinstance(model._memory.training.prepared.bits, Ranks)


def check_classifier(backend, seed, depth, n_rows):
    rng = np.random.default_rng([seed, n_rows])
    X, y = table(rng, n_rows, rng.integers(1, 4), rng.choice([2, 2, 3, 5]))
    least, penalty = int(rng.choice([1, 1, 2, 3, 5])), rng.choice([0, 0, 0.4, 1])
    leaves = rng.choice([None, None, None, 3, 4, 5])
    limits = {"min_samples_leaf": least, "split_penalty": penalty, "max_leaf_nodes": leaves}
    model = exact(depth, backend=backend, **limits).fit(X, y)
    best = float(naive.optimum(every_test(X), y, depth, least, penalty, leaves))
    sizes = np.unique(model.apply(X), return_counts=True)[1]
    assert is_ranked(model)
    assert model.result_.status == "optimal"
    assert model.result_.objective == model.result_.lower_bound == pytest.approx(best)
    assert (model.predict(X) != y).sum() + penalty * (len(sizes) - 1) == pytest.approx(best)
    assert sizes.min() >= least
    assert len(sizes) <= (leaves or n_rows)
    assert model.get_depth() <= (depth or n_rows)
    if model.get_n_leaves() > 1:
        shallower = naive.optimum(every_test(X), y, model.get_depth() - 1, least, penalty, leaves)
        assert shallower > best + 1e-9 or model.get_depth() > 3
    assert all(step.lower_bound <= best + 1e-9 for step in model.result_.history)


def check_objective(backend, kind, seed, depth, n_rows):
    rng = np.random.default_rng([seed, n_rows])
    X, y = table(rng, n_rows, 2, 3)
    objective, cost = twins(kind, rng, y)
    least, penalty = int(rng.choice([1, 3])), rng.choice([0, 0.3])
    bits = prepare_for(X, open_table(X), objective, CandidateOptions(None, needs_bitsets="")).bits
    problem = Problem(depth, least, penalty, None, objective)
    nodes, result = search.solve(bits, problem, SearchOptions(backend=backend, n_jobs=1))
    best = naive.least_cost(every_test(X), cost, depth, least, penalty)
    leaves = [r for r, test in zip(rows_by_node(bits, nodes), nodes.test, strict=True) if test < 0]
    assert isinstance(bits, Ranks)
    assert result.optimal
    assert min(map(len, leaves)) >= least
    found = sum(map(cost, leaves)) + penalty * nodes.n_splits
    assert found == pytest.approx(best, abs=1e-9 + result.tolerance)


@pytest.mark.parametrize(("depth", "n_rows"), [(1, 30), (2, 40), (3, 26), (4, 20), (None, 11)])
def test_classifier_equals_the_naive_solver(backend, depth, n_rows):
    for seed in range({"cpu": 20, "numpy": 5, "cuda": 1}[backend]):
        check_classifier(backend, seed, depth, n_rows)


@pytest.mark.parametrize("kind", IN_KERNELS)
def test_objectives_equal_the_naive_solver(backend, kind):
    for seed in range({"cpu": 4, "numpy": 2, "cuda": 1}[backend]):
        check_objective(backend, kind, seed, 2 + (seed + 1) % 2, 16)


@pytest.mark.parametrize("kind", tasks.KINDS)
def test_every_estimator_on_a_mixed_table(kind):
    case = tasks.case(kind, 0)
    model = case.fit(max_depth=3, min_samples_leaf=2, backend="cpu", n_jobs=1)
    assert is_ranked(model) == (kind not in ("absolute", "own"))
    assert model.result_.objective == pytest.approx(tasks.optimum(case, 3, 2))
    if case.loss:
        assert case.loss(model.predict(case.X)) == pytest.approx(model.result_.objective)


@pytest.mark.parametrize("seed", range(8))
def test_threads_parts_and_a_small_cache_change_no_tree(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    X, y = table(rng, 90, 3, 3)
    limits = {"min_samples_leaf": 1 + seed % 2 * 3, "split_penalty": seed // 4 / 2}
    depth = 2 + seed // 2 % 2
    expected = exact(depth, backend="numpy", **limits).fit(X, y).export_text()
    monkeypatch.setattr(cpu.CpuCuts, "batch_seconds", 1e-9)
    monkeypatch.setattr(cpu, "_INTERVALS", 0)
    model = exact(depth, n_jobs=2, memory_limit=20_000, **limits).fit(X, y)
    assert model.export_text() == expected


@pytest.mark.parametrize(("n_classes", "least"), [(2, 1), (3, 1), (2, 3000)])
def test_long_tables_equal_a_bitset_for_each_cut(n_classes, least):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70_000, 3)).round(1)
    y = (X.prod(axis=1) + rng.normal(size=len(X)) > 0) * rng.integers(1, n_classes, len(X))
    ranked = exact(2, min_samples_leaf=least).fit(X, y)
    packed = exact(2, min_samples_leaf=least, max_thresholds=1000).fit(X, y)
    assert (is_ranked(ranked), is_ranked(packed)) == (True, False)
    assert (ranked.predict(X) != y).sum() == packed.result_.objective


@pytest.fixture
def coarse_searches(monkeypatch):
    """Send even small tables through the coarse start, and count its searches."""
    monkeypatch.setattr(coarse, "affordable", lambda *_: 5)
    with mock.patch.object(coarse, "as_entry", wraps=coarse.as_entry) as spy:
        yield spy


@pytest.mark.parametrize(("depth", "leaves"), [(4, None), (5, 6)])
@pytest.mark.parametrize("kind", [OptimalTreeClassifier, OptimalTreeRegressor])
def test_the_coarse_start_keeps_the_proof(kind, depth, leaves, coarse_searches):
    rng = np.random.default_rng(depth)
    X, y = rng.integers(6, size=(150, 2)), rng.integers(3, size=150)
    model = kind(depth, max_leaf_nodes=leaves, max_thresholds=None, backend="cpu", n_jobs=1)
    ranked = model.fit(X, y).result_
    assert coarse_searches.called
    packed = model.set_params(max_thresholds=5).fit(X, y).result_
    assert ranked.optimal
    assert ranked.objective == pytest.approx(packed.objective)


def test_a_coarse_search_gives_the_best_tree_over_its_cuts():
    X, y = table(np.random.default_rng(3), 60, 3, 3)
    data = exact(1).fit(X, y)._memory.training.prepared.bits
    options, cuts = SearchOptions(backend="cpu", n_jobs=1), list(range(1, data.n_cuts, 5))
    space = open_space(data, Problem(3, 2), options, ExitStack())
    found = solve(coarse.as_bitsets(space, cuts), Problem(3, 2), options)
    entry = coarse.as_entry(space, found.nodes, cuts)
    _, errors = count_rows(space, plan.unfold(entry.plan))
    assert entry.upper == errors == naive.optimum(data.answers(cuts).T, y, 3, 2)
    assert set(plan.codes(entry.plan)) <= {plan.LEAF_CODE, *cuts}


@pytest.mark.parametrize("seed", range(9))
def test_the_gap_is_true_wherever_a_search_stops(seed, coarse_searches, monkeypatch):
    monkeypatch.setattr(cpu.CpuCuts, "batch_seconds", 1e-9)
    rng = np.random.default_rng(seed)
    depth, least = 2 + seed % 3, 1 + seed % 2
    X, y = table(rng, 24, 3, 3)
    best = naive.optimum(every_test(X), y, depth, least)
    model = exact(depth, min_samples_leaf=least, time_limit=None)
    model._clock = FakeClock(1e-4)
    whole = model.fit(X, y).result_.seconds
    for share in rng.random(4) ** 2:
        if interrupted := share > 0.3:
            model._clock = FakeClock(1e-4, interrupt_at=max(share * whole * 0.9, 4e-4))
        else:
            model._clock = FakeClock(1e-4)
        with pytest.raises(KeyboardInterrupt) if interrupted else nullcontext():
            model.set_params(time_limit=None if interrupted else share * whole).fit(X, y)
        result = model.result_
        assert result.lower_bound <= best <= result.objective == (model.predict(X) != y).sum()
        assert result.gap == 0 or not result.optimal
        assert np.unique(model.apply(X), return_counts=True)[1].min() >= least


@pytest.mark.parametrize(("depth", "least"), [(2, 1), (4, 1), (5, 30)])
def test_no_time_at_all_still_gives_cart(depth, least):
    rng = np.random.default_rng(depth)
    X = rng.normal(size=(3000, 4)).astype(np.float32)
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=3000) > 0
    model = exact(depth, min_samples_leaf=least, time_limit=1e-9)
    model._clock = FakeClock(1e-6)
    cart = DecisionTreeClassifier(max_depth=depth, min_samples_leaf=least).fit(X, y)
    assert model.fit(X, y).result_.status == "time_limit"
    assert model.score(X, y) >= cart.score(X, y)


def test_the_size_frontier():
    X, y = table(np.random.default_rng(1), 24, 2, 3)
    found = [model.result_.objective for model in exact(3).fit(X, y).size_frontier()]
    expected = [naive.optimum(every_test(X), y, 3, max_leaves=n) for n in range(1, 9)]
    assert found + found[-1:] * (8 - len(found)) == expected


def test_values_that_only_exact_comparisons_part():
    steps = np.random.default_rng(0).permutation(40)
    y = (steps > 10) & (steps < 23)
    for column in (
        2**62 + steps,
        np.uint64(2**64 - 50) + steps.astype(np.uint64),
        np.array([2**70 + int(step) for step in steps], object),
        -1 - steps * 2.0**-52,
        (1 + steps * 2.0**-23).astype(np.float32),
        np.datetime64("2030-01-01", "us") + steps,
    ):
        X = pd.DataFrame({"x": column})
        model = exact(2).fit(X, y)
        assert is_ranked(model)
        assert_array_equal(model.predict(X), y)


def test_the_scope_tells_the_proofs_apart():
    X, y = load_breast_cancer(return_X_y=True)
    assert exact(2).fit(X, y).result_.scope.endswith("over 15,310 tests (every threshold)")
    assert "cuts chosen" in exact(4, max_thresholds="auto").fit(X, y).result_.scope


def test_what_ranks_cannot_serve_takes_bitsets_or_is_refused_by_name():
    X = np.random.default_rng(0).random((5000, 1))
    y = X[:, 0] > 0.5
    absolute = OptimalTreeRegressor(1, objective="absolute_error", max_thresholds=None)
    for name, model in {
        "other than 'cache'": exact(1, expert={"pruning": False}),
        "An objective of your own": exact(1, objective=lambda rows: y[rows].std()),
        "Absolute error": absolute,
    }.items():
        with pytest.raises(ValueError, match=f"4,999 tests.* {name} cannot be used with every"):
            model.fit(X, y)
        assert "every threshold" in model.fit(X[:30], y[:30]).result_.scope
        assert not is_ranked(model)
    with pytest.raises(ValueError, match="every threshold of this table needs 60,000 bytes"):
        exact(2, memory_limit=1000).fit(X, y)


def test_memory_is_linear_in_the_table():
    X = np.random.default_rng(0).random((50_000, 10))
    y = (X[:, 0] > 0.3) ^ (X[:, 1] > 0.6)
    exact(2).fit(X, y)  # compiles
    tracemalloc.start()
    model = exact(2).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (model.result_.objective, model.result_.optimal) == (0, True)
    assert peak < 6 * X.nbytes


def test_the_manuals_example():
    page = (ROOT / "docs/thresholds.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert is_ranked(names["model"])


@pytest.mark.parametrize("seed", range(12))
def test_deep_gaps_are_bounded_under_a_large_least_leaf(seed):
    """Both directions of each column, since each end of an interval has its own leaf size."""
    rng = np.random.default_rng(seed)
    X, y = pd.DataFrame(rng.normal(size=(26, 2))), rng.integers(3, size=26)
    best = naive.optimum(every_test(X), y, 3, 3)
    for sign in (1, -1):
        model = exact(3, min_samples_leaf=3, strategy="dfs").fit(sign * X, y)
        assert model.result_.objective == best


@pytest.mark.parametrize("seed", range(12))
def test_nodes_of_depth_3_in_arrays_equal_their_frames(seed, monkeypatch):
    """Long parts probe each interval at many cuts, and short ones leave several in flight."""
    rng = np.random.default_rng(seed)
    X, y = table(rng, 70, 3, 2 + seed % 2)
    X = np.column_stack([X, rng.normal(size=70)])
    if seed % 4 == 3:
        objective, _ = twins("squared", rng, y)
        bits = prepare_for(
            X, open_table(X), objective, CandidateOptions(None, needs_bitsets="")
        ).bits
    else:
        objective, bits = (
            None,
            prepare(X, open_table(X), y, CandidateOptions(None, needs_bitsets="")).bits,
        )
    monkeypatch.setattr(cpu.CpuCuts, "batch_seconds", [1e-9, 1e-4, 0.01][seed % 3])
    problem = Problem(4, [1, 5, 9][seed // 4], seed % 5 / 4, None, objective)
    options = SearchOptions(backend="cpu", n_jobs=2)
    with open_driver(bits, problem, options, Budget(options)) as (driver, _):
        space, found = driver.space, []
        cuts = rng.integers(
            2, 2 * bits.n_cuts + 2, 8 if problem.min_leaf == 1 or objective else 20
        ).tolist()
        covers = [space.covers.survey((cut,), problem.min_leaf) for cut in cuts]
        nodes = [node for cover in covers if (node := space.node(cover, 3, 0)).depth == 3]
        best = [driver.solve(node, INFINITE).bounds.entry.upper for node in nodes]
        bounds = [cost + int(rng.choice([-1, 0, 1, 2**50])) for cost in best]
        requests = list(map(space._depth3.request, nodes, [0] * len(nodes), bounds))
        driver.sweep(requests, found.extend)
        assert len(found) == len(nodes) > 0
        for request, entry, _ in found:
            cost, itemset = (
                best[[*map(id, requests)].index(id(request))],
                request.node.cover.itemset,
            )
            assert entry.lower == min(cost, request.bound)
            assert entry.upper == cost or cost >= request.bound
            places = plan.unfold(entry.plan, itemset)
            stubs = [at for at, code in places.items() if code == plan.stub_code(1)]
            for cover in space.survey(stubs):
                places |= plan.unfold(
                    driver.look_up(space.node(cover, 1, 0)).entry.plan, cover.itemset
                )
            assert space.cost_of(places, itemset)[0] == entry.upper
