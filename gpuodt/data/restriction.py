"""What constraints ask of the tests: barred columns, columns to tell apart, and a given root."""

from __future__ import annotations

import math
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.features import Feature, Question, Test, informative
from gpuodt.data.parsers import time_of_day
from gpuodt.data.schema import Condition
from gpuodt.data.series import as_text

BARRED = -1


class Fixed(NamedTuple):
    """Stands for a `Question` that the user has spelled."""

    test: Test
    spelled: Condition

    def condition(self) -> tuple[Condition, bool]:
        return self.spelled, False


class Root(NamedTuple):
    column: int
    threshold: Any
    categories: tuple[Any, ...] | None

    @property
    def is_spelled(self) -> bool:
        return self.threshold is not None or self.categories is not None

    def questions(self, feature: Feature) -> list[Fixed]:
        """The test, with each answer for missing values."""
        name, kind = feature.column.name, feature.column.kind
        if kind == "boolean" or (kind == "category") != (self.categories is not None):
            way = {"boolean": "the column alone", "category": "categories="}.get(
                kind, "a threshold"
            )
            raise ValueError(f"Column {name!r} is of kind {kind!r}, so give FixedRoot {way}.")
        if self.categories is not None:
            levels = [as_text(level) for level in feature.column.levels]
            if unknown := [each for each in self.categories if as_text(each) not in levels]:
                raise ValueError(f"FixedRoot names {unknown[0]!r}, which column {name!r} lacks.")
            codes = tuple(sorted({levels.index(as_text(each)) for each in self.categories}))
            test, limit, parts = Test(self.column, codes=codes), None, bool(codes)
        else:
            limit = self._limit(name, kind)
            below = int(
                Condition(self.column, "<=", limit).holds(np.asarray(feature.distinct)).sum()
            )
            test, parts = Test(self.column, below - 1), 0 < below < feature.n_values
        if not parts:
            raise ValueError(f"FixedRoot's test sends every value of column {name!r} the same way.")
        operator: Any = "in" if test.codes else "<="
        return [
            Fixed(each, Condition(self.column, operator, limit, each.codes, each.missing))
            for each in feature.either_way(test)
        ]

    def _limit(self, name: str, kind: str) -> Any:
        value = self.threshold
        if kind == "number" and isinstance(value, Real) and math.isfinite(value):
            return int(value) if isinstance(value, Integral) else float(value)
        if kind == "datetime" and not isinstance(value, Real):
            try:
                return np.datetime64(value, "us").item().isoformat(" ")
            except (ValueError, AttributeError):
                pass
        if kind == "time" and (clock := time_of_day(str(value))):
            return clock.time().isoformat()
        wanted = "a finite number" if kind == "number" else "a time, or ISO 8601 text"
        raise ValueError(
            f"FixedRoot's threshold on column {name!r} must be {wanted}. Got {value!r}."
        )


class Restriction(NamedTuple):
    # By column: BARRED, or a number from 0. A test stands for its copies only within its kind.
    kinds: NDArray[np.intp]
    root: Root | None = None
    refines: bool = False  # the search starts on coarser cuts

    def among(self, features: list[Feature]) -> list[Feature]:
        """Those that get tests."""
        named = [each for each in features if self.kinds[each.number] > 0 and not each.is_constant]
        plain = informative([feature for feature in features if not self.kinds[feature.number]])
        return sorted(named + plain, key=lambda feature: feature.number)

    def kinds_of(self, questions: list[Question | Fixed]) -> NDArray[np.intp]:
        own = len(self.kinds) + 1
        kinds = [own if isinstance(q, Fixed) else self.kinds[q.test.column] for q in questions]
        return np.array(kinds, np.intp)
