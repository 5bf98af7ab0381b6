"""`fit_many` gives what a loop of `fit` gives, and its kernels give what exhaustive search does."""

import pickle
import re
import tracemalloc
from collections.abc import Sequence

import matplotlib
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, NotFittedError

import gpuodt
from gpuodt import OptimalTreeClassifier, fit_many
from gpuodt import constraints as c
from gpuodt.backends.cpu.shallow import ranked
from gpuodt.backends.cpu.shallow.backend import CpuShallow
from gpuodt.estimators.many import batches
from gpuodt.estimators.many.trees import ShallowTrees
from gpuodt.tree.document import tree_to_json
from tests import ROOT
from tests.emulator import cuda_for_tests, emulated
from tests.emulator.shallow_cases import SHALLOW_CASES, check_shallow_case
from tests.support import naive


def bits(seed, n_rows=70, n_tests=9, n_classes=2):
    """With repeated, opposite and constant columns, and few rows, so that ties abound."""
    rng = np.random.default_rng(seed)
    X = (rng.random((n_rows, n_tests)) < rng.uniform(0.1, 0.7, n_tests)).astype(np.uint8)
    X = np.column_stack([X, X[:, 0], 1 - X[:, 1], np.zeros(n_rows, np.uint8)])
    y = (
        X[:, 0]
        + X[:, 2] * X[:, 3]
        + rng.integers(n_classes, size=n_rows) * (rng.random(n_rows) < 0.5)
    )
    return X[:, rng.permutation(X.shape[1])], y % n_classes


def numbers(seed, n_rows=110, n_classes=2, levels=400):
    rng = np.random.default_rng(seed)
    X = rng.integers([levels] * 6 + [5, 2], size=(n_rows, 8)) / 4
    y = (X[:, 0] > X[:, 1]) + (X[:, 6] > 0.5) + (rng.random(n_rows) < 0.2)
    return X, (y + (X[:, 7] > 0)) % n_classes


def limits(seed, count):
    rng = np.random.default_rng(seed)
    choices = {
        "max_depth": [0, 1, 2, 2, 3, 3, 3, 3, 3],
        "max_leaf_nodes": [None, None, None, 2, 3, 4, 5, 6, 7],
        "split_penalty": [0, 0, 0, 0.1, 1, "2%", 1e-9 / 3, 1e30],
        "min_samples_leaf": [1, 1, 1, 2, 5, 0.1],
    }
    return [{k: v[rng.integers(len(v))] for k, v in choices.items()} for _ in range(count)]


def resamples(seed, n_rows, count, fewest=1):
    """In runs of three, which share their counts."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(fewest, 2 * n_rows, count // 3)
    return [rows for size in sizes for rows in [rng.integers(n_rows, size=size)] * 3]


def n_batched(fits):
    return sum(len(each.fits) for each in fits._kept if isinstance(each.holder, ShallowTrees))


def take(values, rows):
    return values.iloc[rows] if hasattr(values, "iloc") else values[rows]


def assert_like_a_loop(model, X, y=None, loop_backend=None, **lists):
    fits = fit_many(model, X, y, **lists)
    predicted = fits.predict(X)
    for at, found in enumerate(fits):
        entry = {name: each[at] for name, each in lists.items()}
        rows, weights = entry.get("rows", slice(None)), entry.get("sample_weights")
        alone = clone(model).set_params(**entry.get("parameters", {}))
        assert found.get_params() == alone.get_params()
        target = entry.get("targets", y)
        alone.set_params(backend=loop_backend or model.backend).fit(
            take(X, rows),
            None if target is None else take(target, rows),
            **{} if weights is None else {"sample_weight": weights[rows]},
        )
        assert tree_to_json(found.tree_) == tree_to_json(alone.tree_), (at, entry.get("parameters"))
        assert fits.objectives[at] == found.result_.objective
        assert fits.objectives[at] == pytest.approx(alone.result_.objective, rel=1e-14)
        assert (found.result_.scope, found.result_.status) == (alone.result_.scope, "optimal")
        assert predicted[at].tolist() == alone.predict(X).tolist()
    return fits


@pytest.mark.parametrize(("n_classes", "n_tests"), [(2, 9), (4, 6), (2, 36)])
def test_binary_tables_give_the_trees_of_a_loop(n_classes, n_tests, backend):
    X, y = bits(n_classes, n_tests=n_tests, n_classes=n_classes)
    count = 18 if backend == "cuda" and n_tests > 30 else 60
    lists = {"rows": resamples(0, len(y), count), "parameters": limits(n_tests, count)}
    model = OptimalTreeClassifier(backend=backend)
    fits = assert_like_a_loop(model, X, y, "cpu", **lists)
    assert (n_batched(fits), fits[0].result_.backend) == (count, backend)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_threshold_gives_the_trees_of_a_loop(n_classes):
    X, y = numbers(n_classes, n_classes=n_classes)
    lists = {"rows": resamples(1, len(y), 30, fewest=80), "parameters": limits(n_classes, 30)}
    fits = assert_like_a_loop(OptimalTreeClassifier(), X, y, **lists)
    assert n_batched(fits) == 30
    assert sum("distinct" not in each.result_.scope for each in fits) > 20


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_optimum_is_that_of_exhaustive_search(n_classes, backend):
    X, y = bits(7, n_tests=5, n_classes=n_classes)
    rows = resamples(2, len(y), 24, fewest=5)
    parameters = [
        each | {"min_samples_leaf": 1 + at % 4, "split_penalty": at % 3 / 2}
        for at, each in enumerate(limits(3, 24))
    ]
    fits = fit_many(OptimalTreeClassifier(backend=backend), X, y, rows=rows, parameters=parameters)
    names = "max_depth", "min_samples_leaf", "split_penalty", "max_leaf_nodes"
    assert fits.objectives.tolist() == [
        naive.optimum(X[own], y[own], *map(each.get, names))
        for own, each in zip(rows, parameters, strict=True)
    ]


@pytest.mark.parametrize("min_leaf", [1, 4])
def test_the_optimum_over_every_threshold_is_that_of_exhaustive_search(min_leaf, monkeypatch):
    monkeypatch.setattr("gpuodt.data.selection._FEW_TESTS", 0)
    monkeypatch.setattr("gpuodt.data.selection._FEW_TESTS_A_COLUMN", 0)
    rng = np.random.default_rng(min_leaf)
    X, targets = rng.integers(12, size=(40, 2)), rng.integers(3, size=(4, 40))
    cuts = (X[:, :, None] <= np.arange(11)).reshape(40, -1)
    sizes = [{"max_leaf_nodes": leaves} for leaves in range(2, 9)]
    for y in targets:
        model = OptimalTreeClassifier(min_samples_leaf=min_leaf)
        fits = assert_like_a_loop(model, X, y, parameters=sizes)
        assert (n_batched(fits), "distinct" in fits[-1].result_.scope) == (7, False)
        expected = [naive.optimum(cuts, y, 3, min_leaf, 0, leaves) for leaves in range(2, 9)]
        assert fits.objectives.tolist() == expected


def test_targets_and_whole_weights_are_batched():
    (X, y), rng = bits(1), np.random.default_rng(0)
    targets = [y, np.array(["a", "b", "c"])[rng.integers(3, size=70)], X[:, 0] == 1, 0 * y] * 6
    weights = [rng.poisson(1, 70), np.ones(70), rng.integers(2, size=70) / 1] * 8
    parameters = [each | {"min_samples_leaf": 1} for each in limits(0, 24)]
    lists = {"targets": targets, "sample_weights": weights, "parameters": parameters}
    model = OptimalTreeClassifier()
    assert n_batched(assert_like_a_loop(model, X, rows=resamples(0, 70, 24, 40), **lists)) == 24


def raw_table(n_rows=90):
    X, y = numbers(0, n_rows, levels=9)
    frame = pd.DataFrame(X[:, [0, 1, 6]], columns=["a", "b", "c"], index=np.arange(n_rows)[::-1])
    frame.loc[[3, 50], "a"] = np.nan
    return frame, pd.Series(np.array(["no", "yes"])[y], frame.index)


@pytest.mark.parametrize("kind", ["text", "missing", "chosen cuts", "sparse", "booleans"])
def test_other_tables_give_the_trees_of_a_loop(kind, backend):
    (X, y), model = raw_table(), OptimalTreeClassifier(backend=backend)
    if kind == "text":
        X["d"] = np.array(list("pqrstuv"))[np.arange(90) ** 2 % 11 % 7]
    elif kind == "chosen cuts":
        model.set_params(max_thresholds=2)
    elif kind == "sparse":
        X, y = sparse.csr_array(X.fillna(0).to_numpy()), y.to_numpy()
    elif kind == "booleans":
        X = X > 1
    lists = {"rows": resamples(4, 90, 9, fewest=20), "parameters": limits(5, 9)}
    assert n_batched(assert_like_a_loop(model, X, y, "cpu", **lists)) == 9


def test_rows_of_weight_zero_are_left_out_over_every_threshold():
    weights = np.random.default_rng(0).random((2, 110)) < 0.8
    assert (
        n_batched(assert_like_a_loop(OptimalTreeClassifier(2), *numbers(0), sample_weights=weights))
        == 2
    )


def test_no_fit_sees_other_rows():
    (X, y), rows = numbers(0), [np.arange(60)]
    other_X, other_y = X.copy(), y.copy()
    other_X[60:], other_y[60:] = X[60:] + 0.1, 1 - y[60:]
    for cuts in (3, "auto"):
        model = OptimalTreeClassifier(2, max_thresholds=cuts)
        (one,), (other,) = (
            fit_many(model, *data, rows=rows) for data in [(X, y), (other_X, other_y)]
        )
        assert one.export_text() == other.export_text()


@pytest.mark.parametrize(
    ("name", "parameters", "target"),
    [
        ("OptimalTreeClassifier", {"max_depth": 4}, "labels"),
        ("OptimalTreeClassifier", {"objective": "f1"}, "labels"),
        ("OptimalTreeClassifier", {"shrinkage": 5}, "labels"),
        ("OptimalTreeClassifier", {"constraints": [c.FixedRoot(2)]}, "labels"),
        ("OptimalTreeClassifierCV", {"cv": 2}, "labels"),
        ("OptimalTreeRegressor", {}, "table"),
        ("OptimalPolicyTree", {}, "table"),
        ("OptimalSurvivalTree", {}, "lifetimes"),
        ("OptimalTreeClustering", {}, "none"),
    ],
)
def test_every_optimal_tree_works(name, parameters, target):
    (X, y), rng = bits(0, n_tests=4), np.random.default_rng(0)
    lifetimes = pd.DataFrame({"event": y == 1, "time": rng.random(70)})
    y = {"labels": y, "table": rng.random((70, 2)), "lifetimes": lifetimes, "none": None}[target]
    model = getattr(gpuodt, name)(**{"max_depth": 2, "backend": "numpy", "n_jobs": 2} | parameters)
    lists = {"rows": resamples(0, 70, 6, 50)[2:4], "sample_weights": rng.random((2, 70))}
    fits = assert_like_a_loop(model, X, y, **lists)
    assert n_batched(fits) == 0
    assert not hasattr(model, "tree_")
    assert pickle.loads(pickle.dumps(fits))[1].export_text() == fits[1].export_text()


def test_an_objective_of_your_own_gets_positions_in_the_whole_table():
    X, y = bits(0, n_tests=4)
    model = OptimalTreeClassifier(1, objective=lambda at: min(y[at].sum(), (1 - y[at]).sum()))
    rows = [np.arange(30, 70)]
    assert fit_many(model, X, y, rows=rows).objectives[0] == naive.optimum(X[30:], y[30:], 1)


def test_a_fit_that_fails_spoils_no_other():
    X, y = bits(0)
    rows = [None, [0, 70], [], np.arange(70) < 30, [-1, -2, 5], [0.5], None, None]
    parameters = [{}] * 6 + [{"max_depth": -1}, {"depth": 2}]
    with pytest.warns(FitFailedWarning, match="5 of 8 fits failed.* fit 1: .*position 70"):
        fits = fit_many(OptimalTreeClassifier(), X, y, rows=rows, parameters=parameters)
    is_fine = np.isin(range(8), [0, 3, 4])
    assert (fits.statuses == np.where(is_fine, "optimal", "failed")).all()
    assert (np.isnan(fits.objectives) != is_fine).all()
    assert (fits.predict(X).mask.all(axis=1) != is_fine).all()
    assert (fits[3].tree_.rows[0], fits[-4].tree_.rows[0]) == (30, 3)
    with pytest.raises(ValueError, match="max_depth"):
        fits[6]
    with pytest.raises(IndexError):
        fits[8]


@pytest.mark.parametrize(
    ("lists", "message"),
    [
        ({}, "at least one of"),
        ({"rows": [[0]], "parameters": [{}, {}]}, "rows has 1, parameters has 2"),
        ({"rows": np.arange(5)}, "the single value"),
        ({"parameters": {"max_depth": [1, 2]}}, "a list with an entry for each fit"),
        ({"targets": pd.DataFrame({"a": [0]})}, "frame.columns"),
        ({"rows": [[0, 1]], "targets": [[0, 1]]}, "every row of X"),
        ({"parameters": [{"max_depth": -1}] * 2}, "max_depth"),
    ],
)
def test_wrong_lists_are_refused(lists, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_many(OptimalTreeClassifier(), *bits(0), **lists)


def test_fits_do_not_share_a_checkpoint(tmp_path):
    with pytest.raises(ValueError, match="cannot share one checkpoint"):
        fit_many(OptimalTreeClassifier(checkpoint=tmp_path / "c"), *bits(0), rows=[None, None])


def test_the_time_limit_is_for_each_fit():
    X, y = bits(0, 300, 30)
    parameters = [{}, {"time_limit": 1e-9}, {}]
    with pytest.warns(ConvergenceWarning, match="1 of 3 trees .* fit 1: time_limit=1e-09"):
        fits = fit_many(
            OptimalTreeClassifier(),
            X,
            y,
            rows=[np.arange(300) for _ in range(3)],
            parameters=parameters,
        )
    assert fits.statuses.tolist() == ["optimal", "time_limit", "optimal"]


def test_a_search_of_ranked_rows_that_is_too_long_goes_to_the_whole_search(monkeypatch):
    monkeypatch.setattr(ranked, "_CELL_SECONDS", 1.0)
    assert (
        n_batched(assert_like_a_loop(OptimalTreeClassifier(2), *numbers(0), parameters=[{}])) == 0
    )


class Bootstraps(Sequence):
    """Made on demand. Ctrl-C may come as one is asked for."""

    def __init__(self, count, n_rows, interrupt_at=None):
        self.count, self.n_rows, self.interrupt_at = count, n_rows, interrupt_at

    def __len__(self):
        return self.count

    def __getitem__(self, at):
        if at == self.interrupt_at:
            raise KeyboardInterrupt
        return np.random.default_rng(at).integers(self.n_rows, size=self.n_rows)


@pytest.mark.parametrize("depth", [2, 4])
def test_ctrl_c_keeps_the_fits_that_are_done(depth, monkeypatch):
    monkeypatch.setattr(CpuShallow, "batch_seconds", 1e-9)
    (X, y), model = bits(0), OptimalTreeClassifier(depth, n_jobs=1)
    with pytest.warns(UserWarning, match=r"Ctrl-C stopped fit_many after \d of 20"):
        fits = fit_many(model, X, y, rows=Bootstraps(20, 70, interrupt_at=8))
    assert fits.statuses[[0, 8]].tolist() == ["optimal", "not_run"]
    rows = Bootstraps(20, 70)[0]
    assert fits[0].export_text() == model.fit(X[rows], y[rows]).export_text()
    with pytest.raises(NotFittedError, match="Ctrl-C"):
        fits[8]


def test_ctrl_c_stops_a_long_fit_on_another_thread():
    (X, y), rng = bits(0, 400, 60), np.random.default_rng(0)
    model = OptimalTreeClassifier(8, n_jobs=1, backend="numpy", time_limit=None)
    with pytest.raises(KeyboardInterrupt):
        fit_many(model, X, rng.permutation(y), rows=Bootstraps(3, 400, interrupt_at=1))


def test_memory_does_not_grow_with_the_rows_of_all_fits(monkeypatch):
    monkeypatch.setattr(batches, "_MOST_ENTRIES", 20_000)
    (X, y), model = bits(0, 2000, 5), OptimalTreeClassifier(2, n_jobs=1)
    fit_many(model, X, y, rows=Bootstraps(2, 2000))
    tracemalloc.start()
    try:
        fits = fit_many(model, X, y, rows=Bootstraps(1000, 2000))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert n_batched(fits) == 1000
    assert peak < 1000 * 2000 * 8 / 4


def test_it_shows_progress(capsys):
    fit_many(OptimalTreeClassifier(verbose=True), *bits(0), rows=Bootstraps(5, 70))
    assert " of 5 fits" in capsys.readouterr().err


def test_a_tree_that_does_not_cost_its_optimum_is_withheld(monkeypatch):
    def solve(*job, solve=CpuShallow.solve):
        trees = solve(*job)
        return trees._replace(cost=trees.cost - 1)

    monkeypatch.setattr(CpuShallow, "solve", solve)
    with pytest.raises(RuntimeError, match="withheld"):
        fit_many(OptimalTreeClassifier(), *bits(0), parameters=[{}])


@pytest.mark.parametrize("name", SHALLOW_CASES)
def test_the_cuda_kernels_give_numpys_trees(name):
    with cuda_for_tests():
        check_shallow_case(name)


def test_all_devices_work_and_a_batch_is_one_round_of_launches(monkeypatch):
    (X, y), rows = bits(0), Bootstraps(12, 70)
    expected = fit_many(OptimalTreeClassifier(), X, y, rows=rows).objectives.tolist()
    with emulated(n_devices=2) as driver:
        model = OptimalTreeClassifier(backend="cuda", devices=[0, 1])
        assert fit_many(model, X, y, rows=rows).objectives.tolist() == expected
        assert [gpu.launches["shallow_pick"] for gpu in driver.gpus] == [1, 0]
        monkeypatch.setattr("gpuodt.backends.cuda.shallow.CudaShallow.batch_seconds", 1e-9)
        assert fit_many(model, X, y, rows=rows).objectives.tolist() == expected
        assert all(gpu.launches["shallow_pick"] > 1 for gpu in driver.gpus)


def test_the_examples_of_the_manual_run():
    matplotlib.use("agg")
    text, names = (ROOT / "docs/many.md").read_text(encoding="utf-8"), {}
    code = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    exec(code.replace("(1000, ", "(20, "), names)
    names["plt"].close("all")
    assert names["shares"]["at the root"].sum() == pytest.approx(1)


def test_a_cluster_gives_the_same_fits():
    from tests.support.cluster import local_cluster

    (X, y), rows = bits(0), Bootstraps(20, 70)
    lists = {"rows": rows, "parameters": [{"max_depth": at % 6 - 1} for at in range(20)]}
    with (
        local_cluster(2, processes=False, protocol="tcp") as client,
        pytest.warns(FitFailedWarning, match="4 of"),
    ):
        spread = fit_many(OptimalTreeClassifier(client=client), X, y, **lists)
    with pytest.warns(FitFailedWarning):
        alone = fit_many(OptimalTreeClassifier(), X, y, **lists)
    assert spread.errors.keys() == alone.errors.keys()
    assert spread.predict(X).tolist() == alone.predict(X).tolist()
    assert spread[5].export_text() == alone[5].export_text()
