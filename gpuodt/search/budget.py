"""What one fit may spend, whatever its method: the clock, the stop flag and the memory."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any, TypeVar

from gpuodt.backends import compiling
from gpuodt.backends.protocol import Stop
from gpuodt.search.options import SearchOptions
from gpuodt.search.progress import Progress, Standing
from gpuodt.search.result import Step

T = TypeVar("T")

_POLL_SECONDS = 0.02


class OutOfTime(Exception):
    pass


class Memory:
    """Bytes under one limit. Caches give way to the frontier, which cannot be dropped."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.frontier = self.cached = self.peak = 0
        self.evictors: list[Callable[[], None]] = []  # each drops entries while `is_over`

    @property
    def is_over(self) -> bool:
        return self.frontier + self.cached > self.limit

    @property
    def is_crowded(self) -> bool:
        """Whether the frontier should stop growing."""
        return 2 * self.frontier > self.limit

    def hold(self, frontier: int, cached: int = 0) -> None:
        """Account for more bytes, or for fewer if the numbers are negative."""
        self.frontier += frontier
        self.cached += cached
        if self.frontier + self.cached > self.limit:
            for evict in self.evictors:
                evict()
        self.peak = max(self.peak, self.frontier + self.cached)


class Budget:
    """Work calls `poll` between its steps, which raises when the work has to end."""

    def __init__(self, options: SearchOptions, stop: Stop | None = None) -> None:
        self._options, self._progress = options, Progress(options.verbose)
        self.time_limit = math.inf if options.time_limit is None else options.time_limit
        self.stop = stop or Stop()  # for another thread to set
        self.memory = Memory(options.memory_limit or 0)
        self.history: list[Step] = []
        self.work = 0  # what the progress line counts: subtrees, paths or splits
        self.standing: Callable[[], Standing | None] | None = None  # by default, from `history`
        self.chore: Callable[[float], None] | None = None  # done at each poll, given the seconds
        self.is_torn = False  # the work was stopped in the middle of a step
        self._deferred: Callable[[], object] | None = None

    def seconds(self) -> float:
        return self._options.clock() - self._options.started

    def left(self) -> float:
        return self.time_limit - self.seconds()

    def after(self, share: float) -> float:
        """The time limit for work that may take this share of the time that is left."""
        if self.time_limit == math.inf:
            return math.inf
        return self.time_limit - (1 - share) * max(self.left(), 0)

    @contextmanager
    def until(self, seconds: float) -> Iterator[None]:
        """Put another time limit on a part of the work."""
        before, self.time_limit = self.time_limit, seconds
        try:
            yield
        finally:
            self.time_limit = before

    @contextmanager
    def deferring_ctrl_c(self) -> Iterator[None]:
        """Have Ctrl-C wait for the next `poll`, since only there is a search whole enough to save.

        A second one acts at once, and sets `is_torn`.
        """
        act = signal.getsignal(signal.SIGINT)
        if not callable(act) or threading.current_thread() is not threading.main_thread():
            yield
            return

        def defer(number: int, frame: FrameType | None) -> None:
            if self._deferred:
                self._deferred, self.is_torn = None, True
                act(number, frame)
            self._deferred = partial(act, number, None)

        signal.signal(signal.SIGINT, defer)
        try:
            with compiling.heeding(self.heed_ctrl_c):
                yield
        finally:
            signal.signal(signal.SIGINT, act)
            self.heed_ctrl_c()

    def heed_ctrl_c(self) -> None:
        if act := self._deferred:
            self._deferred = None
            act()

    def record(self, objective: float, bound: float) -> None:
        if not self.history or self.history[-1][1:] != (objective, bound):
            self.history.append(Step(self.seconds(), float(objective), float(bound)))

    def poll(self) -> None:
        self.stop.check()
        self.heed_ctrl_c()
        if (seconds := self.seconds()) >= self.time_limit:
            raise OutOfTime
        if self.chore:
            self.chore(seconds)
        if self._progress.due(seconds) and (standing := (self.standing or self._last_step)()):
            self._progress.show(seconds, standing)

    def wait_for(self, future: Future[Any]) -> None:
        while not wait([future], _POLL_SECONDS).done:
            self.poll()

    def call(self, solve: Callable[[], T], stop: Callable[[], object]) -> T:
        """Call a solver on another thread, since Python handles no signal inside a native call."""
        self.poll()
        with ThreadPoolExecutor(1, "gpuodt-solver") as thread:
            future = thread.submit(solve)
            try:
                self.wait_for(future)
            finally:
                # A request that comes before the solver has started is lost, so it is repeated.
                while not future.done():
                    stop()
                    wait([future], _POLL_SECONDS)
        return future.result()

    def close(self) -> None:
        """Take the progress line away."""
        self._progress.close()
        self.standing = None  # a cycle through it would keep the search's data until a collection

    def _last_step(self) -> Standing | None:
        return Standing(*self.history[-1][1:], None, self.work) if self.history else None
