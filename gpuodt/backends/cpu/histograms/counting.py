"""One pass over the rows: sort them by their bins, then add up each cell and its running sums.

A table has a row of sums for each cell of up to three axes, as [channel, position]: what the cell's
rows add up to where that position's literal holds. Along an axis, cell t has the rows of its
literal t, and the last cell has all rows. One signed channel holds *balances* instead: the sum
where the literal holds, less the sum where it does not.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import intp

from gpuodt.backends.cpu.bits import is_set
from gpuodt.backends.cpu.histograms.lanes import add_where, as_type_of, prefetch, strip
from gpuodt.backends.cpu.histograms.rows import Rows
from gpuodt.backends.cpu.simd import (
    lanes_of,
    load,
    no_unrolling,
    offset,
    register,
    splat,
    store,
    widen,
)
from gpuodt.backends.cpu.target import inline, inner

KEY_ROWS = 1024
_RUN = 127  # rows of weight 1 add up to no more than a byte holds
AHEAD = 24  # rows, for which memory is asked before they are due


class Counter(NamedTuple):
    """What stays the same through a job. Arrays are pointers."""

    rows: Rows
    n_rows: int
    row_bytes: int  # of `Rows.bits`
    bins_apart: int  # from one axis of `Rows.bins` to the next
    n_values: int
    n_groups: int  # the classes that have their own channel, or 1
    is_signed: bool
    stride: int  # from one channel to the next
    size: int  # of a row of sums
    keys: Any  # int32 [KEY_ROWS]
    ends: Any  # int32 [key]: where its rows begin in `order`
    order: Any  # int32 [row + AHEAD]
    running: Any  # rows of sums: the line, a spare one, and a running sum along each axis
    stop: Any  # once it is set, what is counted is not to be used


class Box(NamedTuple):
    """The axes of a pass: one that is taken a bin at a time, and the table's three."""

    axes: Any  # int32 [4], each 0 if there is none
    n_bins: Any  # int32 [4]
    is_nested: Any  # int32 [4]


@inline
def _find_keys(counter: Counter, box: Box, first: int) -> None:
    bins, like = offset(counter.rows.bins, first), register(counter.keys)
    for at in range(0, min(KEY_ROWS, counter.n_rows - first), lanes_of(like)):
        key = like
        for slot in range(4):
            if box.axes[slot]:
                own = load(bins, box.axes[slot] * counter.bins_apart + at, like)
                key = key * splat(box.n_bins[slot], like) + widen(own, counter.keys)
        if counter.n_groups > 1:
            key = key * splat(counter.n_groups, like) + widen(load(bins, at, like), counter.keys)
        store(counter.keys, at, key)


@inner
def sort_rows(counter: Counter, box: Box) -> None:
    """A counting sort by bins, and then by group."""
    no_unrolling()
    keys, ends, order = counter.keys, counter.ends, counter.order
    n_keys = box.n_bins[0] * box.n_bins[1] * box.n_bins[2] * box.n_bins[3] * counter.n_groups
    for key in range(n_keys + 2):
        ends[key] = 0
    for first in range(0, counter.n_rows, KEY_ROWS):
        if is_set(counter.stop):
            return
        _find_keys(counter, box, first)
        for at in range(min(KEY_ROWS, counter.n_rows - first)):
            ends[keys[at] + 2] += 1
    for key in range(n_keys):
        ends[key + 2] += ends[key + 1]
    for first in range(0, counter.n_rows, KEY_ROWS):
        if is_set(counter.stop):
            return
        _find_keys(counter, box, first)
        for at in range(min(KEY_ROWS, counter.n_rows - first)):
            place = ends[keys[at] + 1]
            order[place], ends[keys[at] + 1] = first + at, place + 1


@inline
def _add_rows(counter: Counter, first: int, last: int, sums: Any) -> None:
    """Add a run of sorted rows. A strip that passes the end of a channel leaves the next alone."""
    values, order, none = counter.rows.values, counter.order, strip(counter.rows.values)
    for channel in range(counter.n_values):
        for j in range(0, counter.stride, lanes_of(none)):
            bits, held, total = offset(counter.rows.bits, j >> 3), none, sums[0] - sums[0]
            for at in range(first, last):
                prefetch(offset(bits, order[at + AHEAD] * counter.row_bytes))
                value = values[order[at] * counter.n_values + channel]
                held = add_where(held, offset(bits, order[at] * counter.row_bytes), value)
                total += value
            wide = as_type_of(held, sums)
            if counter.is_signed:
                wide = wide + wide - splat(total, wide)
            at = channel * counter.stride + j
            store(sums, at, load(sums, at, wide) + wide)


@inline
def _accumulate(into: Any, more: Any, size: int, keeps: bool) -> None:
    like = register(into)
    if keeps:
        for j in range(0, size, lanes_of(like)):
            store(into, j, load(into, j, like) + load(more, j, like))
    else:
        for j in range(0, size, lanes_of(like)):
            store(into, j, load(more, j, like))


@inline
def _along(box: Box, slot: int, at: int, running: Any, own: Any, size: int) -> Any:
    """From the sums of a bin to those of its cell."""
    if not box.axes[slot]:
        return own
    _accumulate(running, own, size, at > 0)
    return running if box.is_nested[slot] or at + 1 == box.n_bins[slot] else own


@inner
def add_line(counter: Counter, box: Box, slab: int, line: int, table: Any, keeps: bool) -> None:
    """Fill the cells along the last axis from one bin of the first. Lines must come in order.

    If it `keeps` the table, that has the same cells for the bins before.
    """
    no_unrolling()
    size, n_middle, n_inner = counter.size, intp(box.n_bins[2]), intp(box.n_bins[3])
    outer, middle = line // n_middle, line % n_middle
    sums, like = counter.running, register(counter.running)
    by_inner = offset(sums, size + lanes_of(strip(counter.rows.values)))
    by_middle = offset(by_inner, size)
    by_outer = offset(by_middle, (n_inner + middle * n_inner) * size)
    ends = offset(
        counter.ends, (slab * box.n_bins[1] * n_middle + line) * n_inner * counter.n_groups
    )
    for at in range(n_inner):
        if not (at and box.is_nested[3]):
            for j in range(0, size, lanes_of(like)):
                store(sums, j, like)
        for group in range(counter.n_groups):
            first, end = intp(ends[group]), intp(ends[group + 1])
            while first < end and not is_set(counter.stop):
                last = min(first + _RUN, end)
                _add_rows(counter, first, last, offset(sums, group * counter.stride))
                first = last
        ends = offset(ends, counter.n_groups)
        cell = sums if box.is_nested[3] else _along(box, 3, at, by_inner, sums, size)
        cell = _along(box, 2, middle, offset(by_middle, at * size), cell, size)
        cell = _along(box, 1, outer, offset(by_outer, at * size), cell, size)
        _accumulate(offset(table, (line * n_inner + at) * size), cell, size, keeps)
