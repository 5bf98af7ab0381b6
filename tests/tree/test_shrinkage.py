"""Leaves whose values are not those of their own rows, and rows beside weights."""

import json
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.pipeline import Pipeline

from gpuodt import OptimalTreeClassifier, load
from gpuodt.data.schema import Column, Condition, Schema
from gpuodt.tree import Tree
from gpuodt.tree.outcomes import Classes, Values
from gpuodt.tree.shrinkage import shrunk_values
from gpuodt.tree.text import to_text
from gpuodt.tree.wording import percent
from tests import FIXTURES
from tests.fixtures.trees import numeric_model
from tests.support.files import damaged
from tests.support.tasks import case

STORED = FIXTURES / "model-v3-probabilities.json"


def stump(outcome):
    schema = Schema((Column("x", "number"),), named=False)
    return Tree(schema, [Condition(0, "<=", 1), None, None], [(2, 1), (-1, -1), (-1, -1)], outcome)


def shrink(model, strength):
    model._adopt(model.tree_.with_values(shrunk_values(model.tree_, strength)), model.result_)
    return model


@pytest.mark.parametrize("kind", ["costs", "squared", "outputs"])
@pytest.mark.parametrize("strength", [0, 7.5, np.inf])
def test_it_is_the_sum_of_the_paper_over_the_rows_themselves(kind, strength):
    each = case(kind, 0)
    model = each.fit()
    y = np.asarray(each.y).reshape(len(each.X), -1)
    targets = y == model.classes_ if kind == "costs" else y
    members = model.decision_path(each.X).toarray().astype(bool)
    weights = members.T * each.weights
    sizes = weights.sum(axis=1)
    means = weights @ targets / sizes[:, None]
    found = shrunk_values(model.tree_, strength)
    for path in map(np.flatnonzero, members):
        steps = np.diff(means[path], axis=0) / (1 + strength / sizes[path[:-1], None])
        assert found[path[-1]] == pytest.approx(means[0] + steps.sum(axis=0))


@pytest.mark.parametrize("kind", ["classes", "outputs", "absolute"])
def test_everything_agrees_after_shrinking(kind, tmp_path):
    if kind == "classes":
        model, X = numeric_model(12, 3, 0), np.random.default_rng(0).normal(size=(200, 3))
    else:
        X = case(kind, 1).X.drop(columns="job").astype(float)
        model = case(kind, 1)._replace(X=X).fit()
    before, leaves, importances = model.predict(X), model.apply(X), model.feature_importances_
    values = shrunk_values(model.tree_, 300)[leaves]
    shrink(shrink(model, 5), 300).save(tmp_path / "m.json")
    assert (model.predict(X) != before).any()
    assert (model.feature_importances_ == importances).all()
    copies = [load(tmp_path / "m.json"), pickle.loads(pickle.dumps(model))]
    assert {each.export_text() for each in copies} == {model.export_text()}
    for each in [model, model.to_sklearn(), *copies]:
        is_piped = isinstance(each, Pipeline)
        assert (
            (each[-1].apply(each[:-1].transform(X)) if is_piped else each.apply(X)) == leaves
        ).all()
        if kind == "classes":
            assert each.predict_proba(X) == pytest.approx(values, rel=1e-15)
            assert (each.predict(X) == values.argmax(axis=1)).all()
        else:
            assert (each.predict(X).reshape(values.shape) == values).all()


def test_a_leaf_shows_its_value_and_what_was_observed():
    tree = stump(Classes.of([[90, 10], [1, 3], [89, 7]], ["no", "yes"]))
    assert to_text(tree.with_values(shrunk_values(tree, 100))).splitlines()[1:] == [
        "|-- yes: predict no, P(yes) = 42.5%  (4 rows, observed 75.0% yes)",
        "`-- no: predict no, P(yes) = 8.6%  (96 rows, observed 7.3% yes)",
    ]
    kept = tree.with_values(shrunk_values(tree, 100), tree.outcome.chosen)
    assert kept.predictions.tolist() == ["no", "yes", "no"]
    rows, means = np.array([4, 2, 2]), np.array([[8.0], [0], [16]])
    tree = stump(Values(rows, rows, means, ["y"], np.array([292.0, 18, 18]), "squared_error"))
    text = to_text(tree.with_values(shrunk_values(tree, 4)))
    assert "predict 4  (2 rows, observed 0, RMSE 5)" in text


def test_real_rows_show_beside_weights():
    rows = np.array([[90, 10], [16, 4], [74, 6]])
    model = OptimalTreeClassifier()
    tree = stump(Classes.of(rows * [1, 9], ["no", "yes"], rows))
    model._adopt(tree, numeric_model(0, 1, 0).result_)
    real, weighted = "20 rows, 20.0% yes, 16 errors", "weight 52, 69.2% yes, 16 wrong"
    assert f"predict yes  ({real}; {weighted})" in model.export_text()
    assert {real, weighted} <= {text.get_text() for text in model.plot(Figure().gca()).texts}
    assert f"{real}\\n{weighted}" in model.to_dot()


def test_a_rate_near_none_or_all_is_told_from_it():
    shares = [0, 0.00004, 0.0042, 0.5, 0.9996, 1]
    assert list(map(percent, shares)) == ["0%", "0.0040%", "0.42%", "50.0%", "99.960%", "100%"]


def test_stored_probabilities_stay_readable_and_are_what_is_written(tmp_path):
    model = load(STORED)
    assert model.predict_proba([[0], [9]]).tolist() == [[0.375, 0.625], [0.5625, 0.4375]]
    assert "20 rows, 20.0% yes; weight 52" in model.export_text()
    model.save(tmp_path / "again.json")
    old, new = (json.loads(each.read_text()) for each in (STORED, tmp_path / "again.json"))
    assert old.pop("parameters").items() <= new.pop("parameters").items()
    assert old == new


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("probabilities", [0.5, 0.6], "add up to 1"),
        ("probabilities", [-1, 2], "add up to 1"),
        ("probabilities", ["1; DROP", 0], "2 finite numbers"),
        ("class_rows", [15.5, 4.5], "not counts"),
        ("class_rows", [15, 5], "not the sum"),
    ],
)
def test_a_damaged_file_is_refused(key, value, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        load(damaged(STORED, f"tree nodes 1 {key}", value, tmp_path))
