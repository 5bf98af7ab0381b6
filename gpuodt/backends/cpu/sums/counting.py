"""Pair sums within a cell of a parent cover. Matrices are laid out as in `cpu/counting.py`.

Row i of a matrix is the sum, over the cell's rows that pass test i, of each row's statistic spread
over the tests that it passes. A test that is nested with a later one, as thresholds are, adds up
only the rows in which the two differ, and takes the rest from that test's row: its *link*.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import intp

from gpuodt.backends.cpu.bits import bit_of_each, is_set, lowest_bit, popcount
from gpuodt.backends.cpu.counting import Cell, Parent
from gpuodt.backends.cpu.selection import Pair
from gpuodt.backends.cpu.simd import load, no_unrolling, offset, splat, store, zeros
from gpuodt.backends.cpu.sums.doubles import where_set
from gpuodt.backends.cpu.target import inline, inner

TILE_ROWS = 64


class Room(NamedTuple):
    """The statistics, and a thread's room to add them up. All arrays are pointers."""

    statistics: Any  # [stored row, channel], from the first channel that is wanted
    row_size: int
    channels: int
    links: Any  # [stride] positions, or -1 for none; then [stride] signs
    masks: Any  # int64 [stride]: the tile's rows that each position adds; then [TILE_ROWS] places
    tile: Any  # [TILE_ROWS, 32]
    sums: Any  # a matrix


@inner
def find_links(parent: Parent, kept: int, sizes: Any, links: Any) -> None:
    """Count the stored rows of each pair i <= j, and link each test to its nearest nested one."""
    no_unrolling()
    stride, words = parent.stride, offset(parent.cover, parent.n_words)
    for i in range(parent.width):
        first = offset(parent.columns, parent.tests[i] * parent.n_words)
        for j in range(i, parent.width):
            second, both = offset(parent.columns, parent.tests[j] * parent.n_words), 0
            for word in range(kept):
                both += popcount(first[words[word]] & second[words[word]] & parent.cover[word])
            sizes[i * stride + j] = both
    links[0], links[stride] = -1, 1
    for i in range(1, parent.width):
        link, sign, fewest = -1, 1, sizes[i]
        if sizes[0] - sizes[i] < fewest:
            link, sign, fewest = 0, -1, sizes[0] - sizes[i]
        for j in range(i + 1, parent.width):
            both, differing = sizes[i * stride + j], abs(sizes[i] - sizes[j])
            if differing < fewest and (both == sizes[i] or both == sizes[j]):
                link, sign, fewest = j, 1 if both == sizes[j] else -1, differing
        links[i], links[stride + i] = link, sign


@inner
def _add_tile(parent: Parent, room: Room, size: int, first: int, end: int) -> None:
    no_unrolling()
    stride, chunks, masks = parent.stride, parent.stride >> 5, room.masks
    places, words = offset(masks, stride), offset(parent.members, TILE_ROWS)
    masks[0] = -1 if size == TILE_ROWS else (1 << size) - 1
    for chunk in range(first >> 5, (end + 31) >> 5):
        store(words, 0, zeros(words, 64))
        for row in range(size):
            words[row] = parent.rows[parent.members[row] * chunks + chunk]
        low, high = load(words, 0, zeros(words, 32)), load(words, 32, zeros(words, 32))
        for i in range(max(first, 32 * chunk), min(end, 32 * chunk + 32)):
            bit = 8 * (i & 3) + (i >> 2 & 7)
            masks[i] = bit_of_each(low, bit) & 0xFFFFFFFF | intp(bit_of_each(high, bit)) << 32
    for i in range(first, end):
        if room.links[i] >= 0:
            masks[i] ^= masks[intp(room.links[i])]  # a link is 0, or later and still unchanged

    strip = zeros(room.tile, 32)
    for k in range(room.channels):
        for chunk in range(chunks):
            for row in range(size):
                answers = parent.rows[parent.members[row] * chunks + chunk]
                store(room.tile, 32 * row, where_set(answers, room.statistics[places[row] + k]))
            into = offset(room.sums, k * parent.width * stride + 32 * chunk)
            for i in range(first, end):
                todo = masks[i]
                if todo:
                    total = load(into, i * stride, strip)
                    while todo:
                        total = total + load(room.tile, 32 * lowest_bit(todo), strip)
                        todo &= todo - 1
                    store(into, i * stride, total)


@inline
def _begin(parent: Parent, room: Room, pair: Pair, cell: Cell, first: int, end: int) -> None:
    """Clear the sums. Their row 0, which links may need, follows from the matrices at hand."""
    no_unrolling()
    stride, strip = parent.stride, zeros(room.sums, 32)
    for k in range(room.channels):
        row = k * parent.width * stride
        for at in range(row + first * stride, row + end * stride, 32):
            store(room.sums, at, strip)
        for at in range(row, row + stride if first else row, 32):
            both = load(pair.within_a, at + cell.b * stride, strip)
            with_a = load(pair.everything, at + cell.a * stride, strip)
            if not cell.answer_a:
                both = load(pair.everything, at + cell.b * stride, strip) - both
                with_a = load(pair.everything, at, strip) - with_a
            store(room.sums, at, both if cell.answer_b else with_a - both)


@inner
def add_up(parent: Parent, room: Room, pair: Pair, cell: Cell, first: int, end: int) -> None:
    """Add the sums within a cell to rows `first` to `end` of `pair.within_both`."""
    no_unrolling()
    n_words, stride, places = parent.n_words, parent.stride, offset(room.masks, parent.stride)
    words, kept = offset(parent.cover, n_words), parent.cover[2 * n_words + 1]
    column_a, flip_a = offset(parent.columns, parent.tests[cell.a] * n_words), cell.answer_a - 1
    column_b, flip_b = offset(parent.columns, parent.tests[cell.b] * n_words), cell.answer_b - 1
    word, todo, begun = -1, 0, False
    while first < end and not is_set(parent.stop):
        size = 0
        while size < TILE_ROWS and (todo or word + 1 < kept):
            if not todo:
                word += 1
                todo = (column_a[words[word]] ^ flip_a) & (column_b[words[word]] ^ flip_b)
                todo &= parent.cover[word]
                continue
            bit = lowest_bit(todo)
            todo &= todo - 1
            parent.members[size] = 64 * word + bit + 1
            places[size] = (64 * words[word] + bit) * room.row_size
            size += 1
        if size == 0:
            break
        if not begun:
            _begin(parent, room, pair, cell, first, end)
            begun = True
        _add_tile(parent, room, size, first, end)
    if not begun:
        return

    strip = zeros(room.sums, 32)
    sign = splat(1.0 if cell.answer_a == cell.answer_b else -1.0, strip)
    for k in range(room.channels):
        row = k * parent.width * stride
        for i in range(end - 1, first - 1, -1):
            to_link, step = (intp(room.links[i]) - i) * stride, splat(room.links[stride + i], strip)
            for at in range(row + i * stride, row + (i + 1) * stride, 32):
                total = load(room.sums, at, strip)
                if room.links[i] >= 0:
                    total = load(room.sums, at + to_link, strip) + step * total
                    store(room.sums, at, total)
                store(pair.within_both, at, load(pair.within_both, at, strip) + sign * total)
