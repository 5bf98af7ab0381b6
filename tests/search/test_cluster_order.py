"""The cluster's search is right in whatever order its tasks finish. No Dask process runs here."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from gpuodt.backends.protocol import Cancelled
from gpuodt.objectives import Additive
from gpuodt.objectives.own_losses import TicksTooFine
from gpuodt.objectives.prices import NO_BOUND
from gpuodt.search import Problem, SearchOptions, solve, solve_sizes
from gpuodt.search.budget import Budget, Memory
from gpuodt.search.cache import Cache, Entry
from gpuodt.search.executors.dask import executor, opening
from gpuodt.search.executors.dask.ledger import Ledger
from gpuodt.search.executors.dask.pace import Pace
from gpuodt.search.executors.dask.tasks import Blocks, Notice, Subtree, Work
from gpuodt.search.executors.dask.worker import Searcher
from gpuodt.search.frames.binary.strategies import STRATEGIES
from gpuodt.search.node import INFINITE
from gpuodt.search.plan import LEAF
from gpuodt.search.solver import open_driver
from tests.support import naive
from tests.support.clock import FakeClock
from tests.support.cluster import ShuffledLink, send_everything
from tests.support.problems import bitsets, check_optimal, check_tree, hard_problem

pytestmark = pytest.mark.usefixtures("frames_only")

ALONE = SearchOptions(backend="cpu", n_jobs=1)


@pytest.fixture(autouse=True)
def _no_dask(monkeypatch):
    monkeypatch.setattr(opening, "Link", ShuffledLink)
    monkeypatch.setattr(executor, "_REVIEW_SECONDS", 0)
    monkeypatch.setattr(executor, "_REVIEW_PAUSE", 0)


def shuffled(monkeypatch, seed, **options):
    rng = np.random.default_rng(seed)
    send_everything(monkeypatch, rng.choice([1e-9, 1e-5, 1]), rng.choice([0, 0.002, 60]))
    drawn = {
        "client": (rng, int(rng.choice([1, 2, 8]))),
        "strategy": str(rng.choice(list(STRATEGIES))),
        "cache_entries": [30, None, None][rng.integers(3)],
    }
    return replace(ALONE, **drawn | options)


def noise(n_rows, n_tests):
    rng = np.random.default_rng(0)
    return rng.integers(2, size=(n_rows, n_tests)), rng.integers(2, size=n_rows)


@pytest.mark.parametrize("seed", range(18))
def test_the_same_optimal_tree(seed, monkeypatch):
    X, y, problem = hard_problem(seed, [3, 4, 5, 6, 7, None], limit_leaves=0.25, n_tests=(7, 9))
    solution = solve(bitsets(X, y), problem, shuffled(monkeypatch, seed))
    check_optimal(X, y, problem, solution)
    alone = solve(bitsets(X, y), problem, ALONE)
    assert naive.as_tuples(solution.nodes) == naive.as_tuples(alone.nodes)


@pytest.mark.parametrize(("depth", "min_leaf"), [(4, 3), (6, 1)])
def test_workers_use_the_back_end_that_was_asked_for(backend, depth, min_leaf, monkeypatch):
    (X, y), problem = noise(100, 6), Problem(depth, min_leaf)
    solution = solve(bitsets(X, y), problem, shuffled(monkeypatch, depth, backend=backend))
    check_optimal(X, y, problem, solution)
    assert solution.result.backend == backend
    assert solution.result.tasks


@pytest.mark.parametrize("seed", range(4))
def test_every_size(seed, monkeypatch):
    data, problem = bitsets(*noise(120, 6)), Problem(5 + seed % 2, 1 + seed // 2, max_leaves=8)
    sizes = solve_sizes(data, problem, shuffled(monkeypatch, seed))
    expected = solve_sizes(data, problem, ALONE)
    assert [naive.as_tuples(s.nodes) for s in sizes] == [naive.as_tuples(s.nodes) for s in expected]


@pytest.mark.parametrize("seed", range(4, 12))
def test_stopped_searches_have_true_bounds_and_resume(seed, monkeypatch, tmp_path):
    X, y, problem = hard_problem(seed, [4, 5, 6, 7], limit_leaves=0.25, n_tests=(8, 9))
    data, options = bitsets(X, y), shuffled(monkeypatch, seed, started=0)
    whole = solve(data, problem, replace(options, clock=FakeClock(1e-4)))
    options = replace(options, checkpoint=tmp_path / "search")
    for _ in range(2):
        limit = whole.result.seconds / 3
        stopped = solve(data, problem, replace(options, clock=FakeClock(1e-4), time_limit=limit))
        check_tree(X, y, problem, stopped)
        assert stopped.result.lower_bound <= whole.result.objective
    resumed = solve(data, problem, replace(options, client=options.client if seed % 2 else None))
    check_optimal(X, y, problem, resumed)
    assert naive.as_tuples(resumed.nodes) == naive.as_tuples(whole.nodes)


def test_subtrees_on_different_workers_share_their_blocks(monkeypatch):
    data, problem = bitsets(*noise(600, 16)), Problem(6)
    send_everything(monkeypatch, slice_seconds=60)
    alone = replace(ALONE, strategy="dfs")
    options = replace(alone, client=(np.random.default_rng(0), 2))
    needed = solve(data, problem, alone).result.subtrees
    assert solve(data, problem, options).result.subtrees < 1.3 * needed
    monkeypatch.setattr(Ledger, "with_marks", lambda *_: [])
    assert solve(data, problem, options).result.subtrees > 1.3 * needed


@pytest.mark.parametrize("limit", [2000, 1 << 20])
def test_the_ledger_finds_the_covers_within_a_node(limit):
    X, y = noise(60, 5)
    itemsets = [(a, b) for a in range(2, 12) for b in range(a // 2 * 2 + 2, 12)]
    with open_driver(bitsets(X, y), Problem(5), ALONE, Budget(ALONE)) as (driver, _):
        space, cache = driver.space, Cache(memory := Memory(limit), None)
        ledger = Ledger(cache, memory)
        keys = [space.node(cover, 3, 0).key for cover in space.survey(itemsets)]
        for key in keys:
            cache.put(key, Entry(0, 1, LEAF))
            ledger.add([key])
    inside = {key for key, itemset in zip(keys, itemsets, strict=True) if 11 in itemset}
    assert (
        {key for key, _ in ledger.with_marks(space.marks((11,)))}
        == inside & cache.entries.keys()
        != set()
    )
    assert memory.peak <= limit


def test_dominated_tasks_are_cancelled_before_the_search_ends(monkeypatch):
    cancelled_among_others, lowered = [], []
    steer = ShuffledLink.steer

    def record(link, bounds, cancelled):
        steer(link, bounds, cancelled)
        lowered.extend(bounds)
        cancelled_among_others.extend(cancelled if link.tasks else [])

    monkeypatch.setattr(ShuffledLink, "steer", record)
    send_everything(monkeypatch, 1e-9, 60)
    X, y = noise(300, 10)
    X[:, 5:] &= X[:, :5]
    solve(bitsets(X, y), Problem(6), replace(ALONE, client=(np.random.default_rng(0), 8)))
    assert cancelled_among_others
    assert lowered


def test_a_notice_reaches_a_running_task(monkeypatch):
    data, problem = bitsets(*noise(300, 12)), Problem(6)
    with open_driver(data, problem, ALONE, Budget(ALONE)) as (local, root):
        task = Subtree(root, local.look_up(root), INFINITE, 0, "dfs", 60, [])

    def perform(notice):
        searcher = Searcher(lambda: Work(data, problem, ALONE), 1, None)
        survey = type(local.space).survey

        def interrupt(space, itemsets):
            if len(itemsets[0]) > 1:
                searcher.on_notice(notice)
            return survey(space, itemsets)

        with monkeypatch.context() as patch:
            patch.setattr(type(local.space), "survey", interrupt)
            return searcher.perform(0, pickle.loads(pickle.dumps(task)))

    def bounds_of(report):
        frame = local.space.frame(root, task.known, INFINITE, "dfs", False)
        frame.restore(report.snapshot.frames[root.key])
        return frame.bounds

    whole = perform(Notice(1, 1, {0: INFINITE}))
    bounded = perform(Notice(1, 1, {0: bounds_of(whole).entry.upper // 2}))
    assert bounded.subtrees < whole.subtrees
    assert bounds_of(bounded).proven <= bounds_of(whole).proven
    assert isinstance(perform(Notice(1, 1, {})).error, Cancelled)
    monkeypatch.setattr("gpuodt.search.executors.dask.worker._WORTH_SHARING_SECONDS", 0)
    recalled = perform(Notice(1, 1, {0: INFINITE}, recalls=True))
    assert bounds_of(recalled).proven < bounds_of(whole).proven
    assert recalled.subtrees < whole.subtrees


def test_a_worker_that_changed_its_ticks_gives_no_more_answers():
    rows = np.indices([2] * 4).reshape(4, -1).T
    own = Additive(np.ones(16), lambda sums: np.where(sums[:, 0] == 1, -1e9, 1.0))
    objective = own.bind(np.zeros(16), None, None)
    data = objective.pack(np.packbits(rows, axis=1, bitorder="little"), 4)
    problem = Problem(4, objective=objective)
    with open_driver(data, problem, ALONE, Budget(ALONE)) as (driver, root):
        searcher = Searcher(lambda: Work(data, problem, ALONE), 1, None)
    for number in range(2):
        outcome = searcher.perform(number, Blocks([driver.space.request(root, NO_BOUND)]))
        assert isinstance(outcome.error, TicksTooFine)


def test_tasks_fit_the_slowest_worker_and_shrink_at_the_end():
    pace, workers = Pace(), {"gpu", "cpu"}
    for _ in range(3):
        pace.record("gpu", 1, 0.001, workers)
    alone = pace.task_work(1e9, 2)
    for _ in range(3):
        pace.record("cpu", 1, 1, workers)
    assert pace.task_work(1e9, 2) <= 2 < alone
    pace.record("gpu", 1, 0.001, {"gpu"})
    assert pace.task_work(100, 2) < pace.task_work(1e9, 2) == alone
