"""The exports that run: each is held to `predict`, row for row."""

import datetime as dt
import decimal
import enum
import math
import pickle
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor, load
from gpuodt.objectives import RowFunction
from gpuodt.tree.shrinkage import shrunk_values
from tests.fixtures.trees import (
    NASTY,
    as_frame,
    chain_model,
    mixed_model,
    mixed_rows,
    numeric_model,
)

MIXED_TYPES = ["DOUBLE", "BIGINT", "TEXT", "INTEGER", "BOOLEAN", "TIMESTAMP", "TIMESTAMPTZ"]


def run_python(model, rows, types=None, **output):
    namespace = {}
    exec(model.to_python(**output), namespace)
    return [namespace["predict"](row) for row in rows]


def run_sql(db, model, rows, types, output):
    names = ['"' + name.replace('"', '""') + '"' for name in rows[0]]
    db.execute(f"CREATE TABLE t ({', '.join(map(' '.join, zip(names, types, strict=True)))})")
    marks = ", ".join([f"({', '.join('?' * len(names))})"] * len(rows))
    values = [value for row in rows for value in row.values()]
    db.execute(
        f"INSERT INTO t VALUES {marks}",
        [str(value) if isinstance(value, dt.datetime) else value for value in values],
    )
    found = db.execute(f"SELECT {model.to_sql(**output)} FROM t ORDER BY rowid").fetchall()
    db.close()
    return [label for (label,) in found]


def run_sqlite(model, rows, types, **output):
    return run_sql(sqlite3.connect(":memory:"), model, rows, types, output)


def run_duckdb(model, rows, types, **output):
    db = pytest.importorskip("duckdb").connect()
    db.execute("SET TimeZone = 'Asia/Tokyo'")
    return run_sql(db, model, rows, types, output)


@pytest.fixture(params=[run_python, run_sqlite, run_duckdb])
def run(request):
    return request.param


def python_on_frame(model, frame):
    found = run_python(model, frame.to_dict("records"))
    scalars = [{name: frame[name].iloc[at] for name in frame} for at in range(len(frame))]
    assert run_python(model, scalars) == found
    return found


def sqlite_on_frame(model, frame):
    with closing(sqlite3.connect(":memory:")) as db:
        frame.to_sql("t", db)
        return [label for (label,) in db.execute(f"SELECT {model.to_sql()} FROM t")]


def duckdb_on_frame(model, frame):
    with pytest.importorskip("duckdb").connect() as db:
        db.execute("SET TimeZone = 'Asia/Kolkata'")
        db.register("t", frame)
        return [label for (label,) in db.execute(f"SELECT {model.to_sql()} FROM t").fetchall()]


@pytest.fixture(params=[python_on_frame, sqlite_on_frame, duckdb_on_frame])
def on_frame(request):
    """Runs an export on a frame, stored as that database stores it by default."""
    return request.param


def fit(frame, y, depth=1, **parameters):
    return OptimalTreeClassifier(depth, backend="numpy", **parameters).fit(frame, y)


def each_row_its_own_leaf(frame):
    """Eight rows, so that there is a cut between every two of them."""
    model = fit(frame, range(8), depth=7)
    assert model.predict(frame).tolist() == list(range(8))
    return model


@pytest.mark.parametrize(
    ("n_splits", "seed"), [(0, 0), (1, 1), (12, 2), (12, 3), (40, 4), (150, 5)]
)
def test_every_kind_of_condition(run, n_splits, seed):
    model, rows = mixed_model(n_splits, seed), mixed_rows(150, seed)
    assert run(model, rows, MIXED_TYPES) == model.predict(as_frame(rows)).tolist()


@pytest.mark.parametrize("n_splits", [0, 40])
def test_probabilities_and_leaves(run, n_splits):
    model, rows = mixed_model(n_splits, 7, [*NASTY, '"""\\']), mixed_rows(80)
    model.tree_ = model.tree_.with_values(shrunk_values(model.tree_, 500))
    chances, leaves = model.predict_proba(as_frame(rows)), model.apply(as_frame(rows))
    assert run(model, rows, MIXED_TYPES) == model.predict(as_frame(rows)).tolist()
    assert run(model, rows, MIXED_TYPES, output="leaf") == leaves.tolist()
    for at, label in [(-1, None), (2, NASTY[2])]:
        found = run(model, rows, MIXED_TYPES, output="probability", label=label)
        assert found == pytest.approx(chances[:, at], rel=1e-14)


@pytest.mark.parametrize("export", ["to_sql", "to_python"])
def test_an_output_that_the_tree_lacks(export):
    classify = getattr(fit([[0], [1]], ["no", "yes"]), export)
    with pytest.raises(ValueError, match="one of 'prediction', 'probability', 'leaf'"):
        classify("proba")
    with pytest.raises(ValueError, match="label is 1, but the classes are 'no', 'yes'"):
        classify("probability", label=1)
    with pytest.raises(ValueError, match="label goes with"):
        classify(label="yes")
    with pytest.raises(ValueError, match="Only a classifier"):
        getattr(OptimalTreeRegressor(0, backend="numpy").fit([[0]], [1]), export)("probability")


def test_the_cut_and_the_next_float(run):
    model = fit(pd.DataFrame({"x": [0.1, 0.2]}), [0, 1])
    cut = model.tree_.conditions[0].threshold
    rows = [{"x": cut}, {"x": math.nextafter(cut, 1)}]
    assert run(model, rows, ["DOUBLE"]) == model.predict(pd.DataFrame(rows)).tolist() == [0, 1]


def test_names_that_differ_only_in_punctuation(run):
    frame = pd.DataFrame({"a b": [0, 0], "a-b": [0, 1]})
    assert run(fit(frame, [0, 1]), frame.to_dict("records"), ["INTEGER"] * 2) == [0, 1]


def test_a_learned_branch_for_missing_values(run):
    y = [0, 0, 1, 1, 0]
    model = fit(pd.DataFrame({"x": [1, 2, 8, 9, np.nan]}), y)
    assert run(model, [{"x": x} for x in (1, 2, 8, 9, None)], ["DOUBLE"]) == y


def test_duckdb_nan_and_float32():
    duckdb = pytest.importorskip("duckdb")
    model = fit(pd.DataFrame({"x": [0.05, 0.15, np.nan]}), [0, 1, 0])
    assert model.tree_.conditions[0].threshold == 0.1
    query = f"SELECT {model.to_sql()} FROM (VALUES ('NaN'::FLOAT), (0.1::FLOAT)) t(x)"
    expected = model.predict(np.array([[np.nan], [0.1]], np.float32)).tolist()
    assert [label for (label,) in duckdb.sql(query).fetchall()] == expected == [0, 1]


@pytest.mark.parametrize("answer", [0, 1])
def test_hundreds_of_levels(run, answer):
    model, rows = chain_model(150, answer), [{"x": x} for x in range(151)]
    assert run(model, rows, ["INTEGER"]) == model.predict(pd.DataFrame(rows)).tolist()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda: chain_model(950, 1), "950 conditions"),
        (lambda: fit(pd.DataFrame({"a": [0, 0], "A": [0, 1]}), [0, 1]), "letter case"),
        (lambda: fit(pd.DataFrame({"": [0, 1]}), [0, 1]), "empty column name"),
        (lambda: fit([[0], [1]], ["a\0b", "c"]), "NUL"),
        (lambda: fit([[0], [1]], [b"a", b"b"]), "no portable way"),
    ],
)
def test_what_sql_cannot_hold(model, cause):
    with pytest.raises(ValueError, match=cause):
        model().to_sql()


@pytest.mark.parametrize("labels", [[-1, 1], [False, True], [1.0, 2.0], ["", "'"]])
def test_plain_labels(run, labels):
    model = fit(pd.DataFrame({"x": [0, 1]}), labels)
    assert run(model, [{"x": 0}, {"x": 1}], ["INTEGER"]) == labels


@pytest.mark.parametrize(
    "labels",
    [
        [dt.date(2024, 1, 1), dt.date(2024, 1, 2)],
        [decimal.Decimal(1), decimal.Decimal(2)],
        [b"a", b"b"],
        pd.to_datetime(["2024-01-01", "2024-01-02"]).as_unit("ns"),
    ],
)
def test_python_writes_other_labels_too(labels):
    assert run_python(fit([[0], [1]], labels), [[0], [1]]) == list(labels)


def test_python_takes_the_scalars_of_numpy_and_pandas():
    model, rows = mixed_model(150, seed=6), mixed_rows(200)
    frame = as_frame(rows).convert_dtypes().astype({"a b": "Float32", "select": "Float64"})
    scalars = [{name: frame[name].iloc[at] for name in frame} for at in range(len(frame))]
    assert run_python(model, scalars) == model.predict(frame).tolist()


@pytest.mark.parametrize("n_splits", [0, 100])
def test_scikit_learn_twin_agrees_on_and_beside_the_cuts(n_splits):
    model, rng = numeric_model(n_splits, 5, seed=3), np.random.default_rng(0)
    X = rng.normal(size=(2000, 5)).round(1)
    X[rng.random(X.shape) < 0.1] = np.nan
    twin = model.to_sklearn()
    assert (twin.apply(X) == model.apply(X)).all()
    assert (twin.predict(X) == model.predict(X)).all()
    np.testing.assert_allclose(twin.predict_proba(X), model.predict_proba(X))
    assert (twin.get_depth(), twin.get_n_leaves()) == (model.get_depth(), model.get_n_leaves())


def test_scikit_learn_twin_of_booleans_and_missingness():
    frame = pd.DataFrame({"flag": [True, True, False, False], "x": [5, np.nan, 5, np.nan]})
    model = fit(frame, list("abcd"), depth=2)
    assert {each.operator for each in model.tree_.conditions if each} == {"is true", "is missing"}
    assert model.to_sklearn().predict(frame).tolist() == list("abcd")


def test_scikit_learn_twin_on_real_data():
    X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    model = fit(X, y, depth=2)
    assert (model.to_sklearn().apply(X) == model.apply(X)).all()


@pytest.mark.parametrize(("n_splits", "seed"), [(0, 0), (12, 2), (150, 5)])
def test_scikit_learn_pipeline_takes_the_raw_table(n_splits, seed):
    model, frame = mixed_model(n_splits, seed), as_frame(mixed_rows(300, seed))
    pipeline = pickle.loads(pickle.dumps(model.to_sklearn()))
    features = pipeline[:-1].transform(frame)
    assert (pipeline.predict(frame) == model.predict(frame)).all()
    np.testing.assert_allclose(pipeline.predict_proba(frame), model.predict_proba(frame))
    assert type(pipeline[-1]) is DecisionTreeClassifier
    assert (pipeline[-1].apply(features) == model.apply(frame)).all()
    assert list(features) == list(pipeline[:-1].get_feature_names_out())
    assert set(pipeline[0].columns_) == set(frame.columns[model.tree_.used_columns or [0]])


def test_scikit_learn_pipeline_keeps_plain_numbers_and_parts_them_exactly():
    frame = pd.DataFrame({"x": [0.05, 0.15, 0.15], "job": list("aab"), "unused": ["c"] * 3})
    model = fit(frame, [0, 1, 2], depth=2)
    near = [0.1, math.nextafter(0.1, 1), math.nextafter(0.1, 0), np.inf, -1e300, np.nan]
    new = pd.DataFrame({"x": near, "job": "a", "unused": "d"}, index=range(5, 11))
    pipeline = model.to_sklearn()
    assert pipeline.predict(new).tolist() == model.predict(new).tolist()
    features = pipeline[:-1].transform(new)
    assert (list(features), list(features.index)) == (["x", "job in {b}"], list(new.index))
    assert features["x"].iloc[0] == np.float32(0.1)


def times(start, step, zone=None):
    return pd.date_range(start, periods=8, freq=step, tz=zone)


COLUMNS = {
    "days as numbers": 20240101 + np.arange(8),
    "Unix seconds": 1_700_000_000 + np.arange(8),
    "Unix nanoseconds": 1_700_000_000 * 10**9 + np.arange(8),
    "adjacent floats": 0.3 + np.arange(8) * np.spacing(0.3),
    "adjacent float32": np.float32(0.3) + np.arange(8, dtype=np.float32) * np.float32(2**-25),
    "large adjacent floats": 2.0**60 + np.arange(8) * 2**8,
    "coordinates": 40.712776 + np.arange(8) * 1e-6,
    "tiny": np.arange(8) * 1e-60,
    "huge": np.arange(8) * 1e60,
    "infinite": [-np.inf, -2, -1, 0, 1, 2, 3, np.inf],
    "nullable": pd.array([*range(7), None], "Int64"),
    "dates": times("2024-02-26", "D").date,
    "midnights": times("2024-02-26", "D"),
    "microseconds": times("2024-01-31 23:59:59.999996", "us"),
    "Tokyo": times("2024-01-31 05:00", "h", "Asia/Tokyo"),
    "Kathmandu": times("2024-01-01 05:44:59.999996", "us", "Asia/Kathmandu"),
    "St John's": times("2023-12-31 19:00", "30min", "America/St_Johns"),
    "the hour that repeats": times("2024-11-03 00:45", "15min", "America/New_York"),
    "zoned days": times("2024-02-26", "D", "Pacific/Kiritimati"),
    "numbers as categories": pd.Categorical([0.5, 1, 2, 3, 4, 5, 6, 7]),
    "text": ["a", "A", "é", "1", "01", "1.0", "%", "'"],
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_every_kind_of_column(on_frame, kind):
    frame = pd.DataFrame({"x": COLUMNS[kind]})
    assert on_frame(each_row_its_own_leaf(frame), frame) == list(range(8))


def test_two_hours_in_tokyo(on_frame):
    frame = pd.DataFrame({"at": times("2024-01-31 10:00", "h", "Asia/Tokyo")[:2]})
    assert on_frame(fit(frame, [0, 1]), frame) == [0, 1]


def test_booleans_as_categories(on_frame):
    frame = pd.DataFrame({"x": pd.Categorical([False, True])})
    assert on_frame(fit(frame, [0, 1]), frame.astype(bool)) == [0, 1]


@pytest.mark.parametrize("separator", " T")
@pytest.mark.parametrize("digits", ["auto", "milliseconds", "microseconds"])
@pytest.mark.parametrize("step", ["250ms", "7h", "D"])
@pytest.mark.parametrize("offset", [None, "Z", 0, 345, -210, 840, -720])
def test_every_spelling_of_a_time_in_sqlite(separator, digits, step, offset):
    frame = pd.DataFrame({"x": times("2024-02-28", step, None if offset is None else "UTC")})
    model = each_row_its_own_leaf(frame)
    cuts = [pd.Timestamp(each.threshold) for each in model.tree_.conditions if each]
    shifts = pd.to_timedelta(["0s", "1ms", "-1ms", "59s", "25h", "-25h", "400D", "-400D"])
    moments = pd.Series([cut + shift for cut in cuts for shift in shifts])
    if offset is not None:
        zone = dt.timezone(dt.timedelta(minutes=0 if offset == "Z" else offset))
        moments = moments.dt.tz_localize("UTC").dt.tz_convert(zone)
    texts = [each.to_pydatetime().isoformat(separator, digits) for each in moments]
    rows = [{"x": text.replace("+00:00", "Z") if offset == "Z" else text} for text in texts]
    assert run_sqlite(model, rows, ["TEXT"]) == model.predict(moments.to_frame("x")).tolist()


def test_python_takes_periods_and_the_times_of_numpy():
    months = pd.DataFrame({"x": pd.period_range("2024-01", periods=8, freq="M")})
    assert python_on_frame(each_row_its_own_leaf(months), months) == list(range(8))
    days = np.array([["2024-01-01"], ["2024-01-02"]], "datetime64[ns]")
    model = fit(days, [0, 1])
    X = np.datetime64(model.tree_.conditions[0].threshold, "ns") + np.array([[0], [1]])
    assert run_python(model, X) == model.predict(X).tolist() == [0, 1]


def test_python_takes_float32_categories():
    frame = pd.DataFrame({"x": pd.Categorical(np.float32([0.1, 0.2]))})
    assert run_python(fit(frame, [0, 1]), [{"x": x} for x in np.float32([0.1, 0.2])]) == [0, 1]


@pytest.mark.parametrize(
    ("column", "value"),
    [
        (times("2024-01-01", "h", "Asia/Tokyo")[:2], dt.datetime(2024, 1, 1)),
        (times("2024-01-01", "h")[:2], dt.datetime(2024, 1, 1, tzinfo=dt.UTC)),
        ([False, True], "maybe"),
    ],
)
def test_python_does_not_guess_where_the_model_refuses(column, value):
    model = fit(pd.DataFrame({"x": column}), [0, 1])
    with pytest.raises(ValueError, match="'x'"):
        model.predict(pd.DataFrame({"x": [value]}))
    with pytest.raises((TypeError, ValueError)):
        run_python(model, [{"x": value}])


def test_python_refuses_labels_that_it_could_not_name():
    size = enum.StrEnum("Size", ["small", "large"])
    with pytest.raises(ValueError, match="cannot be written as Python"):
        fit([[0], [1]], np.array(list(size), object)).to_python()


@pytest.mark.parametrize("kind", [kind for kind in COLUMNS if kind != "infinite"])
def test_scikit_learn_pipeline_parts_what_float32_cannot(kind, tmp_path):
    frame = pd.DataFrame({kind: COLUMNS[kind]})
    each_row_its_own_leaf(frame).save(tmp_path / "model.json")
    assert load(tmp_path / "model.json").to_sklearn().predict(frame).tolist() == list(range(8))


def test_scikit_learn_is_bare_only_where_float32_parts_a_cut_between_whole_numbers():
    exported = []
    for low in [5, 2**24 - 2, 2**24, *range(20240101, 20240105), 1_700_000_000, -(10**12)]:
        frame = pd.DataFrame({"day": low + np.arange(-2, 2)})
        model = OptimalTreeRegressor(1, backend="numpy").fit(frame, [0, 0, 0, 1])
        assert model.to_sklearn().predict(frame).tolist() == [0, 0, 0, 1]
        if not isinstance(model.to_sklearn(), Pipeline):
            exported.append(low)
    assert exported == [5, 2**24 - 2, 20240101, 20240102]


RARE_X, RARE_Y = pd.DataFrame({"x": [0] * 4 + [1] * 4}), [0, 0, 0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("parameters", [{"cost_matrix": [[0, 1], [5, 0]]}, {"objective": "f1"}])
def test_a_leaf_that_predicts_its_less_probable_class(on_frame, parameters):
    model = fit(RARE_X, RARE_Y, **parameters)
    assert model.predict_proba(RARE_X)[0].tolist() == [0.75, 0.25]
    assert on_frame(model, RARE_X) == model.predict(RARE_X).tolist() == [1] * 4 + [0] * 4
    with pytest.raises(ValueError, match=r"predicts 1 where 0 has probability 0\.75.*cost_matrix"):
        model.to_sklearn()


def test_scikit_learn_refuses_an_answer_that_is_no_class():
    unsure = RowFunction(lambda rows: len(rows) ** 2, predict=lambda rows: "unsure")
    with pytest.raises(ValueError, match="predicts unsure"):
        fit(RARE_X, RARE_Y, objective=unsure).to_sklearn()


@pytest.mark.parametrize(
    ("y", "parameters"),
    [
        (RARE_Y, {"class_weight": {0: 1, 1: 5}}),
        (RARE_Y, {"objective": "balanced_accuracy"}),
        ([1, 1, 1, 0, 0, 0, 0, 0], {"cost_matrix": [[0, 1], [5, 0]]}),  # only the root differs
        ([1, 1, 0, 0, 0, 0, 0, 0], {"cost_matrix": [[0, 1], [5, 0]]}),  # the costs break a tie
    ],
)
def test_scikit_learn_twin_has_the_models_probabilities(y, parameters):
    model = fit(RARE_X, y, **parameters)
    twin = model.to_sklearn()
    assert twin.predict(RARE_X).tolist() == model.predict(RARE_X).tolist() == [1] * 4 + [0] * 4
    np.testing.assert_allclose(twin.predict_proba(RARE_X), model.predict_proba(RARE_X), rtol=1e-15)
