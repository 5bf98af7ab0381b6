"""Sets of near-optimal trees: counts, ranks, samples and questions, against enumeration."""

from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import chisquare

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor
from gpuodt.estimators.sets import ranking
from gpuodt.methods.queries import joins
from tests.methods.test_queries import KINDS, METRICS, seeds
from tests.support.clock import FakeClock
from tests.support.problems import random_table
from tests.support.queries import every_tree, random_case


@pytest.fixture
def short_list(monkeypatch):
    """The graph takes over after a few ranks, as it does in a large set."""
    monkeypatch.setattr(ranking, "_LISTED", 4)
    monkeypatch.setattr(ranking, "_FIRST_ROUND", 4)


def tree(depth, **parameters):
    return OptimalTreeClassifier(depth, **{"backend": "cpu", "n_jobs": 1} | parameters)


def small_case(seed):
    style = seed % 6
    if style == 5:
        case = random_case(seed, [], (2,), METRICS[seed // 6 % 4])
    elif style >= 3:
        case = random_case(seed, KINDS, (2,), coupled=True)
    else:
        tasks = ("classes", "classes", "values", "rewards")
        case = random_case(seed, [], (3, 2, 3, 1, 3), tasks=tasks, coupled=True)
    # Copies of a column are dropped before the search, unless a constraint names them.
    is_distinct = len({(x ^ x[0]).tobytes() for x in case.X.T}) == case.X.shape[1]
    return case if is_distinct or style < 3 else small_case(seed + 600)


def check_set(trees, expected, case):
    assert trees.count == len(expected), case
    assert trees.objectives == pytest.approx([each.value for each in expected], abs=1e-7)
    assert sum(trees.histogram.values()) == trees.count
    assert trees.sizes == Counter(each.leaves for each in expected)
    used = Counter(f"x{column}" for each in expected for column in each.columns)
    assert {name: n for name, n in trees.column_counts.items() if n} == used
    assert set(trees.needed_columns) == {name for name in used if used[name] == len(expected)}
    if expected and case.task == "classes":
        said = np.array([each.predictions for each in expected])
        assert trees.class_shares(case.X)[:, 1] == pytest.approx(said.mean(axis=0), abs=1e-12)


@pytest.mark.usefixtures("short_list")
def test_a_set_and_its_subsets_are_those_of_enumeration(backend):
    n_trees = 0
    for seed in seeds(backend, 30):
        case, within = small_case(seed), [0, 1.0, 2.5, None, "30%"][seed % 5]
        if not (expected := every_tree(case)):
            continue
        best = expected[0].value
        margin = {None: np.inf, "30%": 0.3 * abs(best)}.get(within, within)
        if case.task != "classes" and not margin:
            within = margin = 1e-6  # ticks may part trees whose real costs tie
        expected = [each for each in expected if each.value <= best + margin + 1e-9]
        trees = case.model(backend=backend).best_trees(*case.data, within=within)
        check_set(trees, expected, case)
        assert (trees.cut_short, trees.within) == (None, pytest.approx(margin))
        check_set(trees.avoiding(1), [e for e in expected if 1 not in e.columns], case)
        subset = trees.using(["x0", 2]).avoiding([1])
        check_set(subset, [e for e in expected if e.columns & {0, 1, 2} == {0, 2}], case)
        assert all({0, 2} <= set(model.tree_.used_columns) for model in subset[:3])
        ranks = np.linspace(0, len(expected) - 1, 8).astype(int)
        found = [trees[rank].result_.objective for rank in ranks]
        assert found == pytest.approx([expected[rank].value for rank in ranks], abs=1e-7)
        n_trees += len(expected)
    assert n_trees > 20


@pytest.mark.usefixtures("short_list")
@pytest.mark.parametrize("depth", [4, 5, 6, None])
def test_deep_sets_are_counted_as_a_recursion_counts_them(depth):
    for seed in range(4):
        X, y = random_table(np.random.default_rng(seed), 60, 6, 2 + seed % 2)
        limits = {"split_penalty": 1, "min_samples_leaf": 1 + seed // 2}
        whole = count_by_cost(X, y, depth or 6, *limits.values())
        expected = {cost: n for cost, n in sorted(whole.items()) if cost <= min(whole) + 3}
        assert tree(depth, **limits).best_trees(X, y, within=3).histogram == expected


def count_by_cost(X, y, depth, penalty=0, min_leaf=1):
    known = {}

    def count(rows, depth):
        if (key := (rows.tobytes(), depth)) not in known:
            sizes = np.bincount(y[rows])
            found = Counter({int(sizes.sum() - sizes.max()): 1})
            parts = {(x ^ x[0]).tobytes(): x for x in X[rows].T} if depth else {}
            for x in parts.values():
                if min(x.sum(), (~x).sum()) >= min_leaf:
                    no, yes = count(rows[~x], depth - 1), count(rows[x], depth - 1)
                    for (a, m), (b, n) in product(no.items(), yes.items()):
                        found[a + b + penalty] += m * n
                    labels = {np.bincount(y[side]).argmax() for side in (rows[~x], rows[x])}
                    found[int(sizes.sum() - sizes.max()) + penalty] -= len(labels) == 1
            known[key] = +found
        return known[key]

    return count(np.arange(len(y)), depth)


@pytest.mark.parametrize("backend", ["cpu", "numpy"])
def test_counts_and_ranks_are_exact_past_64_bits(backend):
    X = np.array(list(product([False, True], repeat=7)))
    y = X.sum(axis=1) % 2 ^ (np.random.default_rng(0).random(128) < 0.3)
    trees = tree(6, backend=backend).best_trees(X, y)
    expected = count_by_cost(X, y, 6)
    assert trees.count == sum(expected.values()) > 2**64
    assert trees.histogram == expected
    assert trees[-1].result_.objective == max(expected)
    level = sorted(expected)[-3]
    rank = sum(n for cost, n in expected.items() if cost < level)
    first, second = trees[rank - 1], trees[rank]
    assert first.result_.objective < second.result_.objective == level
    assert second.result_.rank == rank + 1
    assert second.export_text() != trees[rank + 1].export_text()
    for model in (sample := trees.sample(3, random_state=0)):
        assert (model.predict(X) != y).sum() in sample.objectives


@pytest.fixture(scope="module")
def table():
    return random_table(np.random.default_rng(4), 80, 5, 2)


@pytest.mark.usefixtures("short_list")
def test_a_rank_names_one_tree_whatever_was_asked_before(table, monkeypatch):
    monkeypatch.setattr(joins, "PAIRS", 7)
    texts = [model.export_text() for model in tree(3).best_trees(*table, k=150)]
    assert len(set(texts)) == 150
    trees = tree(3, backend="numpy").best_trees(*table)
    assert [trees[rank].export_text() for rank in (149, 5, 60, 0)] == [
        texts[rank] for rank in (149, 5, 60, 0)
    ]
    assert trees.count > 150
    assert [model.export_text() for model in trees[:150:7]] == texts[::7]
    with pytest.raises(IndexError, match="no tree"):
        trees[trees.count]


@pytest.mark.usefixtures("short_list")
def test_k_cuts_a_set_among_its_ties(table):
    trees = tree(3).best_trees(*table, k=37)
    assert trees.count == sum(trees.histogram.values()) == 37
    drawn = {model.export_text() for model in trees.sample(30, 0)}
    used = Counter(f"x{at}" for model in trees for at in model.tree_.used_columns)
    assert {name: n for name, n in trees.column_counts.items() if n} == used
    assert drawn <= {model.export_text() for model in trees}


@pytest.mark.usefixtures("short_list")
def test_every_tree_is_as_likely_in_a_sample(table):
    trees = tree(3, split_penalty=1).best_trees(*table, within=3)
    assert 30 < trees.count < 2000
    sample = trees.sample(20 * trees.count, random_state=1)
    drawn = Counter(found.plan for found in sample._trees)
    assert len(drawn) == trees.count
    assert chisquare(list(drawn.values())).pvalue > 0.01
    again = trees.sample(len(sample), random_state=1)
    assert again[5].export_text() == sample[5].export_text()
    assert again.objectives.tolist() != trees.sample(len(sample), 2).objectives.tolist()


@pytest.mark.parametrize("listed", [4, 1024], ids=["graph", "list"])
@pytest.mark.parametrize("objective", ["error", "brier"])
def test_answers_about_new_rows_are_those_of_the_models(listed, objective, monkeypatch):
    monkeypatch.setattr(ranking, "_LISTED", listed)
    monkeypatch.setattr(ranking, "_FIRST_ROUND", 4)
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.integers(4, size=90) * 10.0, "town": rng.choice([*"abc"], 90)})
    X["member"], X["debt"] = rng.random(90) < 0.5, rng.choice([0, 1, np.nan], 90)
    y = np.array(["low", "mid", "top"])[(X.age > 10) * 1 + (rng.random(90) < 0.2 + X.member / 2)]
    model = tree(2, objective=objective).fit(X, y, rng.integers(1, 4, 90))
    trees = model.best_trees(k=None if listed == 4 else 60, within="25%")
    new = X[:40].astype({"member": object})
    new.loc[::3, "age"], new.loc[::4, "member"], new.loc[::5, "town"] = np.nan, None, "unseen"
    models = list(trees)
    assert 20 < len(models) < 1000
    said = np.array([each.predict(new) for each in models])
    expected = (said[..., None] == model.classes_).mean(axis=0)
    assert trees.class_shares(new) == pytest.approx(expected, abs=1e-12)
    importances = np.array([each.feature_importances_ for each in models])
    exact, drawn = trees.importance_ranges(), trees.importance_ranges(5)
    assert exact["age"] == (importances[:, 0].min(), importances[:, 0].max())
    assert all(
        exact[name][0] <= low <= high <= exact[name][1] for name, (low, high) in drawn.items()
    )


def check_cut_short(model, X, y, limit):
    trees = model.best_trees(X, y, within=40)
    with pytest.warns(RuntimeWarning, match=f"cut short by {limit}"):
        histogram = trees.histogram
    assert trees.cut_short == limit
    if trees.within is not None:
        assert trees.within < 40
        assert histogram == tree(4, split_penalty=1).best_trees(X, y, within=trees.within).histogram
        assert trees[0].result_.optimal
    return trees.within


def test_past_a_limit_the_set_is_complete_for_a_smaller_margin(monkeypatch):
    # The fake clock moves with each batch of nodes.
    monkeypatch.setattr("gpuodt.search.frames.binary.space._SURVEY_COUNTS", 300)
    X, y = random_table(np.random.default_rng(1), 300, 12, 2)
    assert check_cut_short(tree(4, split_penalty=1, memory_limit=300_000), X, y, "memory_limit")
    model, margins = tree(4, split_penalty=1), []
    model._clock = clock = FakeClock()
    assert model.best_trees(X, y, within=40).count
    for share in (0.2, 0.6, 0.9):
        model.set_params(time_limit=share * clock.now)._clock = FakeClock()
        margins.append(check_cut_short(model, X, y, "time_limit"))
    assert margins[-1] is not None


def test_the_plot_shows_every_tree_and_column(table):
    trees = tree(3).best_trees(*table, within=2)
    sizes, columns = trees.plot()
    assert sizes.collections[0].get_array().sum() == trees.count
    shares = [bar.get_width() for bar in columns.patches]
    assert shares == [n / trees.count for n in trees.column_counts.values() if n]


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda ask: ask(within="2"), "a percentage such as"),
        (lambda ask: ask(within=float("nan")), "a number from 0"),
        (lambda ask: ask(within=1).avoiding("X1"), "Did you mean 'x1'"),
        (lambda ask: ask(within=1).sample(-1), "an integer from 0"),
        (lambda ask: ask(within=1).using(0).avoiding(0).sample(1), "holds no tree"),
    ],
)
def test_bad_questions(table, ask, message):
    with pytest.raises(ValueError, match=message):
        ask(tree(2).fit(*table).best_trees)


def test_only_a_classifier_has_class_shares(table):
    with pytest.raises(ValueError, match="needs a classifier"):
        OptimalTreeRegressor(1).best_trees(*table).class_shares(table[0])
