"""Sets of near-optimal trees, beside ArborEnum's in its exact mode. Every run has one core.

A leaf costs half a percent of the rows. Each table and depth has three margins: the least that give
1e4, 1e7 and 1e9 trees, where that is no more than 1e10. Our time runs from the raw table to the
count, and so includes finding the optimum. The peer is told the optimum, as its budget.
"""

import re
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import Report, geometric_mean, in_new_process, load, ours, parser

SPARSE = ["car", "compas", "fico", "monk1", "monk2", "monk3"]
SETS = [*SPARSE, "tic-tac-toe", "kr-vs-kp"]
SIZES, MOST = (1e4, 1e7, 1e9), 1e10


def table(folder, name):
    X, y = load(folder, name, "sparse" if name in SPARSE else "binary")
    return X.astype(np.uint8), y, max(1, round(len(y) / 200))


def our_set(X, y, depth, price, within):
    trees = ours(depth, split_penalty=price).best_trees(X, y, within=within)
    assert trees.count
    assert not trees.cut_short
    return trees


def their_set(X, y, depth, price, budget):
    """It prices leaves, and we price splits."""
    from arborenum import ArborEnum

    exact = {"lookahead_k": depth - 1, "majority_leaf_only": True, "key_mode": "exact"}
    limits = {"depth_budget": depth, "root_budget": int(budget) + price}
    peer = ArborEnum().fit_binarized(X, y, lambda_reg=price / len(y), **limits, **exact)
    assert peer.count_trees()
    return peer


def margins(X, y, depth, price):
    """The best objective, and a margin for each size that the table reaches."""
    within = 1
    while (trees := our_set(X, y, depth, price, within)).count < SIZES[-1] and within < len(y):
        within += max(1, within // 4)
    values, counts = np.array(list(trees.histogram.items()), float).T
    at = np.unique(counts.cumsum().searchsorted(SIZES))
    at = at[at < len(values)]
    return values[0], (values[at[counts.cumsum()[at] <= MOST]] - values[0]).astype(int).tolist()


def timed(run, seconds=0.5, most=9):
    """The median time, and the last answer."""
    times = []
    while len(times) < most and sum(times) < seconds:
        started, answer = time.perf_counter(), run()
        times.append(time.perf_counter() - started)
    return float(np.median(times)), answer


def speed(report, arguments):
    report.table("set", "depth", "within", "trees", "peer's", "gpuodt ms", "peer ms", "ratio")
    ratios = []
    for name in arguments.sets:
        X, y, price = table(arguments.data, name)
        for depth in arguments.depths:
            best, withins = margins(X, y, depth, price)
            for within in withins:
                own, trees = timed(partial(our_set, X, y, depth, price, within))
                theirs, peer = timed(partial(their_set, X, y, depth, price, best + within))
                ratios.append(theirs / own)
                counts = f"{trees.count:.3g}", f"{peer.count_trees():.3g}"
                times = f"{1e3 * own:.1f}", f"{1e3 * theirs:.1f}", f"{ratios[-1]:.1f}"
                report.row(name, depth, within, *counts, *times)
    report.line(f"\nGeometric mean {geometric_mean(ratios):.1f} (target 5).")
    report.line(f"Least {min(ratios):.2f} (target 1).")


def is_ours(X, y, paths):
    """Whether a tree of the peer's differs from all others by our rule.

    It has no split into two leaves of one class, where a tie goes to the first class. Each test is
    the first of those that part its rows alike. A literal is a column from 1, negative for "no".
    """
    labels = {}
    for path in map(tuple, paths):
        rows = np.arange(len(y))
        for literal in path:
            alike = X[rows] ^ X[rows[0]]
            if (alike[:, : abs(literal) - 1] == alike[:, [abs(literal) - 1]]).all(axis=0).any():
                return False
            rows = rows[X[rows, abs(literal) - 1] == (literal > 0)]
        labels[path] = np.bincount(y[rows]).argmax()
    return not any(path and labels.get((*path[:-1], -path[-1])) == labels[path] for path in labels)


def counts(report, arguments):
    report.table("set", "depth", "within", "trees", "peer's", "peer's, filtered", "equal")
    for name, depth, within in [
        ("monk1", 4, 2),
        ("monk2", 3, 4),
        ("monk3", 4, 1),
        ("car", 3, 25),
        ("compas", 3, 40),
        ("tic-tac-toe", 4, 4),
    ]:
        X, y, price = table(arguments.data, name)
        trees = our_set(X, y, depth, price, within)
        peer = their_set(X, y, depth, price, min(trees.histogram) + within)
        kept = sum(is_ours(X, y, peer.get_tree_paths(at)[0]) for at in range(peer.count_trees()))
        report.row(name, depth, within, trees.count, peer.count_trees(), kept, kept == trees.count)


def _large(folder, name, within):
    X, y, price = table(folder, name)
    our_set(X[:300], y[:300], 5, price, 1).sample(1)
    trees, started = our_set(X, y, 5, price, within), time.perf_counter()
    sample, drawn = trees.sample(1000, random_state=0), time.perf_counter()
    assert [model.result_.objective for model in sample] == sample.objectives.tolist()
    times = drawn - started, time.perf_counter() - drawn
    # A new process inherits its parent's peak in `getrusage`, but not here.
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
    return f"{trees.count:.3g}", f"{peak:.0f}", *(f"{seconds:.2f}" for seconds in times)


def billion(report, arguments):
    """Each set has a process of its own, whose peak includes Python and the compiled kernels."""
    headings = "process MB (target 500)", "1,000 draws s (target 1)", "and their models s"
    report.table("set, depth 5", "trees", *headings)
    for name in arguments.sets:
        X, y, price = table(arguments.data, name)
        if withins := margins(X, y, 5, price)[1]:
            report.row(name, *in_new_process(_large, arguments.data, name, withins[-1]))


def main():
    parts = {"counts": counts, "speed": speed, "billion": billion}
    options = parser(__doc__, parts)
    options.add_argument("--sets", nargs="+", default=SETS)
    options.add_argument("--depths", nargs="+", type=int, default=[4, 5])
    arguments = options.parse_args()
    report = Report(arguments.out, "alternatives-" + "-".join(arguments.only))
    for part in arguments.only:
        parts[part](report, arguments)


if __name__ == "__main__":
    main()
