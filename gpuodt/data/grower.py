"""Greedy growth of a tree, given a way to find a leaf's best split."""

from __future__ import annotations

import bisect
import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

Leaf = TypeVar("Leaf")
Split = TypeVar("Split")


class Grower(Generic[Leaf, Split]):
    """Names the leaf to split next: that of greatest gain, and the oldest among equals.

    The caller makes each split, and adds the children to `new_leaves`. `best_splits` gives each of
    some leaves its gain and split, or None if it is to stay a leaf. It is asked only when another
    split is wanted. A negative `max_splits` is no limit, and gains within `tie` are equal.
    """

    def __init__(
        self,
        leaves: Iterable[Leaf],
        best_splits: Callable[[list[Leaf]], Iterable[tuple[float, Split] | None]],
        max_splits: int = -1,
        tie: float = 0.0,
    ) -> None:
        self.new_leaves = list(leaves)
        self._best_splits, self._splits_left, self._tie = best_splits, max_splits, tie
        self._heap: list[tuple[float, int, Leaf, Split]] = []
        self._age = itertools.count()
        self._gains: list[float] = []  # ascending, and more than `tie` apart

    def __iter__(self) -> Iterator[tuple[Leaf, Split]]:
        return (chosen for (chosen,) in self.batches(1))

    def batches(self, size: int) -> Iterator[list[tuple[Leaf, Split]]]:
        """Up to `size` leaves at a time, for callers that work on many at once."""
        while self._splits_left:
            leaves, self.new_leaves = self.new_leaves, []
            for leaf, best in zip(leaves, self._best_splits(leaves), strict=True):
                if best:
                    gain = self._as_earlier(best[0]) if self._tie else best[0]
                    heapq.heappush(self._heap, (-gain, next(self._age), leaf, best[1]))
            if not self._heap:
                return
            count = min(len(self._heap), size, self._splits_left if self._splits_left > 0 else size)
            self._splits_left -= count
            yield [heapq.heappop(self._heap)[2:] for _ in range(count)]

    def _as_earlier(self, gain: float) -> float:
        """A gain that ties with an earlier one takes its value, so that age decides."""
        at = bisect.bisect_left(self._gains, gain - self._tie)
        if at == len(self._gains) or self._gains[at] > gain + self._tie:
            self._gains.insert(at, gain)
        return self._gains[at]
