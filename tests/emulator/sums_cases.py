"""Objectives and shapes that between them reach every kernel for sums, and its tiles' edges."""

from contextlib import closing
from dataclasses import replace

import numpy as np
from numpy.testing import assert_array_equal

from gpuodt.backends.cuda import CudaSums
from gpuodt.backends.cuda.plan import Tuning
from gpuodt.backends.numpy import NumpySums
from gpuodt.backends.protocol import Stop
from gpuodt.objectives.rewards import Rewards
from gpuodt.objectives.squared import SquaredError
from gpuodt.objectives.survival import Hazards
from tests.support import naive
from tests.support.contract import random_itemsets, random_sweep
from tests.support.objectives import packed

WHOLE = {"slice_chunks": 2**20}
SLICED = {"slice_chunks": 1, "slice_words": 3}
TILED = {"batch_bytes": 1}
SHORT_LAUNCHES = {"launch_seconds": 1e-12}

# name: (leaf function, outputs or actions, rows, tests, minimum leaf size, depths, tuning)
SUMS_CASES = {
    "sums_one_row": ("squared", 1, 1, 3, 1, (2, 3, 4), {}),
    "least_one_channel": ("least", 2, 300, 11, 1, (2, 3, 4), {}),
    "least_four_channels": ("least", 4, 120, 8, 5, (2, 3, 4), {}),
    "squared": ("squared", 1, 600, 11, 1, (2, 3, 4), WHOLE),
    "squared_rows_are_weights": ("unweighted", 1, 120, 8, 4, (2, 3, 4), {}),
    "squared_many_outputs": ("squared", 9, 70, 7, 2, (2, 4), {}),
    "poisson": ("poisson", 1, 120, 8, 1, (2, 3, 4), {}),
    "poisson_least_leaf": ("poisson", 1, 120, 8, 9, (2, 3, 4), {}),
    "sums_sliced": ("squared", 2, 900, 13, 3, (2, 3), SLICED),
    "sums_tiled": ("least", 3, 60, 11, 2, (3, 4), TILED),
    "sums_short_launches": ("poisson", 1, 60, 9, 1, (2, 3, 4), SHORT_LAUNCHES),
    "sums_two_columns_a_lane": ("squared", 1, 50, 33, 1, (3,), {}),
    "sums_three_columns_a_lane": ("least", 2, 50, 64, 1, (2,), {}),
    "sums_two_column_blocks": ("least", 2, 60, 131, 1, (2,), {}),
    "sums_many_words": ("least", 2, 17000, 24, 1, (2,), {}),
}


def problem(kind, width, n_rows, n_tests, min_leaf=1, seed=0):
    """X, its bitsets and their sums. Some tests pass most rows, and the last ones matter most."""
    rng = np.random.default_rng(seed)
    X = rng.random((n_rows, n_tests)) < rng.uniform(0.25, 0.8, n_tests)
    y = 2 * X[:, -3:] @ rng.normal(size=(3, width)) + rng.normal(size=(n_rows, width))
    weights = None if kind == "unweighted" else rng.lognormal(size=n_rows)
    if kind == "least":
        objective = Rewards(y - y.mean(axis=0), weights)
    elif kind == "poisson":
        objective = Hazards(rng.random(n_rows) < 0.7, np.exp(y[:, 0]), weights)
    else:
        objective = SquaredError(y, weights)
    data = packed(X, objective)
    return X, data, objective.loss(data, min_leaf)


def check_sums_case(name, seed=0):
    """NumPy's kernels are the oracle, being quick. They are themselves held to the naive ones."""
    *shape, min_leaf, depths, tuning = SUMS_CASES[name]
    X, data, sums = problem(*shape, min_leaf, seed)
    rng, columns = np.random.default_rng(seed), naive.columns(X, data)
    itemsets, twin = random_itemsets(rng, data.n_tests, 10), NumpySums(data, sums, min_leaf)
    with closing(CudaSums(data, sums, min_leaf, tuning=Tuning(**tuning))) as backend:
        for found, expected in zip(backend.survey(itemsets), twin.survey(itemsets), strict=True):
            assert_array_equal(found, expected, strict=True)
        assert_array_equal(backend.totals(itemsets), twin.totals(itemsets), strict=True)
        for depth in depths:
            job = random_sweep(rng, columns, itemsets[:3], min_leaf, depth, (depth + seed) % 2 == 0)
            jobs = [job]
            if depth == 4:
                whole = replace(job, first=0, last=len(columns), sized=not job.sized)
                jobs = [whole, replace(job, first=min(2, data.n_tests), last=4)]
            for job in jobs:
                found, expected = backend.sweep(job, Stop()), twin.sweep(job, Stop())
                assert_array_equal(found.errors, expected.errors, strict=True)
                assert_array_equal(found.top, expected.top, strict=True)
