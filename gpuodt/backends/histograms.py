"""The contract of the histogram sweep, which solves a block whose tests lie on a few axes.

A row has one *bin* on each axis: its atom, or else the first literal that holds for it, or one past
the last. A joint histogram of some axes, with running sums along the nested ones, therefore gives
the cells of all tuples of their tests from one pass over the rows, where bitsets take one for each.

A block of depth d is swept by tuples of d - 1 tests, with the best stump in each of their cells.
A *pattern* names the axis of each test, and stands for all such tuples. Shorter tuples are padded
in front with position 0, which every row passes and which is alone on axis 0.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from math import comb
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.protocol import Stop

MAX_AXIS = 63  # tests, and atoms
SLOTS = 4  # of a pattern, whatever the depth


@dataclass(frozen=True)
class Grid:
    """A cover, and its tests in the order of their axes."""

    itemset: tuple[int, ...]
    n_rows: int
    literals: tuple[int, ...]  # by position; position 0 has literal 1
    starts: tuple[int, ...]  # [axes + 1]: the first position of each axis, beginning 0, 1
    is_nested: tuple[bool, ...]  # [axes]: as in `nesting.Axis`; true for axis 0
    depth: int  # from 2 to 5
    min_leaf: int
    sized: bool  # as in `Sweep`
    atoms: tuple[tuple[int, ...], ...] = ()  # [axes], as in `nesting.Axis`, if any axis has them
    levels: tuple[int, ...] = ()  # [axes], from 0 for the coarsest, if any axis is finer

    @property
    def width(self) -> int:
        return len(self.literals)

    @property
    def shape(self) -> tuple[int, int, int, int]:
        """Of a sweep's answer: [tuple, answer to its first test, size, answers to the last two].

        Its tuples p <= q <= r have up to d - 2 tests, or one at depth 2, and are numbered by
        `offsets`. The last index is (answer to q) + 2 * (answer to r), and "yes" means that the
        position's literal holds. Below depth 5, p is 0, and has one answer only.

        The sizes are the best subtrees of at most 1, 2, 3 and 4 leaves, or of 2 and 4 unless it is
        `sized`. Each is as in `Subtrees.errors`, but holds the subtree's *score*, negated: right
        rows less wrong rows in int32, or the sum of its `Sums` leaves' scores in int64. That spares
        counting the cells' own rows. ILLEGAL or ILLEGAL_TICKS stands where no subtree qualifies or
        has been met. A cell that answers "no" to position 0 may hold anything.
        """
        n_tuples = int(self.offsets[:, -1].sum()) + 1
        return n_tuples, 1 + (self.depth == 5), 4 if self.sized else 2, 4

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """[3, width]: the tuple p, q, r has the number offsets[0, p] + [1, q] + [2, r]."""
        x = np.arange(self.width)
        counts = [0 * x, 0 * x, x, x * (x + 1) // 2, x * (x + 1) * (x + 2) // 6]
        return np.array(counts[max(self.depth - 3, 0) :][:3], np.int64)

    @cached_property
    def patterns(self) -> NDArray[np.int32]:
        """[patterns, SLOTS]: all of them, each in rising order, by `stage` and falling last axis.

        So the trees with a test of the last axis on top are complete first. Within a stage, the
        patterns that `dense_axes` gives the same axes follow each other.
        """
        pad, axes = (0,) * (SLOTS + 1 - self.depth), range(len(self.is_nested))
        every = [pad + each for each in combinations_with_replacement(axes, self.depth - 1)][1:]
        every.sort(key=lambda each: [-axis for axis in reversed(dense_axes(each, self.depth))])
        if self.levels:
            every.sort(key=self.stage)
        return np.array(every, np.int32).reshape(-1, SLOTS)

    def holds(self, axis: int) -> list[int]:
        """For each position of an axis, a bit for each bin where its literal holds."""
        tests = range(self.starts[axis + 1] - self.starts[axis])
        if self.atoms and (atoms := self.atoms[axis]):
            return [sum((atom >> at & 1) << n for n, atom in enumerate(atoms)) for at in tests]
        return [(2 << at) - 1 if self.is_nested[axis] else 1 << at for at in tests]

    def stage(self, pattern: Any) -> list[int]:
        """The levels of the coarsest cells that a pattern offers a test to, the finer first."""
        return sorted((self.levels[axis] for axis in pattern[1 - self.depth :]), reverse=True)[1:]

    def n_tuples(self, patterns: NDArray[np.int32]) -> NDArray[np.float64]:
        """How many tuples each pattern stands for."""
        lengths, count = np.diff(self.starts), np.ones(len(patterns))
        repeats = np.zeros(len(patterns))
        for slot in range(SLOTS):
            axis = patterns[:, slot]
            repeats = np.where((axis == patterns[:, slot - 1]) & (slot > 0), repeats + 1, 0)
            count *= np.where(axis > 0, np.maximum(lengths[axis] - repeats, 0) / (repeats + 1), 1)
        return count

    @property
    def n_passes(self) -> int:
        """Over the rows, for all patterns: one for each set of axes."""
        return sum(comb(len(self.is_nested) - 1, size) for size in range(1, self.depth))


def dense_axes(pattern: Any, depth: int) -> list[int]:
    """The axes whose whole histogram a kernel keeps. It takes one more a bin at a time."""
    axes = sorted(set(pattern) - {0})
    return axes[1:] if len(axes) == depth - 1 > 1 else axes


class HistogramSweep(NamedTuple):
    """Some of a grid's patterns. The answers to several merge by `np.minimum`.

    A tuple gives its own cells their leaves and stumps. It also offers each of its tests, over the
    leaves and stumps of both sides, to the cells of the others.
    """

    grid: Grid
    patterns: NDArray[np.int32]
    first: int  # they are among `grid.patterns[first:last]`
    last: int
    n_subtrees: int  # of depth 2, that it completes


class Rates(NamedTuple):
    """Rough seconds for the steps of a grid's sweep, on the scale of `triple_seconds`."""

    start: float  # to bin the rows
    each_pass: float
    each_tuple: float
    nbytes: int  # on the host, with one thread at work, besides the answers

    def seconds(self, grid: Grid) -> float:
        """For all its patterns."""
        n_tuples = comb(grid.width, grid.depth - 1)
        return self.start + grid.n_passes * self.each_pass + n_tuples * self.each_tuple


class HistogramSweeper(Protocol):
    """Bound to the data and the loss of a back end. Several threads may call it at once."""

    @property
    def streams(self) -> int: ...

    @property
    def batch_seconds(self) -> float: ...

    def rates(self, grid: Grid) -> Rates | None:
        """None if the device has no room for it, or would go too long without seeing a stop."""

    def sweep(self, job: HistogramSweep, stop: Stop, /) -> NDArray[Any]:
        """An array of `Grid.shape`. Raises `Cancelled` soon after `stop` is set."""

    def close(self) -> None:
        """Let go of the binned rows."""
