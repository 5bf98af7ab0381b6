"""A `cpu` back end, and a `cuda` one beside it once that is ready.

All back ends give the same answers, so a search may change between them at any job.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from math import comb
from typing import Any, NamedTuple, TypeVar

from numpy.typing import NDArray

from gpuodt.backends import compiling
from gpuodt.backends.auto.warming import COLD_SECONDS, WarmUp, cpu_time
from gpuodt.backends.lattice import Effort, Fill, Lattice
from gpuodt.backends.protocol import (
    AnyBackend,
    BackendError,
    Blocks,
    CutSweep,
    Stop,
    Sweep,
    Trees,
)

T = TypeVar("T")

_ROUND_TRIP_SECONDS = 5e-4  # of the host, for any job on a card
_LEAST_GAIN = 2  # by the estimates, over all the CPU's threads
_IDLE_SECONDS = 0.01  # after its last job, the card no longer sets the number of streams
_SURVEY_TRIPLES = 8  # a cover's survey takes about as long as so many triples of its table


@dataclass
class CardUse:
    """What a card has done for one fit, which may have several back ends."""

    kernels: str = ""  # once it has finished a job
    streams: int = 0
    ended: float = -math.inf  # when its last job did
    running: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0  # that the same jobs would have taken, by the estimates


class Work(NamedTuple):
    triples: float
    n_tests: int
    n_rows: int

    def seconds(self, backend: AnyBackend) -> float:
        return self.triples * backend.triple_seconds(self.n_tests, self.n_rows)


class Handover:
    """A `BitsetBackend` or a `CutBackend`, as `cpu` is. `shape` is its tests or axes, and rows."""

    def __init__(self, cpu: Any, warm_up: WarmUp, shape: tuple[int, int], use: CardUse) -> None:
        self.cpu, self.totals, self.use = cpu, cpu.totals, use
        self.warm_up, self._shape, self._lock = warm_up, shape, threading.Lock()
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
        self.warm_up.expect(next_seconds / self.cpu.streams, all_seconds / self.cpu.streams)

    def survey(self, *covers: Any) -> Any:
        if len(covers) > 1 or not self._has_begun:  # ranks are surveyed on the host in any case
            return self.cpu.survey(*covers)
        work = Work(_SURVEY_TRIPLES * len(covers[0]), *self._shape)
        return self.run(work.seconds, lambda backend: backend.survey(*covers))

    def sweep(self, job: Sweep | CutSweep, stop: Stop) -> Any:
        return self.run(self._work(job).seconds, lambda backend: backend.sweep(job, stop))

    def solve(self, job: Blocks, stop: Stop) -> Trees:
        return self.run(self._work(job).seconds, lambda backend: backend.solve(job, stop))

    def fill(self, job: Fill, stop: Stop) -> NDArray[Any]:
        def seconds(backend: Any) -> float:
            return (backend.fill_effort(job.lattice) or Effort(math.inf, 0)).seconds

        self.expect(seconds(self.cpu), seconds(self.cpu))
        return self.run(seconds, lambda backend: backend.fill(job, stop))

    def fill_effort(self, lattice: Lattice) -> Effort | None:
        """The CPU's, which can do whatever the card gives back."""
        effort: Effort | None = self.cpu.fill_effort(lattice)
        return effort

    def close(self) -> None:
        self.warm_up.close()
        self.cpu.close()

    def run(self, seconds: Callable[[Any], float], call: Callable[[Any], T]) -> T:
        """Do a job where it should end sooner. `seconds` is its time on a back end."""
        if card := self.card_for(seconds):
            found = self.on_card(card, seconds(self.cpu), lambda: call(card))
            if found is not None:
                return found
        with cpu_time.running():
            return call(self.cpu)

    def card_for(self, seconds: Callable[[Any], float]) -> Any:
        """The card, if it is ready and would do a job sooner."""
        if (card := self.warm_up.card) is None:
            return None
        on_card, on_cpu = seconds(card), seconds(self.cpu)
        is_faster = _LEAST_GAIN * on_card * self.cpu.streams < on_cpu
        return card if is_faster and _ROUND_TRIP_SECONDS + on_card < on_cpu else None

    def on_card(self, card: AnyBackend, cpu_seconds: float, call: Callable[[], T]) -> T | None:
        """None if the card fails. One that is far slower than its estimates gets no more work."""
        use, began = self.use, compiling.clock()
        self._has_begun, use.streams = True, card.streams
        with self._lock:
            use.running += 1
        try:
            found, use.kernels = call(), card.kernels
            return found
        except BackendError as error:
            self.warm_up.give_up(error)
            return None
        finally:
            with self._lock:
                use.running, use.ended = use.running - 1, compiling.clock()
                use.seconds += (use.ended - began) / card.streams
                use.cpu_seconds += cpu_seconds / self.cpu.streams
            if use.seconds > COLD_SECONDS + _LEAST_GAIN * use.cpu_seconds:
                self.warm_up.give_up()

    @property
    def leader(self) -> AnyBackend:
        """The one that batches are sized for."""
        return (self.warm_up.card if self._has_begun else None) or self.cpu

    def _work(self, job: Sweep | CutSweep) -> Work:
        if isinstance(job, CutSweep):
            n_axes, n_rows = self._shape
            return Work(len(job.itemsets) * (job.last - job.first), n_axes, n_rows // 2)
        n, later = int(job.n_tests.max()), job.last if job.depth == 4 else job.tests.shape[1]
        each = comb(max(n - job.first, 0), job.depth - 1) - comb(max(n - later, 0), job.depth - 1)
        return Work(len(job.tests) * each, n, int(job.n_rows.sum()) // len(job.tests))
