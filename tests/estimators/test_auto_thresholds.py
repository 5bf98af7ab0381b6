"""`max_thresholds="auto"` takes every threshold where the size of the problem allows."""

import contextlib
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes

from gpuodt import (
    OptimalForestClassifier,
    OptimalTreeClassifier,
    OptimalTreeClassifierCV,
    OptimalTreeRegressor,
)
from gpuodt import constraints as c
from gpuodt.data.effort import affords_ranks
from gpuodt.data.guide import Guide
from gpuodt.data.prepare import prepare, with_bitsets
from gpuodt.data.ranks import Ranks
from gpuodt.data.selection import CandidateOptions
from gpuodt.data.table import open_table
from gpuodt.data.tallies import Tallies, Weighing
from gpuodt.estimators.fitting.parameters import read_settings
from tests import FIXTURES
from tests.support.clock import FakeClock

CANCER = load_breast_cancer(return_X_y=True)
NARROW = CANCER[0][:, 18:30], CANCER[1]  # which still has more than 4,096 cuts


def tree(depth=2, **parameters):
    return OptimalTreeClassifier(depth, **{"backend": "cpu", "n_jobs": 1} | parameters)


def has_every_threshold(model):
    return "every threshold" in model.result_.scope


def mixed(n_rows=400):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "real": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "count": rng.integers(0, 10**6, n_rows),
            "when": pd.to_datetime(rng.integers(0, 10**9, n_rows), unit="s"),
            "flag": rng.random(n_rows) < 0.5,
            "lone": np.where(rng.random(n_rows) < 0.5, np.nan, 1.0),
            "town": rng.choice([*"abcdefgh", None], n_rows),
        }
    )
    X.loc[::9, "when"] = pd.NaT
    return X, (X.real > 0.3) ^ X.town.isin([*"abc"]) ^ (rng.random(n_rows) < 0.2)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_the_default_finds_the_optimum_of_breast_cancer(backend):
    result = tree(backend=backend).fit(*CANCER).result_
    assert (result.objective, result.status) == (22, "optimal")
    assert result.scope.endswith("over 15,310 tests (every threshold)")


def test_every_back_end_gets_the_same_tree(backend):
    X, y = (each[::5] for each in (CANCER[0][:, :4], CANCER[1]))
    model = tree(backend=backend).fit(X, y)
    assert has_every_threshold(model)
    assert model.export_text() == tree(max_thresholds=None).fit(X, y).export_text()


@pytest.mark.parametrize(
    ("n_rows", "n_columns", "n_classes", "deepest"),
    [
        (1372, 4, 2, 3),
        (900, 7, 2, 3),
        (4839, 5, 2, 3),
        (3810, 7, 2, 3),
        (2310, 18, 7, 3),
        (5473, 10, 5, 3),
        (360, 90, 2, 3),
        (360, 30, 15, 3),
        (270, 90, 15, 2),
        (2000, 8, 40, 3),
        (300, 60, 40, 2),
        (10_000, 30, 100, 2),
        (20_000, 20, 2, 2),
        (300_000, 20, 2, 2),
        (1_000_000, 50, 2, 1),
        (500, 20_000, 2, 1),
        (2_000_000, 100, 2, 0),
    ],
)
def test_the_depths_that_a_size_affords(n_rows, n_columns, n_classes, deepest):
    guide = Guide((np.arange(n_rows) % n_classes).astype(np.uint8), None, None)
    tallies, cuts = Tallies(guide, Weighing.of(None), n_rows, 1), [n_rows - 1] * n_columns
    afforded = [depth for depth in (1, 2, 3) if affords_ranks(cuts, tallies, depth, None)]
    assert afforded == list(range(1, deepest + 1))


@pytest.mark.parametrize(
    ("sizes", "n_columns", "parameters", "expected"),
    [
        ([24] * 15, 90, {}, False),
        ([174, 173] + [1] * 13, 90, {}, True),
        ([150] + [15] * 14, 90, {}, False),
        ([24] * 15, 60, {}, True),
        ([24] * 15, 60, {"min_samples_leaf": 5}, False),
        ([180] * 2, 30, {"objective": "brier"}, True),
        ([60] * 6, 30, {"objective": "brier"}, False),
    ],
    ids=str,
)
def test_many_common_classes_keep_chosen_cuts(sizes, n_columns, parameters, expected):
    y = np.repeat(np.arange(len(sizes)), sizes)
    X, model = np.random.default_rng(0).normal(size=(len(y), n_columns)), tree(3, **parameters)
    assert model._train(X, y, None, read_settings(model)).prepared.has_every_test == expected


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"depth": 3, "min_samples_leaf": 5}, True),
        ({"depth": 3, "class_weight": "balanced"}, True),
        ({"cost_matrix": [[0, 2.5], [1, 0]]}, True),
        ({"depth": None, "max_leaf_nodes": 3}, True),
        ({"depth": 4}, False),
    ],
    ids=str,
)
def test_the_problem_decides(parameters, expected):
    model = tree(**parameters).fit(*NARROW)
    assert model.result_.optimal
    assert has_every_threshold(model) == expected


def test_regression_takes_every_threshold():
    X, y = load_diabetes(return_X_y=True)
    default, every = (
        OptimalTreeRegressor(2, max_thresholds=cuts, backend="cpu").fit(X, y)
        for cuts in ("auto", None)
    )
    assert has_every_threshold(default)
    assert default.export_text() == every.export_text()


def test_columns_of_few_values_get_a_bitset_for_every_cut():
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 12, (300, 80)), rng.integers(0, 2, 300)
    assert "over 880 distinct tests (every threshold)" in tree().fit(X, y).result_.scope


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_the_clock_does_not_decide():
    model = tree(3, time_limit=1)
    model._clock = FakeClock()
    assert has_every_threshold(model.fit(*CANCER))


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"constraints": [c.KAnonymity(5)]}, True),
        ({"constraints": [c.ForbiddenColumns([0])]}, True),
        ({"objective": "f1"}, True),
        ({"objective": "mcc"}, True),
        ({"expert": {"cache": False}}, True),
        ({"checkpoint": "search.npz"}, True),
        ({"constraints": [c.Significance(0.5)]}, False),
        ({"expert": {"pruning": False}}, False),
        ({"min_weight_fraction_leaf": 0.1}, False),
        ({"memory_limit": 70_000}, False),
    ],
    ids=str,
)
def test_only_options_that_need_bitsets_keep_chosen_cuts(parameters, expected, tmp_path):
    with contextlib.chdir(tmp_path):
        model = tree(1, **parameters).fit(*NARROW)
    assert model.result_.optimal
    assert has_every_threshold(model) == expected


@pytest.mark.filterwarnings("ignore")
def test_a_forest_counts_its_many_searches():
    few, many = (
        OptimalForestClassifier(depth, max_estimators=2, backend="cpu").fit(*CANCER)
        for depth in (1, 3)
    )
    assert has_every_threshold(few)
    assert "cuts chosen" in many.result_.scope


def test_absolute_error_keeps_chosen_cuts():
    median = OptimalTreeRegressor(1, objective="absolute_error", backend="cpu").fit(*NARROW)
    assert "cuts chosen" in median.result_.scope


@pytest.mark.parametrize(("shape", "n_values"), [((300, 80), 12), ((40, 2), 9), ((300, 2), 999)])
def test_a_default_checkpoint_has_every_threshold_and_resumes(shape, n_values, tmp_path):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, n_values, shape), rng.integers(0, 2, shape[0])
    first, again = (tree(checkpoint=tmp_path / "search").fit(X, y) for _ in range(2))
    assert has_every_threshold(first)
    assert first.result_.objective == tree().fit(X, y).result_.objective
    assert (again.result_.scope, again.export_text()) == (first.result_.scope, first.export_text())


@pytest.mark.parametrize("made_with_ranks", [False, True])
def test_a_checkpoint_keeps_its_kind_of_search(made_with_ranks, tmp_path, monkeypatch):
    X, y = NARROW[0][::4, :3], NARROW[1][::4]
    model, kinds = tree(max_thresholds=None, checkpoint=tmp_path / "search"), []
    for prefers_ranks in (made_with_ranks, not made_with_ranks):
        monkeypatch.setattr("gpuodt.data.selection._FEW_TESTS", 0 if prefers_ranks else 2000)
        kinds.append(isinstance(model.fit(X, y)._memory.training.prepared.bits, Ranks))
    assert kinds == [made_with_ranks] * 2


@pytest.mark.parametrize("cuts", ["auto", None])
@pytest.mark.parametrize("parameters", [{"objective": "f1"}, {"constraints": [c.KAnonymity(30)]}])
def test_listings_follow_a_fit_on_ranks(parameters, cuts):
    X, y = NARROW[0][::2, :2], NARROW[1][::2]
    model = tree(max_thresholds=cuts, **parameters).fit(X, y)
    assert isinstance(model._memory.training.prepared.bits, Ranks)
    (first,) = model.best_trees(k=1)
    assert first.result_.objective == pytest.approx(model.result_.objective)


def test_a_stored_checkpoint_resumes_over_its_chosen_cuts(tmp_path):
    path = shutil.copy(FIXTURES / "chosen-cuts-checkpoint.npz", tmp_path)
    result = tree(checkpoint=path).fit(*CANCER).result_
    assert (result.objective, result.status) == (25, "optimal")
    assert "cuts chosen" in result.scope


@pytest.mark.parametrize("weights", [None, 1 + np.arange(569) % 7 / 3.1], ids=["rows", "weights"])
def test_queries_after_a_default_fit_include_its_tree(weights):
    model = tree(1 + (weights is None)).fit(*CANCER, weights)
    best = pytest.approx(model.result_.objective)
    first, second = model.best_trees(k=2)
    assert first.result_.objective == best
    assert second.result_.objective >= first.result_.objective - 1e-9
    assert (
        np.dot(first.predict(CANCER[0]) != CANCER[1], 1 if weights is None else weights).sum()
        == best
    )
    frontier = model.size_frontier()
    assert frontier.objective[-1] == best
    assert has_every_threshold(frontier[-1])


def test_a_front_follows_a_default_fit():
    model = tree(1).fit(*NARROW)
    front = model.pareto_front()
    assert (front.false_positives + front.false_negatives).min() == model.result_.objective


def test_cross_validation_takes_every_threshold():
    assert has_every_threshold(OptimalTreeClassifierCV(2, cv=2, backend="cpu").fit(*NARROW))


def test_ranks_give_back_the_cuts_that_the_table_would():
    X, y = mixed()
    ranked = prepare(X, open_table(X), y, CandidateOptions(max_depth=2, needs_bitsets=""))
    assert isinstance(ranked.bits, Ranks)
    chosen = prepare(X, open_table(X), y, CandidateOptions(max_depth=2))
    again = with_bitsets(ranked, None, CandidateOptions(max_depth=2), [])
    assert (again.questions, again.words) == (chosen.questions, chosen.words)
    assert (again.bits.columns == chosen.bits.columns).all()


def test_queries_follow_a_default_fit_on_any_kind_of_column():
    X, y = mixed()
    model = tree().fit(X, y)
    assert has_every_threshold(model)
    X_then, X["count"] = X.copy(), 0
    (first,) = model.best_trees(k=1)
    assert (first.predict(X_then) != y).sum() == model.result_.objective
