"""The commands: what they print, what they write and how they fail."""

import csv
import io
import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier
from typer.testing import CliRunner

from gpuodt import OptimalTreeClassifier, load, search
from gpuodt.cli.app import app
from tests import ROOT

IRIS = ("fit", "--example", "iris", "--depth", "2", "--backend", "numpy")
ZONED = "2024-01-01T12:00:00+02:00\n2024-01-01T11:00:00Z"


def gpuodt(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def end_searches(monkeypatch, status):
    solve = search.solve

    def stopped(*arguments):
        solution = solve(*arguments)
        solution = solution._replace(result=replace(solution.result, status=status, lower_bound=1))
        if status == "interrupted":
            raise search.Interrupted(solution)
        return solution

    monkeypatch.setattr(search, "solve", stopped)


def test_fit_reports_the_tree_beside_cart():
    run = gpuodt(*IRIS, "--out", "m.json", "--plot", "tree.PNG")
    model, (X, y) = load("m.json"), load_iris(return_X_y=True)
    cart_errors = (DecisionTreeClassifier(max_depth=2).fit(X, y).predict(X) != y).sum()
    assert run.exit_code == 0
    assert run.stdout.startswith(model.export_text())
    report = " ".join(run.stdout.split())
    assert f"Errors: {model.result_.objective:g} of 150" in report
    assert f"CART: {cart_errors} of 150" in report
    assert f"Status: optimal, proven Scope: {model.result_.scope}" in report
    assert f"Back end: numpy ({model.result_.kernels})" in report
    assert Path("tree.PNG").read_bytes().startswith(b"\x89PNG")


def test_a_closed_pipe_loses_no_file(monkeypatch):
    def closed(model):
        raise BrokenPipeError

    monkeypatch.setattr(OptimalTreeClassifier, "export_text", closed)
    with pytest.raises(BrokenPipeError):
        gpuodt(*IRIS, "--out", "m.json", "--plot", "tree.svg")
    assert sorted(os.listdir()) == ["m.json", "tree.svg"]


def test_json_is_alone_on_standard_output():
    run = gpuodt(*IRIS, "--json", "--out", "m.json")
    assert json.loads(run.stdout) == load("m.json").result_.to_dict()


def test_the_options_reach_the_estimator():
    options = (
        "--depth none --min-leaf 0.2 --max-leaves 3 --split-penalty 1.5 --max-thresholds all "
        "--strategy lds --time-limit none --memory-limit 50000000 --checkpoint c.bin --jobs 1"
    )
    assert "Objective:" in gpuodt(*IRIS, *options.split(), "--out", "m.json").stdout
    expected = OptimalTreeClassifier(
        None,
        min_samples_leaf=0.2,
        max_leaf_nodes=3,
        split_penalty=1.5,
        max_thresholds=None,
        strategy="lds",
        time_limit=None,
        memory_limit=50_000_000,
        checkpoint="c.bin",
        backend="numpy",
        n_jobs=1,
    )
    assert load("m.json").get_params() == expected.get_params()


def test_depth_zero():
    assert re.search(r"CART: +100 of 150 .* 1 leaf", gpuodt(*IRIS, "--depth", "0").stdout)


@pytest.mark.parametrize(
    ("status", "code"), [("interrupted", 130), ("time_limit", 0), ("error", 3)]
)
def test_an_unfinished_search_prints_and_saves_its_tree(status, code, monkeypatch):
    end_searches(monkeypatch, status)
    run = gpuodt(*IRIS, "--out", "m.json")
    model = load("m.json")
    assert (run.exit_code, model.result_.status) == (code, status)
    assert run.stdout.startswith(model.export_text())
    assert re.search(rf"not proven: .*lower bound 1, gap {model.result_.gap:g}", run.stdout)


def test_ctrl_c_before_there_is_a_tree(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(search, "solve", interrupt)
    run = gpuodt(*IRIS, "--out", "m.json")
    assert (run.exit_code, run.stdout, os.listdir()) == (130, "", [])


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        (["--depth", "-1"], 1, "--depth must be"),
        (["--depth", "deep"], 2, "'deep' is not a whole number"),
        (["--memory-limit", "lots"], 1, "--memory-limit must be"),
        (["--plot", "tree.bmp"], 2, "must end in"),
        (["--plot", "nowhere/tree.png"], 1, "no folder"),
        (["--checkpoint", "old.json"], 1, "named twice"),
        (["table.csv"], 2, "either a table"),
    ],
)
def test_a_mistake_is_named_and_damages_nothing(arguments, code, cause):
    Path("old.json").write_text("old")
    run = gpuodt(*IRIS, "--out", "old.json", *arguments)
    assert (run.exit_code, run.stdout) == (code, "")
    assert cause in re.sub(r"\x1b\[[\d;]*m", "", run.stderr)
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


@pytest.mark.parametrize("command", ["", "fit", "predict", "cluster", "show", "doctor"])
def test_help_shows_no_value_after_a_flag(command):
    text = gpuodt(*command.split(), "--help").stdout
    assert "Usage" in text
    assert "bool" not in text.lower()


def test_show():
    gpuodt(*IRIS, "--out", "m.json")
    model = load("m.json")
    assert gpuodt("show", "m.json").stdout == model.export_text()
    assert gpuodt("show", "m.json", "--format", "dot").stdout == model.to_dot()
    assert gpuodt("show", "m.json", "--format", "sql").stdout == model.to_sql() + "\n"
    assert gpuodt("show", "m.json", "--format", "python").stdout == model.to_python()
    top = gpuodt("show", "m.json", "--depth", "1", "--plot", "top.svg")
    assert top.stdout == model.export_text(max_depth=1)
    assert "leaves not shown" in Path("top.svg").read_text(encoding="utf-8")
    assert gpuodt("show", "m.json", "--depth", "1", "--format", "sql").exit_code == 2
    assert "absent.json: No such file" in gpuodt("show", "absent.json").stderr


def test_example_loads_no_reader_and_no_plotting():
    script = (
        "import sys, gpuodt.cli, atexit\n"
        "atexit.register(lambda: print(sorted({'duckdb', 'matplotlib'} & set(sys.modules))))\n"
        "gpuodt.cli.main()"
    )
    run = subprocess.run([sys.executable, "-c", script, *IRIS], cwd=ROOT, capture_output=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.splitlines()[-1] == b"[]"


def test_output_is_utf8_in_any_locale():
    model = ROOT / "tests" / "fixtures" / "model-v1.json"
    run = subprocess.run(
        [sys.executable, "-m", "gpuodt", "show", model, "--format", "sql"],
        cwd=ROOT,
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
        capture_output=True,
    )
    assert "'café'".encode() in run.stdout


class TestPredict:
    @pytest.fixture(autouse=True)
    def _reader(self):
        pytest.importorskip("duckdb")

    def predict(self, X, y, table, *options):
        OptimalTreeClassifier(backend="numpy").fit(X, y).save("m.json")
        Path("t.csv").write_text(table, encoding="utf-8")
        return gpuodt("predict", "m.json", "t.csv", *options)

    def test_columns_are_found_by_name_and_only_used_ones_are_needed(self):
        X = pd.DataFrame({"unused": [0, 0], "age": [20, 60]})
        run = self.predict(X, ["young", "old"], "id, AGE \n1,61\n2,19\n", "--proba")
        assert run.stdout.splitlines() == [
            "prediction,probability of old,probability of young",
            "old,1.0,0.0",
            "young,0.0,1.0",
        ]

    def test_a_model_without_names_goes_by_position(self):
        X = np.array([[0, 0], [0, 1]])
        assert self.predict(X, [3, 7], "a,b\n5,1\n5,0\n").stdout.split()[1:] == ["7", "3"]
        assert self.predict(X, [3, 7], "x1,x0\n1,0\n").stdout.split()[1:] == ["7"]
        assert "exactly its 2 columns" in self.predict(X, [3, 7], "a,b,c\n1,2,3\n").stderr
        assert "--no-header" in self.predict(X, [3, 7], "5,1\n5,0\n").stderr
        assert self.predict(X, [3, 7], "5,1\n5,0\n", "--no-header").stdout.split()[1:] == ["7", "3"]

    def test_cells_are_read_as_the_model_had_them(self):
        X = pd.DataFrame({"code": ["007", "7", " padded", "NA"]})
        run = self.predict(X, list("abcd"), "code,n\n7,1\n007,1\npadded,1\nNA,1\n")
        assert (run.stdout.split()[1:], run.stderr) == (list("bacd"), "")
        assert "does not know: 'new'" in self.predict(X, list("abcd"), "code\nnew\n").stderr

    def test_booleans_numeric_categories_and_zoned_times(self):
        for column, cells in [
            ([False, True], "no\n1"),
            (pd.Categorical([2, 3]), "2.0\n3"),
            (pd.to_datetime(["2024-01-01 10:00Z", "2024-01-01 11:00Z"]), ZONED),
        ]:
            run = self.predict(pd.DataFrame({"x": column}), [0, 1], f"x\n{cells}\n")
            assert run.stdout.split()[1:] == ["0", "1"]

    def test_labels_stay_text_in_a_spreadsheet(self):
        labels = ["=1+1", "@sum", "-2+3", 'a,"b"\nc', "-1", "+", "<=50K"]
        table = "x\n" + "\n".join(map(str, range(7)))
        self.predict(pd.DataFrame({"x": range(7)}), labels, table, "--out", "p.csv")
        written = [row[0] for row in csv.reader(io.StringIO(Path("p.csv").read_text()))]
        assert written == ["prediction", "'=1+1", "'@sum", "'-2+3", *labels[3:]]

    @pytest.mark.parametrize(
        ("table", "out", "cause"),
        [
            ("age\n1\nold\n", "p.csv", "'old' in data row 2, but held numbers"),
            ("agee,b\n1,2\n", "p.csv", "no column 'age'. Did you mean 'agee'?"),
            ("age\n1\n", "t.csv", "named twice"),
            ("age\n1\n", "p.xlsx", "written as CSV"),
        ],
    )
    def test_a_failure_leaves_the_files(self, table, out, cause):
        Path("p.csv").write_text("old")
        run = self.predict(pd.DataFrame({"age": [20, 60]}), [0, 1], table, "--out", out)
        assert run.exit_code == 1
        assert cause in run.stderr
        assert (Path("p.csv").read_text(), Path("t.csv").read_text()) == ("old", table)
