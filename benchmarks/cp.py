"""The constraint model on CP-SAT, and its paper's ablation on the search. One core.

values: six CP4IM sets at depths 2 and 3, with use_search on and off; 20 s a run.
constraints: depth 3 under each of the manual's two example constraints; 20 s a run.
ablation: value orders, cache and pruning, at depths 2 to 4 with a minimum leaf size of 5; 10 s a
run.
"""

import ast
import re
from collections import defaultdict
from itertools import product
from pathlib import Path

from common import Report, errors, geometric_mean, load, ours, parser, warm_up
from threadpoolctl import threadpool_limits

from gpuodt import CPTreeClassifier, NoTreeFoundError

# The fewest errors, by a minimum leaf size of 1 and 5, and then by a depth of 2 and 3.
KNOWN = {
    "anneal": ((137, 112), (137, 112)),
    "hepatitis": ((16, 10), (16, 11)),
    "lymph": ((22, 12), (22, 13)),
    "primary-tumor": ((58, 46), (58, 46)),
    "tic-tac-toe": ((282, 216), (282, 216)),
    "vote": ((17, 12), (18, 13)),
}
SWITCHES = {
    "entropy": {"value_order": "entropy"},
    "lexicographic": {"value_order": "lexicographic"},
    "error": {"value_order": "error"},
    "gini": {"value_order": "gini"},
    "entropy, no cache": {"value_order": "entropy", "cache": False},
    "entropy, no pruning": {"value_order": "entropy", "pruning": False},
}


def documented():
    """The functions that the manual's examples define."""
    page = Path(__file__).parents[1] / "docs" / "constraint-programming.md"
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)
    code = ast.parse("\n".join(blocks))
    code.body = [each for each in code.body if isinstance(each, ast.FunctionDef | ast.ImportFrom)]
    exec(compile(code, page, "exec"), names := {})
    return names


def model(depth, limit, **parameters):
    return CPTreeClassifier(depth, time_limit=limit, backend="cpu", verbose=False, **parameters)


def cells(result):
    found = next(step for step in result.history if step.objective == result.objective)
    numbers = int(result.objective), int(result.lower_bound), result.status
    return *numbers, f"{found.seconds:.2f}", f"{result.seconds:.2f}"


HEADINGS = "Errors", "Bound", "Status", "Found at, s", "Seconds"


def values(report, options):
    report.table("Set", "Minimum leaf size", "Depth", "use_search", "Known", *HEADINGS)
    runs = defaultdict(list)
    for name, leaf, depth, on in product(options.sets, (1, 5), (2, 3), (True, False)):
        X, y = load(options.data, name)
        known = KNOWN[name][leaf > 1][depth - 2]
        fitted = model(depth, 20 * options.time_scale, min_samples_leaf=leaf, use_search=on)
        result = fitted.fit(X, y).result_
        report.row(name, leaf, depth, on, known, *cells(result))
        sound = result.lower_bound <= known <= result.objective == errors(fitted, X, y)
        runs[on, depth].append((result.objective == known, result.optimal, not sound))
    report.table("use_search", "Depth", "Runs", "Optimum found", "Proven", "Wrong (target: 0)")
    for case, outcomes in sorted(runs.items()):
        report.row(*case, len(outcomes), *map(sum, zip(*outcomes, strict=True)))


def falls(fitted, X, column):
    """Whether raising the column lowers the prediction of some row."""
    low, high = X.copy(), X.copy()
    low[:, column], high[:, column] = 0, 1
    return (fitted.predict(high) < fitted.predict(low)).any()


def constraints(report, options):
    report.table("Set", "Constraint", "Errors without it", *HEADINGS, "Holds")
    examples, results = documented(), []
    for name in options.sets:
        X, y = load(options.data, name)
        free = ours(3).fit(X, y)
        # A column in which the free optimum is not monotone, so that the rule has work to do.
        column = max(free.tree_.used_columns, key=lambda column: falls(free, X, column))
        rules = {
            "three columns": examples["three_columns"],
            f"increasing in column {column}": examples["increasing_in"](column),
        }
        for label, rule in rules.items():
            row = name, label, int(free.result_.objective)
            try:
                fitted = model(3, 20 * options.time_scale, add_constraints=rule).fit(X, y)
            except NoTreeFoundError:
                report.row(*row, "no tree", *[""] * 5)
                continue
            few = len(fitted.tree_.used_columns) <= 3
            holds = few if label == "three columns" else not falls(fitted, X, column)
            report.row(*row, *cells(fitted.result_), "yes" if holds else "NO")
            results.append((fitted.result_.optimal, holds))
    report.line(
        f"\nOf {2 * len(options.sets)} runs, {len(results)} found a tree, "
        f"{sum(holds for _, holds in results)} met the constraint, and "
        f"{sum(proven for proven, _ in results)} were proven."
    )


def ablation(report, options):
    limit, runs = 10 * options.time_scale, defaultdict(dict)
    variants = {"the defaults": {}} | {
        f"{label}; block_depth {block}": {
            "strategy": "dfs",
            "expert": switches | {"block_depth": block},
        }
        for block in options.blocks
        for label, switches in SWITCHES.items()
    }
    report.table("Set", "Depth", "Switches", *HEADINGS, "Cache hits")
    for name, depth, label in product(options.sets, options.depths, variants):
        fitted = ours(depth, min_samples_leaf=5, time_limit=limit, **variants[label])
        result = runs[label][name, depth] = fitted.fit(*load(options.data, name)).result_
        report.row(name, depth, label, *cells(result), result.cache_hits)
    cases = list(runs["the defaults"])
    best = {case: min(each[case].objective for each in runs.values()) for case in cases}
    report.table(
        *("Switches", "Runs", "Proven (the paper: about 75% in 600 s)", "Best tree found"),
        *("Seconds, geometric mean", "Bound above the best tree (target: 0)"),
    )
    for label, results in runs.items():
        report.row(
            *(label, len(cases), sum(each.optimal for each in results.values())),
            sum(results[case].objective == best[case] for case in cases),
            f"{geometric_mean(each.seconds for each in results.values()):.3f}",
            sum(results[case].lower_bound > best[case] for case in cases),
        )


PARTS = {"values": values, "constraints": constraints, "ablation": ablation}


def main():
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--sets", nargs="+", choices=list(KNOWN), default=list(KNOWN))
    arguments.add_argument("--depths", nargs="+", type=int, default=(2, 3, 4), help="of ablation")
    arguments.add_argument(
        "--blocks", nargs="+", type=int, default=(1,), help="of ablation; 1 is as in the paper"
    )
    arguments.add_argument("--time-scale", type=float, default=1, help="below 1 for a trial run")
    options = arguments.parse_args()
    warm_up()
    model(1, None, use_search=False).fit([[0], [1], [2]], [0, 1, 0])
    for part in options.only:
        PARTS[part](Report(options.out, f"cp-{part}"), options)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
