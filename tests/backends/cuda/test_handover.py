"""`backend="auto"`: the CPU begins, and an emulated card takes over when that pays."""

import math
import threading
import warnings

import numpy as np
import pytest

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor, backends
from gpuodt.backends import compiling
from gpuodt.backends.auto import handover, warming
from gpuodt.backends.cpu import CpuBackend
from gpuodt.backends.cpu.children import CpuChildren
from gpuodt.backends.cpu.cuts import CpuCuts
from gpuodt.backends.cpu.histograms.backend import CpuHistograms
from gpuodt.backends.cuda import backend as cuda_backend
from gpuodt.backends.cuda import devices
from gpuodt.backends.cuda.histograms import CudaHistograms
from gpuodt.backends.histograms import Rates
from gpuodt.backends.protocol import Stop
from gpuodt.search.frames.binary import deep, histograms
from tests.backends.cuda.test_host import DATA, JOB, check_sweep
from tests.emulator import emulated
from tests.support.cuts import always_rank

RNG = np.random.default_rng(0)
BITS, NUMBERS = RNG.random((200, 10)) < 0.5, RNG.integers(7, size=(90, 2))
LABELS = RNG.integers(2, size=200)


@pytest.fixture
def driver(monkeypatch):
    """A process that has done no work yet, in which every search may be worth a card."""
    monkeypatch.setattr(warming, "_warned", set())
    monkeypatch.setattr(warming.cpu_time, "_seconds", -math.inf)
    monkeypatch.setattr(backends, "_SMALL_JOB", 0)
    monkeypatch.setattr(backends, "_TINY_JOB", 0)
    with emulated(n_devices=2) as driver:
        yield driver
        compiling._finish_compiles()


@pytest.fixture
def slow_cpu(monkeypatch):
    """Its estimates make every job worth a card, and worth the wait for one."""
    for kind in (CpuBackend, *CpuBackend.__subclasses__(), CpuCuts):
        monkeypatch.setattr(kind, "triple_seconds", lambda *_: 1.0)


def auto(n_jobs=1):
    return backends.choose_backend("auto", DATA, 1, 4, n_jobs, None)


def warm(backend):
    backends.announce(backend, 1e9, 1e9)
    return backend


def test_a_short_fit_never_starts_cuda(driver):
    result = OptimalTreeClassifier(4).fit(BITS, LABELS).result_
    assert (result.backend, result.kernels) == ("cpu", CpuBackend.kernels)
    assert not any(gpu.has_context for gpu in driver.gpus)


def test_the_cpu_works_on_while_the_card_warms(driver, monkeypatch):
    monkeypatch.setattr(warming.cpu_time, "_seconds", warming.COLD_SECONDS)
    asked, answered = threading.Event(), threading.Event()

    def load():
        asked.set()
        assert answered.wait(60)
        return driver

    monkeypatch.setattr(devices.runtime, "load", load)
    backend = auto()
    backends.announce(backend, 0.01, 0.01)
    assert asked.wait(60)
    waited = compiling.compile_seconds()
    check_sweep(backend)
    assert (backend.name, compiling.compile_seconds()) == ("cpu", waited)
    backend.close()
    answered.set()
    compiling._finish_compiles()
    assert not driver.gpus[0].has_context


def test_a_card_that_comes_too_late_is_closed(driver):
    backend, loading, closed = auto(), threading.Event(), threading.Event()
    devices.runtime.driver()
    driver.gpus[0].on_launch = lambda *_: loading.set() or closed.wait(60)
    while not loading.wait(0.001):
        backends.announce(backend, 0.01, 100)
    backend.close()
    closed.set()
    for thread in [each for each in threading.enumerate() if each.name == "gpuodt-compiler"]:
        thread.join()
    assert not driver.gpus[0].loaded
    assert driver.gpus[0].used_bytes == 0


def test_each_job_goes_where_it_is_done_sooner(driver, monkeypatch):
    backend, gpu = warm(auto(n_jobs=3)), driver.gpus[0]
    assert {"fused.cu", "trees.cu"} <= gpu.loaded
    check_sweep(backend)
    assert (backend.name, backend.streams, gpu.launches["finish"]) == ("cpu", 3, 0)
    with monkeypatch.context() as patch:
        patch.setattr(CpuBackend, "triple_seconds", lambda *_: 1.0)
        patch.setattr(handover, "_IDLE_SECONDS", 1e9)
        check_sweep(backend)
        assert (backend.streams, backend.triple_seconds(9, 9) < 1) == (2, True)
    monkeypatch.setattr(handover, "_IDLE_SECONDS", 0)
    check_sweep(backend)
    assert (backend.name, backend.streams, gpu.launches["finish"]) == ("cuda", 3, 1)
    assert backend.kernels == f"{CpuBackend.kernels}, then one-bit MMA on emulated sm_90"
    backend.close()
    assert gpu.used_bytes == 0


@pytest.mark.parametrize(
    ("estimator", "X", "parameters"),
    [
        (OptimalTreeClassifier, BITS, {"max_depth": 4, "max_leaf_nodes": 9}),
        (OptimalTreeClassifier, BITS[:, :8], {"max_depth": 5, "min_samples_leaf": 4}),
        (OptimalTreeRegressor, BITS, {"max_depth": 3}),
        (OptimalTreeClassifier, NUMBERS, {"max_depth": 4, "max_thresholds": None}),
    ],
)
def test_a_fit_that_changes_over_gives_the_same_tree(
    driver, slow_cpu, frames_only, monkeypatch, estimator, X, parameters
):
    if X is NUMBERS:
        always_rank(monkeypatch)
    found, expected = (
        estimator(backend=name, n_jobs=1, **parameters).fit(X, LABELS[: len(X)])
        for name in ("auto", "cpu")
    )
    assert found.export_text() == expected.export_text()
    assert found.result_.backend == "cuda"
    assert found.result_.kernels.startswith(f"{expected.result_.kernels}, then ")
    assert [gpu.used_bytes for gpu in driver.gpus] == [0, 0]


@pytest.mark.parametrize("fails", [False, True])
def test_a_root_of_depth_5_changes_over_in_the_middle(driver, tiny_batches, monkeypatch, fails):
    for name in ("suits", "searches"):
        monkeypatch.setattr(deep.DeepKernels, name, lambda *_: False)
    monkeypatch.setattr(deep, "_FEW_ERRORS", -1)
    expected = OptimalTreeClassifier(5, backend="cpu").fit(BITS, LABELS)
    on_cpu, sweep, gpu = [], CpuChildren.sweep, driver.gpus[0]

    def slow_down(kernels, job, stop):
        on_cpu.append(job.first)
        if len(on_cpu) == 2:
            monkeypatch.setattr(CpuBackend, "triple_seconds", lambda *_: 1.0)
        return sweep(kernels, job, stop)

    def fail(kernel, grid):
        if kernel == "best_children" and gpu.launches[kernel] == 2:
            gpu.fail_after = 0

    monkeypatch.setattr(CpuChildren, "sweep", slow_down)
    gpu.on_launch = fail if fails else None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = OptimalTreeClassifier(5, n_jobs=1).fit(BITS, LABELS)
    assert (on_cpu, len(caught)) == ([0, 1], fails)
    assert gpu.launches["best_children"] >= 2
    assert (model.export_text(), model.result_.status) == (expected.export_text(), "optimal")


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("busy"), ValueError("odd")])
def test_a_card_that_fails_to_start_costs_one_warning(driver, slow_cpu, error):
    driver.gpus[0].unavailable = error
    with pytest.warns(RuntimeWarning, match="using the CPU.*(memory|busy|odd)") as caught:
        results = [OptimalTreeClassifier(3).fit(BITS, LABELS).result_ for _ in range(2)]
    assert len(caught) == 1
    assert {(each.backend, each.kernels, each.status) for each in results} == {
        ("cpu", CpuBackend.kernels, "optimal")
    }
    driver.gpus[0].unavailable = None
    assert OptimalTreeClassifier(3).fit(BITS, LABELS).result_.backend == "cuda"


def test_a_job_that_the_card_fails_is_done_again_on_the_cpu(driver, slow_cpu):
    backend = warm(auto())
    driver.gpus[0].fail_after = 3
    with pytest.warns(RuntimeWarning, match="using the CPU.*illegal memory access"):
        check_sweep(backend)
    check_sweep(backend)
    assert backend.triple_seconds(9, 9) == 1


def test_a_card_that_is_far_slower_than_its_estimates_is_left(driver, slow_cpu, monkeypatch):
    backend, times = warm(auto()), iter(range(0, 10**12, 10**6))
    monkeypatch.setattr(compiling, "clock", lambda: next(times))
    for _ in range(2):
        backend.sweep(JOB, Stop())
    assert driver.gpus[0].launches["finish"] == 1


def test_the_card_is_the_callers_current_one(driver, slow_cpu):
    driver.select(1)
    backend = auto()
    stranger = threading.Thread(target=warm, args=[backend])
    stranger.start()
    stranger.join()
    check_sweep(warm(backend))
    assert [gpu.launches["finish"] for gpu in driver.gpus] == [0, 1]
    assert not driver.gpus[0].has_context


def test_a_second_back_end_of_a_fit_is_told_in_its_result(driver, slow_cpu):
    first = auto()
    check_sweep(warm(backends.choose_backend("auto", DATA, 1, 4, 1, None, beside=first)))
    assert first.name == "cuda"


@pytest.mark.parametrize("trouble", ["", "no room", "fault"])
def test_histograms_change_over_and_back(driver, frames_only, monkeypatch, trouble):
    monkeypatch.setattr(histograms, "_LEAST_SECONDS", 0)
    monkeypatch.setattr(histograms, "_LEAST_ROWS", 0)
    monkeypatch.setattr(histograms.Estimate, "seconds", 0.0)
    monkeypatch.setattr(CpuHistograms, "rates", lambda *_: Rates(0, 0, 1.0, 0))
    if trouble == "no room":
        monkeypatch.setattr(CudaHistograms, "rates", lambda *_: None)
    gpu = driver.gpus[0]

    def fail(kernel, grid):
        if trouble and kernel.startswith("histogram"):
            gpu.fail_after = 0

    gpu.on_launch = fail
    X, y = RNG.integers(4, size=(200, 3)), LABELS
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found, expected = (
            OptimalTreeClassifier(3, max_thresholds=3, backend=name).fit(X, y)
            for name in ("auto", "cpu")
        )
    assert (found.export_text(), found.result_.status) == (expected.export_text(), "optimal")
    assert len(caught) == (trouble == "fault")
    assert any(kernel.startswith("histogram") for kernel in gpu.launches) == (not trouble)
    assert (found.result_.backend == "cuda") == (not trouble)


@pytest.mark.parametrize("estimator", [OptimalTreeClassifier, OptimalTreeRegressor])
def test_a_long_table_has_its_histogram_kernels_compiled_too(
    driver, slow_cpu, monkeypatch, estimator
):
    monkeypatch.setattr(cuda_backend, "_LONG_ROWS", 0)
    estimator(max_depth=2).fit(BITS, LABELS)
    assert sum(file.startswith("histograms") for file in driver.gpus[0].loaded) == 1
