"""A training table as encoded columns, for the methods that choose their own tests."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.encoding import learn
from gpuodt.data.features import Feature
from gpuodt.data.prepare import MAX_SPARSE_CELLS
from gpuodt.data.schema import Schema
from gpuodt.data.table import Table, is_sparse


def read_features(
    X: Any, table: Table, copies: NDArray[np.int64] | None = None
) -> tuple[Schema, list[Feature]]:
    """The schema, and the columns that vary. `table` is `open_table(X)`."""
    n_rows, n_columns = table.shape
    if is_sparse(X) and n_rows * n_columns > MAX_SPARSE_CELLS:
        raise ValueError(
            f"X is a sparse matrix of {n_rows * n_columns:,} cells, and this method holds it "
            f"densely; the limit is {MAX_SPARSE_CELLS:,}. Select columns first."
        )
    every = [
        Feature.of(j, *learn(table.series(j), table.name(j), copies)) for j in range(n_columns)
    ]
    schema = Schema(tuple(feature.column for feature in every), table.names is not None)
    return schema, [feature for feature in every if not feature.is_constant]
