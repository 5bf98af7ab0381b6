"""The cuts that "auto" offers let the search match scikit-learn's CART."""

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.tree import DecisionTreeClassifier

from gpuodt import OptimalTreeClassifier
from gpuodt.data import histograms
from gpuodt.data.cart import Cart, TooManySplits
from gpuodt.data.encoding import learn
from gpuodt.data.features import Feature
from gpuodt.data.gini import Node
from gpuodt.data.guide import Guide
from gpuodt.data.histograms import Histograms
from gpuodt.data.series import from_array
from gpuodt.data.tallies import Tallies, Weighing
from tests.support import naive


def guide_of(y, weights=None):
    if y.dtype == np.uint8:
        return Guide(y, None, weights)
    return Guide(None, y.reshape(len(y), -1), weights)


def bins_of(features, y, weights=None, min_leaf=1):
    tallies = Tallies(guide_of(y, weights), Weighing.of(weights), len(y), min_leaf)
    return Histograms(features, tallies)


def features_of(columns):
    return [Feature.of(j, *learn(from_array(c, "x"), "x")) for j, c in enumerate(columns)]


def awkward_table(seed, n_rows, n_classes):
    """Skewed, tied and missing values, all exact in float32, which scikit-learn rounds to."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [
            rng.integers(-4000, 4000, n_rows) / 8,
            np.floor(rng.lognormal(3, 2, n_rows)).clip(max=1e7),
            rng.integers(0, 5, n_rows),
            rng.integers(0, 2, n_rows),
            rng.integers(0, 3000, n_rows) + 1e6,
        ]
    )
    signal = (X[:, 0] > 90) * 1 + (X[:, 1] > 30) + X[:, 3] * (X[:, 4] > 1e6 + 700)
    y = np.where(rng.random(n_rows) < [0.2, 0.6, 1][seed % 3], rng.integers(0, 99, n_rows), signal)
    X[rng.random(X.shape) < [0.1, 0, 0.2, 0, 0] * np.array(seed % 2)] = np.nan
    return X, (y.astype(int) % n_classes).astype(np.uint8)


def gini_gain(y, yes):
    def purity(labels):
        return (np.bincount(labels) ** 2).sum() / len(labels)

    return purity(y[yes]) + purity(y[~yes]) - purity(y)


@pytest.mark.parametrize("seed", range(18))
@pytest.mark.parametrize("look_up_from", [1, 10**9])
def test_scan_finds_the_gain_of_scikit_learns_split(seed, look_up_from, monkeypatch):
    monkeypatch.setattr(histograms, "_LOOK_UP_FROM", look_up_from)
    monkeypatch.setattr(histograms, "_CHUNK", 1000)
    n_classes, min_leaf = 2 + seed % 4, [1, 1, 7, 400, 1][seed % 5]
    X, y = awkward_table(seed, 6000, n_classes)
    features = features_of(X.T)
    bins = bins_of(features, y)
    assert bins.is_wide.any()
    for rows in (np.arange(len(y)), np.flatnonzero(X[:, 4] < 1e6 + 600)):
        scan = Node(bins, rows, bins.count(rows), min_leaf).scan(subsets=False)
        stump = DecisionTreeClassifier(max_depth=1, min_samples_leaf=min_leaf).fit(X[rows], y[rows])
        assert scan.gain == pytest.approx(gini_gain(y[rows], stump.apply(X[rows]) == 1))
        assert scan.best
        for test in scan.best:
            yes = features[test.column].answers(test, rows)
            assert min(yes.sum(), (~yes).sum()) >= min_leaf
            assert gini_gain(y[rows], yes) == pytest.approx(scan.gain)


@pytest.mark.parametrize(
    "values",
    [
        np.array([-np.inf, -1e308, -1e-300, -0.0, 0.0, 5e-324, 1, 1e308, np.inf, np.nan]),
        np.array([-1.0, -0.0, 0.0, 1.0, 2.0], np.float32),
        2**62 + np.arange(2000),
        np.append(np.arange(2000).astype("datetime64[s]"), np.datetime64("NaT", "s")),
        np.array([False, True]),
    ],
    ids=["extremes", "zeros", "large integers", "times", "booleans"],
)
def test_each_row_is_in_the_bin_that_its_edges_say(values, monkeypatch):
    monkeypatch.setattr(histograms, "_LOOK_UP_FROM", 1)
    (feature,) = features_of([values])
    bins = bins_of([feature], np.zeros(len(values), np.uint8))
    below = bins.count(np.arange(len(values)))[:-1, 0].cumsum()
    assert below.tolist() == [(feature.values <= v).sum() for v in feature.distinct[bins.edge[:-1]]]
    assert below[-1] == (values == values).sum()


def errors_over(tests, features, y, depth, min_leaf, max_leaves):
    answers = np.array([features[t.column].answers(t, slice(None)) for t in tests]).T
    return naive.optimum(answers, y, depth, min_leaf, max_leaves=max_leaves)


def cart_errors(X, y, seed, **limits):
    return (DecisionTreeClassifier(random_state=seed, **limits).fit(X, y).predict(X) != y).sum()


@pytest.mark.parametrize("seed", range(30))
def test_carts_tests_alone_match_it_however_it_breaks_ties(seed):
    n_classes, min_leaf, max_leaves = (
        2 + seed % 3,
        1 + seed % 4 // 2,
        [None, 3, 5, None, 6][seed % 5],
    )
    X, y = awkward_table(seed, [14, 24, 40, 700][seed % 4], n_classes)
    features = features_of(X.T)
    tests = Cart(bins_of(features, y), min_leaf, bool).to_depth(3, False, 100)
    limits = {"max_depth": 3, "min_samples_leaf": min_leaf, "max_leaf_nodes": max_leaves}
    fewest = min(cart_errors(X, y, state, **limits) for state in range(12))
    assert errors_over(tests, features, y, 3, min_leaf, max_leaves) <= fewest


@pytest.mark.parametrize("seed", range(4))
def test_best_first_growth_matches_cart_with_a_budget_of_leaves(seed):
    X, y = awkward_table(seed, 2000, 3)
    features = features_of(X.T)
    tests = Cart(bins_of(features, y), 1, bool).best_first(99, False, 5)
    assert len(tests) <= 5
    assert errors_over(tests, features, y, 5, 1, 6) <= cart_errors(X, y, 0, max_leaf_nodes=6)


def test_a_tree_that_outgrows_its_room_is_abandoned():
    X, y = awkward_table(2, 2000, 2)
    with pytest.raises(TooManySplits):
        Cart(bins_of(features_of(X.T), y), 1, bool).to_depth(50, False, 20)


def test_two_classes_get_the_best_of_all_subsets():
    rng = np.random.default_rng(0)
    level = rng.integers(0, 9, 500)
    y = (rng.random(500) < rng.random(9)[level]).astype(np.uint8)
    (feature,) = features_of([level.astype(str)])
    bins, rows = bins_of([feature], y), np.arange(500)
    scan = Node(bins, rows, bins.count(rows), 1).scan(subsets=True)
    best = max(gini_gain(y, (members >> level) % 2 == 1) for members in range(1, 256))
    assert gini_gain(y, feature.answers(scan.best[0], rows)) == pytest.approx(best)


def test_weights_of_very_different_sizes_end_the_scan():
    X, y = make_blobs(centers=3, random_state=0, cluster_std=20)
    weights = {0: 1000, 1: 1e-4, 2: 1e-4}
    model = OptimalTreeClassifier(4, class_weight=weights, backend="numpy").fit(X[:50], y[:50])
    assert (model.predict(X[:50])[y[:50] == 0] == 0).all()
