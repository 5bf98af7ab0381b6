"""The process's GPUs: probed once, and kept with their streams and kernels from fit to fit."""

from __future__ import annotations

import importlib.util
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial
from typing import TypeVar

from gpuodt.backends import compiling
from gpuodt.backends.cuda import self_check
from gpuodt.backends.cuda.lane import Lane
from gpuodt.backends.cuda.seam import Card, Driver
from gpuodt.backends.protocol import BackendError, Stop

T = TypeVar("T")

# What the extras cuda12 and cuda13 bring, by name, so that it works however gpuodt was installed.
INSTALL_LINE = 'pip install cupy-cuda{0}x "cuda-toolkit[nvrtc,cudart]=={0}.*"'
WAY_OUT = 'Run `gpuodt doctor` to see what is missing, or pass backend="cpu".'
# The ways to count, by the word for each in the kernels' names.
COUNTING = {"mma": "one-bit MMA", "int8": "int8 MMA", None: "__popc"}
_CHOICES = {"one-bit": "mma", "int8": "int8", "popc": None}  # of GPUODT_CUDA_KERNELS
_POLL_SECONDS = 0.02


class NoGpu(BackendError):
    """CuPy and the driver work, but they offer this process no card."""


class Device:
    def __init__(self, driver: Driver, card: Card) -> None:
        self.card = card
        self.mma: str | None = None  # the one of `COUNTING` that is used, having passed its check
        self.suspect = False  # a fault may have ruined the context
        self._leaves_agree: bool | None = None
        self._driver = driver
        self._process = os.getpid()
        self._idle: dict[bool, list[Lane]] = {False: [], True: []}

    def check_leaves(self) -> None:
        """Before the first sums, not at the probe, so that counting errors compiles no more."""
        if self._leaves_agree is None:
            try:
                self._leaves_agree = self.run(self_check.leaves_agree)
            except MemoryError as error:
                raise _no_memory(self.card.number) from error
        if not self._leaves_agree:
            raise BackendError(
                f"GPU {self.card.number} ({self.card.name}) rounds the leaf functions otherwise "
                'than NumPy does, so its proofs would not hold. Pass backend="cpu".'
            )

    def load(self, kernel: str) -> None:
        try:
            self.run(lambda lane: lane.stream.load(kernel))
        except MemoryError as error:
            raise _no_memory(self.card.number) from error

    def run(self, work: Callable[[Lane], T], urgent: bool = False) -> T:
        """Call `work` with a lane of its own. However it ends, nothing is left running there.

        The card starts the blocks of an urgent lane ahead of those that wait in other lanes.
        """
        _refuse_fork(self._process)
        try:
            if self._driver.current() == self.card.number:
                return self._run_here(work, urgent)
            return self._run_on_own_thread(work, urgent)
        except BackendError:
            raise
        except RuntimeError as error:
            self.suspect = True
            raise BackendError(
                f"GPU {self.card.number} ({self.card.name}) failed: {error}. {WAY_OUT}"
            ) from error

    def _run_here(self, work: Callable[[Lane], T], urgent: bool) -> T:
        try:
            lane = self._idle[urgent].pop()
        except IndexError:
            lane = Lane(self._driver.stream(self.card.number, urgent), self.card)
        with ExitStack() as after, lane.stream.activate():
            try:
                return work(lane)
            finally:
                lane.drain()
                after.callback(self._idle[urgent].append, lane)  # once this thread has left it

    def _run_on_own_thread(self, work: Callable[[Lane], T], urgent: bool) -> T:
        """The caller keeps its current device, and to switch back would open a context there."""
        given_up = Stop()
        with ThreadPoolExecutor(1, "gpuodt-gpu") as thread, compiling.heeding(given_up.check):
            try:
                future = thread.submit(copy_context().run, self._run_here, work, urgent)
                while not wait([future], _POLL_SECONDS).done:
                    pass
            finally:
                given_up.set()
        try:
            return future.result()
        finally:
            # A cycle through a MemoryError's traceback would keep the failed batch's memory.
            del future


class Runtime:
    """Opens devices through CuPy.

    A broken installation is tried once. A card is tried at each fit until it works, since other
    programs may have filled it or may hold it.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: int | None = None  # the one that first called the driver
        self._driver: Driver | None = None
        self.failure: str | None = None  # why CuPy cannot run
        self._devices: dict[int, Device] = {}

    def installed(self) -> bool:
        try:
            return importlib.util.find_spec("cupy") is not None
        except ValueError:
            return False

    @property
    def is_warm(self) -> bool:
        """Whether this process has opened a card already."""
        return bool(self._devices)

    def load(self) -> Driver:
        from gpuodt.backends.cuda.cupy_driver import CupyDriver

        return CupyDriver()

    def driver(self) -> Driver:
        if not self.installed():
            raise BackendError(
                f"The cuda back end needs CuPy: {INSTALL_LINE.format(13)}, with 12 for a "
                'driver older than 580. Or pass backend="cpu".'
            )
        if self.failure is None:
            # Ahead of the lock, which a forked child may have inherited in its locked state.
            _refuse_fork(self._process)
            with self._lock:
                if self._driver is None and self.failure is None:
                    self._start()
        if self._driver is None:
            raise BackendError(f"CuPy is installed but cannot run: {self.failure}. {WAY_OUT}")
        return self._driver

    def open(self, numbers: Sequence[int] | None) -> list[Device]:
        """Working devices by number. None is the calling thread's current device."""
        driver = self.driver()
        try:
            count = driver.count()
            numbers = (driver.current(),) if numbers is None else numbers
        except RuntimeError as error:
            raise BackendError(f"The CUDA driver failed: {error}. {WAY_OUT}") from error
        if not numbers or len(set(numbers)) < len(numbers) or set(numbers) - set(range(count)):
            raise BackendError(
                f"devices={tuple(numbers)} must name distinct GPUs, and this process sees those "
                f"numbered 0 to {count - 1}."
            )
        with self._lock:
            return [self._open(driver, int(number)) for number in numbers]

    def _start(self) -> None:
        self._process = os.getpid()
        try:
            driver = self.load()
            count = driver.count()
        except MemoryError as error:
            raise NoGpu(
                f'CUDA has too little memory to start: {error}. Free some, or pass backend="cpu".'
            ) from error
        # A broken installation raises whatever its shared libraries and their loaders like.
        except Exception as error:
            self.failure = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        else:
            if count == 0:
                self._process = None  # nothing has started that a fork could break
                raise NoGpu(f'No GPU is visible{_hidden_by()}. Pass backend="cpu" to do without.')
            self._driver = driver

    def _open(self, driver: Driver, number: int) -> Device:
        device = self._devices.get(number)
        if device is not None and not device.suspect:
            return device
        try:
            device = Device(driver, driver.card(number))
            mma = _choose_mma(device.card)
            device.run(self_check.probe)
            if mma and device.run(partial(self_check.mma_agrees, mma)):
                device.mma = mma
        except MemoryError as error:
            raise _no_memory(number) from error
        except BackendError:
            raise
        except RuntimeError as error:
            raise BackendError(f"GPU {number} cannot run a kernel: {error}. {WAY_OUT}") from error
        self._devices[number] = device
        if device.mma != mma:
            warnings.warn(
                f"The {COUNTING[mma]} of GPU {number} ({device.card.name}) failed its check "
                "against __popc. Counting with __popc instead, which is exact but slower.",
                RuntimeWarning,
                stacklevel=2,
            )
        return device


runtime = Runtime()


def installed() -> bool:
    """Whether CuPy can be found. This does not import it."""
    return runtime.installed()


def _no_memory(number: int) -> BackendError:
    return BackendError(
        f"GPU {number} has no free memory; nvidia-smi shows which programs hold it. Free some, or "
        'pass backend="cpu".'
    )


def _hidden_by() -> str:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return "" if visible is None else f", and CUDA_VISIBLE_DEVICES is {visible!r}"


def mmas_of(card: Card) -> list[str | None]:
    """Those that it has in hardware, the fastest first. None is __popc."""
    spans = {"mma": range(80, 91), "int8": range(80, card.capability + 1)}
    return [*(mma for mma, span in spans.items() if card.capability in span), None]


def _choose_mma(card: Card) -> str | None:
    usable = mmas_of(card)
    if not (asked := os.environ.get("GPUODT_CUDA_KERNELS")):
        return usable[0]
    choices = [name for name, mma in _CHOICES.items() if mma in usable]
    if asked not in choices:
        raise BackendError(
            f"GPUODT_CUDA_KERNELS is {asked!r}, but GPU {card.number} ({card.name}) takes only "
            f"{', '.join(choices)}."
        )
    return _CHOICES[asked]


def _refuse_fork(process: int | None) -> None:
    if process not in (None, os.getpid()):
        raise BackendError(
            "CUDA was started before this process was forked, and does not survive a fork. Start "
            'workers by "spawn" or "forkserver", or pass backend="cpu".'
        )
