"""The table of leaves, held to pandas and SciPy on the rows themselves."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor, load
from gpuodt.data.schema import Column, Condition, Schema
from gpuodt.tree.rules import rules
from tests import FIXTURES
from tests.fixtures.trees import grow
from tests.support.tasks import case


def table(seed, n_rows=200):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"x": rng.integers(0, 9, n_rows), "job": rng.choice(list("abc"), n_rows)})
    return X, X["x"] + 3 * (X["job"] == "a") + rng.normal(0, 2, n_rows) + 5


def classes(score, width):
    return np.array(list("pqr"))[np.digitize(score, [9, 12][: width - 1])]


@pytest.mark.parametrize(("width", "label"), [(2, None), (2, "p"), (3, None), (3, "q")])
def test_rates(width, label):
    (X, y), (X_new, y_new) = table(0), table(1)
    y, y_new = classes(y, width), classes(y_new, width)
    y_new[0] = "z"  # a class that the model does not know is one more row that is not the label
    model = OptimalTreeClassifier(2, backend="numpy").fit(X, y)
    own = model.leaf_table(label=label, confidence=0.9)
    new = model.leaf_table(X_new, y_new, label=label, confidence=0.9)
    pd.testing.assert_frame_equal(own, model.leaf_table(X, y, label=label, confidence=0.9))
    assert list(new.index) == list(own.index)
    assert all(each.is_monotonic_decreasing for _, each in own.groupby("label")["probability"])
    for leaf, row in new.iterrows():
        assert row["label"] == (label or ("q" if width == 2 else row["prediction"]))
        here = model.apply(X_new) == leaf
        hits = y_new == row["label"]
        interval = stats.binomtest(hits[here].sum(), here.sum()).proportion_ci(0.9, "wilson")
        rate = hits[here].mean()
        expected = [here.sum(), here.mean(), hits[here].sum(), rate, *interval, rate / hits.mean()]
        names = ["rows", "share", "cases", "rate", "low", "high", "lift"]
        assert row[names].tolist() == pytest.approx(expected)
        chances = model.predict_proba(X_new[here])[0]
        assert row["probability"] == chances[model.classes_ == row["label"]]


def test_means():
    (X, y), (X_new, y_new) = table(0), table(1)
    model = OptimalTreeRegressor(2, backend="numpy").fit(X, y)
    pd.testing.assert_frame_equal(model.leaf_table(), model.leaf_table(X, y))
    new = model.leaf_table(X_new, y_new + 1e9)
    assert new["prediction"].is_monotonic_decreasing
    for leaf, row in new.iterrows():
        values = y_new[model.apply(X_new) == leaf]
        interval = stats.ttest_1samp(values, 0).confidence_interval()
        found = row[["mean", "low", "high"]].to_numpy() - 1e9
        assert found == pytest.approx([values.mean(), *interval], abs=1e-5)
    lift = model.leaf_table()["lift"]
    assert lift.tolist() == pytest.approx((model.leaf_table()["mean"] / y.mean()).tolist())
    assert model.leaf_table(X, y - y.median())["lift"].isna().all()


def test_weights_show_beside_rows():
    found = load(FIXTURES / "model-v3-probabilities.json").leaf_table().loc[1]
    assert found[["rows", "weight", "rate", "lift"]].tolist() == [20, 52, 0.2, 2]
    assert found[["weighted_rate", "probability"]].tolist() == [36 / 52, 0.625]
    assert "rate" not in load(FIXTURES / "model-v2-classes.json").leaf_table()
    X, y, weights = [[0]] * 4, [0, 1, 1, 0], [1, 3, 4, 0]
    (found,) = OptimalTreeClassifier(0).fit(X, y).leaf_table(X, y, weights).to_dict("records")
    assert [found[name] for name in ("rule", "rows", "weight")] == ["all rows", 3, 8]
    assert (found["rate"], found["weighted_rate"]) == (2 / 3, 7 / 8)
    (found,) = OptimalTreeRegressor(0).fit(X, y).leaf_table(X, y, weights).to_dict("records")
    size = 8**2 / (1 + 9 + 16)
    reach = stats.t.ppf(0.975, size - 1) * np.sqrt(7 / 64 / (size - 1))
    assert (found["mean"], found["high"]) == pytest.approx((7 / 8, 7 / 8 + reach))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["costs", "outputs", "absolute", "clusters", "policy", "survival"])
def test_every_kind_of_tree_and_leaves_without_rows(kind):
    each = case(kind, 0)
    model, first = each.fit(), each.X[:1]
    assert model.leaf_table()["rows"].sum() == (each.weights > 0).sum()
    y = np.asarray(each.y)[:1] if kind in ("costs", "outputs", "absolute") else None
    found = model.leaf_table(first, y)
    assert len(found) == model.get_n_leaves() > 1
    assert found.index[found["rows"] > 0].tolist() == model.apply(first).tolist()
    assert found.loc[model.apply(first)[0], "prediction"] == np.ravel(model.predict(first))[-1]
    assert found[found["rows"] == 0].filter(["rate", "mean", "low", "high"]).isna().all(axis=None)


def test_mistakes_are_named():
    model = OptimalTreeClassifier(0).fit([[0], [1]], ["no", "yes"])
    for arguments, cause in [
        ({"X": [[0]], "y": [1]}, "none of the model's classes"),
        ({"y": ["no"]}, "without X"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"label": "maybe"}, "the classes are 'no', 'yes'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.leaf_table(**arguments)


def test_a_rule_is_true_of_exactly_the_rows_of_its_leaf():
    columns = (
        Column("x", "number", has_missing=True),
        Column("job", "category", tuple("abc"), has_missing=True),
        Column("size", "category", tuple("SML"), has_missing=True, ordered=True),
        Column("flag", "boolean", has_missing=True),
    )
    values = [[0, 1, 2, 3, None], [*"abcz", None], [*"SML", None], [True, False, None]]
    frame = pd.MultiIndex.from_product(values, names=[each.name for each in columns]).to_frame(
        False
    )
    asked = [(0, "<=", cut) for cut in range(3)] + [(3, "is true")]
    asked += [(1, "in", None, codes) for codes in [(0,), (0, 2), (1, 2)]]
    asked += [(2, "in", None, codes) for codes in [(0,), (0, 1)]]
    choices = [Condition(*each, missing=missing) for each in asked for missing in (False, True)]
    choices += [Condition(at, "is missing", missing=True) for at in range(4)]
    for seed in range(12):
        rng = np.random.default_rng(seed)
        model = grow(Schema(columns, True), rng.choice(choices, 30), [0, 1], rng)
        leaves = model.apply(frame)
        for leaf, rule in rules(model.tree_).items():
            if (leaves == leaf).any():
                holds = np.all([holds_for(part, frame) for part in rule.split(" and ")], axis=0)
                assert (holds == (leaves == leaf)).all(), rule


def holds_for(part, frame):
    """Reads the words as a person would."""
    text = part.strip("()").removesuffix(" or missing")
    name = next(word for word in text.split() if word in frame)
    code = text.replace("is not missing", "is not None").replace("is missing", "is None")
    words = {"true": True, "false": False, "S": 0, "M": 1, "L": 2} | {each: each for each in "abc"}
    return [
        (part.endswith(("or missing", "or missing)")) or text.endswith("is missing"))
        if pd.isna(value)
        else eval(code, words | {name: words.get(value, value)})
        for value in frame[name].tolist()
    ]
