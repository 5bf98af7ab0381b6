"""How a row's answers are packed for counting, and so which lane of a row of sums each test has.

A *strand* is a run of nested literals. One byte says how many of them hold, where bits would take
up to eight bytes.
A word of eight strands fills 8 * `height` lanes, with the largest literal of each strand first.
The other tests follow as bits. No kernel asks which test a lane has, but that position 0 is first.
"""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from gpuodt.backends.histograms import Grid

_HEIGHTS = range(16, 65, 8)
_LANES_A_BYTE = 1  # idle lanes that cost as much time as a byte of each row


class Strand(NamedTuple):
    size: int
    axis: int
    end: int  # past its last literal. The first strand has position 0 past its axis's own.


class Packing(NamedTuple):
    height: int
    strands: list[Strand]  # eight to a word
    bits: list[int]  # the other positions

    @property
    def n_lanes(self) -> int:
        return self.height * len(self.strands) + len(self.bits)

    @property
    def n_words(self) -> int:
        """Of the bits."""
        return -(-len(self.bits) // 64)

    @property
    def n_bytes(self) -> int:
        return _n_bytes(len(self.strands), len(self.bits))


def _n_bytes(n_strands: int, n_bits: int) -> int:
    """A row is fetched 16 bytes at a time."""
    return 16 * -(-(8 * n_strands + n_bits) // 128)


def pack(grid: Grid) -> Packing:
    """The packing that costs the least, in idle lanes and in bytes."""
    spans = enumerate(pairwise(grid.starts))
    nested = [(y - x, axis) for axis, (x, y) in spans if axis and grid.is_nested[axis]]
    nested.sort(reverse=True)
    least, best = grid.width + _LANES_A_BYTE * _n_bytes(0, grid.width), Packing(0, [], [])
    for height in _HEIGHTS if nested else ():
        first, *others = (
            Strand(min(end, height), axis, end)
            for at, (size, axis) in enumerate(nested)
            for end in range(size + (at == 0), 0, -height)
        )
        strands = [first, *sorted(others, reverse=True)]
        for count in range(8, len(strands) + 1, 8):
            n_bits = grid.width - sum(each.size for each in strands[:count])
            cost = height * count + n_bits + _LANES_A_BYTE * _n_bytes(count, n_bits)
            if cost < least:
                least, best = cost, Packing(height, strands[:count], [])

    is_left = [not best.strands] + [True] * (grid.width - 1)
    for size, axis, end in best.strands:
        for position in range(grid.starts[axis] + end - size, grid.starts[axis] + end):
            if position < grid.starts[axis + 1]:
                is_left[position] = False
    return best._replace(bits=[at for at, is_bit in enumerate(is_left) if is_bit])
