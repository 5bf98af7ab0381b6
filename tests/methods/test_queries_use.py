"""Constraints, metrics and queries as a user meets them: raw tables, errors, stops and files."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import f1_score, matthews_corrcoef
from sklearn.model_selection import StratifiedKFold

import gpuodt
from gpuodt import (
    InfeasibleError,
    NoTreeFoundError,
    OptimalTreeClassifier,
    OptimalTreeClassifierCV,
    OptimalTreeRegressor,
)
from gpuodt import constraints as c
from gpuodt.objectives import Metric
from tests.support import naive
from tests.support.clock import FakeClock


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "sex": rng.choice(["f", "m", None], 300, p=[0.45, 0.5, 0.05]),
            "age": rng.integers(2, 7, 300) * 10.0,
            "region": rng.choice(["north", "south", "east"], 300),
            "since": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(4, size=300), "W"),
        }
    )
    X["income"] = rng.integers(1, 6, 300) * 10 + 20 * (X.sex == "m")
    y = np.where(X.income + X.age / 2 + rng.normal(0, 10, 300) > 62, "yes", "no")
    X.loc[::17, "age"] = np.nan
    return X, y


def tree(*constraints, depth=2, **parameters):
    defaults = {"backend": "cpu", "n_jobs": 1, "constraints": list(constraints)}
    return OptimalTreeClassifier(depth, **defaults | parameters)


def gap(model, X, among=True):
    said = model.predict(X) == "yes"
    return abs(said[(X.sex == "f") & among].mean() - said[(X.sex == "m") & among].mean())


@pytest.mark.parametrize("kind", [c.DemographicParity, c.EqualOpportunity])
def test_the_reported_gap_is_that_of_the_predictions(loans, kind, tmp_path):
    X, y = loans
    among = (y == "yes") | (kind is c.DemographicParity)
    model = tree(kind("sex", 0.03, exclude=True)).fit(X, y)
    assert model.result_.constraints[0]["gap"] == pytest.approx(gap(model, X, among))
    chances = model.predict_proba(X)[:, 1]
    means = [chances[(X.sex == sex) & among].mean() for sex in "fm"]
    assert model.result_.constraints[0]["probability_gap"] == pytest.approx(np.ptp(means))
    assert gap(model, X, among) <= 0.03 < gap(tree().fit(X, y), X, among)
    assert model.result_.objective == (model.predict(X) != y).sum()
    assert 0 not in model.tree_.used_columns
    assert kind.__name__ in model.result_.scope
    model.save(tmp_path / "model.json")
    loaded = gpuodt.load(tmp_path / "model.json")
    assert (loaded.predict(X) == model.predict(X)).all()
    assert loaded.result_.constraints == model.result_.constraints


def test_more_cuts_or_more_time_give_no_worse_a_fair_tree():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"sex": rng.choice(["f", "m"], 400), "a": rng.normal(size=400)})
    X["b"], X["c"] = rng.normal(size=400) + (X.sex == "m"), -X.a
    y = np.where(X.a + X.b + rng.normal(size=400) > 1, "yes", "no")
    rule = c.DemographicParity("sex", 0.02)
    few = tree(rule, max_thresholds=4).fit(X, y).result_
    whole = tree(rule, max_thresholds=40)
    whole._clock = clock = FakeClock(1e-3)
    steps = [step.objective for step in whole.fit(X, y).result_.history]
    assert few.optimal
    assert few.objective in steps
    assert whole.result_.objective < few.objective
    found = []
    for share in (0.2, 0.4, 0.6, 0.8):
        model = tree(rule, max_thresholds=40, time_limit=share * clock.now)
        model._clock = FakeClock(1e-3)
        with pytest.warns(ConvergenceWarning):
            found.append(model.fit(X, y).result_)
        assert found[-1].lower_bound <= whole.result_.objective
        assert gap(model, X) <= 0.02
    objectives = [result.objective for result in found]
    assert objectives == sorted(objectives, reverse=True)
    assert objectives[-1] <= few.objective


def test_a_minority_label_reaches_the_exports(loans):
    X, y = loans
    model = tree(c.Predicate(lambda leaf: leaf.prediction == "yes"), depth=1).fit(X, y)
    assert (y == "yes").mean() < 0.5
    assert set(model.predict(X)) == {"yes"}
    assert "predict yes" in model.export_text()
    assert "'no'" not in model.to_sql()


@pytest.mark.parametrize(
    ("root", "rows"),
    [
        (c.FixedRoot("income", 33), lambda X: X.income <= 33),
        (c.FixedRoot("region", categories=["east"]), lambda X: X.region == "east"),
        (c.FixedRoot("since", "2020-01-09"), lambda X: X.since <= "2020-01-09"),
    ],
    ids=["number", "category", "time"],
)
def test_a_root_is_asked_as_it_is_spelt(loans, root, rows):
    X, y = loans
    model = tree(root, depth=1).fit(X, y)
    assert pd.crosstab(model.apply(X), rows(X)).astype(bool).sum().tolist() == [1, 1]
    assert str(root.threshold or "east") in model.export_text()


def test_of_two_equal_columns_the_cheap_or_permitted_one_is_used(backend):
    X = np.array([[0, 0], [0, 0], [1, 1], [1, 1]] * 3)
    for rule in (
        c.ColumnCosts([5, 1], max_path=2),
        c.ColumnCosts([5, 1], penalty=0.1),
        c.ForbiddenColumns(0),
        c.OnlyBelow(0, 1),
        c.FixedRoot(1),
    ):
        model = tree(rule, backend=backend).fit(X, X[:, 0])
        assert (model.tree_.used_columns, model.score(X, X[:, 0])) == ([1], 1), rule


def test_two_paths_to_the_same_rows_allow_different_tests(backend):
    a, z = np.random.default_rng(0).integers(2, size=(2, 60))
    X, y = np.column_stack([a, a, z]), a ^ z
    for barred in (0, 1):
        for rule in (c.Apart([barred, 2]), c.OnlyBelow(2, 1 - barred)):
            model = tree(rule, backend=backend).fit(X, y)
            assert (model.tree_.used_columns, model.score(X, y)) == ([1 - barred, 2], 1), rule


def test_a_column_is_paid_for_once_on_a_path():
    X = np.arange(30)[:, None] // 5
    model = tree(c.ColumnCosts([1], max_path=1), depth=3).fit(X, X[:, 0] % 2)
    assert model.result_.objective == 0
    assert model.result_.constraints[0]["mean"] == 1


def test_absolute_error_under_a_constraint():
    rng = np.random.default_rng(0)
    X, y = rng.random((40, 4)) < 0.5, rng.normal(size=40)
    rule = c.Apart([0, 1, 2, 3])
    model = OptimalTreeRegressor(2, objective="absolute_error", constraints=[rule]).fit(X, y)
    best = naive.least_cost(X, lambda rows: np.abs(y[rows] - np.median(y[rows])).sum(), 1)
    assert model.result_.objective == pytest.approx(best)


@pytest.mark.parametrize(
    "rules",
    [
        [c.KAnonymity(301)],
        [c.LDiversity("region", 4)],
        [c.FixedRoot("age"), c.ForbiddenColumns("age")],
        [c.FixedRoot("age"), c.ColumnCosts({"age": 2}, max_mean=1)],
    ],
    ids=str,
)
def test_infeasible_constraints_are_named(loans, rules):
    with pytest.raises(InfeasibleError) as caught:
        tree(*rules).fit(*loans)
    assert all(repr(rule) in str(caught.value) for rule in rules)


def test_a_time_out_without_a_tree_is_not_called_infeasible(loans):
    model = tree(c.Predicate(lambda leaf: len(leaf.path) == 3), depth=3, time_limit=1)
    model._clock = FakeClock(1)
    with pytest.raises(NoTreeFoundError, match=r"There may be one\. Raise time_limit"):
        model.fit(*loans)
    assert not issubclass(NoTreeFoundError, InfeasibleError)


def test_ctrl_c_keeps_a_fair_tree(loans):
    model = tree(c.DemographicParity("sex", 0.01), depth=3)
    model._clock = clock = FakeClock(1e-6)
    best = model.fit(*loans).result_.objective
    model._clock = FakeClock(1e-6, interrupt_at=0.7 * clock.now)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*loans)
    assert model.result_.status == "interrupted"
    assert model.result_.lower_bound <= best <= model.result_.objective
    assert gap(model, loans[0]) <= 0.01


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tree(c.ForbiddenColumns("Income")), "Did you mean 'income'"),
        (lambda: tree(c.Apart([0, 9])), "names the column 9"),
        (lambda: tree(c.DemographicParity("region", 0.1)), "Name one group with group="),
        (lambda: tree(c.DemographicParity("region", 0.1, group="west")), "has the group 'west'"),
        (lambda: tree(c.DemographicParity("sex", 0.1, positive=1)), "one of the classes of y"),
        (lambda: tree(c.DemographicParity("sex", 5)), "from 0 to 1"),
        (lambda: tree(c.ColumnCosts([1, 2])), "2 prices, but X has 5 columns"),
        (lambda: tree(c.ColumnCosts({"age": -1})), "finite numbers from 0"),
        (lambda: tree(c.KAnonymity(2.5)), "an integer from 1"),
        (lambda: tree(c.FixedRoot("age", 500)), "sends every value"),
        (lambda: tree(c.FixedRoot("region", 3)), "categories="),
        (lambda: tree("fair"), "objects from gpuodt.constraints"),
        (lambda: tree(c.Predicate(bool), checkpoint="c"), "cannot be used with a checkpoint"),
        (lambda: tree(objective=Metric(lambda tp, fp, fn, tn: fp)), "rises with more false"),
        (lambda: tree(objective=Metric(lambda tp, fp, fn, tn: tp / (tp + fp))), "finite value"),
    ],
)
def test_bad_requests(loans, make, message):
    with pytest.raises(ValueError, match=message):
        make().fit(*loans)


def test_a_predicates_exception_reaches_the_caller(loans):
    with pytest.raises(ZeroDivisionError):
        tree(c.Predicate(lambda leaf: 1 / 0)).fit(*loans)


def test_the_audit_withholds_a_tree_that_breaks_a_rule(loans, monkeypatch):
    from gpuodt.methods.queries.rules import Rules

    monkeypatch.setattr(Rules, "allowed_splits", lambda self, places, at, test: (at, test))
    with pytest.raises(RuntimeError, match="breaks Apart"):
        tree(c.Apart(["age", "income"])).fit(*loans)


def test_sizes_begin_where_the_constraints_allow(loans):
    rules = c.FixedRoot("region"), c.DemographicParity("sex", 0.1)
    frontier = tree(*rules).size_frontier(*loans)
    assert frontier.n_leaves[0] == 2
    each = [tree(*rules, max_leaf_nodes=int(n)).fit(*loans) for n in frontier.n_leaves]
    assert frontier.objective.tolist() == [model.result_.objective for model in each]


def test_cross_validation_passes_over_infeasible_sizes(loans):
    model = OptimalTreeClassifierCV(2, cv=2, constraints=[c.FixedRoot("region")]).fit(*loans)
    results = model.cv_results_
    assert (np.isinf(results["mean_test_score"]) == (results["param_max_leaf_nodes"] == 1)).all()
    assert model.tree_.conditions[0].column == 2
    with pytest.raises(InfeasibleError, match="in every fold"):
        model.set_params(constraints=[c.KAnonymity(200)]).fit(*loans)


@pytest.mark.parametrize(
    ("objective", "score"),
    [
        ("f1", lambda *labels: f1_score(*labels, pos_label="yes")),
        (Metric("f1", "no"), lambda *labels: f1_score(*labels, pos_label="no")),
        ("mcc", matthews_corrcoef),
    ],
    ids=["f1", "f1 of no", "mcc"],
)
def test_metrics_agree_with_scikit_learn_in_fits_and_folds(loans, objective, score):
    X, y = loans
    tuned = OptimalTreeClassifierCV(1, cv=2, objective=objective).fit(X, y)
    assert 1 - tuned.result_.objective == pytest.approx(score(y, tuned.predict(X)))
    model = tree(objective=objective).set_params(**tuned.best_params_)
    held_out = [
        score(y[test], model.fit(X.iloc[train], y[train]).predict(X.iloc[test]))
        for train, test in StratifiedKFold(2).split(X, y)
    ]
    assert tuned.best_score_ == pytest.approx(np.mean(held_out))


def test_a_metric_needs_two_classes(loans):
    with pytest.raises(ValueError, match="needs two classes, but y has 3"):
        tree(objective="f1").fit(loans[0], loans[0].region)


def test_best_trees_are_lazy_usable_and_reuse_the_fit(loans):
    X, y = loans
    model = tree(depth=3).fit(X, y)
    trees = model.best_trees()
    first = [each for _, each in zip(range(20), trees, strict=False)]
    assert "128 found, so far" in repr(trees)
    errors = [(each.predict(X) != y).sum() for each in first]
    assert errors == [each.result_.objective for each in first] == sorted(errors)
    assert errors[0] == model.result_.objective
    assert [each.result_.optimal for each in first] == [count == errors[0] for count in errors]
    assert [each.result_.rank for each in first] == list(range(1, 21))


def test_best_trees_say_when_they_are_cut_short(loans):
    whole = tree().best_trees(*loans, k=500).objectives
    trees = tree(memory_limit="400kB").best_trees(*loans, k=500)
    with pytest.warns(RuntimeWarning, match="memory_limit"):
        found = trees.objectives
    assert trees.cut_short == "memory_limit"
    assert 0 < len(found) < len(whole)
    assert found.tolist() == whole[: len(found)].tolist()


def test_a_front_in_steps_and_out_of_time(loans):
    model = tree(c.DemographicParity("sex")).fit(*loans)
    exact, stepped = model.fairness_front(), model.fairness_front(step=0.05)
    for at, objective in zip(exact.gap, exact.objective, strict=True):
        assert stepped.objective[stepped.gap <= at + 0.05].min() <= objective
    assert exact.plot().lines[0].get_xdata().tolist() == exact.gap.tolist()
    model.set_params(time_limit=20)._clock = FakeClock(1)
    with pytest.warns(RuntimeWarning, match="may lack points"):
        assert not model.fairness_front().complete
