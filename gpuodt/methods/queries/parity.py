"""What any rule must cost to have a tiny disparity, however it treats each row.

A disparity is a whole number of favoured rows in each of two groups. Unless the groups' sizes have
a large common factor, few such pairs all but cancel, and most of those favour far too many rows or
too few. No multiplier sees this, since it treats the numbers as continuous.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpuodt.methods.queries.rules import Term
from gpuodt.objectives.leaves import Reals


def least_costs(term: Term, row_costs: Reals) -> Callable[[Reals], Reals]:
    """From the greatest magnitudes of a disparity's amount to bounds. Costs are [label, row]."""
    assert term.by_row is not None
    favoured = row_costs[term.label]
    others = np.delete(row_costs, term.label, axis=0)
    refused = others.min(axis=0) if len(others) else favoured
    groups = term.by_row > 0, term.by_row < 0
    rest = np.minimum(favoured, refused)[term.by_row == 0].sum()
    # For each number of a group's rows: the least cost of the group, with so many favoured.
    first, second = (
        np.append(0, np.sort((favoured - refused)[rows]).cumsum()) + refused[rows].sum()
        for rows in groups
    )
    n_first, n_second = len(first) - 1, len(second) - 1
    a = np.arange(n_first + 1).repeat(2)
    b = np.minimum(a * n_second // n_first + np.arange(len(a)) % 2, n_second)
    # Any pair but these has an amount of at least `n_first`.
    amounts = np.append(np.abs(a * n_second - b * n_first), n_first)
    costs = np.append(first[a] + second[b], first.min() + second.min()) + rest
    order = amounts.argsort()
    amounts, costs = amounts[order], np.minimum.accumulate(costs[order])
    costs -= 2.0**-52 * len(favoured) * np.abs(row_costs).sum()  # more than rounding adds
    return lambda most: costs[amounts.searchsorted(np.maximum(most, 0), side="right") - 1]
