"""The best stumps on both sides of 16 probes, from one walk down each axis.

A vector has a lane for the "yes" side of each probe, then one for each "no" side. A row's *mark*
has a bit for each lane that it is added to.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from llvmlite import ir
from numba import int64, intp, types
from numba.extending import intrinsic

from gpuodt.backends.cpu.simd import (
    at_least,
    broadcast,
    concatenate,
    load,
    maximum,
    minimum,
    no_unrolling,
    offset,
    pointer,
    splat,
    store,
    zeros,
)
from gpuodt.backends.cpu.sums.doubles import floor, poisson_term
from gpuodt.backends.cpu.target import FLAVOUR, inline, inner
from gpuodt.objectives.leaves import LEAST_SUM, SQUARED

PROBES, LANES = 16, 32
# The rows of `Work.lanes`. The last three are scores until `best_stumps` returns, then errors.
MIN_LEAF, BASE, LEAF, EXACT, RELAXED = range(5)


class Data(NamedTuple):
    """A `Table`. Its numbers are 16 or 32 bits wide if errors are counted, and else doubles."""

    ranks: Any
    order: Any
    ends: Any  # [axes]: the rows that a walk must pass; those after the last cut follow from totals
    base: Any  # [rows]
    inputs: Any  # [rows, inputs]


class Classes(NamedTuple):
    labels: Any  # [rows]
    weights: Any


class Convex(NamedTuple):
    kind: int
    unit: float


class Work(NamedTuple):
    order: Any  # [axes, rows + 1]: `Ranks.order` within the cover, as far as `ends`
    ends: Any  # `Data.ends` within the cover. The first axis is whole, and lists the cover's rows.
    marks: Any  # [rows of the table], 32 bits each
    lanes: Any  # [5, LANES]
    sums: Any  # [3 * (inputs + 1), LANES]


@intrinsic
def _sides(typing: Any, mark: Any, value: Any, like: Any) -> Any:
    """`value` in the lanes of the sides that hold a row, and 0 in the others."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if FLAVOUR.vector_bytes == 64:  # the mark is a mask register as it stands
            holds = builder.bitcast(args[0], ir.VectorType(ir.IntType(1), LANES))
            return builder.select(holds, broadcast(builder, args[1], LANES), like.llvm(None))
        whole = ir.IntType(like.dtype.bitwidth)
        bits = ir.VectorType(whole, PROBES)([1 << probe for probe in range(PROBES)])
        mark = builder.zext(builder.trunc(args[0], ir.IntType(PROBES)), whole)
        marks = builder.and_(broadcast(builder, mark, PROBES), bits)
        no = builder.icmp_unsigned("==", marks, bits.type(None))
        values = broadcast(builder, args[1], PROBES)
        nothing = values.type(None)
        parts = [builder.select(no, nothing, values), builder.select(no, values, nothing)]
        return concatenate(builder, parts)

    return like(types.uint32, like.dtype, like), emit


@inner
def _add_up(values: Any, stride: int, work: Work, size: int, into: Any) -> None:
    no_unrolling()
    order, marks, total = pointer(work.order), pointer(work.marks), zeros(into, 32)
    for at in range(size):
        row = order[at] >> 1
        total = total + _sides(marks[row], values[row * stride], total)
    store(into, 0, total)


@inner
def _two_classes(data: Data, work: Work) -> None:
    """A stump gives the second class to one side: the extremes of one signed running sum."""
    no_unrolling()
    marks, savings, lanes = pointer(work.marks), pointer(data.inputs), pointer(work.lanes)
    zero = zeros(lanes, 32)
    total = high = low = zero
    for axis in range(len(work.order)):
        order, below = offset(pointer(work.order), axis * work.order.shape[1]), zero
        for at in range(work.ends[axis]):
            entry = order[at]
            if entry & 1:
                high, low = maximum(high, below), minimum(low, below)
            row = entry >> 1
            below = below + _sides(marks[row], savings[row], zero)
        high, low = maximum(high, below), minimum(low, below)
        if axis == 0:
            total = below
    store(lanes, LEAF * LANES, maximum(total, zero))
    store(lanes, EXACT * LANES, maximum(high, total - low))


@inner
def _many_classes(data: Data, classes: Classes, work: Work) -> None:
    """A row costs the same whatever the number of classes.

    With class k above the cut, a stump gets right `peak - seen[k] + total[k]`, where `peak` is the
    most of any class below it. That only rises between two rows of class k, so only they read it.
    """
    no_unrolling()
    marks, lanes, sums = pointer(work.marks), pointer(work.lanes), pointer(work.sums)
    labels, weights = pointer(classes.labels), pointer(classes.weights)
    zero, n_classes = zeros(lanes, 32), data.inputs.shape[1] + 1
    best, totals = zero, offset(sums, 2 * n_classes * LANES)
    for axis in range(len(work.order)):
        order = offset(pointer(work.order), axis * work.order.shape[1])
        for k in range(2 * n_classes):
            store(sums, k * LANES, zero)
        peak = at_cut = zero
        for at in range(work.ends[axis]):
            entry = order[at]
            if entry & 1:
                at_cut = peak
            row = entry >> 1
            place = 2 * LANES * intp(labels[row])
            seen = load(sums, place, zero)
            store(sums, place + LANES, maximum(load(sums, place + LANES, zero), at_cut - seen))
            seen = seen + _sides(marks[row], weights[row], zero)
            store(sums, place, seen)
            peak = maximum(peak, seen)
        for k in range(0, LANES * n_classes, LANES):
            seen = load(sums, 2 * k, zero)
            if axis == 0:
                store(totals, k, seen)
            lead = maximum(load(sums, 2 * k + LANES, zero), peak - seen)
            best = maximum(best, lead + load(totals, k, zero))
        if axis == 0:
            store(lanes, LEAF * LANES, peak - load(totals, 0, zero))
    store(lanes, EXACT * LANES, best - load(totals, 0, zero))


@inline
def _score(sums: Any, totals: Any, n_inputs: int, convex: Convex | None, zero: Any) -> Any:
    """The scores of `sums`, and of the rest of `totals`, added."""
    below = load(sums, 0, zero)
    above = load(totals, 0, zero) - below
    if convex is not None and convex.kind != LEAST_SUM:
        one, unit = splat(1.0, zero), splat(convex.unit, zero)
        low = load(sums, LANES, zero)
        high = load(totals, LANES, zero) - low
        if convex.kind != SQUARED:
            below = above = zero
            for k in range(LANES, n_inputs * LANES, LANES):
                events = 0 if k == LANES else k
                part = load(sums, events, zero)
                rest = load(totals, events, zero) - part
                below, above = below + poisson_term(part, low), above + poisson_term(rest, high)
            return floor(below * unit) + floor(above * unit)
        low, high = low * low, high * high
        for k in range(2 * LANES, n_inputs * LANES, LANES):
            part = load(sums, k, zero)
            rest = load(totals, k, zero) - part
            low, high = low + part * part, high + rest * rest
        return floor(low / maximum(below, one) * unit) + floor(high / maximum(above, one) * unit)
    below, above = maximum(below, zero), maximum(above, zero)
    for k in range(LANES, n_inputs * LANES, LANES):
        part = load(sums, k, zero)
        below, above = maximum(below, part), maximum(above, load(totals, k, zero) - part)
    return below + above


@inner
def leaf_errors(data: Data, convex: Convex | None, work: Work, size: int) -> int:
    """Of the whole cover."""
    no_unrolling()
    order, sums, inputs = pointer(work.order), pointer(work.sums), pointer(data.inputs)
    n_inputs, zero, base = data.inputs.shape[1], zeros(sums, 32), int64(0)
    for k in range(n_inputs):
        total = int64(0)
        for at in range(size):
            total += int64(inputs[(order[at] >> 1) * n_inputs + k])
        store(sums, k * LANES, splat(total, zero))
    for at in range(size):
        base += int64(pointer(data.base)[order[at] >> 1])
    store(sums, 0, _score(sums, sums, n_inputs, convex, zero))
    return base - int64(sums[0])


@inner
def _any_leaf(data: Data, convex: Convex | None, work: Work, size: int, min_leaf: int) -> None:
    """Any leaf function and any minimum leaf size. `lanes[MIN_LEAF]` holds the relaxed ones."""
    no_unrolling()
    marks, lanes, sums = pointer(work.marks), pointer(work.lanes), pointer(work.sums)
    inputs, n_inputs, zero = pointer(data.inputs), data.inputs.shape[1], zeros(lanes, 32)
    totals, rows = offset(sums, n_inputs * LANES), zero
    for k in range(n_inputs):
        _add_up(offset(inputs, k), n_inputs, work, size, offset(totals, k * LANES))
    for at in range(size):
        rows = rows + _sides(marks[pointer(work.order)[at] >> 1], 1, zero)
    for axis in range(len(work.order)):
        order, count = offset(pointer(work.order), axis * work.order.shape[1]), zero
        for k in range(n_inputs):
            store(sums, k * LANES, zero)
        end = work.ends[axis]
        for at in range(end + 1):
            entry = order[at]
            is_leaf = at == 0 and axis == 0
            if entry & 1 or is_leaf:
                score = _score(sums, totals, n_inputs, convex, zero)
                if is_leaf:
                    for kind in range(LEAF, RELAXED + 1):
                        store(lanes, kind * LANES, score)
                exact = load(lanes, EXACT * LANES, zero)
                better = maximum(exact, score)
                if min_leaf > 1:
                    fewer, loose = minimum(count, rows - count), load(lanes, RELAXED * LANES, zero)
                    enough = load(lanes, MIN_LEAF * LANES, zero)
                    loose = at_least(fewer, enough, maximum(loose, score), loose)
                    store(lanes, RELAXED * LANES, loose)
                    better = at_least(fewer, splat(min_leaf, zero), better, exact)
                store(lanes, EXACT * LANES, better)
            if at == end:
                break
            row = entry >> 1
            for k in range(n_inputs):
                added = _sides(marks[row], inputs[row * n_inputs + k], zero)
                store(sums, k * LANES, load(sums, k * LANES, zero) + added)
            if min_leaf > 1:
                count = count + _sides(marks[row], 1, zero)


@inner
def best_stumps(
    data: Data, classes: Classes | None, convex: Convex | None, work: Work, size: int, min_leaf: int
) -> None:
    """Leave each lane's errors in `work.lanes`. No stump is given more errors than its leaf."""
    if classes is not None and min_leaf == 1:
        if data.inputs.shape[1] == 1:
            _two_classes(data, work)
        else:
            _many_classes(data, classes, work)
    else:
        _any_leaf(data, convex, work, size, min_leaf)
    lanes = pointer(work.lanes)
    _add_up(pointer(data.base), intp(1), work, size, offset(lanes, BASE * LANES))
    zero = zeros(lanes, 32)
    if min_leaf == 1:
        store(lanes, RELAXED * LANES, load(lanes, EXACT * LANES, zero))
    for kind in range(LEAF * LANES, (RELAXED + 1) * LANES, LANES):
        store(lanes, kind, load(lanes, BASE * LANES, zero) - load(lanes, kind, zero))
