"""The best stumps of the eight covers that three tests cut out, from class counts.

Scores are minus the errors, as doubles, and vectors are ordered as in `cpu/selection.py`. An exact
score takes divisions or logarithms of doubles, so it is found for few stumps: those that are all
but the best of their cover by an estimate, where the estimate could improve one of its three cells.
"""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

from numba import intp

from gpuodt.backends.counted import OUTPUT, ROW_BASE, WEIGHT
from gpuodt.backends.cpu.bits import lowest_bit
from gpuodt.backends.cpu.selection import (
    Board,
    Pair,
    cover_counts,
    credit_leaves,
    credit_triple,
    fill_cells,
    third_test_again,
)
from gpuodt.backends.cpu.shares.estimates import Room, estimate, of_class, place
from gpuodt.backends.cpu.shares.lanes import (
    as_reals,
    exceeding,
    in_both_halves,
    retyped,
    siblings,
    with_lane,
)
from gpuodt.backends.cpu.simd import (
    at_least,
    heads,
    lanes_of,
    load,
    maximum,
    minimum,
    no_unrolling,
    offset,
    pointer,
    register,
    splat,
    store,
    zeros,
)
from gpuodt.backends.cpu.sums.doubles import floor, poisson_term
from gpuodt.backends.cpu.target import inline, inner
from gpuodt.objectives.leaves import SQUARED


class Shares(NamedTuple):
    """A `Room` as Python passes it, in arrays."""

    kind: int
    unit: float
    table: Any
    labels: Any
    passing: Any
    doubles: Any  # `stumps`, `totals` and `sides`, one after the other
    estimates: Any


@inline
def room_of(shares: Shares, counts: Any) -> Room:
    """`counts` is any pointer to counts, which may be narrower than `passing` allows."""
    n_classes, doubles = shares.table.shape[0], pointer(shares.doubles)
    return Room(
        shares.kind,
        shares.unit,
        shares.unit / 2 if n_classes == 2 else shares.unit,
        pointer(shares.table),
        pointer(shares.labels),
        retyped(pointer(shares.passing), counts),
        offset(doubles, 16),
        offset(doubles, 24 + 8 * n_classes),
        doubles,
        pointer(shares.estimates),
    )


@inline
def _exact(board: Board, room: Room, counts: Any) -> Any:
    """Of eight leaves [channel, 8]. It has `Leaf.scores`' bits, since an absent class adds 0."""
    no_unrolling()
    weight = base = total = zeros(counts, 8)
    for k in range(board.channels):
        rows = load(counts, 8 * k, total)
        weight = weight + rows * splat(of_class(room, k, WEIGHT), rows)
        if room.kind == SQUARED:
            base = base + rows * splat(of_class(room, k, ROW_BASE), rows)
            output = rows * splat(of_class(room, k, OUTPUT), rows)
            total = total + output * output
    if room.kind == SQUARED:
        total = total / maximum(weight, splat(1.0, total))
    else:
        for k in range(board.channels):
            events = load(counts, 8 * k, total) * splat(of_class(room, k, WEIGHT), total)
            total = total + poisson_term(events, weight)
    return floor(total * splat(room.unit, total)) - base


@inline
def _in_covers(pair: Pair, board: Board, k: int, i: int, j: int) -> Any:
    row, cells = (k * board.width + i) * board.stride, offset(board.cells, 4 * k * board.stride)
    return cover_counts(pair, row, j, cells, True)


@inline
def _leaves(pair: Pair, board: Board, room: Room, i: int) -> Any:
    """Fill `totals`. Returns the covers' scores as leaves, and their rows."""
    no_unrolling()
    rows = zeros(room.totals, 8)
    for k in range(board.channels):
        counts = as_reals(heads(_in_covers(pair, board, k, i, intp(0))), room.totals)
        store(room.totals, 8 * k, counts)
        rows = rows + counts
    store(room.totals, 8 * board.channels, rows)
    min_leaf = splat(board.min_leaf if board.min_leaf > 1 else 0, rows)
    return at_least(rows, min_leaf, _exact(board, room, room.totals), splat(-inf, rows)), rows


@inline
def _fill_passing(pair: Pair, board: Board, room: Room, i: int) -> None:
    no_unrolling()
    last = board.channels - 1
    for j in range(0, board.width, lanes_of(register(board.cells))):
        rows = _in_covers(pair, board, last, i, j)
        for k in range(last):
            counts = _in_covers(pair, board, k, i, j)
            store(room.passing, 8 * (k * board.stride + j), counts)
            rows = rows + counts
        store(room.passing, 8 * (last * board.stride + j), rows)


@inline
def _improving(pair: Pair, board: Board, i: int, size: int, scores: Any, others: Any) -> int:
    """The covers that, with these scores and their siblings' `others`, would improve a cell."""
    a, b, step = pair.a, pair.b, 4 * board.sizes
    margins, four = offset(board.margins, 4 * size), zeros(board.margins, 4)
    own = load(margins, (a * board.width + b) * step, four)
    found = exceeding(scores + siblings(others, 2), in_both_halves(own, 2))
    if b:
        with_a = load(margins, (a * board.width + i) * step, four)
        found |= exceeding(scores + siblings(others, 1), in_both_halves(with_a, 1))
    if a:
        with_b = load(margins, (b * board.width + i) * step, four)
        found |= exceeding(scores + siblings(others, 0), in_both_halves(with_b, 0))
    return found


@inline
def _hopeful(pair: Pair, board: Board, i: int, hopes: Any, leaves: Any) -> int:
    """The covers that need their best stump, if no cover's scores more than its hope."""
    found = _improving(pair, board, i, board.sizes - 1, hopes, hopes)
    if board.sizes > 1:
        found |= _improving(pair, board, i, intp(2), hopes, leaves)
    return found & exceeding(hopes, leaves)


@inner
def _settle(board: Board, room: Room, covers: int, lanes: int) -> None:
    """Score the stumps in so many lanes of `sides`. `covers` has four bits for each stump."""
    no_unrolling()
    scores = _exact(board, room, room.sides)
    store(room.stumps, 8, scores + siblings(scores, 0))
    for lane in range(0, lanes, 2):
        cover = covers >> 2 * lane & 7
        room.stumps[cover] = max(room.stumps[cover], room.stumps[8 + lane])


@inline
def _best_stumps(board: Board, room: Room, todo: int, limits: Any) -> None:
    """Raise `stumps` to the best exact score, for the covers in the mask `todo`."""
    no_unrolling()
    like, step, channels = register(room.estimates), 8 * board.stride, board.channels
    waiting, lane = intp(0), intp(0)
    while todo:
        cover, todo = lowest_bit(todo), todo & todo - 1
        own = offset(room.passing, cover * lanes_of(register(room.passing)))
        estimates, limit = offset(room.estimates, cover * board.stride), splat(limits[cover], like)
        seen = mirrored = -1
        for start in range(0, board.width, lanes_of(like)):
            near = exceeding(load(estimates, start, like), limit)
            while near:
                counts, near = offset(own, place(room, start + lowest_bit(near))), near & near - 1
                if channels == 2:  # in a small cover, many tests give the same counts
                    key = intp(counts[0]) << 32 | counts[step]
                    if (key == seen) | (key == mirrored):
                        continue
                    whole = intp(room.totals[cover]) << 32 | intp(room.totals[16 + cover])
                    seen, mirrored = key, whole - key
                rest = intp(counts[(channels - 1) * step])
                for k in range(channels):
                    count = intp(counts[k * step]) if k < channels - 1 else rest
                    room.sides[8 * k + lane], rest = count, rest - count
                    room.sides[8 * k + lane + 1] = room.totals[8 * k + cover] - count
                waiting, lane = waiting | cover << 2 * lane, lane + 2
                if lane == 8:
                    _settle(board, room, waiting, lane)
                    waiting, lane = intp(0), intp(0)
    if lane:
        _settle(board, room, waiting, lane)


@inner
def select_shares(pair: Pair, board: Board, room: Room) -> None:
    """Credit the pair's leaves, and every triple a, b, i with i > b."""
    no_unrolling()
    fill_cells(pair, board, True)
    limits = offset(room.estimates, 8 * board.stride)
    for i in range(pair.b, board.width):
        leaves, rows = _leaves(third_test_again(pair) if i == pair.b else pair, board, room, i)
        if i == pair.b:
            credit_leaves(pair, board, leaves)
            continue
        perfect, stumps = splat(0.0, leaves), leaves
        hopes = at_least(rows, splat(2 * board.min_leaf, rows), perfect, leaves)
        todo = _hopeful(pair, board, i, hopes, leaves)
        if todo:
            _fill_passing(pair, board, room, i)
            store(room.stumps, 0, leaves)
            hopes = leaves
            while todo:
                cover, todo = lowest_bit(todo), todo & todo - 1
                hope, limits[cover] = estimate(board, room, cover)
                hopes = with_lane(hopes, cover, hope)
            hopes = minimum(maximum(hopes, leaves), perfect)
            todo = _hopeful(pair, board, i, hopes, leaves)
            if todo:
                _best_stumps(board, room, todo, limits)
                stumps = load(room.stumps, 0, leaves)
        credit_triple(pair, board, i, leaves, stumps, -inf)
