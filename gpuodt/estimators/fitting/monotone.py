"""Training under `monotonic_cst`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.answers import answers_to
from gpuodt.data.bitsets import MAX_TESTS, pack_groups, unpack
from gpuodt.data.features import Feature, Test
from gpuodt.data.prepare import Prepared, read_features
from gpuodt.data.restriction import BARRED
from gpuodt.data.table import is_pandas, take_rows
from gpuodt.data.tallies import Weighing
from gpuodt.estimators.fitting.parameters import Settings
from gpuodt.estimators.fitting.querying import QueryTraining
from gpuodt.estimators.fitting.training import NoTree, Training, open_rows
from gpuodt.estimators.tasks.classification import ClassTask
from gpuodt.estimators.tasks.regression import ValueTask
from gpuodt.estimators.tasks.task import Task
from gpuodt.methods.monotone.order import Splits, order_of, paths_of, project
from gpuodt.methods.monotone.solver import Monotony
from gpuodt.methods.monotone.starts import Steps, greedy_tree
from gpuodt.methods.queries.conclusion import audited
from gpuodt.methods.queries.hull import best_on_hull
from gpuodt.methods.queries.requirements import Requirements
from gpuodt.objectives.impurity import LogLoss
from gpuodt.objectives.leaves import Reals
from gpuodt.search import Interrupted, series
from gpuodt.search.budget import Budget
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.result import Result, Solution
from gpuodt.tree import Tree


def read_signs(given: Any, names: list[str]) -> NDArray[np.int8]:
    """By column. A dict, or a series with text labels, names columns as a constraint does."""
    if is_pandas(given, "Series") and all(isinstance(label, str) for label in given.index):
        given = given.to_dict()
    if isinstance(given, Mapping):
        by_column = dict(zip(Requirements((), names).columns(given), given.values(), strict=True))
        given = [by_column.get(column, 0) for column in range(len(names))]
    if isinstance(given, str) or not np.iterable(given):
        raise ValueError(
            "The 'monotonic_cst' parameter must be a list with -1, 0 or 1 for each column, a dict "
            f"of those by column name, or None. Got {given!r} instead."
        )
    if len(given := list(given)) != len(names):
        raise ValueError(
            f"monotonic_cst has {len(given)} entries, but X has {len(names)} columns. Give one for "
            "each, or a dict by column name."
        )
    for name, sign in zip(names, given, strict=True):
        if not (isinstance(sign, Real) and sign in (-1, 0, 1)):
            raise ValueError(
                f"monotonic_cst gives {sign!r} for column {name!r}. Use 1 for a value that never "
                "falls as the column rises, -1 for one that never rises, or 0 for no constraint."
            )
    return np.array(given, np.int8)


@dataclass(frozen=True, kw_only=True)
class MonotoneTraining(Training):
    plain: Training  # the same with no monotone columns: it may have constraints or a metric
    signs: NDArray[np.int8]
    monotony: Monotony

    @classmethod
    def of(
        cls, plain: Training, X: Any, signs: NDArray[np.int8], settings: Settings
    ) -> MonotoneTraining:
        """`plain` has a task and bitsets. They are packed again, with the starts' own cuts."""
        task, problem, barred = plain.task, plain.problem(settings), np.zeros(len(signs), np.bool_)
        assert task
        targets = _targets(task)
        if isinstance(plain, QueryTraining):
            problem = plain.check(problem)
            barred = plain.subject.requirements.restriction.kinds == BARRED
        X, table = open_rows(X if task.kept is None else take_rows(X, task.kept))
        schema, every = read_features(X, table, Weighing.of(task.objective.guide.weights).copies)
        _check_ordered(every, signs)
        features = [each for each in every if not (barred[each.number] or each.is_constant)]
        tests = {Test(each.number, 0) for each in features}
        if isinstance(questions := plain.prepared.questions, list):
            tests = {question.test for question in questions}
        starts = []
        for criterion in _criteria(task):
            start = greedy_tree(features, signs, targets, task.weights, criterion, problem)
            more = tests.union(start.values())
            if more == tests or (settings.max_thresholds == "auto" and len(more) <= MAX_TESTS):
                starts.append(start)
                tests = more
        prepared = _packed(replace(plain.prepared, schema=schema), every, listed := sorted(tests))
        kept = [listed[test] for test in prepared.bits.source.tolist()]
        monotony = Monotony(
            order_of(schema, kept, signs),
            targets,
            task.weights_of(np.arange(len(targets))),
            [_numbered(start, kept) for start in starts],
        )
        plain = replace(plain, prepared=prepared)
        if isinstance(plain, QueryTraining):
            plain = replace(plain, subject=replace(plain.subject, prepared=prepared))
        return cls(prepared, task, plain=plain, signs=signs, monotony=monotony)

    def problem(self, settings: Settings) -> Problem:
        return self.plain.problem(settings)

    def solve(self, problem: Problem, options: SearchOptions) -> Solution:
        try:
            return self._reported(self._solve(problem, options))
        except Interrupted as stop:
            raise Interrupted(self._reported(stop.solution)) from None

    def solve_sizes(self, problem: Problem, options: SearchOptions) -> Sequence[Solution | NoTree]:
        limit = options.time_limit
        last = self.solve(problem, replace(options, time_limit=limit and limit / 2))

        def of_size(leaves: int, smaller: Solution | None) -> tuple[Solution, bool]:
            found = self.solve(replace(problem, max_leaves=leaves), options)
            if smaller and not found.result.optimal:
                other = series.standing_in(smaller, last)
                found = min(found, other, key=lambda each: each.result.objective)
            return found, found.result.objective <= last.result.objective

        return series.frontier(last, of_size, lambda: Budget(options).left() <= 0)

    def conclude(
        self, problem: Problem, options: SearchOptions, solution: Solution
    ) -> tuple[Tree, Result, dict[str, Any]]:
        tree, result, attributes = self.plain.conclude(problem, options, solution)
        self._treat_missing_as_median(tree, solution)
        ways = (
            f"{'rising' if sign > 0 else 'falling'} in {name}"
            for name, sign in zip(tree.schema.names, self.signs.tolist(), strict=True)
            if sign
        )
        if named := ", ".join(ways):
            scope = f"{result.scope}, with any leaf values that are monotone ({named})"
            result = replace(result, scope=scope)
        return tree, result, attributes

    def in_order(self, values: Reals, tree: Tree, solution: Solution) -> Reals:
        """The monotone values [nodes, outputs or classes] that are closest to these."""
        paths, values = paths_of(self.prepared.bits, solution.nodes), values.copy()
        leaves = np.flatnonzero(solution.nodes.test < 0)
        own = [paths[leaf] for leaf in leaves.tolist()]
        fitted = project(self.monotony.order, own, values[leaves, -1], tree.weights[leaves])
        values[leaves, :-1], values[leaves, -1] = 1 - fitted[:, None], fitted
        return values

    def _solve(self, problem: Problem, options: SearchOptions) -> Solution:
        if isinstance(self.plain, QueryTraining):
            problem = self.plain.check(problem)
            if self.plain.subject.metric:
                return best_on_hull(self.plain.subject, problem, options, self.monotony.solve)
        problem = replace(problem, objective=self.objective)
        return self.monotony.solve(self.prepared.bits, problem, options)

    def _reported(self, solution: Solution) -> Solution:
        """Only a metric's labels are part of the answer. The others follow from the values."""
        subject = self.plain.subject if isinstance(self.plain, QueryTraining) else None
        if not (subject and subject.metric):
            solution = solution._replace(nodes=solution.nodes._replace(labels=None))
        return audited(subject, solution) if subject else solution

    def _treat_missing_as_median(self, tree: Tree, solution: Solution) -> None:
        """Where training had none. Sent to each heavier child, such a row could break the order."""
        bits, conditions = self.prepared.bits, list(tree.conditions)
        rows = bits.add_up(self.monotony.weights)
        for node, test in enumerate(solution.nodes.test.tolist()):
            condition = conditions[node]
            if condition and not (column := tree.schema.columns[condition.column]).has_missing:
                passes = 2 * rows[unpack(bits.columns[bits.column_of(test)])].sum() >= rows.sum()
                answer = bool(passes) != self.prepared.condition(test)[1]
                has_order = column.kind != "category" or column.ordered
                conditions[node] = replace(condition, missing=answer and has_order)
        tree.conditions = conditions


def _targets(task: Task) -> Reals:
    if isinstance(task, ClassTask):
        if len(task.classes) > 2:
            raise ValueError(
                f"monotonic_cst needs two classes, but y has {len(task.classes)}. Pass y == label "
                "for one class against the rest."
            )
        return task.numbers.astype(np.float64)
    assert isinstance(task, ValueTask)
    if task.y.shape[1] > 1:
        raise ValueError(
            f"monotonic_cst needs one output, but y has {task.y.shape[1]}. Fit a tree for each."
        )
    return task.y[:, 0]


def _check_ordered(features: list[Feature], signs: NDArray[np.int8]) -> None:
    for feature in features:
        if signs[feature.number] and not (feature.ordered or feature.is_constant):
            raise ValueError(
                f"monotonic_cst constrains column {feature.column.name!r}, whose categories have "
                "no order. Give it numbers, or make it an ordered categorical."
            )


def _criteria(task: Task) -> tuple[str, ...]:
    if not isinstance(task, ClassTask):
        return ("squared_error",)
    return ("gini", "log_loss") if isinstance(task.objective, LogLoss) else ("gini",)


def _packed(prepared: Prepared, features: list[Feature], tests: list[Test]) -> Prepared:
    """No test stands for another, since the order of the leaves depends on which is asked."""
    answers = answers_to(dict(enumerate(features)), tests, prepared.bits.n_rows)
    bits = pack_groups(answers, len(tests), np.arange(len(tests)))
    questions: Any = [features[test.column].question(test) for test in tests]
    return Prepared(prepared.schema, prepared.classes, bits, prepared.words, questions)


def _numbered(tree: dict[Steps, Test], tests: list[Test]) -> Splits:
    column = {test: at for at, test in enumerate(tests, 1)}
    return {
        tuple(2 * column[above] + answer for above, answer in steps): column[test]
        for steps, test in tree.items()
    }
