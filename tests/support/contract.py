"""Hold any back end to the naive kernels. `build(data, min_leaf)` makes the back end."""

from dataclasses import replace

import numpy as np
from numpy.testing import assert_array_equal

from gpuodt.backends.protocol import Stop, Sweep
from gpuodt.objectives.sums import FLOOR, ROWS
from tests.support import naive
from tests.support.blocks import check_trees, random_blocks
from tests.support.objectives import random_sums
from tests.support.problems import bitsets, random_table


def random_itemsets(rng, n_tests, count):
    itemsets = rng.integers(1, 2 * n_tests + 2, size=(count, 2)).astype(np.int32)
    itemsets[rng.random(itemsets.shape) < 0.3] = 1
    itemsets[0] = 1
    return itemsets


def random_sweep(rng, columns, itemsets, min_leaf, depth, sized):
    sizes = np.array([naive.cover(columns, itemset).sum() for itemset in itemsets], np.int32)
    itemsets, sizes = itemsets[sizes >= min_leaf], sizes[sizes >= min_leaf]
    width = len(columns)
    n_tests = rng.integers(1, width + 1, size=len(itemsets)).astype(np.int32)
    n_tests[0] = width
    tests = np.zeros((len(itemsets), width), np.int32)
    for listed, count in zip(tests, n_tests, strict=True):
        listed[1:count] = rng.permutation(width - 1)[: count - 1] + 1
    first, last = 0, width if depth == 4 else 1
    if depth == 4 and (width > 20 or rng.random() < 0.5):
        first = int(rng.integers(width))
        last = int(rng.integers(first, min(width, first + 3))) + 1
    return Sweep(itemsets, tests, n_tests, sizes, depth, first, last, sized)


def is_whole(job):
    return job.first == 0 and job.last == job.shape[4]


def check_backend(build, seed, n_rows, n_tests, n_classes, min_leaf, depths=(2, 3, 4)):
    rng, prices = np.random.default_rng(seed), np.random.default_rng(seed)
    X, y = random_table(rng, n_rows, n_tests, n_classes)
    min_leaf = min(min_leaf, n_rows)
    data = bitsets(X, y, n_classes)
    columns = naive.columns(X, data)
    itemsets = random_itemsets(rng, data.n_tests, 4)
    backend = build(data, min_leaf)
    try:
        survey, totals = backend.survey(itemsets), backend.totals(itemsets)
        for at, itemset in enumerate(itemsets):
            counts, floor, distinct = naive.survey(columns, y, n_classes, itemset)
            assert_array_equal(survey.counts[at, :-1], counts)
            assert survey.counts[at, -1].sum() == floor
            assert_array_equal(survey.distinct[at], distinct)
            assert_array_equal(totals[at], counts[0])
        for depth in depths:
            job = random_sweep(rng, columns, itemsets, min_leaf, depth, bool(rng.integers(2)))
            errors, top = naive.sweep(columns, y, min_leaf, job)
            found = backend.sweep(job, Stop())
            assert_array_equal(found.errors, errors)
            assert_array_equal(found.top, top)
            if is_whole(job):
                check_trees(backend, random_blocks(prices, job), errors, top)
    finally:
        backend.close()


def check_sums(build, seed, kind, n_rows, n_tests, min_leaf, depths=(2, 3, 4)):
    """The same for `build(data, sums, min_leaf)`, and a kind of `objectives.IN_KERNELS`."""
    rng, prices = np.random.default_rng(seed), np.random.default_rng(seed)
    X, labels = random_table(rng, n_rows, n_tests, rng.choice([2, 2, 4]))
    min_leaf = min(min_leaf, n_rows)
    sums = random_sums(kind, rng, X, labels, min_leaf)
    data = sums.data
    columns = naive.columns(X, data)

    def add_up(rows):
        return sums.statistics[np.unique(data.slots[rows])].sum(axis=0)

    def errors_of(rows):
        return int(sums.leaf_errors(add_up(rows)[None])[0])

    itemsets = random_itemsets(rng, data.n_tests, 4)
    backend = build(data, sums, min_leaf)
    try:
        survey, totals = backend.survey(itemsets), backend.totals(itemsets)
        for at, itemset in enumerate(itemsets):
            rows = naive.cover(columns, itemset)
            expected = np.array([add_up(rows & each) for each in columns])
            expected[1:, FLOOR] = survey.counts[at, 1:-1, FLOOR]  # only a whole cover's is read
            assert_array_equal(survey.counts[at, :-1], expected)
            assert_array_equal(survey.distinct[at], naive.survey(columns, labels, 4, itemset)[2])
            assert_array_equal(totals[at], add_up(rows))
        for depth in depths:
            job = random_sweep(rng, columns, itemsets, min_leaf, depth, bool(rng.integers(2)))
            job = replace(job, n_rows=backend.totals(job.itemsets)[:, ROWS].astype(np.int32))
            errors, top = naive.sweep_ticks(columns, errors_of, min_leaf, job)
            found = backend.sweep(job, Stop())
            assert_array_equal(found.errors, errors)
            assert_array_equal(found.top, top)
            if is_whole(job):
                check_trees(backend, random_blocks(prices, job, True), errors, top)
    finally:
        backend.close()
