"""Column generation on its authors' splits, beside CART and the optimal search. One core.

small: six sets, five splits of 10 s, by training accuracy. large: five sets, the first split and
60 s, by test accuracy. The target is the published gain over CART less 0.5 points.
The other parts compare the method's options on two sets, at depth 4 and 20 s a run. They turn
add_best_tree off, as it would give every variant the same tree.
"""

from functools import cache

import numpy as np
import pandas as pd
from common import Report, ours, parser, warm_up
from sklearn.tree import DecisionTreeClassifier
from threadpoolctl import threadpool_limits

from gpuodt import ColumnGenerationTreeClassifier
from gpuodt.methods.column_generation import CUTS, MASTERS

# The published accuracies of CART and of the method, at depths 2, 3 and 4.
SMALL = {
    "tic_tac_toe": [(71.3, 71.8), (75.4, 77.4), (84.5, 86.2)],
    "pima_diabetes": [(77.3, 78.8), (78.9, 81.3), (82.9, 85.3)],
    "car": [(76.9, 76.9), (79.0, 80.2), (84.2, 85.7)],
    "seismic_bumps": [(93.1, 93.4), (93.4, 93.7), (93.9, 94.3)],
    "spambase": [(85.9, 87.2), (89.6, 90.3), (91.6, 92.0)],
    "statlog_satellite": [(63.2, 64.3), (78.7, 80.0), (81.6, 83.6)],
}
LARGE = {
    "default_credit": [(81.9, 81.9), (82.0, 82.0), (81.9, 82.0)],
    "htru2": [(97.6, 97.6), (97.7, 97.7), (97.8, 97.7)],
    "letter": [(12.3, 12.7), (17.6, 19.6), (24.5, 27.8)],
    "magic04": [(79.0, 79.7), (79.1, 79.9), (81.6, 82.4)],
    "shuttle": [(93.9, 93.9), (99.6, 99.7), (99.8, 99.8)],
}
ALLOWANCE = 0.5
# The second has enough training rows for preprocessing to merge them.
COMPARED = ("tic_tac_toe", "magic04")
VARIANTS = {
    "cuts": [{"cuts": mode} for mode in CUTS],
    "pricing": [
        {"pricing": pricing, "n_random_paths": paths}
        for pricing in ("enumeration", "merged", "per_class")
        for paths in (0, 100)
    ],
    "preprocessing": [
        {"cuts": mode, "preprocess": on} for mode in ("at_most", "all") for on in (True, False)
    ],
    "initialisation": [{"n_initial_trees": count} for count in (100, 0)]
    + [{"add_best_tree": True}],
    "integer-master": [{"integer_master": name} for name in MASTERS],
}


@cache
def load(folder, name, split):
    """The training and the test rows, each as (X, y)."""
    table = pd.read_csv(folder / "tables" / f"{name}.csv.gz")
    roles = pd.read_csv(folder / "tables" / "splits" / f"{name}.csv.gz")[f"split{split}"]
    parts = (table[roles == role] for role in ("train", "test"))
    return [(part.iloc[:, :-1], part.iloc[:, -1]) for part in parts]


def generator(depth, limit, **parameters):
    return ColumnGenerationTreeClassifier(
        depth, time_limit=limit, random_state=0, verbose=False, **parameters
    )


def gains(report, options, published, n_splits, limit, judged):
    """`judged` is 0 for training accuracy and 1 for test accuracy."""
    report.line(f"\nAccuracy in %, as training / test; {n_splits} split(s) of {limit:g} s.")
    report.table(
        *("Set", "Depth", "CART", "Column generation", "Seconds", "Proven"),
        *("Optimal search", "Seconds", "Proven"),
        *(f"{('Training', 'Test')[judged]} gain", "Published", "Met"),
    )
    margins, below_cart = {}, 0
    for name in filter(options.sets.__contains__, published):
        for depth in options.depths:
            scores, results = np.empty((3, n_splits, 2)), [[], [], []]
            for split in range(n_splits):
                parts = load(options.data, name, split)
                cart = DecisionTreeClassifier(max_depth=depth, random_state=99)
                models = cart, generator(depth, limit), ours(depth, time_limit=limit)
                for at, model in enumerate(models):
                    model.fit(*parts[0])
                    scores[at, split] = [100 * model.score(*part) for part in parts]
                    results[at].append(getattr(model, "result_", None))
            below_cart += (scores[1, :, 0] < scores[0, :, 0] - 1e-9).sum()
            search_options, cells = scores.mean(axis=1), []
            for (train, test), runs in zip(search_options, results, strict=True):
                cells.append(f"{train:.1f} / {test:.1f}")
                if runs[0]:
                    cells.append(f"{np.mean([run.seconds for run in runs]):.1f}")
                    cells.append(f"{sum(run.optimal for run in runs)} of {n_splits}")
            gain = search_options[1, judged] - search_options[0, judged]
            before, after = published[name][depth - 2]
            margin = margins[f"{name} {depth}"] = gain - (after - before)
            met = "yes" if margin >= -ALLOWANCE else "NO"
            report.row(name, depth, *cells, f"{gain:+.2f}", f"{after - before:+.1f}", met)
    missed = [f"{case} ({by:+.2f})" for case, by in margins.items() if by < -ALLOWANCE]
    report.line(
        f"\nWithin {ALLOWANCE} points of the published gain, or better: "
        f"{len(margins) - len(missed)} of {len(margins)} (target: all). "
        f"Missed: {', '.join(missed) or 'none'}. "
        f"Fits below CART's training accuracy: {below_cart} (target: 0)."
    )


def compare(report, options, variants, done):
    depth, limit = max(options.depths), 20 * options.time_scale
    report.line(f"\nDepth {depth}, the first split, {limit:g} s a run.")
    report.table(
        *("Set", "Options", "CART's errors", "Errors", "Found at, s", "LP bound", "Status"),
        *("Seconds", "Iterations", "Paths", "Cuts"),
    )
    for name in filter(options.sets.__contains__, COMPARED):
        ranks = {}
        for variant in variants:
            model = generator(depth, limit, **{"add_best_tree": False} | variant)
            # The default appears in every part, and runs once.
            if (key := (name, model._options())) not in done:
                done[key] = model.fit(*load(options.data, name, 0)[0]).result_
            result = done[key]
            found = next(step for step in result.history if step.objective == result.objective)
            label = ", ".join(f"{option}={value}" for option, value in variant.items())
            ranks[label] = result.objective, result.gap, result.seconds
            report.row(
                *(name, label, int(result.cart_objective), int(result.objective)),
                f"{found.seconds:.1f}",
                "open" if result.lp_bound is None else f"{result.lp_bound:.1f}",
                *(result.status, f"{result.seconds:.1f}"),
                *(result.n_iterations, result.n_paths, result.n_cuts),
            )
        yield f"{name}: best by errors, then gap, then time: {min(ranks, key=ranks.get)}"


def main():
    arguments = parser(__doc__, ["small", "large", *VARIANTS])
    sets = [*SMALL, *LARGE]
    arguments.add_argument("--sets", nargs="+", choices=sets, default=sets)
    arguments.add_argument("--depths", nargs="+", type=int, choices=(2, 3, 4), default=(2, 3, 4))
    arguments.add_argument("--time-scale", type=float, default=1, help="below 1 for a trial run")
    options = arguments.parse_args()
    if {"small", "large"} & set(options.only):
        warm_up()
    generator(1, None, n_subsamples=1, pricing="merged").fit([[0], [1], [2]], [0, 1, 0])
    done = {}
    for part in options.only:
        report = Report(options.out, f"column-generation-{part}")
        if part == "small":
            gains(report, options, SMALL, 5, 10 * options.time_scale, judged=0)
        elif part == "large":
            gains(report, options, LARGE, 1, 60 * options.time_scale, judged=1)
        else:
            report.line("\n" + "\n".join(compare(report, options, VARIANTS[part], done)))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
