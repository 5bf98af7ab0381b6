"""Tables with far more columns than rows."""

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor
from gpuodt.data import cart, screen
from gpuodt.data.encoding import learn
from gpuodt.data.features import Feature
from gpuodt.data.guide import Guide
from gpuodt.data.prepare import prepare
from gpuodt.data.selection import CandidateOptions
from gpuodt.data.series import from_array
from gpuodt.data.table import open_table
from gpuodt.data.tallies import Tallies, Weighing
from tests.support.clock import FakeClock


def wide(n_rows=200, n_columns=3000, missing=0.0):
    """Columns 2000 and 2500 say little until the cut of column 7 has been made."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_columns)).astype(np.float32)
    y = np.where(X[:, 7] > 0, X[:, 2000] > -0.7, X[:, 2500] > 0.7) ^ (rng.random(n_rows) < 0.05)
    X[rng.random(X.shape) < missing] = np.nan
    return X, y


def naive_gain(values, outputs, weights, min_leaf):
    def spread(rows):
        mean = np.average(outputs[rows], axis=0, weights=weights[rows])
        return weights[rows] @ ((outputs[rows] - mean) ** 2).sum(axis=1)

    missing = values != values
    sides = [(values <= cut) | extra for cut in values[~missing] for extra in (False, missing)]
    legal = [yes for yes in sides if min(yes.sum(), (~yes).sum()) >= min_leaf]
    return max((spread(yes | True) - spread(yes) - spread(~yes) for yes in legal), default=0)


@pytest.mark.parametrize("seed", range(24))
def test_the_screen_orders_columns_as_their_best_cuts_do(seed, monkeypatch):
    monkeypatch.setattr(screen, "_BLOCK_CELLS", 100)
    rng, n_rows, min_leaf = np.random.default_rng(seed), 30, 1 + 3 * (seed % 2)
    small = rng.integers(-4, 5, (8, n_rows))
    gaps = rng.random((2, n_rows)) < 0.2
    columns = [
        rng.normal(size=n_rows),
        small[0] * rng.choice([-1.0, 1.0], n_rows),  # with both zeros
        1 + small[1] * 2.0**-52,
        2**62 + small[2],
        np.where(gaps[0], np.nan, small[3]),
        np.where(gaps[1], np.datetime64("NaT"), small[4].astype("datetime64[us]")),
        np.where(abs(small[5]) > 2, np.copysign(np.inf, small[5]), small[5]),
        small[6] > 0,
    ]
    features = [Feature.of(j, *learn(from_array(x, "x"), "x")) for j, x in enumerate(columns)]
    weights = rng.random(n_rows) + 0.1 if seed % 4 > 1 else None
    if seed % 3:
        labels = rng.integers(0, 1 + seed % 3, n_rows).astype(np.uint8)
        guide, outputs = Guide(labels, None, weights), np.eye(3)[labels]
    else:
        guide = Guide(None, outputs := rng.normal(size=(n_rows, 2)), weights)
    tallies = Tallies(guide, Weighing.of(weights), n_rows, min_leaf)
    weights = np.ones(n_rows) if weights is None else weights
    for rows in (np.arange(n_rows), np.flatnonzero(small[7] > -2)):
        gains = np.array(
            [naive_gain(x[rows], outputs[rows], weights[rows], min_leaf) for x in columns]
        )
        for count in range(1, len(columns)):
            best = [f.number for f in screen.Screen(features, tallies, min_leaf).best(rows, count)]
            assert gains[best].min() >= np.delete(gains, best).max() - 1e-7


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("missing", [0, 0.02])
@pytest.mark.parametrize("time_limit", [None, 1])
def test_a_wide_fit_has_each_level_s_best_cuts(time_limit, missing):
    X, y = wide(missing=missing)
    model = OptimalTreeClassifier(3, min_samples_leaf=5, time_limit=time_limit, backend="cpu")
    reads = iter([0.0])
    model._clock = lambda: next(reads, 5.0)  # the time is up before the table is read
    model.fit(X, y)
    greedy = DecisionTreeClassifier(max_depth=3, min_samples_leaf=5, random_state=0).fit(X, y)
    assert model.result_.objective <= (greedy.predict(X) != y).sum()
    assert {7, 2000, 2500} <= set(model.tree_.used_columns)
    assert model._memory.training.prepared.bits.n_tests > 200


def test_a_wide_regression_is_no_worse_than_cart():
    X, y = wide(n_columns=4000)
    y = y + X[:, 100]
    model = OptimalTreeRegressor(2, backend="cpu").fit(X, y)
    greedy = DecisionTreeRegressor(max_depth=2, random_state=0).fit(X, y)
    assert "cuts chosen" in model.result_.scope
    assert model.score(X, y) >= greedy.score(X, y) - 1e-9


def test_a_late_screen_does_a_bounded_amount_of_work(monkeypatch):
    X, _ = wide()
    y = np.random.default_rng(1).integers(0, 2, len(X))
    cells, gains = [], screen.Screen._gains
    monkeypatch.setattr(cart, "_GRACE_CELLS", 2 * X.size)
    monkeypatch.setattr(
        screen.Screen, "_gains", lambda s, rows: cells.append(s.cost(rows)) or gains(s, rows)
    )
    clock = FakeClock()
    data = prepare(
        X, open_table(X), y, CandidateOptions(max_depth=None, out_of_time=lambda: clock() > 0)
    )
    assert "as far as time allowed" in data.words
    assert X.size < sum(cells) <= 3 * X.size


def test_the_order_of_the_rows_changes_no_test():
    X, y = wide(80)
    order = np.random.default_rng(1).permutation(len(y))
    data, shuffled = (
        prepare(X[at], open_table(X[at]), y[at], CandidateOptions()) for at in (..., order)
    )
    assert data.questions == shuffled.questions


def test_gaps_in_more_columns_than_there_can_be_tests():
    X, y = wide(40, 5000, missing=0.1)
    assert prepare(X, open_table(X), y, CandidateOptions()).bits.n_tests <= 1024
