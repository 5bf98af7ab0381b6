"""The Brier score, the log loss and shrinkage, through the estimators."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss

import gpuodt
from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor
from gpuodt.objectives.impurity import IMPURITIES
from tests.support import naive, tasks
from tests.support.objectives import impurity

pytestmark = pytest.mark.filterwarnings("error")

_rng = np.random.default_rng(0)
X = _rng.random((200, 5)) < 0.5
RARE = (_rng.random(200) < 0.02 + 0.3 * X[:, 0] * X[:, 1] + 0.1 * X[:, 2]).astype(int)


def fitted(y=RARE, weights=None, **parameters):
    return OptimalTreeClassifier(2, backend="numpy", **parameters).fit(X, y, weights)


@pytest.mark.parametrize("class_weight", [None, {"b": 2.5}])
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("objective", IMPURITIES)
def test_the_objective_is_that_of_predict_proba_and_is_optimal(objective, whole, class_weight):
    case = tasks.case("weights", 3, whole=whole)
    labels = np.unique_inverse(case.y)[1]
    weights = case.weights * (np.where(labels == 1, 2.5, 1) if class_weight else 1)
    case = case._replace(cost=impurity(objective, labels, weights))
    for min_leaf in (1, 3):
        model = case.fit(objective=objective, class_weight=class_weight, min_samples_leaf=min_leaf)
        shares = model.predict_proba(case.X)
        score = weights @ np.square(shares - np.eye(3)[labels]).sum(axis=1)
        if objective == "log_loss":
            score = log_loss(labels, shares, sample_weight=weights, normalize=False)
        assert model.result_.optimal
        assert model.result_.objective == pytest.approx(score, rel=1e-9)
        assert score == pytest.approx(tasks.optimum(case, 2, min_leaf), rel=1e-9)


@pytest.mark.parametrize("objective", IMPURITIES)
def test_a_rare_class_is_ranked_though_no_leaf_predicts_it(objective):
    assert fitted(min_samples_leaf=20).get_n_leaves() == 1
    model = fitted(objective=objective, min_samples_leaf=20)
    assert (model.get_n_leaves(), model.predict(X).any()) == (4, False)
    assert "P(1)" in model.export_text()


@pytest.mark.parametrize("objective", IMPURITIES)
def test_a_whole_weight_is_so_many_copies(objective):
    copies = np.arange(200) % 4
    weighted = fitted(weights=copies, objective=objective)
    repeated = OptimalTreeClassifier(2, objective=objective, backend="numpy")
    repeated.fit(X.repeat(copies, axis=0), RARE.repeat(copies))
    assert_array_equal(weighted.apply(X), repeated.apply(X))
    assert weighted.result_.objective == pytest.approx(repeated.result_.objective)


@pytest.mark.parametrize("objective", IMPURITIES)
def test_a_percentage_is_of_the_cost_of_one_leaf(objective):
    cost = impurity(objective, RARE, np.ones(200))
    best = naive.least_cost(X, cost, 2, 1, 0.02 * cost(np.arange(200)), None)
    assert fitted(objective=objective, split_penalty="2%").result_.objective == pytest.approx(best)


@pytest.mark.parametrize("objective", IMPURITIES)
@pytest.mark.parametrize("y", [np.zeros(200), X[:, 0] ^ X[:, 1]])
def test_pure_leaves_cost_nothing_and_are_not_split(objective, y):
    model = OptimalTreeClassifier(None, objective=objective, backend="numpy").fit(X, y)
    assert (model.result_.objective, model.result_.optimal) == (0, True)
    assert model.get_n_leaves() == (4 if y.any() else 1)


@pytest.mark.parametrize("shrinkage", [0, 50])
def test_costs_decide_only_what_the_leaves_predict(shrinkage):
    plain = fitted(objective="brier", shrinkage=shrinkage)
    model = fitted(objective="brier", shrinkage=shrinkage, cost_matrix=[[0, 1], [5, 0]])
    assert_array_equal(model.predict_proba(X), plain.predict_proba(X))
    assert_array_equal(model.predict(X), plain.predict_proba(X)[:, 1] > 1 / 6)
    assert model.predict(X).any()


def shrunk(model, y, strength):
    """Row by row, down each path."""
    paths = model.decision_path(X).toarray().astype(bool)
    values = []
    for path in paths:
        nodes = sorted((paths[:, node] for node in np.flatnonzero(path)), key=np.sum)[::-1]
        steps = np.diff([y[rows].mean() for rows in nodes])
        values.append(y.mean() + steps @ [1 / (1 + strength / rows.sum()) for rows in nodes[:-1]])
    return values


@pytest.mark.parametrize("objective", ["error", "log_loss", "squared_error"])
def test_shrinkage_moves_the_values_and_no_split(objective, tmp_path):
    kind = OptimalTreeRegressor if objective == "squared_error" else OptimalTreeClassifier
    y = RARE | X[:, 3]
    plain = kind(3, objective=objective, backend="numpy").fit(X, y)
    model = kind(3, objective=objective, backend="numpy", shrinkage=30).fit(X, y)
    assert_array_equal(model.apply(X), plain.apply(X))
    assert model.result_.objective == plain.result_.objective
    model.save(tmp_path / "model.json")
    copies = gpuodt.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))
    for each in (model, *copies, model.size_frontier()[-1]):
        values = each.predict(X) if kind is OptimalTreeRegressor else each.predict_proba(X)[:, 1]
        assert_allclose(values, shrunk(each, y, 30))
        assert each.shrinkage == 30


def test_shrinkage_counts_rows_under_balanced_accuracy():
    balanced = fitted(objective="balanced_accuracy", shrinkage=30)
    weighted = fitted(class_weight="balanced", shrinkage=30)
    assert_allclose(balanced.predict_proba(X), weighted.predict_proba(X))


def test_shrinkage_keeps_the_labels_that_the_search_chose():
    assert_array_equal(
        fitted(objective="f1", shrinkage=1e4).predict(X), fitted(objective="f1").predict(X)
    )
    assert fitted(objective="f1").predict(X).any()


@pytest.mark.parametrize("wrong", [-1, np.inf, np.nan, "auto", None, True])
def test_a_wrong_shrinkage_is_refused(wrong):
    with pytest.raises(ValueError, match="'shrinkage' parameter must be a finite number"):
        fitted(shrinkage=wrong)
