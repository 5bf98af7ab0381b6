"""Column generation, held to plain recursion over its own candidate lists."""

import itertools
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from sklearn.datasets import load_wine
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

import gpuodt
from gpuodt import ColumnGenerationTreeClassifier
from gpuodt.data.conforming import read_rows
from gpuodt.data.schema import Condition
from gpuodt.methods.column_generation import CUTS, candidates, problem
from gpuodt.methods.column_generation.cart import Sampler, full_cart
from gpuodt.methods.column_generation.training import Training
from tests.support.clock import FakeClock


def make(depth=2, **parameters):
    small = {"n_subsamples": 6, "n_initial_trees": 3, "random_state": 0, "verbose": False}
    # The best tree would hide a fault in pricing or in the integer master.
    small["add_best_tree"] = False
    return ColumnGenerationTreeClassifier(depth, **small | parameters)


def numbers(seed, n_rows=40, n_classes=3):
    rng = np.random.default_rng(seed)
    return rng.integers(4, size=(n_rows, 4)), rng.integers(n_classes, size=n_rows)


def raw(seed, n_rows=60):
    rng = np.random.default_rng(seed)
    columns = {
        "size": np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows)),
        "kind": rng.choice(np.array(["a", "b", "c", "d", "e", None]), n_rows),
        "flag": rng.random(n_rows) < 0.5,
        "day": np.datetime64("2020-01-01") + rng.integers(6, size=n_rows),
    }
    return pd.DataFrame(columns), rng.choice(["no", "yes", "maybe"], n_rows)


def answers(model, X):
    """For each node and candidate, the rows that go left."""
    schema = model.tree_.schema
    values = read_rows(schema, X, range(len(schema.columns))).values
    lists = [[Condition(**fields) for fields in each] for each in model.result_.candidates]
    return [[each.holds(values[each.column]) for each in conditions] for conditions in lists]


def majority(labels):
    return np.unique(labels, return_counts=True)[1].max(initial=0)


def restricted_optimum(lists, y):
    def best(node, rows):
        if node >= len(lists):
            return majority(y[rows])
        return max(
            best(2 * node + 1, rows & left) + best(2 * node + 2, rows & ~left)
            for left in lists[node]
        )

    return len(y) - best(0, np.ones(len(y), bool))


def whole_relaxation(lists, y, cuts):
    """The master's value in errors, with every path and every beta row written out."""
    depth, columns, gains, follows = len(lists).bit_length(), [], [], []
    for sides in itertools.product((0, 1), repeat=depth):
        nodes = list(itertools.accumulate(sides[:-1], lambda j, s: 2 * j + 1 + s, initial=0))
        for picks in itertools.product(*(range(len(lists[j])) for j in nodes)):
            steps = list(zip(nodes, picks, sides, strict=True))
            follows.append(np.all([lists[j][a] != side for j, a, side in steps], axis=0))
            gains.append(majority(y[follows[-1]]))
            columns.append({(sides,): 1} | {(sides, j, a): 1 for j, a, _ in steps})
    keys = sorted({key for column in columns for key in column}, key=str)
    for choice in sorted({key[1:] for key in keys} - {()}):
        columns.append({key: -1 for key in keys if key[1:] == choice})
        gains.append(0)
        follows.append(np.zeros(len(y)))
    signs = {"none": [0], "at_most": [1], "at_least": [-1]}.get(cuts, [1, -1])
    beta = np.vstack([sign * np.array(follows, float).T for sign in signs])
    tree = [[column.get(key, 0) for column in columns] for key in keys]
    ones = [len(key) == 1 for key in keys]
    return len(y) + linprog(-np.array(gains), beta, np.repeat(signs, len(y)), tree, ones).fun


def check_against_recursion(model, X, y):
    result = model.fit(X, y).result_
    optimum = restricted_optimum(answers(model, X), y)
    assert result.objective == (model.predict(X) != y).sum() <= result.cart_objective
    assert result.lp_bound - 1e-3 <= result.lower_bound <= optimum <= result.objective
    assert result.status == ("optimal" if result.gap == 0 else "heuristic")
    assert result.history[-1][1:] == (result.objective, result.lower_bound)
    return result


@pytest.mark.parametrize("cuts", CUTS)
def test_each_cut_mode_reaches_its_own_relaxation(cuts):
    for seed in range(8):
        X, y = numbers(seed)
        model = make(2 + seed % 2, cuts=cuts, preprocess=seed % 4 < 2)
        result = check_against_recursion(model, X, y)
        whole = whole_relaxation(answers(model, X), y, cuts)
        if cuts == "generated":
            assert result.optimal
        elif result.optimal and cuts not in ("none", "all"):
            assert result.lp_bound <= whole + 1e-5  # it may stop before the last cuts
        else:
            assert result.lp_bound == pytest.approx(whole, abs=1e-5)


@pytest.mark.parametrize("pricing", ["merged", "per_class"])
@pytest.mark.parametrize(("cuts", "n_random_paths"), [("all", 0), ("none", 5), ("generated", 100)])
def test_cp_sat_prices_as_enumeration_does(pricing, cuts, n_random_paths):
    for X, y in (numbers(1), raw(2, 30)):
        model = make(cuts=cuts, pricing=pricing, n_random_paths=n_random_paths)
        result, other = check_against_recursion(model, X, y), make(cuts=cuts).fit(X, y).result_
        assert result.lower_bound == other.lower_bound
        if cuts != "generated":
            assert result.lp_bound == pytest.approx(other.lp_bound, abs=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_the_default_proves_the_restricted_optimum_of_raw_tables(seed, monkeypatch):
    monkeypatch.setattr(problem, "MERGE_FROM", 0 if seed % 2 else 5000)
    X, y = raw(seed)
    copies = np.arange(len(y)).repeat(np.arange(len(y)) % 3 * 30 + 1 if seed > 3 else 1)
    assert check_against_recursion(make(1 + seed % 3), X.iloc[copies], y[copies]).optimal


def test_the_best_tree_is_there_before_any_bound():
    missed = 0
    for seed in range(8):
        X, y = raw(seed) if seed % 2 else numbers(seed, 80)
        model = make(1 + seed % 4, cuts="none", add_best_tree=True)
        result = check_against_recursion(model, X, y)
        optimum = restricted_optimum(answers(model, X), y)
        assert (optimum, 0) in [step[1:] for step in result.history]
        missed += make(1 + seed % 4, cuts="none").fit(X, y).result_.objective > optimum
    assert missed


def test_generated_cuts_close_gaps_that_rows_leave():
    gaps = 0
    for seed in range(12):
        X, y = numbers(seed, 30, 4)
        plain, model = make(3).fit(X, y).result_, make(3, cuts="generated")
        if not plain.optimal:
            gaps += 1
            result = check_against_recursion(model, X, y)
            assert result.n_generated_cuts > 0
            assert result.lp_bound > plain.lp_bound
    assert gaps


def test_both_integer_masters_find_the_same_optimum():
    gains = 0
    for seed in range(4):
        X, y = numbers(seed)
        result = check_against_recursion(make(3, cuts="none", integer_master="mip"), X, y)
        assert result.objective == make(3, cuts="none").fit(X, y).result_.objective
        gains += result.cart_objective - result.objective
    assert gains


def test_never_worse_than_cart_however_it_breaks_ties():
    for seed in range(12):
        X, y = numbers(seed, 50, 2 + seed % 3)
        depth = 1 + seed % 4
        ours = make(depth, n_subsamples=0).fit(X, y).score(X, y)
        for state in range(4):
            cart = DecisionTreeClassifier(max_depth=depth, random_state=state)
            assert ours >= cart.fit(X, y).score(X, y)


@pytest.mark.parametrize("columns", [["size"], ["kind"], ["size", "kind", "flag", "day"]])
def test_the_sampler_splits_as_the_data_layer_does(columns):
    def purity(data, splits, node, rows):
        if node not in splits:
            return np.square(data.counts(rows)).sum() / len(rows)
        left = data.goes_left(splits[node], rows)
        parts = enumerate((rows[left], rows[~left]), 2 * node + 1)
        return sum(purity(data, splits, child, part) for child, part in parts)

    for seed in range(4):
        X, y = raw(seed, 300)
        data, rows = Training.read(X[columns], y), np.arange(len(y))
        sampled = Sampler(data, 2, lambda: None).grow(1.0, np.random.default_rng(0))
        exact = full_cart(data, 2, lambda: False)
        assert purity(data, sampled, 0, rows) == pytest.approx(purity(data, exact, 0, rows))


def test_lists_hold_cart_and_then_the_most_frequent_splits():
    samples = [{0: vote, 1: vote} for vote in range(1, 40) for _ in range(vote)]
    lists = candidates.choose({0: 0, 1: 39}, samples, 3)
    assert lists[:3] == [[0, *range(39, 19, -1)], list(range(39, 25, -1)), [0]]
    assert candidates.choose({0: 0}, samples, 7)[:2] == [[0, 39], [39]]
    trees = [{0: 39, 1: 38, 3: 0, 4: 7}, {0: 1, 1: 38, 3: 0}]
    assert list(candidates.initial_paths(lists, trees, 3)) == [(0, (1, 1, 0)), (1, (1, 1, 0))]


def test_preprocessing_leaves_fewer_rows():
    X, y = numbers(0, 200)
    few, every = (make(cuts="all", preprocess=on).fit(X, y).result_ for on in (True, False))
    assert few.n_cuts < every.n_cuts == 200


@pytest.mark.parametrize("integer_master", ["recursion", "mip"])
def test_a_stopped_fit_keeps_a_tree_and_states_no_open_bound(integer_master):
    X, y = numbers(3, 60)
    statuses = set()
    for ticks in (1, 5, 40, 120, 200, 300):
        model = make(3, time_limit=ticks, integer_master=integer_master)
        model._clock = FakeClock()
        result = model.fit(X, y).result_
        statuses.add(result.status)
        assert result.objective == (model.predict(X) != y).sum() <= result.cart_objective
        assert result.lp_bound is not None or result.lower_bound == 0
        assert result.seconds < ticks + 20
    assert "time_limit" in statuses


@pytest.mark.parametrize("moment", [12, 150])
def test_ctrl_c_keeps_the_best_tree(moment):
    X, y = numbers(3, 60)
    model = make(3, time_limit=None)
    model._clock = FakeClock(interrupt_at=moment)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.result_.status == "interrupted"
    assert model.result_.objective == (model.predict(X) != y).sum()


def test_tables_that_need_no_master():
    X, y = numbers(0)
    for depth, table, labels in ((0, X, y), (2, X * 0, y), (2, X, y * 0), (2, X, X[:, 0] > 1)):
        result = make(depth).fit(table, labels).result_
        assert (result.optimal, result.n_paths) == (True, 0)


def test_a_seed_repeats_and_a_model_file_keeps_the_result(tmp_path):
    X, y = raw(0)
    model = make().fit(X, y)
    assert make().fit(X, y).export_text() == model.export_text()
    model.save(tmp_path / "model.json")
    loaded = gpuodt.load(tmp_path / "model.json")
    assert loaded.result_ == model.result_
    assert (loaded.predict(X) == model.predict(X)).all()
    assert "candidates" in json.loads(json.dumps(model.result_.to_dict()))["scope"]


def test_the_defaults_beat_cart_on_wine(capsys):
    model = ColumnGenerationTreeClassifier(2, random_state=0, verbose=True)
    result = model.fit(*load_wine(return_X_y=True)).result_
    assert (result.optimal, result.n_subsamples) == (True, 300)
    assert result.objective < result.cart_objective
    assert "best" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("max_depth", depth) for depth in (None, -1, 11)),
        *((name, -1) for name in ("n_subsamples", "n_initial_trees", "n_random_paths")),
        *((name, "x") for name in ("cuts", "pricing", "integer_master", "preprocess", "verbose")),
        ("add_best_tree", 1),
        ("random_state", -1),
        ("time_limit", 0),
    ],
)
def test_a_wrong_parameter_is_named_and_loses_nothing(name, value):
    model = make(0).fit(*numbers(0))
    tree = model.tree_
    with pytest.raises(ValueError, match=name):
        model.set_params(**{name: value}).fit(*numbers(0))
    assert model.tree_ is tree


def test_a_missing_solver_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "highspy", None)
    with pytest.raises(ImportError, match=r"gpuodt\[solvers\]"):
        make().fit(*numbers(0))


def test_both_solvers_work_in_one_process():
    program = """
from gpuodt import ColumnGenerationTreeClassifier
model = ColumnGenerationTreeClassifier(1, n_subsamples=2, pricing="merged")
print(model.fit([[0], [1], [2]], [0, 1, 0]).result_.lower_bound)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert run.stdout == "1.0\n", run.stderr


def test_scikit_learn_checks():
    check_estimator(make(n_subsamples=2, n_initial_trees=1), on_skip=None)
