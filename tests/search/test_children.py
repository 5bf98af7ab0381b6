"""A root of depth 5 whose children share their sweeps, against the naive solver and the frames."""

from dataclasses import replace

import numpy as np
import pytest

from gpuodt.backends import open_children
from gpuodt.backends.cpu import CpuBackend
from gpuodt.backends.protocol import Cancelled, Child, ChildSweep, Stop
from gpuodt.data.bitsets import pack
from gpuodt.search import Problem, SearchOptions, plan, solve
from gpuodt.search.budget import Budget
from gpuodt.search.frames.binary import children, deep
from gpuodt.search.solver import open_driver
from tests.search.test_anytime import check_gap, timed
from tests.support import naive
from tests.support.problems import bitsets, check_optimal, random_table

CPU = SearchOptions(backend="cpu", n_jobs=1)
FRAMES = replace(CPU, cache_entries=10**9)
FIVE = Problem(5)


@pytest.fixture
def batches(monkeypatch):
    """Those that were begun. No other kernel takes the root, however small it is."""
    for name in ("suits", "searches"):
        monkeypatch.setattr(deep.DeepKernels, name, lambda *_: False)
    monkeypatch.setattr(deep, "_FEW_ERRORS", -1)
    begun, make = [], children.ChildrenBatch
    monkeypatch.setattr(children, "ChildrenBatch", lambda *given: begun.append(1) or make(*given))
    return begun


def table(seed, n_tests=(6, 10)):
    """Some tests are nested or exclude each other, so that many covers are empty."""
    rng = np.random.default_rng(seed)
    n_rows = rng.choice([40, 130, 300])
    X, y = random_table(rng, n_rows, rng.integers(*n_tests), 2 + seed % 3 * 2)
    if seed % 2:
        X[:, 1], X[:, 3] = X[:, 1] & X[:, 0], X[:, 3] & ~X[:, 2]
    return X, np.where(rng.random(n_rows) < 0.3, rng.integers(2, size=n_rows), y)


@pytest.mark.parametrize("seed", range(12))
def test_every_child(seed):
    X, y = table(seed)
    # The heaviest rows need counts of 32 bits in some children, and of 16 in others.
    copies = np.random.default_rng(seed).integers(1, [2, 9, 900][seed // 4], len(y), np.int32)
    data = pack(np.packbits(X, axis=1, bitorder="little"), X.shape[1], y, int(y.max()) + 1, copies)
    with open_driver(data, FIVE, FRAMES, Budget(FRAMES)) as (driver, root):
        tests = root.cover.tests
        kernels = open_children(driver.space.backend, tests, root.cover.sides[0][:, tests], 1 << 30)
        ranks = range(len(tests))
        swept = [kernels.sweep(ChildSweep(rank, rank + 1), Stop())[0] for rank in reversed(ranks)]
        for rank, each in enumerate(reversed(swept)):
            column = X[:, data.sources(tests)[rank]]
            for rows, child in zip((~column, column), kernels.settle(rank, each), strict=True):
                expected = naive.optimum(
                    X[rows].repeat(copies[rows], 0), y[rows].repeat(copies[rows]), 4
                )
                assert child.errors == expected


def test_the_optimum_and_the_frames_tree(batches, tiny_batches):
    for seed in range(40):
        X, y = table(seed)
        solution = solve(bitsets(X, y), FIVE, replace(CPU, n_jobs=1 + seed % 3))
        check_optimal(X, y, FIVE, solution)
        assert np.array_equal(solution.nodes.test, solve(bitsets(X, y), FIVE, FRAMES).nodes.test)
    assert len(batches) > 15


def test_a_plan_has_no_empty_side():
    X = np.random.default_rng(0).random((200, 6)) < 0.5
    y = X.sum(axis=1) % 2
    data = bitsets(X, y)
    with open_driver(data, FIVE, FRAMES, Budget(FRAMES)) as (driver, root):
        space, tests = driver.space, root.cover.tests
        kernels = open_children(space.backend, tests, root.cover.sides[0][:, tests], 1 << 30)
        batch = children.ChildrenBatch(space, kernels, [space.request(root, 0)], None)
        a, b, c = tests[:3].tolist()
        stub = plan.stub(2)
        by_b = plan.split(b, stub, stub)
        assert batch._plan(a, Child(0, a, b, c), Child(0, b, a, b)) == plan.split(a, by_b, by_b)


def test_parity_among_more_tests_than_a_vector_holds(batches):
    X = np.random.default_rng(0).random((700, 37)) < 0.5
    y = X[:, [3, 11, 20, 33, 36]].sum(axis=1) % 2
    y[:4] ^= 1
    found, expected = (solve(bitsets(X, y), FIVE, options) for options in (CPU, FRAMES))
    assert (found.result.objective, len(batches)) == (4, 1)
    assert np.array_equal(found.nodes.test, expected.nodes.test)


def test_the_gap_is_true_wherever_the_clock_stops(batches, tiny_batches):
    for seed in range(10):
        X, y = table(seed, (8, 10))
        steps = solve(bitsets(X, y), FIVE, timed()).result.history
        for step in steps[1:]:
            check_gap(X, y, FIVE, solve(bitsets(X, y), FIVE, timed(time_limit=step.seconds + 1e-9)))
    assert len(batches) > 15


@pytest.mark.parametrize(
    "limit", [{"memory_limit": 200_000}, {"time_limit": 1e-3}, {"strategy": "lds"}]
)
def test_frames_get_what_would_not_fit_or_end(batches, limit):
    rng = np.random.default_rng(0)
    data = bitsets(rng.random((200, 24)) < 0.5, rng.integers(2, size=200))
    solve(data, FIVE, timed(lambda: 0, **limit))
    assert not batches
    solve(data, FIVE, timed(lambda: 0))
    assert batches


@pytest.mark.parametrize("problem", [Problem(5, 3), Problem(5, 1, 0.5), Problem(5, 1, 0, 12)])
def test_frames_get_a_minimum_leaf_size_a_price_and_a_limit_on_leaves(batches, problem):
    X = np.random.default_rng(0).random((200, 8)) < 0.5
    X, y = X[:, 1:], X[:, 0].astype(int)
    check_optimal(X, y, problem, solve(bitsets(X, y), problem, CPU))
    assert not batches
    solve(bitsets(X, y), FIVE, CPU)
    assert batches


def test_a_sweep_can_be_stopped():
    data, stop = bitsets(*table(0)), Stop()
    tests = np.arange(1, data.n_tests + 1, dtype=np.int32)
    kernels = open_children(CpuBackend(data, 1), tests, np.full((2, len(tests)), 300), 1 << 30)
    stop.set()
    with pytest.raises(Cancelled):
        kernels.sweep(ChildSweep(0, 1), stop)
