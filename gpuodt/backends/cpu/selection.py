"""The best stumps of the eight covers that three tests cut out, and what they add up to.

Scores are *margins*: right rows less wrong rows. They add up over leaves without the leaves' sizes.
A vector of eight covers is ordered by 4 * (answer to i) + 2 * (answer to b) + (answer to a), and
one of four cells in the same way, the later test in the higher bit.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import intp

from gpuodt.backends.cpu.simd import (
    at_least,
    fold_maximum,
    halves,
    heads,
    join,
    lanes_of,
    load,
    magnitude,
    maximum,
    minimum,
    no_unrolling,
    offset,
    register,
    splat,
    spread_heads,
    store,
    widen,
    zeros,
)
from gpuodt.backends.cpu.target import inline, inner
from gpuodt.backends.protocol import ILLEGAL


class Pair(NamedTuple):
    """Two positions a <= b, and the matrices of pair counts that belong to them."""

    a: int
    b: int
    within_both: Any
    within_a: Any
    within_b: Any
    everything: Any


class Board(NamedTuple):
    """Where one parent's results go, and a thread's room to find them. Arrays are pointers."""

    width: int
    stride: int
    channels: int
    min_leaf: int
    sizes: int  # 1, or 4 for a margin per number of leaves
    margins: Any  # int32 [a, b, sizes, 4 cells]
    top: Any  # int32 [sizes]
    cells: Any  # [channel, stride / lanes, 4 cells, lanes]: the counts within the pair's cells
    totals: Any  # [channel, 8 covers, lanes]
    keeps_stumps: bool
    stumps: Any  # int32 [`place_of` a triple, 8 covers]


@inline
def place_of(width: int, a: int, b: int, i: int) -> int:
    """Numbers the triples a < b < i from the last, so that those past any position come first."""
    a, b, i = width - 1 - a, width - 1 - b, width - 1 - i
    return a * (a - 1) * (a - 2) // 6 + b * (b - 1) // 2 + i


@inline
def four_cells(both: Any, first: Any, second: Any, whole: Any) -> Any:
    """Sibling subtraction: three of the four cells need no counting."""
    only_first, only_second = first - both, second - both
    return join(join(whole - first - only_second, only_first), join(only_second, both))


@inline
def _row(matrix: Any, row: int, j: int, by_class: Any) -> Any:
    """Counts of the tests from j on. A signed channel gives *balances*: passing less failing."""
    passing = load(matrix, row + j, register(matrix))
    if by_class is None:
        return passing + passing - splat(matrix[row], passing)
    return passing


@inline
def cover_counts(pair: Pair, row: int, j: int, cells: Any, by_class: Any) -> Any:
    """The same in the eight covers. `row` is the offset of row i in the matrices."""
    passing = four_cells(
        _row(pair.within_both, row, j, by_class),
        _row(pair.within_a, row, j, by_class),
        _row(pair.within_b, row, j, by_class),
        _row(pair.everything, row, j, by_class),
    )
    return join(load(cells, 4 * j, passing) - passing, passing)


@inline
def _signed_stumps(pair: Pair, board: Board, i: int) -> Any:
    """Two classes: a stump's margin is the size of its test's balance, and position 0 is a leaf."""
    row, step = i * board.stride, lanes_of(register(board.cells))
    best = magnitude(cover_counts(pair, row, intp(0), board.cells, None))
    leaves, j = heads(best), step
    while j < board.width:
        best = maximum(best, magnitude(cover_counts(pair, row, j, board.cells, None)))
        j += step
    return widen(leaves, board.top), widen(fold_maximum(best), board.top)


@inline
def class_stumps(pair: Pair, board: Board, i: int, end: int, by_class: Any) -> Any:
    """Any classes and minimum leaf size: each side of each test is right on its commonest class."""
    no_unrolling()
    stride, step = board.stride, lanes_of(register(board.cells))
    matrix, j = board.width * stride, intp(0)
    rows = commonest = none = splat(0, cover_counts(pair, j, j, board.cells, by_class))
    for k in range(board.channels):
        cells = offset(board.cells, 4 * k * stride)
        total = spread_heads(cover_counts(pair, k * matrix + i * stride, j, cells, by_class))
        store(board.totals, 8 * k * step, total)
        rows, commonest = rows + total, maximum(commonest, total)
    best = commonest
    while j < end:
        passing = right_yes = right_no = none
        for k in range(board.channels):
            cells = offset(board.cells, 4 * k * stride)
            counts = cover_counts(pair, k * matrix + i * stride, j, cells, by_class)
            right_yes = maximum(right_yes, counts)
            right_no = maximum(right_no, load(board.totals, 8 * k * step, none) - counts)
            passing = passing + counts
        right = right_yes + right_no
        if board.min_leaf > 1:
            smaller = minimum(passing, rows - passing)
            right = at_least(smaller, splat(board.min_leaf, none), right, none)
        best = maximum(best, right)
        j += step
    size = widen(heads(rows), board.top)
    leaves, stumps = widen(heads(commonest), board.top), widen(fold_maximum(best), board.top)
    min_leaf = splat(board.min_leaf if board.min_leaf > 1 else 0, size)
    illegal = splat(-ILLEGAL, size)
    return (
        at_least(size, min_leaf, leaves + leaves - size, illegal),
        at_least(size, min_leaf, stumps + stumps - size, illegal),
    )


@inline
def credit(cell: Any, sizes: int, leaves: Any, stumps: Any) -> None:
    """Offer the four cells of a pair one more test, over the leaves or stumps of its two sides."""
    (leaf_no, leaf_yes), (no, yes) = leaves, stumps
    if sizes == 1:
        store(cell, 0, maximum(load(cell, 0, no), no + yes))
    else:
        store(cell, 4, maximum(load(cell, 4, no), leaf_no + leaf_yes))
        store(cell, 8, maximum(load(cell, 8, no), maximum(leaf_no + yes, no + leaf_yes)))
        store(cell, 12, maximum(load(cell, 12, no), no + yes))


@inline
def fill_cells(pair: Pair, board: Board, by_class: Any) -> None:
    """Work out `board.cells` for the pair."""
    no_unrolling()
    a, b, width, stride = pair.a, pair.b, board.width, board.stride
    like = register(board.cells)
    for k in range(board.channels):
        row = k * width * stride
        for j in range(0, width, lanes_of(like)):
            counts = four_cells(
                _row(pair.within_a, row + b * stride, j, by_class),
                _row(pair.everything, row + a * stride, j, by_class),
                _row(pair.everything, row + b * stride, j, by_class),
                _row(pair.everything, row, j, by_class),
            )
            store(board.cells, 4 * (k * stride + j), counts)


@inline
def third_test_again(pair: Pair) -> Pair:
    """The matrices for b as the third test too. Four of the eight covers are the pair's cells."""
    return Pair(pair.a, pair.b, pair.within_a, pair.within_a, pair.everything, pair.everything)


@inline
def credit_leaves(pair: Pair, board: Board, leaves: Any) -> None:
    """Offer the pair's cells their leaves, from the eight covers of `third_test_again`."""
    no_unrolling()
    own = offset(board.margins, (pair.a * board.width + pair.b) * board.sizes * 4)
    no, yes = halves(leaves, 2)
    cells = join(halves(no, 1)[0], halves(yes, 1)[1])
    for size in range(board.sizes):
        store(own, 4 * size, maximum(load(own, 4 * size, cells), cells))


@inline
def credit_triple(pair: Pair, board: Board, i: int, leaves: Any, stumps: Any, illegal: Any) -> None:
    """Offer the eight covers' scores to the three pairs among a, b and i."""
    no_unrolling()
    a, b, width, sizes = pair.a, pair.b, board.width, board.sizes
    own = offset(board.margins, (a * width + b) * sizes * 4)
    # For the whole parent each test's scores are kept apart, in the room of pair (0, i).
    with_a = offset(board.margins, (a * width + i) * sizes * 4)
    credit(own if b else with_a, sizes, halves(leaves, 2), halves(stumps, 2))
    if b:
        credit(with_a, sizes, halves(leaves, 1), halves(stumps, 1))
    if a:
        with_b = offset(board.margins, (b * width + i) * sizes * 4)
        credit(with_b, sizes, halves(leaves, 0), halves(stumps, 0))
    if not b:
        for size in range(sizes):
            if with_a[4 * size + 3] > own[4 * size + 3]:
                own[4 * size + 3], board.top[size] = with_a[4 * size + 3], i
            store(with_a, 4 * size, splat(illegal, zeros(with_a, 4)))


@inner
def select(pair: Pair, board: Board, by_class: Any) -> None:
    """Credit the pair's leaves, and every triple a, b, i with i > b.

    `by_class` is None for one signed channel, which compiles the other path away.
    """
    no_unrolling()
    a, b, width, stride, sizes = pair.a, pair.b, board.width, board.stride, board.sizes
    like = register(board.cells)
    fill_cells(pair, board, by_class)

    own = offset(board.margins, (a * width + b) * sizes * 4)
    for cell in range(4):
        rows = most = board.cells[cell * lanes_of(like)] + 0
        for k in range(1, board.channels):
            size = board.cells[4 * k * stride + cell * lanes_of(like)]
            rows, most = rows + size, size if size > most else most
        margin = 2 * most - rows
        if by_class is None:
            margin = abs(most)
        elif board.min_leaf > 1 and rows < board.min_leaf:
            continue
        for size in range(sizes):
            if margin > own[4 * size + cell]:
                own[4 * size + cell] = margin

    kept = offset(board.stumps, 8 * place_of(width, a, b, b))
    for i in range(b + 1, width):
        if by_class is None:
            leaves, stumps = _signed_stumps(pair, board, i)
        else:
            leaves, stumps = class_stumps(pair, board, i, width, by_class)
        credit_triple(pair, board, i, leaves, stumps, -ILLEGAL)
        if board.keeps_stumps:
            store(kept, 8 * (b - i), stumps)
