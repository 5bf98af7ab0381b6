"""The kernels that score class counts."""

import os
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.polynomial.polynomial import polyval

from gpuodt.backends import choose_backend
from gpuodt.backends.cpu.shares import estimates
from gpuodt.objectives.impurity import IMPURITIES
from tests.emulator import cuda_for_tests
from tests.support.problems import random_table
from tests.support.shares import check_cuda_shares, check_shares


@pytest.fixture(params=["cpu", "cuda"])
def build(request):
    def build(sums, min_leaf):
        backend = choose_backend(request.param, sums.data, min_leaf, 4, 1, None, sums)
        assert "sums" not in backend.kernels
        return backend

    with cuda_for_tests() if request.param == "cuda" else nullcontext():
        yield build


def test_cuda_in_tiles():
    with cuda_for_tests():
        check_cuda_shares()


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


TWIN = """
import numpy as np
from gpuodt.backends.cpu.shares.backend import CpuShares
from tests.support.problems import random_table
from tests.support.shares import check_shares
for seed, kind in enumerate(["brier", "log_loss"] * 2):
    X, labels = random_table(np.random.default_rng(seed), 300, 21, 2 + seed // 2)
    check_shares(CpuShares, kind, seed, X, labels, None, 1 + seed % 3)
"""


@pytest.mark.other_targets
def test_the_narrowest_vectors():
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", TWIN], env=environment, check=True)
