"""The whole published encoding, for a MaxSAT solver that reads WCNF."""

from __future__ import annotations

import gzip
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuodt.data.files import replace_atomically
from gpuodt.methods.linked_clustering import clauses
from gpuodt.methods.linked_clustering.distances import Pairs
from gpuodt.methods.linked_clustering.formula import Formula, Objective
from gpuodt.methods.linked_clustering.links import graph
from gpuodt.methods.linked_clustering.points import Ints
from gpuodt.methods.linked_clustering.problem import Problem


def encode(
    problem: Problem, sink: Callable[[Ints], None], proper_cuts: bool = False
) -> tuple[Formula, Ints]:
    """Stream the hard clauses. Returns the literals of the soft ones, each a unit of weight 1."""
    task, ranks = problem.task, problem.points.ranks
    formula = Formula(sink, problem.poll, ranks, task.n_clusters, task.depth, np.arange(len(ranks)))
    if proper_cuts and formula.tree:
        formula.add(clauses.proper_cuts(formula.tree, ranks))
    formula.add(clauses.first_appearance(formula.above))
    formula.add([formula.above[None, :, -1]])  # so numbered, all are used if the last is
    formula.add_links(problem.links.needed if task.smart_pairs else problem.links)
    objective = Objective(formula, problem)
    objective.add_all_classes()
    if not task.smart_pairs:
        objective.add_all_pairs()
    if task.smart_pairs and task.by_diameter:
        if problem.linked_width:
            formula.add([clauses.block(objective.may_share(np.array([problem.linked_width])))])
        for pairs in _diameter_pass(problem):
            objective.limit_diameter(pairs)
    if task.smart_pairs and task.by_split:
        kept, ceiling = problem.merges
        objective.limit_split(kept)
        formula.add([clauses.block(-objective.must_share(np.array([ceiling])))])
    return formula, np.concatenate([-objective.may_share.variables, objective.must_share.variables])


def _diameter_pass(problem: Problem) -> Iterator[Pairs]:
    """The longest pair between each two groups, unless they are apart or its class is forced.

    The pass merges nothing, so these are the pairs that a walk by falling distance would keep.
    """
    distances, links = problem.distances, problem.links
    apart = graph(np.sort(links.groups[links.cannot], axis=1), links.n_groups)
    for group in range(links.n_groups - 1):
        wanted = np.arange(links.n_groups) > group
        wanted[apart[group].indices] = False
        others = np.flatnonzero(wanted[links.groups])
        best = Pairs(np.column_stack([others, others]), np.full(len(others), -1.0))
        for part, block in distances.blocks(np.flatnonzero(links.groups == group), others):
            longer = block.max(axis=0) > best.lengths
            best.rows[longer, 0] = part[block.argmax(axis=0)[longer]]
            best.lengths[longer] = block.max(axis=0)[longer]
        order = np.argsort(-best.lengths, kind="stable")
        best = best.take(order[np.unique(links.groups[others[order]], return_index=True)[1]])
        yield best.take(distances.class_of(best.lengths) > problem.linked_width)


def write(problem: Problem, path: str | os.PathLike[str], proper_cuts: bool) -> int:
    """In the form of the MaxSAT Evaluations since 2022. Returns the number of clauses."""
    opener: Any = gzip.open if os.fspath(path).lower().endswith(".gz") else open
    with replace_atomically(path) as temporary, opener(temporary, "wt", encoding="ascii") as file:

        def put(block: Ints, weight: str = "h") -> None:
            line = f"{weight} {'%d ' * block.shape[1]}0\n"
            file.write(line * len(block) % tuple(block.ravel().tolist()))

        steps = problem.task.n_clusters - 1
        file.write(
            f"c gpuodt: {len(problem.points)} rows in {steps + 1} clusters, counted from 0\n"
            f"c the cluster of row i is the number of true variables "
            f"from {steps} * i + 1 to {steps} * i + {steps}\n"
        )
        formula, soft = encode(problem, put, proper_cuts)
        for part in np.array_split(soft, len(soft) // 65536 + 1):
            put(part[:, None], "1")
    return formula.n_clauses + len(soft)
