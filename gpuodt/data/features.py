"""Encoded training columns, and the tests that can be asked of them."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.distinct import Outline, are_whole, sort_distinct
from gpuodt.data.schema import DAY_ONE, OTHER, Column, Condition, Kind, is_missing
from gpuodt.data.thresholds import short_threshold

_OUTLINE_BYTES = 2  # a row; distinct values that take no more are kept whole


class Test(NamedTuple):
    """A condition before its threshold is spelled. Sorted tests follow the columns' order.

    It holds for values up to `Feature.distinct[position]`, or for the categories `codes`. With
    neither it holds for no value, which with `missing` makes "is missing".
    """

    column: int
    position: int = -1
    codes: tuple[int, ...] = ()
    missing: bool = False


class Question(NamedTuple):
    """A test with the values on either side of its cut, so that the table need not be kept."""

    test: Test
    kind: Kind
    low: Any = None
    high: Any = None
    whole: bool = False

    def condition(self) -> tuple[Condition, bool]:
        """The test in a reader's terms, and whether that negates it."""
        column, position, codes, missing = self.test
        if codes:
            return Condition(column, "in", codes=codes, missing=missing), False
        if position < 0:
            return Condition(column, "is missing", missing=True), False
        if self.kind == "boolean":
            return Condition(column, "is true", missing=not missing), True
        if self.kind == "category":
            last = (int(self.low) + int(self.high) - 1) // 2
            return Condition(column, "in", codes=tuple(range(last + 1)), missing=missing), False
        threshold: int | float | str
        if self.kind == "number":
            threshold = short_threshold(self.low, self.high, self.whole)
        else:
            threshold = _time_threshold(self.low, self.high)
            threshold = threshold.removeprefix(DAY_ONE) if self.kind == "time" else threshold
        return Condition(column, "<=", threshold, missing=missing), False


def _time_threshold(low: np.datetime64, high: np.datetime64) -> str:
    """In whole microseconds if one lies between the two, since exports know no finer unit."""
    floors = (time.astype("datetime64[us]") for time in (low, high))
    first, past = (
        floor + np.timedelta64(int(floor < time), "us")
        for floor, time in zip(floors, (low, high), strict=True)
    )
    return str(short_threshold(first, past, True)) if first < past else str(low).replace("T", " ")


@dataclass
class Feature:
    """Numbers, booleans, times and categories that have an order are ordered features."""

    number: int
    column: Column
    values: NDArray[Any]  # [rows]
    distinct: NDArray[Any] | Outline  # ascending, without missing values; empty unless ordered

    def __post_init__(self) -> None:
        self.ordered = self.column.kind != "category" or self.column.ordered
        self.n_values = len(self.distinct) if self.ordered else len(self.column.levels)

    @classmethod
    def of(
        cls,
        number: int,
        column: Column,
        values: NDArray[Any],
        original: NDArray[Any] | None = None,
        room: NDArray[np.uint8] | None = None,
    ) -> Feature:
        """If `values` are a copy, their `original` is kept in their place.

        With `room`, a byte a row, only an outline is kept of distinct values that are many.
        """
        if column.kind == "category" and not column.ordered:
            return cls(number, column, values, np.empty(0))
        kept = values if original is None else original
        distinct = sort_distinct(values[~is_missing(values)] if column.has_missing else values)
        lowest = -sys.float_info.max
        if values.dtype == np.float64 and len(distinct) > 1 and distinct[1] == lowest:
            # No finite threshold parts minus infinity from the lowest float.
            kept = values = np.maximum(values, lowest)
            distinct = distinct[1:]
        are_few = distinct.nbytes <= _OUTLINE_BYTES * len(values)
        if room is None or are_few or values.dtype.kind == "O":
            return cls(number, column, kept, distinct)
        return cls(number, column, kept, Outline(kept, values, distinct, room))

    @property
    def is_constant(self) -> bool:
        """Whether no test could part two rows."""
        n_groups = self.n_values + self.column.has_missing
        return n_groups < 2 and (self.ordered or n_groups + (OTHER in self.values) < 2)

    def answers(self, test: Test, rows: Any) -> NDArray[np.bool_]:
        values = self.values[rows]
        if test.position >= 0:
            limit = self.distinct[test.position]
            with np.errstate(invalid="ignore"):
                return ~(values > limit) if test.missing else values <= limit
        if not test.codes:
            return is_missing(values)
        if len(test.codes) == 1 and not test.missing:
            return values == test.codes[0]
        # `fmin` turns missing values into the last entry but one, and OTHER indexes the last.
        n_levels = len(self.column.levels)
        listed = np.zeros(n_levels + 2, np.bool_)
        listed[list(test.codes)], listed[-2] = True, test.missing
        return listed.take(np.fmin(values, n_levels).astype(np.int32))

    def question(self, test: Test) -> Question:
        if test.position < 0:
            return Question(test, self.column.kind)
        low, high = self.distinct[test.position], self.distinct[test.position + 1]
        return Question(test, self.column.kind, low, high, self._is_whole)

    @cached_property
    def _is_whole(self) -> bool:
        distinct = self.distinct
        return distinct.is_whole if isinstance(distinct, Outline) else are_whole(distinct)

    def either_way(self, test: Test) -> list[Test]:
        """The test with each answer for missing values, if there are any."""
        if not self.column.has_missing or (test.position < 0 and not test.codes):
            return [test]
        return [test._replace(missing=False), test._replace(missing=True)]


def informative(features: list[Feature]) -> list[Feature]:
    """Drop constant columns, and those that repeat an earlier one, which alone gets their tests."""
    alike: dict[tuple[Any, ...], list[Feature]] = {}
    kept = []
    for feature in [each for each in features if not each.is_constant]:
        values = feature.values
        sample = values[:: len(values) // 256 + 1]
        earlier = alike.setdefault((feature.ordered, feature.n_values, sample.tobytes()), [])
        if not earlier or not any(_equal(values, other.values) for other in earlier):
            earlier.append(feature)
            kept.append(feature)
    return kept


def _equal(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return a.dtype == b.dtype and bool(((a == b) | (is_missing(a) & is_missing(b))).all())
