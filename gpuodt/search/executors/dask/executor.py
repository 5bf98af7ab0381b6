"""Sends blocks, parts of blocks and whole frames to the workers. They come back in any order."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuodt.backends.protocol import BackendError, Cancelled
from gpuodt.search.batch import (
    TABLE_COPIES,
    Answer,
    Batch,
    BlockRequest,
    Listener,
    MakeBatch,
    block_seconds,
    group,
)
from gpuodt.search.executors.dask.ledger import Ledger
from gpuodt.search.executors.dask.link import Link
from gpuodt.search.executors.dask.pace import Pace
from gpuodt.search.executors.dask.tasks import Blocks, Failure, Part, Report, Subtree, Task
from gpuodt.search.executors.local import LocalExecutor
from gpuodt.search.executors.protocol import Owner
from gpuodt.search.frames.protocol import Frame
from gpuodt.search.result import Result

_LOCAL_SECONDS = 0.003  # less work than this takes longer to send than to do
_MOST_BLOCKS = 512  # in a task
# A frame that takes a worker longer comes back open, and its children become tasks in turn.
# Slices grow with the search: the children of short ones would hardly be worth sending.
_SLICE_SECONDS, _SLICE_SHARE, _LONGEST_SLICE = 1.0, 0.125, 8.0
# A frame of blocks this long stays here: each of them is worth a task.
_LONG_BLOCK_SECONDS = 0.05
# Between reviews: at least this long, and this many times what the last one took.
_REVIEW_SECONDS, _REVIEW_PAUSE = 0.02, 10


@dataclass
class _Flight:
    """A task that is out, for a batch or for a frame."""

    batch: Batch | None = None
    work: float = 0.0  # the batch's rough seconds
    job: Any = None  # where it is a part of the batch
    frame: Frame | None = None
    bound: int = 0  # the frame's, as its worker knows it


class DaskExecutor:
    """An `Executor`. Work that is not worth a trip runs here, as on one machine."""

    def __init__(self, owner: Owner, link: Link, fail: Callable[[Failure], None]) -> None:
        self._owner, self._link, self._fail = owner, link, fail
        self._space, self._budget, self._memory = owner.space, owner.budget, owner.budget.memory
        self.local = LocalExecutor(owner)
        # Each unfinished batch, with the parts that arrived ahead of their turn, by first root.
        self._batches: dict[Batch, dict[int, tuple[Any, Any]]] = {}
        self._flights: dict[int, _Flight] = {}
        self._pace, self._ledger = Pace(), Ledger(owner.cache, self._memory)
        self._shares_entries = self._space.marks(()) is not None
        self._kernels: dict[str, tuple[str, str]] = {}  # by worker, with its back end
        self._n_tasks = self._n_cancelled = self._remote_subtrees = self._held = 0
        self._backlog = self._sent_work = 0.0  # work that is known to follow the batches; and sent
        self._has_news = False  # since the last review
        self._began = self._review_due = time.monotonic()

    @property
    def subtrees(self) -> int:
        return self._remote_subtrees + self.local.subtrees

    @property
    def batches(self) -> list[Batch]:
        return [*self.local.batches, *self._batches]

    @property
    def streams(self) -> int:
        return max(self._link.slots, 1)

    def connect(self) -> None:
        """Even a search that needs no worker refuses another version."""
        self._link.start(self._budget.poll)
        if self._shares_entries:
            self._ledger.add(list(self._owner.cache.entries))

    def wave_size(self, n_tests: int, rows: int, limited: bool, n_waiting: float) -> int:
        backend, depth = self._space.backend, self._space.block_depth
        self._backlog = n_waiting * block_seconds(backend, max(n_tests, 3), rows // 2, depth)
        aim = min(self._pace.task_work(*self._load), max(self._sent_work / 4, 2 * _LOCAL_SECONDS))
        each = block_seconds(backend, max(n_tests, 3), rows, depth)
        return max(1, min(int(aim / each), _MOST_BLOCKS))

    def add(self, requests: Sequence[BlockRequest], listener: Listener, make: MakeBatch) -> None:
        if (work := sum(request.seconds for request in requests)) < _LOCAL_SECONDS:
            self._sent_work += work
            return self.local.add(requests, listener, make)
        most = 1.5 * self._pace.task_work(*self._load)
        for blocks in group(requests, most, _MOST_BLOCKS * requests[0].nbytes):
            self._batches[make(blocks, listener)] = {}
        return None

    def take_over(self, frame: Frame) -> bool:
        cover, levels = frame.node.cover, frame.node.depth - self._space.block_depth
        n_tests, rows = len(cover.tests), cover.rows >> min(max(levels, 1), 2)
        block = block_seconds(self._space.backend, n_tests, rows, self._space.block_depth)
        if block > _LONG_BLOCK_SECONDS or (levels < 2 and 2 * n_tests * block < _LOCAL_SECONDS):
            return False
        marks = self._space.marks(cover.itemset)
        below = self._ledger.with_marks(marks) if marks else []
        limits = frame.bound, frame.level, frame.strategy, self._slice()
        task = Subtree(frame.node, frame.bounds, *limits, below)
        self._launch(task, _Flight(frame=frame, bound=frame.bound))
        return True

    def feed(self) -> bool:
        if not self.local.feed() or self.local.batches:
            return False
        # A second task waits at each thread, so that none is idle while its answer travels.
        while not self._flights or not (
            len(self._flights) >= 2 * self.streams or self._link.has_news or self._memory.is_crowded
        ):
            if (batch := next((each for each in self._batches if each.is_ready), None)) is None:
                return True
            self._ship(batch)
        return False

    def collect(self) -> None:
        if self.local.batches:
            self._has_news = True
            return self.local.collect()
        assert self._flights, "the search waits for nothing"
        if received := self._link.receive():
            self._land(*received)
            self._has_news = True
        elif any(flight.frame for flight in self._flights.values()):
            self._link.recall(len(self._flights) < self._link.slots and not self._memory.is_crowded)
        if self._has_news and (now := time.monotonic()) >= self._review_due:
            self._has_news = False
            self._review()
            self._review_due = now + max(_REVIEW_SECONDS, _REVIEW_PAUSE * (time.monotonic() - now))
        return None

    def clear(self) -> None:
        self._cancel(list(self._flights))
        self._batches.clear()
        self._hold(-self._held)
        self._backlog = 0.0
        self.local.clear()

    def describe(self, result: Result) -> Result:
        details = {
            "workers": len(self._kernels),
            "tasks": self._n_tasks,
            "cancelled_tasks": self._n_cancelled,
        }
        if kinds := Counter(self._kernels.values()).most_common():
            kernels = "; ".join(
                f"{name} on {count} Dask worker{'s' * (count > 1)}" for (_, name), count in kinds
            )
            result = replace(result, backend=kinds[0][0][0], kernels=kernels)
        return replace(result, details=result.details | details)

    @property
    def _load(self) -> tuple[float, int]:
        unsent = (b.seconds * b.share(b.roots_sent, b.n_roots) for b in self._batches if b.is_ready)
        return self._backlog + sum(unsent), self._link.slots

    def _slice(self) -> float:
        """What a task finds is lost unless it is back, after its wait in line, within the limit."""
        grown = max(_SLICE_SECONDS, _SLICE_SHARE * (time.monotonic() - self._began))
        return min(grown, _LONGEST_SLICE, max(self._budget.left() / 3, _SLICE_SECONDS / 8))

    def _hold(self, nbytes: int) -> None:
        self._held += nbytes
        self._memory.hold(nbytes)

    def _ship(self, batch: Batch) -> None:
        self._link.start(self._budget.poll)
        is_divisible = batch.n_roots > 1 and len(batch.requests) == 1
        is_long = batch.seconds > self._pace.most_work(*self._load)
        is_long |= bool(batch.roots_sent) or not batch.requests[0].node.is_block
        if batch.reads_tables or (is_divisible and is_long):
            # Each part has a table until its turn comes, and a started batch keeps one more.
            self._hold(batch.nbytes * (1 if batch.is_started else 2))
            batch.is_started = True
            job, work = batch.take_part(batch.end_after(self._pace.task_work(*self._load)))
            self._launch(Part(job, batch.requests[0].relaxed), _Flight(batch, work, job))
        else:
            work, batch.roots_sent = batch.seconds, batch.n_roots
            self._launch(Blocks(batch.requests), _Flight(batch, work))
        self._sent_work += work

    def _launch(self, task: Task, flight: _Flight) -> None:
        self._link.start(self._budget.poll)
        self._flights[self._link.submit(task)] = flight
        self._n_tasks += 1
        if len(self._flights) >= self._link.slots:
            self._link.recall(False)

    def _land(self, number: int, report: Report | Failure) -> None:
        flight, cache = self._flights.pop(number), self._owner.cache
        if isinstance(report, Failure):
            if isinstance(report.error, Cancelled):
                raise BackendError("A Dask worker has lost this fit's data. Was it restarted?")
            return self._fail(report)
        self._remote_subtrees += report.subtrees
        self._kernels[report.worker] = report.backend, report.kernels
        if flight.work:
            self._pace.record(report.worker, flight.work, report.seconds, self._link.workers)
        self._ledger.add([key for key, _ in report.snapshot.entries if key not in cache.entries])
        if flight.frame and not flight.frame.is_closed:
            return self._owner.on_return(flight.frame, report.snapshot)
        for key, entry in report.snapshot.entries:
            cache.put(key, entry)
        if (batch := flight.batch) is None:
            return None
        if flight.job is None:
            answers = zip(batch.requests, report.answer, strict=True)
            batch.deliver([Answer(request, entry, True) for request, entry in answers], cache)
        else:
            # A row of a block's table is complete only once all the parts before it are in.
            arrived = self._batches[batch]
            arrived[flight.job.first] = flight.job, report.answer
            while batch.requests and batch.roots_done in arrived:
                self._hold(TABLE_COPIES * batch.nbytes)
                batch.absorb(*arrived.pop(batch.roots_done), cache)
                self._hold(-(TABLE_COPIES + 1) * batch.nbytes)
        return None if batch.requests else self._drop(batch)

    def _drop(self, batch: Batch) -> None:
        """Give up a batch, or forget one that is done."""
        out = [number for number, flight in self._flights.items() if flight.batch is batch]
        n_tables = len(self._batches.pop(batch)) + len(out) + 1
        self._hold(-batch.nbytes * n_tables * batch.is_started)
        self._cancel(out)

    def _cancel(self, numbers: list[int]) -> None:
        for number in numbers:
            del self._flights[number]
        if numbers:
            self._n_cancelled += len(numbers)
            self._link.steer({}, numbers)

    def _review(self) -> None:
        """Cancel the tasks that are dominated, and lower the bounds of the others."""
        self._owner.review()
        for batch in list(self._batches):
            if batch.listener.withdraw(batch.requests):
                self._drop(batch)
        closed, lowered = [], {}
        for number, flight in self._flights.items():
            if flight.frame and flight.frame.is_closed:
                closed.append(number)
            elif flight.frame and flight.frame.bound < flight.bound:
                lowered[number] = flight.bound = flight.frame.bound
        self._cancel(closed)
        if lowered:
            self._link.steer(lowered, [])
