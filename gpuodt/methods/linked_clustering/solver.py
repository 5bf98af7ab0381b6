"""A table and links go in; a tree, its labels and what is proven about them come out."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpuodt.data.table import Table
from gpuodt.errors import NoTreeFoundError
from gpuodt.methods.ending import Ending
from gpuodt.methods.linked_clustering.conflicts import check_links
from gpuodt.methods.linked_clustering.draft import Clustering
from gpuodt.methods.linked_clustering.links import Links, read_pairs
from gpuodt.methods.linked_clustering.outcome import build
from gpuodt.methods.linked_clustering.points import Ints, Poll, read_points
from gpuodt.methods.linked_clustering.problem import Problem, Task
from gpuodt.methods.linked_clustering.sat import BACKEND, pysat
from gpuodt.methods.linked_clustering.search import Scored, Search
from gpuodt.methods.linked_clustering.starts import as_tree
from gpuodt.search.budget import Budget
from gpuodt.search.options import SearchOptions
from gpuodt.search.result import Result
from gpuodt.tree import Tree

_GUARANTEES = {
    "diameter": "no diameter is more than {0:g} smaller",
    "split": "no split is more than {0:g} larger",
    "pareto": "diameter and split are each within {0:g} of one Pareto-optimal clustering",
}


def pose(table: Table, must_link: Any, cannot_link: Any, task: Task, poll: Poll) -> Problem:
    n_rows, n_columns = table.shape
    if task.depth is not None and (task.depth >= n_rows - 1 or task.n_clusters == 1):
        task = replace(task, depth=None)  # such a depth rules nothing out
    task.check_size(n_rows, n_columns)
    must = read_pairs(must_link, "must_link", n_rows)
    cannot = read_pairs(cannot_link, "cannot_link", n_rows)
    points = read_points(table, poll)
    return Problem(points, Links.of(points.ranks, must, cannot), task, poll)


def solve(
    table: Table, must_link: Any, cannot_link: Any, task: Task, options: SearchOptions
) -> tuple[Tree, Ints, Result]:
    pysat()
    budget, search = Budget(options), None
    with budget.until(math.inf):
        problem = pose(table, must_link, cannot_link, task, budget.poll)

    def work() -> None:
        nonlocal search
        check_links(problem)
        search = Search(problem, budget)
        search.run()
        assert search.best is not None
        search.best = _simplified(problem, search.best)

    ending = Ending(budget, work)
    if search is None or search.best is None:
        if ending.status == "interrupted":
            raise KeyboardInterrupt
        raise NoTreeFoundError(
            f"The time limit of {options.time_limit:g} s ran out {_unfinished(problem, search)}"
        )
    (clustering, score), is_done = search.best, search.is_done
    tree, labels = build(problem.points, clustering)
    shape = "of any depth" if task.depth is None else f"of depth at most {task.depth}"
    details = {
        "verdict": "optimal" if is_done else "feasible",
        "diameter": score.diameter,
        "split": score.split,
        "epsilon": task.epsilon,
        "guarantee": _GUARANTEES[task.objective].format(task.epsilon) if is_done else None,
        "n_distance_classes": problem.distances.n_classes,
        **search.sizes,
    }
    scope = (
        f"trees {shape} over all thresholds that honour the links and fill {task.n_clusters} "
        f"cluster{'s' * (task.n_clusters > 1)}, with distances in classes {task.epsilon:g} wide"
    )
    result = ending.result(score.cost, search.lower_bound, scope, ("pysat", BACKEND), details)
    return tree, labels, result


def _unfinished(problem: Problem, search: Search | None) -> str:
    """What the fit was doing when it ended without a clustering, and what would help."""
    task, links = problem.task, problem.links
    if search is None:
        return (
            f"while it was unknown whether {task.n_clusters} clusters are enough for the "
            "cannot-links. Raise time_limit or n_clusters."
        )
    aim = "honours the links" if len(links.must) + len(links.cannot) else "fills every cluster"
    if not search.has_distances:
        return (
            f"while the distances between {len(problem.points):,} rows were sorted, so it is "
            f"unknown whether a clustering {aim}. Raise time_limit, or fit on fewer rows."
        )
    if task.depth is None:
        return f"before a clustering that {aim} was found, though there is one. Raise time_limit."
    return (
        f"while it was unknown whether a tree of depth {task.depth} {aim}. Raise time_limit or "
        "max_depth."
    )


def _simplified(problem: Problem, best: Scored) -> Scored:
    """Drop splits, from the top down, while the links hold and the cost stays."""
    if best.clustering.draft is None:
        return best
    ranks, draft = problem.points.ranks, best.clustering.draft
    greedy = as_tree(problem, best.clustering.labels)
    if greedy.draft is not None and (greedy.labels == best.clustering.labels).all():
        draft = min(draft, greedy.draft, key=lambda each: len(np.unique(each.leaves(ranks))))
    best = Scored(best.clustering._replace(draft=draft), best.score)
    for node in range(len(draft.cuts)):
        for cut in (-1, len(ranks)):
            problem.poll()
            trial = draft.copy()
            trial.cuts[node] = cut
            labels, score = trial.labels(ranks), best.score
            if (labels != best.clustering.labels).any():
                if not problem.admits(labels):
                    continue
                score = problem.score(labels)
            if score.cost <= best.score.cost:
                draft, best = trial, Scored(Clustering(labels, trial), score)
                break
    return best
