"""The clock of one fit, its history and its progress line."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gpuodt.search.progress import Progress
from gpuodt.search.request import Means
from gpuodt.search.result import Step


class OutOfTime(Exception):
    pass


class Watch:
    def __init__(self, means: Means) -> None:
        self._means, self._progress = means, Progress(means.verbose)
        self._limit = means.time_limit
        self.history: list[Step] = []
        self.n_trees = 0  # that were tried

    def seconds(self) -> float:
        return self._means.clock() - self._means.started

    def record(self, objective: float, bound: float) -> None:
        if not self.history or self.history[-1][1:] != (objective, bound):
            self.history.append(Step(self.seconds(), float(objective), float(bound)))

    @contextmanager
    def without_limit(self) -> Iterator[None]:
        """For work that no result can do without. Ctrl-C still ends it."""
        self._limit = None
        try:
            yield
        finally:
            self._limit = self._means.time_limit

    def poll(self) -> None:
        seconds, limit = self.seconds(), self._limit
        if self.history and self._progress.due(seconds):
            self._progress.show(seconds, *self.history[-1][1:], None, self.n_trees)
        if limit is not None and seconds >= limit:
            raise OutOfTime

    def close(self) -> None:
        self._progress.close()
