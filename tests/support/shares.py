"""Hold a back end that scores class counts to NumPy's sums, which are held to the naive oracle."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
from numpy.testing import assert_array_equal

from gpuodt.backends.cuda.plan import Tuning
from gpuodt.backends.cuda.shares import CudaShares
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


def check_cuda_shares():
    """Between them these reach every kernel of `shares.cu`, whole and in tiles."""
    for seed, (kind, n_classes) in enumerate(product(IMPURITIES, (2, 3))):
        X, labels = random_table(np.random.default_rng(seed), 200, 11, n_classes)
        tuning = Tuning(batch_bytes=1, slice_chunks=1) if seed % 3 else None
        check_shares(partial(CudaShares, tuning=tuning), kind, seed, X, labels, None, 1 + seed // 2)
