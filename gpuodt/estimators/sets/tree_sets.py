"""Several fitted trees as the answer to one query."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.methods.queries import answers
from gpuodt.methods.queries.collectors import Found
from gpuodt.methods.queries.conclusion import solution_of
from gpuodt.search import plan
from gpuodt.search.budget import Budget
from gpuodt.search.options import DEFAULT_MEMORY, Problem, SearchOptions
from gpuodt.search.result import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from gpuodt.estimators.fitting.querying import QueryTraining

_FIRST_ROUND, _GROWTH = 16, 8
_TREE_BYTES = 2000  # a kept tree, with the subtrees that a round holds for it


class BestTrees:
    """Distinct fitted trees in order of objective. They are searched for as they are asked for.

    Attributes
    ----------
    cut_short : str or None
        "time_limit", "memory_limit" or "error" if that ended the list before its time.
    """

    def __init__(
        self,
        training: QueryTraining,
        problem: Problem,
        options: SearchOptions,
        model_of: Callable[[Solution], Any],
        k: int | None,
        within: float,
    ) -> None:
        self._subject, self._problem, self._options = training.subject, problem, options
        self._model_of, self._k, self._within = model_of, k or math.inf, within
        self._spent = Budget(options).seconds()  # the caller's own time does not count
        self._trees: list[Found] = []
        self._answer: answers.Answer | None = None
        self._ended = False
        self.cut_short: str | None = None

    def __iter__(self) -> Iterator[Any]:
        rank = 0
        while rank < len(self._trees) or self._search():
            if model := self._model(rank):
                yield model
            rank += 1

    def __repr__(self) -> str:
        state = f"cut short by {self.cut_short}" if self.cut_short else "complete"
        return f"<BestTrees: {len(self._trees):,} found, {state if self._ended else 'so far'}>"

    @property
    def objectives(self) -> NDArray[np.float64]:
        """Of all the trees. This finishes the search, and builds no model."""
        return np.array([tree.value for tree in self._all()])

    @property
    def column_counts(self) -> dict[str, int]:
        """For each column, how many of all the trees test it. This finishes the search."""
        names, column_of = self._subject.requirements.names, self._subject.column_of.tolist()
        counts = [0] * len(names)
        for tree in self._all():
            for column in {column_of[code] for code in plan.codes(tree.plan) if code > 0}:
                counts[column] += 1
        return dict(sorted(zip(names, counts, strict=True), key=lambda item: -item[1]))

    def _all(self) -> list[Found]:
        while self._search():
            pass
        return self._trees

    def _search(self) -> bool:
        """Ask for several times as many trees as before, and say whether there were more."""
        if self._ended:
            return False
        n_known, options = len(self._trees), self._options
        room = max((options.memory_limit or DEFAULT_MEMORY) // _TREE_BYTES, 1)
        k = int(min(self._k, room, max(_FIRST_ROUND, _GROWTH * n_known)))
        options = replace(options, started=options.clock() - self._spent)
        answer = answers.best_trees(self._subject, self._problem, options, k, self._within)
        self._spent = Budget(options).seconds()
        if answer.interrupted:
            raise KeyboardInterrupt
        status = answer.result.status
        if status == "optimal" or not n_known:
            known = {tree.plan for tree in self._trees}
            self._trees += [tree for tree in answer.trees if tree.plan not in known][: k - n_known]
            self._answer = self._answer or answer
        if status != "optimal":
            self.cut_short = "memory_limit" if status == "heuristic" else status
            self._trees = self._trees if n_known else self._trees[:1]  # no order is proven
        elif len(self._trees) == room < self._k:
            self.cut_short = "memory_limit"
        self._ended = bool(self.cut_short) or len(self._trees) < k or k == self._k
        if self.cut_short:
            message = (
                f"best_trees was cut short by {self.cut_short}, at {len(self._trees):,} trees."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return len(self._trees) > n_known

    def _model(self, rank: int) -> Any:
        assert self._answer
        found, result = self._trees[rank], self._answer.result
        if found.value > result.objective + result.tolerance + 1e-12 * abs(found.value):
            result = replace(result, status="heuristic")
        result = replace(result, details=result.details | {"rank": rank + 1})
        penalty, free = self._problem.split_penalty, self._answer.free_labels
        return self._model_of(solution_of(self._subject, found, result, free, penalty))


class Front(Sequence[Any]):
    """Fitted trees, none of which another tree beats on one axis and matches on the other.

    Attributes
    ----------
    false_positives, false_negatives : ndarray
        For `pareto_front`: the training rows, or their weight, by rising false positives.
    gap, objective : ndarray
        For `fairness_front`, by rising gap.
    complete : bool
        Whether the search ended with a proof that no point is missing.
    """

    def __init__(
        self, answer: answers.Answer, axes: tuple[str, str], model_of: Callable[[int], Any]
    ) -> None:
        assert answer.points
        self._axes, self._points, self._model_of = axes, answer.points, model_of
        vars(self).update(zip(axes, answer.points, strict=True))
        self.complete = answer.result.optimal
        if answer.interrupted:
            raise KeyboardInterrupt
        causes = {
            "time_limit": "time_limit ended its search",
            "imprecise": "its values span too wide a range for the arithmetic",
        }
        if cause := causes.get(answer.result.status):
            message = f"The front may lack points, since {cause}."
            warnings.warn(message, RuntimeWarning, stacklevel=4)

    def __len__(self) -> int:
        return len(self._points[0])

    def __getitem__(self, index: Any) -> Any:
        at = range(len(self))[index]
        return list(map(self._model_of, at)) if isinstance(at, range) else self._model_of(at)

    def __repr__(self) -> str:
        state = "complete" if self.complete else "incomplete"
        return f"<Front of {' and '.join(self._axes)}: {len(self):,} trees, {state}>"

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the trees as points on a staircase."""
        import matplotlib.pyplot as plt

        ax = plt.subplots(layout="constrained")[1] if ax is None else ax
        ax.plot(*self._points, marker="o", markersize=3, drawstyle="steps-post")
        x, y = (name.replace("_", " ") for name in self._axes)
        ax.set(xlabel=x, ylabel=f"training {y}", title=None if self.complete else "incomplete")
        return ax
