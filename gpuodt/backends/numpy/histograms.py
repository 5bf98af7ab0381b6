"""The histogram sweep in NumPy: `bincount` for the rows, and matrix products for the cells."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.histograms import Grid, HistogramSweep, Rates
from gpuodt.backends.protocol import ILLEGAL, ILLEGAL_TICKS, Stop
from gpuodt.data.bitsets import Bitsets, unpack
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.sums import ROWS, Sums


class NumpyHistograms:
    """Implements `HistogramSweeper`, for counted errors if there are no `sums`."""

    streams = 1
    batch_seconds = 0.01

    def __init__(self, data: Bitsets, sums: Sums | None) -> None:
        self._data, self._sums = data, sums
        self._channels = sums.channels - ROWS if sums else data.n_classes
        self._rows: _Rows | None = None

    def rates(self, grid: Grid) -> Rates:
        stored, n_axes = min(grid.n_rows, self._data.n_stored), len(grid.is_nested)
        counts = stored * n_axes * (self._channels if self._sums else 1)
        # Patterns share no pass, and each bin of the first axes takes several calls.
        steps = (grid.width / n_axes) ** max(grid.depth - 3, 0) * n_axes
        each_pass = (8e-9 * counts + 6e-5 * steps) * len(grid.patterns) / grid.n_passes
        each_tuple = 2e-8 * grid.width * self._channels * 2 ** (grid.depth - 1)
        bins = max(*np.diff(grid.starts) + 1, *map(len, grid.atoms))
        cells = (2 * bins) ** 2 * grid.width * self._channels
        nbytes = stored * (n_axes + 8 * self._channels + 48) + 64 * int(cells)
        return Rates(2e-9 * stored * grid.width, each_pass, each_tuple, nbytes)

    def sweep(self, job: HistogramSweep, stop: Stop, /) -> NDArray[Any]:
        grid = job.grid
        if not (self._rows and self._rows.grid == grid):
            self._rows = _Rows(self._data, self._sums, grid, stop)
        rows, best = self._rows, np.full(grid.shape, -np.inf)
        for first, second, *last_two in job.patterns.tolist():
            outer = {}
            for z, a, say_z, say_a, sums in rows.by_first_two(first, second, last_two, stop):
                outer[say_z, say_a] = self._stumps(rows.cells(sums, last_two), grid.min_leaf)
                if say_z and say_a:
                    _credit(grid, best, z, a, last_two, outer)
        illegal = np.int64(ILLEGAL_TICKS) if self._sums else np.int32(ILLEGAL)
        return np.where(best > -np.inf, -best, illegal).astype(illegal.dtype)

    def close(self) -> None:
        self._rows = None

    def _stumps(self, passing: Reals, min_leaf: int) -> Reals:
        """From [channel, ..., position] to the scores [leaf or stump, ...]."""
        yes, no = (self._scores(side, min_leaf) for side in (passing, passing[..., :1] - passing))
        return np.array([yes[..., 0], np.maximum(yes[..., 0], (yes + no).max(axis=-1))])

    def _scores(self, sums: Reals, min_leaf: int) -> Reals:
        if self._sums:
            rows, scores = sums[0], self._sums.leaf.scores(sums[self._sums.first_input - ROWS :])
        else:
            rows = sums.sum(axis=0)
            scores = 2 * sums.max(axis=0) - rows
        return np.where(rows < min_leaf, -np.inf, scores) if min_leaf > 1 else scores


class _Rows:
    """A grid's rows in their bins."""

    def __init__(self, data: Bitsets, sums: Sums | None, grid: Grid, stop: Stop) -> None:
        self.grid = grid
        stored = np.flatnonzero(unpack(data.cover(grid.itemset)))
        self._bins = np.zeros((len(grid.is_nested), len(stored)), np.uint8)
        self._holds = [np.ones((1, 1))]  # by axis: [position, bin]
        for axis, is_nested in enumerate(grid.is_nested[1:], 1):
            literals = grid.literals[grid.starts[axis] : grid.starts[axis + 1]]
            n, answers = len(literals), np.zeros(len(stored), np.int64)
            for at, literal in enumerate(literals):
                stop.check()
                answers |= unpack(data.cover([literal]))[stored].astype(np.int64) << at
            if grid.atoms and (atoms := grid.atoms[axis]):
                self._bins[axis] = np.searchsorted(atoms, answers)
                self._holds.append((atoms >> np.arange(n)[:, None] & 1).astype(np.float64))
            else:
                # The zeros below the lowest bit that is set, if there is one.
                self._bins[axis] = np.minimum(
                    np.bitwise_count((~answers & answers - 1).view(np.uint64)), n
                )
                self._holds.append(np.tri(n, n + 1) if is_nested else np.eye(n, n + 1))
        if sums:
            self._values = np.ascontiguousarray(sums.statistics[stored, ROWS:].T)
            self._classes, self._n_classes = np.zeros(len(stored), np.int32), 1
        else:
            segments = data.segment_start.searchsorted(stored // 64, side="right") - 1
            self._values = data.segment_weight[None, segments].astype(np.float64)
            self._classes, self._n_classes = data.segment_class[segments], data.n_classes

    def by_first_two(
        self, first: int, second: int, last_two: list[int], stop: Stop
    ) -> Iterator[tuple[int, int, int, int, Reals]]:
        """Positions z < a of two axes and their answers, "yes" last, with their `_count`."""
        starts, everyone = self.grid.starts, np.arange(self._bins.shape[1])
        new = self._holds[second] > 0  # [position, bin]: what a running sum lacks
        if is_nested := self.grid.is_nested[second]:
            new = np.diff(new, axis=0, prepend=False)
        for z, holds in enumerate(self._holds[first], starts[first]):
            says = holds[self._bins[first]]
            sides = {say: everyone[says == say] for say in ((0, 1) if z else (1,))}
            wholes = {say: self._count(rows, last_two) for say, rows in sides.items()}
            passing = dict.fromkeys(sides, np.zeros(1))
            for a, adds in enumerate(new, starts[second]):
                for say, rows in sides.items():
                    stop.check()
                    added = rows[adds[self._bins[second, rows]]]
                    more = self._count(added, last_two) if a else wholes[say]
                    passing[say] = more + passing[say] if is_nested else more
                    if a > z or not z:
                        if a:
                            yield z, a, say, 0, wholes[say] - passing[say]
                        yield z, a, say, 1, passing[say]

    def cells(self, sums: Reals, axes: list[int]) -> Reals:
        """From bins to [channel, answer to b, b, answer to i, i, position]."""
        first, second = (np.concatenate([1 - self._holds[x], self._holds[x]]) for x in axes)
        by_b = first @ sums.reshape(*sums.shape[:2], -1)
        both = second @ by_b.reshape(*by_b.shape[:2], *sums.shape[2:])
        return both.reshape(len(sums), 2, len(first) // 2, 2, len(second) // 2, -1)

    def _count(self, rows: NDArray[np.intp], axes: list[int]) -> Reals:
        """[channel, bin of one axis, bin of the other, position]: the rows that pass there."""
        shape = self._n_classes, *(self._holds[axis].shape[1] for axis in axes)
        bins, values = self._bins[:, rows], self._values[:, rows]
        cell = np.ravel_multi_index((self._classes[rows], *bins[axes]), shape)
        parts = []
        for holds, last in zip(self._holds, bins, strict=True):
            n_bins = holds.shape[1]
            keys = cell * n_bins + last
            counts = np.array([np.bincount(keys, each, prod(shape) * n_bins) for each in values])
            parts.append(counts.reshape(-1, n_bins) @ holds.T)
        return np.hstack(parts).reshape(-1, *shape[1:], self.grid.width)


def _credit(
    grid: Grid, best: Reals, z: int, a: int, axes: list[int], outer: dict[tuple[int, int], Reals]
) -> None:
    """`outer` has [leaf or stump, answer to b, b, answer to i, i] by the answers to z and a."""
    b, i = (np.arange(grid.starts[axis], grid.starts[axis + 1]) for axis in axes)
    at_b, at_i = ((b[:, None] < i) & ((b > a) | (a == 0))[:, None]).nonzero()
    scores = np.full((2, 2, 2, 2, 2, len(at_b)), -np.inf)  # [kind, four answers, tuple]
    for (say_z, say_a), found in outer.items():
        scores[:, say_z, say_a] = found[:, :, at_b, :, at_i].transpose(1, 2, 3, 0)
    tests = [np.full(len(at_b), z), np.full(len(at_b), a), b[at_b], i[at_i]]

    def offer(dropped: int, by_size: list[Reals]) -> None:
        """`by_size` are [three answers, tuple], and are for the table's last sizes."""
        kept = (each for slot, each in enumerate(tests) if slot != dropped)
        number = sum(offsets[each] for offsets, each in zip(grid.offsets, kept, strict=True))
        for p, q, r in product(range(-best.shape[1], 0), (0, 1), (0, 1)):
            for size, found in enumerate(by_size, -len(by_size)):
                np.maximum.at(best[:, p, size, q + 2 * r], number, found[p, q, r])

    n_tests = (z > 0) + (a > 0) + (axes[0] > 0) + 1
    if n_tests <= max(grid.depth - 2, 1):
        leaf, stump = scores[:, 1]
        offer(0, [leaf] * grid.sized + [stump] * (2 + grid.sized))
    for dropped in range(4 - n_tests, 4) if n_tests > 1 else ():
        (leaf_no, no), (leaf_yes, yes) = np.moveaxis(scores, 1 + dropped, 0)
        fewer = [leaf_no + leaf_yes, np.maximum(leaf_no + yes, no + leaf_yes)]
        offer(dropped, fewer * grid.sized + [no + yes])
