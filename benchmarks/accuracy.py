"""Held-out scores beside CART's, as Markdown tables.

python benchmarks/accuracy.py --data FOLDER [--only PART ...] [--tables NAME ...]

FOLDER holds tables/NAME.csv.gz, each with its label last. CART sees text one-hot encoded.

accuracy: OptimalTreeClassifierCV. Each table is cut to 5,000 rows, and a quarter of those is held
  out. Both learners choose their depth and leaves on the same three folds, and prefer the smaller
  tree on a tie. CART is tuned twice: within the same depth, and with depths up to 12.
brier: objective="brier" with at least 20 rows a leaf, and CART with the same limits, on the tables
  of over 4,000 rows.
auc: OptimalTreeClassifierCV(scoring="roc_auc") on the smaller tables. CART's depth, leaves and
  minimum leaf size are tuned for the same score on the same five folds.

The last two give the mean AUC over several splits, which hold out 30%. With more than two classes
it is the mean for each against the rest.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.tree import DecisionTreeClassifier

from gpuodt import OptimalTreeClassifier, OptimalTreeClassifierCV

TABLES = """
adult bank_marketing car default_credit glass htru2 ionosphere iris letter libras magic04
nyc_flights pima_diabetes seeds seismic_bumps shuttle skin spambase statlog_satellite
tic_tac_toe wine
"""
LARGE = """
adult bank_marketing default_credit htru2 letter magic04 nyc_flights shuttle skin spambase
statlog_satellite
"""
SMALL = """
car fcps_chainlink fcps_lsun fcps_target fcps_wingnut glass ionosphere iris libras pima_diabetes
seeds seismic_bumps tic_tac_toe wine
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


def accuracy_table(options):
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
    for name in options.tables or TABLES.split():
        n_rows, scores, words = compare(options.data / "tables" / f"{name}.csv.gz", options)
        every.append(scores)
        print(f"| {name} | {n_rows:,} | {cells(scores)} | {words} |", flush=True)
    print(f"| mean | | {cells(np.mean(every, axis=0))} | |\n")
    accuracy = np.array(every)[:, :, 0]
    for rival, words in ((1, depth), (2, "depth ≤ 12")):
        lead = np.sign(accuracy[:, 0] - accuracy[:, rival])
        wins, ties, losses = ((lead == sign).sum() for sign in (1, 0, -1))
        print(f"Against CART of {words}: better on {wins}, equal on {ties}, worse on {losses}.")


def auc(model, X, y):
    """Over the classes that both the model and these rows have."""
    areas, ranks = [], rankdata(model.predict_proba(X), axis=0)
    for label, own in zip(model.classes_, ranks.T, strict=True):
        if 0 < (n := np.count_nonzero(y == label)) < len(y):
            areas.append((own[y == label].sum() - n * (n + 1) / 2) / n / (len(y) - n))
    return np.mean(areas)


def brier_pair(options):
    limits = {"max_depth": options.depth, "min_samples_leaf": 20}
    ours = OptimalTreeClassifier(objective="brier", backend=options.backend, **limits)
    return ours, DecisionTreeClassifier(random_state=0, **limits)


def tuned_pair(options):
    depth = options.depth
    grid = [
        {"max_depth": [d], "max_leaf_nodes": [n], "min_samples_leaf": [50, 20, 5, 1]}
        for n, d in sorted((n, d) for d in range(1, depth + 1) for n in range(d + 1, 2**d + 1))
    ]
    ours = OptimalTreeClassifierCV(depth, scoring="roc_auc", backend=options.backend)
    return ours, GridSearchCV(DecisionTreeClassifier(random_state=0), grid, scoring=auc)


def auc_table(options, title, names, make_pair, target):
    print(f"\n| {title} | Rows | gpuodt | CART | Lead | Its standard error |\n|---|{'--:|' * 5}")
    means = []
    for name in options.tables or names.split():
        frame = pd.read_csv(options.data / "tables" / f"{name}.csv.gz")
        X, y = frame.iloc[:, :-1], frame.iloc[:, -1].to_numpy()
        tables, scores = (X, pd.get_dummies(X).astype(np.float32).to_numpy()), []
        for seed in range(options.splits):
            parts = train_test_split(*tables, y, test_size=0.3, stratify=y, random_state=seed)
            for model, train, test in zip(
                make_pair(options), parts[:4:2], parts[1:4:2], strict=True
            ):
                scores.append(auc(model.fit(train, parts[4]), test, parts[5]))
        scores = np.reshape(scores, (-1, 2))
        means.append(mean := scores.mean(axis=0))
        error = (scores[:, 0] - scores[:, 1]).std() / np.sqrt(max(len(scores) - 1, 1))
        numbers = f"{mean[0]:.4f} | {mean[1]:.4f} | {mean[0] - mean[1]:+.4f} | {error:.4f}"
        print(f"| {name} | {len(y):,} | {numbers} |", flush=True)
    ours, cart = np.mean(means, axis=0)
    print(f"| mean; the target is {target:+} | | {ours:.4f} | {cart:.4f} | {ours - cart:+.4f} | |")


PARTS = {
    "accuracy": accuracy_table,
    "brier": lambda options: auc_table(options, "Brier, leaves of 20", LARGE, brier_pair, 0.008),
    "auc": lambda options: auc_table(options, "Tuned for AUC", SMALL, tuned_pair, -0.005),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--depth", type=int, default=3)
    parser.add_argument("--splits", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=10, help="for each fit of 'accuracy'")
    parser.add_argument("--backend", default="cpu")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The least populated class")
    for part in options.only:
        PARTS[part](options)


if __name__ == "__main__":
    main()
