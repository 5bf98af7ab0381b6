"""The host code, on emulated devices that can be made to run out, fault and miscount."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuodt.backends.cuda import CudaBackend, devices, installed, lane
from gpuodt.backends.cuda.plan import Planner, Tuning
from gpuodt.backends.cuda.seam import Buffer, Card
from gpuodt.backends.numpy import NumpyBackend
from gpuodt.backends.protocol import BackendError, Cancelled, Stop, Sweep
from tests.emulator import emulated
from tests.support.problems import bitsets

RNG = np.random.default_rng(0)
DATA = bitsets(RNG.random((500, 16)) < 0.5, RNG.integers(2, size=500))
ITEMSETS = np.arange(2, 10, dtype=np.int32)[:, None]
JOB = Sweep(
    ITEMSETS,
    np.tile(np.arange(17, dtype=np.int32), (8, 1)),
    np.full(8, 17, np.int32),
    NumpyBackend(DATA, 1).totals(ITEMSETS).sum(axis=1, dtype=np.int32),
    depth=4,
    first=0,
    last=17,
    sized=False,
)
ERRORS = NumpyBackend(DATA, 1).sweep(JOB, Stop()).errors


def check_sweep(backend):
    assert_array_equal(backend.sweep(JOB, Stop()).errors, ERRORS)


@pytest.fixture
def gpu():
    with emulated() as driver:
        yield driver.gpus[0]


def test_importing_leaves_cupy_alone():
    code = "import sys, gpuodt.backends.cuda as c; c.installed(); print('cupy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_missing_cupy_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert not installed()
    with pytest.raises(BackendError, match="pip install cupy-cuda13x"):
        CudaBackend(DATA, 1)


def test_a_broken_driver_is_tried_once(gpu, monkeypatch):
    tries = []

    def load():
        tries.append(1)
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setattr(devices.runtime, "load", load)
    for _ in range(2):
        with pytest.raises(BackendError, match=r"cudaErrorInsufficientDriver.*gpuodt doctor"):
            CudaBackend(DATA, 1)
    assert len(tries) == 1


def test_a_fork_is_named(gpu, monkeypatch):
    backend = CudaBackend(DATA, 1)
    child = os.getpid() + 1
    monkeypatch.setattr(os, "getpid", lambda: child)
    for call in (lambda: CudaBackend(DATA, 1), lambda: backend.totals(ITEMSETS)):
        with pytest.raises(BackendError, match="fork"):
            call()


@pytest.mark.parametrize("numbers", [(), (1,), (0, 0), (-1,)])
def test_bad_device_numbers(gpu, numbers):
    with pytest.raises(BackendError, match="numbered 0 to 0"):
        CudaBackend(DATA, 1, numbers)


@pytest.mark.parametrize(
    ("capability", "asked", "words", "kernel"),
    [
        (75, "", "__popc", "popc"),
        (80, "", "one-bit MMA", "mma"),
        (89, "", "one-bit MMA", "mma"),
        (100, "", "int8 MMA", "int8"),
        (120, "popc", "__popc", "popc"),
        (80, "int8", "int8 MMA", "int8"),
    ],
)
def test_the_card_chooses_the_kernel(capability, asked, words, kernel, monkeypatch):
    monkeypatch.setenv("GPUODT_CUDA_KERNELS", asked)
    with emulated(capability=capability) as driver:
        backend = CudaBackend(DATA, 1)
        check_sweep(backend)
    assert backend.kernels == f"{words} on emulated sm_{capability}"
    assert [name for name in driver.gpus[0].launches if "fused" in name] == [
        f"fused_{kernel}_signed"
    ]


@pytest.mark.parametrize(("capability", "asked"), [(75, "int8"), (120, "one-bit"), (90, "fast")])
def test_kernels_that_a_card_lacks_are_refused(capability, asked, monkeypatch):
    monkeypatch.setenv("GPUODT_CUDA_KERNELS", asked)
    with emulated(capability=capability), pytest.raises(BackendError, match=r"takes only .*popc"):
        CudaBackend(DATA, 1)


@pytest.mark.parametrize(("capability", "words"), [(90, "one-bit MMA"), (120, "int8 MMA")])
def test_a_wrong_mma_falls_back_with_one_warning(capability, words):
    with emulated(capability=capability) as driver:
        driver.gpus[0].faulty_mma = True
        with pytest.warns(RuntimeWarning, match=f"{words} of GPU 0 .* __popc") as caught:
            backends = [CudaBackend(DATA, 1), CudaBackend(DATA, 1)]
        assert len(caught) == 1
        check_sweep(backends[1])


def test_fits_share_the_probe_and_streams_and_free_their_memory(gpu):
    for _ in range(3):
        with closing(CudaBackend(DATA, 1)) as backend:
            check_sweep(backend)
        assert gpu.used_bytes == 0
    assert (gpu.launches["probe"], len(gpu.streams)) == (1, 1)
    with pytest.raises(BackendError, match="closed"):
        backend.totals(ITEMSETS)


def test_two_devices_hold_four_sweeps_while_a_survey_passes():
    with emulated(n_devices=2) as driver, ThreadPoolExecutor(4) as pool:
        backend = CudaBackend(DATA, 1, (0, 1))
        meeting = threading.Barrier(backend.streams + 1, timeout=60)

        def hold(kernel, grid):
            if kernel == "finish":
                meeting.wait()
                meeting.wait()

        for gpu in driver.gpus:
            gpu.on_launch = hold
        sweeps = [pool.submit(check_sweep, backend) for _ in range(4)]
        meeting.wait()
        counts = backend.survey(ITEMSETS).counts
        meeting.wait()
        for sweep in sweeps:
            sweep.result()
    assert_array_equal(counts, NumpyBackend(DATA, 1).survey(ITEMSETS).counts)
    assert [gpu.launches["finish"] for gpu in driver.gpus] == [2, 2]


def test_data_that_does_not_fit_says_how_much_it_needs(gpu):
    CudaBackend(DATA, 1).close()
    gpu.memory_bytes = 2048
    with pytest.raises(BackendError, match=r"needs \d+\.\d KiB on GPU 0, which has 2.0 KiB free"):
        CudaBackend(DATA, 1)


def test_batches_follow_free_memory():
    with emulated(memory_bytes=160_000) as driver:
        check_sweep(CudaBackend(DATA, 1))
    assert driver.gpus[0].launches["finish"] > 1
    assert driver.gpus[0].refusals == 0


def test_out_of_memory_halves_the_batch_until_nothing_fits(gpu):
    backend = CudaBackend(DATA, 1)
    gpu.memory_bytes = gpu.used_bytes + 16_000
    check_sweep(backend)
    assert 0 < gpu.refusals < 8
    gpu.memory_bytes = gpu.used_bytes + 100
    with pytest.raises(BackendError, match=r"smallest batch needs \d+\.\d KiB"):
        backend.sweep(JOB, Stop())


@pytest.mark.parametrize("launches", [0, 4, 8])
def test_a_fault_is_a_backend_error_from_then_on(gpu, launches):
    backend = CudaBackend(DATA, 1)
    gpu.fail_after = launches
    calls = (check_sweep, lambda b: b.survey(ITEMSETS), lambda _: CudaBackend(DATA, 1))
    for call in calls:
        with pytest.raises(BackendError, match="illegal memory access"):
            call(backend)


def test_a_stop_is_seen_between_launches_and_leaves_nothing_queued(gpu):
    backend, stop = CudaBackend(DATA, 1, tuning=Tuning(launch_seconds=1e-12)), Stop()
    resident = gpu.used_bytes
    gpu.on_launch = lambda kernel, grid: "fused" in kernel and stop.set()
    with pytest.raises(Cancelled):
        backend.sweep(JOB, stop)
    assert gpu.launches["fused_mma_signed"] == 1
    assert not any(stream.queue for stream in gpu.streams)
    assert gpu.used_bytes == resident
    check_sweep(backend)


def test_copies_larger_than_the_pinned_buffer(monkeypatch):
    monkeypatch.setattr(lane, "STAGING_BYTES", 600)
    with emulated():
        check_sweep(CudaBackend(DATA, 1))


def test_few_rows_of_a_long_cover_are_split_to_fill_the_card():
    planner = Planner(DATA, 1, Card(0, "", 90, 132, 227 << 10, 80 << 30), "mma", Tuning())
    assert planner.slice_chunks(4000, warps=10) <= 16
    assert planner.slice_chunks(4000, warps=100_000) == 4000


def test_thousands_of_tests_are_tiled_within_the_budget():
    planner = Planner(DATA, 1, Card(0, "", 90, 132, 227 << 10, 80 << 30), "mma", Tuning())
    job = replace(JOB, tests=np.zeros((8, 4097), np.int32), n_tests=np.full(8, 4097), last=4097)
    plan = planner.batch(job, range(8), 2 << 30)
    assert plan.parents == 1
    assert plan.band_rows < plan.pairs
    assert plan.nbytes <= 2 << 30


@pytest.mark.parametrize(
    ("error", "message", "grid", "arguments"),
    [
        (ValueError, "grid", (0, 1, 1), lambda buffer: [buffer]),
        (ValueError, "grid", (1, 65536, 1), lambda buffer: [buffer]),
        (ValueError, "longer", (1, 1, 1), lambda buffer: [buffer, 1]),
        (TypeError, "takes a Buffer", (1, 1, 1), lambda buffer: [buffer.address]),
        (ValueError, "memory of 1", (1, 1, 1), lambda buffer: [Buffer(buffer.address, 1, None)]),
    ],
)
def test_launches_are_checked(gpu, error, message, grid, arguments):
    (device,) = devices.runtime.open(None)
    with pytest.raises(error, match=message):
        device.run(lambda lane: lane.launch("probe", grid, *arguments(lane.zeros(4))))
