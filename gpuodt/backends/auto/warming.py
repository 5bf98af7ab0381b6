"""Getting a card ready on another thread, once the CPU's work makes that worthwhile."""

from __future__ import annotations

import math
import os
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from gpuodt.backends import compiling
from gpuodt.backends.protocol import AnyBackend, Cancelled, Stop

if TYPE_CHECKING:
    from gpuodt.backends.cuda.devices import Runtime

Devices = tuple[int, ...] | None

# Starting CUDA takes about so long, and importing CuPy holds up every other thread for part of it.
# So it begins when the CPU has had that much work, or has it ahead.
COLD_SECONDS = 1.0
# A card that this process has opened before needs only the data.
_WARM_SECONDS, _WARM_WAIT_SECONDS = 0.002, 0.05

cpu_time = compiling.Stopwatch()  # that this process has spent on work which a card could do
_warned: set[str] = set()


def warn_once(message: str) -> None:
    if message not in _warned:
        _warned.add(message)
        warnings.warn(message, RuntimeWarning, stacklevel=3)


class WarmUp:
    """It takes two steps, as the caller's current device can be asked only between them."""

    def __init__(
        self, runtime: Runtime, open_card: Callable[[Devices], Any], devices: Devices
    ) -> None:
        self.card: AnyBackend | None = None  # once it is ready, and until it is given up
        self._runtime, self._open_card, self._devices = runtime, open_card, devices
        self._caller, self._lock = threading.get_ident(), threading.Lock()
        self._starting: Future[Any] | None = None
        self._opening: Future[Any] | None = None
        self._stop = Stop()

    def expect(self, next_seconds: float, all_seconds: float) -> None:
        """Hear of the CPU's next job, and of all the work that is known to lie ahead."""
        if self.card or self._stop.flag[0] or not self._lock.acquire(blocking=False):
            return
        try:
            patience = math.inf if next_seconds > 2 * COLD_SECONDS else 0.0
            if self._starting is None:
                if self._runtime.is_warm and all_seconds > _WARM_SECONDS:
                    patience = max(patience, min(all_seconds / 2, _WARM_WAIT_SECONDS))
                elif self._runtime.is_warm or max(all_seconds, cpu_time.seconds()) < COLD_SECONDS:
                    return
                self._starting = compiling.start(self._runtime.driver)
            self._advance(self._starting, patience)
        finally:
            self._lock.release()

    def give_up(self, cause: BaseException | None = None) -> None:
        """For the rest of this fit. A card that is still on its way is closed when it comes."""
        self._stop.set()
        self.card = None
        if cause:
            warn_once(f"gpuodt is using the CPU. {cause}")

    def close(self) -> None:
        step = None if self._stop.flag[0] else self._opening or self._starting
        self.give_up(step.exception() if step and step.done() else None)
        if self._opening:
            self._opening.add_done_callback(lambda done: done.exception() or done.result().close())

    def _advance(self, starting: Future[Any], patience: float) -> None:
        if not self._has_succeeded(starting, patience):
            return
        if self._opening is None:
            try:
                devices = self._devices or self._current_device(starting.result())
            except (RuntimeError, MemoryError) as error:
                return self.give_up(error)
            if devices is None:
                return
            self._opening = compiling.start(partial(self._open, devices))
        if self._has_succeeded(self._opening, patience):
            self.card = self._opening.result()

    def _current_device(self, driver: Any) -> Devices:
        """None if only the thread that began the fit can tell."""
        is_caller = threading.get_ident() == self._caller
        return (driver.current(),) if is_caller or driver.count() == 1 else None

    def _has_succeeded(self, step: Future[Any], patience: float) -> bool:
        if patience:
            compiling.wait_for(step, patience)
        if not step.done():
            return False
        if error := step.exception():
            self.give_up(error)
        return not error

    def _open(self, devices: Devices) -> Any:
        self._stop.check()
        card = self._open_card(devices)
        with suppress(Cancelled):  # `close` has asked for the card to be closed
            card.load(self._stop)
        return card


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=cpu_time.after_fork)
