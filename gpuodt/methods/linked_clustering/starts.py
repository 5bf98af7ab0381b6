"""Clusterings to set out from."""

from __future__ import annotations

import numpy as np
from scipy.spatial.distance import cdist

from gpuodt.methods.linked_clustering.draft import Clustering, Draft, greedy_draft
from gpuodt.methods.linked_clustering.points import Ints
from gpuodt.methods.linked_clustering.problem import Problem

_ROUNDS = 10


def k_means(problem: Problem, random: np.random.Generator) -> Ints:
    """Lloyd's rounds from k-means++ seeds. Rows that are forced together move as one."""
    groups, n_clusters = problem.links.groups, problem.task.n_clusters
    sizes = np.bincount(groups)
    means = np.stack([np.bincount(groups, each) / sizes for each in problem.points.scaled.T], 1)
    seeds: list[int] = []
    reach = np.full(len(means), 1e9)
    for _ in range(n_clusters):
        problem.poll()
        chances = sizes * (reach + 1e-9)
        chances[seeds] = 0
        seeds.append(int(random.choice(len(means), p=chances / chances.sum())))
        reach = np.minimum(reach, cdist(means[seeds[-1:]], means, "sqeuclidean")[0])
    labels = cdist(means, means[seeds]).argmin(axis=1)
    labels[seeds] = np.arange(n_clusters)
    for _ in range(_ROUNDS):
        problem.poll()
        centres = np.stack([np.bincount(labels, sizes * each) for each in means.T], 1)
        moved = cdist(means, centres / np.bincount(labels, sizes)[:, None]).argmin(axis=1)
        if (moved == labels).all() or not problem.uses_all(moved):
            break
        labels = moved
    return np.asarray(labels[groups], np.intp)


def as_tree(problem: Problem, labels: Ints) -> Clustering:
    """A tree that comes close to these labels, and gives each cluster a leaf if it can."""
    ranks, depth = problem.points.ranks, problem.task.depth
    assert depth is not None
    problem.poll()
    draft = greedy_draft(ranks, labels, depth)
    leaves = draft.leaves(ranks)
    for cluster in np.setdiff1d(np.arange(problem.task.n_clusters), draft.clusters[leaves]):
        used = np.unique(leaves)
        spare = used[np.bincount(draft.clusters[used])[draft.clusters[used]] > 1]
        if len(spare):
            members = np.bincount(leaves, labels == cluster)[spare] / np.bincount(leaves)[spare]
            draft.clusters[spare[members.argmax()]] = cluster
    return Clustering(draft.clusters[leaves], draft)


def by_halves(problem: Problem) -> Clustering:
    """A tree that halves its rows at each node, to fill clusters where a greedy one ends early."""
    ranks, depth = problem.points.ranks, problem.task.depth
    assert depth is not None
    columns, cuts = np.zeros(2**depth - 1, np.intp), np.full(2**depth - 1, -1)
    members = [np.unique(ranks, axis=0)]
    for node in range(len(cuts)):
        problem.poll()
        rows = members[node]
        if len(rows):
            middle = np.sort(rows, axis=0)[len(rows) // 2]
            choices = np.stack([middle - 1, middle])  # [2, columns]
            lopsided = np.abs(2 * (rows[:, None] <= choices).sum(axis=0) - len(rows))
            side, columns[node] = np.unravel_index(lopsided.argmin(), lopsided.shape)
            cuts[node] = choices[side, columns[node]]
        is_left = rows[:, columns[node]] <= cuts[node]
        members += [rows[is_left], rows[~is_left]]
    used = np.cumsum([len(rows) > 0 for rows in members[len(cuts) :]])
    draft = Draft(columns, cuts, np.maximum(used - 1, 0) * problem.task.n_clusters // used[-1])
    return Clustering(draft.labels(ranks), draft)
