"""`split_penalty` as a percentage."""

import json

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification
from typer.testing import CliRunner

import gpuodt
from gpuodt import OptimalTreeClassifier, OptimalTreeClassifierCV, OptimalTreeRegressor
from gpuodt.cli.app import app
from gpuodt.estimators.fitting.parameters import read_settings
from gpuodt.objectives import Additive
from tests.support.tasks import KINDS, case

RNG = np.random.default_rng(0)
X = RNG.random((100, 5)) < 0.5
Y = (X[:, 0] & X[:, 1] | X[:, 2]) ^ (RNG.random(100) < 0.1)


def tree(penalty, kind=OptimalTreeClassifier, **parameters):
    return kind(2, split_penalty=penalty, backend="numpy", **parameters)


def price(model, loss):
    """What the fitted model's objective adds to `loss` for each split."""
    assert model.get_n_leaves() > 1
    return (model.result_.objective - loss) / (model.get_n_leaves() - 1)


@pytest.mark.parametrize(("text", "rows"), [("7%", 7), (" .5 % ", 0.5), ("1E-1%", 0.1), ("0%", 0)])
def test_for_errors_it_is_a_share_of_the_rows(text, rows):
    share, plain = tree(text).fit(X, Y), tree(rows).fit(X, Y)
    assert share.result_.objective == plain.result_.objective
    assert share.to_python() == plain.to_python()
    assert share.get_params()["split_penalty"] == clone(share).split_penalty == text


@pytest.mark.parametrize("kind", KINDS)
def test_every_task_takes_a_share_of_its_own_base(kind):
    made = case(kind, 1)
    if kind in ("weights", "class_weight", "costs", "balanced"):
        wrong = np.array([made.loss(np.full(len(made.X), label)) for label in "abc"])
        costs = made.model.cost_matrix if kind == "costs" else None
        numbers = np.unique(made.y, return_inverse=True)[1]
        if costs is None:
            base = wrong.sum() / 2  # each row is wrong under two of the three labels
        else:
            base = made.weights @ np.where(np.eye(3), 0, costs).max(axis=1)[numbers]
    elif kind == "policy":
        base = made.weights @ np.ptp(made.y.to_numpy(), axis=1)
    else:
        base = made.cost(made.weights > 0)
    objective = made.fit(split_penalty="0.2%").result_.objective
    assert made.model.get_n_leaves() > 1
    assert objective == pytest.approx(made.fit(split_penalty=0.002 * base).result_.objective)


def test_scaling_the_weights_or_the_targets_changes_no_tree():
    weights, values = 1 + RNG.random(100), X @ [5, 3, 1, 0.5, 0.1]
    for kind, y, scale in ((OptimalTreeClassifier, Y, 1), (OptimalTreeRegressor, values, 64)):
        one = tree("3%", kind).fit(X, y, sample_weight=weights)
        other = tree("3%", kind).fit(X, y * scale, sample_weight=weights * 1024)
        assert (one.apply(X) == other.apply(X)).all()
        assert other.result_.objective == pytest.approx(one.result_.objective * 1024 * scale**2)


@pytest.mark.parametrize(("metric", "span"), [("f1", 1), ("mcc", 2)])
def test_for_a_score_it_is_a_share_of_its_range(metric, span):
    share = tree("1%", objective=metric).fit(X, Y).result_.objective
    assert share == pytest.approx(tree(0.01 * span, objective=metric).fit(X, Y).result_.objective)


def test_constraints_frontiers_and_cross_validation():
    model = tree("2%", constraints=[gpuodt.constraints.ForbiddenColumns([4])]).fit(X, Y)
    assert price(model, (model.predict(X) != Y).sum()) == 2
    half = model.size_frontier(X[:50], Y[:50])[-1]
    assert price(half, (half.predict(X[:50]) != Y[:50]).sum()) == 1
    chosen = tree("2%", OptimalTreeClassifierCV, cv=2).fit(X, Y).best_estimator_
    assert price(chosen, (chosen.predict(X) != Y).sum()) == 2


def test_a_saved_model_keeps_the_text(tmp_path):
    tree("2%").fit(X, Y).save(path := tmp_path / "model.json")
    assert (loaded := gpuodt.load(path)).split_penalty == "2%"
    assert loaded.fit(X, Y).result_.objective == tree(2).fit(X, Y).result_.objective


@pytest.mark.parametrize("text", ["%", "5", "-1%", "nan%", "inf%", "0,5%", "1e999%", "5%%"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match=r"split_penalty.*percentage such as '0.5%'"):
        tree(text).fit(X, Y)


def test_a_share_of_a_negative_cost_is_refused():
    own = Additive(np.ones(100), lambda sums: -sums[:, 0])
    with pytest.raises(ValueError, match="Pass a number"):
        tree("1%", objective=own).fit(X, Y)


def test_on_the_command_line(tmp_path):
    path = tmp_path / "table.csv"
    np.savetxt(path, np.column_stack([X, Y]), "%d", ",", header="a,b,c,d,e,y", comments="")

    def fit(penalty):
        options = ["--target", "y", "--backend", "numpy", "--json", "--split-penalty", penalty]
        return CliRunner().invoke(app, ["fit", str(path), "--depth", "2", *options])

    assert json.loads(fit("3%").stdout)["objective"] == tree(3).fit(X, Y).result_.objective
    assert fit("lots%").exit_code == 2


@pytest.mark.parametrize("kind", [OptimalTreeClassifier, OptimalTreeRegressor])
def test_without_a_depth_limit_the_tests_include_those_of_depth_4(kind, tmp_path):
    table, y = make_classification(500, 4, n_redundant=0, flip_y=0.7, random_state=0)

    def tests(depth, **parameters):
        model = kind(depth, split_penalty="1%", **parameters)
        training = model._train(table, y, None, read_settings(model))
        return {question.test for question in training.prepared.questions}

    assert tests(4) <= tests(None)
    assert not tests(4) <= tests(None, checkpoint=tmp_path / "search.npz")
