"""What can be asked of a set of trees, and a plain list of them that answers it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.queries.collectors import Found
from gpuodt.methods.queries.places import Indices, Marks
from gpuodt.objectives.leaves import Reals
from gpuodt.search import plan

Paths = NDArray[np.int32]  # [path, literal]
# From the paths to some splits and one more literal for each, to whether a row may go that way.
Steer = Callable[[Paths, NDArray[np.integer]], Marks]
Reached = tuple[Paths, Indices, Reals]  # leaves, their labels, and the share of trees with each


class TreeSet(Protocol):
    """Trees in order of value. Tests are marked by their column in the bitsets."""

    @property
    def count(self) -> int: ...

    def histogram(self) -> dict[float, int]:
        """The trees of each value, in order."""

    def by_size(self) -> dict[tuple[float, int], int]:
        """The trees of each value and number of leaves."""

    def ranked(self, ranks: Sequence[int]) -> list[Found]: ...

    def numbered(self, numbers: Sequence[int]) -> list[Found]:
        """As `ranked`, but trees of one value may come in any order. That is quicker."""

    def tests(self) -> Indices:
        """At least those that some tree asks."""

    def avoiding(self, tests: Marks) -> TreeSet: ...

    def using(self, tests: Marks) -> TreeSet:
        """The trees that ask one of these."""

    def reached(self, steer: Steer | None) -> Iterator[Reached]:
        """The leaves, but for those to which `steer` bars the way. One may come several times."""


class Listed:
    """A `TreeSet` that holds each tree."""

    def __init__(self, trees: list[Found]) -> None:
        self._trees, self.count = trees, len(trees)

    def histogram(self) -> dict[float, int]:
        return dict(Counter(tree.value for tree in self._trees))

    def by_size(self) -> dict[tuple[float, int], int]:
        return dict(Counter((tree.value, tree.leaves) for tree in self._trees))

    def ranked(self, ranks: Sequence[int]) -> list[Found]:
        return [self._trees[rank] for rank in ranks]

    numbered = ranked

    def tests(self) -> Indices:
        return np.unique(self._splits[1])

    def avoiding(self, tests: Marks) -> TreeSet:
        return Listed(self.ranked(np.flatnonzero(~self._asks(tests)).tolist()))

    def using(self, tests: Marks) -> TreeSet:
        return Listed(self.ranked(np.flatnonzero(self._asks(tests)).tolist()))

    def reached(self, steer: Steer | None) -> Iterator[Reached]:
        places = (place for tree in self._trees for place in plan.unfold(tree.plan).items())
        leaves = Counter((*path, ~code) for path, code in places if code < 0)
        for length in set(map(len, leaves)):
            alike = [leaf for leaf in leaves if len(leaf) == length]
            table, shares = np.array(alike, np.int32), np.array([leaves[e] for e in alike], float)
            for at in range(length - 1) if steer else ():
                assert steer
                shares *= steer(table[:, :at], table[:, at])
            yield table[:, :-1], table[:, -1].astype(np.intp), shares / self.count

    @cached_property
    def _splits(self) -> tuple[Indices, Indices]:
        """The tree and the test of every split."""
        codes = np.frombuffer(b"".join([tree.plan for tree in self._trees]), "<i4")
        sizes = np.array([tree.leaves - 1 for tree in self._trees], np.intp)
        return np.arange(self.count).repeat(sizes), codes[codes > 0].astype(np.intp)

    def _asks(self, tests: Marks) -> Marks:
        trees, asked = self._splits
        return np.bincount(trees[tests[asked]], minlength=self.count) > 0
