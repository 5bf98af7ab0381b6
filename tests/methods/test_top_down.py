"""GreedyTreeClassifier on tables: its steps, its limits and its lookahead."""

import math

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from gpuodt import GreedyTreeClassifier, OptimalTreeClassifier
from tests.methods.test_column_generation import numbers, raw
from tests.support import naive


def make(criterion="gini", **parameters):
    quiet = {"backend": "numpy", "n_jobs": 1, "verbose": False}
    return GreedyTreeClassifier(criterion, **quiet | parameters)


def errors(model, X, y, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    counted = weights @ (model.fit(X, y, weights).predict(X) != y)
    assert model.result_.objective == pytest.approx(counted)
    assert model.result_.errors[-1] == pytest.approx(counted)
    assert len(model.result_.errors) == model.get_n_leaves()
    return counted


@pytest.mark.parametrize("criterion", ["gini", "entropy"])
@pytest.mark.parametrize("seed", range(4))
def test_it_grows_as_scikit_learn_does_where_nothing_ties(criterion, seed):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(400, 3)).astype(np.float32), rng.integers(2 + seed, size=200)
    X[rng.random(X.shape) < 0.1 * (seed % 2)] = np.nan
    weights, limits = rng.random(200), {"max_leaf_nodes": 9, "min_samples_leaf": 8}
    ours = make(criterion, **limits).fit(X[:200], y, weights)
    theirs = DecisionTreeClassifier(criterion=criterion, **limits).fit(X[:200], y, weights)
    assert ours.predict_proba(X[:200]) == pytest.approx(theirs.predict_proba(X[:200]))
    if not seed % 2:
        # A short threshold lies near the middle of its gap, so a few new rows may differ.
        assert (ours.predict(X) == theirs.predict(X)).mean() > 0.98


@pytest.mark.parametrize("seed", range(4))
def test_each_budget_gives_a_prefix_of_the_steps(seed):
    X, y = raw(seed)
    steps = make().fit(X, y).result_.errors
    assert [errors(make(max_leaf_nodes=n), X, y) for n in range(1, 12)] == steps[:11]
    enough = next(n for n, left in enumerate(steps, 1) if left <= 15)
    assert make(target_error=0.25).fit(X, y).get_n_leaves() == enough


def test_many_levels_of_two_classes_are_parted_best():
    rng = np.random.default_rng(0)
    levels, y = rng.integers(14, size=300), rng.integers(2, size=300)
    sides = (np.arange(1, 2**13)[:, None] >> np.arange(14) & 1) @ np.histogram2d(
        levels, y, (14, 2)
    )[0]
    purity = sum(
        (part**2).sum(axis=1) / part.sum(axis=1) for part in (sides, np.bincount(y) - sides)
    )
    result = make(max_depth=1).fit(levels.astype(str)[:, None], y).result_
    assert result.impurities[1] == pytest.approx(2 * (1 - purity.max() / 300))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("gini", lambda p: 4 * p * (1 - p)),
        ("kearns_mansour", lambda p: 2 * math.sqrt(p * (1 - p))),
        ("entropy", lambda p: -2 * p * np.log2(p)),
    ],
)
def test_a_function_is_a_criterion(name, function):
    X, y = raw(0)
    named, own = make(name).fit(X, y), make(function).fit(X, y)
    assert own.export_text() == named.export_text()
    assert own.result_.gains == pytest.approx(named.result_.gains)


@pytest.mark.parametrize("lookahead", [1, 2])
def test_weights_count_as_copies(lookahead):
    X, y = numbers(0)
    copies = np.arange(len(y)) % 4
    model = make(max_depth=3, lookahead=lookahead)
    repeated = errors(model, X.repeat(copies, axis=0), y.repeat(copies))
    assert errors(model, X, y, copies) == repeated
    by_class = model.set_params(class_weight={0: 3}).fit(X, y).result_.objective
    assert errors(model.set_params(class_weight=None), X, y, np.where(y, 1, 3)) == by_class


@pytest.mark.parametrize(("depth", "min_leaf"), [(2, 1), (2, 4), (3, 1), (3, 3)])
def test_lookahead_to_the_full_depth_is_optimal(depth, min_leaf, backend):
    for seed in range(2):
        X, y = numbers(seed, 40, 2 + seed)
        tests = (X[:, :, None] <= np.arange(3)).reshape(len(X), -1)
        model = make(max_depth=depth, lookahead=depth, min_samples_leaf=min_leaf, backend=backend)
        assert errors(model, X, y) == naive.optimum(tests, y, depth, min_leaf)
        assert model.result_.backend == backend


def test_lookahead_on_a_raw_table_is_as_good_as_the_search():
    X, y = raw(1)
    optimum = OptimalTreeClassifier(2, max_thresholds=None, backend="numpy").fit(X, y).result_
    assert errors(make(max_depth=2, lookahead=2, max_thresholds=None), X, y) <= optimum.objective


@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 4},
        {"max_leaf_nodes": 7},
        {"max_depth": 4, "max_leaf_nodes": 9, "min_samples_leaf": 4, "max_thresholds": 3},
        {"min_samples_leaf": 6},
    ],
)
def test_lookahead_keeps_the_limits_and_never_adds_errors(limits):
    saved = 0
    for seed in range(4):
        X, y = raw(seed, 80)
        model = make(lookahead=2 + seed // 3, **limits)
        gain = errors(make(**limits), X, y) - errors(model, X, y)
        assert gain >= 0
        saved += gain
        assert model.get_depth() <= limits.get("max_depth", 80)
        assert model.get_n_leaves() <= limits.get("max_leaf_nodes", 80)
        assert model.tree_.rows.min() >= limits.get("min_samples_leaf", 1)
    assert saved


@pytest.mark.parametrize("lookahead", [1, 2, 3])
def test_a_least_weight(lookahead):
    X, y = numbers(lookahead, 80)
    weights = np.random.default_rng(0).exponential(size=80)
    model = make(lookahead=lookahead, min_weight_fraction_leaf=0.08)
    errors(model, X, y, weights)
    assert 0.08 <= model.tree_.weights.min() / weights.sum() < 0.16


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("criterion", "twoing"),
        ("criterion", lambda p: p * p),
        ("criterion", lambda p: p[0]),
        ("lookahead", 4),
        ("lookahead", 2.0),
        ("target_error", 2),
        ("min_weight_fraction_leaf", 0.6),
        ("max_leaf_nodes", 0),
        ("time_limit", 0),
    ],
)
def test_a_wrong_parameter_is_named_and_loses_nothing(name, value):
    model = make().fit(*numbers(0))
    tree = model.tree_
    with pytest.raises(ValueError, match=name):
        model.set_params(**{name: value}).fit(*numbers(0))
    assert model.tree_ is tree
