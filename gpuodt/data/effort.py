"""How many tests "auto" can afford. Work is counted in units of about 1 ns."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gpuodt.data.tallies import Tallies

BUDGET = 1e7  # at depth 4, per square root of the rows
MAX_AUTO_TESTS = 512

# For histograms, on the scale of the units: how much more selecting counts, and a row of one pass.
_SELECTION, _ROW = 2.5, 14
_LEAST_BUDGET = 1e9  # of an objective in Python, and of depths 1 and 2

# By depth. A deeper search of ranked rows may return another of the optimal trees on another back
# end, so "auto" does not start one.
EVERY_THRESHOLD_BUDGETS = {1: 2.5e10, 2: 2.5e10, 3: 1e10}
_FEW_CLASSES = 7  # past these, the work of ranked rows grows with them
_MOST_BYTES = 1 << 30
_CELL_BYTES = 12  # that the search of ranked rows asks of `memory_limit`
_TABLE_BYTES = 2048  # for each test: the tables of subtrees at depth 3, with their copies
_PAIR_BYTES = 1024  # the same for each pair of tests at depth 4, by number of leaves


class Effort(NamedTuple):
    """How the search prices leaves. The default is by popcount."""

    channels: int = 0  # doubles summed for each row
    leaf_seconds: float = 0.0

    @classmethod
    def of(cls, tallies: Tallies, leaf_seconds: float) -> Effort:
        if tallies.labels is None:
            return cls(tallies.n_outputs + 1, leaf_seconds)
        # Weights that stand for repeated rows must get the tests that those rows would.
        return cls(0 if tallies.repeats and not leaf_seconds else tallies.n_outputs, leaf_seconds)


_POPCOUNT = Effort()


def auto_size(
    n_rows: int, n_classes: int, depth: int | None, min_leaf: int, effort: Effort = _POPCOUNT
) -> int:
    """The most tests whose exhaustive search fits the budget. Depths past 5 count as 5."""
    depth = min(5 if depth is None else depth, 5)
    if depth < 3 and not effort.channels:
        return MAX_AUTO_TESTS
    unit = _unit(n_rows, n_classes, min_leaf, effort)
    allowed = BUDGET * math.sqrt(n_rows) * 4.0 ** (depth - 4)
    if effort.leaf_seconds or depth < 3:
        allowed = max(allowed, _LEAST_BUDGET)
    sizes = range(MAX_AUTO_TESTS, 0, -1)
    return next((size for size in sizes if _units(size, depth) * unit <= allowed), 1)


def histogram_size(
    tallies: Tallies, first: tuple[int, int], n_axes: int, depth: int, min_leaf: int
) -> int:
    """The most tests on so many axes that histograms search with the work of a `first` search.

    That is one by bitsets, of so many tests and distinct rows.
    """
    effort, (n_tests, n_distinct) = Effort.of(tallies, 0.0), first
    allowed = _units(n_tests, depth) * _unit(n_distinct, tallies.n_outputs, min_leaf, effort)
    unit = _unit(0, tallies.n_outputs, min_leaf, effort) * (depth - 3) * _SELECTION
    rows = tallies.size * sum(math.comb(n_axes, size) for size in range(1, depth))

    def work(size: int) -> float:
        each_row = _ROW + (effort.channels * n_axes if effort.channels else size / 40)
        return math.comb(size, depth - 1) * size * unit + rows * each_row

    return next((size for size in range(MAX_AUTO_TESTS, 0, -1) if work(size) <= allowed), 1)


def affords_moves(n_cells: int, memory_limit: int | None) -> bool:
    """Whether there is room to rank so many cells, for moving a tree's cuts."""
    return n_cells * _CELL_BYTES <= min(memory_limit or _MOST_BYTES, _MOST_BYTES)


def local_search_size(tallies: Tallies, min_leaf: int, memory_limit: int | None) -> int:
    """The most tests for a deep tree that is improved three levels at a time."""
    size = auto_size(tallies.size, tallies.n_outputs, 3, min_leaf, Effort.of(tallies, 0.0))
    half = min(memory_limit or _MOST_BYTES, _MOST_BYTES) // 2
    return min(size, math.isqrt(half // _PAIR_BYTES), half * 2 // tallies.n_rows)


def affords_bitsets(
    n_tests: int, tallies: Tallies, depth: int, min_leaf: int, memory_limit: int | None, times: int
) -> bool:
    """Whether "auto" can take every threshold with a bitset for each, so many `times`."""
    unit = _unit(tallies.n_rows, tallies.n_outputs, min_leaf, Effort.of(tallies, 0.0))
    n_bytes = n_tests * (3 * tallies.n_rows // 8 + _TABLE_BYTES)
    return _affords(times * _units(n_tests, depth) * unit, n_bytes, depth, memory_limit)


def affords_ranks(
    cuts: list[int],
    tallies: Tallies,
    depth: int,
    memory_limit: int | None,
    times: int = 1,
    min_leaf: int = 1,
    scores_shares: bool = False,
) -> bool:
    """Whether "auto" can take every threshold of ranked rows, whose axes have so many `cuts`.

    `scores_shares` says that a leaf's cost depends on the share of each class.
    """
    n_rows, n_outputs = tallies.n_rows, tallies.n_outputs
    # Each level above the last probes some cuts of every axis, and the last walks every cell.
    each_axis = math.sqrt(n_rows) / 2
    if tallies.labels is None:
        walk = 2.0 + n_outputs  # real costs rule fewer cuts out, besides being slower to add
    else:
        # A probe rules out as many cuts as it has errors above the best. With many classes all
        # trees get most rows wrong, and differ by few.
        if n_outputs > _FEW_CLASSES:
            each_axis *= max(_rival_classes(tallies) / _FEW_CLASSES, 1)
        walk = 0.25 if tallies.repeats else 0.25 + n_outputs / 8
        # Counted errors cost the same for any number of classes. Other walks visit each class.
        if tallies.repeats and scores_shares:
            walk *= max(n_outputs - 1, 1)
        elif tallies.repeats and min_leaf > 1:
            walk *= max(n_outputs / _FEW_CLASSES, 1)
    probes = sum(min(count, each_axis) for count in cuts)
    cells = n_rows * len(cuts)
    work = times * cells * walk * probes ** (depth - 1)
    return _affords(work, cells * _CELL_BYTES, depth, memory_limit)


def _rival_classes(tallies: Tallies) -> float:
    """The largest class, and the rest in units of the second: the number of classes, if equal."""
    rest = np.sort(tallies.votes(np.arange(tallies.n_rows)))[:-1]
    return 1 + float(rest.sum() / rest.max(initial=1))


def _affords(work: float, n_bytes: int, depth: int, memory_limit: int | None) -> bool:
    most_bytes = min(memory_limit or _MOST_BYTES, _MOST_BYTES)
    return work <= EVERY_THRESHOLD_BUDGETS[depth] and n_bytes <= most_bytes


def _unit(n_rows: int, n_classes: int, min_leaf: int, effort: Effort) -> float:
    """The work of one test under one triple, which makes 16 leaves."""
    if effort.channels:
        channels = effort.channels + (min_leaf > 1)
        return 2 * channels + 0.002 * n_rows * max(channels / 3, 1) + 16e9 * effort.leaf_seconds
    return 0.3 * (1 if n_classes <= 2 and min_leaf == 1 else 1.5 * n_classes) + 0.00025 * n_rows


def _units(n_tests: int, depth: int) -> float:
    if depth < 3:
        return n_tests / 8 if depth < 2 else math.comb(n_tests, 2)
    return math.comb(n_tests, 3) * (3, n_tests, 2 * n_tests * n_tests)[depth - 3]
