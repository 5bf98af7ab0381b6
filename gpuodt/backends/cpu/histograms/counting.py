"""One pass over the rows: add them to their cells, and make the running sums a line at a time.

A table has a row of sums for each cell of up to three axes, as [channel, lane]: what the cell's
rows add up to where that lane's literal holds. One signed channel holds *balances* instead: the sum
where the literal holds, less the sum where it does not. `Axes` has the cells along each axis, and a
*line* is the cells along the last.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import int64, intp

from gpuodt.backends.cpu.bits import is_set, lowest_bit
from gpuodt.backends.cpu.histograms.axes import DERIVED_APART
from gpuodt.backends.cpu.histograms.lines import (
    AHEAD,
    Counter,
    add_bins,
    add_bits,
    take_bins,
    take_bits,
)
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

KEY_ROWS = 1024
_SORTED_SHARE = 5  # rows that need sorting anyway gain from so much fewer open cells
FETCHED_ROWS = 512


class Box(NamedTuple):
    """The axes of a pass: one that is taken a bin at a time, and the table's three."""

    axes: Any  # int32 [4], each 0 if there is none
    n_bins: Any  # int32 [4]
    is_nested: Any  # int32 [4]


@inline
def _bins(counter: Counter, axis: int, at: int) -> Any:
    own = load(counter.bins, axis * counter.bins_apart + at, register(counter.keys))
    return widen(own, counter.keys)


@inner
def _sorted_axes(counter: Counter, box: Box) -> tuple[int, int]:
    """By how many axes the rows are sorted, and the lines that are then open together."""
    no_unrolling()
    n_sorted, n_lines = 3, intp(1)
    least = counter.axes.n_atoms[box.axes[0]] > 0  # an atom's rows may be added several times
    most = counter.n_open
    if least or box.n_bins[0] * box.n_bins[1] * box.n_bins[2] * box.n_bins[3] > most:
        most //= _SORTED_SHARE
    while n_sorted > least and n_lines * box.n_bins[n_sorted - 1] * box.n_bins[3] <= most:
        n_sorted, n_lines = n_sorted - 1, n_lines * box.n_bins[n_sorted - 1]
    return n_sorted, n_lines


@inner
def _find_keys(counter: Counter, box: Box, first: int, n_sorted: int) -> None:
    """Fill in the `keys` and `tags` of the next rows."""
    no_unrolling()
    like = register(counter.keys)
    for at in range(0, min(KEY_ROWS, counter.n_rows - first), lanes_of(like)):
        row, key, tag = first + at, like, like
        for slot in range(4):
            if box.axes[slot] and slot < n_sorted:
                key = key * splat(box.n_bins[slot], like) + _bins(counter, box.axes[slot], row)
            elif box.axes[slot]:
                tag = tag * splat(box.n_bins[slot], like) + _bins(counter, box.axes[slot], row)
        if counter.n_groups > 1:
            tag = tag * splat(counter.n_groups, like) + _bins(counter, counter.n_axes, row)
        store(counter.keys, at, key)
        store(counter.tags, at, tag * splat(256, like) + _bins(counter, 0, row))


@inline
def _add_rows(counter: Counter, records: Any, n: int, counted: bool | None, scoring: Any) -> None:
    if counted is not None:
        add_bits(counter, records, n)
    if scoring is not None:
        add_bins(counter, records, n)


@inner
def _fetch(counter: Counter, order: Any, n_rows: int) -> None:
    """Bring some rows together. Only in so short a loop does a processor wait for many at once."""
    no_unrolling()
    no_inlining()
    records, size, like = counter.records, counter.record_bytes, zeros(counter.records, 16)
    for at in range(n_rows):
        prefetch(offset(records, (order[at + AHEAD] >> 32) * size))
        record, into = offset(records, (order[at] >> 32) * size), offset(counter.fetched, at * size)
        counter.tags[at], j = order[at], 0
        while j < size:
            store(into, j, load(record, j, like))
            j += 16


@inner
def begin_pass(counter: Counter, box: Box, counted: bool | None, scoring: Any) -> None:
    """Add all rows to their cells if those can be open, and otherwise sort them."""
    no_unrolling()
    keys, ends, order = counter.keys, counter.ends, counter.order
    n_sorted, n_lines = _sorted_axes(counter, box)
    n_keys, is_open = box.n_bins[0] * box.n_bins[1] * box.n_bins[2] // n_lines, n_sorted == 0
    for first in range(0, counter.n_rows * is_open, KEY_ROWS):
        if is_set(counter.stop):
            return
        _find_keys(counter, box, first, n_sorted)
        records = offset(counter.records, first * counter.record_bytes)
        _add_rows(counter, records, min(KEY_ROWS, counter.n_rows - first), counted, scoring)
    if is_open:
        return
    for key in range(n_keys + 2):
        ends[key] = 0
    for first in range(0, counter.n_rows, KEY_ROWS):
        _find_keys(counter, box, first, n_sorted)
        for at in range(min(KEY_ROWS, counter.n_rows - first)):
            ends[keys[at] + 2] += 1
    for key in range(n_keys):
        ends[key + 2] += ends[key + 1]
    for first in range(0, counter.n_rows, KEY_ROWS):
        if is_set(counter.stop):
            return
        _find_keys(counter, box, first, n_sorted)
        for at in range(min(KEY_ROWS, counter.n_rows - first)):
            end = offset(ends, keys[at] + 1)
            place = end[0]
            prefetch(offset(order, place + 16))
            order[place], end[0] = int64(first + at) << 32 | counter.tags[at], place + 1


@inline
def _accumulate(into: Any, more: Any, size: int, keeps: bool) -> None:
    no_unrolling()
    like = register(into)
    if keeps:
        for j in range(0, size, lanes_of(like)):
            store(into, j, load(into, j, like) + load(more, j, like))
    else:
        for j in range(0, size, lanes_of(like)):
            store(into, j, load(more, j, like))


@inline
def _derived(counter: Counter, box: Box, slot: int, cell: int) -> int:
    return int64(counter.axes.derived[box.axes[slot] * DERIVED_APART + cell])


@inner
def add_atoms(into: Any, first: Any, atoms: int, step: int, size: int, keeps: bool) -> None:
    """The sum of some rows of sums, which lie `step` apart."""
    no_unrolling()
    left = atoms
    while left:
        _accumulate(into, offset(first, lowest_bit(left) * step), size, keeps or left != atoms)
        left &= left - 1


@inline
def _along(box: Box, slot: int, at: int, running: Any, own: Any, size: int) -> Any:
    """From the sums of a bin to those of its cell."""
    if not box.axes[slot]:
        return own
    _accumulate(running, own, size, at > 0)
    return running if box.is_nested[slot] or at + 1 == box.n_bins[slot] else own


@inner
def add_line(
    counter: Counter,
    box: Box,
    slab: int,
    line: int,
    table: Any,
    keeps: bool,
    counted: bool | None,
    scoring: Any,
) -> None:
    """Fill a line of the table from one bin of the first axis. Lines must come in order.

    If it `keeps` the table, that has the same cells for the bins before.
    """
    no_unrolling()
    size, n_middle, n_inner = counter.size, intp(box.n_bins[2]), intp(box.n_bins[3])
    outer, middle = line // n_middle, line % n_middle
    sums, by_inner = counter.running, offset(counter.running, size)
    by_middle = offset(by_inner, size)
    by_outer = offset(by_middle, (n_inner + middle * n_inner) * size)
    n_sorted, n_lines = _sorted_axes(counter, box)
    key, number = divmod(slab * box.n_bins[1] * n_middle + line, n_lines)
    first = end = intp(0)
    if n_sorted and not number:
        first, end = intp(counter.ends[key]), intp(counter.ends[key + 1])
    while first < end and not is_set(counter.stop):
        n_rows = min(FETCHED_ROWS, end - first)
        _fetch(counter, offset(counter.order, first), n_rows)
        _add_rows(counter, counter.fetched, n_rows, counted, scoring)
        first += n_rows
    out, width = offset(table, line * n_inner * size), n_inner * size
    atoms = _derived(counter, box, 1, outer)
    if atoms:
        add_atoms(out, offset(table, middle * width), atoms, n_middle * width, width, line < 0)
        return
    atoms = _derived(counter, box, 2, middle)
    if atoms:
        add_atoms(out, offset(table, outer * n_middle * width), atoms, width, width, line < 0)
        return
    for at in range(n_inner):
        atoms = _derived(counter, box, 3, at)
        if atoms:
            add_atoms(offset(out, at * size), out, atoms, size, size, line < 0)
            continue
        own, goes_on = at + number * n_inner, at > 0 and box.is_nested[3] > 0
        if counted is not None:
            take_bits(counter, own, sums, goes_on)
        if scoring is not None:
            take_bins(counter, own, sums, goes_on)
        cell = sums if box.is_nested[3] else _along(box, 3, at, by_inner, sums, size)
        cell = _along(box, 2, middle, offset(by_middle, at * size), cell, size)
        cell = _along(box, 1, outer, offset(by_outer, at * size), cell, size)
        _accumulate(offset(out, at * size), cell, size, keeps)


@inner
def drop_cells(
    counter: Counter, box: Box, n_lines: int, counted: bool | None, scoring: Any
) -> None:
    """Empty the open cells past so many lines. No test has the last bin of the first axis."""
    no_unrolling()
    n_cells = box.n_bins[0] * box.n_bins[1] * box.n_bins[2] * box.n_bins[3]
    for cell in range(n_lines * box.n_bins[3], 0 if _sorted_axes(counter, box)[0] else n_cells):
        if counted is not None:
            take_bits(counter, cell, counter.running, cell < 0)
        if scoring is not None:
            take_bins(counter, cell, counter.running, cell < 0)
