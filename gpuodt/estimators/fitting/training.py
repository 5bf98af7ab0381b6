"""The steps on either side of the search: a table goes in, and a tree in its terms comes out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Self

import numpy as np

from gpuodt import search
from gpuodt.data.prepare import (
    ClassTarget,
    Prepared,
    prepare,
    prepare_for,
    prepare_packed,
    with_bitsets,
)
from gpuodt.data.ranks import Ranks
from gpuodt.data.table import Table, check_shape, on_host, open_table, take_rows
from gpuodt.estimators.fitting.parameters import Settings
from gpuodt.estimators.tasks.task import Task
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.recount import rows_by_node
from gpuodt.search.result import Result, Solution
from gpuodt.tree import Tree
from gpuodt.tree.building import build_tree
from gpuodt.tree.outcomes import Classes, Outcome
from gpuodt.tree.wording import counted


class NoTree(Enum):
    """Why a number of leaves has no tree under the constraints."""

    INFEASIBLE = "it is proven that there is none"
    NOT_FOUND = "the search stopped before it met one"


@dataclass(frozen=True)
class Training:
    """A table that is ready for the search. Without a task, the search counts its classes."""

    prepared: Prepared
    task: Task | None = None

    @property
    def n_rows(self) -> int:
        return self.prepared.bits.n_rows

    @property
    def objective(self) -> Any:
        return self.task and self.task.objective

    def problem(self, settings: Settings) -> Problem:
        """With the settings that are shares of this table turned into its units."""
        return settings.priced(self._penalty_base).for_rows(self.n_rows)

    def _penalty_base(self) -> float:
        return self.task.penalty_base() if self.task else self.n_rows

    def with_bitsets(self, settings: Settings, kept: Sequence[int]) -> Self:
        """For a search that cannot use ranked rows. `kept` are the cuts of the fitted tree."""
        wanted = settings.wanted(self.n_rows)
        return replace(self, prepared=with_bitsets(self.prepared, self.objective, wanted, kept))

    def solve(self, problem: Problem, options: SearchOptions) -> Solution:
        problem = replace(problem, objective=self.objective) if self.task else problem
        return search.solve(self.prepared.bits, problem, options)

    def refine(
        self, problem: Problem, settings: Settings, solution: Solution
    ) -> tuple[Self, Solution]:
        """After `solve`, the further rounds on chosen cuts. The tree's tests join the table's."""
        prepared = self.prepared
        if not prepared.raw:
            return self, solution
        # A subclass asks more of a tree than those rounds know of.
        if (
            type(self) is not Training
            or settings.needs_bitsets != ""
            or not solution.result.optimal
        ):
            return replace(self, prepared=replace(prepared, raw=None)), solution
        from gpuodt.methods.refinement import refine

        scope = describe_scope(problem, prepared.bits.n_tests, False, prepared.words)
        problem = replace(problem, objective=self.objective)
        prepared, (nodes, result), words = refine(prepared, problem, settings.options, solution)
        return replace(self, prepared=prepared), Solution(
            nodes, replace(result, scope=scope + words)
        )

    def solve_sizes(self, problem: Problem, options: SearchOptions) -> Sequence[Solution | NoTree]:
        """For 1, 2, ... leaves."""
        problem = replace(problem, objective=self.objective)
        return search.solve_sizes(self.prepared.bits, problem, options)

    def conclude(
        self, problem: Problem, options: SearchOptions, solution: Solution
    ) -> tuple[Tree, Result, dict[str, Any]]:
        """The tree, its result, and any further fitted attributes."""
        if self.task is None:
            return *conclude(self.prepared, problem, options, solution), {}
        members = rows_by_node(self.prepared.bits, solution.nodes)
        outcome = self.task.outcome(members, solution)
        tree, result = conclude(self.prepared, problem, options, solution, outcome)
        return tree, result, self.task.attributes(tree, members)


def open_rows(X: Any) -> tuple[Any, Table]:
    """The table on the host, and the view of it."""
    X = on_host(X)
    return X, open_table(X)


def prepare_task(X: Any, table: Table, task: Task, settings: Settings, **changes: Any) -> Training:
    """`changes` are to the `CandidateOptions`."""
    if task.kept is not None:
        X, table = open_rows(take_rows(X, task.kept))
    share = 0.0 if task.objective.leaf_seconds else settings.share_of(task.penalty_base)
    wanted = replace(settings.wanted(table.shape[0]), penalty_share=share, **changes)
    return Training(prepare_for(X, table, task.objective, wanted), task)


def prepare_input(X: Any, y: Any, settings: Settings) -> Prepared:
    if interface := getattr(X, "__cuda_array_interface__", None):
        from gpuodt.backends.cuda import pack_on_device

        shape, dtype = interface["shape"], np.dtype(interface["typestr"])
        check_shape(shape)
        if (packed := pack_on_device(X)) is not None:
            return prepare_packed(packed, shape[1], dtype, None, ClassTarget.read(y, shape[0]))
    table = open_table(X)
    return prepare(X, table, y, settings.wanted(table.shape[0]))


def conclude(
    prepared: Prepared,
    problem: Problem,
    options: SearchOptions,
    solution: Solution,
    outcome: Outcome | None = None,
) -> tuple[Tree, Result]:
    nodes = solution.nodes
    outcome = outcome or Classes.of(nodes.counts, prepared.classes)
    tests = enumerate(nodes.test.tolist())
    splits = {node: prepared.condition(test) for node, test in tests if test >= 0}
    tree = build_tree(prepared.schema, splits, nodes.children, outcome, outcome.weights)
    bits = prepared.bits
    n_tests = bits.n_cuts if isinstance(bits, Ranks) else bits.n_tests
    scope = solution.result.scope or describe_scope(
        problem, n_tests, isinstance(bits, Ranks), prepared.words
    )
    return tree, replace(solution.result, scope=scope, seconds=options.clock() - options.started)


def describe_scope(problem: Problem, n_tests: int, are_cuts: bool, words: str) -> str:
    """Which trees a proof covers. The cuts of ranked rows need not be distinct."""
    limits = ["any depth" if problem.max_depth is None else f"depth at most {problem.max_depth}"]
    if problem.max_leaves is not None:
        limits.append(f"at most {counted(problem.max_leaves, 'leaf', 'leaves')}")
    if problem.min_leaf > 1:
        limits.append(f"at least {problem.min_leaf:,} rows a leaf")
    tests = counted(n_tests, "test" if are_cuts else "distinct test")
    over = f"{tests} ({words})" if words else "any tests"
    return f"all trees of {', '.join(limits)}, over {over}"
