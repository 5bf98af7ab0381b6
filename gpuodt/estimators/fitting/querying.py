"""Training under constraints or a metric, and the queries that give several trees."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuodt.constraints import Fairness, LDiversity
from gpuodt.data.bitsets import regroup
from gpuodt.data.labels import Labels
from gpuodt.data.ranks import Ranks
from gpuodt.data.table import open_table, take_rows
from gpuodt.errors import InfeasibleError, NoTreeFoundError
from gpuodt.estimators.fitting.training import NoTree, TaskTraining, Training
from gpuodt.estimators.tasks.classification import ClassTask, MetricTask, OwnClassTask, Weighed
from gpuodt.estimators.tasks.task import Task
from gpuodt.methods.queries import answers
from gpuodt.methods.queries.conclusion import audited, solution_of
from gpuodt.methods.queries.requirements import Labelled, Requirements
from gpuodt.methods.queries.subject import Subject
from gpuodt.search import Interrupted
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.result import Result, Solution
from gpuodt.tree import Tree


@dataclass(frozen=True)
class QueryTraining(TaskTraining):
    subject: Subject

    @classmethod
    def of(cls, training: Training, requirements: Requirements, X: Any = None) -> QueryTraining:
        """`X` is the user's table, which only constraints need."""
        prepared = training.prepared
        if isinstance(prepared.bits, Ranks):
            raise ValueError(
                "This query cannot range over so many thresholds. Set max_thresholds and refit."
            )
        task: Task
        if isinstance(training, TaskTraining):
            task = training.task
        else:
            bits, numbers = regroup(prepared.bits)
            task = ClassTask(Weighed(Labels(prepared.classes, numbers), None, None))
            prepared = replace(prepared, bits=bits)
        labelled = None
        if isinstance(task, ClassTask) and not isinstance(task, OwnClassTask):
            labelled = Labelled(task.classes, task.numbers, task.weights, task.costs)
        if not requirements.plain:
            rows = X if task.kept is None else take_rows(X, task.kept)
            requirements.read(open_table(rows), labelled)
        metric = task.metric if isinstance(task, MetricTask) else None
        subject = Subject(prepared, task.objective, requirements, labelled, task.kept, metric)
        return cls(prepared, task, subject)

    @property
    def _plain(self) -> bool:
        return self.subject.requirements.plain and not self.subject.metric

    def check(self, problem: Problem, options: SearchOptions, asker: str = "") -> Problem:
        """The problem with the constraints' minimum leaf size, if the listing can take it on."""
        requirements = self.subject.requirements
        if requirements.min_leaf > self.n_rows:
            raise answers.infeasible(requirements.describe())
        _check_root(requirements)
        if asker or not self._plain:
            asker = asker or ("This objective" if self.subject.metric else "These constraints")
            for name in ("checkpoint", "client"):
                if getattr(options, name) is not None:
                    raise ValueError(f"{asker} cannot be used with a {name}. Pass {name}=None.")
        return replace(problem, min_leaf=max(problem.min_leaf, requirements.min_leaf))

    def solve(self, problem: Problem, options: SearchOptions) -> Solution:
        problem = self.check(problem, options)
        if self._plain:
            try:
                return audited(self.subject, super().solve(problem, options))
            except Interrupted as stop:
                raise Interrupted(audited(self.subject, stop.solution)) from None
        (found,), result, interrupted, free, *_ = answers.best_trees(self.subject, problem, options)
        solution = solution_of(self.subject, found, result, free, problem.split_penalty)
        if interrupted:
            raise Interrupted(solution)
        return solution

    def solve_sizes(self, problem: Problem, options: SearchOptions) -> Sequence[Solution | NoTree]:
        if self._plain:
            sizes = super().solve_sizes(self.check(problem, options), options)
            return [s if isinstance(s, NoTree) else audited(self.subject, s) for s in sizes]
        limit = options.time_limit
        last = self.solve(problem, replace(options, time_limit=limit and limit / 2))
        solutions: list[Solution | NoTree] = []
        before = None
        for leaves in range(1, last.nodes.n_splits + 1):
            found = self._of_size(replace(problem, max_leaves=leaves), options, before, last)
            solutions.append(found)
            if isinstance(found, NoTree):
                continue
            if found.result.objective <= last.result.objective:
                # Only a proof for the largest size shows that more leaves cannot help.
                return solutions if last.result.optimal else [*solutions, _standing_in(found, last)]
            before = found
        return [*solutions, last]

    def _of_size(
        self, problem: Problem, options: SearchOptions, before: Solution | None, last: Solution
    ) -> Solution | NoTree:
        """`before` is the best tree with fewer leaves, which stands in once the time is up."""
        if before and options.clock() - options.started >= (options.time_limit or math.inf):
            return _standing_in(before, last)
        try:
            found = self.solve(problem, options)
        except InfeasibleError:
            return _standing_in(before, last) if before else NoTree.INFEASIBLE
        except NoTreeFoundError:
            return _standing_in(before, last) if before else NoTree.NOT_FOUND
        if before is None or found.result.objective <= before.result.objective:
            return found
        # A proven tree can be the worse one by rounding alone.
        return before if found.result.optimal else _standing_in(before, last)

    def conclude(
        self, problem: Problem, options: SearchOptions, solution: Solution
    ) -> tuple[Tree, Result, dict[str, Any]]:
        tree, result, attributes = super().conclude(problem, options, solution)
        if (labels := solution.nodes.labels) is not None:
            outcome = tree.by_class
            tree.outcome = replace(outcome, chosen=np.where(labels < 0, outcome.chosen, labels))
        if named := self.subject.requirements.describe():
            result = replace(result, scope=f"{result.scope}, that meet {named}")
        return tree, result, attributes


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


def _standing_in(smaller: Solution, last: Solution) -> Solution:
    """A tree in place of a larger one that was not proven. `last` bounds every size."""
    status = "time_limit" if last.result.optimal else last.result.status
    result = replace(smaller.result, status=status, lower_bound=last.result.lower_bound)
    return smaller._replace(result=result)
