"""Clustering under links as its users meet it: errors, stopping, files, plots and the command."""

import json
import pickle
import re
import sqlite3
from contextlib import closing, nullcontext
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import typer
from matplotlib import pyplot
from matplotlib.figure import Figure
from sklearn.datasets import load_wine
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from typer.testing import CliRunner

from gpuodt import ConstrainedTreeClustering, InfeasibleError, NoTreeFoundError, load
from gpuodt.cli.cluster import cluster
from gpuodt.cli.predict import predict
from gpuodt.cli.show import show
from gpuodt.methods.linked_clustering import clauses
from gpuodt.methods.linked_clustering.formula import Formula
from gpuodt.methods.linked_clustering.sat import Sat
from gpuodt.search.budget import Budget, OutOfTime
from tests import ROOT
from tests.support import naive_clustering as naive
from tests.support.clock import FakeClock

LINE = pd.DataFrame({"age": [20, 21, 40, 41, 60, 61], "pay": [1.5] * 6})
ENDS = {"must_link": [(0, 5)], "cannot_link": [(1, 2)]}
LABELS = [0, 0, 1, 1, 0, 0]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model():
    return ConstrainedTreeClustering(2, 2, objective="split").fit(LINE, **ENDS)


@pytest.mark.parametrize(
    ("settings", "links", "words"),
    [
        (
            {},
            {"must_link": [(0, 3), (3, 1), (4, 5)], "cannot_link": [(1, 0)]},
            "row 0 and row 1 cannot link, but row 0 must link to row 3, row 3 must link to row 1.",
        ),
        (
            {},
            {"must_link": [(2, 3)], "cannot_link": [(0, 1), (1, 2), (0, 3), (4, 5), (0, 4)]},
            "any depth: row 0 cannot link to row 1, row 0 cannot link to row 3, row 1 cannot link "
            "to row 2, row 2 must link to row 3. Raise n_clusters",
        ),
        ({"max_depth": 1}, ENDS, "depth is too small"),
        ({"n_clusters": 1}, ENDS, "row 1 cannot link to row 2"),
        ({"n_clusters": 6}, ENDS, "5 groups, too few for 6"),
    ],
)
def test_infeasible_links_are_explained(settings, links, words):
    with pytest.raises(InfeasibleError, match=re.escape(words)):
        ConstrainedTreeClustering(**settings).fit(LINE, **links)


def test_equal_rows_cannot_be_parted():
    with pytest.raises(InfeasibleError, match="row 0 equals row 2"):
        ConstrainedTreeClustering().fit([[1], [5], [1]], cannot_link=[(0, 2)])


@pytest.mark.parametrize(
    ("settings", "X", "links", "words"),
    [
        ({}, LINE, [(0, 6)], "from 0 to 5"),
        ({}, LINE, [(0, -1)], "from 0 to 5"),
        ({}, LINE, [(0, 1), (2, 2)], r"must_link\[1\].*itself"),
        ({}, LINE, [(0, 1.5)], "whole numbers"),
        ({}, LINE, [(0, np.nan)], "whole numbers"),
        ({}, LINE, [("a", "b")], "pairs of row positions"),
        ({}, LINE, (0, 1), "pairs of row positions"),
        ({}, LINE, [(0, 1), (2,)], "differ in length"),
        ({"n_clusters": 7}, LINE, None, "more than the rows"),
        ({"n_clusters": 3, "max_depth": 1}, LINE, None, "max_depth=2 or more"),
        ({"n_clusters": 0}, LINE, None, "n_clusters"),
        ({"epsilon": -1}, LINE, None, "epsilon"),
        ({"objective": "md"}, LINE, None, "objective"),
        ({"smart_pairs": "no"}, LINE, None, "smart_pairs"),
        ({}, LINE.assign(town=list("aabbcc")), None, "'town' holds text"),
        ({}, LINE.assign(pay=[1, 2, None, 3, 4, 5]), None, "'pay' is missing.*row 2"),
        ({}, np.zeros((10_001, 1)), None, "at most 10,000"),
        ({"smart_pairs": False}, np.zeros((9_000, 1)), None, "smart_pairs on"),
        ({"max_depth": 30}, np.zeros((100, 1)), None, "Lower max_depth"),
    ],
)
def test_bad_input_is_named_and_loses_no_fit(model, settings, X, links, words):
    with pytest.raises(ValueError, match=words):
        model.set_params(**settings).fit(X, must_link=links)
    assert model.labels_.tolist() == LABELS


@pytest.mark.parametrize("form", [set, iter, np.array, pd.DataFrame, lambda pairs: pairs * 2])
def test_links_in_any_container(model, form):
    links = {name: form(pairs) for name, pairs in ENDS.items()}
    assert model.fit_predict(LINE, **links).tolist() == LABELS


def test_edges():
    assert ConstrainedTreeClustering(1, 0).fit([[3]]).result_.split is None
    assert ConstrainedTreeClustering(1).fit(LINE).result_.diameter == 100
    assert ConstrainedTreeClustering(6, 20).fit_predict(LINE).tolist() == list(range(6))
    for values in (
        [0, 1e-9, 2e-9, 9e-9],
        [-1e308, -9e307, -8e307, 1e308],
        np.array([0, 1, 2, 9]) + 2**60,
        [True, True, True, False],
        pd.to_datetime(["2024-01-01", "2024-01-02", "2024-01-03", "2024-02-01"]),
    ):
        X = pd.DataFrame({"x": values})
        fitted = ConstrainedTreeClustering().fit(X)
        fitted.save("model.json")
        assert load("model.json").predict(X).tolist() == fitted.labels_.tolist() == [0, 0, 0, 1]
        if X.dtypes["x"].kind in "bM":
            ax = fitted.plot_clusters(X, ax=Figure().subplots())
            assert len(ax.collections[-1].get_segments()) == 1


def hard_problem():
    X, y = load_wine(return_X_y=True)
    pairs = np.random.default_rng(0).permutation(178)[:100].reshape(-1, 2)
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    return X, {"must_link": pairs[same], "cannot_link": pairs[~same]}


@pytest.mark.parametrize("status", ["time_limit", "interrupted"])
def test_a_stopped_fit_keeps_its_best(status, monkeypatch):
    X, links = hard_problem()
    model, clock = ConstrainedTreeClustering(3, time_limit=100), FakeClock(tick=0)

    def stop(budget, objective, bound, record=Budget.record):
        record(budget, objective, bound)
        if len(budget.history) == 1 and not clock.tick:
            clock.tick, clock.interrupt_at = (100, None) if status == "time_limit" else (1, 2)

    monkeypatch.setattr(Budget, "record", stop)
    model._clock = clock
    with pytest.raises(KeyboardInterrupt) if status == "interrupted" else nullcontext():
        model.fit(X, **links)
    result = model.result_
    assert (result.status, result.verdict, result.guarantee) == (status, "feasible", None)
    assert result.gap > 0
    assert naive.honours(model.predict(X), *links.values())
    measured = naive.measure(naive.pair_distances(X), model.labels_)
    assert (result.diameter, result.split) == pytest.approx(measured)


def test_unknown_is_not_infeasible():
    model = ConstrainedTreeClustering(time_limit=3)
    model._clock = FakeClock()
    with pytest.raises(NoTreeFoundError, match="unknown"):
        model.fit(LINE, cannot_link=[(0, 1)])
    assert not hasattr(model, "tree_")


@pytest.mark.parametrize("signal", [OutOfTime, KeyboardInterrupt])
def test_the_solver_stops_within_a_call(signal):
    """Thirty pigeons in 29 holes would keep it for good."""
    polls = iter(range(3))

    def poll():
        if next(polls, None) is None:
            raise signal

    sat = Sat(poll)
    formula = Formula(sat.add, lambda: None, np.zeros((30, 1), int), 29, None, np.arange(30))
    formula.add_pairs(clauses.apart, np.column_stack(np.triu_indices(30, 1)))
    with pytest.raises(signal), closing(sat):
        sat.solve(10**9)


def test_the_solver_keeps_to_its_budget():
    """It reads an interrupt where it reads the budget. Glucose does so only at a restart."""
    with closing(Sat(lambda: None)) as sat:
        formula = Formula(sat.add, lambda: None, np.zeros((30, 1), int), 29, None, np.arange(30))
        formula.add_pairs(clauses.apart, np.column_stack(np.triu_indices(30, 1)))
        assert sat.solve(5) is None
        assert sat.conflicts < 30


def test_exports_and_files_agree(model):
    model.save("model.json")
    loaded, names = load("model.json"), {}
    assert loaded.export_text() == model.export_text()
    assert "age <= 30" in model.export_text()
    assert (loaded.result_, loaded.get_params()) == (model.result_, model.get_params())
    exec(loaded.to_python(), names)
    with closing(sqlite3.connect(":memory:")) as db:
        LINE.to_sql("t", db)
        by_sql = [each for (each,) in db.execute(f"SELECT {loaded.to_sql()} FROM t")]
    assert by_sql == [names["predict"](row) for row in LINE.to_dict("records")] == LABELS
    for other in (loaded, pickle.loads(pickle.dumps(model)), loaded.to_sklearn()):
        assert other.predict(LINE).tolist() == LABELS
    assert loaded.to_dot().count("cluster 0") >= 2
    assert loaded.plot(Figure().subplots()).texts
    assert loaded.feature_importances_.tolist() == [1, 0]


@pytest.mark.parametrize("clusters", [[0, 1], [0, 2, 0], [0, "1", 0], [0, -1, 1], None])
def test_a_damaged_file_is_refused(model, clusters):
    model.save("model.json")
    document = json.loads(Path("model.json").read_text())
    document["state"]["clusters"] = clusters
    Path("model.json").write_text(json.dumps(document))
    with pytest.raises(ValueError, match="damaged"):
        load("model.json")


def test_the_scatter_plot_shows_rows_cuts_and_links(model):
    ax = model.plot_clusters(LINE, **ENDS, ax=Figure().subplots())
    drawn = {each.get_label(): each for each in ax.collections}
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("age", "pay")
    assert drawn["cluster 1"].get_offsets()[:, 0].tolist() == [40, 41]
    assert drawn["must-link"].get_segments()[0][:, 0].tolist() == [20, 61]
    assert drawn["cannot-link"].get_segments()[0][:, 0].tolist() == [21, 40]
    assert sorted(line[0, 0] for line in drawn["cut"].get_segments()) == [30, 50]
    with pytest.raises(ValueError, match="no column 'wage'"):
        model.plot_clusters(LINE, columns=["age", "wage"])


def test_as_part_of_scikit_learn(model):
    reason = "fit refuses NaN, but predict sends it down a branch, as every tree does"
    check_estimator(
        ConstrainedTreeClustering(objective="diameter"),
        expected_failed_checks={"check_estimators_nan_inf": reason},
    )
    links = {f"constrainedtreeclustering__{name}": pairs for name, pairs in ENDS.items()}
    assert make_pipeline(StandardScaler(), model).fit_predict(LINE, **links).tolist() == LABELS


def test_the_manual():
    matplotlib.use("agg")
    text = (ROOT / "docs/linked-clustering.md").read_text(encoding="utf-8")
    names = {}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)), names)
    pyplot.close("all")
    assert names["model"].result_.optimal


def gpuodt(line):
    app = typer.Typer()
    for command in (cluster, predict, show):
        app.command()(command)
    return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def command(links, options=""):
    LINE.assign(name=["007", "b", "c", "d", "e", "f"]).to_csv("t.csv", index=False)
    Path("links.csv").write_bytes(links.encode())
    options += "" if "--id" in options else " --ignore name"
    return gpuodt(f"cluster t.csv links.csv --objective split {options}")


@pytest.mark.parametrize(
    ("links", "options"),
    [
        ("first,second,link\n1,6,must\n2,3,cannot\n", ""),
        ("\ufeffLink;First;Second;why\r\nMust-link; 1;6;x\r\n\r\nCANNOT ;2;3;\r\n", ""),
        ("a\tb\tkind\n0\t5.0\tML\n1\t2\tCL", "--count-from 0"),
        ("first,second,link\n007,f,must\nb,c,cannot\n", "--id name"),
    ],
)
def test_files_of_links(links, options):
    result = json.loads(command(links, f"{options} --json").stdout)
    assert (result["labels"], result["verdict"]) == (LABELS, "optimal")


def test_the_command_writes_its_files():
    links = "first,second,link\n1,6,must\n2,3,cannot\n"
    assert "all honoured" in command(links, "--out m.json --plot p.png").stdout
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")
    assert gpuodt("predict m.json t.csv").stdout.split()[1:] == list(map(str, LABELS))
    assert "cluster 1" in gpuodt("show m.json").stdout
    assert command(links, "--wcnf p.wcnf").exit_code == 0
    assert "\nh " in Path("p.wcnf").read_text()


@pytest.mark.parametrize(
    ("links", "options", "words"),
    [
        ("1,6,must\n2,3,cannot\n", "", "needs the header"),
        ("a,b\n1,6\n", "", "needs the header"),
        ("a,b,c\n0,5,must\n", "", "count from 1 to 6"),
        ("a,b,c\n1,5,must\n1,2,maybe\n", "", "Link 2 of links.csv is of the kind 'maybe'"),
        ("a,b,c\n1,1,must\n", "", "to itself"),
        ("a,b,c\nb,z,must\n", "--id name", "names the row 'z'"),
        ("a,b,c\n1,2,must\n2,1,cannot\n", "", "row 1 must link to row 2"),
        ("a,b,c\nb,c,must\nb,c,cannot\n", "--id name", "row 'b' must link to row 'c'"),
        ("a,b,c\n1,6,must\n", "--depth 1", "Raise --depth"),
        ("a,b,c\n1,6,must\n", "--clusters 7", "--clusters 7 is more than the table's 6 rows"),
        ("a,b,c\n1,6,must\n", "--out links.csv", "would be overwritten"),
    ],
)
def test_the_command_explains_mistakes(links, options, words):
    result = command(links, options)
    assert result.exit_code == 1
    assert words in result.stderr


def test_json_tells_infeasible():
    result = command("a,b,c\n1,6,must\n", "--depth 1 --json")
    assert (result.exit_code, json.loads(result.stdout)["verdict"]) == (1, "infeasible")
