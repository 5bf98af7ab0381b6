"""Cases that reach each path of the kernels for every cut."""

import numpy as np
import pytest

from gpuodt.backends.cuda import cuts
from gpuodt.backends.cuts.table import Table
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
        ranked = _cut_at_the_end_of_a_tile()
        check_cut_backend("cuda", ranked, rng, 24)


def _cut_at_the_end_of_a_tile():
    """Row 31 carries the one useful cut, and the cover of even rows drops it."""
    rows = np.arange(64)
    X = np.column_stack([2 * (rows >= 31), rows % 2])
    wanted = CandidateOptions(None, needs_bitsets="")
    return Table(prepare(X, open_table(X), rows >= 31, wanted).bits, None, 1)
