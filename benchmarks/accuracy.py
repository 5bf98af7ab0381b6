"""Held-out accuracy and leaves of OptimalTreeClassifierCV beside a tuned CART, as a Markdown table.

python benchmarks/accuracy.py --data FOLDER [--tables NAME ...]

FOLDER holds tables/NAME.csv.gz, each with its label last. Each table is cut to 5,000 rows, and a
quarter of those is held out. Both learners choose their depth and leaves on the same three folds,
and prefer the smaller tree on a tie. CART sees text one-hot encoded, and is tuned twice: within the
same depth, and with depths up to 12.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.tree import DecisionTreeClassifier

from gpuodt import OptimalTreeClassifierCV

TABLES = """
adult bank_marketing car default_credit glass htru2 ionosphere iris letter libras magic04
nyc_flights pima_diabetes seeds seismic_bumps shuttle skin spambase statlog_satellite
tic_tac_toe wine
"""
MAX_ROWS = 5000
FOLDS = StratifiedKFold(3, shuffle=True, random_state=0)


def tuned_cart(X, y, depth, deep):
    pairs = [(n, d) for d in range(1, depth + 1) for n in range(d + 1, 2**d + 1)]
    if deep:
        pairs += [(n, d) for d in (6, 12) for n in (4, 8, 16, 32, 64, 128, 256, 512) if n <= 2**d]
    grid = [{"max_leaf_nodes": [n], "max_depth": [d]} for n, d in sorted(set(pairs))]
    return GridSearchCV(DecisionTreeClassifier(random_state=0), grid, cv=FOLDS).fit(X, y)


def compare(path, options):
    """Accuracy and leaves of the three learners, and words on gpuodt's searches."""
    frame = pd.read_csv(path)
    frame = frame.sample(min(len(frame), MAX_ROWS), random_state=0)
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()
    train, test = train_test_split(np.arange(len(y)), test_size=0.25, random_state=0)
    model = OptimalTreeClassifierCV(
        options.depth, cv=FOLDS, time_limit=options.seconds, backend=options.backend, n_jobs=1
    )
    started = time.perf_counter()
    model.fit(X.iloc[train], y[train])
    seconds = time.perf_counter() - started
    scores = [(model.score(X.iloc[test], y[test]), model.get_n_leaves())]
    one_hot = pd.get_dummies(X).to_numpy(np.float32)
    for deep in (False, True):
        cart = tuned_cart(one_hot[train], y[train], options.depth, deep).best_estimator_
        scores.append((cart.score(one_hot[test], y[test]), cart.get_n_leaves()))
    proven = model.result_.optimal
    return len(y), np.array(scores), f"{seconds:.1f} s" + ("" if proven else ", not all proven")


def cells(scores):
    return " | ".join(f"{accuracy:.1%} | {leaves:.3g}" for accuracy, leaves in scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--tables", nargs="+", default=TABLES.split())
    parser.add_argument("--depth", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=10, help="for each table's gpuodt fit")
    parser.add_argument("--backend", default="cpu")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The least populated class")
    # Compile before the first timed fit, for two classes and for more.
    for n_classes in (2, 3):
        X, y = np.random.default_rng(0).random((60, 3)), np.arange(60) % n_classes
        OptimalTreeClassifierCV(options.depth, max_thresholds=3, backend=options.backend).fit(X, y)

    depth = f"depth ≤ {options.depth}"
    print(
        f"| Table | Rows | gpuodt, {depth} | Leaves | CART, {depth} | Leaves | CART, depth ≤ 12 "
        f"| Leaves | gpuodt's fit |\n|---|{'--:|' * 7}---|"
    )
    every = []
    for name in options.tables:
        n_rows, scores, words = compare(options.data / "tables" / f"{name}.csv.gz", options)
        every.append(scores)
        print(f"| {name} | {n_rows:,} | {cells(scores)} | {words} |", flush=True)
    print(f"| mean | | {cells(np.mean(every, axis=0))} | |\n")
    accuracy = np.array(every)[:, :, 0]
    for rival, words in ((1, depth), (2, "depth ≤ 12")):
        lead = np.sign(accuracy[:, 0] - accuracy[:, rival])
        wins, ties, losses = ((lead == sign).sum() for sign in (1, 0, -1))
        print(f"Against CART of {words}: better on {wins}, equal on {ties}, worse on {losses}.")


if __name__ == "__main__":
    main()
