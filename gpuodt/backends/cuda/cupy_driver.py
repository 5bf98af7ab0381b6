"""The device seam over CuPy. No other module imports CuPy."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import NDArray

from gpuodt.backends import compiling
from gpuodt.backends.cuda import sources
from gpuodt.backends.cuda.seam import Buffer, Card, CompilerError, Grid
from gpuodt.backends.cuda.signatures import KERNELS

# The runtime and the driver number these errors alike.
_OUT_OF_MEMORY, _NO_DEVICE = 2, 100


def _status(error: Exception) -> int | None:
    from_cuda = isinstance(error, runtime.CUDARuntimeError | cupy.cuda.driver.CUDADriverError)
    return getattr(error, "status", None) if from_cuda else None


@contextmanager
def _memory_errors() -> Iterator[None]:
    """Only CuPy's pool raises MemoryError, but a context, module or launch needs memory too."""
    try:
        yield
    except RuntimeError as error:
        if _status(error) == _OUT_OF_MEMORY:
            raise MemoryError(str(error)) from error
        raise


class CupyDriver:
    def __init__(self) -> None:
        self._kernels: dict[tuple[int, str], Any] = {}
        self._modules: dict[tuple[int, str], Any] = {}
        self._locks: dict[tuple[int, str], threading.Lock] = {}

    def count(self) -> int:
        try:
            with _memory_errors():
                return int(runtime.getDeviceCount())
        except RuntimeError as error:
            if _status(error) == _NO_DEVICE:
                return 0
            raise

    def current(self) -> int:
        return int(runtime.getDevice())

    def card(self, number: int) -> Card:
        if runtime.is_hip:
            raise RuntimeError("this CuPy is built for ROCm, and the kernels need an NVIDIA card")
        properties = runtime.getDeviceProperties(number)
        return Card(
            number,
            properties["name"].decode(),
            10 * properties["major"] + properties["minor"],
            properties["multiProcessorCount"],
            runtime.deviceGetAttribute(runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin, number),
            properties["totalGlobalMem"],
        )

    def stream(self, number: int, urgent: bool) -> CupyStream:
        return CupyStream(self, number, urgent)

    def locate(self, array: Any) -> int:
        if isinstance(array, cupy.ndarray):
            return int(array.device.id)
        if hasattr(array, "__dlpack_device__"):
            return int(array.__dlpack_device__()[1])
        # This comes last because it opens a context on the current device.
        with _memory_errors():
            address, _ = array.__cuda_array_interface__["data"]
            return int(runtime.pointerGetAttributes(address).device)

    def cuda_version(self) -> int:
        return int(runtime.driverGetVersion())

    def versions(self) -> dict[str, str]:
        driver = self.cuda_version()
        try:
            nvrtc = "{}.{}".format(*cupy.cuda.nvrtc.getVersion())
        except (RuntimeError, OSError, ImportError):
            nvrtc = "not found"
        return {
            "CuPy": cupy.__version__,
            "Driver": f"for CUDA {driver // 1000}.{driver % 1000 // 10}" if driver else "not found",
            "NVRTC": nvrtc,
        }

    def kernel(self, number: int, name: str) -> Any:
        """A kernel for device `number`. CuPy keeps the binaries on disk."""
        if (number, name) not in self._kernels:
            self._kernels[number, name] = compiling.run(partial(self._compile, number, name))
        return self._kernels[number, name]

    def _compile(self, number: int, name: str) -> Any:
        runtime.setDevice(number)
        file = KERNELS[name].file
        with self._locks.setdefault((number, file), threading.Lock()):
            try:
                if (number, file) not in self._modules:
                    module = cupy.RawModule(code=sources.read(file), options=sources.OPTIONS)
                    self._modules[number, file] = module
                with _memory_errors():
                    kernel = self._modules[number, file].get_function(name)
            except (
                cupy.cuda.compiler.CompileException,
                RuntimeError,
                OSError,
                ImportError,
            ) as error:
                log = str(error).strip().rstrip(".")
                raise CompilerError(f"{file} could not be compiled and loaded: {log}") from error
        # These may need more than the 48 KiB that a block gets unasked. The allowance is per
        # kernel, not per launch, so it is raised once and in full.
        if file in ("fused.cu", "histograms.cu", "histograms_sums.cu"):
            kernel.max_dynamic_shared_size_bytes = self.card(number).shared_bytes
        return kernel


class CupyStream:
    def __init__(self, driver: CupyDriver, number: int, urgent: bool) -> None:
        self._driver, self._number = driver, number
        self._pool = cupy.get_default_memory_pool()
        with _memory_errors():
            runtime.setDevice(number)
            self._stream = cupy.cuda.Stream(non_blocking=True, priority=-1 if urgent else 0)

    @contextmanager
    def activate(self) -> Iterator[None]:
        with _memory_errors():
            # `with Device(n)` would end by selecting the earlier device, and open a context there.
            runtime.setDevice(self._number)
            # Launches go to the current stream, and the pool keeps its free blocks by stream.
            with self._stream:
                yield

    def free_bytes(self) -> int:
        free = runtime.memGetInfo()[0] + self._pool.free_bytes()
        limit = self._pool.get_limit()
        return int(min(free, limit - self._pool.used_bytes()) if limit else free)

    def allocate(self, nbytes: int) -> Buffer:
        memory = self._pool.malloc(nbytes)
        return Buffer(memory.ptr, self._number, memory)

    def pinned(self, nbytes: int) -> NDArray[np.uint8]:
        try:
            with _memory_errors():
                return np.frombuffer(cupy.cuda.alloc_pinned_memory(nbytes), np.uint8, nbytes)
        except MemoryError:
            # CUDA copies from ordinary memory too, in the same order but more slowly.
            return np.empty(nbytes, np.uint8)

    def copy_in(self, address: int, source: NDArray[np.uint8]) -> None:
        kind = runtime.memcpyHostToDevice
        runtime.memcpyAsync(address, source.ctypes.data, source.nbytes, kind, self._stream.ptr)

    def copy_out(self, target: NDArray[np.uint8], address: int) -> None:
        kind = runtime.memcpyDeviceToHost
        runtime.memcpyAsync(target.ctypes.data, address, target.nbytes, kind, self._stream.ptr)

    def clear(self, address: int, nbytes: int) -> None:
        runtime.memsetAsync(address, 0, nbytes, self._stream.ptr)

    def load(self, kernel: str) -> None:
        self._driver.kernel(self._number, kernel)

    def launch(
        self, kernel: str, grid: Grid, threads: int, shared: int, arguments: tuple[Any, ...]
    ) -> None:
        self._driver.kernel(self._number, kernel)(grid, (threads,), arguments, shared_mem=shared)

    def synchronize(self) -> None:
        self._stream.synchronize()

    def synchronize_device(self) -> None:
        runtime.deviceSynchronize()
