"""Hold a histogram sweep to its definition. `build(data, sums)` makes the sweeper."""

from dataclasses import replace
from functools import cache
from itertools import combinations, product
from math import inf

import numpy as np

from gpuodt.backends.histograms import Grid, HistogramSweep
from gpuodt.backends.protocol import ILLEGAL, ILLEGAL_TICKS, Stop
from gpuodt.data.nesting import find_axes
from tests.support import naive
from tests.support.objectives import random_sums
from tests.support.problems import bitsets


def grouped_table(rng, n_rows, n_classes, lengths, owners=None):
    """0/1 columns that are cuts, levels or lone tests, in any order and either way round.

    Given a list for `owners`, most are subsets of categories, and it gets `Bitsets.categories`.
    """
    hidden = rng.random((n_rows, len(lengths))) + 0.5 * rng.random((n_rows, 1))
    tests, columns = [], []
    for values, length in zip(hidden.T, lengths, strict=True):
        bins = np.searchsorted(np.quantile(values, np.sort(rng.random(length))), values)
        if owners is not None and rng.random() < 0.8:
            bins = rng.integers(7, size=n_rows) % (bins + 4)
            tests += [
                np.isin(bins, rng.integers(7, size=rng.integers(1, 5))) for _ in range(length)
            ]
            columns += [len(columns)] * length
            continue
        is_nested, columns = rng.random() < 0.6, columns + [-1] * length
        for at in range(length):
            tests.append((bins <= at) ^ (rng.random() < 0.3) if is_nested else bins == at)
    X = np.array(tests).T[:, order := rng.permutation(len(tests))]
    if owners is not None:
        owners += np.array(columns)[order].tolist()
    y = rng.integers(n_classes, size=16)[X[:, :4] @ (1 << np.arange(X[:, :4].shape[1]))]
    return X, np.where(rng.random(n_rows) < 0.3, rng.integers(n_classes, size=n_rows), y)


def check_histograms(
    build, seed, n_rows, lengths, depth, n_classes=2, min_leaf=1, kind=None, atoms=0
):
    """`kind` is one of `objectives.IN_KERNELS`, or None for counted errors.

    `atoms` is the most that an axis of categories may have, or 0 for a table without categories.
    """
    rng, owners = np.random.default_rng(seed), [] if atoms else None
    X, y = grouped_table(rng, n_rows, n_classes, lengths, owners)
    sums = random_sums(kind, rng, X, y, min_leaf) if kind else None
    data = sums.data if sums else bitsets(X, y, n_classes)
    columns, axes = (
        naive.columns(X, data),
        find_axes(replace(data, categories=np.array(owners)), atoms),
    )
    itemset = (int(rng.integers(2, 2 * len(columns))),) * int(rng.random() < 0.3)
    cover = naive.cover(columns, itemset)
    grid = Grid(
        itemset,
        int(cover.sum()),
        (1, *(literal for axis in axes for literal in axis.literals)),
        tuple(np.cumsum([0, 1, *(len(axis.literals) for axis in axes)]).tolist()),
        (True, *(axis.is_nested for axis in axes)),
        depth,
        min_leaf,
        bool(rng.integers(2)),
        ((), *(axis.atoms for axis in axes)) * bool(atoms),
    )

    def score(rows):
        if not sums:
            return 2 * int(np.bincount(y[rows], minlength=1).max()) - len(y[rows])
        total = sums.statistics[np.unique(data.slots[rows])].sum(axis=0)
        return int(sums.leaf.scores(total[sums.first_input :, None])[0])

    sweeper, cut = build(data, sums), int(rng.integers(len(grid.patterns)))
    try:
        parts = grid.patterns[:cut], grid.patterns[cut:]
        found = np.minimum(
            *(sweeper.sweep(HistogramSweep(grid, p, 0, 0, 0), Stop()) for p in parts)
        )
    finally:
        sweeper.close()
    assert (found.shape, found.dtype) == (grid.shape, np.int64 if sums else np.int32)
    holds = [naive.cover(columns, [literal]) for literal in grid.literals]
    for (p, q, r), (say_p, say_q, say_r), best in _cells(grid, cover, holds, score):
        number = grid.offsets[[0, 1, 2], [p, q, r]].sum()
        wanted = [-each if each > -inf else ILLEGAL_TICKS if sums else ILLEGAL for each in best]
        cell = found[number, say_p - 2, :, say_q + 2 * say_r]
        assert cell.tolist() == (wanted if grid.sized else wanted[1::2]), (p, q, r)


def _cells(grid, cover, holds, score):
    """Each tuple and answers, with the best scores for 1 to 4 leaves. Rows are sets of bits."""
    n_rows = len(cover)
    whole, *tests = (naive._as_set(mask) for mask in (cover, *holds))
    by_set = naive._by_set(score, n_rows)

    @cache
    def leaf(rows):
        return -inf if grid.min_leaf > 1 and rows.bit_count() < grid.min_leaf else by_set(rows)

    @cache
    def stump(rows):
        return max([leaf(rows)] + [leaf(rows & test) + leaf(rows & ~test) for test in tests])

    for size in range(1, max(grid.depth - 2, 1) + 1):
        for own, answers in product(
            combinations(range(1, grid.width), size), product((0, 1), repeat=size)
        ):
            rows = whole
            for position, answer in zip(own, answers, strict=True):
                rows &= tests[position] if answer else ~tests[position]
            three = four = stump(rows)
            for at in set(range(1, grid.width)) - set(own) if grid.depth > 2 else ():
                no, yes = rows & ~tests[at], rows & tests[at]
                three = max(three, leaf(no) + stump(yes), stump(no) + leaf(yes))
                four = max(four, stump(no) + stump(yes))
            pad = 3 - size
            yield (0,) * pad + own, (1,) * pad + answers, [leaf(rows), stump(rows), three, four]
