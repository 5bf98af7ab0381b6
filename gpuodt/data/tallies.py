"""A guide as whole numbers, whose sums are exact and so do not depend on the order of the rows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import MAX_ROWS
from gpuodt.data.guide import Guide
from gpuodt.data.weights import rescale

# Whole weights stand for repeated rows up to the larger of these totals.
REPEATED_ROWS = 1 << 20
REPEATS_PER_ROW = 64

_CHUNK_ROWS = 1 << 17
_SUM_BITS = 52
_WEIGHT_BITS = 36  # few enough to forget how the weights were rounded when they were scaled


class Weighing(NamedTuple):
    weights: NDArray[np.int64] | None  # [rows]; None if they are equal
    repeats: bool  # whether a row of weight w is treated as w rows

    @classmethod
    def of(cls, weights: NDArray[np.float64] | None) -> Weighing:
        if weights is None or weights.min() == weights.max():
            return cls(None, True)
        values, _, whole = rescale(weights)
        most = min(max(REPEATED_ROWS, REPEATS_PER_ROW * len(values)), MAX_ROWS)
        if not (repeats := bool(whole and values.sum() <= most)):
            fraction, exponent = np.frexp(values)
            values = np.ldexp(np.rint(np.ldexp(fraction, _WEIGHT_BITS)), exponent)
            values = np.rint(np.ldexp(values, _SUM_BITS - 1 - math.frexp(math.fsum(values))[1]))
        return cls(values.astype(np.int64).clip(min=1), repeats)

    @property
    def copies(self) -> NDArray[np.int64] | None:
        """The number of rows that each row stands for; None if it is one."""
        return self.weights if self.repeats else None


class Leaf(NamedTuple):
    cost: float  # comparable between the ways to part one set of rows
    is_pure: bool


class Tallies:
    """What each row adds to the channels of a histogram.

    The first `n_outputs` channels are weighted outputs; a class is a one-hot output, which makes
    Gini impurity a squared error. For real outputs the weight follows. The last channel counts
    rows, if a minimum leaf size needs them and they are not the weight.
    """

    def __init__(self, guide: Guide, weighing: Weighing, n_rows: int, min_leaf: int) -> None:
        self.weights, self.repeats = weighing
        self.labels, self.n_rows = guide.classes, n_rows
        self.counts_rows = self.weights is not None and min_leaf > 1
        self.size = n_rows if self.weights is None else self.size_of(np.arange(n_rows))
        weight = n_rows if self.weights is None else int(self.weights.sum())
        self.lightest = 1 if self.repeats or self.weights is None else int(self.weights.min())
        self.row_gain = weight / self.size  # about what one row can add to a split's gain
        if self.labels is not None:
            self.n_outputs = int(self.labels[self.labels.argmax()]) + 1
            return
        self._values = _from_zero(np.zeros((n_rows, 1)) if guide.values is None else guide.values)
        if self.repeats:
            self._values = np.rint(np.ldexp(self._values, _SUM_BITS - weight.bit_length()))
        self.row_gain *= (float(self._values.max()) / 4) ** 2 or 1
        self.n_outputs = self._values.shape[1]
        weights = np.ones(n_rows, np.int64) if self.weights is None else self.weights
        self.table = np.ones((n_rows, self.n_outputs + 1 + self.counts_rows), np.int64)
        self.table[:, : self.n_outputs] = np.rint(self._values * weights[:, None])
        self.table[:, self.n_outputs] = weights

    def size_of(self, rows: NDArray[np.intp]) -> int:
        """The rows that these stand for."""
        if self.weights is None or not self.repeats:
            return len(rows)
        return int(self.weights.take(rows).sum())

    def weight_of(self, sums: NDArray[Any]) -> NDArray[Any]:
        """The weight in [channels, ...], from which outputs may have been left out."""
        if self.labels is None:
            return sums[-1 - self.counts_rows]
        return sums[: len(sums) - self.counts_rows].sum(axis=0)

    def leaf(self, rows: NDArray[np.intp]) -> Leaf:
        """The weight of the errors, or the squared error less the rows' own squares."""
        if self.labels is not None:
            votes = self.votes(rows)
            errors = float(votes.sum() - votes.max())
            return Leaf(errors, not errors)
        sums = self.table.take(rows, axis=0).sum(axis=0).astype(np.float64)
        squares = float(np.square(sums[: self.n_outputs]).sum())
        return Leaf(-squares / sums[self.n_outputs], not self.extent(rows)[1].any())

    def votes(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        """The weight of each class."""
        assert self.labels is not None
        some, rest = rows[:_CHUNK_ROWS], range(_CHUNK_ROWS, len(rows), _CHUNK_ROWS)
        weights = None if self.weights is None else self.weights.take(some)
        first = np.bincount(self.labels.take(some), weights, self.n_outputs)
        return sum((self.votes(rows[at : at + _CHUNK_ROWS]) for at in rest), first)

    def loss(self, rows: NDArray[np.intp]) -> float:
        """The weight of a leaf's errors, or its squared error."""
        if self.labels is not None:
            return self.leaf(rows).cost
        values, weights = self._values.take(rows, axis=0), self.table[rows, self.n_outputs]
        return float(weights @ np.square(values - np.average(values, 0, weights)).sum(axis=1))

    def penalty_base(self) -> float:
        """The `loss` of getting every row wrong, or for real outputs that of one leaf."""
        if self.labels is None:
            return self.loss(np.arange(self.n_rows))
        return float(self.n_rows if self.weights is None else self.weights.sum())

    def extent(self, rows: NDArray[np.intp]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """A least value of each output in these rows, and how far above it they can lie."""
        if self.labels is not None:
            return np.zeros(self.n_outputs), np.ones(self.n_outputs)
        values = self._values.take(rows, axis=0)
        low = values.min(axis=0)
        return low, values.max(axis=0) - low

    def outputs(self, rows: NDArray[np.intp], which: NDArray[np.intp]) -> Iterator[NDArray[Any]]:
        """What each of the rows adds to some outputs, an output at a time."""
        if self.labels is None:
            table = self.table.take(rows, axis=0)
            return (table[:, output] for output in which)
        labels = self.labels.take(rows)
        if self.weights is None:
            return (labels == label for label in which)
        weights = self.weights.take(rows)
        return ((labels == label) * weights for label in which)


def _from_zero(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Shift each output to start at 0, and scale all by one power of two to stay below 1."""
    halves = values / 2  # so that the range is finite
    halves -= halves.min(axis=0)
    return np.ascontiguousarray(np.ldexp(halves, -math.frexp(halves.max())[1]))
