"""Parents whose leaves are scored from class counts or sums, found as matrix products.

A *matrix* is [channel, j, n]: the sum over the rows that pass test j, within the n-th of many
covers. Since position 0 passes every row, j = 0 holds the covers' totals.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.numpy.sweep import Scores
from gpuodt.backends.protocol import ILLEGAL, Stop
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.sums import BASE, ROWS, Sums

Matrix = NDArray[Any]

_BATCH_BYTES = 1 << 17  # of a matrix: small enough for the selection to work in the cache
_PRODUCT_CELLS = 1 << 21
_STORE_BYTES = 1 << 27
_FEWEST_TRIPLES = 32  # that are scored at once, since they are the innermost axis


class _Products(ABC):
    """A `Parent`. Of the eight covers of three tests it counts one, and subtracts for the rest."""

    illegal: Any
    _most_triples = 1 << 30  # that are scored at once

    def __init__(self, answers: NDArray[np.bool_], min_leaf: int, stop: Stop) -> None:
        self._answers, self._min_leaf, self._stop = answers, min_leaf, stop
        self._rows, self.width = np.arange(len(answers)), answers.shape[1]
        self._everything = self._count(self._rows, 0)
        self._store = {0: self._everything[..., 1:]}
        self.batch_size = _BATCH_BYTES // self._everything[..., 0].nbytes

    def singles(self) -> tuple[Scores, Scores]:
        passing = self._everything
        found = [self._stumps(side) for side in (passing[..., :1] - passing, passing)]
        leaves, stumps = map(np.array, zip(*found, strict=True))
        return leaves, stumps

    def pairs(self, a: int) -> Scores:
        both, each = self._within(a)[:, 0], self._everything[:, 0]
        return self._leaves(_cells(both, each[:, a, None], each[:, a + 1 :], each[:, :1], a))

    def triples(self, a: int, batch: range) -> tuple[Scores, Scores]:
        everything, within_a = self._everything, self._within(a)
        cells = _cells(
            within_a[..., batch.start - a - 1 : batch.stop - a - 1],
            everything[..., a, None],
            everything[..., batch.start : batch.stop],
            everything[..., :1],
            a,
        )
        both = second = _chain([self._within(b) for b in batch])
        first = total = _chain([everything[..., b + 1 :] for b in batch])
        if a > 0:
            rows = np.flatnonzero(self._answers[:, a])
            both = _chain([self._count(rows[self._answers[rows, b]], b + 1) for b in batch])
            first = _chain([within_a[..., b - a :] for b in batch])
        ends = np.cumsum([0, *(self.width - 1 - b for b in batch)])
        found = np.empty((2, len(cells), 2, 2, ends[-1]), type(self.illegal))
        for at in range(0, ends[-1], self._most_triples):
            self._stop.check()
            part = slice(at, at + self._most_triples)
            passing = _cells(
                both[..., part], first[..., part], second[..., part], total[..., part], a
            )
            failing = np.repeat(cells, np.diff(ends.clip(part.start, part.stop)), axis=-1)
            failing -= passing
            for answer, side in enumerate((failing, passing)):
                found[0, ..., answer, part], found[1, ..., answer, part] = self._stumps(side)
        return found[0], found[1]

    @abstractmethod
    def _count(self, rows: NDArray[np.intp], start: int) -> Matrix:
        """The matrix within `rows` and test i, for each i from `start` on."""

    @abstractmethod
    def _leaves(self, totals: Matrix) -> Scores:
        """From totals [..., channel, n]."""

    @abstractmethod
    def _stumps(self, matrix: Matrix) -> tuple[Scores, Scores]:
        """The leaves and the best stumps, from matrices [..., channel, j, n]."""

    def _within(self, x: int) -> Matrix:
        """The matrix within tests x and i, for each i > x."""
        matrix = self._store.get(x)
        if matrix is None:
            matrix = self._count(np.flatnonzero(self._answers[:, x]), x + 1)
            if len(self._store) * self._everything.nbytes < _STORE_BYTES:
                self._store[x] = matrix
        return matrix


class CountedParent(_Products):
    """Its scores are margins, right rows less wrong rows, which add up without a cell's size.

    A channel is a class, except that two classes with no minimum leaf size share one signed
    channel. The rows come ordered by class.
    """

    illegal = np.int32(-ILLEGAL)

    def __init__(
        self,
        answers: NDArray[np.bool_],
        classes: NDArray[np.int32],
        weights: NDArray[np.int32],
        min_leaf: int,
        stop: Stop,
    ) -> None:
        total = int(weights.sum())
        self._whole = np.int16 if total < 2**15 else np.int32
        self._signs: NDArray[Any] = weights.astype(np.float32 if total <= 2**24 else np.float64)
        self._edges = np.concatenate(([0], np.flatnonzero(np.diff(classes)) + 1, [len(classes)]))
        self._signed = len(self._edges) <= 3 and min_leaf == 1
        if self._signed:
            self._signs[: self._edges[1]] *= -1
            self._edges = self._edges[[0, -1]]
        super().__init__(answers, min_leaf, stop)

    def errors(self, scores: Scores) -> Scores:
        both = self._count(self._rows, 0, np.abs(self._signs)) if self._signed else self._everything
        return (_pair_cells(both.sum(axis=0, dtype=np.int32), scores) - scores) // 2

    def _count(self, rows: NDArray[np.intp], start: int, weights: Any = None) -> Matrix:
        width, weights = self.width, self._signs if weights is None else weights
        counts = np.zeros((len(self._edges) - 1, width, width - start), self._whole)
        step = max(64, _PRODUCT_CELLS // width)
        for channel, (low, high) in enumerate(pairwise(rows.searchsorted(self._edges).tolist())):
            for at in range(low, high, step):
                self._stop.check()
                part = rows[at : min(at + step, high)]
                bits = self._answers.take(part, axis=0).astype(weights.dtype)
                product = bits.T @ (bits[:, start:] * weights[part, None])
                counts[channel] += product.astype(self._whole)
        return counts

    def _leaves(self, totals: Matrix) -> Scores:
        if self._signed:
            return np.abs(totals[..., 0, :]).astype(np.int32)
        rows = totals.sum(axis=-2, dtype=np.int32)
        margins = 2 * totals.max(axis=-2).astype(np.int32) - rows
        if self._min_leaf > 1:
            margins[rows < self._min_leaf] = self.illegal
        return margins

    def _stumps(self, matrix: Matrix) -> tuple[Scores, Scores]:
        totals = matrix[..., 0, :]
        leaves = self._leaves(totals)
        if self._signed:
            total = totals[..., 0, :].astype(np.int32)
            high = matrix.max(axis=-2)[..., 0, :].astype(np.int32)
            low = matrix.min(axis=-2)[..., 0, :].astype(np.int32)
            return leaves, np.maximum(leaves, np.maximum(2 * high - total, total - 2 * low))
        right = matrix.max(axis=-3) + (totals[..., None, :] - matrix).max(axis=-3)
        passing = matrix.sum(axis=-3, dtype=matrix.dtype)
        rows = passing[..., 0, :]
        if self._min_leaf > 1:
            right *= np.minimum(passing, rows[..., None, :] - passing) >= self._min_leaf
        split = 2 * right.max(axis=-2).astype(np.int32) - rows
        return leaves, np.where(leaves > self.illegal, np.maximum(leaves, split), leaves)


class SummedParent(_Products):
    """Its scores are the leaf function's. With a minimum leaf size, channel 0 counts rows."""

    illegal = np.float64(-np.inf)

    def __init__(
        self, answers: NDArray[np.bool_], statistics: Reals, sums: Sums, min_leaf: int, stop: Stop
    ) -> None:
        first = ROWS if min_leaf > 1 else sums.first_input
        self._leaf, self._first_input = sums.leaf, sums.first_input - first
        self._statistics, self._base = statistics[:, first:], statistics[:, BASE, None]
        super().__init__(answers, min_leaf, stop)
        self._most_triples = max(self.batch_size, _FEWEST_TRIPLES)

    def errors(self, scores: Scores) -> Scores:
        return _pair_cells(self._count(self._rows, 0, self._base)[0], scores) - scores

    def _count(self, rows: NDArray[np.intp], start: int, statistics: Any = None) -> Matrix:
        statistics = self._statistics if statistics is None else statistics
        sums = np.zeros((statistics.shape[1], self.width, self.width - start))
        step = max(64, _PRODUCT_CELLS // (2 * self.width * len(sums)))
        for at in range(0, len(rows), step):
            self._stop.check()
            part = rows[at : at + step]
            bits = self._answers[part].astype(np.float64)
            sums += bits.T @ (statistics[part].T[..., None] * bits[:, start:])
        return sums

    def _leaves(self, totals: Matrix, channel_axis: int = -2) -> Scores:
        sums = np.moveaxis(totals, channel_axis, 0)
        scores = self._leaf.scores(sums[self._first_input :])
        if self._min_leaf > 1:
            scores[sums[0] < self._min_leaf] = self.illegal
        return scores

    def _stumps(self, matrix: Matrix) -> tuple[Scores, Scores]:
        yes, no = (self._leaves(side, -3) for side in (matrix, matrix[..., :1, :] - matrix))
        return yes[..., 0, :], np.maximum(yes[..., 0, :], (yes + no).max(axis=-2))


def _chain(matrices: list[Matrix]) -> Matrix:
    return np.concatenate(matrices, axis=-1) if len(matrices) > 1 else matrices[0]


def _cells(both: Matrix, first: Matrix, second: Matrix, total: Matrix, a: int) -> Matrix:
    """[answer to the test at `a`, answer to a second, ...] by inclusion and exclusion."""
    cells = np.empty((2 if a else 1, 2, *both.shape), both.dtype)
    cells[-1, 1] = both
    np.subtract(first, both, out=cells[-1, 0])
    if a:
        np.subtract(second, both, out=cells[0, 1])
        np.subtract(total - first, cells[0, 1], out=cells[0, 0])
    return cells


def _pair_cells(both: Matrix, like: Scores) -> Matrix:
    """From what passes both a and b, what each cell holds, for the pairs in a table of scores."""
    both = both[: like.shape[-2], : like.shape[-1]]
    return _cells(both, both[:, :1], both[:1], both[0, 0], 1)
