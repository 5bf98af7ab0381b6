"""What every method owes its users: limits, Ctrl-C, progress, files and scikit-learn's rules."""

import json
import pickle
import signal
import threading

import numpy as np
import pytest
from ortools.sat.python import cp_model
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import gpuodt
from gpuodt import CPTreeClassifier, GreedyTreeClassifier
from tests.methods.test_column_generation import numbers, raw
from tests.support.clock import FakeClock


def two_columns(model, variables):
    model.add(sum(map(variables.uses, variables.columns)) <= 2)


def own_gini(p):
    return 4 * p * (1 - p)


QUIET = {"backend": "numpy", "verbose": False}
MODELS = {
    "greedy": GreedyTreeClassifier(**QUIET),
    "own impurity": GreedyTreeClassifier(own_gini, max_depth=4, **QUIET),
    "lookahead": GreedyTreeClassifier(max_depth=4, lookahead=2, **QUIET),
    "cp": CPTreeClassifier(2, max_thresholds=2, **QUIET),
    "cp alone": CPTreeClassifier(2, max_thresholds=2, use_search=False, **QUIET),
    "constrained": CPTreeClassifier(2, max_thresholds=2, add_constraints=two_columns, **QUIET),
}


def check_stopped(model, X, y):
    result = model.result_
    assert 0 <= result.lower_bound <= result.objective == (model.predict(X) != y).sum()
    assert result.history[-1][1:] == (result.objective, result.lower_bound)


@pytest.mark.parametrize("name", MODELS)
def test_files_exports_and_progress(name, tmp_path, capsys):
    X, y = raw(0)
    model = clone(MODELS[name]).set_params(verbose=True).fit(X, y)
    assert "best" in capsys.readouterr().err
    model.save(tmp_path / "model.json")
    loaded = gpuodt.load(tmp_path / "model.json")
    assert type(loaded) is type(model)
    assert loaded.result_ == model.result_ == pickle.loads(pickle.dumps(model)).result_
    assert json.loads(json.dumps(model.result_.to_dict()))["scope"]
    exec(loaded.to_python(), names := {})
    assert list(map(names["predict"], X.to_dict("records"))) == model.predict(X).tolist()
    if name in ("own impurity", "constrained"):
        with pytest.raises(ValueError, match="Pass it again"):
            loaded.fit(X, y)
    else:
        assert loaded.fit(X, y).export_text() == model.export_text()


def stopped(name, clock, **parameters):
    model = clone(MODELS[name]).set_params(**{"time_limit": None} | parameters)
    model._clock = clock
    return model


def moments(name, X, y):
    """Readings of the clock, spread over a fit."""
    stopped(name, clock := FakeClock(), time_limit=10**9).fit(X, y)
    return np.unique(np.linspace(2, clock.now, 12).astype(int)).tolist()


@pytest.mark.parametrize("name", ["greedy", "lookahead", "cp", "cp alone"])
def test_a_time_limit_leaves_a_tree(name):
    X, y = numbers(0, 80)
    statuses = set()
    for ticks in moments(name, X, y):
        model = stopped(name, FakeClock(), time_limit=ticks).fit(X, y)
        check_stopped(model, X, y)
        assert model.result_.seconds < ticks + 20
        statuses.add(model.result_.status)
    assert "time_limit" in statuses


@pytest.mark.parametrize("name", ["greedy", "lookahead", "cp", "cp alone"])
def test_ctrl_c_is_raised_and_keeps_any_tree(name):
    X, y = numbers(0, 80)
    kept = 0
    for moment in moments(name, X, y)[:6]:
        model = stopped(name, FakeClock(interrupt_at=moment), time_limit=10**9)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
        if hasattr(model, "tree_"):
            check_stopped(model, X, y)
            assert model.result_.status == "interrupted"
            kept += 1
    assert kept >= 3


@pytest.mark.parametrize("status", ["interrupted", "time_limit"])
def test_cp_sat_is_stopped_in_a_long_search(status, monkeypatch):
    clock, solve = FakeClock(tick=0), cp_model.CpSolver.solve

    def stop_the_proof(solver, model, listener):
        if solver.parameters.max_deterministic_time == np.inf:
            if status == "time_limit":
                clock.now = 1e6
            else:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return solve(solver, model, listener)

    monkeypatch.setattr(cp_model.CpSolver, "solve", stop_the_proof)
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(200, 16)), rng.integers(2, size=200)
    model = stopped("constrained", clock, max_depth=5, use_search=False, time_limit=600)
    try:
        model.fit(X, y)
        raised = False
    except KeyboardInterrupt:
        raised = True
    assert (model.result_.status, raised) == (status, status == "interrupted")
    assert len(model.tree_.used_columns) <= 2
    check_stopped(model, X, y)


@pytest.mark.parametrize("name", ["greedy", "lookahead", "cp"])
def test_scikit_learn_checks(name):
    more = {"lookahead": {"max_depth": 3, "max_thresholds": 4}, "cp": {"max_thresholds": 8}}.get(
        name, {}
    )
    check_estimator(clone(MODELS[name]).set_params(**more), on_skip=None)
