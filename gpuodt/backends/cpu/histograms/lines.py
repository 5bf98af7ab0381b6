"""Adds rows to their cells, of which so few are open at a time that they stay in the cache.

Counts take a row's `Packing`, and add a byte to every lane at once. Doubles are too wide for that,
so sums take a row's bins, and add to one place on each axis. Taking a cell leaves it empty.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import intp

from gpuodt.backends.cpu.bits import lowest_bit
from gpuodt.backends.cpu.histograms.axes import Axes
from gpuodt.backends.cpu.histograms.lanes import as_doubles, spread_bytes, where_above, where_bits
from gpuodt.backends.cpu.simd import (
    lanes_of,
    load,
    no_inlining,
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

AHEAD = 24  # rows, for which memory is asked before they are due
_FULL = 127  # the weight that a cell's bytes can hold
AGAINST = 0x80  # beside the logarithm of a row's weight: it is negative


class Counter(NamedTuple):
    """What stays the same through a job. Arrays are pointers."""

    records: Any  # as in `Rows`, as the next is
    bins: Any
    n_rows: int
    record_bytes: int
    n_strands: int  # of the `Packing`, as the next is
    height: int
    n_packed: int  # the bytes of a record that are in use
    cell_bytes: int  # of `narrow`, for one class
    bins_apart: int  # from one axis of `bins` to the next
    n_axes: int
    axes: Axes
    n_groups: int  # the classes that have their own channel, or 1
    n_values: int  # channels of doubles
    is_signed: bool
    stride: int  # from one channel to the next
    size: int  # of a row of sums
    n_open: int  # the most cells that `narrow` and `wide` hold
    keys: Any  # int32 [KEY_ROWS]: what some rows are sorted by
    tags: Any  # the same: their open cell and class, above a byte for their weight
    fetched: Any  # [FETCHED_ROWS] records
    ends: Any  # int32 [line]: where its rows begin in `order`
    order: Any  # int64 [row + AHEAD]: the row above 32 bits of its tag
    running: Any  # rows of sums: a cell's own, a spare one, and a running sum along each axis
    # Counts: int8 [cell, class, lane], and int32 [cell, class] for the weight in those.
    narrow: Any
    weights: Any
    # Counts: [cell, class, lane] for what has left the bytes. Sums: [cell, pair of channels,
    # bin of each axis in turn, 2], and then two spare channels.
    wide: Any
    has_wide: Any  # int32 [cell, class]
    stop: Any  # once it is set, what is counted is not to be used


@inline
def _empty_bytes(counter: Counter, cell: int, into: Any, keeps: bool) -> None:
    no_unrolling()
    narrow, like = offset(counter.narrow, cell * counter.cell_bytes), register(into)
    none, total = splat(0, load(narrow, 0, like)), splat(narrow[0], like)
    for j in range(0, counter.stride, lanes_of(like)):
        more = widen(load(narrow, j, like), into)
        if counter.is_signed:
            more = more + more - total
        store(into, j, load(into, j, like) + more if keeps else more)
        store(narrow, j, none)
    counter.weights[cell] = 0


@inner
def _add_alike(counter: Counter, records: Any, first: int, last: int, weight: int) -> int:
    """Add rows while they have the first one's mark and their cells have room. Returns the next."""
    no_unrolling()
    no_inlining()
    tags, size = counter.tags, counter.record_bytes
    mark, none = tags[first] & 0xFF, zeros(counter.narrow, 64)
    yes = splat(-weight if mark & AGAINST else weight, none)
    like, weights = register(counter.narrow), counter.weights
    for at in range(first, last):
        cell = tags[at] >> 8
        filled = weights[cell] + weight
        if tags[at] & 0xFF != mark or filled > _FULL:
            return at
        weights[cell] = filled
        ahead = offset(counter.narrow, (tags[at + AHEAD] >> 8) * counter.cell_bytes)
        prefetch(ahead)
        prefetch(offset(ahead, 64))
        record, word = offset(records, at * size), intp(0)
        into = offset(counter.narrow, cell * counter.cell_bytes)
        while word < counter.n_strands:
            counts, left = spread_bytes(offset(record, word), like), counter.height
            while left:
                store(into, 0, load(into, 0, none) + where_above(counts, yes))
                into, counts, left = offset(into, 64), counts - splat(8, like), left - 8
            word += 8
        while word < counter.n_packed:
            store(into, 0, load(into, 0, none) + where_bits(offset(record, word), yes))
            into, word = offset(into, 64), word + 8
    return last


@inner
def add_bits(counter: Counter, records: Any, n_rows: int) -> None:
    no_unrolling()
    first = intp(0)
    while first < n_rows:
        tag = counter.tags[first]
        cell, weight = tag >> 8, intp(1) << (tag & (AGAINST - 1))
        wide = offset(counter.wide, cell * counter.stride)
        if counter.weights[cell] + weight > _FULL:
            _empty_bytes(counter, cell, wide, counter.has_wide[cell] > 0)
            counter.has_wide[cell] = 1
        if weight <= _FULL:
            first = _add_alike(counter, records, first, n_rows, weight)
            continue
        first = _add_alike(counter, records, first, first + 1, intp(1))
        narrow = offset(counter.narrow, cell * counter.cell_bytes)
        total = narrow[0]
        for j in range(counter.stride):
            wide[j] += weight * (2 * narrow[j] - total if counter.is_signed else narrow[j])
            narrow[j] = 0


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
def add_bins(counter: Counter, records: Any, n_rows: int) -> None:
    no_unrolling()
    no_inlining()
    tags, size, two = counter.tags, counter.record_bytes, zeros(counter.wide, 2)
    n_axes, first_bins = counter.n_axes, counter.axes.first_bins
    n_pairs, n_places = (counter.n_values + 1) >> 1, first_bins[n_axes]
    apart = 2 * n_pairs * n_places
    for pair in range(n_pairs):
        values = offset(as_doubles(records), 2 * pair)
        for axis in range(1, n_axes):  # the bins of one axis fit in the first cache
            into = offset(counter.wide, 2 * (pair * n_places + first_bins[axis]))
            bins = offset(records, 16 * n_pairs - 1 + axis)
            for at in range(n_rows):
                place = (tags[at] >> 8) * apart + 2 * intp(bins[at * size])
                store(into, place, load(into, place, two) + load(values, at * (size >> 3), two))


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
