"""Every back end answers surveys and sweeps exactly as the naive kernels do."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from gpuodt.backends import choose_backend
from gpuodt.backends.cpu import CpuBackend, CpuSums
from gpuodt.backends.cpu import backend as cpu
from gpuodt.backends.cpu.target import FLAVOUR
from gpuodt.backends.numpy import NumpyBackend, NumpySums, products
from gpuodt.backends.protocol import Cancelled, Stop
from tests.support import naive
from tests.support.contract import check_backend, check_sums, random_sweep
from tests.support.objectives import IN_KERNELS, random_sums
from tests.support.problems import ROW_COUNTS, bitsets, random_table

WIDEST = FLAVOUR.vector_bytes == 64
OTHER = {"GPUODT_CPU_KERNELS": "avx2" if WIDEST else "avx512"}
OTHER_NAME = "AVX2" if WIDEST else "AVX-512"


@pytest.fixture
def build(backend):
    return lambda data, min_leaf: choose_backend(backend, data, min_leaf, 4, 2, None)


@pytest.mark.parametrize("n_rows", ROW_COUNTS)
def test_row_counts_around_word_sizes(build, n_rows):
    for n_classes, min_leaf in [(2, 1), (2, 3), (3, 1), (5, 2)]:
        check_backend(build, n_rows + n_classes, n_rows, 8, n_classes, min_leaf)


@pytest.mark.parametrize(("n_classes", "min_leaf"), [(2, 1), (3, 4)])
@pytest.mark.parametrize("n_rows", [32_767, 32_768, 70_000])
def test_counts_past_16_bits(build, n_rows, n_classes, min_leaf):
    check_backend(build, n_rows, n_rows, 7, n_classes, min_leaf)


@pytest.mark.parametrize(("n_classes", "min_leaf"), [(2, 1), (3, 2)])
def test_many_tiles_of_distinct_rows(build, n_classes, min_leaf):
    check_backend(build, 5, 3000, 19, n_classes, min_leaf, depths=(3, 4))


@pytest.mark.parametrize("n_tests", [36, 75, 110, 150, 190])
def test_tests_past_each_vector_width(build, n_tests):
    depths = (2, 3) if n_tests < 50 else (2,)
    check_backend(build, n_tests, 300, n_tests, 2, 1, depths)
    check_backend(build, n_tests, 300, n_tests, 3, 2, (2,))


@pytest.mark.parametrize(("n_classes", "min_leaf"), [(2, 1), (3, 2)])
@pytest.mark.parametrize("n_tests", [45, 130])
def test_long_covers_of_many_tests(n_tests, n_classes, min_leaf):
    """Here the CPU copies counts across the diagonal. NumPy, held to the oracle above, does not."""
    rng = np.random.default_rng(n_tests)
    X, y = random_table(rng, 5000, n_tests, n_classes)
    data = bitsets(X, y)
    job = random_sweep(rng, naive.columns(X, data), np.ones((1, 1), np.int32), 1, 4, False)
    job = replace(job, first=0, last=3)
    found, twin = (build(data, min_leaf).sweep(job, Stop()) for build in (CpuBackend, NumpyBackend))
    np.testing.assert_array_equal(found.errors, twin.errors)


@pytest.mark.parametrize("seed", range(8))
def test_matrices_too_large_to_store(monkeypatch, seed):
    monkeypatch.setattr(cpu, "_STORE_BYTES", 2000)
    monkeypatch.setattr(products, "_STORE_BYTES", 0)
    monkeypatch.setattr(products, "_BATCH_BYTES", 1)
    monkeypatch.setattr(products, "_PRODUCT_CELLS", 1)
    for build in (CpuBackend, NumpyBackend):
        check_backend(build, seed, 300, 10, 2 + seed % 2, 1 + seed // 4)


def test_a_stopped_sweep_raises_and_leaves_the_back_end_usable(build):
    rng = np.random.default_rng(0)
    X, y = random_table(rng, 200, 9, 2)
    data = bitsets(X, y)
    columns = naive.columns(X, data)
    job = random_sweep(rng, columns, np.ones((1, 1), np.int32), 1, 4, False)
    backend, stop = build(data, 1), Stop()
    stop.set()
    with pytest.raises(Cancelled):
        backend.sweep(job, stop)
    found = backend.sweep(job, Stop())
    backend.close()
    np.testing.assert_array_equal(found.errors, naive.sweep(columns, y, 1, job)[0])


TWIN = """
from gpuodt.backends.cpu import CpuBackend
from tests.support.contract import check_backend
for seed, (rows, tests) in enumerate([(1, 3), (65, 9), (3000, 16), (3000, 40), (300, 150)]):
    depths = (2, 3, 4) if tests < 20 else (2, 3) if tests < 50 else (2,)
    check_backend(CpuBackend, seed, rows, tests, {classes}, {min_leaf}, depths)
check_backend(CpuBackend, 0, 70_000, 7, {classes}, {min_leaf})
print(CpuBackend.kernels)
"""


@pytest.mark.other_targets
@pytest.mark.parametrize(("classes", "min_leaf"), [(2, 1), (3, 2)])
@pytest.mark.parametrize(
    ("setting", "expected"),
    [({"NUMBA_CPU_NAME": "generic"}, "portable"), (OTHER, OTHER_NAME)],
)
def test_kernels_of_other_processors(setting, expected, classes, min_leaf):
    """NEON runs the portable source. Where AVX-512 is missing, LLVM emulates its vectors."""
    script = TWIN.format(classes=classes, min_leaf=min_leaf)
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | setting, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert expected in done.stdout


@pytest.mark.parametrize("kind", IN_KERNELS)
@pytest.mark.parametrize(("n_rows", "n_tests", "min_leaf"), [(1, 2, 1), (65, 6, 1), (300, 7, 4)])
def test_sums(backend, kind, n_rows, n_tests, min_leaf):
    def build(data, sums, min_leaf):
        return choose_backend(backend, data, min_leaf, 4, 1, None, sums)

    check_sums(build, n_rows + len(kind), kind, n_rows, n_tests, min_leaf)


@pytest.mark.parametrize("kind", IN_KERNELS)
@pytest.mark.parametrize(("n_tests", "min_leaf"), [(37, 1), (75, 3)])
def test_sums_over_many_tiles_and_strips(kind, n_tests, min_leaf):
    """The CPU against NumPy, which is held to the oracle above."""
    rng = np.random.default_rng(n_tests)
    X, labels = random_table(rng, 1500, n_tests, 2 + min_leaf // 3)
    sums = random_sums(kind, rng, X, labels, min_leaf)
    data = sums.data
    job = random_sweep(rng, naive.columns(X, data), np.ones((1, 1), np.int32), 1, 4, True)
    job = replace(job, first=0, last=2)
    found, twin = (build(data, sums, min_leaf).sweep(job, Stop()) for build in (CpuSums, NumpySums))
    np.testing.assert_array_equal(found.errors, twin.errors)
    np.testing.assert_array_equal(found.top, twin.top)


@pytest.mark.parametrize("kind", IN_KERNELS)
def test_sums_too_large_to_store(monkeypatch, kind):
    monkeypatch.setattr(cpu, "_STORE_BYTES", 8000)
    for name in ("_STORE_BYTES", "_BATCH_BYTES", "_FEWEST_TRIPLES", "_PRODUCT_CELLS"):
        monkeypatch.setattr(products, name, 1)
    for build in (CpuSums, NumpySums):
        check_sums(build, len(kind), kind, 200, 8, 1 + len(kind) % 2)


SUMS_TWIN = """
from gpuodt.backends.cpu import CpuSums
from tests.support.contract import check_sums
from tests.support.objectives import IN_KERNELS
for seed, kind in enumerate(IN_KERNELS):
    check_sums(CpuSums, seed, kind, 200, 10, 1 + seed % 2)
    check_sums(CpuSums, seed, kind, 100, 40, 2 - seed % 2, (2,))
print(CpuSums.kernels)
"""


@pytest.mark.other_targets
@pytest.mark.parametrize(
    ("setting", "lanes"),
    [({"NUMBA_CPU_NAME": "generic"}, 2), (OTHER, 4 if WIDEST else 8)],
)
def test_sums_of_other_processors(setting, lanes):
    command = [sys.executable, "-c", SUMS_TWIN]
    done = subprocess.run(command, env=os.environ | setting, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"{lanes} doubles" in done.stdout
