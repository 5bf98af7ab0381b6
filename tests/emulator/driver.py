"""The device seam on the CPU, as unforgiving as a GPU.

Work is queued and runs only at `synchronize`, fresh memory holds rubbish, and a kernel fault ruins
its device for good. As in CUDA 12, selecting a device opens a context on it.
"""

import ctypes
import threading
import weakref
from collections import Counter
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import numpy as np

from gpuodt.backends.cuda.seam import Buffer, Card
from gpuodt.backends.cuda.signatures import KERNELS

SHARED_BYTES = {75: 64 << 10, 80: 163 << 10, 90: 227 << 10}
_OUTCOMES = {1: "the lanes of a warp diverged", 2: "its parameters differ from signatures.py"}
_RUNNING = threading.Lock()  # the fibers are global to a library


class EmulatedArray:
    """Stands in for a CuPy array."""

    def __init__(self, values, device=0):
        self.values = values
        self.shape, self.ndim, self.dtype = values.shape, values.ndim, values.dtype
        self.__cuda_array_interface__ = values.__array_interface__
        self.device = SimpleNamespace(id=device, use=lambda: None, synchronize=lambda: None)

    def get(self):
        return self.values.copy()


class EmulatedGpu:
    def __init__(self, card):
        self.card = card
        self.memory_bytes = card.memory_bytes  # lower it to stand for another program's memory
        self.allocations = {}  # address: bytes
        self.has_context = False
        self.unavailable = None  # the error that opening a context raises
        self.refusals = 0
        self.launches = Counter()
        self.calls = Counter()  # copies and clears, waits, and the bytes that came back
        self.loaded = set()  # the files that were compiled ahead of a launch
        self.streams = []
        self.fail_after = None  # launches from now until a kernel faults
        self.faulty_mma = False
        self.fault = None
        self.on_launch = None  # called with the kernel's name and grid as it is queued

    @property
    def used_bytes(self):
        return sum(self.allocations.copy().values())


class EmulatedDriver:
    def __init__(self, library, n_devices, capability, memory_bytes, multiprocessors, seed):
        self.library, self.seed = library, seed
        self._threads = threading.local()
        shared = SHARED_BYTES.get(capability, 99 << 10)
        name = f"emulated sm_{capability}"
        self.gpus = [
            EmulatedGpu(Card(number, name, capability, multiprocessors, shared, memory_bytes))
            for number in range(n_devices)
        ]

    def count(self):
        return len(self.gpus)

    def current(self):
        return getattr(self._threads, "device", 0)

    def select(self, number):
        gpu = self.gpus[number]
        if not gpu.has_context and gpu.unavailable:
            raise gpu.unavailable
        gpu.has_context, self._threads.device = True, number

    def card(self, number):
        return self.gpus[number].card

    def stream(self, number, urgent):
        self.select(number)
        stream = EmulatedStream(self, self.gpus[number], urgent)
        self.gpus[number].streams.append(stream)
        return stream

    def locate(self, array):
        return array.device.id

    def cuda_version(self):
        return 13000

    def versions(self):
        return {"CuPy": "emulated", "Driver": "emulated", "NVRTC": "emulated"}


class EmulatedStream:
    def __init__(self, driver, gpu, urgent):
        self.driver, self.gpu, self.urgent = driver, gpu, urgent
        self.queue = []
        self._thread = None

    @contextmanager
    def activate(self):
        assert self._thread is None, "two threads share a stream"
        self.driver.select(self.gpu.card.number)
        self._thread = threading.get_ident()
        try:
            yield
        finally:
            self._thread = None

    def free_bytes(self):
        self._check()
        return self.gpu.memory_bytes - self.gpu.used_bytes

    def allocate(self, nbytes):
        if nbytes > self.free_bytes():
            self.gpu.refusals += 1
            raise MemoryError(f"Out of memory allocating {nbytes} bytes")
        memory = np.full(nbytes, 0x5B, np.uint8)
        address = memory.ctypes.data
        self.gpu.allocations[address] = nbytes
        weakref.finalize(memory, self.gpu.allocations.pop, address)
        return Buffer(address, self.gpu.card.number, memory)

    def pinned(self, nbytes):
        self._check()
        self._pinned = np.empty(nbytes, np.uint8)
        return self._pinned

    def copy_in(self, address, source):
        assert source.base is self._pinned
        self.gpu.calls["copies"] += 1
        self._enqueue(ctypes.memmove, address, source.ctypes.data, source.nbytes)
        self._check_span(address, source.nbytes)

    def copy_out(self, target, address):
        assert target.base is self._pinned
        self.gpu.calls.update(copies=1, fetched=target.nbytes)
        self._enqueue(ctypes.memmove, target.ctypes.data, address, target.nbytes)
        self._check_span(address, target.nbytes)

    def clear(self, address, nbytes):
        self.gpu.calls["copies"] += 1
        self._enqueue(ctypes.memset, address, 0, nbytes)
        self._check_span(address, nbytes)

    def load(self, kernel):
        self._check()
        self.gpu.loaded.add(KERNELS[kernel].file)

    def launch(self, kernel, grid, threads, shared, arguments):
        assert "mma" not in kernel or 80 <= self.gpu.card.capability <= 90
        assert "int8" not in kernel or self.gpu.card.capability >= 80
        self._enqueue(self._run, kernel, grid, threads, shared, arguments)
        if self.gpu.on_launch:
            self.gpu.on_launch(kernel, grid)

    def synchronize(self):
        self.gpu.calls["waits"] += 1
        queue, self.queue = self.queue, []
        for step in queue:
            self._check()
            step()
        self._check()

    def synchronize_device(self):
        self.synchronize()

    def _check(self):
        assert self._thread == threading.get_ident(), "the stream is not active in this thread"
        if self.gpu.fault:
            raise RuntimeError(self.gpu.fault)

    def _check_span(self, address, nbytes):
        spans = self.gpu.allocations.copy().items()
        if not any(start <= address and address + nbytes <= start + size for start, size in spans):
            self.queue.pop()
            raise AssertionError("a copy or clear leaves its buffer")

    def _enqueue(self, function, *arguments):
        self._check()
        self.queue.append(partial(function, *arguments))

    def _run(self, kernel, grid, threads, shared, arguments):
        gpu = self.gpu
        values = [np.asarray(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(values))(*[value.ctypes.data for value in values])
        sizes = (ctypes.c_uint * len(values))(*[value.nbytes for value in values])
        memory = np.empty(max(shared, 1), np.uint8)
        with _RUNNING:
            if gpu.fail_after is not None:
                gpu.fail_after -= 1
                if gpu.fail_after < 0:
                    gpu.fault = "cudaErrorIllegalAddress: an illegal memory access was encountered"
                    return
            gpu.launches[kernel] += 1
            self.driver.seed += 1
            settings = *grid, threads, shared, len(values), gpu.faulty_mma, self.driver.seed
            launch = (ctypes.c_uint * len(settings))(*settings)
            run = self.driver.library[f"run_{kernel}"]
            outcome = run(launch, pointers, sizes, ctypes.c_void_p(memory.ctypes.data))
        assert outcome == 0, f"{kernel}: {_OUTCOMES[outcome]}"
