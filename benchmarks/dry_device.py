"""An H100 whose kernels take no time, under the real host code of the `cuda` back end.

The CPU works out the true answers, off the clock. Over bitsets no answer steers the back end
itself, so its methods run on zeros and are then overruled. Over every threshold each round depends
on the last, so those kernels have quick twins in `dry_cuts.cpp`. A sweep that comes again is
played back, so that the twins do not empty the host's caches.
"""

import ctypes
import pickle
import subprocess
import tempfile
import threading
import time
import zlib
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np

from gpuodt.backends.cpu import CpuBackend
from gpuodt.backends.cuda import CudaBackend, devices
from gpuodt.backends.cuda.cuts import CudaCuts
from gpuodt.backends.cuda.seam import Buffer, Card
from gpuodt.backends.cuda.signatures import layout
from gpuodt.backends.protocol import ChildSweep
from tests.emulator import build
from tests.emulator.driver import EmulatedDriver, EmulatedStream

H100 = Card(0, "H100", 90, 132, 227 << 10, 80 << 30)
SCORE_BIAS = 1 << 54
OVERRULED = {"__init__", "_survey", "sweep", "solve", "children"}


def nothing(*_):
    pass


class Idle:
    """A driver and its stream, which only hand out memory."""

    activate = nullcontext
    copy_in = copy_out = clear = load = launch = synchronize = nothing

    def count(self):
        return 1

    def current(self):
        return 0

    def card(self, number):
        return H100

    def stream(self, number, urgent):
        return self

    def free_bytes(self):
        return H100.memory_bytes

    def allocate(self, nbytes):
        memory = np.empty(nbytes, np.uint8)
        return Buffer(memory.ctypes.data, 0, memory)

    def pinned(self, nbytes):
        return np.empty(nbytes, np.uint8)


class Playback(threading.local):
    recording = None  # a list, while the twins run
    playing = None  # an iterator over what the copies brought back before


class DryDevice:
    """Wraps a driver that runs and copies nothing, and whose addresses are the host's."""

    def __init__(self, driver):
        self.driver, self.calls = driver, Counter()
        self.count, self.current, self.card = driver.count, driver.current, driver.card
        self.thread = Playback()
        self._off_clock, self._answers = [], {}

    def stream(self, number, urgent):
        return DryStream(self, self.driver.stream(number, urgent))

    def seconds(self):
        """The CPU time of all threads, less what stood in for the device."""
        return time.process_time() - sum(self._off_clock)

    def off_clock(self, work, *arguments):
        began = time.thread_time()
        outcome = work(*arguments)
        self._off_clock.append(time.thread_time() - began)
        return outcome

    @contextmanager
    def installed(self):
        runtime = devices.Runtime()
        runtime.installed, runtime.load = lambda: True, lambda: self
        with ExitStack() as stack:
            stack.enter_context(mock.patch.object(devices, "runtime", runtime))
            checks = dict.fromkeys(("probe", "mma_agrees"), lambda *_: True)
            stack.enter_context(mock.patch.multiple(devices.self_check, **checks))
            for name in OVERRULED & vars(CudaBackend).keys():
                stack.enter_context(mock.patch.object(CudaBackend, name, self._overruled(name)))
            stack.enter_context(mock.patch.object(CudaCuts, "sweep", self._played_back()))
            yield

    def _played_back(self):
        real = CudaCuts.sweep

        def sweep(backend, job, stop):
            question, thread = self.off_clock(pickle.dumps, (backend._n_rows, job)), self.thread
            if question in self._answers:
                thread.playing = iter(self._answers[question])
            else:
                thread.recording = []
            try:
                roots = real(backend, job, stop)
                self._answers.setdefault(question, thread.recording)
                return roots
            finally:
                thread.recording = thread.playing = None

        return sweep

    def _overruled(self, name):
        real = getattr(CudaBackend, name)

        def method(backend, *arguments):
            found = real(backend, *arguments)
            return self.off_clock(
                getattr(self, f"_true_{name.strip('_')}"), backend, found, *arguments
            )

        return method

    def _recall(self, backend, question, ask):
        if (key := (backend.table, *question)) not in self._answers:
            self._answers[key] = ask()
        return self._answers[key]

    def _true_init(self, backend, _, data, min_leaf, *__):
        backend.twin, backend.table = CpuBackend(data, min_leaf, 1), zlib.crc32(data.columns)

    def _true_survey(self, backend, _, itemsets, columns):
        counts, distinct = backend.twin.survey(itemsets)
        return type(_)(counts[:, :columns], distinct)

    def _true_sweep(self, backend, _, job, stop, name="sweep"):
        question = name, repr((job.itemsets.tolist(), job.shape, job.depth, job.first, job.last))
        return self._recall(backend, question, lambda: getattr(backend.twin, name)(job, stop))

    def _true_solve(self, backend, _, job, stop):
        return self._true_sweep(backend, _, job, stop, "solve")

    def _true_children(self, backend, kernels, tests, rows):
        from gpuodt.backends.cpu.children import CpuChildren

        def every_child(stop):
            twin, ranks = CpuChildren(backend.twin, tests, rows), range(len(tests))
            return [twin.settle(at, *twin.sweep(ChildSweep(at, at + 1), stop)) for at in ranks]

        def sweep(job, stop, real=kernels and kernels.sweep):
            real(job, stop)
            found = self.off_clock(self._recall, backend, ["children"], lambda: every_child(stop))
            return found[job.first : job.last]

        if kernels:
            kernels.sweep = sweep
        return kernels

    def run_twin(self, kernel, grid, threads, shared, arguments):
        if kernel == "cut_refine":
            emulator()._run(kernel, grid, threads, shared, arguments)
        elif kernel == "cut_gather":
            data, literals, length, within = arguments
            twins().gather(data.ctypes, ctypes.c_void_p(int(literals)), int(length), within.ctypes)
        elif kernel == "cut_stumps_least":
            *structs, _, address = arguments
            sides = np.empty((structs[2].view(layout("Groups"))["size"][0], 5, 32), np.int16)
            twins().stumps(*(each.ctypes for each in structs), sides.ctypes)
            sides = self.kept_fields(sides + np.array([0, 0, 1, 1, 1])[:, None] * SCORE_BIAS)
            ctypes.memmove(int(address), sides.ctypes, sides.nbytes)

    def kept_fields(self, sides):
        return sides[:, 1:].copy()


class DryStream:
    def __init__(self, device, stream):
        self._device, self._stream = device, stream
        for name in ("activate", "free_bytes", "allocate", "pinned"):
            setattr(self, name, getattr(stream, name))

    def copy_in(self, address, source):
        self._stream.copy_in(address, source)
        self._device.calls["copies"] += 1
        if not self._device.thread.playing:
            self._device.off_clock(upload, address, source)

    def copy_out(self, target, address):
        self._stream.copy_out(target, address)
        self._device.calls["copies"] += 1
        self._device.off_clock(self._fetch, target, address)

    def clear(self, address, nbytes):
        self._stream.clear(address, nbytes)
        self._note("copies", ctypes.memset, address, 0, nbytes)

    def launch(self, *arguments):
        self._stream.launch(*arguments)
        self._note("launches", self._device.run_twin, *arguments)

    def synchronize(self):
        self._stream.synchronize()
        self._device.calls["waits"] += 1

    def _note(self, call, effect, *arguments):
        self._device.calls[call] += 1
        if self._device.thread.recording is not None:
            self._device.off_clock(effect, *arguments)

    def _fetch(self, target, address):
        thread = self._device.thread
        if thread.playing:
            target[:] = np.frombuffer(zlib.decompress(next(thread.playing)), np.uint8)
        elif thread.recording is None:
            target.fill(0)
        else:
            ctypes.memmove(target.ctypes, address, target.nbytes)
            thread.recording.append(zlib.compress(target, 1))


def upload(address, source):
    ctypes.memmove(address, source.ctypes, source.nbytes)


@cache
def emulator():
    driver = EmulatedDriver(build.load(), 1, H100.capability, 0, 1, 0)
    return EmulatedStream(driver, driver.gpus[0], False)


@cache
def twins():
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "twins.so"), Path(__file__).with_name("dry_cuts.cpp")
        flags = ["-std=c++17", "-O3", "-march=native", "-shared", "-fPIC"]
        subprocess.run([build.compiler(), *flags, source, "-o", library], check=True)
        return ctypes.CDLL(str(library))
