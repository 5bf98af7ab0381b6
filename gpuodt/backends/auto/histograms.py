"""Histogram sweeps that follow a `Handover`."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from gpuodt.backends.auto.handover import Handover
from gpuodt.backends.histograms import Grid, HistogramSweep, HistogramSweeper, Rates
from gpuodt.backends.protocol import AnyBackend, BackendError, Stop


class HandoverHistograms:
    """A `HistogramSweeper`. The CPU's takes whatever the card has no room for, or fails at."""

    def __init__(
        self,
        owner: Handover,
        cpu: HistogramSweeper,
        open_beside: Callable[[AnyBackend], HistogramSweeper | None],
    ) -> None:
        self._owner, self._open_beside, self.expect = owner, open_beside, owner.expect
        self._sweepers: dict[str, HistogramSweeper | None] = {owner.cpu.name: cpu}
        self._lock = threading.Lock()

    @property
    def streams(self) -> int:
        return self._owner.streams

    @property
    def batch_seconds(self) -> float:
        return self._owner.batch_seconds

    def rates(self, grid: Grid) -> Rates | None:
        return self._rates(self._owner.leader, grid) or self._rates(self._owner.cpu, grid)

    def sweep(self, job: HistogramSweep, stop: Stop, /) -> NDArray[Any]:
        grid = job.grid

        def seconds(backend: AnyBackend) -> float:
            rates = self._rates(backend, grid)
            return (
                len(job.patterns) / len(grid.patterns) * rates.seconds(grid) if rates else math.inf
            )

        def call(backend: AnyBackend) -> NDArray[Any]:
            sweeper = self._sweepers[backend.name]
            assert sweeper
            return sweeper.sweep(job, stop)

        return self._owner.run(seconds, call)

    def close(self) -> None:
        for sweeper in filter(None, self._sweepers.values()):
            sweeper.close()

    def _rates(self, backend: AnyBackend, grid: Grid) -> Rates | None:
        with self._lock:
            if backend.name not in self._sweepers:
                try:
                    self._sweepers[backend.name] = self._open_beside(backend)
                except BackendError as error:
                    self._sweepers[backend.name] = None
                    self._owner.warm_up.give_up(error)
        sweeper = self._sweepers[backend.name]
        return sweeper.rates(grid) if sweeper else None
