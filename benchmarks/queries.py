"""Constraints: fairness beside pystreed's, and the others beside our own unconstrained search.

`anytime` is a fair fit of the raw table with default cuts, and `fronts` the exact fronts.
The columns that a constraint names are those of the unconstrained optimum's top levels, so that
each one binds. Every run has one core.
"""

import time
import warnings

import numpy as np
import pandas as pd
from common import DEPTH_4, Report, geometric_mean, load, ours, parser, time_fit, warm_up
from objectives import Run, time_peer

from gpuodt import InfeasibleError
from gpuodt import constraints as c

CUTS = 10


def adult(folder):
    """Sex, then ten quantiles of each number and each category that 1% of the rows have."""
    frame = pd.read_csv(folder / "tables" / "adult.csv.gz")
    y = np.unique(frame.pop(frame.columns[-1]), return_inverse=True)[1]
    tests = [frame.pop("sex") == "Male"]
    for _, x in frame.items():
        if pd.api.types.is_numeric_dtype(x):
            cuts = np.unique(np.quantile(x, np.arange(1, CUTS + 1) / (CUTS + 1)))
            tests += [x <= cut for cut in cuts if cut < x.max()]
        else:
            tests += [x == level for level, share in x.value_counts(True).items() if share >= 0.01]
    return np.column_stack(tests).astype(np.int32), y


def fairness(report, arguments):
    from pystreed import STreeDGroupFairnessClassifier as Peer

    X, y = adult(arguments.data)
    parity = [c.DemographicParity(0, 0.01)]

    def errors(model):
        return int((model.predict(X) != y).sum())

    def peer():
        return Run(Peer(max_depth=3, discrimination_limit=0.01, time_limit=arguments.cap))

    ours(3, constraints=parity).fit(X[:500, :12], y[:500])
    seconds, model = time_fit(lambda: ours(3, constraints=parity), X, y)
    assert model.result_.optimal
    theirs, wrong, finished = time_peer(peer, X, y, errors, arguments.cap)
    report.table(
        "rows x tests", "gpuodt s", "pystreed s", "ratio", "errors", "pystreed's", "target"
    )
    ratio = f"{'' if finished else '>'}{theirs / seconds:.1f}"
    size = f"{len(X)} x {X.shape[1] - 1}"
    report.row(size, f"{seconds:.3f}", f"{theirs:.1f}", ratio, errors(model), wrong, 5)


def anytime(report, arguments):
    frame = pd.read_csv(arguments.data / "tables" / "adult.csv.gz")
    y = frame.pop(frame.columns[-1])
    ours(3, constraints=[c.DemographicParity("sex", 0.01)]).fit(frame[:400], y[:400])
    headings = "errors on four cuts", "s", "errors by default in 10 s", "found at s", "status"
    report.table("raw adult, tolerance", *headings, "no more errors")
    for tolerance in (0.01, 0.05):
        parity = [c.DemographicParity("sex", tolerance)]
        few = ours(3, constraints=parity, max_thresholds=4).fit(frame, y).result_
        assert few.optimal
        with warnings.catch_warnings(action="ignore"):
            own = ours(3, constraints=parity, time_limit=10).fit(frame, y).result_
        found = next(step.seconds for step in own.history if step.objective == own.objective)
        cells = few.objective, f"{few.seconds:.1f}", own.objective, f"{found:.1f}", own.status
        report.row(tolerance, *cells, own.objective <= few.objective)


def fronts(report, arguments):
    X, y = adult(arguments.data)
    model = ours(3, constraints=[c.DemographicParity(0)], time_limit=arguments.cap / 2)
    plain = ours(3, time_limit=arguments.cap / 2)
    model.fairness_front(X[:500, :12], y[:500])
    report.table("query on adult, depth 3", "seconds (fronts: target 30)", "trees", "complete")
    for name, ask in {
        "fairness_front(step=0.001)": lambda: model.fairness_front(X, y, step=0.001),
        "fairness_front()": lambda: model.fairness_front(X, y),
        "pareto_front()": lambda: plain.pareto_front(X, y),
        "best_trees(k=10_000)": lambda: plain.best_trees(X, y, k=10_000),
    }.items():
        started, found = time.perf_counter(), ask()
        trees = len(getattr(found, "objectives", found))
        complete = found.complete if hasattr(found, "complete") else not found.cut_short
        report.row(name, f"{time.perf_counter() - started:.2f}", trees, complete)


def binding(free, n_columns):
    """Constraints that the unconstrained optimum breaks, where its shape allows."""
    asked = [each.column for each in free.tree_.conditions if each]
    root, child = asked[0], next(column for column in asked if column != asked[0])
    unused = next(column for column in range(n_columns) if column not in asked)
    return {
        "forbidden": c.ForbiddenColumns([root, child]),
        "fixed root": c.FixedRoot(child),
        "apart": c.Apart([root, child]),
        "only below": c.OnlyBelow(root, unused),
        "k-anonymity": c.KAnonymity(10),
        "l-diversity": c.LDiversity(n_columns, 3),
        "significance": c.Significance(0.05),
    }


def rules(report, arguments):
    """l-diversity is on an added column of five random values."""
    ratios = {}
    for name in arguments.sets:
        X, y = load(arguments.data, name)
        sensitive = np.random.default_rng(0).integers(5, size=len(X), dtype=np.int32)
        base, free = time_fit(lambda: ours(4), X, y)
        cases = binding(free, X.shape[1])
        if not ratios:
            report.table("set", "unconstrained s", *cases)
        cells = []
        for kind, each in cases.items():
            table = np.column_stack([X, sensitive]) if kind == "l-diversity" else X
            try:
                seconds, model = time_fit(
                    lambda each=each: ours(4, constraints=[each], time_limit=arguments.cap),
                    table,
                    y,
                )
            except InfeasibleError:
                cells.append("infeasible")
                continue
            ratios.setdefault(kind, []).append(seconds / base)
            cells.append(f"{'' if model.result_.optimal else '>'}{seconds / base:.1f}")
        report.row(name, f"{base:.3f}", *cells)
    report.row("geometric mean", "", *(f"{geometric_mean(each):.1f}" for each in ratios.values()))
    report.row("most (target 3)", "", *(f"{max(each):.1f}" for each in ratios.values()))


def main():
    parts = {"fairness": fairness, "anytime": anytime, "rules": rules, "fronts": fronts}
    options = parser(__doc__, parts)
    options.add_argument("--sets", nargs="+", default=DEPTH_4)
    options.add_argument("--cap", type=float, default=120, help="seconds for each run")
    arguments = options.parse_args()
    report = Report(arguments.out, "queries-" + "-".join(arguments.only))
    warm_up()
    for part in arguments.only:
        parts[part](report, arguments)


if __name__ == "__main__":
    main()
