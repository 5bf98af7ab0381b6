"""`OptimalTreeClassifier`: its parameters, its state and its promises."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.exceptions import NotFittedError
from sklearn.tree import DecisionTreeClassifier

from gpuodt import OptimalTreeClassifier
from gpuodt.data import effort as budget
from gpuodt.data import selection
from gpuodt.estimators.fitting import training
from gpuodt.estimators.fitting.parameters import parse_bytes, read_settings
from tests.emulator import cuda_for_tests, to_device
from tests.support import naive
from tests.support.clock import FakeClock


def classifier(max_depth=3, **parameters):
    return OptimalTreeClassifier(max_depth, **{"backend": "numpy"} | parameters)


def bits(n_rows=80, n_columns=7):
    rng = np.random.default_rng(0)
    return rng.integers(0, 2, (n_rows, n_columns)), rng.integers(0, 2, n_rows)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("max_depth", [-1, 2.0, True, "3"]),
        ("min_samples_leaf", [0, 0.0, 1.5, None]),
        ("max_leaf_nodes", [0, 2.5]),
        ("split_penalty", [-1, np.nan, np.inf, None]),
        ("max_thresholds", [0, "all", 0.5]),
        ("strategy", ["bfs", None]),
        ("time_limit", [0, -1, np.nan, "1"]),
        ("memory_limit", [0, "lots", "2XB", "-1GB"]),
        ("checkpoint", [3, ""]),
        ("backend", ["gpu", None]),
        ("devices", [0, [], [-1], [0, 0], "0"]),
        ("n_jobs", [0, 1.5]),
        ("verbose", ["yes", None]),
    ],
)
def test_a_bad_parameter_is_named(name, values):
    for value in values:
        with pytest.raises(ValueError, match=f"'{name}' parameter must be"):
            classifier(**{name: value}).fit(*bits())


def test_memory_sizes():
    sizes = ["auto", 4096, 2e6, "2GB", "16 mb", "1.5KiB", "300", "1G"]
    assert list(map(parse_bytes, sizes)) == [None, 4096, 2e6, 2e9, 16e6, 1536, 300, 1e9]


@pytest.mark.parametrize(("leaf", "rows"), [(0.07, 7), (0.071, 8), (1e-9, 1), (5, 5), (500, 100)])
def test_the_least_leaf_in_rows(leaf, rows):
    settings = read_settings(classifier(min_samples_leaf=leaf))
    assert settings.for_rows(100).min_leaf == rows


@pytest.mark.parametrize("seed", range(8))
def test_every_cut_with_missing_values_reaches_the_naive_optimum(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.choice([-np.inf, -1, 0.1, 0.2, np.inf, np.nan], (40, 3)), rng.integers(0, 3, 40)
    cuts = [
        (x <= cut) | (np.isnan(x) & side) for x in X.T for cut in set(x) for side in (False, True)
    ]
    min_leaf, penalty, max_leaves = 1 + seed % 3, seed % 2 / 2, [None, 3][seed // 4]
    model = classifier(
        2,
        max_thresholds=None,
        min_samples_leaf=min_leaf,
        split_penalty=penalty,
        max_leaf_nodes=max_leaves,
    ).fit(X, y)
    recounted = (model.predict(X) != y).sum() + penalty * (model.get_n_leaves() - 1)
    optimum = naive.optimum(np.transpose(cuts), y, 2, min_leaf, penalty, max_leaves)
    assert model.result_.objective == recounted == optimum


@pytest.mark.parametrize("load", [load_breast_cancer, load_wine])
@pytest.mark.parametrize(
    "limits",
    [
        {"max_depth": 1},
        {"max_depth": 4},
        {"max_depth": 3, "min_samples_leaf": 0.1},
        {"max_depth": None, "max_leaf_nodes": 5},
    ],
    ids=str,
)
def test_never_worse_than_cart_even_with_no_other_tests(load, limits, monkeypatch):
    monkeypatch.setattr(budget, "MAX_AUTO_TESTS", 1)
    monkeypatch.setattr(selection, "MIN_CHOSEN_TESTS", 0)
    monkeypatch.setattr(selection, "EVERY_THRESHOLD_BUDGETS", {})
    X, y = load(return_X_y=True)
    X[np.random.default_rng(0).random(X.shape) < 0.1] = np.nan
    carts = [DecisionTreeClassifier(random_state=seed, **limits).fit(X, y) for seed in range(5)]
    assert classifier(**limits).fit(X, y).score(X, y) >= max(cart.score(X, y) for cart in carts)


def test_the_scope_states_the_limits_and_the_tests():
    model = classifier(2, min_samples_leaf=3, max_leaf_nodes=3, max_thresholds=2)
    assert model.fit(*load_wine(return_X_y=True)).result_.scope == (
        "all trees of depth at most 2, at most 3 leaves, at least 3 rows a leaf, "
        "over 26 distinct tests (at most 2 cuts a column)"
    )


@pytest.mark.parametrize("x", [[0, 1, 1], [2, 3, 4], ["a", "b", "c"]])
@pytest.mark.parametrize("step", [1, -1])
def test_a_first_missing_value_follows_the_majority(x, step):
    x = [1 - value for value in x] if step < 0 and 0 in x else x[::step]
    assert classifier(1).fit([[v] for v in x], [0, 1, 1]).predict([[None]]).tolist() == [1]


def test_a_failed_refit_loses_nothing_and_a_good_one_keeps_nothing():
    X, y = bits()
    model = classifier(2).fit(pd.DataFrame(X).add_prefix("c"), y)
    before = dict(vars(model))
    with pytest.raises(ValueError, match="missing label"):
        model.fit(X[:2, :3], [0, None])
    with pytest.raises(ValueError, match="memory_limit is 1 bytes"):
        model.set_params(memory_limit=1).fit(X[:, :3], y)
    model.set_params(memory_limit="auto")
    assert all(vars(model)[name] is before[name] for name in before if name.endswith("_"))
    assert not hasattr(model.fit(X[:, :3], y), "feature_names_in_")
    assert model.n_features_in_ == 3


def test_ctrl_c_keeps_the_best_tree():
    X, y = bits(2000, 30)
    model = classifier(7, time_limit=None)
    model._clock = FakeClock(tick=0.001, interrupt_at=0.03)
    with pytest.raises(KeyboardInterrupt) as caught:
        model.fit(X, y)
    assert caught.type is KeyboardInterrupt
    assert model.result_.status == "interrupted"
    assert model.result_.objective == (model.predict(X) != y).sum() < min(y.sum(), (1 - y).sum())


@pytest.mark.parametrize("checkpointed", [False, True])
def test_time_cuts_preparation_short_unless_a_checkpoint_needs_its_tests(checkpointed, tmp_path):
    model = classifier(4, time_limit=2, checkpoint=tmp_path / "search" if checkpointed else None)
    model._clock = FakeClock(tick=2)
    result = model.fit(*load_breast_cancer(return_X_y=True)).result_
    assert result.status == "time_limit"
    assert ("as far as time allowed" in result.scope) != checkpointed


def test_score_weighs_rows_and_refuses_labels_of_another_type():
    model = classifier(1).fit([[0], [1]], ["0", "1"])
    assert model.score([[0], [1], [1]], ["0", "0", "new"], sample_weight=[2, 1, 1]) == 0.5
    with pytest.raises(
        ValueError, match="labels such as 0, but the tree predicts labels such as '0'"
    ):
        model.score([[0], [1]], [0, 1])


@pytest.mark.parametrize(("dtype", "scale"), [(bool, 1), (np.float32, 1), (np.float32, 2.5)])
def test_device_arrays_give_the_tree_of_host_arrays(dtype, scale, monkeypatch):
    X, y = bits()
    X = (X * scale).astype(dtype)
    expected = classifier(2).fit(X, y)
    with cuda_for_tests():
        on_device, labels = to_device(X), to_device(y)
        with monkeypatch.context() as patch:
            if scale == 1:  # zeros and ones are packed where they are
                patch.delattr(training, "open_table")
            model = classifier(2, backend="cuda").fit(on_device, labels)
        assert model.export_text() == expected.export_text()
        assert (model.predict(on_device) == expected.predict(X)).all()
        assert model.score(on_device, labels) == expected.score(X, y)


def test_the_frontier_has_the_optimum_of_each_size():
    X, y = bits()
    model = classifier().fit(X, y)
    frontier = model.size_frontier()
    assert frontier.n_leaves.tolist() == list(range(1, model.get_n_leaves() + 1))
    assert frontier.objective[-1] == model.result_.objective
    for leaves, errors, each in zip(frontier.n_leaves, frontier.objective, frontier, strict=True):
        assert errors == (each.predict(X) != y).sum() == naive.optimum(X, y, 3, max_leaves=leaves)
        assert each.get_n_leaves() <= each.max_leaf_nodes == leaves
    (line,) = frontier.plot(Figure().add_subplot()).lines
    assert line.get_ydata().tolist() == frontier.objective.tolist()


def test_the_frontier_needs_data():
    X, y = bits()
    with pytest.raises(NotFittedError):
        classifier().size_frontier()
    model = classifier(max_leaf_nodes=3).fit(X, y)
    restored = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match=r"size_frontier\(X, y\)"):
        restored.size_frontier()
    assert (restored.size_frontier(X, y).objective == model.size_frontier().objective).all()
