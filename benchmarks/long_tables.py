"""Depths 4 and 5 on long numeric tables. It also runs on a checkout without the histogram sweep.

Parts:
  one       one core, on generated tables
  real      one core, on flights, skin and adult (under tables/ and binary/ in the data folder)
  millions  two cores, with the memory of the process before the fit and at its peak
  defaults  default settings at depth 4, on numeric/NAME.txt.gz
  threads   two threads beside two processes
  pruning   two cores, on fine cuts with and without the bound along the columns
  plot      both sweeps against rows and bins, as sweeps.png
"""

import multiprocessing
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from itertools import product
from unittest import mock

import numpy as np
import pandas as pd
from common import Report, in_new_process, load, long_table, ours, parser, time_fit
from matplotlib.figure import Figure

from gpuodt import OptimalTreeRegressor


def make(depth, bins, is_real, cap, n_jobs=1):
    settings = {"max_thresholds": bins - 1, "time_limit": cap, "n_jobs": n_jobs}
    if is_real:
        return OptimalTreeRegressor(depth, backend="cpu", verbose=False, **settings)
    return ours(depth, **settings)


def warm_up(is_real=False):
    for n_rows in (20_000, 40_000):
        make(4, 16, is_real, None).fit(*long_table(n_rows, 6, is_real))
        make(5, 5, is_real, None).fit(*long_table(n_rows, 6, is_real))


def _peak_bytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024)


def fit_generated(n_rows, n_columns, bins, depth, is_real, cap, n_jobs=1):
    warm_up(is_real)
    X, y = long_table(n_rows, n_columns, is_real)
    before = _peak_bytes()
    seconds, model = time_fit(partial(make, depth, bins, is_real, cap, n_jobs), X, y, 3, 3)
    sizes = X.nbytes + y.nbytes, before, _peak_bytes()
    return cells(seconds, model), [f"{size / 1e6:,.0f}" for size in sizes]


def cells(seconds, model):
    result = model.result_
    return f"{'' if result.optimal else 'over '}{seconds:.3g}", f"{result.objective:,.7g}"


def one(options, report):
    report.table("Rows x columns x bins", "Depth", "Loss", "Seconds", "Objective")
    for *shape, depth, is_real in [
        (200_000, 12, 32, 4, False),
        (300_000, 12, 8, 5, False),
        (200_000, 12, 16, 4, True),
    ]:
        found, _ = fit_generated(*shape, depth, is_real, options.cap)
        report.row(" x ".join(map(str, shape)), depth, "squared" if is_real else "errors", *found)


def real(options, report):
    warm_up()
    report.table("Table", "Bins", "Depth", "Seconds", "Errors")
    for name, raw in zip(
        ("flights", "skin", "adult"), ("nyc_flights", "skin", "adult"), strict=True
    ):
        table = pd.read_csv(options.data / "tables" / f"{raw}.csv.gz")
        whole, binarised = (table.iloc[:, :-1], table.iloc[:, -1]), load(options.data, name)
        for data, bins, depth in [
            (whole, 32, 4),
            (whole, 8, 5),
            (binarised, 2, 4),
            (binarised, 2, 5),
        ]:
            found = time_fit(partial(make, depth, bins, False, options.cap), *data, 3, 3)
            report.row(name, bins if data is whole else "binarised", depth, *cells(*found))


def millions(options, report):
    sizes = "Input, MB", "Before the fit, MB", "Peak, MB"
    report.table("Rows x 16 columns", "Bins", "Depth", "Seconds", "Errors", *sizes)
    for n_rows in options.rows:
        for bins, depth in [(32, 4), (8, 5)]:
            case = n_rows, 16, bins, depth, False, options.cap, 2
            found, sizes = in_new_process(fit_generated, *case)
            report.row(f"{n_rows:,}", bins, depth, *found, *sizes)


def defaults(options, report):
    report.table("Table, depth 4", "Seconds", "Errors")
    for path in sorted(options.data.glob("numeric/*.txt.gz")):
        table = np.loadtxt(path)
        ours(4).fit(table[:2000, 1:], table[:2000, 0])
        found = time_fit(partial(ours, 4), table[:, 1:].copy(), table[:, 0], 1.5, 3)
        report.row(path.name.removesuffix(".txt.gz"), *cells(*found))


def _timed(case, n_jobs, barrier=None):
    name, depth, bins, folder = case
    X, y = load(folder, name) if isinstance(name, str) else long_table(*name)
    model = ours(depth, n_jobs=n_jobs, max_thresholds=bins - 1 if bins else "auto")
    with warnings.catch_warnings(action="ignore"):
        ours(depth, max_thresholds=model.max_thresholds, time_limit=1).fit(X[:40_000], y[:40_000])
    if barrier:
        barrier.wait()
    started = time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - started


def threads(options, report):
    cases = [((1_000_000, 12), 4, 32), ((1_000_000, 12), 5, 8), ((1_000_000, 16), 3, None)]
    cases += [((300_000, 12), 4, None), ("splice-1", 4, None), ("spambase", 5, None)]
    cases += [("vehicle", 5, None), ("yeast", 6, None), ("diabetes", 6, None)]
    cases += [("australian-credit", 6, None), ("anneal", 7, None), ("kr-vs-kp", 7, None)]
    report.table("Table", "Depth", "Bins", "One thread, s", "Two, s", "Two processes, s", "Share")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(2, context) as pool, context.Manager() as manager:
        for case in ((*each, options.data) for each in cases):
            alone, both = (pool.submit(_timed, case, n_jobs).result() for n_jobs in (1, 2))
            apart = max(pool.map(_timed, [case] * 2, [1] * 2, [manager.Barrier(2)] * 2))
            times = (f"{seconds:.2f}" for seconds in (alone, both, apart))
            report.row(*case[:2], case[2] or "", *times, f"{apart / 2 / both:.0%}")


def _fit_with_boxes(make_model, X, y):
    """The fit, and the share of its root's estimated work that was swept."""
    from gpuodt.search.frames.binary import histogram_batch, histograms

    init, batches = histogram_batch.HistogramBatch.__init__, []
    with (
        mock.patch.object(histograms.Estimate, "seconds", 0.0),
        mock.patch.object(
            histogram_batch.HistogramBatch,
            "__init__",
            lambda batch, *rest: batches.append(batch) or init(batch, *rest),
        ),
    ):
        found = time_fit(make_model, X, y, most=1)
    root = batches[0]
    return found, root._each[root._tuples.is_swept].sum() / root._each.sum()


def pruning(options, report):
    """At 32 bins, axes are halved to give the bound a coarse grid of 16."""
    from gpuodt.search.frames.binary import boxes, histograms

    warm_up()
    tables = {"generated": long_table(50_000, 5)}
    for name in ("occupancy", "wilt"):
        table = np.loadtxt(options.data / "numeric" / f"{name}.txt.gz")
        tables[name] = table[:, 1:], table[:, 0]
    report.table("Table of 5 columns", "Bins", "Depth", "Swept", "Seconds", "Without the bound")
    for name, (bins, depth) in product(tables, [(32, 4), (128, 4), (512, 3)]):
        make_model = partial(make, depth, bins, False, options.cap, 2)
        halved = mock.patch.multiple(histograms, _TABLE_SUMS=0, _LEAST_AXIS=16)
        with halved if bins == 32 else nullcontext():
            found, share = _fit_with_boxes(make_model, *tables[name])
            with mock.patch.object(boxes.Boxes, "live", return_value=True):
                whole, _ = _fit_with_boxes(make_model, *tables[name])
        assert cells(*found)[1] == cells(*whole)[1]
        report.row(name, bins, depth, f"{share:.0%}", cells(*found)[0], cells(*whole)[0])


def plot(options, report):
    from gpuodt.search.frames.binary import histograms

    warm_up()
    only = {
        "bitsets": lambda: mock.patch.object(histograms, "_LEAST_SECONDS", np.inf),
        "histograms": lambda: mock.patch.object(histograms.Estimate, "seconds", 0.0),
        "the search's choice": nullcontext,
    }
    panels = {
        "rows, at 16 bins": [
            (n, n, 16) for n in (1_000, 4_000, 16_000, 64_000, 256_000, 1_024_000)
        ],
        "bins, at 64,000 rows": [(bins, 64_000, bins) for bins in (2, 4, 8, 16, 32)],
    }
    figure = Figure((8, 3), layout="constrained")
    report.table("12 columns, depth 4", "Sweep", "Seconds on one core")
    for ax, (name, cases) in zip(figure.subplots(1, 2, sharey=True), panels.items(), strict=True):
        for (label, patch), style in zip(only.items(), ("o-", "s-", "k:"), strict=True):
            with patch():
                times = [
                    time_fit(partial(make, 4, bins, False, None), *long_table(n_rows, 12), 0.5)[0]
                    for _, n_rows, bins in cases
                ]
            report.row(name, label, "; ".join(f"{seconds:.3f}" for seconds in times))
            ax.loglog([case[0] for case in cases], times, style, label=label)
        ax.set_xticks([case[0] for case in cases], [f"{case[0]:,}" for case in cases], size=8)
        ax.set(xlabel=name)
        ax.minorticks_off()
        ax.grid(color="0.9")
    figure.axes[0].set(ylabel="seconds on one core")
    figure.axes[0].legend()
    figure.savefig(options.out / "sweeps.png", dpi=100)


PARTS = {part.__name__: part for part in (one, real, millions, defaults, threads, pruning, plot)}

if __name__ == "__main__":
    arguments = parser(__doc__, PARTS, data=False)
    arguments.add_argument("--cap", type=float, default=600, help="seconds for one fit")
    arguments.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    options = arguments.parse_args()
    report = Report(options.out, "long_tables")
    for part in options.only:
        PARTS[part](options, report)
