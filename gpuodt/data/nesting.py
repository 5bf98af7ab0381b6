"""Groups tests into axes, from their bits alone: cuts of one column nest, and levels exclude.

So a table that arrives as 0/1 columns, in any order, has the same axes as its raw columns would.
A sample of words proposes each relation, and all the words confirm it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.bitsets import Bitsets

_SAMPLE_WORDS = 64
_MOST_TRIES = 4  # proposals for one test that all the words are asked about

Words = NDArray[np.uint64]


class Axis(NamedTuple):
    """Literals of which each holds all the rows of those before it, or none of them."""

    literals: list[int]
    is_nested: bool


def find_axes(data: Bitsets) -> list[Axis]:
    """Each test is on one axis. Any part of an axis is an axis too, and so it is in any cover."""
    rows = _Rows(data)
    chains = _join(rows, _chains(rows))
    axes = [Axis(chain, True) for chain in chains if len(chain) > 2]
    rest = [literal for chain in chains if len(chain) <= 2 for literal in chain]
    return axes + _levels(rows, sorted(rest))


class _Rows:
    """The stored rows of each literal."""

    def __init__(self, data: Bitsets) -> None:
        self._columns = columns = data.columns
        sizes = np.array([np.bitwise_count(column).sum() for column in columns[:-1]], np.int64)
        self.sizes = np.stack([sizes[0] - sizes, sizes], axis=1).ravel()
        sample = columns[:-1, :: -(-data.n_words // _SAMPLE_WORDS)]
        self.samples = np.stack([sample ^ sample[0], sample], axis=1).reshape(len(self.sizes), -1)

    def of(self, literal: int) -> Words:
        column = self._columns[literal >> 1]
        return column if literal & 1 else column ^ self._columns[0]

    def first_apart(self, literal: int, others: NDArray[np.intp]) -> int | None:
        """Where the largest of `others` is that shares no row with a literal."""
        (apart,) = (~(self.samples[others] & self.samples[literal]).any(axis=1)).nonzero()
        largest = apart[np.argsort(-self.sizes[others[apart]], kind="stable")][:_MOST_TRIES]
        return next((at for at in largest.tolist() if self._are_apart(literal, others[at])), None)

    def _are_apart(self, one: int, other: int) -> bool:
        return not (self.of(one) & self.of(other)).any()


def _chains(rows: _Rows) -> list[list[int]]:
    """Of the tests' smaller sides. Each extends the chain that ends in its largest subset."""
    tests = np.arange(1, len(rows.sizes) // 2)
    smaller = 2 * tests + (rows.sizes[2 * tests + 1] <= rows.sizes[2 * tests])
    chains: list[list[int]] = []
    ends = np.empty(len(tests), np.intp)
    for literal in smaller[np.argsort(rows.sizes[smaller], kind="stable")].tolist():
        if (at := rows.first_apart(literal ^ 1, ends[: len(chains)])) is None:
            at = len(chains)
            chains.append([])
        chains[at].append(literal)
        ends[at] = literal
    return chains


def _join(rows: _Rows, chains: list[list[int]]) -> list[list[int]]:
    """A column has a chain from each of its ends, and the two meet in the middle."""
    left, joined = sorted(chains, key=lambda chain: (len(chain), rows.sizes[chain[-1]])), []
    while left:
        low, ends = left.pop(), np.array([chain[-1] for chain in left], np.intp)
        at = rows.first_apart(low[-1], ends) if len(low) > 1 else None
        joined.append(
            low + [literal ^ 1 for literal in reversed([] if at is None else left.pop(at))]
        )
    return joined


def _levels(rows: _Rows, literals: list[int]) -> list[Axis]:
    """Each test joins the latest group that one of its sides shares no row with."""
    axes: list[Axis] = []
    unions: list[Words] = []
    samples = np.zeros((len(literals), rows.samples.shape[1]), np.uint64)
    # A level that most rows have is on its test's larger side, so "yes" goes first.
    for yes in (literal | 1 for literal in literals):
        proposed = (
            (at, side)
            for side in (yes, yes ^ 1)
            for at in np.flatnonzero(~(samples[: len(axes)] & rows.samples[side]).any(axis=1))[
                -_MOST_TRIES:
            ][::-1]
        )
        alone = len(axes), yes
        at, side = next((p for p in proposed if not (unions[p[0]] & rows.of(p[1])).any()), alone)
        if at == len(axes):
            axes.append(Axis([], False))
            unions.append(np.zeros_like(rows.of(side)))
        axes[at].literals.append(side)
        unions[at] |= rows.of(side)
        samples[at] |= rows.samples[side]
    return axes
