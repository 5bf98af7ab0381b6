"""Waiting for a compiler: time limits leave the wait out, and Ctrl-C ends it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.02


class Abandoned(Exception):
    """The work that needed a compile was stopped while it waited."""


class _Ledger:
    """Who waits and what runs in this process. Waits that overlap are timed once."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.RLock()
        self._waiters: set[object] = set()
        self._since = self._seconds = 0.0
        self.running: set[object] = set()

    def after_fork(self) -> None:
        """A child has none of the threads that waited, and its time must not run backwards."""
        self._lock = threading.RLock()
        seconds = self.seconds()
        self.reset()
        self._seconds = seconds

    def seconds(self) -> float:
        with self._lock:
            if self._waiters:
                now = time.perf_counter()
                self._seconds, self._since = self._seconds + (now - self._since), now
            return self._seconds

    def enter(self, waiter: object) -> None:
        with self._lock:
            if not self._waiters:
                self._since = time.perf_counter()
            self._waiters.add(waiter)

    def leave(self, waiter: object) -> None:
        with self._lock:
            self.seconds()
            self._waiters.discard(waiter)


_ledger = _Ledger()
_stopped: ContextVar[Callable[[], bool]] = ContextVar("stopped", default=lambda: False)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ledger.after_fork)


def compile_seconds() -> float:
    """The wall seconds that this process has waited for compilers, a wait in progress included."""
    return _ledger.seconds()


def in_progress() -> bool:
    """Whether a compile is running, even one that nobody waits for any more."""
    return bool(_ledger.running)


@contextmanager
def abandon_when(stopped: Callable[[], bool]) -> Iterator[None]:
    """Within this block, the calling thread's waits raise `Abandoned` once `stopped()` is true.

    Ctrl-C reaches the main thread alone, so a worker thread needs this to follow it.
    """
    token = _stopped.set(stopped)
    try:
        yield
    finally:
        _stopped.reset(token)


def run(compiler: Callable[[], T]) -> T:
    """Call `compiler` on another thread, since Python handles no signal inside a native call.

    A compiler cannot be stopped. When the wait is given up it runs on, and fills its cache.
    """
    future: Future[T] = Future()

    def work() -> None:
        _ledger.running.add(future)
        try:
            try:
                outcome = compiler()
            finally:
                _ledger.running.discard(future)
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(outcome)

    try:
        _ledger.enter(future)
        # A daemon would still be inside the compiler while the exiting process unloads it.
        threading.Thread(target=work, name="gpuodt-compiler", daemon=False).start()
        while not wait([future], _POLL_SECONDS).done:
            if _stopped.get()():
                raise Abandoned
    finally:
        _ledger.leave(future)
    return future.result()
