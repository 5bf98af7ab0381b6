"""Seeded random problems."""

import numpy as np

from gpuodt.data.bitsets import pack
from gpuodt.search import Problem
from tests.support import naive

ROW_COUNTS = [1, 2, 5, 12, 31, 32, 33, 63, 64, 65, 100, 255, 256, 257, 600]


def random_table(rng, n_rows, n_tests, n_classes):
    """Tests of mixed density, some nested, equal or opposite; labels that partly follow them."""
    X = rng.random((n_rows, n_tests)) < rng.choice([0.1, 0.3, 0.5, 0.5, 0.8], n_tests)
    for test in range(1, n_tests):
        other = X[:, rng.integers(test)]
        kinds = [X[:, test], X[:, test] & other, X[:, test] | other, other, ~other]
        X[:, test] = kinds[rng.choice(5, p=[0.7, 0.11, 0.11, 0.04, 0.04])]
    deciding = X[:, rng.permutation(n_tests)[:5]]
    y = rng.integers(n_classes, size=32)[deciding @ (1 << np.arange(deciding.shape[1]))]
    noisy = rng.random(n_rows) < rng.choice([0, 0.1, 0.4, 1])
    return X, np.where(noisy, rng.integers(n_classes, size=n_rows), y)


def bitsets(X, y, n_classes=None):
    X, y = np.asarray(X, bool), np.asarray(y)
    answers = np.packbits(X, axis=1, bitorder="little")
    return pack(answers, X.shape[1], y, n_classes or int(y.max()) + 1)


def random_problem(seed, depths, limit_leaves=0.0, n_tests=(2, 9), row_counts=ROW_COUNTS):
    """A table and a `Problem`. `limit_leaves` is the chance of a limit on the leaves."""
    rng = np.random.default_rng(seed)
    limited = rng.random() < limit_leaves
    width = rng.integers(*n_tests)
    X, y = random_table(
        rng,
        rng.choice(row_counts),
        min(width, 7) if limited else width,
        rng.choice([2, 2, 3, 4, 5]),
    )
    problem = Problem(
        depths[seed % len(depths)],
        min(len(y), int(rng.choice([1, 1, 1, 2, 3, 4, 5]))),
        float(rng.choice([0, 0, 0, 0, 0.1, 1 / 3, 0.5, 1, 2.5])),
        int(rng.integers(1, 13)) if limited else None,
    )
    return X, y, problem


def hard_problem(seed, depths, **options):
    """Enough rows and tests that a search of five or more levels has real work to do."""
    options = {"n_tests": (7, 10), "row_counts": [100, 257, 400], **options}
    return random_problem(seed, depths, **options)


def optimum(X, y, problem):
    depth, min_leaf, penalty, leaves, _ = vars(problem).values()
    return float(naive.optimum(X, y, depth, min_leaf, penalty, leaves))


def check_tree(X, y, problem, solution):
    """The tree keeps to the problem's limits, and costs what its result says."""
    nodes, result = solution
    leaves = naive.route(X, nodes)
    assert result.objective == float(naive.cost(y, leaves, problem.split_penalty))
    assert min(rows.sum() for rows in leaves) >= problem.min_leaf
    assert len(leaves) <= (problem.max_leaves or len(y))
    assert problem.max_depth is None or naive.depth(nodes) <= problem.max_depth


def check_optimal(X, y, problem, solution):
    check_tree(X, y, problem, solution)
    nodes, result = solution
    assert result.objective == optimum(X, y, problem)
    assert (result.status, result.optimal, result.gap) == ("optimal", True, 0)
    assert naive.idle_splits(X, y, nodes, problem.split_penalty) == []
