"""Clustering under links by trying every tree, in plain Python."""

import math
from functools import cache
from itertools import combinations

import numpy as np


def pair_distances(X):
    X = np.asarray(X, float)
    scaled = (X - X.min(axis=0)) / np.where(np.ptp(X, axis=0), np.ptp(X, axis=0), 1) * 100
    return {
        (i, h): math.sqrt(sum((scaled[i] - scaled[h]) ** 2))
        for i, h in combinations(range(len(X)), 2)
    }


def class_starts(distances, epsilon):
    starts = []
    for length in sorted(distances.values()):
        if not starts or length > starts[-1] + epsilon:
            starts.append(length)
    return starts


def measure(distances, labels):
    """The diameter, which is -1 if no rows share a cluster, and the split."""
    inside = [length for (i, h), length in distances.items() if labels[i] == labels[h]]
    across = [length for (i, h), length in distances.items() if labels[i] != labels[h]]
    return max(inside, default=-1), min(across, default=math.inf)


def cost(starts, diameter, split, objective):
    may_share = sum(start <= diameter for start in starts)
    must_share = sum(start <= split for start in starts) - 1
    return (objective != "split") * may_share + (objective != "diameter") * (
        len(starts) - must_share
    )


def honours(labels, must, cannot):
    return all(labels[i] == labels[h] for i, h in must) and all(
        labels[i] != labels[h] for i, h in cannot
    )


def partitions(n_rows, n_clusters, begun=()):
    used = max(begun, default=-1) + 1
    if len(begun) == n_rows:
        yield from [begun] * (used == n_clusters)
        return
    for label in range(min(used + 1, n_clusters)):
        yield from partitions(n_rows, n_clusters, (*begun, label))


def has_tree(X, labels, depth):
    @cache
    def parts(rows, depth):
        if len({labels[row] for row in rows}) == 1:
            return True
        return depth > 0 and any(
            parts(tuple(row for row in rows if column[row] <= cut), depth - 1)
            and parts(tuple(row for row in rows if column[row] > cut), depth - 1)
            for column in columns
            for cut in sorted({column[row] for row in rows})[:-1]
        )

    columns = np.asarray(X).T.tolist()
    return parts(tuple(range(len(X))), len(X) if depth is None else depth)


def feasible(X, n_clusters, depth, must, cannot):
    return [
        labels
        for labels in partitions(len(X), n_clusters)
        if honours(labels, must, cannot) and has_tree(X, labels, depth)
    ]
