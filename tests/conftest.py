import gc
import signal

import pytest
from threadpoolctl import threadpool_limits

from tests.support import optional


def pytest_configure(config):
    optional.register(config)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """Neighbouring tests share kernels and clusters, so each process takes a long run of them."""
    from xdist.scheduler import WorkStealingScheduling

    return WorkStealingScheduling(config, log)


def pytest_collection_finish():
    """Thousands of tests live to the end, and each collection of garbage would walk them all."""
    gc.freeze()
    threadpool_limits(1)  # the threads of BLAS only spin beside a second test process


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c_is_heard():
    """A shell starts a background job with SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=["numpy", "cpu", "cuda"])
def backend(request):
    """The name of each back end. Without a GPU, "cuda" runs its real sources on the emulator."""
    if request.param == "cuda":
        from tests.emulator import cuda_for_tests

        with cuda_for_tests():
            yield request.param
    else:
        yield request.param


@pytest.fixture
def frames_only(monkeypatch):
    """The compiled search and the lattice would solve a small problem before any frame opens."""
    from gpuodt.search.frames.binary.deep import DeepKernels

    for name in ("suits", "searches", "shares_blocks"):
        monkeypatch.setattr(DeepKernels, name, lambda *_: False)


@pytest.fixture
def tiny_batches(monkeypatch):
    shrink_batches(monkeypatch)


def shrink_batches(monkeypatch):
    """Cut even the smallest sweep into parts and threads, as large tables are."""
    from gpuodt.backends.cpu import backend as cpu
    from gpuodt.backends.cuda import CudaBackend
    from gpuodt.backends.numpy import NumpyBackend
    from gpuodt.search.frames.binary import batch, stages

    monkeypatch.setattr(NumpyBackend, "batch_seconds", 1e-9)
    monkeypatch.setattr(CudaBackend, "batch_seconds", 1e-12)
    monkeypatch.setattr(cpu.CpuBackend, "batch_seconds", 1e-9)
    monkeypatch.setattr(cpu, "_SHARE_SECONDS", 1e-9)
    monkeypatch.setattr(batch, "_LONGEST_PART", 0)
    monkeypatch.setattr(stages, "QUICK_SECONDS", 0)
