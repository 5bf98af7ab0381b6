"""Slow, obvious twins of the solver and the kernels. They work on plain 0/1 matrices."""

from fractions import Fraction
from functools import cache
from itertools import combinations, product

import numpy as np

from gpuodt.backends.protocol import ILLEGAL, ILLEGAL_TICKS


def optimum(X, y, depth, min_leaf=1, penalty=0, max_leaves=None):
    """The least errors plus penalties over all trees, by trying every test at every node."""
    # In whole units, since fractions are slow.
    price, unit = Fraction(str(penalty)).as_integer_ratio()
    errors = _errors(np.asarray(y))
    return Fraction(
        _least(X, lambda rows: errors(rows) * unit, depth, min_leaf, price, max_leaves), unit
    )


def least_cost(X, cost, depth, min_leaf=1, penalty=0, max_leaves=None):
    """The same for any `cost` of an array of row numbers."""
    return _least(X, _by_set(cost, len(X)), depth, min_leaf, penalty, max_leaves)


def _errors(y):
    classes = [_as_set(y == label) for label in np.unique(y)]
    return lambda rows: rows.bit_count() - max((rows & each).bit_count() for each in classes)


def _by_set(cost, n_rows):
    def of_set(rows):
        bits = np.frombuffer(rows.to_bytes(n_rows // 8 + 1, "little"), np.uint8)
        return cost(np.flatnonzero(np.unpackbits(bits, bitorder="little"))) if rows else 0

    return cache(of_set)


def _least(X, leaf, depth, min_leaf, penalty, max_leaves):
    tests = [_as_set(column) for column in np.asarray(X, bool).T]

    @cache
    def best(rows, depth, leaves):
        cost = leaf(rows)
        if depth == 0 or leaves == 1:
            return cost
        below = None if depth is None else depth - 1
        shares = [(None, None)] if leaves is None else [(n, leaves - n) for n in range(1, leaves)]
        for test, (n_yes, n_no) in product(tests, shares):
            yes, no = rows & test, rows & ~test
            if min(yes.bit_count(), no.bit_count()) >= min_leaf:
                cost = min(cost, best(yes, below, n_yes) + best(no, below, n_no) + penalty)
        return cost

    return best((1 << len(X)) - 1, depth, max_leaves)


def _as_set(mask):
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def columns(X, data):
    """Column 0 and the tests of `data`, as a [columns, rows] matrix over the table's own rows."""
    return np.vstack([np.ones(len(X), bool), np.asarray(X, bool).T[data.source]])


def cover(columns, itemset):
    return np.all([columns[literal // 2] == literal % 2 for literal in [1, *itemset]], axis=0)


def survey(columns, y, n_classes, itemset):
    """Class counts by column, the floor under the errors, and the distinct columns."""
    rows = cover(columns, itemset)
    counts = [np.bincount(y[rows & column], minlength=n_classes) for column in columns]
    groups = {}
    for answers, label in zip(columns.T[rows], y[rows], strict=True):
        groups.setdefault(answers.tobytes(), []).append(label)
    floor = sum(len(labels) - np.bincount(labels).max() for labels in groups.values())
    parts = [{_as_set(rows & column), _as_set(rows & ~column)} for column in columns]
    distinct = [0 not in part and part not in parts[:at] for at, part in enumerate(parts)]
    return np.array(counts), floor, np.array(distinct)


def sweep(columns, y, min_leaf, job):
    """`errors` and `top` for a `Sweep`, straight from its definition."""
    return _sweep(columns, _errors(y), min_leaf, job, ILLEGAL)


def sweep_ticks(columns, cost, min_leaf, job):
    """The same for any whole-numbered `cost` of an array of row numbers."""
    return _sweep(columns, _by_set(cost, columns.shape[1]), min_leaf, job, ILLEGAL_TICKS)


def _sweep(columns, cost, min_leaf, job, illegal):
    errors = np.full((len(job.tests), 4, *job.shape[2:]), illegal, np.int64)
    top = np.zeros((len(job.tests), 4), np.int64)

    def leaf(rows):
        return illegal if min_leaf > 1 and rows.bit_count() < min_leaf else cost(rows)

    @cache
    def stump(rows, tests):
        return min([leaf(rows)] + [leaf(rows & test) + leaf(rows & ~test) for test in tests])

    for parent, itemset in enumerate(job.itemsets):
        whole = _as_set(cover(columns, itemset))
        tests = tuple(_as_set(columns[t]) for t in job.tests[parent, : job.n_tests[parent]])
        for a, b in [(0, 0), *combinations(range(len(tests)), 2)]:
            if (a > 0 and job.depth < 4) or (b > 0 and job.depth < 3):
                continue
            for say_a, say_b in product([0, 1] if a else [1], [0, 1] if b else [1]):
                rows = whole & (tests[a] if say_a else ~tests[a])
                rows &= tests[b] if say_b else ~tests[b]
                options = np.full((len(tests), 4), illegal)
                if job.first <= a < job.last:
                    options[0] = leaf(rows)
                for i in range(1, len(tests)):
                    if i not in (a, b) and job.first <= min(a, i) < job.last:
                        yes, no = rows & tests[i], rows & ~tests[i]
                        options[i, 1:] = [
                            leaf(yes) + leaf(no),
                            min(leaf(yes) + stump(no, tests), stump(yes, tests) + leaf(no)),
                            stump(yes, tests) + stump(no, tests),
                        ]
                options[options > illegal // 2] = illegal
                errors[parent, :, say_a, say_b, a, b] = options.min(axis=0)
                if b == 0:
                    top[parent] = options.argmin(axis=0)
    return (errors, top) if job.sized else (errors[:, 3:], top[:, 3:])


def route(X, nodes, start=0, rows=None):
    """The rows that reach each leaf of the subtree at `start`."""
    rows = np.ones(len(X), bool) if rows is None else rows
    if nodes.test[start] < 0:
        return [rows]
    answer = np.asarray(X, bool)[:, nodes.test[start]]
    no, yes = nodes.children[start]
    return route(X, nodes, no, rows & ~answer) + route(X, nodes, yes, rows & answer)


def cost(y, leaves, penalty=0):
    errors = sum(rows.sum() - np.bincount(y[rows], minlength=1).max() for rows in leaves)
    return int(errors) + Fraction(str(penalty)) * (len(leaves) - 1)


def depth(nodes, start=0):
    below = nodes.children[start] if nodes.test[start] >= 0 else []
    return max((1 + depth(nodes, child) for child in below), default=0)


def idle_splits(X, y, nodes, penalty=0, start=0, rows=None):
    """The splits that a leaf, or one of their own subtrees, would replace at no cost."""
    rows = np.ones(len(X), bool) if rows is None else rows
    if nodes.test[start] < 0:
        return []
    whole = cost(y, route(X, nodes, start, rows), penalty)
    others = [[rows], *(route(X, nodes, child, rows) for child in nodes.children[start])]
    idle = [start] if any(cost(y, leaves, penalty) <= whole for leaves in others) else []
    for answer, child in enumerate(nodes.children[start]):
        below = rows & (np.asarray(X, bool)[:, nodes.test[start]] == answer)
        idle += idle_splits(X, y, nodes, penalty, child, below)
    return idle


def by_gini(X, y, min_leaf):
    """The legal tests, by falling Gini gain and then by number."""

    def purity(labels):
        return Fraction(int((np.bincount(labels) ** 2).sum()), len(labels))

    legal = [t for t, answer in enumerate(X.T) if min(answer.sum(), (~answer).sum()) >= min_leaf]
    return sorted(legal, key=lambda t: -purity(y[X[:, t]]) - purity(y[~X[:, t]]))


def tie_rule_tree(X, y, max_depth, min_leaf=1, penalty=0):
    """For up to four levels: the shallowest optimal tree whose tests come first by Gini gain.

    A tree is None for a leaf, or (test, tree for no, tree for yes).
    """
    best = optimum(X, y, max_depth, min_leaf, penalty)
    levels = next(d for d in range(max_depth + 1) if optimum(X, y, d, min_leaf, penalty) == best)
    for test in by_gini(X, y, min_leaf) if levels else []:
        sides = [(X[rows], y[rows]) for rows in (~X[:, test], X[:, test])]
        below = sum(optimum(*side, levels - 1, min_leaf, penalty) for side in sides)
        if below + Fraction(str(penalty)) == best:
            return (test, *(tie_rule_tree(*side, levels - 1, min_leaf, penalty) for side in sides))
    return None


def as_tuples(nodes, start=0):
    if nodes.test[start] < 0:
        return None
    return (int(nodes.test[start]), *(as_tuples(nodes, child) for child in nodes.children[start]))


def cart_cost(X, y, max_depth, min_leaf=1):
    """The errors of the greedy Gini tree, with ties going to the first test."""
    ranked = by_gini(X, y, min_leaf) if max_depth else []
    if not ranked:
        return len(y) - np.bincount(y).max()
    answer = X[:, ranked[0]]
    return sum(cart_cost(X[r], y[r], max_depth - 1, min_leaf) for r in (answer, ~answer))
