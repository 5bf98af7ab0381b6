"""The constraint model, held to a list of every tree; and the search under the paper's switches."""

import itertools
import sys
from functools import cache

import numpy as np
import pytest

from gpuodt import CPTreeClassifier, InfeasibleError, NoTreeFoundError, OptimalTreeClassifier
from gpuodt.methods.cp import cover, outlook
from gpuodt.search.frames.binary import orders
from tests.methods.test_column_generation import raw
from tests.methods.test_docs import examples
from tests.support import naive
from tests.support.clock import FakeClock


def make(depth=2, **parameters):
    off = {"use_search": False, "backend": "numpy", "max_thresholds": None, "verbose": False}
    return CPTreeClassifier(depth, **off | parameters)


def table(seed, n_rows=24, n_columns=4, n_values=2):
    rng = np.random.default_rng(seed)
    return rng.integers(n_values, size=(n_rows, n_columns)), rng.integers(2 + seed % 2, size=n_rows)


def proven(model, X, y):
    result = model.fit(X, y).result_
    assert result.optimal
    assert result.objective == result.lower_bound == (model.predict(X) != y).sum()
    assert model.tree_.rows.min() >= model.min_samples_leaf
    return result.objective


@pytest.fixture(params=["paths", "mixed", "rows"])
def encoding(request, monkeypatch):
    """Each way to spell the cover relation, whatever the size of the table."""
    levels = {"paths": 8, "mixed": 1, "rows": 0}[request.param]
    monkeypatch.setattr(cover, "path_levels", lambda instance, depth: min(depth, levels))


@cache
def documented(name):
    return examples("constraint-programming.md", run_fits=False)[name]


def every_tree(X, y, depth, min_leaf, complete=False):
    """The grid of all values, and each tree's predictions on it. Leaves predict any class."""
    shape = X.max(axis=0) + 1
    grid = np.array(list(np.ndindex(*shape)))
    cells = np.ravel_multi_index(X.T, shape)

    def trees(region, depth):
        found = set() if complete and depth else {tuple(region * c) for c in np.unique(y)}
        for column, cut in np.ndindex(X.shape[1], shape.max() - 1) if depth else ():
            sides = region & (grid[:, column] <= cut), region & (grid[:, column] > cut)
            if min(side[cells].sum() for side in sides) >= min_leaf:
                pairs = itertools.product(*(trees(side, depth - 1) for side in sides))
                found |= {tuple(map(sum, zip(*pair, strict=True))) for pair in pairs}
        return found

    predictions = np.array(list(trees(np.ones(len(grid), bool), depth)))
    return grid, predictions.reshape(-1, *shape), (predictions[:, cells] != y).sum(axis=1)


@pytest.mark.usefixtures("encoding")
@pytest.mark.parametrize("seed", range(8))
def test_it_equals_the_naive_solver(seed):
    X, y = table(seed)
    depth, min_leaf = (0, 1, 2, 2, 2, 3, 3, 3)[seed], 1 + seed % 3
    model = make(depth, min_samples_leaf=min_leaf)
    assert proven(model, X, y) == naive.optimum(X, y, depth, min_leaf)
    assert model.result_.search_bound is None
    tree = model.tree_
    below = [tree.by_class.errors(node) for node in range(tree.node_count)]
    for node in np.flatnonzero(tree.children[:, 0] >= 0)[::-1]:
        less = sum(below[child] for child in tree.children[node])
        assert less < below[node]
        below[node] = less


def test_the_search_proves_a_plain_fit_by_itself(backend):
    X, y = table(1)
    model = make(3, min_samples_leaf=2, use_search=True, backend=backend)
    assert proven(model, X, y) == naive.optimum(X, y, 3, 2) == model.result_.search_bound
    assert model.result_.n_variables == 0


@pytest.mark.usefixtures("encoding")
@pytest.mark.parametrize("seed", range(4))
def test_complete_trees(seed):
    X, y = table(seed, 16)
    y = X[:, 0] if seed == 3 else y
    model = make(complete=True, min_samples_leaf=1 + seed % 3, use_search=seed > 1)
    assert proven(model, X, y) == every_tree(X, y, 2, 1 + seed % 3, complete=True)[2].min()
    assert model.get_n_leaves() == 4


@pytest.mark.usefixtures("encoding")
def test_at_most_three_columns():
    binding = 0
    for seed in range(4):
        X, y = table(seed, 24, 5)
        least = 1 + seed // 2
        model = make(3, add_constraints=documented("three_columns"), min_samples_leaf=least)
        subsets = itertools.combinations(range(5), 3)
        optimum = min(naive.optimum(X[:, columns], y, 3, least) for columns in subsets)
        assert proven(model.set_params(use_search=seed == 3), X, y) == optimum
        assert len(model.tree_.used_columns) <= 3
        binding += optimum > naive.optimum(X, y, 3, least)
    assert binding


@pytest.mark.usefixtures("encoding")
def test_monotone_predictions():
    binding = 0
    for seed in range(7):
        X, y = table(seed, 30, 2, 3) if seed % 3 else table(seed, 30, 3)
        depth, least, column = 2 + (seed in (0, 2, 6)), 1 + seed // 4, seed % 2
        grid, trees, errors = every_tree(X, y, depth, least)
        rises = (np.diff(trees, axis=1 + column) >= 0).reshape(len(trees), -1).all(axis=1)
        rule = documented("increasing_in")(column)
        model = make(depth, add_constraints=rule, min_samples_leaf=least, use_search=seed == 5)
        assert proven(model, X, y) == errors[rises].min()
        assert (np.diff(model.predict(grid).reshape(trees.shape[1:]), axis=column) >= 0).all()
        binding += errors[rises].min() > errors.min()
    assert binding


@pytest.mark.parametrize("max_terms", [cover.MAX_TERMS, 40])
def test_widening_loses_no_tree_and_overstates_no_bound(max_terms, monkeypatch):
    monkeypatch.setattr(outlook, "_FIRST_CHOICES", 1)
    monkeypatch.setattr(outlook, "_GROWTH", 2)
    monkeypatch.setattr(outlook, "MAX_TERMS", max_terms)
    raised = 0
    for seed in range(12):
        X, y = table(seed, 30, 5)
        depth, least, most = (2, 3, 3, 4, 3, 3)[seed % 6], 1 + seed % 3, 1 + seed % 5 % 4

        def few(model, v, most=most):
            model.add(sum(map(v.uses, v.columns)) <= most)

        model = make(depth, add_constraints=few, min_samples_leaf=least, use_search=True)
        subsets = itertools.combinations(range(5), most)
        optimum = min(naive.optimum(X[:, columns], y, depth, least) for columns in subsets)
        assert proven(model, X, y) == optimum
        result = model.result_
        raised += any(result.search_bound < step.lower_bound < optimum for step in result.history)
    assert raised


@pytest.mark.parametrize("seed", range(3))
def test_the_outlook_offers_exactly_the_choices_of_trees_within_the_cap(seed):
    X, y = table(seed, 20, 3)
    least, offered = 1 + seed, []
    make(1, add_constraints=lambda m, v: offered.append(v._instance), min_samples_leaf=least).fit(
        X == 1, y
    )
    answers = [X[:, test.column] == 1 for test in offered[0].tests]

    def trees(rows, node, path):
        yield rows.sum() - np.bincount(y[rows]).max(), set()
        for test, yes in enumerate(answers if node < 7 else ()):
            if min((rows & yes).sum(), (rows & ~yes).sum()) >= least:
                sides = enumerate((rows & yes, rows & ~yes), 2 * node + 1)
                below = (trees(side, child, (*path, test)) for child, side in sides)
                for (a, left), (b, right) in itertools.product(*below):
                    yield a + b, {(node, path, test), *left, *right}

    every = list(trees(np.ones(20, bool), 0, ()))
    bounds = outlook.Outlook(offered[0], 3, lambda: None)
    for cap in range(12):
        wanted = set().union(*(choices for errors, choices in every if errors <= cap))
        assert {(o.node, o.path, f) for o in bounds.offers(cap) for f in o.tests} == wanted
        left_out = [errors for errors, choices in every if choices - wanted]
        assert bounds.beyond(cap) == min(left_out, default=np.inf)


def test_a_constraint_may_need_a_minority_a_copy_of_a_column_or_an_idle_split():
    X, y = np.array([[0, 0, 0], [0, 0, 1], [1, 1, 0], [1, 1, 1], [1, 1, 1]]), np.arange(5) // 2 > 0
    model = make(add_constraints=lambda m, v: m.add(v.uses(0) == 0))
    assert (proven(model, X, y), model.tree_.used_columns) == (0, [1])
    model = make(add_constraints=lambda m, v: m.add(v.uses("x2") == 1))
    assert (proven(model, X, y), 2 in model.tree_.used_columns) == (0, True)
    model = make(add_constraints=lambda m, v: [m.add(each == 0) for each in v.prediction])
    assert (proven(model, X, y), model.get_n_leaves()) == (3, 1)


@pytest.mark.usefixtures("encoding")
def test_raw_tables():
    X, y = raw(0, 20)
    optimum = OptimalTreeClassifier(2, max_thresholds=None, backend="numpy").fit(X, y).result_
    assert proven(make(), X, y) == optimum.objective
    assert (
        proven(make(add_constraints=lambda m, v: None, use_search=True), X, y) == optimum.objective
    )


def test_tables_with_nothing_to_split():
    X, y = table(0)
    for rule in (None, documented("three_columns")):
        assert proven(make(add_constraints=rule), X * 0, y) == np.bincount(y).min()
        assert proven(make(add_constraints=rule), X, y * 0) == 0


def test_no_tree_is_told_apart_from_none_found():
    X, y = table(0)
    for on in (True, False):
        with pytest.raises(InfeasibleError, match="complete trees of depth 3"):
            make(3, complete=True, min_samples_leaf=4, use_search=on).fit(X, y)
        with pytest.raises(InfeasibleError, match="added constraints"):
            make(add_constraints=lambda m, v: m.add(v.errors[0] == 0), use_search=on).fit(X, y)
    model = make(complete=True, time_limit=1)
    model._clock = FakeClock()
    with pytest.raises(NoTreeFoundError, match="time_limit"):
        model.fit(X, y)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("max_depth", None, "max_depth"),
        ("max_depth", 9, "max_depth"),
        ("complete", "yes", "complete"),
        ("add_constraints", [], "add_constraints"),
        ("add_constraints", lambda m, v: m.minimize(v.rows[1]), "Post only constraints"),
        ("add_constraints", lambda m, v: v.uses("age"), "no column 'age'"),
        ("add_constraints", lambda m, v: v.apart(3, 7), "no node 7"),
    ],
)
def test_a_mistake_is_named_and_loses_nothing(name, value, cause):
    model = make().fit(*table(0))
    tree = model.tree_
    with pytest.raises(ValueError, match=cause):
        model.set_params(**{name: value}).fit(*table(0))
    assert model.tree_ is tree


def test_a_model_too_large_to_build_is_refused():
    with pytest.raises(ValueError, match="Lower max_depth"):
        make(8).fit(*table(0, 4000, 40))


def test_a_missing_solver_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "ortools.sat.python.cp_model", None)
    with pytest.raises(ImportError, match=r"gpuodt\[solvers\]"):
        make().fit(*table(0))


class TestExpertSwitches:
    def fit(self, X, y, depth, backend="numpy", min_leaf=1, **expert):
        limits = {"min_samples_leaf": min_leaf, "strategy": "dfs", "n_jobs": 1, "verbose": False}
        return OptimalTreeClassifier(depth, backend=backend, expert=expert, **limits).fit(X, y)

    @pytest.mark.parametrize("order", orders.NAMES)
    def test_the_optimum_depends_on_none(self, order, backend):
        switches = list(itertools.product((True, False), (True, False), (1, 2, 3, 4)))
        for seed, (cached, pruning, block) in enumerate(switches):
            if backend != "cpu" and seed % 5:
                continue
            X, y = table(seed, 40, 5)
            depth, least = max(3, block + 1), 1 + seed % 3
            expert = {"cache": cached, "pruning": pruning, "block_depth": block}
            model = self.fit(X, y, depth, backend, least, value_order=order, **expert)
            assert proven(model, X, y) == naive.optimum(X, y, depth, least)

    def test_the_cache_and_pruning_each_save_work(self):
        X, y = table(0, 60, 7)
        both, uncached, unpruned = (
            self.fit(X, y, 4, block_depth=2, **off).result_
            for off in ({}, {"cache": False}, {"pruning": False})
        )
        assert both.cache_hits > uncached.cache_hits == 0
        assert both.subtrees < min(uncached.subtrees, unpruned.subtrees)

    def test_the_orders(self):
        counts = np.array([[8, 8], [1, 2], [0, 4], [6, 2], [5, 0]], np.int32)
        ranks = {
            name: np.argsort(-orders.fixed_merit(name, counts)[1:]).tolist()
            for name in orders.NAMES[1:]
        }
        assert ranks == {
            "entropy": [3, 1, 2, 0],
            "lexicographic": [0, 1, 2, 3],
            "error": [3, 2, 1, 0],
        }

    @pytest.mark.parametrize(
        "expert", [[], {"order": "gini"}, {"value_order": "x"}, {"block_depth": 5}, {"cache": "no"}]
    )
    def test_a_wrong_one_is_named(self, expert):
        with pytest.raises(ValueError, match="expert"):
            OptimalTreeClassifier(expert=expert).fit(*table(0))
