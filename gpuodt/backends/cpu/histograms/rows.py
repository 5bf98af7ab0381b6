"""A cover's rows one by one: the answers to all tests side by side, and a bin for each axis."""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import int64, uint64

from gpuodt.backends.cpu.bits import lowest_bit
from gpuodt.backends.cpu.histograms.axes import Axes
from gpuodt.backends.cpu.simd import no_unrolling, offset, pointer
from gpuodt.backends.cpu.target import entry, inline, inner


class Rows(NamedTuple):
    """A grid's rows, for counts or for sums."""

    # uint8 [row, bytes]. For counts, as their `Packing` says. For sums, an even number of doubles
    # and then a bin for each axis from 1.
    records: Any
    # uint8 [axes + 1, row], with spare room for a whole vector. In the place of axis 0 is the
    # logarithm of the row's weight, and AGAINST. Last comes its class.
    bins: Any


@inner
def _transpose(square: Any) -> None:
    """Of 64 words of 64 bits."""
    size, mask = 32, int64(0xFFFFFFFF)
    while size:
        for first in range(0, 64, 2 * size):
            low, high = offset(square, first), offset(square, first + size)
            for at in range(size):
                swap = ((low[at] >> size) ^ high[at]) & mask
                low[at] ^= swap << size
                high[at] ^= swap
        size >>= 1
        mask ^= mask << size


@inline
def _find(rising: Any, size: int, value: int) -> int:
    at = 0
    while size > 1:
        at += size >> 1 if rising[at + (size >> 1)] <= value else 0
        size -= size >> 1
    return at


@entry
def bin_rows(
    columns: Any,
    cover: Any,
    words: Any,
    first_row: int,
    literals: Any,
    axes: Axes,
    bits: Any,
    bins: Any,
    square: Any,
) -> None:
    """Write the `bits` of the rows in some `words`, and their `bins` from `first_row` on."""
    no_unrolling()
    n_words, row_words, width = columns.shape[1], bits.shape[1], len(literals)
    starts = axes.starts
    source, block, row = pointer(columns), pointer(square), 0
    for word in words:
        start = row
        for part in range(-(-width // 64)):
            for at in range(64):
                block[at] = 0
                if 64 * part + at < width:
                    literal = pointer(literals)[64 * part + at]
                    block[at] = source[(literal >> 1) * n_words + word] ^ ((literal & 1) - 1)
            _transpose(block)
            row, left = start, pointer(cover)[word]
            while left:
                pointer(bits)[row * row_words + part] = block[lowest_bit(left)]
                row, left = row + 1, left & (left - 1)
        for axis in range(1, len(starts) - 1):
            position, out = starts[axis], offset(pointer(bins), axis * bins.shape[1] + first_row)
            shift, last = uint64(position & 63), starts[axis + 1] - 1
            atoms, n_atoms = (
                offset(pointer(axes.atoms), axis * axes.atoms.shape[1]),
                axes.n_atoms[axis],
            )
            for each in range(start, row):
                own = offset(pointer(bits), each * row_words)
                low, high = uint64(own[position >> 6]), uint64(own[last >> 6])
                held = int64(low >> shift | high << uint64(1) << (uint64(63) - shift))
                past = int64(2) << (last - position)
                out[each] = lowest_bit(held | past)
                if n_atoms:
                    out[each] = _find(atoms, n_atoms, held & (past - 1))
