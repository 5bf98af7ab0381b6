"""Proofs over every threshold beside pycontree, on one core, and what chosen cuts give up.

The data folder holds numeric/NAME.txt.gz and optima.csv. Parts:
  depth2, depth3  time to the proof, the known optima, and chosen cuts
  anytime         errors after 10 s at depths 4 and 5
  proofs          sets proven in 60 s at depth 4, and chosen cuts
  memory          a million rows of 20 columns at depth 2

pycontree reports no status, so it has a proof unless it warns of its time limit. A solver that
`anytime` saw finish at depth 4 is not run again by `proofs`.
"""

import csv
import multiprocessing
import resource
import sys
import warnings
from functools import cache, partial
from typing import NamedTuple
from unittest import mock

import numpy as np
from common import Report, errors, geometric_mean, in_new_process, ours, parser, peer, time_fit

from gpuodt.data.effort import EVERY_THRESHOLD_BUDGETS

PEER_SECONDS, PROOF_SECONDS, ANYTIME_SECONDS = 200, 60, 10


class Fit(NamedTuple):
    seconds: float
    errors: float  # infinite if the peer had to be ended
    proven: bool
    bound: float = 0

    @property
    def time(self):
        return f"{self.seconds:.3g}" if self.proven else f"> {self.seconds:.0f}"


@cache
def load(folder, name):
    table = np.loadtxt(folder / "numeric" / f"{name}.txt.gz")
    return np.ascontiguousarray(table[:, 1:]), np.unique(table[:, 0], return_inverse=True)[1]


def fit_ours(X, y, depth, limit, max_thresholds=None):
    make = partial(ours, depth, max_thresholds=max_thresholds, time_limit=limit)
    seconds, model = time_fit(make, X, y, 0.3)
    return Fit(seconds, errors(model, X, y), model.result_.optimal, model.result_.lower_bound)


def _peer_in_child(X, y, depth, limit, pipe):
    with warnings.catch_warnings(record=True, action="always") as caught:
        seconds, model = time_fit(partial(peer, "pycontree", depth, limit), X, y, 0.3)
    stopped = any("time limit" in str(warning.message) for warning in caught)
    pipe.send((seconds, errors(model, X, y), not stopped))


def fit_peer(X, y, depth, limit):
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_peer_in_child, args=(X, y, depth, limit, writer))
    child.start()
    writer.close()
    try:
        return Fit(*reader.recv()) if reader.poll(1.1 * limit + 20) else Fit(limit, np.inf, False)
    finally:
        child.kill()
        child.join()


class Bench:
    def __init__(self, options):
        self.options, self.report = options, Report(options.out, "thresholds")
        self.wrong, self.summary, self._proofs = [], [], {}
        with (options.data / "optima.csv").open(newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["folder"] == "numeric"]
        self.known = {(row["data"], int(row["depth"])): int(row["errors"]) for row in rows}

    def both(self, name, depth, seconds):
        """Our fit and the peer's, checked against each other."""
        fits, limit = [], min(seconds, self.options.cap)
        for solver in (fit_ours, fit_peer):
            fit = self._proofs.get((solver, name, depth))
            fits.append(fit or solver(*load(self.options.data, name), depth, limit))
            if fits[-1].proven:
                self._proofs[solver, name, depth] = fits[-1]
        we, they = fits
        known = self.known.get((name, depth), we.errors)
        if they.errors < we.bound or not we.bound <= known <= we.errors:
            self.wrong.append(f"{name} at depth {depth}")
        return we, they

    def chosen(self, name, depth):
        with mock.patch.dict(EVERY_THRESHOLD_BUDGETS, clear=True):  # so that "auto" chooses
            return fit_ours(*load(self.options.data, name), depth, None, "auto")

    def against_chosen(self, depth, pairs):
        lost = [(chosen.errors - we.errors) / max(we.errors, 1) for we, chosen in pairs]
        gain = geometric_mean(we.seconds / chosen.seconds for we, chosen in pairs)
        self.summary.append(
            f"Chosen cuts at depth {depth}: {np.median(lost):+.1%} errors in the median, and "
            f"{gain:.2g} times the speed (a floor unless all proofs ended; geometric mean)."
        )

    def speed(self, depth):
        self.report.table(
            *(f"Depth {depth}", "Errors", "Known", "pycontree's", "Seconds", "pycontree's"),
            *("Ratio", "Chosen cuts: errors", "Seconds"),
        )
        ratios, pairs, equal, known, reproduced = {}, [], [], 0, 0
        for name in self.options.sets:
            we, they = self.both(name, depth, PEER_SECONDS)
            chosen, optimum = self.chosen(name, depth), self.known.get((name, depth), "")
            ratios[name] = they.seconds / we.seconds
            self.report.row(
                *(name, we.errors, optimum, they.errors, we.time, they.time),
                f"{'' if they.proven else '> '}{ratios[name]:.2f}",
                *(chosen.errors, chosen.time),
            )
            pairs.append((we, chosen))
            equal += [we.errors == they.errors] * they.proven
            known += optimum != ""
            reproduced += we.proven and we.errors == optimum
        slowest = min(ratios, key=ratios.get)
        self.summary.append(
            f"Depth {depth}: {geometric_mean(ratios.values()):.1f} times pycontree (geometric "
            f"mean; a floor if it was capped), and {ratios[slowest]:.2f} at least, on {slowest}. "
            f"{sum(we.proven for we, _ in pairs)} of {len(pairs)} proven; errors equal on "
            f"{sum(equal)} of the {len(equal)} that pycontree finished; {reproduced} of {known} "
            "known optima reproduced."
        )
        self.against_chosen(depth, pairs)

    def anytime(self):
        self.report.table(f"{ANYTIME_SECONDS} s", "Depth", "Errors", "Bound", "pycontree's errors")
        worse, better, count = [], 0, 0
        for depth in (4, 5):
            for name in self.options.sets:
                we, they = self.both(name, depth, ANYTIME_SECONDS)
                self.report.row(name, depth, we.errors, f"{we.bound:.0f}", they.errors)
                worse += [f"{name} at depth {depth}"] * (we.errors > they.errors)
                better, count = better + (we.errors < they.errors), count + 1
        self.summary.append(
            f"Depths 4 and 5 in {ANYTIME_SECONDS} s: fewer errors than pycontree in {better} of "
            f"{count} cases, and more in {', '.join(worse) or 'none'}."
        )

    def proofs(self):
        self.report.table(
            *(f"Depth 4, {PROOF_SECONDS} s", "Errors", "Bound", "pycontree's errors", "Seconds"),
            *("pycontree's", "Chosen cuts: errors", "Seconds"),
        )
        pairs, theirs = [], 0
        for name in self.options.sets:
            (we, they), chosen = self.both(name, 4, PROOF_SECONDS), self.chosen(name, 4)
            cells = we.errors, f"{we.bound:.0f}", they.errors, we.time, they.time
            self.report.row(name, *cells, chosen.errors, chosen.time)
            pairs.append((we, chosen))
            theirs += they.proven
        self.summary.append(
            f"Depth 4 in {PROOF_SECONDS} s: {sum(we.proven for we, _ in pairs)} of {len(pairs)} "
            f"proven, against {theirs} for pycontree."
        )
        self.against_chosen(4, pairs)

    def memory(self):
        seconds, status, peak = in_new_process(fit_million, self.options.rows)
        line = (
            f"{self.options.rows:,} rows x 20 columns at depth 2: {status} in {seconds:.1f} s, "
            f"with a peak of {peak / 1e9:.2f} GB for the whole process, input included."
        )
        self.report.line(f"\n{line}")
        self.summary.append(line)


def fit_million(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 20))
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=n_rows) > 0
    seconds, model = time_fit(partial(ours, 2, max_thresholds=None), X, y, most=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, model.result_.status, peak * (1 if sys.platform == "darwin" else 1024)


PARTS = {
    "depth2": partial(Bench.speed, depth=2),
    "depth3": partial(Bench.speed, depth=3),
    "anytime": Bench.anytime,
    "proofs": Bench.proofs,
    "memory": Bench.memory,
}


def main():
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--sets", nargs="+", help="all of the folder by default")
    arguments.add_argument("--cap", type=int, default=PEER_SECONDS, help="shortens every limit")
    arguments.add_argument("--rows", type=int, default=1_000_000)
    options = arguments.parse_args()
    found = (path.name.removesuffix(".txt.gz") for path in options.data.glob("numeric/*.txt.gz"))
    options.sets = options.sets or sorted(found)
    bench, X = Bench(options), np.random.default_rng(0).random((300, 2))
    for n_classes in (2, 3):  # compile or load the kernels
        for depth, cuts in ((2, None), (4, 4)):
            ours(depth, max_thresholds=cuts).fit(X, np.arange(len(X)) % n_classes)
    for part in (part for part in PARTS if part in options.only):
        PARTS[part](bench)
    bench.report.line()
    for line in bench.summary:
        bench.report.line(f"- {line}")
    if bench.wrong:
        sys.exit(f"A bound or a proof is contradicted on {', '.join(bench.wrong)}.")


if __name__ == "__main__":
    main()
