"""Every kind of tree in every export, and in the model file."""

import json
import math
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure

from gpuodt import OptimalTreeClassifier, load
from gpuodt.objectives import RowFunction
from gpuodt.search.result import Step
from tests import FIXTURES
from tests.support.files import damaged
from tests.support.tasks import case

KINDS = ["costs", "squared", "outputs", "absolute", "own", "clusters", "policy", "survival"]


@pytest.fixture(scope="module", params=KINDS)
def fitted(request):
    each = case(request.param, 0)
    return each.fit(), each.X


def test_code_predicts_as_the_model_does(fitted):
    model, X = fitted
    expected, names = model.predict(X), {}
    exec(model.to_python(), names)
    assert [names["predict"](row) for row in X.to_dict("records")] == expected.tolist()
    with closing(sqlite3.connect(":memory:")) as db:
        X.to_sql("t", db)
        rows = np.array(db.execute(f"SELECT {model.to_sql()} FROM t").fetchall())
    if expected.dtype.kind == "f":
        assert rows.ravel() == pytest.approx(expected.ravel(), rel=1e-14)
    else:
        assert rows.ravel().tolist() == expected.tolist()


def test_every_view_has_every_leaf(fitted):
    model, _ = fitted
    drawn = " ".join(text.get_text() for text in model.plot(Figure().add_subplot()).texts)
    views = [model.export_text(), model.to_dot().replace("\\n", " "), model._repr_html_(), drawn]
    outcome = model.tree_.outcome
    for leaf in np.flatnonzero(model.tree_.children[:, 0] < 0):
        parts = [outcome.title(leaf), *outcome.summary(leaf).split("; ")]
        assert all(part in view for part in parts for view in views)


@pytest.mark.parametrize("kind", KINDS)
def test_scikit_learns_tree_predicts_the_same(kind):
    each = case(kind, 1)
    X = each.X.drop(columns="job").astype(float)
    model = each._replace(X=X).fit()
    assert model.to_sklearn().predict(X).tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("kind", KINDS[1:])
def test_importances_are_the_decrease_in_the_objective(kind):
    each = case(kind, 2)
    model, gains = each.fit(), np.zeros(3)
    rows = model.decision_path(each.X).toarray().T.astype(bool) & (each.weights > 0)
    for node, condition in enumerate(model.tree_.conditions):
        if condition:
            below = sum(map(each.cost, rows[model.tree_.children[node]]))
            gains[condition.column] += each.cost(rows[node]) - below
    assert model.feature_importances_ == pytest.approx(gains / gains.sum())


def test_everything_comes_back(fitted, tmp_path):
    model, X = fitted
    model.save(tmp_path / "m.json")
    copy = load(tmp_path / "m.json")
    assert (type(copy), copy.result_) == (type(model), model.result_)
    assert copy.export_text() == model.export_text()
    assert copy.predict(X).dtype == model.predict(X).dtype
    for name in {name for name in vars(model) if name[-1] == "_"} - {"tree_", "result_", "labels_"}:
        np.testing.assert_array_equal(getattr(copy, name), getattr(model, name))


def test_weights_by_class_come_back_and_code_is_only_described(tmp_path):
    X, y, path = [[0], [1], [1]], [3, 3, 4], tmp_path / "m.json"
    OptimalTreeClassifier(class_weight={np.int64(4): 2.5}, backend="numpy").fit(X, y).save(path)
    assert load(path).class_weight == {4: 2.5}
    own = RowFunction(lambda rows: len(rows) ** 2, lambda rows: "unsure" if len(rows) > 1 else 3)
    model = OptimalTreeClassifier(objective=own).fit(X, y)
    unbounded = {"lower_bound": -math.inf, "history": (Step(1, math.inf, -math.inf),)}
    model.result_ = replace(model.result_, **unbounded)
    model.save(path)
    copy = load(path)
    assert (copy.predict(X).tolist(), copy.result_) == ([3, "unsure", "unsure"], model.result_)
    with pytest.raises(ValueError, match=r"RowFunction.*set_params\(objective="):
        copy.fit(X, y)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("classes", ["b", "a"]),
        ("values", [[1.5, 10.0], [6.0, 30.0]]),
        ("clusters", [0, 1]),
        ("actions", ["wait", "call"]),
        ("risks", [2.0, 1 / 2]),
    ],
)
def test_version_2_stays_readable_and_is_what_is_written(kind, expected, tmp_path):
    path = FIXTURES / f"model-v2-{kind}.json"
    predicted = load(path).predict([[0], [9]])
    assert predicted.ravel().tolist() == pytest.approx(np.ravel(expected).tolist())
    load(path).save(tmp_path / "again.json")
    old, new = (json.loads(each.read_text()) for each in (path, tmp_path / "again.json"))
    assert old.pop("parameters").items() <= new.pop("parameters").items()
    assert old == new


@pytest.mark.parametrize(
    ("kind", "place", "value", "cause"),
    [
        ("classes", "tree nodes 1 predict", 2, "'predict' of node 1"),
        ("classes", "tree nodes 1 rows", 7, "rows are not the sum"),
        ("classes", "estimator", "OptimalTreeRegressor", "not one of"),
        ("classes", "parameters class_weight", {"items": [1]}, "damaged"),
        ("values", "tree outcome", "poems", "not a known outcome"),
        ("values", "tree nodes 1 value", ["1; DROP", 2], "2 finite numbers"),
        ("values", "tree nodes 1 loss", -1, "'loss' of node 1"),
        ("values", "tree outputs", [1, 2], "list of texts"),
        ("clusters", "tree nodes 1 cluster", 5, "not the clusters"),
        ("clusters", "tree outputs", ["other"], "column that the tree lacks"),
        ("actions", "tree nodes 2 rewards", [1], "2 finite numbers"),
        ("actions", "tree nodes 2 weight", 0, "no weight"),
        ("risks", "tree baseline", [1, 0.5, 2], "cumulative hazard"),
        ("risks", "tree nodes 1 events", float("nan"), "'events' of node 1"),
    ],
)
def test_a_damaged_file_is_refused(kind, place, value, cause, tmp_path):
    path = damaged(FIXTURES / f"model-v2-{kind}.json", place, value, tmp_path)
    with pytest.raises(ValueError, match=cause):
        load(path)
