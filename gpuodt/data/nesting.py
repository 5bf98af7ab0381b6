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
    """Literals of which each holds all the rows of those before it, or none of them.

    Or else they are any subsets of a few *atoms*, the answers that rows give to all of them.
    """

    literals: list[int]
    is_nested: bool
    atoms: tuple[int, ...] = ()  # rising, each with a bit for whether each literal holds

    def part(self, places: list[int]) -> Axis:
        """Of some of its literals, in their order."""
        atoms = {
            sum((atom >> old & 1) << new for new, old in enumerate(places)) for atom in self.atoms
        }
        return Axis([self.literals[at] for at in places], self.is_nested, tuple(sorted(atoms)))


def find_axes(data: Bitsets, most: int = 0) -> list[Axis]:
    """Each test is on one axis. Any part of an axis is an axis too, and so it is in any cover.

    Unless `most` is 0, a column's subsets of categories share axes of so many tests and atoms.
    """
    rows, tests, found = _Rows(data), np.arange(1, data.n_tests + 1), []
    if most and data.categories is not None:
        columns = data.categories[data.source]
        for column in np.unique(columns[columns >= 0]):
            found += _by_atoms(rows, tests[columns == column].tolist(), most)
        tests = tests[columns < 0]
    # A rare side lies within other columns' by chance, and neighbours then tell more than sizes.
    starts = [runs, []] if (runs := _runs(rows, tests.tolist())) else [[]]
    return found + min((_complete(rows, tests, chains) for chains in starts), key=len)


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


def _by_atoms(rows: _Rows, tests: list[int], most: int) -> list[Axis]:
    """Each test splits the atoms so far, and one that would make too many begins another axis."""
    axes: list[Axis] = []
    while tests:
        atoms, sets, literals = [0], rows.of(1)[None], list[int]()
        for test in tests[:most]:
            inside = sets & rows.of(2 * test + 1)
            sides = np.stack([sets ^ inside, inside])
            is_held = np.asarray(sides.any(axis=2))
            if is_held.sum() > most:
                break
            # The literal is the side of fewer atoms, since kernels add those up.
            answer = int(is_held[1].sum() <= is_held[0].sum())
            places = zip(*is_held.nonzero(), strict=True)
            atoms = [atoms[at] | int(side == answer) << len(literals) for side, at in places]
            sets = sides[is_held]
            literals.append(2 * test + answer)
        axes.append(Axis(literals, False, tuple(sorted(atoms))))
        tests = tests[len(literals) :]
    return axes


def _complete(rows: _Rows, tests: NDArray[np.intp], given: list[list[int]]) -> list[Axis]:
    """Some chains, and the axes of the tests that they leave."""
    left = np.setdiff1d(tests, [literal >> 1 for chain in given for literal in chain])
    chains = given + _join(rows, _chains(rows, left))
    axes = [Axis(chain, True) for chain in chains if len(chain) > 2]
    rest = [literal for chain in chains if len(chain) <= 2 for literal in chain]
    return axes + _levels(rows, sorted(rest))


def _runs(rows: _Rows, tests: list[int]) -> list[list[int]]:
    """Chains of three or more neighbours, whose "yes" sides all grow or all shrink."""
    runs: list[list[int]] = []
    for test in tests:
        run = runs[-1] if runs else []
        for last in [*run, *(each ^ 1 for each in run)] if len(run) == 1 else run[-1:]:
            literal = 2 * test + last % 2
            if rows.first_apart(last, np.array([literal ^ 1])) is not None:
                run[-1:] = last, literal
                break
        else:
            runs.append([2 * test + 1])
    return [run for run in runs if len(run) > 2]


def _chains(rows: _Rows, tests: NDArray[np.intp]) -> list[list[int]]:
    """Of the tests' smaller sides. Each extends the chain that ends in its largest subset."""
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
