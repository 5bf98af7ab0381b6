"""Adds rows to their cells, of which so few are open at a time that they stay in the cache.

Counts take a row's bits, and add a byte to every position at once. Doubles are too wide for that,
so sums take a row's bins, and add to one place on each axis. Taking a cell leaves it empty.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import intp

from gpuodt.backends.cpu.bits import lowest_bit
from gpuodt.backends.cpu.histograms.axes import Axes
from gpuodt.backends.cpu.histograms.lanes import as_doubles, where_bits
from gpuodt.backends.cpu.simd import (
    lanes_of,
    load,
    no_unrolling,
    offset,
    prefetch,
    register,
    splat,
    store,
    widen,
    zeros,
)
from gpuodt.backends.cpu.target import inline, inner

AHEAD = 48  # rows, for which memory is asked before they are due
_FULL = 127  # the weight that a cell's bytes can hold
_HEAVY = 128  # a row of this weight or more goes past them


class Counter(NamedTuple):
    """What stays the same through a job. Arrays are pointers."""

    records: Any  # as in `Rows`, as the next is
    bins: Any
    n_rows: int
    record_bytes: int
    bins_apart: int  # from one axis of `bins` to the next
    n_axes: int
    axes: Axes
    n_groups: int  # the classes that have their own channel, or 1
    n_values: int  # channels of doubles
    is_signed: bool
    stride: int  # from one channel to the next
    size: int  # of a row of sums
    n_open: int  # the most cells that `narrow` and `wide` hold
    keys: Any  # int32 [2, KEY_ROWS]
    ends: Any  # int32 [line]: where its rows begin in `order`
    order: Any  # int64 [row + AHEAD]: the row above 32 bits of its tag
    running: Any  # rows of sums: a cell's own, a spare one, and a running sum along each axis
    # Counts: int8 [cell, class, bit of a record], and int32 [cell, class] for the weight in those.
    narrow: Any
    weights: Any
    # Counts: [cell, class, position] for what has left the bytes. Sums: [cell, pair of channels,
    # bin of each axis in turn, 2], and then two spare channels.
    wide: Any
    has_wide: Any  # int32 [cell, class]
    stop: Any  # once it is set, what is counted is not to be used


@inline
def _add_record(into: Any, bits: Any, n_bytes: int, yes: Any, no: Any) -> None:
    no_unrolling()
    step = lanes_of(yes) >> 3
    for at in range(0, n_bytes, step):
        store(into, 8 * at, load(into, 8 * at, yes) + where_bits(offset(bits, at), yes, no))


@inline
def _empty_bytes(counter: Counter, cell: int, into: Any, keeps: bool) -> None:
    no_unrolling()
    narrow, like = offset(counter.narrow, 8 * cell * counter.record_bytes), register(into)
    none = splat(0, load(narrow, 0, like))
    for j in range(0, counter.stride, lanes_of(like)):
        more = widen(load(narrow, j, like), into)
        store(into, j, load(into, j, like) + more if keeps else more)
        store(narrow, j, none)
    counter.weights[cell] = 0


@inner
def _add_any_row(counter: Counter, cell: int, bits: Any, weight: int) -> None:
    no_unrolling()
    size, other = counter.record_bytes, -weight * counter.is_signed
    if weight >= _HEAVY or counter.weights[cell] + weight > _FULL:
        wide = offset(counter.wide, cell * counter.stride)
        _empty_bytes(counter, cell, wide, counter.has_wide[cell] > 0)
        counter.has_wide[cell] = 1
        if weight >= _HEAVY:
            for j in range(counter.stride):
                wide[j] += weight if bits[j >> 3] >> (j & 7) & 1 else other
            return
    counter.weights[cell] += weight
    into, like = offset(counter.narrow, 8 * cell * size), register(counter.narrow)
    _add_record(into, bits, size, splat(weight, like), splat(other, like))


@inner
def add_bits(counter: Counter, first: int, last: int) -> None:
    no_unrolling()
    order, size, like = counter.order, counter.record_bytes, register(counter.narrow)
    records, narrow, weights = counter.records, counter.narrow, counter.weights
    yes, no = splat(1, like), splat(-1 * counter.is_signed, like)
    for at in range(first, last):
        ahead, item = offset(records, (order[at + AHEAD] >> 32) * size), order[at]
        prefetch(ahead)
        prefetch(offset(ahead, size - 1))
        bits, cell = offset(records, (item >> 32) * size), item >> 8 & 0xFFFFFF
        if item & 0xFF or weights[cell] == _FULL:
            _add_any_row(counter, cell, bits, intp(1) << (item & 0xFF))
        else:
            weights[cell] += 1
            _add_record(offset(narrow, 8 * cell * size), bits, size, yes, no)


@inline
def take_bits(counter: Counter, at: int, sums: Any, keeps: bool) -> None:
    no_unrolling()
    like = register(sums)
    for group in range(counter.n_groups):
        cell, into = at * counter.n_groups + group, offset(sums, group * counter.stride)
        _empty_bytes(counter, cell, into, keeps)
        if counter.has_wide[cell]:
            counter.has_wide[cell], wide = 0, offset(counter.wide, cell * counter.stride)
            for j in range(0, counter.stride, lanes_of(like)):
                store(into, j, load(into, j, like) + load(wide, j, like))


@inner
def add_bins(counter: Counter, first: int, last: int) -> None:
    no_unrolling()
    order, size, two = counter.order, counter.record_bytes, zeros(counter.wide, 2)
    n_axes, first_bins = counter.n_axes, counter.axes.first_bins
    n_pairs, n_places = (counter.n_values + 1) >> 1, first_bins[n_axes]
    for at in range(first, last):
        ahead, item = offset(counter.records, (order[at + AHEAD] >> 32) * size), order[at]
        prefetch(ahead)
        prefetch(offset(ahead, size - 1))
        record, cell = offset(counter.records, (item >> 32) * size), item >> 8 & 0xFFFFFF
        bins = offset(record, 16 * n_pairs - 1)
        for pair in range(n_pairs):
            into = offset(counter.wide, 2 * (cell * n_pairs + pair) * n_places)
            value = load(as_doubles(record), 2 * pair, two)
            for axis in range(1, n_axes):
                place = 2 * (first_bins[axis] + bins[axis])
                store(into, place, load(into, place, two) + value)


@inline
def _along_axis(axes: Axes, axis: int, bins: Any, into: Any, stride: int) -> None:
    """From the bins of an axis to its positions, for two channels that lie `stride` apart."""
    no_unrolling()
    first, end, one, other = axes.starts[axis], axes.starts[axis + 1], 0.0, 0.0
    if axes.is_nested[axis]:
        for position in range(first, end):
            one, other, bins = one + bins[0], other + bins[1], offset(bins, 2)
            into[stride + position], into[position] = other, one
        return
    for position in range(first, end):
        mask, one, other = axes.masks[position], 0.0, 0.0
        while mask:
            own, mask = offset(bins, 2 * lowest_bit(mask)), mask & (mask - 1)
            one, other = one + own[0], other + own[1]
        into[stride + position], into[position] = other, one


@inline
def take_bins(counter: Counter, at: int, sums: Any, keeps: bool) -> None:
    no_unrolling()
    axes, stride, like = counter.axes, counter.stride, register(sums)
    n_pairs, n_places = (counter.n_values + 1) >> 1, axes.first_bins[counter.n_axes]
    own = offset(counter.wide, 2 * counter.n_open * n_pairs * n_places)
    for pair in range(n_pairs):
        wide = offset(counter.wide, 2 * (at * n_pairs + pair) * n_places)
        for axis in range(1, counter.n_axes):
            _along_axis(axes, axis, offset(wide, 2 * axes.first_bins[axis]), own, stride)
        own[0] = own[stride] = 0.0
        for place in range(axes.first_bins[1], axes.first_bins[2]):
            own[0], own[stride] = own[0] + wide[2 * place], own[stride] + wide[2 * place + 1]
        into = offset(sums, 2 * pair * stride)
        for j in range(0, min(2, counter.n_values - 2 * pair) * stride, lanes_of(like)):
            store(
                into, j, load(into, j, like) + load(own, j, like) if keeps else load(own, j, like)
            )
        for j in range(2 * n_places):
            wide[j] = 0.0
