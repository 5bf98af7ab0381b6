"""Waiting for a compiler: time limits leave the wait out, and Ctrl-C ends it."""

from __future__ import annotations

import atexit
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

_POLL_SECONDS = 0.02


class Stopwatch:
    """Runs while any thread has entered it, so spans that overlap are timed once."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._waiters: set[object] = set()
        self._since = self._seconds = 0.0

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

    @contextmanager
    def running(self) -> Iterator[None]:
        waiter = object()
        try:
            self.enter(waiter)
            yield
        finally:
            self.leave(waiter)

    def after_fork(self) -> None:
        """A child has none of the threads that waited or held the lock."""
        self._lock = threading.RLock()
        self.seconds()
        self._waiters.clear()


_stopwatch = Stopwatch()
_compilers: set[threading.Thread] = set()
_is_compiler = ContextVar("is_compiler", default=False)
_checks: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("checks", default=())


def compile_seconds() -> float:
    """The wall seconds that this process has waited for compilers, a wait in progress included."""
    return _stopwatch.seconds()


def clock() -> float:
    """The clock of every time limit. It stands still while this process waits for a compiler."""
    return time.perf_counter() - compile_seconds()


def in_progress() -> bool:
    """Whether a compile is running, even one that nobody waits for any more."""
    return bool(_compilers)


@contextmanager
def heeding(check: Callable[[], None]) -> Iterator[None]:
    """Within this block, waits call `check` often, and it ends them by raising.

    Ctrl-C reaches the main thread alone, so a worker thread needs this to follow it.
    """
    token = _checks.set((*_checks.get(), check))
    try:
        yield
    finally:
        _checks.reset(token)


def run(compiler: Callable[[], T]) -> T:
    """Call `compiler` on another thread, since Python handles no signal inside a native call.

    A compiler cannot be stopped. When the wait is given up it runs on, and fills its cache.
    """
    if _is_compiler.get():
        return compiler()  # this thread may hold the compiler's own lock
    with _stopwatch.running():
        thread, future = _start(compiler)
        wait_for(future)
    thread.join()
    return future.result()


def start(compiler: Callable[[], T]) -> Future[T]:
    """As `run`, without the wait. Its compiles stop no clock, unless somebody waits for them."""
    return _start(compiler)[1]


def wait_for(future: Future[Any], seconds: float = math.inf) -> None:
    ends = time.perf_counter() + seconds
    with _stopwatch.running():
        while (left := ends - time.perf_counter()) > 0:
            if wait([future], min(left, _POLL_SECONDS)).done:
                return
            for check in _checks.get():
                check()


def _start(compiler: Callable[[], T]) -> tuple[threading.Thread, Future[T]]:
    future: Future[T] = Future()

    def work() -> None:
        _compilers.add(thread)
        _is_compiler.set(True)
        try:
            try:
                outcome = compiler()
            finally:
                _compilers.discard(thread)
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(outcome)

    thread = threading.Thread(target=work, name="gpuodt-compiler", daemon=True)
    thread.start()
    return thread, future


def supervise(kernel: Any) -> Any:
    """Make a Numba function compile through `run`. Calls of compiled code cost no more for it."""
    compile_signature = kernel.compile
    kernel.compile = lambda signature: run(partial(compile_signature, signature))
    return kernel


def _finish_compiles() -> None:
    for thread in _compilers.copy() - {threading.current_thread()}:
        thread.join()


def _after_fork() -> None:
    _stopwatch.after_fork()
    _compilers.clear()


@atexit.register
def _at_exit() -> None:
    """A normal exit unloads the compiler's libraries, which would crash a compile in progress.

    A script that dies of Ctrl-C ends by the signal and unloads nothing, so it need not wait.
    """
    interactive = hasattr(sys, "ps1")
    if interactive or getattr(sys, "last_type", None) is not KeyboardInterrupt:
        _finish_compiles()


if hasattr(os, "register_at_fork"):
    # A child would inherit the compiler's lock with no thread to release it.
    os.register_at_fork(before=_finish_compiles, after_in_child=_after_fork)
