"""The calls into CuPy, against a fake of it that can run the probe and fail as CUDA does."""

import ctypes
import runpy
import sys
import threading
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace as Space

import numpy as np
import pytest

from gpuodt.backends.cuda import devices
from gpuodt.backends.cuda.seam import CompilerError
from gpuodt.backends.protocol import BackendError

OUT_OF_MEMORY, NO_DEVICE = 2, 100


class CudaRuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class CudaDriverError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class CompileException(Exception):
    pass


class Cuda:
    """Two cards without the one-bit MMA. A call named in `failures` raises that error."""

    def __init__(self):
        self.failures, self.contexts, self.compiled_on = {}, set(), []
        self._thread = threading.local()

    def current(self):
        return getattr(self._thread, "device", 0)

    def call(self, name, answer=None):
        if name in self.failures:
            raise self.failures[name]
        return answer

    def _select(self, number):
        self.call("context")
        self._thread.device = number
        self.contexts.add(number)

    def _stream(self, **options):
        stream = nullcontext()
        stream.ptr, stream.synchronize = 1, lambda: None
        return self.call("stream", stream)

    def _malloc(self, nbytes):
        memory = np.empty(nbytes, np.uint8)
        return Space(ptr=memory.ctypes.data, memory=memory)

    def _compile(self, name):
        self.compiled_on.append((threading.current_thread().name, self.current()))
        return self.call("module", self._probe)

    def _probe(self, grid, block, arguments, shared_mem):
        self.call("launch")
        ctypes.c_int32.from_address(arguments[0].view(np.uint64).item()).value += sum(range(32))

    def modules(self):
        card = {
            "name": b"fake",
            "major": 7,
            "minor": 5,
            "multiProcessorCount": 1,
            "totalGlobalMem": 1 << 30,
        }
        runtime = Space(
            CUDARuntimeError=CudaRuntimeError,
            is_hip=False,
            getDeviceCount=partial(self.call, "count", 2),
            getDevice=self.current,
            setDevice=self._select,
            getDeviceProperties=lambda number: card,
            deviceGetAttribute=lambda attribute, number: 64 << 10,
            cudaDevAttrMaxSharedMemoryPerBlockOptin=97,
            memcpyHostToDevice=1,
            memcpyDeviceToHost=2,
            memcpyAsync=lambda target, source, size, *_: ctypes.memmove(target, source, size),
        )
        cuda = Space(
            runtime=runtime,
            driver=Space(CUDADriverError=CudaDriverError),
            compiler=Space(CompileException=CompileException),
            Stream=self._stream,
            alloc_pinned_memory=lambda nbytes: self.call("pinned", bytearray(nbytes)),
        )
        cupy = Space(
            cuda=cuda,
            ndarray=type("ndarray", (), {}),
            get_default_memory_pool=lambda: Space(malloc=self._malloc),
            RawModule=lambda code, options: Space(get_function=self._compile),
        )
        return {"cupy": cupy, "cupy.cuda": cuda}


@pytest.fixture
def cuda(monkeypatch):
    cuda = Cuda()
    with monkeypatch.context() as importing:
        for name, module in cuda.modules().items():
            importing.setitem(sys.modules, name, module)
        names = runpy.run_path(str(Path(devices.__file__).with_name("cupy_driver.py")))
    monkeypatch.setattr(devices, "runtime", devices.Runtime())
    monkeypatch.setattr(devices.runtime, "installed", lambda: True)
    monkeypatch.setattr(devices.runtime, "load", names["CupyDriver"])
    return cuda


def test_card_1_compiles_aside_and_opens_no_context_on_card_0(cuda):
    devices.runtime.open((1,))
    assert (cuda.contexts, cuda.current()) == ({1}, 0)
    assert cuda.compiled_on == [("gpuodt-compiler", 1)]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        ("count", CudaRuntimeError),
        ("context", CudaRuntimeError),
        ("stream", CudaRuntimeError),
        ("module", CudaDriverError),
        ("launch", CudaDriverError),
    ],
)
def test_whichever_call_meets_a_full_card_says_so_and_is_tried_again(cuda, call, error):
    cuda.failures[call] = error(OUT_OF_MEMORY)
    with pytest.raises(BackendError, match=r"memory.*Free some"):
        devices.runtime.open(None)
    cuda.failures.clear()
    assert devices.runtime.open(None)[0].card.name == "fake"


def test_ordinary_memory_serves_where_none_can_be_locked(cuda):
    cuda.failures["pinned"] = CudaRuntimeError(OUT_OF_MEMORY)
    assert devices.runtime.open(None)[0].card.name == "fake"


@pytest.mark.parametrize("error", [CompileException("bad architecture"), OSError("no libnvrtc")])
def test_a_compiler_that_fails_is_told_from_a_card_that_does(cuda, error):
    cuda.failures["module"] = error
    with pytest.raises(BackendError, match=str(error)) as caught:
        devices.runtime.open(None)
    assert isinstance(caught.value.__cause__, CompilerError)


def test_no_device_is_not_a_broken_installation(cuda):
    cuda.failures["count"] = CudaRuntimeError(NO_DEVICE)
    with pytest.raises(devices.NoGpu):
        devices.runtime.open(None)
    assert devices.runtime.failure is None


def test_another_librarys_array_is_found_without_a_context(cuda):
    assert devices.runtime.driver().locate(Space(__dlpack_device__=lambda: (2, 1))) == 1
    assert not cuda.contexts
