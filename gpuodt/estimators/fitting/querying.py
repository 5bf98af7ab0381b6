"""Training under constraints or a metric, and the queries that give several trees."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from gpuodt.constraints import Fairness, LDiversity
from gpuodt.data.bitsets import regroup
from gpuodt.data.labels import Labels
from gpuodt.data.ranks import Ranks
from gpuodt.data.table import open_table, take_rows
from gpuodt.errors import InfeasibleError, NoTreeFoundError
from gpuodt.estimators.fitting.parameters import Settings
from gpuodt.estimators.fitting.training import NoTree, Training
from gpuodt.estimators.tasks.classification import ClassTask, OwnClassTask, Weighed
from gpuodt.methods.queries import answers
from gpuodt.methods.queries.conclusion import audited, solution_of
from gpuodt.methods.queries.hull import best_on_hull
from gpuodt.methods.queries.requirements import Labelled, Requirements
from gpuodt.methods.queries.subject import Subject
from gpuodt.search import Interrupted, series
from gpuodt.search.budget import Budget
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.recount import rows_by_node
from gpuodt.search.result import Result, Solution
from gpuodt.tree import Tree


@dataclass(frozen=True, kw_only=True)
class QueryTraining(Training):
    subject: Subject

    @classmethod
    def of(cls, training: Training, requirements: Requirements, X: Any = None) -> QueryTraining:
        """`X` is the user's table, which only constraints need."""
        prepared, task = training.prepared, training.task
        if task is None:
            bits, numbers = regroup(prepared.bits)
            task = ClassTask(Weighed(Labels(prepared.classes, numbers), None, None))
            prepared = replace(prepared, bits=bits)
        labelled = None
        if isinstance(task, ClassTask) and not isinstance(task, OwnClassTask):
            labelled = Labelled(task.classes, task.numbers, task.weights, task.costs)
        if not requirements.plain:
            rows = X if task.kept is None else take_rows(X, task.kept)
            requirements.read(open_table(rows), labelled)
        metric = task.metric if isinstance(task, ClassTask) else None
        subject = Subject(prepared, task.objective, requirements, labelled, task.kept, metric)
        return cls(prepared, task, subject=subject)

    def with_bitsets(self, settings: Settings, kept: Sequence[int]) -> Self:
        requirements = self.subject.requirements
        settings = settings._replace(
            restriction=requirements.restriction, min_leaf=requirements.min_leaf
        )
        prepared = super().with_bitsets(settings, kept).prepared
        return replace(self, prepared=prepared, subject=replace(self.subject, prepared=prepared))

    def _penalty_base(self) -> float:
        """For a metric, the score that is lost by getting every row wrong."""
        if not self.subject.metric:
            return super()._penalty_base()
        loss = self.subject.metric_loss
        right, wrong = loss(np.array([0, loss.negatives]), np.array([0, loss.positives]))
        return float(wrong - right)

    @property
    def _plain(self) -> bool:
        return self.subject.requirements.plain and not self.subject.metric

    def check(self, problem: Problem) -> Problem:
        """The problem with the constraints' minimum leaf size, unless they rule out every tree."""
        requirements = self.subject.requirements
        if requirements.min_leaf > self.n_rows:
            raise answers.infeasible(requirements.describe())
        _check_root(requirements)
        return replace(problem, min_leaf=max(problem.min_leaf, requirements.min_leaf))

    def solve(self, problem: Problem, options: SearchOptions) -> Solution:
        problem, subject = self.check(problem), self.subject
        # F1 and MCC alone need no listing, and ordinary searches are the better to save or spread.
        is_spread = bool(options.checkpoint) or options.client is not None
        is_named = subject.metric and isinstance(subject.metric.score, str)
        on_hull = is_spread and is_named and subject.requirements.plain
        if self._plain or on_hull or isinstance(self.prepared.bits, Ranks):
            try:
                solve = partial(best_on_hull, subject) if subject.metric else super().solve
                return audited(subject, solve(problem, options))
            except Interrupted as stop:
                raise Interrupted(audited(subject, stop.solution)) from None
        (found,), result, interrupted, free, *_ = answers.best_trees(subject, problem, options)
        solution = solution_of(subject, found, result, free, problem.split_penalty)
        if interrupted:
            raise Interrupted(solution)
        return solution

    def solve_sizes(self, problem: Problem, options: SearchOptions) -> Sequence[Solution | NoTree]:
        if self._plain:
            sizes = super().solve_sizes(self.check(problem), options)
            return [s if isinstance(s, NoTree) else audited(self.subject, s) for s in sizes]
        limit = options.time_limit
        last = self.solve(problem, replace(options, time_limit=limit and limit / 2))

        def of_size(leaves: int, smaller: Solution | None) -> tuple[Solution | NoTree, bool]:
            try:
                found = self.solve(replace(problem, max_leaves=leaves), options)
            except (InfeasibleError, NoTreeFoundError) as error:
                why = NoTree.INFEASIBLE if isinstance(error, InfeasibleError) else NoTree.NOT_FOUND
                return series.standing_in(smaller, last) if smaller else why, False
            if smaller and found.result.objective > smaller.result.objective:
                # A proven tree can be the worse one by rounding alone.
                found = smaller if found.result.optimal else series.standing_in(smaller, last)
            return found, found.result.objective <= last.result.objective

        return series.frontier(last, of_size, lambda: Budget(options).left() <= 0)

    def conclude(
        self, problem: Problem, options: SearchOptions, solution: Solution
    ) -> tuple[Tree, Result, dict[str, Any]]:
        tree, result, attributes = super().conclude(problem, options, solution)
        if (labels := solution.nodes.labels) is not None:
            outcome = tree.by_class
            tree.outcome = replace(outcome, chosen=np.where(labels < 0, outcome.chosen, labels))
        if named := self.subject.requirements.describe():
            result = replace(result, scope=f"{result.scope}, that meet {named}")
        return tree, self.with_probability_gaps(tree, result, solution), attributes

    def with_probability_gaps(self, tree: Tree, result: Result, solution: Solution) -> Result:
        """The result with each fairness constraint's disparity in this tree's probabilities."""
        if not (groups := self.subject.requirements.groups):
            return result
        nodes, lines = solution.nodes, list(result.details["constraints"])
        members, leaf_of = rows_by_node(self.prepared.bits, nodes), np.empty(self.n_rows, np.intp)
        for leaf in np.flatnonzero(nodes.test < 0).tolist():
            leaf_of[members[leaf]] = leaf
        for number, (of_row, positive) in groups.items():
            first, second = (tree.shares[leaf_of[of_row == at], positive].mean() for at in (0, 1))
            lines[number] = lines[number] | {"probability_gap": float(abs(first - second))}
        return replace(result, details=result.details | {"constraints": lines})


def _check_root(requirements: Requirements) -> None:
    """A column is protected by default, so this conflict may be none of the user's writing."""
    if (root := requirements.restriction.root) is None:
        return
    for each in requirements.constraints:
        is_protected = isinstance(each, Fairness | LDiversity) and each.exclude
        if is_protected and requirements.column(each.column) == root.column:
            raise InfeasibleError(
                f"FixedRoot tests column {requirements.names[root.column]!r}, which {each!r} keeps "
                "out of the tree. Give that constraint exclude=False."
            )
