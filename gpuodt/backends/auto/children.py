"""The children of a root of depth 5, swept by whichever side of a `Handover` ends them sooner."""

from __future__ import annotations

import threading
from math import comb
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.auto.handover import Handover, Work
from gpuodt.backends.auto.warming import cpu_time
from gpuodt.backends.protocol import AnyBackend, Child, ChildSweep, ChildSweeper, Stop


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
        self._lock, self.expect = threading.Lock(), owner.expect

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

    def _work(self, first: int, last: int) -> Work:
        n = self._shape[0] - 1
        return Work(2 * (comb(n - first, 4) - comb(n - last, 4)), *self._shape)
