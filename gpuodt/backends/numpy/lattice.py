"""The lattice in NumPy: leaves by matrix products, then splits for whole waves of lines."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.lattice import BASE, FIRST_INPUT, ROWS, Effort, Fill, Lattice
from gpuodt.backends.protocol import Stop
from gpuodt.objectives.leaves import Reals

_PART_NUMBERS = 1 << 18  # in the arrays of one step


def fill(job: Fill, stop: Stop) -> NDArray[Any]:
    lattice = job.lattice
    costs = np.empty((lattice.n_layers, lattice.width), lattice.cost_type)
    starts = np.arange(lattice.n_lines + 1) if job.starts is None else job.starts
    done = 0
    for sums in _sums_by_line(job.line_sums(), [axis.members() for axis in lattice.axes[:-1]]):
        stop.check()
        first = starts[done : done + len(sums) + 1]
        if (kept := first[1:] > first[:-1]).any():
            costs[first[:-1][kept]] = _leaves(job, sums[kept].swapaxes(0, 1))
        done += len(sums)

    splitter, step = _Splitter(lattice, costs, starts), max(1, _PART_NUMBERS // lattice.width)
    if lattice.depth is None:
        rounds: Any = ((lines, 0, 0) for lines in lattice.waves())
    else:
        layers = np.diff(starts)
        rounds = ((np.flatnonzero(layers > d + 1), d, d + 1) for d in range(lattice.depth))
    for lines, source, target in rounds:
        for at in range(0, len(lines), step):
            stop.check()
            splitter.split(lines[at : at + step], source, target)
    return costs


def effort(lattice: Lattice) -> Effort:
    last, lines = lattice.axes[-1], lattice.axes[:-1]
    rounds = lattice.depth or 1 + sum(axis.height[-1] for axis in lines)
    steps = rounds + lattice.n_layers * lattice.width / _PART_NUMBERS
    calls = 2e-6 * last.n_splits + 2e-5 * sum(len(axis.splits[-1]) for axis in lines)
    splits = lattice.line_splits * (4e-8 + 3e-10 * lattice.width * lattice.cost_type.itemsize)
    leaves = lattice.n_lines * lattice.width * (8e-9 + 3e-9 * lattice.channels)
    seconds = 3e-4 + steps * calls + leaves + lattice.n_layers * (splits + 5e-10 * last.n_splits)
    a_line = lattice.channels * lattice.width
    part = min(max(_PART_NUMBERS, a_line), lattice.n_lines * a_line)
    return Effort(seconds, lattice.nbytes + 8 * lattice.n_sums + 28 * lattice.n_lines + 80 * part)


def _sums_by_line(sums: Reals, members: list[Reals]) -> Iterator[Reals]:
    """From sums [atoms of these axes, channels, width] to those of their lines, in parts."""
    shape = sums.shape[1:]
    if members and prod(map(len, members)) * prod(shape) > _PART_NUMBERS:
        for state in members[0]:
            within = state @ sums.reshape(len(state), -1)
            yield from _sums_by_line(within.reshape(-1, *shape), members[1:])
        return
    n_lines = 1
    for matrix in members:
        sums = matrix @ sums.reshape(n_lines, matrix.shape[1], -1)
        n_lines *= len(matrix)
    yield sums.reshape(-1, *shape)


def _leaves(job: Fill, sums: Reals) -> NDArray[np.int64]:
    """From sums [channels, lines, width]."""
    if (leaf := job.lattice.leaf) is None:
        rows = sums.sum(axis=0)
        errors = rows - sums.max(axis=0)
    else:
        rows, errors = sums[ROWS], sums[BASE] - leaf.scores(sums[FIRST_INPUT:])
    costs = errors.astype(np.int64) * job.error + job.split
    return np.where(rows >= job.min_leaf, costs, job.illegal)


class _Splitter:
    def __init__(self, lattice: Lattice, costs: NDArray[Any], starts: NDArray[np.int64]) -> None:
        self._lattice, self._costs, self._starts = lattice, costs, starts
        self._tables = lattice.tables()

    def split(self, lines: NDArray[np.intp], source: int, target: int) -> None:
        """Try every split of some lines, with sides from one layer, and write another."""
        costs, starts, axes = self._costs, self._starts, self._lattice.axes
        first_state, first_split, splits = self._tables
        best, stride = costs.take(starts[lines] + source, axis=0), self._lattice.n_lines
        before = best.T.copy() if source < target else None
        for axis, first in zip(axes[:-1], first_state, strict=False):
            stride //= axis.n_states
            states = lines // stride % axis.n_states
            begin, end = first_split[first + states], first_split[first + states + 1]
            for slot in range((end - begin).max()):
                have = np.flatnonzero(begin + slot < end)
                sides = lines[have] + (splits[begin[have] + slot].T - states[have]) * stride
                no, yes = costs.take(starts[sides] + source, axis=0)
                best[have] = np.minimum(best.take(have, axis=0), no + yes)

        best = best.T.copy()
        before = best if before is None else before
        for cell, within in zip(best, axes[-1].splits, strict=True):
            for no, yes in within:
                np.minimum(cell, before[no] + before[yes], out=cell)
        costs[starts[lines] + target] = best.T
