"""A cover's rows one by one: the bits of all tests side by side, and a bin for each axis."""

from __future__ import annotations

from typing import Any, NamedTuple

from numba import int64, uint64

from gpuodt.backends.cpu.bits import lowest_bit
from gpuodt.backends.cpu.simd import no_unrolling, offset, pointer
from gpuodt.backends.cpu.target import entry, inner


class Rows(NamedTuple):
    """Arrays, or pointers to them. Each has spare room at its end, for whole vectors."""

    bits: Any  # uint8 [row, bytes]: whether the literal of each position holds
    # uint8 [axis, row]. In the place of axis 0 is the row's class, if each has its own channel.
    bins: Any
    values: Any  # [row, values]: what it adds to its channels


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


@entry
def bin_rows(
    columns: Any,
    cover: Any,
    words: Any,
    first_row: int,
    literals: Any,
    starts: Any,
    bits: Any,
    bins: Any,
    square: Any,
) -> None:
    """Write the rows in some `words` of the cover, from `first_row` on. `bits` is in words."""
    no_unrolling()
    n_words, row_words, width = columns.shape[1], bits.shape[1], len(literals)
    source, block, row = pointer(columns), pointer(square), first_row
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
            position, out = starts[axis], offset(pointer(bins), axis * bins.shape[1])
            shift, last = uint64(position & 63), starts[axis + 1] - 1
            for each in range(start, row):
                own = offset(pointer(bits), each * row_words)
                low, high = uint64(own[position >> 6]), uint64(own[last >> 6])
                held = int64(low >> shift | high << uint64(1) << (uint64(63) - shift))
                out[each] = lowest_bit(held | int64(2) << (last - position))
