"""The ONNX model, run by onnxruntime and held to `predict`."""

import datetime as dt
import json
import math

import numpy as np
import pandas as pd
import pytest

from tests.data.test_columns import CASES, Y
from tests.fixtures.trees import as_frame, chain_model, mixed_model, mixed_rows
from tests.support.tasks import case
from tests.tree.test_export_code import COLUMNS, each_row_its_own_leaf, fit

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def run(model, feeds):
    exported = model.to_onnx()
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        exported.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    assert {each.name for each in session.get_inputs()} == set(feeds)
    names = [each.name for each in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def labels(model, X):
    return run(model, model.onnx_inputs(X))["label"].tolist()


def by_hand(rows, declared):
    """An input as the manual describes it, made without the library."""
    values = [row[declared.name] for row in rows]
    kind = declared.type.tensor_type.elem_type
    if kind == onnx.TensorProto.STRING:
        return np.array([[value or ""] for value in values], object)
    if kind == onnx.TensorProto.DOUBLE:
        return np.array([[np.nan if value is None else value] for value in values], np.float64)
    if declared.name != "a-b":
        start, tick = dt.datetime(1970, 1, 1), dt.timedelta(microseconds=1)
        values = [value and (value.replace(tzinfo=None) - start) // tick for value in values]
    return np.array([[-(2**63) if value is None else value] for value in values], np.int64)


@pytest.mark.parametrize(("n_splits", "seed"), [(0, 0), (1, 1), (60, 4), (150, 5)])
def test_every_kind_of_condition(n_splits, seed):
    model, rows = mixed_model(n_splits, seed), mixed_rows(300, seed)
    exported, whole = model.to_onnx(), as_frame(rows)
    own = {each.name: by_hand(rows, each) for each in exported.graph.input}
    # A column with fractional cuts is one of doubles, to which its large integers are rounded.
    is_rounded = "a-b" in own and own["a-b"].dtype == np.float64
    given = whole.astype({"a-b": float}) if is_rounded else whole
    for feeds, frame in [(own, given), (model.onnx_inputs(whole), whole)]:
        found = run(model, feeds)
        assert found["label"].tolist() == model.predict(frame).tolist()
        assert found["probabilities"].tolist() == model.predict_proba(frame).tolist()
    assert json.loads(exported.metadata_props[0].value) == model.classes_.tolist()


@pytest.mark.parametrize("kind", COLUMNS)
def test_every_kind_of_column(kind):
    frame = pd.DataFrame({"x": COLUMNS[kind]})
    assert labels(each_row_its_own_leaf(frame), frame) == list(range(8))


@pytest.mark.parametrize("name", [name for name in CASES if name != "nanoseconds"])
def test_columns_that_were_read_from_text(name):
    values, _, new = CASES[name]
    model = fit(pd.DataFrame({"x": values}), Y)
    for X in (pd.DataFrame({"x": each}) for each in (values, new, [*values, None])):
        assert labels(model, X) == model.predict(X).tolist()


@pytest.mark.parametrize(
    ("training", "new"),
    [
        ([0.05, 0.15], [0.1, math.nextafter(0.1, 1)]),
        ([2**60, 2**60 + 1], [0.5, np.inf]),
        ([2.0**70, 2.0**70 + 2**18], pd.Series([2**70, 2**70 + 1], dtype=object)),
        (pd.Categorical([2**60, 2**60 + 1]), [2**60, 2**60 + 2]),
        (["", "nan"], ["", "?"]),
        (
            pd.to_datetime(["2024-01-01", "2024-01-03"]),
            pd.Timestamp("2024-01-02").as_unit("ns") + pd.to_timedelta([0, 1]),
        ),
    ],
)
def test_values_at_a_cut(training, new):
    model, new = fit(pd.DataFrame({"x": training}), [0, 1]), pd.DataFrame({"x": new})
    assert labels(model, new) == model.predict(new).tolist() == [0, 1]


def test_a_frames_missing_text_is_missing():
    model = fit(pd.DataFrame({"job": ["a", "b", "c", None]}), [1, 1, 1, 0])
    feeds = {"job": np.array([["a"], ["new"], [None], [np.nan], [pd.NA], [""]], object)}
    assert run(model, feeds)["label"].tolist() == [1, 1, 0, 0, 0, 0]


def test_a_column_with_the_name_of_an_output():
    frame = pd.DataFrame({"label": [0, 0, 1, 1], "label_": 0, "_0": [0, 1, 0, 1]})
    model = fit(frame, range(4), depth=2)
    assert list(model.onnx_inputs(frame)) == ["label__", "_0"]
    assert labels(model, frame) == [0, 1, 2, 3]


@pytest.mark.parametrize("y", [[False, True], [1.0, 2.0], ["", "é"], [-1, 2**40]])
def test_labels_keep_their_type(y):
    assert list(map(repr, labels(fit([[0], [1]], y), [[0], [1]]))) == list(map(repr, y))


@pytest.mark.parametrize("kind", ["costs", "squared", "outputs", "clusters", "policy", "survival"])
def test_every_kind_of_tree(kind):
    each = case(kind, 0)
    model = each.fit()
    found, expected = run(model, model.onnx_inputs(each.X)), model.predict(each.X)
    name = "label" if kind in ("costs", "clusters", "policy") else "value"
    assert found[name].reshape(expected.shape).tolist() == expected.tolist()


def test_hundreds_of_levels():
    model, frame = chain_model(150, 1), pd.DataFrame({"x": range(151)})
    assert labels(model, frame) == model.predict(frame).tolist()


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        (CASES["nanoseconds"][0][2:4], "within a microsecond"),
        (np.array([2**63 + 1, 2**63 + 2], np.uint64), "fit neither"),
    ],
)
def test_what_onnx_cannot_hold(values, cause):
    with pytest.raises(ValueError, match=cause):
        fit(pd.DataFrame({"x": values}), [0, 1]).to_onnx()
