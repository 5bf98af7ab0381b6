"""The histogram sweep's variants, and its host code on emulated devices."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import combinations
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuodt.backends.cuda import CudaBackend, CudaShares, histograms
from gpuodt.backends.cuda.histogram_plan import Form
from gpuodt.backends.cuda.histograms import CudaHistograms
from gpuodt.backends.cuda.plan import Tuning
from gpuodt.backends.histograms import MAX_AXIS, Grid, HistogramSweep
from gpuodt.backends.numpy.histograms import NumpyHistograms
from gpuodt.backends.protocol import BackendError, Cancelled, Stop
from gpuodt.data.nesting import find_axes
from gpuodt.objectives.impurity import IMPURITIES
from tests.emulator import cuda_for_tests, emulated
from tests.emulator.histogram_cases import HISTOGRAM_CASES, check_histogram_case
from tests.support.objectives import packed
from tests.support.problems import bitsets


def cuts_of(n_rows, n_axes, n_tests, depth, pack=bitsets):
    """Bitsets of evenly cut columns, and the sweep of their whole grid."""
    rng = np.random.default_rng(0)
    bins = rng.integers(n_tests + 1, size=(n_rows, n_axes, 1))
    data = pack((bins <= np.arange(n_tests)).reshape(n_rows, -1), rng.integers(2, size=n_rows))
    axes = find_axes(data)
    assert [len(axis.literals) for axis in axes] == [n_tests] * n_axes
    literals = (1, *(literal for axis in axes for literal in axis.literals))
    starts = (0, *range(1, len(literals) + 1, n_tests))
    grid = Grid((), n_rows, literals, starts, (True,) * (n_axes + 1), depth, 1, False)
    return data, HistogramSweep(grid, grid.patterns, 0, len(grid.patterns), 0)


DATA, JOB = cuts_of(300, 4, 4, 4)


def sweeper_of(data=DATA, devices=None, **tuning):
    return CudaHistograms(CudaBackend(data, 1, devices, Tuning(**tuning)), data, None)


def check_sweep(sweeper, data=DATA, job=JOB, sums=None):
    grid = job.grid
    tuples = list(combinations(range(1, grid.width), 2 if grid.depth == 4 else 1))
    numbers = sum(
        grid.offsets[at][[each[at] for each in tuples]] for at in range(-len(tuples[0]), 0)
    )
    cells = np.s_[numbers, ..., :: 1 if grid.depth == 4 else -2]
    expected = NumpyHistograms(data, sums).sweep(job, Stop())
    assert_array_equal(sweeper.sweep(job, Stop())[cells], expected[cells], strict=True)


@pytest.fixture
def gpu():
    with emulated() as driver:
        yield driver.gpus[0]


@pytest.mark.parametrize("name", HISTOGRAM_CASES)
def test_variant_equals_the_definition(name):
    with cuda_for_tests():
        check_histogram_case(name)


@pytest.mark.parametrize("min_leaf", [1, 40])
@pytest.mark.parametrize("kind", IMPURITIES)
def test_a_loss_whose_rows_are_on_the_device_by_class(gpu, kind, min_leaf):
    labels = np.random.default_rng(1).integers(3, size=4000).astype(np.uint8)
    objective = IMPURITIES[kind](labels, 3, np.array([0.3, 1, 1.7])[labels])
    data, job = cuts_of(len(labels), 3, 3, 4, lambda X, _: packed(X, objective))
    sums = objective.loss(data, min_leaf)
    assert sums.counted.data.segment_weight.max() > 1
    job = job._replace(grid=replace(job.grid, min_leaf=min_leaf))
    check_sweep(CudaHistograms(CudaShares(sums, 1), data, sums), data, job, sums)


def test_the_longest_axes_on_the_smallest_card():
    data, job = cuts_of(2000, 4, MAX_AXIS, 3)
    with emulated(capability=75) as driver:
        grids = {}
        driver.gpus[0].on_launch = grids.__setitem__
        check_sweep(sweeper_of(data), data, job._replace(patterns=job.patterns[:2]))
    assert grids["histogram_count_4"][1] > 1


def test_rows_are_binned_once_and_a_part_takes_three_launches(gpu):
    sweeper = sweeper_of()
    before = gpu.used_bytes
    check_sweep(sweeper)
    gpu.launches.clear()
    check_sweep(sweeper)
    assert gpu.launches == {"histogram_count_4": 1, "histogram_run_4": 1, "histogram_signed": 1}
    one_grid = gpu.used_bytes - before
    for literal in (2, 3, 12, 13):
        check_sweep(sweeper, job=JOB._replace(grid=replace(JOB.grid, itemset=(literal,))))
    assert gpu.used_bytes <= before + 2 * one_grid
    sweeper.close()
    assert gpu.used_bytes == before


def test_an_empty_cover_and_an_empty_part(gpu):
    check_sweep(sweeper_of(), job=JOB._replace(grid=replace(JOB.grid, itemset=(2, 3), n_rows=0)))
    check_sweep(sweeper_of(), job=JOB._replace(patterns=JOB.patterns[:0]))


def test_threads_use_every_device():
    with emulated(n_devices=2) as driver:
        sweeper = sweeper_of(devices=(0, 1))
        with ThreadPoolExecutor(sweeper.streams) as pool:
            list(pool.map(check_sweep, [sweeper] * 4))
    # One grid of each is the check's.
    assert [gpu.launches["histogram_bin"] for gpu in driver.gpus] == [2, 2]


def test_batches_shrink_to_the_memory_that_is_left(gpu):
    sweeper = sweeper_of()
    check_sweep(sweeper)
    form = Form(sweeper._residents[0], DATA, None, JOB.grid)
    gpu.memory_bytes = gpu.used_bytes + 2 * form.least_bytes
    check_sweep(sweeper)
    assert gpu.refusals
    gpu.memory_bytes = gpu.used_bytes + form.least_bytes // 2
    with pytest.raises(BackendError, match="smallest batch"):
        check_sweep(sweeper)


def test_no_rates_without_room(gpu):
    assert sweeper_of().rates(JOB.grid)
    assert sweeper_of(batch_bytes=4000).rates(JOB.grid) is None
    backend = CudaBackend(DATA, 1)
    gpu.memory_bytes = gpu.used_bytes + 20_000
    assert CudaHistograms(backend, DATA, None).rates(JOB.grid) is None


def test_a_stop_is_seen_between_launches(gpu):
    sweeper, stop = sweeper_of(launch_seconds=1e-12), Stop()
    sweeper.sweep(JOB._replace(patterns=JOB.patterns[:1]), stop)
    gpu.launches.clear()
    gpu.on_launch = lambda kernel, _: kernel == "histogram_signed" and stop.set()
    with pytest.raises(Cancelled):
        sweeper.sweep(JOB, stop)
    assert gpu.launches.total() == 3


def test_a_fault_is_a_backend_error(gpu):
    sweeper = sweeper_of()
    check_sweep(sweeper)
    gpu.fail_after = 1
    with pytest.raises(BackendError, match="illegal memory access"):
        check_sweep(sweeper)


def test_kernels_that_differ_from_numpy_are_refused(gpu):
    *sample, expected = histograms._sample("signed")
    wrong = expected.copy()
    wrong[sample[-1].grid.offsets[[0, 1, 2], [4, 5, 6]].sum(), 0, 0, 0] -= 1
    with (
        mock.patch.object(histograms, "_sample", return_value=(*sample, wrong)),
        pytest.raises(BackendError, match="otherwise than NumPy"),
    ):
        check_sweep(sweeper_of())
