"""Many small fits: `fit_many`, one small fit, and cross-validation, against an earlier checkout.

python benchmarks/many.py --data FOLDER [--before CHECKOUT] [--only PART ...]

FOLDER holds binary/NAME.txt.gz, numeric/NAME.txt.gz and tables/NAME.csv.gz. The loops of `fit` and
the first cross-validation of each row run on CHECKOUT, or without it on this one. All is warm, and
on one thread.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import Report, load, parser
from sklearn.tree import DecisionTreeClassifier

import gpuodt

N_BOOTSTRAPS = 1000
BOOTSTRAP_TARGETS = {2: 20, 3: 8}
CV_TABLES = """
binary/australian-credit binary/german-credit binary/diabetes binary/vehicle tables/tic_tac_toe
tables/car tables/pima_diabetes numeric/bank numeric/raisin
"""


def median_seconds(work, seconds=2.0, most=9):
    """After one run that warms it up."""
    work()
    times = []
    while len(times) < most and sum(times) < seconds:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def read(data, name):
    kind, name = name.split("/")
    if kind == "binary":
        return load(data, name)
    if kind == "numeric":
        table = np.loadtxt(data / kind / f"{name}.txt.gz")
        return table[:, 1:], table[:, 0].astype(int)
    frame = pd.read_csv(data / kind / f"{name}.csv.gz")
    return frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()


def bootstraps(data):
    X, y = load(data, "australian-credit")
    return X, y, np.random.default_rng(0).integers(len(y), size=(N_BOOTSTRAPS, len(y)))


def time_loops(data):
    """By depth, the seconds and the objectives."""
    (X, y, rows), found = bootstraps(data), []
    for depth in BOOTSTRAP_TARGETS:
        model = gpuodt.OptimalTreeClassifier(depth, n_jobs=1).fit(X, y)
        started = time.perf_counter()
        objectives = [model.fit(X[own], y[own]).result_.objective for own in rows]
        found.append((time.perf_counter() - started, objectives))
    return found


def time_cv(data):
    """By table, the seconds and the best score."""
    found = []
    for name in CV_TABLES.split():
        (X, y), model = read(data, name), gpuodt.OptimalTreeClassifierCV(3, n_jobs=1)
        gpuodt.OptimalTreeClassifierCV(2, cv=2, n_jobs=1).fit(X, y)
        found.append((median_seconds(lambda: model.fit(X, y), 1), model.best_score_))  # noqa: B023
    return found


def before(options, function):
    """What one of the functions above gives on the earlier checkout."""
    if not options.before:
        return function(options.data)
    code = "import json, pathlib, sys, many; "
    code += f"print(json.dumps(many.{function.__name__}(pathlib.Path(sys.argv[1]))))"
    paths = [options.before.resolve(), Path(__file__).parent.resolve(), os.getenv("PYTHONPATH", "")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [sys.executable, "-P", "-c", code, str(options.data)]
    return json.loads(subprocess.check_output(command, env=environment))


def bootstrap_rows(options, report):
    report.table("1,000 bootstraps of australian-credit", "Loop", "fit_many", "Ratio", "Target")
    X, y, rows = bootstraps(options.data)
    loops = zip(BOOTSTRAP_TARGETS.items(), before(options, time_loops), strict=True)
    for (depth, target), (slow, objectives) in loops:
        model = gpuodt.OptimalTreeClassifier(depth, n_jobs=1)
        assert gpuodt.fit_many(model, X, y, rows=rows).objectives.tolist() == objectives
        fast = median_seconds(lambda: gpuodt.fit_many(model, X, y, rows=rows))  # noqa: B023
        report.row(f"depth {depth}", f"{slow:.2f} s", f"{fast:.3f} s", f"{slow / fast:.1f}", target)


def small_fit_rows(options, report):
    report.table("One fit of 200 x 7, depth 2", "CART", "gpuodt", "Ratio", "Target")
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 7))
    y = (X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=200) > 0).astype(int)
    tables = {"array": X, "data frame": pd.DataFrame(X, columns=list("abcdefg"))}
    for name, table in tables.items():
        cart, ours = (
            median_seconds(lambda: kind(max_depth=2).fit(table, y), most=1000)  # noqa: B023
            for kind in (DecisionTreeClassifier, gpuodt.OptimalTreeClassifier)
        )
        report.row(
            name, f"{cart * 1e3:.2f} ms", f"{ours * 1e3:.2f} ms", f"{ours / cart:.2f}", "≤ 2"
        )


def cv_rows(options, report):
    report.table("OptimalTreeClassifierCV(3)", "Before", "Now", "Ratio", "Target", "Best scores")
    pairs = zip(CV_TABLES.split(), before(options, time_cv), time_cv(options.data), strict=True)
    for name, (slow, was), (fast, score) in pairs:
        times = f"{slow:.3f} s", f"{fast:.3f} s", f"{slow / fast:.1f}"
        report.row(name, *times, 5, f"{was:.4f}, {score:.4f}")


PARTS = {"bootstraps": bootstrap_rows, "small": small_fit_rows, "cv": cv_rows}


def main():
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--before", type=Path, help="the checkout to compare with")
    options = arguments.parse_args()
    report = Report(options.out, "many")
    for part in options.only:
        PARTS[part](options, report)


if __name__ == "__main__":
    main()
