"""Cuts chosen for weighted classes and for real outputs."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from gpuodt.data.bitsets import pack
from gpuodt.data.effort import Effort, auto_size
from gpuodt.data.gini import Node
from gpuodt.data.prepare import prepare_for
from gpuodt.data.selection import CandidateOptions, select
from gpuodt.data.table import open_table
from tests.data.test_cart import awkward_table, bins_of, features_of, guide_of

KINDS = ["classes", "one output", "near 1e9", "skewed", "many outputs"]


class Target:
    def __init__(self, y, weights=None, leaf_seconds=0.0):
        self.guide, self.leaf_seconds = guide_of(y, weights), leaf_seconds

    def pack(self, answers, n_tests):
        return pack(answers, n_tests, np.zeros(len(answers), np.uint8), 1)


def problem(kind, seed, n_rows):
    X, labels = awkward_table(seed, n_rows, 3)
    rng = np.random.default_rng(seed)
    noisy = labels + rng.normal(size=n_rows)
    y = {
        "classes": labels,
        "one output": noisy.round(1),
        "near 1e9": 1e9 + noisy,
        "skewed": -np.exp(2 * noisy),
        "many outputs": noisy[:, None] * rng.normal(size=30) + rng.normal(size=(n_rows, 30)),
    }[kind]
    weights = [rng.lognormal(0, 2, n_rows), rng.integers(1, 6, n_rows) / 10, None, None]
    return X, y, weights[seed % 4]


def vectors(y):
    """One-hot or centred, which spares scikit-learn the cancellation near 1e9."""
    return np.eye(3)[y] if y.dtype == np.uint8 else (y - y[0]).reshape(len(y), -1)


def squared_error(values, weights, rows):
    mean = np.average(values[rows], axis=0, weights=weights[rows])
    return weights[rows] @ ((values[rows] - mean) ** 2).sum(axis=1)


def questions(X, y, weights=None, leaf_seconds=0.0, **wanted):
    data = prepare_for(
        X, open_table(X), Target(y, weights, leaf_seconds), CandidateOptions(**wanted)
    )
    return data.schema, data.questions, data.words


def with_categories(X, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(X, columns=list("abcde"))
    table["few"] = rng.choice(["p", "q", "r", None], len(X))
    table["many"] = (rng.integers(0, 8, len(X)) ** 2 + rng.integers(0, 12, len(X))).astype(str)
    return table


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_scan_finds_a_split_as_good_as_scikit_learns(kind, seed):
    X, y, weights = problem(kind, seed, 3000)
    min_leaf, features, values = [7, 400, 1][seed % 3], features_of(X.T), vectors(y)
    bins = bins_of(features, y, weights, min_leaf)
    assert bins.is_wide.any()
    weights = np.ones(len(y)) if weights is None else weights
    for rows in (np.arange(len(y)), np.flatnonzero(X[:, 4] < 1e6 + 900)):
        stump = DecisionTreeRegressor(max_depth=1, min_samples_leaf=min_leaf)
        theirs = stump.fit(X[rows], values[rows], weights[rows]).apply(X[rows]) == 1
        least = sum(squared_error(values, weights, rows[side]) for side in (theirs, ~theirs))
        best = Node(bins, rows, bins.count(rows), min_leaf).scan(subsets=False).best
        assert best
        for test in best:
            yes = features[test.column].answers(test, rows)
            assert min(yes.sum(), (~yes).sum()) >= min_leaf
            ours = sum(squared_error(values, weights, rows[side]) for side in (yes, ~yes))
            assert ours == pytest.approx(least, rel=1e-10)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(8))
def test_the_best_tree_over_carts_tests_is_no_worse_than_scikit_learns(kind, seed, monkeypatch):
    monkeypatch.setattr("gpuodt.data.selection.candidates", lambda *_: iter(()))
    monkeypatch.setattr("gpuodt.data.selection.auto_size", lambda *_: 1)
    X, y, weights = problem(kind, seed, [20, 45, 900][seed % 3])
    min_leaf, features, values = 1 + seed // 4 * 2, features_of(X.T), vectors(y)
    tallies = bins_of(features, y, weights, min_leaf).tallies
    tests = select(features, tallies, CandidateOptions(max_depth=3, min_leaf=min_leaf)).tests
    answers = [features[test.column].answers(test, slice(None)) for test in tests]
    weights = np.ones(len(y)) if weights is None else weights

    def cost(rows):
        if kind == "classes":
            return weights[rows].sum() - np.bincount(y[rows], weights[rows]).max()
        return squared_error(values, weights, rows)

    @cache
    def optimum(key, depth):
        rows = np.frombuffer(key, np.bool_)
        splits = [(rows & yes, rows & ~yes) for yes in answers if depth]
        legal = [sides for sides in splits if min(side.sum() for side in sides) >= min_leaf]
        below = [sum(optimum(side.tobytes(), depth - 1) for side in sides) for sides in legal]
        return min([cost(rows), *below])

    ours = optimum(np.ones(len(y), np.bool_).tobytes(), 3)
    model, target = DecisionTreeRegressor, values
    if kind == "classes":
        model, target = DecisionTreeClassifier, y
    for state in range(4):
        tree = model(max_depth=3, min_samples_leaf=min_leaf, random_state=state)
        leaves = tree.fit(X, target, weights).apply(X)
        assert ours <= sum(cost(leaves == leaf) for leaf in np.unique(leaves)) * (1 + 1e-9) + 1e-12


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("n_rows", "most", "cuts"), [(90, 3, 4), (400, 4, "auto"), (700, 99, 9)])
def test_whole_weights_give_the_tests_of_repeated_rows(kind, n_rows, most, cuts):
    X, y, _ = problem(kind, n_rows + 1, n_rows)
    X, rng = with_categories(X, 0), np.random.default_rng(1)
    weights = rng.integers(1, most + 1, n_rows)
    rows = rng.permutation(np.repeat(np.arange(n_rows), weights))
    wanted = {"max_depth": 4, "max_thresholds": cuts}
    repeated = questions(X.iloc[rows], y[rows], **wanted)
    assert questions(X, y, weights * 0.1, **wanted) == repeated
    assert questions(X, y, **wanted) != repeated


@pytest.mark.parametrize("kind", KINDS)
def test_scaling_and_shuffling_real_weights_changes_no_test(kind):
    X, y, weights = problem(kind, 4, 500)
    X, rows = with_categories(X, 0), np.random.default_rng(0).permutation(500)
    expected = questions(X, y, weights, min_leaf=3)
    for scale in (1e-200, 0.37, 3e250):
        assert questions(X.iloc[rows], y[rows], weights[rows] * scale, min_leaf=3) == expected
    assert questions(X, y, np.full(500, 0.3)) == questions(X, y)


def test_one_output_gets_the_best_of_all_subsets():
    rng = np.random.default_rng(0)
    level, weights = rng.integers(0, 8, 300), rng.random(300)
    y = rng.normal(size=8)[level] + rng.normal(size=300)
    (feature,) = features_of([level.astype(str)])
    bins, rows = bins_of([feature], y, weights), np.arange(300)
    best = Node(bins, rows, bins.count(rows), 1).scan(subsets=True).best[0]

    def error(yes):
        return sum(squared_error(y[:, None], weights, side) for side in (yes, ~yes))

    least = min(error((members >> level) % 2 == 1) for members in range(1, 128))
    assert error(feature.answers(best, rows)) == pytest.approx(least)


def test_extreme_outputs_and_weights_still_find_the_step():
    X = np.arange(2000.0)[:, None]
    weights = np.where(np.arange(2000) % 7, 1.0, 1e-300)
    for height in (1e-300, 1.7e308):
        y = np.where(X[:, 0] > 1234, height, -height)
        _, (found,), _ = questions(X, y, weights, max_thresholds=1)
        assert found.low == 1234


def test_a_constant_guide_needs_no_tests_unless_the_objective_is_in_python():
    X, y = np.arange(900.0)[:, None], np.zeros(900)
    assert not questions(X, y)[1]
    assert 16 <= len(questions(X, y, leaf_seconds=2e-5)[1]) < 40


@pytest.mark.parametrize("depth", [3, 4, 5])
def test_dearer_leaves_get_fewer_tests(depth):
    efforts = [Effort(), Effort(2), Effort(100), Effort(2, 1e-6), Effort(2, 2e-5)]
    sizes = [auto_size(5000, 2, depth, 1, effort) for effort in efforts]
    assert sizes == sorted(set(sizes), reverse=True)
    assert auto_size(5000, 1, 2, 1, Effort(2, 2e-5)) < auto_size(5000, 1, 2, 1, Effort(2)) == 512
