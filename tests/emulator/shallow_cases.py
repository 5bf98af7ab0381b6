"""Batches of shallow fits that between them reach each depth, and tests and rows past a warp."""

import numpy as np
from numpy.testing import assert_array_equal

from gpuodt.backends.cuda.shallow import CudaShallow
from gpuodt.backends.numpy.shallow import NumpyShallow
from gpuodt.backends.protocol import Stop
from gpuodt.backends.shallow.protocol import Fits

# name: (tests, classes, minimum leaf size, depth)
SHALLOW_CASES = {
    "shallow_stumps": (3, 2, 1, 1),
    "shallow_wide": (37, 2, 1, 2),
    "shallow_classes": (10, 4, 3, 3),
}


def check_shallow_case(name):
    """Every tree must be NumPy's. That kernel is itself held to exhaustive search."""
    n_tests, n_classes, min_leaf, depth = SHALLOW_CASES[name]
    rng, lengths = np.random.default_rng(0), [3, 32, 150]
    bits = (rng.random((60, 64)) < 0.4) & (np.arange(64) < n_tests)
    labels = [rng.integers(n_classes, size=length, dtype=np.uint8) for length in lengths]
    limits = [(depth, 2**depth, 1, 0), (depth, depth + 1, 2, 1)]
    job = Fits(
        np.packbits(bits, 1, "little"),
        n_tests,
        min_leaf,
        np.cumsum([0, *lengths]),
        rng.integers(60, size=sum(lengths), dtype=np.int32),
        np.concatenate(labels),
        np.array([np.bincount(each, minlength=n_classes) for each in labels]),
        np.arange(3).repeat(2),
        np.array(limits * 3),
    )
    found, expected = (each.solve(job, Stop()) for each in (CudaShallow(), NumpyShallow()))
    for pair in zip(found, expected, strict=True):
        assert_array_equal(*pair)
