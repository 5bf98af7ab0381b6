"""Raw tables: proofs, preparation, prediction and refusals, as a Markdown table.

python benchmarks/tables.py --data FOLDER [--only fits preparation prediction refusals]

FOLDER holds tables/adult.csv.gz and tables/nyc_flights.csv.gz, each with its label last.
"""

import argparse
import multiprocessing
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeClassifier

from gpuodt import OptimalTreeClassifier
from gpuodt.data.prepare import prepare
from gpuodt.data.selection import CandidateOptions
from gpuodt.data.table import open_table


def timed(work, repeats=1):
    """The least seconds over some runs, and the last result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def read(folder, name):
    frame = pd.read_csv(folder / "tables" / f"{name}.csv.gz")
    return frame.iloc[:, :-1], frame.iloc[:, -1]


def fit_table(folder, name, depth, numeric_only, backend):
    """Runs in a process of its own, so that the peak memory is this fit's."""
    X, y = read(folder, name)
    X = X.select_dtypes("number") if numeric_only else X
    model = OptimalTreeClassifier(depth, n_jobs=2, backend=backend, verbose=False)
    OptimalTreeClassifier(**model.get_params() | {"max_thresholds": 2}).fit(X, y)  # compiles
    seconds, _ = timed(lambda: model.fit(X, y))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    one_hot = pd.get_dummies(X)
    cart = DecisionTreeClassifier(max_depth=depth, random_state=0).fit(one_hot, y)
    return seconds, peak, model.result_, int((cart.predict(one_hot) != y).sum())


def fits(options):
    for name, depth, numeric_only, limit in [
        ("adult", 3, True, 10),
        ("adult", 4, False, 20),
        ("nyc_flights", 4, False, 60),
    ]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            job = pool.submit(fit_table, options.data, name, depth, numeric_only, options.backend)
            seconds, peak, result, cart = job.result()
        yield (
            f"{name}, {'numeric columns' if numeric_only else 'raw'}, depth {depth}, two threads",
            f"proven in {limit} s, " + ("under 1 GB" if numeric_only else "fewer errors than CART"),
            f"{result.status} in {seconds:.2f} s on {result.backend}, peak {peak / 1e6:,.0f} MB, "
            f"{result.objective:,.0f} errors (CART, one-hot: {cart:,})",
            result.optimal
            and seconds <= limit
            and (peak < 1e9 if numeric_only else result.objective < cart),
        )


def mixed_table(n_rows):
    """Columns: 12 real (4 with gaps), 6 integer, 6 text, 3 categorical, 2 boolean, 1 of times."""
    rng = np.random.default_rng(0)
    columns = {f"real{j}": rng.normal(size=n_rows) for j in range(12)}
    for j in range(4):
        columns[f"real{j}"][rng.random(n_rows) < 0.05] = np.nan
    columns |= {f"count{j}": rng.integers(0, 10 ** (1 + j), n_rows) for j in range(6)}
    for j, n_levels in enumerate([3, 5, 12, 40, 100, 500, 4, 20, 200]):
        levels = pd.Series(
            [f"level {k}" for k in range(n_levels)], dtype="str" if j < 6 else "category"
        )
        columns[f"text{j}"] = levels.array.take(rng.integers(0, n_levels, n_rows))
    columns |= {f"flag{j}": rng.random(n_rows) < 0.3 for j in range(2)}
    columns["time"] = rng.integers(1.6e9, 1.7e9, n_rows).astype("datetime64[s]")
    X = pd.DataFrame(columns, copy=False)
    score = X.real0.fillna(1) + X.real5 * X.flag0 + (X.text2 < "level 4") - X.count1 / 50
    return X, score + rng.normal(size=n_rows) > 0


def time_preparation(n_rows):
    X, y = mixed_table(n_rows)
    return timed(
        lambda: prepare(X, open_table(X), y, CandidateOptions(max_depth=4)).bits.n_tests, 2
    )


def preparation(options):
    rows = options.rows
    small, n_tests = time_preparation(rows)
    work = f"preparing {rows:,} rows x 30 mixed columns, depth 4"
    yield work, "3 s a million", f"{small:.2f} s, {n_tests} tests", small <= 3e-6 * rows
    large, n_tests = time_preparation(10 * rows)
    measured = f"{large:.2f} s, {large / small:.1f} times, {n_tests} tests"
    yield "ten times the rows", "at most 12 times the time", measured, large <= 12 * small


def prediction(options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(options.rows, 20))
    y = X[:5000, :6].sum(axis=1) > 0
    model = OptimalTreeClassifier(4, max_thresholds=4, backend=options.backend).fit(X[:5000], y)
    cart = DecisionTreeClassifier(max_depth=4, random_state=0).fit(X[:5000], y)
    for table in (X, X.astype(np.float32)):
        ours, theirs = (timed(lambda m=m, t=table: m.predict(t), 5)[0] for m in (model, cart))
        yield (
            f"`predict`, {len(X):,} rows x 20 {table.dtype} columns, depth 4",
            "within twice scikit-learn's time",
            f"{ours * 1e3:.0f} ms, against {theirs * 1e3:.0f} ms",
            ours <= 2 * theirs,
        )


def refusals(options):
    rng, n_rows = np.random.default_rng(0), options.rows
    x = rng.normal(size=(n_rows, 1))
    y = x[:, 0] + rng.normal(size=n_rows) > 0
    ids = pd.DataFrame({"id": [f"row {k}" for k in range(n_rows)], "x": x[:, 0]})
    for work, changes, table, labels in [
        ("a column of unique IDs", {}, ids, y),
        ("too many tests", {"max_thresholds": None}, x, y),
        ("too many classes", {}, x, np.arange(n_rows)),
    ]:
        model = OptimalTreeClassifier(2, backend=options.backend, **changes)
        started = time.perf_counter()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                model.fit(table, labels)
                message = " ".join(str(warning.message) for warning in caught)
            except ValueError as error:
                message = str(error)
        seconds = time.perf_counter() - started
        measured = f"{seconds:.2f} s: {message}"
        yield f"{work}, {n_rows:,} rows", "a message in 3 s", measured, message and seconds <= 3


def main():
    parts = {part.__name__: part for part in (fits, preparation, prediction, refusals)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--rows", type=int, default=10**6, help="of the generated tables")
    options = parser.parse_args()
    print("| Work | Target | Measured | Met |\n|---|---|---|---|")
    for name in options.only:
        for *cells, met in parts[name](options):
            print("|", " | ".join([*cells, "yes" if met else "**no**"]), "|", flush=True)


if __name__ == "__main__":
    main()
