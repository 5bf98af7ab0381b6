"""A long table is held in less room than a short one, and gets the same tests and bitsets."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor
from gpuodt import constraints as c
from gpuodt.data import answers
from gpuodt.data.distinct import Outline
from gpuodt.data.prepare import prepare, read_features
from gpuodt.data.selection import CandidateOptions
from gpuodt.data.table import open_table

N_ROWS = 40_000


def treat_as_long(monkeypatch):
    for name in ("prepare._LEAN_FROM", "prepare._LONGEST_COPY", "answers._CODED_FROM"):
        monkeypatch.setattr(f"gpuodt.data.{name}", 0)
    monkeypatch.setattr("gpuodt.data.cart._PART", 7000)
    monkeypatch.setattr("gpuodt.data.tallies._CHUNK_ROWS", 7000)


def awkward_columns():
    rng = np.random.default_rng(0)
    normal, gaps = rng.normal(size=N_ROWS), rng.random(N_ROWS) < 0.1
    ends = rng.choice([-np.inf, -np.finfo(float).max, -0.0, 0.0, np.inf], N_ROWS)
    return {
        "normal": normal,
        "gaps": np.where(gaps, np.nan, rng.normal(size=N_ROWS)),
        "skewed": rng.lognormal(0, 8, N_ROWS).astype(np.float32),
        "ends": np.where(gaps, ends, rng.normal(size=N_ROWS)),
        "clusters": rng.choice([0, 1e9, 2e9], N_ROWS) + rng.random(N_ROWS),
        "whole": rng.integers(0, 30_000, N_ROWS).astype(float),
        "huge": 2**62 + rng.integers(0, 10**6, N_ROWS),
        "when": pd.Series(pd.to_datetime(rng.integers(0, 10**9, N_ROWS), unit="s")).mask(gaps),
    }


def mixed_table():
    rng = np.random.default_rng(1)
    X = pd.DataFrame(awkward_columns())
    X["copy"], X["few"] = X.normal * 2, rng.integers(0, 5, N_ROWS)
    X["flag"] = rng.random(N_ROWS) < 0.5
    X["town"] = rng.choice([*"abcdefgh", None], N_ROWS)
    X["grade"] = pd.Categorical(rng.choice([*"abd", None], N_ROWS), [*"abcd"], ordered=True)
    value = X.normal * X.gaps.fillna(1) + X.town.isin([*"ab"]) + (X.whole > 9000)
    return X, (value + rng.normal(size=N_ROWS)).to_numpy()


def test_an_outline_gives_the_distinct_values():
    X = pd.DataFrame(awkward_columns())
    whole, lean = (read_features(X, open_table(X), lean=lean)[1] for lean in (False, True))
    for full, feature in zip(whole, lean, strict=True):
        expected, outline = full.distinct, feature.distinct
        assert isinstance(outline, Outline)
        assert len(outline) == len(expected)
        positions = [*range(300), *range(0, len(expected), 37), len(expected) - 1]
        assert [outline[at] for at in positions] == list(expected[positions])
        assert outline.searchsorted(expected[positions]).tolist() == positions
        assert_array_equal(np.asarray(outline), expected)


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        (OptimalTreeClassifier, {"max_thresholds": 40}),
        (OptimalTreeClassifier, {"max_thresholds": 3}),
        (OptimalTreeClassifier, {"memory_limit": "4MB"}),
        (OptimalTreeClassifier, {"max_thresholds": 40, "constraints": [c.FixedRoot("gaps", 0.3)]}),
        (
            OptimalTreeClassifier,
            {"max_thresholds": 40, "constraints": [c.FixedRoot("grade", categories=["a", "d"])]},
        ),
        (OptimalTreeRegressor, {"max_thresholds": 40}),
    ],
)
def test_a_long_table_gets_the_same_tests_and_bitsets(kind, parameters, monkeypatch):
    X, y = mixed_table()
    y = y > 1 if kind is OptimalTreeClassifier else y
    short = kind(2, backend="cpu", **parameters).fit(X, y)
    treat_as_long(monkeypatch)
    long = kind(2, backend="cpu", **parameters).fit(X, y)
    expected, found = (model._memory.training.prepared for model in (short, long))
    assert found.questions == expected.questions
    assert_array_equal(found.bits.columns, expected.bits.columns)
    assert long.export_text() == short.export_text()


@pytest.mark.parametrize("n_columns", [2, 4], ids=["most rows repeat", "few rows repeat"])
def test_coded_answers_merge_the_same_rows(n_columns, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(N_ROWS, n_columns)), rng.integers(0, 3, N_ROWS)
    expected = prepare(X, open_table(X), y, CandidateOptions(20)).bits
    treat_as_long(monkeypatch)
    monkeypatch.delattr(answers, "pack_answers")
    found = prepare(X, open_table(X), y, CandidateOptions(20)).bits
    assert found.columns[-1].any()
    assert_array_equal(found.columns, expected.columns)
    assert_array_equal(found.segment_weight, expected.segment_weight)


@pytest.mark.parametrize(("cuts", "depth"), [(31, 4), ("auto", 5)])
def test_the_bytes_held_for_each_row(cuts, depth, monkeypatch):
    """The table has 128. With fewer rows, buffers of a fixed size would be much of the peak."""
    n_rows, rng = 1_000_000, np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 16))
    X[:, 15] = 2 * X[:, 14]  # its tests are dropped as copies
    y = X[:, 0] * X[:, 1] + X[:, 2:].sum(axis=1) / 3 + rng.normal(size=n_rows) > 0
    for name in ("_LEAN_FROM", "_LONGEST_COPY"):
        monkeypatch.setattr(f"gpuodt.data.prepare.{name}", n_rows)
    wanted = CandidateOptions(cuts, depth, memory_limit=100 * n_rows)
    tracemalloc.start()
    try:
        prepared = prepare(X, open_table(X), y, wanted)
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held / n_rows < prepared.bits.n_tests / 8 + 2
    assert peak / n_rows < 100
