"""Requirements on a tree, for an estimator's `constraints=[...]`.

Each is hard and exact on the training rows, and counts rows whatever their weights. A column is
given by its name or its position.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from gpuodt.data.schema import Condition

__all__ = [
    "Apart",
    "ColumnCosts",
    "DemographicParity",
    "EqualOpportunity",
    "FixedRoot",
    "ForbiddenColumns",
    "KAnonymity",
    "LDiversity",
    "Leaf",
    "OnlyBelow",
    "Predicate",
    "Significance",
    "Step",
]

Column = str | int


@dataclass(frozen=True, repr=False)
class Constraint:
    def __repr__(self) -> str:
        shown = [
            (f"{field.name}=" if field.kw_only else "") + getattr(value, "__name__", repr(value))
            for field in fields(self)
            if (value := getattr(self, field.name)) is not field.default
        ]
        return f"{type(self).__name__}({', '.join(shown)})"

    def _check(self, name: str, most: float = math.inf) -> None:
        value = getattr(self, name)
        if value is not None and not (_is_amount(value) and value <= most):
            limits = "from 0" if most == math.inf else f"from 0 to {most:g}"
            raise self._wrong(name, f"a finite number {limits}")

    def _check_count(self, name: str) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
            raise self._wrong(name, "an integer from 1")

    def _as_tuple(self, name: str) -> None:
        value = getattr(self, name)
        several = isinstance(value, Iterable) and not isinstance(value, str)
        object.__setattr__(self, name, tuple(value) if several else (value,))

    def _wrong(self, name: str, expected: str) -> ValueError:
        value = getattr(self, name)
        return ValueError(f"{type(self).__name__}'s {name} must be {expected}. Got {value!r}.")


def _is_amount(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


@dataclass(frozen=True, repr=False)
class Fairness(Constraint):
    column: Column
    tolerance: float | None = None
    _: KW_ONLY
    penalty: float | None = None
    group: Any = None
    positive: Any = None
    exclude: bool = True

    def __post_init__(self) -> None:
        self._check("tolerance", 1)
        self._check("penalty")
        if self.group is not None:
            self._as_tuple("group")


class DemographicParity(Fairness):
    """Limit the gap between two groups in the share of rows that are predicted positive.

    `result_.constraints` has the `gap` that was reached, and as `probability_gap` that between the
    groups' means of `predict_proba`, which is not limited.

    Parameters
    ----------
    column : str or int
        Holds the groups. A row whose value is missing belongs to neither.
    tolerance : float, optional
        The greatest gap, from 0 to 1.
    penalty : float, optional
        This times the gap is added to the objective. With neither, the gap is only reported.
    group : value or list of values, optional
        One group; the other values are the other. Needed if the column has more than two values.
    positive : label, optional
        The favourable class. With two classes it is the last of `classes_` by default.
    exclude : bool, default=True
        Keep the column out of the tree's tests. With False, the tree may treat the groups apart.
    """


class EqualOpportunity(Fairness):
    """`DemographicParity` among the rows that truly are positive: the gap in recall."""


@dataclass(frozen=True, repr=False)
class ColumnCosts(Constraint):
    """A price for reading a column, which a row pays once however often its path tests it.

    Parameters
    ----------
    prices : mapping from column to price, or a sequence with one for each column
        Columns that a mapping leaves out are free.
    max_path, max_mean : float, optional
        The most that any row may pay, and the most that rows may pay on average.
    penalty : float, optional
        This times the average is added to the objective.
    """

    prices: Mapping[Any, float] | Sequence[float]
    _: KW_ONLY
    max_path: float | None = None
    max_mean: float | None = None
    penalty: float | None = None

    def __post_init__(self) -> None:
        if hasattr(self.prices, "items"):
            object.__setattr__(self, "prices", dict(self.prices.items()))
        else:
            self._as_tuple("prices")
        prices = self.prices.values() if isinstance(self.prices, Mapping) else self.prices
        if not all(map(_is_amount, prices)):
            raise self._wrong("prices", "finite numbers from 0")
        for name in ("max_path", "max_mean", "penalty"):
            self._check(name)


@dataclass(frozen=True, repr=False)
class KAnonymity(Constraint):
    """Every leaf holds at least `k` rows."""

    k: int

    def __post_init__(self) -> None:
        self._check_count("k")


@dataclass(frozen=True, repr=False)
class LDiversity(Constraint):
    """Every leaf holds at least `distinct` different values of a column, missing ones aside.

    The tree does not test that column, unless `exclude=False`.
    """

    column: Column
    distinct: int
    _: KW_ONLY
    exclude: bool = True

    def __post_init__(self) -> None:
        self._check_count("distinct")


@dataclass(frozen=True, repr=False)
class Significance(Constraint):
    """Every split has a p-value of at most `level` in Pearson's χ² test against the classes.

    The test is on the classes that reach the split, with no correction for continuity or for the
    many splits that the search tries.
    """

    level: float

    def __post_init__(self) -> None:
        if not (_is_amount(self.level) and 0 < self.level < 1):
            raise self._wrong("level", "a probability above 0 and below 1")


@dataclass(frozen=True, repr=False)
class ForbiddenColumns(Constraint):
    """No test reads these columns."""

    columns: Column | Sequence[Column]

    def __post_init__(self) -> None:
        self._as_tuple("columns")


@dataclass(frozen=True, repr=False)
class FixedRoot(Constraint):
    """The root tests this column: `column <= threshold`, `column in categories`, or any way."""

    column: Column
    threshold: Any = None
    _: KW_ONLY
    categories: Any = None

    def __post_init__(self) -> None:
        if self.categories is not None:
            self._as_tuple("categories")
            if self.threshold is not None:
                raise ValueError("FixedRoot takes a threshold or categories. Pass only one.")


@dataclass(frozen=True, repr=False)
class Apart(Constraint):
    """No path tests two of these columns."""

    columns: Sequence[Column]

    def __post_init__(self) -> None:
        self._as_tuple("columns")
        if len(self.columns) < 2:
            raise self._wrong("columns", "a list of two columns or more")


@dataclass(frozen=True, repr=False)
class OnlyBelow(Constraint):
    """`column` is tested only on paths that have already tested `ancestor`."""

    column: Column
    ancestor: Column


@dataclass(frozen=True, repr=False)
class Predicate(Constraint):
    """`function(leaf)` is true of every `Leaf`. It must give one leaf the same answer each time."""

    function: Callable[[Leaf], Any]

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise self._wrong("function", "a function of a leaf")


class Step(NamedTuple):
    """A test on a path: the column's name, the question on it, and the path's answer."""

    column: str
    condition: Condition
    answer: bool


@dataclass(eq=False, repr=False)
class Leaf:
    """What a `Predicate` is asked about.

    Attributes
    ----------
    path : tuple of Step
        From the root down.
    n_rows : int
    counts : dict or None
        For a classifier, the rows of each class.
    prediction : label or None
        For a classifier, the class. The search may give a leaf any class that is allowed.
    """

    path: tuple[Step, ...]
    n_rows: int
    counts: dict[Any, int] | None
    prediction: Any
    find_rows: Callable[[], NDArray[np.intp]]

    @cached_property
    def rows(self) -> NDArray[np.intp]:
        """The positions of its rows in the training table. They are slow to find."""
        return self.find_rows()
