"""The further rounds and the moves that follow a proof over chosen cuts at depths 4 and 5."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor, search
from gpuodt.data import effort, prepare
from gpuodt.methods import refinement
from gpuodt.search.budget import Budget


@pytest.fixture(autouse=True)
def _few_tests(monkeypatch):
    monkeypatch.setattr(effort, "BUDGET", 2e3)


def table(seed=0, n_rows=400):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3)).round(2)
    return X, X[:, 0] * X[:, 1] + np.sin(3 * X[:, 2]) + rng.normal(size=n_rows) / 3


def first_round(monkeypatch, model, *data):
    with monkeypatch.context() as patch:
        patch.setattr(prepare, "affords_moves", lambda *_: False)
        return type(model)(**model.get_params()).fit(*data).result_


def moved_errors(model, X, y, node, column, threshold, min_leaf):
    """With one node's test replaced. None if a leaf is then too small."""
    tree, leaves = model.to_sklearn().tree_, np.zeros(len(X), int)
    columns, thresholds = tree.feature.copy(), tree.threshold.copy()
    columns[node], thresholds[node] = column, threshold
    for _ in range(tree.max_depth):
        is_left = X[np.arange(len(X)), columns[leaves]] <= thresholds[leaves]
        below = np.where(is_left, tree.children_left[leaves], tree.children_right[leaves])
        leaves = np.where(below < 0, leaves, below)
    counts = np.bincount(2 * leaves + y, minlength=128).reshape(-1, 2)
    sizes = counts.sum(axis=1)
    return None if ((sizes > 0) & (sizes < min_leaf)).any() else counts.min(axis=1).sum()


@pytest.mark.parametrize(("depth", "min_leaf"), [(4, 1), (4, 9), (5, 1)])
def test_no_single_cut_can_move_to_a_better_place(depth, min_leaf, monkeypatch):
    X, values = table(depth, 300)
    X, y = X.round(1), (values > 0) * 1
    model = OptimalTreeClassifier(depth, min_samples_leaf=min_leaf).fit(X, y)
    result = model.result_
    assert result.objective == (model.predict(X) != y).sum() == result.lower_bound
    assert result.objective < first_round(monkeypatch, model, X, y).objective
    assert result.optimal
    assert result.history[-1][1:] == (result.objective, result.lower_bound)
    assert np.bincount(model.apply(X))[np.unique(model.apply(X))].min() >= min_leaf
    assert "further set" in result.scope
    assert result.scope.endswith("moved among all thresholds")
    exported = model.to_sklearn()
    monkeypatch.setattr(model, "to_sklearn", lambda: exported)
    for node in np.flatnonzero(exported.tree_.feature >= 0):
        for column, values in enumerate(X.T):
            tried = (
                moved_errors(model, X, y, node, column, t + 0.05, min_leaf) for t in set(values)
            )
            assert min(each for each in tried if each is not None) >= result.objective


def test_the_tree_is_no_worse_than_any_round_and_the_scope_counts_their_tests(monkeypatch):
    searches, solve = [], search.solve

    def note(data, *others):
        searches.append((data.n_tests, solve(data, *others)))
        return searches[-1][1]

    monkeypatch.setattr(search, "solve", note)
    X, y = table()
    model = OptimalTreeRegressor(4, split_penalty=1.5, max_leaf_nodes=10).fit(X, y)
    result, errors = model.result_, np.square(model.predict(X) - y).sum()
    assert result.objective == pytest.approx(errors + 1.5 * (model.get_n_leaves() - 1))
    assert result.objective == min(found.result.objective for _, found in searches)
    assert result.lower_bound <= result.objective < searches[0][1].result.objective
    assert model.get_n_leaves() <= 10
    assert f"over {searches[0][0]} distinct tests" in result.scope
    assert f"{max(n for n, _ in searches[1:])} around the best tree's" in result.scope


@pytest.mark.parametrize("objective", ["error", "log_loss"])
def test_a_mixed_table_gives_one_tree_in_any_order_of_rows_and_on_any_back_end(objective):
    X, values = table(1, 200)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(np.where(rng.random(X.shape) < 0.05, np.nan, X), columns=list("abc"))
    frame["kind"] = rng.choice(["p", "q", "r"], len(X))
    y, order = values + (frame["kind"] == "q") > 0, rng.permutation(len(X))
    one = OptimalTreeClassifier(4, objective=objective, backend="cpu").fit(frame, y)
    other = OptimalTreeClassifier(4, objective=objective, backend="numpy")
    assert other.fit(frame.iloc[order], y.iloc[order]).export_text() == one.export_text()
    assert "further set" in one.result_.scope


def test_whole_weights_give_the_tree_of_repeated_rows():
    X, values = table(2, 200)
    y, weights = values > 0, np.random.default_rng(0).integers(1, 4, len(X))
    weighted = OptimalTreeClassifier(4).fit(X, y, weights)
    repeated = OptimalTreeClassifier(4).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert weighted.result_.objective == repeated.result_.objective
    assert (weighted.apply(X) == repeated.apply(X)).all()


def test_later_queries_have_the_fitted_trees_tests_and_the_table_is_let_go():
    X, values = table()
    model, held = OptimalTreeClassifier(4).fit(X, values > 0), weakref.ref(X)
    del X
    gc.collect()
    assert held() is None
    assert next(iter(model.best_trees(k=1))).result_.objective <= model.result_.objective
    assert model.size_frontier()[-1].result_.objective <= model.result_.objective


@pytest.mark.parametrize("stop", ["time", "Ctrl-C"])
def test_a_stop_in_a_later_round_keeps_the_first_proof(stop, monkeypatch):
    X, values = table()
    model = OptimalTreeClassifier(4)
    first = first_round(monkeypatch, model, X, values > 0)

    def interrupt(*_):
        raise KeyboardInterrupt

    if stop == "time":
        monkeypatch.setattr(Budget, "left", lambda _: 0.0)
        model.fit(X, values > 0)
        assert model.result_.scope.endswith("as far as time allowed")
    else:
        monkeypatch.setattr(refinement._Rounds, "_choose", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, values > 0)
    assert model.result_.status == ("optimal" if stop == "time" else "interrupted")
    assert "further set" not in model.result_.scope
    assert model.result_.objective == (model.predict(X) != (values > 0)).sum() <= first.objective


def test_a_number_of_cuts_is_kept_to():
    X, values = table()
    scope = OptimalTreeClassifier(4, max_thresholds=5).fit(X, values > 0).result_.scope
    assert scope.endswith("(at most 5 cuts a column)")
