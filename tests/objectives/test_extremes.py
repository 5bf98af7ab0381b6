"""Sentinels, heavy tails and extreme weights, against exhaustive search in exact arithmetic."""

from dataclasses import replace
from fractions import Fraction
from itertools import product

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.tree import DecisionTreeRegressor

from gpuodt import (
    OptimalPolicyTree,
    OptimalTreeClassifier,
    OptimalTreeClustering,
    OptimalTreeRegressor,
)
from gpuodt import constraints as c
from gpuodt.data.prepare import prepare_for
from gpuodt.data.ranks import Ranks
from gpuodt.data.selection import CandidateOptions
from gpuodt.data.table import open_table
from gpuodt.objectives import Additive
from gpuodt.search import Problem, SearchOptions, precision, solve, solve_sizes
from gpuodt.search.recount import leaf_rows, rows_by_node
from tests.support import naive
from tests.support.cuts import always_rank
from tests.support.extremes import exact, extreme_twins, extreme_weights
from tests.support.objectives import IN_KERNELS, ON_HOST, packed
from tests.support.problems import random_problem

# Rounding the recount to doubles is all that a bound may exceed the optimum by, unless it is 0.
CLOSE, ZERO = Fraction(2, 10**9), Fraction(1, 10**28)


def check_result(result, value, best):
    """`value` is the exact objective of the tree that was returned."""
    assert abs(Fraction(result.objective) - value) <= abs(value) / 10**10 + ZERO
    for step in result.history:
        assert step.lower_bound <= best + CLOSE * abs(best) + ZERO
    assert result.history[-1][1:] == (result.objective, result.lower_bound)
    if result.optimal:
        assert value - best <= abs(best) / 10**6 + ZERO


def check_extremes(kind, seed, search_options, depths=(1, 2, 3, 5, None), **sizes):
    sizes = {"n_tests": (3, 6), "row_counts": [5, 12, 30], **sizes}
    X, labels, problem = random_problem(seed, depths, limit_leaves=0.3, **sizes)
    objective, cost = extreme_twins(kind, np.random.default_rng([seed, *kind.encode()]), X, labels)
    nodes, result = solve(
        packed(X, objective), replace(problem, objective=objective), search_options
    )
    depth, min_leaf, penalty, max_leaves, _ = vars(problem).values()
    leaves = [np.flatnonzero(rows) for rows in naive.route(X, nodes)]
    value = sum(map(cost, leaves)) + Fraction(penalty) * nodes.n_splits
    check_result(
        result, value, naive.least_cost(X, cost, depth, min_leaf, Fraction(penalty), max_leaves)
    )
    assert min(map(len, leaves)) >= min_leaf
    assert search_options.time_limit or result.status in ("optimal", "imprecise")
    return result


@pytest.fixture
def kernels_only(monkeypatch):
    """As on a table too large to cost its leaves in Python."""
    monkeypatch.setattr(precision, "_BY_ROWS_SECONDS", 0)


@pytest.mark.parametrize("kind", IN_KERNELS)
def test_the_optimum_is_found_and_proven(backend, kind):
    first, count = {"numpy": (20, 16), "cpu": (40, 30), "cuda": (70, 5)}[backend]
    for seed in range(first, first + count):
        assert check_extremes(kind, seed, SearchOptions(backend=backend)).optimal


@pytest.mark.parametrize("kind", [*ON_HOST, "signed_sums"])
@pytest.mark.parametrize("name", ["cpu", "numpy"])
def test_the_optimum_on_the_host(name, kind):
    for seed in range(100 + (name == "cpu"), 140, 2):
        assert check_extremes(kind, seed, SearchOptions(backend=name)).optimal


@pytest.mark.parametrize("kind", ["squared", "outputs", "survival", "absolute"])
def test_what_the_kernels_cannot_prove_is_imprecise_with_a_true_bound(kind, kernels_only):
    statuses = {
        check_extremes(kind, seed, SearchOptions(backend="cpu")).status for seed in range(45)
    }
    assert statuses == {"optimal", "imprecise"}


@pytest.mark.parametrize("kind", IN_KERNELS)
def test_every_threshold(backend, kind, monkeypatch):
    always_rank(monkeypatch)
    for seed in range({"cpu": 4, "numpy": 2, "cuda": 1}[backend]):
        rng = np.random.default_rng([seed, *kind.encode()])
        X = rng.integers(0, 6, (16, 2)).astype(float)
        tests = np.hstack([cut >= X for cut in range(5)])
        objective, cost = extreme_twins(kind, rng, tests, rng.integers(3, size=16))
        bits = prepare_for(
            X, open_table(X), objective, CandidateOptions(None, needs_bitsets="")
        ).bits
        depth, min_leaf = 2 + seed % 2, 1 + seed // 2 % 2
        nodes, result = solve(
            bits, Problem(depth, min_leaf, objective=objective), SearchOptions(backend=backend)
        )
        value = sum(map(cost, leaf_rows(nodes, rows_by_node(bits, nodes))))
        assert isinstance(bits, Ranks)
        assert result.optimal
        check_result(result, value, naive.least_cost(tests, cost, depth, min_leaf))


@pytest.mark.parametrize("kind", IN_KERNELS + ON_HOST)
def test_every_size(kind):
    for seed in range(6):
        X, labels, problem = random_problem(seed, [2, 3], n_tests=(3, 6), row_counts=[30])
        objective, cost = extreme_twins(kind, np.random.default_rng(seed), X, labels)
        problem = replace(problem, objective=objective, split_penalty=0)
        sizes = solve_sizes(packed(X, objective), problem, SearchOptions(backend="cpu"))
        for leaves in range(1, 9):
            nodes, result = sizes[min(leaves, len(sizes)) - 1]
            value = sum(cost(np.flatnonzero(rows)) for rows in naive.route(X, nodes))
            best = naive.least_cost(X, cost, problem.max_depth, problem.min_leaf, 0, leaves)
            assert result.optimal
            assert nodes.n_splits < leaves
            check_result(result, value, best)


def one_sentinel(sentinel=999_999_999):
    i = np.arange(400)
    X = np.column_stack([i % 2, i // 2 % 2, i == 0])
    y = X[:, 1] + 0.1 * X[:, 0]
    y[0] = sentinel
    return X, y


@pytest.mark.parametrize("sentinel", [9_999_999, 999_999_999, -1e15, 1e80])
def test_one_sentinel_among_the_targets(backend, sentinel, kernels_only):
    X, y = one_sentinel(sentinel)
    model = OptimalTreeRegressor(2, backend=backend).fit(X, y)
    best = naive.least_cost(X, squared_error(y), 2)
    assert float(best) == pytest.approx(0.49749, abs=1e-5)  # CART's is 0.99749
    assert model.result_.optimal
    assert model.result_.objective == pytest.approx(float(best), rel=1e-12)
    assert model.result_.lower_bound <= float(best) * (1 + 1e-12)
    assert np.square(model.predict(X) - y).sum() == pytest.approx(float(best), rel=1e-12)


def test_one_huge_weight(backend):
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]] * 3)
    y, weights = X[:, 0] ^ X[:, 1], [1e15, 1.1] + [1.5] * 10
    model = OptimalTreeClassifier(2, backend=backend).fit(X, y, weights)
    assert (model.result_.status, model.result_.objective) == ("optimal", 0)
    assert (model.predict(X) == y).all()


def squared_error(y):
    values = exact(y)
    return lambda rows: (values[rows] ** 2).sum() - values[rows].sum() ** 2 / len(rows)


def ordinary(n_rows=600):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, 6)) < 0.5
    return X, 3 * X[:, 0] + X[:, 1] * (1 + X[:, 2]) + 0.1 * rng.normal(size=n_rows), rng


def test_ordinary_fits_search_once(monkeypatch):
    X, y, rng = ordinary(5000)
    weights, calls = np.exp(-10 * rng.normal(size=len(y)) ** 2), []
    monkeypatch.setattr(precision.Retries, "next", lambda *job: calls.append(job))
    never = np.column_stack([0 * y, -0.5 + rng.normal(size=len(y))])
    for model, *data in [
        (OptimalTreeRegressor(), y),
        (OptimalTreeRegressor(None), y, weights),
        (OptimalTreeRegressor(), 0.1 * X[:, 0] + 0.2 * X[:, 1] + 0.3 * X[:, 2]),
        (OptimalTreeRegressor(1, objective="absolute_error"), y, weights),
        (OptimalTreeClustering(), None),
        (OptimalTreeClassifier(), y > 2, weights),
        (OptimalPolicyTree(2), never),
    ]:
        result = model.set_params(backend="cpu").fit(X, *data).result_
        assert (result.status, result.details.get("searches"), calls) == ("optimal", None, [])


def test_targets_that_differ_by_their_own_rounding_make_no_split():
    X = ordinary()[0]
    y = np.where(X[:, 0], 5, np.where(X[:, 1], 0.1 + 0.2, 0.3))
    moments = Additive(
        np.column_stack([y**0, y, y**2]), lambda sums: sums[:, 2] - sums[:, 1] ** 2 / sums[:, 0]
    )
    for objective in ("squared_error", "absolute_error", moments):
        model = OptimalTreeRegressor(2, objective=objective).fit(X, y)
        assert (model.result_.status, model.get_n_leaves()) == ("optimal", 2)


@pytest.mark.parametrize("sentinel", [9_999_999, 1e15])
@pytest.mark.parametrize(
    "options", [{}, {"constraints": [c.Apart([3, 4])]}, {"min_samples_leaf": 5}]
)
def test_a_sentinel_that_no_tree_isolates_leaves_the_other_rows_fitted(sentinel, options):
    X, y, _ = ordinary()
    y[0] = sentinel
    model = OptimalTreeRegressor(3, **options).fit(X, y)
    leaves = model.apply(X)
    others = leaves != leaves[0]
    cost, own = squared_error(y), np.flatnonzero(~others).tolist()

    def beside_it(rows):
        if rows.tolist() == own:
            return 0
        return np.inf if not others[rows].all() else cost(rows)

    assert model.result_.optimal
    best = naive.least_cost(X, beside_it, 3, options.get("min_samples_leaf", 1))
    if "constraints" not in options:
        assert np.square(model.predict(X) - y)[others].sum() == pytest.approx(float(best))
    assert model.get_n_leaves() == 8


def test_a_reward_that_every_tree_earns_hides_no_other():
    X, y, rng = ordinary()
    rewards = np.column_stack([y, 4 - y, rng.normal(size=len(y))])
    rewards[0] = 0
    expected = OptimalPolicyTree(2).fit(X, rewards).predict(X)
    rewards[0, expected[0]] = 1e18
    assert (OptimalPolicyTree(2).fit(X, rewards).predict(X) == expected).all()


def test_a_huge_weight_that_no_tree_satisfies_hides_no_other():
    X, y, rng = ordinary()
    X[1], labels, weights = X[0], y > 2, rng.random(len(y)) + 0.5
    labels[1], weights[:2] = ~labels[0], (3e15, 1e15)
    model = OptimalTreeClassifier(3).fit(X, labels, weights)
    weights[1] = 0
    best = OptimalTreeClassifier(3).fit(X, labels, weights).result_.objective
    assert weights @ (model.predict(X) != labels) == pytest.approx(best)


def test_a_cost_under_every_prediction_does_not_decide_a_leaf():
    costs = [[0, 1, 1], [1, 0, 1], [1e15, 1e15, 1e15]]
    model = OptimalTreeClassifier(1, cost_matrix=costs).fit([[0]] * 4, [0, 1, 1, 2])
    assert model.predict([[0]]).tolist() == [1]


@pytest.mark.parametrize("objective", ["squared_error", "absolute_error"])
def test_leaves_keep_their_digits_where_most_targets_are_sentinels(objective):
    X, y, rng = ordinary()
    y[X[:, 4] | X[:, 5]], weights = 1e15, rng.integers(1, 4, len(y))
    model = OptimalTreeRegressor(3, objective=objective).fit(X, y, weights)
    leaves, predictions = model.apply(X), model.predict(X)
    assert model.result_.optimal
    for rows in (leaves == leaf for leaf in set(leaves)):
        copies = y[rows].repeat(weights[rows])
        centre = np.median(copies) if objective == "absolute_error" else exact(copies).mean()
        assert predictions[rows] == pytest.approx(float(centre), rel=1e-13)
        assert np.ptp(copies) < 10


@pytest.mark.parametrize("extreme", ["target", "weight"])
def test_the_chosen_cuts_do_not_depend_on_how_extreme_a_value_is(extreme):
    rng = np.random.default_rng(0)
    X = rng.random((1500, 4))
    y, weights = 3 * X[:, 0] + (X[:, 1] > 0.5) + 0.1 * rng.normal(size=1500), np.ones(1500)
    row, found = X[:, 3].argmax(), []
    for size in (1e8, 1e15, 1e30):
        (y if extreme == "target" else weights)[row] = size
        model = OptimalTreeRegressor(3, max_thresholds=4).fit(X, y, weights)
        found.append(model.result_.objective)
    assert found == pytest.approx([found[0]] * 3, rel=1e-2)
    if extreme == "target":
        y[row] = 1e4
        cart = DecisionTreeRegressor(max_depth=3).fit(X, y)
        assert max(found) <= np.square(cart.predict(X) - y).sum()


def test_a_search_that_is_out_of_time_still_gets_a_greedy_tree_on_fine_ticks():
    X, y, _ = ordinary()
    X = np.column_stack([X, np.arange(len(y)) == 0])
    y[0] = 1e15
    with pytest.warns(ConvergenceWarning):
        model = OptimalTreeRegressor(5, time_limit=1e-9).fit(X, y)
    best = OptimalTreeRegressor(5).fit(X, y).result_.objective
    assert model.result_.lower_bound <= best <= model.result_.objective < 2 * best


def test_ctrl_c_between_searches_keeps_the_tree_and_a_true_bound(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(precision.Retries, "next", interrupt)
    model = OptimalTreeRegressor(2)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*one_sentinel())
    assert model.result_.status == "interrupted"
    assert model.result_.lower_bound <= 0.9975 < model.result_.objective


@pytest.mark.usefixtures("frames_only")
def test_each_search_resumes_from_its_own_checkpoint(tmp_path):
    X, y, _ = ordinary()
    y[X[:, 4] & X[:, 5]] = 999_999_999
    model = OptimalTreeRegressor(5, checkpoint=tmp_path / "search.npz")
    first = model.fit(X, y).result_
    files = sorted(tmp_path.iterdir())
    again = model.fit(X, y).result_
    assert len(files) == first.searches > 1
    assert sorted(tmp_path.iterdir()) == files
    assert (again.status, again.objective) == ("optimal", first.objective)
    assert again.subtrees < first.subtrees


def all_trees(X, depth, labels=(None,), rows=None):
    """Each as a list of (rows, label), once for each way to part and label the rows."""
    rows = np.arange(len(X)) if rows is None else rows
    trees = [[(rows, label)] for label in labels]
    for answers in X[rows].T if depth else ():
        if answers.any() and not answers.all():
            no, yes = (all_trees(X, depth - 1, labels, rows[side]) for side in (~answers, answers))
            trees += [one + other for one, other in product(no, yes)]
    return trees


def weighted_classes(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.random((24, 3)) < 0.5, rng.integers(2, size=24)
    X[:2], y[:2] = [[False], [True]], [0, 1]
    while (weights := extreme_weights(rng, X)) is None:
        pass
    predictions = []
    for tree in all_trees(X, 2, (0, 1)):
        predictions.append(np.empty(24, int))
        for rows, label in tree:
            predictions[-1][rows] = label
    return X, y, weights, np.unique(predictions, axis=0)


def test_fairness_under_extreme_weights(backend):
    for seed in range(3 if backend == "cuda" else 25):
        X, y, weights, predictions = weighted_classes(seed)
        gaps = predictions[:, X[:, 0]].mean(axis=1) - predictions[:, ~X[:, 0]].mean(axis=1)
        best = ((predictions[abs(gaps) <= 0.213] != y) @ exact(weights)).min()
        fair = c.DemographicParity(0, 0.213, exclude=False)
        model = OptimalTreeClassifier(2, constraints=[fair], backend=backend).fit(X, y, weights)
        assert model.result_.optimal
        check_result(model.result_, (model.predict(X) != y) @ exact(weights), best)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("metric", ["f1", "mcc"])
def test_metrics_under_extreme_weights(metric):
    def loss(predicted, y, w):
        tn, fp, fn, tp = (w @ (2 * y + predicted == kind) for kind in range(4))
        if metric == "f1":
            return float((fp + fn) / (2 * tp + fp + fn))
        square = (tp * tn - fp * fn) ** 2 / ((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn) or 1)
        return 1 - float(square) ** 0.5 * (1 if tp * tn > fp * fn else -1)

    proven = 0
    for seed in range(25):
        X, y, weights, predictions = weighted_classes(seed)
        model = OptimalTreeClassifier(2, objective=metric, backend="cpu").fit(X, y, weights)
        result, w = model.result_, exact(weights)
        best = min(loss(each, y, w) for each in predictions)
        assert result.objective == pytest.approx(loss(model.predict(X), y, w), abs=1e-14)
        assert result.lower_bound <= best * (1 + 2e-9) + 1e-14
        assert not result.optimal or result.objective <= best * (1 + 1e-6) + 1e-14
        proven += result.optimal
    assert proven >= 20


@pytest.mark.parametrize("within", [None, 0.3])
def test_the_best_trees_are_ranked_beside_a_sentinel(within):
    X, y, _ = ordinary(60)
    X = X[:, :4]
    y[X[:, 2] & X[:, 3]] = 999_999_999
    cost = squared_error(y)
    levels = sorted(float(sum(cost(rows) for rows, _ in tree)) for tree in all_trees(X, 3))
    expected = [level for level in levels[:200] if level <= levels[0] + (within or np.inf)]
    trees = OptimalTreeRegressor(3).best_trees(X, y, k=200, within=within)
    assert trees.objectives.tolist() == pytest.approx(expected, rel=1e-6)
    assert trees.cut_short is None
    assert next(iter(trees)).result_.optimal


def test_a_front_that_rounding_may_have_thinned_is_not_complete():
    X, y, rng = ordinary(60)
    weights = rng.random(60) + 0.5
    assert OptimalTreeClassifier(2).pareto_front(X, y > 2, weights).complete
    weights[0] = 1e15
    assert not OptimalTreeClassifier(2).pareto_front(X, y > 2, weights).complete
