"""Small inputs with known answers. Each stands for a kind of fault in other tree learners."""

import io
import pickle
import sqlite3

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from gpuodt import OptimalTreeClassifier
from tests.support.clock import FakeClock

NAN = float("nan")


@pytest.fixture
def fit(backend):
    def fit(X, y, max_depth=1, **parameters):
        return OptimalTreeClassifier(max_depth, backend=backend, **parameters).fit(X, y)

    return fit


def table(x):
    return pd.DataFrame({"x": x})


def predict_everywhere(model, frame):
    """The predictions, after checking that the SQL and the Python make them too."""
    predicted = model.predict(frame).tolist()
    database = sqlite3.connect(":memory:")
    frame.to_sql("data", database, index=False)
    assert [row[0] for row in database.execute(f"SELECT {model.to_sql()} FROM data")] == predicted
    database.close()
    exported = {}
    exec(model.to_python(), exported)
    assert [exported["predict"](row) for row in frame.to_dict("records")] == predicted
    return predicted


@pytest.mark.parametrize(
    ("rows", "labels", "depth", "min_leaf", "errors"),
    [
        ("00 00 01 01 10 11", "001100", 2, 2, 0),
        ("10 00 01 11 00 01", "010010", 3, 2, 0),
        ("110 011 000 001 111 001 100 101 100 000 100 000", "111101010100", 3, 3, 2),
        ("011 001 110 110 011", "10101", 3, 1, 1),
    ],
)
def test_optima_that_published_solvers_miss(fit, rows, labels, depth, min_leaf, errors):
    X = np.array([list(map(int, row)) for row in rows.split()])
    y = np.array(list(map(int, labels)))
    model = fit(X, y, depth, min_samples_leaf=min_leaf)
    assert model.result_.optimal
    assert model.result_.objective == (model.predict(X) != y).sum() == errors
    assert np.unique(model.apply(X), return_counts=True)[1].min() >= min_leaf


def test_a_rule_names_its_column_and_has_a_short_cut(fit):
    assert "age <= 40" in fit(pd.DataFrame({"age": [20, 60]}), [0, 1]).export_text()


def test_three_values_give_three_leaves(fit):
    model = fit([[1.5], [2.5], [3.5]], ["a", "b", "c"], 2)
    assert (model.result_.objective, model.get_n_leaves()) == (0, 3)


@pytest.mark.parametrize("y", [[1, -1], [7, 3], [True, False], ["yes", "no"]])
def test_labels_are_predicted_as_given(fit, y):
    model = fit([[0], [1]], y)
    predicted = model.predict([[0], [1]]).tolist()
    assert predicted == y
    assert type(predicted[0]) is type(y[0])
    assert model.classes_.tolist() == sorted(y)
    assert model.predict_proba([[0], [1]]).tolist() == [[0, 1], [1, 0]]


def test_labels_are_matched_by_position(fit):
    X = pd.DataFrame({"x": [1, 2, 3]})
    y = pd.DataFrame({"y": ["a", "b", "b"]}, index=[2, 1, 0])
    assert fit(X, y).predict(X).tolist() == ["a", "b", "b"]


def test_similar_names_stay_apart(fit):
    X = pd.DataFrame({"a b": [0, 0], "a-b": [0, 1]})
    model = fit(X, [0, 1])
    assert predict_everywhere(model, X) == [0, 1]
    for export in (model.export_text(), model.to_dot(), model.to_sql(), model.to_python()):
        assert "a-b" in export
        assert "a b" not in export


@pytest.mark.parametrize(
    "x", [[0, 1e-9], pd.to_datetime(["2024-05-01 12:00:00", "2024-05-01 12:00:01"])]
)
def test_close_values_are_parted(fit, x):
    assert predict_everywhere(fit(table(x), [0, 1]), table(x)) == [0, 1]


def test_the_cut_itself_goes_with_the_lower_values(fit):
    model = fit(table([0.1, 0.2]), [0, 1])
    cut = model.tree_.conditions[0].threshold
    assert predict_everywhere(model, table([cut, np.nextafter(cut, 1)])) == [0, 1]


def test_missingness_alone_can_split(fit):
    X = table([5, 5, NAN, NAN])
    model = fit(X, [0, 0, 1, 1])
    assert predict_everywhere(model, X) == [0, 0, 1, 1]
    assert "x is missing" in model.export_text()


@pytest.mark.parametrize(("label", "companion"), [(0, 0), (1, 2)])
def test_missing_values_go_where_they_help(fit, label, companion):
    X, y = table([1, 2, 8, 9, NAN]), [0, 0, 1, 1, label]
    model = fit(X, y)
    assert predict_everywhere(model, X) == y
    leaves, paths = model.apply(X), model.decision_path(X).toarray()
    assert leaves[4] == leaves[companion]
    assert np.flatnonzero(paths[4]).tolist() == [0, leaves[4]]


def test_no_split_that_does_not_help(fit):
    assert fit(table([0, 1, 2, 3, 4]), [0, 0, 1, 0, 0]).get_n_leaves() == 1


def test_a_tied_leaf_predicts_the_first_class(fit):
    model = fit([[0], [0]], ["b", "a"])
    assert model.predict([[0]]).tolist() == ["a"]
    assert model.predict_proba([[0]]).tolist() == [[0.5, 0.5]]


@pytest.mark.parametrize("x", [[0, 1] * 4, np.arange(2000) / 7, list("abcdefgh")])
def test_the_first_of_equal_columns_is_used(fit, x):
    y = np.arange(len(x)) % 2 if len(x) == 8 else (x > 50) & (x < 200)
    model = fit(pd.DataFrame({"first": x, "second": x}), y, 2, max_thresholds=8)
    assert model.feature_importances_.tolist() == [1, 0]


def test_the_order_of_rows_does_not_matter(fit):
    rng = np.random.default_rng(0)
    level = rng.integers(0, 80, 400)
    X = pd.DataFrame({"town": [f"t{k}" for k in level], "x": rng.normal(size=400)})
    y = rng.random(400) < (level % 3) / 3 + 0.3 * (X.x > 0).to_numpy()
    order = rng.permutation(400)
    model = fit(X, y, 2, max_thresholds=8)
    assert "town" in model.to_sql()
    assert fit(X.iloc[order], y[order], 2, max_thresholds=8).to_sql() == model.to_sql()


@pytest.mark.parametrize(
    ("X", "y", "depth", "errors", "leaves"),
    [
        ([[1.5, 2]], [4], 1, 0, 1),
        ([[1], [2], [3]], [4, 4, 4], 1, 0, 1),
        ([[2, "a", None]] * 3, [0, 1, 1], 1, 1, 1),
        ([[1], [2], [3]], [0, 1, 1], 0, 1, 1),
        (np.arange(16)[:, None], np.arange(16) % 2, 20, 0, 16),
    ],
    ids=["one row", "one class", "constant columns", "depth 0", "depth 20"],
)
def test_degenerate_input_gives_a_valid_tree(fit, X, y, depth, errors, leaves):
    model = fit(X, y, depth)
    assert model.result_.optimal
    assert (model.result_.objective, model.get_n_leaves()) == (errors, leaves)
    assert (model.predict(X) != y).sum() == errors


def test_errors_name_their_cause(fit):
    with pytest.raises(ValueError, match=r"missing label.*row 1"):
        fit([[0], [1]], ["a", None])
    with pytest.raises(ValueError, match="max_depth"):
        fit([[0], [1]], [0, 1], -1)


def test_a_missing_or_extra_column_is_named(fit):
    X = pd.DataFrame({"age": [1, 2], "height": [3, 3]})
    model = fit(X, [0, 1])
    with pytest.raises(ValueError, match="missing:\n- height"):
        model.predict(X[["age"]])
    with pytest.raises(ValueError, match="unseen at fit time:\n- weight"):
        model.predict(X.assign(weight=0))


def test_an_unseen_category_goes_with_the_unlisted_majority(fit):
    model = fit(table(["a", "b", "b", "c"]), [0, 1, 1, 1])
    assert predict_everywhere(model, table(["a", "b", "new"])) == [0, 1, 1]


def test_a_hopeless_search_stops_on_time_no_worse_than_cart(backend):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 2, (2000, 200)), rng.integers(0, 2, 2000)
    model = OptimalTreeClassifier(8, time_limit=1, backend=backend)
    model._clock = FakeClock(tick=0.02)
    result = model.fit(X, y).result_
    assert (result.status, result.optimal) == ("time_limit", False)
    assert 0.9 <= result.seconds <= 1.25
    cart = DecisionTreeClassifier(max_depth=8, random_state=0).fit(X, y)
    assert result.objective == (model.predict(X) != y).sum() <= (cart.predict(X) != y).sum()


def test_a_pickle_needs_no_back_end(fit):
    class WithoutBackends(pickle.Unpickler):
        def find_class(self, module, name):
            assert not module.startswith(("cupy", "numba", "gpuodt.backends"))
            return super().find_class(module, name)

    pickled = pickle.dumps(fit([[0], [1]], ["a", "b"]))
    assert WithoutBackends(io.BytesIO(pickled)).load().predict([[1], [0]]).tolist() == ["b", "a"]
