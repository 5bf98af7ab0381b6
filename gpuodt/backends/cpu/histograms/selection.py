"""From tables of sums to the best stumps of each tuple's cells, and what those add up to.

A tuple is z, a, b, i, as in a pattern. For each answer to z, the other three cut out eight covers,
which are scored and ordered as in `cpu/selection.py`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import intp

from gpuodt.backends.cpu.bits import lowest_bit
from gpuodt.backends.cpu.histograms.axes import Axes
from gpuodt.backends.cpu.histograms.counting import Box, add_atoms
from gpuodt.backends.cpu.selection import (
    Board,
    Pair,
    class_stumps,
    cover_counts,
    credit,
    four_cells,
)
from gpuodt.backends.cpu.simd import (
    fold_maximum,
    halves,
    heads,
    lanes_of,
    load,
    magnitude,
    maximum,
    no_unrolling,
    offset,
    register,
    store,
    widen,
    zeros,
)
from gpuodt.backends.cpu.sums.selection import sum_stumps
from gpuodt.backends.cpu.target import inline, inner

_SPARE_ROWS = 5  # past the tables, before those of `_place`


class Selector(NamedTuple):
    """What stays the same through a job. Arrays are pointers."""

    boards: Any  # a `Board` for each answer to z, of width 1
    width: int
    size: int  # of a row of sums
    is_signed: bool
    # Rows of sums: the table within the slab's test, the table of all rows, one of zeros, four
    # spare ones for `_rows` and sixteen for `_place`. A *place* is an offset into these.
    sums: Any
    whole: int  # the place of the second table
    zeros: int
    axes: Axes
    offsets: Any  # `Grid.offsets`
    depth: int
    n_sizes: int
    best: Any  # the scores, in `Grid.shape`
    # int64 [8 subsets of z, a and b; 4]: the place without i, that with the first cell of its axis,
    # the step to the next cell, and whether the place must instead be found anew for each i.
    places: Any
    scores: Any  # [answer to z; leaves, stumps; 8 covers]


@inner
def _place(selector: Selector, box: Box, pattern: Any, tests: Any, subset: int) -> int:
    """Of the sums within a subset of a, b, z and i, which are its bits from the lowest.

    Subsets of atoms may have no cell for the rows that they share. Those are then added up in the
    subset's spare row.
    """
    no_unrolling()
    axes, place, step, whole = selector.axes, selector.whole, selector.size, intp(-1)
    inner_atoms, inner_step, outer_atoms, outer_step = intp(1), intp(0), intp(1), intp(0)
    for dense in range(3, -1, -1):
        atoms, cell = whole, box.n_bins[dense] - 1
        for slot in range(4):
            is_in = subset >> (slot if slot == 3 else (slot + 2) % 3) & 1
            if is_in and pattern[slot] and pattern[slot] == box.axes[dense]:
                own = axes.masks[tests[slot]]
                if atoms & own != atoms:
                    cell = axes.cells[tests[slot]] if atoms & own == own else -1
                atoms &= own
        if not atoms:
            return selector.zeros
        if not dense:
            place -= selector.whole * (atoms != whole)
        elif cell < 0:
            inner_atoms, inner_step, outer_atoms, outer_step = atoms, step, inner_atoms, inner_step
        else:
            place += cell * step
        step *= box.n_bins[dense]
    if not inner_step:
        return place
    size, spare = selector.size, selector.zeros + (_SPARE_ROWS + subset) * selector.size
    into, keeps = offset(selector.sums, spare), False
    while outer_atoms:
        first = offset(selector.sums, place + lowest_bit(outer_atoms) * outer_step)
        add_atoms(into, first, inner_atoms, inner_step, size, keeps)
        outer_atoms, keeps = outer_atoms & (outer_atoms - 1), True
    return spare


@inner
def _find_places(selector: Selector, box: Box, pattern: Any, tests: Any) -> None:
    """For each subset of z, a and b: its place, and how that of the same with i follows from i."""
    no_unrolling()
    size, last = selector.size, pattern[3]
    for subset in range(8):
        out = offset(selector.places, 4 * subset)
        if subset > 3 and not pattern[0]:
            break
        place = out[0] = _place(selector, box, pattern, tests, subset)
        has_last = subset & 4 and pattern[0] == last
        has_last = (
            has_last or (subset & 1 and pattern[1] == last) or (subset & 2 and pattern[2] == last)
        )
        out[1], out[2], out[3] = place - (box.n_bins[3] - 1) * size, size, 0
        if place == selector.zeros or has_last:
            # Of two tests on one axis, the later holds all the rows of the earlier, or none.
            out[1], out[2] = place if box.is_nested[3] else selector.zeros, 0
        if place > selector.zeros or (has_last and selector.axes.n_atoms[last]):
            out[3] = 1


@inline
def _row(selector: Selector, subset: int, cell: int) -> Any:
    """Within a subset and a cell of the last axis, or without one for -1."""
    own = offset(selector.places, 4 * subset)
    return offset(selector.sums, own[0] if cell < 0 else own[1] + cell * own[2])


@inline
def _rows(selector: Selector, z: int, answer: int, cell: int) -> Pair:
    """The rows of sums on one side of z. Those for "no" are worked out in the spare rows."""
    size, like, none = selector.size, register(selector.sums), intp(0)
    if answer:
        yes = 4 * (z > 0)
        within = _row(selector, yes + 1, cell), _row(selector, yes + 2, cell)
        return Pair(none, none, _row(selector, yes + 3, cell), *within, _row(selector, yes, cell))
    spare = offset(selector.sums, selector.zeros + size)
    for subset in range(4):
        either, within_z = _row(selector, subset, cell), _row(selector, subset + 4, cell)
        for j in range(0, size, lanes_of(like)):
            store(spare, subset * size + j, load(either, j, like) - load(within_z, j, like))
    within = offset(spare, size), offset(spare, 2 * size)
    return Pair(none, none, offset(spare, 3 * size), *within, spare)


@inline
def _signed_stumps(pair: Pair, board: Board, end: int) -> Any:
    """A stump's margin is the size of its test's balance, and position 0 is a leaf."""
    none, step = intp(0), lanes_of(register(board.cells))
    best = magnitude(cover_counts(pair, none, none, board.cells, True))
    leaves = heads(best)
    for j in range(step, end, step):
        best = maximum(best, magnitude(cover_counts(pair, none, j, board.cells, True)))
    return widen(leaves, board.top), widen(fold_maximum(best), board.top)


@inline
def _cell(selector: Selector, p: int, q: int, r: int, answer: int) -> Any:
    """The scores of a tuple, for one answer to p."""
    offsets, width = selector.offsets, selector.width
    number = offsets[p] + offsets[width + q] + offsets[2 * width + r]
    half = 2 * number + answer if selector.depth == 5 else number
    return offset(selector.best, 4 * selector.n_sizes * half)


@inline
def _offer(selector: Selector, cell: Any, leaves: Any, stumps: Any) -> None:
    if selector.n_sizes == 4:
        credit(cell, 4, leaves, stumps)
    else:
        credit(offset(cell, 4), 1, leaves, stumps)


@inline
def _scores(selector: Selector, answer: int) -> Any:
    eight = zeros(selector.scores, 8)
    return load(selector.scores, 16 * answer, eight), load(selector.scores, 16 * answer + 8, eight)


@inline
def _credit_tuple(selector: Selector, z: int, a: int, b: int, i: int) -> None:
    for answer in range(z == 0, 2):
        leaves, stumps = _scores(selector, answer)
        if b:
            _offer(selector, _cell(selector, z, a, b, answer), halves(leaves, 2), halves(stumps, 2))
            _offer(selector, _cell(selector, z, a, i, answer), halves(leaves, 1), halves(stumps, 1))
        if a:
            _offer(selector, _cell(selector, z, b, i, answer), halves(leaves, 0), halves(stumps, 0))
    (leaf_no, no), (leaf_yes, yes) = _scores(selector, z == 0), _scores(selector, 1)
    if z:
        for answer in range(2):
            leaves = halves(leaf_no, 0)[answer], halves(leaf_yes, 0)[answer]
            stumps = halves(no, 0)[answer], halves(yes, 0)[answer]
            _offer(selector, _cell(selector, a, b, i, answer), leaves, stumps)
    elif (a > 0) + (b > 0) + 1 <= max(selector.depth - 2, 1):
        for answer in range(a == 0, 2):
            cell = _cell(selector, a, b, i, answer)
            for size in range(selector.n_sizes):
                own = halves(yes if size or selector.n_sizes == 2 else leaf_yes, 0)[answer]
                store(cell, 4 * size, maximum(load(cell, 4 * size, own), own))


@inner
def select_line(
    selector: Selector, box: Box, pattern: Any, tests: Any, counted: Any, scoring: Any
) -> None:
    """Credit the tuples that begin with three `tests`. One of the last two arguments is None."""
    no_unrolling()
    z, a, b = intp(tests[0]), intp(tests[1]), intp(tests[2])
    _find_places(selector, box, pattern, tests)
    none, like = intp(0), register(selector.sums)
    for answer in range(z == 0, 2):
        pair, cells = _rows(selector, z, answer, none - 1), selector.boards[answer].cells
        for j in range(0, selector.size, lanes_of(like)):
            within = load(pair.within_a, j, like), load(pair.within_b, j, like)
            both, whole = load(pair.within_both, j, like), load(pair.everything, j, like)
            store(cells, 4 * j, four_cells(both, within[0], within[1], whole))
    starts, places, n_subsets, has_odd = selector.axes.starts, selector.places, 8 if z else 4, 0
    for subset in range(n_subsets):
        has_odd |= places[4 * subset + 3]
    for i in range(max(starts[pattern[3]], b + 1), starts[pattern[3] + 1]):
        tests[3] = i
        for subset in range(n_subsets * has_odd):
            if places[4 * subset + 3]:
                places[4 * subset + 1] = _place(selector, box, pattern, tests, subset + 8)
                places[4 * subset + 2] = 0
        for answer in range(z == 0, 2):
            pair, board = (
                _rows(selector, z, answer, selector.axes.cells[i]),
                selector.boards[answer],
            )
            if counted is not None:
                if selector.is_signed:
                    leaves, stumps = _signed_stumps(pair, board, board.stride)
                else:
                    leaves, stumps = class_stumps(pair, board, none, board.stride, True)
            if scoring is not None:
                leaves, stumps = sum_stumps(pair, board, scoring, none, selector.width)
            store(selector.scores, 16 * answer, leaves)
            store(selector.scores, 16 * answer + 8, stumps)
        _credit_tuple(selector, z, a, b, i)
