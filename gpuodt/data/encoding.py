"""Learn a column's encoding from the training table."""

from __future__ import annotations

import warnings
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.identifiers import IdentifierWarning, identifies
from gpuodt.data.schema import OTHER, Column, Kind
from gpuodt.data.series import Series
from gpuodt.data.text import are_whole_numbers

# Past FEW_LEVELS, a level that occurs once is not listed: a rule could only memorise its row.
FEW_LEVELS = 32
MAX_LEVELS = 1024


def learn(
    series: Series, name: str, copies: NDArray[np.int64] | None = None
) -> tuple[Column, NDArray[Any]]:
    """Describe a training column, and encode it. A row counts as so many `copies` of itself."""
    if series.levels is None:
        values = np.ascontiguousarray(series.values)
        has_missing = values.dtype.kind not in "biu" and bool(np.count_nonzero(values != values))
        return _plain_column(name, series.kind, has_missing, series.utc, series.spelling), values

    counts = np.bincount(series.values.astype(np.intp) + 1, copies, len(series.levels) + 1)
    has_missing, counts = bool(counts[0]), counts[1:].astype(np.int64)
    if series.ordered:
        column = Column(name, "category", tuple(series.levels), has_missing, ordered=True)
        return column, np.where(series.values < 0, np.nan, series.values).astype(np.float32)
    n_levels = np.count_nonzero(counts)
    listed = np.flatnonzero(counts > int(n_levels > FEW_LEVELS)).tolist()
    _check_levels(series, name, counts, counts[listed].sum())
    listed.sort(key=series.levels.__getitem__)
    commonest = np.sort(np.argsort(-counts[listed], kind="stable")[:MAX_LEVELS])
    listed = [listed[at] for at in commonest]
    codes = np.full(len(counts) + 1, OTHER, np.float32)
    codes[listed], codes[-1] = np.arange(len(listed)), np.nan
    levels = tuple(series.levels[at] for at in listed)
    column = Column(name, "category", levels, has_missing, has_other=bool(len(levels) < n_levels))
    return column, codes[series.values]


@lru_cache(maxsize=1024)
def _plain_column(name: str, kind: Kind, has_missing: bool, utc: bool, spelling: str) -> Column:
    """Fits of one table share these."""
    return Column(name, kind, (), has_missing, utc, spelling=spelling)


def _check_levels(series: Series, name: str, counts: NDArray[np.int64], n_listed: int) -> None:
    n_levels, n_rows = np.count_nonzero(counts), counts.sum()
    if n_levels > FEW_LEVELS and series.is_text and are_whole_numbers(series.levels or ()):
        warnings.warn(
            f"Column {name!r} holds {n_levels:,} different whole numbers as text, and is read as "
            "categories. Convert it to numbers if they are amounts, give it the type 'category' if "
            "they are codes, or drop it if it is an identifier.",
            stacklevel=3,
        )
    elif 2 * n_listed < n_rows or (2 * n_levels > n_rows and identifies(series, name, False)):
        fate = ", and those that occur once are ignored" if n_listed < n_rows else ""
        warnings.warn(
            f"Column {name!r} looks like an identifier or free text: it has {n_levels:,} different "
            f"values in {n_rows:,} rows{fate}. Drop the column.",
            IdentifierWarning,
            stacklevel=3,
        )
