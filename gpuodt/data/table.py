"""One view of arrays, lists, sparse matrices and data frames: a shape, names and columns."""

from __future__ import annotations

import sys
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.identifiers import IdentifierWarning, identifies
from gpuodt.data.notation import Notation
from gpuodt.data.series import Series, from_array, from_narwhals, from_pandas
from gpuodt.data.text import Doubt, read_text


@dataclass(frozen=True)
class Table:
    shape: tuple[int, int]
    names: tuple[str, ...] | None
    read: Callable[[int, str], Series]  # from a column's number, and its name for errors
    matrix: Any = None  # the NumPy or SciPy matrix of numbers that the table is, if it is one

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"x{column}"

    def series(self, column: int) -> Series:
        """A training column, with text read as what it spells."""
        name = self.name(column)
        series = self.read(column, name)
        if series.is_text:
            try:
                series = read_text(series, name, Notation(), in_file=False)
            except Doubt as doubt:
                if doubt.sure:
                    warnings.warn(
                        f"Column {name!r} is read as categories, since it holds {doubt.value!r} in "
                        f"row {doubt.row}, {doubt}. Convert it, or give it the type 'category'.",
                        stacklevel=2,
                    )
        is_among_others = series.kind == "number" and self.shape[1] > 1
        if is_among_others and (reason := identifies(series, name, column == 0)):
            warnings.warn(
                f"Column {name!r} looks like an identifier: {reason}. A split on it says nothing "
                "about new rows. Drop the column, unless it is a measurement.",
                IdentifierWarning,
                stacklevel=2,
            )
        return series


def open_table(X: Any) -> Table:
    """Wrap the user's table without reading its values."""
    table = _wrap(on_host(X))
    check_shape(table.shape)
    if table.names and len(set(table.names)) < len(table.names):
        name, count = Counter(table.names).most_common(1)[0]
        raise ValueError(f"X has {count} columns named {name!r}. Give each its own name.")
    return table


def check_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D table of rows and columns, but X has shape {shape}. Reshape your data: "
            "X.reshape(-1, 1) if it is one column, X.reshape(1, -1) if it is one row."
        )
    for size, what in zip(shape, ("sample(s)", "feature(s)"), strict=True):
        if not size:
            raise ValueError(f"X has 0 {what} (shape={shape}) while a minimum of 1 is required.")


def on_host(array: Any) -> Any:
    """Copy a device array to the host. Anything else comes back as it is."""
    if not hasattr(array, "__cuda_array_interface__"):
        return array

    def copy() -> Any:
        if hasattr(array, "get"):
            device, get = array.device, array.get
        else:
            import cupy

            address = array.__cuda_array_interface__["data"][0]
            device = cupy.cuda.Device(cupy.cuda.runtime.pointerGetAttributes(address).device)
            get = partial(cupy.asnumpy, array)
        device.use()
        device.synchronize()  # the caller's own streams may still be writing it
        return get()

    # A thread has its own current card. Switching this one's back would open a context on it.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(copy).result()


def is_pandas(value: Any, *classes: str) -> bool:
    """Whether `value` is of one of these pandas classes, without importing pandas to find out."""
    pandas = sys.modules.get("pandas")
    if pandas is None or type(value) is np.ndarray:
        return False
    return isinstance(value, tuple([getattr(pandas, name) for name in classes]))


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")
    return sparse is not None and type(value) is not np.ndarray and sparse.issparse(value)


def as_array(values: Any, what: str) -> NDArray[Any]:
    """Like `np.asarray`, but no number turns into text and no large integer is rounded."""
    if isinstance(values, np.ndarray):
        return values if np.ma.is_masked(values) else np.asarray(values)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"The rows of {what} differ in length. Pad them with None.") from error
    if isinstance(values, list | tuple) and (
        array.dtype.kind in "US" or (array.dtype.kind == "f" and (np.abs(array) >= 2**53).any())
    ):
        return np.asarray(values, dtype=object)
    return array


def _wrap(X: Any) -> Table:
    if is_pandas(X, "DataFrame"):
        return _wrap_pandas(X)
    if is_sparse(X):
        check_shape(X.shape)
        by_column = X.tocsc()
        return Table(
            X.shape,
            None,
            lambda j, name: from_array(by_column[:, [j]].toarray()[:, 0], name),
            by_column if X.dtype.kind in "biuf" else None,
        )
    if not isinstance(X, np.ndarray | list | tuple):
        import narwhals as nw

        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.LazyFrame):
            raise TypeError("X is a lazy frame. Collect it first, for example with X.collect().")
        if isinstance(frame, nw.DataFrame):
            return Table(
                frame.shape,
                tuple(frame.columns),
                lambda j, name: from_narwhals(frame.get_column(name), name),
            )
        if X is None or isinstance(X, str | dict):
            raise TypeError(
                f"X must be an array, a list of rows or a data frame, not {type(X).__name__}."
            )
    array = as_array(X, "X")
    plain = array.dtype.kind in "biuf" and type(array) is np.ndarray
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported. Split X into real and imaginary columns.")
    return Table(
        array.shape, None, lambda j, name: from_array(array[:, j], name), array if plain else None
    )


def _wrap_pandas(X: Any) -> Table:
    named = any(isinstance(name, str) for name in X.columns)
    names = tuple(str(name) for name in X.columns) if named else None
    # By label, a column is found several times faster than by position.
    by_label = named and X.columns.is_unique and all(type(name) is str for name in X.columns)
    return Table(
        X.shape, names, lambda j, name: from_pandas(X[name] if by_label else X.iloc[:, j], name)
    )


def numeric_matrix(X: Any, table: Table) -> Any:
    """The table as one matrix of numbers, if all its columns have one plain dtype, or None."""
    if is_pandas(X, "DataFrame"):
        dtype, *others = set(X.dtypes)
        if not others and isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            return X.to_numpy()
    return table.matrix


def take_rows(X: Any, rows: NDArray[np.intp]) -> Any:
    """Some rows of a table on the host, as a table with the same column types."""
    if is_pandas(X, "DataFrame"):
        return X.iloc[rows]
    if is_sparse(X):
        return X.tocsr()[rows]
    if not isinstance(X, np.ndarray | list | tuple):
        import narwhals as nw

        frame = nw.from_native(X, pass_through=True)
        if isinstance(frame, nw.DataFrame):
            return frame[rows].to_native()
    return as_array(X, "X")[rows]
