"""Objectives other than counted errors, beside the pystreed task that matches.

Both sides get the same 0/1 tests and one core. Each side's objective is recomputed here from its
predictions. A peer that reaches its cap gives a ratio that is a floor, marked ">".

The part "shares" has no peer. It compares the Brier score and the log loss with errors at depth 4.
"""

import multiprocessing
from functools import partial

import numpy as np
import pandas as pd
from common import DEPTH_4, Report, geometric_mean, load, parser, time_fit
from sklearn.metrics import f1_score

import gpuodt

GRACE = 15  # seconds past its own time limit at which a peer is ended
CUTS = 10  # quantiles of each numeric column
TARGET = 10
SHARES_TARGETS = {"brier": 4, "log_loss": 6}  # the most times as long as errors take
ONE_CORE = {"backend": "cpu", "n_jobs": 1, "verbose": False}


def table(folder, name, targets=1):
    frame = pd.read_csv(folder / "tables" / f"{name}.csv.gz").to_numpy(float)
    X, y = frame[:, :-targets], frame[:, -targets:]
    shares = np.arange(1, CUTS + 1) / (CUTS + 1)
    tests = [x <= cut for x in X.T for cut in np.unique(np.quantile(x, shares)) if cut < x.max()]
    return np.column_stack(tests).astype(np.int32), y


class Run:
    """Adapts one side's `fit` to `time_fit`."""

    def __init__(self, model, *arguments):
        self.model, self.arguments = model, arguments

    def fit(self, X, y):
        self.model.fit(X, y, *self.arguments)


def by_costs(X, costs, depth, cap):
    from pystreed import STreeDInstanceCostSensitiveClassifier as Peer

    def value(model):
        return costs[np.arange(len(X)), np.asarray(model.predict(X), int)].sum()

    return lambda: Run(Peer(max_depth=depth, time_limit=cap)), costs, value


def regression(folder, name, depth, cap):
    from pystreed import STreeDRegressor

    X, y = table(folder, name)
    y = y[:, 0]
    return (
        X,
        (lambda: Run(gpuodt.OptimalTreeRegressor(depth, **ONE_CORE)), y),
        (lambda: Run(STreeDRegressor(max_depth=depth, cost_complexity=0, time_limit=cap)), y),
        lambda model: np.square(model.predict(X) - y).sum(),
    )


def weights(folder, name, depth, cap):
    X, y = load(folder, name)
    w = np.random.default_rng(0).uniform(0.5, 1.5, len(y))
    peer, costs, value = by_costs(X, (1 - np.eye(y.max() + 1))[y] * w[:, None], depth, cap)
    ours = lambda: Run(gpuodt.OptimalTreeClassifier(depth, **ONE_CORE), w)  # noqa: E731
    return X, (ours, y), (peer, costs), value


def cost_matrices(folder, name, depth, cap):
    X, y = load(folder, name)
    n = y.max() + 1
    matrix = np.random.default_rng(0).uniform(1, 5, (n, n)) * (1 - np.eye(n))
    peer, costs, value = by_costs(X, matrix[y], depth, cap)
    ours = lambda: Run(gpuodt.OptimalTreeClassifier(depth, cost_matrix=matrix, **ONE_CORE))  # noqa: E731
    return X, (ours, y), (peer, costs), value


def policies(folder, name, depth, cap):
    """Three actions, whose rewards depend on the label and on five tests, with noise."""
    X, y = load(folder, name)
    rng = np.random.default_rng(0)
    causes = np.column_stack([y, X[:, rng.choice(X.shape[1], 5, replace=False)]])
    rewards = causes @ rng.normal(size=(6, 3)) + rng.normal(size=(len(y), 3))
    peer, costs, value = by_costs(X, rewards.max(axis=1, keepdims=True) - rewards, depth, cap)
    ours = lambda: Run(gpuodt.OptimalPolicyTree(depth, **ONE_CORE))  # noqa: E731
    return X, (ours, rewards), (peer, costs), value


def peer_path(node, row):
    path = 1
    while not node.is_leaf_node():
        answer = int(row[node.feature])
        path, node = 2 * path + answer, node.right_child if answer else node.left_child
    return path


def survival(folder, name, depth, cap):
    """heart_failure has real times. The others get times drawn from their labels."""
    from pystreed import STreeDSurvivalAnalysis

    class Peer(STreeDSurvivalAnalysis):
        def _compute_baseline_cumulative_hazard_function(self, events, times):
            # It indexes a list with them, which NumPy's booleans no longer allow.
            return super()._compute_baseline_cumulative_hazard_function(events.astype(int), times)

    if name == "heart_failure":
        X, outcome = table(folder, name, targets=2)
        times, events = outcome[:, 0], outcome[:, 1] > 0
    else:
        X, labels = load(folder, name)
        drawn, censored = np.random.default_rng(0).exponential(size=(2, len(X)))
        drawn /= 1 + 2 * labels
        times, events = np.minimum(drawn, censored), drawn <= censored
    y = np.rec.fromarrays([events, times], names="event,time").view(np.ndarray)
    at_risk = (times[:, None] <= times).sum(axis=1)
    exposures = (times[:, None] >= times) @ (events / at_risk)

    def value(model):
        # The peer's own predict takes far longer than its fit.
        paths = [peer_path(model.tree_, row) for row in X] if isinstance(model, Peer) else None
        leaf = np.unique(paths or model.apply(X), return_inverse=True)[1]
        ratios = np.bincount(leaf, events) / np.maximum(np.bincount(leaf, exposures), 1e-300)
        return -np.log((exposures * ratios[leaf])[events]).sum()

    return (
        X,
        (lambda: Run(gpuodt.OptimalSurvivalTree(depth, **ONE_CORE)), y),
        (lambda: Run(Peer(max_depth=depth, time_limit=cap)), y),
        value,
    )


def f1(folder, name, depth, cap):
    from pystreed import STreeDClassifier

    X, y = load(folder, name)
    return (
        X,
        (lambda: Run(gpuodt.OptimalTreeClassifier(depth, objective="f1", **ONE_CORE)), y),
        (lambda: Run(STreeDClassifier("f1-score", max_depth=depth, time_limit=cap)), y),
        lambda model: 1 - f1_score(y, model.predict(X)),
    )


CLASSES = ["anneal", "diabetes", "german-credit", "kr-vs-kp"]
PARTS = {
    "regression": (regression, ["airfoil", "casp"]),
    "weights": (weights, CLASSES),
    "cost_matrices": (cost_matrices, ["anneal", "german-credit", "wine-red"]),
    "policies": (policies, ["anneal", "german-credit", "kr-vs-kp"]),
    "survival": (survival, ["heart_failure", "anneal", "kr-vs-kp"]),
    "f1": (f1, CLASSES),
}


def time_peer(make, X, y, value, cap):
    """Seconds, objective and whether it finished, from a child process that can be ended."""

    def work():
        seconds, run = time_fit(make, X, y)
        far.send((seconds, run.model.fit_result.is_optimal()))
        far.send(value(run.model))

    near, far = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    far.close()
    try:
        if not near.poll(cap + GRACE):
            return cap, np.nan, False
        (seconds, finished), objective = near.recv(), near.recv()
    finally:
        child.kill()
        child.join()
    return min(seconds, cap), objective, finished and seconds < cap


def shares(report, folder, names):
    report.table("set", "errors s", *(f"{objective}, times that" for objective in SHARES_TARGETS))
    ratios = []
    for name in names:
        (X, y), seconds = load(folder, name), []
        for objective in ("error", *SHARES_TARGETS):
            make = partial(gpuodt.OptimalTreeClassifier, 4, objective=objective, **ONE_CORE)
            make().fit(X[:, :12], y)  # loads the kernels
            taken, model = time_fit(make, X, y)
            assert model.result_.optimal
            seconds.append(taken)
        ratios.append(np.array(seconds[1:]) / seconds[0])
        report.row(name, f"{seconds[0]:.4f}", *(f"{ratio:.1f}" for ratio in ratios[-1]))
    for label, summary in (("geometric mean", geometric_mean), ("most", max)):
        report.row(label, "", *(f"{summary(each):.1f}" for each in np.transpose(ratios)))
    report.row("target", "", *SHARES_TARGETS.values())


def main():
    options = parser(__doc__, ["shares", *PARTS])
    options.add_argument("--sets", nargs="+", help="only these of each part's sets")
    options.add_argument("--depths", nargs="+", type=int, default=[3, 4])
    options.add_argument("--cap", type=float, default=60, help="seconds for each run of the peer")
    arguments = options.parse_args()
    report, cap = Report(arguments.out, "objectives-" + "-".join(arguments.only)), arguments.cap
    if "shares" in arguments.only:
        arguments.only.remove("shares")
        if names := [name for name in DEPTH_4 if name in (arguments.sets or DEPTH_4)]:
            shares(report, arguments.data, names)
    if not arguments.only:
        return
    report.table("work", "set", "depth", "gpuodt s", "pystreed s", "ratio", "objectives")
    search_options = []
    for part in arguments.only:
        build, names = PARTS[part]
        names = [name for name in names if name in (arguments.sets or names)]
        for depth in arguments.depths if names else []:
            ratios, any_floor = [], ""
            for name in names:
                X, (ours, y), (peer, peer_y), value = build(arguments.data, name, depth, cap)
                ours().fit(X[:, :12], y)  # loads the kernels
                seconds, run = time_fit(ours, X, y)
                assert run.model.result_.optimal
                peer_seconds, theirs, finished = time_peer(peer, X, peer_y, value, cap)
                mine, floor = value(run.model), "" if finished else ">"
                same = "equal" if np.isclose(mine, theirs, 1e-8) else f"{mine:.9g}, {theirs:.9g}"
                ratios.append(peer_seconds / seconds)
                any_floor = any_floor or floor
                times = f"{seconds:.4f}", f"{peer_seconds:.3f}", f"{floor}{ratios[-1]:.1f}"
                report.row(part, name, depth, *times, same)
            mean = f"{any_floor}{geometric_mean(ratios):.1f}"
            search_options.append((part, depth, mean, f"{min(ratios):.1f}", TARGET))
    report.table("work", "depth", "geometric mean", "least", "target")
    for row in search_options:
        report.row(*row)


if __name__ == "__main__":
    main()
