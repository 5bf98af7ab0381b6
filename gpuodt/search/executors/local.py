"""Keeps this process's back end busy with batches while the driver prepares the next ones."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from gpuodt.backends import announce, compiling
from gpuodt.backends.protocol import Stop
from gpuodt.search.batch import (
    TABLE_COPIES,
    Batch,
    BlockRequest,
    Listener,
    MakeBatch,
    Sweeper,
    block_seconds,
    group,
)
from gpuodt.search.executors.protocol import Owner
from gpuodt.search.frames.protocol import Frame
from gpuodt.search.result import Result

# A sweep this short runs on the calling thread: it delays no time limit or Ctrl-C.
_INLINE_SECONDS = 0.02
_BATCH_BYTES = 1 << 25
_WAVE_BATCHES = 3  # a longer wave spares the driver steps, but sweeps more that proves needless


class _Flight(NamedTuple):
    batch: Batch
    job: Any
    future: Future[Any] | None  # None: to be run by `collect` itself


def sweep(backend: Sweeper | Batch, job: Any, stop: Stop) -> Any:
    """For a thread that Ctrl-C does not reach: `stop` also ends its wait for a compiler."""
    with compiling.heeding(stop.check):
        return backend.sweep(job, stop)


class LocalExecutor:
    """An `Executor` with a first-in, first-out queue of sweeps."""

    def __init__(self, owner: Owner) -> None:
        self._space, self._cache, self._budget = owner.space, owner.cache, owner.budget
        self._memory = owner.budget.memory
        self.batches: list[Batch] = []
        self.subtrees = 0
        self._flights: deque[_Flight] = deque()
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by streams, which a hand-over changes
        self._stop = Stop()
        self._held = 0  # bytes
        self._seconds = 0.0  # estimated, so that waves do not depend on the clock

    @property
    def streams(self) -> int:
        return self._space.backend.streams

    @property
    def local(self) -> LocalExecutor:
        return self

    def connect(self) -> None:
        pass

    def wave_size(self, n_tests: int, rows: int, limited: bool, n_waiting: float) -> int:
        """Waves start small, as an easy optimum may end the search."""
        backend, depth = self._space.backend, self._space.block_depth
        longest = _WAVE_BATCHES * backend.batch_seconds
        aim = min(longest, max(self._seconds / 4, backend.batch_seconds / 50))
        room = min(_BATCH_BYTES, self._memory.limit // (4 * (TABLE_COPIES + backend.streams)))
        by_time = aim / block_seconds(backend, max(n_tests, 3), rows, depth)
        return max(1, min(int(by_time), room // self._space.table_bytes(n_tests, depth, limited)))

    def add(self, requests: Sequence[BlockRequest], listener: Listener, make: MakeBatch) -> None:
        room = min(_BATCH_BYTES, self._memory.limit // (2 * TABLE_COPIES))
        for blocks in group(requests, 2 * self._space.backend.batch_seconds, room):
            self.batches.append(make(blocks, listener))

    def take_over(self, frame: Frame) -> bool:
        return False

    def feed(self) -> bool:
        streams, memory = self._space.backend.streams, self._memory
        # One sweep waits in line, so that a stream that finishes finds work at once.
        capacity = streams + (streams > 1)
        while len(self._flights) < capacity and not (self._flights and memory.is_crowded):
            ready = [batch for batch in self.batches if batch.is_ready]
            if not ready:
                return True
            # Every block gets its early part before any is finished, while memory is ample.
            ample = 4 * memory.frontier < memory.limit
            first = (batch for batch in ready if (batch.is_early if ample else batch.is_started))
            self._send(next(first, ready[0]))
        return False

    def collect(self) -> None:
        batch, job, future = self._flights[0]
        if future:
            self._budget.wait_for(future)
        result = future.result() if future else batch.sweep(job, self._stop)
        self._flights.popleft()
        self.subtrees += batch.n_subtrees(job, result)
        if batch.requests:
            self._hold(TABLE_COPIES * batch.nbytes)
            batch.absorb(job, result, self._cache)
            self._hold(-TABLE_COPIES * batch.nbytes)
            if not batch.requests:
                self.batches.remove(batch)
                self._hold(-batch.nbytes)
        self._hold(-batch.nbytes)

    def clear(self) -> None:
        """It returns when no kernel runs."""
        if self._pools:
            self._stop.set()
            for pool in self._pools.values():
                pool.shutdown(cancel_futures=True)
            self._pools, self._stop = {}, Stop()
        self._hold(-self._held)
        self._flights.clear()
        self.batches.clear()

    def describe(self, result: Result) -> Result:
        return result

    def _hold(self, nbytes: int) -> None:
        self._held += nbytes
        self._memory.hold(nbytes)

    def _send(self, batch: Batch) -> None:
        backend = batch.backend
        # Each part in flight has a table, and a started batch keeps one more.
        self._hold(batch.nbytes * (1 if batch.is_started else 2))
        batch.is_started = True
        ahead = batch.seconds * batch.share(batch.roots_sent, batch.n_roots)
        job, seconds = batch.take_part()
        announce(backend, seconds, max(seconds, ahead))
        self._seconds += seconds
        streams, future = backend.streams, None
        if seconds > (_INLINE_SECONDS if streams == 1 else backend.batch_seconds / 8):
            if streams not in self._pools:
                self._pools[streams] = ThreadPoolExecutor(streams, "gpuodt")
            future = self._pools[streams].submit(sweep, batch, job, self._stop)
        self._flights.append(_Flight(batch, job, future))
