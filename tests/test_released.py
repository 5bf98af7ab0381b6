"""What gpuodt 0.1.0 stored opens whole. `fixtures/released/make.py` says how it was made."""

import json
import pickle
import re
import shutil
import sys
import warnings
from pathlib import Path

import pytest
from sklearn.base import clone

import gpuodt
from gpuodt.data import prepare
from tests import FIXTURES
from tests.support.clock import FakeClock

FOLDER = FIXTURES / "released"
# The pickles name the user's module as it was imported then.
sys.path.append(str(FOLDER))
import released_inputs as user  # noqa: E402
from released_facts import facts  # noqa: E402

MODELS = sorted(path.name for path in (FOLDER / "models").iterdir())
SINGLE_MODELS = [name for name in MODELS if not name.startswith(("size-frontier", "unfitted"))]
CHECKPOINTS = sorted(path.stem for path in (FOLDER / "checkpoints").iterdir())
SOLVERS = {"cp": "ortools", "column-generation": "highspy", "mdboost": "highspy"}
SOLVERS |= {"linked-clustering": "pysat"}


def read_expected(name):
    return json.loads((FOLDER / "expected" / f"{name}.json").read_text())


def open_model(file):
    """The model, its dataset's name and rows, and what 0.1.0 read from the same file."""
    name, kind = file.split(".")
    path, expected = FOLDER / "models" / file, read_expected(name)
    with warnings.catch_warnings(action="error"):
        model = gpuodt.load(path) if kind == "json" else pickle.loads(path.read_bytes())
    return model, expected["dataset"], user.DATASETS[expected["dataset"]][0][:30], expected[kind]


def assert_holds(found, expected, where="model"):
    """All that was there is still there. A later release may have added keys."""
    if isinstance(expected, dict):
        assert expected.keys() <= found.keys(), where
        for key in expected:
            assert_holds(found[key], expected[key], f"{where}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for at, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, f"{where}[{at}]")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-12, nan_ok=True), where
    else:
        assert found == expected, where


@pytest.mark.parametrize("file", MODELS)
def test_it_opens_whole(file):
    model, _, X, expected = open_model(file)
    assert_holds(facts(model, X), expected)
    assert_holds(facts(pickle.loads(pickle.dumps(model)), X), expected)
    assert type(model).__name__ in repr(model)
    if hasattr(model, "result_"):
        assert model.result_.status in repr(model.result_)


@pytest.mark.parametrize("file", SINGLE_MODELS)
def test_it_can_be_saved_and_exported(file, tmp_path):
    model, _, X, expected = open_model(file)
    model.save(tmp_path / "again.json")
    kept = {key: expected[key] for key in ("predict", "text", "result_")}
    assert_holds(facts(gpuodt.load(tmp_path / "again.json"), X), kept)
    if hasattr(model, "to_python"):
        exec(model.to_python(), names := {})
        rows = X.to_dict("records") if hasattr(X, "to_dict") else X
        assert [names["predict"](row) for row in rows] == model.predict(X).tolist()


# These are not the best tree for their parameters, so a refit finds another.
NOT_THE_BEST = ("from-", "stopped")
# A later release reads these columns as ordered, and so searches other tests.
READ_ANEW = ("spelled-columns", "intervals")


@pytest.mark.parametrize(
    "file", [name for name in SINGLE_MODELS if not name.startswith(NOT_THE_BEST)]
)
def test_a_refit_is_as_good(file):
    model, dataset, _, expected = open_model(file)
    if solver := SOLVERS.get(Path(file).stem):
        pytest.importorskip(solver)
    if "<not saved" in repr(model.get_params()):
        with pytest.raises((TypeError, ValueError), match=r"constraints|objective"):
            user.fit(model, dataset)
        return
    assert clone(model).get_params().keys() == model.get_params().keys()
    result, before = user.fit(model, dataset).result_, expected["result_"]
    assert result.optimal >= before["optimal"]
    if not file.startswith(READ_ANEW):
        assert result.objective == pytest.approx(before["objective"], rel=1e-6)


def test_an_unfitted_pickle_fits_under_its_constraint():
    model, dataset, *_ = open_model("unfitted.pickle")
    assert user.fit(model, dataset).result_.constraints[0]["min_rows"] >= 5


def test_every_released_estimator_is_stored():
    assert (
        len({read_expected(Path(file).stem)["pickle"].get("class") for file in MODELS} - {None})
        == 11
    )


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_resumes_with_its_work(name, tmp_path, monkeypatch):
    monkeypatch.setattr(prepare, "affords_moves", lambda *_: False)  # the saved search alone
    expected = read_expected(f"checkpoint-{name}")
    slack = 1e-6 * abs(expected["optimum"])

    def resume(**parameters):
        path = shutil.copy(FOLDER / "checkpoints" / f"{name}.npz", tmp_path / "search.npz")
        kind = getattr(gpuodt, expected["estimator"])
        model = kind(
            **expected["parameters"], checkpoint=path, backend="cpu", n_jobs=1, **parameters
        )
        model._clock = FakeClock(1e-4)
        return user.fit(model, expected["dataset"]).result_

    # With no time to search, all that the result has comes from the file.
    with warnings.catch_warnings(action="ignore"):
        at_once = resume(time_limit=1e-9)
    assert at_once.objective <= expected["stopped"]["objective"] + slack
    assert at_once.lower_bound >= expected["stopped"]["lower_bound"] - slack

    result = resume()
    assert result.optimal
    assert result.objective == pytest.approx(expected["optimum"], rel=1e-6)
    assert re.search(r"\d+ distinct tests", expected["scope"])[0] in result.scope
    # At depth 3 the search is one block, of which 0.1.0 stored only the best tree. Deeper, at least
    # half of the work that the file saved then is still saved.
    if "max_depth" in expected["parameters"]:
        assert result.subtrees < sum(expected["subtrees"].values()) / 2
