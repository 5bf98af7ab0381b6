"""Constrained searches that are stopped and resumed, or spread over workers."""

import warnings

import numpy as np
import pytest

from gpuodt import NoTreeFoundError, OptimalTreeClassifier
from gpuodt import constraints as c
from tests.methods.test_queries import KINDS, check_best_trees, check_fairness_front, listed_case
from tests.support.clock import FakeClock
from tests.support.problems import random_table
from tests.support.queries import check_fit, optimum, random_case

SAVED = [kind for kind in KINDS if kind != "own"]


def resumed(make, data, path, ticks):
    """The results of short fits, up to the one that is proven."""
    results = []
    while not (results and results[-1].optimal):
        assert len(results) < 200, "the search gets no further"
        model = make(checkpoint=path, time_limit=ticks)
        model._clock = FakeClock()
        with warnings.catch_warnings(action="ignore"):
            try:
                results.append(model.fit(*data).result_)
            except NoTreeFoundError:
                ticks *= 2
    return results


@pytest.mark.parametrize("metric", [None, "f1", "mcc"])
def test_a_stopped_search_resumes_to_the_optimum(metric, tmp_path):
    n_stops = 0
    for seed in range(4 if metric else 12):
        case = random_case(seed, SAVED, (3, 2) if metric else (3, 4, 2, 5), metric)
        if (best := optimum(case)) == np.inf:
            continue
        make = lambda case=case, **more: case.model(backend="cpu", **more)  # noqa: E731
        results = resumed(make, case.data, tmp_path / f"{seed}.npz", 30 if metric else 40)
        values = [result.objective for result in results]
        assert values[-1] == pytest.approx(best, abs=1e-7), case
        assert np.diff(values).max(initial=0) <= 1e-9
        assert max(result.lower_bound for result in results) <= best + 1e-7
        n_stops += len(results) - 1
    assert n_stops > 1


def test_a_fair_search_on_refined_cuts_resumes_and_is_not_done_again(tmp_path):
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.integers(2, size=200), rng.normal(size=(200, 2))])
    y = X.sum(axis=1) + rng.normal(size=200) > 1

    def make(tolerance=0.02, **more):
        rules = [c.DemographicParity(0, tolerance)]
        return OptimalTreeClassifier(2, max_thresholds=20, constraints=rules, **more)

    path, whole = tmp_path / "fair.npz", make().fit(X, y).result_
    results = resumed(make, (X, y), path, 60)
    assert len(results) > 2
    assert results[-1].objective == whole.objective
    order = rng.permutation(200)
    again = make(checkpoint=path).fit(X[order], y[order]).result_
    assert (again.objective, again.status, again.subtrees) == (whole.objective, "optimal", 0)
    saved, other = path.read_bytes(), X.copy()
    other[:, 0] = other[::-1, 0]
    for model, table in ((make(0.03, checkpoint=path), X), (make(checkpoint=path), other)):
        with pytest.raises(ValueError, match="another objective or constraint"):
            model.fit(table, y)
    assert path.read_bytes() == saved


def test_a_long_table_of_bounds_resumes_where_it_stopped(tmp_path, tiny_batches):
    X, y = random_table(np.random.default_rng(0), 300, 24, 2)

    def make(**more):
        return OptimalTreeClassifier(4, constraints=[c.Apart([0, 1])], n_jobs=1, **more)

    whole = make().fit(X, y).result_
    results = resumed(make, (X, y), tmp_path / "apart.npz", 40)
    assert len(results) > 1
    assert results[-1].objective == whole.objective
    assert sum(result.subtrees for result in results) < 1.5 * whole.subtrees


@pytest.fixture
def client(monkeypatch):
    pytest.importorskip("distributed")
    from tests.support.cluster import ShuffledLink, send_everything

    monkeypatch.setattr("gpuodt.search.executors.dask.opening.Link", ShuffledLink)
    send_everything(monkeypatch, task_seconds=1e-7)
    return np.random.default_rng(0), 3


def test_constraints_and_queries_on_workers(client):
    for seed in range(9):
        check_fit(random_case(seed, KINDS, (3, 4, 5)), client=client)
    check_best_trees(listed_case(1), 40, None, client=client)
    check_fairness_front(random_case(1, [], (3,), coupled=True), client=client)


def test_a_fair_search_on_a_real_cluster(monkeypatch):
    pytest.importorskip("distributed")
    from tests.support.cluster import local_cluster, send_everything

    send_everything(monkeypatch)
    case = random_case(1, ["parity"], (3,))
    with local_cluster(1) as client:
        result = case.model(client=client).fit(*case.data).result_
    assert result.objective == pytest.approx(optimum(case))
    assert result.optimal
    assert result.tasks
