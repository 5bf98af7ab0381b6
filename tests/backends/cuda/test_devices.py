"""Cards that other programs share: which are opened, and which are tried again."""

import gc
import signal
import sys
import threading
import time
import traceback

import numpy as np
import pytest

from gpuodt import OptimalTreeClassifier, OptimalTreeRegressor
from gpuodt.backends import compiling
from gpuodt.backends.cuda import CudaBackend
from gpuodt.backends.protocol import BackendError, Cancelled, Stop
from tests.backends.cuda.test_host import DATA, JOB, check_sweep
from tests.backends.test_compiling import Compiler
from tests.emulator import EmulatedArray, emulated

X = np.random.default_rng(0).random((80, 3))
Y = X[:, 0] > X[:, 1] * X[:, 2]
BITS = np.column_stack([X > 0.3, X > 0.6])


@pytest.mark.parametrize(
    ("estimator", "cuts", "table"),
    [
        (OptimalTreeClassifier, 3, X),
        (OptimalTreeClassifier, None, X),
        (OptimalTreeRegressor, 3, X),
        (OptimalTreeRegressor, None, X),
        (OptimalTreeClassifier, 3, EmulatedArray(BITS, device=1)),
    ],
)
def test_a_fit_on_card_1_leaves_card_0_and_the_current_device_alone(estimator, cuts, table):
    model = estimator(max_depth=3, max_thresholds=cuts, backend="cuda", devices=(1,))
    with emulated(n_devices=2) as driver:
        objective = model.fit(table, Y * 1).result_.objective
    assert [gpu.has_context for gpu in driver.gpus] == [False, True]
    assert driver.current() == 0
    on_host = table.get() if isinstance(table, EmulatedArray) else table
    model.set_params(backend="numpy", devices=None)
    assert objective == model.fit(on_host, Y * 1).result_.objective


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize(
    ("error", "cause"),
    [(MemoryError(), "no free memory"), (RuntimeError("busy or unavailable"), "busy")],
)
def test_a_card_that_others_held_works_once_they_let_go(number, error, cause):
    with emulated(n_devices=2) as driver:
        driver.gpus[number].unavailable = error
        with pytest.raises(BackendError, match=f"GPU {number} .*{cause}"):
            CudaBackend(DATA, 1, (number,))
        driver.gpus[number].unavailable = None
        check_sweep(CudaBackend(DATA, 1, (number,)))


def test_a_failed_batch_on_another_card_frees_its_memory_without_the_collector():
    with emulated(n_devices=2) as driver:
        backend, gpu = CudaBackend(DATA, 1, (1,)), driver.gpus[1]
        resident = gpu.used_bytes
        gpu.memory_bytes = resident + 16_000
        gc.disable()
        try:
            check_sweep(backend)
            assert gpu.refusals
            assert gpu.used_bytes == resident
        finally:
            gc.enable()


@pytest.mark.parametrize("number", [0, 1])
@pytest.mark.parametrize("ending", [Cancelled, KeyboardInterrupt])
def test_a_sweep_that_waits_for_the_compiler_can_be_ended(number, ending):
    compiler, stop = Compiler(), Stop()

    def slow_compile():
        # A signal that arrives while Python starts a thread leaves that thread unjoined.
        main = threading.main_thread().ident
        while "start" in (
            frame.name for frame in traceback.extract_stack(sys._current_frames()[main])
        ):
            time.sleep(0.001)
        time.sleep(0.05)
        stop.set() if ending is Cancelled else signal.raise_signal(signal.SIGINT)
        compiler()

    with emulated(n_devices=2) as driver:
        backend, gpu = CudaBackend(DATA, 1, (number,)), driver.gpus[number]
        gpu.on_launch = lambda kernel, grid: compiling.run(slow_compile)
        with pytest.raises(ending):
            backend.sweep(JOB, stop)
        compiler.started.wait()
        still_compiling = compiling.in_progress()
        compiler.end()
        assert still_compiling
        assert not any(stream.queue for stream in gpu.streams)
        gpu.on_launch = None
        check_sweep(backend)
