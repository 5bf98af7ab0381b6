"""The best monotone tree by trying every tree on a grid of inputs. It knows no paths or flows."""

from functools import cache
from itertools import product

import numpy as np

# For each way to cost a leaf: its loss on rows with these targets and weights, at one value.
LOSSES = {
    "squared_error": lambda y, w, value: w @ (y - value) ** 2,
    "brier": lambda y, w, value: 2 * w @ (y - value) ** 2,
    "log_loss": lambda y, w, value: -w @ np.log(np.where(y == 1, value, 1 - value)),
    "error": lambda y, w, value: w @ (y != (value > 0.5)),
}


def steps(grid, signs):
    """The pairs of points (lower, higher) that differ in one known value of a monotone column."""
    same = (grid[:, None] == grid) | (np.isnan(grid[:, None]) & np.isnan(grid))
    rises = np.sign(grid - grid[:, None]) * signs > 0
    return np.nonzero(((~same).sum(axis=2) == 1) & rises.any(axis=2))


def partitions(tests, rows, depth, min_leaf, max_leaves, is_rooted):
    """Every tree, as the set of its leaves. Each is a mask of the grid, held in an integer.

    A rooted tree is a leaf, or asks the first test first.
    """
    bits = [sum(1 << at for at in np.flatnonzero(test).tolist()) for test in tests]

    @cache
    def trees(cover, depth, n_tests=None):
        found = {frozenset([cover])}
        for test in bits[:n_tests] if depth else ():
            sides = cover & test, cover & ~test
            if min(sum(side >> row & 1 for row in rows) for side in sides) >= min_leaf:
                pairs = product(*(trees(side, depth - 1) for side in sides))
                found |= {yes | no for yes, no in pairs if len(yes) + len(no) <= max_leaves}
        return found

    return trees((1 << tests.shape[1]) - 1, depth, 1 if is_rooted else None)


def isotonic(pairs, totals, weights):
    """The upward closed set with the greatest mean takes that mean, and so on with the rest."""
    n = len(totals)
    sets = (np.arange(1, 2**n)[:, None] >> np.arange(n) & 1).astype(bool)
    values, left = np.zeros(n), np.ones(n, bool)
    while left.any():
        closed = ~(sets & ~left).any(axis=1)
        for low, high in pairs:
            closed &= ~sets[:, low] | sets[:, high] | ~left[high]
        means = sets[closed] @ totals / (sets[closed] @ weights)
        values[sets[closed][means.argmax()]] = means.max()
        left &= ~sets[closed][means.argmax()]
    return values


def every_tree(grid, tests, rows, signs, depth, min_leaf=1, max_leaves=None, is_rooted=False):
    """For each: the leaf of each row, and its pairs of ordered leaves. `rows` index the grid."""
    lower, higher = steps(grid, signs)
    for leaves in partitions(
        tests, rows.tolist(), depth, min_leaf, max_leaves or 2**depth, is_rooted
    ):
        leaf = np.array([[mask >> at & 1 for at in range(len(grid))] for mask in leaves]).argmax(0)
        yield leaf[rows], set(zip(leaf[lower].tolist(), leaf[higher].tolist(), strict=True))


def optimum(trees, y, w, objective, penalty=0):
    best = np.inf
    for leaf, pairs in trees:
        totals, weights = np.bincount(leaf, w * y), np.bincount(leaf, w)
        price = penalty * leaf.max()
        if LOSSES[objective](y, w, (totals / weights)[leaf]) + price < best:
            values = isotonic(pairs, totals, weights).clip(y.min(), y.max())
            best = min(best, LOSSES[objective](y, w, values[leaf]) + price)
    return best
