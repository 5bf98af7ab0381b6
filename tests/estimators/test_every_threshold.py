"""Every threshold with checkpoints, clusters, constraints, metrics and forests."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, matthews_corrcoef

from gpuodt import OptimalForestClassifier, OptimalTreeClassifier
from gpuodt import constraints as c
from gpuodt.objectives import Metric
from tests.methods import test_forest as forests
from tests.support import queries
from tests.support.clock import FakeClock
from tests.support.cuts import always_rank, every_test, table

SCORES = {"f1": f1_score, "mcc": matthews_corrcoef}
unproven = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def tree(depth, **parameters):
    defaults = {"max_thresholds": None, "backend": "cpu", "n_jobs": 1}
    return OptimalTreeClassifier(depth, **defaults | parameters)


def mistakes(tests, y, weights, depth, min_leaf):
    """[leaves, false positives, false negatives] of all trees but those that another beats."""
    known = {}

    def trees(rows, depth):
        if (key := (rows.tobytes(), depth)) not in known:
            found = {(1, weights @ (rows & (y == 0)), 0), (1, 0, weights @ (rows & (y == 1)))}
            for test in tests.T if depth else ():
                if min((rows & test).sum(), (rows & ~test).sum()) >= min_leaf:
                    no, yes = trees(rows & ~test, depth - 1), trees(rows & test, depth - 1)
                    found.update(map(tuple, (no[:, None] + yes).reshape(-1, 3).tolist()))
            found = np.array(list(found))
            known[key] = found[(found[:, None] >= found).all(axis=2).sum(axis=1) == 1]
        return known[key]

    return trees(np.ones(len(y), bool), depth).T


def best_score(objective, X, y, weights, depth, min_leaf=1, penalty=0, max_leaves=None):
    leaves, fp, fn = mistakes(every_test(X), y, weights, depth, min_leaf)
    tp, tn = (weights @ (y == 1) - fn).clip(0), (weights @ (y == 0) - fp).clip(0)
    score = {"f1": queries._f1, "mcc": queries._mcc}[objective](tp, fp, fn, tn)
    return (1 - score + penalty * (leaves - 1))[leaves <= (max_leaves or np.inf)].min()


def noise(n_rows, n_columns, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.random((n_rows, n_columns)))
    return X, ((X[0] > 0.6) ^ (rng.random(n_rows) < 0.25)).to_numpy().astype(int)


@pytest.mark.parametrize("objective", SCORES)
def test_a_metric_equals_exhaustive_search(objective, backend, monkeypatch):
    always_rank(monkeypatch)
    for seed in range({"cpu": 12, "numpy": 3, "cuda": 2}[backend]):
        rng, depth = np.random.default_rng(seed), [2, 1, 2, 2, 2, 3][seed % 6]
        X, y = table(rng, 24 if depth < 3 else 13, 2, 2)
        w = [np.ones(len(y)), rng.integers(1, 4, len(y)), rng.random(len(y)) + 0.05][seed % 5 % 3]
        min_leaf, penalty = int(rng.choice([1, 3])), float(rng.choice([0, 0.01, 0.08]))
        leaves = [None, None, 3][rng.integers(3)]
        model = tree(depth, objective=objective, split_penalty=penalty, max_leaf_nodes=leaves)
        model.set_params(constraints=[c.KAnonymity(min_leaf)], backend=backend).fit(X, y, w)
        best = best_score(objective, X, y, w, depth, min_leaf, penalty, leaves)
        reached = 1 - SCORES[objective](y, model.predict(X), sample_weight=w)
        assert reached + penalty * (model.get_n_leaves() - 1) == pytest.approx(best, abs=1e-9)
        assert model.result_.objective == pytest.approx(best, abs=1e-9)
        assert (model.result_.status, model.result_.searches > 0) == ("optimal", True)


@unproven
@pytest.mark.parametrize("objective", SCORES)
def test_a_metric_under_extreme_weights_matches_the_listing(objective, monkeypatch):
    proven = 0
    for seed in range(10):
        X, y = noise(24, 2, seed)
        weights = np.ones(24)
        weights[: 1 + seed % 3] = 10.0 ** np.random.default_rng(seed).integers(-15, 16)
        listed = tree(2, objective=objective).fit(X, y, weights).result_
        with monkeypatch.context() as patch:
            always_rank(patch)
            result = tree(2, objective=objective).fit(X, y, weights).result_
        assert result.lower_bound <= listed.objective * (1 + 2e-9) + 1e-14
        assert not result.optimal or result.objective <= listed.objective * (1 + 1e-6) + 1e-14
        proven += result.optimal
    assert proven >= 9


def test_the_positive_class_is_the_metrics(monkeypatch):
    always_rank(monkeypatch)
    X, y = noise(30, 2)
    model = tree(2, objective=Metric("f1", positive=0)).fit(X, y)
    best = best_score("f1", X, 1 - y, np.ones(30), 2)
    assert 1 - f1_score(y, model.predict(X), pos_label=0) == pytest.approx(best)
    with pytest.raises(ValueError, match="needs two classes, but y has 3"):
        model.fit(X, np.arange(30) % 3)


@unproven
@pytest.mark.parametrize("objective", ["error", *SCORES])
def test_slices_add_up_to_the_proof_and_each_has_a_true_bound(objective, tmp_path, monkeypatch):
    always_rank(monkeypatch)
    monkeypatch.setattr("gpuodt.backends.cpu.cuts.backend.CpuCuts.batch_seconds", 1e-9)
    X, y = noise(40, 2)
    model = tree(3, objective=objective, constraints=[c.KAnonymity(2)])
    model._clock = FakeClock(1e-6)
    whole = model.fit(X, y).result_
    model.set_params(checkpoint=tmp_path / "search.npz", time_limit=whole.seconds / 2)
    slices = []
    while not (slices and slices[-1].optimal):
        assert len(slices) < 20, "the slices do not add up"
        model._clock = FakeClock(1e-6)
        slices.append(model.fit(X, y).result_)
    assert len(slices) > 1
    assert all(
        each.lower_bound - 1e-12 <= whole.objective <= each.objective + 1e-12 for each in slices
    )
    assert slices[-1].objective == pytest.approx(whole.objective)
    with pytest.raises(ValueError, match="made for other data"):
        model.set_params(time_limit=None).fit(X[::-1].reset_index(drop=True), y)


@pytest.mark.parametrize("objective", SCORES)
def test_ctrl_c_keeps_the_best_tree_under_a_metric(objective, monkeypatch):
    always_rank(monkeypatch)
    (X, y), clock, model = noise(40, 2), FakeClock(1e-6), tree(3, objective=objective)
    best, looks = model.fit(X, y).result_.objective, iter(range(10**6))

    def interrupting():
        if next(looks) == 25:
            raise KeyboardInterrupt
        return clock()

    model._clock = interrupting
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    result = model.result_
    assert result.status == "interrupted"
    assert result.lower_bound <= best <= result.objective + 1e-12
    assert result.objective == pytest.approx(1 - SCORES[objective](y, model.predict(X)))


@pytest.mark.filterwarnings("ignore:The forest has no positive margin")
@pytest.mark.parametrize(("method", "n_classes"), [("lpboost", 2), ("lpboost", 3), ("mdboost", 2)])
def test_a_forest_is_the_best_vote_of_all_trees(method, n_classes, backend, monkeypatch):
    always_rank(monkeypatch)
    rng = np.random.default_rng(n_classes)
    X, y = table(rng, 14, 2, n_classes)
    X, y, w = pd.concat([X, X[:3]]), np.append(y, y[:3]), rng.random(17) + 0.2
    model = forests.forest(1, method=method, min_samples_leaf=2, max_thresholds=None)
    result = model.set_params(backend=backend).fit(X, y, w).result_
    ballots = forests.every_ballot(every_test(X), n_classes, lambda rows: rows.sum() >= 2, 1)
    columns, shares = forests.margins(np.eye(n_classes)[ballots], y), w / w.sum()
    own = forests.margins(model.predict_proba(X), y)
    if method == "lpboost":
        value = forests.soft_margin(own[None], shares, result.regularization)
        assert value == pytest.approx(forests.soft_margin(columns, shares, result.regularization))
    else:
        value, gradient = forests.mean_variance(own, shares, result.regularization)
        assert (columns @ gradient).max() - own @ gradient < 1e-4
    assert (result.status, result.objective) == ("optimal", pytest.approx(-value, abs=1e-7))
    assert "distinct" not in result.scope


@pytest.fixture(scope="module")
def long():
    """Past 4,096 cuts in each column. With it, each stump's mistakes on column 1."""
    X, y = noise(4200, 2)
    y = ((X[1] > 0.7) ^ (y == 1) & (X[0] < 0.8)).to_numpy().astype(int)
    below = np.eye(2)[y[X[1].argsort()]].cumsum(axis=0)
    sides = [side[49:-50] for side in (below, below[-1] - below)]
    fp, fn = np.vstack([np.c_[one[:, 0], other[:, 1]] for one, other in (sides, sides[::-1])]).T
    f1 = 2 * (y.sum() - fn) / (2 * y.sum() - fn + fp)
    return X, y, {"error": (fp + fn).min(), "f1": 1 - f1.max()}


PRIVATE = [c.KAnonymity(50), c.ForbiddenColumns([0])]


@pytest.mark.parametrize("objective", ["error", "f1"])
def test_all_at_once_past_the_limit_of_bitsets(long, objective, backend, tmp_path):
    X, y, best = long
    model = tree(1, objective=objective, constraints=PRIVATE, checkpoint=tmp_path / "search")
    result = model.set_params(backend=backend).fit(X, y).result_
    assert (result.status, result.objective) == ("optimal", pytest.approx(best[objective]))
    assert "4,199 tests (every threshold)" in result.scope
    assert result.constraints[0]["min_rows"] >= 50


@unproven
def test_a_forest_past_the_limit_of_bitsets(long):
    model = OptimalForestClassifier(1, max_estimators=2, regularization=1, max_thresholds=None)
    result = model.set_params(backend="cpu").fit(*long[:2]).result_
    # With all margins counted alike, the best vote is the best tree.
    errors = tree(1).fit(*long[:2]).result_.objective
    assert result.objective == pytest.approx(2 * errors / 4200 - 1)
    assert "8,398 tests (every threshold)" in result.scope


def test_a_real_cluster_past_the_limit_of_bitsets(long, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    from tests.support.cluster import local_cluster, send_everything

    send_everything(monkeypatch)
    with local_cluster(2) as client:
        for objective in ("error", "f1"):
            model = tree(2, objective=objective, constraints=PRIVATE)
            alone = model.fit(*long[:2]).export_text()
            model.set_params(client=client, checkpoint=tmp_path / objective).fit(*long[:2])
            assert (model.result_.status, model.result_.tasks > 0) == ("optimal", True)
            assert model.export_text() == alone


@pytest.mark.parametrize("objective", SCORES)
def test_a_metric_with_a_checkpoint_on_bitsets(objective, tmp_path):
    for seed in range(8):
        case = queries.random_case(seed, ["anonymity", "forbidden"], metric=objective)
        queries.check_fit(case, backend="cpu", checkpoint=tmp_path / f"{seed}.npz")
