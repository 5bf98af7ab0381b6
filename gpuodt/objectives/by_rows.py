"""Losses that no sum of statistics gives, so that each leaf is costed from its rows."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets
from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.prices import NO_BOUND, Prices
from gpuodt.objectives.protocol import Sides

# A survey's channels: the rows that pass, and the errors of those that pass and of the others.
PASSING, YES, NO = range(3)

REFERENCE_BITS = 38  # a typical cost is scaled to this many bits
ROUNDING_PRICE = 4

# From the places in `order` of a cover's rows, and [rows, leaves] marks, to each leaf's errors.
LeafErrors = Callable[[NDArray[np.intp], NDArray[np.bool_]], Reals]


@dataclass(frozen=True)
class ByRows:
    """A `Loss`. `errors` is asked only about leaves that hold the minimum leaf size."""

    data: Bitsets  # from `pack_groups`
    order: NDArray[np.intp]  # the rows of the table, as `errors` wants them
    errors: LeafErrors
    tick: float
    bounded: bool  # no leaf has errors below 0
    leaf_seconds: float
    # For absolute error, which has a compiled twin: the values and weights in `order`, in ticks.
    deviations: tuple[Reals, Reals] | None = None

    channels = 3

    def prices(self, split_penalty: float) -> Prices:
        prices = Prices.in_ticks(split_penalty, self.tick, ROUNDING_PRICE)
        return replace(prices, least=0 if self.bounded else NO_BOUND, repeatable=False)

    def sides(self, counts: NDArray[np.int64]) -> Sides:
        passing, yes, no = counts[:, :-1].transpose(2, 0, 1)
        floor = np.full(len(counts), 0 if self.bounded else NO_BOUND)
        rows = np.stack([passing[:, :1] - passing, passing])
        return Sides(rows, np.stack([no, yes]), -(no + yes).astype(np.float64), floor)

    def leaf_errors(self, totals: NDArray[np.int64]) -> NDArray[np.int64]:
        return totals[:, YES]

    def fingerprint(self) -> bytes:
        assert self.deviations
        return hashlib.sha256(np.vstack([self.order, *self.deviations]).data).digest()
