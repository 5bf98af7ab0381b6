"""Awkward numeric tables, every cut of them as a 0/1 matrix, and the contract of `CutBackend`."""

from contextlib import closing
from itertools import combinations

import numpy as np
import pandas as pd
from numpy.testing import assert_array_equal

from gpuodt.backends import choose_backend
from gpuodt.backends.cuts.table import Table
from gpuodt.backends.protocol import CutSweep, Stop
from gpuodt.data.prepare import prepare, prepare_for
from gpuodt.data.selection import CandidateOptions
from gpuodt.data.table import open_table
from gpuodt.search.node import INFINITE, as_array
from tests.support.objectives import twins

_ADJACENT = np.nextafter(1.0, [0, 1, 2])
_EXTREME = [-np.inf, -1e308, -5e-324, -0.0, 0.0, 5e-324, np.finfo(float).max, np.inf]


def always_rank(monkeypatch):
    """Small tables get a bitset for each cut otherwise."""
    monkeypatch.setattr("gpuodt.data.selection._FEW_TESTS", 0)
    monkeypatch.setattr("gpuodt.data.selection._FEW_TESTS_A_COLUMN", 0)


def table(rng, n_rows, n_columns, n_classes):
    """The first column is numeric and varies. The labels follow it and the last, with noise."""

    def column(kind):
        values = [
            lambda: rng.normal(size=n_rows),
            lambda: rng.integers(rng.integers(2, 7), size=n_rows).astype(float),
            lambda: rng.choice([*_ADJACENT, np.nextafter(_ADJACENT[2], 2)], n_rows),
            lambda: rng.choice(_EXTREME, n_rows),
            lambda: rng.choice(["a", "b", "c"], n_rows).astype(object),
        ][kind]()
        if rng.random() < 0.3:
            values[rng.random(n_rows) < 0.25] = np.nan
        return values

    columns = [column(rng.integers(5 if at else 4)) for at in range(n_columns)]
    columns[0][:3] = 1.0, 3.0, 0.0
    X = pd.DataFrame({f"x{at}": values for at, values in enumerate(columns)})
    places = [X[name].rank(na_option="top").to_numpy() * 3 // n_rows for name in X]
    noise = rng.integers(n_classes, size=n_rows) * (rng.random(n_rows) < rng.choice([0.2, 1]))
    y = (places[0] + places[-1] + noise).astype(int) % n_classes
    y[:2] = 0, 1
    return X, np.unique(y, return_inverse=True)[1]


def every_test(X):
    """[rows, tests], made without gpuodt."""
    tests = []
    for _, column in X.items():
        missing, values = column.isna().to_numpy(), sorted(set(column.dropna()))
        if column.dtype.kind == "f":
            sets = [values[:count] for count in range(len(values) + 1)]
        else:
            sets = [some for n in range(len(values) + 1) for some in combinations(values, n)]
        for some in sets:
            tests += [column.isin(some).to_numpy() | (missing & side) for side in (False, True)]
    return np.unique(tests, axis=0).T


def ranked_table(kind, rng, n_rows, n_columns, n_classes, min_leaf=1):
    """`kind` is "errors" or one of `IN_KERNELS`. Needs `always_rank`."""
    X, y = table(rng, n_rows, n_columns, n_classes)
    wanted = CandidateOptions(None, needs_bitsets="")
    if kind == "errors":
        return Table(prepare(X, open_table(X), y, wanted).bits, None, min_leaf)
    objective = twins(kind, rng, y).objective
    return Table(prepare_for(X, open_table(X), objective, wanted).bits, objective, min_leaf)


def naive_roots(ranked, job):
    """[covers, cuts + 1]: the cost of the leaf, and of the best subtree under each root."""
    data = ranked.data
    answers = data.answers(np.arange(1, data.n_cuts + 1))

    def leaves(masks):
        errors = masks @ ranked.base - ranked.leaf.scores(ranked.inputs @ masks.T)
        return errors.astype(np.int64) * job.error

    def stump(rows, least):
        yes, no = answers & rows, ~answers & rows
        legal = np.minimum(yes.sum(axis=1), no.sum(axis=1)) >= least
        costs = leaves(yes) + leaves(no) + job.split
        return costs[legal].min(initial=leaves(rows[None])[0])

    costs = np.full((len(job.itemsets), data.n_cuts + 1), INFINITE)
    for cover, (itemset, least) in enumerate(zip(job.itemsets, job.min_leaf, strict=True)):
        rows = np.all([data.answers(literal // 2) == literal % 2 for literal in itemset], axis=0)
        costs[cover, 0] = leaves(rows[None])[0]
        for cut in range(data.first_cut[job.first], data.first_cut[job.last]):
            sides = rows & answers[cut - 1], rows & ~answers[cut - 1]
            if min(side.sum() for side in sides) >= least:
                # No stump has leaves as large as the table.
                leasts = [len(rows) if job.unsplit[cover] == answer else least for answer in (1, 0)]
                costs[cover, cut] = sum(map(stump, sides, leasts)) + job.split
    return costs


def check_cut_backend(name, ranked, rng, n_covers=4):
    data, prices = ranked.data, ranked.loss.prices(rng.choice([0, 0.5]))
    drawn = [tuple(rng.integers(2, 2 * data.n_cuts + 2, size % 3)) for size in range(n_covers)]
    itemsets = as_array([items for items in drawn if ranked.members(items).any()])
    count, n_axes = len(itemsets), len(data.ranks)
    first = int(rng.integers(n_axes) * rng.integers(2))
    least, nothing = rng.choice([1, ranked.min_leaf], count), np.zeros(count, np.int64)
    covers = itemsets, least, rng.choice([-1, -1, 0, 1], count)
    limits = first, n_axes, prices.error, prices.split
    costs = naive_roots(ranked, CutSweep(*covers, nothing, nothing, *limits, True))
    best = costs.min(axis=1)
    with closing(choose_backend(name, ranked, ranked.min_leaf, 2, 1, None)) as backend:
        for lower, bound, ties in (
            (nothing, nothing + INFINITE, True),
            (best, best + 1, True),
            (nothing, best + rng.integers(-1, 2, count), False),
        ):
            roots = backend.sweep(CutSweep(*covers, lower, bound, *limits, ties), Stop())
            assert_array_equal(roots.leaf, costs[:, 0])
            assert_array_equal(roots.cost, np.minimum(best, bound))
            assert_array_equal(roots.cut > 0, best < np.minimum(bound, costs[:, 0]))
            assert_array_equal(costs[range(count), roots.cut][best < bound], best[best < bound])
            if ties:
                # Cuts that part a cover alike are one root.
                for items, cut, expected in zip(itemsets, roots.cut, costs.argmin(1), strict=True):
                    rows = ranked.rows(items)
                    assert data.axis_of(cut) == data.axis_of(expected)
                    assert_array_equal(data.answers(cut)[rows], data.answers(expected)[rows])
