"""A worker's side of a fit: the ordinary driver, on one task at a time for each thread."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from typing import Any

from gpuodt.backends.protocol import Stop
from gpuodt.objectives.own_losses import OwnObjective, TicksTooFine
from gpuodt.search.batch import Answer
from gpuodt.search.budget import Budget, Memory
from gpuodt.search.cache import Cache, Entries, Entry
from gpuodt.search.driver import Driver
from gpuodt.search.executors.dask.ledger import MOST_SENT
from gpuodt.search.executors.dask.tasks import (
    Blocks,
    Failure,
    Notice,
    Part,
    Report,
    Subtree,
    Task,
    Work,
)
from gpuodt.search.executors.local import LocalExecutor, sweep
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import INFINITE
from gpuodt.search.opening import open_space
from gpuodt.search.snapshot import Snapshot

_WORTH_SHARING_SECONDS = 0.25  # a younger frame is not recalled


class _WorkerCache(Cache):
    """Notes which entries a task wrote."""

    def __init__(self, memory: Memory, max_entries: int | None) -> None:
        super().__init__(memory, max_entries)
        self._written: dict[bytes, None] = {}

    def put(self, key: bytes, entry: Entry) -> None:
        super().put(key, entry)
        self._written[key] = None

    def news(self) -> Entries:
        """The newest entries since the last call."""
        written, self._written = self._written, {}
        kept = (key for key in reversed(written) if key in self.entries)
        return [(key, self.entries[key]) for key in islice(kept, MOST_SENT)][::-1]


class Searcher:
    """Its threads share a back end, and each has a driver. `on_notice` and `close` never block."""

    def __init__(self, load: Callable[[], Work], threads: int, memory: int | None) -> None:
        self._load, self._threads, self._memory = load, threads, memory
        self._work: Work | None = None
        self._space: Space | None = None
        self._idle: list[Driver] = []
        self._running: list[tuple[int, Stop]] = []
        self._notice = Notice()
        self._closed, self._scale = False, 0.0
        self._stack = ExitStack()
        self._lock, self._opening = threading.Lock(), threading.Lock()

    def perform(self, number: int, task: Task) -> Report | Failure:
        running = number, Stop()
        with self._lock:
            self._running.append(running)
            self._stop_unwanted()
        outcome: Report | Failure
        try:
            outcome = self._perform(*running, task)
        except Exception as error:
            outcome = Failure(error)
        # Once one task has changed the ticks, no answer from here is in the coordinator's units.
        # Every task says so, since that one may have been cancelled.
        scale = _scale(self._work)
        with self._lock:
            self._running.remove(running)
            self._release()
        return outcome if scale in (0, self._scale) else Failure(TicksTooFine(), scale)

    def on_notice(self, notice: Notice) -> None:
        with self._lock:
            if notice.serial > self._notice.serial:
                self._notice = notice
                self._stop_unwanted()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop_unwanted()
            self._release()

    def _stop_unwanted(self) -> None:
        notice = self._notice
        for number, stop in self._running:
            if self._closed or (number < notice.issued and number not in (notice.bounds or ())):
                stop.set()

    def _release(self) -> None:
        if self._closed and not self._running:
            self._stack.close()
            self._idle, self._space, self._work = [], None, None

    def _take_driver(self) -> Driver:
        with self._opening:
            if self._idle:
                return self._idle.pop()
            if self._work is None:
                self._work = self._load()
                self._scale = _scale(self._work)
            data, problem, options = self._work.data, self._work.problem, self._work.options
            space = self._space = self._space or open_space(data, problem, options, self._stack)
            budget, limit = Budget(options), space.memory_limit(space.root(), options.memory_limit)
            budget.memory.limit = min(limit, self._memory or INFINITE) // self._threads
            return Driver(
                space, _WorkerCache(budget.memory, options.cache_entries), budget, LocalExecutor
            )

    def _perform(self, number: int, stop: Stop, task: Task) -> Report:
        stop.check()
        driver = self._take_driver()
        space, cache, began = driver.space, driver.cache, time.perf_counter()
        assert isinstance(cache, _WorkerCache)
        driver.budget.stop, subtrees = stop, -driver.executor.subtrees
        answer: Any = None
        snapshot = Snapshot()
        try:
            if isinstance(task, Part):
                answer = sweep(space.sweeper_for(task.job, task.relaxed), task.job, stop)
                subtrees += task.job.n_subtrees
            elif isinstance(task, Blocks):
                answer = _solve_blocks(driver, task)
            else:
                driver.resume(Snapshot(entries=task.entries))
                cache.news()
                snapshot = self._search(driver, task, number)
        finally:
            driver.abandon()
            news, subtrees = cache.news(), subtrees + driver.executor.subtrees
            self._idle.append(driver)
        if space.marks(()) is not None:  # other entries could not be passed on to later tasks
            snapshot.entries = news
        seconds, backend = time.perf_counter() - began, space.backend
        return Report(answer, snapshot, subtrees, seconds, backend.name, backend.kernels)

    def _search(self, driver: Driver, task: Subtree, number: int) -> Snapshot:
        frame = driver.space.frame(task.node, task.known, task.bound, task.strategy, False)
        frame.level, began = task.level, time.perf_counter()

        def is_wanted_back(_: object) -> bool:
            notice, seconds = self._notice, time.perf_counter() - began
            frame.tighten(min(frame.bound, (notice.bounds or {}).get(number, INFINITE)))
            return seconds > task.seconds or (notice.recalls and seconds > _WORTH_SHARING_SECONDS)

        driver.search(frame, is_wanted_back)
        return driver.snapshot()


def _scale(work: Work | None) -> float:
    """The ticks for each unit of the user's own objective, and 0 for any other."""
    objective = work.problem.objective if work else None
    return objective._scale if isinstance(objective, OwnObjective) else 0.0


def _solve_blocks(driver: Driver, task: Blocks) -> list[Entry]:
    # This back end has its own idea of how long they take.
    requests = [driver.space.request(*request[:5]) for request in task.requests]
    found: dict[int, Entry] = {}

    def on_answers(answers: list[Answer]) -> None:
        found.update((id(answer.request), answer.entry) for answer in answers)

    driver.sweep(requests, on_answers)
    return [found[id(request)] for request in requests]
