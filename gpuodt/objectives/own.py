"""The user's own objectives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpuodt.data.guide import Guide
    from gpuodt.objectives.leaves import Reals
    from gpuodt.objectives.own_losses import OwnObjective


@dataclass(frozen=True)
class Additive:
    """An objective that needs only the sums of some statistics over a leaf's rows.

    The tree's objective is the sum of its leaves' costs. Sums are counted in batches, and `cost`
    gets thousands of leaves at a time.

    Parameters
    ----------
    statistics : callable or array of shape (n_samples, n_statistics)
        Finite numbers for each row, or a function that makes them from `y`. Sample weights
        multiply them.
    cost : callable
        From sums of shape (n_leaves, n_statistics) to costs of shape (n_leaves,). Infinity forbids
        a leaf, and NaN is an error. It is never asked about a leaf below `min_samples_leaf`.
    predict : callable, optional
        From sums of the same shape to each leaf's prediction. By default a classifier predicts the
        commonest class, and a regressor the mean.
    nonnegative : bool, default=False
        A promise that no cost is below 0, which is checked. It lets the search prune, and gives a
        stopped search a finite gap.
    """

    statistics: Any
    cost: Callable[[Any], Any]
    predict: Callable[[Any], Any] | None = None
    _: KW_ONLY
    nonnegative: bool = False

    def bind(self, y: Any, weights: Reals | None, guide: Guide) -> OwnObjective:
        """The objective on one table. `guide` is what the cuts are chosen to predict."""
        from gpuodt.objectives.own_losses import Functions, OwnSums

        functions = Functions(self.cost, self.predict, self.nonnegative)
        return OwnSums(functions, self.statistics, y, weights, guide)


@dataclass(frozen=True)
class RowFunction:
    """An objective that is any function of the rows in a leaf.

    The tree's objective is the sum of its leaves' costs. A plain function given as `objective` is
    taken as `RowFunction(function)`.

    Parameters
    ----------
    cost : callable
        From an ascending array of row positions to a number, the same each time. Infinity forbids
        a leaf, and NaN is an error. It is never asked about a leaf below `min_samples_leaf`, and
        applies any weights itself.
    predict : callable, optional
        From the same array to the leaf's prediction. By default a classifier predicts the
        commonest class, and a regressor the mean.
    nonnegative : bool, default=False
        As for `Additive`.
    """

    cost: Callable[[Any], Any]
    predict: Callable[[Any], Any] | None = None
    _: KW_ONLY
    nonnegative: bool = False

    def bind(self, y: Any, weights: Reals | None, guide: Guide) -> OwnObjective:
        """The objective on one table. `guide` is what the cuts are chosen to predict."""
        from gpuodt.objectives.own_losses import Functions, OwnRows

        return OwnRows(Functions(self.cost, self.predict, self.nonnegative), weights, guide)
