"""How large a task should be, from how long the last ones took."""

from __future__ import annotations

from collections import deque
from collections.abc import Container
from statistics import median_low

# A task costs a few milliseconds to send, and its blocks miss the bounds that others win.
_SHORTEST, _USUAL = 0.05, 0.6  # seconds
_LONGEST = 2.0  # on the slowest worker, where fast and slow ones mix
_TASKS_PER_SLOT = 3
_SAMPLES = 5


class Pace:
    """Work is counted in the rough seconds of `block_seconds`, on this machine's back end."""

    def __init__(self) -> None:
        self._samples: dict[str, deque[float]] = {}
        self._ratios: dict[str, float] = {}  # by worker: real seconds for each second of work
        self._mean = self._slowest = 1.0

    def record(self, worker: str, work: float, seconds: float, present: Container[str]) -> None:
        samples = self._samples.setdefault(worker, deque(maxlen=_SAMPLES))
        samples.append(max(seconds, 1e-6) / work)
        if len(samples) > 1:  # the first task also loads the kernels
            self._ratios = {w: ratio for w, ratio in self._ratios.items() if w in present}
            self._ratios[worker] = median_low(samples)
            self._mean = len(self._ratios) / sum(1 / ratio for ratio in self._ratios.values())
            self._slowest = max(self._ratios.values())

    def task_work(self, backlog: float, slots: int) -> float:
        """Tasks shrink with the work that is left, so that all workers finish together."""
        return min(_USUAL / self._mean, self.most_work(backlog, slots) / 2)

    def most_work(self, backlog: float, slots: int) -> float:
        """A longer block is cut into parts, which costs: each sends a table back."""
        fair = backlog / (_TASKS_PER_SLOT * max(slots, 1))
        return min(_LONGEST / self._slowest, 2 * max(fair, _SHORTEST / self._mean))
