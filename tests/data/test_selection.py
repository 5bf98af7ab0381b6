"""Which tests a table yields, and how they are spelled."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from gpuodt.data import selection
from gpuodt.data.conforming import read_rows
from gpuodt.data.effort import auto_size
from gpuodt.data.prepare import prepare
from gpuodt.data.schema import Condition
from gpuodt.data.selection import CandidateOptions
from gpuodt.data.table import open_table
from gpuodt.data.thresholds import short_threshold

LARGEST = np.finfo(float).max


def prepared(X, y, **wanted):
    return prepare(X, open_table(X), y, CandidateOptions(**wanted))


def conditions(data):
    return [data.condition(test)[0] for test in data.bits.source]


def mixed_table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "real": rng.normal(size=n_rows).astype(np.float32),
            "gappy": np.where(rng.random(n_rows) < 0.2, np.nan, rng.lognormal(0, 5, n_rows)),
            "count": rng.integers(-9, 9, n_rows).astype(np.int8),
            "flag": pd.array(rng.choice([True, False, None], n_rows), "boolean"),
            "job": rng.choice(["a", "b", "c", None], n_rows),
            "town": [f"t{k}" for k in rng.geometric(0.05, n_rows)],
            "time": rng.integers(0, 10**18, n_rows).astype("datetime64[ns]"),
        }
    )
    return X, (X["real"] + (X["town"] < "t3") + rng.normal(size=n_rows) > 0).to_numpy()


@pytest.mark.parametrize(
    ("low", "high", "whole", "expected"),
    [
        (37, 38, True, 37),
        (20.0, 60.0, True, 40),
        (0.1, 0.2, False, 0.15),
        (2.43871, 2.56102, False, 2.5),
        (-3.5, 4.5, False, 0),
        (0.0, 1e-9, False, 5e-10),
        (2**60, 2**60 + 1, True, 2**60),
        (-np.inf, np.inf, True, 0),
    ],
)
def test_thresholds_are_short(low, high, whole, expected):
    threshold = short_threshold(low, high, whole)
    assert (threshold, type(threshold)) == (expected, type(expected))


def test_thresholds_are_finite_and_part_any_two_floats():
    rng = np.random.default_rng(0)
    values = rng.integers(-(2**63), 2**63, 100).view(float)
    values = np.append(values[np.isfinite(values)], [0, 1, 0.1, 2**53, -(2**63)])
    values = np.unique([*values, *np.nextafter(values, 0), -np.inf, LARGEST, np.inf]).tolist()
    pairs = [*pairwise(values), (-np.inf, 5e-324), (-1e300, np.inf)]
    for low, high in pairs:
        threshold = short_threshold(low, high, whole=False)
        assert low <= threshold < high
        assert abs(threshold) <= LARGEST


def test_conditions_compare_without_rounding():
    assert not Condition(0, "<=", 0.1).holds(np.array([0.1], np.float32))[0]
    assert not Condition(0, "<=", 2.0**60).holds(np.array([2**60 + 1]))[0]
    assert not Condition(0, "<=", 2**60 - 1).holds(np.array([2.0**60]))[0]
    assert Condition(0, "<=", -0.5).holds(np.array([0, 255], np.uint8)).tolist() == [False, False]


@pytest.mark.parametrize("max_thresholds", ["auto", 3, None])
def test_each_condition_means_what_its_bits_say(max_thresholds, monkeypatch):
    monkeypatch.setattr("gpuodt.data.answers._CHUNK_ROWS", 64)
    X, y = mixed_table(300)
    data = prepared(X, y, max_thresholds=max_thresholds)
    values = read_rows(data.schema, X, range(X.shape[1])).values
    of_class_1 = slice(data.bits.segment_start[1], None)
    for column, test in zip(data.bits.columns[1:], data.bits.source, strict=False):
        condition, negated = data.condition(test)
        yes = condition.holds(values[condition.column]) != negated
        assert yes.sum() == np.bitwise_count(column).sum()
        assert yes[y].sum() == np.bitwise_count(column[of_class_1]).sum()
    assert {c.operator for c in conditions(data)} == {"<=", "in", "is true", "is missing"}


@pytest.mark.parametrize("n_rows", [500, 40_000])
def test_tests_do_not_depend_on_the_order_of_rows(n_rows):
    X, y = mixed_table(n_rows)
    order = np.random.default_rng(1).permutation(n_rows)
    data, shuffled = prepared(X, y, max_depth=4), prepared(X.iloc[order], y[order], max_depth=4)
    assert data.schema == shuffled.schema
    assert conditions(data) == conditions(shuffled)


def test_auto_follows_the_depth_and_the_table():
    assert auto_size(1000, 2, 3, 1) > auto_size(1000, 2, 4, 1) > auto_size(1000, 2, 5, 1)
    assert auto_size(1000, 2, 4, 1) > max(auto_size(1000, 9, 4, 1), auto_size(10**6, 2, 4, 1))
    X, y = mixed_table(2000)
    for depth in (3, 4, 5):
        size = auto_size(2000, 2, depth, 1)
        assert 0.9 * size <= prepared(X, y, max_depth=depth).bits.n_tests <= size + 1


def test_a_small_table_gets_every_cut():
    data = prepared(np.arange(50)[:, None], np.arange(50) % 2)
    assert (data.bits.n_tests, data.words) == (49, "every threshold")


@pytest.mark.parametrize("cuts", [1, 5, 300])
def test_a_number_of_cuts_is_met_exactly(cuts):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    data = prepared(X, X[:, 0] > 1.2345, max_thresholds=cuts)
    assert np.bincount([c.column for c in conditions(data)]).tolist() == [cuts] * 3
    assert any((c.holds(X[:, 0]) == (X[:, 0] <= 1.2345)).all() for c in conditions(data))


def test_two_valued_columns_are_never_dropped():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.choice([3, 8], (400, 600)), rng.normal(size=400)])
    data = prepared(X, rng.integers(0, 2, 400), max_depth=5)
    assert {c.column for c in conditions(data)} == set(range(601))


def test_many_levels_get_the_subset_that_matters():
    rng = np.random.default_rng(0)
    level = rng.integers(0, 200, 4000)
    X, y = level.astype(str)[:, None], level % 7 < 3
    data = prepared(X, y, max_depth=1)
    values = read_rows(data.schema, X, [0]).values[0]
    assert any((condition.holds(values) == y).all() for condition in conditions(data))


def test_identifiers_give_no_tests_and_a_warning():
    X = pd.DataFrame({"id": [f"row {k}" for k in range(5000)]})
    with pytest.warns(UserWarning, match="'id' looks like an identifier"):
        data = prepared(X, np.arange(5000) % 2)
    assert (data.bits.n_tests, data.schema.columns[0].levels) == (0, ())


def test_every_cut_of_too_many_values_is_refused_not_binned():
    X = pd.DataFrame({"few": np.arange(5000) % 3, "many": np.arange(5000)})
    with pytest.raises(ValueError, match="5,001 tests, 4,999 of them on column 'many'"):
        prepared(X, np.arange(5000) % 2, max_thresholds=None)


def test_the_scope_says_how_deep_carts_cuts_go(monkeypatch):
    monkeypatch.setattr(selection, "MAX_TESTS", 256)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2000, 3)), rng.integers(0, 2, 2000)
    data = prepared(X, y, max_depth=None)
    assert "CART's down to depth 6" in data.words
    assert data.bits.n_tests <= 256
    assert "CART's among them" in prepared(X, y, max_depth=None, max_leaves=10).words


def test_a_chain_deeper_than_cart_is_grown_says_so(monkeypatch):
    monkeypatch.setattr(selection, "_MAX_CART_DEPTH", 12)
    X = np.arange(600)[:, None]
    assert "down to depth 12" in prepared(X, X[:, 0] % 2, max_depth=None).words
    assert "CART's among them" in prepared(X, X[:, 0] // 100 % 2, max_depth=None).words


def test_preparation_stops_when_time_is_up():
    X, y = mixed_table(2000)
    data = prepared(X, y, out_of_time=lambda: True)
    assert "as far as time allowed" in data.words
    assert 0 < data.bits.n_tests < 30
