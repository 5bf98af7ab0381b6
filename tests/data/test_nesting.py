from itertools import combinations

import numpy as np
import pytest

from gpuodt.data import nesting
from gpuodt.data.nesting import find_axes
from tests.support import naive
from tests.support.histograms import grouped_table
from tests.support.problems import bitsets, random_table


@pytest.mark.parametrize("seed", range(20))
def test_each_test_is_on_one_axis_whose_relation_holds_on_all_rows(seed, monkeypatch):
    monkeypatch.setattr(nesting, "_SAMPLE_WORDS", 1)  # which proposes many false relations
    rng = np.random.default_rng(seed)
    X, y = random_table(rng, 700, 14, 2) if seed % 2 else grouped_table(rng, 700, 2, (9, 7, 5, 1))
    X = np.column_stack([X, rng.random((700, 6)) < 0.01])
    data = bitsets(X, y)
    columns, axes = naive.columns(X, data), find_axes(data)
    tests = [literal >> 1 for axis in axes for literal in axis.literals]
    assert sorted(tests) == list(range(1, len(columns)))
    for literals, is_nested, _ in axes:
        for first, later in combinations([naive.cover(columns, [x]) for x in literals], 2):
            assert not (first & (later ^ is_nested)).any()


def test_shuffled_and_negated_cuts_and_levels_find_their_columns():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(20_000, 5)) + rng.normal(size=(20_000, 1))
    cuts = (values[:, :, None] <= np.linspace(-2.5, 2.5, 11)).reshape(len(values), -1)
    levels = rng.choice(6, size=(len(values), 2), p=[0.7, 0.1, 0.1, 0.05, 0.03, 0.02])
    levels = (levels[:, :, None] == np.arange(6)).reshape(len(values), -1)
    X = np.column_stack([cuts ^ (rng.random(55) < 0.5), levels, rng.random((len(values), 3)) < 0.5])
    owners = np.repeat(np.arange(10), [11] * 5 + [6] * 2 + [1] * 3)
    order = rng.permutation(len(owners))
    data = bitsets(X[:, order], values[:, 0] > 0)
    found = [
        set(owners[order][data.sources(np.array(axis.literals) >> 1)]) for axis in find_axes(data)
    ]
    assert sorted(map(sorted, found)) == [[owner] for owner in range(10)]


def test_cuts_that_part_off_a_few_rows_stay_with_their_neighbours():
    values = np.random.default_rng(0).normal(size=(20_000, 8))
    shares = [1e-4, 3e-4, 0.01, 0.2, 0.4, 0.6, 0.8, 0.99, 0.9997, 0.9999]
    X = values[:, :, None] <= np.quantile(values, shares, axis=0).T
    X[:, ::2] ^= True
    data = bitsets(X.reshape(len(X), -1), values[:, 0] > 0)
    found = [data.sources(np.array(axis.literals) >> 1) // 10 for axis in find_axes(data)]
    assert [each.tolist() for each in found] == [[column] * 10 for column in range(8)]
