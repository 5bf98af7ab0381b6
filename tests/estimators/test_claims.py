"""What a fit says of its proof: which tests it covers, or that there is none."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning
from typer.testing import CliRunner

import gpuodt
from gpuodt import OptimalTreeClassifier, search
from gpuodt import constraints as c
from gpuodt.cli.app import app
from gpuodt.estimators.fitting.querying import QueryTraining
from tests.support.clock import FakeClock

WINE = load_wine(return_X_y=True)


def noise(n_rows=300, n_columns=30):
    rng = np.random.default_rng(0)
    return rng.integers(0, 2, (n_rows, n_columns)), rng.integers(0, 2, n_rows)


def hurried(model):
    model._clock = FakeClock(0.01)
    return model.set_params(time_limit=0.05, backend="numpy")


def said(model):
    drawn = " ".join(text.get_text() for text in model.plot(Figure().add_subplot()).texts)
    return repr(model.result_), drawn, model._repr_html_()


def fit_command(*arguments):
    return CliRunner().invoke(app, ["fit", "--example", "wine", "--backend", "cpu", *arguments])


@pytest.mark.parametrize("parameters", [{"max_thresholds": 3}, {"expert": {"block_depth": 4}}])
def test_a_proof_over_chosen_cuts_says_so(parameters, tmp_path):
    model = OptimalTreeClassifier(2, backend="cpu", **parameters).fit(*WINE)
    model.save(tmp_path / "model.json")
    for each in (model, gpuodt.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        shown, drawn, page = said(each)
        assert "status='optimal' (over chosen cuts only)" in shown
        assert "optimal over chosen cuts only" in drawn
        assert "optimal over chosen cuts only" in page


def test_a_proof_over_chosen_subsets_says_so():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"town": rng.choice([*"abcdefgh"], 99), "age": rng.random(99)})
    model = OptimalTreeClassifier(2, backend="cpu").fit(X, rng.integers(0, 2, 99))
    assert all("over chosen subsets of categories only" in text for text in said(model))


@pytest.mark.parametrize("data", [WINE, noise()], ids=["real", "binary"])
def test_a_full_proof_is_silent_and_unqualified(data):
    with warnings.catch_warnings(action="error"):
        model = OptimalTreeClassifier(2, backend="cpu").fit(*data)
        model.size_frontier()
    assert all("optimal" in text and "chosen" not in text for text in said(model))


def test_the_command_line_qualifies_the_proof():
    assert "Status:    optimal, proven" in fit_command("--depth", "2").stdout
    chosen = fit_command("--depth", "2", "--max-thresholds", "3")
    assert "Status:    optimal over chosen cuts only, proven" in chosen.stdout


def test_the_command_line_s_plot_qualifies_the_proof(tmp_path):
    fit_command("--depth", "2", "--max-thresholds", "3", "--plot", str(tmp_path / "tree.svg"))
    assert "optimal over chosen cuts only" in (tmp_path / "tree.svg").read_text(encoding="utf-8")


def test_the_command_line_tells_of_a_time_out_once():
    run = fit_command("--depth", "2", "--time-limit", "1e-9", "--max-thresholds", "50")
    words = " ".join(run.stdout.split())
    assert (run.exit_code, run.stderr, words.count("not proven")) == (0, "", 1)
    assert "Raise --time-limit" in words


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("OptimalTreeClassifier", {}),
        ("OptimalTreeClassifier", {"objective": "f1"}),
        ("OptimalTreeRegressor", {}),
        ("OptimalTreeClustering", {}),
        ("OptimalForestClassifier", {"method": "lpboost"}),
        ("CPTreeClassifier", {}),
    ],
)
def test_a_time_out_warns_once_with_the_limit_and_the_gap(name, parameters):
    if name == "CPTreeClassifier":
        pytest.importorskip("ortools")
    model = hurried(getattr(gpuodt, name)(5, **parameters))
    with pytest.warns(ConvergenceWarning) as caught:
        model.fit(*noise())
    (warning,) = (each for each in caught if each.category is ConvergenceWarning)
    assert model.result_.status == "time_limit"
    for words in ("time_limit=0.05", f"gap of {model.result_.gap:,.10g}.", "Raise time_limit"):
        assert words in str(warning.message)
    assert warning.filename == __file__


def test_a_forest_that_runs_out_of_trees_names_that_limit():
    model = gpuodt.OptimalForestClassifier(1, max_estimators=1, backend="cpu", regularization=0.9)
    with pytest.warns(ConvergenceWarning, match="Raise max_estimators"):
        model.fit(*noise())


def test_a_heuristic_promises_nothing_and_is_silent():
    with warnings.catch_warnings(action="error"):
        model = gpuodt.GreedyTreeClassifier(max_depth=2).fit(*noise())
    assert not model.result_.optimal


def test_a_frontier_warns_once():
    with pytest.warns(ConvergenceWarning, match=r"frontier.*time_limit=0.05.*gap") as caught:
        hurried(OptimalTreeClassifier(5)).size_frontier(*noise())
    assert [each.filename for each in caught] == [__file__]


def test_an_imprecise_fit_warns_and_is_saved(tmp_path, monkeypatch):
    def imprecise(*job, solve=search.solve):
        solution = solve(*job)
        result = solution.result
        return solution._replace(result=replace(result, status="imprecise", lower_bound=1.0))

    monkeypatch.setattr(search, "solve", imprecise)
    with pytest.warns(ConvergenceWarning, match="arithmetic.*most extreme"):
        model = OptimalTreeClassifier(1, backend="numpy").fit(*noise())
    model.save(tmp_path / "model.json")
    loaded = gpuodt.load(tmp_path / "model.json")
    assert loaded.result_ == model.result_
    assert "not proven optimal" in said(loaded)[1]


@pytest.mark.parametrize(
    "constraint",
    [
        lambda **how: c.DemographicParity(0, 1, **how),
        lambda **how: c.EqualOpportunity(0, 1, **how),
        lambda **how: c.LDiversity(0, 2, **how),
    ],
    ids=["parity", "opportunity", "diversity"],
)
def test_a_protected_column_is_tested_only_on_request(constraint):
    X, _ = noise(200, 3)
    y = X[:, 0] ^ (np.arange(200) % 10 == 0)
    if isinstance(constraint(), c.LDiversity):
        X[:, 0] = 2 * X[:, 0] + np.arange(200) % 2
    models = [
        OptimalTreeClassifier(1, constraints=[each], backend="cpu").fit(X, y)
        for each in (constraint(), constraint(exclude=False))
    ]
    assert [0 in model.tree_.used_columns for model in models] == [False, True]


def test_a_fixed_root_on_a_protected_column_names_the_way_out():
    model = OptimalTreeClassifier(1, constraints=[c.DemographicParity(0, 1), c.FixedRoot(0)])
    with pytest.raises(gpuodt.InfeasibleError, match="exclude=False"):
        model.fit(*noise(50, 3))


def test_a_frontier_does_not_end_on_a_proof_that_only_a_small_size_has(monkeypatch):
    def solve(training, problem, options, solve=QueryTraining.solve):
        if problem.max_leaves:
            return solve(training, problem, options)
        found = solve(training, replace(problem, max_leaves=3), options)
        result = replace(found.result, status="time_limit", objective=1e3, lower_bound=0.0)
        return found._replace(result=result)

    monkeypatch.setattr(QueryTraining, "solve", solve)
    model = OptimalTreeClassifier(2, constraints=[c.Apart([0, 1])], backend="cpu")
    with pytest.warns(ConvergenceWarning, match="1 of its 2 sizes"):
        frontier = model.size_frontier(*noise())
    assert [each.result_.optimal for each in frontier] == [True, False]


def test_a_pickled_constraint_keeps_the_default_of_its_day():
    stored = (
        b"ccopy_reg\n_reconstructor\n(cgpuodt.constraints\nLDiversity\nc__builtin__\nobject\nNtR"
        b"(dVcolumn\nVsex\nsVdistinct\nI2\nsVexclude\nI00\nsb."
    )
    assert pickle.loads(stored) == c.LDiversity("sex", 2, exclude=False) != c.LDiversity("sex", 2)
