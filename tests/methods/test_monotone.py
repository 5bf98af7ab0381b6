"""`monotonic_cst` against every tree on a grid, and as users meet it."""

import pickle
import warnings
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import f1_score, matthews_corrcoef
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import gpuodt
from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor
from gpuodt import constraints as c
from gpuodt.data import features
from gpuodt.data.schema import Column, Schema
from gpuodt.methods.monotone import blocks
from gpuodt.methods.monotone.bounds import Bounds
from gpuodt.methods.monotone.order import order_of, project
from gpuodt.methods.monotone.search import Best, Search
from gpuodt.search.budget import Budget, OutOfTime
from tests.support import monotone as naive
from tests.tree.test_docs import blocks as blocks_of

pytestmark = pytest.mark.filterwarnings("error")


class Case(NamedTuple):
    grid: np.ndarray
    tests: np.ndarray
    rows: np.ndarray
    y: np.ndarray
    w: np.ndarray
    signs: np.ndarray
    objective: str

    def fit(self, depth, **parameters):
        parameters = {"backend": "cpu", "n_jobs": 1, "objective": self.objective} | parameters
        model = estimator(self.objective)(depth, monotonic_cst=self.signs, max_thresholds=None)
        return model.set_params(**parameters).fit(self.grid[self.rows], self.y, self.w)

    def trees(self, *limits):
        return naive.every_tree(self.grid, self.tests, self.rows, self.signs, *limits)


def estimator(objective):
    return OptimalTreeRegressor if objective == "squared_error" else OptimalTreeClassifier


def values_of(model, X):
    return model.predict_proba(X)[:, 1] if hasattr(model, "classes_") else model.predict(X)


def random_case(seed, objective, shape, n_rows=40, missing=()):
    """Each point has its own mean, so that the best tree is seldom monotone by itself."""
    rng = np.random.default_rng([seed, *shape])
    columns = [[*range(size), *[np.nan] * (at in missing)] for at, size in enumerate(shape)]
    grid = np.array(list(product(*columns)), float)
    # Every value occurs, but not every point.
    each = np.array([np.resize(rng.permutation(len(column)), 5) for column in columns])
    rows = np.ravel_multi_index(each, list(map(len, columns)))
    rows = np.append(rows, rng.choice(len(grid), n_rows - 5, p=rng.dirichlet(np.ones(len(grid)))))
    tests = [
        (grid[:, at] <= cut) | (np.isnan(grid[:, at]) & side)
        for at, size in enumerate(shape)
        for cut in range(-(at in missing), size - 1)
        for side in {False, at in missing}
    ]
    y = rng.normal(size=len(grid))[rows] + rng.normal(size=n_rows) / 2
    w = [np.ones(n_rows), rng.integers(1, 4, n_rows), rng.random(n_rows) + 0.1][rng.integers(3)]
    signs = rng.choice([-1, 0, 1], len(shape))
    signs[0] = rng.choice([-1, 1])
    y = y if objective == "squared_error" else (y > np.median(y)).astype(int)
    return Case(grid, np.array(tests), rows, y, w, signs, objective)


def check_monotone(model, grid, signs):
    lower, higher = naive.steps(grid, signs)
    for values in (values_of(model, grid), model.predict(grid)):
        assert (values[lower] <= values[higher]).all()


def check_optimum(case, depth, min_leaf=1, max_leaves=None, penalty=0, **parameters):
    limits = {"min_samples_leaf": min_leaf, "max_leaf_nodes": max_leaves, "split_penalty": penalty}
    model = case.fit(depth, **limits, **parameters)
    trees = case.trees(len(case.tests) if depth is None else depth, min_leaf, max_leaves)
    best = naive.optimum(trees, case.y, case.w, case.objective, penalty)
    loss = naive.LOSSES[case.objective](case.y, case.w, values_of(model, case.grid[case.rows]))
    assert model.result_.optimal
    assert model.result_.objective == pytest.approx(best, rel=1e-9)
    assert loss + penalty * (model.get_n_leaves() - 1) == pytest.approx(best, rel=1e-9)
    assert all(step.lower_bound <= best * (1 + 1e-9) for step in model.result_.history)
    assert model.get_n_leaves() <= (max_leaves or np.inf)
    check_monotone(model, case.grid, case.signs)
    return model


@pytest.mark.parametrize("objective", naive.LOSSES)
@pytest.mark.parametrize(
    ("shape", "missing", "depth", "count"),
    [
        ((4, 3), (), 1, 4),
        ((4, 3, 3), (), 2, 6),
        ((3, 3), (0, 1), 2, 6),
        ((3, 2, 2), (), 3, 5),
        ((4, 3), (), 3, 4),
        ((2, 2), (0, 1), 3, 3),
        ((3, 3), (), 4, 4),
        ((4, 2), (), None, 3),
    ],
)
def test_the_optimum(objective, shape, missing, depth, count):
    for seed in range(count):
        case = random_case(seed + 100 * len(objective), objective, shape, missing=missing)
        max_leaves = [None, None, 3, 5][seed % 4] if depth != 1 else None
        check_optimum(case, depth, [1, 1, 3][seed % 3], max_leaves, [0, 0.3, 0, 0, 0.05][seed % 5])


@pytest.mark.parametrize("objective", ["squared_error", "log_loss", "error"])
@pytest.mark.parametrize(
    ("shape", "depth"), [((2, 3, 3), 3), ((3, 4), 3), ((2, 3, 2), 4), ((2, 5), 5)]
)
def test_under_a_monotone_root(objective, shape, depth, monkeypatch):
    """Such a root is seldom the best, and only under it must both sides be searched together."""
    branches = Bounds.branches

    def rooted(bounds, node):
        return [each for each in branches(bounds, node) if node.path or each.test == 1]

    def with_no_start(search, root, best):
        search.solve(root, found := Best(np.inf))
        costs.append(found.cost)

    monkeypatch.setattr(Bounds, "branches", rooted)
    monkeypatch.setattr(Search, "from_shallower_trees", with_no_start)
    monkeypatch.setattr("gpuodt.methods.monotone.solver._NOISE", -1)  # no start ends the search
    monkeypatch.setattr("gpuodt.search.precision.Retries.next", lambda *_: None)
    for seed in range(3):
        case, costs = random_case(seed + 100 * len(objective), objective, shape, 60), []
        max_leaves, penalty = [None, None, 6][seed % 3], [0, 0.1][seed % 2]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            case.fit(depth, max_leaf_nodes=max_leaves, split_penalty=penalty)
        trees = case.trees(depth, 1, max_leaves, True)
        assert costs == [pytest.approx(naive.optimum(trees, case.y, case.w, objective, penalty))]


def test_back_ends_agree(backend):
    for seed, objective in enumerate(naive.LOSSES):
        case = random_case(seed, objective, (3, 3, 2))
        model = case.fit(3, min_samples_leaf=1 + seed % 2, backend=backend)
        twin = case.fit(3, min_samples_leaf=1 + seed % 2, backend="numpy")
        assert (model.export_text(), model.result_.backend) == (twin.export_text(), backend)


def test_long_kernels_go_to_another_thread(monkeypatch):
    monkeypatch.setattr(blocks, "_QUICK_WORK", 1)
    monkeypatch.setattr("gpuodt.methods.monotone.bounds._QUICK_SECONDS", 0)
    for seed in range(3):
        check_optimum(random_case(seed, "brier", (3, 2, 2)), 3)


@pytest.mark.parametrize(("name", "score"), [("f1", f1_score), ("mcc", matthews_corrcoef)])
def test_metrics_take_the_best_monotone_labels(name, score):
    for seed in range(4):
        case, best = random_case(seed, name, (3, 3)), -1
        labelled = {
            tuple(np.array(labels)[leaf])
            for leaf, pairs in case.trees(2)
            for labels in product((0, 1), repeat=leaf.max() + 1)
            if all(labels[low] <= labels[high] for low, high in pairs)
        }
        best = max(score(case.y, labels, sample_weight=case.w) for labels in labelled)
        model = case.fit(2, shrinkage=seed % 2)
        reached = score(case.y, model.predict(case.grid[case.rows]), sample_weight=case.w)
        assert (model.result_.objective, reached) == pytest.approx((1 - best, best))
        check_monotone(model, case.grid, case.signs)


@pytest.mark.parametrize("costs", [[[0, 1], [3, 0]], [[1, 2], [7, 0.5]], [[2, 0], [0, 3]]])
def test_costs(costs):
    """The last matrix favours the wrong class, so its labels fall as the probability rises."""
    for seed in range(3):
        case, costs = random_case(seed, "error", (3, 3)), np.array(costs)
        best = np.inf
        for leaf, pairs in case.trees(2):
            sums = np.bincount(leaf, case.w * case.y), np.bincount(leaf, case.w)
            share = naive.isotonic(pairs, *sums)[leaf]
            labels = (np.column_stack([1 - share, share]) @ costs).argmin(axis=1)
            best = min(best, case.w @ costs[case.y, labels])
        model = case.fit(2, cost_matrix=costs)
        reached = case.w @ costs[case.y, model.predict(case.grid[case.rows])]
        assert (model.result_.objective, reached) == pytest.approx((best, best))


@pytest.mark.parametrize("extreme", ["target", "weight"])
def test_an_extreme_row_hides_no_other(extreme):
    for seed in range(4):
        case = random_case(seed, "squared_error", (3, 3))
        corner = (case.grid[case.rows] == 2).all(axis=1)
        case = case._replace(signs=np.array([1, seed % 2]), w=case.w.astype(float))
        if extreme == "target":
            case.y[corner] = 2.0**30
        else:
            case.w[0] = 1e13
        model = case.fit(3)
        best = naive.optimum(case.trees(3), case.y, case.w, case.objective)
        assert model.result_.optimal
        assert model.result_.objective == pytest.approx(best, rel=1e-6)


def test_sizes_and_plain_constraints():
    case = random_case(1, "squared_error", (3, 2, 2))
    for leaves, model in enumerate(case.fit(3).size_frontier(), 1):
        best = naive.optimum(case.trees(3, 1, leaves), case.y, case.w, case.objective)
        assert model.result_.objective == pytest.approx(best)
        check_monotone(model, case.grid, case.signs)
    model = case.fit(3, constraints=[c.KAnonymity(4), c.ForbiddenColumns([2])])
    trees = case._replace(tests=case.tests[:-1]).trees(3, 4)
    assert model.result_.objective == pytest.approx(
        naive.optimum(trees, case.y, case.w, case.objective)
    )
    assert len(model.result_.constraints) == 2


def loans(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "debt": np.where(rng.random(n_rows) < 0.1, np.nan, rng.integers(9, size=n_rows)),
            "age": rng.integers(2, 8, n_rows) * 10,
            "grade": pd.Categorical(rng.choice(list("abc"), n_rows), list("cba"), ordered=True),
            "job": rng.choice(["admin", "chef", "driver"], n_rows),
            "owner": rng.random(n_rows) < 0.5,
        }
    )
    risk = np.sin(X.debt.fillna(1)) + np.cos(X.age / 7) * (X.job == "chef") + X.owner * X.age / 50
    return X, risk + (X.grade == "b") + rng.normal(size=n_rows) / 2


@pytest.mark.parametrize("shrinkage", [0, 300])
@pytest.mark.parametrize("objective", ["squared_error", "log_loss", "error"])
def test_a_real_table_is_monotone_for_any_input(objective, shrinkage, tmp_path):
    """Missing values and categories that training did not see are inputs too."""
    X, y = loans()
    signs = {"debt": 1, "grade": -1, "owner": 1}
    model = estimator(objective)(3, objective=objective, monotonic_cst=signs, shrinkage=shrinkage)
    model.set_params(backend="cpu").fit(X, y if objective == "squared_error" else y > 1)
    assert model.result_.optimal
    assert "monotone (rising in debt, falling in grade, rising in owner)" in model.result_.scope
    inputs = {
        "debt": [*range(9), np.nan],
        "age": [*range(20, 80, 10), np.nan],
        "grade": [*"cba", None],
        "job": ["admin", "chef", "driver", "pilot", None],
        "owner": [False, True, None],
    }
    grid = pd.DataFrame(product(*inputs.values()), columns=list(inputs))
    model.save(tmp_path / "model.json")
    for each in (model, gpuodt.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        values = values_of(each, grid).reshape(list(map(len, inputs.values())))
        for axis, name in enumerate(inputs):
            assert (np.diff(np.delete(values, -1, axis), axis=axis) * signs.get(name, 0) >= 0).all()
        assert each.monotonic_cst == signs


def test_the_manual(capsys):
    exec("".join(blocks_of("monotone.md", "python")), {})
    assert capsys.readouterr().out == "".join(blocks_of("monotone.md", "text"))


def test_leaves_out_of_order_share_their_mean():
    """With b false the target rises with a, and with b true it falls."""
    X = np.array([[0, 0], [1, 0], [0, 1], [1, 1], [1, 1]])
    model = OptimalTreeRegressor(2, monotonic_cst=[1, 0]).fit(X, [0, 1, 9, 6, 6])
    assert_allclose(model.predict(X), [0, 1, 7, 7, 7])


def test_a_value_that_training_never_lacked_counts_as_the_median():
    """The heavier child is the highest leaf where a is 0, and the lowest where it is 1."""
    copies = [1, 1, 5, 5, 1, 1]
    X = np.repeat(list(product([0, 1], [0, 1, 2])), copies, axis=0)
    y = np.repeat([0, 0, 10, 1, 11, 11], copies)
    model = OptimalTreeRegressor(2, monotonic_cst=[1, 0]).fit(X, y)
    assert model.predict([[0, np.nan], [1, np.nan]]).tolist() == [0, 11]


def test_leaves_that_share_only_unseen_categories_are_ordered():
    schema = Schema((Column("debt", "number"), Column("job", "category", tuple("pqr"))), True)
    tests = [features.Test(0, 0), *(features.Test(1, codes=(code,)) for code in range(3))]
    order, means = order_of(schema, tests, np.array([1, 0])), np.array([3.0, 1.0])
    low_neither_p_nor_q, high_not_r, high_p = (3, 4, 6), (2, 8), (2, 5)
    assert project(order, [low_neither_p_nor_q, high_not_r], means, np.ones(2)).tolist() == [2, 2]
    assert project(order, [low_neither_p_nor_q, high_p], means, np.ones(2)).tolist() == [3, 1]


@pytest.mark.parametrize("objective", ["squared_error", "brier"])
@pytest.mark.parametrize("stop", [OutOfTime, KeyboardInterrupt])
def test_any_stop_leaves_a_monotone_tree_no_worse_than_scikit_learns(objective, stop, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3))
    y = np.sin(3 * X[:, 0]) + X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=300) / 2
    y, signs = y if objective == "squared_error" else (y > 0) * 1, np.array([1, -1, 0])
    greedy = DecisionTreeRegressor if objective == "squared_error" else DecisionTreeClassifier
    theirs = values_of(greedy(max_depth=3, monotonic_cst=signs).fit(X, y), X)
    monkeypatch.setattr("gpuodt.data.selection.auto_size", lambda *_: 20)
    model = estimator(objective)(3, objective=objective, monotonic_cst=signs, backend="cpu")
    best, poll = model.fit(X, y).result_.objective, Budget.poll
    grid = np.array(list(product(np.linspace(-2, 2, 9), repeat=3)))
    for allowed in (0, 1, 4, 12, 30):
        polls = iter(range(1 << 30))

        def stopping(budget, allowed=allowed, polls=polls):
            if budget.chore and next(polls) == allowed:
                raise stop
            poll(budget)

        monkeypatch.setattr(Budget, "poll", stopping)
        with pytest.warns(ConvergenceWarning) if stop is OutOfTime else pytest.raises(stop):
            model.fit(X, y)
        result, loss = model.result_, naive.LOSSES[objective]
        assert result.objective == pytest.approx(loss(y, np.ones(300), values_of(model, X)))
        assert result.lower_bound <= best <= result.objective * (1 + 1e-12)
        assert result.objective <= loss(y, np.ones(300), theirs) * (1 + 1e-12)
        check_monotone(model, grid, signs)
    with pytest.warns(ConvergenceWarning):
        model.set_params(time_limit=1e-9).fit(X, y)
    assert model.result_.objective <= loss(y, np.ones(300), theirs) * (1 + 1e-12)


def test_many_fits_and_cross_validation_keep_the_order():
    case = random_case(0, "brier", (3, 3), 90)
    X, parameters = case.grid[case.rows], {"objective": "brier", "monotonic_cst": case.signs}
    model, rows = OptimalTreeClassifier(2, **parameters), [np.arange(60), np.arange(30, 90)]
    for fit, own in zip(gpuodt.fit_many(model, X, case.y, rows=rows), rows, strict=True):
        assert_array_equal(fit.predict_proba(X), model.fit(X[own], case.y[own]).predict_proba(X))
    tuned = gpuodt.OptimalTreeClassifierCV(2, cv=2, scoring="roc_auc", **parameters).fit(X, case.y)
    check_monotone(tuned, case.grid, case.signs)


def test_no_sign_changes_nothing_and_one_class_is_a_leaf():
    X, y = loans(100)
    free, model = (OptimalTreeRegressor(2, max_thresholds=3, monotonic_cst=s) for s in (None, {}))
    assert_array_equal(model.fit(X, y).predict(X), free.fit(X, y).predict(X))
    for objective in ("error", "log_loss"):
        lone = OptimalTreeClassifier(objective=objective, monotonic_cst={"age": 1}).fit(
            X, [1] * 100
        )
        assert (lone.get_n_leaves(), lone.result_.optimal) == (1, True)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": [1, 0]}, "has 2 entries, but X has 5 columns"),
        ({"monotonic_cst": {"Age": 1}}, "names the column 'Age'.*Did you mean 'age'"),
        ({"monotonic_cst": {"age": 2}}, "gives 2 for column 'age'"),
        ({"monotonic_cst": {"age": "up"}}, "gives 'up' for column 'age'"),
        ({"monotonic_cst": 1}, "must be a list with -1, 0 or 1"),
        ({"monotonic_cst": {"job": 1}}, "'job', whose categories have no order"),
        ({"objective": "absolute_error"}, "no sums give a median"),
        ({"memory_limit": 1000}, "monotonic_cst needs"),
    ],
)
def test_refusals(parameters, message):
    with pytest.raises(ValueError, match=message):
        OptimalTreeRegressor(**{"monotonic_cst": {"age": 1}} | parameters).fit(*loans(50))


def test_more_than_two_classes_or_one_output_are_refused():
    X, y = loans(50)
    with pytest.raises(ValueError, match="needs two classes, but y has 3"):
        OptimalTreeClassifier(monotonic_cst={"age": 1}).fit(X, X.job)
    with pytest.raises(ValueError, match="needs one output, but y has 2"):
        OptimalTreeRegressor(monotonic_cst={"age": 1}).fit(X, np.c_[y, y])
