"""The search behind `BestTrees`, which goes only as far as the questions need.

The first trees are listed, in rounds. That finds a few trees at once, however many others tie with
them. All later ranks, and every answer about a large set, come from its graph.
"""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any, TypeVar

from gpuodt.errors import NoTreeFoundError
from gpuodt.estimators.fitting.parameters import parse_penalty
from gpuodt.methods.queries import answers
from gpuodt.methods.queries.collectors import Found, reach_of
from gpuodt.methods.queries.conclusion import Answer, solution_of
from gpuodt.methods.queries.joins import OutOfRoom
from gpuodt.methods.queries.margins import Margin, near_optimal
from gpuodt.methods.queries.subject import Subject
from gpuodt.methods.queries.tree_set import Listed, TreeSet
from gpuodt.search.budget import Budget
from gpuodt.search.options import DEFAULT_MEMORY, Problem, SearchOptions
from gpuodt.search.result import Solution

T = TypeVar("T")

_FIRST_ROUND, _GROWTH = 16, 8
_LISTED = 1 << 16  # ranks, at which a round ends
_TREE_BYTES = 2000  # a listed tree, with the subtrees that a round holds for it


def read_margin(within: Any) -> Margin:
    if within is None:
        return Margin()
    if isinstance(within, Real) and float(within) >= 0:
        return Margin(float(within))
    try:
        return Margin(share=parse_penalty(within if isinstance(within, str) else None)[1])
    except ValueError:
        raise ValueError(
            "within must be a number from 0, a percentage such as '2%', or None. "
            f"Got {within!r} instead."
        ) from None


@contextmanager
def within_memory() -> Iterator[None]:
    """For a question that tells the trees of a graph further apart than their count did."""
    try:
        yield
    except OutOfRoom:
        raise MemoryError(
            "This question does not fit memory_limit for so many trees. Raise the limit, or ask "
            "for a smaller within."
        ) from None


class Ranking:
    def __init__(
        self,
        subject: Subject,
        problem: Problem,
        options: SearchOptions,
        k: int | None,
        margin: Margin,
    ) -> None:
        self.subject, self._problem, self._options = subject, problem, options
        self._k, self._margin = k or math.inf, margin
        self.memory = options.memory_limit or DEFAULT_MEMORY
        self._spent = Budget(options).seconds()  # the caller's own time does not count
        self._answer: Answer | None = None  # of the first search
        self._listed: list[Found] = []
        self._list_ended: str | None = None  # "complete", or the limit that ended it
        # A metric is no sum over leaves, so it has no graph.
        self._only_lists = self._k <= _LISTED or subject.metric is not None
        self._trees: TreeSet | None = None  # it may hold more than `k`
        self._has_all_ties = False  # of the last listed tree
        self.is_finished = False
        self.cut_short: str | None = None
        self.within: float | None = None  # once it is finished

    @property
    def n_known(self) -> int:
        with within_memory():
            return int(min(self._k, self._trees.count if self._trees else len(self._listed)))

    def has(self, rank: int) -> bool:
        if self.n_known <= rank < self._k:
            self._search(rank + 1)
        return rank < self.n_known

    def finish(self) -> None:
        self._search(self._k)

    def histogram(self) -> dict[float, int]:
        self.finish()
        assert self._trees
        found, left = {}, self.n_known
        for value, count in self._trees.histogram().items():
            if left:
                found[value] = min(count, left)
                left -= found[value]
        return found

    def whole(self) -> TreeSet:
        """Exactly the trees of the set."""
        self.finish()
        assert self._trees
        if (count := self.n_known) < self._trees.count:
            if count * _TREE_BYTES > 8 * self.memory:
                raise ValueError(
                    f"k={count:,} ends among trees that tie, so this question needs a list of the "
                    "trees, which does not fit memory_limit. Choose the set by within alone."
                )
            self._listed = self.ranked(range(count))
            self._trees, self._list_ended = Listed(self._listed), "complete"
        return self._trees

    def of(self, subset: TreeSet) -> Ranking:
        """For a subset of `whole`."""
        other = copy.copy(self)
        other._trees, other._listed, other._list_ended = subset, [], "complete"
        return other

    def ranked(self, ranks: Sequence[int]) -> list[Found]:
        """The ranks must be known."""
        self._list(1 + max((rank for rank in ranks if rank < _LISTED), default=-1))
        later = [rank for rank in ranks if rank >= len(self._listed)]
        found = dict(zip(later, self._unlisted(later) if later else (), strict=True))
        return [found.get(rank) or self._listed[rank] for rank in ranks]

    def numbered(self, numbers: Sequence[int]) -> list[Found]:
        """A different tree for each number below the count, in no promised order."""
        self.finish()
        assert self._trees
        is_cut = self.n_known < self._trees.count
        return self.ranked(numbers) if is_cut else self._trees.numbered(numbers)

    def solution(self, found: Found, rank: int | None) -> Solution:
        assert self._answer
        result = self._answer.result
        if found.value > result.objective + result.tolerance + 1e-12 * abs(found.value):
            result = replace(result, status="heuristic")
        if rank is not None:
            result = replace(result, details=result.details | {"rank": rank + 1})
        penalty, free = self._problem.split_penalty, self._answer.free_labels
        return solution_of(self.subject, found, result, free, penalty)

    def _unlisted(self, ranks: list[int]) -> list[Found]:
        """The graph may order ties otherwise than the list does, which keeps its own ranks.

        So a listed tree gives way to the one that the graph has at its place in the list.
        """
        assert self._trees
        with within_memory():
            found = self._trees.ranked(ranks)
            if not self._list_ended and len(self._listed) < _LISTED:
                (last,) = self._trees.numbered([_LISTED - 1])
                if min(tree.value for tree in found) <= reach_of(last.value, 0.0):
                    self._list(_LISTED)
            places = {tree.plan: place for place, tree in enumerate(self._listed)}
            while taken := [at for at, tree in enumerate(found) if tree.plan in places]:
                others = self._trees.ranked([places[found[at].plan] for at in taken])
                for at, tree in zip(taken, others, strict=True):
                    found[at] = tree
        return found

    def _search(self, n_trees: float) -> None:
        """Go on until so many trees are known, or all of them."""
        if self.is_finished:
            return
        if not self._trees and (n_trees <= _LISTED or self._only_lists):
            self._list(n_trees)
            is_last = self._only_lists or self._list_ended != "memory_limit"
            if self._list_ended and is_last:
                return self._finish_listed()
            if len(self._listed) >= n_trees:
                return None
        enough = min(self._k, _GROWTH * n_trees)
        found = self._timed(
            lambda options: near_optimal(self.subject, self._problem, options, self._margin, enough)
        )
        if found and not (self._trees and found.census.count < self._trees.count):
            self._answer, self._trees = self._answer or found.answer, found.census
            self.within = found.margin
            if found.cut_short or found.margin == self._asked() or self.n_known == self._k:
                self._finish(found.cut_short)
        elif self._trees:
            self._finish("time_limit")
        else:
            self._only_lists = True
            self._search(n_trees)
        return None

    def _list(self, n_trees: float) -> None:
        """Each round asks for several times as many trees as the last."""
        room = max(self.memory // _TREE_BYTES, 1)
        while len(self._listed) < n_trees and not self._list_ended:
            n_known = len(self._listed)
            k = int(min(self._k, room, max(_FIRST_ROUND, _GROWTH * n_known)))
            try:
                answer = self._best(k)
            except NoTreeFoundError:
                if not (n_known or self._trees):
                    raise
                self._list_ended = "time_limit"
                return
            status = answer.result.status
            if status == "optimal":
                known = {tree.plan for tree in self._listed}
                new = [tree for tree in answer.trees if tree.plan not in known]
                self._listed += new[: k - n_known]
            elif not (n_known or self._trees):
                self._listed = answer.trees[:1]  # no order is proven
            self._answer = self._answer or answer
            if status != "optimal":
                self._list_ended = "memory_limit" if status == "heuristic" else status
            elif len(self._listed) < k or k == self._k:
                self._list_ended = "complete"
            elif k == room:
                # A round may end among ties, so only the trees before those are a complete set.
                whole = [tree for tree in self._listed if tree.value < self._listed[-1].value]
                self._listed = whole if len(whole) >= max(n_known, 1) else self._listed
                self._list_ended, self._has_all_ties = "memory_limit", whole is self._listed

    def _best(self, k: int) -> Answer:
        def ask(k: int, within: float) -> Answer:
            answer = self._timed(
                lambda options: answers.best_trees(self.subject, self._problem, options, k, within)
            )
            if answer.interrupted:
                raise KeyboardInterrupt
            return answer

        if self._margin.share is not None and not self._answer:
            if not (first := ask(1, 0.0)).result.optimal:
                return first
            self._answer = first
        return ask(k, self._asked())

    def _asked(self) -> float:
        return self._margin.above(self._answer.result.objective if self._answer else 0.0)

    def _timed(self, search: Callable[[SearchOptions], T]) -> T:
        options = replace(self._options, started=self._options.clock() - self._spent)
        try:
            return search(options)
        finally:
            self._spent = Budget(options).seconds()

    def _finish_listed(self) -> None:
        self._trees, values = Listed(self._listed), [tree.value for tree in self._listed]
        whole = [value for value in values if value < values[-1] or self._has_all_ties]
        self.within = whole[-1] - whole[0] if whole else None
        self._finish(None if self._list_ended == "complete" else self._list_ended)

    def _finish(self, cut_short: str | None) -> None:
        self.is_finished, self.cut_short = True, cut_short
        if not cut_short:
            self.within = self._asked()
            return
        message = f"best_trees was cut short by {cut_short}, at {self.n_known:,} trees."
        if self.within is not None:
            message += f" It holds every tree within {self.within:.10g} of the best."
        warnings.warn(message, RuntimeWarning, stacklevel=5)
