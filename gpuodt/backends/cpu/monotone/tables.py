"""The sums and the stumps' costs of every cell that one test cuts out of a cover."""

from __future__ import annotations

from math import inf, log
from typing import Any, NamedTuple

from gpuodt.backends.cpu.simd import load, no_unrolling, offset, pointer, store, zeros
from gpuodt.backends.cpu.target import entry, inline, inner
from gpuodt.objectives.leaves import LEAST_SUM, SQUARED

# The channels. A leaf's mean is TOTAL over WEIGHT, and its errors are BASE less their score.
ROWS, BASE, WEIGHT, TOTAL = range(4)


class Scoring(NamedTuple):
    kind: int  # of leaf function; POISSON has two classes, of which TOTAL weighs one
    unit: float
    tick: float
    penalty: float
    min_leaf: int


class Chains(NamedTuple):
    """Tests in runs, along which each holds for all the rows that the one before it does."""

    previous: Any  # int32 [tests + 1]: an earlier position, or -1 for the first of a chain
    first: Any  # int16 [stored rows, chains]: the first position that the row passes, or -1


@inner
def score(scoring: Scoring, weight: float, total: float) -> float:
    """`Leaf.scores` with no floor, in the user's units."""
    if scoring.kind == LEAST_SUM:
        return max(total, 0.0) * scoring.tick
    if scoring.kind == SQUARED:
        return total * total / weight * scoring.unit * scoring.tick
    if not 0 < total < weight:
        return 0.0
    rest = weight - total
    return (total * log(total / weight) + rest * log(rest / weight)) * scoring.unit * scoring.tick


@inline
def in_cell(sums: Any, width: int, a: int, answer: int, j: int, channel: int) -> float:
    """Over the rows that give this answer to a and pass j, from `sums` [a, j, channel]."""
    both = sums[4 * (a * width + j) + channel]
    return both if answer else sums[4 * j + channel] - both


@entry
def add_rows(
    chains: Chains,
    statistics: Any,  # [stored rows, channel]
    rows: Any,  # some stored rows
    passed: Any,  # int64 [chains + 1], scratch
    sums: Any,  # [a, j, channel], zero at first; a is every position, or 0 alone
) -> None:
    """Put each row under the pairs of its first positions, the earlier chain's before the later."""
    no_unrolling()
    (n_first, width, _), table, four = sums.shape, pointer(sums), zeros(pointer(sums), 4)
    for row in rows:
        size = 0
        for chain in range(chains.first.shape[1]):
            passed[size] = 4 * chains.first[row, chain]
            size += chains.first[row, chain] >= 0
        values = load(pointer(statistics), 4 * row, four)
        for one in range(size if n_first > 1 else 1):
            line = offset(table, passed[one] * width)
            for other in range(one, size):
                at = pointer(passed)[other]
                store(line, at, load(line, at, four) + values)


@inner
def _accumulate(previous: Any, sums: Any) -> None:
    """From what `add_rows` leaves to the sums over the rows that pass both positions."""
    no_unrolling()
    (n_first, width, _), table, four = sums.shape, pointer(sums), zeros(pointer(sums), 4)
    for a in range(n_first):
        for j in range(a):
            one, other = 4 * (a * width + j), 4 * (j * width + a)
            both = load(table, one, four) + load(table, other, four)
            store(table, one, both)
            store(table, other, both)
    for a in range(n_first):
        line = offset(table, 4 * a * width)
        for j in range(width):
            if previous[j] >= 0:
                store(line, 4 * j, load(line, 4 * j, four) + load(line, 4 * previous[j], four))
        if previous[a] >= 0:
            before = offset(table, 4 * previous[a] * width)
            for at in range(0, 4 * width, 4):
                store(line, at, load(line, at, four) + load(before, at, four))


@entry
def tabulate(previous: Any, rank: Any, scoring: Scoring, sums: Any, costs: Any) -> None:
    """Finish the sums of `add_rows`, and fill in `costs` [a, answer, j]. `rank` is the `Order`'s.

    A cost is that of the cell under the test j, or for j = 0 as a leaf; infinite if illegal. Two
    sides that are out of order take one value.
    """
    no_unrolling()
    _accumulate(previous, sums)
    (n_first, width, _), table = sums.shape, pointer(sums)
    for cell in range(2 * n_first):
        a, answer, out = cell >> 1, cell & 1, offset(pointer(costs), cell * width)
        size = in_cell(table, width, a, answer, 0, ROWS)
        weight = in_cell(table, width, a, answer, 0, WEIGHT)
        total = in_cell(table, width, a, answer, 0, TOTAL)
        base = in_cell(table, width, a, answer, 0, BASE) * scoring.tick
        out[0] = base - score(scoring, weight, total) if size >= scoring.min_leaf else inf
        for j in range(1, width):
            passing, out[j] = in_cell(table, width, a, answer, j, ROWS), inf
            if min(passing, size - passing) < scoring.min_leaf:
                continue
            w = in_cell(table, width, a, answer, j, WEIGHT)
            t = in_cell(table, width, a, answer, j, TOTAL)
            scores = score(scoring, w, t) + score(scoring, weight - w, total - t)
            out[j] = base - scores + scoring.penalty
            if rank[2 * j + 1] * (t / w - (total - t) / (weight - w)) < 0:
                out[j] = out[0] + scoring.penalty
