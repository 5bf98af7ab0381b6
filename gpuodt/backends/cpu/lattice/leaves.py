"""The cost of each cell of a line as a leaf, from sums [channels, padded width]."""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import types
from numba.extending import intrinsic

from gpuodt.backends.cpu.simd import (
    Vector,
    at_least,
    lanes_of,
    load,
    maximum,
    no_unrolling,
    register,
    splat,
    store,
)
from gpuodt.backends.cpu.sums.doubles import floor, poisson_term
from gpuodt.backends.cpu.target import inline
from gpuodt.backends.lattice import BASE, FIRST_INPUT, ROWS
from gpuodt.objectives.leaves import LEAST_SUM, SQUARED


class Pricing(NamedTuple):
    channels: int
    padded: int
    min_leaf: int
    error: int
    split: int
    illegal: int


class Scoring(NamedTuple):
    kind: int
    unit: float


@intrinsic
def _whole(typing: Any, vector: Any) -> Any:
    whole = Vector(types.int64, vector.lanes)
    return whole(vector), lambda c, builder, s, args: builder.fptosi(args[0], whole.llvm)


@inline
def count_leaves(sums: Any, width: int, pricing: Pricing, line: Any) -> bool:
    """Says whether a split could improve any cell, which the last and largest one decides."""
    no_unrolling()
    like = register(line)
    error, split = splat(pricing.error, like), splat(pricing.split, like)
    min_leaf, illegal = splat(pricing.min_leaf, like), splat(pricing.illegal, like)
    for at in range(0, width, lanes_of(like)):
        rows = most = load(sums, at, like)
        for channel in range(1, pricing.channels):
            counts = load(sums, channel * pricing.padded + at, like)
            rows, most = rows + counts, maximum(most, counts)
        store(line, at, at_least(rows, min_leaf, (rows - most) * error + split, illegal))
    return 2 * pricing.split < line[width - 1] < pricing.illegal


@inline
def _scores(sums: Any, at: int, pricing: Pricing, scoring: Scoring) -> Any:
    """`Leaf.scores`, operation for operation."""
    no_unrolling()
    at, step = at + FIRST_INPUT * pricing.padded, pricing.padded
    end, first = pricing.channels * step, load(sums, at, register(sums))
    one, unit = splat(1.0, first), splat(scoring.unit, first)
    if scoring.kind == LEAST_SUM:
        best = splat(0.0, first)
        for place in range(at, end, step):
            best = maximum(best, load(sums, place, first))
        return best
    if scoring.kind == SQUARED:
        squares = splat(0.0, first)
        for place in range(at + step, end, step):
            output = load(sums, place, first)
            squares = squares + output * output
        return floor(squares / maximum(first, one) * unit)
    exposure, total = load(sums, at + step, first), splat(0.0, first)
    for place in range(at + step, end, step):
        events = first if place == at + step else load(sums, place, first)
        total = total + poisson_term(events, exposure)
    return floor(total * unit)


@inline
def score_leaves(sums: Any, width: int, pricing: Pricing, scoring: Scoring, line: Any) -> bool:
    """Says whether any cell has the rows for a split. An error in ticks costs 1."""
    no_unrolling()
    reals, costs = register(sums), register(line)
    min_leaf = splat(pricing.min_leaf, reals)
    split, illegal = splat(pricing.split, costs), splat(pricing.illegal, costs)
    for at in range(0, width, lanes_of(reals)):
        errors = load(sums, BASE * pricing.padded + at, reals) - _scores(sums, at, pricing, scoring)
        rows = load(sums, ROWS * pricing.padded + at, reals)
        store(line, at, at_least(rows, min_leaf, _whole(errors) + split, illegal))
    return sums[ROWS * pricing.padded + width - 1] >= 2 * pricing.min_leaf
