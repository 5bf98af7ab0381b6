"""Class labels outside NumPy: as Python's own values, and as JSON that keeps their types."""

from __future__ import annotations

import datetime
import decimal
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.tree.fields import field

# The types that JSON lacks: how each becomes text, and how it comes back.
_TAGGED: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "decimal": (decimal.Decimal, str, decimal.Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "float": (float, repr, float),
}


def plain_label(label: Any) -> Any:
    """A NumPy or pandas scalar, or a vector, as the standard library's equivalent."""
    if isinstance(label, np.datetime64 | np.timedelta64) and isinstance(label.item(), int):
        label = label.astype(f"{label.dtype.kind}8[us]")
    if isinstance(label, np.generic | np.ndarray):
        return label.tolist()
    if isinstance(label, datetime.datetime):
        return datetime.datetime.fromisoformat(label.isoformat())
    return label


def classes_to_json(classes: NDArray[Any]) -> dict[str, Any]:
    kind = classes.dtype.kind
    if kind in "Mm":
        return {"dtype": classes.dtype.name, "values": classes.astype(np.int64).tolist()}
    dtype = {"U": "str", "T": "str", "S": "bytes"}.get(kind, classes.dtype.name)
    return {"dtype": dtype, "values": [label_to_json(plain_label(label)) for label in classes]}


def labels_field(fields: Any, key: str) -> NDArray[Any]:
    """The labels that `classes_to_json` wrote under a key."""
    labels = field(fields, key, dict)
    dtype, values = field(labels, "dtype", str), field(labels, "values", list)
    return np.array([label_from_json(value) for value in values], np.dtype(dtype))


def label_to_json(label: Any) -> Any:
    if isinstance(label, str | int) or (isinstance(label, float) and math.isfinite(label)):
        return label
    for tag, (kind, write, _) in _TAGGED.items():
        if isinstance(label, kind):
            return {tag: write(label)}
    raise ValueError(
        f"A model file cannot hold the label {label!r}, a {type(label).__name__}. "
        "Fit with text labels, or pickle the estimator."
    )


def label_from_json(value: Any) -> Any:
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, dict) and len(value) == 1 and value.keys() <= _TAGGED.keys():
        ((tag, text),) = value.items()
        return _TAGGED[tag][2](text)
    raise ValueError(f"{value!r} is not a label")
