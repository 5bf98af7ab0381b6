"""The back end of `backend="auto"`: the CPU at first, and a card for each job that it does sooner.

All back ends give the same answers, so a search may change between them at any job.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from math import comb
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends import compiling
from gpuodt.backends.lattice import Effort, Fill, Lattice
from gpuodt.backends.protocol import (
    AnyBackend,
    BackendError,
    Blocks,
    Child,
    ChildSweep,
    ChildSweeper,
    CutSweep,
    Stop,
    Sweep,
    Trees,
)
from gpuodt.backends.warming import COLD_SECONDS, WarmUp, cpu_time

T = TypeVar("T")

_ROUND_TRIP_SECONDS = 5e-4  # of the host, for any job on a card
_LEAST_GAIN = 2  # by the estimates, over all the CPU's threads
_IDLE_SECONDS = 0.1  # after its last job, the card no longer sets the number of streams
_SURVEY_TRIPLES = 8  # a cover's survey takes about as long as so many triples of its table


@dataclass
class CardUse:
    """What a card has done for one fit, which may have several back ends."""

    kernels: str = ""
    streams: int = 0
    ended: float = -math.inf  # when its last job did
    running: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0  # that the same jobs would have taken, by the estimates


class _Work(NamedTuple):
    triples: float
    n_tests: int
    n_rows: int

    def seconds(self, backend: AnyBackend) -> float:
        return self.triples * backend.triple_seconds(self.n_tests, self.n_rows)


class Handover:
    """A `BitsetBackend` or a `CutBackend`, as `cpu` is. `shape` is its tests or axes, and rows."""

    def __init__(self, cpu: Any, warm_up: WarmUp, shape: tuple[int, int], use: CardUse) -> None:
        self.cpu, self.totals, self.use = cpu, cpu.totals, use
        self._warm_up, self._shape, self._lock = warm_up, shape, threading.Lock()
        self._has_begun = False  # batches are sized for the card from its first job on

    @property
    def name(self) -> str:
        return "cuda" if self.use.kernels else str(self.cpu.name)

    @property
    def kernels(self) -> str:
        return ", then ".join(filter(None, (self.cpu.kernels, self.use.kernels)))

    @property
    def streams(self) -> int:
        """The CPU's threads all get work again whenever the card has none."""
        use = self.use
        is_busy = use.running or compiling.clock() < use.ended + _IDLE_SECONDS
        return use.streams if is_busy else int(self.cpu.streams)

    @property
    def batch_seconds(self) -> float:
        return self.leader.batch_seconds

    def triple_seconds(self, n_tests: int, n_rows: int) -> float:
        return self.leader.triple_seconds(n_tests, n_rows)

    def expect(self, next_seconds: float, all_seconds: float) -> None:
        """Hear of one core's time for the next job, and for all that is known to lie ahead."""
        self._warm_up.expect(next_seconds / self.cpu.streams, all_seconds / self.cpu.streams)

    def survey(self, *covers: Any) -> Any:
        if len(covers) > 1 or not self._has_begun:  # ranks are surveyed on the host in any case
            return self.cpu.survey(*covers)
        work = _Work(_SURVEY_TRIPLES * len(covers[0]), *self._shape)
        return self._run(work.seconds, lambda backend: backend.survey(*covers))

    def sweep(self, job: Sweep | CutSweep, stop: Stop) -> Any:
        return self._run(self._work(job).seconds, lambda backend: backend.sweep(job, stop))

    def solve(self, job: Blocks, stop: Stop) -> Trees:
        return self._run(self._work(job).seconds, lambda backend: backend.solve(job, stop))

    def fill(self, job: Fill, stop: Stop) -> NDArray[Any]:
        def seconds(backend: Any) -> float:
            return (backend.fill_effort(job.lattice) or Effort(math.inf, 0)).seconds

        self.expect(seconds(self.cpu), seconds(self.cpu))
        return self._run(seconds, lambda backend: backend.fill(job, stop))

    def fill_effort(self, lattice: Lattice) -> Effort | None:
        """The CPU's, which can do whatever the card gives back."""
        effort: Effort | None = self.cpu.fill_effort(lattice)
        return effort

    def close(self) -> None:
        self._warm_up.close()
        self.cpu.close()

    def backend_for(self, seconds: float) -> AnyBackend:
        """For work that other kernels do beside a back end, and that takes one core so long."""
        self.expect(seconds, seconds)
        gain = _Work(1, *self._shape).seconds
        if card := self.card_for(lambda backend: seconds * gain(backend) / gain(self.cpu)):
            self._begin(card)
            self.use.ended = compiling.clock()
            return card
        cpu_time.add(seconds / self.cpu.streams)
        return self.cpu  # type: ignore[no-any-return]

    def card_for(self, seconds: Callable[[Any], float]) -> Any:
        """The card, if it is ready and would do a job sooner. `seconds` is its time on either."""
        if (card := self._warm_up.card) is None:
            return None
        on_card, on_cpu = seconds(card), seconds(self.cpu)
        is_faster = _LEAST_GAIN * on_card * self.cpu.streams < on_cpu
        return card if is_faster and _ROUND_TRIP_SECONDS + on_card < on_cpu else None

    def on_card(self, card: AnyBackend, cpu_seconds: float, call: Callable[[], T]) -> T | None:
        """None if the card fails. One that is far slower than its estimates gets no more work."""
        use, began = self.use, compiling.clock()
        self._begin(card)
        with self._lock:
            use.running += 1
        try:
            return call()
        except BackendError as error:
            self._warm_up.give_up(error)
            return None
        finally:
            with self._lock:
                use.running, use.ended = use.running - 1, compiling.clock()
                use.seconds += (use.ended - began) / card.streams
                use.cpu_seconds += cpu_seconds / self.cpu.streams
            if use.seconds > COLD_SECONDS + _LEAST_GAIN * use.cpu_seconds:
                self._warm_up.give_up()

    @property
    def leader(self) -> AnyBackend:
        """The one that batches are sized for."""
        return (self._warm_up.card if self._has_begun else None) or self.cpu

    def _begin(self, card: AnyBackend) -> None:
        self._has_begun, self.use.kernels, self.use.streams = True, card.kernels, card.streams

    def _run(self, seconds: Callable[[Any], float], call: Callable[[Any], T]) -> T:
        card = self.card_for(seconds)
        if (
            card
            and (found := self.on_card(card, seconds(self.cpu), lambda: call(card))) is not None
        ):
            return found
        with cpu_time.running():
            return call(self.cpu)

    def _work(self, job: Sweep | CutSweep) -> _Work:
        if isinstance(job, CutSweep):
            n_axes, n_rows = self._shape
            return _Work(len(job.itemsets) * (job.last - job.first), n_axes, n_rows // 2)
        n, later = int(job.n_tests.max()), job.last if job.depth == 4 else job.tests.shape[1]
        each = comb(max(n - job.first, 0), job.depth - 1) - comb(max(n - later, 0), job.depth - 1)
        return _Work(len(job.tests) * each, n, int(job.n_rows.sum()) // len(job.tests))


class HandoverChildren:
    """A `ChildSweeper`. The card cannot use the CPU's tables, so it begins again from the first."""

    def __init__(
        self, owner: Handover, cpu: ChildSweeper, tests: NDArray[np.int32], rows: NDArray[Any]
    ) -> None:
        self._owner, self._cpu, self._root = owner, cpu, (tests, rows)
        self.streams, self.batch_seconds, self.nbytes = cpu.streams, cpu.batch_seconds, cpu.nbytes
        self._shape = len(tests) + 1, int(rows[:, 0].sum()) // 2
        self._card: tuple[AnyBackend, ChildSweeper] | None = None
        self._first_on_card = 0  # past every test that the CPU has begun
        self._lock = threading.Lock()

    def expect(self, next_seconds: float, all_seconds: float) -> None:
        self._owner.expect(next_seconds, all_seconds)

    def sweep(self, job: ChildSweep, stop: Stop) -> list[Any]:
        """Nothing, if the card has failed."""
        owner, n = self._owner, self._shape[0] - 1

        def seconds(backend: AnyBackend) -> float:
            return self._work(job.first if backend is owner.cpu else 0, n).seconds(backend)

        with self._lock:
            card = None if self._card else owner.card_for(seconds)
            if card and (kernels := card.children(*self._root)):
                self._card = card, kernels
            chosen = self._card if job.first >= self._first_on_card else None
            if not chosen:
                self._first_on_card = max(self._first_on_card, job.last)
        if not chosen:
            with cpu_time.running():
                return self._cpu.sweep(job, stop)
        spared = self._work(job.first, job.last).seconds(owner.cpu)
        return owner.on_card(chosen[0], spared, lambda: chosen[1].sweep(job, stop)) or []

    def settle(self, rank: int, swept: Any) -> tuple[Child, Child]:
        kernels = self._card[1] if self._card and rank >= self._first_on_card else self._cpu
        return kernels.settle(rank, swept)

    def _work(self, first: int, last: int) -> _Work:
        n = self._shape[0] - 1
        return _Work(2 * (comb(n - first, 4) - comb(n - last, 4)), *self._shape)
