"""`gpuodt fit --task`, and the other commands on what it saves."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes
from sklearn.metrics import f1_score, matthews_corrcoef
from sklearn.tree import DecisionTreeRegressor

from gpuodt import load
from tests.cli.test_commands import gpuodt
from tests.support.tasks import case

FIT = "fit t.csv --depth 2 --max-thresholds all --backend numpy --weights w --out m.json"
OPTIONS = {
    "weights": ("--target y0", "in training weight"),
    "class_weight": ("--target y0 --class-weight b=2.5", "CART:"),
    "costs": ("--target y0 --cost-matrix costs.csv", "the total cost"),
    "balanced": ("--target y0 --objective balanced_accuracy", "1 - balanced accuracy"),
    "outputs": ("--task regression --target y0 --target y1 --target y2", "CART: RMSE"),
    "absolute": ("--task regression --target y0 --objective absolute-error", "Error: MAE"),
    "own": ("--task regression --target y0 --objective own.py:objective", "your own"),
    "clusters": ("--task clustering", "in one cluster"),
    "policy": ("--task policy --reward call --reward =mail --reward wait", "best single action"),
    "survival": ("--task survival --event seen --time days", "concordance 0."),
}


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(each):
    y = pd.DataFrame(each.y).rename(columns=lambda name: f"y{name}" if name in range(3) else name)
    pd.concat([each.X, y], axis=1).assign(w=each.weights).to_csv("t.csv", index=False)


@pytest.mark.parametrize("kind", OPTIONS)
def test_each_task_is_fitted_as_in_python(kind):
    each, (options, words) = case(kind, 0), OPTIONS[kind]
    write(each)
    Path("own.py").write_text(
        "import tests.support.tasks as t\nobjective = t.case('own', 0)[0].objective"
    )
    if kind == "costs":
        pd.DataFrame(each.model.cost_matrix, list("abc"), list("abc"))[::-1].to_csv("costs.csv")
    run, expected = gpuodt(*FIT.split(), *options.split()), each.fit()
    assert run.stdout.startswith(expected.export_text()), run.stderr
    assert words in " ".join(run.stdout.split())
    assert load("m.json").result_.objective == pytest.approx(expected.result_.objective)
    assert gpuodt("show", "m.json").stdout == expected.export_text()

    written = pd.read_csv(io.StringIO(gpuodt("predict", "m.json", "t.csv", "--details").stdout))
    predicted = expected.predict(each.X).reshape(len(each.X), -1)
    cells = written.replace("'=mail", "=mail").to_numpy()[:, : predicted.shape[1]]
    assert cells.ravel().tolist() == pytest.approx(predicted.ravel().tolist())
    more = {"outputs": 0, "absolute": 0, "own": 0, "clusters": 2, "survival": 1}.get(kind, 3)
    assert written.shape[1] == predicted.shape[1] + more


def test_the_regression_example_beside_cart():
    fit = ("fit", "--example", "diabetes", "--depth", "2", "--backend", "numpy")
    X, y = load_diabetes(return_X_y=True, scaled=False)
    cart = np.sqrt(np.mean((DecisionTreeRegressor(max_depth=2).fit(X, y).predict(X) - y) ** 2))
    assert re.search(f"CART: +RMSE {cart:.6g} on 442", gpuodt(*fit).stdout)
    run = gpuodt(*fit, "--json", "--out", "m.json", "--plot", "tree.svg")
    assert json.loads(run.stdout) == load("m.json").result_.to_dict()
    assert "RMSE" in Path("tree.svg").read_text(encoding="utf-8")
    assert "for a classifier" in gpuodt("predict", "m.json", "t.csv", "--proba").stderr


@pytest.mark.parametrize(("name", "metric"), [("f1", f1_score), ("MCC", matthews_corrcoef)])
def test_the_metrics_of_two_classes(name, metric):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(rng.integers(3, size=(40, 3)), columns=list("abc")), rng.random(40) < 0.3
    X.assign(y=y * 1).to_csv("t.csv", index=False)
    fit = ("fit", "t.csv", "--target", "y", "--depth", 2, "--backend", "numpy", "--out", "m.json")
    run, model = gpuodt(*fit, "--objective", name), load("m.json")
    assert model.objective == name.lower()
    printed = re.search(rf"Objective: ([\d.]+), 1 - {name.upper()}", run.stdout)
    assert float(printed[1]) == pytest.approx(1 - metric(y * 1, model.predict(X)))


def test_costs_on_the_command_line():
    costs = "0,1,1;1,0,1;5,5,0"
    gpuodt("fit", "--example", "iris", "--depth", "0", "--cost-matrix", costs, "--out", "m.json")
    assert load("m.json").tree_.predictions.tolist() == ["virginica"]


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        ("--target k --reward a", 2, "--reward goes with --task policy"),
        ("--target k --target a", 2, "more than one --target"),
        ("--task policy --reward a", 1, "--reward with the column of each action"),
        ("--task regression --target k", 1, "'k' holds 'p' in data row 1"),
        ("--task regression --target gap", 1, "no value in data row 2"),
        ("--task survival --time a --event b", 1, "'b' holds -2.0 in data row 2"),
        ("--target k --weights b", 1, "must not be negative"),
        ("--target a --weights a", 1, "named twice"),
        ("--target k --class-weight r=2", 1, "no label 'r'"),
        ("--target k --cost-matrix 0,1;-1,0", 1, "--cost-matrix holds the negative"),
        ("--target k --objective squared_error", 1, "--objective for classification"),
    ],
)
def test_a_mistake_is_named(options, code, cause):
    Path("t.csv").write_text("x,k,a,b,gap\n1,p,1,1,1\n2,q,2,-2,\n")
    run = gpuodt("fit", "t.csv", *options.split())
    assert (run.exit_code, run.stdout) == (code, "")
    assert cause in re.sub(r"\x1b\[[\d;]*m", "", run.stderr)
