"""Cases that reach each path of the kernels for every cut."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuodt.backends.cpu.cuts import CpuCuts
from gpuodt.backends.cuda import cuts
from gpuodt.backends.cuts.table import Table
from gpuodt.backends.protocol import CutSweep, Stop
from gpuodt.data.prepare import prepare
from gpuodt.data.selection import CandidateOptions
from gpuodt.data.table import open_table
from tests.support.cuts import always_rank, check_cut_backend, ranked_table

# Name: objective, classes, minimum leaf size, and the bytes of the buffers beyond the least.
CUTS_CASES = {
    "cuts_one_input": ("errors", 2, 1, 1 << 20),
    "cuts_two_inputs": ("errors", 3, 6, 0),
    "cuts_inputs_in_memory": ("errors", 6, 3, 1 << 20),
    "cuts_squared": ("outputs", 3, 1, 0),
    "cuts_poisson": ("survival", 3, 4, 1 << 20),
}


def check_cuts_case(name, seed):
    kind, n_classes, min_leaf, spare = CUTS_CASES[name]
    rng = np.random.default_rng(seed)

    with pytest.MonkeyPatch.context() as patch:
        always_rank(patch)
        patch.setattr(cuts, "_SEGMENT_ROWS", 20)
        patch.setattr(cuts, "_BUFFER_BYTES", spare)
        for n_rows in (100, 140):
            ranked = ranked_table(kind, rng, n_rows, 2, n_classes, min_leaf)
            check_cut_backend("cuda", ranked, rng, 9)


def check_many_covers():
    """With one group of probes a round, most cuts are dropped by bounds and never tried."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(130, 4)).round(1)
    y = (X[:, 0] * X[:, 1] + rng.normal(size=len(X)) / 2 > 0).astype(int)
    itemsets = rng.integers(2, 300, (120, 1), np.int32)
    _check_against_the_cpu(X, y, itemsets, rng.integers(1, 20, len(itemsets)), _ROUND_SECONDS=0)


def check_crowded_stacks():
    """Labels that alternate along an axis leave the bounds almost no interval to drop."""
    rows = np.arange(1600)
    X = np.sqrt(np.column_stack([rows, rows * 1237 % len(rows)]))
    covers = np.array([[1], [40]], np.int32), np.ones(2, np.int64)
    _check_against_the_cpu(X, rows % 2, *covers, _GROUPS_A_COVER=2, _MOST_A_COVER=2)


def _check_against_the_cpu(X, y, itemsets, min_leaf, **settings):
    with pytest.MonkeyPatch.context() as patch, mock.patch.multiple(cuts, **settings):
        always_rank(patch)
        wanted, ones = CandidateOptions(None, needs_bitsets=""), np.ones_like(min_leaf)
        ranked = Table(prepare(X, open_table(X), y, wanted).bits, None, int(min_leaf.max()))
        job = CutSweep(itemsets, min_leaf, -ones, 0 * ones, len(X) * ones, 0, len(X.T), 1, 0, True)
        found, expected = (kind(ranked).sweep(job, Stop()) for kind in (cuts.CudaCuts, CpuCuts))
    assert_array_equal(found, expected)


def check_cut_at_the_end_of_a_tile():
    """Row 31 carries a cut that only a stump can use, and the cover of even rows drops it."""
    rows = np.arange(64)
    X = np.column_stack([2 * (rows >= 31), *(rows >> bit & 1 for bit in range(3))])
    even = np.array([[5]], np.int32), np.ones(1, np.int64)
    _check_against_the_cpu(X, np.where(X[:, 2], rows >= 31, X[:, 3]), *even, _SEGMENT_ROWS=20)


REFINEMENT_CHECKS = check_many_covers, check_crowded_stacks, check_cut_at_the_end_of_a_tile
