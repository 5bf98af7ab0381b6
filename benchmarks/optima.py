"""Reproduce the known optima of binary sets, and prove every CP4IM set at depths 2 to 5.

The folder's optima.csv has the columns folder, data, depth, min_leaf and errors.
"""

import csv
import sys

from common import CP4IM, Report, errors, load, ours, parser, time_fit, warm_up


def known(options):
    with (options.data / "optima.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["folder"] == "binary"]
    return {(r["data"], int(r["depth"]), int(r["min_leaf"])): int(r["errors"]) for r in rows}


PARTS = {
    "known": known,
    "cp4im": lambda _: [(n, depth, m) for n in CP4IM for depth in (2, 3, 4, 5) for m in (1, 5)],
}


def main():
    arguments = parser(__doc__, PARTS)
    arguments.add_argument("--backend", default="cpu")
    arguments.add_argument("--jobs", type=int, default=1)
    arguments.add_argument("--max-depth", type=int, default=5)
    options = arguments.parse_args()
    report, optima, failures = Report(options.out, "optima"), known(options), 0
    warm_up(options.backend)
    for part in options.only:
        report.table(part, "Depth", "Minimum leaf size", "Errors", "Known", "Status", "Seconds")
        times, good = [], 0
        for case in (case for case in PARTS[part](options) if case[1] <= options.max_depth):
            name, depth, min_leaf = case
            X, y = load(options.data, name)
            model = ours(
                depth, min_samples_leaf=min_leaf, backend=options.backend, n_jobs=options.jobs
            )
            seconds, _ = time_fit(lambda model=model: model, X, y, most=1)
            found = errors(model, X, y)
            report.row(*case, found, optima.get(case, ""), model.result_.status, f"{seconds:.3f}")
            times.append(seconds)
            good += model.result_.optimal and found == optima.get(case, found)
        report.line(
            f"\n{part}: {good} of {len(times)} proven and equal to any known value; "
            f"{sum(times):.0f} s in all, {max(times):.0f} s at most"
        )
        failures += len(times) - good
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
