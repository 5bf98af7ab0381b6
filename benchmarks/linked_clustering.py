"""Clustering under links, by the protocol of Shati, Cohen and McIlraith (IJCAI 2023).

targets   WingNut, Libras and Spam at kappa 0.5, once each
protocol  11 sets, kappa 0.1 and 0.5, two draws: Pareto, diameter only, and tree-free
ablation  WingNut with and without smart pairs, and with epsilon 0
solvers   the incremental search against RC2, a general MaxSAT solver, on the whole encoding

A run ends at its proof. "Clauses" counts those that the solvers were given, and "whole encoding"
the lines of the WCNF export, which is what the paper counts.
"""

import multiprocessing
import resource
import time
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import Report, in_new_process, parser
from sklearn.metrics import adjusted_rand_score

from gpuodt import ConstrainedTreeClustering, InfeasibleError, NoTreeFoundError
from gpuodt.data.table import open_table
from gpuodt.methods.linked_clustering import moves, solver, wcnf

SETS = {  # file and depth
    "Iris": ("iris", 3),
    "Wine": ("wine", 3),
    "Glass": ("glass", 4),
    "Ionosphere": ("ionosphere", 3),
    "Seeds": ("seeds", 3),
    "Libras": ("libras", 5),
    "Spam": ("spambase", 3),
    "Lsun": ("fcps_lsun", 3),
    "Chainlink": ("fcps_chainlink", 3),
    "Target": ("fcps_target", 4),
    "WingNut": ("fcps_wingnut", 3),
}
KAPPAS, DRAWS = (0.1, 0.5), 2
MODELS = {
    "tree, Pareto": {},
    "tree, diameter": {"objective": "diameter"},
    "tree-free, diameter": {"objective": "diameter", "max_depth": None},
}
PUBLISHED_CLAUSES = 95_879
HEADINGS = ("Verdict", "ARI", "Seconds", "Clauses")


class Run(NamedTuple):
    verdict: str
    seconds: float
    ari: float | None = None
    clauses: int | None = None
    cost: float | None = None

    def cells(self):
        return self.verdict, shown(self.ari), shown(self.seconds), shown(self.clauses, ",")


def shown(number, form=".2f"):
    return "-" if number is None else format(number, form)


def mean(values):
    values = [each for each in values if each is not None]
    return float(np.mean(values)) if values else None


@cache
def load(folder, name):
    table = pd.read_csv(folder / "tables" / f"{SETS[name][0]}.csv.gz")
    y = table.pop("label").to_numpy()
    return table.to_numpy(float), y


def draw_links(y, kappa, draw):
    rng, pairs = np.random.default_rng(draw), set()
    while len(pairs) < round(kappa * len(y)):
        pairs.add(tuple(sorted(rng.choice(len(y), 2, replace=False).tolist())))
    return {
        "must_link": sorted(pair for pair in pairs if y[pair[0]] == y[pair[1]]),
        "cannot_link": sorted(pair for pair in pairs if y[pair[0]] != y[pair[1]]),
    }


def instance(folder, name, kappa=0.5, draw=0, **settings):
    X, y = load(folder, name)
    settings = {"max_depth": SETS[name][1], "verbose": False} | settings
    return ConstrainedTreeClustering(len(set(y)), **settings), X, y, draw_links(y, kappa, draw)


def run(model, X, y, links):
    started = time.perf_counter()
    try:
        result = model.fit(X, **links).result_
    except (InfeasibleError, NoTreeFoundError) as error:
        verdict = "infeasible" if isinstance(error, InfeasibleError) else "unknown"
        return Run(verdict, time.perf_counter() - started)
    seconds, labels = time.perf_counter() - started, model.predict(X)
    assert all(labels[i] == labels[h] for i, h in links["must_link"])
    assert all(labels[i] != labels[h] for i, h in links["cannot_link"])
    ari = adjusted_rand_score(y, labels)
    return Run(result.verdict, seconds, ari, result.n_clauses, result.objective)


def encode(model, X, links, sink):
    problem = solver.pose(open_table(X), *links.values(), model._task(), lambda: None)
    return wcnf.encode(problem, sink)


def whole_encoding(model, X, _, links):
    formula, soft = encode(model, X, links, lambda block: None)
    return formula.n_clauses + len(soft)


def warm_up():
    """Compile the local search, or load it. With no pairs it touches nothing."""
    tables = ("ranks", "pairs", "below", "sides", "joint")
    arrays = (np.empty((0,) * (1 + (name in tables)), np.intp) for name in moves.State._fields)
    moves.mend(moves.State(*arrays), 1, 0)


def measured_alone(folder, name, limit):
    """With the peak memory of the process, in GB."""
    warm_up()
    found = run(*instance(folder, name, time_limit=limit))
    return found, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def targets(report, options):
    report.table("Set", *HEADINGS, "Whole encoding", "Peak GB", "Target", "Met")
    for name, limit, target in (
        ("WingNut", 20, "ARI 1.00, 2 s, at most 10% over 95,879 clauses"),
        ("Libras", options.libras, "ARI 0.16 within 600 s"),
        ("Spam", 60, "infeasible within 60 s, under 4 GB"),
    ):
        if name not in options.sets:
            continue
        found, peak = in_new_process(measured_alone, options.data, name, min(limit, options.cap))
        whole, ari = whole_encoding(*instance(options.data, name)), round(found.ari or 0, 2)
        met = {
            "WingNut": ari == 1 and found.seconds <= 2 and whole <= 1.1 * PUBLISHED_CLAUSES,
            "Libras": ari >= 0.16,
            "Spam": found.verdict == "infeasible" and found.seconds <= 60 and peak < 4,
        }[name]
        report.row(name, *found.cells(), f"{whole:,}", shown(peak), target, "yes" if met else "no")


def protocol(report, options):
    headings = ("Verdicts", "Feasible", *HEADINGS[1:])
    report.table("Set", "kappa", "Model", *headings)
    runs = {label: [] for label in MODELS}
    for name in options.sets:
        for kappa in KAPPAS:
            for label, settings in MODELS.items():
                settings = settings | {"time_limit": min(20, options.cap)}
                cases = (instance(options.data, name, kappa, at, **settings) for at in range(DRAWS))
                found = [run(*case) for case in cases]
                runs[label] += found
                verdicts = ", ".join(each.verdict for each in found)
                report.row(name, kappa, label, verdicts, *averages(found))
    report.table("Model", "Decided", *headings[1:])
    for label, found in runs.items():
        decided = sum(each.verdict in ("optimal", "infeasible") for each in found)
        report.row(label, f"{decided} of {len(found)}", *averages(found))
    report.table("Model", "Against", "Runs feasible for both", "ARI", "ARI against")
    pareto, diameter, free = MODELS
    for one, other in ((pareto, free), (diameter, free), (pareto, diameter)):
        scores = [(a.ari, b.ari) for a, b in zip(runs[one], runs[other], strict=True)]
        both = [pair for pair in scores if None not in pair]
        report.row(one, other, len(both), *(shown(mean(p[at] for p in both)) for at in (0, 1)))


def averages(runs):
    return (
        f"{mean(each.ari is not None for each in runs):.0%}",
        shown(mean(each.ari for each in runs)),
        shown(mean(each.seconds for each in runs)),
        shown(mean(each.clauses for each in runs), ",.0f"),
    )


def ablation(report, options):
    report.table("WingNut, smart pairs", "epsilon", *HEADINGS, "Whole encoding")
    for smart_pairs, epsilon in ((True, 0.1), (False, 0.1), (True, 0), (False, 0)):
        settings = {"smart_pairs": smart_pairs, "epsilon": epsilon}
        case = instance(options.data, "WingNut", time_limit=min(20, options.cap), **settings)
        cells = *run(*case).cells(), f"{whole_encoding(*case):,}"
        report.row("on" if smart_pairs else "off", epsilon, *cells)


def rc2(folder, name, pipe):
    from pysat.examples.rc2 import RC2
    from pysat.formula import WCNF

    model, X, _, links = instance(folder, name)
    pipe.send("ready")
    started, formula = time.perf_counter(), WCNF()
    _, soft = encode(model, X, links, lambda block: formula.extend(block.tolist()))
    formula.extend(soft[:, None].tolist(), [1] * len(soft))
    with RC2(formula, solver="glucose4", exhaust=True, minz=True) as engine:
        cost = None if engine.compute() is None else engine.cost
    pipe.send((cost, time.perf_counter() - started))


def solvers(report, options):
    limit, context = min(10, options.cap), multiprocessing.get_context("spawn")
    report.table("Set", "Cost", "Verdict", "Seconds", "RC2 cost", "RC2 seconds")
    for name in ("Iris", "Seeds", "Lsun", "WingNut"):
        if name not in options.sets:
            continue
        ours, (here, there) = run(*instance(options.data, name, time_limit=limit)), context.Pipe()
        child = context.Process(target=rc2, args=(options.data, name, there))
        child.start()
        there.close()
        here.recv()
        cost, seconds = here.recv() if here.poll(limit) else (None, None)
        child.kill()
        child.join()
        assert seconds is None or ours.verdict in ("feasible", "unknown") or cost == ours.cost
        theirs = shown(cost, "d"), shown(seconds) if seconds else f"over {limit:g}"
        report.row(name, shown(ours.cost, ".0f"), ours.verdict, shown(ours.seconds), *theirs)


PARTS = {"protocol": protocol, "ablation": ablation, "solvers": solvers, "targets": targets}


def main():
    options = parser(__doc__, PARTS)
    options.add_argument("--sets", nargs="+", choices=list(SETS), default=list(SETS))
    options.add_argument("--cap", type=float, default=600, help="lowers every time limit")
    options.add_argument("--libras", type=float, default=600, help="seconds for its target row")
    options = options.parse_args()
    suffix = [] if options.sets == list(SETS) else options.sets
    report = Report(options.out, "-".join(["linked-clustering", *options.only, *suffix]))
    warm_up()
    for part in options.only:
        PARTS[part](report, options)


if __name__ == "__main__":
    main()
