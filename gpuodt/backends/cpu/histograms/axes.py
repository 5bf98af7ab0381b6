"""A grid's axes for compiled code: the cells along each, and how its tests are made of its bins."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpuodt.backends.histograms import MAX_AXIS, Grid

DERIVED_APART = 2 * MAX_AXIS + 2


class Axes(NamedTuple):
    """Arrays of int64, or pointers to them.

    Along an axis, a table has a cell for each literal and then one for all rows. With atoms it has
    a cell for each of those, then a *derived* one for each literal of several, and then the last.
    """

    starts: Any  # of `Grid`, as the next is
    is_nested: Any
    n_atoms: Any  # [axis]; 0 without atoms
    atoms: Any  # [axis, MAX_AXIS]
    n_cells: Any  # [axis]
    first_bins: Any  # [axes + 1]: where the bins of each begin among those of all
    derived: Any  # [axis, DERIVED_APART]: the atoms of a derived cell, as bits; else 0
    masks: Any  # [position]: the bins for which its literal holds, as bits
    cells: Any  # [position]: its cell
    # Where an axis goes a bin at a time, a table is made for each of its literals by some *visits*.
    first_visits: Any  # [width + 1]
    visits: Any  # twice the bin, plus 1 if it adds to what the table holds


def describe(grid: Grid) -> Axes:
    n_axes, of_axes = len(grid.is_nested), grid.atoms or [()] * len(grid.is_nested)
    atoms, derived = (np.zeros((n_axes, n), np.int64) for n in (MAX_AXIS, DERIVED_APART))
    n_cells, n_bins, masks, cells, first_visits, visits = [1], [1], [1], [0], [0], list[int]()
    for axis, (first, end) in enumerate(pairwise(grid.starts[1:]), 1):
        own, is_nested = of_axes[axis], grid.is_nested[axis]
        atoms[axis, : len(own)], last = own, len(own)
        for at, mask in enumerate(grid.holds(axis)):
            cell, steps = at, [2 * at + (is_nested and at > 0)]
            if own:
                bins = [number for number in range(len(own)) if mask >> number & 1]
                cell = bins[0]
                steps = [2 * each + (each > cell) for each in bins]
                if len(bins) > 1:
                    derived[axis, last], cell, last = mask, last, last + 1
            masks.append(mask)
            cells.append(cell)
            first_visits.append(len(visits))
            visits += steps
        n_cells.append((last or end - first) + 1)
        n_bins.append(len(own) or end - first + 1)
    by_axis = grid.starts, grid.is_nested, list(map(len, of_axes)), atoms, n_cells
    by_position = masks, cells, [*first_visits, len(visits)], visits
    parts = *by_axis, np.cumsum([0, *n_bins]), derived, *by_position
    return Axes._make(np.array(part, np.int64) for part in parts)
