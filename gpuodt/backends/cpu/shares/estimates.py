"""Estimates in floats of every stump of one cover, each within a known distance of its score."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, log
from typing import Any, NamedTuple

import numpy as np
from numba import float32
from numpy.polynomial import Chebyshev, Polynomial

from gpuodt.backends.counted import WEIGHT
from gpuodt.backends.cpu.selection import Board
from gpuodt.backends.cpu.shares.lanes import as_reals, float_parts, greatest, multiply_add
from gpuodt.backends.cpu.simd import (
    at_least,
    lanes_of,
    load,
    maximum,
    minimum,
    no_unrolling,
    offset,
    register,
    splat,
    store,
    widen,
)
from gpuodt.backends.cpu.target import inline
from gpuodt.objectives.leaves import SQUARED


def _fitted(function: Callable[[Any], Any], degree: int, domain: list[float]) -> tuple[float, ...]:
    """A polynomial's coefficients, from the constant up."""
    return tuple(Chebyshev.interpolate(function, degree, domain).convert(kind=Polynomial).coef)


def _log_less_bits(mantissa: Any) -> Any:
    """A float's bits over 2 ** 23 are its exponent, plus 126, plus its mantissa."""
    return np.log2(mantissa) - mantissa - 126


LOG_SERIES = _fitted(_log_less_bits, 4, [1, 2])
# Two classes do with less, as their error is in proportion to the smaller one. The second series is
# what the larger class adds to the likelihood for each row of the smaller, by the smaller's share.
SHORT_LOG_SERIES = _fitted(_log_less_bits, 3, [1, 2])
MAJORITY_SERIES = _fitted(lambda share: (1 / share - 1) * np.log2(1 - share), 2, [0, 0.5])
# With the rounding of floats: of the first series, and of the other two together.
LOG_ERROR, SHORT_ERROR = 2e-4, 2.5e-3

_FLOORS = 4.0  # ticks, by which flooring can move a stump against its leaf
_EXACT_FLOATS = 2.0**24
_LN_2 = log(2.0)


class Room(NamedTuple):
    """A leaf function of class counts, and a thread's room to apply it. Arrays are pointers."""

    kind: int
    unit: float
    brier_ticks: float  # in a Brier score of 1
    table: Any  # `ClassSums.table`
    labels: Any  # int32 [channel]: its class
    # [channel, stride / lanes, 8 covers, lanes]: the rows that pass each test. The last channel
    # has those of all classes.
    passing: Any
    totals: Any  # doubles [channel, 8 covers], and then the rows of all classes
    sides: Any  # doubles [channel, 8]: leaves that wait for their exact scores
    stumps: Any  # doubles [2, 8]: each cover's best score so far, and the scores of `sides`
    estimates: Any  # floats [8 covers, stride], and then a limit for each cover


@inline
def place(room: Room, j: int) -> int:
    """Of a test within a channel and cover of `passing`."""
    return 8 * j - 7 * (j & lanes_of(register(room.passing)) - 1)


@inline
def of_class(room: Room, channel: int, column: int) -> float:
    return room.table[3 * room.labels[channel] + column]


@inline
def _log2(x: Any) -> Any:
    """It is finite at 0."""
    bits, mantissa = float_parts(x)
    series = multiply_add(splat(LOG_SERIES[4], x), mantissa, splat(LOG_SERIES[3], x))
    series = multiply_add(series, mantissa, splat(LOG_SERIES[2], x))
    series = multiply_add(series, mantissa, splat(LOG_SERIES[1], x))
    series = multiply_add(series, mantissa, splat(LOG_SERIES[0], x))
    return multiply_add(bits, splat(2.0**-23, x), series)


@inline
def _add_likelihood(first: Any, rows: Any, others: Any) -> Any:
    """In bits, of a leaf with two classes."""
    fewer = minimum(first, rows - first)
    q = fewer / rows
    bits, mantissa = float_parts(q)
    series = multiply_add(splat(SHORT_LOG_SERIES[3], q), mantissa, splat(SHORT_LOG_SERIES[2], q))
    series = multiply_add(series, mantissa, splat(SHORT_LOG_SERIES[1], q))
    each = multiply_add(
        bits, splat(2.0**-23, q), splat(SHORT_LOG_SERIES[0] + MAJORITY_SERIES[0], q)
    )
    each = multiply_add(series, mantissa, each)
    series = multiply_add(splat(MAJORITY_SERIES[2], q), q, splat(MAJORITY_SERIES[1], q))
    return multiply_add(fewer, multiply_add(series, q, each), others)


@inline
def _two_counts(board: Board, own: Any, j: int, out: Any) -> Any:
    """What passes the tests from j on: of the first class, and of both."""
    like = register(own)
    first, both = load(own, 8 * j, like), load(own, 8 * (board.stride + j), like)
    return as_reals(first, out), as_reals(both, out)


@inline
def _keep(out: Any, j: int, found: Any, product: Any, enough: float) -> Any:
    """Both sides are large enough just where the product of their rows is."""
    found = at_least(product, splat(enough, found), found, splat(-inf, found))
    store(out, j, found)
    return found


@inline
def _of_two(board: Board, room: Room, cover: int, own: Any, out: Any) -> float:
    """Two classes of one weight. Brier's estimate is the gain on the leaf, over twice the rows.

    Each loss has its own loop, so that its constants stay in registers.
    """
    no_unrolling()
    rows, like = room.totals[16 + cover], as_reals(register(own), out)
    size, best = splat(rows, like), splat(-inf, like)
    enough = float32(board.min_leaf * (rows - board.min_leaf))
    if room.kind == SQUARED:
        share = splat(-room.totals[cover] / rows, like)
        for j in range(0, board.width, lanes_of(like)):
            passing, yes = _two_counts(board, own, j, out)
            surplus, product = multiply_add(share, yes, passing), yes * (size - yes)
            best = maximum(best, _keep(out, j, surplus * surplus / product, product, enough))
    else:
        first = splat(room.totals[cover], like)
        for j in range(0, board.width, lanes_of(like)):
            passing, yes = _two_counts(board, own, j, out)
            found = _add_likelihood(
                first - passing, size - yes, _add_likelihood(passing, yes, like)
            )
            best = maximum(best, _keep(out, j, found, yes * (size - yes), enough))
    return greatest(best)


@inline
def _of_any(board: Board, room: Room, cover: int, own: Any, out: Any) -> float:
    """Any classes and weights. Brier's estimate is the cover's weight less the stump's cost."""
    no_unrolling()
    like, step, channels = register(out), 8 * board.stride, board.channels
    best = illegal = splat(-inf, like)
    for j in range(0, board.width, lanes_of(like)):
        yes = no = of_yes = of_no = like
        # Counts are subtracted as whole numbers, since floats are exact only up to 2 ** 24.
        rows = rest = widen(load(own, (channels - 1) * step + place(room, j), like), room.labels)
        for k in range(channels):
            counts = rest
            if k < channels - 1:
                counts = widen(load(own, k * step + place(room, j), like), room.labels)
            rest, weight = rest - counts, splat(of_class(room, k, WEIGHT), like)
            passing = as_reals(counts, out) * weight
            failing = as_reals(splat(room.totals[8 * k + cover], counts) - counts, out) * weight
            yes, no = yes + passing, no + failing
            if room.kind == SQUARED:
                of_yes = multiply_add(passing, passing, of_yes)
                of_no = multiply_add(failing, failing, of_no)
            else:
                of_yes = multiply_add(passing, _log2(passing), of_yes)
                of_no = multiply_add(failing, _log2(failing), of_no)
        if room.kind == SQUARED:
            found = of_yes / yes + of_no / no
        else:
            found = of_yes + of_no - multiply_add(yes, _log2(yes), no * _log2(no))
        fewer = minimum(rows, splat(room.totals[8 * channels + cover], rows) - rows)
        found = at_least(fewer, splat(board.min_leaf, rows), found, illegal)
        store(out, j, found)
        best = maximum(best, found)
    return greatest(best)


@inline
def estimate(board: Board, room: Room, cover: int) -> tuple[float, float]:
    """Fill a cover's `estimates`, with its leaf's score in `stumps`.

    Returns a score that no stump exceeds, and an estimate that the best one does exceed.
    """
    no_unrolling()
    own = offset(room.passing, cover * lanes_of(register(room.passing)))
    out, rows = (
        offset(room.estimates, cover * board.stride),
        room.totals[8 * board.channels + cover],
    )
    weight, start = of_class(room, 0, WEIGHT), 0.0
    ticks = room.brier_ticks if room.kind == SQUARED else room.unit * _LN_2
    is_exact = board.min_leaf * rows < _EXACT_FLOATS
    if board.channels == 2 and weight == of_class(room, 1, WEIGHT) and is_exact:
        most, ticks = _of_two(board, room, cover, own, out), ticks * weight
        error = SHORT_ERROR * min(room.totals[cover], room.totals[8 + cover])
        if room.kind == SQUARED:
            start, ticks, error = room.stumps[cover], 2 * rows * ticks, 2.0**-19
    else:
        most, weight = _of_any(board, room, cover, own, out), 0.0
        for k in range(board.channels):
            weight += room.totals[8 * k + cover] * of_class(room, k, WEIGHT)
        error = weight * (2 * LOG_ERROR + (board.channels + 4) * 2.0**-17)
        if room.kind == SQUARED:
            start, error = -weight * ticks, weight * (board.channels + 8) * 2.0**-21
    error += _FLOORS / ticks
    return start + ticks * (most + error), float32(most - 2.5 * error)
