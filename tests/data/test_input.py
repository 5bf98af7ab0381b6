"""Every library's tables and labels are read alike, and bad ones get a clear error."""

import datetime as dt
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gpuodt import OptimalTreeClassifier
from gpuodt.data import binary
from gpuodt.data.conforming import read_rows
from gpuodt.data.labels import read_labels

DAYS = [dt.date(2024, 1, 1), dt.date(2024, 1, 9), None, dt.date(2024, 3, 1), dt.date(2024, 1, 2)]
NOONS = [day and dt.datetime(day.year, day.month, day.day, 12) for day in DAYS]
LABELS = [0, 0, 1, 1, 0]
COLUMNS = {
    "floats": ([0.25, 0.5, None, 7.5, 0.25], "number"),
    "integers": ([1, 2, None, 9, 1], "number"),
    "large integers": ([2**60, 2**60 - 1, None, 2**60 + 1, 0], "number"),
    "decimals": ([Decimal("1.10"), Decimal("1.20"), None, Decimal("1.30"), Decimal("0")], "number"),
    "booleans": ([False, False, None, True, False], "boolean"),
    "text": (["a", "c", None, "b", ""], "category"),
    "dates": (DAYS, "datetime"),
    "times": (NOONS, "datetime"),
    "zoned times": ([time and time.replace(tzinfo=dt.UTC) for time in NOONS], "datetime"),
}


def fit(X, y, max_depth=1, **parameters):
    return OptimalTreeClassifier(max_depth, backend="numpy", **parameters).fit(X, y)


def build(library, values):
    if library == "objects":
        return pd.DataFrame({"x": pd.Series(values, dtype=object)})
    if library == "nullable":
        return pd.DataFrame({"x": pd.array(values)})
    if library == "polars":
        return pytest.importorskip("polars").DataFrame({"x": values})
    arrow = pytest.importorskip("pyarrow").table({"x": values})
    return arrow if library == "arrow" else arrow.to_pandas(types_mapper=pd.ArrowDtype)


@pytest.mark.parametrize("library", ["objects", "nullable", "polars", "arrow", "pandas on arrow"])
@pytest.mark.parametrize("name", COLUMNS)
def test_each_library_gives_the_tree_of_plain_lists(library, name):
    values, kind = COLUMNS[name]
    rows, X = [[value] for value in values], build(library, values)
    plain, model = fit(rows, LABELS), fit(X, LABELS)
    assert model.tree_.schema.columns[0].kind == kind
    assert model.tree_.conditions == plain.tree_.conditions
    assert model.predict(X).tolist() == model.predict(rows).tolist() == LABELS
    assert model.predict(build(library, [None])).tolist() == [1]


@pytest.mark.parametrize("levels", [["a", "c", "b"], [10, 30, 20]])
def test_categoricals_match_by_value_not_by_code(levels):
    X = pd.DataFrame({"x": pd.Categorical(levels * 2, categories=levels[::-1])})
    model = fit(X, [0, 0, 1] * 2)
    assert model.tree_.conditions[0].members(model.tree_.schema.columns[0]) == (levels[2],)
    assert model.predict(pd.DataFrame({"x": levels[::-1]})).tolist() == [1, 0, 0]
    arrow = pytest.importorskip("pyarrow").table(X)
    assert fit(arrow, [0, 0, 1] * 2).tree_.schema == model.tree_.schema


def test_polars_categoricals_and_lazy_frames():
    pl = pytest.importorskip("polars")
    X = pl.DataFrame({"x": ["a", "b", None, "c"]})
    for dtype in (pl.Categorical, pl.Enum(["c", "b", "a", "unused"])):
        assert fit(X.cast(dtype), pl.Series([0, 1, 1, 0])).predict(X).tolist() == [0, 1, 1, 0]
    with pytest.raises(TypeError, match="collect"):
        fit(X.lazy(), [0, 1, 1, 0])


def test_time_zones_are_compared_in_utc():
    times = pd.to_datetime(["2024-06-01 10:00", "2024-06-01 11:00"]).tz_localize("Asia/Tokyo")
    model = fit(pd.DataFrame({"t": times}), [0, 1])
    assert model.tree_.conditions[0].threshold == "2024-06-01 01:00:00"
    assert model.predict(pd.DataFrame({"t": times.tz_convert("US/Pacific")})).tolist() == [0, 1]
    assert model.predict([["2024-06-01T03:00+02:00"], ["2024-06-01T03:01+02:00"]]).tolist() == [
        0,
        1,
    ]
    with pytest.raises(ValueError, match="'t' has no time zone"):
        model.predict(pd.DataFrame({"t": times.tz_localize(None)}))


def test_a_nanosecond_past_the_threshold_is_past_it():
    model = fit(np.array([["2024-01-01"], ["2024-01-03"]], "datetime64[D]"), [0, 1])
    cut = np.datetime64(model.tree_.conditions[0].threshold, "ns")
    assert model.predict(cut + np.array([[-1], [0], [1]], "timedelta64[ns]")).tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    "wrap",
    [sparse.csr_array, sparse.coo_matrix, np.asfortranarray, pd.DataFrame, np.ndarray.tolist],
)
@pytest.mark.parametrize("top", [2, 5])
def test_containers_of_numbers_give_one_tree(wrap, top):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, top, (60, 5)), rng.integers(0, 3, 60)
    expected, model = fit(X, y, 2), fit(wrap(X), y, 2)
    assert model.export_text() == expected.export_text()
    assert (model.predict(wrap(X)) == expected.predict(X)).all()


def test_masked_values_are_missing():
    X = np.ma.masked_array([[1], [1], [1]], [[False], [True], [False]])
    assert fit(X, [0, 1, 0]).predict([[np.nan], [1]]).tolist() == [1, 0]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.int64, np.float16, np.float64])
def test_the_short_way_for_bits_agrees_with_the_general_one(dtype, monkeypatch):
    monkeypatch.setattr(binary, "_CHUNK_CELLS", 500)
    rng = np.random.default_rng(1)
    X, y = rng.integers(0, 2, (90, 70)).astype(dtype), rng.integers(0, 2, 90)
    short, general = fit(X, y, 2), fit(X.astype(object), y, 2)
    assert "0/1" in short.result_.scope
    assert "0/1" not in general.result_.scope
    assert short.export_text() == general.export_text()


@pytest.mark.parametrize("stray", [np.int8(-1), np.uint8(2), 2, 0.5, np.nan])
def test_one_other_value_in_the_last_chunk_ends_the_short_way(stray, monkeypatch):
    monkeypatch.setattr(binary, "_CHUNK_CELLS", 8)
    X = np.eye(9, dtype=np.asarray(stray).dtype)
    assert binary.pack_binary(X) is not None
    X[-1, 0] = stray
    assert binary.pack_binary(X) is None


def test_bits_are_packed_without_a_full_size_temporary():
    X = np.zeros((200_000, 128), np.uint8)
    tracemalloc.start()
    binary.pack_binary(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4


def test_prediction_reads_only_the_used_columns_in_place():
    X = np.random.default_rng(0).normal(size=(9, 3))
    rows = read_rows(fit(X, X[:, 1] > 0).tree_.schema, X, [1])
    assert list(rows.values) == [1]
    assert np.shares_memory(rows.values[1], X)


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        ([1, 2], ValueError, "Reshape your data"),
        ([[1], [2, 3]], ValueError, "differ in length"),
        ("table.csv", TypeError, "not str"),
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), ValueError, "2 columns named 'a'"),
        (pd.DataFrame({"wait": pd.to_timedelta([1, 2], "s")}), ValueError, "'wait'.*seconds"),
        (pd.DataFrame({"tags": [["a"], ["b"]]}), TypeError, "'tags' holds a collection"),
        (pd.DataFrame({"z": [1j, 2]}), ValueError, "Complex.*'z'"),
        ([[NOONS[0]], [NOONS[0].replace(tzinfo=dt.UTC)]], ValueError, "with and without"),
        ([[1], [2], [3]], ValueError, "3 rows and 2 labels"),
    ],
)
def test_bad_tables(X, error, message):
    with pytest.raises(error, match=message):
        fit(X, [0, 1])


def test_a_huge_sparse_matrix_of_counts_is_refused():
    X = sparse.eye_array(30_000, format="csr") * 2
    with pytest.raises(ValueError, match="900,000,000 cells"):
        fit(X, np.arange(30_000) % 2)


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        ([20, 60], ["20", "n/a?"], r"'x' holds text in row 1 \('n/a\?'\), but was numeric"),
        ([20, 60], NOONS[:2], "'x' holds a time in row 0"),
        (["a", "b"], [np.nan, 4.5], r"'x' holds a number in row 1 \(4.5\), but was text"),
        (NOONS[:2], [1, 2], "'x' holds a number in row 0"),
        (NOONS[:2], ["1 May", "2 May"], "'x' held times.*ISO 8601"),
    ],
)
def test_a_column_that_changed_its_kind(trained, given, message):
    model = fit(pd.DataFrame({"x": trained}), [0, 1])
    with pytest.raises(ValueError, match=message):
        model.predict(pd.DataFrame({"x": given}))


def test_text_levels_match_numbers_of_the_same_spelling():
    model = fit([["1"], ["2"], ["3+"]], [0, 1, 0])
    assert model.predict([[1.0], [2.0], [np.nan]]).tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (np.array([300, -2, 300]), [-2, 300]),
        (np.array([9.0, 2.0, 9.0], np.float32), [2, 9]),
        (pd.Series([9, 2, 9], dtype="Int64"), [2, 9]),
        (pd.Categorical(["b", "a", "b"], categories=["z", "b", "a"]), ["a", "b"]),
        (pd.Series(["b", "a", "b"]), ["a", "b"]),
        (["b", 1, "b"], [1, "b"]),
        ([2**70 + 1, 2**70, 2**70 + 1], [2**70, 2**70 + 1]),
        ([DAYS[1], DAYS[0], DAYS[1]], DAYS[:2]),
    ],
)
def test_labels_of_any_type(y, classes):
    labels = read_labels(y, 3)
    assert (labels.classes.tolist(), labels.numbers.tolist()) == (classes, [1, 0, 1])
    assert fit([[5], [3], [3]], y).score([[5], [3], [3]], y) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, np.nan], "missing label.*row 1"),
        (["a", np.nan], "missing label.*row 1"),
        (pd.array([None, 1]), "missing label.*row 0"),
        ([1, 2.5], "continuous.*2.5"),
        ([[0, 1], [1, 0]], "1d array"),
        (np.arange(1000), "1,000 classes; the limit is 256"),
        ([f"id{k}" for k in range(300)], "300 classes"),
    ],
)
def test_bad_labels(y, message):
    with pytest.raises(ValueError, match=message):
        read_labels(y, len(y))
