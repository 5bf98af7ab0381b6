"""How each column enters an ONNX model, which knows neither times nor missing values."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.conforming import read_rows
from gpuodt.data.schema import DAY_ONE, Column, Condition, is_missing
from gpuodt.data.series import as_text
from gpuodt.tree.exportable import check_microseconds
from gpuodt.tree.structure import Tree

NO_INTEGER = -(2**63)  # which is also NumPy's NaT
# onnxruntime takes `str` of each object, so the last three are how a frame's missing text arrives.
_NO_TEXT = ("", "nan", "None", "<NA>")
_OUTPUT_NAMES = ("label", "probabilities", "value")
_MEANINGS = {
    "boolean": "1 for true and 0 for false",
    "datetime": "microseconds since 1970 began",
    "time": "microseconds since midnight",
}


class Input(NamedTuple):
    name: str
    column: Column
    dtype: Any  # np.float64, np.int64 or object, for text

    @property
    def blanks(self) -> list[str]:
        """The texts that stand for a missing value."""
        return [text for text in _NO_TEXT if text not in self.column.levels]

    @property
    def description(self) -> str:
        column = self.column
        meaning = _MEANINGS.get(column.kind, "in percent" if column.is_percentage else "")
        blank = {np.float64: "NaN", np.int64: str(NO_INTEGER)}.get(self.dtype)
        parts = [f"Column {column.name!r}", meaning, "in UTC" * column.utc]
        missing = blank or " or ".join(map(repr, self.blanks))
        return f"{', '.join(filter(None, parts))}. A missing value is {missing}."


def inputs_of(tree: Tree) -> dict[int, Input]:
    """By column number. A lone leaf takes the first column, which tells it how many rows come."""
    taken = {*tree.schema.names, *_OUTPUT_NAMES, ""}
    inputs = {}
    for number in tree.used_columns or [0]:
        column = tree.schema.columns[number]
        name = column.name
        if name in (*_OUTPUT_NAMES, ""):  # inputs and outputs share one set of names
            while name in taken:
                name += "_"
        asked = [each for each in tree.conditions if each and each.column == number]
        inputs[number] = Input(name, column, _dtype(column, asked))
        if not inputs[number].blanks:
            raise ValueError(
                f"Column {column.name!r} has all of {_NO_TEXT} as categories, which leaves ONNX no "
                "text for a missing value. Rename one and fit again."
            )
    return inputs


def _dtype(column: Column, asked: list[Condition]) -> type:
    if column.kind in ("datetime", "time"):
        for condition in asked:
            check_microseconds(condition, column, "the ONNX model")
        return np.int64
    numbers: Any = column.levels or [each.threshold for each in asked if each.operator == "<="]
    if column.kind == "category" and (not numbers or isinstance(numbers[0], str)):
        return object
    if not any(isinstance(each, int) and abs(each) >= 2**53 for each in numbers):
        return np.float64
    if all(isinstance(each, int) and abs(each) < 2**63 - 1 for each in numbers):
        return np.int64
    if any(isinstance(each, int) and float(each) != each for each in numbers):
        raise ValueError(
            f"Column {column.name!r} holds numbers that fit neither a double nor a 64-bit integer, "
            "and ONNX has no others. Shift or rescale it and fit again."
        )
    return np.float64


def limit_of(condition: Condition, column: Column) -> Any:
    """The threshold, in the units of the column's input."""
    if column.kind == "number":
        return condition.threshold
    moment = DAY_ONE * (column.kind == "time") + str(condition.threshold)
    return np.datetime64(moment, "us").astype(np.int64)


def encode_inputs(tree: Tree, X: Any, owner: str) -> dict[str, NDArray[Any]]:
    """A table, read as `predict` reads it, as the arrays that the ONNX model takes."""
    inputs = inputs_of(tree)
    values = read_rows(tree.schema, X, inputs, owner).values
    return {each.name: _encoded(values[at], each)[:, None] for at, each in inputs.items()}


def _encoded(values: NDArray[Any], target: Input) -> NDArray[Any]:
    """Rounding is upwards, which keeps every answer to "at most the threshold"."""
    if target.column.kind == "category":
        return _categories(values, target)
    if values.dtype.kind == "M":
        floor = values.astype("datetime64[us]")
        return floor.view(np.int64) + (floor < values)
    if values.dtype.kind in "bf" and target.dtype is np.float64:
        return values.astype(np.float64)
    # Python compares its integers with floats exactly, which NumPy does not.
    exact = values.astype(object)
    if target.dtype is np.int64:
        return np.array([_as_int64(each) for each in exact], np.int64)
    nearest = exact.astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.where(nearest.astype(object) < exact, np.nextafter(nearest, np.inf), nearest)


def _as_int64(number: Any) -> int:
    return NO_INTEGER if number != number else math.ceil(min(max(number, 1 - 2**63), 2**63 - 1))


def _categories(codes: NDArray[Any], target: Input) -> NDArray[Any]:
    levels: list[Any] = list(target.column.levels)
    if target.dtype is object:
        levels = list(map(as_text, levels))
        blank: Any = target.blanks[0]
        other: Any = "?" * (1 + max(map(len, levels), default=0))
    elif target.dtype is np.int64:
        blank, other = NO_INTEGER, 2**63 - 1
    else:
        blank, other = np.nan, np.inf
    # The code of a category that is not among the levels is -1, so it takes the last entry.
    positions = np.where(is_missing(codes), len(levels), codes).astype(np.intp)
    return np.array([*levels, blank, other], target.dtype)[positions]
