"""The best stumps of the eight covers that three tests cut out, under `leaves.Leaf`'s scores.

Vectors are ordered as in `cpu/selection.py`, and scores take the place of its margins.
"""

from __future__ import annotations

from math import inf
from typing import Any, NamedTuple

from numba import intp

from gpuodt.backends.cpu.selection import (
    Board,
    Pair,
    cover_counts,
    credit_leaves,
    credit_triple,
    fill_cells,
    third_test_again,
)
from gpuodt.backends.cpu.simd import (
    at_least,
    fold_maximum,
    heads,
    lanes_of,
    load,
    maximum,
    minimum,
    no_unrolling,
    offset,
    register,
    splat,
    spread_heads,
    store,
)
from gpuodt.backends.cpu.sums.doubles import floor, poisson_term
from gpuodt.backends.cpu.target import inline, inner
from gpuodt.objectives.leaves import LEAST_SUM, SQUARED


class Scoring(NamedTuple):
    kind: int
    unit: float
    first_input: int  # among the matrices' channels, which begin with the rows if those matter


@inline
def _passing(pair: Pair, board: Board, k: int, i: int, j: int) -> Any:
    row, cells = (k * board.width + i) * board.stride, offset(board.cells, 4 * k * board.stride)
    return cover_counts(pair, row, j, cells, True)


@inline
def _failing(board: Board, k: int, passing: Any) -> Any:
    return load(board.totals, k * lanes_of(passing), passing) - passing


@inline
def _two_way_stumps(pair: Pair, board: Board, i: int, end: int) -> Any:
    """Two predictions: a stump gives the second to one side, and position 0 to all or none."""
    no_unrolling()
    high = low = _passing(pair, board, intp(0), i, intp(0))
    total, step = spread_heads(high), lanes_of(register(board.cells))
    for j in range(step, end, step):
        passing = _passing(pair, board, intp(0), i, j)
        high, low = maximum(high, passing), minimum(low, passing)
    leaves = heads(total)
    return maximum(leaves, splat(0.0, leaves)), fold_maximum(maximum(high, total - low))


@inline
def _squared(squares: Any, weight: Any, unit: Any) -> Any:
    return floor(squares / maximum(weight, splat(1.0, weight)) * unit)


@inline
def _scores(pair: Pair, board: Board, scoring: Scoring, i: int, j: int, first: Any) -> Any:
    """The scores of the rows that pass each test from j on, and of those that fail it."""
    no_unrolling()
    k = scoring.first_input
    other, unit = _failing(board, k, first), splat(scoring.unit, first)
    if scoring.kind == LEAST_SUM:
        yes, no = maximum(first, splat(0.0, first)), maximum(other, splat(0.0, first))
        for later in range(k + 1, board.channels):
            passing = _passing(pair, board, later, i, j)
            yes, no = maximum(yes, passing), maximum(no, _failing(board, later, passing))
        return yes, no
    yes = _passing(pair, board, k + 1, i, j)
    no = _failing(board, k + 1, yes)
    if scoring.kind != SQUARED:
        of_yes = of_no = splat(0.0, first)
        for later in range(k + 1, board.channels):
            passing = first if later == k + 1 else _passing(pair, board, later, i, j)
            failing = other if later == k + 1 else _failing(board, later, passing)
            of_yes, of_no = of_yes + poisson_term(passing, yes), of_no + poisson_term(failing, no)
        return floor(of_yes * unit), floor(of_no * unit)
    yes, no = yes * yes, no * no
    for later in range(k + 2, board.channels):
        passing = _passing(pair, board, later, i, j)
        failing = _failing(board, later, passing)
        yes, no = yes + passing * passing, no + failing * failing
    return _squared(yes, first, unit), _squared(no, other, unit)


@inline
def _stumps(pair: Pair, board: Board, scoring: Scoring, i: int, end: int) -> Any:
    no_unrolling()
    for k in range(board.channels):
        total = spread_heads(_passing(pair, board, k, i, intp(0)))
        store(board.totals, k * lanes_of(total), total)
    illegal = best = splat(-inf, total)
    leaves = heads(illegal)
    for j in range(0, end, lanes_of(register(board.cells))):
        first = _passing(pair, board, scoring.first_input, i, j)
        yes, no = _scores(pair, board, scoring, i, j, first)
        if board.min_leaf > 1:
            rows, min_leaf = _passing(pair, board, intp(0), i, j), splat(board.min_leaf, first)
            yes = at_least(rows, min_leaf, yes, illegal)
            no = at_least(_failing(board, intp(0), rows), min_leaf, no, illegal)
        if j == 0:
            leaves = heads(yes)
        best = maximum(best, yes + no)
    return leaves, maximum(leaves, fold_maximum(best))


@inline
def _one_output_stumps(pair: Pair, board: Board, scoring: Scoring, i: int, end: int) -> Any:
    """`_stumps` without a branch, so that other work goes on beside the divisions."""
    no_unrolling()
    k = intp(0)
    weight = spread_heads(_passing(pair, board, k, i, intp(0)))
    output = spread_heads(_passing(pair, board, k + 1, i, intp(0)))
    unit = splat(scoring.unit, weight)
    best = _squared(output * output, weight, unit)
    leaves = heads(best)
    for j in range(0, end, lanes_of(register(board.cells))):
        w, s = _passing(pair, board, k, i, j), _passing(pair, board, k + 1, i, j)
        rest = output - s
        best = maximum(best, _squared(s * s, w, unit) + _squared(rest * rest, weight - w, unit))
    return leaves, fold_maximum(best)


@inline
def sum_stumps(pair: Pair, board: Board, scoring: Scoring, i: int, end: int) -> Any:
    """The scores of the eight covers as leaves, and under their best positions before `end`."""
    if scoring.kind == LEAST_SUM and board.channels == 1:
        return _two_way_stumps(pair, board, i, end)
    if scoring.kind == SQUARED and board.channels == 2 and board.min_leaf == 1:
        return _one_output_stumps(pair, board, scoring, i, end)
    return _stumps(pair, board, scoring, i, end)


@inner
def select_sums(pair: Pair, board: Board, scoring: Scoring) -> None:
    """Credit the pair's leaves, and every triple a, b, i with i > b."""
    no_unrolling()
    fill_cells(pair, board, True)
    for i in range(pair.b, board.width):
        within, end = (third_test_again(pair), 1) if i == pair.b else (pair, board.width)
        leaves, stumps = sum_stumps(within, board, scoring, i, end)
        if i == pair.b:
            credit_leaves(pair, board, leaves)
        else:
            credit_triple(pair, board, i, leaves, stumps, -inf)
