"""Class labels of any type become class numbers."""

from __future__ import annotations

import warnings
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import DataConversionWarning

from gpuodt.data.bitsets import MAX_CLASSES, check_size
from gpuodt.data.series import factorize
from gpuodt.data.table import as_array, is_pandas, is_sparse, on_host


class Labels(NamedTuple):
    classes: NDArray[Any]  # ascending, in the type that they were given in
    numbers: NDArray[np.uint8]  # [rows]: positions in `classes`


def read_labels(y: Any, n_rows: int) -> Labels:
    """Match `y` to the rows by position, whatever its index."""
    y = _as_vector(y)
    if len(y) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows:,} rows and {len(y):,} labels."
        )
    if not isinstance(y, np.ndarray) or y.dtype.kind in "OT":
        return _from_objects(y)
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported: y must hold class labels.")
    if y.dtype.kind in "fMm":
        _refuse_missing(y != y)
    if y.dtype.kind == "f":
        _refuse_measurements(y)
    if y.dtype.kind in "biuf" and y[y.argmin()] >= 0 and y[y.argmax()] < MAX_CLASSES:
        small = y.astype(np.uint8)
        used = np.zeros(MAX_CLASSES, np.bool_)
        used[small] = True
        classes = used.nonzero()[0]
        if classes[-1] >= len(classes):
            small = (used.cumsum() - 1).astype(np.uint8)[small]
        return Labels(classes.astype(y.dtype), small)
    classes = np.unique(y)
    check_size(0, 0, len(classes))
    return Labels(classes, np.searchsorted(classes, y).astype(np.uint8))


def _as_vector(y: Any) -> Any:
    """A 1-D array, or a pandas column of a dtype that NumPy lacks."""
    if y is None:
        raise ValueError("The classifier requires y to be passed, but the target y is None.")
    if is_sparse(y):
        raise ValueError("y is a sparse matrix. Pass one label per row, as a 1d array.")
    if is_pandas(y, "DataFrame") and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if is_pandas(y, "Series", "Index", "Categorical") and not isinstance(y.dtype, np.dtype):
        return y
    is_frame = hasattr(y, "columns")
    y = as_array(on_host(y), "y")
    if isinstance(y, np.ma.MaskedArray):
        _refuse_missing(np.ma.getmaskarray(y).ravel())
    if y.ndim == 2 and y.shape[1] == 1:
        if not is_frame:
            warnings.warn(
                "A column-vector y was passed when a 1d array was expected. Use y.ravel().",
                DataConversionWarning,
                stacklevel=2,
            )
        return y[:, 0]
    if y.ndim != 1:
        raise ValueError(f"y should be a 1d array of one label per row, but has shape {y.shape}.")
    return y


def _from_objects(y: Any) -> Labels:
    codes, distinct = factorize(y, "y")
    _refuse_missing(codes < 0)
    classes = np.fromiter(distinct, object, len(distinct))
    if all(isinstance(label, Real | np.bool_) for label in distinct):
        classes = as_array(distinct, "y")
        if classes.dtype.kind == "f":
            _refuse_measurements(classes[codes])
    check_size(0, 0, len(classes))
    try:
        order = np.argsort(classes)
    except TypeError:
        order = np.argsort([f"{type(label).__name__} {label}" for label in distinct])
    return Labels(classes[order], np.argsort(order).astype(np.uint8)[codes])


def _refuse_missing(missing: NDArray[np.bool_]) -> None:
    if missing.any():
        raise ValueError(
            f"y has a missing label (NaN or None) in row {missing.argmax()}, and "
            f"{missing.sum():,} in all. Drop those rows or label them."
        )


def _refuse_measurements(y: NDArray[np.floating]) -> None:
    odd = (y != np.floor(y)) | np.isinf(y)
    if odd.any():
        raise ValueError(
            f"Unknown label type: continuous. y holds {y[odd.argmax()]} in row {odd.argmax()}, but "
            "a classifier needs classes. Bin the values, or pass them as text if they are classes."
        )
