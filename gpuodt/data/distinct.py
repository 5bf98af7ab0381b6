"""A column's distinct values in ascending order: all of them, or an outline of a long column's."""

from __future__ import annotations

from bisect import bisect
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.schema import is_missing

_CHUNK = 1 << 15
_PREFIX_BITS = 20
_GROUPS = 256


def sort_distinct(values: NDArray[Any]) -> NDArray[Any]:
    """Of values of which none is missing."""
    if values.dtype.kind == "M":  # sorted far faster as integers
        return sort_distinct(values.view(np.int64)).view(values.dtype)
    if values.dtype.kind == "b":
        return np.array([False, True])[np.array([not values.all(), values.any()])]
    if values.dtype.kind == "i" and len(values):
        low = int(values.min())
        if int(values.max()) - low < min(len(values), _CHUNK):
            return (np.bincount(values - np.int64(low)).nonzero()[0] + low).astype(values.dtype)
    values = values.copy()
    values.sort()
    rises = values[1:] != values[:-1]
    is_unique = np.count_nonzero(rises) == len(rises)
    return values if is_unique else values[np.concatenate(([True], rises))]


def are_whole(distinct: NDArray[Any]) -> bool:
    if distinct.dtype.kind == "O":
        return all(isinstance(value, int) for value in distinct)
    if distinct.dtype.kind != "f":
        return True
    if 0 < distinct.item(0) % 1 < 1:  # so most columns need no pass
        return False
    return bool((distinct == np.floor(distinct)).all())


class Prefix:
    """The first bits of a value's float32 distance from the middle value, as an index to tables.

    It never falls as the value rises, and is fine enough for skewed columns and for those far from
    zero. Binning by such a table is several times faster than by bisection.
    """

    def __init__(self, distinct: NDArray[Any]) -> None:
        self._centre = float(np.nan_to_num(distinct[len(distinct) // 2].astype(np.float64)))

    def of(self, values: NDArray[Any]) -> NDArray[np.int32]:
        half = 1 << (_PREFIX_BITS - 1)
        with np.errstate(over="ignore", invalid="ignore"):
            distance = (values.astype(np.float64, copy=False) - self._centre).astype(np.float32)
            distance += 0  # so that -0.0 is 0.0
        bits = distance.view(np.int32) >> (32 - _PREFIX_BITS)
        bits ^= (bits >> 31) & (half - 1)
        return bits + half

    def bin(self, into: NDArray[Any], values: NDArray[Any], ends: NDArray[np.int32]) -> None:
        """Write each value's bin, given the last prefix of each. Missing values get any bin."""
        table = np.repeat(np.arange(len(ends), dtype=into.dtype), np.diff(ends, prepend=-1))
        for at in range(0, len(values), _CHUNK):
            table.take(self.of(values[at : at + _CHUNK]), out=into[at : at + _CHUNK], mode="clip")


class Outline:
    """Stands in for the array of a column's distinct values, in a byte a row.

    The byte names a group of neighbouring values. A group is read from the column and sorted when
    one of its values is first asked for.
    """

    def __init__(
        self,
        column: NDArray[Any],
        copy: NDArray[Any],
        distinct: NDArray[Any],
        room: NDArray[np.uint8],
    ) -> None:
        """It keeps `column`, and its bytes in `room`. The `copy` is faster to read."""
        self._column, self.prefix, self.is_whole = column, Prefix(distinct), are_whole(distinct)
        rises = []
        for at in range(0, len(distinct), _CHUNK):
            prefixes = self.prefix.of(distinct[at : at + _CHUNK + 1])
            rises.append(np.flatnonzero(prefixes[1:] != prefixes[:-1]) + at)
        self._last = np.concatenate([*rises, [len(distinct) - 1]])  # the position, by prefix
        self._prefixes = self.prefix.of(distinct[self._last])
        shares = np.arange(1, _GROUPS + 1) * (len(distinct) - 1) // _GROUPS
        ends = np.unique(self._last.searchsorted(shares))
        self._starts: list[int] = [0, *(self._last[ends] + 1).tolist()]
        self._highest = distinct[self._last[ends]]
        self._groups = room
        self.prefix.bin(self._groups, copy, self._prefixes[ends])
        self._sorted: dict[int, NDArray[Any]] = {}  # the groups that were searched
        self._values: dict[int, Any] = {}  # by position

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, position: Any) -> Any:
        """One value, by its position from 0. A cut asks for the next one too."""
        if position not in self._values:
            group = bisect(self._starts, position) - 1
            values = self._sorted[group] if group in self._sorted else self._read(group)
            at = position - self._starts[group]
            self._values.update(enumerate(values[at : at + 2], position))
        return self._values[position]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(_known_distinct(self._column), dtype)

    def searchsorted(self, values: NDArray[Any]) -> NDArray[np.intp]:
        """The positions of a few of the column's values."""
        positions = []
        for group, value in zip(self._highest.searchsorted(values).tolist(), values, strict=True):
            if group not in self._sorted:
                self._sorted[group] = self._read(group)
            positions.append(self._starts[group] + self._sorted[group].searchsorted(value))
        return np.array(positions)

    def prefixes_at(self, positions: NDArray[np.intp]) -> NDArray[np.int32]:
        return self._prefixes[self._last.searchsorted(positions)]

    def _read(self, group: int) -> NDArray[Any]:
        step = _CHUNK << 3
        parts = [
            self._column[at : at + step][(self._groups[at : at + step] == group).nonzero()]
            for at in range(0, len(self._column), step)
        ]
        return _known_distinct(np.concatenate(parts))


def _known_distinct(values: NDArray[Any]) -> NDArray[Any]:
    return sort_distinct(values[~is_missing(values)])
