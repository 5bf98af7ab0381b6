"""Cases for the kernels that read whole tables on the device: trees, and a root's children."""

from functools import partial

import numpy as np
from numpy.testing import assert_array_equal

from gpuodt.backends.blocks import best_trees
from gpuodt.backends.cuda import CudaBackend
from gpuodt.backends.cuda.plan import Tuning
from gpuodt.backends.numpy import NumpyBackend
from gpuodt.backends.protocol import ChildSweep, Stop, Sweep
from tests.support import naive
from tests.support.blocks import random_blocks
from tests.support.problems import bitsets, random_table


def check_trees(n_rows, n_tests, min_leaf, prices, **tuning):
    """Few rows make many ties."""
    rng = np.random.default_rng(n_tests)
    data = bitsets(rng.random((n_rows, n_tests)) < 0.5, rng.integers(2, size=n_rows))
    backend, twin = (
        CudaBackend(data, min_leaf, tuning=Tuning(**tuning)),
        NumpyBackend(data, min_leaf),
    )
    itemsets, width = np.array([[1], [2], [5]], np.int32), data.n_tests + 1
    n_tests = np.array([width, min(width, 9), 5], np.int32)
    tests = np.arange(width, dtype=np.int32) * (np.arange(width) < n_tests[:, None])
    parents = itemsets, tests, n_tests, twin.totals(itemsets).sum(axis=1, dtype=np.int32)
    for sized in prices:
        job = random_blocks(rng, Sweep(*parents, 4, 0, width, sized))
        expected = best_trees(job, twin.sweep(job, Stop()))
        for found, part in zip(backend.solve(job, Stop()), expected, strict=True):
            assert_array_equal(found, part)


def check_children(n_rows, n_tests, n_classes, **tuning):
    rng = np.random.default_rng(n_tests)
    X, y = random_table(rng, n_rows, n_tests, n_classes)
    X[:, 1] &= X[:, 0]  # so that some covers are empty
    y = np.where(rng.random(n_rows) < 0.4, rng.integers(n_classes, size=n_rows), y)
    data = bitsets(X, y, n_classes)
    columns = naive.columns(X, data)
    tests = rng.permutation(data.n_tests).astype(np.int32) + 1
    rows = np.array([(columns[tests] == answer).sum(axis=1) for answer in (0, 1)])
    kernels = CudaBackend(data, 1, tuning=Tuning(**tuning)).children(tests, rows)
    later = kernels.sweep(ChildSweep(1, 4), Stop()) + kernels.sweep(
        ChildSweep(4, len(tests)), Stop()
    )
    for test, sides in zip(tests, kernels.sweep(ChildSweep(0, 1), Stop()) + later, strict=True):
        for answer, child in enumerate(sides):
            inside = columns[test] == answer
            assert child.errors == naive.optimum(X[inside], y[inside], 4)
            second = np.where(columns[child.top], columns[child.yes], columns[child.no])
            cells = [inside & (2 * columns[child.top] + second == cell) for cell in range(4)]
            below = [naive.optimum(X[cell], y[cell], 2) for cell in cells if cell.any()]
            assert child.errors == sum(below)


BLOCKS_CASES = {
    "trees_with_ties": partial(check_trees, 45, 7, 1, [False, *[True] * 6]),
    "trees_of_large_leaves": partial(check_trees, 120, 8, 5, [False, *[True] * 4], batch_bytes=1),
    "trees_wider_than_a_warp": partial(check_trees, 90, 35, 1, [False]),
    "children_fused": partial(check_children, 300, 9, 2),
    "children_by_class": partial(check_children, 130, 8, 3, launch_seconds=1e-12),
    "children_stored": partial(check_children, 700, 8, 2, fuse_chunks=0),
    "children_tiled": partial(check_children, 200, 10, 2, batch_bytes=24_000),
}


def check_blocks_case(name):
    BLOCKS_CASES[name]()
