"""The contract of the kernel that solves every cover of a few tests, from the smallest up.

An *axis* is a group of tests. Its *states* are the sets of rows that conjunctions of them reach,
and its *atoms* are the states that none of them splits. A *cell* has one state of each axis, and
stands for the rows in all of those. Cells are numbered in C order, so both sides of a split come
before the cell that it splits, and the whole cover is last. A *line* is the cells that differ in
the last axis alone.

The answer is an array [layers of all lines, cells of a line] of optimal costs. They count the price
of a split once for each leaf, so that a split costs just the sum of its sides. With no depth limit
a line has one layer. With one, it has a layer for each depth from 0 that a path to it can leave.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.objectives.leaves import LeafFunction

# The channels of a `Sums` loss in a lattice. The leaf function's inputs follow.
BASE, ROWS, FIRST_INPUT = range(3)


class Axis(NamedTuple):
    """Lists by state, in order of height. So the atoms are first, and the whole cover is last."""

    splits: list[list[tuple[int, int]]]  # the states for "no" and "yes" of each distinct split
    height: list[int]  # the most splits on a path from it to an atom
    asked: list[int]  # the fewest splits on a path from the whole cover to it

    @property
    def n_states(self) -> int:
        return len(self.splits)

    @property
    def n_atoms(self) -> int:
        return self.height.count(0)

    @property
    def n_splits(self) -> int:
        return sum(map(len, self.splits))

    def members(self) -> NDArray[np.float64]:
        """[states, atoms]: 1 where the state holds the atom."""
        members = np.eye(self.n_states, self.n_atoms)
        for state in range(self.n_atoms, self.n_states):
            no, yes = self.splits[state][0]
            np.add(members[no], members[yes], out=members[state])
        return members


class Tables(NamedTuple):
    """The axes for compiled code. States are numbered through all axes, except within `splits`."""

    first_state: NDArray[np.int64]  # [axes + 1]
    first_split: NDArray[np.int64]  # [states + 1]
    splits: NDArray[np.int64]  # [splits, answer]


@dataclass(frozen=True)
class Lattice:
    """All that decides the time and the memory of a fill."""

    axes: tuple[Axis, ...]  # at least two
    depth: int | None
    channels: int
    leaf: LeafFunction | None  # None counts errors, with a channel for each class
    cost_type: np.dtype[Any]  # it holds two illegal costs, and the rows if errors are counted

    @property
    def width(self) -> int:
        return self.axes[-1].n_states

    @cached_property
    def n_lines(self) -> int:
        return prod(axis.n_states for axis in self.axes[:-1])

    @cached_property
    def n_layers(self) -> int:
        if self.depth is None:
            return self.n_lines
        lines = reduce(np.convolve, (np.bincount(axis.asked) for axis in self.axes[:-1]))
        return int(lines @ np.maximum(self.depth + 1 - np.arange(len(lines)), 0))

    @property
    def line_splits(self) -> float:
        """The mean number of splits that lead from a cell to other lines."""
        return sum(axis.n_splits / axis.n_states for axis in self.axes[:-1])

    @property
    def n_sums(self) -> int:
        """The size of `Fill.line_sums`."""
        return prod(axis.n_atoms for axis in self.axes[:-1]) * self.channels * self.width

    @property
    def nbytes(self) -> int:
        """Of the answer, the job and its `line_sums`. A back end's own buffers come on top."""
        starts = 0 if self.depth is None else 12 * self.n_lines
        return self.n_layers * self.width * self.cost_type.itemsize + starts + 16 * self.n_sums

    def by_line(self, by_state: list[list[int]]) -> NDArray[np.int16]:
        """For each line, the sum of a number for each of its states."""
        total = np.zeros(1, np.int16)
        for numbers in reversed(by_state[: len(self.axes) - 1]):
            total = np.add.outer(np.array(numbers, np.int16), total).ravel()
        return total

    def starts(self) -> NDArray[np.int64] | None:
        """[lines + 1]: each line's first layer, if there is a depth limit."""
        if self.depth is None:
            return None
        starts = np.zeros(self.n_lines + 1, np.int64)
        starts[1:] = np.maximum(self.depth + 1 - self.by_line([a.asked for a in self.axes]), 0)
        return np.cumsum(starts, out=starts)

    def waves(self) -> list[NDArray[np.intp]]:
        """The lines by height. Each needs only those of earlier waves."""
        heights = self.by_line([axis.height for axis in self.axes])
        return np.split(heights.argsort(kind="stable"), np.bincount(heights).cumsum()[:-1])

    def tables(self) -> Tables:
        by_state = [splits for axis in self.axes for splits in axis.splits]
        sides = [side for splits in by_state for split in splits for side in split]
        return Tables(
            np.array([0, *accumulate(axis.n_states for axis in self.axes)], np.int64),
            np.array([0, *accumulate(map(len, by_state))], np.int64),
            np.array(sides, np.int64).reshape(-1, 2),
        )


class Effort(NamedTuple):
    seconds: float  # roughly
    nbytes: int  # at most, on the host


class Fill(NamedTuple):
    """A lattice with its rows and prices."""

    lattice: Lattice
    starts: NDArray[np.int64] | None  # the lattice's
    sums: NDArray[np.float64]  # [atoms of all axes but the last, channels, atoms of the last]
    min_leaf: int
    error: int
    split: int
    illegal: int  # the cost of a cell below the minimum leaf size, which no other cell reaches

    def line_sums(self) -> NDArray[np.float64]:
        """`sums` for every state of the last axis. They are whole numbers, so this is exact."""
        members = self.lattice.axes[-1].members()
        sums = self.sums.reshape(-1, members.shape[1]) @ members.T
        return sums.reshape(*self.sums.shape[:2], -1)
