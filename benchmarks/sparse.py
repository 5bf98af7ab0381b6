"""Deep and sparse trees on one core, beside the fastest peers. Times are of whole, warm fits.

priced: no limit on depth, at prices a leaf from 0.05% to 2% of the rows, beside FastSmallTree.
fico: that table at a price of 10 rows, with the memory of a process that does nothing else.
deep: depths 7 and 8, beside the faster of pystreed and pytrees-rs.
"""

import resource
from functools import partial

import numpy as np
from common import (
    Report,
    errors,
    geometric_mean,
    in_new_process,
    load,
    ours,
    parser,
    peer,
    time_fit,
    warm_up,
)

SPARSE = ["compas", "monk2", "car", "fico"]
PRICED = [*SPARSE, "vote", "kr-vs-kp", "tic-tac-toe", "lymph", "primary-tumor", "hypothyroid"]
DEEP = ["car", "primary-tumor", "tic-tac-toe", "vote", "monk2", "compas", "soybean", "hepatitis"]
SHARES = [0.0005, 0.002, 0.005, 0.02]


def table(options, name):
    """With --vary, the rows are drawn anew and the columns shuffled."""
    is_sparse = (options.data / "sparse" / f"{name}.txt.gz").exists()
    X, y = load(options.data, name, "sparse" if is_sparse else "binary")
    if options.vary:
        rng = np.random.default_rng(0)
        rows = rng.integers(len(y), size=len(y))
        X, y = np.ascontiguousarray(X[rows][:, rng.permutation(X.shape[1])]), y[rows]
    return X, y


def warm_up_deep():
    """The compiled search, the growth of its table, and lattices of each width."""
    warm_up()
    rng = np.random.default_rng(0)
    for n_tests, price in ((24, 3), (10, 1), (10, 0.001), (10, 1e-7)):
        X = rng.integers(2, size=(300, n_tests))
        ours(None, split_penalty=price, time_limit=1).fit(X, rng.integers(2, size=300))


def priced(options, report):
    from imodels import FastSmallTreeClassifier

    FastSmallTreeClassifier(0.01).fit(*table(options, "monk2"))
    report.table("Set", "Price", "Ours", "Peer's", "Ours, s", "FastSmallTree, s", "Times faster")
    ratios, missed, gained = [], [], 0
    for name in options.sets or PRICED:
        X, y = table(options, name)
        for share in options.shares:
            price, limit = round(share * len(y), 6), options.limit
            make = partial(ours, None, split_penalty=price, time_limit=limit)
            seconds, model = time_fit(make, X, y)
            make = partial(FastSmallTreeClassifier, share, time_limit=limit)
            their_seconds, other = time_fit(make, X, y)
            cost, proven = model.result_.objective + price, model.result_.optimal
            their_cost = errors(other, X, y) + price * other.n_leaves_
            assert not proven or cost <= their_cost + 1e-6
            if other.optimal_:
                ratios.append(their_seconds / seconds)
                missed += [] if proven else [f"{name} at {share:.2%}"]
            gained += proven and not other.optimal_
            report.row(
                name, f"{share:.2%}", f"{cost:g}{'' if proven else ', unproven'}",
                f"{their_cost:g}{'' if other.optimal_ else ', unproven'}", f"{seconds:.3f}",
                f"{their_seconds:.3f}", f"{their_seconds / seconds:.1f}" if other.optimal_ else "",
            )  # fmt: skip
    return [
        f"Over the {len(ratios)} runs that FastSmallTree proves: {geometric_mean(ratios):.1f} "
        f"times as fast, and at least {min(ratios):.1f}. "
        f"Proofs missed: {', '.join(missed) or 'none'}. "
        f"Proofs that it misses: {gained}."
    ]


def fico_alone(options):
    X, y = table(options, "fico")
    seconds, model = time_fit(lambda: ours(None, split_penalty=10), X, y, seconds=5, most=3)
    return seconds, model.result_, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


def fico(options, report):
    seconds, result, megabytes = in_new_process(fico_alone, options)
    return [f"fico: {result.objective + 10:g}, {result.status}, {seconds:.2f} s, {megabytes} MB."]


def time_peer(name, depth, limit, X, y):
    seconds, model = time_fit(lambda: peer(name, depth, limit), X, y, most=3)
    return seconds, errors(model, X, y)


def deep(options, report):
    report.table(
        "Set", "Depth", "Errors", "Ours, s", "pystreed, s", "pytrees-rs, s", "Times faster"
    )
    ratios = []
    for name in options.sets or DEEP:
        X, y = table(options, name)
        for depth in (7, 8):
            seconds, model = time_fit(partial(ours, depth, time_limit=60), X, y)
            limit, cells = 60.0, []
            for other in ("pystreed", "pytrees"):
                # Only the faster peer counts, so the second stops once it has lost.
                taken, wrong = time_peer(other, depth, max(1, int(limit) + 1), X, y)
                is_proven = taken < limit and wrong == model.result_.objective
                assert wrong >= model.result_.lower_bound
                cells.append(f"{taken:.3f}" if is_proven else f"over {min(limit, taken):.3f}")
                limit = min(limit, taken) if is_proven else limit
            ratios += [limit / seconds] * (limit < 60)
            found = f"{model.result_.objective:g}{'' if model.result_.optimal else ', unproven'}"
            ratio = f"{'over ' * (limit == 60)}{limit / seconds:.1f}"
            report.row(name, depth, found, f"{seconds:.4f}", *cells, ratio)
    return [
        f"Over the {len(ratios)} runs that a peer proves: {geometric_mean(ratios):.1f} times as "
        f"fast as the faster peer, and at least {min(ratios):.1f}."
    ]


def main():
    # A new process starts with its parent's peak memory on record, so fico goes before any peer.
    parts = {"fico": fico, "priced": priced, "deep": deep}
    options = parser(__doc__, parts)
    options.add_argument("--sets", nargs="+")
    options.add_argument("--shares", nargs="+", type=float, default=SHARES)
    options.add_argument("--limit", type=float, default=20, help="seconds for each priced fit")
    options.add_argument("--vary", action="store_true", help="resample rows, shuffle columns")
    options = options.parse_args()
    report = Report(options.out, "sparse-varied" if options.vary else "sparse")
    warm_up_deep()
    lines = [line for part in options.only for line in parts[part](options, report)]
    for line in ("", *lines):
        report.line(line)


if __name__ == "__main__":
    main()
