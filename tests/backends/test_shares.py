"""The kernels that score class counts, against NumPy's sums, which are held to the naive oracle."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.polynomial.polynomial import polyval
from numpy.testing import assert_array_equal

from gpuodt.backends.cpu.shares import estimates
from gpuodt.backends.cpu.shares.backend import CpuShares
from gpuodt.backends.numpy import NumpySums
from gpuodt.backends.protocol import Stop
from gpuodt.objectives.impurity import IMPURITIES
from gpuodt.objectives.sums import FLOOR, ROWS
from tests.support import naive
from tests.support.contract import random_itemsets, random_sweep
from tests.support.objectives import packed
from tests.support.problems import random_table


def check_shares(build, kind, seed, X, labels, weights, min_leaf, depths=(2, 3, 4)):
    rng = np.random.default_rng(seed)
    objective = IMPURITIES[kind](labels.astype(np.uint8), int(labels.max()) + 1, weights)
    sums = objective.loss(packed(X, objective), min_leaf)
    backend, twin = build(sums, min_leaf), NumpySums(sums.data, sums, min_leaf)
    itemsets = random_itemsets(rng, sums.data.n_tests, 3)
    found, expected = backend.survey(itemsets), twin.survey(itemsets)
    expected.counts[:, 1:, FLOOR] = 0
    assert_array_equal(found.counts[:, :-1], expected.counts[:, :-1])
    assert_array_equal(found.distinct, expected.distinct)
    assert_array_equal(backend.totals(itemsets), twin.totals(itemsets))
    for depth in depths:
        sized = bool(rng.integers(2))
        job = random_sweep(rng, naive.columns(X, sums.data), itemsets, min_leaf, depth, sized)
        job = replace(job, n_rows=twin.totals(job.itemsets)[:, ROWS].astype(np.int32))
        found, expected = backend.sweep(job, Stop()), twin.sweep(job, Stop())
        assert_array_equal(found.errors, expected.errors)
        assert_array_equal(found.top, expected.top)
    backend.close()


@pytest.fixture
def build():
    return CpuShares


@pytest.mark.parametrize("kind", IMPURITIES)
@pytest.mark.parametrize("n_classes", [2, 3, 7])
def test_random_tables(build, kind, n_classes):
    for seed, (n_rows, n_tests, min_leaf) in enumerate(
        [(2, 3, 1), (30, 9, 1), (65, 7, 2), (300, 12, 1), (300, 9, 12), (2000, 8, 1)]
    ):
        rng = np.random.default_rng([seed, n_classes])
        X, labels = random_table(rng, n_rows, n_tests, n_classes)
        by_class = [np.ones(7), np.arange(1.0, 8), rng.lognormal(0, 9, 7)][(seed + n_classes) % 3]
        copies = rng.integers(1, 9, n_rows) if min_leaf == 1 and seed % 2 else 1
        check_shares(build, kind, seed, X, labels, by_class[labels] * copies, min_leaf)


@pytest.mark.parametrize("kind", IMPURITIES)
@pytest.mark.parametrize(("n_tests", "n_classes"), [(20, 2), (37, 2), (70, 2), (37, 3)])
def test_tests_past_each_vector_width(build, kind, n_tests, n_classes):
    X, labels = random_table(np.random.default_rng(n_tests), 400, n_tests, n_classes)
    depths = (3, 4) if n_tests < 50 else (3,)
    check_shares(build, kind, n_tests, X, labels, None, 1 + n_tests % 2, depths)


@pytest.mark.parametrize("kind", IMPURITIES)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_rivals_too_close_for_floats(build, kind, n_classes):
    """Labels are noise, and the tests differ in a few rows, so their stumps all but tie."""
    rng = np.random.default_rng(n_classes)
    X = (rng.random((40_000, 1)) < 0.5) ^ (rng.random((40_000, 9)) < 1e-4)
    X[:, :3] = rng.random((40_000, 3)) < 0.5
    labels = np.minimum(rng.geometric(0.9, 40_000) - 1, n_classes - 1)
    check_shares(build, kind, 0, X, labels, None, 1)


@pytest.mark.parametrize("kind", IMPURITIES)
def test_counts_past_what_floats_hold(build, kind):
    rng = np.random.default_rng(0)
    X, labels = random_table(rng, 150_000, 6, 2)
    check_shares(build, kind, 0, X, labels, rng.integers(200, 300, len(X)).astype(float), 1)


def test_the_series_are_as_close_as_the_estimates_assume():
    mantissa, share = np.linspace(1, 2, 9999), np.linspace(1e-9, 0.5, 9999)
    long, short = (
        np.abs(polyval(mantissa, series) + mantissa + 126 - np.log2(mantissa)).max()
        for series in (estimates.LOG_SERIES, estimates.SHORT_LOG_SERIES)
    )
    majority = polyval(share, estimates.MAJORITY_SERIES) - (1 / share - 1) * np.log2(1 - share)
    rounding = 4 * 2.0**-16  # floats near 128 are 2 ** -16 apart
    assert long + rounding < estimates.LOG_ERROR
    assert short + np.abs(majority).max() + rounding < estimates.SHORT_ERROR
