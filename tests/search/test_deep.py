"""The compiled subtree search, and its place in the search, against the naive solver."""

from dataclasses import replace

import numpy as np
import pytest

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor
from gpuodt.backends import open_subtree_search
from gpuodt.backends.cpu.deep import backend as compiled
from gpuodt.backends.cpu.deep import state
from gpuodt.backends.protocol import Cancelled, SearchRules, Stop, SubtreeSearch
from gpuodt.data.bitsets import pack
from gpuodt.objectives.prices import Prices
from gpuodt.search import Interrupted, Problem, SearchOptions, plan, solve
from gpuodt.search.budget import Budget
from gpuodt.search.frames.binary import deep
from gpuodt.search.frames.binary.strategies import STRATEGIES
from gpuodt.search.node import INFINITE, UNLIMITED
from gpuodt.search.solver import open_driver
from gpuodt.search.ties import count_rows, fill_stubs
from tests.support import naive
from tests.support.clock import FakeClock
from tests.support.problems import bitsets, check_optimal, check_tree, hard_problem, random_problem

CPU = SearchOptions(backend="cpu", n_jobs=1)
FRAMES = replace(CPU, cache_entries=10**9)  # any switch for experiments leaves all to the frames
DEEP = [5, 6, 7, None]


def searcher(data, problem, most_bytes=1 << 24, streams=1):
    prices = Prices.of(problem.split_penalty, data.n_rows)
    rules = SearchRules(prices.error, prices.split, problem.min_leaf, problem.max_depth is None, 4)
    search = compiled.CpuSearch(data, rules, streams, most_bytes)

    def ask(bound=INFINITE, allowance=10**12, discrepancies=UNLIMITED, screens=False, stop=None):
        depth = UNLIMITED if problem.max_depth is None else problem.max_depth
        job = SubtreeSearch((), depth, discrepancies, 0, bound, allowance, screens, screens)
        return search.sweep(job, stop or Stop())

    return ask, prices


def check_search(X, y, problem, data=None, seed=0, streams=1):
    """Under rising bounds and short allowances, and then to the end, on one table."""
    data = data or bitsets(X, y)
    ask, prices = searcher(data, problem, streams=streams)
    best = naive.optimum(X, y, problem.max_depth, problem.min_leaf, problem.split_penalty)
    best = int(best * prices.error)
    rng = np.random.default_rng(seed)
    for bound in sorted(rng.integers(best + 2, size=2).tolist()):
        stopped, ended = ask(bound, allowance=int(rng.integers(3000))), ask(bound)
        assert stopped.lower <= best <= stopped.upper
        assert min(bound, best) <= ended.lower <= best <= ended.upper
    found = ask()
    assert found.lower == found.upper == best
    with open_driver(data, problem, FRAMES, Budget(FRAMES)) as (driver, _):
        tree = fill_stubs(driver, plan.unfold(np.array(found.codes, "<i4").tobytes()))
        nodes, errors = count_rows(driver.space, tree)
    assert prices.cost(errors, nodes.n_splits) == best
    assert nodes.rows[nodes.test < 0].min() >= problem.min_leaf
    assert problem.max_depth is None or naive.depth(nodes) <= problem.max_depth


@pytest.mark.parametrize("seed", range(150))
def test_the_kernel_finds_the_optimum_with_true_bounds_on_the_way(seed):
    X, y, problem = random_problem(seed, [2, 3, 4, 5, 6, None, None], n_tests=(2, 8))
    penalty = [0, 0, 0.1, 0.5, 1, 2, 3, 7][seed % 8]
    check_search(X, y, replace(problem, split_penalty=min(penalty, len(y))), seed=seed)


@pytest.mark.parametrize("seed", [247, 758, 1769, 2105])
def test_a_side_that_is_only_just_worth_its_split(seed):
    """About one such table in 600 has one."""
    rng = np.random.default_rng(seed)
    X = rng.random((rng.integers(12, 50), 5)) < rng.uniform(0.1, 0.6, 5)
    y, min_leaf = rng.integers(2 + seed % 2, size=len(X)), int(rng.choice([1, 2, 3, 5]))
    check_search(
        X, y, Problem([3, 4, None][seed % 3], min_leaf, int(rng.integers(3)) / 2), seed=seed
    )


def test_near_copies_where_one_row_makes_a_leaf_legal():
    for seed in range(42):
        rng = np.random.default_rng(seed)
        X = rng.random((rng.integers(30, 70), 4)) < 0.6
        X, y = np.hstack([X, X ^ (rng.random(X.shape) < 0.05)]), X.sum(axis=1) % 2
        check_search(X, y, Problem(4 + seed % 2, int(rng.integers(2, 7))), seed=seed)


@pytest.mark.parametrize("seed", range(8))
def test_tests_past_one_vector_and_one_word_of_the_key(seed):
    X, y, problem = random_problem(seed, [2, 3], n_tests=(34, 40), row_counts=[20, 70])
    check_search(X, y, replace(problem, split_penalty=seed % 3), seed=seed)


@pytest.mark.parametrize("seed", range(12))
def test_rows_of_many_weights(seed):
    X, y, problem = random_problem(seed, [4, None], n_tests=(4, 7), row_counts=[40, 90])
    copies = np.random.default_rng(seed).integers(1, 40, len(y)).astype(np.int32)
    data = pack(np.packbits(X, axis=1, bitorder="little"), X.shape[1], y, y.max() + 1, copies)
    problem = replace(problem, min_leaf=1 + seed % 2 * 30, split_penalty=seed * 3)
    check_search(X.repeat(copies, 0), y.repeat(copies), problem, data, seed)


@pytest.mark.parametrize(("bits", "penalty"), [(3, 1), (4, 2), (5, 1), (5, 2), (5, 2.5)])
def test_parity_where_no_small_tree_gains(bits, penalty):
    X = (np.arange(128)[:, None] >> np.arange(7) & 1).astype(bool)
    check_search(X, X[:, :bits].sum(axis=1) % 2, Problem(None, split_penalty=penalty))


@pytest.mark.parametrize("seed", range(24))
def test_discrepancies_mean_what_they_mean_to_the_frames(seed):
    X, y, problem = hard_problem(seed, DEEP, n_tests=(8, 10))
    data = bitsets(X, y)
    ask, _ = searcher(data, problem)
    with open_driver(data, problem, FRAMES, Budget(FRAMES)) as (driver, root):
        for limit in range(3):
            node = driver.space.node(root.cover, root.depth, 0, limit)
            expected = driver.solve(node, INFINITE).bounds.entry.upper
            assert ask(discrepancies=limit, screens=seed % 2 == 0).upper == expected


def test_a_full_table_is_emptied_and_a_stop_is_heard():
    X, y, problem = hard_problem(3, [6], n_tests=(9, 10))
    best = naive.optimum(X, y, 6, problem.min_leaf)
    ask, _ = searcher(bitsets(X, y), replace(problem, split_penalty=0), most_bytes=2000)
    for found in (ask(), ask()):
        assert found.lower <= best <= found.upper
        assert found.lower < found.upper
        assert found.n_subtrees
    (stop := Stop()).set()
    with pytest.raises(Cancelled):
        ask(stop=stop)


@pytest.fixture
def stores(monkeypatch):
    """Threads start at once. Lists the table of each call of the kernel."""
    found, search = [], compiled.search
    monkeypatch.setattr(compiled, "_WORK_A_THREAD", 1)
    monkeypatch.setattr(compiled, "search", lambda *job: found.append(job[1]) or search(*job))
    return found


def heads(store):
    """Of the entries in use."""
    return (store.slots[store.slots != 0] & 0xFFFFFFFF) - 1, state.HEAD


@pytest.mark.parametrize("seed", range(24))
def test_branches_that_are_put_off_are_searched_within_their_own_discrepancies(seed, stores):
    """Marks in the table stand for other threads that never finish."""
    X, y, problem = hard_problem(seed, DEEP, n_tests=(8, 10))
    data, rng = bitsets(X, y), np.random.default_rng(seed)
    with open_driver(data, problem, FRAMES, Budget(FRAMES)) as (_, root):
        is_block = root.is_block
    for limit in (1, 3, UNLIMITED):
        best = searcher(data, problem)[0](discrepancies=limit).upper
        ask, _ = searcher(data, problem)
        ask(discrepancies=limit)
        entries, used = stores[-1].entries, heads(stores[-1])
        entries[:, state.LOWER], entries[used] = 0, state.BUSY * (rng.random(len(used[0])) < 0.6)
        assert ask(discrepancies=limit)[:2] == (best, best)
        if limit < UNLIMITED and not is_block:  # which has a rule of its own
            stores[-1].entries[heads(stores[-1])] &= -state.TESTS
            in_order = searcher(data, problem)[0](best + 1, discrepancies=limit, screens=True)
            again = ask(best + 1, discrepancies=limit, screens=True)
            assert again.codes[0] == in_order.codes[0]


@pytest.mark.parametrize("seed", range(12))
def test_threads_find_the_optimum_with_true_bounds_on_the_way(seed, stores):
    check_search(*hard_problem(seed, DEEP, n_tests=(8, 9)), seed=seed, streams=2 + seed % 3)


@pytest.mark.parametrize("seed", range(6))
def test_threads_that_race_over_a_growing_table_prove_the_same_tree(seed, stores, monkeypatch):
    monkeypatch.setattr(deep.lattice, "lay_out", lambda *_: None)
    monkeypatch.setattr(deep.DeepKernels, "_beats_sweeps", lambda *_: True)
    monkeypatch.setattr(compiled, "_FIRST_ENTRIES", 16)
    data, problem = noise(150 + seed, 15), Problem([6, 6, None][seed % 3], 1 + seed % 2, seed / 4)
    alone = solve(data, problem, CPU)
    together = solve(data, problem, replace(CPU, n_jobs=4))
    assert together.result.optimal
    assert naive.as_tuples(together.nodes) == naive.as_tuples(alone.nodes)
    assert not (stores[-1].entries[heads(stores[-1])] % state.TESTS).any()


def test_threads_share_the_work_and_end_at_a_full_table(stores, monkeypatch):
    stacks, pose = {}, compiled._pose
    monkeypatch.setattr(
        compiled, "_pose", lambda *job: stacks.update({id(job[0]): job[0]}) or pose(*job)
    )
    data, problem = noise(300, 20), Problem(6)
    found = searcher(data, problem, 1 << 26, streams=2)[0]()
    assert [stack.counters[state.N_SOLVED] > 0 for stack in stacks.values()] == [True, True]
    alone = searcher(data, problem, 1 << 26)[0]()
    assert found[:2] == alone[:2]
    assert found.n_subtrees < 1.5 * alone.n_subtrees
    ask, _ = searcher(data, problem, 4 * compiled.stack_bytes(data), streams=8)
    stacks.clear()
    for cut_short in (ask(), ask()):
        assert cut_short.lower < alone.upper <= cut_short.upper
    assert len(stacks) == 2


@pytest.fixture(params=["whole", "search", "mixed"])
def kernels(request, monkeypatch):
    """As by default; without the lattice; and with tries so short that frames open too."""
    if request.param != "whole":
        monkeypatch.setattr(deep.lattice, "lay_out", lambda *_: None)
    if request.param == "mixed":
        monkeypatch.setattr(deep, "_WORK_A_SECOND", 4e4)


@pytest.mark.parametrize("seed", range(28))
def test_the_tree_is_that_of_the_frames(seed, kernels):
    X, y, problem = hard_problem(seed, DEEP, n_tests=(7, 9))
    options = replace(CPU, strategy=list(STRATEGIES)[seed // 4 % 4], n_jobs=1 + seed % 3)
    solution = solve(bitsets(X, y), problem, options)
    check_optimal(X, y, problem, solution)
    expected = solve(bitsets(X, y), problem, FRAMES)
    assert naive.as_tuples(solution.nodes) == naive.as_tuples(expected.nodes)


@pytest.mark.parametrize("seed", range(4))
def test_every_back_end_takes_part(backend, seed):
    X, y, problem = hard_problem(seed, DEEP, n_tests=(6, 8))
    solution = solve(bitsets(X, y), problem, replace(CPU, backend=backend))
    check_optimal(X, y, problem, solution)
    expected = solve(bitsets(X, y), problem, FRAMES)
    assert naive.as_tuples(solution.nodes) == naive.as_tuples(expected.nodes)


@pytest.mark.parametrize("kernels", ["mixed"], indirect=True)
@pytest.mark.parametrize("seed", range(12))
def test_stops_keep_true_bounds_and_resume(seed, kernels, tmp_path):
    X, y, problem = hard_problem(seed, DEEP, n_tests=(8, 9))
    data, options = bitsets(X, y), replace(CPU, started=0, n_jobs=1 + seed % 2)
    whole = solve(data, problem, replace(options, clock=FakeClock(1e-3)))
    options, seconds = replace(options, checkpoint=tmp_path / "search"), whole.result.seconds
    try:
        clock = FakeClock(1e-3, interrupt_at=max(seconds / 4, 0.004))
        interrupted = solve(data, problem, replace(options, clock=clock))
    except Interrupted as stop:
        interrupted = stop.solution
    late = solve(data, problem, replace(options, clock=FakeClock(1e-3), time_limit=seconds / 4))
    for stopped in (interrupted, late):
        check_tree(X, y, problem, stopped)
        assert stopped.result.lower_bound <= whole.result.objective
    resumed = solve(data, problem, replace(options, clock=FakeClock(1e-3)))
    assert naive.as_tuples(resumed.nodes) == naive.as_tuples(whole.nodes)


@pytest.mark.parametrize("kernels", ["search", "mixed"], indirect=True)
@pytest.mark.parametrize("seed", range(8))
def test_a_cluster_has_the_kernels_too(seed, kernels, monkeypatch):
    pytest.importorskip("distributed")
    from gpuodt.search.executors.dask import opening
    from tests.support.cluster import ShuffledLink, send_everything

    monkeypatch.setattr(opening, "Link", ShuffledLink)
    send_everything(monkeypatch)
    X, y, problem = hard_problem(seed, [6, None], n_tests=(7, 9))
    solution = solve(bitsets(X, y), problem, replace(CPU, client=(np.random.default_rng(seed), 2)))
    expected = solve(bitsets(X, y), problem, FRAMES)
    assert naive.as_tuples(solution.nodes) == naive.as_tuples(expected.nodes)


def noise(n_rows, n_tests):
    rng = np.random.default_rng(0)
    return bitsets(rng.random((n_rows, n_tests)) < 0.5, rng.integers(2, size=n_rows))


def test_the_tables_count_against_the_memory_limit(monkeypatch):
    data, problem, opened = noise(300, 16), Problem(6), []
    monkeypatch.setattr(
        deep,
        "open_subtree_search",
        lambda *given: opened.append(open_subtree_search(*given)) or opened[-1],
    )
    free = solve(data, problem, CPU)
    tight = solve(data, problem, replace(CPU, memory_limit=1_500_000))
    assert [each.has_overflowed for each in opened] == [False, True]
    assert tight.result.peak_bytes <= 1_500_000 < free.result.peak_bytes
    assert naive.as_tuples(tight.nodes) == naive.as_tuples(free.nodes)


@pytest.mark.parametrize("kernels", ["search"], indirect=True)
def test_frames_go_on_where_the_stack_ends(kernels, monkeypatch):
    monkeypatch.setattr(compiled, "_LEVELS", 6)
    x = np.arange(12).repeat(2)
    X, y, problem = x[:, None] > np.arange(11), x % 2, Problem(None, split_penalty=0.5)
    options = replace(CPU, started=0, time_limit=100, clock=FakeClock(1e-3))
    check_optimal(X, y, problem, solve(bitsets(X, y), problem, options))


def test_tries_are_short_when_time_is(monkeypatch):
    """A try that the time limit cuts short leaves nothing for the tree or for a checkpoint."""
    allowances, sweep = [], compiled.CpuSearch.sweep
    monkeypatch.setattr(
        compiled.CpuSearch,
        "sweep",
        lambda self, job, stop: allowances.append(job.allowance) or sweep(self, job, stop),
    )
    options = replace(CPU, started=0, time_limit=0.1, clock=FakeClock(0.004))
    assert solve(noise(3000, 24), Problem(7), options).result.status == "time_limit"
    assert 0 < max(allowances) <= 0.1 / 3 * 1e9


@pytest.mark.parametrize("kind", [OptimalTreeClassifier, OptimalTreeRegressor])
@pytest.mark.parametrize("weights", [None, "whole", "real"])
def test_any_depth_on_a_raw_table(kind, weights):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(4, size=120) / 2, rng.integers(3, size=(120, 2))])
    y = (X.sum(axis=1).astype(int) + (rng.random(120) < 0.2)) % 3
    given = {None: None, "whole": rng.integers(1, 4, 120), "real": rng.uniform(0.5, 2, 120)}[
        weights
    ]
    model = kind(None, split_penalty=0.7, min_samples_leaf=2, backend="cpu").fit(X, y, given)
    w = np.ones(120) if given is None else given

    def cost(rows):
        if kind is OptimalTreeClassifier:
            return w[rows].sum() - np.bincount(y[rows], w[rows]).max()
        return w[rows] @ np.square(y[rows] - np.average(y[rows], weights=w[rows]))

    tests = np.column_stack([column > value for column in X.T for value in np.unique(column)[:-1]])
    assert model.result_.optimal
    assert model.result_.objective == pytest.approx(naive.least_cost(tests, cost, None, 2, 0.7))
