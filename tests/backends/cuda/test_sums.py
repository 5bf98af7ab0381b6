"""The kernels for sums of statistics, and their host code."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuodt.backends.cuda import CudaBackend, CudaSums
from gpuodt.backends.cuda.plan import SumsPlanner, Tuning
from gpuodt.backends.cuda.seam import Card
from gpuodt.backends.numpy import NumpySums
from gpuodt.backends.protocol import BackendError, Cancelled, Stop, Sweep
from gpuodt.objectives import leaves
from tests.emulator import cuda_for_tests, emulated
from tests.emulator.sums_cases import SUMS_CASES, check_sums_case, problem
from tests.support.contract import check_sums
from tests.support.objectives import IN_KERNELS

_, DATA, SUMS = problem("squared", 2, 300, 8)
ITEMSETS = np.arange(2, 6, dtype=np.int32)[:, None]
TESTS = np.tile(np.arange(9, dtype=np.int32), (4, 1))
JOB = Sweep(ITEMSETS, TESTS, np.full(4, 9, np.int32), np.full(4, 300, np.int32), 4, 0, 9, False)
ERRORS = NumpySums(DATA, SUMS, 1).sweep(JOB, Stop()).errors


def check_sweep(backend):
    assert_array_equal(backend.sweep(JOB, Stop()).errors, ERRORS)


@pytest.fixture
def cuda():
    with cuda_for_tests():
        yield


@pytest.fixture
def gpu():
    with emulated() as driver:
        yield driver.gpus[0]


@pytest.mark.parametrize("kind", IN_KERNELS)
@pytest.mark.parametrize(("n_rows", "min_leaf"), [(2, 1), (40, 1), (300, 7)])
def test_each_objective_equals_the_naive_kernels(cuda, kind, n_rows, min_leaf):
    check_sums(CudaSums, n_rows, kind, n_rows, 5, min_leaf)


@pytest.mark.parametrize("name", SUMS_CASES)
def test_variant_equals_numpy(cuda, name):
    check_sums_case(name, seed=1)


@pytest.mark.parametrize("shape", [(0, 2), (3, 0), (300, 3)])
def test_totals_of_any_batch(cuda, shape):
    itemsets = np.random.default_rng(0).integers(18, size=shape).astype(np.int32)
    expected = NumpySums(DATA, SUMS, 1).totals(itemsets)
    assert_array_equal(CudaSums(DATA, SUMS, 1).totals(itemsets), expected, strict=True)


def test_leaf_functions_are_checked_once_and_only_for_sums(gpu):
    CudaBackend(DATA, 1).close()
    assert not gpu.launches["score_poisson"]
    for _ in range(2):
        CudaSums(DATA, SUMS, 1).close()
    assert (gpu.launches["score_poisson"], gpu.used_bytes) == (1, 0)


def test_a_card_that_differs_in_the_last_bit_is_refused(gpu, monkeypatch):
    exact = leaves.logarithm
    monkeypatch.setattr(leaves, "logarithm", lambda x: np.nextafter(exact(x), 0))
    with pytest.raises(BackendError, match="rounds the leaf functions"):
        CudaSums(DATA, SUMS, 1)
    CudaBackend(DATA, 1).close()


def test_the_statistics_count_towards_the_memory_needed(gpu):
    CudaSums(DATA, SUMS, 1).close()
    gpu.memory_bytes = SUMS.statistics.nbytes
    with pytest.raises(BackendError, match=r"The data needs \d+\.\d KiB"):
        CudaSums(DATA, SUMS, 1)


@pytest.mark.parametrize("budget", [20_000, 30_000, 60_000, 200_000])
def test_batches_stay_within_their_budget(gpu, budget):
    backend = CudaSums(DATA, SUMS, 1, tuning=Tuning(batch_bytes=budget))
    gpu.memory_bytes = gpu.used_bytes + budget
    check_sweep(backend)
    backend.survey(np.tile(ITEMSETS, (20, 1)))
    assert gpu.refusals == 0


def test_out_of_memory_halves_the_batch_until_nothing_fits(gpu):
    backend = CudaSums(DATA, SUMS, 1)
    gpu.memory_bytes = gpu.used_bytes + 40_000
    check_sweep(backend)
    assert 0 < gpu.refusals < 8
    gpu.memory_bytes = gpu.used_bytes + 100
    with pytest.raises(BackendError, match="smallest batch needs"):
        backend.sweep(JOB, Stop())


def test_a_stop_is_seen_between_launches_and_leaves_nothing_queued(gpu):
    backend, stop = CudaSums(DATA, SUMS, 1, tuning=Tuning(launch_seconds=1e-12)), Stop()
    resident = gpu.used_bytes
    gpu.on_launch = lambda kernel, grid: kernel == "select_3_squared" and stop.set()
    with pytest.raises(Cancelled):
        backend.sweep(JOB, stop)
    assert gpu.launches["select_3_squared"] == 1
    assert not any(stream.queue for stream in gpu.streams)
    assert gpu.used_bytes == resident
    check_sweep(backend)


def test_a_fault_is_a_backend_error(gpu):
    backend = CudaSums(DATA, SUMS, 1)
    gpu.fail_after = 8
    with pytest.raises(BackendError, match="illegal memory access"):
        check_sweep(backend)


def test_two_devices_take_turns():
    with emulated(n_devices=2) as driver, closing(CudaSums(DATA, SUMS, 1, (0, 1))) as backend:
        check_sweep(backend)
        check_sweep(backend)
    assert [gpu.launches["finish_squared"] for gpu in driver.gpus] == [1, 1]


def planner(sums, capability):
    return SumsPlanner(DATA, sums, 1, Card(0, "", capability, 100, 99 << 10, 80 << 30), Tuning())


def test_slow_fp64_shortens_only_the_launches_that_use_it():
    assert planner(SUMS, 89).row_seconds(99, 300) > 5 * planner(SUMS, 90).row_seconds(99, 300)
    least = replace(SUMS, leaf=leaves.Leaf(leaves.LEAST_SUM))
    assert planner(least, 89).row_seconds(99, 300) == planner(least, 90).row_seconds(99, 300)


def test_a_thousand_tests_are_tiled_within_the_budget():
    job = replace(JOB, tests=np.zeros((4, 1025), np.int32), n_tests=np.full(4, 1025), last=1025)
    plan = planner(SUMS, 90).batch(job, range(4), 2 << 30)
    assert (plan.parents, plan.fused) == (1, False)
    assert plan.band_rows < plan.pairs
    assert plan.nbytes <= 2 << 30
