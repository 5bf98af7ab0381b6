"""The short way for a matrix of zeros and ones, whose columns are its tests."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuodt.data.schema import Column, Condition, Kind, Schema

_CHUNK_CELLS = 1 << 20


def pack_binary(matrix: Any) -> NDArray[np.uint8] | None:
    """The rows of a dense or sparse matrix as packed bits, or None if it is not all 0 and 1."""
    n_rows, n_columns = matrix.shape
    dense = isinstance(matrix, np.ndarray)
    rows = matrix if dense else matrix.tocsr()
    if dense and not {0, 1}.issuperset(matrix[0, :16].tolist()):  # most tables show it at once
        return None
    step = max(1, _CHUNK_CELLS // n_columns)
    # Whole words, so that `pack` need not copy.
    packed = np.zeros((n_rows, -(-n_columns // 64) * 8), np.uint8)
    for first in range(0, n_rows, step):
        chunk = rows[first : first + step]
        bits = _as_bits(chunk if dense else chunk.toarray())
        if bits is None:
            return None
        chunk = np.packbits(bits, axis=1, bitorder="little")
        packed[first : first + step, : chunk.shape[1]] = chunk
    return packed


def _as_bits(chunk: NDArray[Any]) -> NDArray[Any] | None:
    if chunk.dtype.kind == "b":
        return chunk
    if chunk.itemsize == 1:
        return chunk if chunk.view(np.uint8).max() <= 1 else None
    ones = chunk == 1
    return ones if np.count_nonzero(ones) + np.count_nonzero(chunk == 0) == chunk.size else None


@lru_cache(maxsize=8)
def binary_schema(n_columns: int, names: tuple[str, ...] | None, kind: Kind) -> Schema:
    spelled = names or (f"x{number}" for number in range(n_columns))
    return Schema(tuple(Column(name, kind) for name in spelled), names is not None)


def binary_condition(kind: Kind, column: int) -> tuple[Condition, bool]:
    """The condition on a 0/1 column, and whether it is the negation of the column's bit."""
    if kind == "boolean":
        return Condition(column, "is true"), False
    return Condition(column, "<=", 0), True
