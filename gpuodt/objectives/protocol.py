"""What the search asks of an objective.

An `Objective` belongs to the rows of the table, and speaks in the user's units. Its `Loss` belongs
to the packed rows, and speaks in whole numbers, so that the search compares costs exactly. The
search calls these numbers *errors*, whatever they measure.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Answers, Bitsets, pack_groups
from gpuodt.data.guide import Guide
from gpuodt.objectives.prices import Prices

Leaves = Sequence[NDArray[np.intp]]  # a tree, as the rows in each of its leaves


class Sides(NamedTuple):
    """What each column makes of each cover. Arrays are [answer, cover, column] unless noted."""

    rows: NDArray[np.int64]
    errors: NDArray[np.int64]  # as a leaf; anything where the side is below the minimum leaf size
    merit: NDArray[np.float64]  # [cover, column]: tests are tried by falling merit
    floor: NDArray[np.int64]  # [cover]: errors that no tree avoids
    # The most that these rows add to any tree's errors, if that is not their number.
    worst_costs: NDArray[np.int64] | None = None


def both_sides(counts: NDArray[Any], dtype: Any = None) -> NDArray[Any]:
    """From `Survey.counts` to [channel, answer, cover, column]."""
    n_covers, n_columns, n_channels = counts.shape
    sides = np.empty((n_channels, 2, n_covers, n_columns - 1), dtype or counts.dtype)
    sides[:, 1] = counts[:, :-1].transpose(2, 0, 1)
    np.subtract(sides[:, 1, :, :1], sides[:, 1], out=sides[:, 0])
    return sides


class Loss(Protocol):
    @property
    def data(self) -> Bitsets: ...

    @property
    def channels(self) -> int:
        """The numbers that a back end's survey gives for each column."""

    def prices(self, split_penalty: float) -> Prices: ...

    def sides(self, counts: NDArray[Any]) -> Sides:
        """Read `Survey.counts`."""

    def leaf_errors(self, totals: NDArray[Any]) -> NDArray[np.int64]:
        """Read a back end's `totals`."""

    def fingerprint(self) -> bytes:
        """What a checkpoint must agree with, besides the packed data."""


class Objective:
    """A leaf's cost, from the rows in it. Subclasses fill in what is not implemented.

    A leaf's *regret* is its cost less its rows' part of `offset`. A tree's *level* is the sum of
    its regrets and penalties.
    """

    leaf_seconds = 0.0  # a rough time to cost one leaf outside the kernels
    offset = 0.0  # what the rows cost if each has its own best prediction
    nonnegative = True  # no regret is below 0
    negligible = 0.0  # a gap that the caller does not mind, however small the optimum is

    @property
    def guide(self) -> Guide:
        raise NotImplementedError

    def pack(self, answers: Answers, n_tests: int) -> Bitsets:
        return pack_groups(answers, n_tests)

    def loss(self, data: Bitsets, min_leaf: int) -> Loss:
        """`data` is what `pack` made."""
        raise NotImplementedError

    def cost(self, rows: NDArray[np.intp]) -> float:
        """One leaf's cost in floating point, from the rows themselves. Results are stated in it."""
        raise NotImplementedError

    def regret(self, rows: NDArray[np.intp]) -> float:
        return self.cost(rows)

    def noise(self, rows: NDArray[np.intp]) -> float:
        """The greatest cost of this leaf that the rounding of the data alone could explain."""
        return 0.0

    def excess(self, loss: Any, level: float) -> float:
        """The most by which this objective's `loss` overstates a tree of up to this level.

        That leaves out the rounding prices, and one tick for each leaf of a loss that has a
        rounding price.
        """
        raise NotImplementedError

    def relaxed(self, level: float, leaves: Leaves) -> Objective:
        """An objective for finer ticks, given a tree of this level. It has no offset.

        No leaf's regret is greater in it, and that of a tree as good as the given one is the same,
        or all but the same.
        """
        raise NotImplementedError

    def pinned(self, leaves: Leaves, costs: Sequence[float], slack: float) -> Objective | None:
        """For an optimal tree with a few costs so huge that rounding by `slack` hid the others.

        In the objective returned, those rows cost nothing where they are treated as in this tree,
        and too much elsewhere. Its best tree is as good for them, and is fitted to the rest.
        """
        return None

    def confirm(self, leaves: Leaves) -> None:
        """Given the returned tree: raise `TicksTooFine` if the loss misjudged its leaves."""
