"""What follows a proof over chosen cuts at depth 4 or 5: rounds on cuts around the best tree's.

Each round's tests include those of the best tree so far, so the last tree is no worse than any tree
over the tests of any one round. Between rounds, its cuts move among all thresholds.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress, count, islice, zip_longest
from typing import NamedTuple

import numpy as np

from gpuodt import search
from gpuodt.backends import open_moves
from gpuodt.backends.cuts.table import Table
from gpuodt.data.answers import answers_to
from gpuodt.data.bitsets import Bitsets
from gpuodt.data.effort import histogram_size
from gpuodt.data.features import Test
from gpuodt.data.prepare import ClassTarget, Prepared, with_categories
from gpuodt.data.ranks import Questions, axes_of, rank
from gpuodt.data.tallies import Tallies, Weighing
from gpuodt.search import series
from gpuodt.search.budget import Budget, OutOfTime
from gpuodt.search.cut_moves import SLIGHT, Moved, move_cuts
from gpuodt.search.options import Problem, SearchOptions
from gpuodt.search.result import Solution, Step

_MOST_ROUNDS = 3  # after the first
_LATER_SHARE = 0.7  # of the first round's tests, for a round whose work is a quarter of its
# Of categories and two-valued columns, in a round besides the tree's own. Each is an axis alone.
_LONE_TESTS = 8
_LONG_ROWS = 50_000  # with fewer, a round that gains nothing may have been unlucky
_GOLDEN = (5**0.5 - 1) / 2


class Refined(NamedTuple):
    prepared: Prepared  # the first round's tests, and those of the tree
    solution: Solution
    words: str  # what the scope goes on to say


class _Found(NamedTuple):
    tests: list[Test]  # by the numbers in the solution
    solution: Solution

    @property
    def splits(self) -> list[Test | None]:
        return [self.tests[test] if test >= 0 else None for test in self.solution.nodes.test]


def refine(
    prepared: Prepared, problem: Problem, options: SearchOptions, first: Solution
) -> Refined:
    """`first` is proven over the tests of `prepared`, which has its `raw` columns."""
    assert prepared.raw
    assert isinstance(prepared.questions, list)
    plain = replace(prepared, raw=None)
    found = _Found([question.test for question in prepared.questions], first)
    rounds = _Rounds(prepared, problem, replace(options, checkpoint=None), found)
    status, ending = first.result.status, ""
    try:
        rounds.run()
    except OutOfTime:
        ending = ", as far as time allowed"
    except KeyboardInterrupt:
        status, ending = "interrupted", ", until Ctrl-C"
    words = f"; its cuts were then moved among all thresholds{ending}"
    if sizes := rounds.sizes:
        sets = "a further set of" if len(sizes) == 1 else f"{len(sizes)} further sets of up to"
        words = f", and over {sets} {max(sizes):,} around the best tree's{words}"
    best, results = rounds.best, rounds.results
    value, steps = best.solution.result.objective, (*first.result.history, *rounds.steps)
    bound = min(first.result.lower_bound, value) if first.result.gap else value
    history = tuple(Step(at, upper, min(lower, bound)) for at, upper, lower in steps)
    changes = {"objective": value, "lower_bound": bound, "status": status, "history": history}
    result = series.total(results, details=best.solution.result.details, **changes)
    if best is found:
        return Refined(plain, Solution(first.nodes, result), words)
    # The tree's own tests come first, so that none is dropped as a copy of another.
    tests = list(dict.fromkeys([*filter(None, best.splits), *found.tests]))
    numbers = np.array([tests.index(test) if test else -1 for test in best.splits])
    questions = [rounds.features[test.column].question(test) for test in tests]
    plain = replace(plain, bits=rounds.pack(tests), questions=list(questions))
    return Refined(plain, Solution(best.solution.nodes._replace(test=numbers), result), words)


class _Rounds:
    def __init__(
        self,
        prepared: Prepared,
        problem: Problem,
        options: SearchOptions,
        first: _Found,
    ) -> None:
        assert prepared.raw
        self._prepared, self._problem, (features, self._target) = prepared, problem, prepared.raw
        self._options, self._budget, self._first = options, Budget(options), first
        self.features = {feature.number: feature for feature in features}
        self.best, self.results = first, [first.solution.result]
        self.sizes: list[int] = []  # the distinct tests of each further round that ended
        self.steps: list[Step] = []

    def run(self) -> None:
        """Ranking and each round take about as long as the first did, and need that much time."""
        problem, options, n_rows = self._problem, self._options, self._prepared.bits.n_rows
        seconds, guide = self._budget.seconds(), self._target.guide
        self._need(seconds)
        self._rank()
        tallies = Tallies(guide, Weighing.of(guide.weights), n_rows, problem.min_leaf)
        small = int(_LATER_SHARE * len(self._first.tests))
        assert problem.max_depth
        first = len(self._first.tests), self._prepared.bits.count_distinct()
        n_axes = int((~self._is_lone).sum()) + min(int(self._is_lone.sum()), _LONE_TESTS)
        large = histogram_size(tallies, first, n_axes, min(problem.max_depth, 5), problem.min_leaf)
        moved = self._move()
        for turn in range(_MOST_ROUNDS):
            if self._is_perfect():
                break
            self._need(seconds)
            before, tests = self.best, self._choose(moved, max(small, 0 if turn else large), turn)
            limit = options.time_limit and options.time_limit - min(
                seconds, self._budget.left() / 4
            )
            n_tests = self._solve(tests, replace(options, time_limit=limit))
            if self.best is not before:
                moved = self._move()
            if not n_tests:
                raise OutOfTime
            self.sizes.append(n_tests)
            if not self._has_gained(before) and (turn or n_rows >= _LONG_ROWS):
                break

    def pack(self, tests: list[Test]) -> Bitsets:
        answers = answers_to(self.features, tests, self._prepared.bits.n_rows)
        return with_categories(self._target.pack(answers, len(tests)), tests)

    def _need(self, seconds: float) -> None:
        if self._budget.left() < seconds:
            raise OutOfTime

    def _is_perfect(self) -> bool:
        return self._problem.objective is None and self.best.solution.result.objective == 0

    def _rank(self) -> None:
        target, n_rows = self._target, self._prepared.bits.n_rows
        of_categories = [t for t in self._first.tests if not self.features[t.column].ordered]
        axes = axes_of(list(self.features.values()), of_categories)
        labels = target.labels.numbers if isinstance(target, ClassTarget) else None
        ranks = rank(axes, n_rows, labels, len(self._prepared.classes) or 1)
        self._is_lone = np.diff(ranks.first_cut) == 1  # by axis
        self._questions = Questions(axes, ranks.first_cut)
        self._table = Table(ranks, self._problem.objective, self._problem.min_leaf)
        self._best_moves = open_moves(self._options.backend, self._table, self._options.n_jobs)

    def _move(self) -> Moved:
        """A search over the moved cuts alone is short. It recounts the tree, and may reorder it."""
        while True:
            before, children = self.best, self.best.solution.nodes.children
            cuts = [self._questions.number(test) + 1 if test else 0 for test in before.splits]
            moved = move_cuts(self._table, self._best_moves, cuts, children, self._budget.poll)
            if moved.has_moved:
                self._solve(
                    self._tests(moved.cuts), replace(self._options, time_limit=None, client=None)
                )
            if not self._has_gained(before) or self.best.splits == self._splits(moved.cuts):
                return moved

    def _has_gained(self, before: _Found) -> bool:
        then, now = before.solution.result.objective, self.best.solution.result.objective
        return then - now > SLIGHT * abs(now - getattr(self._problem.objective, "offset", 0))

    def _splits(self, cuts: list[int]) -> list[Test | None]:
        return [self._questions.test(cut - 1) if cut else None for cut in cuts]

    def _solve(self, tests: list[Test], options: SearchOptions) -> int:
        """Keep the best tree over some tests, if it is better. Gives their number, if proven."""
        bits = self.pack(tests)
        solution = search.solve(bits, self._problem, options)
        result, best = solution.result, self.best.solution.result
        self.results.append(result)
        if result.objective < best.objective - best.tolerance:
            self.best = _Found(tests, solution)
            self.steps.append(Step(result.seconds, result.objective, result.objective))
        return bits.n_tests * result.optimal

    def _choose(self, moved: Moved, size: int, turn: int) -> list[Test]:
        own = [self._questions.number(test) + 1 for test in self.best.splits if test]
        is_lone = self._is_lone[self._table.data.axis_of(moved.rivals)].tolist()
        lone = dict.fromkeys(compress(moved.rivals, is_lone))
        cuts = dict.fromkeys([*own, *islice(lone, _LONE_TESTS)])
        rivals = (cut for cut in moved.rivals if cut not in lone)
        for some in zip_longest(rivals, moved.beside, islice(self._spread(own, turn), 4 * size)):
            cuts.update(dict.fromkeys(filter(None, some[: max(size - len(cuts), 0)])))
        return sorted({*filter(None, self.best.splits), *self._tests(list(cuts))})

    def _spread(self, own: list[int], turn: int) -> Iterator[int]:
        """Ever finer cuts of each axis, that differ by `turn`. The tree's own axes get more."""
        data = self._table.data
        axes = [*range(len(data.ranks)), *data.axis_of(own).tolist()]
        axes = [axis for axis in axes if not self._is_lone[axis]]
        steps = [count(1000 * turn + axis) for axis in range(len(data.ranks))]
        while axes:
            for axis in axes:
                first, end = data.first_cut[axis : axis + 2].tolist()
                yield first + int(next(steps[axis]) * _GOLDEN % 1 * (end - first))

    def _tests(self, cuts: list[int]) -> list[Test]:
        return sorted(set(filter(None, self._splits(cuts))))
