"""The kernels for every cut, and their host code. `test_thresholds.py` has whole fits."""

import numpy as np
import pytest

from gpuodt import OptimalTreeClassifier
from gpuodt.backends.cuda import cuts, devices
from gpuodt.backends.protocol import BackendError, Cancelled, CutSweep, Stop
from gpuodt.search.node import INFINITE, as_array
from tests.emulator import cuda_for_tests, emulated
from tests.emulator.cuts_cases import (
    CUTS_CASES,
    REFINEMENT_CHECKS,
    check_cuts_case,
)
from tests.support.cuts import always_rank, ranked_table, table

X, Y = table(np.random.default_rng(5), 60, 3, 3)


@pytest.fixture(autouse=True)
def _ranked(monkeypatch):
    always_rank(monkeypatch)


def fit(backend, **parameters):
    model = OptimalTreeClassifier(3, max_thresholds=None, backend=backend, **parameters)
    return model.fit(X, Y)


@pytest.mark.parametrize("name", CUTS_CASES)
def test_segments_and_small_buffers(name):
    with cuda_for_tests():
        check_cuts_case(name, seed=1)


@pytest.mark.parametrize("check", REFINEMENT_CHECKS)
def test_intervals_refined_on_the_device(check):
    with cuda_for_tests():
        check()


def test_two_devices_share_the_sweeps_and_give_their_memory_back(monkeypatch):
    monkeypatch.setattr(cuts.CudaCuts, "batch_seconds", 1e-9)
    with emulated(n_devices=2) as driver:
        model = fit("cuda", devices=(0, 1))
    assert model.export_text() == fit("numpy").export_text()
    assert all(gpu.launches["cut_stumps_least"] and not gpu.used_bytes for gpu in driver.gpus)


def test_a_table_that_does_not_fit_is_refused_with_its_size():
    with emulated() as driver:
        devices.runtime.open(None)
        driver.gpus[0].memory_bytes = 20_000
        with pytest.raises(BackendError, match=r"table needs .* on GPU 0"):
            fit("cuda")


@pytest.mark.parametrize("event", ["fault", "memory"])
def test_a_failing_device_leaves_the_best_tree(event):
    with emulated() as driver:
        gpu = driver.gpus[0]

        def fail(kernel, grid):
            if gpu.launches["cut_gather"] == 2 and event == "fault":
                gpu.fail_after = 0
            elif gpu.launches["cut_gather"] == 2:
                gpu.memory_bytes = 0

        gpu.on_launch = fail
        with pytest.warns(RuntimeWarning, match="GPU 0 .* best tree so far is kept"):
            model = fit("cuda")
    assert model.result_.status == "error"
    assert model.result_.lower_bound <= fit("numpy").result_.objective <= model.result_.objective
    assert model.result_.objective == (model.predict(X) != Y).sum()


def test_a_stopped_sweep_launches_no_walk():
    ranked, stop = ranked_table("errors", np.random.default_rng(0), 30, 2, 2), Stop()
    one = np.ones(1, np.int64)
    job = CutSweep(as_array([()]), one, -one, 0 * one, INFINITE * one, 0, 1, 1, 0, False)
    stop.set()
    with emulated() as driver, pytest.raises(Cancelled):
        cuts.CudaCuts(ranked).sweep(job, stop)
    assert not driver.gpus[0].launches["cut_stumps_least"]
