"""Weights, targets and rewards as checked arrays of floats."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.notation import Notation
from gpuodt.data.schema import Column
from gpuodt.data.series import from_array
from gpuodt.data.table import as_array, is_pandas, is_sparse, on_host
from gpuodt.data.text import read_as

# Below this, a sum of squares times weights over the most rows cannot overflow.
LARGEST = 1e90


def read_reals(values: Any, what: str) -> NDArray[np.float64]:
    """A copy as floats, of any shape, in which a missing value is NaN."""
    if is_sparse(values):
        raise ValueError(f"{what} is a sparse matrix. Pass a dense array.")
    array = as_array(on_host(values), what)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {what} must hold real numbers.")
    if array.dtype.kind in "Mm":
        raise ValueError(f"{what} holds times. Convert them to numbers, such as days.")
    if isinstance(array, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(array), np.nan, read_reals(array.data, what))
    if array.dtype.kind == "O":
        import pandas as pd

        array = np.where(pd.isna(array), np.nan, array)
    try:
        return array.astype(np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        fault = f"{what} must hold only numbers: {error}."
    with suppress(TypeError, ValueError, OverflowError):
        if (series := from_array(array.ravel(), what)).is_text:
            series = read_as(series, Column(what, "number"), Notation())
            return series.values.astype(np.float64).reshape(array.shape)
    raise ValueError(fault)


def check_values(
    values: NDArray[np.float64], what: str, *, signed: bool = True, by: str = "row"
) -> None:
    """Refuse NaN, infinity, what would overflow, and unless `signed`, negative numbers."""
    sound = (values >= (-LARGEST if signed else 0)) & (values <= LARGEST)
    if sound.all():
        return
    at = np.unravel_index(sound.argmin(), values.shape)
    value = values[at]
    place = f"{by} {at[0]}" + (f", column {at[1]}" if values.shape[1:] > (1,) else "")
    if np.isnan(value):
        fault = f"a missing value (NaN or None) in {place}. Fill it in"
    elif np.isinf(value):
        fault = f"infinity in {place}. Use finite numbers"
    elif value < 0 and not signed:
        fault = f"the negative value {value:g} in {place}. Use numbers from 0"
    else:
        fault = f"{value:g} in {place}, past the limit of {LARGEST:g}. Use a larger unit"
    raise ValueError(f"{what} holds {fault}.")


def check_length(values: Any, n_rows: int, what: str) -> None:
    if len(values) != n_rows:
        raise ValueError(
            f"X and {what} have inconsistent numbers of samples: {n_rows:,} and {len(values):,}."
        )


def read_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64] | None:
    """One weight per row, not all zero; or None if none were given."""
    if sample_weight is None:
        return None
    weights = read_reals(sample_weight, "sample_weight")
    if not weights.ndim:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but X has {n_rows:,} rows. "
            "Pass a 1d array of one weight per row."
        )
    check_values(weights, "sample_weight", signed=False)
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one weight must be above zero.")
    return weights


def read_columns(values: Any, n_rows: int, what: str) -> NDArray[np.float64]:
    """[rows, columns] of finite numbers, from a vector or a table."""
    if values is None:
        raise ValueError(f"This estimator requires {what} to be passed, but the target y is None.")
    matrix = read_reals(values, what)
    if matrix.ndim not in (1, 2) or 0 in matrix.shape[1:]:
        raise ValueError(f"{what} has shape {matrix.shape}. Pass one row for each row of X.")
    check_length(matrix, n_rows, what)
    check_values(matrix, what)
    return matrix.reshape(n_rows, -1)


def column_names(table: Any) -> list[Any] | None:
    """Those of a pandas, polars or Arrow table."""
    if is_pandas(table, "DataFrame"):
        return list(table.columns)
    if isinstance(table, np.ndarray | list | tuple):
        return None
    import narwhals as nw

    frame = nw.from_native(table, pass_through=True)
    return list(frame.columns) if isinstance(frame, nw.DataFrame) else None
