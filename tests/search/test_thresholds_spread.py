"""Every threshold with a checkpoint and on a cluster, against exhaustive search."""

from dataclasses import replace

import numpy as np
import pytest

from gpuodt.backends.cpu.cuts.backend import CpuCuts
from gpuodt.data.encoding import learn
from gpuodt.data.features import Feature
from gpuodt.data.ranks import axes_of, rank
from gpuodt.data.table import open_table
from gpuodt.objectives.squared import SquaredError
from gpuodt.search import Problem, SearchOptions, solve
from gpuodt.search.checkpoint import saved_kind
from tests.support import naive
from tests.support.clock import FakeClock
from tests.support.cuts import every_test, table

ALONE = SearchOptions(backend="cpu", n_jobs=1)


def ranked(X, y=None):
    view = open_table(X)
    features = [
        Feature.of(j, *learn(view.series(j), view.name(j), None)) for j in range(X.shape[1])
    ]
    axes = axes_of([each for each in features if not each.is_constant], [])
    if y is None:
        return rank(axes, len(X), None, 1)
    return rank(axes, len(X), y.astype(np.uint8), int(y.max()) + 1)


def small_problem(seed):
    rng = np.random.default_rng(seed)
    depth = 2 + seed % 3
    X, y = table(rng, 26 if depth < 4 else 20, 3, 3)
    X = X.select_dtypes("number")
    leaves = [None, None, 5][rng.integers(3)]
    problem = Problem(depth, int(rng.choice([1, 2])), float(rng.choice([0, 0, 0.4])), leaves)
    best = naive.optimum(every_test(X), y, depth, problem.min_leaf, problem.split_penalty, leaves)
    return ranked(X, y), problem, float(best)


def noise(n_rows, n_columns):
    rng = np.random.default_rng(0)
    return rng.random((n_rows, n_columns)), rng.integers(2, size=n_rows)


def in_slices(data, problem, options, ticks, backends=("cpu",)):
    """Stop after so many looks at the clock and resume, until the proof ends."""
    solutions = []
    while not (solutions and solutions[-1].result.optimal):
        assert len(solutions) < 200, "the slices do not add up"
        limits = {"started": 0, "time_limit": 1e-6 * ticks, "clock": FakeClock(1e-6)}
        backend = backends[len(solutions) % len(backends)]
        solutions.append(solve(data, problem, replace(options, backend=backend, **limits)))
    return solutions


@pytest.fixture
def shuffled(monkeypatch):
    pytest.importorskip("distributed")
    from gpuodt.search.executors.dask import executor, opening
    from tests.support.cluster import ShuffledLink, send_everything

    monkeypatch.setattr(opening, "Link", ShuffledLink)
    monkeypatch.setattr(executor, "_REVIEW_SECONDS", 0)
    monkeypatch.setattr(executor, "_REVIEW_PAUSE", 0)

    def options(seed, **changes):
        rng = np.random.default_rng(seed)
        send_everything(monkeypatch, rng.choice([1e-9, 1]), rng.choice([0, 0.002, 60]))
        return replace(ALONE, client=(rng, int(rng.choice([1, 2, 8]))), **changes)

    return options


@pytest.mark.parametrize("seed", range(11))
def test_slices_on_any_back_end_end_on_the_same_tree(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(CpuCuts, "batch_seconds", 1e-9)
    data, problem, best = small_problem(seed)
    options = replace(ALONE, checkpoint=tmp_path / "search")
    *stopped, last = in_slices(data, problem, options, 60, ("cpu", "numpy"))
    assert all(result.lower_bound <= best + 1e-9 for _, result in stopped)
    assert last.result.objective == pytest.approx(best)
    assert saved_kind(options.checkpoint) == "thresholds"
    if best:
        again = solve(data, problem, options)
        assert naive.as_tuples(again.nodes) == naive.as_tuples(solve(data, problem, ALONE).nodes)


@pytest.mark.parametrize(("depth", "shape", "ticks"), [(2, (400, 12), 12), (3, (60, 3), 40)])
def test_slices_repeat_little_work_without_a_cache(depth, shape, ticks, tmp_path, monkeypatch):
    monkeypatch.setattr(CpuCuts, "batch_seconds", 1e-9)
    data, options = ranked(*noise(*shape)), replace(ALONE, cache_entries=0)
    whole = solve(data, Problem(depth), options)
    slices = in_slices(
        data, Problem(depth), replace(options, checkpoint=tmp_path / "search"), ticks
    )
    assert len(slices) > 1
    assert slices[-1].result.objective == whole.result.objective
    assert sum(result.subtrees for _, result in slices) < 1.5 * whole.result.subtrees + 10


def test_a_checkpoint_takes_the_rows_in_any_order_and_no_other_rows(tmp_path):
    (X, y), options = noise(50, 2), replace(ALONE, checkpoint=tmp_path / "search")
    first = solve(ranked(X, y), Problem(3), options)
    assert (
        solve(ranked(X[::-1], y[::-1]), Problem(3), options).result.subtrees < first.result.subtrees
    )
    with pytest.raises(ValueError, match="made for other data"):
        solve(ranked(X, y[::-1]), Problem(3), options)


@pytest.mark.parametrize("seed", range(11))
def test_a_cluster_gives_the_same_tree_in_any_order(seed, shuffled):
    data, problem, best = small_problem(seed)
    nodes, result = solve(data, problem, shuffled(seed))
    assert (result.status, result.objective) == ("optimal", pytest.approx(best))
    if best:
        assert naive.as_tuples(nodes) == naive.as_tuples(solve(data, problem, ALONE).nodes)


def test_workers_search_real_costs_on_their_own_back_end(backend, shuffled):
    X, _ = noise(14, 2)
    problem = Problem(3, 2, objective=SquaredError(np.random.default_rng(1).normal(size=(14, 1))))
    result = solve(ranked(X), problem, shuffled(1, backend=backend)).result
    assert (result.backend, result.status, result.tasks > 0) == (backend, "optimal", True)
    assert result.objective == pytest.approx(solve(ranked(X), problem, ALONE).result.objective)


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_a_cluster_resumes_a_checkpoint(seed, shuffled, tmp_path):
    data, problem, best = small_problem(seed)
    slices = in_slices(data, problem, shuffled(seed, checkpoint=tmp_path / "search"), 400)
    assert all(result.lower_bound <= best + 1e-9 for _, result in slices)
    assert slices[-1].result.objective == pytest.approx(best)
