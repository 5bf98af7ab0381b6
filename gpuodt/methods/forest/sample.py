"""The training rows as the masters see them, and what every master offers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import MAX_CLASSES, Bitsets
from gpuodt.data.ranks import Ranks
from gpuodt.data.weights import rescale

Reals = NDArray[np.float64]
Ballot = NDArray[np.uint8]  # [rows]: the class that one tree votes for

# Gives the seconds that are left, and raises once there are none.
Poll = Callable[[], float]


@dataclass(frozen=True)
class Sample:
    """Rows of one class that answer every test alike have one margin, and so are one row here."""

    rows: NDArray[np.intp]  # one row of the table for each
    labels: NDArray[np.uint8]
    shares: Reals  # of the training weight
    n_classes: int  # at least 2, so that a lone class has a margin too

    @classmethod
    def of(
        cls, bits: Bitsets, labels: NDArray[np.uint8], n_classes: int, weights: Reals | None
    ) -> Self:
        assert bits.slots is not None
        alike = bits.groups() if isinstance(bits, Ranks) else bits.slots
        keys = alike.astype(np.int64) * MAX_CLASSES + labels
        _, rows, groups = np.unique(keys, return_index=True, return_inverse=True)
        totals = np.bincount(groups, None if weights is None else rescale(weights).values)
        return cls(rows, labels[rows], totals / totals.sum(), max(n_classes, 2))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def is_wrong(self) -> NDArray[np.bool_]:
        """[rows, classes]: the classes that a row has a margin over."""
        return self.labels[:, None] != np.arange(self.n_classes)

    def spread(self, by_row: Reals) -> Reals:
        """[rows, classes]: each row's number in equal parts on its wrong classes."""
        return self.is_wrong * (by_row / (self.n_classes - 1))[:, None]

    def margins(self, ballots: list[Ballot], weights: Reals) -> Reals:
        """[rows, classes], which is zero at a row's own class."""
        votes = np.zeros((len(self), self.n_classes))
        starts = np.arange(0, votes.size, self.n_classes)
        flat = votes.ravel()
        for tree in np.flatnonzero(weights):
            flat[starts + ballots[tree]] += weights[tree]
        return flat[starts + self.labels, None] - votes

    def rewards(self, duals: Reals) -> Reals:
        """[rows, classes]: what a vote adds to a tree's edge. A negative dual favours its class."""
        return np.where(self.is_wrong, -duals, duals.sum(axis=1, keepdims=True))

    def edge(self, duals: Reals, ballot: Ballot) -> float:
        return float(self.rewards(duals)[np.arange(len(self)), ballot].sum())

    def error(self, ballot: Ballot) -> float:
        return float(self.shares[ballot != self.labels].sum())


class Answer(NamedTuple):
    """A master's optimum over the trees so far."""

    weights: Reals  # by tree: from 0, with a sum of 1
    value: float  # recounted from the weights
    duals: Reals


class Master(Protocol):
    def add(self, ballot: Ballot) -> None: ...

    def solve(self, poll: Poll) -> Answer: ...

    def value(self, margins: Reals) -> float: ...

    def allowance(self, duals: Reals) -> float:
        """The most by which any forest's value exceeds its edge under these duals.

        It holds for any duals that add up to 1 and have the right signs, so that no bound rests on
        the tolerances of a solver.
        """


class MasterFailed(Exception):
    """The solver gave up, for a numerical reason."""


def as_weights(values: Reals) -> Reals:
    """A solver's values, without its noise."""
    kept = np.where(values > 1e-11 * values.max(), values, 0.0)
    return kept / kept.sum()
