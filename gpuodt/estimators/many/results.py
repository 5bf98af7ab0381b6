"""What `fit_many` returns."""

from __future__ import annotations

import operator
import traceback
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError

from gpuodt.data.conforming import read_rows
from gpuodt.data.schema import Schema
from gpuodt.data.table import on_host
from gpuodt.estimators.many.trees import ShallowTrees

FAILED, NOT_RUN = "failed", "not_run"


class Fitted(NamedTuple):
    fit: int
    outcome: Any  # an estimator, or the exception that its fit raised


class _Kept(NamedTuple):
    fits: NDArray[np.intp]
    holder: Any  # their `ShallowTrees`, or the one's estimator


class ManyFits(Sequence[Any]):
    """The fits of `fit_many`, in the order asked. Item i is a fitted estimator.

    It is built when it is asked for, and holds no training data. The item of a fit that failed
    raises that fit's error.

    Attributes
    ----------
    objectives : ndarray of shape (n_fits,)
        Each fit's `result_.objective`, or NaN where there is no model.
    statuses : ndarray of shape (n_fits,)
        Each fit's `result_.status`, or "failed", or after Ctrl-C "not_run".
    errors : dict
        The exception of each fit that failed, by its number.
    """

    def __init__(self, n_fits: int) -> None:
        self.objectives = np.full(n_fits, np.nan)
        self.statuses = np.full(n_fits, NOT_RUN, object)
        self.errors: dict[int, Exception] = {}
        self._kept: list[_Kept] = []
        self._places = np.full((n_fits, 2), -1, np.int32)  # in `_kept`, and within that
        self._n_ended = 0

    def __len__(self) -> int:
        return len(self.objectives)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[fit] for fit in range(len(self))[index]]
        if not -len(self) <= (fit := operator.index(index)) < len(self):
            raise IndexError(f"There is no fit {fit:,} among {len(self):,}.")
        kept, place = self._places[fit].tolist()
        if error := self.errors.get(fit % len(self)):
            raise error
        if kept < 0:
            raise NotFittedError(f"Fit {fit:,} was not finished before Ctrl-C.")
        holder = self._kept[kept].holder
        return holder.estimator(place) if isinstance(holder, ShallowTrees) else holder

    def __iter__(self) -> Any:
        # The inherited one would take a fit's own IndexError for the end.
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        counts = zip(*np.unique(self.statuses.astype(str), return_counts=True), strict=True)
        return f"<ManyFits: {', '.join(f'{n:,} {status}' for status, n in counts) or 'none'}>"

    def predict(self, X: Any) -> NDArray[Any]:
        """Each fit's predictions: an array of shape (n_fits, n_rows), or with outputs besides.

        If some fit has no model, it is a masked array, in which that fit's row is masked.
        """
        if not self._kept:
            raise NotFittedError("None of the fits has a model.")
        X, columns = on_host(X), dict[Schema, set[int]]()
        for _, trees in self._kept:
            if isinstance(trees, ShallowTrees):
                columns.setdefault(trees.schema, set()).update(trees.used_columns)
        read = {schema: read_rows(schema, X, sorted(used)) for schema, used in columns.items()}
        parts = [
            holder.predict(read[holder.schema])
            if isinstance(holder, ShallowTrees)
            else holder.predict(X)[None]
            for _, holder in self._kept
        ]
        if len(shapes := {part.shape[2:] for part in parts}) > 1:
            raise ValueError("The fits predict different numbers of outputs. Use fits[i].predict.")
        kinds = {part.dtype for part in parts}
        is_mixed = len({"f" if kind.kind in "biuf" else kind.kind for kind in kinds}) > 1
        shape = len(self), parts[0].shape[1], *shapes.pop()
        out = np.zeros(shape, object if is_mixed else np.result_type(*kinds))
        for (fits, _), part in zip(self._kept, parts, strict=True):
            out[fits] = part
        if not (is_absent := self._places[:, 0] < 0).any():
            return out
        masked = np.ma.masked_array(out)
        masked[is_absent] = np.ma.masked
        return masked

    def _every_cut(self) -> list[int] | None:
        """The cuts in use, if the first fits are a batch over ranked rows."""
        holder = self._kept[0].holder if self._kept else None
        is_ranked = isinstance(holder, ShallowTrees) and holder.has_every_cut
        return list(cast(ShallowTrees, holder).conditions) if is_ranked else None

    def _keep(self, fitted: Fitted) -> None:
        fit, outcome = fitted
        if isinstance(outcome, Exception):
            traceback.clear_frames(outcome.__traceback__)  # they hold the fit's rows
            self.errors[fit], self.statuses[fit] = outcome, FAILED
            self._n_ended += 1
        else:
            self._add([fit], outcome, outcome.result_.objective, outcome.result_.status)

    def _keep_batch(self, fits: Any, trees: ShallowTrees) -> None:
        self._add(fits, trees, trees.objectives, "optimal")

    def _add(self, numbers: Any, holder: Any, objectives: Any, status: str) -> None:
        self._kept.append(_Kept(fits := np.asarray(numbers, np.intp), holder))
        self._places[fits, 0], self._places[fits, 1] = len(self._kept) - 1, np.arange(len(fits))
        self.objectives[fits], self.statuses[fits] = objectives, status
        self._n_ended += len(fits)

    def _merge(self, part: ManyFits, first: int) -> None:
        """Take in the fits from `first` on, which ran elsewhere."""
        for fits, holder in part._kept:
            self._add(fits + first, holder, part.objectives[fits], part.statuses[fits[0]])
        for fit, error in part.errors.items():
            self._keep(Fitted(fit + first, error))
