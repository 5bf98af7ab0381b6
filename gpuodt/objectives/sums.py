"""Losses that a leaf function reads off sums of row statistics.

Statistics are whole numbers held in doubles, and no channel's magnitudes add up to 2**52. Sums and
differences of them are therefore exact, in any order and on every back end.
"""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets, pack_weighted
from gpuodt.data.weights import rescale
from gpuodt.objectives.leaves import IN_PYTHON, LEAST_SUM, SQUARED, Leaf, LeafFunction, Reals
from gpuodt.objectives.prices import NO_BOUND, Prices
from gpuodt.objectives.protocol import Sides, both_sides

# The channels. The leaf function's inputs follow, or begin with ROWS.
BASE, FLOOR, WORST_COST, ROWS = range(4)

TICK_BITS = 48  # costs are scaled to at most this many bits
SUM_BITS = 51  # and inputs to this many
MAX_INPUTS = 1024


class Counted(NamedTuple):
    """Rows whose statistics, but for FLOOR, depend on their class alone. Popcounts add them up."""

    data: Bitsets  # from `pack_weighted`, with the columns of the `Sums`
    statistics: Reals  # [classes, channels], of one row; FLOOR is zero


@dataclass(frozen=True)
class Sums:
    """A `Loss`, and all that a back end needs for it: errors are BASE less the leaf's score."""

    data: Bitsets  # from `pack_groups`
    statistics: Reals  # [64 * words, channels], by stored row; zero where there is none
    first_input: int  # ROWS or ROWS + 1
    leaf: LeafFunction
    tick: float  # the user's objective is `offset + tick * errors`
    offset: float = 0.0
    rounding_price: int = 0
    bounded: bool = True  # no leaf has errors below its FLOOR
    bias: float = 0.0  # the most ticks that BASE and the arithmetic of scores add to a tree
    drift: float = 0.0  # how far rounding moved the inputs, in the objective's own measure
    counted: Counted | None = None

    @property
    def channels(self) -> int:
        return int(self.statistics.shape[1])

    def prices(self, split_penalty: float) -> Prices:
        return replace(
            Prices.in_ticks(split_penalty, self.tick, self.rounding_price),
            offset=self.offset,
            least=0 if self.bounded else NO_BOUND,
            repeatable=self.leaf.kind != IN_PYTHON,
        )

    def sides(self, counts: Reals) -> Sides:
        sums = both_sides(counts, np.float64)
        inputs = sums[self.first_input :]
        scores = self.leaf.scores(inputs)
        merit = _gini(inputs, sums[WORST_COST]) if self.leaf.kind == LEAST_SUM else scores
        _, floor, worst_costs, rows = sums[: ROWS + 1].astype(np.int64)
        floor = floor[1, :, 0] + (0 if self.bounded else NO_BOUND)
        errors = (sums[BASE] - scores).astype(np.int64)
        return Sides(rows, errors, merit[0] + merit[1], floor, worst_costs)

    def leaf_errors(self, totals: Reals) -> NDArray[np.int64]:
        return (totals[:, BASE] - self.leaf.scores(totals.T[self.first_input :])).astype(np.int64)

    def fingerprint(self) -> bytes:
        digest = hashlib.sha256(repr((self.leaf, self.tick, self.offset)).encode())
        digest.update(self.statistics.data)
        return digest.digest()


def _gini(savings: Reals, worst_costs: Reals) -> Reals:
    """The spread of the predictions' costs. For weighted classes it ranks as Gini gain does."""
    total = savings.sum(axis=0)
    spread = (savings * savings).sum(axis=0) - total * total / (len(savings) + 1)
    return spread / np.maximum(worst_costs, 1.0)


def scale_to(bits: int, total: float) -> float:
    """The power of two that takes `total` to between 2 ** (bits - 1) and 2 ** bits."""
    return math.ldexp(1.0, min(bits - math.frexp(total)[1], 1000))


def whole_weights(weights: Reals | None, n_rows: int) -> tuple[Reals, float]:
    """Weights as whole numbers from 1, and what each unit of them is worth."""
    if weights is None:
        return np.ones(n_rows), 1.0
    values, unit, whole = rescale(weights)
    if whole and values.sum() < 2.0**40:
        return values, unit
    scale = scale_to(SUM_BITS - 1, values.sum())
    return np.maximum(np.rint(values * scale), 1.0), unit / scale


def by_stored_row(data: Bitsets, inputs: Reals, first_input: int) -> Reals:
    """The statistics with ROWS filled in, and the `inputs` [inputs, rows of the table]."""
    if len(inputs) > MAX_INPUTS:
        raise ValueError(
            f"The objective has {len(inputs):,} outputs, actions or statistics; the limit is "
            f"{MAX_INPUTS:,}. Select or combine some."
        )
    statistics = np.zeros((64 * data.n_words, first_input + len(inputs)))
    statistics[:, ROWS] = data.add_up(None)
    for channel, values in enumerate(inputs, first_input):
        statistics[:, channel] = data.add_up(values)
    return statistics


def least_sum(data: Bitsets, costs: Reals, offset: float) -> Sums:
    """From `costs` [predictions, rows of the table], whose least is 0 in each row."""
    values, worth, _ = rescale(costs)
    worst_costs = values.max(axis=0)
    scale = scale_to(TICK_BITS, worst_costs.sum())
    values, worst_costs = np.rint(values * scale), np.rint(worst_costs * scale)
    # A lone prediction is paired with itself, so that the kernels have an input.
    savings = values[0] - values[min(1, len(values) - 1) :]
    statistics = by_stored_row(data, savings, ROWS + 1)
    statistics[:, BASE], statistics[:, WORST_COST] = map(data.add_up, (values[0], worst_costs))
    leaf = Leaf(LEAST_SUM)
    statistics[:, FLOOR] = statistics[:, BASE] - leaf.scores(statistics.T[ROWS + 1 :])
    return Sums(data, statistics, ROWS + 1, leaf, worth / scale, offset)


def convex(data: Bitsets, inputs: Reals, leaf: Leaf, tick: float) -> Sums:
    """The loss whose leaves cost what their rows would score alone, less their score together.

    No score may pass 2 ** TICK_BITS.
    """
    first_input = ROWS if (inputs[0] == 1).all() else ROWS + 1
    statistics = by_stored_row(data, inputs, first_input)
    finer = 2.0**20
    by_row = leaf._replace(unit=leaf.unit * finer).scores(inputs) / finer
    alone = data.add_up(by_row)
    together = leaf.scores(statistics.T[first_input:])
    # Rounding moves a score by less than a tick, and less than 2 ** -46 of its terms. Each stored
    # row brings that much spare, so that no leaf falls below the floors of its rows.
    stored = statistics[:, ROWS] > 0
    error = (len(inputs) + 30) * 2.0**-52
    spare = np.ceil(2 + error * (np.abs(alone) + np.abs(together))) * stored
    statistics[:, FLOOR] = np.maximum(np.floor(alone) - together, 0)
    statistics[:, BASE] = statistics[:, FLOOR] + together + spare
    rounding_price = int(spare.sum()) + data.n_stored
    bias = statistics[:, BASE].sum() - by_row.sum() + 2 * error * 2.0**TICK_BITS
    return Sums(
        data, statistics, first_input, leaf, tick, rounding_price=rounding_price, bias=float(bias)
    )


def by_counts(
    data: Bitsets, labels: NDArray[np.uint8], copies: Reals, inputs: Reals, leaf: Leaf, tick: float
) -> Sums:
    """`convex` for `inputs` [inputs, classes], where each row stands for some `copies`.

    The inputs are a class's weight or 0, so a leaf of one class costs nothing, and none costs less.
    """
    first_input, n_classes = ROWS if (inputs[0] == 1).all() else ROWS + 1, inputs.shape[1]
    by_class = np.zeros((n_classes, first_input + len(inputs)))
    by_class[:, ROWS], by_class[:, first_input:] = 1, inputs.T
    if leaf.kind == SQUARED:
        by_class[:, BASE] = inputs[1:].sum(axis=0) * leaf.unit
    assert data.slots is not None
    places = data.slots.astype(np.intp) * n_classes + labels
    counts = np.bincount(places, copies, 64 * data.n_words * n_classes).reshape(-1, n_classes)
    statistics = counts @ by_class
    mixed = np.flatnonzero(np.count_nonzero(counts, axis=1) > 1)
    errors = statistics[mixed, BASE] - leaf.scores(statistics[mixed, first_input:].T)
    # BASE has no spare ticks, so each floor is short by all that rounding can do to a leaf.
    bias = 2 * (len(inputs) + 30) * 2.0 ** (TICK_BITS - 52)
    spare = math.ceil(2 + bias)
    statistics[mixed, FLOOR] = np.maximum(errors - spare, 0)
    counted = Counted(pack_weighted(data, labels, n_classes, copies), by_class)
    price = 2 * spare * (len(mixed) + 1)
    return Sums(
        data, statistics, first_input, leaf, tick, rounding_price=price, bias=bias, counted=counted
    )
