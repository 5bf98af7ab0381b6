"""The rows to cluster: scaled for distances, and ranked for cuts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.encoding import learn
from gpuodt.data.features import Feature
from gpuodt.data.schema import Schema, is_missing
from gpuodt.data.table import Table

SCALE = 100.0

Ints = NDArray[np.intp]
Poll = Callable[[], None]  # raises when the work is to stop


@dataclass(frozen=True)
class Points:
    schema: Schema
    features: list[Feature]
    ranks: Ints  # [rows, columns]: positions in `Feature.distinct`
    scaled: NDArray[np.float64]  # [rows, columns], from 0 to SCALE

    def __len__(self) -> int:
        return len(self.ranks)


def read_points(table: Table, poll: Poll) -> Points:
    features = []
    ranks, scaled = np.empty(table.shape, np.intp), np.empty(table.shape)
    for number in range(table.shape[1]):
        poll()
        name, series = table.name(number), table.series(number)
        if series.levels is not None:
            raise ValueError(
                f"Column {name!r} holds text or categories, which have no distance. Leave it "
                "out, or turn it into numbers."
            )
        feature = Feature.of(number, *learn(series, name))
        features.append(feature)
        scaled[:, number] = _scale(feature)
        ranks[:, number] = np.searchsorted(feature.distinct, feature.values)
    schema = Schema(tuple(each.column for each in features), table.names is not None)
    return Points(schema, features, ranks, scaled)


def as_reals(values: NDArray[Any]) -> NDArray[np.float64]:
    """Times are in microseconds."""
    return (values.view(np.int64) if values.dtype.kind == "M" else values).astype(np.float64)


def _scale(feature: Feature) -> NDArray[np.float64]:
    values = feature.values
    if (unfit := is_missing(values)).any() or (unfit := np.isinf(as_reals(values))).any():
        raise ValueError(
            f"Column {feature.column.name!r} is missing (NaN) or infinite in row {unfit.argmax()} "
            f"({unfit.sum():,} in all), so that row has no distance to the others. Fill the value "
            "in, or leave the row or the column out."
        )
    if values.dtype.kind in "iuM":
        # Subtracted before rounding, so that large, close integers stay apart.
        whole = values.view(np.int64) if values.dtype.kind == "M" else values
        offsets = (whole.astype(np.uint64) - whole.min().astype(np.uint64)).astype(np.float64)
    else:
        halves = as_reals(values) / 2  # whose range cannot overflow
        offsets = halves - halves.min()
    return offsets / (offsets.max() or 1) * SCALE
