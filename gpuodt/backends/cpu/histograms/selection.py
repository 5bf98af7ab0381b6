"""From tables of sums to the best stumps of each tuple's cells, and what those add up to.

A tuple is z, a, b, i, as in a pattern. For each answer to z, the other three cut out eight covers,
which are scored and ordered as in `cpu/selection.py`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import intp

from gpuodt.backends.cpu.histograms.counting import Box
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


class Selector(NamedTuple):
    """What stays the same through a job. Arrays are pointers."""

    boards: Any  # a `Board` for each answer to z, of width 1
    width: int
    size: int  # of a row of sums
    is_signed: bool
    # Rows of sums: the table within the slab's test, the table of all rows, one of zeros, and four
    # spare ones. A *place* is an offset into these.
    sums: Any
    whole: int  # the place of the second table
    zeros: int
    starts: Any  # `Grid.starts`
    offsets: Any  # `Grid.offsets`
    depth: int
    n_sizes: int
    best: Any  # the scores, in `Grid.shape`
    places: Any  # int64 [8 subsets of z, a and b; (without i, with the first i, the step of i)]
    scores: Any  # [answer to z; leaves, stumps; 8 covers]


@inner
def _find_places(selector: Selector, box: Box, pattern: Any, tests: Any) -> None:
    """Where the rows within each subset of z, a and b have their sums. Bit 2 stands for z."""
    no_unrolling()
    size, n_cells = selector.size, box.n_bins[1] * box.n_bins[2] * box.n_bins[3]
    for subset in range(8):
        place, last_axis, is_empty = selector.whole + (n_cells - 1) * size, 0, False
        for slot in range(3):
            axis = pattern[slot]
            if not (axis and subset >> (slot + 2) % 3 & 1):
                continue
            dense, step = 3, size
            while dense and box.axes[dense] != axis:
                dense, step = dense - 1, step * box.n_bins[dense]
            if not dense:
                place -= selector.whole
            elif axis != last_axis:
                place -= (selector.starts[axis + 1] - tests[slot]) * step
            elif not box.is_nested[dense]:
                is_empty = True
            last_axis = axis
        # Of two tests on one axis, the later holds all the rows of the earlier, or none.
        with_i, step = place - (box.n_bins[3] - 1) * size, size
        if last_axis == pattern[3]:
            with_i, step = place if box.is_nested[3] else selector.zeros, 0
        if is_empty:
            place, with_i, step = selector.zeros, selector.zeros, 0
        out = offset(selector.places, 3 * subset)
        out[0], out[1], out[2] = place, with_i, step


@inline
def _row(selector: Selector, subset: int, i: int) -> Any:
    """Within a subset and test i of the last axis, or without one for -1."""
    own = offset(selector.places, 3 * subset)
    return offset(selector.sums, own[0] if i < 0 else own[1] + i * own[2])


@inline
def _rows(selector: Selector, z: int, answer: int, i: int) -> Pair:
    """The rows of sums on one side of z. Those for "no" are worked out in the spare rows."""
    size, like, none = selector.size, register(selector.sums), intp(0)
    if answer:
        yes = 4 * (z > 0)
        within = _row(selector, yes + 1, i), _row(selector, yes + 2, i)
        return Pair(none, none, _row(selector, yes + 3, i), *within, _row(selector, yes, i))
    spare = offset(selector.sums, selector.zeros + size)
    for subset in range(4):
        either, within_z = _row(selector, subset, i), _row(selector, subset + 4, i)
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
    first = selector.starts[pattern[3]]
    for i in range(max(first, b + 1), selector.starts[pattern[3] + 1]):
        for answer in range(z == 0, 2):
            pair, board = _rows(selector, z, answer, i - first), selector.boards[answer]
            if counted is not None:
                if selector.is_signed:
                    leaves, stumps = _signed_stumps(pair, board, selector.width)
                else:
                    leaves, stumps = class_stumps(pair, board, none, selector.width, True)
            if scoring is not None:
                leaves, stumps = sum_stumps(pair, board, scoring, none, selector.width)
            store(selector.scores, 16 * answer, leaves)
            store(selector.scores, 16 * answer + 8, stumps)
        _credit_tuple(selector, z, a, b, i)
