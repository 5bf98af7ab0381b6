"""Predictions and measures of a fitted tree."""

import pickle

import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from gpuodt import OptimalTreeClassifier
from gpuodt.tree import routing
from tests.fixtures.trees import (
    as_frame,
    chain_model,
    mixed_model,
    mixed_rows,
    numeric_model,
    walk_down,
)


@pytest.mark.parametrize("n_splits", [0, 1, 7, 63, 64, 400])
@pytest.mark.parametrize("crown", [1, 63])
def test_rows_go_where_a_walk_takes_them(n_splits, crown, monkeypatch):
    monkeypatch.setattr(routing, "_CHUNK_ROWS", 97)
    monkeypatch.setattr(routing, "_CROWN_SPLITS", crown)
    model, rows = mixed_model(n_splits, seed=n_splits), mixed_rows(300)
    paths = [walk_down(model.tree_, row) for row in rows]
    frame, counts = as_frame(rows), model.tree_.counts[[path[-1] for path in paths]]

    assert model.apply(frame).tolist() == [path[-1] for path in paths]
    assert model.decision_path(frame).tolil().rows.tolist() == paths
    assert model.predict(frame).tolist() == model.classes_[counts.argmax(axis=1)].tolist()
    np.testing.assert_allclose(model.predict_proba(frame), counts / counts.sum(axis=1)[:, None])


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int8])
@pytest.mark.parametrize("order", "CF")
def test_matrices_of_any_layout_are_compared_exactly(dtype, order):
    model = numeric_model(200, 6, seed=1)
    X = np.random.default_rng(0).normal(size=(500, 6)).round(1).astype(dtype, order=order)
    assert model.apply(X).tolist() == [walk_down(model.tree_, row)[-1] for row in X.tolist()]


@pytest.mark.parametrize("answer", [0, 1])
def test_a_tree_deeper_than_the_recursion_limit(answer):
    model = pickle.loads(pickle.dumps(chain_model(1500, answer)))
    X = np.arange(1501)[:, None]
    assert (model.get_depth(), model.get_n_leaves()) == (1500, 1501)
    assert len(set(model.apply(X))) == 1501
    assert model.decision_path(X).sum(axis=1).max() == 1501
    assert len(model.export_text().splitlines()) == 3001
    assert model.to_dot().count("->") == 3000


def test_a_tie_goes_to_the_first_class():
    model = OptimalTreeClassifier(backend="numpy").fit([[0], [0]], ["b", "a"])
    assert model.predict([[0]]).tolist() == ["a"]
    assert model.predict_proba([[0]]).tolist() == [[0.5, 0.5]]
    assert (model.get_depth(), model.get_n_leaves()) == (0, 1)
    assert model.feature_importances_.tolist() == [0]


def test_importances_are_scikit_learns():
    model = numeric_model(30, 8, seed=2)
    np.testing.assert_allclose(model.feature_importances_, model.to_sklearn().feature_importances_)
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "use",
    [
        *(
            pytest.param(lambda model, name=name: getattr(model, name)([[0]]), id=name)
            for name in ("predict", "predict_proba", "apply", "decision_path", "save")
        ),
        *(
            pytest.param(lambda model, name=name: getattr(model, name)(), id=name)
            for name in (
                *("get_depth", "get_n_leaves", "export_text", "plot"),
                *("to_dot", "to_sql", "to_python", "to_sklearn"),
            )
        ),
        pytest.param(lambda model: model.feature_importances_, id="feature_importances_"),
    ],
)
def test_use_before_fit(use):
    with pytest.raises(NotFittedError):
        use(OptimalTreeClassifier())
