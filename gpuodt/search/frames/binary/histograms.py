"""Which blocks go to the histogram sweep: those whose estimated work is less there."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from math import ceil, comb, prod

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends import open_histograms
from gpuodt.backends.histograms import MAX_AXIS, Grid, HistogramSweeper, Rates, dense_axes
from gpuodt.data.nesting import Axis, find_axes
from gpuodt.objectives.errors import Errors
from gpuodt.objectives.sums import Sums
from gpuodt.search.batch import TABLE_COPIES
from gpuodt.search.frames.binary.boxes import Piece, coarse_to_fine, runs
from gpuodt.search.frames.binary.tuples import Tuples, is_of_tuples
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import Node
from gpuodt.search.options import DEFAULT_MEMORY
from gpuodt.search.snapshot import Snapshot

_LEAST_SECONDS = 0.05  # of a bitset sweep, for the axes to be worth finding
_LEAST_ROWS = 256
_COPY_SECONDS = 4e-8  # for a word: a `cpu` sweep of bitsets first copies all that have a row in it
_TABLE_SUMS = 1 << 20  # in the histogram of a pattern, which should stay in a core's cache
_LEAST_AXIS = 7  # tests: no shorter axis is cut for that
_MOST_PATTERNS = 1 << 16


@dataclass(frozen=True)
class Estimate:
    grid: Grid
    rates: Rates
    columns: list[list[int]]  # as `Boxes` takes them

    @property
    def seconds(self) -> float:
        return self.rates.seconds(self.grid)

    @cached_property
    def by_pattern(self) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The seconds of each, and which begin a run of patterns that share a histogram."""
        grid, patterns = self.grid, self.grid.patterns.tolist()
        dense = [dense_axes(pattern, grid.depth) for pattern in patterns]
        begins = np.array([True, *(x != y for x, y in pairwise(dense))])
        has_more = [len(set(each) - {0}) > len(x) for each, x in zip(patterns, dense, strict=True)]
        passes = (begins * 1 + has_more) * self.rates.each_pass
        return passes + grid.n_tuples(grid.patterns) * self.rates.each_tuple, begins


class Histograms:
    def __init__(self, space: Space, memory_limit: int | None, stack: ExitStack) -> None:
        self._space, self._stack = space, stack
        packed = space.data.columns.nbytes
        self._room = (
            (memory_limit - packed) // 2 if memory_limit else max(DEFAULT_MEMORY, 2 * packed)
        )
        self._saved: dict[bytes, bool] = {}  # whether the saved work on a node is of histograms
        self.parent: Tuples | None = None  # of a root of depth 5, whose children are read off it

    @cached_property
    def sweeper(self) -> HistogramSweeper | None:
        space, loss = self._space, self._space.loss
        if not isinstance(loss, Errors | Sums):
            return None
        opened = open_histograms(
            space.backend, space.data, loss if isinstance(loss, Sums) else None
        )
        if opened:
            self._stack.callback(opened.close)
        return opened

    def fall_back(self) -> None:
        """The space has another back end."""
        vars(self).pop("sweeper", None)

    def estimate(self, node: Node, relaxed: bool, bitset_seconds: float) -> Estimate | None:
        """None if bitsets are likely to be faster, or if there is no room."""
        is_saved = self._saved.get(node.key) if self._saved else None
        is_long = bitset_seconds >= _LEAST_SECONDS and node.cover.rows >= _LEAST_ROWS
        if is_saved is False or not (is_saved or is_long) or node.depth < 2 or not self.sweeper:
            return None
        if self._space.backend.name == "cpu":
            words = min(self._space.data.n_words, node.cover.rows)
            bitset_seconds += words * len(node.cover.tests) * _COPY_SECONDS
        min_leaf = 1 if relaxed else self._space.min_leaf
        grids = (self._grid(node, axes, min_leaf) for axes in self._layouts)
        estimates = filter(None, starmap(self._estimate, grids))
        found = min(estimates, key=lambda each: each.seconds, default=None)
        return found if found and (is_saved or found.seconds < bitset_seconds) else None

    def resume(self, saved: Snapshot) -> None:
        """A node goes on in the way that its work was saved."""
        self._saved = dict.fromkeys(saved.frames, False)
        self._saved |= {key: is_of_tuples(part) for key, part in saved.blocks.items()}

    def has_swept(self, node: Node) -> bool:
        return self.parent is not None and self.parent.has_child(node)

    @cached_property
    def _layouts(self) -> list[list[Axis]]:
        """Subsets of categories make far fewer axes by their atoms, but each takes more room."""
        data = self._space.data
        return [find_axes(data, most) for most in (MAX_AXIS, 0)[data.categories is None :]]

    def _estimate(self, grid: Grid, columns: list[list[int]]) -> Estimate | None:
        assert self.sweeper
        if comb(len(grid.is_nested) + grid.depth - 2, grid.depth - 1) > _MOST_PATTERNS:
            return None
        if (rates := self.sweeper.rates(grid)) is None:
            return None
        table = prod(grid.shape) * self._space.whole.itemsize
        fits = rates.nbytes + (TABLE_COPIES + self.sweeper.streams) * table <= self._room
        return Estimate(grid, rates, columns) if fits else None

    def _grid(self, node: Node, whole: list[Axis], min_leaf: int) -> tuple[Grid, list[list[int]]]:
        """The coarse axis of the first-ranked test comes last, and so is swept first."""
        cover, loss = node.cover, self._space.loss
        ranks = {test: rank for rank, test in enumerate(cover.tests.tolist())}
        channels = loss.channels - loss.first_input if isinstance(loss, Sums) else loss.channels - 1
        n_cells = _TABLE_SUMS / (len(ranks) * max(channels, 1))
        most = min(max(round(n_cells ** (1 / max(node.depth - 2, 1))), _LEAST_AXIS), MAX_AXIS)
        pieces, columns = [], []
        for axis in whole:
            own = [at for at, literal in enumerate(axis.literals) if literal >> 1 in ranks]
            deal: Callable[[list[int], int], list[Piece]] = runs
            if axis.is_nested and len(own) > most and node.depth in (3, 4):
                deal = coarse_to_fine
                columns.append(axis.part(own).literals)
            for level, places in deal(own, ceil(len(own) / most)):
                piece = axis.part(places)
                pieces.append((level, min(ranks[each >> 1] for each in piece.literals), piece))
        pieces.sort(reverse=True)
        axes = [piece for *_, piece in pieces]
        grid = Grid(
            cover.itemset,
            cover.rows,
            (1, *(literal for axis in axes for literal in axis.literals)),
            (0, *accumulate((len(axis.literals) for axis in axes), initial=1)),
            (True, *(axis.is_nested for axis in axes)),
            node.depth,
            min_leaf,
            bool(node.leaves or self._space.prices.split),
            ((), *(axis.atoms for axis in axes)) if any(axis.atoms for axis in axes) else (),
            (0, *(level for level, *_ in pieces)) if columns else (),
        )
        return grid, columns
