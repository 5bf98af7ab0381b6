"""Top-down growth on truth tables, held to Blanc, Lange and Tan's inequalities."""

import itertools
import math
from functools import cache

import numpy as np
import pytest

from gpuodt import GreedyTreeClassifier
from gpuodt.datasets import make_parity, make_tribes

KAPPA = {"gini": 2, "entropy": 1 / math.log(2), "kearns_mansour": 1}
SLACK = 1e-9


def cube(d):
    return np.array(list(itertools.product((0, 1), repeat=d)))


def monotone(d):
    if d == 0:
        return [(0,), (1,)]
    pairs = itertools.product(monotone(d - 1), repeat=2)
    return [low + high for low, high in pairs if all(map(int.__le__, low, high))]


@cache
def least_errors(table, size):
    """Over all trees of at most `size` leaves, by recursion over subcubes."""
    best = min(sum(table), len(table) - sum(table))
    if size == 1 or not best:
        return best
    f = np.reshape(table, (2,) * (len(table).bit_length() - 1))
    for axis in range(f.ndim):
        low, high = (tuple(f.take(bit, axis).ravel().tolist()) for bit in (0, 1))
        for n in range(1, size):
            best = min(best, least_errors(low, n) + least_errors(high, size - n))
    return best


def influences(y, rows):
    """The chance that flipping each bit changes f, within the subcube that `rows` are."""
    flipped = [rows ^ 1 << bit for bit in reversed(range(len(y).bit_length() - 1))]
    return np.array([np.mean((y[rows] != y[to]) & np.isin(to, rows)) for to in flipped])


def G(criterion, p):
    if criterion == "entropy":
        return -sum(q * math.log2(q) for q in (p, 1 - p) if q)
    return 4 * p * (1 - p) if criterion == "gini" else 2 * math.sqrt(p * (1 - p))


def grow(X, y, criterion="gini", **parameters):
    return GreedyTreeClassifier(criterion, verbose=False, **parameters).fit(X, y)


@pytest.mark.parametrize("criterion", KAPPA)
def test_the_inequalities_hold_for_every_monotone_function_of_four_bits(criterion):
    X, kappa, functions = cube(4), KAPPA[criterion], monotone(4)
    assert len(functions) == 168
    tight = 0
    for table in functions:
        y = np.array(table)
        model = grow(X, y, criterion)
        tree, result = model.tree_, model.result_
        errors, impurities = np.array(result.errors) / 16, np.array(result.impurities)
        opt = {size: least_errors(table, size) / 16 for size in range(1, 17)}
        reach = [np.flatnonzero(rows) for rows in model.decision_path(X).toarray().T]

        assert (errors <= impurities / 2 + SLACK).all()
        assert (np.diff(errors) <= 0).all()
        assert errors[-1] == 0
        for size, error in enumerate(errors, 1):
            nodes = range(2 * size - 1)
            leaves = [reach[at] for at in nodes if tree.children[at, 0] not in nodes]
            potential = sum(len(rows) / 16 * G(criterion, y[rows].mean()) for rows in leaves)
            assert impurities[size - 1] == pytest.approx(potential, abs=SLACK)
            assert error == sum(min(y[rows].sum(), (1 - y[rows]).sum()) for rows in leaves) / 16
            assert error >= opt[size]

        for size, gain in enumerate(result.gains, 1):
            (node,) = np.flatnonzero(tree.children.max(axis=1) == 2 * size)
            rows, column = reach[node], tree.conditions[node].column
            influence, bit = influences(y, rows), X[rows, column] == 1
            assert gain == pytest.approx(impurities[size - 1] - impurities[size], abs=SLACK)
            assert influence[column] == y[rows][bit].mean() - y[rows][~bit].mean()
            assert influence[column] == influence.max()
            least = len(rows) / 16 * kappa / 2 * influence[column] ** 2
            assert gain == pytest.approx(least) if criterion == "gini" else gain >= least - SLACK
            for s in range(2, 17):
                if (delta := errors[size - 1] - opt[s]) > 0:
                    progress = 2 * kappa * delta**2 / (size * math.log2(s) ** 2)
                    assert gain >= progress - SLACK
                    tight += gain <= progress + SLACK

        greatest = influences(y, np.arange(16)).max()
        for s in range(2, 17):
            assert greatest >= 2 * (errors[0] - opt[s]) / math.log2(s)
            for size, error in enumerate(errors[1:], 2):
                assert error <= opt[s] + math.log2(s) / math.sqrt(2 * kappa * math.log(size))
    assert tight or criterion != "gini"


THREE, FIVE = ((cube(d), (cube(d).sum(axis=1) > d // 2) * 1) for d in (3, 5))
TERMS = cube(6), cube(6).reshape(-1, 3, 2).all(axis=2).any(axis=1) * 1


@pytest.mark.parametrize(
    ("data", "criteria", "errors", "exact_at"),
    [
        (THREE, KAPPA, [4, 2, 2, 1, 1, 0], 6),
        (FIVE, ["gini", "entropy"], [16, 10, 10, 10, 8, 6, 6, 5], 20),
        (FIVE, ["kearns_mansour"], [16, 10, 10, 10, 10, 10, 10, 9], 20),
        (TERMS, ["gini"], [27, 23, 21, 17, 13, 13, 9, 7], 15),
        (TERMS, ["entropy", "kearns_mansour"], [27, 23, 21, 17, 13, 13, 9, 9], 15),
        (make_tribes(2, 3, 2, 3), KAPPA, [252, 172, 132, 116, 68], 35),
    ],
)
def test_errors_by_size(data, criteria, errors, exact_at):
    for criterion in criteria:
        found = grow(*data, criterion).result_.errors
        assert found[: len(errors)] == errors
        assert found.index(0) + 1 == len(found) == exact_at


@pytest.mark.parametrize(
    ("data", "errors"),
    [
        (THREE, [4, 2, 2, 1, 1, 0]),
        (FIVE, [16, 10, 10, 8, 8, 6, 6, 5]),
        (TERMS, [27, 23, 19, 15, 13, 11, 9, 7]),
    ],
)
def test_the_oracle_gives_the_known_optima(data, errors):
    table = tuple(data[1].tolist())
    assert [least_errors(table, size + 1) for size in range(len(errors))] == errors


@pytest.mark.parametrize("criterion", KAPPA)
def test_parity_defeats_growth_but_not_lookahead(criterion):
    X, y = make_parity(6)
    errors = grow(X, y, criterion).result_.errors
    assert errors[:17] == [32] * 17
    assert errors[17] < 32
    assert errors.index(0) + 1 == 64
    assert grow(X, y, criterion, lookahead=2, backend="numpy").result_.errors == [32, 32, 16, 0]


def test_the_generators():
    X, y = make_tribes(2, 3, 1, 3, n_samples=200, random_state=0)
    for (a, b, c, d, e, f, *votes), label in zip(X.tolist(), y, strict=True):
        assert label == (a & b or ((c & d or e & f) and sum(votes) > 1))
    assert (make_tribes(2, 3, 1, 3, n_samples=200, random_state=0)[0] == X).all()
    X, y = make_parity(40, 3, n_samples=50, random_state=0)
    assert (y == X[:, -3:].sum(axis=1) % 2).all()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: make_parity(40), "Pass n_samples"),
        (lambda: make_parity(3, 4), "n_relevant"),
        (lambda: make_parity(n_samples=10**12), "n_samples"),
        (lambda: make_tribes(n_votes=2), "odd"),
        (lambda: make_tribes(n_kept=4), "n_kept"),
    ],
)
def test_the_generators_refuse(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
