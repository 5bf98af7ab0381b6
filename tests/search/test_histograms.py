"""Searches whose blocks go to the histogram sweep return the optimum, and the bitsets' own tree."""

from contextlib import closing
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuodt import OptimalTreeClassifier
from gpuodt.backends.cpu import CpuBackend
from gpuodt.search import Problem, SearchOptions, solve
from gpuodt.search.budget import Budget
from gpuodt.search.frames.binary import boxes, histogram_batch, histograms
from gpuodt.search.frames.binary.tuples import Tuples
from gpuodt.search.solver import open_driver
from tests.support import naive
from tests.support.cluster import local_cluster, send_everything
from tests.support.histograms import grouped_table
from tests.support.objectives import IN_KERNELS, packed, twins
from tests.support.problems import bitsets, check_optimal, optimum


@pytest.fixture
def merged(monkeypatch):
    """The grid of each part that has been swept."""
    grids, merge = [], Tuples.merge

    def note(self, *answer):
        grids.append(self.grid)
        merge(self, *answer)

    monkeypatch.setattr(Tuples, "merge", note)
    return grids


@pytest.fixture
def always(monkeypatch, merged, frames_only):
    """Every block goes by histograms, in short parts."""
    monkeypatch.setattr(histograms, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(histograms, "_LEAST_ROWS", 0)
    monkeypatch.setattr(histograms.Estimate, "seconds", 0.0)
    monkeypatch.setattr(histogram_batch, "_READS_APART", 0)
    monkeypatch.setattr(histogram_batch, "_LONGEST_PART", 0)
    monkeypatch.setattr(
        histogram_batch._Patterns, "_next_end", lambda b: min(b.roots_sent + 7, b.n_roots)
    )
    return merged


def by_bitsets(monkeypatch, data, problem):
    with monkeypatch.context() as patch:
        patch.setattr(histograms, "_LEAST_SECONDS", np.inf)
        return solve(data, problem, SearchOptions(backend="cpu"))


def random_problem(seed, depth):
    rng = np.random.default_rng([seed, depth])
    X, y = grouped_table(rng, rng.choice([90, 200]), rng.choice([2, 2, 3]), (3, 2, 2, 1))
    y = np.where(rng.random(len(y)) < 0.5, y, X.sum(axis=1) % 2)  # every level can gain
    leaves = int(rng.integers(depth + 1, min(2**depth, 24) + 1)) if seed % 3 == 1 else None
    min_leaf, penalty = int(rng.choice([1, 1, 3])), float(rng.choice([0, 0, 0.1, 1 / 3]))
    return rng, X, y, Problem(depth, min_leaf, penalty, leaves)


def assert_same(found, wanted):
    for one, other in zip(found[0], wanted[0], strict=True):
        assert_array_equal(one, other)


@pytest.mark.parametrize("depth", [2, 3, 4, 5, 6])
def test_counted_errors(backend, depth, always, monkeypatch):
    for seed in range(2 if depth == 6 else 12 if backend == "cpu" else 3):
        _, X, y, problem = random_problem(seed, depth)
        data = bitsets(X, y)
        found = solve(data, problem, SearchOptions(backend=backend))
        check_optimal(X, y, problem, found)
        assert_same(found, by_bitsets(monkeypatch, data, problem))
    assert (depth if depth < 6 else 4) in {grid.depth for grid in always}


@pytest.mark.parametrize("depth", [3, 4, 5])
@pytest.mark.parametrize("kind", IN_KERNELS)
def test_sums(kind, depth, always, monkeypatch):
    for seed in range(4):
        rng, X, y, problem = random_problem(seed, depth)
        objective, cost = twins(kind, rng, y)[:2]
        data, problem = packed(X, objective), replace(problem, objective=objective)
        found = solve(data, problem, SearchOptions(backend="cpu"))
        limits = problem.min_leaf, problem.split_penalty, problem.max_leaves
        assert found.result.objective == pytest.approx(naive.least_cost(X, cost, depth, *limits))
        assert_same(found, by_bitsets(monkeypatch, data, problem))
    assert always


@pytest.mark.parametrize("depth", [3, 4, 5])
def test_a_perfect_tree_ends_the_sweep_and_is_the_first_of_its_equals(depth, always, monkeypatch):
    jobs, sweep = [], histogram_batch._Patterns.sweep
    monkeypatch.setattr(
        histogram_batch._Patterns,
        "sweep",
        lambda b, job, stop: jobs.append(job) or sweep(b, job, stop),
    )
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X, _ = grouped_table(rng, 200, 2, (3, 3, 2, 2, 2, 1))
        deciding = X[:, rng.permutation(X.shape[1])[: depth - seed % 2]]
        data, problem = bitsets(X, deciding.sum(axis=1) % 2, 2), Problem(depth)
        found = solve(data, problem, SearchOptions(backend="cpu"))
        assert found.result.objective == 0
        assert_same(found, by_bitsets(monkeypatch, data, problem))
    assert any(len(job.patterns) < job.last - job.first for job in jobs)


@pytest.mark.parametrize("depth", [4, 5])
def test_a_stopped_sweep_resumes_where_it_was(depth, always, monkeypatch, tmp_path):
    X, y = grouped_table(np.random.default_rng(1), 300, 2, (3, 3, 2, 2, 2))
    data, problem = bitsets(X, y), Problem(depth)
    whole = solve(data, problem, SearchOptions(backend="cpu"))
    n_parts = sum(grid.depth == depth for grid in always)
    always.clear()
    options = SearchOptions(backend="cpu", checkpoint=tmp_path / "search", n_jobs=1)

    def swept():
        return sum(grid.depth == depth for grid in always)

    stopped = solve(data, problem, replace(options, time_limit=2.5, clock=swept, started=0))
    assert (stopped.result.status, swept()) == ("time_limit", 3)
    # The saved part decides the kind of sweep, whatever the estimates are by then.
    monkeypatch.setattr(histograms, "_LEAST_SECONDS", np.inf)
    assert_same(solve(data, problem, options), whole)
    assert swept() == n_parts


@pytest.mark.parametrize("is_binarised", [False, True])
def test_a_long_table_with_fine_cuts_goes_by_histograms(is_binarised, merged):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 4))
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=len(X)) > 0
    if is_binarised:
        X = (X[:, :, None] <= np.linspace(-2, 2, 24)).reshape(len(X), -1)[:, rng.permutation(96)]
    model = OptimalTreeClassifier(max_depth=4, max_thresholds=24, backend="cpu").fit(X, y)
    assert model.result_.optimal
    assert model.result_.objective == (model.predict(X) != y).sum()
    assert np.diff(merged[0].starts).tolist() == [1, 24, 24, 24, 24]


def test_a_memory_limit_that_has_no_room_for_the_rows_keeps_to_bitsets(always):
    X, y = grouped_table(np.random.default_rng(0), 5000, 2, (4, 4, 4, 4, 4))
    for limit, is_swept in ((120_000, False), (10**7, True)):
        solve(bitsets(X, y), Problem(4), SearchOptions(backend="cpu", memory_limit=limit))
        assert any(grid.depth == 4 for grid in always) == is_swept


@pytest.mark.parametrize("leaves", [17, 25, 31])
def test_a_child_with_more_leaves_than_it_can_use(leaves, always, monkeypatch):
    _, X, y, _ = random_problem(0, 5)
    data, problem = bitsets(X, y), Problem(5, max_leaves=leaves)
    found = solve(data, problem, SearchOptions(backend="cpu"))
    assert_same(found, by_bitsets(monkeypatch, data, problem))
    assert 5 in {grid.depth for grid in always}


@pytest.mark.parametrize("depth", [4, 5])
def test_workers_sweep_the_parts(depth, always, monkeypatch):
    pytest.importorskip("distributed")
    _, X, y, _ = random_problem(0, depth)
    data, problem = bitsets(X, y), Problem(depth)
    monkeypatch.setattr(histograms.Estimate, "seconds", 0.01)
    monkeypatch.setattr(CpuBackend, "triple_seconds", lambda *_: 1.0)
    send_everything(monkeypatch, task_seconds=1e-6)
    with local_cluster(1) as client:
        found = solve(data, problem, SearchOptions(backend="cpu", client=client))
    assert_same(found, by_bitsets(monkeypatch, data, problem))
    assert sum(grid.depth == depth for grid in always) > 1


@pytest.mark.parametrize("depth", [4, 5])
def test_each_column_of_categories_is_one_axis(depth, always, monkeypatch):
    rng = np.random.default_rng(depth)
    X = pd.DataFrame({name: rng.choice([*"pqrs", None], 500) for name in "ab"})
    X["c"] = rng.integers(4, size=500)
    y = (X["a"].isin([*"pr"]) ^ X["b"].isna() ^ (X["c"] > 1)) ^ (rng.random(500) < 0.3)
    model = OptimalTreeClassifier(depth, min_samples_leaf=2, backend="cpu")
    found = model.fit(X, y).export_text()
    assert sorted(map(len, always[0].atoms)) == [0, 0, 5, 5]
    monkeypatch.setattr(histograms, "_LEAST_SECONDS", np.inf)
    assert model.fit(X, y).export_text() == found


@pytest.fixture
def skipped(always, monkeypatch):
    """Axes have up to six tests. Lists a root's parts: 0, or for the last the patterns left."""
    monkeypatch.setattr(histograms, "_TABLE_SUMS", 0)
    monkeypatch.setattr(histograms, "_LEAST_AXIS", 6)
    counts, read = [], histogram_batch.HistogramBatch._read

    def note(batch, job, *rest):
        answers = read(batch, job, *rest)
        is_final = any(each.is_final for each in answers)
        if not job.grid.itemset:
            counts.append(int((~batch._tuples.is_swept).sum()) if is_final else 0)
        return answers

    monkeypatch.setattr(histogram_batch.HistogramBatch, "_read", note)
    return counts


def fine_table(seed, cuts=(29, 22, 2), n_rows=300):
    """Cuts of a few columns, in any order and either way round, and labels that take depth."""
    rng = np.random.default_rng(seed)
    values = rng.random((n_rows, len(cuts)))
    tests = [values[:, [at]] <= np.linspace(0, 1, n + 2)[1:-1] for at, n in enumerate(cuts)]
    X = (np.hstack(tests) ^ (rng.random(sum(cuts)) < 0.3))[:, rng.permutation(sum(cuts))]
    y = (values @ rng.uniform(1.5, 4.5, len(cuts))).astype(int) % rng.choice([2, 2, 3])
    return rng, X, y ^ (rng.random(n_rows) < rng.choice([0, 0.03]))


@pytest.mark.parametrize("n_pieces", range(1, 10))
def test_levels_hold_each_cut_once_in_axes_of_even_length(n_pieces):
    for size in range(n_pieces, 70):
        pieces = boxes.coarse_to_fine(list(range(size)), n_pieces)
        assert sorted(at for piece in pieces for at in piece.places) == list(range(size))
        assert [0 < len(piece.places) <= -(-size // n_pieces) for piece in pieces] == [
            True
        ] * n_pieces
    assert boxes.coarse_to_fine(list(range(1, 16)), 4)[0] == (0, [4, 8, 12])


@pytest.mark.parametrize("depth", [3, 4])
def test_pruning_along_the_columns_keeps_the_tree(backend, depth, skipped, monkeypatch):
    for seed in range(24 if backend == "cpu" else 3):
        rng, X, y = fine_table(seed, (29, 22, 2) if seed > 2 else (29, 3))
        leaves = int(rng.integers(depth + 1, 2**depth)) if seed % 3 == 1 else None
        data, problem = bitsets(X, y), Problem(depth, 1, [0, 0.1, 2, 0][seed % 4], leaves)
        found = solve(data, problem, SearchOptions(backend=backend))
        assert_same(found, by_bitsets(monkeypatch, data, problem))
        if seed < 3:
            check_optimal(X, y, problem, found)
    assert any(skipped)


@pytest.mark.parametrize("depth", [3, 4])
@pytest.mark.parametrize("kind", IN_KERNELS)
def test_pruning_sums(backend, kind, depth, skipped, monkeypatch):
    for seed in range(5):
        rng, X, y = fine_table(seed, (35, 5), 150)
        objective, cost = twins(kind, rng, y)[:2]
        data, problem = packed(X, objective), Problem(depth, objective=objective)
        found = solve(data, problem, SearchOptions(backend=backend))
        assert_same(found, by_bitsets(monkeypatch, data, problem))
    assert found.result.objective == pytest.approx(naive.least_cost(X, cost, depth, 1, 0, None))
    assert any(skipped)


@pytest.mark.parametrize("depth", [3, 4])
def test_no_box_is_bounded_above_its_cells(depth, skipped, monkeypatch):
    """Each stage's bounds, against the naive optimum of each cell's own rows."""
    live, spread, bounds, tables = boxes.Boxes.live, boxes.Boxes._spread, [], []

    def keep_all(own, table, *rest):
        tables.append(own)
        return live(own, table, *rest) | True

    monkeypatch.setattr(boxes.Boxes, "live", keep_all)
    monkeypatch.setattr(boxes.Boxes, "_spread", lambda b, c: (spread(b, c), bounds.append(c)))
    monkeypatch.setattr(histogram_batch.HistogramBatch, "_may_displace", lambda *_: True)
    for seed in range(6):
        _, X, y = fine_table(seed)
        bounds.clear()
        solve(data := bitsets(X, y), Problem(depth), SearchOptions(backend="cpu"))
        columns = naive.columns(X, data)
        holds = [naive.cover(columns, [literal]) for literal in tables[-1]._grid.literals]
        for say_a, say_b, a, b in np.random.default_rng(seed).integers(
            bounds[0].shape, size=(60, 4)
        ):
            rows = (holds[a] == say_a) & (holds[b] == say_b)
            least = optimum(X[rows], y[rows], Problem(2)) if rows.any() else 0
            assert max(each[say_a, say_b, a, b] for each in bounds) <= least
        assert bounds[-1].sum() > bounds[0].sum() > 0


@pytest.mark.parametrize("depth", [3, 4])
def test_a_least_leaf_size_rules_no_box_out(backend, depth, skipped):
    for seed in range(3):
        _, X, y = fine_table(seed, (24, 5), 80)
        problem = Problem(depth, 6)
        check_optimal(X, y, problem, solve(bitsets(X, y), problem, SearchOptions(backend=backend)))
    assert skipped
    assert not any(skipped)


def solve_block(data, depth, bound, saved=None):
    problem, options = Problem(depth), SearchOptions(backend="cpu")
    with closing(Budget(options)) as budget, open_driver(data, problem, options, budget) as opened:
        driver, root = opened
        driver.saved.blocks.update({root.key: saved} if saved else {})
        return driver.solve_blocks([root], bound=bound)[0]


@pytest.mark.parametrize("depth", [3, 4])
def test_a_block_under_a_bound_proves_that_bound_or_its_optimum(depth, skipped):
    for seed, excess in product(range(4), [-8, -1, 0, 1]):
        data = bitsets(*fine_table(seed)[1:])
        least = int(solve(data, Problem(depth), SearchOptions(backend="cpu")).result.objective)
        entry = solve_block(data, depth, least + excess)
        assert min(least, least + excess) <= entry.lower <= least <= entry.upper
        assert excess < 1 or entry.upper == least
    assert any(skipped)


def test_what_a_tight_bound_skipped_is_swept_on_resuming_without_it(skipped, monkeypatch):
    merge, tables, n_missed = Tuples.merge, [], 0
    monkeypatch.setattr(Tuples, "merge", lambda own, *part: (merge(own, *part), tables.append(own)))
    for seed in range(4):
        data = bitsets(*fine_table(seed)[1:])
        least = solve(data, Problem(4), SearchOptions(backend="cpu")).result.objective
        n_missed += solve_block(data, 4, int(least) // 2).upper > least
        saved = tables[-1].save()._replace(roots_done=len(tables[-1].is_swept) - 1)
        assert solve_block(data, 4, None, saved)[:2] == (least, least)
    assert n_missed


@pytest.mark.parametrize("share", [0.1, 0.5, 0.8, 0.95])
def test_a_pruned_sweep_resumes(share, skipped, tmp_path):
    _, X, y = fine_table(3, (47, 5))
    data, problem = bitsets(X, y), Problem(4)
    options = SearchOptions(backend="cpu", n_jobs=1)
    whole, n_parts = solve(data, problem, options), len(skipped)
    assert skipped[-1]
    skipped.clear()
    options = replace(options, checkpoint=tmp_path / "search")
    limit = {"time_limit": share * n_parts - 1, "clock": skipped.__len__, "started": 0}
    assert solve(data, problem, replace(options, **limit)).result.status == "time_limit"
    assert_same(solve(data, problem, options), whole)
    assert skipped[-1]
    assert len(skipped) <= n_parts + 1


@pytest.mark.parametrize("seed", [4, 16, 19, 29, 56])
def test_a_box_that_can_only_tie_is_swept_for_the_tie_rule(seed, skipped, monkeypatch):
    """About one such table in twelve has one."""
    data, problem = bitsets(*fine_table(seed, (29, 9), 60)[1:]), Problem(4)
    found = solve(data, problem, SearchOptions(backend="cpu"))
    assert_same(found, by_bitsets(monkeypatch, data, problem))


def test_a_worse_side_is_ruled_out_only_if_leaves_are_not_limited(skipped, monkeypatch):
    """The better one may take too many."""
    live, found = boxes.Boxes.live, []

    def without_a_bound(own, table, is_swept, *_):
        found.append([live(own, table, is_swept, 10**6, limits).all() for limits in (True, False)])
        return True

    monkeypatch.setattr(boxes.Boxes, "live", without_a_bound)
    for seed in range(4):
        solve(bitsets(*fine_table(seed, (47, 3))[1:]), Problem(4), SearchOptions(backend="cpu"))
    assert np.all(found, axis=0).tolist() == [True, False]
