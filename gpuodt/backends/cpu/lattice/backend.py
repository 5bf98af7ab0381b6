"""The buffers of the lattice's kernel, and what a fill will take."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.cpu.lattice import kernel
from gpuodt.backends.cpu.lattice.leaves import Pricing, Scoring
from gpuodt.backends.cpu.target import FLAVOUR
from gpuodt.backends.lattice import Axis, Effort, Fill, Lattice
from gpuodt.backends.protocol import Stop
from gpuodt.objectives.leaves import POISSON, Leaf


def fill(job: Fill, stop: Stop) -> NDArray[Any]:
    lattice, leaf = job.lattice, job.lattice.leaf
    assert leaf is None or isinstance(leaf, Leaf)
    width, padded, size = lattice.width, _padded(lattice), lattice.n_layers * lattice.width
    levels, n_sums = _levels(lattice)
    sums = np.zeros(n_sums, np.float64 if leaf else lattice.cost_type)
    atoms = job.line_sums().reshape(-1, width)
    sums[: len(atoms) * padded].reshape(-1, padded)[:, :width] = atoms
    costs = np.empty(size + padded, lattice.cost_type)
    most_splits = sum(max(map(len, axis.splits)) for axis in lattice.axes)
    kernel.fill(
        tuple(lattice.tables()),
        np.array(levels, np.int64),
        _within_line(lattice.axes[-1]),
        np.zeros(0, np.int64) if job.starts is None else job.starts,
        Pricing(lattice.channels, padded, job.min_leaf, job.error, job.split, job.illegal),
        None if leaf else True,
        Scoring(leaf.kind, float(leaf.unit)) if leaf else None,
        sums,
        np.zeros((5, max(2 * most_splits, len(levels) + 1)), np.int64),
        costs,
        stop.flag,
    )
    stop.check()
    return costs[:size].reshape(-1, width)


def effort(lattice: Lattice) -> Effort:
    itemsize = lattice.cost_type.itemsize
    vectors = _padded(lattice) * itemsize / FLAVOUR.vector_bytes
    scoring = 0.0 if lattice.leaf is None else 1e-8 if lattice.leaf.kind == POISSON else 2e-9
    a_line = 1e-8 + vectors * (scoring + 1.5e-9 * lattice.channels)
    a_layer = vectors * (1e-8 + 1.5e-9 * lattice.line_splits) + 1e-9 * lattice.axes[-1].n_splits
    seconds = 4e-4 + 3e-9 * lattice.n_sums + lattice.n_lines * a_line + lattice.n_layers * a_layer
    return Effort(seconds, lattice.nbytes + _levels(lattice)[1] * itemsize)


def _padded(lattice: Lattice) -> int:
    """The width in whole vectors."""
    lanes = FLAVOUR.vector_bytes // lattice.cost_type.itemsize
    return -(-lattice.width // lanes) * lanes


def _levels(lattice: Lattice) -> tuple[list[tuple[int, int, int, int]], int]:
    """The kernel's `levels`, and the size of its `sums`."""
    size = used = lattice.n_sums // lattice.width * _padded(lattice)
    levels, stride = [], lattice.n_lines
    for axis in lattice.axes[:-1]:
        size, stride = size // axis.n_atoms, stride // axis.n_states
        levels.append((axis.n_atoms, stride, size, used))
        used += (axis.n_states - axis.n_atoms) * size
    return levels, used


def _within_line(axis: Axis) -> NDArray[np.uint16]:
    """[splits, (state, no, yes)] by height. Neighbours differ in state, so none has to wait."""
    splits = sorted(
        (height, slot, state, no, yes)
        for state, height in enumerate(axis.height)
        for slot, (no, yes) in enumerate(axis.splits[state])
    )
    return np.array([number for split in splits for number in split[2:]], np.uint16).reshape(-1, 3)
