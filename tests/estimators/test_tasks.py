"""Weights, costs, regression, clustering, policies and survival, through the estimators."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score
from sklearn.tree import DecisionTreeRegressor

from gpuodt import (
    OptimalPolicyTree,
    OptimalSurvivalTree,
    OptimalTreeClassifier,
    OptimalTreeClassifierCV,
    OptimalTreeClustering,
    OptimalTreeRegressor,
    search,
)
from gpuodt.objectives import RowFunction
from gpuodt.search.result import Solution
from tests.support.tasks import KINDS, case, optimum

LIMITS = [(2, 1, 0, None), (3, 3, 0, None), (2, 2, 0.05, None), (3, 1, 0, 4)]
COLUMN = [[0], [1], [2], [3]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(4))
def test_the_naive_optimum_on_a_raw_table(kind, seed):
    each, (depth, least, penalty, most) = case(kind, seed), LIMITS[seed]
    model = each.fit(
        max_depth=depth, min_samples_leaf=least, split_penalty=penalty, max_leaf_nodes=most
    )
    best = pytest.approx(optimum(each, *LIMITS[seed]), abs=1e-9)
    leaves, penalties = model.apply(each.X), penalty * (model.get_n_leaves() - 1)
    rows = [(leaves == leaf) & (each.weights > 0) for leaf in set(leaves)]
    assert model.result_.optimal
    assert model.result_.objective == best
    assert sum(map(each.cost, rows)) + penalties == best
    assert [model.tree_.rows[leaf] for leaf in set(leaves)] == [at.sum() for at in rows]
    assert each.loss is None or each.loss(model.predict(each.X)) + penalties == best


@pytest.mark.parametrize("kind", KINDS)
def test_whole_weights_are_repeated_rows_at_any_scale(kind):
    each = case(kind, 5, whole=True)
    rows = np.repeat(np.arange(len(each.X)), each.weights.astype(int))
    y = None if each.y is None else each.y.take(rows, axis=0)
    repeated = clone(each.model).fit(each.X.iloc[rows], y)
    for scale in (1, 0.1, 1e7):
        model = each._replace(weights=each.weights * scale).fit()
        assert model.tree_.conditions == repeated.tree_.conditions
        predicted = [one.predict(each.X).ravel().tolist() for one in (model, repeated)]
        assert predicted[0] == pytest.approx(predicted[1])
        objective = repeated.result_.objective * (1 if kind == "balanced" else scale)
        assert model.result_.objective == pytest.approx(objective)


@pytest.mark.parametrize("kind", ["costs", "outputs", "clusters", "policy", "survival"])
def test_the_frontier_has_the_optimum_of_each_size(kind):
    each = case(kind, 6)
    frontier = each.fit().size_frontier()
    expected = [optimum(each, 2, max_leaves=leaves) for leaves in frontier.n_leaves]
    assert frontier.objective == pytest.approx(expected)
    again = pickle.loads(pickle.dumps(each.model)).size_frontier(each.X, each.y, each.weights)
    assert again[-1].export_text() == frontier[-1].export_text()


def test_the_frontier_does_not_answer_for_an_objective_that_has_changed():
    with pytest.raises(ValueError, match="class_weight has changed"):
        case("weights", 0).fit().set_params(class_weight="balanced").size_frontier()


def test_ctrl_c_keeps_the_tree(monkeypatch):
    def stop(*job, solve=search.solve):
        nodes, result = solve(*job)
        raise search.Interrupted(Solution(nodes, replace(result, status="interrupted")))

    each = case("clusters", 0)
    monkeypatch.setattr(search, "solve", stop)
    with pytest.raises(KeyboardInterrupt):
        each.fit()
    assert (each.model.labels_ == each.model.predict(each.X)).all()


def test_balanced_accuracy_and_balanced_weights():
    model, X, y, *_ = case("balanced", 1)
    score = balanced_accuracy_score(y, model.fit(X, y).predict(X))
    assert model.result_.objective == pytest.approx(1 - score)
    model.set_params(objective="error", class_weight="balanced").fit(X, y)
    assert model.result_.objective == pytest.approx(len(y) * (1 - score))


def test_costs_by_label_choose_a_minority_class():
    costs = {"sick": {"well": 9}, "well": {"sick": 1}}
    for given in (costs, pd.DataFrame(costs).T.fillna(0), [[0, 9], [1, 0]]):
        model = OptimalTreeClassifier(0, cost_matrix=given, backend="numpy")
        model.fit(COLUMN, ["well", "well", "well", "sick"])
        assert (model.predict([[0]])[0], model.score([[0]], ["sick"])) == ("sick", 1)
        assert model.predict_proba([[0]]).tolist() == [[0.25, 0.75]]


def test_a_class_of_no_weight_is_no_class():
    model = OptimalTreeClassifier(0, cost_matrix=[[0, 1, 1], [1, 0, 1], [1, 5, 0]], backend="numpy")
    model.fit(COLUMN, list("abbc"), sample_weight=[0, 1, 1, 1])
    assert (model.classes_.tolist(), model.predict([[0]])[0]) == (["b", "c"], "c")


def test_a_large_offset_costs_no_digits():
    model, X, y, *_ = case("squared", 2)
    y = (y + 1e9) - 1e9
    near, far = clone(model).fit(X, y), model.fit(X, y + 1e9)
    assert far.tree_.conditions == near.tree_.conditions
    assert far.result_.objective == pytest.approx(near.result_.objective, rel=1e-12)
    assert (far.predict(X) == near.predict(X) + 1e9).all()
    assert len({line.split("predict")[-1][:15] for line in far.export_text().splitlines()}) == 7


def test_targets_whose_squares_underflow():
    model, X, y, *_ = case("squared", 2)
    expected = model.fit(X, y).predict(X)
    assert model.fit(X, y * 1e-200).predict(X) * 1e200 == pytest.approx(expected)


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error"])
def test_a_stump_is_scikit_learns(objective):
    X, y = np.random.default_rng(0).normal(size=(2, 30, 2)).astype(np.float32)
    model = OptimalTreeRegressor(1, objective=objective, max_thresholds=None, backend="numpy")
    cart = DecisionTreeRegressor(criterion=objective, max_depth=1).fit(X, y[:, 0])
    assert model.fit(X, y[:, 0]).predict(X) == pytest.approx(cart.predict(X))
    assert sorted(model.to_sklearn().tree_.impurity) == pytest.approx(sorted(cart.tree_.impurity))


def test_clusters_have_centres_and_label_rows_of_no_weight():
    each = case("clusters", 3)
    model = each.fit(max_leaf_nodes=3)
    assert (model.labels_ == model.predict(each.X)).all()
    assert np.isnan(model.cluster_centers_).tolist() == [[False, True, False]] * 3
    for number, centre in enumerate(model.cluster_centers_):
        rows = model.labels_ == number
        assert centre[2] == pytest.approx(np.average(each.X.member[rows], 0, each.weights[rows]))
    assert -model.score(each.X, None, each.weights) == pytest.approx(model.result_.objective)


def test_a_policy_is_scored_by_the_names_of_its_actions():
    model, X, rewards, *_ = case("policy", 0)
    model.fit(X, rewards)
    assert model.score(X, rewards.iloc[:, ::-1]) == pytest.approx(-model.result_.objective / len(X))
    expected = rewards.groupby(model.apply(X)).transform("mean")
    assert model.predict_rewards(X) == pytest.approx(expected.to_numpy())
    with pytest.raises(ValueError, match="actions are"):
        model.score(X, rewards.add_prefix("x"))


def test_survival_curves():
    y = [(True, 1), (False, 2), (True, 2), (True, 4)]
    model = OptimalSurvivalTree(1, backend="numpy").fit([[0], [0], [1], [1]], y)
    baseline = np.cumsum([1 / 4, 1 / 3, 1])
    hazards = np.outer([1 / baseline[:2].sum(), 2 / baseline[1:].sum()], baseline)
    assert model.unique_times_.tolist() == [1, 2, 4]
    assert model.predict_cumulative_hazard_function([[0], [1]], True) == pytest.approx(hazards)
    (curve,) = model.predict_survival_function([[1]])
    assert curve([0.5, 1, 3, 9]) == pytest.approx([1, *np.exp(-hazards[1])])


def test_concordance_counts_every_comparable_pair():
    each = case("survival", 1)
    risks, (seen, days) = each.fit().predict(each.X), (each.y["seen"], each.y["days"])
    later = (days > days[:, None]) | ((days == days[:, None]) & ~seen)
    pairs = np.outer(each.weights, each.weights) * seen[:, None] * later
    credit = (np.sign(risks[:, None] - risks) + 1) / 2
    score = each.model.score(each.X, each.y, each.weights)
    assert score == pytest.approx((pairs * credit).sum() / pairs.sum())


def test_a_function_of_rows_sees_the_tables_positions_and_may_answer_anything():
    y = np.array(["x", "a", "a", "b", "a"])
    own = RowFunction(
        lambda rows: 0.0 if len(set(y[rows])) == 1 else len(rows),
        lambda rows: y[rows[0]] if len(set(y[rows])) == 1 else "unsure",
    )
    X = [[0], [0], [0], [1], [1]]
    model = OptimalTreeClassifier(1, objective=own).fit(X, y, sample_weight=[0, 1, 1, 1, 1])
    assert (model.predict([[0], [1]]).tolist(), model.result_.objective) == (["a", "unsure"], 2)


def test_cross_validation_scores_the_held_out_cost():
    each = case("costs", 0, n=60)
    halves = [(np.arange(30), np.arange(30, 60))]
    tuned = OptimalTreeClassifierCV(
        1, cv=halves, cost_matrix=each.model.cost_matrix, max_thresholds=None, backend="numpy"
    ).fit(each.X, each.y, sample_weight=each.weights)
    model = each.model.set_params(**tuned.best_params_)
    predicted = model.fit(each.X[:30], each.y[:30], each.weights[:30]).predict(each.X[30:])
    costs = model.cost_matrix[tuple(np.searchsorted(list("abc"), [each.y[30:], predicted]))]
    assert tuned.best_score_ == pytest.approx(-np.average(costs, weights=each.weights[30:]))
    assert tuned.export_text() == each.fit().export_text()


def test_cross_validation_gives_a_function_the_tables_positions():
    X, y = np.arange(20)[:, None] % 2, np.arange(20) % 2

    def errors(rows):
        return float(len(rows) - np.bincount(y[rows]).max())

    folds = [(np.array([0, 2, 4, 1, 3, 5]), np.arange(6, 20))]
    assert OptimalTreeClassifierCV(1, cv=folds, objective=errors).fit(X, y).best_score_ == 1


Y = [0, 1, 0, 1]


@pytest.mark.parametrize(
    ("model", "y", "weights", "cause"),
    [
        (OptimalTreeClassifier(), Y, [1, -2, 1, 1], "negative value -2 in row 1"),
        (OptimalTreeRegressor(), Y, [1, 1, None, 1], "sample_weight holds a missing value.*row 2"),
        (OptimalTreeClustering(), None, [1, 1, 1], r"sample_weight has shape \(3,\)"),
        (OptimalTreeClassifier(), Y, [0] * 4, "Every sample_weight is zero"),
        (OptimalTreeClassifier(class_weight={2: 1}), Y, None, "names 2, which is not a class"),
        (OptimalTreeClassifier(class_weight={1: np.nan}), Y, None, "gives nan for class 1"),
        (OptimalTreeClassifier(class_weight={0: 0, 1: 0}), Y, None, "zero for every class"),
        (OptimalTreeClassifier(class_weight="equal"), Y, None, "'class_weight' parameter"),
        (OptimalTreeClassifier(cost_matrix=[[0, 1]]), Y, None, "shape .* but y has 2 classes"),
        (OptimalTreeClassifier(cost_matrix=[[0, -1], [1, 0]]), Y, None, "negative.*column 1"),
        (OptimalTreeClassifier(cost_matrix={0: {1: 1}}), Y, None, "no row .* class 1"),
        (OptimalTreeClassifier(objective="gini"), Y, None, "'objective' parameter"),
        (OptimalTreeRegressor(), [0, 1, np.inf, 1], None, "y holds infinity in row 2"),
        (OptimalTreeRegressor(), list("abcd"), None, "y must hold only numbers"),
        (OptimalTreeRegressor(objective="absolute_error"), np.eye(4), None, "one output"),
        (OptimalTreeRegressor(objective=RowFunction(len, str)), Y, None, "predict gave"),
        (OptimalPolicyTree(), Y, None, "at least two actions"),
        (OptimalPolicyTree(), np.eye(3), None, "inconsistent numbers of samples"),
        (OptimalPolicyTree(), [[0, np.nan]] * 4, None, "rewards holds a missing.*column 1"),
        (OptimalSurvivalTree(), Y, None, "structured array"),
        (OptimalSurvivalTree(), [(5, 1)] * 4, None, "event is 5 in row 0"),
        (OptimalSurvivalTree(), [(1, -5)] * 4, None, "time holds the negative"),
        (OptimalSurvivalTree(), [(0, 5)] * 4, None, "censored"),
    ],
)
def test_bad_input_is_named(model, y, weights, cause):
    with pytest.raises(ValueError, match=cause):
        model.set_params(backend="numpy").fit(COLUMN, y, sample_weight=weights)
    assert not hasattr(model, "tree_")


@pytest.mark.parametrize(("X", "cause"), [([["a"]], "no numeric"), ([[np.inf]], "infinity")])
def test_clustering_needs_distances(X, cause):
    with pytest.raises(ValueError, match=cause):
        OptimalTreeClustering().fit(X)
