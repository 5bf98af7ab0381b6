"""`save` and `load`."""

import datetime as dt
import decimal
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpuodt import OptimalTreeClassifier, OptimalTreeClassifierCV, load
from tests import FIXTURES
from tests.fixtures.trees import as_frame, chain_model, mixed_model, mixed_rows
from tests.support.files import damaged

VERSION_1 = FIXTURES / "model-v1.json"


def reloaded(model, folder):
    model.save(folder / "model.json")
    return load(str(folder / "model.json"))


def test_everything_comes_back(tmp_path):
    model = mixed_model(60, seed=0).set_params(max_depth=None, split_penalty=0.5, backend="cuda")
    copy, frame = reloaded(model, tmp_path), as_frame(mixed_rows(200))
    assert type(copy) is OptimalTreeClassifier
    assert copy.get_params() == model.get_params()
    assert copy.result_ == model.result_
    assert copy.result_.history[0].lower_bound == 2
    assert (copy.tree_.schema, copy.tree_.conditions) == (
        model.tree_.schema,
        model.tree_.conditions,
    )
    assert copy.feature_names_in_.tolist() == list(frame)
    assert copy.n_features_in_ == frame.shape[1]
    assert (copy.predict_proba(frame) == model.predict_proba(frame)).all()


@pytest.mark.parametrize(
    "labels",
    [
        np.array([3, 200], np.uint8),
        np.array([2**63, 2**64 - 1], np.uint64),
        np.array([False, True]),
        np.array([1, 2], np.float32),
        np.array(["1", "é\n"]),
        np.array([b"\xff", b"a"]),
        np.array([1, 2], "datetime64[ns]"),
        np.array([1, 2], "timedelta64[D]"),
        np.array([1, "1"], object),
        np.array([dt.date(2024, 1, 1), dt.date(2024, 1, 2)]),
        np.array([dt.datetime(2024, 1, day, tzinfo=dt.UTC) for day in (1, 2)]),
        np.array([decimal.Decimal("0.10"), decimal.Decimal(2)]),
    ],
    ids=lambda labels: f"{labels.dtype}-{type(labels[0]).__name__}",
)
def test_labels_keep_their_types(labels, tmp_path):
    copy = reloaded(OptimalTreeClassifier(backend="numpy").fit([[0], [1]], labels), tmp_path)
    assert copy.classes_.dtype == labels.dtype
    assert list(map(repr, copy.predict([[0], [1]]))) == list(map(repr, labels))
    assert not hasattr(copy, "feature_names_in_")


def test_parameters_that_json_lacks(tmp_path):
    model = mixed_model(1, 0).set_params(max_depth=np.int64(2), checkpoint=Path("c"), devices=(1,))
    model.set_params(time_limit=np.inf)
    copy = reloaded(model, tmp_path)
    assert (copy.max_depth, copy.checkpoint, copy.devices, copy.time_limit) == (2, "c", [1], None)
    assert "Infinity" not in (tmp_path / "model.json").read_text()


def test_cross_validation_saves_the_tree_that_it_chose(tmp_path):
    X, y = np.arange(30)[:, None], np.arange(30) > 14
    model = OptimalTreeClassifierCV(backend="numpy").fit(X, y)
    copy = reloaded(model, tmp_path)
    assert copy.get_params() == model.best_estimator_.get_params()
    assert (copy.predict(X) == y).all()


def test_a_very_deep_tree(tmp_path):
    assert reloaded(chain_model(1500, 1), tmp_path).get_depth() == 1500


def test_version_1_stays_readable():
    model = load(VERSION_1)
    frame = pd.DataFrame(
        {
            "age": [30, 30, None, 60, 60, 60, 60],
            "job": ["admin", "pilot", "café", "admin", "admin", "admin", None],
            "member": [True, True, True, False, True, True, True],
            "joined": pd.to_datetime(["2024-01-31"] * 5 + ["2024-02-01"] * 2),
        }
    )
    assert model.predict(frame).tolist() == ["yes", "no", "yes", "no", "yes", "no", "yes"]
    assert model.predict_proba(frame)[0].tolist() == [0.25, 0.75]
    assert (model.max_depth, model.result_.objective, model.result_.optimal) == (4, 1, True)


def test_version_1_is_still_what_is_written(tmp_path):
    load(VERSION_1).save(tmp_path / "again.json")
    old, new = (json.loads(path.read_text()) for path in (VERSION_1, tmp_path / "again.json"))
    assert old.pop("parameters").items() <= new.pop("parameters").items()
    assert old == new


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [
        ("version", 4, "format 4.*Upgrade"),
        ("version", "1", "damaged"),
        ("estimator", "OptimalTreeOracle", "Upgrade"),
        ("format", "other", "not a gpuodt model"),
        ("tree nodes", [], "no nodes"),
        ("tree nodes 0 yes", 0, "child of its own"),
        ("tree nodes 0 yes", 99, "one tree"),
        ("tree nodes 0 yes", 2, "one tree"),
        ("tree nodes 0 counts", [1, 1], "sum of its children"),
        ("tree nodes 0 counts", [1], "count for each class"),
        ("tree nodes 0 if column", 9, "no column 9"),
        ("tree nodes 0 if operator", "in", "does not apply"),
        ("tree nodes 0 if threshold", "0 OR 1", "'threshold' holds"),
        ("tree nodes 0 if threshold", float("nan"), "not finite"),
        ("tree nodes 1 if codes", [7], "lacks"),
        ("tree nodes 7 if threshold", "2024-01-31' --", "not a time"),
        ("tree nodes 7 if threshold", "2024-02-31 00:00:00", "damaged"),
        ("tree columns 0 kind", "colour", "unknown kind"),
        ("tree columns 1 levels", ["a", 1], "levels"),
        ("tree classes dtype", "nonsense", "damaged"),
        ("tree classes values", [None, []], "not a label"),
        ("result history", [[1]], "damaged"),
        ("result", {}, "is missing"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(place, value, cause, tmp_path):
    path = damaged(VERSION_1, place, value, tmp_path)
    with pytest.raises(ValueError, match=cause):
        load(path)


@pytest.mark.parametrize("content", [b"", b"[]", b"\x80\x04\x95", VERSION_1.read_bytes()[:500]])
def test_other_content_is_refused(content, tmp_path):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ValueError, match=re.escape("bad.json' is not a gpuodt model")):
        load(tmp_path / "bad.json")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, text, **options):
        path.write_bytes(text[:10].encode())
        raise OSError("No space left on device")

    path = tmp_path / "model.json"
    path.write_text("old")
    with pytest.raises(ValueError, match="cannot hold the label"):
        mixed_model(1, 0, classes=[dt.time(1), dt.time(2)]).save(path)
    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        mixed_model(1, 0).save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        mixed_model(1, 0).save(tmp_path / "nowhere" / "model.json")
