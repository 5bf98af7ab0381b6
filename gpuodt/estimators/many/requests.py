"""The fits that are asked for: one estimator and one table, with lists of what differs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

from gpuodt.data.table import is_pandas, on_host, take_rows
from gpuodt.estimators.fitting.base import TableEstimator
from gpuodt.estimators.fitting.inputs import read_weights
from gpuodt.estimators.fitting.training import open_rows
from gpuodt.estimators.tasks.own import Own, on_rows
from gpuodt.objectives import RowFunction

Rows = NDArray[np.intp]


class Lists(NamedTuple):
    """Each has an entry for each fit, or is None. An entry of None changes nothing."""

    rows: Any = None
    targets: Any = None
    sample_weights: Any = None
    parameters: Any = None


@dataclass(frozen=True)
class Requests:
    estimator: Any
    X: Any
    n_rows: int
    y: Any
    lists: Lists

    @classmethod
    def read(cls, estimator: Any, X: Any, y: Any, lists: Lists) -> Requests:
        """Refuses what is wrong for all fits. A fault in one entry is that fit's own."""
        if not isinstance(estimator, TableEstimator):
            raise TypeError(
                "fit_many takes one of gpuodt's estimators, such as OptimalTreeClassifier(). "
                f"Got {estimator!r:.80} instead."
            )
        lists = Lists(*map(_as_list, Lists._fields, lists))
        lengths = {name: len(each) for name, each in lists._asdict().items() if each is not None}
        if not lengths:
            raise ValueError(
                "fit_many needs at least one of rows, targets, sample_weights and parameters: a "
                "list with an entry for each fit."
            )
        if len(set(lengths.values())) > 1:
            told = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
            raise ValueError(f"The lists must have one entry for each fit, but {told}.")
        if getattr(estimator, "checkpoint", None) is not None and max(lengths.values()) > 1:
            raise ValueError(
                "The fits cannot share one checkpoint. Give each its own in `parameters`, and "
                "the estimator checkpoint=None."
            )
        X, table = open_rows(X)
        return cls(estimator, X, table.shape[0], on_host(y), lists)

    def __len__(self) -> int:
        return next(len(each) for each in self.lists if each is not None)

    def part(self, first: int, last: int) -> Lists:
        fits = range(first, last)
        return Lists(*(None if each is None else [each[at] for at in fits] for each in self.lists))

    def entry(self, fit: int) -> Lists:
        return Lists(*[None if each is None else each[fit] for each in self.lists])

    def positions(self, given: Any) -> Rows:
        """Of an entry of `rows`. They may yet lie outside the table."""
        if given is None:
            return np.arange(self.n_rows)
        rows = given if type(given) is np.ndarray else np.asarray(on_host(given))
        if rows.dtype.kind == "b" and rows.shape == (self.n_rows,):
            rows = np.flatnonzero(rows)
        if rows.ndim != 1 or rows.dtype.kind not in "iu" or not len(rows):
            raise ValueError(
                f"An entry of rows must be a list of one or more row positions. Got {given!r:.80}."
            )
        return rows

    def checked(self, rows: Rows) -> Rows:
        """Negative positions count from the end."""
        low, high = int(rows.min()), int(rows.max())
        if low < -self.n_rows or high >= self.n_rows:
            raise ValueError(
                f"rows names the position {high if high >= self.n_rows else low:,}, but X has "
                f"{self.n_rows:,} rows. Pass positions from 0, not the labels of an index."
            )
        return rows.astype(np.intp, copy=False) % self.n_rows

    def job(self, fit: int) -> tuple[Any, Any, Any, Any]:
        """A new estimator, with the table, the target and the weights that its `fit` takes."""
        rows, y, weights, changes = self.entry(fit)
        if not (changes is None or isinstance(changes, Mapping)):
            raise ValueError(f"An entry of parameters must be a dict. Got {changes!r:.80}.")
        model, y = clone(self.estimator).set_params(**changes or {}), self.y if y is None else y
        if rows is None:
            return model, self.X, y, weights
        rows = self.checked(self.positions(rows))
        restrict(model, rows, self.n_rows)
        weights = read_weights(weights, self.n_rows)
        own_weights = None if weights is None else weights[rows]
        return model, take_rows(self.X, rows), take_target(y, rows, self.n_rows), own_weights


def restrict(model: Any, rows: Rows, n_rows: int) -> None:
    """An objective of the user's own knows the rows by their positions in the whole table."""
    objective = getattr(model, "objective", None)
    if callable(objective) and not isinstance(objective, type):
        objective = RowFunction(objective)
    if isinstance(objective, Own):
        model.set_params(objective=on_rows(objective, rows, n_rows))


def take_target(y: Any, rows: Rows, n_rows: int) -> Any:
    if y is None:
        return None
    y = on_host(y)
    if len(y) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows:,} and {len(y):,}. A target "
            "has a value for every row of X, whichever rows the fit takes."
        )
    return y.take(rows) if is_pandas(y, "Series", "Index", "Categorical") else take_rows(y, rows)


def _as_list(name: str, given: Any) -> Any:
    """A sequence stays as it is, so that one which makes its entries on demand holds none."""
    given = on_host(given)
    is_table = hasattr(given, "columns")
    if isinstance(given, str | Mapping) or is_table or not isinstance(given, Iterable | None):
        advice = ", such as [frame[name] for name in frame.columns]" * is_table
        raise TypeError(
            f"{name} must be a list with an entry for each fit{advice}. Got a "
            f"{type(given).__name__} instead."
        )
    entries: Any = given if isinstance(given, Sequence | np.ndarray | None) else list(given)
    if entries is not None and len(entries) and np.isscalar(entries[0]):
        raise ValueError(
            f"{name} must be a list with an entry for each fit, but its first entry is the single "
            f"value {entries[0]!r}. For one fit, pass {name}=[...]."
        )
    return entries
