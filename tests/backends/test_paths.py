"""The kernel that reads many paths at once, against the back end's own survey."""

from itertools import product

import numpy as np
import pytest

from gpuodt.backends.cpu.deep.paths import CpuPaths
from gpuodt.backends.numpy import NumpyBackend
from gpuodt.data.bitsets import pack
from gpuodt.objectives.protocol import both_sides


@pytest.mark.parametrize(
    ("n_rows", "n_classes", "min_leaf"), [(40, 2, 1), (300, 4, 3), (900, 3, 1)]
)
def test_counts_and_stumps_of_every_short_path(n_rows, n_classes, min_leaf):
    rng = np.random.default_rng(n_rows)
    X = np.hstack([rng.random((n_rows, 1)) < [0.2, 0.5, 0.7], rng.random((n_rows, 17)) < 0.4])
    y = np.where(X[:, 0], 0, rng.integers(n_classes, size=n_rows))
    copies = rng.integers(1, 6, n_rows, np.int32) if min_leaf == 1 else None
    data = pack(np.packbits(X, axis=1, bitorder="little"), 20, y, n_classes + 1, copies)
    backend, kernel = NumpyBackend(data, 1), CpuPaths(data)
    paths = np.array(list(product(range(2, 9), range(2, 12), [3, 6, 40, 41])), np.int32)
    paths = paths[backend.totals(paths).any(axis=1)]
    counts, distinct = backend.survey(paths)
    found = kernel.counts(paths)
    assert (found[0] == both_sides(counts)).all()
    assert (found[1] == distinct).all()

    stumps, rows = kernel.stumps(paths[:, :2], min_leaf), found[0].sum(axis=0)
    above, marks = backend.survey(np.ascontiguousarray(paths[:, :2]))
    is_tried = marks & (both_sides(above).sum(axis=0).min(axis=0) >= min_leaf)
    errors = (rows - found[0].max(axis=0)).sum(axis=0)
    leaves = errors[:, 0]
    best = np.where(rows.min(axis=0) >= min_leaf, errors, leaves[:, None]).min(axis=1)
    each, (test, answer) = np.arange(len(paths)), np.divmod(paths[:, 2], 2)
    assert (np.minimum(stumps[answer, each, test], leaves) == best * is_tried[each, test]).all()
