"""Ways to keep extreme targets and weights from rounding the ordinary ones away.

`close_gaps`, `cap_weights` and `tame` raise the cost of no leaf, so a bound that is proven after
them holds for the real rows.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpuodt.objectives.leaves import Reals
from gpuodt.objectives.protocol import Leaves

Marks = NDArray[np.bool_]

EPSILON = 2.0**-52

_KEPT_SHARE = 1 - 2e-7  # of the incumbent's cost, when weights or intervals are cut down
_WEIGHTLESS = 2.0**-20  # as a share of the median weight
_RELATIVE_ERRORS = (1e-9, 1e-7, 1e-5, 1e-3)
_DWARFED = 1e-4


def power_above(value: float, base: float = 1.0) -> float:
    """The least `base` times a power of two that exceeds `value`."""
    return math.ldexp(base, math.frexp(value / base)[1])


def close_gaps(values: Reals, widest: float) -> Reals:
    """Move groups of values together until no two neighbours lie more than `widest` apart."""
    order = values.argsort()
    rising = values[order]
    opens = np.append(True, np.diff(rising) > widest)
    group = opens.cumsum() - 1
    within = rising - rising[opens][group]
    widths = within[np.append(opens[1:], True)]
    closed = np.empty(len(values))
    closed[order] = within + np.append(0, (widths + widest).cumsum())[group]
    return closed


def cap_weights(weights: Reals | None, cost: Callable[[Reals], float]) -> Reals | None:
    """Cut the heaviest weights down as far as leaves `cost(weights)` all but unchanged.

    A row that outweighs the rest of its leaf fixes the leaf's prediction, however heavy it is.
    """
    if weights is None:
        return None
    # Whole multiples of the lightest weight stay exact beside such a cap.
    cap = _least_limit(weights.min(), weights.max(), lambda cap: cost(np.minimum(weights, cap)))
    return np.minimum(weights, cap)


def tame(
    y: Reals,
    weights: Reals | None,
    cost: Callable[[Reals, Reals | None], float],
    too_far: Callable[[float], float],
) -> tuple[Reals, Reals | None]:
    """Targets [rows, outputs] and weights under which an incumbent's `cost` all but stays.

    No tree as good puts two rows of some weight in one leaf, if they lie `too_far(weight)` apart.
    """
    capped = cap_weights(weights, lambda lighter: cost(y, lighter))
    lightest = usual = 1.0
    if capped is not None:
        # Rows that weigh next to nothing would keep every interval wide, so count only if needed.
        lightest, usual = capped.min(), capped[capped > _WEIGHTLESS * np.median(capped)].min()

    def closed(widest: float) -> Reals:
        return np.column_stack([close_gaps(output, widest) for output in y.T])

    limits = power_above(too_far(usual)), too_far(lightest)
    return closed(_least_limit(*limits, lambda widest: cost(closed(widest), capped))), capped


def _least_limit(low: float, high: float, cost: Callable[[float], float]) -> float:
    """The least `low` times a power of two at which `cost` is all but that at `high`."""
    if high <= low:
        return low
    enough = _KEPT_SHARE * cost(high)
    powers = range(math.frexp(high)[1] - math.frexp(low)[1] + 1)
    power = bisect_left(powers, True, key=lambda power: cost(math.ldexp(low, power)) >= enough)
    return math.ldexp(low, power)


def dwarfing(costs: Reals, sizes: Reals, slack: float, least_size: float) -> Marks | None:
    """The costs that dwarf all others together, if rounding by `slack` blurs those others.

    The others count only if their `sizes` add up to `least_size`.
    """
    paid = np.flatnonzero(costs > 0)
    if costs[paid].min(initial=np.inf) >= slack / _DWARFED:
        return None
    paid = paid[costs[paid].argsort()]
    below = costs[paid].cumsum()[:-1]
    leaps = below < np.minimum(_DWARFED * costs[paid[1:]], slack / _DWARFED)
    leaps &= sizes[paid].cumsum()[:-1] >= least_size
    return costs > costs[paid[np.flatnonzero(leaps)[-1]]] if leaps.any() else None


def set_apart(
    y: Reals, weights: Reals | None, leaves: Leaves, costs: Reals, slack: float
) -> tuple[Reals, Reals | None] | None:
    """Give the rows of each leaf that dwarfs the others one target, far from all other targets."""
    heavy = dwarfing(costs, np.array([len(rows) for rows in leaves]), slack, len(y) / 16)
    if heavy is None:
        return None
    groups = [leaves[at] for at in np.flatnonzero(heavy).tolist()]
    others = np.delete(np.arange(len(y)), np.concatenate(groups))
    y, usual = y.copy(), 1.0
    if weights is not None:
        weights = weights.copy()
        usual = weights[np.concatenate(groups)] = np.quantile(weights[others], 0.5, method="lower")
    # This is too far for any tree as good as the given one, in squares and in absolute errors.
    worth = 8 * float(costs[~heavy].sum()) / usual
    far = 4 * max(worth, math.sqrt(worth), float(np.abs(y[others]).max()))
    for number, rows in enumerate(groups, 1):
        y[rows] = number * far
    return y, weights


def shared_error(errors: Reals, sizes: Reals, reach: float, level: float) -> float:
    """A bound on the sum of `errors * x` for x from 0 to `reach`, if `sizes * x` sums to `level`.

    Rows whose error is a small share of their size add at most that share of `level`. The arrays
    may be [choices, rows], where each row takes one choice.
    """
    bounds = [float(np.atleast_2d(errors).max(axis=0).sum()) * reach]
    for share in _RELATIVE_ERRORS:
        if min(bounds) > share * level:
            beyond = np.atleast_2d(errors - share * sizes).max(axis=0, initial=0)
            bounds.append(share * level + float(beyond.sum()) * reach)
    return min(bounds)
