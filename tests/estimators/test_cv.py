"""The cross-validated estimators choose as a grid search would, with fewer searches."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import brier_score_loss, get_scorer, make_scorer
from sklearn.model_selection import GroupKFold, cross_val_score

import gpuodt
from gpuodt import OptimalTreeClassifier, OptimalTreeClassifierCV, OptimalTreeRegressorCV, search
from gpuodt import constraints as c
from gpuodt.data import effort, prepare
from gpuodt.estimators.fitting.querying import QueryTraining
from gpuodt.estimators.tuning import tuner
from gpuodt.estimators.tuning.folds import Folds
from gpuodt.estimators.tuning.grid import Grid
from gpuodt.estimators.tuning.tuner import Tuner
from tests.support.clock import FakeClock


def noisy_xor(n_rows=240):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (n_rows, 6))
    return X, X[:, 1] ^ X[:, 4] ^ (rng.random(n_rows) < 0.1)


def chooser(max_depth=3, **parameters):
    return OptimalTreeClassifierCV(max_depth, **{"backend": "numpy", "cv": 3} | parameters)


@pytest.fixture
def by_frontiers(monkeypatch):
    """As where the shallow kernels do not take the fits."""
    monkeypatch.setattr(Tuner, "_try_in_batches", lambda *_: None)


@pytest.mark.parametrize("in_batches", [True, False])
@pytest.mark.parametrize(("fits", "folds_take_all"), [(2, False), (13, True)])
def test_folds_take_every_threshold_only_if_all_can(fits, folds_take_all, in_batches, monkeypatch):
    X, offered = np.random.default_rng(0).normal(size=(300, 3)), {}
    # The work of one fold's fit, by docs/candidates.md. Three frontiers count as twelve fits.
    monkeypatch.setitem(effort.EVERY_THRESHOLD_BUDGETS, 1, fits * 200 * 3 / 4)

    def settle(features, tallies, wanted, settle=prepare.settle):
        settled = settle(features, tallies, wanted)
        offered.setdefault(tallies.n_rows, set()).add(settled.max_thresholds is None)
        return settled

    monkeypatch.setattr(prepare, "settle", settle)
    if not in_batches:
        monkeypatch.setattr(Tuner, "_try_in_batches", lambda *_: None)
    model = chooser(1).fit(X, X[:, 0] > 0)
    assert offered == {200: {folds_take_all}, 300: {True}}
    assert "_frontiers" not in vars(model.best_estimator_)


@pytest.mark.parametrize("table", ["bits", "few cuts", "many cuts"])
@pytest.mark.parametrize("scoring", [None, "f1"])
def test_batches_need_no_frontier_and_score_as_separate_fits(table, scoring, monkeypatch):
    monkeypatch.delattr(search, "solve_sizes")
    (X, y), rng = noisy_xor(90), np.random.default_rng(1)
    X = {
        "bits": X,
        "few cuts": X + rng.integers(2, size=X.shape),
        "many cuts": X + rng.random(X.shape),
    }[table]
    tuned = chooser(backend="cpu", cv=2, scoring=scoring).fit(X, y)
    direct = OptimalTreeClassifier(**tuned.best_params_).fit(X, y)
    assert (tuned.export_text(), tuned.result_.scope) == (
        direct.export_text(),
        direct.result_.scope,
    )
    best = (next(iter(each.best_trees(k=1))) for each in (tuned.best_estimator_, direct))
    assert len({each.export_text() for each in best}) == 1
    for row in pd.DataFrame(tuned.cv_results_).itertuples():
        expected = cross_val_score(OptimalTreeClassifier(**row.params), X, y, cv=2, scoring=scoring)
        assert [row.split0_test_score, row.split1_test_score] == list(expected)


@pytest.mark.usefixtures("by_frontiers")
def test_it_finds_the_true_size_with_one_search_per_fold_and_depth(monkeypatch):
    searches, solve_sizes = [], search.solve_sizes
    monkeypatch.setattr(
        search, "solve_sizes", lambda *job: searches.append(job) or solve_sizes(*job)
    )
    model = chooser().fit(*noisy_xor())
    assert model.best_params_ == {"max_depth": 2, "max_leaf_nodes": 4}
    assert model.tree_.used_columns == [1, 4]
    assert model.best_score_ == model.cv_results_["mean_test_score"].max()
    assert len(searches) == 9 < len(model.cv_results_["params"]) * 3


@pytest.mark.parametrize(
    ("objective", "scoring", "as_scikit_learn", "n_classes"),
    [
        ("auto", "roc_auc", "roc_auc", 2),
        ("auto", "roc_auc", "roc_auc_ovr", 3),
        ("auto", "average_precision", "average_precision", 2),
        ("error", "accuracy", "accuracy", 2),
        ("brier", None, "neg_brier_score", 3),
        ("log_loss", None, "neg_log_loss", 3),
        ("squared_error", None, "neg_mean_squared_error", 9),
        ("absolute_error", None, "neg_mean_absolute_error", 9),
        ("squared_error", "r2", "r2", 9),
    ],
)
def test_scores_are_those_of_separate_fits(objective, scoring, as_scikit_learn, n_classes):
    (X, y), rng = noisy_xor(90), np.random.default_rng(0)
    y, weights = (
        (y + X[:, 0] * rng.integers(n_classes, size=90)) % n_classes,
        rng.integers(1, 4, 90),
    )
    kind = OptimalTreeRegressorCV if n_classes == 9 else OptimalTreeClassifierCV
    lists = {"min_samples_leaf": [9, 2], "shrinkage": [0, 20]}
    folds = [(np.arange(60), np.arange(60, 90))]
    tuned = kind(2, objective=objective, scoring=scoring, cv=folds, backend="numpy", **lists)
    results = pd.DataFrame(tuned.fit(X, y, sample_weight=weights).cv_results_)
    assert results.all_optimal.all()
    assert tuned.best_score_ == results.mean_test_score.max()
    assert tuned.best_estimator_.get_params().items() >= tuned.best_params_.items()
    for row in results.itertuples():
        model = clone(tuned.best_estimator_).set_params(**row.params)
        model.fit(X[:60], y[:60], weights[:60])
        expected = get_scorer(as_scikit_learn)(model, X[60:], y[60:], sample_weight=weights[60:])
        assert row.split0_test_score == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("parameters", "objective"),
    [
        ({}, "error"),
        ({"scoring": "f1"}, "error"),
        ({"scoring": "roc_auc"}, "log_loss"),
        ({"scoring": "neg_log_loss"}, "log_loss"),
        ({"scoring": make_scorer(brier_score_loss, response_method="predict_proba")}, "brier"),
        ({"scoring": "roc_auc", "objective": "error"}, "error"),
    ],
)
def test_it_fits_for_what_it_is_scored_on(parameters, objective):
    X, y = noisy_xor(60)
    tuned = chooser(1, cv=2, **parameters).fit(X + np.random.default_rng(0).random(X.shape), y)
    assert tuned.best_estimator_.objective == objective
    more = {"objective", "min_samples_leaf", "max_thresholds", "shrinkage"}
    assert tuned.best_params_.keys() - {"max_depth", "max_leaf_nodes"} == (
        set() if objective == "error" else more
    )


@pytest.mark.parametrize("kind", [OptimalTreeClassifierCV, OptimalTreeRegressorCV])
def test_folds_and_the_final_tree_are_monotone(kind):
    X = np.tile([0, 1, 2], 20)[:, None]
    y, scoring = X[:, 0] % 2, "neg_brier_score" if kind is OptimalTreeClassifierCV else None
    free, rising = (
        kind(2, cv=2, scoring=scoring, monotonic_cst=[sign]).fit(X, y) for sign in (0, 1)
    )
    values = getattr(rising, "predict_proba", rising.predict)(X[:3]).reshape(3, -1)[:, -1]
    assert (np.diff(values) >= 0).all()
    assert (free.best_score_, rising.best_score_) == pytest.approx((0, -1 / 6))


@pytest.mark.parametrize("scoring", ["average_precision", "neg_brier_score", "recall"])
def test_the_last_of_two_text_labels_is_positive(scoring):
    X, y = noisy_xor(60)
    scores = (
        chooser(1, cv=2, scoring=scoring).fit(X, labels).cv_results_["mean_test_score"].tolist()
        for labels in (y, np.array(["no", "yes"])[y])
    )
    assert next(scores) == next(scores)


@pytest.mark.parametrize(("n_columns", "cuts"), [(4, {3, 12}), (250, {2}), (600, {"auto"})])
def test_a_wide_table_gets_fewer_cuts(n_columns, cuts):
    X, y = np.random.default_rng(0).random((30, n_columns)), np.arange(30) % 2
    model = chooser(1, scoring="roc_auc")
    grid = Grid.of(model, Folds(model, X, y, None, 2, None), estimates=True)
    assert {search["max_thresholds"] for search in grid.searches} == cuts


def test_a_given_value_is_kept():
    given = {"min_samples_leaf": 7, "max_thresholds": None, "shrinkage": 3}
    tuned = chooser(1, scoring="roc_auc", **given).fit(*noisy_xor(60))
    assert tuned.best_estimator_.get_params().items() >= given.items()
    assert not tuned.best_params_.keys() & given


@pytest.mark.parametrize("scale", [1, 1e-9, 1e9])
def test_the_regressor_finds_the_true_size_at_any_scale(scale, tmp_path):
    X, _ = noisy_xor()
    y = pd.DataFrame({"u": X[:, 1] ^ X[:, 4], "v": X[:, 1]}) * scale
    tuned = OptimalTreeRegressorCV(cv=2, backend="numpy").fit(X, y)
    assert (tuned.get_n_leaves(), tuned.n_outputs_, tuned.score(X, y)) == (4, 2, pytest.approx(1))
    tuned.save(tmp_path / "model.json")
    assert gpuodt.load(tmp_path / "model.json").export_text() == tuned.export_text()
    assert list(tuned.tree_.outcome.output_names) == ["u", "v"]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow", "lists", "sparse"])
def test_any_table_can_be_folded(library):
    X, y = noisy_xor(60)
    columns = {"a": np.array(["p", "q"])[X[:, 1]].tolist(), "b": (X[:, 4] * 2.5).tolist()}
    table = {
        "pandas": lambda: pd.DataFrame(columns, index=np.arange(60)[::-1]),
        "polars": lambda: pytest.importorskip("polars").DataFrame(columns),
        "pyarrow": lambda: pytest.importorskip("pyarrow").table(columns),
        "lists": lambda: list(zip(*columns.values(), strict=True)),
        "sparse": lambda: sparse.coo_array(X[:, [1, 4]]),
    }[library]()
    predicted = chooser(2).fit(table, ["yes" if label else "no" for label in y]).predict(table)
    assert ((predicted == "yes") == X[:, 1] ^ X[:, 4]).all()


def test_groups_reach_the_splitter():
    X, y = noisy_xor()
    assert chooser(1, cv=GroupKFold(2)).fit(X, y, groups=y).best_score_ == 0


@pytest.mark.parametrize(("depth", "leaves", "expected"), [(0, None, 1), (None, 4, 4), (3, 2, 2)])
def test_limits_on_the_candidates(depth, leaves, expected):
    model = chooser(depth, max_leaf_nodes=leaves).fit(*noisy_xor())
    assert model.cv_results_["param_max_leaf_nodes"].max() == (leaves or 1)
    assert model.get_n_leaves() <= expected


@pytest.mark.usefixtures("by_frontiers")
@pytest.mark.parametrize(("least", "deepest"), [(0, 4), (2, 2)])
def test_the_time_limit_covers_all_searches(least, deepest, monkeypatch):
    clock, solve_sizes = FakeClock(tick=0), search.solve_sizes

    def use_all_the_time(data, problem, options):
        solutions = solve_sizes(data, problem, options)
        clock.now += max(options.time_limit, least)
        return solutions

    monkeypatch.setattr(search, "solve_sizes", use_all_the_time)
    model = chooser(4, cv=2, time_limit=9)
    model._clock = clock
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(*noisy_xor())
    assert model.cv_results_["param_max_depth"].max() == deepest
    assert model.result_.seconds == 8
    assert model.best_estimator_.result_.optimal
    if deepest == 4:
        assert (model.result_.status, caught) == ("optimal", [])
    else:
        (warning,) = caught
        assert (model.result_.status, warning.category) == ("time_limit", ConvergenceWarning)
        assert "time_limit=9 was reached. Depths 3 to 4 were not tried." in str(warning.message)
        assert warning.filename == __file__


@pytest.mark.usefixtures("by_frontiers")
def test_an_unproven_fold_is_told_once(monkeypatch):
    def stop_at_depth_3(data, problem, options, solve_sizes=search.solve_sizes):
        *smaller, last = solve_sizes(data, problem, options)
        if problem.max_depth == 3:
            bound = last.result.objective - 4
            last = last._replace(
                result=replace(last.result, status="time_limit", lower_bound=bound)
            )
        return [*smaller, last]

    monkeypatch.setattr(search, "solve_sizes", stop_at_depth_3)
    with pytest.warns(ConvergenceWarning, match="depth 3, 3 of 3 folds .* up to 4") as caught:
        model = chooser().fit(*noisy_xor())
    assert (len(caught), model.result_.status) == (1, "time_limit")
    results = model.cv_results_
    assert set(results["param_max_depth"][~results["all_optimal"]]) == {3}


@pytest.mark.parametrize("is_proven", [True, False])
def test_a_size_with_no_tree_is_proven_only_if_its_search_ended(is_proven, monkeypatch):
    def solve(training, problem, options, solve=QueryTraining.solve):
        if problem.max_leaves == 1 and not is_proven:
            raise gpuodt.NoTreeFoundError
        return solve(training, problem, options)

    monkeypatch.setattr(QueryTraining, "solve", solve)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = chooser(2, constraints=[c.FixedRoot(1)]).fit(*noisy_xor())
    results = model.cv_results_
    assert (results["mean_test_score"][0], results["all_optimal"][0]) == (-np.inf, is_proven)
    assert results["all_optimal"][1:].all()
    assert (model.result_.optimal, len(caught)) == (is_proven, 1 - is_proven)


def interrupt(monkeypatch, name, after):
    calls, search_of = iter(range(99)), getattr(search, name)

    def interrupted(*job):
        if next(calls) == after:
            raise KeyboardInterrupt
        return search_of(*job)

    monkeypatch.setattr(search, name, interrupted)


@pytest.mark.parametrize(
    ("name", "after", "n_folds", "deepest"),
    [
        ("solve_sizes", 2, 2, 1),
        ("solve_sizes", 4, 3, 1),
        ("solve_sizes", 7, 3, 2),
        ("solve", 0, 3, 3),
    ],
)
@pytest.mark.usefixtures("by_frontiers")
def test_ctrl_c_keeps_the_best_model_so_far(name, after, n_folds, deepest, monkeypatch):
    X, y = noisy_xor()
    model = chooser()
    interrupt(monkeypatch, name, after)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.result_.status == "interrupted"
    assert model.cv_results_["param_max_depth"].max() == deepest
    assert sum(key.startswith("split") for key in model.cv_results_) == n_folds
    direct = OptimalTreeClassifier(backend="numpy", **model.best_params_).fit(X, y)
    assert model.export_text() == direct.export_text()
    assert deepest == 1 or model.tree_.used_columns == [1, 4]


def test_ctrl_c_among_batches_keeps_the_finished_folds(monkeypatch):
    def run_two_folds(requests, fits, *rest, run=tuner.run, **more):
        run(replace(requests, lists=requests.part(0, 2 * len(fits) // 3)), fits, *rest, **more)
        raise KeyboardInterrupt

    monkeypatch.setattr(tuner, "run", run_two_folds)
    with pytest.raises(KeyboardInterrupt):
        (model := chooser()).fit(*noisy_xor())
    assert (model.result_.status, model.tree_.used_columns) == ("interrupted", [1, 4])
    assert sum(key.startswith("split") for key in model.cv_results_) == 2


@pytest.mark.usefixtures("by_frontiers")
def test_ctrl_c_before_any_score_leaves_the_earlier_fit(monkeypatch):
    model = chooser(1).fit(*noisy_xor())
    tree = model.tree_
    interrupt(monkeypatch, "solve_sizes", 0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*noisy_xor())
    assert (model.tree_, model.result_.status) == (tree, "optimal")


def test_it_is_saved_as_the_tree_that_it_chose(tmp_path):
    X, y = noisy_xor()
    model = chooser(2).fit(X, y)
    model.save(tmp_path / "model.json")
    loaded = gpuodt.load(tmp_path / "model.json")
    assert loaded.max_leaf_nodes == 4
    assert (loaded.predict(X) == model.predict(X)).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_depth": -1}, "max_depth"),
        ({"scoring": "acuracy"}, "scoring"),
        ({"scoring": ["accuracy", "f1"]}, "one scorer"),
        ({"scoring": lambda *_: np.nan}, "NaN on every fold"),
        ({"cv": 1}, "n_splits"),
        ({"cv": []}, "no folds"),
        ({"shrinkage": [1, -1]}, "shrinkage"),
        ({"min_samples_leaf": []}, "empty list"),
        ({"max_thresholds": [4, 0]}, "max_thresholds"),
    ],
)
def test_a_failed_refit_names_its_cause_and_loses_nothing(changes, message):
    model = chooser(1).fit(*noisy_xor())
    tree = model.tree_
    with pytest.raises(ValueError, match=message):
        model.set_params(**changes).fit(*noisy_xor())
    assert model.tree_ is tree
