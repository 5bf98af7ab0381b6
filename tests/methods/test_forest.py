"""Forests against the programs over every tree of a small table."""

import json
import sys
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog, minimize

from gpuodt import OptimalForestClassifier, OptimalTreeClassifier, load
from tests import FIXTURES
from tests.support.clock import FakeClock

pytestmark = pytest.mark.filterwarnings("ignore:The forest has no positive margin")

METHODS = ["lpboost", "mdboost"]


def table(seed, n_classes=2, n_tests=5, n=40):
    rng = np.random.default_rng(seed)
    X = rng.random((n, n_tests)) < 0.5
    y = (X @ rng.normal(size=(n_tests, n_classes)) + rng.normal(0, 0.2, (n, n_classes))).argsort(0)
    y = (y.argsort(0)[:, 0] * n_classes) // n
    return X, y, rng.random(n) + 0.2 if seed % 2 else np.ones(n)


def every_ballot(X, n_classes, allowed=np.any, depth=2):
    """[trees, rows]: the votes of every tree, under every labelling of its leaves."""

    def below(rows, depth):
        found = [np.outer(range(n_classes), rows)]
        for test in X.T if depth else []:
            if allowed(rows & test) and allowed(rows & ~test):
                yes, no = below(rows & test, depth - 1), below(rows & ~test, depth - 1)
                found.append((yes[:, None] + no).reshape(-1, len(X)))
        return np.unique(np.vstack(found), axis=0)

    return below(np.ones(len(X), bool), depth)


def margins(votes, y):
    """From shares of the vote [..., rows, classes] to [..., pairs of a row and a wrong class]."""
    rows, wrong = np.nonzero(y[:, None] != np.arange(votes.shape[-1]))
    return votes[..., rows, y[rows]] - votes[..., rows, wrong]


def soft_margin(columns, shares, regularization):
    """The primal program over the margins [forests, pairs], in weights, slacks and the margin."""
    (n_trees, n_pairs), n = columns.shape, len(shares)
    slacks = np.eye(n).repeat(n_pairs // n, axis=0)
    answer = linprog(
        np.r_[np.zeros(n_trees), shares / max(regularization, 1e-6), -1],
        np.column_stack([-columns.T, -slacks, np.ones(n_pairs)]),
        np.zeros(n_pairs),
        [np.r_[np.ones(n_trees), np.zeros(n + 1)]],
        [1],
        [(0, None)] * (n_trees + n) + [(None, None)],
    )
    return -answer.fun


def mean_variance(margin, shares, regularization):
    """The value and its gradient."""
    shares = shares.repeat(len(margin) // len(shares))
    shares = shares / shares.sum()
    above = margin - shares @ margin
    value = shares @ margin - shares @ above**2 / (2 * regularization)
    return value, shares * (1 - above / regularization)


def forest(depth=2, **parameters):
    defaults = {"backend": "numpy", "max_estimators": None, "n_jobs": 1}
    return OptimalForestClassifier(depth, **defaults | parameters)


def check_optimum(model, X, y, w, allowed=np.any):
    result, k = model.fit(X, y, w).result_, y.max() + 1
    columns, shares = margins(np.eye(k)[every_ballot(X, k, allowed)], y), w / w.sum()
    own = margins(model.predict_proba(X), y)
    if model.method == "lpboost":
        value = soft_margin(own[None], shares, result.regularization)
        assert value == pytest.approx(soft_margin(columns, shares, result.regularization), abs=1e-6)
    else:
        # The value is concave, so no forest gains more than the best tree does along the gradient.
        value, gradient = mean_variance(own, shares, result.regularization)
        assert (columns @ gradient).max() - own @ gradient < 1e-4
    assert (result.status, result.gap) == ("optimal", 0)
    assert result.objective == pytest.approx(-value, abs=1e-7)
    for member in model.estimators_:
        leaves = member.apply(X)
        assert member.get_depth() <= 2
        assert all(allowed(leaves == leaf) for leaf in set(leaves))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("n_classes", "least"), [(2, 1), (2, 6), (3, 1), (3, 5)])
def test_the_optimum_over_all_trees(backend, method, n_classes, least):
    for seed in range(1 if backend == "cuda" else 3):
        X, y, w = table(seed + least, n_classes, n_tests=7 - n_classes)
        given = ["auto", 0.6, 0.0 if method == "lpboost" else 0.02][seed]
        model = forest(method=method, regularization=given, min_samples_leaf=least, backend=backend)
        check_optimum(model, X, y, w, lambda rows: rows.sum() >= least)
        assert model.result_.backend == backend


@pytest.mark.parametrize("method", METHODS)
def test_a_least_weight_in_each_leaf(method):
    X, y, w = table(1)
    model = forest(method=method, min_weight_fraction_leaf=0.22)
    check_optimum(model, X, y, w, lambda rows: w @ rows >= 0.22 * w.sum())
    assert model.result_.objective > forest(method=method).fit(X, y, w).result_.objective + 1e-3


def test_many_rows_whose_duals_all_sit_at_their_caps():
    rng = np.random.default_rng(0)
    X = rng.random((100_000, 24)) < 0.5
    model = forest(1, regularization=1, max_estimators=1).fit(X, rng.integers(3, size=len(X)))
    assert model.result_.status == "heuristic"


def test_mdboost_against_a_general_solver():
    X, y, w = table(3, n_tests=3)
    columns = margins(np.eye(2)[every_ballot(X, 2)], y)

    def negated(weights):
        value, gradient = mean_variance(weights @ columns, w, 0.1)
        return -value, -columns @ gradient

    start, total = np.full(len(columns), 1 / len(columns)), lambda x: x.sum() - 1
    limits = {"bounds": [(0, 1)] * len(start), "constraints": {"type": "eq", "fun": total}}
    best = minimize(negated, start, jac=True, method="SLSQP", tol=1e-12, **limits)
    model = forest(method="mdboost").fit(X, y, w)
    assert model.result_.objective == pytest.approx(best.fun, abs=1e-6)
    # Some duals are negative at the optimum, so pricing had labels to flip.
    assert mean_variance(margins(model.predict_proba(X), y), w, 0.1)[1].min() < 0


@pytest.mark.parametrize("n_classes", [2, 3])
def test_without_highspy_scipy_solves_the_linear_master(n_classes, monkeypatch):
    monkeypatch.setitem(sys.modules, "highspy", None)
    X, y, w = table(1, n_classes, 4)
    check_optimum(forest(), X, y, w)
    with pytest.raises(ImportError, match=r"gpuodt\[solvers\]"):
        forest(method="mdboost").fit(X, y)


def tic_tac_toe():
    """Every final board of a game that x begins, and whether x has won."""
    lines = np.vstack([grid := np.arange(9).reshape(3, 3), grid.T, [0, 4, 8], [2, 4, 6]])
    boards = np.array(list(product("xob", repeat=9)))
    x, o = ((boards[:, lines] == mark).all(axis=2).any(axis=1) for mark in "xo")
    lead = (boards == "x").sum(axis=1) - (boards == "o").sum(axis=1)
    ended = ((lead == 1) & ~o & (x | (boards != "b").all(axis=1))) | ((lead == 0) & o & ~x)
    return pd.DataFrame(boards[ended]).add_prefix("square "), x[ended]


@pytest.mark.parametrize("method", METHODS)
def test_under_half_the_errors_of_one_tree_on_tic_tac_toe(method):
    X, y = tic_tac_toe()
    assert (len(y), y.sum()) == (958, 626)
    errors = (OptimalForestClassifier(method=method, n_jobs=1).fit(X, y).predict(X) != y).sum()
    assert errors < OptimalTreeClassifier(3).fit(X, y).result_.objective / 2


@pytest.mark.parametrize("method", METHODS)
def test_the_gap_is_true_wherever_the_fit_stops(method):
    X, y, _ = table(2, n_tests=8, n=80)
    whole = forest(3, method=method)
    whole._clock = clock = FakeClock()
    best, statuses = whole.fit(X, y).result_.objective, set()
    stops = [({"max_estimators": n}, None) for n in (1, 4)]
    stops += [({"time_limit": at}, None) for at in (1, 9, 40, clock.now // 2)]
    stops += [({}, at) for at in range(40, 48)]
    for limits, interrupt_at in stops:
        model = forest(3, method=method, **limits)
        model._clock = FakeClock(interrupt_at=interrupt_at)
        if interrupt_at:
            with pytest.raises(KeyboardInterrupt):
                model.fit(X, y)
        else:
            model.fit(X, y)
        result, own = model.result_, margins(model.predict_proba(X), y)
        statuses.add(result.status)
        assert len(model.estimators_) <= limits.get("max_estimators", 999)
        assert result.history[-1][1:] == (result.objective, result.lower_bound)
        if method == "lpboost":
            value = soft_margin(own[None], np.full(80, 1 / 80), result.regularization)
        else:
            value, _ = mean_variance(own, np.ones(80), result.regularization)
        assert result.objective == pytest.approx(-value, abs=1e-7)
        # "auto" follows the first tree, which a very early stop leaves unfinished.
        if result.regularization == whole.result_.regularization:
            assert all(low - 1e-7 <= best <= high + 1e-7 for _, high, low in result.history)
    assert statuses == {"heuristic", "time_limit", "interrupted"}


@pytest.fixture(scope="module")
def fitted():
    X, y, w = table(1, 3)
    frame = pd.DataFrame(
        {"job": np.where(X[:, 0], "chef", "admin"), "age": X[:, 1:] @ [1, 2, 4, 8]}
    )
    frame.loc[3, "age"] = None
    return forest(max_estimators=12).fit(frame, np.array(list("abc"))[y], w), frame


def test_probabilities_are_the_members_weighted_votes(fitted):
    model, X = fitted
    ballots = np.array([member.predict(X) for member in model.estimators_])
    votes = np.tensordot(model.estimator_weights_, ballots[..., None] == model.classes_, 1)
    assert len(ballots) > 1
    assert model.predict_proba(X) == pytest.approx(votes)
    assert votes.sum(axis=1) == pytest.approx(1)
    assert (np.diff(model.estimator_weights_) <= 0).all()
    assert model.score(X, model.classes_[model.predict_proba(X).argmax(axis=1)]) == 1
    assert model.export_text().count("weight 0.") >= len(ballots)
    assert model.feature_importances_.sum() == pytest.approx(1)


def test_everything_comes_back(fitted, tmp_path):
    model, X = fitted
    model.save(tmp_path / "forest.json")
    copy = load(tmp_path / "forest.json")
    assert (copy.get_params(), copy.result_) == (model.get_params(), model.result_)
    assert (copy.predict_proba(X) == model.predict_proba(X)).all()
    assert copy.predict(X).tolist() == model.predict(X).tolist()
    assert copy.export_text() == model.export_text()


def test_a_saved_forest_stays_readable():
    model = load(FIXTURES / "model-v2-forest.json")
    assert model.predict_proba([[1, 1, 0], [0, 0, 1]])[:, 1] == pytest.approx([2 / 3, 1 / 3])


@pytest.mark.parametrize(
    "damage",
    [
        lambda trees: trees.clear(),
        lambda trees: trees.pop(),
        lambda trees: trees[0].update(weight="1"),
        lambda trees: trees[0].update(nodes=[]),
    ],
)
def test_a_damaged_file_is_refused(fitted, damage, tmp_path):
    fitted[0].save(path := tmp_path / "forest.json")
    document = json.loads(path.read_text())
    damage(document["state"]["trees"])
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match="is damaged"):
        load(path)


@pytest.mark.parametrize("method", METHODS)
def test_tables_that_one_tree_settles(method):
    for X, y in ([[0], [1]], ["a", "a"]), ([[0], [1]], ["a", "b"]), ([[0]], ["a"]):
        model = forest(method=method).fit(X, y)
        assert (model.predict(X).tolist(), model.result_.objective) == (y, -1)
    assert forest(method=method).fit([[0]] * 3, [1, 0, 1]).predict([[0]]) == 1


def test_every_cut_of_a_long_column():
    x = np.arange(400.0)[:, None]
    y = (x[:, 0] > 37) & (x[:, 0] < 311)
    assert forest(1, max_thresholds=None).fit(x, y).score(x, y) == 1


def test_a_vote_of_ties_is_warned_of():
    with pytest.warns(RuntimeWarning, match="no positive margin at regularization=0"):
        forest(regularization=0).fit([[0]] * 3, [1, 0, 1])


@pytest.mark.parametrize(
    "wrong",
    [
        {"method": "adaboost"},
        {"regularization": 1.5},
        {"regularization": 0, "method": "mdboost"},
        {"max_estimators": 0},
        {"max_depth": -1},
        {"min_weight_fraction_leaf": 0.6},
        {"min_weight_fraction_leaf": 0.1, "backend": "cuda"},
    ],
)
def test_a_wrong_parameter_is_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        OptimalForestClassifier(**wrong).fit([[0], [1]], [0, 1])
