"""Training errors at a time-out, with no depth limit and a budget of leaves, beside pruned CART.

Each limit is in seconds of processor time on one core, so a busy machine does not shorten it.
"""

import time
import warnings

import numpy as np
from common import Report, errors, generate, geometric_mean, ours, parser, warm_up
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.tree import DecisionTreeClassifier
from thresholds import load

from gpuodt import OptimalTreeClassifier


def best_pruning(X, y, criterion, most_leaves):
    """The fewest errors of any pruning of the whole CART with at most 1, 2, ... leaves."""
    tree = DecisionTreeClassifier(criterion=criterion, random_state=0).fit(X, y).tree_
    as_leaf = np.rint(tree.n_node_samples * (1 - tree.value[:, 0].max(axis=1))).astype(int)
    fewest = np.repeat(as_leaf[:, None], most_leaves, axis=1)
    for node in np.flatnonzero(tree.children_left >= 0)[::-1]:
        left, right = fewest[tree.children_left[node]], fewest[tree.children_right[node]]
        for leaves in range(1, most_leaves):
            larger = fewest[node, leaves:]
            np.minimum(larger, left[leaves - 1] + right[: len(larger)], out=larger)
    return fewest[0]


def budgets(report, options):
    numeric = sorted(path.name.split(".")[0] for path in options.data.glob("numeric/*.txt.gz"))
    report.table("Set", "Leaves", "gpuodt", "Status", "Gini, pruned", "Entropy, pruned", "Ratio")
    ratios, worse = [], 0
    for name in options.sets or ["digits", *numeric]:
        X, y = load_digits(return_X_y=True) if name == "digits" else load(options.data, name)
        pruned = [best_pruning(X, y, each, max(options.leaves)) for each in ("gini", "entropy")]
        for leaves in options.leaves:
            model = ours(None, max_leaf_nodes=leaves, time_limit=options.limit).fit(X, y)
            assert model.get_n_leaves() <= leaves
            found, carts = errors(model, X, y), [each[leaves - 1] for each in pruned]
            # One is added to both, since either may make no error.
            ratios.append((found + 1) / (min(carts) + 1))
            worse += found > min(carts)
            report.row(name, leaves, found, model.result_.status, *carts, f"{ratios[-1]:.3f}")
    report.line(
        f"\nErrors + 1, over those of the better pruning + 1: {geometric_mean(ratios):.3f} as a "
        f"geometric mean (target: 0.9). More errors in {worse} of {len(ratios)} fits (target: 0)."
    )


PARTS = {"budgets": budgets}


def main():
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--limit", type=float, default=8, help="seconds for each fit")
    arguments.add_argument("--leaves", type=int, nargs="+", default=[16, 32])
    arguments.add_argument("--sets", nargs="+", help="digits, or NAME of numeric/NAME.txt.gz")
    options = arguments.parse_args()
    report = Report(options.out, "leaf-budgets")
    warnings.simplefilter("ignore", ConvergenceWarning)
    warm_up()
    # The kernels that count leaves are compiled apart, and this clock does not leave that out.
    for n_rows in (300, 40_000):
        for n_classes in (2, 3):
            ours(4, max_leaf_nodes=7).fit(*generate(n_rows, 8, n_classes))
    OptimalTreeClassifier._clock = staticmethod(time.process_time)
    for part in options.only:
        PARTS[part](report, options)


if __name__ == "__main__":
    main()
