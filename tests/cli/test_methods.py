"""`gpuodt fit --method`, and the other commands on what it saves."""

import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

import gpuodt as package
from gpuodt import load
from gpuodt.cli.method import METHODS
from tests.cli.test_commands import IRIS, ROOT, gpuodt
from tests.methods.test_column_generation import numbers

FIT = ("fit", "t.csv", "--target", "y", "--out", "m.json", "--method")
CASES = {
    "greedy": (
        "--max-leaves 12 --criterion entropy --lookahead 2 --target-error 0.1 --backend numpy",
        {"max_leaf_nodes": 12, "criterion": "entropy", "lookahead": 2, "target_error": 0.1},
    ),
    "column-generation": (
        "--depth 1 --cuts all --pricing merged --seed 4",
        {"max_depth": 1, "cuts": "all", "pricing": "merged", "random_state": 4},
    ),
    "cp": (
        "--depth 2 --complete --no-search --min-leaf 3 --backend numpy",
        {"max_depth": 2, "complete": True, "use_search": False, "min_samples_leaf": 3},
    ),
    "forest": (
        "--depth 2 --boosting mdboost --max-trees 4 --regularization 0.5 --backend numpy",
        {"max_depth": 2, "method": "mdboost", "max_estimators": 4, "regularization": 0.5},
    ),
}


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = numbers(0)
    X, y = pd.DataFrame(X, columns=list("abcd")), np.array(list("pqr"))[y]
    X.assign(y=y).to_csv("t.csv", index=False)
    return X, y


def words(text):
    return " ".join(re.sub(r"\x1b\[[\d;]*m|[│|]", "", text).split())


@pytest.mark.parametrize("method", CASES)
def test_each_method_is_fitted_as_in_python(method, table):
    (options, parameters), (X, y) = CASES[method], table
    run, model = gpuodt(*FIT, method, *options.split()), load("m.json")
    backend = {"backend": "numpy"} if "backend" in options else {}
    expected = getattr(package, METHODS[method])(**parameters, **backend).fit(X, y)
    assert model.get_params() == expected.get_params()
    assert run.stdout.startswith(expected.export_text()), run.stderr
    assert f"Errors: {(expected.predict(X) != y).sum()} of 40 training" in words(run.stdout)
    assert re.search(r"CART: +\d+ of 40", run.stdout)
    assert gpuodt("show", "m.json").stdout == expected.export_text()

    assert gpuodt("predict", "m.json", "t.csv").stdout.split()[1:] == expected.predict(X).tolist()
    written = pd.read_csv(io.StringIO(gpuodt("predict", "m.json", "t.csv", "--proba").stdout))
    assert written.iloc[:, 1:].to_numpy() == pytest.approx(expected.predict_proba(X))
    printed = json.loads(gpuodt(*FIT, method, *options.split(), "--json").stdout)
    assert printed == load("m.json").result_.to_dict()


def test_constraints_from_a_file():
    Path("rules.py").write_text(
        "def only_c(m, v):\n    for k in 'abcd': m.add(v.uses(k) == (k == 'c'))\n"
    )
    fit = (*FIT, "cp", "--depth", "2", "--backend", "numpy", "--add-constraints")
    assert "meet the added constraints" in words(gpuodt(*fit, "rules.py:only_c").stdout)
    assert load("m.json").tree_.used_columns == [2]
    assert "defines no 'other'" in gpuodt(*fit, "rules.py:other").stderr
    assert "named twice" in gpuodt(*fit, "rules.py:only_c", "--out", "rules.py").stderr


def test_a_weighted_forest_and_its_trees(table):
    X, y = table
    options = "forest --depth 1 --max-trees 6 --weights a --class-weight p=2 --backend numpy"
    run, model = gpuodt(*FIT, *options.split()), load("m.json")
    X, weights = X.drop(columns="a"), X["a"] * np.where(y == "p", 2, 1)
    cart = DecisionTreeClassifier(max_depth=1).fit(X, y, weights)
    for label, each in (("Errors", model), ("CART", cart)):
        assert f"{label}: {weights @ (each.predict(X) != y)} of {weights.sum()}" in words(
            run.stdout
        )
    show = "show", "m.json", "--format", "python"
    assert gpuodt(*show, "--tree", 2, "--plot", "t.svg").stdout == model.estimators_[1].to_python()
    assert Path("t.svg").exists()
    assert f"from 1 to {len(model.estimators_)}" in gpuodt(*show).stderr
    assert "no tree 7" in gpuodt(*show, "--tree", 7).stderr

    unnamed = clone(model).fit(X.to_numpy(), y)
    unnamed.save("m.json")
    X.to_csv("t.csv", index=False)
    run = gpuodt("predict", "m.json", "t.csv")
    assert (run.stdout.split()[1:], run.stderr) == (unnamed.predict(X.to_numpy()).tolist(), "")


@pytest.mark.parametrize("method", CASES)
def test_ctrl_c_prints_and_saves_what_there_is(method, monkeypatch):
    kind = getattr(package, METHODS[method])
    fit = kind.fit

    def interrupted(self, X, y):
        fit(self, X, y)
        raise KeyboardInterrupt

    monkeypatch.setattr(kind, "fit", interrupted)
    run = gpuodt(*FIT, method, *CASES[method][0].split())
    assert run.exit_code == 130
    assert run.stdout.startswith(load("m.json").export_text())


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ("greedy --strategy dfs", 2, "--strategy goes with --method optimal, not greedy"),
        ("greedy --objective f1", 2, "--objective goes with --method optimal"),
        ("greedy --task regression", 2, "goes with --task classification"),
        ("greedy --lookahead 4", 1, "--lookahead must be"),
        ("cp --weights a", 2, "--weights goes with --method optimal or greedy or forest"),
        ("cp --scheduler nowhere", 2, "--scheduler goes with --method optimal"),
        ("cp --add-constraints rules.py", 2, "FILE.py:NAME"),
        ("cp --complete --min-leaf 9 --backend numpy", 1, "No tree meets the constraints"),
        ("column-generation --min-leaf 1", 2, "--min-leaf goes with"),
        ("column-generation --depth none", 1, "--depth must be"),
        ("forest --plot t.png", 2, "--tree N"),
        ("forest --max-trees 0", 1, "--max-trees must be"),
        ("optimal --no-search", 2, "--no-search goes with --method cp"),
        ("optimal --seed 1", 2, "--seed goes with --method column-generation"),
    ],
)
def test_a_mistake_is_named(options, code, cause):
    run = gpuodt(*FIT, *options.split())
    assert (run.exit_code, run.stdout, Path("m.json").exists()) == (code, "", False)
    assert cause in words(run.stderr)


def test_a_missing_solver_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "highspy", None)
    run = gpuodt(*FIT, "column-generation")
    assert (run.exit_code, "gpuodt[solvers]" in run.stderr) == (1, True)


def test_the_scheduler_becomes_the_client(monkeypatch):
    fit, clients = package.OptimalTreeClassifier.fit, []

    def alone(self, X, y):
        clients.append(self.client)
        return fit(self.set_params(client=None), X, y)

    monkeypatch.setattr(package.OptimalTreeClassifier, "fit", alone)
    assert gpuodt(*IRIS, "--scheduler", "an-address").exit_code == 0
    assert clients == ["an-address"]


def test_the_manuals_commands_run():
    page = (ROOT / "docs" / "cli.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```sh\n(.*?)^```", page, re.S | re.M)
    for line in "".join(blocks).splitlines():
        assert gpuodt(*line.split()[1:]).exit_code == 0, line
