"""Monotone trees of depth 3 on the raw default-credit table, beside scikit-learn's.

Each fit has default cuts and all cores. The target is a proof within 60 s, and at every stop a loss
no greater than scikit-learn's with the same `monotonic_cst` and depth.
"""

import time
import warnings

import numpy as np
import pandas as pd
from common import Report, parser
from sklearn.exceptions import ConvergenceWarning
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import gpuodt

DEPTH, STOPS = 3, (0.01, 1, 60)
# The first two follow the data. The last opposes the column that matters most.
SIGNS = {
    "usual": {"PAY_0": 1, "LIMIT_BAL": -1},
    "delays": {"PAY_0": 1, "PAY_2": 1},
    "opposed": {"PAY_2": -1, "BILL_AMT1": -1},
    "dominant-opposed": {"PAY_0": -1, "LIMIT_BAL": 1},
}
LOSSES = {
    "error": lambda y, p: (y != (p > 0.5)).sum(),
    "brier": lambda y, p: 2 * np.square(y - p).sum(),
    "log_loss": lambda y, p: -np.log(np.where(y == 1, p, 1 - p)).sum(),
    "squared_error": lambda y, p: np.square(y - p).sum(),
}


def loss(objective, model, X, y):
    values = model.predict(X) if objective == "squared_error" else model.predict_proba(X)[:, 1]
    return LOSSES[objective](y, values)


def main():
    options = parser(__doc__, SIGNS)
    options.add_argument("--objectives", nargs="+", choices=list(LOSSES), default=list(LOSSES))
    options.set_defaults(only=list(SIGNS)[:-1])
    arguments = options.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    frame = pd.read_csv(arguments.data / "tables" / "default_credit.csv.gz")
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()
    report = Report(arguments.out, "monotone")
    stops = (f"loss at {stop} s" for stop in STOPS)
    report.table("signs", "objective", "scikit-learn", *stops, "seconds", "status", "gap")
    for objective in arguments.objectives:
        kinds = gpuodt.OptimalTreeClassifier, DecisionTreeClassifier
        if objective == "squared_error":
            kinds = gpuodt.OptimalTreeRegressor, DecisionTreeRegressor
        model = kinds[0](DEPTH, objective=objective, monotonic_cst={"PAY_0": -1}, time_limit=1)
        model.set_params(verbose=False).fit(X, y)  # compiles
        for name in arguments.only:
            signs = [SIGNS[name].get(column, 0) for column in X]
            theirs = kinds[1](max_depth=DEPTH, monotonic_cst=signs, random_state=0).fit(X, y)
            losses = [loss(objective, theirs, X, y)]
            for stop in STOPS:
                started = time.perf_counter()
                model.set_params(monotonic_cst=signs, time_limit=stop).fit(X, y)
                seconds = time.perf_counter() - started
                losses.append(loss(objective, model, X, y))
            assert max(losses[1:]) <= losses[0] * (1 + 1e-9)
            proof = model.result_.status, f"{model.result_.gap:.4g}"
            report.row(
                name, objective, *(f"{each:.1f}" for each in losses), f"{seconds:.1f}", *proof
            )


if __name__ == "__main__":
    main()
