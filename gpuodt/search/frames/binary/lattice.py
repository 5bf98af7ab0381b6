"""Solves a node with few tests by filling in all its covers, and reads trees off the result.

`backends/lattice.py` defines axes, cells and lines.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from gpuodt.backends.lattice import FIRST_INPUT, Fill, Lattice
from gpuodt.backends.protocol import ILLEGAL_TICKS, BitsetBackend, Stop
from gpuodt.data.bitsets import unpack
from gpuodt.objectives.errors import Errors
from gpuodt.objectives.sums import BASE, ROWS, Sums
from gpuodt.search import plan
from gpuodt.search.cache import Entry
from gpuodt.search.frames.binary.axes import Group, Moves, as_axis, group_tests, with_line
from gpuodt.search.frames.protocol import Space
from gpuodt.search.node import UNLIMITED, Cover, Itemset, Node, both_sides, extend

_MOST_TESTS = 96  # three full axes of nested cuts have about as many
_SAMPLE_WORDS = 32
_PART_WORDS = 256


class Layout(NamedTuple):
    lattice: Lattice
    moves: tuple[Moves, ...]  # by axis
    atoms: tuple[list[int], ...]  # by axis: the rows of each, as bits of `words`
    words: NDArray[np.intp]  # those of the bitsets that hold rows of the cover
    illegal: int
    seconds: float  # roughly, for `fill` on the space's back end
    nbytes: int

    @property
    def cells(self) -> int:
        return self.lattice.n_lines * self.lattice.width


def lay_out(space: Space, node: Node, most_bytes: int) -> Layout | None:
    """None if it would take more bytes, or if the loss is not one of sums over rows.

    The node must have no limit on leaves or discrepancies.
    """
    cover, loss = node.cover, space.loss
    if not isinstance(loss, Errors | Sums) or not 0 < len(cover.tests) <= _MOST_TESTS:
        return None
    illegal, cost_type = _cost_range(space, cover)
    columns, most_cells = space.data.columns, most_bytes // cost_type.itemsize
    rows = space.data.cover(cover.itemset)
    words, tests = np.flatnonzero(rows), np.sort(cover.tests)

    def grouped(words: NDArray[np.intp]) -> tuple[list[Group] | None, int]:
        whole, *passing = _as_integers(columns[np.append(0, tests)[:, None], words] & rows[words])
        by_test = dict(zip(tests.tolist(), passing, strict=True))
        return group_tests(whole, by_test, most_cells), whole

    # Fewer rows have fewer states, so a sample is enough to refuse a long table.
    if (step := len(words) // _SAMPLE_WORDS) > 3 and grouped(words[::step])[0] is None:
        return None
    groups, whole = grouped(words)
    if groups is None:
        return None
    axes, moves, atoms = zip(*map(as_axis, with_line(groups, whole)), strict=True)
    useful = min(space.node(cover, UNLIMITED, 0).depth, sum(axis.height[-1] for axis in axes))
    depth = node.depth if node.depth < useful else None
    if isinstance(loss, Sums):
        channels = FIRST_INPUT + loss.channels - loss.first_input
        lattice = Lattice(axes, depth, channels, loss.leaf, cost_type)
    else:
        lattice = Lattice(axes, depth, loss.channels, None, cost_type)
    effort = cast(BitsetBackend, space.backend).fill_effort(lattice)
    if effort is None or effort.nbytes > most_bytes:
        return None
    return Layout(lattice, moves, atoms, words, illegal, *effort)


def _cost_range(space: Space, cover: Cover) -> tuple[int, np.dtype[Any]]:
    """The cost that marks a cell as illegal, and the narrowest type for it."""
    if space.prices.rounds:
        return ILLEGAL_TICKS, np.dtype(np.int64)
    # No part of the cover has more errors as a leaf than the whole of it.
    illegal = space.prices.cost(cover.errors, 1) + 1
    most = max(2 * illegal, cover.rows, space.prices.error)
    return illegal, np.dtype(np.int16 if most < 2**15 else np.int32 if most < 2**31 else np.int64)


def _as_integers(bits: NDArray[np.uint64]) -> list[int]:
    return [int.from_bytes(row.tobytes(), "little") for row in bits]


def fill(space: Space, node: Node, layout: Layout, stop: Stop) -> Filled:
    """It changes nothing in the space, so any thread may call it."""
    lattice, prices = layout.lattice, space.prices
    starts, sums = lattice.starts(), _atom_sums(space, layout, stop)
    job = Fill(lattice, starts, sums, space.min_leaf, prices.error, prices.split, layout.illegal)
    costs = cast(BitsetBackend, space.backend).fill(job, stop)
    return Filled(space, node, layout, costs, starts, stop)


def _atom_sums(space: Space, layout: Layout, stop: Stop) -> NDArray[np.float64]:
    """`Fill.sums`."""
    data, loss, channels = space.data, space.loss, layout.lattice.channels
    last = len(layout.atoms[-1])
    offsets, size = list(range(last)), last * channels
    for atoms in reversed(layout.atoms[:-1]):
        offsets[:0] = range(0, size * len(atoms), size)
        size *= len(atoms)
    packed = b"".join(
        rows.to_bytes(8 * len(layout.words), "little") for atoms in layout.atoms for rows in atoms
    )
    bits, sums = np.frombuffer(packed, np.uint64).reshape(len(offsets), -1), np.zeros(size)
    for at in range(0, len(layout.words), _PART_WORDS):
        stop.check()
        words, marks = layout.words[at : at + _PART_WORDS], unpack(bits[:, at : at + _PART_WORDS])
        rows = np.flatnonzero(marks[-last:].any(axis=0))
        places = (np.array(offsets, np.float64) @ marks)[rows].astype(np.intp)
        if isinstance(loss, Sums):
            used = [BASE, ROWS, *range(loss.first_input, loss.channels)]
            values = loss.statistics[64 * words[rows >> 6] + (rows & 63)][:, used]
            places = places[:, None] + last * np.arange(channels)
        else:
            segments = (data.segment_start.searchsorted(words, side="right") - 1)[rows >> 6]
            values = data.segment_weight[segments].astype(np.float64)
            places += last * data.segment_class[segments]
        np.add.at(sums, places.ravel(), values.ravel())
    return sums.reshape(-1, channels, last)


class Filled:
    """The optimum of every cover within a node. A depth is ignored where no limit binds."""

    def __init__(
        self,
        space: Space,
        node: Node,
        layout: Layout,
        costs: NDArray[Any],
        starts: NDArray[np.int64] | None,
        stop: Stop,
    ) -> None:
        self.node, self.root_cell = node, layout.cells - 1
        self._price, self._width = space.prices.split, layout.lattice.width
        self._costs = costs.reshape(-1).data
        self._starts = None if starts is None else starts.data
        sizes = [len(moves) for moves in layout.moves]
        self._axes = [(moves, prod(sizes[at + 1 :])) for at, moves in enumerate(layout.moves)]
        self.entry = self._some_tree(space, stop)

    def cost(self, cell: int, depth: int) -> int:
        return self._reader(depth)(cell) - self._price

    def best_splits(self, cell: int, depth: int) -> dict[int, tuple[int, int]]:
        """The tests that head an optimal tree, with the cells for "no" and "yes"."""
        found: dict[int, tuple[int, int]] = {}
        if depth == 0:
            return found
        best, below = self._reader(depth)(cell), self._reader(depth - 1)
        for moves, stride in self._axes:
            state = cell // stride % len(moves)
            base = cell - state * stride
            for test, (no, yes) in moves[state].items():
                no, yes = base + no * stride, base + yes * stride
                if below(no) + below(yes) == best:
                    found[test] = no, yes
        return found

    def _reader(self, depth: int) -> Callable[[int], int]:
        """From a cell to its cost as the kernels count it, with one more price."""
        costs, starts, width = self._costs, self._starts, self._width
        if starts is None:
            return costs.__getitem__
        return lambda cell: costs[(starts[cell // width] + depth) * width + cell % width]

    def _some_tree(self, space: Space, stop: Stop) -> Entry:
        root, tree = self.node.cover, {}
        depth = UNLIMITED if self._starts is None else self.node.depth
        optimum, level, levels = self.cost(self.root_cell, depth), {root.itemset: self.root_cell}, 0
        while level:
            stop.check()
            # Free splits may gain nothing, and a tree that ties with the leaf may be too deep.
            if not self._price or not levels:
                errors = dict(zip(level, space.leaf_errors(list(level)), strict=True))
                level = {
                    itemset: cell
                    for itemset, cell in level.items()
                    if self.cost(cell, depth - levels) < space.prices.cost(errors[itemset], 0)
                }
            below: dict[Itemset, int] = {}
            for itemset, cell in level.items():
                if splits := self.best_splits(cell, depth - levels):
                    test = tree[itemset[len(root.itemset) :]] = min(splits)
                    below.update(zip(both_sides(itemset, test), splits[test], strict=True))
            level, levels = below, levels + 1
        # The ranks of its tests are unknown, so it claims the most discrepancies that it can spend.
        return Entry(optimum, optimum, plan.fold(tree), (levels - 1) * (len(root.tests) - 1))


def first_tree(space: Space, filled: Filled, limits: Iterable[int]) -> plan.Places:
    """The tie rule's tests above the blocks, for the first limit that holds an optimal tree."""
    if filled.entry.upper == space.prices.cost(filled.node.cover.errors, 0):
        return {}
    finder = _TieFinder(space, filled)
    return finder.tree(next(limit for limit in limits if finder.holds(limit)))


class _Branch(NamedTuple):
    rank: int
    test: int
    sides: dict[int, _Place]  # by answer, but for those where a leaf is optimal


@dataclass(slots=True)
class _Place:
    """A subproblem that some optimal tree reaches."""

    itemset: Itemset
    cell: int
    depth: int
    branches: list[_Branch] | None = None  # the optimal ones by rank, once it is surveyed
    stub: int = 0  # its code, if it is a block
    too_few: int = -1  # discrepancies that are known to hold no optimal tree
    enough: int = UNLIMITED + 1  # and that are known to hold one


class _TieFinder:
    """The lattice knows which splits are optimal, but only a survey ranks them.

    So this hopes that places not yet surveyed need no discrepancy, finds the first tree on that
    hope, and surveys that tree's new places together, until it has none.
    """

    def __init__(self, space: Space, filled: Filled) -> None:
        self._space, self._filled, node = space, filled, filled.node
        self._places: dict[tuple[int, int], _Place] = {}  # by cell and depth
        self._root = _Place(node.cover.itemset, filled.root_cell, node.depth)
        self._open(self._root, node)

    def holds(self, limit: int) -> bool:
        """Whether an optimal tree keeps within so many discrepancies."""
        unknown: list[_Place] = []
        while self._may_hold(self._root, limit, unknown):
            if not unknown:
                return True
            self._survey(unknown)
            unknown.clear()
        return False

    def tree(self, limit: int) -> plan.Places:
        """Level by level. A place may be known to hold a tree, but not yet which comes first."""
        tree: plan.Places = {}
        waiting = [(self._root.itemset, self._root, limit)]
        while waiting:
            later, unknown = [], list[_Place]()
            for itemset, place, left in waiting:
                if place.stub:
                    tree[itemset] = place.stub
                    continue
                known = len(unknown)
                branch = self._first_branch(place, left, unknown)
                assert branch
                if len(unknown) > known:
                    later.append((itemset, place, left))
                    continue
                tree[itemset], left = branch.test, left - branch.rank
                for answer, side in branch.sides.items():
                    later.append((extend(itemset, branch.test, answer), side, left))
            self._survey(unknown)
            waiting = later
        return tree

    def _may_hold(self, place: _Place, limit: int, unknown: list[_Place]) -> bool:
        """Adds to `unknown` the places that a yes rests on."""
        if limit >= place.enough or limit <= place.too_few:
            return limit >= place.enough
        known = len(unknown)
        if place.branches is None:
            unknown.append(place)
        elif not self._first_branch(place, limit, unknown):
            place.too_few = limit
            return False
        elif len(unknown) == known:
            place.enough = limit
        return True

    def _first_branch(self, place: _Place, limit: int, unknown: list[_Place]) -> _Branch | None:
        known = len(unknown)
        for branch in place.branches or ():
            if (left := limit - branch.rank) < 0:
                break
            if all(self._may_hold(side, left, unknown) for side in branch.sides.values()):
                return branch
            del unknown[known:]
        return None

    def _survey(self, unknown: list[_Place]) -> None:
        places = {place.itemset: place for place in unknown}
        for place, cover in zip(places.values(), self._space.survey(list(places)), strict=True):
            self._open(place, self._space.node(cover, place.depth, 0))

    def _open(self, place: _Place, node: Node) -> None:
        place.branches = []
        if node.is_block:
            place.stub, place.enough = plan.stub_code(node.depth), 0
            return
        filled, prices = self._filled, self._space.prices
        splits, errors = filled.best_splits(place.cell, node.depth), node.cover.sides[1].tolist()
        depth = UNLIMITED if self._space.any_depth else node.depth - 1
        for rank, test in enumerate(node.cover.tests.tolist()):
            if test in splits:
                sides = {}
                for answer, cell in enumerate(splits[test]):
                    if filled.cost(cell, node.depth - 1) < prices.cost(errors[answer][test], 0):
                        side = _Place(extend(place.itemset, test, answer), cell, depth)
                        sides[answer] = self._places.setdefault((cell, depth), side)
                place.branches.append(_Branch(rank, test, sides))
