"""The table that a histogram sweep fills in, and the trees of blocks that can be read off it."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.blocks import best_trees
from gpuodt.backends.histograms import Grid
from gpuodt.backends.protocol import Blocks, Subtrees, Trees
from gpuodt.objectives.sums import BASE
from gpuodt.search.batch import BlockRequest, PartialBlock
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import Node, as_array


class Tuples:
    """The merged answers to a grid's first patterns. They are real trees at every moment.

    A grid of depth 5 holds the blocks on both sides of each of its tests.
    """

    def __init__(self, space: Space, grid: Grid) -> None:
        self.grid, self._space, self.n_done = grid, space, 0
        self.table: NDArray[Any] | None = None
        self.is_swept = np.zeros(len(grid.patterns), np.bool_)
        self.nbytes = int(np.prod(grid.shape)) * space.whole.itemsize
        literals = np.array(grid.literals)
        self._positions = np.zeros(space.data.n_tests + 1, np.intp)  # by test
        self._positions[literals >> 1] = np.arange(grid.width)
        self._holds = np.array([1 - literals % 2, literals % 2])  # [answer, position]

    def merge(self, answer: NDArray[Any], n_done: int, is_needed: NDArray[np.bool_]) -> None:
        """The answer is for the next patterns up to `n_done`, or at least for the needed ones."""
        self.table = answer if self.table is None else np.minimum(self.table, answer, out=answer)
        self.is_swept[self.n_done : n_done] |= is_needed[self.n_done : n_done]
        self.n_done = n_done

    def axes_of(self, tests: Any) -> NDArray[np.intp]:
        return np.searchsorted(self.grid.starts, self._positions[tests], side="right") - 1

    @property
    def open_axis(self) -> int:
        """The last that is not complete, or 0. Every tuple with a test of a later one is swept."""
        patterns = self.grid.patterns
        return int(patterns[self.n_done, -1]) if self.n_done < len(patterns) else 0

    def has_child(self, node: Node) -> bool:
        itemset = node.cover.itemset
        if not itemset or itemset[:-1] != self.grid.itemset:
            return False
        is_swept = self.axes_of(itemset[-1] >> 1) > self.open_axis
        return bool(is_swept) and (self.grid.sized or not node.leaves)

    def save(self) -> PartialBlock:
        assert self.table is not None
        return PartialBlock(self.n_done, (self.table, np.append(self._layout(), self.is_swept)))

    def restore(self, partial: PartialBlock) -> None:
        table, rest = partial.arrays
        layout, marks = np.split(rest, [-len(self.is_swept)])
        if table.shape == self.grid.shape and np.array_equal(layout, self._layout()):
            self.table, self.n_done, self.is_swept = table, partial.roots_done, marks > 0

    def trees(self, request: BlockRequest) -> Trees:
        """For the grid's own cover, or for a child of it."""
        node, prices = request.node, self._space.prices
        cover, itemsets = node.cover, as_array([node.cover.itemset])
        # The table has scores in the place of errors, and a margin counts each error twice.
        scale, base = 2, cover.rows * prices.error
        if prices.rounds:
            scale, base = 1, int(self._space.backend.totals(itemsets)[0, BASE])
        tests = np.append(0, cover.tests).astype(np.int32)
        sizes = np.array([[len(tests)], [cover.rows]], np.int32)
        leaves, lower, bound = np.array([[node.leaves], [request.lower], [request.bound]])
        job = Blocks(
            itemsets,
            tests[None],
            sizes[0],
            sizes[1],
            node.depth,
            first=0,
            last=len(tests),
            sized=bool(node.leaves or prices.split),
            error=prices.error,
            split=scale * prices.split,
            leaves=leaves,
            lower=lower,
            bound=bound,
            ties=request.ties and node.depth == 4,
        )
        trees = best_trees(job, self._subtrees(job, cover.itemset[len(self.grid.itemset) :]))
        return trees._replace(cost=(trees.cost + base) // scale)

    def _subtrees(self, job: Blocks, above: tuple[int, ...]) -> Subtrees:
        """The table of a bitset sweep, for the cover that one more literal or none leaves."""
        assert self.table is not None
        grid, (literal,) = self.grid, above or (1,)
        _, n_halves, n_sizes, _ = grid.shape
        z, b = self._positions[literal >> 1], self._positions[job.tests]
        a = b.T if job.depth == 4 else b[:, :1]
        # Where each of the three positions comes in their tuple.
        slots = (a < z) + (b < z) * 1, (z <= a) + (b < a) * 1, (z <= b) + (a <= b) * 1
        steps = np.array([4 * n_sizes * (n_halves - 1), 1, 2])
        numbers = sum(grid.offsets[slot, x] for slot, x in zip(slots, (z, a, b), strict=True))
        first = numbers * (4 * n_sizes * n_halves) + self._holds[literal & 1, z] * steps[slots[0]]
        by_a, by_b = self._holds[:, a] * steps[slots[1]], self._holds[:, b] * steps[slots[2]]
        cells, flat = (first + by_a)[:, None] + by_b, self.table.ravel()
        kept = range(4) if job.sized else [n_sizes - 1]
        errors = np.array([flat[4 * size :].take(cells) for size in kept])

        # The cover's own subtrees of depth 2 come from the leaves and stumps of its tests' sides.
        sides, illegal = cells[1, :, 0, 1:], self._space.prices.illegal
        no, yes = flat[4 * grid.sized :].take(sides)
        by_size = [no + yes]
        if job.sized:
            leaf_no, leaf_yes = flat.take(sides)
            three = np.minimum(leaf_no + yes, no + leaf_yes)
            by_size[:0] = np.full_like(no, illegal), leaf_no + leaf_yes, three
        errors[:, 1, 1, 0, 0] = np.minimum(np.min(by_size, axis=1), illegal)
        top = np.argmin(by_size, axis=1).astype(np.int32) + 1
        return Subtrees(errors[None, ..., : job.shape[-1]], top[None])

    def _layout(self) -> NDArray[np.int32]:
        return np.array([*self.grid.literals, *self.grid.starts, *self.grid.levels], np.int32)


def is_of_tuples(partial: PartialBlock) -> bool:
    return partial.arrays[0].ndim == 4
