"""Prunes a histogram sweep of depth 3 or 4 along the columns.

A column with too many cuts for one axis is dealt out to several, from coarse to fine. The coarse
patterns go first. A cell between their cuts holds all the rows of the swept cell inside it, and so
costs no less. A finer pattern is swept only if a cell that it completes may be in a useful tree.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.histograms import Grid
from gpuodt.objectives.sums import BASE
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import as_array

Costs = NDArray[np.int64]
Marks = NDArray[np.bool_]

_ROUNDINGS = 32  # each of a tree's 16 leaves is rounded in its own cell and in the one inside it


class Piece(NamedTuple):
    level: int  # 0 is the coarsest
    places: list[int]  # rising


def runs(places: list[int], n_pieces: int, level: int = 0) -> list[Piece]:
    """Neighbours stay together."""
    size = len(places)
    return [
        Piece(level, places[size * at // n_pieces : size * (at + 1) // n_pieces])
        for at in range(n_pieces)
    ]


def coarse_to_fine(places: list[int], n_pieces: int) -> list[Piece]:
    """Each level about halves the gaps of those before it."""
    if n_pieces < 2:
        return runs(places, n_pieces)
    n_coarse = n_pieces - n_pieces // 2
    count = len(places) * n_coarse // n_pieces
    even = [places[at * (len(places) + 1) // (count + 1) - 1] for at in range(1, count + 1)]
    coarse, rest = coarse_to_fine(even, n_coarse), sorted(set(places) - set(even))
    return coarse + runs(rest, n_pieces // 2, coarse[-1].level + 1)


class Boxes:
    """For a grid without a minimum leaf size, under which added rows could lower a cell's cost.

    Cells are arrays [answer to a, answer to b, a, b], for a top position a and a second one b. At
    b = 0, the only one at depth 3, "yes" is a whole side of a and "no" is empty.
    """

    def __init__(self, space: Space, grid: Grid, columns: list[list[int]]) -> None:
        """`columns` has the literals of each that lies on several levels, as they nest."""
        self._space, self._grid = space, grid
        positions = {literal: at for at, literal in enumerate(grid.literals)}
        self._columns = [np.array([positions[each] for each in column]) for column in columns]
        self._n_seconds = grid.width if grid.depth == 4 else 1
        a, b = np.ogrid[: grid.width, : self._n_seconds]
        self._is_alone = (a == b) | (b == 0)  # the cell is a side of a, or it is empty
        self._tuples = np.minimum(a, b) * ~self._is_alone, np.maximum(a, b)

        # A cell's cost is exact once all patterns with its pair of axes are swept.
        n_axes, (x, y, z) = len(grid.is_nested), grid.patterns.T[1:]
        axes = np.arange(n_axes).repeat(np.diff(grid.starts))
        self._n_pairs = n_axes**2
        self._pairs = axes[self._tuples[0]] * n_axes + axes[self._tuples[1]]
        self._completed = np.array(
            [x * n_axes + y, x * n_axes + z, y * n_axes + z][: grid.depth - 1]
        )

    def live(self, table: NDArray[Any], is_swept: Marks, most: int, limits_leaves: bool) -> Marks:
        """The patterns that the best trees need, if those cost at most `most`."""
        prices, cells = self._space.prices, self._costs(table)
        best_sides = self._sides(cells).min(axis=-1, keepdims=True)
        is_open = np.zeros(self._n_pairs, np.bool_)
        is_open[self._completed[:, ~is_swept]] = True
        cells[:, :, is_open[self._pairs]] = 0
        self._spread(cells)
        sides = self._sides(cells) - _ROUNDINGS * prices.rounding_price
        is_live = sides + sides.min(axis=-1, keepdims=True)[::-1] + prices.split <= most
        if not limits_leaves:  # or else a side's best subtree may have too many
            is_live &= sides <= best_sides

        is_needed = np.zeros_like(is_open)
        is_needed[self._pairs[1:][is_live[:, 1:].any(axis=0)]] = True
        return np.asarray(is_needed[self._completed].any(axis=0))

    def _costs(self, table: NDArray[Any]) -> Costs:
        """Of each cell's best subtree so far."""
        grid, prices = self._grid, self._space.prices
        a, b = np.ogrid[: grid.width, : self._n_seconds]
        is_alone, (q, r) = self._is_alone, self._tuples
        numbers = grid.offsets[1, q] + grid.offsets[2, r]
        cells = np.zeros((2, 2, *numbers.shape), np.int64)
        of_a, of_b, both = self._bases[:, :1], self._bases[:1], self._bases
        bases = [[both[0, 0] - of_a - of_b + both, of_b - both], [of_a - both, both]]
        for say_a, say_b in np.ndindex(2, 2):
            answers = np.where(a < b, say_a + 2 * say_b, 2 * say_a + (say_b | is_alone))
            by_size = []
            for size in range(4) if grid.sized else [1]:
                # The table has scores in the place of errors, and a margin counts each error twice.
                errors = bases[say_a][say_b] + table[numbers, 0, size, answers]
                errors >>= not prices.rounds
                by_size.append(errors * prices.error + size * prices.split)
            is_empty = is_alone & (say_b != np.where(b, say_a, 1))
            cells[say_a, say_b] = np.where(is_empty | (a == 0), 0, np.min(by_size, axis=0))
        return cells

    @cached_property
    def _bases(self) -> Costs:
        """[a, b]: the errors of the rows that pass both, but for the scores of their leaves."""
        space, grid = self._space, self._grid
        literals, step, found = np.array(grid.literals), space.survey_size, []
        itemsets = [(*grid.itemset, literal) for literal in grid.literals[: self._n_seconds]]
        for first in range(0, len(itemsets), step):
            counts = space.backend.survey(as_array(itemsets[first : first + step])).counts
            yes = counts[..., BASE] if space.prices.rounds else counts.sum(axis=-1)
            own = yes[:, literals >> 1]
            found.append(np.where(literals & 1, own, yes[:, :1] - own).astype(np.int64))
        return np.concatenate(found).T

    def _spread(self, cells: Costs) -> None:
        """Each cell takes the greatest cost of those inside it."""
        for by_a in (cells, cells.transpose(1, 0, 3, 2))[: self._grid.depth - 2]:
            for column in self._columns:
                for side, outwards in zip(by_a, (column[::-1], column), strict=True):
                    side[:, outwards] = np.maximum.accumulate(side[:, outwards], axis=1)

    def _sides(self, cells: Costs) -> Costs:
        """[answer to a, a, b]: the cost of that side with b on its top."""
        sides: Costs = cells[:, 0] + cells[:, 1]
        sides[..., 1:] += self._space.prices.split
        return sides
