"""The sweep kernel: for each pair of tests, count its smallest cell, then select."""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

from numba import intp

from gpuodt.backends.cpu.bits import is_set
from gpuodt.backends.cpu.counting import (
    BY_CLASS,
    SIGNED,
    UNSIGNED,
    Cell,
    Parent,
    count,
    transpose,
)
from gpuodt.backends.cpu.covers import Data, find_cover
from gpuodt.backends.cpu.selection import Board, Pair, select
from gpuodt.backends.cpu.shares.selection import Shares, room_of, select_shares
from gpuodt.backends.cpu.simd import (
    lanes_of,
    load,
    no_unrolling,
    offset,
    pointer,
    register,
    splat,
    store,
    zeros,
)
from gpuodt.backends.cpu.sums.counting import Room, add_up, find_links
from gpuodt.backends.cpu.sums.selection import Scoring, select_sums
from gpuodt.backends.cpu.target import entry, inner
from gpuodt.backends.protocol import ILLEGAL
from gpuodt.objectives.sums import BASE

# What one call does. Threads that share a parent take these steps in separate calls.
PREPARE, STORE, SELECT = 1, 2, 4
_MIRROR_ROWS = 150
# What a cell's score is: its rows less twice its errors, its base less them, or just minus them.
_MARGINS, _SUM_SCORES, _WHOLE_SCORES = range(3)


class Orders(NamedTuple):
    steps: int
    min_leaf: int
    depth: int
    first: int  # the roots a to sweep
    last: int
    stored_from: int  # the positions x whose matrix has its own place in `Shared.matrices`
    stored_to: int
    share: int  # this call takes the positions b that leave this remainder by `shares`
    shares: int


class Shared(NamedTuple):
    """What PREPARE and STORE make of a parent. SELECT only reads it."""

    cover: Any  # int64
    rows: Any  # int32
    # The pair sizes; for sums, the bases and the links; the parent's matrix; then the matrix within
    # each stored test.
    matrices: Any


class Private(NamedTuple):
    """One thread's scratch space."""

    members: Any  # int32
    tile: Any  # uint8
    matrices: Any  # within both tests of the pair; within an unstored test; for sums, `Room.sums`
    cells: Any  # `Board.totals` follows `Board.cells`
    margins: Any  # int32, or doubles for sums
    stumps: Any  # `Board.stumps`, or empty


class Statistics(NamedTuple):
    """What the rows add up to, for `Sums`."""

    values: Any  # `Sums.statistics`
    first: int  # the matrices hold the channels from this one on
    scoring: Scoring
    masks: Any  # a thread's room for `Room.masks`
    tile: Any  # and for `Room.tile`


@inner
def smallest_cell(pair: Pair, board: Board, sizes: Any) -> Cell:
    """Start `within_both`, past row b, so that counting the pair's smallest cell completes it."""
    no_unrolling()
    a, b, width, stride = pair.a, pair.b, board.width, board.stride
    both = sizes[a * stride + b] + 0
    only_a, only_b = sizes[a] - both, sizes[b] - both
    answer_a = answer_b = 1
    fewest = both
    if only_a < fewest:
        fewest, answer_b = only_a, 0
    if a and only_b < fewest:
        fewest, answer_a, answer_b = only_b, 0, 1
    if a and sizes[0] - sizes[a] - only_b < fewest:
        fewest, answer_a, answer_b = sizes[0] - sizes[a] - only_b, 0, 0

    like = register(sizes)
    for k in range(board.channels):
        at, end = (k * width + b + 1) * stride, (k + 1) * width * stride
        while at < end:
            start = like
            if not answer_b:
                start = load(pair.within_a, at, like)
            if not answer_a:
                start = start + load(pair.within_b, at, like)
                if not answer_b:
                    start = start - load(pair.everything, at, like)
            store(pair.within_both, at, start)
            at += lanes_of(like)
    return Cell(a, b, answer_a, answer_b, fewest > _MIRROR_ROWS * board.channels)


@inner
def fill(values: Any, size: int, value: int) -> None:
    """`size` is a multiple of 4."""
    no_unrolling()
    four = splat(value, zeros(values, 4))
    for at in range(0, size, 4):
        store(values, at, four)


@inner
def _write_errors(
    board: Board, bases: Any, first: int, n_a: int, n_b: int, out: Any, how: int
) -> None:
    """Take the scores from the cells' bases, and merge them into [size, 2, 2, n_a, n_b]."""
    no_unrolling()
    width = board.width
    for a in range(first, min(n_a, width)):
        for b in range(a + 1 if a else 0, min(n_b, width)):
            both = bases[a * board.stride + b] + 0
            base = (bases[0] - bases[a] - bases[b] + both, bases[a] - both, bases[b] - both, both)
            for cell in range(4):
                if (a or cell & 1) and (b or cell & 2):
                    for size in range(board.sizes):
                        score = board.margins[((a * width + b) * board.sizes + size) * 4 + cell]
                        at = ((4 * size + 2 * (cell & 1) + (cell >> 1)) * n_a + a) * n_b + b
                        errors = (0 if how == _WHOLE_SCORES else base[cell]) - score
                        if how == _MARGINS:
                            if score <= -ILLEGAL // 2:
                                continue
                            errors = intp(errors) >> 1
                        if errors < out[at]:
                            out[at] = errors


@entry
def sweep(
    data: Data,
    parents: Any,
    orders: Orders,
    shared: Shared,
    private: Private,
    out: Any,
    stop: Any,
    counted: bool | None,
    by_class: bool | None,
    summed: Statistics | None,
    as_errors: bool | None = True,
    shares: Shares | None = None,
) -> None:
    """`parents` is a `Sweep`'s itemsets, tests and n_tests; `out` is its `Subtrees`, prefilled.

    One of `counted` and `summed` is None. Numba drops a branch only for an argument that is None,
    so each kind has its own, and compiles none of the other's code. Counts are scored either
    `as_errors` or by their `shares`.
    """
    no_unrolling()
    (itemsets, tests, n_tests), (errors, top) = parents, out
    _, n_sizes, _, _, n_a, n_b = errors.shape
    n_words, n_segments = data.columns.shape[1], data.segments.shape[0] - 1
    cover, sizes, segments = pointer(shared.cover), pointer(shared.matrices), pointer(data.segments)
    scratch = pointer(private.matrices)
    how = intp(SIGNED if by_class is None else BY_CLASS)
    scores = intp(_SUM_SCORES if counted is None else _MARGINS if shares is None else _WHOLE_SCORES)
    # As literals these would have Numba compile each callee once more.
    zero, one = intp(0), intp(1)
    for at in range(itemsets.shape[0]):
        width = intp(pointer(n_tests)[at])
        stride = (width + 31) & -32
        parent = Parent(
            pointer(data.columns),
            n_words,
            segments,
            n_segments,
            cover,
            offset(pointer(tests), at * tests.shape[1]),
            width,
            stride,
            pointer(shared.rows),
            pointer(private.members),
            pointer(private.tile),
            pointer(stop),
        )
        kept = zero
        if orders.steps & PREPARE:
            length = itemsets.shape[1]
            kept = find_cover(data, offset(pointer(itemsets), at * length), length, cover)
            transpose(parent, kept)
        whole, n_bases = Cell(zero, zero, one, one, zero > 0), width if orders.depth == 4 else one
        if counted is not None:
            # Only the classes that occur in this cover get a channel.
            channels, label = zero, -1
            for segment in range(n_segments):
                occurs = cover[2 * n_words + segment] < cover[2 * n_words + segment + 1]
                if occurs and segments[3 * segment + 1] != label:
                    channels, label = channels + 1, segments[3 * segment + 1]
                    if shares is not None:
                        pointer(shares.labels)[channels - 1] = label
            if by_class is None:
                channels = one
            matrix, illegal = channels * width * stride, -one * ILLEGAL
            bases, everything = sizes, offset(sizes, width * stride)
            if orders.steps & PREPARE:
                fill(sizes, width * stride + matrix, zero)
                count(parent, whole, zero, n_bases, one * UNSIGNED, sizes)
                count(parent, whole, zero, width, how, everything)
        if shares is not None:
            illegal, for_shares = -inf, room_of(shares, scratch)
        if summed is not None:
            values, row_size = pointer(summed.values), summed.values.shape[1]
            channels = row_size - summed.first
            matrix, illegal = channels * width * stride, -inf
            bases, links = offset(sizes, width * stride), offset(sizes, 2 * width * stride)
            everything, sums = offset(links, 2 * stride), offset(scratch, 2 * matrix)
            masks, tile = pointer(summed.masks), pointer(summed.tile)
            room = Room(offset(values, summed.first), row_size, channels, links, masks, tile, sums)
            if orders.steps & PREPARE:
                fill(sizes, 2 * (width + 1) * stride + matrix, 0.0)
                find_links(parent, kept, sizes, links)
                into = Pair(zero, zero, everything, everything, everything, everything)
                add_up(parent, room, into, whole, zero, width)
                base = Room(offset(values, BASE), row_size, one, links, masks, tile, sums)
                into = Pair(zero, zero, bases, bases, bases, bases)
                add_up(parent, base, into, whole, zero, n_bases)

        cells = pointer(private.cells)
        board = Board(
            width,
            stride,
            channels,
            orders.min_leaf,
            n_sizes,
            pointer(private.margins),
            offset(pointer(top), at * n_sizes),
            cells,
            offset(cells, 4 * channels * stride),
            len(private.stumps) > 0,
            pointer(private.stumps),
        )
        if orders.steps & SELECT:
            fill(board.margins, min(n_a, width) * width * n_sizes * 4, illegal)
        for b in range(orders.first + orders.share, min(n_b, width), orders.shares):
            within_b = everything
            if b:
                stored = orders.stored_from <= b < orders.stored_to
                within_b = offset(scratch, matrix)
                if stored:
                    within_b = offset(everything, (b - orders.stored_from + 1) * matrix)
                if orders.steps & (STORE if stored else SELECT):
                    single = Pair(zero, b, within_b, everything, everything, everything)
                    cell = smallest_cell(single, board, sizes)
                    if counted is not None:
                        count(parent, cell, b + 1, width, how, within_b)
                    if summed is not None:
                        add_up(parent, room, single, cell, b + 1, width)
            if not orders.steps & SELECT:
                continue
            for a in range(orders.first, min(orders.last, b if b else one)):
                if is_set(parent.stop):
                    return
                pair = Pair(a, b, within_b, everything, within_b, everything)
                if a:
                    within_a = offset(everything, (a - orders.stored_from + 1) * matrix)
                    pair = Pair(a, b, scratch, within_a, within_b, everything)
                    cell = smallest_cell(pair, board, sizes)
                    if counted is not None:
                        count(parent, cell, b + 1, width, how, scratch)
                    if summed is not None:
                        add_up(parent, room, pair, cell, b + 1, width)
                if shares is not None:
                    select_shares(pair, board, for_shares)
                if counted is not None:  # noqa: SIM102  Numba prunes only a plain test
                    if as_errors is not None:
                        select(pair, board, by_class)
                if summed is not None:
                    select_sums(pair, board, summed.scoring)
        if orders.steps & SELECT:
            table = offset(pointer(errors), at * n_sizes * 4 * n_a * n_b)
            _write_errors(board, bases, orders.first, n_a, n_b, table, scores)
