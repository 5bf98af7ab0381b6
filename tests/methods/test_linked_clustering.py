"""Clustering under links finds the optimum, and says truly what it has proven."""

import gzip
from functools import cache

import numpy as np
import pytest
from pysat.examples.rc2 import RC2
from pysat.formula import WCNF
from sklearn.datasets import load_iris

from gpuodt import ConstrainedTreeClustering, InfeasibleError
from gpuodt.methods.linked_clustering import distances as blocks
from gpuodt.methods.linked_clustering import oracle, search
from tests.support import naive_clustering as naive

OBJECTIVES = ["pareto", "diameter", "split"]
N_CASES = 60


@cache
def case(seed):
    """Coarse values give ties and equal rows. Ranges of 4 and 32 keep the scaling exact."""
    rng = np.random.default_rng(seed)
    n_rows, n_columns, top = rng.integers(4, 9), rng.integers(1, 4), rng.choice([4, 32])
    X = rng.integers(top + 1, size=(n_rows, n_columns))
    X[0], X[1] = (ends := top * rng.integers(2, size=n_columns)), top - ends
    depth = [1, 2, 2, 2, 3, None][rng.integers(6)]
    k = 2 if depth == 1 else int(rng.integers(2, 5))
    must, cannot = (
        [tuple(rng.choice(n_rows, 2, replace=False).tolist()) for _ in range(rng.integers(most))]
        for most in (3, 5)
    )
    settings = {"n_clusters": k, "max_depth": depth, "epsilon": rng.choice([0, 0.1, 11.3])}
    links = {"must_link": must, "cannot_link": cannot}
    distances = naive.pair_distances(X)
    measures = [
        naive.measure(distances, each) for each in naive.feasible(X, k, depth, must, cannot)
    ]
    return X, links, settings, distances, measures


def optimum(seed, objective):
    _, _, settings, distances, measures = case(seed)
    starts = naive.class_starts(distances, settings["epsilon"])
    return min((naive.cost(starts, *each, objective) for each in measures), default=None)


def recheck(model, X, links, distances):
    labels, result = model.labels_, model.result_
    assert naive.honours(labels, *links.values())
    assert list(dict.fromkeys(labels)) == list(range(model.n_clusters))
    assert (model.predict(X) == labels).all()
    assert model.max_depth is None or model.get_depth() <= model.max_depth
    diameter, split = naive.measure(distances, labels)
    assert (result.diameter, result.split) == pytest.approx((max(diameter, 0), split))
    return diameter, split


def test_the_cases_are_of_every_kind():
    cases = [case(seed) for seed in range(N_CASES)]
    shallow = [
        naive.feasible(X, settings["n_clusters"], None, *links.values()) != []
        for X, links, settings, _, measures in cases
        if not measures
    ]
    assert 10 <= len(shallow) <= N_CASES / 2
    assert 3 <= sum(shallow) <= len(shallow) - 3


@pytest.mark.parametrize("heuristics", [True, False])
@pytest.mark.parametrize("smart_pairs", [True, False])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_against_brute_force(objective, smart_pairs, heuristics, monkeypatch):
    if not heuristics:
        monkeypatch.setattr(search, "SHORTCUTS", False)
        monkeypatch.setattr(oracle, "_MIN_BATCH", 1)
        monkeypatch.setattr(blocks, "_KEPT_ROWS", 0)
        monkeypatch.setattr(blocks, "_BLOCK_CELLS", 10)
    else:
        monkeypatch.setattr(search, "FIRST_CONFLICTS", 2)  # too few to do without the local search
    for seed in range(N_CASES):
        X, links, settings, distances, measures = case(seed)
        model = ConstrainedTreeClustering(objective=objective, smart_pairs=smart_pairs, **settings)
        if not measures:
            with pytest.raises(InfeasibleError) as caught:
                model.fit(X, **links)
            deeper = naive.feasible(X, settings["n_clusters"], None, *links.values())
            assert ("depth is too small" in str(caught.value)) == bool(deeper), seed
            continue
        result, epsilon = model.fit(X, **links).result_, settings["epsilon"]
        diameter, split = recheck(model, X, links, distances)
        starts = naive.class_starts(distances, epsilon)
        assert result.optimal
        assert result.objective == naive.cost(starts, diameter, split, objective), seed
        assert result.objective == result.lower_bound == optimum(seed, objective), seed
        assert all(step.lower_bound <= result.objective for step in result.history)
        if objective == "diameter":
            assert diameter <= min(measures)[0] + epsilon
        elif objective == "split":
            assert split >= max(each[1] for each in measures) - epsilon
        else:
            front = [
                (d, s)
                for d, s in set(measures)
                if not any(e <= d and t >= s and (e, t) != (d, s) for e, t in set(measures))
            ]
            assert any(diameter <= d + epsilon and split >= s - epsilon for d, s in front)


def solve_file(path):
    """The least cost and a model, by a general MaxSAT solver."""
    with RC2(WCNF(from_file=str(path))) as solver:
        model = solver.compute()
        return (None, None) if model is None else (solver.cost, set(model))


@pytest.mark.parametrize("smart_pairs", [True, False])
@pytest.mark.parametrize("objective", OBJECTIVES)
def test_the_exported_problem_has_the_same_optimum(objective, smart_pairs, tmp_path):
    path = tmp_path / "problem.wcnf"
    for seed in range(N_CASES):
        X, links, settings, distances, _ = case(seed)
        model = ConstrainedTreeClustering(objective=objective, smart_pairs=smart_pairs, **settings)
        try:
            count = model.write_wcnf(path, X, **links, proper_cuts=seed % 2 == 1)
        except InfeasibleError:
            assert optimum(seed, objective) is None
            continue
        assert count == sum(line[0] != "c" for line in path.read_text().splitlines())
        cost, true = solve_file(path)
        assert cost == optimum(seed, objective), seed
        if true:
            steps = settings["n_clusters"] - 1
            labels = [sum(steps * i + c + 1 in true for c in range(steps)) for i in range(len(X))]
            starts = naive.class_starts(distances, settings["epsilon"])
            assert naive.honours(labels, *links.values())
            assert naive.cost(starts, *naive.measure(distances, labels), objective) == cost


@pytest.mark.parametrize("seed", range(6))
def test_lazy_rows_agree_with_the_whole_encoding(seed, tmp_path):
    """These are too large for brute force, so that most rows stay out of the formula."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(40, 3)).round(1)
    truth = (X[:, 0] > 0) * (1 + (X[:, 1] > 0))
    pairs = rng.permutation(40)[:16].reshape(-1, 2)
    same = truth[pairs[:, 0]] == truth[pairs[:, 1]]
    links = {"must_link": pairs[same], "cannot_link": pairs[~same]}
    model = ConstrainedTreeClustering(3, 2, objective=OBJECTIVES[seed % 3], epsilon=1)
    count = model.write_wcnf(tmp_path / "problem.wcnf.gz", X, **links)
    assert gzip.decompress((tmp_path / "problem.wcnf.gz").read_bytes()).count(b" 0\n") >= count
    assert model.fit(X, **links).result_.objective == solve_file(tmp_path / "problem.wcnf.gz")[0]
    recheck(model, X, links, naive.pair_distances(X))


@pytest.mark.parametrize("epsilon", [0, 1e-3, 0.1, 30])
def test_distance_classes(epsilon):
    scaled = np.random.default_rng(0).integers(101, size=(90, 2)).astype(float)
    scaled[:2] = [[0, 0], [100, 100]]
    found = blocks.Distances(scaled, epsilon, lambda: None)
    lengths = found.between(found.rows, found.rows)[np.triu_indices(90, 1)]
    starts = naive.class_starts(dict(enumerate(lengths)), epsilon)
    assert found.n_classes == len(starts)
    assert (found.class_of(lengths) == np.searchsorted(starts, lengths, "right")).all()


def test_a_fit_is_repeatable_and_free_of_units():
    X, y = load_iris(return_X_y=True)
    X = (10 * X).round()
    links = {"must_link": [(50, 77), (101, 142)], "cannot_link": [(77, 101), (70, 127)]}
    one = ConstrainedTreeClustering(3).fit(X, **links)
    other = ConstrainedTreeClustering(3).fit(X * [1, 4, 1024, 0.5] - 7, y, **links)
    recheck(one, X, links, naive.pair_distances(X))
    assert (one.labels_ == other.labels_).all()
