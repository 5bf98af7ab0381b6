"""What the benchmarks share: the data sets, the solvers and the tables."""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np

from gpuodt import OptimalTreeClassifier

_BOTH = (
    "anneal australian-credit breast-wisconsin diabetes german-credit heart-cleveland hypothyroid "
    "kr-vs-kp yeast"
)
DEPTH_4 = f"{_BOTH} vehicle pendigits htru2 magic04 spambase".split()
DEPTH_5 = f"{_BOTH} soybean vote".split()
LARGE = ["adult", "flights", "skin"]
MANY_CLASSES = ["default-credit", "wine-red", "letter"]
CP4IM = sorted(
    f"{_BOTH} audiology hepatitis ionosphere lymph mushroom pendigits primary-tumor segment "
    "soybean splice-1 tic-tac-toe vehicle vote zoo-1".split()
)


def parser(description, parts=(), data=True):
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    options.add_argument("--data", type=Path, required=data, help="holds binary/NAME.txt.gz")
    options.add_argument("--out", type=Path, default=Path(__file__).parent / "out")
    if parts:
        options.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    return options


@cache
def load(folder, name, kind="binary"):
    """0/1 features as int32, which every peer takes as they are, and labels from 0."""
    table = np.loadtxt(folder / kind / f"{name}.txt.gz", dtype=np.int32)
    return np.ascontiguousarray(table[:, 1:]), np.unique(table[:, 0], return_inverse=True)[1]


def binary_sets(folder):
    return sorted(path.name.removesuffix(".txt.gz") for path in folder.glob("binary/*.txt.gz"))


def generate(n_rows, n_tests, n_classes=2, seed=0):
    """Fair random bits, labelled by five of them, with a tenth of the labels redrawn."""
    rng = np.random.default_rng(seed)
    X = np.unpackbits(rng.integers(256, size=(n_rows, -(-n_tests // 8)), dtype=np.uint8), axis=1)
    rule = rng.permutation(np.arange(32, dtype=np.uint8) % n_classes)
    y = rule[np.packbits(X[:, :5], axis=1, bitorder="little")[:, 0]]
    noisy = rng.integers(10, size=n_rows, dtype=np.uint8) == 0
    y[noisy] = rng.integers(n_classes, size=noisy.sum())
    return X[:, :n_tests], y


def long_table(n_rows, n_columns, is_real=False, seed=0):
    """Correlated columns, and a target with interactions and noise."""
    rng = np.random.default_rng(seed)
    X, y = np.empty((n_rows, n_columns)), np.empty(n_rows, float if is_real else np.int8)
    slopes = rng.normal(size=n_columns - 4) / 3
    for first in range(0, n_rows, step := 1 << 16):
        part = X[first : first + step]
        part[:] = rng.normal(size=part.shape) + 0.5 * rng.normal(size=(len(part), 1))
        a, b, c, d = part.T[:4]
        value = a * b + np.sin(2 * c) + (d > 0.3) * a / 2 + part[:, 4:] @ slopes
        value += rng.logistic(size=len(part)) / 2
        y[first : first + step] = value if is_real else value > 0
    return X, y


def ours(depth, **parameters):
    defaults = {"backend": "cpu", "n_jobs": 1, "verbose": False}
    return OptimalTreeClassifier(depth, **defaults | parameters)


def peer(name, depth, limit):
    if name == "pystreed":
        from pystreed import STreeDClassifier

        return STreeDClassifier(max_depth=depth, cost_complexity=0, time_limit=limit)
    if name == "pycontree":
        from pycontree import ConTree

        return ConTree(max_depth=depth, time_limit=limit)
    from pytrees import DL85Classifier, rules

    # The strongest settings that we found. Restarts alone return unfinished trees.
    doubling = rules.DiscrepancyRule(step_strategy="exponential", base=2)
    restarts = rules.RestartRule(limit / 10)
    search = {
        "pytrees": {},
        "pytrees-lds": {"discrepancy": doubling},
        "pytrees-restart": {"discrepancy": rules.DiscrepancyRule(), "restart": restarts},
    }[name]
    return DL85Classifier(max_depth=depth, max_time=limit, heuristic="information_gain", **search)


def warm_up(backend="cpu"):
    """Compile or load each variant of the kernels."""
    for n_rows in (300, 40_000):
        for n_classes in (2, 3):
            ours(4, backend=backend).fit(*generate(n_rows, 8, n_classes))
    for n_tests in (20, 30):  # the subtree search, and the sweep that a root's children share
        ours(5, backend=backend).fit(*generate(600, n_tests))


def time_fit(make, X, y, seconds=1.0, most=9):
    """The median time of whole fits, repeated for about `seconds`, and the last model."""
    times = []
    while len(times) < most and sum(times) < seconds:
        model = make()
        started = time.perf_counter()
        model.fit(X, y)
        times.append(time.perf_counter() - started)
    return float(np.median(times)), model


def errors(model, X, y):
    return int((model.predict(X) != y).sum())


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(list(values)))))


class Report:
    """Markdown, printed as it comes and kept in the output folder."""

    def __init__(self, folder, name):
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"{name}.md"
        self.path.write_text("")

    def line(self, text=""):
        print(text, flush=True)
        with self.path.open("a") as file:
            print(text, file=file)

    def table(self, *headings):
        self.line()
        self.row(*headings)
        self.line("|---" * len(headings) + "|")

    def row(self, *cells):
        self.line("| " + " | ".join(map(str, cells)) + " |")
