"""Several fitted trees as the answer to one query."""

from __future__ import annotations

import random
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Integral
from operator import index as as_index
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from gpuodt.estimators.sets.ranking import Ranking, within_memory
from gpuodt.methods.queries.collectors import Found
from gpuodt.methods.queries.conclusion import Answer
from gpuodt.methods.queries.votes import class_shares
from gpuodt.search.result import Solution

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FIRST_BATCH, _LONGEST_BATCH = 16, 4096  # trees that an iteration finds at a time


class BestTrees:
    """Distinct fitted trees in order of objective. They are searched for as they are asked for.

    Iterate, or take `trees[i]` by rank from 0. Everything else is about the whole set, so it
    finishes the search, but builds no model that it does not need. `count` takes the place of
    `len`, whose numbers have a limit.

    Attributes
    ----------
    cut_short : str or None
        "time_limit", "memory_limit" or "error" if that kept the set from what was asked for.
    """

    def __init__(self, ranking: Ranking, model_of: Callable[[Solution], Any], owner: str) -> None:
        self._ranking, self._model_of, self._owner = ranking, model_of, owner
        self._subject = ranking.subject

    def __iter__(self) -> Iterator[Any]:
        rank = 0
        while self._ranking.has(rank):
            size = min(max(rank, _FIRST_BATCH), _LONGEST_BATCH)
            for found in self._ranking.ranked(range(rank, min(rank + size, self._ranking.n_known))):
                yield self._model(found, rank)
                rank += 1

    def __getitem__(self, index: Any) -> Any:
        """The model of a rank, or a list of them for a slice."""
        if isinstance(index, slice):
            start, stop, step = (index.start or 0), index.stop, (index.step or 1)
            is_head = stop is not None and min(start, stop - 1, step) >= 0
            ranks = range(stop if is_head and self._ranking.has(stop - 1) else self.count)[index]
            return list(map(self._model, self._ranking.ranked(ranks), ranks))
        rank = as_index(index)
        rank += self.count if rank < 0 else 0
        if rank < 0 or not self._ranking.has(rank):
            raise IndexError(f"There is no tree {index:,} in a set of {self.count:,}.")
        return self._model(self._ranking.ranked([rank])[0], rank)

    def __repr__(self) -> str:
        state = f"cut short by {self.cut_short}" if self.cut_short else "complete"
        state = state if self._ranking.is_finished else "so far"
        return f"<BestTrees: {self._ranking.n_known:,} found, {state}>"

    @property
    def cut_short(self) -> str | None:
        return self._ranking.cut_short

    @property
    def count(self) -> int:
        """The number of trees, exactly."""
        self._ranking.finish()
        return self._ranking.n_known

    @property
    def within(self) -> float | None:
        """The margin above the best objective, in its units, that was asked for.

        If the set was cut short, it is the smaller one for which the set is complete, or None if
        some of the best trees are missing too.
        """
        self._ranking.finish()
        return self._ranking.within

    @property
    def histogram(self) -> dict[float, int]:
        """How many trees have each objective, from the best up."""
        totals: Counter[float] = Counter()
        for value, count in self._ranking.histogram().items():
            totals[float(f"{value:.14g}")] += count  # sums of real prices differ in the last digit
        return dict(totals)

    @property
    def sizes(self) -> dict[int, int]:
        """How many trees have each number of leaves, from the fewest up."""
        totals: Counter[int] = Counter()
        with within_memory():
            for (_, leaves), count in self._ranking.whole().by_size().items():
                totals[leaves] += count
        return dict(sorted(totals.items()))

    @property
    def objectives(self) -> NDArray[np.float64]:
        """Of each tree. Of more than `memory_limit` holds, the first come with a warning."""
        values, counts = [], []
        left = room = self._ranking.memory // 16
        for value, count in self._ranking.histogram().items():
            values.append(value)
            counts.append(min(count, left))
            left -= counts[-1]
        if self.count > room:
            message = f"These are the first {room:,} of {self.count:,} objectives. See histogram."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return np.repeat(np.array(values, np.float64), np.array(counts, np.intp))

    @property
    def column_counts(self) -> dict[str, int]:
        """For each column, how many of the trees test it, from the most used down."""
        trees, column_of = self._ranking.whole(), self._subject.column_of
        names = self._subject.requirements.names
        counts = [0] * len(names)
        for column in np.unique(column_of[trees.tests()]).tolist():
            counts[column] = trees.count - trees.avoiding(column_of == column).count
        return dict(sorted(zip(names, counts, strict=True), key=lambda item: -item[1]))

    @property
    def needed_columns(self) -> list[str]:
        """The columns that every tree of the set tests."""
        return [name for name, count in self.column_counts.items() if 0 < count == self.count]

    def avoiding(self, columns: Any) -> BestTrees:
        """The trees that test none of these columns, which go by name or position."""
        trees, column_of = self._ranking.whole(), self._subject.column_of
        subset = self._ranking.of(trees.avoiding(np.isin(column_of, self._columns(columns))))
        return BestTrees(subset, self._model_of, self._owner)

    def using(self, columns: Any) -> BestTrees:
        """The trees that test all of these columns, which go by name or position."""
        trees = self._ranking.whole()
        for column in set(self._columns(columns)):
            trees = trees.using(self._subject.column_of == column)
        return BestTrees(self._ranking.of(trees), self._model_of, self._owner)

    def sample(self, n: int, random_state: Any = None) -> Sample:
        """`n` independent draws, in each of which every tree is equally likely.

        The result is a sequence of fitted models, which are built as they are asked for. It also
        has their `objectives`.
        """
        if isinstance(n, bool) or not isinstance(n, Integral) or n < 0:
            raise ValueError(f"n must be an integer from 0. Got {n!r} instead.")
        is_generator = isinstance(random_state, np.random.Generator)
        source = random_state if is_generator else check_random_state(random_state)
        draw, count = random.Random(source.bytes(32)), self._some() if n else 0
        trees = self._ranking.numbered([draw.randrange(count) for _ in range(n)])
        return Sample(trees, self._model)

    def class_shares(self, X: Any) -> NDArray[np.float64]:
        """For each row, the share of the trees that predict each class, in the order of `classes_`.

        The trees disagree about a row unless one share is 1. Shrinkage plays no part.
        """
        if self._subject.labelled is None:
            raise ValueError("class_shares needs a classifier, with one of the named objectives.")
        self._some()
        return class_shares(self._ranking.whole(), self._subject, X, self._owner)

    def importance_ranges(
        self, n: int = 1000, random_state: Any = 0
    ) -> dict[str, tuple[float, float]]:
        """For each column, the least and the greatest of the trees' `feature_importances_`.

        They are exact if the set has at most `n` trees. Otherwise they are those of
        `sample(n, random_state)`, and the true range may be wider.
        """
        if isinstance(n, bool) or not isinstance(n, Integral) or n < 1:
            raise ValueError(f"n must be an integer from 1. Got {n!r} instead.")
        models: Iterable[Any] = self.sample(n, random_state) if self._some() > n else self
        table = np.array([model.feature_importances_ for model in models])
        ranges = zip(table.min(axis=0).tolist(), table.max(axis=0).tolist(), strict=True)
        return dict(zip(self._subject.requirements.names, ranges, strict=True))

    def plot(self, axes: Sequence[Axes] | None = None) -> NDArray[Any]:
        """Draw the trees by objective and size, and the use of each column, on two axes."""
        from gpuodt.estimators.sets.plot import plot

        self._some()
        with within_memory():
            return plot(self._ranking.whole().by_size(), self.column_counts, self.cut_short, axes)

    def _some(self) -> int:
        if not self.count:
            raise ValueError("This set holds no tree.")
        return self.count

    def _columns(self, columns: Any) -> list[int]:
        is_one = isinstance(columns, str) or not isinstance(columns, Iterable)
        column = self._subject.requirements.column
        return [column(each, "The query") for each in ([columns] if is_one else columns)]

    def _model(self, found: Found, rank: int | None = None) -> Any:
        return self._model_of(self._ranking.solution(found, rank))


class Sample(Sequence[Any]):
    """Fitted trees that were drawn from a `BestTrees`."""

    def __init__(self, trees: list[Found], model_of: Callable[[Found], Any]) -> None:
        self._trees, self._model_of = trees, model_of
        self.objectives = np.array([tree.value for tree in trees], np.float64)

    def __len__(self) -> int:
        return len(self._trees)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(self._model_of, self._trees[index]))
        return self._model_of(self._trees[index])

    def __repr__(self) -> str:
        return f"<Sample of {len(self):,} trees>"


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
        self, answer: Answer, axes: tuple[str, str], model_of: Callable[[int], Any]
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
