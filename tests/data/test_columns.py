"""Columns as people hold them: numbers and times as text, orders, intervals and identifiers."""

import datetime as dt
import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits, load_wine

import gpuodt
from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor
from gpuodt.constraints import FixedRoot
from gpuodt.data.schema import Column, Condition, Schema
from gpuodt.data.table import open_table
from gpuodt.tree import Tree
from tests import FIXTURES
from tests.tree.test_export_code import duckdb_on_frame, python_on_frame, sqlite_on_frame

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

SIZES = pd.CategoricalDtype(["XS", "S", "M", "L", "XL"], ordered=True)
Y = [0, 0, 0, 1, 1]
NOON = pd.Timestamp("2024-01-01 12:00")
NANOSECOND = pd.Timedelta(1, "ns")

# Training values for Y, the rule, and two new values that it parts.
CASES = {
    "a question mark": (["1", "2", "?", "10", "20"], "x <= 6 or missing", ["3", "15"]),
    "a blank": (["1", "2", " ", "10", "20"], "x <= 6 or missing", ["3", "15"]),
    "an error among numbers": ([1, 2, "#DIV/0!", 10, 20], "x <= 6 or missing", [3, 15]),
    "fractions": (["-1.5", "1e0", " 2.0 ", "10", "20"], "x <= 6", ["n/a", "15"]),
    "odd characters": (["-inf", "\u22122", "\xa02", "10", "20"], "x <= 6", ["\u22129", "inf"]),
    "only the marks matter": (["1", "5", "9", "?", "N/A"], "x is missing", ["3", "#REF!"]),
    "decimal commas": (["0,5", "1,5", "2", "10", "20"], "x <= 6", ["3,250", "7,5"]),
    "thousands": (["1", "2", "2.5", "1,000", "2,000.5"], "x <= 500", ["3", "1,500"]),
    "percentages": (["1%", "2%", "?", "12.5%", "20 %"], "x <= 7% or missing", ["3%", "15%"]),
    "ordered": (pd.Series(["S", "S", "M", "L", "L"], dtype=SIZES), "x <= M", ["XS", "XL"]),
    "intervals": (
        pd.cut([5, 5, 5, 15, 15], [0, 10, 20]),
        "x <= (0, 10]",
        pd.cut([5, 15], [0.0, 10.0, 20.0]),
    ),
    "float intervals": (
        pd.cut([5, 5, 5, 15, 15], [0.0, 10.0, 20.0]),
        "x <= (0.0, 10.0]",
        pd.cut([5, 15], [0, 10, 20]),
    ),
    "clock text": (["07:00", "08:15", "08:15", "13:40", "23:59"], "x <= 10:00", ["09:59", "10:01"]),
    "am and pm": (
        ["12:05 AM", "8:15 am", "8:15 am", "1:40 PM", "9:00 PM"],
        "x <= 10:00",
        ["9:59 AM", "12:00 PM"],
    ),
    "time objects": (
        [dt.time(hour, 15) for hour in (7, 8, 8, 13, 23)],
        "x <= 10:00",
        [dt.time(10), dt.time(10, 0, 0, 1)],
    ),
    "ISO text": (
        ["2024-01-01", "2024-01-02", "2024-01-02", "2024-01-04T00:00", "2024-02-01"],
        "x <= 2024-01-03",
        ["2024-01-03", "2024-01-03 00:01"],
    ),
    "zoned text": (
        [f"2024-01-01T{hour}:00+09:00" for hour in (10, 11, 11, 13, 14)],
        "x <= 2024-01-01 03:00:00 UTC",
        ["2024-01-01T03:00Z", "2024-01-01T02:30-01:00"],
    ),
    "month names": (
        ["30 April 2023", "4 May 2023", "4 May 2023", "6 May 2023", "Jun 1, 2023"],
        "x <= 2023-05-05",
        ["9 Jan 2023", "1 July 2023"],
    ),
    "day first": (
        ["30/04/2023", "04/05/2023", "04/05/2023", "06/05/2023", "01/06/2023"],
        "x <= 2023-05-05",
        ["09/01/2023", "01/07/2023"],
    ),
    "nanoseconds": (
        [NOON + step * NANOSECOND for step in (1, 1, 1, 2, 2)],
        "x <= 2024-01-01 12:00:00.000000001",
        [NOON, pd.Timestamp("2024-01-01 12:00:00.000001")],
    ),
}


def frame(values):
    return pd.DataFrame({"x": values})


def fit(values, y=Y, backend="numpy", **parameters):
    return OptimalTreeClassifier(1, backend=backend, **parameters).fit(frame(values), y)


def column_of(values):
    return fit(values, np.arange(len(values)) % 2).tree_.schema.columns[0]


@pytest.mark.parametrize("case", CASES)
def test_the_rule_and_its_predictions(case, backend, tmp_path):
    values, rule, new = CASES[case]
    model = fit(values, backend=backend)
    model.save(tmp_path / "model.json")
    for each in (model, gpuodt.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert each.export_text().startswith(f"{rule}  (")
        assert each.predict(frame(values)).tolist() == Y
        assert each.predict(frame(new)).tolist() == [0, 1]


NO_PYTHON = {"thousands", "am and pm", "month names", "day first", "nanoseconds"}
NO_SQL = NO_PYTHON | {"odd characters", "zoned text"}


@pytest.mark.parametrize("export", [python_on_frame, sqlite_on_frame, duckdb_on_frame])
@pytest.mark.parametrize("case", CASES)
def test_an_export_agrees_or_names_the_column(case, export):
    values, _, new = CASES[case]
    model = fit(values)
    if case in (NO_PYTHON if export is python_on_frame else NO_SQL):
        with pytest.raises(ValueError, match="'x'"):
            export(model, frame(values))
        return
    for X in (frame(values), frame(new), frame([*values, None])):
        if "intervals" in case and export is not python_on_frame:
            X = X.astype(object).map(str, na_action="ignore")  # databases have no such type
        assert export(model, X) == model.predict(X).tolist()


@pytest.mark.parametrize("case", CASES)
def test_scikit_learns_pipeline_reads_it_too(case):
    values, _, new = CASES[case]
    assert fit(values).to_sklearn().predict(frame(new)).tolist() == [0, 1]


@pytest.mark.parametrize("case", ["percentages", "ordered", "clock text"])
def test_the_plot_shows_the_rule(case):
    from matplotlib.figure import Figure

    values, rule, _ = CASES[case]
    ax = fit(values).plot(ax=Figure().subplots())
    assert any(rule in " ".join(text.get_text().split()) for text in ax.texts)


@pytest.mark.parametrize("max_thresholds", ["auto", None])
@pytest.mark.parametrize("kind", ["ordered", "time", "nanoseconds", "text"])
def test_a_new_kind_has_the_optimum_of_its_ranks(kind, max_thresholds, backend):
    rng = np.random.default_rng(0)
    ranks = pd.DataFrame(rng.integers(0, 90, (150, 2)), columns=["a", "b"])
    ranks = ranks.mask(rng.random(ranks.shape) < 0.1)
    y = rng.integers(0, 3, len(ranks))
    values = {
        "ordered": [f"level {90 - rank}" for rank in range(90)],
        "time": [dt.time(rank // 4, rank % 4) for rank in range(90)],
        "nanoseconds": [NOON + rank * 300 * NANOSECOND for rank in range(90)],
        "text": [f"{rank}.5%" for rank in range(90)],
    }[kind]
    X = ranks.apply(lambda column: column.map(dict(enumerate(values))))
    if kind == "ordered":
        X = X.astype(pd.CategoricalDtype(values, ordered=True))
    settings = {"min_samples_leaf": 2, "max_thresholds": max_thresholds}
    expected = OptimalTreeClassifier(2, backend="numpy", **settings).fit(ranks, y)
    model = OptimalTreeClassifier(2, backend=backend, **settings).fit(X, y)
    assert model.result_.objective == expected.result_.objective == (model.predict(X) != y).sum()


@pytest.mark.parametrize("method", ["GreedyTreeClassifier", "OptimalTreeClassifierCV"])
def test_other_methods_use_the_order(method):
    X = frame(pd.Series(["S", "S", "M", "L", "L"] * 4, dtype=SIZES))
    model = getattr(gpuodt, method)(backend="numpy").fit(X, Y * 4)
    assert model.predict(frame(["XS", "XL"])).tolist() == [0, 1]


def test_an_order_is_kept_by_arrow_and_an_unknown_level_answers_no():
    X = frame(CASES["ordered"][0])
    model = OptimalTreeClassifier(1, backend="numpy")
    assert model.fit(X, Y).predict(frame(["XXS"])).tolist() == [1]
    model.fit(pytest.importorskip("pyarrow").table(X), Y)
    assert model.predict(frame(["XS", "XL"])).tolist() == [0, 1]


def test_a_fixed_root_may_list_ordered_categories():
    root = FixedRoot("x", categories=["L", "XL"])
    model = fit(CASES["ordered"][0], constraints=[root])
    assert model.export_text().startswith("x in {L, XL}")
    assert model.result_.objective == 0


@pytest.mark.parametrize(
    "values",
    [
        ["02134", "10001", "94110"],
        ["02134", "10001", "?"],
        ["10001", "94110", None],
        pd.Categorical(["1.5", "2.5", "?"]),
        pd.Categorical(["08:15", "13:40"]),
        ["2", "3", "4", "5more"],
        ["NA", "None", "?"],
        ["1.2.10", "1.2.11", "1.3.12"],
        ["1_000", "2_000.5"],
        ["May", "June"],
        ["true", "false"],
    ],
)
def test_text_that_stays_categories(values):
    assert column_of(values).kind == "category"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([str(100 + at // 3) for at in range(120)], "40 different whole numbers as text"),
        (["1.5", "2.5"] * 9 + ["2.5 kg"], "'2.5 kg' in row 18, but is mostly numbers"),
        (["01/02/2024", "03/02/2024"], "day or the month first"),
        (["1,234", "2,345"], "decimals or thousands"),
        (["12%", "0.5"], "lacks the %"),
    ],
)
def test_doubtful_text_stays_categories_with_a_warning(values, message):
    with pytest.warns(UserWarning, match=message):
        assert column_of(values).kind == "category"


def test_percentages_and_plain_numbers_are_not_confused():
    percentages = fit(CASES["percentages"][0])
    assert percentages.predict(frame([3, 15])).tolist() == [0, 1]
    with pytest.raises(ValueError, match=r"0\.5% or 50%"):
        percentages.predict(frame([0.03, 0.15]))
    with pytest.raises(ValueError, match="'x' holds percentages"):
        fit([0.01, 0.02, 0.02, 0.1, 0.2]).predict(frame(["3%"]))


def test_a_target_is_read_as_a_column_is():
    model = OptimalTreeRegressor(1, backend="numpy")
    assert model.fit([[0], [1]], ["12.5%", "20%"]).predict([[0]]).tolist() == [12.5]
    with pytest.raises(ValueError, match=r"missing value .* in row 1"):
        model.fit([[0], [1]], ["12.5", "?"])


def test_another_spelling_of_a_category_is_named():
    model = fit(["North", "South"], [0, 1])
    with pytest.warns(UserWarning, match="'x' holds 'north '.*'North'"):
        model.predict(frame(["north "]))
    model.predict(frame(["East", "South"]))


def test_times_far_apart_compare_in_any_unit():
    model = fit(np.array(["2500-01-01", "2600-01-01"], "datetime64[D]"), [0, 1])
    assert model.predict(frame([NOON + NANOSECOND])).tolist() == [0]
    model = fit([NOON, NOON + NANOSECOND], [0, 1])
    assert model.result_.objective == 0
    assert model.predict([[dt.date(1, 1, 1)], [dt.date(9999, 1, 1)]]).tolist() == [0, 1]
    assert model.predict([[NOON], [NOON + NANOSECOND]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    "values", [["1.5", "?"], [dt.time(8, 15), dt.time(13)], ["4 May 2023", "x"]]
)
def test_a_stored_model_that_took_text_for_categories_still_does(values):
    column = Column("x", "category", tuple(map(str, values)))
    for added in ("ordered", "has_other", "spelling"):
        del vars(column)[added]
    split = Condition(0, "in", codes=(0,))
    children, counts = [(2, 1), (-1, -1), (-1, -1)], [[1, 1], [1, 0], [0, 1]]
    tree = Tree(Schema((column,), True), [split, None, None], children, counts, [0, 1])
    assert pickle.loads(pickle.dumps(tree)).apply(frame(values)).tolist() == [1, 2]


RANDOM = np.random.default_rng(0).permutation(40)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Id", range(1, 41)),
        ("customerID", RANDOM * 37 + 1000),
        ("order no.", RANDOM * 37),
        ("sample", RANDOM),
        ("case", range(15001, 15041)),
        ("name", [f"person {at}" for at in range(40)]),
    ],
)
def test_an_identifier_is_a_warning(name, values):
    X = pd.DataFrame({name: values, "size": RANDOM % 3})
    with pytest.warns(UserWarning, match=f"{name!r} looks like an identifier"):
        OptimalTreeClassifier(1, backend="numpy").fit(X, RANDOM % 2)


def test_real_features_are_no_identifiers():
    made = {
        "year": range(1980, 2020),
        "built": range(1980, 2020),
        "day": range(1, 41),
        "temperature": range(10, 50),
        "salary": RANDOM * 1234,
        "position": RANDOM,
        "store_id": RANDOM % 5,
        "paid": RANDOM * 7,
        "price index": RANDOM * 3,
    }
    loaders = (load_breast_cancer, load_diabetes, load_digits, load_wine)
    for X in [pd.DataFrame(made), *(load(as_frame=True).data for load in loaders)]:
        table = open_table(X)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for column in range(table.shape[1]):
                table.series(column)
        assert not caught


def test_a_fixed_root_on_a_time_of_day():
    model = fit(CASES["clock text"][0], constraints=[FixedRoot("x", dt.time(9, 30))])
    assert model.export_text().startswith("x <= 09:30 ")


def test_linked_clustering_draws_times_of_day():
    pytest.importorskip("pysat")
    from matplotlib.figure import Figure

    X = pd.DataFrame({"x": CASES["clock text"][0], "v": 1.0})
    model = gpuodt.ConstrainedTreeClustering(2, max_depth=1).fit(X)
    model.plot_clusters(X, ax=(ax := Figure().subplots()))
    (cut,) = ax.collections[-1].get_segments()
    assert 14 / 24 < cut[0, 0] < 1


@pytest.mark.parametrize(("case", "version"), [("ordered", 1), ("a blank", 3), ("nanoseconds", 3)])
def test_a_file_has_the_lowest_version_that_predicts_alike(case, version, tmp_path):
    fit(CASES[case][0]).save(path := tmp_path / "model.json")
    assert json.loads(path.read_text())["version"] == version


def test_version_3_stays_readable():
    model = gpuodt.load(FIXTURES / "model-v3.json")
    X = pd.DataFrame({"at": ["9:00", "15:00", "15:00"], "rate": ["9,5%", "1,5%", "9,5%"]})
    assert model.predict(X).tolist() == [0, 0, 1]
