"""The kernels against the naive ones: on a GPU where there is one, else on the emulator."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuodt.backends.cuda import CudaBackend, pack_on_device
from gpuodt.backends.numpy import NumpyBackend
from gpuodt.backends.protocol import Stop, Sweep
from tests import ROOT
from tests.emulator import build, cuda_for_tests, to_device, unavailable
from tests.emulator.blocks_cases import BLOCKS_CASES, check_blocks_case
from tests.emulator.cases import CASES, check_case, check_mma_is_used, check_packing
from tests.support.problems import bitsets, random_table


@pytest.fixture
def cuda():
    with cuda_for_tests():
        yield


def test_the_mma_passes_its_check(cuda):
    check_mma_is_used()


@pytest.mark.parametrize("name", CASES)
def test_variant_equals_the_naive_kernels(cuda, name):
    check_case(name, seed=1)


@pytest.mark.parametrize("name", BLOCKS_CASES)
def test_answers_from_tables_that_stay_on_the_device(cuda, name):
    check_blocks_case(name)


@pytest.mark.parametrize(
    ("n_rows", "n_tests", "n_classes", "depth", "first"),
    [(140_000, 14, 2, 4, 0), (100, 2000, 2, 2, 0), (100, 600, 3, 4, -40), (400, 70, 12, 4, -30)],
)
def test_large_shapes_equal_numpy(cuda, n_rows, n_tests, n_classes, depth, first):
    rng = np.random.default_rng(0)
    X = rng.random((n_rows, n_tests)) < 0.6
    data = bitsets(
        X, np.where(X[:, :3].any(axis=1), X[:, -3:].sum(axis=1) % n_classes, 0), n_classes
    )
    width = data.n_tests + 1
    first, last = (first % width, first % width + 2) if depth == 4 else (0, 1)
    lists = ([[1]], [range(width)], [width], [n_rows])
    job = Sweep(*(np.array(part, np.int32) for part in lists), depth, first, last, sized=False)
    found, expected = (kind(data, 1).sweep(job, Stop()) for kind in (CudaBackend, NumpyBackend))
    assert_array_equal(found.errors, expected.errors)
    assert_array_equal(found.top, expected.top)


@pytest.mark.parametrize("shape", [(0, 2), (3, 0), (3000, 3)])
def test_totals_of_any_batch(cuda, shape):
    rng = np.random.default_rng(0)
    data = bitsets(*random_table(rng, 200, 8, 3), 3)
    itemsets = rng.integers(2 * data.n_tests + 2, size=shape).astype(np.int32)
    expected = NumpyBackend(data, 1).totals(itemsets)
    assert_array_equal(CudaBackend(data, 1).totals(itemsets), expected, strict=True)


@pytest.mark.parametrize("dtype", [bool, "u1", "i2", "f2", "f4", "i8", "f8"])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::-2, 3::2]])
def test_packing_equals_packbits(cuda, dtype, view):
    check_packing(dtype, view)


@pytest.mark.parametrize(
    ("dtype", "value"), [("i1", -128), ("u1", 2), ("i8", 2**32), ("f4", np.nan), ("f8", -1)]
)
def test_packing_declines_other_values(cuda, dtype, value):
    values = np.ones((9, 11), dtype)
    values[-1, -1] = value
    assert pack_on_device(to_device(values)) is None


def test_packing_edges(cuda):
    assert pack_on_device(to_device(np.array([[-0.0, 1.0]]))).tolist() == [[2]]
    assert pack_on_device(to_device(np.ones((0, 9)))).shape == (0, 2)
    with pytest.raises(ValueError, match="rows and columns"):
        pack_on_device(to_device(np.ones(3)))


@pytest.mark.other_targets
def test_every_kernel_under_address_and_undefined_behaviour_sanitizers():
    environment = None if build.missing() else build.sanitizer_environment()
    if environment is None:
        unavailable("the sanitized emulator needs Linux and g++ with libasan")
    build.build(sanitize=True)
    result = subprocess.run(
        [sys.executable, "-m", "tests.emulator.cases", "--sanitize"],
        cwd=ROOT,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.endswith("all cases passed\n")
